/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The server's side of `famfs run`: programs that reach the bytes of an open FUSE
 * file straight in the pool.
 *
 * Such a program asks before its first use of each chunk (CALL_DIRECT), and the
 * server does all cache work for it: they share the host's caches. An answer holds
 * for as long as the file's epoch does, a counter that both can see. So the server
 * takes answers back by moving the epoch, and waits for nobody.
 */
#ifndef MOUNT_DIRECT_H
#define MOUNT_DIRECT_H

#include "mount/call.h"
#include "mount/frontend.h"

struct direct {
	struct server *server;
	pthread_mutex_t lock;
	struct direct_node *nodes[DIRECT_EPOCHS];
	struct direct_shared *shared; /* NULL if it could not be made */
	int segment;
	_Atomic bool used;
};

/* One for each open file. Begin with zeros. */
struct direct_user {
	struct direct_node *node;
	bool pinned, writes, maps, maps_writable, uses_page_cache;
};

void direct_start(struct direct *direct, struct server *server);
int direct_call(struct direct *direct, struct direct_user *user, struct famfs_file *file,
		bool writable, struct call_direct *call);
/* Call before closing the user's file. */
void direct_leave(struct direct *direct, struct direct_user *user);

/* Writes back what was stored directly. Call before anything that publishes the file. */
int direct_publish(struct direct *direct, famfs_id id);
/* Call after the file's size, space, mode or version may have changed. */
void direct_changed(struct direct *direct, famfs_id id);
/* Call after taking a lock: also brings mappings up to date. */
int direct_refresh(struct direct *direct, famfs_id id);
/* Takes back all answers. */
void direct_fail(struct direct *direct);

bool direct_is_written(struct direct *direct, famfs_id id);

static inline bool direct_was_used(const struct direct *direct)
{
	return direct->used;
}

#endif
