// SPDX-License-Identifier: LGPL-2.1-or-later
/* mmap. A file's spans are mapped side by side from the pool. */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (UINT64_C(2) << 20)
#define PLACING (MAP_FIXED | MAP_FIXED_NOREPLACE)
#define HARMLESS (MAP_POPULATE | MAP_NORESERVE | MAP_NONBLOCK | MAP_DENYWRITE | MAP_LOCKED)
#define TRIES 8

struct request {
	char *address;
	size_t length;
	int protection, flags, fd;
	uint64_t offset;
};

static bool is_shared(const struct request *r)
{
	return (r->flags & MAP_TYPE) != MAP_PRIVATE;
}

static enum lease lease_for(const struct request *r)
{
	if (!(r->protection & PROT_WRITE))
		return LEASE_MAP;
	return is_shared(r) ? LEASE_WRITABLE_MAP : LEASE_PRIVATE_MAP;
}

static const char *why_not(const struct file *file, const struct request *r)
{
	if (r->flags & ~(MAP_TYPE | PLACING | HARMLESS) || r->protection & PROT_EXEC)
		return "it is executable, or has special flags";
	if (lease_for(r) == LEASE_PRIVATE_MAP && file->mount->kind != FAMFS_POOL_FILE)
		return "a dax device has no private mappings";
	if (lease_for(r) == LEASE_WRITABLE_MAP && !file->mount->writable)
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

static char *map_nothing(const struct request *r, size_t slack)
{
	return NEXT(mmap)(r->address, r->length + slack, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS | (r->flags & PLACING), -1, 0);
}

/* Address space that lines up with the pool's huge pages, unless the caller gets its choice. */
static char *reserve(const struct file *file, const struct request *r)
{
	const uint64_t alignment =
		file->mount->alignment > HUGE_PAGE ? file->mount->alignment : HUGE_PAGE;
	const size_t slack = r->flags & PLACING || r->length < HUGE_PAGE ? 0 : alignment;
	char *room = r->address || !slack ? map_nothing(r, 0) : MAP_FAILED;
	size_t before;

	if (!slack || room == r->address)
		return room;
	if (room != MAP_FAILED)
		NEXT(munmap)(room, r->length);
	room = map_nothing(r, slack);
	if (room == MAP_FAILED)
		return room;
	before = (r->offset + file_span(file, r->offset)->delta - (uintptr_t)room) % slack;
	if (before)
		NEXT(munmap)(room, before);
	NEXT(munmap)(room + before + r->length, slack - before);
	return room + before;
}

/* Also notes their devices. */
static uint32_t count_spans(const struct file *file, const struct request *r, struct leased *on)
{
	const struct span *first = file_span(file, r->offset),
			  *last = file_span(file, r->offset + r->length - 1);

	*on = (struct leased){ 0 };
	for (const struct span *span = first; span <= last; span++)
		on->devices[span->device->is.number] = span->device;
	return last - first + 1;
}

static char *map_spans(const struct file *file, const struct request *r, const struct leased *on)
{
	/* Until it may be written, a private mapping is no different. */
	const int type = lease_for(r) == LEASE_PRIVATE_MAP ? MAP_PRIVATE : MAP_SHARED;
	const uint64_t end = r->offset + r->length;
	/* Other threads may be using what it replaces, so no page may be absent in between. */
	const bool replaces = (r->flags & PLACING) == MAP_FIXED;
	char *const base = replaces ? r->address : reserve(file, r);
	uint64_t at = r->offset;

	while (base != MAP_FAILED && at < end) {
		const struct span *span = file_span(file, at);
		const uint64_t stop = span->end < end ? span->end : end;

		if (NEXT(mmap)(base + (at - r->offset), stop - at, r->protection,
			       (r->flags & HARMLESS) | type | MAP_FIXED,
			       on->fds[span->device->is.number], at + span->delta) == MAP_FAILED)
			break;
		at = stop;
	}
	if (base == MAP_FAILED || (replaces && at == r->offset))
		return MAP_FAILED;
	note_unmapped(base, r->length);
	if (at < end)
		NEXT(munmap)(base, r->length);
	return at < end ? MAP_FAILED : base;
}

/* Returns NULL, or why the kernel has to serve it. `held` has its shadow. */
static const char *map_directly(struct file *file, const struct request *r, struct held *held)
{
	const uint32_t flags = DIRECT_MAP | (held->lease == LEASE_WRITABLE_MAP ? DIRECT_WRITE : 0);
	struct leased on;
	int err = -EAGAIN;

	for (int tries = 0; err == -EAGAIN && tries < TRIES; tries++) {
		const char *why = file_ask(file, r->fd, 0, 0, 0) ?: why_not(file, r);

		why = why ?: file_ask(file, r->fd, r->offset, r->length, flags) ?: why_not(file, r);
		if (why)
			return why;
		if (!is_aligned(file, r))
			return "the pool cannot map spans of that alignment";
		held->spans = count_spans(file, r, &on);
		err = lease_begin(file, held, &on);
	}
	if (err)
		return lease_why(err);
	held->address = map_spans(file, r, &on);
	lease_end(&on, held->address == MAP_FAILED ? NULL : held);
	return held->address == MAP_FAILED ? "the pool could not be mapped" : NULL;
}

/* Anywhere but where the program wants its mapping: each try blocks the place that it got. */
static char *map_shadow(const struct request *r)
{
	char *const first = NEXT(mmap)(NULL, r->length, PROT_NONE,
				       r->flags & (MAP_TYPE | MAP_NORESERVE), r->fd, r->offset);
	char *other;

	if (first == MAP_FAILED || !r->address || first >= r->address + r->length ||
	    r->address >= first + r->length)
		return first;
	other = map_shadow(r);
	NEXT(munmap)(first, r->length);
	return other;
}

/* With the asking lock. Gives the mapping, or MAP_FAILED if the kernel is to make it. */
static void *try_directly(struct file *file, const struct request *r)
{
	struct held held = { .lease = lease_for(r), .length = r->length };
	const char *why;

	/* Let the kernel refuse these. */
	if (!r->length || r->offset % getpagesize() || !(r->flags & MAP_TYPE) || !file->readable ||
	    (held.lease == LEASE_WRITABLE_MAP && (file->flags & O_ACCMODE) != O_RDWR))
		return MAP_FAILED;
	held.shadow = map_shadow(r);
	why = held.shadow == MAP_FAILED ? "out of address space" : map_directly(file, r, &held);
	tell(file, r->fd, why ? SAY_MAP : SAY_MAPPED, why);
	if (!why)
		return held.address;
	if (held.shadow != MAP_FAILED)
		NEXT(munmap)(held.shadow, r->length);
	/* A recall from here is safer than one from a page fault, which may hold the address space.
	 */
	file->told |= 1U << SAY_IO;
	file_ask(file, r->fd, 0, 0, DIRECT_PAGE_CACHE);
	return MAP_FAILED;
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	const struct request r = { address, whole_pages(length), protection, flags, fd, offset };
	struct file *file = flags & MAP_ANONYMOUS ? NULL : file_of(fd);
	void *mapped = MAP_FAILED;

	if (file && lock_take(&asking_lock)) {
		mapped = try_directly(file, &r);
		lock_drop(&asking_lock);
	}
	if (mapped == MAP_FAILED) {
		if (!(flags & MAP_FIXED) || !lock_if_mapped(address, length))
			return NEXT(mmap)(address, length, protection, flags, fd, offset);
		mapped = NEXT(mmap)(address, length, protection, flags, fd, offset);
		if (mapped != MAP_FAILED)
			note_unmapped(mapped, length);
		lock_drop_failing(&leases_lock, mapped == MAP_FAILED);
	}
	drop_shadows();
	return mapped;
}

ALIAS(mmap64, mmap);
