/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Holes: finding, filling and punching them. Other hosts read a file's space as soon as it is the
 * file's, so a hole is filled with a draft that has been zeroed first (guarantee 4).
 */
#include "file/file.h"

/* A chunk with so many runs of data is filled whole, and any chunk of a file with so many extents.
 */
#define RUNS_MAX 4
#define ZEROS (16 * PAGE)

struct span holes_find(const struct open_node *n, uint64_t offset, uint64_t end, bool hole)
{
	struct span found = { end, 0, 0 };

	for_each_span(span, &n->spans, offset, end) {
		if (!span.offset != hole && found.length)
			break;
		if (!span.offset != hole)
			continue;
		found = (struct span){ min_u64(found.start, span.start), 0,
				       found.length + span.length };
	}
	return found;
}

static struct span find_hole(struct open_node *n, uint64_t offset, uint64_t end)
{
	struct span hole = { end, 0, 0 };

	pthread_rwlock_rdlock(&n->io);
	if (n->sparse)
		hole = holes_find(n, offset, end, true);
	pthread_rwlock_unlock(&n->io);
	return hole;
}

/* -EAGAIN if another host has filled a part of it meanwhile. */
static int graft(struct open_node *n, famfs_id draft, struct span hole)
{
	struct txn txn = { .records = 2 * LINE };
	struct node *node;
	int err = txn_begin(n->fs, &txn);

	if (err)
		return err;
	err = fs_find(n->fs, n->id, &node) ?: metadata_admit(&txn, 2 * LINE, true);
	if (!err && !node_is_hole(node, hole.start, hole.length))
		err = -EAGAIN;
	err = txn_commit(&txn, err
				       ?: txn_put(&txn, &(struct record){ .type = RECORD_SWAP,
									  .id = n->id,
									  .other = draft,
									  .offset = hole.start }));
	txn_end(&txn);
	return err;
}

static int fill_exactly(struct open_node *n, uint64_t offset, uint64_t end)
{
	int err = 0;

	for (struct span hole;
	     (!err || err == -EAGAIN) && (hole = find_hole(n, offset, end)).length;) {
		/* With the file for its directory, it counts against the same quota. */
		struct famfs_change draft = { .kind = FAMFS_DRAFT, .dir = n->id };

		/* Whole chunks come by themselves, and so are aligned. */
		if (hole.start % CHUNK)
			hole.length = min_u64(hole.length, CHUNK - hole.start % CHUNK);
		draft.size = hole.length;
		err = famfs_commit(n->fs, &draft, 1, 0);
		if (err)
			return err;
		err = STEP(data_zero_draft(draft.file->node))
			      ?: txn_retry(graft(n, draft.id, hole));
		famfs_file_close(draft.file);
		n->has_grown = true;
	}
	return err == -EAGAIN ? 0 : err;
}

/* What is worth filling with a write to `hole`, so that a file that becomes dense has few extents.
 */
static struct span widen(struct open_node *n, struct span hole, enum filling filling)
{
	const uint64_t chunk = round_down(hole.start, CHUNK), needed = hole.start + hole.length;
	uint64_t start = hole.start, end = needed, run = 0;
	uint32_t runs = 0;

	pthread_rwlock_rdlock(&n->io);
	for (struct span data = { chunk, 0, 0 };
	     (data = holes_find(n, data.start + data.length, chunk + CHUNK, false)).length;)
		runs++;
	for_each_span(span, &n->spans, hole.start - min_u64(hole.start, CHUNK), hole.start)
		run = span.offset ? run + span.length : 0;
	if (filling == FILL_FOR_FAULT || runs >= RUNS_MAX || n->spans.list.count >= MANY_EXTENTS) {
		start = chunk;
		end = round_up(end, CHUNK);
	} else {
		/* A writer in sequence gets as much again. */
		end = run >= CHUNK / 4 ? round_up(end, CHUNK) : max_u64(end, hole.start + run);
	}
	pthread_rwlock_unlock(&n->io);
	end = max_u64(needed, min_u64(end, round_up(max_u64(LOAD(n->size), n->used_to), PAGE)));
	return (struct span){ start, 0, end - start };
}

int holes_fill(struct open_node *n, uint64_t offset, uint64_t end, enum filling filling)
{
	struct span hole;
	int err = 0;

	offset = round_down(offset, PAGE);
	end = round_up(end, PAGE);
	if (!find_hole(n, offset, end).length)
		return 0;
	while (!err && filling != FILL_EXACTLY && (hole = find_hole(n, offset, end)).length) {
		hole = widen(n, hole, filling);
		err = fill_exactly(n, hole.start, hole.start + hole.length);
	}
	if (!err || err == -ENOSPC || err == -EDQUOT)
		err = fill_exactly(n, offset, end);
	return err || !n->maps_holes ? err : mappings_follow(n);
}

int famfs_fill_holes(struct famfs_file *file, uint64_t offset, uint64_t length, int for_fault)
{
	struct open_node *n = file->node;
	int err = file_become_writer(file);

	if (err || offset > FAMFS_POOL_MAX)
		return err;
	pthread_mutex_lock(&n->change);
	err = holes_fill(n, offset, offset + min_u64(length, FAMFS_POOL_MAX),
			 for_fault ? FILL_FOR_FAULT : FILL_FOR_WRITE);
	pthread_mutex_unlock(&n->change);
	return err;
}

int64_t famfs_seek(struct famfs_file *file, uint64_t offset, int hole)
{
	struct open_node *n = file->node;
	int64_t result = fs_check(n->fs);
	uint64_t size;

	if (result)
		return result;
	pthread_rwlock_rdlock(&n->io);
	size = LOAD(n->size);
	result = data_use(n, 0, 0, false);
	if (!result && offset < size && n->sparse)
		result = (int64_t)holes_find(n, offset, size, hole).start;
	else if (!result)
		result = (int64_t)(hole ? size : offset);
	pthread_rwlock_unlock(&n->io);
	return result >= 0 && (offset >= size || (!hole && (uint64_t)result >= size))
		       ? refuse(ENXIO)
		       : result;
}

/* Writes over what has space, below the size. */
static int write_zeros(struct famfs_file *file, uint64_t offset, uint64_t end)
{
	static const uint8_t zeros[ZEROS];
	int64_t result = 0;

	while (result >= 0 && (result = famfs_seek(file, offset, false)) >= 0 &&
	       (offset = (uint64_t)result) < end) {
		const uint64_t *size = &file->node->size;
		const uint64_t stop =
			min_u64(find_hole(file->node, offset, min_u64(end, offset + ZEROS)).start,
				LOAD(*size));

		result = stop > offset ? data_write_within(file, zeros, stop - offset, offset, size)
				       : -EFBIG;
		if (!result)
			offset = stop;
		/* Another host has just cut it or punched it. */
		else if (result == -EFBIG || result == -ENODATA)
			result = 0;
	}
	return result < 0 && result != -ENXIO ? (int)result : 0;
}

/*
 * With `change`, and whole pages. It takes the right to the size, as it may reach into the room.
 * -ETXTBSY if another owner writes the file, whose stores would go on to the space that is cut out.
 */
static int cut_out(struct famfs_file *file, uint64_t offset, uint64_t end)
{
	struct open_node *n = file->node;
	struct txn txn = { .records = 4 * LINE };
	struct node *node;
	int err = grower_begin(n, &txn, &node);

	if (err)
		return err;
	end = min_u64(end, node_length(node));
	if (node_other_claim(node, n->fs->hosts.owner, CLAIM_WRITE)) {
		err = -ETXTBSY;
	} else if (offset < end && !node_is_hole(node, offset, end - offset)) {
		err = metadata_admit(&txn, 4 * LINE, true) ?: grower_claim(&txn, file, node);
		err = err
			      ?: txn_put(&txn, &(struct record){ .type = RECORD_CUT,
								 .id = n->id,
								 .other = txn_new_id(&txn),
								 .offset = offset,
								 .length = end - offset,
								 .born = node->born });
		err = txn_commit(&txn, err);
		if (!err)
			grower_start(n, &txn);
	}
	txn_end(&txn);
	return err;
}

static int punch(struct famfs_file *file, uint64_t offset, uint64_t end)
{
	struct open_node *n = file->node;
	const uint64_t first = round_up(offset, PAGE), last = round_down(end, PAGE);
	int err;

	/* A writable mapping can't fault, and would need the space back at once. */
	if (first >= last || LOAD(n->writable_maps))
		return write_zeros(file, offset, end);
	pthread_mutex_lock(&n->change);
	err = txn_retry(cut_out(file, first, last)) ?: mappings_follow(n);
	pthread_mutex_unlock(&n->change);
	if (err == -ETXTBSY)
		return write_zeros(file, offset, end);
	return err ?: write_zeros(file, offset, first) ?: write_zeros(file, last, end);
}

/* With `change`. */
static int get_space(struct famfs_file *file, uint64_t offset, uint64_t end, bool lasts)
{
	struct open_node *n = file->node;
	int err = 0;

	/* Only the holder of the right to grow knows that the size won't pass `end` meanwhile. */
	if (end > LOAD(n->size))
		err = grow(file, (struct growth){ .start = offset, .end = end, .lasts = lasts });
	return err ?: holes_fill(n, offset, end, FILL_EXACTLY);
}

/* Space first, so that a refusal changes no byte; and the size last, as that publishes. */
static int allocate(struct famfs_file *file, uint64_t offset, uint64_t end, uint32_t mode)
{
	const bool keeps_size = mode & FAMFS_KEEP_SIZE;
	struct open_node *n = file->node;
	int err;

	pthread_mutex_lock(&n->change);
	err = get_space(file, offset, end, keeps_size);
	if (!err && mode & FAMFS_ZERO_RANGE) {
		pthread_mutex_unlock(&n->change);
		err = write_zeros(file, offset, end);
		pthread_mutex_lock(&n->change);
		/* We may have made way meanwhile. */
		if (!err && !keeps_size && end > LOAD(n->room))
			err = get_space(file, offset, end, false);
	}
	if (!err && !keeps_size && end > LOAD(n->size))
		err = grow_size(file, end) ?: file_publish(n, false);
	pthread_mutex_unlock(&n->change);
	return err;
}

int famfs_allocate(struct famfs_file *file, uint32_t mode, uint64_t offset, uint64_t length)
{
	const uint32_t how = mode & ~FAMFS_KEEP_SIZE;
	const uint64_t end = offset + length;
	int err;

	if (how && how != FAMFS_ZERO_RANGE && mode != (FAMFS_PUNCH_HOLE | FAMFS_KEEP_SIZE))
		return refuse(EOPNOTSUPP);
	if (!length || end < offset || (end > FAMFS_POOL_MAX && how != FAMFS_PUNCH_HOLE))
		return refuse(length ? EFBIG : EINVAL);
	err = file_become_writer(file);
	if (!err)
		err = how == FAMFS_PUNCH_HOLE ? punch(file, min_u64(offset, FAMFS_POOL_MAX),
						      min_u64(end, FAMFS_POOL_MAX))
					      : allocate(file, offset, end, mode);
	if (err || !how)
		return err;
	return famfs_file_wrote(file, 0, machine_time()) ?: famfs_fsync(file);
}
