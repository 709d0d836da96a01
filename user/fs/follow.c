/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Keeping the catalog up with the log, and telling other hosts how far it has come. */
#include <stdio.h>

#include "file/file.h"

#define FIRST_MARGIN 16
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

void fs_observe(void *context, const struct catalog_event *event)
{
	struct famfs *fs = context;
	struct open_node *n = opened_find(fs, event->node->id);

	if (n && event->kind == FAMFS_FILLED) {
		n->filled_from =
			n->filled_to ? min_u64(n->filled_from, event->offset) : event->offset;
		n->filled_to = max_u64(n->filled_to, event->offset + event->length);
	}
	if (n)
		opened_mark_stale(n);
	if (fs->watches && event->kind != EVENT_GONE)
		watches_add(fs, event);
}

static int apply_frame(void *context, const struct media_frame *header, const uint8_t *records,
		       size_t length)
{
	const struct stamp stamp = { .position = header->position,
				     .time = header->time,
				     .in_checkpoint = header->flags & FRAME_CHECKPOINT };

	return catalog_apply_all(context, records, length, &stamp);
}

static int reload(struct famfs *fs, uint64_t end, bool quietly)
{
	struct generation g;
	struct catalog *fresh;
	int err = catalog_new(&fs->volume.super, &fresh);

	if (err)
		return err;
	/* A node takes about two lines of a checkpoint. Growing into that would visit each again.
	 */
	if (!log_find_generation(&fs->volume, end, &g)) {
		table_expect(&fresh->by_id,
			     min_u64((g.log_start - g.start) / 2, FAMFS_FILES_MAX / 4));
		generation_free(&g);
	}
	err = log_load(&fs->log, end, apply_frame, fresh) ?: catalog_check_whole(fresh);
	if (err) {
		catalog_free(fresh);
		return err;
	}
	fresh->context = fs;
	fresh->observe = quietly ? NULL : fs_observe;
	if (fs->catalog)
		catalog_compare(fs->catalog, fresh);
	fresh->observe = fs_observe;
	catalog_free(fs->catalog);
	fs->catalog = fresh;
	fs->broken = 0;
	opened_mark_all_stale(fs);
	return 0;
}

int fs_roll_back(struct famfs *fs)
{
	const int err = reload(fs, fs->log.position, true);

	if (err)
		return break_catalog(fs, err);
	watches_undo(fs);
	return 0;
}

static int advance(struct famfs *fs, uint64_t end)
{
	if (fs->catalog && !fs->broken && !log_follow(&fs->log, end, apply_frame, fs->catalog) &&
	    !catalog_check_whole(fs->catalog))
		return 0;
	/* Whatever the cause, a log that was left behind or a bad frame, a checkpoint may cure it.
	 */
	fs->broken = -EUCLEAN;
	return reload(fs, end, false);
}

/*
 * Space is reused without asking a seat whose window ends before its birth. So
 * the window must cover a position before we go there, and the end must be read
 * again after that: any removal that it does not show will find the window.
 */
static int find_safe_end(struct famfs *fs, uint64_t *end)
{
	for (uint64_t margin = FIRST_MARGIN;; margin *= 2) {
		const int err = log_end(&fs->log, fs->appending, end);

		if (err || !fs_has_joined(fs) || fs->appending || *end <= fs->hosts.high)
			return err;
		hosts_set_window(&fs->hosts, fs->hosts.low, min_u64(*end + margin, WORD_MAX));
		pool_fence(fs->volume.pool);
	}
}

int fs_follow(struct famfs *fs)
{
	uint64_t end, tried = 0;
	int err = fs_check(fs);

	if (err)
		return err;
	if (fs->broken == -EUCLEAN && machine_clock() - fs->broken_at < RELOAD_PAUSE)
		return fail(EUCLEAN, "%s", fs->trouble);
	for (uint32_t tries = 0;; tries++) {
		const int last = err;

		err = find_safe_end(fs, &end);
		if (err)
			break;
		if (fs->catalog && end == fs->log.position && !fs->broken) {
			if (fs->stale)
				opened_refresh(fs);
			return 0;
		}
		/* It is damage only if no writer has moved on, and reused the space, meanwhile. */
		if (last && (end == tried || tries >= RELOAD_TRIES)) {
			err = last;
			break;
		}
		err = advance(fs, tried = end);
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
	uint64_t low;

	fs->whole_at = fs->log.position;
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
	if (low > hosts->low || hosts->high != fs->whole_at)
		hosts_set_window(hosts, max_u64(low, hosts->low), fs->whole_at);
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
