/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Mapping a device whole, and parts of several as one range. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "famfs_kernel.h"
#include "pool/internal.h"

/* Address space that is placed like `offset` within a huge page. */
static int reserve_addresses(uint64_t offset, size_t length, uint64_t alignment,
			     struct pool_view *view)
{
	const uint64_t unit = max_u64(alignment, CHUNK);
	uint8_t *area = mmap(NULL, length + unit, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t skip;

	if (area == MAP_FAILED)
		return fail_system("no address space for the mapping");
	skip = (offset - (uintptr_t)area) & (unit - 1);
	if (skip)
		munmap(area, skip);
	munmap(area + skip + length, unit - skip);
	*view = (struct pool_view){ .base = area + skip, .length = length };
	return 0;
}

/* A new descriptor, whose mappings hold the anchor. */
static int open_for_view(struct pool *pool, uint32_t number)
{
	const struct device *device;
	const int anchor = pool_copy_anchor(pool, number);
	int aperture;

	pthread_mutex_lock(&pool->lock);
	device = device_at(pool, number);
	aperture = device ? device->aperture : -1;
	pthread_mutex_unlock(&pool->lock);
	if (anchor < 0 || aperture < 0)
		return anchor;
	aperture = device_aperture(anchor);
	close(anchor);
	return aperture;
}

/* `fds` has a place for each device. */
static int map_span(struct pool *pool, int *fds, uint8_t *address, struct span span, int protection)
{
	const uint32_t number = FAMFS_DEVICE_OF(span.offset);
	const int err = span.offset ? pool_check_reach(pool, span.offset, span.length) : 0;

	if (err)
		return err;
	if (span.offset && fds[number] < 0 && (fds[number] = open_for_view(pool, number)) < 0)
		return fds[number];
	if (mmap(address, round_up(span.length, pool_facts(pool)->alignment), protection,
		 MAP_FIXED |
			 (span.offset ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE),
		 span.offset ? fds[number] : -1,
		 (off_t)FAMFS_WITHIN_DEVICE(span.offset)) == MAP_FAILED)
		return fail_system("can't map the pool");
	return 0;
}

/* Into address space that is ours already. */
static int fill_view(struct pool *pool, const struct spans *spans, uint64_t length, bool writable,
		     const struct pool_view *view)
{
	const uint64_t unit = pool_facts(pool)->alignment;
	const uint64_t lead = (uint8_t *)view->address - (uint8_t *)view->base;
	int fds[DEVICES], err = 0;

	memset(fds, -1, sizeof(fds));
	for_each_span(span, spans, 0, length) {
		const uint64_t before = span.start ? 0 : lead;
		const struct span wide = { .offset = span.offset ? span.offset - before : 0,
					   .length = before + span.length };

		if (wide.offset % unit || (lead + span.start - before) % unit)
			err = fail(EOPNOTSUPP,
				   "the file lies in parts that this pool can't map as one range, "
				   "as it maps in units of %" PRIu64 " KiB",
				   unit / KIB);
		else
			err = map_span(pool, fds, (uint8_t *)view->address + span.start - before,
				       wide, PROT_READ | (writable ? PROT_WRITE : 0));
		if (err)
			break;
	}
	for (uint32_t i = 0; i < DEVICES; i++)
		if (fds[i] >= 0)
			close(fds[i]);
	return err;
}

int pool_map(struct pool *pool, const struct spans *spans, uint64_t length, bool writable,
	     struct pool_view *view)
{
	const uint64_t unit = pool_facts(pool)->alignment, first = spans->list.at[0].offset;
	const uint64_t lead = first % unit;
	int err = reserve_addresses(first - lead, round_up(lead + length, unit), unit, view);

	if (err)
		return err;
	view->address = (uint8_t *)view->base + lead;
	err = fill_view(pool, spans, length, writable, view);
	if (err)
		pool_unmap(view);
	return err;
}

int pool_remap(struct pool *pool, const struct spans *spans, bool writable,
	       const struct pool_view *view)
{
	return fill_view(pool, spans, spans->length, writable, view);
}

void pool_unmap(const struct pool_view *view)
{
	munmap(view->base, view->length);
}

static int map_all(struct device *device, int fd)
{
	const uint64_t unit = device->facts.alignment;
	struct pool_view *view = &device->whole;
	int err = reserve_addresses(0, round_up(device->facts.size, unit), unit, view);

	if (err)
		return err;
	if (mmap(view->base, view->length, PROT_READ | (device->facts.writable ? PROT_WRITE : 0),
		 MAP_FIXED | MAP_SHARED, fd, 0) == MAP_FAILED) {
		err = fail_system("can't map the pool");
		pool_unmap(view);
		return err;
	}
	device->memory = view->address = view->base;
	madvise(view->base, view->length, MADV_DONTFORK);
	madvise(view->base, view->length, MADV_DONTDUMP);
	return 0;
}

/* Through a description of its own, as a mapping would keep that description's locks. */
int device_map_whole(struct device *device, int flags)
{
	bool needs_aperture;
	int fd, err;

	if (!device->facts.size)
		return 0;
	fd = open(device->path, flags);
	if (fd < 0)
		return fail_system(NULL);
	needs_aperture = !device_maps_itself(fd, &device->facts);
	/* Where a /dev/dax can do without, an aperture maps it by the page, and confines poison. */
	if (needs_aperture ||
	    (device->facts.kind == FAMFS_POOL_DAX && !access(FAMFS_CONTROL_PATH, R_OK)))
		device->aperture = device_aperture(fd);
	if (device->aperture >= 0)
		device->facts.alignment = (uint64_t)sysconf(_SC_PAGESIZE);
	if (device->aperture < 0 && (needs_aperture || is_shortage(device->aperture)))
		err = device->aperture;
	else
		err = map_all(device, device->aperture < 0 ? fd : device->aperture);
	close(fd);
	return err;
}
