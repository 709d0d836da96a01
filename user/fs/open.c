/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A handle's life: joining, the follower thread, and leaving. */
#include "file/file.h"

#define POLL_WATCHED (6 * MILLISECOND)
#define POLL_UNWATCHED (10 * MILLISECOND)
/* With no file open, once so many polls have found nothing. Lookups and opens catch up anyway. */
#define POLL_IDLE (25 * MILLISECOND)
#define IDLE_AFTER 100
/* The kernel drops its reference to a lent anchor a moment after the unmount. */
#define ANCHOR_WAIT (500 * MILLISECOND)
#define TIDY_PAUSE_MAX (10 * SECOND)

static void delete_handle(struct famfs *fs)
{
	/* The seat is not ours any more, or stays as it is for what has the anchor. */
	fs->hosts.owner = 0;
	if (fs->opened.buckets)
		opened_free(fs);
	free(fs->remembered);
	table_free(&fs->mappings);
	catalog_free(fs->catalog);
	log_free(&fs->log);
	array_free(&fs->frame);
	array_free(&fs->seats);
	array_free(&fs->filters);
	array_free(&fs->needs);
	victims_forget(fs);
	free(fs->hosts.pin_counts);
	pool_close(fs->volume.pool);
	members_close(fs->volume.members);
	free(fs);
}

int fs_new_without_hub(const char *path, const struct famfs_options *options, struct famfs **result)
{
	struct famfs *fs;
	struct pool *pool;
	int err = options->flags & ~(FAMFS_OBSERVE | FAMFS_MANUAL | FAMFS_NOCTO | FAMFS_KEEP_FORMAT)
			  ? refuse(EINVAL)
			  : check_reserved(options);

	err = err
		      ?: pool_open(path,
				   options->flags & FAMFS_OBSERVE ? POOL_READ
								  : POOL_WRITE_IF_ALLOWED,
				   &pool);
	if (err)
		return err;
	fs = calloc(1, sizeof(*fs));
	if (!fs) {
		pool_close(pool);
		return refuse(ENOMEM);
	}
	fs->volume.pool = pool;
	fs->reaping = fs->checkpointing = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
	fs->committing = fs->gathering = fs->sharing = fs->mutex = fs->follower_mutex =
		(pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	fs->follower_wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	fs->log = (struct log){ .hosts = &fs->hosts, .pulse = fs_pulse, .owner = fs };
	fs->turn.hosts = fs->ticket.hosts = &fs->hosts;
	fs->turn.pulses = fs->ticket.pulses = machine_random();
	fs->pins_all_for_good = fs->may_lag = options->flags & FAMFS_NOCTO;
	fs->is_manual = options->flags & FAMFS_MANUAL;
	fs->reclaim_at = RECLAIM_BATCH;
	err = volume_init(&fs->volume, pool) ?: opened_init(fs) ?: mappings_init(fs);
	if (!err) {
		err = hosts_init(&fs->hosts, &fs->volume, options->host);
		/* An observer can do without an identity. */
		err = pool_facts(pool)->writable ? err : 0;
	}
	if (err)
		delete_handle(fs);
	else
		*result = fs;
	return err;
}

int fs_new(const char *path, const struct famfs_options *options, struct famfs **result)
{
	struct famfs *fs;
	int err = fs_new_without_hub(path, options, &fs);

	if (err)
		return err;
	err = members_open(fs->volume.pool, &fs->volume.super, &fs->volume.members);
	err = members_check_named(fs->volume.members, err);
	if (!err && members_hub_is_leaving(fs->volume.members) &&
	    (err = fs_find_end(fs, &(struct log_end){ 0 })) == -EUCLEAN)
		err = 0;
	if (err)
		return fs_close_failing(fs, err);
	*result = fs;
	return 0;
}

static int join_present_table(struct famfs *fs)
{
	int err;

	while ((err = hosts_join(&fs->hosts) ?: STEP(fs_hold_hub(fs))) == HUB_MOVED) {
		/* If the copy has the seat, we reap it there. */
		hosts_abandon_seat(&fs->hosts);
		err = fs_find_end(fs, &(struct log_end){ 0 });
		if (err)
			break;
	}
	return err;
}

int fs_join(struct famfs *fs, const struct famfs_options *options)
{
	int err = is_format1(&fs->volume.super) ? fs_convert(fs) : 0;

	fs->adopting = options->adopt;
	err = err
		      ?: fs->adopting ? hosts_adopt(&fs->hosts, options->adopt)
				      : join_present_table(fs);
	err = err ?: hosts_beat(&fs->hosts);
	if (!err && fs->volume.super.inset)
		fs_finish_conversion(fs);
	/* The window is still empty, and widening it fences. */
	if (!err && fs->may_lag)
		pins_add_all(&fs->hosts);
	return err;
}

/* What an earlier boot of this host held, or a process that a neighbour reaped. */
static bool has_dead_neighbour(const struct famfs *fs)
{
	for (size_t i = 0; i < fs->catalog->owners.count; i++) {
		const uint64_t owner = fs->catalog->owners.at[i].owner;
		const uint64_t used = word_get(
			&fs->volume, slot_word(&fs->hosts, fs->hosts.slot, SLOT_SEATS_USED));

		if (owner_slot(owner) == fs->hosts.slot &&
		    (owner_seat(owner) >= min_u64(used, seat_count(&fs->volume.super)) ||
		     word_get(&fs->volume, seat_word(&fs->hosts, owner, SEAT_OWNER)) != owner))
			return true;
	}
	return false;
}

int fs_sweep(struct famfs *fs, int64_t patience)
{
	struct txn txn = { .sweep = true, .patience = patience };
	const int err = txn_begin(fs, &txn);

	if (!err)
		txn_end(&txn);
	return err;
}

/*
 * With the mutex. Commits shrink the log's space as they go, but after the last of many
 * removals none may come. What another host still pins can take long, so tries thin out.
 */
static bool is_time_to_tidy(struct famfs *fs)
{
	if (!metadata_could_shrink(fs)) {
		fs->tidy_pause = 0;
		return false;
	}
	if (fs->tidy_pause && machine_clock() < fs->tidy_at)
		return false;
	fs->tidy_pause = (int64_t)min_u64(2 * fs->tidy_pause ?: BEAT_PERIOD, TIDY_PAUSE_MAX);
	fs->tidy_at = machine_clock() + fs->tidy_pause;
	return true;
}

/* With the mutex. */
static int64_t time_to_next_poll(struct famfs *fs)
{
	if (fs->polled_to != fs->log.position || fs->opened.count || fs->may_lag)
		fs->idle_polls = 0;
	fs->polled_to = fs->log.position;
	return ++fs->idle_polls > IDLE_AFTER ? POLL_IDLE
	       : fs->watches		     ? POLL_WATCHED
					     : POLL_UNWATCHED;
}

static int poll_once(struct famfs *fs, int64_t *pause)
{
	const uint64_t beat = (uint64_t)LOAD(fs->hosts.last_beat);
	int err = fs_check(fs) ?: hosts_beat(&fs->hosts);
	bool pending, wanted, tidy;

	if (err == -ECHILD)
		return err;
	if (!err && fs_has_joined(fs))
		fs_mend_desk(fs);
	pthread_mutex_lock(&fs->mutex);
	err = fs_note(fs, err) ?: fs_follow(fs);
	if (!err)
		fs_settle(fs);
	/* Writing the window again mends it, if it was damaged. */
	if (!fs->failed && fs_has_joined(fs) && beat != (uint64_t)LOAD(fs->hosts.last_beat)) {
		hosts_set_window(&fs->hosts, fs->hosts.low, fs->hosts.high);
		pins_write(&fs->hosts);
	}
	watches_wake(fs, true);
	pending = fs->pending;
	wanted = !err && fs->catalog->wants;
	tidy = !err && is_time_to_tidy(fs);
	*pause = time_to_next_poll(fs);
	fs_leave(fs);
	if (err || !fs_has_joined(fs))
		return err;
	if (pending)
		opened_publish(fs, NULL, BRIEF);
	if (wanted)
		growers_make_way(fs);
	fs_reap(fs, false);
	if (LOAD(fs->sweep_owed) && !fs_sweep(fs, BRIEF))
		STORE(fs->sweep_owed, false);
	else if (tidy)
		fs_sweep(fs, BRIEF);
	return 0;
}

int famfs_poll(struct famfs *fs)
{
	return poll_once(fs, &(int64_t){ 0 });
}

static void *follow_in_background(void *argument)
{
	struct famfs *fs = argument;
	int64_t pause = POLL_WATCHED;
	bool stopping = false;

	pthread_setname_np(pthread_self(), "famfs-follow");
	while (!stopping) {
		struct timespec until;

		clock_gettime(CLOCK_MONOTONIC, &until);
		until.tv_nsec += pause;
		until.tv_sec += until.tv_nsec / SECOND;
		until.tv_nsec %= SECOND;
		pthread_mutex_lock(&fs->follower_mutex);
		if (!fs->stopping)
			pthread_cond_clockwait(&fs->follower_wake, &fs->follower_mutex,
					       CLOCK_MONOTONIC, &until);
		stopping = fs->stopping;
		pthread_mutex_unlock(&fs->follower_mutex);
		stopping = stopping || poll_once(fs, &pause) == -ENODEV;
	}
	return NULL;
}

static int start_follower(struct famfs *fs)
{
	sigset_t signals;
	int err;

	machine_block_signals(&signals);
	err = pthread_create(&fs->follower, NULL, follow_in_background, fs);
	machine_restore_signals(&signals);
	fs->has_follower = !err;
	return err ? fail(err, "can't start a thread: %s", strerror(err)) : 0;
}

int famfs_join(const char *path, const struct famfs_options *options, struct famfs **result)
{
	static const struct famfs_options defaults;
	struct famfs *fs;
	int err;

	options = options ?: &defaults;
	err = fs_new(path, options, &fs);
	if (err)
		return err;
	if (pool_facts(fs->volume.pool)->writable &&
	    !(options->flags & FAMFS_KEEP_FORMAT && is_format1(&fs->volume.super)))
		err = fs_join(fs, options);
	else if (options->adopt)
		err = fs_check_joined(fs);
	if (err)
		return fs_close_failing(fs, err);
	*result = fs;
	return 0;
}

int famfs_load(struct famfs *fs)
{
	int err = famfs_sync(fs);

	/* A turn decides the predecessor's last commit, before we go through its claims. */
	if (!err && fs->adopting)
		err = fs_sweep(fs, 0) ?: fs_write_back_for(fs, OWNER_SEAT_ID(fs->hosts.owner));
	if (!err && fs_has_joined(fs)) {
		fs->sweep_owed = has_dead_neighbour(fs);
		err = famfs_poll(fs);
	}
	return err || fs->is_manual ? err : start_follower(fs);
}

int famfs_open(const char *path, const struct famfs_options *options, struct famfs **result)
{
	struct famfs *fs;
	int err = famfs_join(path, options, &fs);

	if (err)
		return err;
	err = famfs_load(fs);
	if (err)
		return fs_close_failing(fs, err);
	*result = fs;
	return 0;
}

int fs_close_failing(struct famfs *fs, int err)
{
	const struct last_error saved = error_save(err);

	famfs_close(fs);
	return err ? error_restore(&saved) : 0;
}

void famfs_close(struct famfs *fs)
{
	if (!fs || pool_is_inherited(fs->volume.pool))
		return;
	if (fs->has_follower) {
		pthread_mutex_lock(&fs->follower_mutex);
		fs->stopping = true;
		pthread_cond_signal(&fs->follower_wake);
		pthread_mutex_unlock(&fs->follower_mutex);
		pthread_join(fs->follower, NULL);
	}
	/* Whatever has the anchor may still use the files that are about to be closed. */
	if (fs->anchor_lent && fs_has_joined(fs) && !fs->failed && !hosts_beat(&fs->hosts))
		pins_add_all(&fs->hosts);
	mappings_end(fs);
	while (fs->files)
		famfs_file_close(fs->files);
	/* Whatever has the anchor may still be where the watch says, so the window stays there. */
	fs->adopting |= fs->anchor_lent;
	while (fs->watches)
		famfs_watch_close(fs->watches);
	if (fs_has_joined(fs) && !fs->failed && !hosts_beat(&fs->hosts)) {
		if (fs->catalog && !fs->broken &&
		    ((fs->has_committed && (fs->catalog->nameless || fs->pending)) ||
		     metadata_could_shrink(fs)))
			fs_sweep(fs, BRIEF);
		if (members_hub_is_leaving(fs->volume.members))
			fs_find_end(fs, &(struct log_end){ 0 });
		if (!fs->failed && !hosts_check_standing(&fs->hosts)) {
			hosts_leave(&fs->hosts, fs->anchor_lent ? ANCHOR_WAIT : 0);
			fs_leave_hub(fs);
		}
	}
	delete_handle(fs);
}
