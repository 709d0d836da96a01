// SPDX-License-Identifier: LGPL-2.1-or-later
/* The handlers that wait for locks. */
#include "mount/handlers.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "mount/times.h"

/*
 * The kernel tells a server of a last close after close() has returned. So a lock can outlast its
 * holder for a moment, and a script that goes on at once on another host must not be refused.
 */
#define GRACE_US 20000
#define LONGEST_NAP_US 4000
#define CHAIN_MAX 16

/* How long a wait has lasted. `*start` is 0 until the first call. */
static uint64_t waited_us(uint64_t *start)
{
	const uint64_t now = clock_ns(CLOCK_MONOTONIC) / 1000;

	*start = *start ?: now;
	return now - *start;
}

/* Sleeps for longer the longer the wait has been. Returns 0 if there is to be another try. */
static int nap(uint64_t *start, uint32_t flags, given_up_fn *given_up, void *context)
{
	const uint64_t waited = waited_us(start);

	if (flags & FAMFS_LOCK_TRY && waited >= GRACE_US)
		return -EAGAIN;
	if (given_up && given_up(context))
		return flags & FAMFS_LOCK_TRY ? -EAGAIN : -EINTR;
	usleep(50 + (waited < 4 * LONGEST_NAP_US ? waited / 4 : LONGEST_NAP_US));
	return 0;
}

int handle_lock(struct server *server, struct famfs_file *file, uint32_t operation,
		given_up_fn *given_up, void *context)
{
	uint64_t start = 0;
	int err;

	if (!file)
		return -ESTALE;
	while ((err = famfs_lock(file, operation | FAMFS_LOCK_TRY)) == -EAGAIN &&
	       !(err = nap(&start, operation, given_up, context)))
		;
	return noted(server, err);
}

/* Programs try again in a loop, so at most once a second. */
static void log_cause(struct server *server)
{
	static _Atomic int64_t last;
	const char *cause = famfs_strerror(-EAGAIN);
	const int64_t second = clock_ns(CLOCK_MONOTONIC) / NS;

	if (strcmp(cause, strerror(EAGAIN)) && atomic_exchange(&last, second) != second)
		server_log(server, LOG_WARNING, "%s", cause);
}

struct waiter {
	LIST_ENTRY(waiter) link;
	struct famfs_file *file;
	const struct famfs_range *range;
};

static LIST_HEAD(, waiter) waiters;
static pthread_mutex_t waiters_lock = PTHREAD_MUTEX_INITIALIZER;

/* The holder in its way, if that is on this host; or 0. */
static uint64_t blocker_of(const struct waiter *waiter)
{
	struct famfs_range found = *waiter->range;

	return famfs_test_range(waiter->file, &found) || !found.type ? 0 : found.holder;
}

/* The last to join a circle finds it. */
static int begin_waiting(struct waiter *self)
{
	const struct waiter *next = self;
	uint64_t holder = 0;

	pthread_mutex_lock(&waiters_lock);
	for (uint32_t i = 0; next && i < CHAIN_MAX; i++) {
		holder = blocker_of(next);
		if (!holder || holder == self->range->holder)
			break;
		LIST_FOREACH(next, &waiters, link)
		if (next->range->holder == holder)
			break;
	}
	if (holder != self->range->holder)
		LIST_INSERT_HEAD(&waiters, self, link);
	pthread_mutex_unlock(&waiters_lock);
	return holder == self->range->holder ? -EDEADLK : 0;
}

int handle_lock_range(struct server *server, struct famfs_file *file,
		      const struct famfs_range *range, uint32_t flags, given_up_fn *given_up,
		      void *context)
{
	const bool is_closing = server->closing_ranges, waits = !(flags & FAMFS_LOCK_TRY);
	struct waiter self = { .file = file, .range = range };
	uint64_t start = 0;
	int err = file ? famfs_lock_range(file, range, flags | FAMFS_LOCK_TRY) : -ESTALE;

	if (err != -EAGAIN)
		return noted(server, err);
	log_cause(server);
	if (waits ? (err = begin_waiting(&self)) : !is_closing && blocker_of(&self))
		return err;
	while (!(err = nap(&start, flags, given_up, context)) &&
	       (err = famfs_lock_range(file, range, flags | FAMFS_LOCK_TRY)) == -EAGAIN)
		;
	if (waits) {
		pthread_mutex_lock(&waiters_lock);
		LIST_REMOVE(&self, link);
		pthread_mutex_unlock(&waiters_lock);
	}
	return noted(server, err);
}

int handle_test_range(struct server *server, struct famfs_file *file, struct famfs_range *range)
{
	const int err = file ? famfs_test_range(file, range) : -ESTALE;

	if (!err && range->type)
		log_cause(server);
	return noted(server, err);
}
