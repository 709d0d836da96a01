/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The contents of FAMFS_IOC_CALL: how a program with no access to the pool asks a
 * mount's server about the mount, or about the file that it has open.
 */
#ifndef MOUNT_CALL_H
#define MOUNT_CALL_H

#include <famfs.h>
#include <famfs_kernel.h>

#include "mount/fuse/lease.h"
#include "mount/server.h"

#define CALL_VERSION 1
#define CALL_SIZE 4096
#define CALL_PAYLOAD (CALL_SIZE - 32)

enum call_op {
	CALL_MOUNT = 1, /* gives `mount` */
	CALL_POOL,	/* gives the pool's path in `text` */
	CALL_LOGPLAY,
	CALL_USAGE, /* gives `usage` */
	CALL_FLUSH,
	/* Lists: each gives `count` of its `total` items, from number `first` on. */
	CALL_EXTENTS,
	CALL_HOSTS,
	CALL_PINS,
	CALL_CACHE_STATUS, /* gives `cache` */
	CALL_CACHE_ADD,	   /* on a draft: takes `cache`, to add in the draft's directory */
	CALL_CACHE_FETCH,  /* takes `count` bytes from `first` */
	CALL_CACHE_DROP,
	/* FUSE only: takes and gives `direct`. An older preloaded library sends 13, and is refused.
	 */
	CALL_DIRECT = 14,
};

struct call_mount {
	struct famfs_info info;
	char host[MOUNT_HOST_SIZE];	  /* as in mount_options */
	uint64_t pool_device, pool_inode; /* of the file or node that the server has open */
	uint32_t server_pid;
};

struct call_cache {
	uint64_t size, present;
	char name[FAMFS_NAME_MAX + 1];
	char path[CALL_PAYLOAD - 16 - (FAMFS_NAME_MAX + 1)];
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
		struct call_cache cache;
		struct call_direct direct;
	};
};

_Static_assert(sizeof(struct call) == CALL_SIZE && _IOC_SIZE(FAMFS_IOC_CALL) == CALL_SIZE,
	       "a call fills the ioctl's buffer");

#endif
