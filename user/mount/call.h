/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The contents of FAMFS_IOC_CALL: how a program with no access to the pool asks a
 * mount's server about the mount, or about the file that it has open.
 */
#ifndef MOUNT_CALL_H
#define MOUNT_CALL_H

#include <famfs.h>
#include <famfs_kernel.h>

#include "mount/server.h"

#define CALL_VERSION 1
#define CALL_SIZE 4096
#define CALL_PAYLOAD (CALL_SIZE - 32)

enum call_op {
	CALL_MOUNT = 1, /* gives `mount` */
	CALL_POOL,	/* gives the pool's path in `text` */
	CALL_LOGPLAY,
	CALL_USAGE, /* gives `usage` */
	CALL_STAT,  /* gives `stat` */
	CALL_FLUSH,
	/* Lists: each gives `count` of its `total` items, from number `first` on. */
	CALL_EXTENTS,
	CALL_HOSTS,
	CALL_PINS,
};

struct call_mount {
	struct famfs_info info;
	char host[MOUNT_HOST_SIZE]; /* as in mount_options */
	uint32_t server_pid;
};

struct call {
	uint16_t version;
	uint16_t op;
	int32_t error; /* 0, or a negative errno with its cause in `text` */
	uint64_t first, count, total;
	union {
		char text[CALL_PAYLOAD];
		struct call_mount mount;
		struct famfs_usage usage;
		struct famfs_stat stat;
	};
};

_Static_assert(sizeof(struct call) == CALL_SIZE && _IOC_SIZE(FAMFS_IOC_CALL) == CALL_SIZE,
	       "a call fills the ioctl's buffer");

#endif
