/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The thread that keeps what a mount has promised the other hosts: it puts a heartbeat in the
 * pool, and only then feeds the watchdog and renews the module's lease. It waits for no lock.
 */
#ifndef MOUNT_PROMISE_H
#define MOUNT_PROMISE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct server;

struct promiser {
	pthread_t thread;
	int stop; /* an eventfd */
	bool is_running;
	uint32_t reset; /* as for famfs_promise() */
};

/* Once the pool is joined. */
int promise_start(struct server *server);
/* Withdraws the promise of a reset, and then leaves the watchdog. */
void promise_end(struct server *server);

#endif
