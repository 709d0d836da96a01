/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "pool/search.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int device_look_up(const char *path, uint64_t *identity)
{
	struct stat st;

	if (stat(path, &st))
		return fail_system(NULL);
	*identity = S_ISCHR(st.st_mode) || S_ISBLK(st.st_mode)
			    ? mix64(~st.st_rdev) ^ (st.st_mode & S_IFMT)
			    : mix64(st.st_dev) ^ st.st_ino;
	return 0;
}

/* A load from a mapping would give a sparse file a page. */
static int peek_at_file(const char *path, uint64_t offset, void *buffer, size_t length)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	const int err =
		fd < 0 || pread(fd, buffer, length, (off_t)offset) < 0 ? fail_system(NULL) : 0;

	if (fd >= 0)
		close(fd);
	return err;
}

int device_peek(const char *path, uint64_t offset, void *buffer, size_t length)
{
	struct pool *pool;
	struct stat st;
	int err;

	memset(buffer, 0, length);
	if (!stat(path, &st) && S_ISREG(st.st_mode))
		return peek_at_file(path, offset, buffer, length);
	err = pool_open(path, POOL_READ, &pool);
	if (err)
		return err;
	pool_refresh(pool, offset, length);
	err = pool_read(pool, offset, buffer, length);
	pool_close(pool);
	return err;
}

/* In a directory that anyone may write, another user's file must not pass for a part of the pool.
 */
static bool is_like(const struct pool_facts *like, uid_t owner, int dir, const char *name)
{
	struct stat st;

	if (like->kind != FAMFS_POOL_FILE)
		return like->kind == FAMFS_POOL_DAX ? !strncmp(name, "dax", 3)
						    : !strncmp(name, "pmem", 4);
	return !fstatat(dir, name, &st, 0) && S_ISREG(st.st_mode) && st.st_size >= (off_t)MIB &&
	       (st.st_uid == owner || st.st_uid == geteuid() || !st.st_uid);
}

int device_each_like(const struct pool_facts *like, void (*visit)(void *context, const char *path),
		     void *context)
{
	char real[PATH_MAX], path[PATH_MAX + NAME_MAX + 2];
	const char *top = like->kind != FAMFS_POOL_FILE ? "/dev"
			  : realpath(like->path, real)	? dirname(real)
							: NULL;
	DIR *dir = top ? opendir(top) : NULL;
	struct stat st = { 0 };

	if (!dir)
		return fail_system(NULL);
	stat(like->path, &st);
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (is_like(like, st.st_uid, dirfd(dir), entry->d_name)) {
			snprintf(path, sizeof(path), "%s/%s", strcmp(top, "/") ? top : "",
				 entry->d_name);
			visit(context, path);
		}
	closedir(dir);
	return 0;
}

const char *device_real_path(const char *path, char *buffer)
{
	return realpath(path, buffer) ?: path;
}

const char *devices_named(void)
{
	return secure_getenv("FAMFS_DEVICES");
}
