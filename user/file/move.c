/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Moving a part of a file: it is copied to a draft, which is then swapped in, unless anyone has
 * written the file meanwhile. So a mover that is killed leaves the file as it was.
 */
#include "fs/change.h"

#define ALIGN_MAX 64 /* chunks at one close */

bool find_unaligned(const struct node *node, uint64_t *offset)
{
	const struct famfs_extent *extent = node_extents(node), *end = extent + node->extent_count;
	uint64_t start = 0;

	while (*offset + CHUNK <= node->size) {
		bool has_hole = false;
		uint64_t at;

		for (; start + extent->length <= *offset; extent++)
			start += extent->length;
		at = start;
		for (const struct famfs_extent *e = extent; e < end && at < *offset + CHUNK;
		     at += e++->length)
			has_hole |= !e->offset;
		at = round_down(start + extent->length, CHUNK);
		if (!has_hole && (at <= *offset || (extent->offset - start) % CHUNK))
			return true;
		*offset = max_u64(at, *offset + CHUNK);
	}
	return false;
}

/* Whoever else has the file, or its very pages, would be left with the old copy. */
static int check_free_to_move(struct open_node *n, const struct node *node, const struct move *move)
{
	struct famfs *fs = n->fs;
	const int err = move->minds_readers ? fs_read_seats(fs) : 0;

	if (err)
		return err;
	if (!node || !node_is_named(node))
		return refuse(ESTALE);
	if (n->pins || node_other_claim(node, fs->hosts.owner, CLAIM_ALL) ||
	    (move->minds_readers && n->users > 1))
		return refuse(EBUSY);
	for (const struct seat *seat = fs->seats.at;
	     move->minds_readers && seat < fs->seats.at + fs->seats.count; seat++)
		if (seat->owner != fs->hosts.owner && seat->filter_words &&
		    pins_include(seat, node->id) && !pins_are_crowded(seat, node->id))
			return refuse(EBUSY);
	return 0;
}

/* Moves with each change of the bytes, or of where they lie. */
static uint64_t state_of(const struct node *node)
{
	return mix64(mix64(node_rare(node, absent)) + node_space(node)) + node->version;
}

static int begin_move(struct open_node *n, const struct move *move, struct famfs_change *draft,
		      uint64_t *state)
{
	struct txn txn = { .records = change_size(draft),
			   .space = move->drops_cached ? move->length : 0,
			   .sweep = move->sweeps };
	extent_array plan = { 0 };
	const struct node *node;
	int err = txn_begin(n->fs, &txn);

	if (err)
		return err;
	node = catalog_find(txn.catalog, n->id);
	err = check_free_to_move(n, node, move);
	if (!err && (move->offset + move->length > node_length(node) ||
		     node_has_hole(node, move->offset, move->length)))
		err = refuse(EAGAIN);
	if (!err) {
		*state = state_of(node);
		err = move->plan(move->context, &txn.catalog->space, move->length, &plan)
			      ?: change_put_draft(&txn, draft, &plan);
	}
	err = txn_commit(&txn, err);
	if (err && draft->file)
		file_delete(draft->file);
	draft->file = err ? NULL : draft->file;
	txn_end(&txn);
	array_free(&plan);
	return err;
}

/* Room past the last page is zeroed when it is used. */
static int copy(struct open_node *n, struct open_node *to, const struct move *move)
{
	uint8_t *buffer = malloc(DATA_SUM_STEP);
	uint64_t end;
	int err;

	/* A copy that could not be refreshed has an old size. */
	pthread_rwlock_rdlock(&n->io);
	err = buffer ? data_use(n, 0, 0, false) : refuse(ENOMEM);
	end = min_u64(move->offset + move->length, round_up(LOAD(n->size), PAGE));
	pthread_rwlock_unlock(&n->io);
	for (uint64_t at = move->offset; at < end && !err; at += DATA_SUM_STEP) {
		const uint64_t length = min_u64(DATA_SUM_STEP, end - at);

		pthread_rwlock_rdlock(&n->io);
		err = at + length <= n->spans.length ? data_read(n, buffer, length, at)
						     : refuse(EAGAIN);
		pthread_rwlock_unlock(&n->io);
		pthread_rwlock_rdlock(&to->io);
		err = err ?: data_use(to, 0, 0, false) ?: data_stream(to, buffer, length, at - move->offset);
		pthread_rwlock_unlock(&to->io);
	}
	free(buffer);
	return err;
}

/* Taking the turn fences this thread's copy, before the record that makes it the file's. */
static int swap(struct open_node *n, const struct move *move, famfs_id draft, uint64_t state)
{
	struct txn txn = { .records = 2 * LINE, .patience = move->minds_readers ? 0 : SECOND };
	const struct node *node;
	int err = txn_begin(n->fs, &txn);

	if (err)
		return err;
	node = catalog_find(txn.catalog, n->id);
	err = check_free_to_move(n, node, move) ?: state_of(node) != state ? refuse(EAGAIN) : 0;
	err = err ?: metadata_admit(&txn, 2 * LINE, true);
	err = txn_commit(&txn,
			 err
				 ?: txn_put(&txn, &(struct record){ .type = RECORD_SWAP,
								    .id = n->id,
								    .other = draft,
								    .offset = move->offset }));
	txn_end(&txn);
	return err;
}

int file_move(struct open_node *n, const struct move *move)
{
	struct famfs_change draft = { .kind = FAMFS_DRAFT,
				      .flags = FAMFS_NO_ZERO,
				      .size = move->length };
	uint64_t state = 0;
	int err = txn_retry(begin_move(n, move, &draft, &state));
	struct last_error result;

	if (!draft.file)
		return err;
	result = error_save(copy(n, draft.file->node, move)
				    ?: txn_retry(swap(n, move, draft.id, state)));
	famfs_file_close(draft.file);
	return result.err ? error_restore(&result) : 0;
}

static int plan_aligned(void *near, struct space *space, uint64_t length, extent_array *plan)
{
	const uint32_t usable = space->usable;
	struct famfs_extent found;

	space_use(space, usable & 1U << FAMFS_DEVICE_OF(*(const uint64_t *)near));
	found = space_find(space, FIT_ALIGNED, length, false);
	space_use(space, usable);
	if (!found.length)
		found = space_find(space, FIT_ALIGNED, length, false);
	return found.length ? extents_add(plan, found.offset, length) : refuse(ENOSPC);
}

int align_next_chunk(struct open_node *n, struct move *move)
{
	struct famfs *fs = n->fs;
	struct node *node;
	uint64_t near = 0;
	int err = fs_enter_node(fs, n->id, &node);

	if (err)
		return err;
	if (!find_unaligned(node, &move->offset))
		err = -ENODATA;
	else if (!move->sweeps && !space_largest(&fs->catalog->space, FIT_ALIGNED))
		err = refuse(ENOSPC);
	else if (!(err = check_free_to_move(n, node, move)))
		near = spans_find(&n->spans, move->offset, UINT64_MAX).offset;
	fs_leave(fs);
	move->length = CHUNK;
	move->plan = plan_aligned;
	move->context = &near;
	err = err ?: file_move(n, move);
	move->context = NULL;
	return err;
}

/* A file that grew from nothing begins in packed space. */
void align_chunks(struct open_node *n)
{
	struct move move = { 0 };

	for (uint32_t moved = 0; moved < ALIGN_MAX && LOAD(n->size) >= move.offset + CHUNK &&
				 !align_next_chunk(n, &move);
	     moved++)
		move.offset += CHUNK;
}
