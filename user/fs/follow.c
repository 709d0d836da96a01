/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Keeping the catalog up with the log, and telling other hosts how far it has come. */
#include <stdio.h>

#include "file/file.h"

#define FIRST_MARGIN 16
#define WRITER_MARGIN 1024
#define RELOAD_PAUSE (500 * MILLISECOND)
#define RELOAD_TRIES 64

int fs_check(const struct famfs *fs)
{
	if (pool_is_inherited(fs->volume.pool))
		return fail(ECHILD, "the pool was opened before fork(); open it again");
	return LOAD(fs->failed) ? fail(-fs->failed, "%s", fs->trouble) : 0;
}

int fs_check_joined(const struct famfs *fs)
{
	return fs_has_joined(fs) ? fs_check(fs)
				 : fail(EROFS, "this needs write access to the pool");
}

int fs_note(struct famfs *fs, int err)
{
	if (err == -ENODEV && !fs->failed) {
		snprintf(fs->trouble, sizeof(fs->trouble), "%s", famfs_strerror(err));
		STORE(fs->failed, err);
		/* So that closing a file stores nothing: the filter may be another host's now. */
		fs->hosts.pins_all = true;
		watches_wake(fs, true);
	}
	return err;
}

static int break_catalog(struct famfs *fs, int err)
{
	if (fs_note(fs, err) == -ENODEV || fs->failed)
		return err;
	if (err == -EUCLEAN)
		explain(EUCLEAN, "%s; run `famfs fsck --repair`", famfs_strerror(err));
	snprintf(fs->trouble, sizeof(fs->trouble), "%s", famfs_strerror(err));
	fs->broken = err;
	fs->broken_at = machine_clock();
	return err;
}

static void fs_observe(void *context, const struct catalog_event *event)
{
	struct famfs *fs = context;
	struct open_node *n =
		event->what & ~OF_WRITERS || !event->what ? opened_find(fs, event->node->id) : NULL;

	fs->devices_changed |= event->what & FAMFS_OF_DEVICES;
	if (n && event->kind == FAMFS_FILLED) {
		n->filled_from =
			n->filled_to ? min_u64(n->filled_from, event->offset) : event->offset;
		n->filled_to = max_u64(n->filled_to, event->offset + event->length);
	}
	if (event->chunks)
		freshness_observe(fs, n, event);
	if (n)
		opened_mark_stale(n);
	if (fs->watches && event->kind != EVENT_GONE)
		watches_add(fs, event);
}

int fs_apply_frame(void *context, const struct media_frame *header, const uint8_t *records,
		   size_t length)
{
	const struct stamp stamp = { .position = header->position,
				     .time = header->time,
				     .in_checkpoint = header->flags & FRAME_CHECKPOINT };

	return catalog_apply_all(context, records, length, &stamp);
}

/* With no `end`, goes back to where the log stands, and tells nobody. */
static int reload(struct famfs *fs, const struct log_end *end)
{
	const struct generation *g = &fs->log.generation;
	struct generation found;
	struct catalog *fresh;
	int err = end ? log_find_generation(&fs->volume, end, &found) : 0;

	if (!err && end) {
		generation_free(&fs->log.generation);
		fs->log.generation = found;
	}
	err = err ?: catalog_new(&fs->volume.super, &fresh);
	if (err)
		return err;
	fresh->understood = fs->hosts.features;
	/* A node takes about two lines of a checkpoint. Growing into that would visit each again.
	 */
	table_expect(&fresh->by_id, min_u64(g->log_line / 2, FAMFS_FILES_MAX / 4));
	err = log_load(&fs->log, end ? end->position : fs->log.position, fs_apply_frame, fresh)
		      ?: catalog_check_whole(fresh);
	if (err) {
		catalog_free(fresh);
		return err;
	}
	fresh->context = fs;
	fresh->observe = end ? fs_observe : NULL;
	if (fs->catalog)
		catalog_compare(fs->catalog, fresh);
	fresh->observe = fs_observe;
	catalog_free(fs->catalog);
	STORE(fs->catalog, fresh);
	fs->broken = 0;
	fs->devices_changed = true;
	fs_choose_devices(fs);
	opened_mark_all_stale(fs);
	return 0;
}

void fs_roll_back(struct famfs *fs)
{
	const uint64_t position = fs->log.position;

	if (!reload(fs, NULL)) {
		watches_undo(fs);
		return;
	}
	/* As after a long stall, that state is gone. The next call loads the present one. */
	fs->catalog->doubted_from = position;
	watches_disown(fs, position);
	fs->broken = -ESTALE;
}

static int advance(struct famfs *fs, const struct log_end *end)
{
	/*
	 * A writer on this host may not have written it back yet, and what we see, others must.
	 * The fence is the one that comes before the frames are read.
	 */
	if (!is_format1(&fs->volume.super) && !fs->appending)
		desk_write_back(&fs->volume, end->slot, DESK_TURN);
	if (fs->catalog && !fs->broken &&
	    !log_follow(&fs->log, end->position, fs_apply_frame, fs->catalog) &&
	    !catalog_check_whole(fs->catalog))
		return 0;
	/* Whatever the cause, a log that was left behind or a bad frame, a checkpoint may cure it.
	 */
	fs->broken = -EUCLEAN;
	return reload(fs, end);
}

static void widen(struct famfs *fs, uint64_t high)
{
	hosts_set_window(&fs->hosts, fs->hosts.low, min_u64(high, WORD_MAX));
	pool_fence(fs->volume.pool);
}

void fs_cover(struct famfs *fs, uint64_t position)
{
	if (position > fs->hosts.high)
		widen(fs, position + WRITER_MARGIN);
}

/*
 * Space is reused without asking a seat whose window ends before its birth. So
 * the window must cover a position before we go there, and the end must be read
 * again after that: any removal that it does not show will find the window.
 */
static int find_safe_end(struct famfs *fs, bool from_turn, struct log_end *end)
{
	int err = 0;

	if (from_turn)
		*end = fs->turn.end;
	else
		err = log_find_end(&fs->hosts, end);
	for (uint64_t margin = from_turn ? WRITER_MARGIN : FIRST_MARGIN;
	     !err && fs_has_joined(fs) && end->position > fs->hosts.high; margin *= 2) {
		widen(fs, end->position + margin);
		err = log_find_end(&fs->hosts, end);
	}
	return err;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each move of the hub */
int fs_follow(struct famfs *fs)
{
	struct log_end end;
	uint64_t tried = 0;
	int err = fs_check(fs);

	if (err)
		return err;
	if (fs->broken == -EUCLEAN && machine_clock() - fs->broken_at < RELOAD_PAUSE)
		return fail(EUCLEAN, "%s", fs->trouble);
	for (uint32_t tries = 0;; tries++) {
		const int last = err;

		err = find_safe_end(fs, fs->appending && fs->turn.is_ours && !tries, &end);
		/* A turn that was taken before the move is lost. */
		if (err == HUB_MOVED)
			return fs->appending ? TURN_LOST : fs_change_hub(fs) ?: fs_follow(fs);
		if (err)
			break;
		/* It is less if the one word that showed a commit under way has been damaged. */
		if (fs->catalog && end.position <= fs->log.position && !fs->broken) {
			if (fs->stale)
				opened_refresh(fs);
			return 0;
		}
		/* It is damage only if no writer has moved on, and reused the space, meanwhile. */
		if (last && (end.position == tried || tries >= RELOAD_TRIES)) {
			err = last;
			break;
		}
		tried = end.position;
		err = advance(fs, &end);
		if (err != -EUCLEAN)
			break;
	}
	if (err)
		return break_catalog(fs, err);
	fs_settle(fs);
	return 0;
}

void fs_settle(struct famfs *fs)
{
	struct hosts *hosts = &fs->hosts;
	const struct node *first = fs->catalog->removed;
	uint64_t low, high;

	fs->whole_at = log_settled(&fs->log);
	fs_choose_devices(fs);
	opened_refresh(fs);
	watches_wake(fs, false);
	if (!fs_has_joined(fs))
		return;
	/* A copy that could not be refreshed may still point at space that the file has lost. */
	low = fs->adopting || fs->stale ? hosts->low : min_u64(fs->whole_at, watches_gate(fs));
	if (first && low > hosts->low) {
		const uint64_t limit = low;

		/* A removal is passed only once our hold on it, if we need one, is in the log. */
		for (const struct node *node = first->previous; node->died >= hosts->low;
		     node = node->previous) {
			if (node->died < limit && opened_lacks_hold(fs, node))
				low = node->died;
			if (node == first)
				break;
		}
	}
	/* A writer keeps its margin, so that few commits have to widen the window. */
	high = fs->appending ? hosts->high : min_u64(hosts->high, fs->log.position);
	if (low > hosts->low || high != hosts->high)
		hosts_set_window(hosts, max_u64(low, hosts->low), high);
}

void fs_pin_all(struct famfs *fs)
{
	fs->pins_all_for_good = true;
	if (fs->hosts.pins_all)
		return;
	pins_add_all(&fs->hosts);
	pool_fence(fs->volume.pool);
	/* What was removed before this may have been freed without a look at our window. */
	fs->pins_all_since = fs_follow(fs) ? NEVER : fs->whole_at;
}

int fs_read_seats(struct famfs *fs)
{
	return hosts_read_seats(&fs->hosts, &fs->seats)
		       ?: pins_read(&fs->hosts, &fs->seats, &fs->filters);
}

void fs_pulse(void *owner)
{
	struct famfs *fs = owner;

	hosts_beat(&fs->hosts);
	if (fs->appending)
		turn_pulse(&fs->turn);
}

static int enter(struct famfs *fs, bool follow)
{
	int err = fs_check(fs);

	if (err)
		return err;
	pthread_mutex_lock(&fs->mutex);
	err = follow || fs->broken ? fs_follow(fs) : 0;
	if (err)
		fs_leave(fs);
	return err;
}

int fs_enter(struct famfs *fs)
{
	return enter(fs, false);
}

int fs_enter_current(struct famfs *fs)
{
	return enter(fs, true);
}

int fs_enter_to_open(struct famfs *fs)
{
	return enter(fs, !fs->may_lag);
}

void fs_leave(struct famfs *fs)
{
	pthread_mutex_unlock(&fs->mutex);
}

int famfs_sync(struct famfs *fs)
{
	const int err = fs_enter_current(fs);

	if (!err)
		fs_leave(fs);
	return err;
}
