// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/mounts.h"
#include "lib/report.h"

static int check_type(const struct file *file, uint32_t flags)
{
	if (S_ISDIR(file->st.mode))
		return because(-EISDIR, "%s", strerror(EISDIR));
	if (!S_ISREG(file->st.mode) && (file->fs || !(flags & OPEN_STREAM)))
		return because(-EINVAL, "not a regular file");
	return 0;
}

static int open_in_pool(const struct dir *dir, const char *name, uint32_t flags, struct file *file)
{
	int err;

	/* Another host may replace the file between the lookup and the open. */
	for (int tries = 0; tries < 100; tries++) {
		err = node_stat(dir, name, &file->st) ?: check_type(file, flags);
		if (err)
			return err;
		err = famfs_file_open(dir->fs, file->st.id, flags & OPEN_WRITE ? FAMFS_WRITE : 0,
				      &file->handle);
		if (err != -ESTALE)
			break;
	}
	return err ?: famfs_stat(dir->fs, file->st.id, &file->st);
}

static int open_in_kernel(const struct dir *dir, const char *name, uint32_t flags,
			  struct file *file)
{
	struct stat st;

	file->fd = openat(dir->fd, name,
			  (flags & OPEN_WRITE ? O_WRONLY : O_RDONLY) | O_CLOEXEC | O_NOCTTY |
				  (flags & OPEN_STREAM ? 0 : O_NOFOLLOW | O_NONBLOCK));
	if (file->fd < 0 || fstat(file->fd, &st))
		return system_error();
	stat_from_kernel(&st, &file->st);
	file->stream = !S_ISREG(st.st_mode);
	return check_type(file, flags);
}

int file_open(const struct dir *dir, const char *name, uint32_t flags, struct file *file)
{
	int err;

	*file = (struct file){ .fs = dir->fs, .fd = -1 };
	err = (dir->fs ? open_in_pool : open_in_kernel)(dir, name, flags, file);
	if (err)
		file_close(file);
	return err;
}

int file_point_at(const struct dir *dir, const char *name, bool follow, struct file *file)
{
	struct stat st;

	*file = (struct file){ .fs = dir->fs, .fd = -1 };
	if (dir->fs)
		return node_stat(dir, name, &file->st);
	file->fd = openat(dir->fd, name, O_PATH | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW));
	if (file->fd < 0 || fstat(file->fd, &st))
		return system_error();
	stat_from_kernel(&st, &file->st);
	return 0;
}

int file_find(const char *text, struct file *file)
{
	struct famfs_stat st;
	struct place place;
	int err = place_find(text, &place, &st);

	*file = NO_FILE;
	if (err)
		return err;
	err = file_open(&place.dir, place.name, 0, file);
	place_close(&place);
	return err;
}

int files_each(char *const *operands, int count, int (*work)(struct file *file), const char *done)
{
	int status = EXIT_SUCCESS;

	for (int i = 0; i < count; i++) {
		struct file file;
		const int err = file_find(operands[i], &file) ?: work(&file);

		if (err)
			status = fail(operands[i], err);
		else if (done)
			report_done(done, operands[i], NULL);
		file_close(&file);
	}
	return status;
}

int64_t file_read(struct file *file, void *buffer, size_t length, uint64_t offset)
{
	size_t done = 0;

	if (file->fs)
		return famfs_read(file->handle, buffer, length, offset);
	while (done < length) {
		char *to = (char *)buffer + done;
		const ssize_t got = file->stream
					    ? read(file->fd, to, length - done)
					    : pread(file->fd, to, length - done, offset + done);

		if (got < 0)
			return system_error();
		if (!got)
			break;
		done += got;
	}
	return done;
}

int file_write(struct file *file, const void *bytes, size_t length, uint64_t offset)
{
	for (size_t done = 0; done < length;) {
		const char *from = (const char *)bytes + done;
		int64_t put;

		if (file->fs)
			put = famfs_write(file->handle, from, length - done, offset + done);
		else if (file->stream)
			put = write(file->fd, from, length - done);
		else
			put = pwrite(file->fd, from, length - done, offset + done);
		if (put < 0)
			return file->fs ? put : system_error();
		done += put;
	}
	return 0;
}

int64_t file_seek(struct file *file, uint64_t offset, bool hole)
{
	off_t found;

	if (file->fs)
		return famfs_seek(file->handle, offset, hole);
	found = lseek(file->fd, offset, hole ? SEEK_HOLE : SEEK_DATA);
	return found < 0 ? system_error() : found;
}

int file_resize(struct file *file, uint64_t size)
{
	if (file->fs)
		return famfs_truncate(file->handle, size);
	return ftruncate(file->fd, size) ? system_error() : 0;
}

int file_close(struct file *file)
{
	int err = 0;

	if (file->handle)
		err = famfs_file_close(file->handle);
	else if (file->fd >= 0 && close(file->fd))
		err = system_error();
	file->handle = NULL;
	file->fd = -1;
	return err;
}

size_t first_difference(const void *a, const void *b, size_t length)
{
	size_t at = 0;

	if (!memcmp(a, b, length))
		return length;
	while (at < length && ((const char *)a)[at] == ((const char *)b)[at])
		at++;
	return at;
}

static int draft_in_kernel(const struct draft_shape *shape, struct draft *draft)
{
	const struct famfs_layout *layout = &shape->layout;
	char *name;

	if (shape->no_zero)
		return because(-EPERM,
			       "--no-zero is only for users with access to the pool itself");
	if (dir_is_famfs(draft->dir)) {
		char *stem = temporary_name(FAMFS_DRAFT_PREFIX);

		name = text_of("%s@%" PRIu64 ",%u,%u,%" PRIu64, stem, shape->size, layout->strips,
			       layout->buckets, layout->chunk);
		free(stem);
	} else {
		name = temporary_name(".famfs-cp-");
	}
	draft->file.fd =
		openat(draft->dir->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (draft->file.fd < 0) {
		const int err = system_error();

		free(name);
		return err;
	}
	draft->temporary = name;
	return 0;
}

int draft_open(const struct dir *dir, const struct draft_shape *shape, struct draft *draft)
{
	struct famfs_change change = {
		.kind = FAMFS_DRAFT,
		.flags = FAMFS_INHERIT | (shape->no_zero ? FAMFS_NO_ZERO : 0),
		.dir = dir->id,
		.size = shape->size,
		.layout = shape->layout,
	};
	int err;

	*draft = (struct draft){ .file = { .fs = dir->fs, .fd = -1 }, .dir = dir };
	if (!dir->fs)
		return draft_in_kernel(shape, draft);
	err = famfs_commit(dir->fs, &change, 1, 0);
	draft->file.handle = err ? NULL : change.file;
	return err;
}

int draft_publish(struct draft *draft, const char *name, const struct famfs_attr *attr,
		  uint32_t flags)
{
	struct famfs_change change = {
		.kind = FAMFS_PUBLISH,
		.flags = flags,
		.file = draft->file.handle,
		.dir = draft->dir->id,
		.name = name,
		.attr = *attr,
	};
	int err;

	if (draft->dir->fs) {
		dir_hand_on(draft->dir, false, &change.attr);
		return famfs_commit(draft->dir->fs, &change, 1, 0);
	}
	err = node_setattr(draft->dir, draft->temporary, attr)
		      ?: node_rename(draft->dir, draft->temporary, draft->dir, name, flags);
	if (!err) {
		free(draft->temporary);
		draft->temporary = NULL;
	}
	return err;
}

int draft_close(struct draft *draft)
{
	if (draft->temporary)
		unlinkat(draft->dir->fd, draft->temporary, 0);
	free(draft->temporary);
	draft->temporary = NULL;
	return file_close(&draft->file);
}
