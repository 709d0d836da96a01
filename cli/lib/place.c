// SPDX-License-Identifier: LGPL-2.1-or-later
/* From operands to directories. */
#include "lib/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "lib/magic.h"
#include "lib/pools.h"
#include "lib/report.h"

#define SYMLINKS_MAX 40

bool is_dots(const char *name)
{
	return !strcmp(name, ".") || !strcmp(name, "..");
}

static int open_in_pool(const struct dir *from, const char *path, struct dir *dir)
{
	struct famfs_stat st;
	char *base = NULL, *whole;
	int err = path[0] == '/' ? 0 : famfs_path(from->fs, from->id, &base);

	if (err)
		return err;
	whole = base ? join_path(base, path) : must(strdup(path));
	err = famfs_resolve(from->fs, whole, 0, &st);
	free(whole);
	free(base);
	if (err)
		return err;
	*dir = (struct dir){ .fs = from->fs, .id = st.id, .fd = -1 };
	return S_ISDIR(st.mode) ? 0 : because(-ENOTDIR, "%s", strerror(ENOTDIR));
}

static int open_in_kernel(int from, const char *path, int flags, struct dir *dir)
{
	*dir = (struct dir){ .fd = openat(from, path, O_PATH | O_DIRECTORY | O_CLOEXEC | flags) };
	return dir->fd < 0 ? system_error() : 0;
}

static int place_from(const struct dir *from, const char *path, struct place *place)
{
	size_t end = strlen(path), start;
	char *parent;
	int err;

	*place = (struct place){ .dir = NO_DIR };
	if (!end)
		return because(-ENOENT, "%s", strerror(ENOENT));
	place->want_dir = path[end - 1] == '/';
	while (end > 1 && path[end - 1] == '/')
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	if (end - start > FAMFS_NAME_MAX)
		return because(-ENAMETOOLONG, "File name too long: %zu bytes, and the limit is %d",
			       end - start, FAMFS_NAME_MAX);

	parent = must(start ? strndup(path, start) : strdup("."));
	err = from->fs ? open_in_pool(from, parent, &place->dir)
		       : open_in_kernel(from->fd, parent, 0, &place->dir);
	free(parent);
	if (!err)
		place->name = must(end > start ? strndup(path + start, end - start) : strdup("."));
	return err;
}

/* POOL:name, as scp would take it, names a file beside the pool. */
static int check_slash(const char *text)
{
	const char *colon = strchr(text, ':');
	char *pool;
	int err = 0;

	if (!colon || !faccessat(AT_FDCWD, text, F_OK, AT_SYMLINK_NOFOLLOW))
		return 0;
	pool = must(strndup(text, colon - text));
	if (!mount_of_path(pool) && holds_famfs(pool) > 0)
		err = because(-EINVAL, "a path in a pool begins with a slash: write %s:/%s", pool,
			      colon + 1);
	free(pool);
	return err;
}

int place_open(const char *text, struct place *place)
{
	struct dir from = { .id = FAMFS_ROOT, .fd = AT_FDCWD };
	char *pool;
	const char *path = split_pool_path(text, &pool);
	const int err = path ? pool_get(pool, 0, &from.fs) : check_slash(text);

	free(pool);
	*place = (struct place){ .dir = NO_DIR };
	return err ?: place_from(&from, !path ? text : (*path ? path : "/"), place);
}

void place_close(struct place *place)
{
	dir_close(&place->dir);
	free(place->name);
	place->name = NULL;
}

/* What /proc gives as the path of a descriptor's file, once that is removed, is no path to it. */
static bool is_removed_file(const struct dir *dir, const char *target)
{
	const char *mark = strrchr(target, ' ');
	struct statfs fs;

	return !dir->fs && mark && !strcmp(mark, " (deleted)") && !fstatfs(dir->fd, &fs) &&
	       fs.f_type == PROC_SUPER_MAGIC;
}

int place_follow(struct place *place)
{
	for (int hops = 0; hops < SYMLINKS_MAX; hops++) {
		char target[FAMFS_TARGET_MAX + 1];
		struct famfs_stat st;
		struct place next = { .dir = NO_DIR };
		struct stat end;
		int err;

		if (node_stat(&place->dir, place->name, &st) || !S_ISLNK(st.mode))
			return 0;
		/* Only the kernel can follow a link to a pipe, such as /dev/stdin. */
		if (!place->dir.fs && !fstatat(place->dir.fd, place->name, &end, 0) &&
		    !S_ISDIR(end.st_mode) && !S_ISREG(end.st_mode))
			return 0;
		err = node_readlink(&place->dir, place->name, target);
		if (!err && is_removed_file(&place->dir, target))
			return 0;
		err = err ?: place_from(&place->dir, target, &next);
		if (err)
			return err;
		place_close(place);
		place->dir = next.dir;
		place->name = next.name;
		place->want_dir |= next.want_dir;
	}
	return because(-ELOOP, "%s", strerror(ELOOP));
}

static bool leads_to(const struct dir *from, const char *path, const struct dir *dir,
		     const char *name)
{
	struct famfs_stat found, wanted;
	struct place end;
	const bool same = !place_from(from, path, &end) && !place_follow(&end) &&
			  !strcmp(end.name, name) && !node_stat(&end.dir, ".", &found) &&
			  !node_stat(dir, ".", &wanted) && found.id == wanted.id &&
			  dir_volume(&end.dir) == dir_volume(dir);

	place_close(&end);
	return same;
}

int check_not_own_target(const struct dir *dir, const char *name, const struct dir *to,
			 const char *to_name)
{
	char target[FAMFS_TARGET_MAX + 1];
	struct famfs_stat there;

	if (node_stat(to, to_name, &there) || S_ISDIR(there.mode) || S_ISLNK(there.mode) ||
	    node_readlink(dir, name, target))
		return 0;
	/* An absolute target in a pool starts at the machine's root once a mount shows it. */
	if (leads_to(dir, target, to, to_name) ||
	    (dir->fs && target[0] == '/' &&
	     leads_to(&(struct dir){ .fd = AT_FDCWD }, target, to, to_name)))
		return because(-EEXIST, "File exists, and the source is a symlink to it");
	return 0;
}

int place_find(const char *text, struct place *place, struct famfs_stat *st)
{
	struct stat kernel;
	int err = place_open(text, place) ?: place_follow(place);

	if (!err)
		err = node_stat(&place->dir, place->name, st);
	if (!err && place->want_dir && !S_ISDIR(st->mode))
		err = because(-ENOTDIR, "%s", strerror(ENOTDIR));
	if (!err && !place->dir.fs &&
	    (fstatat(place->dir.fd, place->name, &kernel, 0) || !mount_of_device(kernel.st_dev)))
		err = not_in_a_mount();
	if (err)
		place_close(place);
	return err;
}

int place_open_dest(const char *text, int sources, struct place *place)
{
	struct dir inside = NO_DIR;
	int err = place_open(text, place);

	if (err)
		return err;
	err = place_follow(place) ?: dir_open(&place->dir, place->name, &inside);
	place_close(place);
	if (!err)
		*place = (struct place){ .dir = inside };
	return !err || sources > 1 ? err : place_open(text, place);
}

int place_enter_mount(struct place *place)
{
	struct dir inside;
	int err;

	if (!mount_is_at(place))
		return 0;
	err = dir_open(&place->dir, place->name, &inside);
	place_close(place);
	if (!err)
		*place = (struct place){ .dir = inside, .name = must(strdup(".")) };
	return err;
}

int place_open_name(const char *text, struct place *place)
{
	return place_open(text, place) ?: place_enter_mount(place);
}

bool mount_is_at(const struct place *place)
{
	struct stat parent, st;

	return !place->dir.fs && !fstat(place->dir.fd, &parent) &&
	       !fstatat(place->dir.fd, place->name, &st, AT_SYMLINK_NOFOLLOW) &&
	       st.st_dev != parent.st_dev && mount_of_device(st.st_dev);
}

int dir_open(const struct dir *parent, const char *name, struct dir *dir)
{
	struct famfs_stat st;
	int err;

	*dir = NO_DIR;
	if (!parent->fs)
		return open_in_kernel(parent->fd, name, O_NOFOLLOW, dir);
	err = famfs_lookup(parent->fs, parent->id, name, &st);
	if (err)
		return err;
	*dir = (struct dir){ .fs = parent->fs, .id = st.id, .fd = -1 };
	return S_ISDIR(st.mode) ? 0 : because(-ENOTDIR, "%s", strerror(ENOTDIR));
}

int dir_copy(const struct dir *dir, struct dir *copy)
{
	*copy = *dir;
	if (dir->fs)
		return 0;
	copy->fd = fcntl(dir->fd, F_DUPFD_CLOEXEC, 0);
	return copy->fd < 0 ? system_error() : 0;
}

void dir_close(struct dir *dir)
{
	if (dir->fd >= 0)
		close(dir->fd);
	*dir = NO_DIR;
}

bool dir_is_famfs(const struct dir *dir)
{
	return dir->fs || mount_of_fd(dir->fd);
}

int dir_to_library(struct dir *dir)
{
	struct famfs *fs;
	struct stat st;

	if (dir->fs)
		return 0;
	if (fstat(dir->fd, &st))
		return system_error();
	if (!mount_of_device(st.st_dev))
		return not_in_a_mount();
	fs = pool_behind(dir->fd);
	if (fs) {
		close(dir->fd);
		*dir = (struct dir){ .fs = fs, .id = st.st_ino, .fd = -1 };
	}
	return 0;
}

int dir_for_changes(struct dir *dir)
{
	struct statvfs mount;

	if (!dir->fs && dir_is_famfs(dir)) {
		if (fstatvfs(dir->fd, &mount))
			return system_error();
		if (mount.f_flag & ST_RDONLY)
			return because(-EROFS,
				       "Read-only file system; mount it with -o rw to write here");
	}
	return dir_to_library(dir);
}

uint64_t dir_volume(const struct dir *dir)
{
	struct call call = { 0 };
	uint64_t volume = 0;
	struct stat st;

	if (dir->fs)
		famfs_info(dir->fs, &call.mount.info);
	else if (fstat(dir->fd, &st))
		return 0;
	else if (!mount_of_device(st.st_dev) || mount_call(dir->fd, CALL_MOUNT, &call))
		return st.st_dev;
	for (size_t i = 0; i < sizeof(call.mount.info.uuid) && call.mount.info.uuid[i]; i++)
		volume = 131 * volume + call.mount.info.uuid[i];
	return volume;
}
