// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Preloaded into famfs, it changes what a healthy mount's server replies. $REPLIES says into what:
 * those of a server that is "old", has "restarted", or is "ailing".
 */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mount/call.h"

static void change(struct call *call, const char *how)
{
	struct call_server *server = &call->server;

	if (!strcmp(how, "old") && call->op >= CALL_SERVER) {
		call->error = -EOPNOTSUPP;
	} else if (!strcmp(how, "restarted") && call->op == CALL_SERVER) {
		server->restarts = 5;
		server->crashes = 4;
		memset(server->last_crash, 'x', sizeof(server->last_crash));
		/* One took longer than the last bucket's bound. */
		server->requests = (struct famfs_timing){ .count = 200,
							  .total_ns = 9000000000,
							  .longest_ns = 8000000000,
							  .buckets = { [1] = 150, [3] = 49 } };
	} else if (!strcmp(how, "ailing") && call->op == CALL_SERVER) {
		server->keeper_pid = 0;
		server->damage = 3;
	}
}

int ioctl(int fd, unsigned long request, ...)
{
	const char *how = getenv("REPLIES");
	va_list args;
	void *argument;
	int result;

	va_start(args, request);
	argument = va_arg(args, void *);
	va_end(args);
	result = syscall(SYS_ioctl, fd, request, argument);
	if (!result && request == FAMFS_IOC_CALL && how)
		change(argument, how);
	return result;
}
