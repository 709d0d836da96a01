/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What a front end does for the mount server. A front end carries requests from
 * the kernel to the handlers, and changes from the log to the kernel.
 */
#ifndef MOUNT_FRONTEND_H
#define MOUNT_FRONTEND_H

#include <famfs.h>
#include <signal.h>
#include <syslog.h>

#include "mount/drafts.h"
#include "mount/ledger.h"
#include "mount/members.h"
#include "mount/promise.h"
#include "mount/served.h"
#include "mount/server.h"

enum server_origin {
	SERVER_MOUNTS,
	SERVER_RESUMES,	 /* after the keeper's last server, whose channel and ledger it has */
	SERVER_ATTACHES, /* to a mount of the module that had no keeper left */
};

struct server {
	struct mount_options options;
	const struct frontend *frontend;
	void *state; /* the front end's own */
	enum server_origin origin;
	struct ledger ledger;
	int channel; /* to the kernel, once there is one */
	/* From start() on: */
	struct famfs *fs;
	struct famfs_info info;
	bool read_only; /* the front end has the kernel enforce it */
	int stop_fd;	/* readable once SIGTERM, SIGINT or SIGHUP has come; all are blocked */
	struct mount_members members;
	struct served_table served;
	struct drafts drafts; /* by name */
	struct promiser promiser;
	_Atomic uint32_t closing_ranges; /* open files whose locks may be about to go */
};

/*
 * Called in this order, in the server's process. Each returns 0, or a negative
 * errno from the library or from server_fail(), having undone its own work.
 */
struct frontend {
	const char *name;
	size_t record_size; /* see served.h */
	bool keeps_records; /* each has an entry in the ledger */
	uint32_t lease;	    /* in seconds, for famfs_promise(); or 0 */
	/*
	 * Can this front end serve options.pool, and if not, why? Loads what it
	 * needs. The pool is not open yet, and there is one thread. To attach,
	 * only options.dir is set: this fills in options.pool, options.host,
	 * options.access and the ledger's owner.
	 */
	int (*prepare)(struct server *server);
	/* Mounts, or takes the mount over. Every file is visible on return. */
	int (*start)(struct server *server);
	/* From members_catch_up(), which start() must call, with the lock of `members`. */
	int (*take_members)(struct server *server);
	/* With a lease, from any thread: a heartbeat has reached the pool since the last call. */
	void (*renew)(struct server *server);
	/* Serves until the mount is gone or `stop_fd` is readable. After an error, another will. */
	int (*serve)(struct server *server);
	/* While serving, from any thread: makes the mount show all that `fs` shows. */
	int (*show)(struct server *server);
	/*
	 * Once the mount is over, after a prepare() that succeeded. `fs` is still open, or NULL.
	 * `err` is why it could not be served, or 0.
	 */
	void (*finish)(struct server *server, int err);
};

extern const struct frontend module_frontend;
extern const struct frontend fuse_frontend;

/* Records the cause of a failure for this thread, and returns `error`, a negative errno. */
int server_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Takes the recorded cause of `error`, or else the library's. */
const char *server_why(int error);
/* Has the keeper start another server, which finds all as a crash would leave it. */
_Noreturn void server_die(struct server *server, int error);
void server_stop_signals(sigset_t *signals);
void server_open_log(bool debug);
/* To the system log, with the mount's directory, and with control characters escaped. */
void server_log(const struct server *server, int priority, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#endif
