/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Each device's gaps, in a treap by address. Each knows the best offer of each kind beneath it. */
#include "catalog/space.h"

struct gap {
	struct gap *side[2];
	struct famfs_extent extent;
	uint64_t priority;
	uint64_t best[FITS];
	uint64_t whole; /* bytes in whole chunks, here and beneath */
};

static uint64_t end_of(struct famfs_extent extent)
{
	return extent.offset + extent.length;
}

static struct famfs_extent offer(struct famfs_extent gap, enum fit fit)
{
	const uint64_t first = round_up(gap.offset, CHUNK), last = round_down(end_of(gap), CHUNK);

	if (fit == FIT_ANY || (fit == FIT_FRAGMENT && first >= last))
		return gap;
	if (fit == FIT_ALIGNED)
		return (struct famfs_extent){ first, first < last ? end_of(gap) - first : 0 };
	if (first - gap.offset >= end_of(gap) - last)
		return (struct famfs_extent){ gap.offset, first - gap.offset };
	return (struct famfs_extent){ last, end_of(gap) - last };
}

static uint64_t best_in(const struct gap *gap, enum fit fit)
{
	return gap ? gap->best[fit] : 0;
}

static uint64_t whole_in(const struct gap *gap)
{
	return gap ? gap->whole : 0;
}

static struct gap *update(struct gap *gap)
{
	gap->whole = round_down(offer(gap->extent, FIT_ALIGNED).length, CHUNK) +
		     whole_in(gap->side[0]) + whole_in(gap->side[1]);
	for (enum fit fit = FIT_ANY; fit < FITS; fit++)
		gap->best[fit] =
			max_u64(offer(gap->extent, fit).length,
				max_u64(best_in(gap->side[0], fit), best_in(gap->side[1], fit)));
	return gap;
}

static struct gap *insert(struct gap *tree, struct gap *gap)
{
	struct gap *child;
	bool side;

	if (!tree)
		return update(gap);
	side = gap->extent.offset > tree->extent.offset;
	child = tree->side[side] = insert(tree->side[side], gap);
	if (child->priority <= tree->priority)
		return update(tree);
	tree->side[side] = child->side[!side];
	child->side[!side] = update(tree);
	return update(child);
}

static struct gap *join(struct gap *left, struct gap *right)
{
	if (!left || !right)
		return left ?: right;
	if (left->priority > right->priority) {
		left->side[1] = join(left->side[1], right);
		return update(left);
	}
	right->side[0] = join(left, right->side[0]);
	return update(right);
}

/* Gives the gap at `offset` a new extent that keeps its order, or drops it for an empty one. */
static struct gap *reshape(struct space *space, struct gap *tree, uint64_t offset,
			   struct famfs_extent extent)
{
	struct gap *rest;

	if (offset != tree->extent.offset) {
		const bool side = offset > tree->extent.offset;

		tree->side[side] = reshape(space, tree->side[side], offset, extent);
		return update(tree);
	}
	tree->extent = extent;
	if (extent.length)
		return update(tree);
	rest = join(tree->side[0], tree->side[1]);
	tree->side[0] = space->spare;
	space->spare = tree;
	space->gaps--;
	return rest;
}

/* Spares are kept, so that undoing a plan, last first, needs no memory. */
static int have_spare(struct space *space)
{
	if (!space->spare)
		space->spare = calloc(1, sizeof(struct gap));
	return space->spare ? 0 : refuse(ENOMEM);
}

static void add_gap(struct space *space, struct area *area, struct famfs_extent extent)
{
	struct gap *gap = space->spare;

	space->spare = gap->side[0];
	*gap = (struct gap){ .extent = extent, .priority = mix64(++space->serial) };
	area->root = insert(area->root, gap);
	space->gaps++;
}

static struct famfs_extent gap_after(const struct area *area, uint64_t offset)
{
	struct famfs_extent found = { 0 };

	for (const struct gap *gap = area->root; gap;) {
		const bool before = end_of(gap->extent) <= offset;

		if (!before)
			found = gap->extent;
		gap = gap->side[before];
	}
	return found;
}

struct famfs_extent space_after(const struct space *space, uint64_t offset)
{
	struct famfs_extent found = { 0 };

	for (uint32_t device = FAMFS_DEVICE_OF(offset); device < DEVICES && !found.length; device++)
		found = gap_after(&space->areas[device], offset);
	return found;
}

/* An offset that no device could have lies outside any. */
static struct area *area_of(struct space *space, uint64_t offset)
{
	return &space->areas[FAMFS_DEVICE_OF(offset) % DEVICES];
}

static void count(struct space *space, struct area *area, uint64_t change)
{
	area->free += change;
	space->free += space->usable >> (area - space->areas) & 1 ? change : 0;
}

int space_take(struct space *space, struct famfs_extent extent)
{
	struct area *area = area_of(space, extent.offset);
	const struct famfs_extent gap = gap_after(area, extent.offset);
	const struct famfs_extent left = { gap.offset, extent.offset - gap.offset };
	const struct famfs_extent right = { end_of(extent), end_of(gap) - end_of(extent) };

	if (!gap.length || gap.offset > extent.offset || end_of(gap) < end_of(extent))
		return fail(EUCLEAN, "space at %#" PRIx64 " has two owners, or is out of bounds",
			    extent.offset);
	if (left.length && right.length && have_spare(space))
		return -ENOMEM;
	area->root = reshape(space, area->root, gap.offset, left.length ? left : right);
	if (left.length && right.length)
		add_gap(space, area, right);
	count(space, area, -extent.length);
	return 0;
}

int space_give(struct space *space, struct famfs_extent extent)
{
	struct area *area = area_of(space, extent.offset);
	const struct famfs_extent right = gap_after(area, extent.offset);
	const struct famfs_extent left = gap_after(area, extent.offset - 1);
	const bool joins_left = left.length && end_of(left) == extent.offset;
	const bool joins_right = right.length && right.offset == end_of(extent);
	struct famfs_extent whole = extent;

	if (extent.offset < area->start || end_of(extent) > area->end ||
	    (right.length && right.offset < end_of(extent)))
		return fail(EUCLEAN, "space at %#" PRIx64 " is freed twice", extent.offset);
	if (!joins_left && !joins_right && have_spare(space))
		return -ENOMEM;
	if (joins_left)
		whole = (struct famfs_extent){ left.offset, left.length + whole.length };
	if (joins_right)
		whole.length += right.length;
	if (joins_left && joins_right)
		area->root = reshape(space, area->root, right.offset, (struct famfs_extent){ 0 });
	if (joins_left || joins_right)
		area->root =
			reshape(space, area->root, joins_left ? left.offset : right.offset, whole);
	else
		add_gap(space, area, whole);
	count(space, area, extent.length);
	return 0;
}

static const struct gap *root_if_usable(const struct space *space, uint32_t device)
{
	return space->usable >> device & 1 ? space->areas[device].root : NULL;
}

uint64_t space_largest(const struct space *space, enum fit fit)
{
	uint64_t largest = 0;

	for (uint32_t device = 0; device < DEVICES; device++)
		largest = max_u64(largest, best_in(root_if_usable(space, device), fit));
	return largest;
}

struct famfs_extent space_find(const struct space *space, enum fit fit, uint64_t length,
			       bool highest)
{
	for (uint32_t device = 0; device < DEVICES; device++)
		for (const struct gap *gap = root_if_usable(space, device);
		     gap && gap->best[fit] >= length;) {
			if (best_in(gap->side[highest], fit) >= length)
				gap = gap->side[highest];
			else if (offer(gap->extent, fit).length >= length)
				return offer(gap->extent, fit);
			else
				gap = gap->side[!highest];
		}
	return (struct famfs_extent){ 0 };
}

int space_init(struct space *space, uint64_t start, uint64_t end)
{
	*space = (struct space){ .usable = ALL_DEVICES };
	return space_grow(space, start, end);
}

int space_grow(struct space *space, uint64_t start, uint64_t end)
{
	struct area *area = area_of(space, start);
	const uint64_t from = max_u64(area->end, start);

	if (from >= end)
		return 0;
	if (have_spare(space))
		return -ENOMEM;
	area->start = start;
	area->end = end;
	return space_give(space, (struct famfs_extent){ from, end - from });
}

int space_drop(struct space *space, uint32_t device)
{
	struct area *area = &space->areas[device];
	const int err =
		space_take(space, (struct famfs_extent){ area->start, area->end - area->start });

	if (!err)
		*area = (struct area){ 0 };
	return err;
}

uint64_t space_size(const struct space *space, uint32_t devices)
{
	uint64_t size = 0;

	for (uint32_t i = 0; i < DEVICES; i++)
		size += devices >> i & 1 ? space->areas[i].end - space->areas[i].start : 0;
	return size;
}

uint64_t space_free_on(const struct space *space, uint32_t devices)
{
	uint64_t bytes = 0;

	for (uint32_t i = 0; i < DEVICES; i++)
		bytes += devices >> i & 1 ? space->areas[i].free : 0;
	return bytes;
}

uint64_t space_whole(const struct space *space, uint32_t devices)
{
	uint64_t bytes = 0;

	for (uint32_t i = 0; i < DEVICES; i++)
		bytes += devices >> i & 1 ? whole_in(space->areas[i].root) : 0;
	return bytes;
}

void space_use(struct space *space, uint32_t devices)
{
	if (devices != space->usable)
		space->free = space_free_on(space, devices);
	space->usable = devices;
}

uint32_t space_emptiest(const struct space *space, uint32_t devices)
{
	uint32_t best = NO_DEVICE;
	uint64_t most = 0;

	for (uint32_t i = 0; i < DEVICES; i++)
		if ((devices & space->usable) >> i & 1 && space->areas[i].free > most) {
			most = space->areas[i].free;
			best = i;
		}
	return best;
}

static void free_tree(struct gap *gap)
{
	if (!gap)
		return;
	free_tree(gap->side[0]);
	free_tree(gap->side[1]);
	free(gap);
}

void space_free(struct space *space)
{
	for (uint32_t i = 0; i < DEVICES; i++) {
		free_tree(space->areas[i].root);
		space->areas[i].root = NULL;
	}
	for (struct gap *gap = space->spare, *next; gap; gap = next) {
		next = gap->side[0];
		free(gap);
	}
	space->spare = NULL;
}
