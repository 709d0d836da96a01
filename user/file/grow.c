/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Changing a file's size and space. */
#include "file/file.h"

#define STEP_MAX (32 * MIB)
/* A shorter gap takes space, or writers that skip about would cut a file to bits. */
#define GAP_MIN (CHUNK / 32 > PAGE ? CHUNK / 32 : PAGE)

int txn_put_space(struct txn *txn, famfs_id id, const struct request_for_space *request)
{
	extent_array plan = { 0 };
	const struct charge charge = { catalog_find(txn->catalog, id), NULL, request->length };
	int err = quota_admit(txn, charge) ?: space_plan(&txn->catalog->space, request, &plan);

	err = err ?: metadata_admit(txn, LINE + plan.count * 2 * sizeof(struct media_extent), true);
	err = err
		      ?: records_of_extents(id, request->file_offset, plan.at, plan.count, txn_put,
					    txn);
	array_free(&plan);
	return err;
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

/* The first step is exact, as most files are written at once. Then the last `run` doubles. */
static uint64_t step_to(uint64_t room, uint64_t length, uint64_t run, uint64_t needed)
{
	uint64_t goal = max_u64(needed, length + min_u64(run, STEP_MAX + run / 16));

	goal = round_up(goal, goal - length + run >= CHUNK / 2 && run ? CHUNK : PAGE);
	/* In a pool that is nearly full, one file's excess is another's ENOSPC. */
	return goal - needed > room / 8 || goal - length > room || goal > FAMFS_POOL_MAX ? needed
											 : goal;
}

/* The bytes since its last hole. */
static uint64_t last_run(const struct node *node)
{
	uint64_t run = 0;

	if (!(node->flags & IS_SPARSE))
		return node_length(node);
	for (uint32_t i = node->extent_count; i-- && node_extents(node)[i].offset;)
		run += node_extents(node)[i].length;
	return run;
}

static uint64_t used_size(const struct open_node *n)
{
	return max_u64(LOAD(n->size), n->used_to);
}

/* Up to here a hole is to take the place of room that nobody has asked to keep; or 0. */
static uint64_t gap_end(const struct open_node *n, uint64_t start, uint64_t end)
{
	const uint64_t from =
		max_u64(round_up(used_size(n), PAGE), max_u64(n->reserve, n->promised));
	const uint64_t to = start == end ? round_up(end, PAGE) : round_down(start, PAGE);

	return to >= from + (n->spans.list.count < MANY_EXTENTS ? GAP_MIN : CHUNK) ? to : 0;
}

static int put_hole(struct txn *txn, struct open_node *n, const struct node *node, uint64_t to)
{
	const uint64_t kept = max_u64(node_kept_length(node, used_size(n)), n->promised);
	extent_array hole = { 0 };
	int err = metadata_admit(txn, 4 * LINE, true);

	if (!err && node_length(node) > kept) {
		STORE(n->room, min_u64(n->room, kept));
		err = txn_put_cut(txn, n->id, kept, n->growing ? n->growing_since : NEVER);
	}
	err = err ?: extents_add(&hole, 0, to - node_length(node));
	err = err
		      ?: records_of_extents(n->id, node_length(node), hole.at, hole.count, txn_put,
					    txn);
	array_free(&hole);
	return err;
}

static int put_space(struct txn *txn, const struct node *node, uint64_t needed, bool in_steps)
{
	const uint64_t length = node_length(node), run = last_run(node);
	const struct famfs_extent *last = run ? &node_extents(node)[node->extent_count - 1] : NULL;

	return txn_put_space(
		txn, node->id,
		&(struct request_for_space){
			.length = (in_steps ? step_to(txn_room(txn, node), length, run, needed)
					    : needed) -
				  length,
			.file_offset = length,
			.next_to = last ? last->offset + last->length : 0,
		});
}

/* Returns the room that is to be zeroed. */
static int extend(struct txn *txn, struct open_node *n, const struct node *node,
		  const struct growth *growth, uint64_t *room)
{
	const uint64_t size = used_size(n), base = growth->append ? size : 0;
	const uint64_t needed = round_up(base + growth->end, PAGE);
	uint64_t hole_to = growth->append ? 0 : gap_end(n, growth->start, growth->end);
	int err = needed > FAMFS_POOL_MAX ? refuse(EFBIG) : 0;

	/* Even a short gap is better a hole than a failure. */
	if (!hole_to && !growth->append && needed > node_length(node) + txn_room(txn, node))
		hole_to = growth->start == growth->end ? needed : round_down(growth->start, PAGE);
	if (!err && hole_to > max_u64(node_kept_length(node, size), n->promised))
		err = put_hole(txn, n, node, hole_to);
	if (!err && !size && growth->end && growth->start == growth->end)
		err = ranges_note_sizing(txn, node);
	if (!err && growth->lasts && needed > node_kept_length(node, size))
		err = txn_put_traits(txn, n->id, needed, node_rare(node, traits));
	/* Of room that was there already, as much again as this grower has used. */
	*room = min_u64(
		node_length(node),
		needed + round_up(min_u64(n->growing ? size - min_u64(size, n->grown_from) : 0,
					  STEP_MAX),
				  PAGE));
	if (!err && needed > node_length(node)) {
		err = put_space(txn, node, needed, growth->in_steps);
		*room = node_length(node);
	}
	return err;
}

struct attempt {
	struct txn txn;
	const struct open_node *node;
	const struct growth *growth;
};

static void reckon(struct txn *txn)
{
	const struct attempt *attempt = container_of(txn, struct attempt, txn);
	const struct open_node *n = attempt->node;
	const struct growth *growth = attempt->growth;
	const struct node *node = catalog_find(txn->fs->catalog, n->id);
	const uint64_t goal = round_up((growth->append ? used_size(n) : 0) + growth->end, PAGE);
	const uint64_t from = growth->append ? 0 : gap_end(n, growth->start, growth->end);

	txn->space = node ? goal - min_u64(goal, from ?: node_length(node)) : 0;
	if (txn->space)
		quota_expect(txn, (struct charge){ node, NULL, txn->space }, txn->space);
}

static int try_grow(struct famfs_file *file, const struct growth *growth)
{
	struct open_node *n = file->node;
	const uint64_t goal = (growth->append ? LOAD(n->size) : 0) + growth->end;
	struct attempt attempt = { { .records = 2 * LINE, .reckon = reckon }, n, growth };
	struct txn *txn = &attempt.txn;
	uint64_t room = 0, from;
	struct node *node;
	int err;

	if (goal > FAMFS_POOL_MAX)
		return refuse(EFBIG);
	pthread_rwlock_rdlock(&n->io);
	from = growth->append ? 0 : gap_end(n, growth->start, growth->end);
	pthread_rwlock_unlock(&n->io);
	/* There is room only while we are the grower. */
	if (LOAD(n->room) && goal <= LOAD(n->room) && !from && !growth->lasts)
		return 0;
	from = from ?: max_u64(LOAD(n->room), LOAD(n->size));
	if (goal > from)
		gather_for(n->fs,
			   goal - from + (growth->in_steps ? min_u64(LOAD(n->size), STEP_MAX) : 0));
	err = grower_begin(n, txn, &node);
	if (err)
		return err;
	err = extend(txn, n, node, growth, &room);
	err = txn_commit(txn, err ?: grower_claim(txn, file, node));
	if (!err) {
		grower_start(n, txn);
		opened_mark_stale(n);
		opened_refresh(n->fs);
	}
	if (!err && n->error)
		err = refuse(-n->error);
	txn_end(txn);
	if (err || growth->lasts)
		return err;
	/* From the size on: an earlier writer may have died with bytes there (guarantee 4). */
	err = data_zero(n, max_u64(LOAD(n->room), LOAD(n->size)), room);
	if (err)
		return err;
	n->has_grown = true;
	set_room(n, max_u64(room, LOAD(n->room)));
	return 0;
}

int grow(struct famfs_file *file, struct growth growth)
{
	return txn_retry(try_grow(file, &growth));
}

int grow_size(struct famfs_file *file, uint64_t size)
{
	struct open_node *n = file->node;
	const int err = data_zero_tail(n);

	STORE(n->size, size);
	STORE(n->mtime, machine_time());
	STORE(n->dirty, true);
	return err;
}

int famfs_reserve(struct famfs_file *file, uint64_t size)
{
	struct open_node *n = file->node;
	int err = file_become_writer(file);

	if (err)
		return err;
	pthread_mutex_lock(&n->change);
	err = grow(file, (struct growth){ .end = size, .in_steps = true })
		      ?: holes_fill(n, LOAD(n->size), size, FILL_EXACTLY);
	if (!err)
		n->promised = max_u64(n->promised, round_up(size, PAGE));
	pthread_mutex_unlock(&n->change);
	return err;
}

int famfs_reserve_at(struct famfs_file *file, uint64_t size, uint64_t offset, uint64_t end)
{
	struct open_node *n = file->node;
	int err = offset < end ? file_become_writer(file) : refuse(EINVAL);

	if (err)
		return err;
	pthread_mutex_lock(&n->change);
	/* It is published only once the user says that it has written back. */
	if (size > LOAD(n->size) && size <= LOAD(n->room))
		n->used_to = size;
	err = grow(file, (struct growth){ .start = offset, .end = end, .in_steps = true });
	pthread_mutex_unlock(&n->change);
	return err;
}

/* -EAGAIN if the file turns out to be smaller. */
static int shrink(struct famfs_file *file, uint64_t size, struct famfs_receipt *receipt)
{
	struct open_node *n = file->node;
	const uint64_t end = round_up(size, PAGE);
	struct txn txn = { 0 };
	struct node *node;
	int err = grower_begin(n, &txn, &node);

	if (err)
		return err;
	err = size > LOAD(n->size) ? -EAGAIN : metadata_admit(&txn, 2 * LINE, true);
	err = err ?: grower_claim(&txn, file, node);
	err = err
		      ?: txn_put(&txn, &(struct record){ .type = RECORD_CONTENT,
							 .id = n->id,
							 .size = size,
							 .mtime = txn.stamp.time });
	if (!err && node_length(node) > end)
		err = txn_put_cut(&txn, n->id, end, node->born);
	if (!err && node_rare(node, reserve))
		err = txn_put_traits(&txn, n->id, 0, node->extra->traits);
	/* Readers clip to the copy's extents, which the commit is about to shorten. */
	if (!err) {
		if (file->kept)
			STORE(file->kept->size, 0);
		n->promised = n->used_to = 0;
		pthread_rwlock_wrlock(&n->io);
		STORE(n->size, n->flushed_size = size);
		STORE(n->room, 0);
		pthread_rwlock_unlock(&n->io);
		n->has_lost = true;
	}
	err = txn_commit_once(&txn, err, &(struct signing){ receipt, n->id }, 1);
	if (!err)
		grower_start(n, &txn);
	txn_end(&txn);
	/* The tail of the last page, which a mapping shows. */
	err = err ?: data_zero_tail(n);
	if (!err)
		set_room(n, end);
	return err;
}

int famfs_truncate_once(struct famfs_file *file, uint64_t size, struct famfs_receipt *receipt)
{
	/* What lies past the size then is another host's, from after the first try. */
	const bool may_cut = receipt_state(receipt) != RECEIPT_EXTENDING;
	struct open_node *n = file->node;
	int err = file_become_writer(file);

	if (err)
		return err;
	pthread_mutex_lock(&n->change);
	/* All that may be left to do is the tail, wherever that is by now. */
	if (receipt_state(receipt) == RECEIPT_COMMITTED) {
		err = grow(file, (struct growth){ 0 }) ?: data_zero_tail(n);
		pthread_mutex_unlock(&n->change);
		return err;
	}
	data_flush(n, false);
	err = may_cut && size <= LOAD(n->size) ? txn_retry(shrink(file, size, receipt)) : -EAGAIN;
	if (err == -EAGAIN) {
		err = grow(file, (struct growth){ .start = size, .end = size });
		/* Taking the right to grow has caught up, and may have found a larger file. */
		if (!err && size < LOAD(n->size)) {
			err = may_cut ? txn_retry(shrink(file, size, receipt)) : 0;
		} else if (!err) {
			receipt_set(receipt, RECEIPT_EXTENDING, size);
			err = grow_size(file, size);
		}
	}
	err = err ?: file_publish(n, false);
	pthread_mutex_unlock(&n->change);
	return err;
}

int famfs_truncate(struct famfs_file *file, uint64_t size)
{
	return famfs_truncate_once(file, size, NULL);
}
