// SPDX-License-Identifier: LGPL-2.1-or-later
/* The table of descriptors, and what the server has granted for each. */
#include "preload/preload.h"

#include <errno.h>
#include <famfs_chunks.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define BLOCK 256 /* descriptors */
#define BLOCKS 4096
/* Dropping the kernel's pages costs several calls, so it must not alternate with filling them. */
#define DETOURS 64

static struct file *_Atomic table[BLOCKS];
static _Atomic bool distrusted;
static struct call call; /* under the asking lock; too large for a signal's stack */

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

void files_after_cut(void)
{
	for (uint32_t block = 0; block < BLOCKS; block++)
		for (uint32_t i = 0; table[block] && i < BLOCK; i++)
			if (table[block][i].sequence & 1)
				memset(&table[block][i], 0, sizeof(struct file));
}

void files_distrust(void)
{
	distrusted = true;
}

static void drop_grants(struct file *file, const struct call_direct *reply)
{
	file->index = reply->index % DIRECT_FILES;
	file->now = &file->mount->shared->files[file->index].epoch;
	file->epoch = reply->epoch;
	file->recalls = reply->recalls;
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

/* From what the kernel knows without asking any server. */
static bool identify(int fd, dev_t *device, famfs_id *id)
{
	struct statx st;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &st))
		return false;
	*device = makedev(st.stx_dev_major, st.stx_dev_minor);
	*id = st.stx_ino;
	return S_ISREG(st.stx_mode);
}

static bool examine(struct file *file, int fd)
{
	struct mount *mount;
	const char *why;

	if (!identify(fd, &file->device, &file->id) || !is_famfs_device(file->device))
		return false;
	call.direct = (struct call_direct){ 0 };
	if (call_server(fd, CALL_DIRECT, &call))
		return false;
	file->told = 0;
	mount = mount_of(fd, file->device, &call.direct);
	if (!mount || mount->refusal) {
		tell(file, fd, SAY_IO, mount ? mount->refusal : "out of memory");
		return false;
	}
	file->mount = mount;
	file->size = call.direct.size;
	file->refused = false;
	file->is_contended = false;
	file->detours = 0;
	file->verified = UINT64_MAX;
	drop_grants(file, &call.direct);

	file->flags = NEXT(fcntl)(fd, F_GETFL);
	why = why_no_writes(file);
	file->readable =
		(file->flags & O_ACCMODE) == O_RDONLY || (file->flags & O_ACCMODE) == O_RDWR;
	file->writable = (file->flags & O_ACCMODE) != O_RDONLY && !why;
	if (why && file->flags & O_ACCMODE)
		tell(file, fd, SAY_GROWTH, why);
	return true;
}

/*
 * A descriptor can be closed, or have its flags changed, with no call through this library.
 * The server hears of each open and close, and counts them, so most uses need no check.
 */
static bool is_unchanged(struct file *file, int fd)
{
	const uint64_t descriptors = file->mount->shared->descriptors;
	const int saved = errno;
	struct rlimit limit;
	dev_t device;
	famfs_id id;

	if (descriptors == file->verified && !distrusted)
		return true;
	if (!identify(fd, &device, &id) || device != file->device || id != file->id) {
		/* With threads, the number may be used again before the server has heard. */
		files_distrust();
		errno = saved;
		return false;
	}
	if (NEXT(fcntl)(fd, F_GETFL) != file->flags)
		return false;
	if (file->writable && descriptors != file->verified)
		file->write_limit = getrlimit(RLIMIT_FSIZE, &limit) ? 0 : limit.rlim_cur;
	file->verified = descriptors;
	return true;
}

static struct file *learn(int fd)
{
	struct file *file = NULL;

	if (!lock_take(&asking_lock))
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
	lock_drop(&asking_lock);
	return file;
}

struct file *file_of(int fd)
{
	struct file *file;

	if (fd < 0 || fd >= BLOCK * BLOCKS)
		return NULL;
	file = table[fd / BLOCK];
	if (file && (file += fd % BLOCK)->state != UNKNOWN) {
		if (file->state != OURS)
			return NULL;
		if (is_unchanged(file, fd))
			return file;
		files_forget(fd, fd);
	}
	file = learn(fd);
	return file && file->state == OURS && is_unchanged(file, fd) ? file : NULL;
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

static bool holds(const struct device *device, const struct famfs_extent *extent)
{
	const uint64_t offset = FAMFS_WITHIN_DEVICE(extent->offset);

	return device && offset <= device->is.size && extent->length <= device->is.size - offset;
}

/* It may be new, or have grown. */
static const struct device *device_under(struct mount *mount, int fd,
					 const struct famfs_extent *extent)
{
	const uint32_t number = FAMFS_DEVICE_OF(extent->offset);
	const struct device *device = device_of(mount, number);

	if (!holds(device, extent) && !device_attach(mount, fd, number))
		device = device_of(mount, number);
	return holds(device, extent) ? device : NULL;
}

/* Past the end there may be a writer's room, which goes to other files with no recall. */
static bool add_span(struct file *file, int fd, const struct famfs_extent *extent)
{
	const size_t count = file->span_count;
	const uint64_t start = count ? file->spans[count - 1].end : 0;
	const uint64_t left = whole_pages(file->size) - start;
	const struct device *device = extent->offset ? device_under(file->mount, fd, extent) : NULL;

	if (!device)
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
	file->spans[count] = (struct span){ start + (extent->length < left ? extent->length : left),
					    FAMFS_WITHIN_DEVICE(extent->offset) - start, device };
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
		for (size_t i = 0; i < call.count; i++) {
			if (!add_span(file, fd, &extents[i]))
				return false;
			if (file_span(file, file->size - 1))
				return true;
		}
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
	case DIRECT_IN_PAGE_CACHE:
		return "the kernel has pages of it that are in use";
	case DIRECT_IN_RECALL:
		return "another program has yet to give up its mapping";
	case DIRECT_SPARSE:
		return "it has holes";
	default:
		return "it is setuid or setgid, or has capabilities";
	}
}

static int call_direct(int fd, uint64_t offset, uint64_t length, uint32_t flags)
{
	call.direct = (struct call_direct){ .offset = offset, .length = length, .flags = flags };
	return call_server(fd, CALL_DIRECT, &call);
}

static int ask_past_pages(struct file *file, int fd, uint64_t offset, uint64_t length,
			  uint32_t flags)
{
	const bool drop = flags & DIRECT_MAP || file->detours <= 0;
	const int err = call_direct(fd, offset, length, flags | (drop ? DIRECT_DROP : 0));

	if (err || !drop || call.direct.refusal != DIRECT_IN_PAGE_CACHE)
		return err;
	file->detours = DETOURS;
	/* Before Linux 6.16, a page can be dropped while a copy of it is on its way to the server.
	 */
	return fdatasync(fd) ?: call_direct(fd, offset, length, flags | DIRECT_SYNCED);
}

static const char *ask(struct file *file, int fd, uint64_t offset, uint64_t length, uint32_t flags)
{
	uint64_t end;
	int err;

	devices_let_go(file->mount);
	file->in_page_cache = false;
	if (ask_past_pages(file, fd, offset, length, flags))
		return "the mount's server refused, or has died";
	if (call.direct.epoch != file->epoch || call.direct.index != file->index)
		drop_grants(file, &call.direct);
	file->size = call.direct.size;
	file->in_page_cache = call.direct.refusal == DIRECT_IN_PAGE_CACHE;
	if (call.direct.refusal)
		return refusal_text(call.direct.refusal);
	if (!length || offset >= file->size)
		return NULL;
	end = length < file->size - offset ? offset + length : file->size;
	if (!file_span(file, end - 1) && (!load_spans(file, fd) || !file_span(file, end - 1))) {
		file->span_count = 0;
		return "its extents, or their devices, are not to be had";
	}
	/* A mapping has its own lease, which vouches for no other write. */
	if (flags & DIRECT_MAP)
		return NULL;
	err = flags & DIRECT_WRITE ? lease_writes(file) : 0;
	if (err)
		return err == -EAGAIN ? NULL : lease_why(err);
	return grant_chunks(file, offset, end, flags & DIRECT_WRITE) ? NULL : "out of memory";
}

bool file_stored(int fd, uint64_t offset, uint64_t length)
{
	bool heard;

	if (!lock_take(&asking_lock))
		return false;
	heard = !call_direct(fd, offset, length, DIRECT_STORED);
	lock_drop(&asking_lock);
	return heard;
}

const char *file_ask(struct file *file, int fd, uint64_t offset, uint64_t length, uint32_t flags)
{
	const char *why;

	file->sequence++;
	why = ask(file, fd, offset, length, flags);
	file->refused = why;
	file->sequence++;
	if (length && !(flags & DIRECT_MAP))
		tell(file, fd, why ? SAY_IO : SAY_DIRECT, why);
	return why;
}
