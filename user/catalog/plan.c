/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Where files go. Large ones take whole aligned chunks from the bottom of the
 * pool, so that huge pages map them. Small ones fill the fragments of chunks, and
 * when there is none, break a chunk at the top.
 */
#include "catalog/space.h"

struct planner {
	struct space *space;
	extent_array taken;
};

static int take(struct planner *p, uint64_t offset, uint64_t length)
{
	const struct famfs_extent extent = { offset, length };
	const int err = array_reserve(&p->taken, 1) ?: space_take(p->space, extent);

	if (!err)
		p->taken.at[p->taken.count++] = extent;
	return err;
}

static int plan_small(struct planner *p, uint64_t length)
{
	struct famfs_extent found = space_find(p->space, FIT_FRAGMENT, length, false);
	int err = 0;

	if (!found.length && length <= CHUNK) {
		found = space_find(p->space, FIT_ALIGNED, CHUNK, true);
		if (found.length)
			found.offset += round_down(found.length, CHUNK) - CHUNK;
	}
	if (found.length)
		return take(p, found.offset, length);
	/* In as few extents as there can be. */
	while (length && !err) {
		const uint64_t part = min_u64(length, space_largest(p->space, FIT_ANY));

		err = take(p, space_find(p->space, FIT_ANY, part, false).offset, part);
		length -= part;
	}
	return err;
}

static int plan_large(struct planner *p, uint64_t length)
{
	while (length >= CHUNK) {
		const uint64_t largest = space_largest(p->space, FIT_ALIGNED);
		const uint64_t part = largest >= length ? length : round_down(largest, CHUNK);
		int err;

		if (!part)
			break;
		err = take(p, space_find(p->space, FIT_ALIGNED, part, false).offset, part);
		if (err)
			return err;
		length -= part;
	}
	return length ? plan_small(p, length) : 0;
}

static int plan_plain(struct planner *p, const struct request_for_space *r)
{
	const struct famfs_extent next = space_after(p->space, r->next_to);
	const uint64_t to_boundary = min_u64(r->length, -r->file_offset % CHUNK);
	const bool in_step = r->next_to % CHUNK == r->file_offset % CHUNK;
	const bool adjoins = r->next_to && next.offset == r->next_to &&
			     p->space->usable >> FAMFS_DEVICE_OF(next.offset) & 1;
	int err = 0;

	if (adjoins && next.length >= r->length && (in_step || to_boundary == r->length))
		return take(p, next.offset, r->length);
	/* The rest of the chunk that the file ends in, so that all after it can be aligned. */
	if (to_boundary)
		err = adjoins && next.length >= to_boundary ? take(p, next.offset, to_boundary)
							    : plan_small(p, to_boundary);
	return err ?: plan_large(p, r->length - to_boundary);
}

static uint64_t find_in_bucket(const struct space *space, uint64_t from, uint64_t to,
			       uint64_t length)
{
	while (from < to) {
		const struct famfs_extent gap = space_after(space, from);
		const uint64_t start = round_up(max_u64(gap.offset, from), CHUNK);

		if (!gap.length)
			break;
		from = gap.offset + gap.length;
		if (start + length <= min_u64(from, to))
			return start;
	}
	return 0;
}

/* The devices that are usable, in order. Returns how many. */
static uint32_t list_devices(const struct space *space, uint32_t list[DEVICES])
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < DEVICES; i++)
		if (space->usable >> i & 1 && space->areas[i].end)
			list[count++] = i;
	return count;
}

/* Buckets go to the devices in turn, so that neighbours lie on different ones. */
static struct famfs_extent bucket_of(const struct space *space, uint64_t index, uint64_t buckets)
{
	uint32_t list[DEVICES] = { 0 };
	const uint32_t count = list_devices(space, list) ?: 1, device = list[index % count];
	const uint64_t length = (space->areas[device].end - device_start(device)) /
				((buckets - index % count + count - 1) / count);

	return (struct famfs_extent){ device_start(device) + index / count * length, length };
}

static int plan_striped(struct planner *p, const struct request_for_space *r)
{
	const uint64_t chunk = r->layout.chunk ?: CHUNK;
	uint32_t list[DEVICES] = { 0 };
	const uint32_t count = list_devices(p->space, list) ?: 1;
	const uint64_t step = count > 1 ? chunk : r->length;
	int err = 0;

	for (uint64_t at = 0; at < r->length && !err; at += step) {
		const uint64_t length = min_u64(step, r->length - at);
		const uint32_t device = list[at / chunk % count];

		space_use(p->space, 1U << device);
		err = length <= p->space->free
			      ? plan_large(p, length)
			      : fail(ENOSPC,
				     "No space left on device (on #%" PRIu32 " of the pool)",
				     device);
	}
	return err;
}

/* Each strip is one run, in the first buckets that have room after one chosen by the state. */
static int plan_interleaved(struct planner *p, const struct request_for_space *r,
			    extent_array *plan)
{
	const uint64_t chunk = r->layout.chunk ?: CHUNK, strips = r->layout.strips;
	const uint64_t buckets = r->layout.buckets ?: strips;
	const uint64_t chunks = (r->length + chunk - 1) / chunk, needed = min_u64(strips, chunks);
	const uint64_t first = mix64(p->space->free) % buckets;
	int err = 0;

	for (uint64_t i = 0; i < buckets && p->taken.count < needed && !err; i++) {
		const struct famfs_extent bucket =
			bucket_of(p->space, (first + i) % buckets, buckets);
		const uint64_t length = (chunks - p->taken.count + strips - 1) / strips * chunk;
		const uint64_t offset = find_in_bucket(p->space, bucket.offset,
						       bucket.offset + bucket.length, length);

		if (offset)
			err = take(p, offset, length);
	}
	if (!err && p->taken.count < needed)
		return fail(ENOSPC,
			    "only %zu of the pool's %" PRIu64 " buckets have room for a strip",
			    p->taken.count, buckets);
	for (uint64_t i = 0; i < chunks && !err; i++)
		err = extents_add(plan, p->taken.at[i % strips].offset + i / strips * chunk,
				  min_u64(chunk, r->length - i * chunk));
	return err;
}

int layout_check(const struct famfs_layout *layout)
{
	const uint64_t chunk = layout->chunk ?: CHUNK;

	if (!layout->strips)
		return 0;
	if (chunk < CHUNK || chunk > FAMFS_POOL_MAX || (chunk & (chunk - 1)))
		return fail(EINVAL, "an interleaved file's chunk is a power of two from 2 MiB");
	if (layout->strips == FAMFS_ON_DEVICES)
		return 0;
	if (layout->buckets && layout->buckets < layout->strips)
		return fail(EINVAL, "there are fewer buckets than strips");
	if (layout->strips > 4096 || layout->buckets > 4096)
		return fail(EINVAL, "the limit is 4096 strips and buckets");
	return 0;
}

/* Huge pages come before lying on one device. */
static bool suits(const struct space *space, uint32_t device, uint64_t length)
{
	return device != NO_DEVICE && space->usable >> device & 1 &&
	       space->areas[device].free >= length &&
	       space_whole(space, 1U << device) >=
		       min_u64(round_down(length, CHUNK), space_whole(space, space->usable));
}

/* A file that lies on one device needs only that. Large ones are spread, for bandwidth. */
static uint32_t devices_for(const struct space *space, const struct request_for_space *r)
{
	const uint32_t own = r->next_to ? FAMFS_DEVICE_OF(r->next_to - 1) : NO_DEVICE;
	const uint32_t emptiest =
		r->length >= CHUNK ? space_emptiest(space, ALL_DEVICES) : NO_DEVICE;

	if (suits(space, own, r->length))
		return 1U << own;
	return suits(space, emptiest, r->length) ? 1U << emptiest : space->usable;
}

static int check_devices(const struct space *space, uint32_t devices)
{
	for (uint32_t i = 0; i < 32; i++)
		if (devices >> i & 1 && (i >= DEVICES || !space->areas[i].end))
			return fail(ENXIO, "the pool has no device #%" PRIu32, i);
		else if (devices >> i & 1 && !(space->usable >> i & 1))
			return fail(ENXIO,
				    "device #%" PRIu32
				    " is leaving the pool, or missing on this host",
				    i);
	return 0;
}

int space_plan(struct space *space, const struct request_for_space *request, extent_array *plan)
{
	const bool is_striped = request->layout.strips == FAMFS_ON_DEVICES;
	const bool is_interleaved = request->layout.strips && !is_striped;
	const uint32_t usable = space->usable, named = is_striped ? request->layout.buckets : 0;
	struct planner p = { .space = space };
	int err = check_devices(space, named);

	space_use(space, usable & (named ?: request->devices ?: ALL_DEVICES));
	if (!err && request->length > space->free)
		err = refuse(ENOSPC);
	if (!err && !request->layout.strips) {
		space_use(space, devices_for(space, request));
		err = plan_plain(&p, request);
	} else if (!err) {
		err = is_striped ? plan_striped(&p, request) : plan_interleaved(&p, request, plan);
	}
	for (size_t i = 0; i < p.taken.count && !err && !is_interleaved; i++)
		err = extents_add(plan, p.taken.at[i].offset, p.taken.at[i].length);
	while (p.taken.count)
		space_give(space, p.taken.at[--p.taken.count]);
	space_use(space, usable);
	array_free(&p.taken);
	return err;
}
