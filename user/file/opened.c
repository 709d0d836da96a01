/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Keeping open nodes and the log in step: copies of its state, and our claims in it. */
#include "file/file.h"

static uint64_t hash_opened(const struct link *link)
{
	return mix64(container_of(link, struct open_node, link)->id);
}

int opened_init(struct famfs *fs)
{
	return table_init(&fs->opened, hash_opened);
}

struct open_node *opened_find(const struct famfs *fs, famfs_id id)
{
	for (struct link *at = table_chain(&fs->opened, mix64(id)); at; at = at->next)
		if (container_of(at, struct open_node, link)->id == id)
			return container_of(at, struct open_node, link);
	return NULL;
}

static void delete_node(struct open_node *n)
{
	struct open_node **at = &n->fs->stale;

	while (n->is_stale && *at != n)
		at = &(*at)->next_stale;
	if (n->is_stale)
		*at = n->next_stale;
	freshness_remember(n);
	table_remove(&n->fs->opened, &n->link);
	pins_remove(&n->fs->hosts, n->id);
	spans_free(&n->spans);
	array_free(&n->pieces);
	array_free(&n->closed);
	free(n->chunks.state);
	free(n->present);
	free(n->sums);
	free(n);
}

void opened_free(struct famfs *fs)
{
	for (struct link *at = table_next(&fs->opened, NULL), *next; at; at = next) {
		next = table_next(&fs->opened, at);
		delete_node(container_of(at, struct open_node, link));
	}
	table_free(&fs->opened);
}

void opened_mark_stale(struct open_node *n)
{
	if (n->is_stale)
		return;
	n->is_stale = true;
	n->next_stale = n->fs->stale;
	n->fs->stale = n;
}

void opened_mark_all_stale(struct famfs *fs)
{
	for (struct link *at = NULL; (at = table_next(&fs->opened, at));)
		opened_mark_stale(container_of(at, struct open_node, link));
}

int opened_get(struct famfs *fs, const struct node *node, struct open_node **result)
{
	struct open_node *n = opened_find(fs, node->id);

	if (!n) {
		n = malloc(sizeof(*n));
		if (!n)
			return refuse(ENOMEM);
		*n = (struct open_node){
			.fs = fs,
			.id = node->id,
			.type = node->mode & S_IFMT,
			.cached = node->flags & IS_CACHED,
			.size = node->size,
			.flushed_size = node->size,
			.change = PTHREAD_MUTEX_INITIALIZER,
			.use = PTHREAD_MUTEX_INITIALIZER,
			/* Or a stream of readers could keep the follower out for ever. */
			.io = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
		};
		table_insert(&fs->opened, &n->link);
		STEP(pins_add(&fs->hosts, n->id));
		opened_mark_stale(n);
	}
	n->users++;
	*result = n;
	return 0;
}

void opened_put(struct open_node *n)
{
	const struct node *node;

	/* It has been in use all this time. */
	if (!--n->users && n->used_at && n->used_at != n->fs->log.position &&
	    (node = catalog_find(n->fs->catalog, n->id)))
		uses_note(n->fs, node);
	if (!opened_review(n) && !n->users && !n->is_pending)
		delete_node(n);
}

void opened_pin(struct open_node *n)
{
	if (n->pins++)
		return;
	/* A dead server's users may still be in what the file has lost since. */
	n->pinned_at = n->fs->adopting ? 0 : n->fs->log.position;
	n->has_lost = n->fs->adopting;
}

/*
 * Expires the chunks that the node has elsewhere than the copy does, and says if there are any.
 * `lost_from` gets the first position whose space has gone, if any has.
 */
static bool expire_moved(struct open_node *n, const struct node *node, uint64_t *lost_from)
{
	const struct famfs_extent *now = node_extents(node), *end = now + node->extent_count;
	const struct span *old = n->spans.list.at;
	bool moved = false;

	for (uint64_t at = 0, start = 0, stop; at < n->spans.length; at = stop) {
		const uint64_t was = old->offset ? old->offset + (at - old->start) : 0;
		const uint64_t is = now < end && now->offset ? now->offset + (at - start) : 0;

		stop = min_u64(old->start + old->length,
			       now < end ? start + now->length : UINT64_MAX);
		if (was != is) {
			moved = true;
			*lost_from = was ? min_u64(*lost_from, at) : *lost_from;
			if (now < end)
				famfs_chunks_expire_range(&n->chunks, at, stop - at);
		}
		old += stop == old->start + old->length;
		if (now < end && stop == start + now->length)
			start += now++->length;
	}
	return moved;
}

static int copy_extents(struct open_node *n, const struct node *node)
{
	const uint64_t length = node_length(node), chunks = famfs_chunks_for(length);
	uint64_t lost_from = UINT64_MAX;

	if (!expire_moved(n, node, &lost_from) && length == n->spans.length)
		return 0;
	/* Before our window lets go of the space that the file lost (guarantee 4). */
	if (lost_from != UINT64_MAX)
		data_write_back(n);
	n->has_lost |= lost_from < LOAD(n->size);
	if (n->pins && lost_from < LOAD(n->size))
		STORE(n->has_moved, true);
	if (chunks > n->chunks.count) {
		uint8_t *state = realloc(n->chunks.state, chunks);

		if (!state)
			return -ENOMEM;
		memset(state + n->chunks.count, 0, chunks - n->chunks.count);
		n->chunks = (struct famfs_chunks){ state, chunks };
	}
	n->epoch++;
	return spans_set(&n->spans, node_extents(node), node->extent_count, length);
}

static int copy_presence(struct open_node *n, const struct node *node, bool whole)
{
	const uint8_t *bits = node_is_partial(node) ? node->extra->present : NULL;
	const uint64_t bytes = pages_for(node->size) / 8 + 1;
	uint64_t from = n->filled_from / PAGE / 8, to = n->filled_to / PAGE / 8 + 1;

	/* A line of an absent page may have been prefetched since its chunk was invalidated. */
	if (n->filled_to)
		famfs_chunks_expire_range(&n->chunks, n->filled_from,
					  n->filled_to - n->filled_from);
	n->filled_from = n->filled_to = 0;
	n->partial = node_is_partial(node);
	if (!bits) {
		free(n->present);
		n->present = NULL;
		return 0;
	}
	if (whole || !n->present) {
		from = 0;
		to = bytes;
	}
	if (!n->present && !(n->present = malloc(bytes)))
		return -ENOMEM;
	memcpy(n->present + from, bits + from, to - from);
	return 0;
}

static int refresh(struct open_node *n)
{
	const struct node *node = catalog_find(n->fs->catalog, n->id);
	const bool is_first = !n->chunks.count;
	bool is_new;
	int err;

	/* Only an observer's files go while they are open, or those that a repair gave up. */
	if (!node || (node->flags & IS_PIECE)) {
		data_write_back(n);
		n->epoch++;
		return -ESTALE;
	}
	is_new = node->seen != n->seen;
	if (is_new) {
		freshness_expire(n, node);
		n->epoch++;
	}
	err = copy_extents(n, node);
	if (!err && n->cached)
		err = copy_presence(n, node, is_new);
	if (err)
		return err;
	n->seen = node->seen;
	n->sparse = node->flags & IS_SPARSE;
	n->reserve = node_kept_length(node, 0);
	if (!(node_claim(node, n->fs->hosts.owner) & CLAIM_GROW))
		STORE(n->size, n->flushed_size = node->size);
	STORE(n->room, min_u64(n->room, n->spans.length));
	if (is_first)
		freshness_recall(n);
	return 0;
}

void opened_refresh(struct famfs *fs)
{
	for (struct open_node **at = &fs->stale, *n; (n = *at);) {
		pthread_rwlock_wrlock(&n->io);
		n->error = refresh(n);
		n->is_stale = n->error == -ENOMEM;
		pthread_rwlock_unlock(&n->io);
		if (n->is_stale)
			at = &n->next_stale;
		else
			*at = n->next_stale;
	}
}

uint32_t opened_claim(const struct open_node *n, const struct node *node)
{
	/* An open cached file is held too, so that a full pool does not drop it. */
	const struct claim *claim = node_find_claim(node, n->fs->hosts.owner);
	const bool holds =
		n->users && (!node_is_named(node) || n->cached || (claim && claim->locks.count));

	return (holds ? CLAIM_HOLD : 0) | (n->writers ? CLAIM_WRITE : 0) |
	       (n->growing ? CLAIM_GROW : 0) | (n->wanting ? CLAIM_WANT : 0) |
	       (n->fillers ? CLAIM_FILL : 0) | (n->shared_locks ? CLAIM_SHARED : 0) |
	       (n->exclusive_locks ? CLAIM_EXCLUSIVE : 0) |
	       (node_claim(node, n->fs->hosts.owner) & (n->fs->adopting ? CLAIM_ALL : CLAIM_MARK));
}

/* The next of the node's pieces from `*i` on whose claim is not as it should be. */
static const struct node *next_lagging_piece(const struct open_node *n, size_t *i)
{
	while (*i < n->pieces.count) {
		const struct node *piece = catalog_find(n->fs->catalog, n->pieces.at[(*i)++]);

		if (piece && !node_claim(piece, n->fs->hosts.owner) != !n->pins)
			return piece;
	}
	return NULL;
}

/* A holder that has closed and still has a range; or 0. */
static uint64_t lagging_holder(const struct open_node *n, const struct node *node)
{
	const struct claim *own =
		n->closed.count ? node_find_claim(node, n->fs->hosts.owner) : NULL;

	for (size_t i = 0; own && i < own->locks.count * n->closed.count; i++)
		if (own->locks.at[i / n->closed.count].holder == n->closed.at[i % n->closed.count])
			return n->closed.at[i % n->closed.count];
	return 0;
}

static bool log_lags(const struct open_node *n)
{
	const struct famfs *fs = n->fs;
	const struct node *node = catalog_find(fs->catalog, n->id);
	size_t i = 0;
	uint32_t has, wants;

	/* An id from a transaction that was lost may become another host's. */
	if (!fs_has_joined(fs) || (fs->catalog->doubted_from && n->id >= fs->catalog->doubted_from))
		return false;
	if (!node)
		return next_lagging_piece(n, &i);
	has = node_claim(node, fs->hosts.owner);
	wants = opened_claim(n, node);
	/* Any claim holds. */
	return n->unpublished || !has != !wants || ((has ^ wants) & ~CLAIM_HOLD) ||
	       lagging_holder(n, node) || next_lagging_piece(n, &i);
}

bool opened_review(struct open_node *n)
{
	if (!log_lags(n))
		return false;
	if (!n->is_pending) {
		n->is_pending = true;
		n->next_pending = n->fs->pending;
		n->fs->pending = n;
	}
	return true;
}

bool opened_lacks_hold(struct famfs *fs, const struct node *removed)
{
	const bool is_piece = removed->flags & IS_PIECE;
	struct open_node *n = opened_find(fs, is_piece ? removed->extra->cut_from : removed->id);
	bool listed = false;

	if (!n || !(is_piece ? n->pins : n->users))
		return false;
	/* Excess room, which each close of an appended file gives back, was in no mapping. */
	if (is_piece && removed->died >= n->pinned_at && !n->has_lost && !n->is_stale)
		return false;
	for (size_t i = n->pieces.count; is_piece && !listed && i--;)
		listed = n->pieces.at[i] == removed->id;
	if (is_piece && !listed && array_push(&n->pieces, removed->id))
		return true;
	opened_review(n);
	return !node_claim(removed, fs->hosts.owner);
}

static int put_state(struct txn *txn, const struct open_node *n, const struct node *node)
{
	const uint64_t owner = txn->fs->hosts.owner;
	const uint32_t has = node_claim(node, owner), wants = opened_claim(n, node);
	const uint64_t size = has & CLAIM_GROW ? n->flushed_size : node->size;
	const bool says_where = size > CHUNK && n->flushed_chunks && ~n->flushed_chunks;
	int err = 0;

	if (n->unpublished)
		err = txn_put(txn,
			      &(struct record){
				      .type = RECORD_CONTENT,
				      .id = n->id,
				      .size = size,
				      .mtime = n->flushed_mtime == SAME_MTIME ? node->mtime
									      : n->flushed_mtime,
				      .tail = &n->flushed_chunks,
				      .tail_length = says_where ? sizeof(n->flushed_chunks) : 0 });
	/*
	 * Only we have seen the excess. The file keeps it for a grower that is waiting, or with no
	 * room to record the cut.
	 */
	if (!err && (has & ~wants & CLAIM_GROW) &&
	    node_length(node) > node_kept_length(node, size) &&
	    !node_other_claim(node, owner, CLAIM_WANT) && !metadata_admit(txn, 2 * LINE, true))
		err = txn_put_cut(txn, n->id, node_kept_length(node, size), n->growing_since);
	if (!err && has != wants && (has || !metadata_admit(txn, sizeof(struct media_claim), true)))
		err = txn_put_claim(txn, n->id, owner, wants);
	return err;
}

static int put_pending(struct txn *txn, const struct open_node *n)
{
	const struct node *node = catalog_find(txn->catalog, n->id), *piece;
	struct record unlock = {
		.type = RECORD_LOCK, .id = n->id, .owner = txn->fs->hosts.owner, .last = INT64_MAX
	};
	int err = node ? put_state(txn, n, node) : 0;

	while (!err && node && (unlock.holder = lagging_holder(n, node)))
		err = txn_put(txn, &unlock);
	for (size_t i = 0; !err && (piece = next_lagging_piece(n, &i));)
		if (!n->pins || !metadata_admit(txn, sizeof(struct media_claim), true))
			err = txn_put_claim(txn, piece->id, txn->fs->hosts.owner,
					    n->pins ? CLAIM_HOLD : 0);
	return err;
}

/* Returns how many are left. */
static size_t prune_pending(struct famfs *fs)
{
	size_t left = 0;

	for (struct open_node **at = &fs->pending, *n; (n = *at);) {
		if (log_lags(n)) {
			at = &n->next_pending;
			left++;
			continue;
		}
		*at = n->next_pending;
		n->is_pending = false;
		n->closed.count = 0;
		if (!n->pins)
			n->pieces.count = 0;
		if (!n->users)
			delete_node(n);
	}
	return left;
}

int opened_commit(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	const size_t count = prune_pending(fs);
	struct open_node *first;
	int err;

	if (!count)
		return 0;
	err = txn_start(txn, count * 2 * LINE);
	/* The commit may queue more, in front. */
	first = fs->pending;
	for (const struct open_node *n = first; n && !err; n = n->next_pending)
		err = put_pending(txn, n);
	err = txn_commit(txn, err);
	for (struct open_node *n = first; n && !err; n = n->next_pending) {
		n->unpublished = false;
		n->flushed_chunks = 0;
	}
	if (!err)
		prune_pending(fs);
	return err;
}

static int publish(struct famfs *fs, struct open_node *n, int64_t patience)
{
	struct txn txn = { .patience = patience };
	int err = fs_enter(fs);
	bool lags;

	if (err)
		return err;
	lags = n ? opened_review(n) : prune_pending(fs);
	fs_leave(fs);
	err = lags ? txn_begin(fs, &txn) : 0;
	if (err || !lags)
		return err;
	/* Again, for holds on what the first commit cut off, and after the metadata has grown. */
	err = opened_commit(&txn);
	if (!err && n && log_lags(n))
		err = refuse(ENOSPC);
	txn_end(&txn);
	return err;
}

int opened_publish(struct famfs *fs, struct open_node *n, int64_t patience)
{
	return txn_retry(publish(fs, n, patience));
}
