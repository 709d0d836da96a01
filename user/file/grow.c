/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Changing a file's size and space. */
#include "file/file.h"

/* For a close on another host that has returned to its caller, and is still on its way. */
#define CLOSE_WAIT (250 * MILLISECOND)
#define STEP_MAX (32 * MIB)

int txn_put_space(struct txn *txn, famfs_id id, const struct request_for_space *request)
{
	extent_array plan = { 0 };
	int err = space_plan(&txn->catalog->space, request, &plan);

	err = err ?: metadata_admit(txn, LINE + plan.count * 2 * sizeof(struct media_extent), true);
	err = err
		      ?: records_of_extents(id, request->file_offset, plan.at, plan.count, txn_put,
					    txn);
	array_free(&plan);
	return err;
}

/* Begins a transaction in which no other owner has the right to set the size. */
static int begin_as_grower(struct open_node *n, struct txn *txn, struct node **node)
{
	struct famfs *fs = n->fs;

	for (int64_t began = 0;;) {
		struct slot host = { 0 };
		int err = txn_begin(fs, txn);

		if (err)
			return err;
		err = fs_find(fs, n->id, node);
		if (!err && !node_other_claim(*node, fs->hosts.owner, CLAIM_GROW))
			return 0;
		began = began ?: machine_clock();
		txn->sweep = !err && !other_claimant_lives(fs, *node, CLAIM_GROW, &host);
		txn_end(txn);
		if (err)
			return err;
		if (txn->sweep)
			continue;
		if (machine_clock() - began > CLOSE_WAIT)
			return fail(
				EBUSY,
				"host %s is changing the file's size; one writer at a time may, "
				"so take turns with flock",
				host.name);
		fs_reap(fs, true);
		machine_sleep(5 * MILLISECOND);
	}
}

static int claim_growth(struct txn *txn, const struct open_node *n, const struct node *node)
{
	const uint64_t owner = n->fs->hosts.owner;

	if (node_claim(node, owner) & CLAIM_GROW)
		return 0;
	return txn_put_claim(txn, n->id, owner, opened_claim(n, node) | CLAIM_GROW);
}

static void start_growing(struct open_node *n, uint64_t since)
{
	if (!n->growing)
		n->growing_since = since;
	n->growing = true;
}

/* Only now that it is zeroed may watchers be shown the space. */
static void set_room(struct open_node *n, uint64_t room)
{
	struct famfs *fs = n->fs;
	const struct node *node;

	pthread_mutex_lock(&fs->mutex);
	STORE(n->room, room);
	node = catalog_find(fs->catalog, n->id);
	if (node)
		watches_add(fs, &(struct catalog_event){
					.kind = FAMFS_CHANGED, .node = node, .own = true });
	fs_leave(fs);
}

/* The first step is exact, as most files are written at once. Then it doubles. */
static uint64_t step_to(const struct txn *txn, uint64_t length, uint64_t needed)
{
	uint64_t goal = max_u64(needed, length + min_u64(length, STEP_MAX + length / 16));

	goal = round_up(goal, goal >= CHUNK / 2 && length ? CHUNK : PAGE);
	/* In a pool that is nearly full, one file's excess is another's ENOSPC. */
	return goal - needed > txn->catalog->space.free / 8 ||
			       goal - length > txn->catalog->space.free
		       ? needed
		       : goal;
}

static int extend(struct txn *txn, const struct node *node, uint64_t end, bool in_steps)
{
	const uint64_t length = node_length(node), needed = round_up(end, PAGE);
	const struct famfs_extent *last =
		length ? &node_extents(node)[node->extent_count - 1] : NULL;

	if (needed <= length)
		return 0;
	return txn_put_space(
		txn, node->id,
		&(struct request_for_space){
			.length = (in_steps ? step_to(txn, length, needed) : needed) - length,
			.file_offset = length,
			.next_to = last ? last->offset + last->length : 0,
		});
}

static int try_grow(struct open_node *n, uint64_t end, bool append, bool in_steps)
{
	const uint64_t goal = append ? LOAD(n->size) + end : end;
	struct txn txn = { .records = 2 * LINE };
	struct node *node;
	uint64_t length, since;
	int err;

	/* There is room only while we are the grower. */
	if (LOAD(n->room) && goal <= LOAD(n->room))
		return 0;
	if (goal > FAMFS_POOL_MAX)
		return refuse(EFBIG);
	pthread_rwlock_rdlock(&n->io);
	txn.space = round_up(goal, PAGE) - min_u64(round_up(goal, PAGE), n->spans.length);
	pthread_rwlock_unlock(&n->io);
	err = begin_as_grower(n, &txn, &node);
	if (err)
		return err;
	since = txn.stamp.position;
	err = extend(&txn, node, append ? LOAD(n->size) + end : end, in_steps);
	err = txn_commit(&txn, err ?: claim_growth(&txn, n, node));
	if (!err)
		start_growing(n, since);
	length = n->spans.length;
	if (!err && n->error)
		err = refuse(-n->error);
	txn_end(&txn);
	/* From the size on: an earlier writer may have died with bytes there (guarantee 4). */
	err = err ?: data_zero(n, max_u64(LOAD(n->room), LOAD(n->size)), length);
	if (err)
		return err;
	n->has_grown = true;
	set_room(n, length);
	return 0;
}

int grow(struct open_node *n, uint64_t end, bool append, bool in_steps)
{
	return txn_retry(try_grow(n, end, append, in_steps));
}

int famfs_reserve(struct famfs_file *file, uint64_t size)
{
	struct open_node *n = file->node;
	int err = file_become_writer(file);

	if (err)
		return err;
	pthread_mutex_lock(&n->change);
	err = grow(n, size, false, true);
	pthread_mutex_unlock(&n->change);
	return err;
}

/* -EAGAIN if the file turns out to be smaller. */
static int shrink(struct open_node *n, uint64_t size)
{
	const uint64_t end = round_up(size, PAGE);
	struct txn txn = { 0 };
	struct node *node;
	uint64_t since;
	int err = begin_as_grower(n, &txn, &node);

	if (err)
		return err;
	since = txn.stamp.position;
	err = size > LOAD(n->size) ? -EAGAIN : metadata_admit(&txn, 2 * LINE, true);
	err = err ?: claim_growth(&txn, n, node);
	err = err
		      ?: txn_put(&txn, &(struct record){ .type = RECORD_CONTENT,
							 .id = n->id,
							 .size = size,
							 .mtime = txn.stamp.time });
	if (!err && node_length(node) > end)
		err = txn_put_cut(&txn, n->id, end, node->born);
	/* Readers clip to the copy's extents, which the commit is about to shorten. */
	if (!err) {
		pthread_rwlock_wrlock(&n->io);
		STORE(n->size, n->flushed_size = size);
		STORE(n->room, 0);
		pthread_rwlock_unlock(&n->io);
		n->has_lost = true;
	}
	err = txn_commit(&txn, err);
	if (!err)
		start_growing(n, since);
	txn_end(&txn);
	/* The tail of the last page, which a mapping shows. */
	err = err ?: data_zero_tail(n);
	if (!err)
		set_room(n, end);
	return err;
}

int famfs_truncate(struct famfs_file *file, uint64_t size)
{
	struct open_node *n = file->node;
	int err = file_become_writer(file);

	if (err)
		return err;
	pthread_mutex_lock(&n->change);
	data_flush(n, false);
	err = size <= LOAD(n->size) ? txn_retry(shrink(n, size)) : -EAGAIN;
	if (err == -EAGAIN) {
		err = grow(n, size, false, false);
		/* Taking the right to grow has caught up, and may have found a larger file. */
		if (!err && size < LOAD(n->size)) {
			err = txn_retry(shrink(n, size));
		} else if (!err) {
			err = data_zero_tail(n);
			STORE(n->size, size);
			STORE(n->mtime, machine_time());
			STORE(n->dirty, true);
		}
	}
	err = err ?: file_publish(n, false);
	pthread_mutex_unlock(&n->change);
	return err;
}

int famfs_adopt_growth(struct famfs_file *file, uint64_t room)
{
	struct open_node *n = file->node;
	struct node *node;
	int err = file_become_writer(file) ?: fs_enter(n->fs);

	if (err)
		return err;
	err = fs_find(n->fs, n->id, &node);
	if (!err && !(node_claim(node, n->fs->hosts.owner) & CLAIM_GROW))
		err = fail(EBUSY, "the file was not growing under this handle's predecessor");
	if (!err) {
		start_growing(n, 0);
		n->has_grown = true;
		STORE(n->room, min_u64(round_down(room, PAGE), node_length(node)));
	}
	fs_leave(n->fs);
	return err;
}
