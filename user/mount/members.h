/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The pool's devices, as the keeper and the front end have last been told of them. A removal waits
 * for the server's watch, so call members_catch_up() before each famfs_watch_done().
 */
#ifndef MOUNT_MEMBERS_H
#define MOUNT_MEMBERS_H

#include <famfs.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>

struct server;
struct call_device;

struct mount_member {
	uint64_t token; /* 0 if no device has the number */
	uint64_t size;
	int anchor; /* negative if this host lacks it */
	bool is_missing;
	char path[1024];
};

struct mount_members {
	_Atomic uint64_t stamp; /* the library's when they were told, plus 1 */
	_Atomic bool lacks_any;
	pthread_mutex_t lock; /* for the rest */
	struct mount_member at[FAMFS_DEVICE_NUMBERS];
	uint32_t hub, count;
	char pool[PATH_MAX]; /* names it: the path that was mounted, until that begins to leave */
};

/* Takes no lock, so a watch's callback may ask. */
bool members_are_current(struct server *server);
int members_catch_up(struct server *server);
/* Before the handle is closed. */
void members_let_go(struct server *server);
/* Does any process have a lock on these bytes of any device? True if that can't be told. */
bool members_are_locked(struct server *server, uint64_t first, uint64_t end);
/* For CALL_POOL and CALL_DEVICE. */
int members_name_pool(struct server *server, char *text, size_t room);
int members_describe(struct server *server, uint64_t number, struct call_device *device);
/* Where an open file is now. False if no name leads to it. */
bool path_of_descriptor(int fd, char *path, size_t room);

#endif
