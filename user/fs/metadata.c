/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The space of checkpoints and logs: a first part below data_start, and what has
 * been added to it. A generation takes half of it, for its two copies, and the
 * other half is always free for the next. So a full pool can still checkpoint.
 *
 * It lies on the hub where it can. With more devices, second copies go to the mirror instead, which
 * is half as large. Nothing rests on that: without it, both lie here.
 */
#include "fs/fs.h"

#define QUARTERS (2 * COPIES)
#define GROWTH_UNIT (QUARTERS * PAGE)
/* Each checkpoint goes through the list, and its root holds half of it. */
#define METADATA_EXTENTS_MAX 6908U

/*
 * A log in proportion to its checkpoint keeps the cost of checkpoints linear. It
 * gets half as much where space is easy to come by, and else makes do with less.
 */
#define ROOMY 2
#define TIGHT 16

uint64_t metadata_size(const struct famfs *fs)
{
	return super_first_size(&fs->volume.super) + node_length(fs->catalog->metadata);
}

int metadata_extents(const struct famfs *fs, extent_array *list)
{
	const struct super *super = &fs->volume.super;
	const struct node *added = fs->catalog ? fs->catalog->metadata : NULL;
	struct famfs_extent first[FIRST_EXTENTS];
	int err;

	super_first_space(super, first);
	err = extents_slice(list, first, FIRST_EXTENTS, 0, UINT64_MAX);
	if (err || !added)
		return err;
	return extents_slice(list, node_extents(added), added->extent_count, 0, node_length(added));
}

/* With its root. */
static uint64_t checkpoint_for(const struct famfs *fs, uint64_t records)
{
	return checkpoint_size(records) +
	       root_size(fs->catalog->metadata->extent_count + fs->catalog->mirror->extent_count +
			 2 * FIRST_EXTENTS);
}

uint64_t metadata_needed(const struct famfs *fs)
{
	const uint64_t checkpoint = checkpoint_for(fs, fs->catalog->record_bytes);

	return checkpoint + max_u64(fs->volume.super.log_size, checkpoint / TIGHT) / 2;
}

static uint64_t size_for(const struct famfs *fs, uint64_t records, uint64_t ratio)
{
	const uint64_t checkpoint = checkpoint_for(fs, records);

	return QUARTERS *
	       round_up(checkpoint + max_u64(fs->volume.super.log_size, checkpoint / ratio), PAGE);
}

static uint64_t shortfall(const struct famfs *fs, uint64_t more, uint64_t ratio)
{
	const uint64_t wanted = size_for(fs, fs->catalog->record_bytes + more, ratio);

	return round_up(wanted - min_u64(wanted, metadata_size(fs)), GROWTH_UNIT);
}

/*
 * The shortest extent worth a place in the list: the places left, all used so, must
 * add a 32nd. So crumbs never take the last places, which longer gaps may need later.
 */
static uint64_t least_extent(const struct famfs *fs, uint64_t count)
{
	if (count >= METADATA_EXTENTS_MAX)
		return UINT64_MAX;
	return metadata_size(fs) / 32 / (METADATA_EXTENTS_MAX - count);
}

static bool can_grow(const struct famfs *fs)
{
	return space_largest(&fs->catalog->space, FIT_ANY) >=
	       least_extent(fs, fs->catalog->metadata->extent_count);
}

uint64_t metadata_shortfall(const struct famfs *fs, uint64_t records)
{
	const uint64_t more = records ? shortfall(fs, records, TIGHT) : 0;

	return more && !can_grow(fs) ? fs->catalog->space.free + more : more;
}

int metadata_admit(const struct txn *txn, uint64_t bytes, bool use_reserve)
{
	const uint64_t records = txn->catalog->record_bytes + bytes;
	/* A few frames, and what stopped hosts may keep of the space. */
	const uint64_t slack = 8 * LINE + 2 * stage_room(&txn->fs->volume.super);
	const uint64_t least = QUARTERS * round_up(checkpoint_for(txn->fs, records) + slack, PAGE);

	if ((use_reserve ? least : size_for(txn->fs, records, TIGHT)) <= txn->metadata_size)
		return 0;
	if (txn->catalog->space.free >= CHUNK && !can_grow(txn->fs))
		return fail(ENOSPC,
			    "No space left on device (for names: the free space is too "
			    "scattered for the log; remove a large file, or many small ones)");
	return fail(ENOSPC, "No space left on device");
}

/* In steps, which take few extents; but for room that it could do without, half of what is free. */
static uint64_t growth(const struct txn *txn)
{
	const struct famfs *fs = txn->fs;
	const uint64_t unused = fs->catalog->space.free;
	const uint64_t spare = round_down((unused - min_u64(unused, txn->space)) / 2, GROWTH_UNIT);
	const uint64_t step = min_u64(round_up(metadata_size(fs) / 16, GROWTH_UNIT), spare);
	uint64_t length = shortfall(fs, txn->records, ROOMY);

	if (length > spare)
		length = shortfall(fs, txn->records, TIGHT);
	return length ? min_u64(max_u64(length, step), round_down(unused, GROWTH_UNIT)) : 0;
}

static struct request_for_space request_for(const struct node *node, uint64_t length,
					    uint32_t devices)
{
	const struct famfs_extent *last =
		node->extent_count ? &node_extents(node)[node->extent_count - 1] : NULL;

	return (struct request_for_space){ .length = length,
					   .file_offset = node_length(node),
					   .next_to = last ? last->offset + last->length : 0,
					   .devices = devices };
}

/* Only the extents that are worth a place in the list. */
static int plan_growth(struct famfs *fs, const struct node *node, uint64_t length, uint32_t devices,
		       extent_array *plan)
{
	const struct request_for_space request = request_for(node, length, devices);
	const int err = space_plan(&fs->catalog->space, &request, plan);
	size_t kept = 0;

	for (size_t i = 0; i < plan->count; i++)
		if (plan->at[i].length >= least_extent(fs, node->extent_count + kept))
			plan->at[kept++] = plan->at[i];
	plan->count = kept;
	return err;
}

static uint32_t devices_for(const struct catalog *catalog, uint64_t length, uint32_t first_choice)
{
	const uint32_t choices[] = { 1U << first_choice, ~node_devices(catalog->mirror) };

	for (size_t i = 0; i < 2; i++)
		if (space_free_on(&catalog->space, choices[i] & catalog->space.usable) >= length)
			return choices[i];
	return 0;
}

int metadata_put_space(struct txn *txn, uint64_t length, uint32_t device)
{
	const struct node *node = txn->catalog->metadata;
	const struct request_for_space request =
		request_for(node, length, devices_for(txn->catalog, length, device));
	extent_array plan = { 0 };
	const int err = space_plan(&txn->catalog->space, &request, &plan)
				?: records_of_extents(METADATA_ID, node_length(node), plan.at,
						      plan.count, txn_put, txn);

	array_free(&plan);
	return err;
}

/* If it can't grow enough, metadata_admit() says so to the change that needs it. */
static int grow_node(struct txn *txn, const struct node *node, uint64_t length, uint32_t devices)
{
	extent_array plan = { 0 };
	int err = can_grow(txn->fs) ? plan_growth(txn->fs, node, length, devices, &plan) : 0;

	if (!err && plan.count) {
		err = txn_start(txn, plan.count * sizeof(struct media_extent));
		if (!err && node->id == MIRROR_ID &&
		    metadata_admit(txn, LINE + plan.count * sizeof(struct media_extent), true))
			plan.count = 0;
		err = txn_commit(txn,
				 err
					 ?: records_of_extents(node->id, node_length(node), plan.at,
							       plan.count, txn_put, txn));
	}
	array_free(&plan);
	return err;
}

uint64_t mirror_size(const struct famfs *fs, uint64_t size)
{
	const struct node *mirror = fs->catalog->mirror;
	const uint32_t device =
		mirror->extent_count ? FAMFS_DEVICE_OF(node_extents(mirror)->offset) : 0;

	return mirror->extent_count && (device == pool_hub(fs->volume.pool) ||
					fs->catalog->states[device] != DEVICE_ACTIVE)
		       ? 0
		       : round_up(size / COPIES, PAGE);
}

static int grow_mirror(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	const struct catalog *catalog = fs->catalog;
	const struct node *mirror = catalog->mirror;
	const uint64_t wanted = mirror_size(fs, metadata_size(fs));
	const uint64_t length = wanted - min_u64(wanted, node_length(mirror));
	const uint32_t device =
		length ? space_emptiest(&catalog->space,
					node_devices(mirror) ?: ~(1U << pool_hub(fs->volume.pool)))
		       : NO_DEVICE;

	if (device == NO_DEVICE || catalog->space.areas[device].free < length ||
	    catalog->space.free - length < txn->space)
		return 0;
	return grow_node(txn, mirror, length, 1U << device);
}

/* The size that suits a catalog of that many bytes, if it is worth shrinking to; or else 0. */
static uint64_t smaller_size(const struct famfs *fs, uint64_t records)
{
	const struct super *super = &fs->volume.super;
	const uint64_t wanted = size_for(fs, records, ROOMY), size = metadata_size(fs);
	const uint64_t first = super_first_size(super);

	if (size == first)
		return 0;
	/* Well short of the point at which it would grow again. */
	if (wanted + (first - QUARTERS * super->log_size) / 2 <= first)
		return first;
	if (size >= 2 * wanted && size >= first + 2 * GROWTH_UNIT)
		return max_u64(first, round_up(wanted + wanted / 4, PAGE));
	return 0;
}

/* If what it gave up went to files, would the gaps that are left be too short to replace it? */
static bool is_irreplaceable(const struct famfs *fs)
{
	const struct space *space = &fs->catalog->space;

	return space->gaps > METADATA_EXTENTS_MAX &&
	       space->free / space->gaps * METADATA_EXTENTS_MAX < metadata_size(fs);
}

bool metadata_could_shrink(const struct famfs *fs)
{
	const struct catalog *catalog = fs->catalog;

	return (catalog->nameless || !is_irreplaceable(fs)) &&
	       smaller_size(fs, catalog->record_bytes - catalog->nameless_record_bytes);
}

int metadata_fit(struct txn *txn)
{
	const struct famfs *fs = txn->fs;
	const uint64_t more = growth(txn);
	const uint64_t size = smaller_size(fs, fs->catalog->record_bytes + txn->records);
	const struct catalog *catalog = fs->catalog;

	if (more)
		return grow_node(txn, catalog->metadata, more,
				 devices_for(catalog, more, pool_hub(fs->volume.pool)))
			       ?: catalog->has_grown ? grow_mirror(txn)
						     : 0;
	if (size && !(is_irreplaceable(fs) && txn->space <= catalog->space.free))
		return checkpoint_shrink(txn, size);
	if (!catalog->has_grown)
		return 0;
	return node_length(catalog->mirror) && !mirror_size(fs, metadata_size(fs))
		       ? checkpoint_shrink(txn, metadata_size(fs))
		       : grow_mirror(txn);
}
