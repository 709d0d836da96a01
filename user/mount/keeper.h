/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Between a server and its parent, the keeper, which holds what keeps the mount alive and starts
 * the next server. A keeper runs until the unmount, so a later release must leave all this as it
 * is.
 */
#ifndef MOUNT_KEEPER_H
#define MOUNT_KEEPER_H

#include "mount/frontend.h"

/* A server begins with these. */
enum {
	KEEPER_FD = 3, /* a socket, for the messages below */
	LEDGER_FD,
	POOL_FD,     /* of the hub; O_PATH, as the name may come to mean another file */
	WATCHDOG_FD, /* closed unless the mount has one */
	CHANNEL_FD,  /* to the kernel; in the first server, the pipe for its outcome */
};

enum keeper_message {
	KEEP_POOL = 1, /* each of these three has a descriptor */
	KEEP_ANCHOR,
	KEEP_CHANNEL, /* last: the server is serving */
	KEEP_NOTHING, /* the mount is over. The keeper lets go of all, and closes the socket */
};

/* Record locks on the ledger. */
enum ledger_lock {
	LOCKED_BY_KEEPER,   /* for as long as another server may come */
	LOCKED_BY_NOTIFIER, /* see fuse/notifier.h */
};

/* For a server that wants a new one in its place. */
#define EXIT_REPLACE_ME 75

/* In the keeper's child. Returns an exit status. */
int server_run(enum server_origin origin);

#endif
