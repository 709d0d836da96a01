// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/pools.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/report.h"

/* A pool or a mount that an operand named. */
struct known {
	struct known *next;
	char *pool;
	char *host;	  /* of a mount; empty for the machine id */
	char *devices;	  /* that the mount has, if several */
	char uuid[40];	  /* of a mount whose server answers */
	struct famfs *fs; /* once opened */
	const struct mount *mount;
	int fd;	      /* in that mount */
	bool changed; /* behind the mount's back */
};

static struct known *known;
static uint32_t common_flags;

void pools_only_read(void)
{
	common_flags = FAMFS_KEEP_FORMAT;
}

const char *split_pool_path(const char *text, char **pool)
{
	for (const char *colon = text; (colon = strchr(colon, ':')); colon++) {
		struct stat st;
		bool is_pool;

		if (colon == text || (colon[1] != '/' && colon[1]))
			continue;
		/* A name that really ends in a colon wins. */
		*pool = must(strndup(text, colon + 1 - text));
		is_pool = lstat(*pool, &st);
		(*pool)[colon - text] = '\0';
		if (is_pool)
			is_pool = stat(*pool, &st) ? colon[1] : !S_ISDIR(st.st_mode);
		if (is_pool)
			return colon + 1;
		free(*pool);
	}
	*pool = NULL;
	return NULL;
}

static struct known *remember(const char *pool)
{
	struct known *entry = must(malloc(sizeof(*entry)));

	*entry = (struct known){ .next = known, .pool = must(strdup(pool)), .fd = -1 };
	known = entry;
	return entry;
}

static bool same_pool(const char *a, const char *b)
{
	struct stat x, y;

	return !strcmp(a, b) ||
	       (!stat(a, &x) && !stat(b, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino);
}

static struct known *know_pool(const char *path)
{
	for (struct known *entry = known; entry; entry = entry->next)
		if (!entry->mount && same_pool(entry->pool, path))
			return entry;
	return remember(path);
}

static struct known *know_mount(const struct mount *mount, int fd)
{
	struct call call = { 0 };
	struct known *entry;

	for (entry = known; entry; entry = entry->next)
		if (entry->mount && entry->mount->device == mount->device)
			return entry;
	/* The source in the mount table does as well, where the server has died. */
	if (mount_call(fd, CALL_POOL, &call)) {
		entry = remember(mount->source);
	} else {
		entry = remember(call.text);
		entry->devices = mount_devices_in(mount, &call);
	}
	entry->mount = mount;
	entry->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (!mount_call(fd, CALL_MOUNT, &call)) {
		entry->host = must(strndup(call.mount.host, sizeof(call.mount.host)));
		memcpy(entry->uuid, call.mount.info.uuid, sizeof(entry->uuid) - 1);
	}
	return entry;
}

static int open_known(struct known *entry, uint32_t flags)
{
	struct famfs_options options = { .flags = flags | common_flags };
	struct famfs_info info;
	char *saved = NULL;
	struct famfs *fs;
	int err;

	if (entry->fs)
		return 0;
	/* A mount's host is its own, whatever this command's environment says. */
	if (entry->host && entry->host[0])
		options.host = entry->host;
	if (entry->host && getenv("FAMFS_HOST")) {
		saved = must(strdup(getenv("FAMFS_HOST")));
		unsetenv("FAMFS_HOST");
	}
	name_devices(entry->devices);
	err = famfs_open(entry->pool, &options, &fs);
	if (saved)
		setenv("FAMFS_HOST", saved, 1);
	free(saved);
	if (err)
		return err;
	if (entry->uuid[0] && (famfs_info(fs, &info) || strcmp(info.uuid, entry->uuid))) {
		famfs_close(fs);
		return because(-ENODEV, "%s no longer holds the file system that is mounted here",
			       entry->pool);
	}
	entry->fs = fs;
	return 0;
}

int pool_get(const char *path, uint32_t flags, struct famfs **fs)
{
	struct known *entry = know_pool(path);
	const int err = open_known(entry, flags);

	*fs = entry->fs;
	return err;
}

struct famfs *pool_behind(int fd)
{
	const struct mount *mount = mount_of_fd(fd);
	struct known *entry;

	/* Another user's server could name any pool. */
	if (!mount || mount->owner != geteuid())
		return NULL;
	entry = know_mount(mount, fd);
	if (!entry->uuid[0] || eaccess(entry->pool, R_OK | W_OK) || open_known(entry, 0))
		return NULL;
	entry->changed = true;
	return entry->fs;
}

int pools_close(void)
{
	int status = EXIT_SUCCESS;

	while (known) {
		struct known *entry = known;
		struct call call = { 0 };
		int err;

		if (entry->fs)
			famfs_close(entry->fs);
		if (entry->changed && (err = mount_call(entry->fd, CALL_LOGPLAY, &call)))
			status = fail(entry->mount->dir, err);
		if (entry->fd >= 0)
			close(entry->fd);
		known = entry->next;
		free(entry->pool);
		free(entry->host);
		free(entry->devices);
		free(entry);
	}
	return status;
}

static int find_mounted(const char *text, struct known **entry)
{
	const struct mount *mount = mount_of_path(text);
	struct stat st;
	int fd;

	if (!mount && stat(text, &st))
		return system_error();
	if (!mount && S_ISDIR(st.st_mode))
		return because(-ENOTTY, "a directory, but not in a famfs mount");
	if (!mount) {
		*entry = know_pool(text);
		return 0;
	}
	fd = open(text, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return system_error();
	*entry = know_mount(mount, fd);
	close(fd);
	return 0;
}

int target_find(const char *text, struct target *target)
{
	struct known *entry = NULL;
	char *pool;
	int err = 0;

	if (split_pool_path(text, &pool))
		entry = know_pool(pool);
	else
		err = find_mounted(text, &entry);
	free(pool);
	if (!entry)
		return err ?: -ENOENT;
	name_devices(entry->devices);
	*target = (struct target){
		.pool = entry->pool,
		.host = entry->host && entry->host[0] ? entry->host : NULL,
		.fd = entry->fd,
		.mount = entry->mount,
	};
	return 0;
}

int target_check_access(const struct target *target)
{
	if (target->mount && target->mount->owner && target->mount->owner != geteuid())
		return because(-EPERM, "another user's mount; name its pool instead");
	if (target->mount && eaccess(target->pool, R_OK))
		return because(-errno, "this needs access to the pool itself, %s: %m",
			       target->pool);
	return 0;
}

int target_open(const struct target *target, uint32_t flags, struct famfs **fs)
{
	struct known *entry =
		target->mount ? know_mount(target->mount, target->fd) : know_pool(target->pool);
	const int err = target_check_access(target) ?: open_known(entry, flags);

	*fs = entry->fs;
	return err;
}
