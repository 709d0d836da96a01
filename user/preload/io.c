// SPDX-License-Identifier: LGPL-2.1-or-later
/* read, write, and their p, v and 64 forms. */
#undef _FORTIFY_SOURCE
#include "preload/preload.h"

#include <famfs_chunks.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TRANSFER_MAX 0x7ffff000 /* the kernel moves no more in one call */
#define TRIES 8
#define LINE 64
#define PREFETCH_MAX 4096

struct transfer {
	int fd;
	const struct iovec *vector;
	int count;
	bool write;
};

static uint64_t total_of(const struct transfer *t)
{
	uint64_t total = 0;

	for (int i = 0; t->count <= IOV_MAX && i < t->count; i++) {
		if (t->vector[i].iov_len > TRANSFER_MAX - total)
			return 0;
		total += t->vector[i].iov_len;
	}
	return total;
}

static bool is_current(const struct file *file, uint32_t sequence)
{
	atomic_thread_fence(memory_order_acquire);
	return !(sequence & 1) && file->sequence == sequence;
}

/* A short copy ends before the processor's own prefetching has got up to speed. */
static void prefetch(const char *bytes, size_t length)
{
	for (size_t at = 0; at < length && at < PREFETCH_MAX; at += LINE)
		__builtin_prefetch(bytes + at, 0, 1);
}

static bool copy(const struct file *file, const struct transfer *t, uint32_t sequence,
		 uint64_t offset, uint64_t length)
{
	const struct mount *mount = file->mount;
	const struct iovec *part = t->vector;

	for (size_t done = 0; length && part < t->vector + t->count;) {
		const struct span *found = file_span(file, offset);
		const struct span span = found ? *found : (struct span){ 0 };
		char *pool, *user = (char *)part->iov_base + done;
		size_t step = part->iov_len - done;

		if (!found || !is_current(file, sequence))
			return false;
		pool = mount->memory + (offset + span.delta);
		step = step < length ? step : length;
		step = step < span.end - offset ? step : span.end - offset;
		if (!t->write)
			prefetch(pool, step);
		if (step)
			memcpy(t->write ? pool : user, t->write ? user : pool, step);
		offset += step;
		length -= step;
		done += step;
		if (done == part->iov_len) {
			part++;
			done = 0;
		}
	}
	return true;
}

/* With no lock and no system call. False if the server has to be asked first. */
static bool move(const struct file *file, const struct transfer *t, uint64_t offset,
		 uint64_t length)
{
	const uint32_t sequence = file->sequence, index = file->index;
	const size_t chunk_count = file->chunk_count;
	const struct famfs_chunks chunks = { file->chunks, chunk_count };
	const _Atomic uint64_t *now = file->now;
	const struct mount *mount = file->mount;
	const uint64_t epoch = file->epoch;
	bool copied;

	if (famfs_chunks_for(offset + length) > chunk_count ||
	    !famfs_chunks_ready(&chunks, offset, length, t->write) || offset + length > file->size)
		return false;
	/* Counted before the epoch is read: the lease goes only when this is 0 after a recall. */
	if (t->write)
		mount->writing[index].count++;
	copied = *now == epoch && !(t->write && leases_given_up) &&
		 copy(file, t, sequence, offset, length);
	if (t->write) {
		if (copied)
			stamp_write(mount, index);
		/* Pairs with the server's barrier, between moving the epoch and writing back. */
		mount->writing[index].count--;
	}
	atomic_thread_fence(memory_order_acquire);
	return copied && *now == epoch;
}

/* Counts a call that goes to the kernel for that reason. */
static bool is_refused(struct file *file)
{
	return file->refused && *file->now == file->epoch &&
	       (!file->in_page_cache || --file->detours > 0);
}

static bool ask(struct file *file, int fd, uint64_t offset, uint64_t length, bool write)
{
	bool granted;

	if (is_refused(file) || !lock_take(&asking_lock))
		return false;
	granted = file->state == OURS &&
		  !file_ask(file, fd, offset, length, write ? DIRECT_WRITE : 0);
	lock_drop(&asking_lock);
	return granted;
}

/* As the kernel sees it, which mostly needs no server. */
static bool has_grown_past(int fd, uint64_t offset)
{
	struct stat st;

	return !fstat(fd, &st) && (uint64_t)st.st_size > offset;
}

static bool fits(struct file *file, const struct transfer *t, uint64_t offset, uint64_t length)
{
	if (offset <= file->size && length <= file->size - offset)
		return !t->write || offset + length <= file->write_limit;
	if (t->write)
		tell(file, t->fd, SAY_GROWTH, "it makes the file longer");
	return false;
}

/* Returns the bytes moved, or 0 if the kernel has to do it. */
static size_t directly(struct file *file, const struct transfer *t, uint64_t offset,
		       uint64_t length)
{
	for (int tries = 0; tries < TRIES; tries++) {
		if (fits(file, t, offset, length)) {
			if (move(file, t, offset, length))
				return length;
			if (!ask(file, t->fd, offset, length, t->write))
				break;
			continue;
		}
		/* A read that meets the end asks where that is now: growth moves no epoch. */
		if (t->write || (offset >= file->size && !has_grown_past(t->fd, offset)) ||
		    !ask(file, t->fd, offset, length, false) || offset >= file->size)
			break;
		if (length > file->size - offset && move(file, t, offset, file->size - offset))
			return file->size - offset;
	}
	return 0;
}

/* The file for a transfer that might be served here, or NULL. */
static struct file *file_for(const struct transfer *t)
{
	struct file *file = file_of(t->fd);

	return file && (t->write ? file->writable : file->readable) ? file : NULL;
}

/* The kernel moved bytes up to `end`, so the file is that long, unless it has changed since. */
static void learn_size(struct file *file, uint32_t sequence, uint64_t end)
{
	if (end <= file->size || !lock_take(&asking_lock))
		return;
	if (file->sequence == sequence && end > file->size)
		file->size = end;
	lock_drop(&asking_lock);
}

static ssize_t at_offset(struct file *file, const struct transfer *t, off_t offset)
{
	const uint64_t length = total_of(t);
	ssize_t moved = length && offset >= 0 ? directly(file, t, offset, length) : 0;
	uint32_t sequence;

	if (moved)
		return moved;
	sequence = file->sequence;
	moved = (t->write ? NEXT(pwritev) : NEXT(preadv))(t->fd, t->vector, t->count, offset);
	if (moved > 0)
		learn_size(file, sequence, offset + moved);
	return moved;
}

/*
 * The offset stays in the kernel, where stdio and other processes share it. One
 * relative seek claims a range, as atomically as a read or write would. Any of
 * those processes may have set O_APPEND.
 */
static ssize_t at_position(struct file *file, const struct transfer *t)
{
	const uint32_t sequence = file->sequence;
	const off_t position = lseek(t->fd, 0, SEEK_CUR);
	uint64_t length = total_of(t);
	const bool tail = !t->write && position >= 0 &&
			  ((uint64_t)position < file->size || has_grown_past(t->fd, position));
	ssize_t moved;
	off_t end;

	if (position < 0 || !length || (!fits(file, t, position, length) && !tail) ||
	    is_refused(file) || (t->write && NEXT(fcntl)(t->fd, F_GETFL) != file->flags) ||
	    (end = lseek(t->fd, length, SEEK_CUR)) < 0) {
		moved = (t->write ? NEXT(writev) : NEXT(readv))(t->fd, t->vector, t->count);
		if (moved > 0 && position >= 0)
			learn_size(file, sequence, position + moved);
		return moved;
	}
	moved = at_offset(file, t, end - length);
	length -= moved > 0 ? moved : 0;
	if (length)
		lseek(t->fd, -(off_t)length, SEEK_CUR);
	return moved;
}

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
	const struct transfer t = { fd, &(struct iovec){ buffer, length }, 1, false };
	struct file *file = file_for(&t);

	return file ? at_position(file, &t) : NEXT(read)(fd, buffer, length);
}

EXPORT ssize_t write(int fd, const void *bytes, size_t length)
{
	const struct transfer t = { fd, &(struct iovec){ (void *)bytes, length }, 1, true };
	struct file *file = file_for(&t);

	return file ? at_position(file, &t) : NEXT(write)(fd, bytes, length);
}

EXPORT ssize_t pread(int fd, void *buffer, size_t length, off_t offset)
{
	const struct transfer t = { fd, &(struct iovec){ buffer, length }, 1, false };
	struct file *file = file_for(&t);

	return file ? at_offset(file, &t, offset) : NEXT(pread)(fd, buffer, length, offset);
}

EXPORT ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset)
{
	const struct transfer t = { fd, &(struct iovec){ (void *)bytes, length }, 1, true };
	struct file *file = file_for(&t);

	return file ? at_offset(file, &t, offset) : NEXT(pwrite)(fd, bytes, length, offset);
}

EXPORT ssize_t readv(int fd, const struct iovec *vector, int count)
{
	const struct transfer t = { fd, vector, count, false };
	struct file *file = file_for(&t);

	return file ? at_position(file, &t) : NEXT(readv)(fd, vector, count);
}

EXPORT ssize_t writev(int fd, const struct iovec *vector, int count)
{
	const struct transfer t = { fd, vector, count, true };
	struct file *file = file_for(&t);

	return file ? at_position(file, &t) : NEXT(writev)(fd, vector, count);
}

EXPORT ssize_t preadv(int fd, const struct iovec *vector, int count, off_t offset)
{
	const struct transfer t = { fd, vector, count, false };
	struct file *file = file_for(&t);

	return file ? at_offset(file, &t, offset) : NEXT(preadv)(fd, vector, count, offset);
}

EXPORT ssize_t pwritev(int fd, const struct iovec *vector, int count, off_t offset)
{
	const struct transfer t = { fd, vector, count, true };
	struct file *file = file_for(&t);

	return file ? at_offset(file, &t, offset) : NEXT(pwritev)(fd, vector, count, offset);
}

EXPORT ssize_t preadv2(int fd, const struct iovec *vector, int count, off_t offset, int flags)
{
	if (flags & ~RWF_HIPRI)
		return NEXT(preadv2)(fd, vector, count, offset, flags);
	return offset == -1 ? readv(fd, vector, count) : preadv(fd, vector, count, offset);
}

EXPORT ssize_t pwritev2(int fd, const struct iovec *vector, int count, off_t offset, int flags)
{
	if (flags & ~RWF_HIPRI)
		return NEXT(pwritev2)(fd, vector, count, offset, flags);
	return offset == -1 ? writev(fd, vector, count) : pwritev(fd, vector, count, offset);
}

/* What _FORTIFY_SOURCE turns read and pread into. The C library reports an overflow. */
ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room);

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
	return length > room ? NEXT(__read_chk)(fd, buffer, length, room)
			     : read(fd, buffer, length);
}

EXPORT ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room)
{
	if (length > room)
		return NEXT(__pread_chk)(fd, buffer, length, offset, room);
	return pread(fd, buffer, length, offset);
}

ssize_t __pread64_chk(int fd, void *buffer, size_t length, off_t offset, size_t room);

ALIAS(pread64, pread);
ALIAS(pwrite64, pwrite);
ALIAS(preadv64, preadv);
ALIAS(pwritev64, pwritev);
ALIAS(preadv64v2, preadv2);
ALIAS(pwritev64v2, pwritev2);
ALIAS(__pread64_chk, __pread_chk);
