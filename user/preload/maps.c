// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * mmap and its kin. A file's spans are mapped side by side from the pool.
 *
 * With each such mapping goes a keeper: one inaccessible page of the FUSE file.
 * It holds the file open, and so pinned, just as long as the mapping lasts, through
 * close and fork. A descriptor would not do: closing one drops fcntl locks.
 */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define HUGE_PAGE (UINT64_C(2) << 20)
#define PLACING (MAP_FIXED | MAP_FIXED_NOREPLACE)
#define HARMLESS (MAP_POPULATE | MAP_NORESERVE | MAP_NONBLOCK | MAP_DENYWRITE | MAP_LOCKED)
#define SEARCHED_FDS 4096

struct request {
	char *address;
	size_t length;
	int protection, flags, fd;
	uint64_t offset;
};

struct mapping {
	struct mapping *next;
	struct request range;
	void *keeper;
	dev_t device;
	famfs_id id;
};

/* Under the lock, but for the test of whether there are any. */
static struct mapping *_Atomic mappings;
static struct mapping *spare;

static size_t whole_pages(size_t length)
{
	return (length + getpagesize() - 1) & -(size_t)getpagesize();
}

static bool is_shared(const struct request *r)
{
	return (r->flags & MAP_TYPE) != MAP_PRIVATE;
}

static struct mapping *new_mapping(void)
{
	struct mapping *mapping = spare;

	if (!mapping)
		return preload_alloc(sizeof(*mapping));
	spare = mapping->next;
	return mapping;
}

static void release(struct mapping *gone)
{
	bool shared = false;

	if (mappings == gone)
		mappings = gone->next;
	for (struct mapping *other = mappings; other; other = other->next) {
		if (other->next == gone)
			other->next = gone->next;
		shared |= other->keeper == gone->keeper;
	}
	/* The last unmap publishes. The kernel would report the file's close only later. */
	if (!shared && is_shared(&gone->range) && gone->range.protection & PROT_WRITE)
		NEXT(msync)(gone->keeper, 1, MS_SYNC);
	if (!shared)
		NEXT(munmap)(gone->keeper, 1);
	gone->next = spare;
	spare = gone;
}

static void keep_from(struct request *range, char *start)
{
	range->offset += start - range->address;
	range->length -= start - range->address;
	range->address = start;
}

/* The range no longer shows what it did. */
static void unmapped(char *start, size_t length)
{
	char *const end = start + whole_pages(length);

	for (struct mapping *m = mappings, *next; m; m = next) {
		char *const from = m->range.address, *const to = from + m->range.length;
		struct mapping *rest;

		next = m->next;
		if (end <= from || to <= start)
			continue;
		if (start <= from && to <= end) {
			release(m);
		} else if (start <= from) {
			keep_from(&m->range, end);
		} else if (to <= end) {
			m->range.length = start - from;
		} else if ((rest = new_mapping())) {
			*rest = *m;
			keep_from(&rest->range, end);
			m->range.length = start - from;
			m->next = rest;
		}
	}
}

static const char *why_not(const struct file *file, const struct request *r)
{
	if (r->flags & ~(MAP_TYPE | PLACING | HARMLESS) || r->protection & PROT_EXEC)
		return "it is executable, or has special flags";
	if (!is_shared(r) && file->mount->kind != FAMFS_POOL_FILE)
		return "a dax device has no private mappings";
	if (is_shared(r) && (file->flags & O_ACCMODE) == O_RDWR && !file->mount->writable)
		return "no write access to the pool";
	if (r->offset >= file->size || r->length > whole_pages(file->size) - r->offset)
		return "it reaches past the end of the file";
	return NULL;
}

static bool is_aligned(const struct file *file, const struct request *r)
{
	const uint64_t end = r->offset + r->length;
	uint64_t bits = r->length | (r->flags & PLACING ? (uintptr_t)r->address : 0);

	for (uint64_t at = r->offset; at < end; at = file_span(file, at)->end)
		bits |= (at + file_span(file, at)->delta) | (at - r->offset);
	return !(bits & (whole_pages(file->mount->alignment) - 1));
}

/* Address space that lines up with the pool's huge pages, unless the caller has chosen. */
static char *reserve(const struct file *file, const struct request *r)
{
	const uint64_t alignment =
		file->mount->alignment > HUGE_PAGE ? file->mount->alignment : HUGE_PAGE;
	const size_t slack = r->flags & PLACING || r->length < HUGE_PAGE ? 0 : alignment;
	char *room = NEXT(mmap)(r->address, r->length + slack, PROT_NONE,
				MAP_PRIVATE | MAP_ANONYMOUS | (r->flags & PLACING), -1, 0);
	size_t before;

	if (room == MAP_FAILED || !slack)
		return room;
	before = (r->offset + file_span(file, r->offset)->delta - (uintptr_t)room) % slack;
	if (before)
		NEXT(munmap)(room, before);
	NEXT(munmap)(room + before + r->length, slack - before);
	return room + before;
}

static char *map_spans(const struct file *file, const struct request *r, bool may_write)
{
	/* With a read-only descriptor, the kernel itself refuses a later mprotect(). */
	const int pool = open_pool(file->mount, may_write);
	const uint64_t end = r->offset + r->length;
	char *base = pool < 0 ? MAP_FAILED : reserve(file, r);

	if (base != MAP_FAILED)
		unmapped(base, r->length);
	for (uint64_t at = r->offset; base != MAP_FAILED && at < end;) {
		const struct span *span = file_span(file, at);
		const uint64_t stop = span->end < end ? span->end : end;

		if (NEXT(mmap)(base + (at - r->offset), stop - at, r->protection,
			       (r->flags & ~PLACING) | MAP_FIXED, pool,
			       at + span->delta) == MAP_FAILED) {
			NEXT(munmap)(base, r->length);
			base = MAP_FAILED;
		}
		at = stop;
	}
	if (pool >= 0)
		NEXT(close)(pool);
	return base;
}

/* With the lock held. Returns NULL, or why the kernel has to serve it. */
static const char *map_directly(struct file *file, struct request *r, void *keeper)
{
	const bool may_write = is_shared(r) && (file->flags & O_ACCMODE) == O_RDWR;
	const char *why = file_ask(file, r->fd, 0, 0, 0) ? why_not(file, r) : "the server refused";
	struct mapping *mapping;
	char *address;

	if (why)
		return why;
	if (!file_ask(file, r->fd, r->offset, r->length,
		      DIRECT_MAP | (may_write ? DIRECT_WRITE : 0)) ||
	    !file_span(file, r->offset + r->length - 1))
		return "the server refused";
	if (!is_aligned(file, r))
		return "the pool cannot map spans of that alignment";
	mapping = new_mapping();
	address = mapping ? map_spans(file, r, may_write) : MAP_FAILED;
	if (address == MAP_FAILED)
		return "the pool could not be mapped";
	r->address = address;
	*mapping = (struct mapping){ mappings, *r, keeper, file->device, file->id };
	mappings = mapping;
	return NULL;
}

/* With the lock held. Says if `r->address` is the mapping; if not, the kernel is to make it. */
static bool try_directly(struct file *file, struct request *r)
{
	const int access = file->flags & O_ACCMODE;
	const char *why;
	void *keeper;

	/* Let the kernel refuse these. */
	if (!r->length || r->offset % getpagesize() || !(r->flags & MAP_TYPE) || !file->readable ||
	    (is_shared(r) && r->protection & PROT_WRITE && access != O_RDWR))
		return false;
	keeper = NEXT(mmap)(NULL, 1, PROT_NONE, MAP_SHARED, r->fd, 0);
	why = keeper == MAP_FAILED ? "out of address space" : map_directly(file, r, keeper);
	tell(file, r->fd, why ? SAY_MAP : SAY_MAPPED, why);
	if (!why)
		return true;
	if (keeper != MAP_FAILED)
		NEXT(munmap)(keeper, 1);
	/* The page cache is the truth from now on, and has to begin with the pool's bytes. */
	file->told |= 1U << SAY_IO;
	file_ask(file, r->fd, 0, 0, DIRECT_PAGE_CACHE);
	return false;
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	struct request r = { address, whole_pages(length), protection, flags, fd, offset };
	struct file *file = flags & MAP_ANONYMOUS ? NULL : file_of(fd);
	int error = 0;

	if ((!file && !(flags & MAP_FIXED && mappings)) || !preload_lock())
		return NEXT(mmap)(address, length, protection, flags, fd, offset);
	if (!file || !try_directly(file, &r)) {
		r.address = NEXT(mmap)(address, length, protection, flags, fd, offset);
		if (r.address == MAP_FAILED)
			error = errno;
		else
			unmapped(r.address, length);
	}
	preload_unlock();
	errno = error ?: errno;
	return r.address;
}

EXPORT int munmap(void *address, size_t length)
{
	int error = 0;

	if (!mappings || !preload_lock())
		return NEXT(munmap)(address, length);
	if (NEXT(munmap)(address, length))
		error = errno;
	else
		unmapped(address, length);
	preload_unlock();
	errno = error ?: errno;
	return error ? -1 : 0;
}

static bool overlaps(const struct mapping *m, const char *start, size_t length)
{
	return start < m->range.address + m->range.length && m->range.address < start + length;
}

EXPORT int msync(void *address, size_t length, int flags)
{
	int error = 0;

	if (NEXT(msync)(address, length, flags))
		return -1;
	if (!(flags & MS_SYNC) || !mappings || !preload_lock())
		return 0;
	/* To the kernel, this is an fsync of the FUSE file. */
	for (const struct mapping *m = mappings; m; m = m->next)
		if (overlaps(m, address, length) && NEXT(msync)(m->keeper, 1, MS_SYNC))
			error = errno;
	preload_unlock();
	errno = error ?: errno;
	return error ? -1 : 0;
}

static int find_descriptor(const struct mapping *m)
{
	for (int i = -1; i < SEARCHED_FDS; i++) {
		const int fd = i < 0 ? m->range.fd : i;
		struct stat st;

		if (!fstat(fd, &st) && st.st_dev == m->device && st.st_ino == m->id &&
		    (!(m->range.protection & PROT_WRITE) ||
		     (NEXT(fcntl)(fd, F_GETFL) & O_ACCMODE) == O_RDWR))
			return fd;
	}
	return -1;
}

/* The kernel would grow it into whatever follows in the pool, so the file is mapped anew. */
static void *remap(struct mapping *old, char *address, size_t length, size_t new_length, int flags,
		   void *to)
{
	const int fd = flags & MREMAP_MAYMOVE && is_shared(&old->range) ? find_descriptor(old) : -1;
	void *moved;

	if (fd < 0) {
		errno = ENOMEM;
		return MAP_FAILED;
	}
	keep_from(&old->range, address);
	moved = mmap(to, new_length, old->range.protection,
		     (old->range.flags & ~PLACING) | (to ? MAP_FIXED : 0), fd, old->range.offset);
	if (moved != MAP_FAILED && length && !(flags & MREMAP_DONTUNMAP))
		munmap(address, length);
	return moved;
}

EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
	struct mapping found = { 0 };
	void *to = NULL;
	va_list args;

	va_start(args, flags);
	if (flags & MREMAP_FIXED)
		to = va_arg(args, void *);
	va_end(args);
	if (mappings && preload_lock()) {
		for (const struct mapping *m = mappings; m; m = m->next)
			if (overlaps(m, address, 1))
				found = *m;
		preload_unlock();
	}
	if (!found.keeper || !new_length)
		return NEXT(mremap)(address, length, new_length, flags, to);
	length = whole_pages(length);
	new_length = whole_pages(new_length);
	if (new_length > length || flags & ~MREMAP_MAYMOVE)
		return remap(&found, address, length, new_length, flags, to);
	if (new_length < length && munmap((char *)address + new_length, length - new_length))
		return MAP_FAILED;
	return address;
}

ALIAS(mmap64, mmap);
