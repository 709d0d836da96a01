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
	const bool adjoins = r->next_to && next.offset == r->next_to;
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

/* Each strip is one run, in the first buckets that have room after one chosen by the state. */
static int plan_interleaved(struct planner *p, const struct request_for_space *r,
			    extent_array *plan)
{
	const uint64_t chunk = r->layout.chunk ?: CHUNK, strips = r->layout.strips;
	const uint64_t buckets = r->layout.buckets ?: strips, bucket = p->space->end / buckets;
	const uint64_t chunks = (r->length + chunk - 1) / chunk, needed = min_u64(strips, chunks);
	const uint64_t first = mix64(p->space->free) % buckets;
	int err = 0;

	for (uint64_t i = 0; i < buckets && p->taken.count < needed && !err; i++) {
		const uint64_t from = (first + i) % buckets * bucket;
		const uint64_t length = (chunks - p->taken.count + strips - 1) / strips * chunk;
		const uint64_t offset = find_in_bucket(p->space, from, from + bucket, length);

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
	if (layout->buckets && layout->buckets < layout->strips)
		return fail(EINVAL, "there are fewer buckets than strips");
	if (layout->strips > 4096 || layout->buckets > 4096)
		return fail(EINVAL, "the limit is 4096 strips and buckets");
	return 0;
}

int space_plan(struct space *space, const struct request_for_space *request, extent_array *plan)
{
	struct planner p = { .space = space };
	int err;

	if (request->length > space->free)
		return refuse(ENOSPC);
	err = request->layout.strips ? plan_interleaved(&p, request, plan)
				     : plan_plain(&p, request);
	for (size_t i = 0; i < p.taken.count && !err && !request->layout.strips; i++)
		err = extents_add(plan, p.taken.at[i].offset, p.taken.at[i].length);
	while (p.taken.count)
		space_give(space, p.taken.at[--p.taken.count]);
	array_free(&p.taken);
	return err;
}
