/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The files that nobody has open, and of which the kernel may still have pages: for each, the
 * version that those show. A file that is not listed loses its pages at its next open, so it
 * is always safe to leave one out, and a new server begins with none.
 */
#ifndef MOUNT_CLOSED_H
#define MOUNT_CLOSED_H

#include <famfs.h>
#include <pthread.h>
#include <stdbool.h>

/* Begin with zeros. */
struct closed {
	pthread_mutex_t lock;
	void *by_id;
};

void closed_add(struct closed *closed, famfs_id id, uint32_t version);
/* Takes the file off the list, and says if it was there. `version` may be NULL. */
bool closed_take(struct closed *closed, famfs_id id, uint32_t *version);
void closed_end(struct closed *closed);

#endif
