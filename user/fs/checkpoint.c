/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* When a handle writes a checkpoint, and the locks around that. */
#include "fs/fs.h"

#define USUAL_FRAME (8 * LINE)
#define SHRINK_PAUSE SECOND
#define MIRROR_PAUSE (10 * SECOND)

static uint64_t log_length(const struct famfs *fs)
{
	return (fs->log.generation.end - fs->log.generation.log_start) * LINE;
}

/* A log that holds only its own switch has all the room that a checkpoint can give. */
static bool has_less_room(const struct famfs *fs, uint64_t bytes)
{
	return log_room(&fs->log) < bytes && fs->log.position > fs->log.generation.log_start + 1;
}

bool log_is_short(const struct famfs *fs, uint64_t bytes)
{
	return has_less_room(fs, min_u64(bytes + bytes / 8 + USUAL_FRAME, log_length(fs) / 2));
}

static bool lock_ticket(struct famfs *fs)
{
	if (pthread_mutex_trylock(&fs->checkpointing))
		return false;
	if (pool_lock(fs->volume.pool, POOL_PROCESS, lock_key_checkpoint(fs->hosts.slot),
		      POOL_EXCLUSIVE))
		return true;
	pthread_mutex_unlock(&fs->checkpointing);
	return false;
}

static void unlock_ticket(struct famfs *fs)
{
	if (!fs->failed)
		ticket_end(&fs->ticket);
	pool_lock(fs->volume.pool, POOL_PROCESS, lock_key_checkpoint(fs->hosts.slot),
		  POOL_UNLOCKED);
	pthread_mutex_unlock(&fs->checkpointing);
}

static bool someone_is_at_it(struct famfs *fs)
{
	bool is_taken;

	if (pthread_mutex_trylock(&fs->checkpointing))
		return true;
	is_taken = ticket_is_taken(&fs->ticket);
	pthread_mutex_unlock(&fs->checkpointing);
	if (is_taken)
		STORE(fs->holder_worked_at, machine_clock());
	return is_taken;
}

static int write_records(struct famfs *fs, struct checkpoint *checkpoint)
{
	return catalog_snapshot(fs->catalog, checkpoint_add, checkpoint)
		       ?: checkpoint_close(checkpoint);
}

/* The catalog has its changes already, so it must not load them. */
static int write_in_turn(struct famfs *fs, struct checkpoint *checkpoint)
{
	const struct generation old = fs->log.generation;
	const int err = write_records(fs, checkpoint) ?: checkpoint_switch(checkpoint, &fs->turn);

	if (err)
		return err;
	fs->log.generation = checkpoint->generation;
	checkpoint->generation = old;
	fs->log.position = fs->log.generation.log_start;
	fs->log.begun.length = 0;
	return 0;
}

static int write_beside_others(struct txn *txn, struct checkpoint *checkpoint)
{
	struct last_error written;

	txn_step_out(txn);
	written = error_save(write_records(txn->fs, checkpoint));
	return txn_step_in(txn)
		       ?: written.err ? error_restore(&written)
				      : checkpoint_switch(checkpoint, &txn->fs->turn);
}

int checkpoint_write(struct txn *txn, uint64_t size, uint64_t skipped)
{
	struct famfs *fs = txn->fs;
	/* Only committed space. */
	const uint64_t limit =
		min_u64(metadata_size(fs), skipped ? txn->metadata_size : UINT64_MAX);
	struct checkpoint checkpoint = { 0 };
	extent_array avoid = { 0 };
	pair_array pairs = { 0 };
	int err;

	if (!skipped && fs->turn.end.position != fs->log.position)
		return TURN_LOST;
	if (!lock_ticket(fs))
		return -EAGAIN;
	err = ticket_take(&fs->ticket, &fs->turn, &avoid)
		      ?: layout_generation(fs, size ?: limit, limit, &avoid, &pairs);
	err = err ?: checkpoint_begin(&checkpoint, &fs->log, &fs->ticket, &pairs, skipped);
	if (!err)
		err = skipped ? write_in_turn(fs, &checkpoint)
			      : write_beside_others(txn, &checkpoint);
	unlock_ticket(fs);
	checkpoint_free(&checkpoint);
	array_free(&avoid);
	array_free(&pairs);
	txn->checkpoints++;
	return err || skipped ? err : fs_follow(fs);
}

int checkpoint_overtake(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	extent_array reach = { 0 };
	int err;

	if (!lock_ticket(fs))
		return fail(EAGAIN, "another process on this host is writing a checkpoint");
	err = ticket_take(&fs->ticket, &fs->turn, &reach);
	unlock_ticket(fs);
	array_free(&reach);
	return err;
}

/* As after it was out of reach. What it has would pass for the whole log, if the hub were lost. */
static bool mirror_is_idle(const struct famfs *fs)
{
	const struct node *mirror = fs->catalog->mirror;
	const uint32_t device =
		mirror->extent_count ? FAMFS_DEVICE_OF(node_extents(mirror)->offset) : 0;

	return mirror->extent_count && fs->catalog->space.usable >> device & 1 &&
	       FAMFS_DEVICE_OF(generation_pair(&fs->log.generation, 0).offset[1]) != device &&
	       node_length(mirror) == mirror_size(fs, metadata_size(fs)) &&
	       machine_clock() >= fs->mirror_at;
}

/* From when a quarter of the log is left, so that others have room to go on meanwhile. */
int checkpoint_if_due(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	const bool is_short = log_is_short(fs, max_u64(txn->records, fs->log_wanted));
	int err;

	fs->log_wanted = is_short ? fs->log_wanted : 0;
	if (!txn->checkpoints && mirror_is_idle(fs))
		fs->mirror_at = machine_clock() + MIRROR_PAUSE;
	else if (!is_short && (txn->checkpoints || !has_less_room(fs, log_length(fs) / 4)))
		return 0;
	err = someone_is_at_it(fs) ? -EAGAIN : checkpoint_write(txn, 0, 0);
	if (is_short || !txn->has_turn || (err != -EAGAIN && err != -ENOSPC))
		return err;
	return err == -ENOSPC ? fs_follow(fs) : 0;
}

static int put_cuts(struct txn *txn, uint64_t size)
{
	const struct famfs *fs = txn->fs;
	const uint64_t mirror = mirror_size(fs, size);
	const int err = mirror < node_length(txn->catalog->mirror)
				? txn_put_cut(txn, MIRROR_ID, mirror, NEVER)
				: 0;

	return err
		       ?: size < metadata_size(fs)
			  ? txn_put_cut(txn, METADATA_ID,
					size - super_first_size(&fs->volume.super), NEVER)
			  : 0;
}

/* With the ticket, so that nobody else begins to write what is about to go. */
static int cut_metadata(struct txn *txn, uint64_t size)
{
	struct famfs *fs = txn->fs;
	extent_array avoid = { 0 };
	bool is_reached = true;
	int err = txn_start(txn, 2 * LINE);

	if (err || !lock_ticket(fs))
		return err;
	err = ticket_take(&fs->ticket, &fs->turn, &avoid)
		      ?: layout_reaches_past(fs, size, &avoid, &is_reached);
	/* A commit that needed a checkpoint would find the ticket taken. */
	if (!err && !is_reached && log_has_room_for(&fs->log, 2 * LINE))
		err = txn_commit(txn, put_cuts(txn, size));
	else if (!err)
		fs->shrink_at = machine_clock() + SHRINK_PAUSE;
	unlock_ticket(fs);
	array_free(&avoid);
	return err;
}

/* The first smaller generation may have to lie past `size`. The second then has room within. */
int checkpoint_shrink(struct txn *txn, uint64_t size)
{
	struct famfs *fs = txn->fs;
	extent_array present = { 0 };
	bool is_past;
	int err;

	if (machine_clock() < fs->shrink_at || someone_is_at_it(fs))
		return 0;
	err = layout_reaches_past(fs, size, &present, &is_past);
	array_free(&present);
	if (err)
		return err;
	if (!is_past && COPIES * fs->log.generation.copy[0].length <= size / 2)
		return cut_metadata(txn, size);
	err = txn->checkpoints > 2 ? -ENOSPC : checkpoint_write(txn, size, 0);
	if (err == -ENOSPC || err == -EAGAIN)
		fs->shrink_at = machine_clock() + SHRINK_PAUSE;
	/* Others may have committed meanwhile, so the size must be chosen again. */
	return !err || err == -ENOSPC || err == -EAGAIN ? TURN_LOST : err;
}
