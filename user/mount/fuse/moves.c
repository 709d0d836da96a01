// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/fuse/moves.h"

#include <stdlib.h>
#include <unistd.h>

#define NAPS_MAX 1000
#define NAP_US 50

int moves_start(struct moves *moves, struct server *server)
{
	moves->server = server;
	pthread_mutex_init(&moves->lock, NULL);
	return famfs_watch_open(server->fs, FAMFS_WATCH_DIRECTORIES, &moves->watch);
}

void moves_end(struct moves *moves)
{
	moved_clear(&moves->fresh);
	famfs_watch_close(moves->watch);
}

static int note_move(void *fresh, const struct famfs_event *event)
{
	if (is_move_of_directory(event))
		moved_add(fresh, event->id);
	return 0;
}

static void lock_and_gather(struct moves *moves)
{
	pthread_mutex_lock(&moves->lock);
	famfs_watch_drain(moves->watch, note_move, &moves->fresh);
}

void moves_begin_showing(struct moves *moves)
{
	lock_and_gather(moves);
	moves->showing = moves->fresh;
	moves->fresh = NULL;
	pthread_mutex_unlock(&moves->lock);
}

void moves_end_showing(struct moves *moves)
{
	pthread_mutex_lock(&moves->lock);
	moved_clear(&moves->showing);
	pthread_mutex_unlock(&moves->lock);
}

void moves_notice(struct moves *moves, struct notices *notices)
{
	struct moved *all = NULL;
	famfs_id id;

	lock_and_gather(moves);
	for (uint32_t i = 0; i < 2; i++)
		for (const struct moved *m = i ? moves->showing : moves->fresh; m; m = m->next)
			moved_add(&all, m->id);
	pthread_mutex_unlock(&moves->lock);
	for (char *path; (path = moved_next_path(moves->server, &all, &id)); free(path))
		notice_path(notices, id, path);
}

bool moves_exist(struct moves *moves)
{
	bool exist;

	pthread_mutex_lock(&moves->lock);
	exist = moves->fresh || moves->showing;
	pthread_mutex_unlock(&moves->lock);
	return exist;
}

static bool is_behind(struct moves *moves, famfs_id id)
{
	bool found = false;

	lock_and_gather(moves);
	for (uint32_t i = 0; i < 2; i++)
		for (const struct moved *m = i ? moves->showing : moves->fresh; m; m = m->next)
			found |= m->id == id;
	pthread_mutex_unlock(&moves->lock);
	return found;
}

bool moves_meet(struct moves *moves, const struct notifier *notifier, uint32_t thread,
		const struct famfs_stat *st)
{
	/*
	 * The entry can't follow while the notifier has the old parent locked either, and mkdir
	 * does not begin again. So let the notifier finish, or get as far as the caller's lock.
	 */
	for (uint32_t naps = 0; is_behind(moves, st->id); naps++) {
		if (naps < NAPS_MAX && !notifier_awaits_lock(notifier)) {
			usleep(NAP_US);
			continue;
		}
		pthread_mutex_lock(&moves->lock);
		moves->marks[thread % MOVES_MARKS].thread = thread;
		moves->marks[thread % MOVES_MARKS].parent = st->parent;
		pthread_mutex_unlock(&moves->lock);
		return true;
	}
	return false;
}

void moves_pass(struct moves *moves, struct notifier *notifier, uint32_t thread, famfs_id dir)
{
	struct notices notices = { 0 };
	bool marked;

	pthread_mutex_lock(&moves->lock);
	marked = moves->marks[thread % MOVES_MARKS].thread == thread &&
		 moves->marks[thread % MOVES_MARKS].parent == dir;
	if (marked)
		moves->marks[thread % MOVES_MARKS].parent = 0;
	pthread_mutex_unlock(&moves->lock);
	if (!marked)
		return;
	moves_notice(moves, &notices);
	notifier_visit(notifier, &notices);
}
