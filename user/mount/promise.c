// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/promise.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "mount/keeper.h"
#include "mount/watchdog.h"

#define PERIOD_MS 250

static int beat(struct server *server, int64_t round)
{
	struct promiser *promiser = &server->promiser;
	int err;

	if (round < 0) {
		server_log(server, LOG_CRIT, "the watchdog's feeder has gone: expect a reset");
		promiser->reset = 0;
	}
	err = famfs_promise(server->fs, promiser->reset, server->frontend->lease);
	if (!err && round > 0)
		watchdog_answer(WATCHDOG_FD, round);
	if (!err && server->frontend->lease)
		server->frontend->renew(server);
	return err;
}

static void *beat_on(void *context)
{
	struct server *server = context;
	struct pollfd stop = { .fd = server->promiser.stop, .events = POLLIN };

	pthread_setname_np(pthread_self(), "famfs-promise");
	for (int last = 0; poll(&stop, 1, PERIOD_MS) <= 0;) {
		const int err =
			beat(server, server->promiser.reset ? watchdog_round(WATCHDOG_FD) : 0);

		if (err && err != last && server->promiser.reset)
			server_log(server, LOG_CRIT, "the watchdog will reset this machine: %s",
				   server_why(err));
		last = err;
	}
	return NULL;
}

int promise_start(struct server *server)
{
	struct promiser *promiser = &server->promiser;
	int err;

	promiser->reset = server->options.watchdog_timeout * WATCHDOG_TIMEOUTS;
	if (!promiser->reset && !server->frontend->lease)
		return 0;
	/* Twice, as a lease runs from the renewal before. */
	err = beat(server, promiser->reset ? watchdog_arm(WATCHDOG_FD) : 0) ?: beat(server, 0);
	if (err)
		return err;
	promiser->stop = eventfd(0, EFD_CLOEXEC);
	err = promiser->stop < 0 ? errno : pthread_create(&promiser->thread, NULL, beat_on, server);
	promiser->is_running = !err;
	return err ? server_fail(-err, "cannot start the server: %s", strerror(err)) : 0;
}

void promise_end(struct server *server)
{
	struct promiser *promiser = &server->promiser;

	if (promiser->is_running) {
		eventfd_write(promiser->stop, 1);
		pthread_join(promiser->thread, NULL);
		close(promiser->stop);
	}
	if (!server->options.watchdog[0])
		return;
	/* Others may still count on a promise that can't be taken back. */
	if (!server->ledger.head->owner ||
	    (server->fs && !famfs_promise(server->fs, 0, server->frontend->lease)))
		watchdog_leave(WATCHDOG_FD);
	else
		server_log(server, LOG_CRIT,
			   "the pool is out of reach, so the watchdog will reset this machine");
}
