// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/devices.h"
#include "lib/mounts.h"
#include "mount/fuse/fusermount.h"

#define SERVER_EXIT_MS 10000

/* The mount table keeps the path that was mounted, even once that has left the pool. */
static bool has_device(const struct mount *mount, const char *path)
{
	const bool is_trusted = !mount->owner || mount->owner == geteuid();
	const int fd = is_trusted ? open(mount->dir, O_PATH | O_CLOEXEC) : -1;
	bool has = !strcmp(mount->source, path);
	struct famfs_device *devices;
	uint32_t number;
	size_t count;

	if (fd >= 0 && !mount_list(fd, CALL_DEVICES, sizeof(*devices), (void **)&devices, &count)) {
		has = (has && count == 1 && !devices->number) ||
		      !device_number(devices, count, path, &number);
		free(devices);
	}
	if (fd >= 0)
		close(fd);
	return has;
}

/* Returns how many it has found. Other mounts are asked last, as their servers may be stopped. */
static uint32_t find_by_device(const char *path, const struct mount **found)
{
	uint32_t count = 0;

	for (int others = 0; others <= 1 && !count; others++)
		for (const struct mount *mount = mounts_all(); mount; mount = mount->next)
			if ((strcmp(mount->source, path) != 0) == others &&
			    has_device(mount, path)) {
				*found = mount;
				count++;
			}
	return count;
}

static const struct mount *find_mount(const char *text)
{
	const struct mount *mount = mount_of_path(text), *found = NULL;
	char path[PATH_MAX];
	struct statx st;
	uint32_t count = 0;

	if (statx(AT_FDCWD, text, AT_STATX_DONT_SYNC, STATX_TYPE, &st)) {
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
	if (!S_ISDIR(st.stx_mode) && realpath(text, path))
		count = find_by_device(path, &found);
	if (count != 1)
		complain(text, count ? "mounted more than once; name the directory"
				     : "not a famfs mount");
	return count == 1 ? found : NULL;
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

static int fusermount(const struct mount *mount, bool lazy)
{
	const int result = fusermount_unmount(mount->dir, lazy);

	return result < 0 ? complain("fusermount3", "%s", strerror(-result)) : result;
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
