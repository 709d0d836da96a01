/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Directories that another host has moved, until the kernel's entries have followed. An entry
 * follows when the new path is looked up, but not during any rename, even the caller's own: the
 * call gets ESTALE, and begins again, once. On that second walk it asks about the new parent with
 * no lock held, and the answer waits until the notifier has looked the new paths up.
 */
#ifndef MOUNT_MOVES_H
#define MOUNT_MOVES_H

#include "mount/fuse/notifier.h"
#include "mount/moved.h"

#define MOVES_MARKS 1021

struct moves {
	struct server *server;
	struct famfs_watch *watch;
	pthread_mutex_t lock;
	struct moved *fresh, *showing;
	/* The new parent of the last such directory that a thread has looked up. */
	struct {
		uint32_t thread;
		famfs_id parent;
	} marks[MOVES_MARKS];
};

int moves_start(struct moves *moves, struct server *server);
void moves_end(struct moves *moves);
/* Around the notices of all changes until now, which are to end with those of moves_notice(). */
void moves_begin_showing(struct moves *moves);
void moves_end_showing(struct moves *moves);
void moves_notice(struct moves *moves, struct notices *notices);
/* While there are any, the kernel must not keep attributes of directories, or it would not ask. */
bool moves_exist(struct moves *moves);
/* The thread has looked this directory up. True if it is one of them. */
bool moves_meet(struct moves *moves, const struct notifier *notifier, uint32_t thread,
		const struct famfs_stat *st);
/* Before the thread is told a directory's attributes. */
void moves_pass(struct moves *moves, struct notifier *notifier, uint32_t thread, famfs_id dir);

#endif
