// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/mounts.h"

#define SERVER_EXIT_MS 10000

static const struct mount *find_mount(const char *text)
{
	const struct mount *mount = mount_of_path(text), *found = NULL;
	char path[PATH_MAX];
	struct statx st;

	if (statx(AT_FDCWD, text, AT_STATX_DONT_SYNC, 0, &st)) {
		fail(text, system_error());
		return NULL;
	}
	if (mount && st.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return mount;
	if (mount) {
		complain(text, "not a mount point; its mount is %s", mount->dir);
		return NULL;
	}
	/* As with umount(8), the pool names its mount, if there is just one. */
	for (mount = realpath(text, path) ? mounts_all() : NULL; mount; mount = mount->next) {
		if (strcmp(mount->source, path))
			continue;
		if (found) {
			complain(text, "mounted more than once; name the directory");
			return NULL;
		}
		found = mount;
	}
	if (!found)
		complain(text, "not a famfs mount");
	return found;
}

/* A descriptor of the server, if this unmount will end it; or else -1. */
static int watch_server(const struct mount *mount)
{
	struct call call = { 0 };
	int fd, err;

	for (const struct mount *other = mounts_all(); other; other = other->next)
		if (other != mount && other->device == mount->device)
			return -1;
	fd = open(mount->dir, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return -1;
	err = mount_call(fd, CALL_MOUNT, &call);
	close(fd);
	return err ? -1 : (int)syscall(SYS_pidfd_open, call.mount.server_pid, 0);
}

/* A user's own FUSE mount goes the way it came. fusermount3 says what is wrong. */
static int fusermount(const struct mount *mount, bool lazy)
{
	char *argv[] = { "fusermount3", lazy ? "-uz" : "-u", "--", mount->dir, NULL };
	int status;
	pid_t pid;
	const int err = posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ);

	if (err)
		return complain(argv[0], "%s", strerror(err));
	return waitpid(pid, &status, 0) < 0 || status ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int unmount(const struct mount *mount, bool lazy)
{
	struct pollfd server = { .fd = lazy ? -1 : watch_server(mount), .events = POLLIN };
	int status = EXIT_SUCCESS;

	if (umount2(mount->dir, UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0))) {
		if (errno == EPERM && mount->fuse)
			status = fusermount(mount, lazy);
		else if (errno == EBUSY)
			status = complain(mount->dir, "in use; 'fuser -vm' on it shows by whom");
		else
			status = fail(mount->dir, system_error());
	}
	/* The host has left the host table once its server has gone. */
	if (!status && server.fd >= 0 && poll(&server, 1, SERVER_EXIT_MS) <= 0)
		complain(mount->dir,
			 "unmounted, but its server still runs: another mount namespace "
			 "may have the mount");
	if (server.fd >= 0)
		close(server.fd);
	return status;
}

static int run(struct args *args)
{
	bool lazy = false;
	const struct flag flags[] = {
		{ 'l', "lazy", NULL, NULL, &lazy, "detach now, and finish when nothing uses it" },
		{ 0 },
	};
	int status = EXIT_SUCCESS;

	parse_args(args, flags, 1, MANY);
	for (int i = 0; i < args->count; i++) {
		const struct mount *mount = find_mount(args->operands[i]);

		status |= mount ? unmount(mount, lazy) : EXIT_FAILURE;
	}
	return status;
}

const struct verb verb_umount = {
	.name = "umount",
	.run = run,
	.synopsis = "[-l] DIR...",
	.summary = "Unmount, and leave the host table",
};
