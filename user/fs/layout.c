/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Pairing the unused space of the log into the two copies of a generation. */
#include "fs/fs.h"

static int by_offset(const void *a, const void *b)
{
	const struct famfs_extent *x = a, *y = b;

	return (x->offset > y->offset) - (x->offset < y->offset);
}

static void sort(extent_array *list)
{
	if (list->count)
		qsort(list->at, list->count, sizeof(*list->at), by_offset);
}

static int mirror_extents(const struct famfs *fs, extent_array *list)
{
	const struct node *mirror = fs->catalog->mirror;

	return extents_slice(list, node_extents(mirror), mirror->extent_count, 0, UINT64_MAX);
}

/* Bytes [start, start + length) of the metadata or the mirror, less `used`, in the pool's order. */
static int list_unused(const struct famfs *fs, bool of_mirror, uint64_t start, uint64_t length,
		       const extent_array *used, struct spans *unused)
{
	extent_array all = { 0 }, part = { 0 }, gaps = { 0 };
	int err = (of_mirror ? mirror_extents : metadata_extents)(fs, &all)
			  ?: extents_slice(&part, all.at, all.count, start, length);
	uint64_t from = 0;
	size_t next = 0;

	sort(&part);
	for (size_t i = 0; i < part.count && !err; i++) {
		const uint64_t to = part.at[i].offset + part.at[i].length;

		for (from = max_u64(from, part.at[i].offset); from < to && !err;) {
			const struct famfs_extent taken =
				next < used->count && used->at[next].offset < to
					? used->at[next++]
					: (struct famfs_extent){ to, 0 };

			if (round_down(taken.offset, LINE) > from)
				err = extents_add(&gaps, from,
						  round_down(taken.offset, LINE) - from);
			from = max_u64(from, round_up(taken.offset + taken.length, LINE));
		}
	}
	err = err ?: spans_set(unused, gaps.at, gaps.count, UINT64_MAX);
	array_free(&all);
	array_free(&part);
	array_free(&gaps);
	return err;
}

static int add_present(const struct famfs *fs, extent_array *avoid)
{
	for (uint32_t copy = 0; copy < COPIES; copy++)
		for_each_span(span, &fs->log.generation.copy[copy], 0, UINT64_MAX)
			if (array_push(avoid, (struct famfs_extent){ span.offset, span.length }))
				return -ENOMEM;
	sort(avoid);
	return 0;
}

/*
 * Pairs each byte of `unused` with the one as far into the mirror. With none, it pairs the lower
 * half with the upper, which leaves what it does not take as easy to pair. Returns how much of
 * `wanted` it found, or an error.
 */
static int64_t pair_up(const struct spans *unused, const struct spans *mirror, uint64_t wanted,
		       bool in_two_chunks, pair_array *pairs)
{
	const uint64_t half = mirror ? min_u64(unused->length, mirror->length)
				     : round_down(unused->length / COPIES, LINE);
	uint64_t found = 0;

	pairs->count = 0;
	for (uint64_t at = 0, length; at < half && found < wanted; at += length) {
		const struct span low = spans_find(unused, at, half);
		const struct span high =
			spans_find(mirror ?: unused, mirror ? at : half + at, UINT64_MAX);
		struct media_pair *last = pairs->count ? &pairs->at[pairs->count - 1] : NULL;
		const uint64_t whole = min_u64(min_u64(low.length, high.length), wanted - found);

		length = min_u64(whole, CHUNK - max_u64(low.offset % CHUNK, high.offset % CHUNK));
		if (in_two_chunks && low.offset / CHUNK == high.offset / CHUNK)
			continue;
		if (pairs->count && last->offset[0] + last->length == low.offset &&
		    last->offset[1] + last->length == high.offset)
			last->length += length;
		else if (length < PAIR_MIN)
			continue;
		else if (array_push(pairs,
				    (struct media_pair){ { low.offset, high.offset }, length }))
			return -ENOMEM;
		found += length;
	}
	return (int64_t)found;
}

static int avoid_missing(const struct famfs *fs, extent_array *avoid)
{
	const uint32_t missing = fs->volume.members ? LOAD(fs->volume.members->missing) : 0;
	const uint64_t head = fs->volume.super.data_start;

	for (uint32_t i = 0; i < DEVICES; i++)
		if (missing >> i & 1 &&
		    array_push(avoid, (struct famfs_extent){ device_start(i) + head,
							     FAMFS_POOL_MAX - head }))
			return -ENOMEM;
	return 0;
}

int layout_generation(const struct famfs *fs, uint64_t size, uint64_t limit, extent_array *avoid,
		      pair_array *pairs)
{
	const uint64_t wanted = round_down(size / 2 / COPIES, LINE);
	const uint64_t needed =
		min_u64(wanted, fs->catalog ? metadata_needed(fs) : fs->volume.super.log_size);
	struct spans unused = { 0 }, mirror = { 0 };
	int64_t found = avoid_missing(fs, avoid) ?: add_present(fs, avoid);

	if (!found && fs->catalog && node_length(fs->catalog->mirror))
		found = list_unused(fs, false, 0, min_u64(size, limit), avoid, &unused)
				?: list_unused(fs, true, 0, mirror_size(fs, size), avoid, &mirror)
				?: pair_up(&unused, &mirror, wanted, true, pairs);
	/* The kernel can poison a whole chunk. But a full log is worse than that risk. */
	for (uint32_t try = 0; try < 4 && found >= 0 && (uint64_t)found < needed; try++)
		found = list_unused(fs, false, 0, try < 2 ? min_u64(size, limit) : limit, avoid,
				    &unused)
				?: pair_up(&unused, NULL, wanted, try % 2 == 0, pairs);
	spans_free(&unused);
	spans_free(&mirror);
	return found < 0 ? (int)found
	       : found	 ? 0
			 : fail(ENOSPC, "the pool has no room for its metadata");
}

int layout_reaches_past(const struct famfs *fs, uint64_t limit, extent_array *avoid, bool *does)
{
	const uint64_t mirror = node_length(fs->catalog->mirror);
	const uint64_t kept = min_u64(mirror_size(fs, limit), mirror);
	struct spans unused = { 0 };
	int err =
		add_present(fs, avoid) ?: list_unused(fs, false, limit, UINT64_MAX, avoid, &unused);

	*does = unused.length < metadata_size(fs) - limit;
	err = err ?: list_unused(fs, true, kept, UINT64_MAX, avoid, &unused);
	*does |= unused.length < mirror - kept;
	spans_free(&unused);
	return err;
}
