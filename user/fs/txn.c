/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Transactions. Records are applied to the catalog as they are made, so that each
 * change is checked against those before it; undoing them is a reload.
 */
#include "file/file.h"

#define USUAL_FRAME (8 * LINE)

famfs_id txn_new_id(struct txn *txn)
{
	/* A record that makes an id is a line or more, so this frame has that position. */
	return txn->stamp.position + txn->ids++;
}

int txn_put(void *context, const struct record *record)
{
	struct txn *txn = context;
	byte_array *frame = &txn->fs->frame;
	const size_t start = frame->count;

	/* By way of the bytes, so that nothing is committed that a reader would refuse. */
	return record_encode(record, frame)
		       ?: catalog_apply_all(txn->catalog, frame->at + start, frame->count - start,
					    &txn->stamp);
}

int txn_put_claim(struct txn *txn, famfs_id id, uint64_t owner, uint32_t bits)
{
	return txn_put(txn, &(struct record){
				    .type = RECORD_CLAIM, .id = id, .owner = owner, .bits = bits });
}

int txn_put_cut(struct txn *txn, famfs_id id, uint64_t offset, uint64_t born)
{
	return txn_put(txn, &(struct record){ .type = RECORD_CUT,
					      .id = id,
					      .other = txn_new_id(txn),
					      .offset = offset,
					      .born = born });
}

int txn_start(struct txn *txn, uint64_t bytes)
{
	struct famfs *fs = txn->fs;
	const struct generation *g = &fs->log.generation;
	int err = fs->broken;

	txn->catalog = fs->catalog;
	txn->metadata_size = metadata_size(fs);
	txn->stamp = (struct stamp){ .time = machine_time(), .own = true };
	if (!err &&
	    log_room(&fs->log) < min_u64(bytes + USUAL_FRAME, (g->end - g->log_start) * LINE / 2))
		err = metadata_checkpoint(txn, txn->metadata_size, 0);
	txn->stamp.position = fs->log.position;
	txn->ids = 0;
	watches_mark(fs);
	fs->frame.count = 0;
	return err ?: log_start_frame(&fs->frame);
}

static int write_frame(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	const uint64_t lines = frame_lines(fs->frame.count);

	if (lines * LINE <= min_u64(log_room(&fs->log), FRAME_MAX))
		return log_append(&fs->log, &fs->frame, txn->stamp.time, fs->hosts.slot);
	/* Too large for the log: a checkpoint, which holds it already, commits it. */
	return metadata_checkpoint(txn, min_u64(txn->metadata_size, metadata_size(fs)), lines);
}

int txn_commit(struct txn *txn, int err)
{
	struct famfs *fs = txn->fs;

	if (fs->frame.count <= sizeof(struct media_frame))
		return err;
	err = err ?: catalog_check_whole(txn->catalog) ?: write_frame(txn);
	fs->frame.count = 0;
	if (err) {
		const struct last_error saved = error_save(err);

		fs_roll_back(fs);
		txn->catalog = fs->catalog;
		error_restore(&saved);
	}
	fs->has_committed = true;
	if (!fs->broken)
		fs_settle(fs);
	return err;
}

/* The dead process may have left lines of a frame or checkpoint dirty, to land on a later one. */
static int clean_up_log(struct famfs *fs)
{
	struct pool *pool = fs->volume.pool;
	extent_array space = { 0 };
	int err;

	pthread_mutex_lock(&fs->mutex);
	err = fs_follow(fs);
	/* On a damaged log, the lock must still come free for the repair. */
	if (!err || err == -EUCLEAN)
		err = metadata_extents(fs, &space);
	fs_leave(fs);
	for (size_t i = 0; i < space.count; i++)
		pool_write_back(pool, space.at[i].offset, space.at[i].length);
	pool_persist(pool, 0, COPIES * SIDE_SIZE);
	array_free(&space);
	return err;
}

static int enter_host(struct famfs *fs, struct txn *txn, struct lock_wait *wait)
{
	int err;

	machine_block_signals(&txn->signals);
	if (!hosts_enter(&fs->hosts, wait)) {
		machine_restore_signals(&txn->signals);
		return -EAGAIN;
	}
	err = hosts_lock_was_abandoned(&fs->hosts) ? clean_up_log(fs) : 0;
	if (err) {
		hosts_exit(&fs->hosts);
		machine_restore_signals(&txn->signals);
	}
	return err;
}

static void exit_host(struct famfs *fs, const struct txn *txn)
{
	hosts_exit(&fs->hosts);
	machine_restore_signals(&txn->signals);
}

void fs_mend_lock(struct famfs *fs)
{
	struct lock_wait wait = { 0 };
	struct txn txn;

	if (!hosts_lock_was_abandoned(&fs->hosts) || pthread_mutex_trylock(&fs->committing))
		return;
	if (!enter_host(fs, &txn, &wait)) {
		if (hosts_lock_was_abandoned(&fs->hosts))
			hosts_unlock(&fs->hosts);
		exit_host(fs, &txn);
	}
	pthread_mutex_unlock(&fs->committing);
}

/* Nothing is held between tries, so every waiter on a dead host gives up in the same time. */
int txn_lock(struct famfs *fs, struct txn *txn, struct lock_wait *wait)
{
	int err = fs_check_joined(fs) ?: hosts_beat(&fs->hosts);

	txn->fs = fs;
	while (!err) {
		pthread_mutex_lock(&fs->committing);
		err = enter_host(fs, txn, wait);
		if (!err) {
			err = hosts_try_lock(&fs->hosts, wait);
			if (!err)
				break;
			exit_host(fs, txn);
		}
		pthread_mutex_unlock(&fs->committing);
		if (err == -EAGAIN)
			err = hosts_await_lock(&fs->hosts, wait);
	}
	if (err == -ECHILD)
		return err;
	pthread_mutex_lock(&fs->mutex);
	if (fs_note(fs, err))
		fs_leave(fs);
	else
		fs->appending = true;
	return err;
}

void txn_end(struct txn *txn)
{
	struct famfs *fs = txn->fs;

	/* Our window covers all that we have seen before the next holder can look at it. */
	pool_fence(fs->volume.pool);
	fs->appending = false;
	if (!fs->failed)
		hosts_unlock(&fs->hosts);
	fs_leave(fs);
	exit_host(fs, txn);
	pthread_mutex_unlock(&fs->committing);
}

/* Returns -EAGAIN if the space that the caller wants is worth waiting for. */
static int make_room(struct txn *txn, int64_t waited)
{
	struct famfs *fs = txn->fs;
	const struct catalog *catalog = fs->catalog;
	const uint64_t reclaim_at = fs->reclaim_at;
	uint64_t wanted = txn->space + metadata_shortfall(fs, txn->records);
	int err = 0;

	/* A large file is worth a look for aligned space, if that costs less than filling it. */
	if (txn->sweep || wanted > catalog->space.free || catalog->nameless >= fs->reclaim_at ||
	    (catalog->nameless_bytes >= CHUNK && txn->space >= CHUNK &&
	     catalog->nameless <= txn->space / PAGE))
		err = reclaim(txn);
	/* A sweep that came too early must not put off the look that a commit would take. */
	if (txn->sweep)
		fs->reclaim_at = min_u64(fs->reclaim_at, reclaim_at);
	wanted = txn->space + metadata_shortfall(fs, txn->records);
	/* With what was freed, the log may need less of its own space. */
	if (!err && wanted == txn->space && wanted > fs->catalog->space.free) {
		const uint64_t before = metadata_size(fs);

		err = metadata_fit(txn);
		if (!err && metadata_size(fs) < before)
			err = reclaim(txn);
	}
	if (!err && wanted > fs->catalog->space.free && !txn->patience) {
		if (fs->catalog->cached_bytes || txn->lazy_files != LAZY_NONE)
			err = reclaim_cached(txn, wanted);
		if (!err && wanted > fs->catalog->space.free &&
		    reclaim_is_worth_waiting(fs, waited))
			return -EAGAIN;
	}
	return err ?: metadata_fit(txn);
}

int txn_begin(struct famfs *fs, struct txn *txn)
{
	for (int64_t began = 0;;) {
		struct lock_wait wait = { .patience = txn->patience };
		int err = txn_lock(fs, txn, &wait);

		if (err)
			return err;
		err = fs_follow(fs);
		err = err ?: opened_commit(txn);
		if (!err && txn->reckon)
			txn->reckon(txn);
		err = err ?: make_room(txn, began ? machine_clock() - began : 0);
		err = err ?: txn_start(txn, txn->records);
		if (!err)
			return 0;
		watches_wake(fs, true);
		txn_end(txn);
		if (err != -EAGAIN)
			return err;
		fs_reap(fs, !began);
		began = began ?: machine_clock();
		machine_sleep(MILLISECOND);
	}
}
