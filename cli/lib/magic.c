// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/magic.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format/media.h"

int holds_famfs(const char *path)
{
	char magic[sizeof(((struct media_super *)0)->magic)];
	bool is_pool = false;
	struct stat st;
	int fd;

	if (stat(path, &st))
		return 0;
	/* Merely opening a pipe or a terminal has effects, and a dax device can't be read. */
	if (!S_ISREG(st.st_mode) && !S_ISBLK(st.st_mode))
		return !strncmp(path, "/dev/dax", 8);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return S_ISREG(st.st_mode) && st.st_size < (off_t)FAMFS_POOL_MIN ? 0 : -errno;
	for (uint32_t copy = 0; copy < COPIES && !is_pool; copy++)
		is_pool = pread(fd, magic, sizeof(magic), (off_t)SUPER_AT(copy)) == sizeof(magic) &&
			  !memcmp(magic, FORMAT_MAGIC, sizeof(magic));
	close(fd);
	return is_pool;
}
