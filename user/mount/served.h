/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The server's one record of a file that the kernel is using. A front end's record
 * begins with this, has `frontend->record_size` bytes, and starts as zeros. It lasts
 * while anything has a reference: a request, or something that the record holds.
 */
#ifndef MOUNT_SERVED_H
#define MOUNT_SERVED_H

#include <famfs.h>
#include <pthread.h>

struct server;

struct served {
	famfs_id id;
	pthread_mutex_t lock;	  /* the front end's */
	struct ledger_file *kept; /* if it keeps its records */
	/* Under the table's lock. */
	uint32_t references;
	struct served *next, **back;
};

struct served_table {
	pthread_mutex_t lock;
	void *by_id;
	struct served *first;
};

/* Both add a reference. The first makes a record if need be, and gives NULL only for memory. */
void *served_get(struct server *server, famfs_id id);
void *served_find(struct server *server, famfs_id id);
void served_hold(struct server *server, void *record);
/* `record` may be NULL. */
void served_put(struct server *server, void *record);
/* Every record in turn, from NULL to NULL. It moves the caller's reference along. */
void *served_next(struct server *server, void *record);
/* Makes the last server's records again, each with one reference. */
int served_adopt(struct server *server);
/* Whatever their references. */
void served_free_all(struct server *server);

#endif
