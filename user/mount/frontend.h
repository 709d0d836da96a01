/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What a front end does for the mount server. A front end carries requests from
 * the kernel to the handlers, and changes from the log to the kernel.
 */
#ifndef MOUNT_FRONTEND_H
#define MOUNT_FRONTEND_H

#include <famfs.h>
#include <syslog.h>

#include "mount/drafts.h"
#include "mount/served.h"
#include "mount/server.h"

struct server {
	struct mount_options options;
	const struct frontend *frontend;
	void *state;	/* the front end's own */
	bool restart;	/* the mount exists, and its server has died */
	uint64_t adopt; /* for famfs_open(); prepare() sets it on a restart */
	/* From start() on: */
	struct famfs *fs;
	struct famfs_info info;
	bool read_only; /* the front end has the kernel enforce it */
	int stop_fd;	/* readable once SIGTERM, SIGINT or SIGHUP has come; all are blocked */
	struct served_table served;
	struct drafts drafts; /* by name */
};

/*
 * Called in this order, in the server's process. Each returns 0, or a negative
 * errno from the library or from server_fail(), having undone its own work.
 */
struct frontend {
	const char *name;
	size_t record_size; /* see served.h */
	/*
	 * Can this front end serve options.pool, and if not, why? Loads what it
	 * needs. The pool is not open yet, and there is one thread. On a restart
	 * only options.dir is set: this fills in options.pool, options.host,
	 * options.access and `adopt`.
	 */
	int (*prepare)(struct server *server);
	/* Mounts, or takes the mount over. Every file is visible on return. */
	int (*start)(struct server *server);
	/* Serves until the mount is gone or `stop_fd` is readable. */
	int (*serve)(struct server *server);
	/* While serving, from any thread: makes the mount show all that `fs` shows. */
	int (*show)(struct server *server);
	/* Follows a prepare() that succeeded, whatever came after. `fs` is still open, or NULL. */
	void (*finish)(struct server *server);
};

extern const struct frontend module_frontend;
extern const struct frontend fuse_frontend;

/* Records the cause of a failure for this thread, and returns `error`, a negative errno. */
int server_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Takes the recorded cause of `error`, or else the library's. */
const char *server_why(int error);
/* To the system log, with the mount's directory, and with control characters escaped. */
void server_log(const struct server *server, int priority, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#endif
