/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The mount server: the process behind a mount. This is what the CLI sees of it. */
#ifndef MOUNT_SERVER_H
#define MOUNT_SERVER_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* Room for a value of $FAMFS_HOST, and its NUL. */
#define MOUNT_HOST_SIZE 256
#define MOUNT_WATCHDOG_SIZE 256

enum mount_way {
	MOUNT_ANY,
	MOUNT_MODULE,
	MOUNT_FUSE
};
enum mount_access {
	MOUNT_RW_IF_FORMATTED_HERE,
	MOUNT_RO,
	MOUNT_RW
};

struct mount_options {
	char pool[PATH_MAX]; /* both absolute */
	char dir[PATH_MAX];
	char host[MOUNT_HOST_SIZE]; /* empty for the machine id */
	enum mount_way way;
	enum mount_access access;
	unsigned long flags; /* MS_NOSUID, MS_NODEV, MS_NOEXEC and so on, but not MS_RDONLY */
	bool debug;	     /* log to stderr too, and log more */
	bool nocto;	     /* opens and lookups that hit don't catch up first */
	char watchdog[MOUNT_WATCHDOG_SIZE]; /* absolute, or empty */
	uint32_t watchdog_timeout;	    /* in seconds; 0 is the device's own */
	bool watchdog_force;		    /* even if it is no proof of death */
	/* FUSE only */
	double timeout;	 /* of the kernel's cache of attributes, and with nocto of names; in seconds
			  */
	bool owner_only; /* keep other users out */
	bool allow_other;    /* let them in, though the mount is not root's */
	bool no_permissions; /* have the kernel check no modes */
};

struct mount_outcome {
	int32_t error; /* 0 or a negative errno */
	bool fuse;     /* which front end serves */
	bool read_only;
	bool lacks_devices;
	char why[1024];	      /* the error's cause */
	char no_module[1024]; /* why FUSE serves, if the module would have been preferred */
};

/*
 * Starts a server and its keeper, and returns once every file is visible. A failure leaves no
 * mount and no process. Both calls fork: have no pool open, and no other thread. The paths
 * in $FAMFS_DEVICES, which every later server gets too, must be absolute.
 */
void server_start(const struct mount_options *options, struct mount_outcome *outcome);
/* The same, for a mount of the module that has lost both. */
void server_attach(const char *dir, struct mount_outcome *outcome);

/* A keeper runs `famfs mount` with this argument, which must lead here. Returns an exit status. */
#define SERVER_RESUME "--for-keeper"
int server_resume(void);

#endif
