/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What lookups have told each thread. The kernel looks a name up, and then acts on the node in a
 * second request; another host can change the name in between. After ESTALE the kernel walks the
 * path again, but only once. So that second walk holds what it finds open, and can't miss.
 */
#ifndef MOUNT_WALKERS_H
#define MOUNT_WALKERS_H

#include <pthread.h>

#include "mount/handlers.h"

#define WALKERS_SEEN 1024

struct walkers {
	struct server *server;
	pthread_mutex_t lock;
	struct walker *again; /* those that have had ESTALE */
	/* The directories that were last looked up, by a hash of thread and name. */
	struct {
		uint64_t key;
		famfs_id id;
	} seen[WALKERS_SEEN];
};

void walkers_init(struct walkers *walkers, struct server *server);
int walkers_look_up(struct walkers *walkers, uint32_t thread, famfs_id dir, const char *name,
		    struct famfs_stat *st);
/* The directory that the thread last found under that name; 0 if none, or if that is not known. */
famfs_id walkers_directory(struct walkers *walkers, uint32_t thread, famfs_id dir,
			   const char *name);
/* A request of the thread has met a node that is gone. False if the kernel won't try again. */
bool walkers_stale(struct walkers *walkers, uint32_t thread);
/* The thread has opened what it was after. */
void walkers_arrived(struct walkers *walkers, uint32_t thread);
/* Call now and then: forgets the threads that were after something else. */
void walkers_tend(struct walkers *walkers);
void walkers_end(struct walkers *walkers);

#endif
