/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The space of checkpoints and logs: a first part below data_start, and what has
 * been added to it. A generation takes half of it, for its two copies, and the
 * other half is always free for the next. So a full pool can still checkpoint.
 */
#include "fs/fs.h"

#define QUARTERS (2 * COPIES)
#define GROWTH_UNIT (QUARTERS * PAGE)
#define METADATA_EXTENTS_MAX (ROOT_EXTENTS_MAX / 2)

static uint64_t first_size(const struct super *super)
{
	return super->data_start - log_space_at(super);
}

uint64_t metadata_size(const struct famfs *fs)
{
	return first_size(&fs->volume.super) + node_length(fs->catalog->metadata);
}

int metadata_extents(const struct famfs *fs, extent_array *list)
{
	const struct super *super = &fs->volume.super;
	const struct node *added = fs->catalog ? fs->catalog->metadata : NULL;
	const int err = extents_add(list, log_space_at(super), first_size(super));

	if (err || !added)
		return err;
	return extents_slice(list, node_extents(added), added->extent_count, 0, node_length(added));
}

/* A log of half its checkpoint's size keeps the cost of checkpoints linear. */
static uint64_t wanted_size(const struct famfs *fs, uint64_t more)
{
	const uint64_t checkpoint = checkpoint_size(fs->catalog->record_bytes + more);

	return QUARTERS *
	       round_up(checkpoint + max_u64(fs->volume.super.log_size, checkpoint / 2), PAGE);
}

uint64_t metadata_shortfall(const struct famfs *fs, uint64_t records)
{
	const uint64_t wanted = wanted_size(fs, records), size = metadata_size(fs);

	return records && wanted > size ? round_up(wanted - size, GROWTH_UNIT) : 0;
}

int metadata_admit(const struct txn *txn, uint64_t bytes, bool use_reserve)
{
	const uint64_t least =
		QUARTERS *
		round_up(checkpoint_size(txn->catalog->record_bytes + bytes) + 8 * LINE, PAGE);

	if ((use_reserve ? least : wanted_size(txn->fs, bytes)) <= txn->metadata_size)
		return 0;
	return fail(ENOSPC, "No space left on device");
}

/* The first stretch of [from, to) that the present generation does not use. */
static struct famfs_extent first_unused(const struct generation *g, uint64_t from, uint64_t to)
{
	for (bool moved = true; moved && from < to;) {
		uint64_t end = to;

		moved = false;
		for (uint32_t copy = 0; copy < COPIES; copy++)
			for (size_t i = 0; i < g->copy[copy].list.count; i++) {
				const struct span *used = &g->copy[copy].list.at[i];

				if (used->offset > from) {
					end = min_u64(end, used->offset);
				} else if (used->offset + used->length > from) {
					from = used->offset + used->length;
					moved = true;
				}
			}
		if (!moved)
			return (struct famfs_extent){ from, end - from };
	}
	return (struct famfs_extent){ to, 0 };
}

/* Up to `*bytes` of what is unused in the first `limit` bytes; `*bytes` gets what is lacking. */
static int list_unused(const struct famfs *fs, uint64_t limit, uint64_t *bytes, extent_array *list)
{
	extent_array all = { 0 };
	int err = metadata_extents(fs, &all);

	for (size_t i = 0; i < all.count && limit && !err; i++) {
		const uint64_t to = all.at[i].offset + min_u64(all.at[i].length, limit);

		for (uint64_t from = all.at[i].offset; from < to && *bytes && !err;) {
			const struct famfs_extent gap = first_unused(&fs->log.generation, from, to);
			const uint64_t part = min_u64(gap.length, *bytes);

			err = extents_add(list, gap.offset, part);
			*bytes -= part;
			from = gap.offset + gap.length;
		}
		limit -= to - all.at[i].offset;
	}
	array_free(&all);
	return err;
}

static int add_to_checkpoint(void *context, const struct record *record)
{
	struct checkpoint *checkpoint = context;

	return record_encode(record, &checkpoint->frame) ?: checkpoint_step(checkpoint);
}

int metadata_checkpoint(struct txn *txn, uint64_t size, uint64_t skipped)
{
	struct famfs *fs = txn->fs;
	const struct media_frame stamp = { .time = txn->stamp.time,
					   .slot = (uint16_t)fs->hosts.slot };
	uint64_t lacking = COPIES * round_down(size / QUARTERS, PAGE);
	extent_array space = { 0 };
	/* Only committed space, which is all that is cleaned up if we are killed. */
	int err = list_unused(fs, min_u64(txn->metadata_size, metadata_size(fs)), &lacking, &space);

	if (!err) {
		struct checkpoint checkpoint;

		err = checkpoint_begin(&checkpoint, &fs->log, &space, skipped, &stamp);
		err = err ?: catalog_snapshot(fs->catalog, add_to_checkpoint, &checkpoint);
		err = checkpoint_end(&checkpoint, err);
	}
	array_free(&space);
	if (!err && !skipped)
		fs_settle(fs);
	return err;
}

static int grow_metadata(struct txn *txn, uint64_t shortfall)
{
	struct famfs *fs = txn->fs;
	const struct node *node = fs->catalog->metadata;
	const struct famfs_extent *last =
		node->extent_count ? &node_extents(node)[node->extent_count - 1] : NULL;
	const uint64_t unused = fs->catalog->space.free;
	const uint64_t spare = round_down(unused - min_u64(unused, txn->space), GROWTH_UNIT);
	const uint64_t step = min_u64(round_up(metadata_size(fs) / 16, GROWTH_UNIT), spare);
	const struct request_for_space request = {
		.length = min_u64(max_u64(shortfall, step), round_down(unused, GROWTH_UNIT)),
		.file_offset = node_length(node),
		.next_to = last ? last->offset + last->length : 0,
	};
	extent_array plan = { 0 };
	int err = request.length ? space_plan(&fs->catalog->space, &request, &plan) : 0;

	/* If it can't grow, metadata_admit() says so to the change that needs it. */
	if (!err && plan.count && node->extent_count + plan.count <= METADATA_EXTENTS_MAX) {
		err = txn_start(txn, plan.count * sizeof(struct media_extent));
		err = txn_commit(txn,
				 err
					 ?: records_of_extents(METADATA_ID, request.file_offset,
							       plan.at, plan.count, txn_put, txn));
	}
	array_free(&plan);
	return err;
}

static int fits_in(const struct famfs *fs, uint64_t size, bool *fits)
{
	const uint64_t used = COPIES * fs->log.generation.copy[0].length;
	uint64_t lacking = size;
	extent_array unused = { 0 };
	const int err = list_unused(fs, size, &lacking, &unused);

	*fits = lacking == used && used <= size / 2;
	array_free(&unused);
	return err;
}

/* A generation goes as low as it can, so the second smaller one is out of the way at the latest. */
static int shrink_metadata(struct txn *txn, uint64_t size)
{
	struct famfs *fs = txn->fs;
	int err = txn_start(txn, 0);

	for (bool fits = false; !err && !(err = fits_in(fs, size, &fits)) && !fits;)
		err = metadata_checkpoint(txn, size, 0);
	if (err)
		return err;
	/* Not txn_start(), whose checkpoint would spread over all the space again. */
	txn->stamp.position = fs->log.position;
	return txn_commit(
		txn, txn_put_cut(txn, METADATA_ID, size - first_size(&fs->volume.super), NEVER));
}

int metadata_fit(struct txn *txn)
{
	const struct famfs *fs = txn->fs;
	const struct super *super = &fs->volume.super;
	const uint64_t wanted = wanted_size(fs, txn->records), size = metadata_size(fs);
	const uint64_t first = first_size(super);

	if (wanted > size)
		return grow_metadata(txn, round_up(wanted - size, GROWTH_UNIT));
	if (size == first)
		return 0;
	/* Well short of the point at which it would grow again. */
	if (wanted + (first - QUARTERS * super->log_size) / 2 <= first)
		return shrink_metadata(txn, first);
	if (size >= 2 * wanted && size >= first + 2 * GROWTH_UNIT)
		return shrink_metadata(txn, max_u64(first, round_up(wanted + wanted / 4, PAGE)));
	return 0;
}
