/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Making whole chunks, which huge pages need. Near full, any file must take any gap, so no way of
 * allocating keeps them. Later the emptiest broken chunks are cleared into the gaps of the others.
 */
#include "file/file.h"

/* A look at every file is not made for fewer chunks than this, nor than one for so many files. */
#define GATHER_MIN 16
#define FILES_PER_CHUNK 1024
/* A handle that could not gather enough spends no more of its time so than one part in this many.
 */
#define RESTRAINT 20

/* A part of a file that shares its chunk with a gap. */
struct tenant {
	famfs_id id;
	uint64_t start, offset, length; /* in the file; in the pool */
};

struct broken {
	uint64_t offset, used;
	size_t first, count; /* of the tenants */
};

struct clearing {
	uint32_t device;
	uint64_t most, *moved; /* chunks to clear; bytes */
	ARRAY(struct tenant) tenants;
	ARRAY(struct broken) chunks; /* in which all can move */
	struct space gaps;	     /* of the broken chunks that stay */
	bool may_split;
};

static uint64_t free_in_chunk(const struct space *space, uint64_t chunk)
{
	uint64_t bytes = 0;

	for (struct famfs_extent gap = { chunk, 0 };
	     (gap = space_after(space, gap.offset + gap.length)).length &&
	     gap.offset < chunk + CHUNK;)
		bytes += min_u64(gap.offset + gap.length, chunk + CHUNK) -
			 max_u64(gap.offset, chunk);
	return bytes;
}

static int add_tenants(struct clearing *c, const struct space *space, const struct node *node)
{
	uint64_t start = 0;
	int err = 0;

	for (const struct famfs_extent *e = node_extents(node);
	     e < node_extents(node) + node->extent_count; start += e++->length) {
		const uint64_t end = e->offset + e->length;
		const uint64_t first = min_u64(round_up(e->offset, CHUNK), end);
		const uint64_t ends[2][2] = { { e->offset, first },
					      { max_u64(round_down(end, CHUNK), first), end } };

		for (size_t i = 0;
		     i < 2 && e->offset && FAMFS_DEVICE_OF(e->offset) == c->device && !err; i++)
			if (ends[i][0] < ends[i][1] &&
			    space_after(space, round_down(ends[i][0], CHUNK)).length &&
			    space_after(space, round_down(ends[i][0], CHUNK)).offset <
				    round_up(ends[i][1], CHUNK))
				err = array_push(
					&c->tenants,
					(struct tenant){ node->id, start + ends[i][0] - e->offset,
							 ends[i][0], ends[i][1] - ends[i][0] });
	}
	return err;
}

static int by_place(const void *a, const void *b)
{
	const struct tenant *x = a, *y = b;

	return (x->offset > y->offset) - (x->offset < y->offset);
}

static int longest_first(const void *a, const void *b)
{
	const struct tenant *x = a, *y = b;

	return (x->length < y->length) - (x->length > y->length) ?: by_place(a, b);
}

static int emptiest_first(const void *a, const void *b)
{
	const struct broken *x = a, *y = b;

	return (x->used > y->used) - (x->used < y->used)
		       ?: (x->offset > y->offset) - (x->offset < y->offset);
}

static int list_broken(struct clearing *c, const struct space *space)
{
	int err = 0;

	qsort(c->tenants.at, c->tenants.count, sizeof(struct tenant), by_place);
	for (size_t i = 0; i < c->tenants.count && !err;) {
		struct broken chunk = { round_down(c->tenants.at[i].offset, CHUNK), 0, i, 0 };

		for (; i < c->tenants.count && c->tenants.at[i].offset < chunk.offset + CHUNK;
		     i++, chunk.count++)
			chunk.used += c->tenants.at[i].length;
		if (chunk.used + free_in_chunk(space, chunk.offset) == CHUNK)
			err = array_push(&c->chunks, chunk);
	}
	if (c->chunks.count)
		qsort(c->chunks.at, c->chunks.count, sizeof(struct broken), emptiest_first);
	return err;
}

static int list_gaps(struct clearing *c, const struct space *space)
{
	const struct area *area = &space->areas[c->device];
	int err = 0;

	c->gaps = (struct space){ .usable = ALL_DEVICES };
	c->gaps.areas[c->device] = (struct area){ .start = area->start, .end = area->end };
	for (struct famfs_extent gap = { area->start, 0 };
	     !err && (gap = space_after(space, gap.offset + gap.length)).length &&
	     gap.offset < area->end;) {
		const uint64_t end = gap.offset + gap.length;
		const uint64_t first = min_u64(round_up(gap.offset, CHUNK), end);
		const uint64_t last = max_u64(round_down(end, CHUNK), first);

		if (gap.offset < first)
			err = space_give(&c->gaps,
					 (struct famfs_extent){ gap.offset, first - gap.offset });
		if (!err && last < end)
			err = space_give(&c->gaps, (struct famfs_extent){ last, end - last });
	}
	return err;
}

/* To clear a chunk takes a chunk's worth of gaps: its own, and room for its tenants. */
static int choose_chunks(struct clearing *c)
{
	int err = 0;

	c->chunks.count = min_u64(min_u64(c->chunks.count, c->most), c->gaps.free / CHUNK);
	for (const struct broken *chunk = c->chunks.at;
	     chunk < c->chunks.at + c->chunks.count && !err; chunk++)
		for (struct famfs_extent gap; !err &&
					      (gap = space_after(&c->gaps, chunk->offset)).length &&
					      gap.offset < chunk->offset + CHUNK;) {
			const uint64_t from = max_u64(gap.offset, chunk->offset);

			err = space_take(&c->gaps, (struct famfs_extent){
							   from, min_u64(gap.offset + gap.length,
									 chunk->offset + CHUNK) -
									 from });
		}
	return err;
}

static int survey(struct famfs *fs, struct clearing *c)
{
	const struct catalog *catalog;
	int err = fs_sweep(fs, 0) ?: fs_enter_current(fs);

	if (err)
		return err;
	catalog = fs->catalog;
	for (const struct node *node = catalog->root;
	     node && !err && catalog->space.usable >> c->device & 1;
	     node = node_walk(catalog->root, node))
		err = node->claims ? 0 : add_tenants(c, &catalog->space, node);
	if (!err && c->tenants.count)
		err = list_broken(c, &catalog->space) ?: list_gaps(c, &catalog->space) ?: choose_chunks(c);
	fs_leave(fs);
	return err;
}

static int plan_in_gaps(void *context, struct space *space, uint64_t length, extent_array *plan)
{
	struct clearing *c = context;
	/* Its removal may have begun since the survey. */
	int err = space->usable >> c->device & 1 ? 0 : refuse(ENOSPC);

	while (length && !err) {
		const uint64_t part =
			c->may_split ? min_u64(length, space_largest(&c->gaps, FIT_ANY)) : length;
		const uint64_t offset =
			part ? space_find(&c->gaps, FIT_ANY, part, false).offset : 0;
		const struct famfs_extent now = space_after(space, offset);

		err = offset ? space_take(&c->gaps, (struct famfs_extent){ offset, part })
			     : refuse(ENOSPC);
		/* Another file may have taken it since. */
		if (err || now.offset > offset || now.offset + now.length < offset + part)
			continue;
		err = extents_add(plan, offset, part);
		length -= part;
	}
	return err;
}

static int clear_chunk(struct famfs *fs, struct clearing *c, const struct broken *chunk)
{
	struct tenant *tenants = c->tenants.at + chunk->first;
	int err = 0;

	qsort(tenants, chunk->count, sizeof(*tenants), longest_first);
	for (size_t i = 0; i < chunk->count && !err; i++) {
		const struct move move = { tenants[i].start, tenants[i].length, plan_in_gaps, c,
					   .minds_readers = true };
		struct famfs_file *file;

		err = file_open_unnoted(fs, tenants[i].id, &file);
		if (err)
			continue;
		err = file_move(file->node, &move);
		famfs_file_close(file);
		*c->moved += err ? 0 : move.length;
	}
	return err;
}

int64_t gather_chunks(struct famfs *fs, uint64_t most, uint64_t *moved)
{
	int64_t cleared = 0;
	int err = 0;

	for (uint32_t device = 0; device < DEVICES && (uint64_t)cleared < most && !err; device++) {
		/* Where the pool maps in larger units, a small file in two parts could not be
		 * mapped. */
		struct clearing c = { .device = device,
				      .most = most - (uint64_t)cleared,
				      .moved = moved,
				      .may_split = pool_facts(fs->volume.pool)->alignment <= PAGE };

		err = pool_device(fs->volume.pool, device) ? survey(fs, &c) : 0;
		for (size_t i = 0; i < c.chunks.count && !err; i++) {
			err = clear_chunk(fs, &c, &c.chunks.at[i]);
			cleared += !err;
			err = move_is_refused(err) ? 0 : err;
		}
		array_free(&c.tenants);
		array_free(&c.chunks);
		space_free(&c.gaps);
	}
	return err ?: cleared;
}

/* In a pool that will be fuller than four fifths, it would cost much and not last. */
static uint64_t chunks_to_gather(const struct famfs *fs, uint64_t bytes)
{
	const struct catalog *catalog = fs->catalog;
	const struct space *space = &catalog->space;
	const uint64_t whole = space_whole(space, space->usable);

	if (round_down(bytes, CHUNK) <= whole || machine_clock() < LOAD(fs->gather_at) ||
	    space->free + catalog->nameless_bytes < bytes + space_size(space, space->usable) / 5)
		return 0;
	return (bytes - whole) / CHUNK + max_u64(GATHER_MIN, catalog->files / FILES_PER_CHUNK);
}

static uint64_t look(struct famfs *fs, uint64_t bytes)
{
	uint64_t chunks;

	if (fs_enter(fs))
		return 0;
	chunks = chunks_to_gather(fs, bytes);
	fs_leave(fs);
	return chunks;
}

void gather_for(struct famfs *fs, uint64_t bytes)
{
	uint64_t chunks, moved = 0;
	int64_t began;

	if (bytes < CHUNK || !look(fs, bytes))
		return;
	pthread_mutex_lock(&fs->gathering);
	began = machine_clock();
	chunks = fs_sweep(fs, 0) ? 0 : look(fs, bytes);
	if (chunks &&
	    (gather_chunks(fs, chunks, &moved) <= 0 || fs_sweep(fs, 0) || look(fs, bytes)))
		STORE(fs->gather_at, machine_clock() + RESTRAINT * (machine_clock() - began));
	pthread_mutex_unlock(&fs->gathering);
}
