/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Transactions. Records are applied to the catalog as they are made, so that each
 * change is checked against those before it; undoing them is a reload.
 */
#include "base/timing.h"
#include "file/file.h"

/* For another process of this host, which the others can't go round. */
#define GIVE_UP_AFTER (15 * SECOND)
/* For files in a full tree to be closed or published, so that they can be evicted. */
#define CROWD_WAIT (2 * SECOND)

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

	if (++txn->puts % 16 == 0)
		turn_pulse(&txn->fs->turn);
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

int txn_put_unlink(struct txn *txn, const struct node *entry)
{
	const struct node *alias = node_rare(entry, aliases);

	return txn_put(txn, &(struct record){ .type = alias ? RECORD_HAND_OVER : RECORD_UNLINK,
					      .id = entry->id,
					      .other = alias ? alias->id : 0 });
}

int txn_put_traits(struct txn *txn, famfs_id id, uint64_t reserve, uint32_t traits)
{
	return txn_put(txn,
		       &(struct record){
			       .type = RECORD_TRAITS, .id = id, .size = reserve, .bits = traits });
}

int txn_start(struct txn *txn, uint64_t bytes)
{
	struct famfs *fs = txn->fs;
	const int err = fs->broken || fs->turn.end.position > fs->log.position
				? TURN_LOST
				: turn_check(&fs->turn);

	txn->catalog = fs->catalog;
	txn->metadata_size = metadata_size(fs);
	txn->stamp =
		(struct stamp){ .position = fs->log.position, .time = machine_time(), .own = true };
	txn->ids = txn->puts = fs->frame.count = 0;
	watches_mark(fs);
	if (err)
		return err;
	if (fs->turn.end.position < fs->log.position)
		return turn_check_now(&fs->turn)
			       ?: fail(EUCLEAN,
				       "the log has lost a commit; run `famfs fsck --repair`");
	if (!log_is_short(fs, bytes))
		return 0;
	fs->log_wanted = bytes;
	return TURN_LOST;
}

static int check_patience(const struct txn *txn, int64_t began, int64_t stuck_since)
{
	if (txn->patience && began && machine_clock() - began > txn->patience)
		return fail(ETIMEDOUT, "other processes are committing");
	if (stuck_since && machine_clock() - stuck_since > GIVE_UP_AFTER)
		return fail(ETIMEDOUT, "another process on this host is in the middle of a commit, "
				       "and does not go on; is it stopped?");
	return 0;
}

static int write_frame(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	const uint64_t lines = frame_lines(fs->frame.count);
	int err;

	/* At worst each line has a header. */
	fs_cover(fs, fs->log.position + 3 * lines + 1);
	if (fs->frame.count <= FRAME_MAX && log_has_room_for(&fs->log, fs->frame.count)) {
		fs->blocked_since = 0;
		return log_append(&fs->log, &fs->turn, &fs->frame, txn->stamp.time);
	}
	/* Too large for the log: a checkpoint, which holds it already, commits it. */
	err = checkpoint_write(txn, min_u64(txn->metadata_size, metadata_size(fs)), lines);
	fs->blocked_since = err == -EAGAIN ? fs->blocked_since ?: machine_clock() : 0;
	if (err != -EAGAIN)
		return err;
	fs->log_wanted = fs->frame.count;
	machine_sleep(MILLISECOND);
	err = check_patience(txn, fs->blocked_since, fs->blocked_since);
	fs->blocked_since = err ? 0 : fs->blocked_since;
	return err ?: TURN_LOST;
}

int txn_commit(struct txn *txn, int err)
{
	struct famfs *fs = txn->fs;

	if (!fs->frame.count)
		return err;
	err = fs_note(fs, err ?: catalog_check_whole(txn->catalog) ?: write_frame(txn));
	fs->frame.count = 0;
	if (err) {
		const struct last_error saved = error_save(err);

		fs_roll_back(fs);
		txn->catalog = fs->catalog;
		error_restore(&saved);
	}
	fs->has_committed = true;
	txn->has_written |= !err;
	if (!fs->broken)
		fs_settle(fs);
	return err;
}

static void exit_host(struct famfs *fs, const struct txn *txn)
{
	pool_lock(fs->volume.pool, POOL_PROCESS, lock_key_commit(fs->hosts.slot), POOL_UNLOCKED);
	machine_restore_signals(&txn->signals);
}

/* -EBUSY if another process of this host is committing. */
static int try_turn(struct famfs *fs, struct txn *txn, const struct turn_wait *wait)
{
	int err = -EBUSY;

	machine_block_signals(&txn->signals);
	if (pool_lock(fs->volume.pool, POOL_PROCESS, lock_key_commit(fs->hosts.slot),
		      POOL_EXCLUSIVE))
		err = turn_take(&fs->turn, wait);
	if (!err && (log_end_hub(&fs->turn.end) || volume_hub_has_moved(&fs->volume))) {
		turn_end(&fs->turn);
		err = HUB_MOVED;
	}
	if (err)
		exit_host(fs, txn);
	return err;
}

int txn_lock(struct famfs *fs, struct txn *txn)
{
	struct turn_wait wait = { 0 };
	struct mark neighbour = { 0 };
	int err = fs_check_joined(fs) ?: hosts_beat(&fs->hosts);

	txn->fs = fs;
	txn->began = txn->began ?: machine_clock();
	for (bool is_due = true; !err;) {
		pthread_mutex_lock(&fs->committing);
		err = !is_due && turn_is_taken(&fs->turn, &wait) ? -EAGAIN
								 : try_turn(fs, txn, &wait);
		if (!err)
			break;
		pthread_mutex_unlock(&fs->committing);
		if (err != -EAGAIN && err != -EBUSY)
			break;
		mark_age(&neighbour, 0,
			 desk_get(&fs->volume, fs->hosts.slot, DESK_TURN, TURN_BALLOT),
			 machine_clock());
		neighbour.since = err == -EBUSY ? neighbour.since : 0;
		is_due = turn_pause(&wait);
		/* What is read while another host works need not be read in our own turn. */
		if (wait.rounds > 4 && !fs->turn.repairing && LOAD(fs->catalog))
			famfs_sync(fs);
		err = hosts_beat(&fs->hosts) ?: check_patience(txn, wait.began, neighbour.since);
	}
	if (err == -ECHILD)
		return err;
	pthread_mutex_lock(&fs->mutex);
	if (fs_note(fs, err))
		fs_leave(fs);
	else
		txn->has_turn = fs->appending = true;
	return err;
}

static void end_turn(struct txn *txn)
{
	struct famfs *fs = txn->fs;

	fs->appending = false;
	if (!fs->failed)
		turn_end(&fs->turn);
}

void txn_end(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	const bool had_turn = txn->has_turn;

	txn->has_turn = false;
	if (had_turn)
		end_turn(txn);
	if (txn->has_written)
		timing_add(&fs->commits, (uint64_t)(machine_clock() - txn->began));
	txn->has_written = false;
	fs_leave(fs);
	if (had_turn) {
		exit_host(fs, txn);
		pthread_mutex_unlock(&fs->committing);
	}
}

/* Signals stay blocked, as this host's other processes can't go round a checkpoint either. */
void txn_step_out(struct txn *txn)
{
	struct famfs *fs = txn->fs;

	end_turn(txn);
	pool_lock(fs->volume.pool, POOL_PROCESS, lock_key_commit(fs->hosts.slot), POOL_UNLOCKED);
}

int txn_step_in(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	const int64_t patience = txn->patience;
	const sigset_t signals = txn->signals;
	int err;

	txn->has_turn = false;
	fs_leave(fs);
	pthread_mutex_unlock(&fs->committing);
	/* Too much work has been done to give up for that. */
	txn->patience = 0;
	err = txn_lock(fs, txn);
	txn->patience = patience;
	txn->signals = signals;
	if (err) {
		machine_restore_signals(&signals);
		pthread_mutex_lock(&fs->mutex);
	}
	return err == HUB_MOVED ? TURN_LOST : err;
}

void fs_mend_desk(struct famfs *fs)
{
	struct pool *pool = fs->volume.pool;
	const uint64_t key = lock_key_checkpoint(fs->hosts.slot);
	struct txn txn;

	/* The desks of a pool that was formatted since the last heartbeat look unfinished too. */
	if ((!turn_is_unfinished(&fs->hosts) && !ticket_is_unfinished(&fs->hosts)) ||
	    volume_verify(&fs->volume))
		return;
	if (turn_is_unfinished(&fs->hosts) && !pthread_mutex_trylock(&fs->committing)) {
		if (!try_turn(fs, &txn, &(struct turn_wait){ 0 })) {
			turn_end(&fs->turn);
			exit_host(fs, &txn);
		}
		pthread_mutex_unlock(&fs->committing);
	}
	if (ticket_is_unfinished(&fs->hosts) && !pthread_mutex_trylock(&fs->checkpointing)) {
		if (pool_lock(pool, POOL_PROCESS, key, POOL_EXCLUSIVE)) {
			ticket_clean_up(&fs->ticket);
			pool_lock(pool, POOL_PROCESS, key, POOL_UNLOCKED);
		}
		pthread_mutex_unlock(&fs->checkpointing);
	}
}

/* Returns -EAGAIN if the space that the caller wants is worth waiting for. */
static int make_room(struct txn *txn, int64_t waited)
{
	struct famfs *fs = txn->fs;
	const struct catalog *catalog = fs->catalog;
	const uint64_t reclaim_at = fs->reclaim_at;
	uint64_t wanted = txn->space + metadata_shortfall(fs, txn->records);
	int err = quota_make_room(txn);

	if (err)
		return err;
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
		err = pool_make_room(txn, wanted);
		if (!err && wanted > fs->catalog->space.free &&
		    reclaim_is_worth_waiting(fs, waited))
			return -EAGAIN;
	}
	if (!err && txn->is_crowded && waited < CROWD_WAIT)
		return -EAGAIN;
	return err ?: metadata_fit(txn) ?: txn->wants_uses ? uses_make_table(txn) : 0;
}

int txn_begin(struct famfs *fs, struct txn *txn)
{
	for (int64_t began = 0, log_began = 0;;) {
		int err = txn_lock(fs, txn), log_err;

		if (err == HUB_MOVED && !(err = fs_find_end(fs, &(struct log_end){ 0 })))
			continue;
		if (err)
			return err;
		err = log_err = fs_follow(fs) ?: checkpoint_if_due(txn);
		err = err ?: opened_commit(txn);
		if (!err)
			fs_choose_devices(fs);
		txn->catalog = fs->catalog;
		fs->needs.count = fs->spared.count = 0;
		txn->is_crowded = false;
		if (!err && txn->reckon)
			txn->reckon(txn);
		err = err ?: make_room(txn, began ? machine_clock() - began : 0);
		err = err ?: txn_start(txn, txn->records);
		if (!err)
			return 0;
		watches_wake(fs, true);
		txn_end(txn);
		if (log_err == -EAGAIN) {
			const int64_t worked_at = LOAD(fs->holder_worked_at);

			log_began = log_began ?: machine_clock();
			machine_sleep(100 * MICROSECOND);
			err = check_patience(txn, log_began,
					     worked_at > log_began ? worked_at : log_began)
				      ?: TURN_LOST;
		}
		if (err == TURN_LOST)
			continue;
		if (err != -EAGAIN)
			return err;
		fs_reap(fs, !began);
		began = began ?: machine_clock();
		machine_sleep(MILLISECOND);
	}
}
