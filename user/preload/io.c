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
#define SECTOR 512 /* the length of an O_DIRECT buffer is a multiple of it */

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

/* From `skip` bytes into the vector. It stops short if another thread changes `file`. */
static uint64_t copy(const struct file *file, const struct transfer *t, uint32_t sequence,
		     uint64_t offset, uint64_t length, size_t skip)
{
	uint64_t done = 0;

	for (const struct iovec *part = t->vector; done < length && part < t->vector + t->count;) {
		const struct span *found = file_span(file, offset + done);
		const struct span span = found ? *found : (struct span){ 0 };
		size_t step = part->iov_len - skip;
		char *pool, *user;

		if (skip >= part->iov_len) {
			skip -= part++->iov_len;
			continue;
		}
		if (!found || !is_current(file, sequence))
			break;
		pool = span.device->memory + (offset + done + span.delta);
		user = (char *)part->iov_base + skip;
		step = step < length - done ? step : length - done;
		step = step < span.end - offset - done ? step : span.end - offset - done;
		if (!t->write)
			prefetch(pool, step);
		memcpy(t->write ? pool : user, t->write ? user : pool, step);
		done += step;
		skip += step;
	}
	return done;
}

static bool fits(const struct file *file, uint64_t offset, uint64_t length)
{
	const uint64_t size = file->size;

	return offset <= size && length <= size - offset;
}

/* In the file's epoch, which may have passed. */
static bool was_granted(const struct file *file, uint64_t offset, uint64_t length, bool write)
{
	const size_t count = file->chunk_count;
	const struct famfs_chunks chunks = { file->chunks, count };

	return famfs_chunks_for(offset + length) <= count &&
	       famfs_chunks_ready(&chunks, offset, length, write) && fits(file, offset, length);
}

/* Mostly with no lock and no system call. Gives the bytes moved: 0 if the server must be asked. */
static uint64_t move(const struct file *file, const struct transfer *t, uint64_t offset,
		     uint64_t length, size_t skip)
{
	const uint32_t sequence = file->sequence, index = file->index;
	const _Atomic uint64_t *now = file->now;
	const struct mount *mount = file->mount;
	const _Atomic uint64_t *overruns = &mount->shared->files[index].overruns;
	const uint64_t epoch = file->epoch, overruns_before = *overruns;
	uint64_t copied = 0;

	if (!was_granted(file, offset, length, t->write))
		return 0;
	/* Counted before the epoch is read: the lease goes only when this is 0 after a recall. */
	if (t->write)
		mount->writing[index].count++;
	if (*now == epoch && !(t->write && leases_given_up))
		copied = copy(file, t, sequence, offset, length, skip);
	if (t->write) {
		if (copied)
			stamp_write(mount, index);
		/* Pairs with the server's barrier, between moving the epoch and writing back. */
		mount->writing[index].count--;
	}
	atomic_thread_fence(memory_order_acquire);
	if (!t->write)
		return copied == length && *now == epoch ? copied : 0;
	if (!copied || *now == epoch)
		return copied;
	/* Others may have read it and written over it by now, so it must not be made twice. */
	return *overruns == overruns_before && file_stored(t->fd, offset, copied) ? copied : 0;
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
	/* Another thread may just have asked. To ask again would hold it up in its turn. */
	granted = file->state == OURS &&
		  ((*file->now == file->epoch && !leases_given_up &&
		    was_granted(file, offset, length, write)) ||
		   !file_ask(file, fd, offset, length, write ? DIRECT_WRITE : 0));
	lock_drop(&asking_lock);
	return granted;
}

/* As the kernel last heard, which needs no server. */
static bool has_grown_past(int fd, uint64_t offset)
{
	struct statx st;

	return !statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &st) &&
	       st.stx_size > offset;
}

/* How much of the range is for the pool: all, none, or of a read the part before the end. */
static uint64_t direct_length(struct file *file, const struct transfer *t, uint64_t offset,
			      uint64_t length)
{
	uint64_t size;

	/* Growth moves no epoch, so what meets the end asks where that is now. */
	if (!fits(file, offset, length) &&
	    !(has_grown_past(t->fd, offset + (t->write ? length - 1 : 0)) &&
	      ask(file, t->fd, offset, length, t->write))) {
		if (t->write && !file->refused)
			tell(file, t->fd, SAY_GROWTH, "it makes the file longer");
		return 0;
	}
	if (fits(file, offset, length))
		return !t->write || offset + length <= file->write_limit ? length : 0;
	size = file->size;
	return !t->write && offset < size && size - offset < length ? size - offset : 0;
}

/* For a write of which `done` bytes went straight to the pool. Returns them with the rest. */
static size_t finish_in_kernel(const struct transfer *t, uint64_t offset, size_t done)
{
	size_t end = 0;

	for (const struct iovec *part = t->vector; done >= end && part < t->vector + t->count;
	     part++) {
		const size_t skip = done - end;
		ssize_t put = 0;

		end += part->iov_len;
		if (done < end)
			put = NEXT(pwrite)(t->fd, (char *)part->iov_base + skip, end - done,
					   (off_t)(offset + done));
		done += put > 0 ? put : 0;
	}
	return done;
}

/* Returns the bytes moved, or 0 if the kernel has to do it. */
static size_t directly(struct file *file, const struct transfer *t, uint64_t offset,
		       uint64_t length)
{
	size_t done = 0;

	for (int tries = 0; tries < TRIES; tries++) {
		const uint64_t part = direct_length(file, t, offset + done, length - done);
		const uint64_t moved = part ? move(file, t, offset + done, part, done) : 0;

		done += moved;
		if (moved && moved == part)
			return done;
		if (!part || (!moved && !ask(file, t->fd, offset + done, part, t->write)))
			break;
	}
	return done ? finish_in_kernel(t, offset, done) : 0;
}

/* A disk would go on to fill the pool's pages after a change-over, unseen by the kernel's copy. */
static void make_way_for_disk(const struct transfer *t)
{
	if (!leases.count || t->count <= 0 || t->count > IOV_MAX || total_of(t) % SECTOR ||
	    !(NEXT(fcntl)(t->fd, F_GETFL) & O_DIRECT))
		return;
	for (const struct iovec *part = t->vector; part < t->vector + t->count; part++)
		leave_writable_to_kernel(part->iov_base, part->iov_len);
}

/* The file for a transfer that might be served here, or NULL. */
static struct file *file_for(const struct transfer *t)
{
	struct file *file = file_of(t->fd);

	if (!t->write && (!file || file->flags & O_DIRECT))
		make_way_for_disk(t);
	return file && (t->write ? file->writable : file->readable) ? file : NULL;
}

static ssize_t at_offset(struct file *file, const struct transfer *t, off_t offset)
{
	const uint64_t length = total_of(t);
	const ssize_t moved = length && offset >= 0 ? directly(file, t, offset, length) : 0;

	return moved
		       ?: (t->write ? NEXT(pwritev) : NEXT(preadv))(t->fd, t->vector, t->count,
								    offset);
}

/* For the `length` bytes before `end`, which the offset has been moved past. */
static ssize_t use_claim(struct file *file, const struct transfer *t, off_t end, ssize_t length)
{
	ssize_t moved = at_offset(file, t, end - length);

	/* If another reader has got bytes from beyond, the file has grown to cover the claim. */
	for (int tries = 0; !t->write && moved >= 0 && moved < length && tries < TRIES &&
			    lseek(t->fd, 0, SEEK_CUR) > end;
	     tries++)
		moved = at_offset(file, t, end - length);
	if (moved < length)
		lseek(t->fd, (moved > 0 ? moved : 0) - length, SEEK_CUR);
	return moved;
}

/*
 * The offset stays in the kernel, where stdio and other processes share it, and any of them
 * may have set O_APPEND. One relative seek claims a range, as atomically as a read or write
 * would. But it does not stop at the end of the file. So a claim is cut to what is there, and
 * once two callers are seen to use the offset at the same time, it is left to the kernel.
 */
static ssize_t at_position(struct file *file, const struct transfer *t)
{
	const uint64_t total = total_of(t);
	const off_t position = file->is_contended || !total ? -1 : lseek(t->fd, 0, SEEK_CUR);
	const uint64_t length = position < 0 ? 0 : direct_length(file, t, position, total);
	struct transfer claimed = *t;
	struct iovec part;
	off_t end;

	if (!length || (length < total && t->count > 1) || is_refused(file) ||
	    (t->write && NEXT(fcntl)(t->fd, F_GETFL) != file->flags) ||
	    (end = lseek(t->fd, length, SEEK_CUR)) < 0)
		return (t->write ? NEXT(writev) : NEXT(readv))(t->fd, t->vector, t->count);
	if (end - (off_t)length != position) {
		file->is_contended = true;
		tell(file, t->fd, SAY_IO, "several callers use its offset at once");
	}
	if (length < total) {
		part = (struct iovec){ t->vector->iov_base, length };
		claimed.vector = &part;
	}
	return use_claim(file, &claimed, end, length);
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
	if (!(flags & ~RWF_HIPRI))
		return offset == -1 ? readv(fd, vector, count) : preadv(fd, vector, count, offset);
	make_way_for_disk(&(struct transfer){ fd, vector, count, false });
	return NEXT(preadv2)(fd, vector, count, offset, flags);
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
