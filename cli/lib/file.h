/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Open files and drafts, in a directory of either kind. Errors are for fail(). */
#ifndef CLI_FILE_H
#define CLI_FILE_H

#include "lib/tree.h"

#define BUFFER_SIZE (1U << 20) /* for reading and writing in steps */

struct file {
	struct famfs *fs; /* NULL: reached through the kernel, by `fd` */
	struct famfs_file *handle;
	int fd;
	bool stream; /* a pipe or the like: offsets don't count */
	struct famfs_stat st;
};

#define NO_FILE ((struct file){ .fd = -1 })

#define OPEN_WRITE 0x1U
#define OPEN_STREAM 0x2U /* accept a pipe or a device, and follow symlinks to it */

int file_open(const struct dir *dir, const char *name, uint32_t flags, struct file *file);
/* Any node, for its attributes alone. Only the kernel can `follow` a symlink. */
int file_point_at(const struct dir *dir, const char *name, bool follow, struct file *file);
/* For reading: an operand that must be a file in a pool or a famfs mount. */
int file_find(const char *text, struct file *file);
/* Does `work` on each, and reports it as `done` unless NULL. Returns an exit status. */
int files_each(char *const *operands, int count, int (*work)(struct file *file), const char *done);
/* Returns the bytes read, which are fewer only at the end. */
int64_t file_read(struct file *file, void *buffer, size_t length, uint64_t offset);
int file_write(struct file *file, const void *bytes, size_t length, uint64_t offset);
/* Where the next data, or hole, begins; -ENXIO if there is none. */
int64_t file_seek(struct file *file, uint64_t offset, bool hole);
int file_resize(struct file *file, uint64_t size);
/* May be called again, and after a failed open. */
int file_close(struct file *file);

/* The offset of the first byte that differs, or `length`. */
size_t first_difference(const void *a, const void *b, size_t length);

/* A new file, which gets its name when it is whole. */
struct draft {
	struct file file;
	const struct dir *dir;
	char *temporary; /* its name meanwhile, where the kernel needs one */
};

struct draft_shape {
	uint64_t size;
	struct famfs_layout layout;
	bool no_zero;
};

/* Call draft_close() afterwards, whatever the result. */
int draft_open(const struct dir *dir, const struct draft_shape *shape, struct draft *draft);
/* `flags` is 0 or FAMFS_NOREPLACE. */
int draft_publish(struct draft *draft, const char *name, const struct famfs_attr *attr,
		  uint32_t flags);
/* Drops it, unless it was published. */
int draft_close(struct draft *draft);

#endif
