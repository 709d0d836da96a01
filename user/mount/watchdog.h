/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A watchdog can be open only once, so one process feeds it for all of a machine's mounts.
 *
 * After each feeding it sends every mount the number of that round. A server answers with the
 * number once a heartbeat that began later has reached its pool, and the next feeding waits for all
 * answers. So the last feeding but one came before the last heartbeat. The feeder may stall for
 * a timeout before it feeds once more, and the kernel feeds when a killed feeder's device is
 * closed. The reset therefore comes at most WATCHDOG_TIMEOUTS timeouts after the last heartbeat.
 */
#ifndef MOUNT_WATCHDOG_H
#define MOUNT_WATCHDOG_H

#include <famfs.h>

#include "mount/server.h"

#define WATCHDOG_TIMEOUTS 3
#define WATCHDOG_TIMEOUT_MIN 2
#define WATCHDOG_TIMEOUT_MAX (FAMFS_RESET_MAX / WATCHDOG_TIMEOUTS)

/* Has it fed, and sets options->watchdog_timeout. It forks. */
int watchdog_join(struct mount_options *options, int *socket);
/*
 * From here on it is fed only while this mount answers, and closing the last copy of the socket
 * without watchdog_leave() resets the machine. Returns as watchdog_round(), but waits for a round.
 */
int64_t watchdog_arm(int socket);
/* The round to answer; 0 if there is none; or -EPIPE once the feeder does not count this mount. */
int64_t watchdog_round(int socket);
void watchdog_answer(int socket, int64_t round);
/* Returns once it is disarmed, unless another mount uses it. */
void watchdog_leave(int socket);

#endif
