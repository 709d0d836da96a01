/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The FIFOs, sockets and devices that the kernel knows. It opens them with no word to the server,
 * and may ask about one that is open after its removal.
 */
#ifndef MOUNT_ENDPOINTS_H
#define MOUNT_ENDPOINTS_H

#include <famfs.h>
#include <pthread.h>
#include <stdbool.h>

/* Begin with zeros. */
struct endpoints {
	pthread_mutex_t lock;
	void *by_id;
};

/* Ignores the other types. */
void endpoints_note(struct endpoints *endpoints, const struct famfs_stat *st);
/* As it was last, but removed. */
bool endpoints_find(struct endpoints *endpoints, famfs_id id, struct famfs_stat *st);
void endpoints_forget(struct endpoints *endpoints, famfs_id id);
void endpoints_end(struct endpoints *endpoints);

#endif
