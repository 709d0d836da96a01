// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * slow_origin SOURCE DIR COUNTER [DELAY_US]
 *
 * A read-only FUSE view of SOURCE on DIR, which caches nothing, delays each read,
 * and counts the bytes that it serves in COUNTER, as 8 native bytes. Reads of a
 * file hang for as long as SOURCE has a file of its name and ".hang", or, as on
 * NFS, until the reader is killed.
 */
#define FUSE_USE_VERSION 312
#include <dirent.h>
#include <errno.h>
#include <fuse.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* An older libfuse has no limit on threads. */
#define OPTIONS (FUSE_VERSION < FUSE_MAKE_VERSION(3, 12) ? "-oro" : "-oro,max_threads=100")

static int source;
static uint32_t delay_us;
static _Atomic uint64_t *served;

static const char *relative(const char *path)
{
	return path[1] ? path + 1 : ".";
}

static void *origin_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
	(void)connection;
	config->direct_io = 1;
	config->entry_timeout = config->attr_timeout = 0;
	return NULL;
}

static int origin_getattr(const char *path, struct stat *st, struct fuse_file_info *info)
{
	(void)info;
	return fstatat(source, relative(path), st, AT_SYMLINK_NOFOLLOW) ? -errno : 0;
}

static int origin_readdir(const char *path, void *buffer, fuse_fill_dir_t add, off_t offset,
			  struct fuse_file_info *info, enum fuse_readdir_flags flags)
{
	DIR *dir = fdopendir(openat(source, relative(path), O_RDONLY));

	(void)offset;
	(void)info;
	(void)flags;
	if (!dir)
		return -errno;
	for (const struct dirent *entry; (entry = readdir(dir));)
		add(buffer, entry->d_name, NULL, 0, 0);
	return closedir(dir);
}

static int origin_open(const char *path, struct fuse_file_info *info)
{
	const int fd = openat(source, relative(path), O_RDONLY);

	info->fh = fd;
	return fd < 0 ? -errno : 0;
}

static int origin_read(const char *path, char *buffer, size_t size, off_t offset,
		       struct fuse_file_info *info)
{
	char hang[PATH_MAX];
	ssize_t got;

	snprintf(hang, sizeof(hang), "%s.hang", relative(path));
	while (!faccessat(source, hang, F_OK, 0)) {
		if (fuse_interrupted())
			return -EINTR;
		usleep(10000);
	}
	if (delay_us)
		usleep(delay_us);
	got = pread(info->fh, buffer, size, offset);
	if (got < 0)
		return -errno;
	*served += got;
	return got;
}

static int origin_release(const char *path, struct fuse_file_info *info)
{
	(void)path;
	return close(info->fh);
}

int main(int argc, char **argv)
{
	static const struct fuse_operations operations = {
		.init = origin_init,
		.getattr = origin_getattr,
		.readdir = origin_readdir,
		.open = origin_open,
		.read = origin_read,
		.release = origin_release,
	};
	int counter;

	if (argc < 4) {
		fputs("usage: slow_origin SOURCE DIR COUNTER [DELAY_US]\n", stderr);
		return 2;
	}
	delay_us = argc > 4 ? strtoul(argv[4], NULL, 10) : 0;
	source = open(argv[1], O_RDONLY | O_DIRECTORY);
	counter = open(argv[3], O_RDWR | O_CREAT | O_TRUNC, 0644);
	if (source < 0 || counter < 0 || ftruncate(counter, sizeof(*served))) {
		perror("slow_origin");
		return 1;
	}
	served = mmap(NULL, sizeof(*served), PROT_READ | PROT_WRITE, MAP_SHARED, counter, 0);
	return fuse_main(3, ((char *[]){ argv[0], OPTIONS, argv[2], NULL }), &operations, NULL);
}
