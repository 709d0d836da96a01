// SPDX-License-Identifier: LGPL-2.1-or-later
/* The table of descriptors, and what the server has granted for each. */
#include "preload/preload.h"

#include <famfs_chunks.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define BLOCK 256 /* descriptors */
#define BLOCKS 4096

static struct file *_Atomic table[BLOCKS];
static struct call call; /* under the lock; too large for a signal's stack */

void files_forget(uint32_t first, uint32_t last)
{
	for (uint32_t fd = first; fd <= last && fd < BLOCK * BLOCKS; fd++) {
		struct file *block = table[fd / BLOCK];

		if (block)
			block[fd % BLOCK].state = UNKNOWN;
		else
			fd |= BLOCK - 1;
	}
}

static void drop_grants(struct file *file, uint64_t epoch)
{
	file->epoch = epoch;
	file->span_count = 0;
	if (file->chunks)
		memset(file->chunks, 0, file->chunk_count);
}

static const char *why_no_writes(const struct file *file)
{
	if (file->flags & O_APPEND)
		return "it is open for appending";
	if (file->flags & O_DSYNC)
		return "it is open for synchronous writes";
	return file->mount->writable ? NULL : "no write access to the pool";
}

static bool examine(struct file *file, int fd)
{
	struct statx st;
	const char *why;

	/* These are what the kernel knows without asking any server. */
	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &st) ||
	    !S_ISREG(st.stx_mode) || !is_famfs_device(makedev(st.stx_dev_major, st.stx_dev_minor)))
		return false;
	call.direct = (struct call_direct){ 0 };
	if (call_server(fd, CALL_DIRECT, &call))
		return false;
	file->told = 0;
	file->device = makedev(st.stx_dev_major, st.stx_dev_minor);
	file->mount = mount_of(fd, file->device, &call.direct);
	if (!file->mount || file->mount->refusal) {
		tell(file, fd, SAY_IO, file->mount ? file->mount->refusal : "out of memory");
		return false;
	}
	file->id = st.stx_ino;
	file->now = &file->mount->shared->epochs[file->id % DIRECT_EPOCHS];
	file->size = call.direct.size;
	file->refused = false;
	drop_grants(file, call.direct.epoch);

	file->flags = NEXT(fcntl)(fd, F_GETFL);
	why = why_no_writes(file);
	file->readable =
		(file->flags & O_ACCMODE) == O_RDONLY || (file->flags & O_ACCMODE) == O_RDWR;
	file->writable = (file->flags & O_ACCMODE) != O_RDONLY && !why;
	if (why && file->flags & O_ACCMODE)
		tell(file, fd, SAY_GROWTH, why);
	return true;
}

static struct file *learn(int fd)
{
	struct file *file = NULL;

	if (!preload_lock())
		return NULL;
	if (!table[fd / BLOCK])
		table[fd / BLOCK] = preload_alloc(BLOCK * sizeof(*file));
	if (table[fd / BLOCK])
		file = &table[fd / BLOCK][fd % BLOCK];
	if (file && file->state == UNKNOWN) {
		file->sequence++;
		file->state = examine(file, fd) ? OURS : FOREIGN;
		file->sequence++;
	}
	preload_unlock();
	return file;
}

struct file *file_of(int fd)
{
	struct file *file;

	if (fd < 0 || fd >= BLOCK * BLOCKS)
		return NULL;
	file = table[fd / BLOCK];
	if (!file || (file += fd % BLOCK)->state == UNKNOWN)
		file = learn(fd);
	return file && file->state == OURS ? file : NULL;
}

const struct span *file_span(const struct file *file, uint64_t offset)
{
	const size_t count = file->span_count;
	const struct span *spans = file->spans;
	size_t low = 0, high = count;

	while (low < high) {
		const size_t middle = (low + high) / 2;

		if (spans[middle].end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low < count ? &spans[low] : NULL;
}

static bool add_span(struct file *file, const struct famfs_extent *extent)
{
	const size_t count = file->span_count;
	const uint64_t start = count ? file->spans[count - 1].end : 0;
	const uint64_t pool_size = file->mount->pool_size;

	if (!extent->offset || extent->offset > pool_size ||
	    extent->length > pool_size - extent->offset)
		return false;
	if (count == file->span_room) {
		struct span *spans = preload_alloc((2 * count + 4) * sizeof(*spans));

		if (!spans)
			return false;
		if (count)
			memcpy(spans, file->spans, count * sizeof(*spans));
		file->spans = spans;
		file->span_room = 2 * count + 4;
	}
	file->spans[count] = (struct span){ start + extent->length, extent->offset - start };
	file->span_count = count + 1;
	return true;
}

static bool load_spans(struct file *file, int fd)
{
	const struct famfs_extent *extents = (const void *)call.text;

	file->span_count = 0;
	do {
		call.first = file->span_count;
		if (call_server(fd, CALL_EXTENTS, &call) ||
		    call.count > CALL_PAYLOAD / sizeof(*extents))
			return false;
		for (size_t i = 0; i < call.count; i++)
			if (!add_span(file, &extents[i]))
				return false;
	} while (call.count && file->span_count < call.total);
	return true;
}

static bool grant_chunks(struct file *file, uint64_t offset, uint64_t end, bool write)
{
	const size_t needed = famfs_chunks_for(end);

	if (needed > file->chunk_count) {
		uint8_t *chunks = preload_alloc(2 * needed + 62);

		if (!chunks)
			return false;
		if (file->chunks)
			memcpy(chunks, file->chunks, file->chunk_count);
		file->chunks = chunks;
		file->chunk_count = 2 * needed + 62;
	}
	for (size_t i = offset >> FAMFS_CHUNK_SHIFT; i < needed; i++)
		file->chunks[i] |= famfs_chunk_need(write);
	return true;
}

static const char *refusal_text(uint32_t refusal)
{
	switch (refusal) {
	case DIRECT_NOT_JOINED:
		return "the mount has not joined the pool, and so can pin nothing";
	case DIRECT_PARTIAL:
		return "it is a cached file with ranges absent";
	case DIRECT_MAPPED_BY_KERNEL:
		return "it has a mapping that the kernel serves";
	default:
		return "it is setuid or setgid";
	}
}

static const char *ask(struct file *file, int fd, uint64_t offset, uint64_t length, uint32_t flags)
{
	uint64_t end;

	call.direct = (struct call_direct){ .offset = offset, .length = length, .flags = flags };
	if (call_server(fd, CALL_DIRECT, &call))
		return "the mount's server refused, or has died";
	if (call.direct.epoch != file->epoch)
		drop_grants(file, call.direct.epoch);
	file->size = call.direct.size;
	if (call.direct.refusal)
		return refusal_text(call.direct.refusal);
	if (!length || offset >= file->size)
		return NULL;
	end = length < file->size - offset ? offset + length : file->size;
	if (!file_span(file, end - 1) && (!load_spans(file, fd) || !file_span(file, end - 1))) {
		file->span_count = 0;
		return "its extents are not to be had";
	}
	return grant_chunks(file, offset, end, flags & DIRECT_WRITE) ? NULL : "out of memory";
}

bool file_ask(struct file *file, int fd, uint64_t offset, uint64_t length, uint32_t flags)
{
	const char *why;

	file->sequence++;
	why = ask(file, fd, offset, length, flags);
	file->refused = why;
	file->sequence++;
	if (why)
		tell(file, fd, flags & DIRECT_MAP ? SAY_MAP : SAY_IO, why);
	else if (length && !(flags & DIRECT_MAP))
		tell(file, fd, SAY_DIRECT, NULL);
	return !why;
}
