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
	CALL_POOL, /* gives two strings in `text`: a path that names the pool, and a $FAMFS_DEVICES
		    */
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
	CALL_SERVER, /* gives `server` */
	/* More lists. Only the server's own user gets the paths of holds. */
	CALL_USERS,
	CALL_HOLDS,
	CALL_FEATURES,
	CALL_REMOUNT, /* takes `remount`. The answer comes from a new server */
	CALL_FLOCK, /* FUSE only, whose kernel keeps those of directories: takes `how` in `first` */
	CALL_QUOTA, /* gives `quota` */
	CALL_KEEP,  /* takes whether to, in `first` */
	CALL_DEVICES, /* a list */
	CALL_DEVICE,  /* takes a number or CALL_THE_HUB in `first`, and gives `device` */
};

#define CALL_THE_HUB UINT32_MAX

struct call_mount {
	struct famfs_info info;
	char host[MOUNT_HOST_SIZE];	  /* as in mount_options */
	uint64_t pool_device, pool_inode; /* of device 0, for an earlier preloaded library; or 0 */
	uint32_t server_pid;
};

struct call_device {
	uint64_t token, size;
	uint64_t device, inode; /* of the file or node that the server has open */
	uint32_t number;
	char path[1024];
};

struct call_server {
	struct famfs_timing commits;  /* since this server started */
	struct famfs_timing requests; /* since the mount was made */
	uint64_t restarts;	      /* new servers, for any cause */
	uint64_t crashes;	      /* those of them that nobody asked for */
	uint64_t damage; /* requests that met damage or poison, since the last remount */
	uint32_t server_pid;
	uint32_t keeper_pid; /* 0 if it has gone, so that nothing would restart the server */
	uint32_t watchdog;   /* its timeout in seconds, or 0 */
	uint8_t read_only, nocto;
	char version[32];
	char last_crash[128]; /* its cause, or empty */
};

/* What is not given stays as it is. The last four can't change, and are only compared. */
struct call_remount {
	double timeout;	 /* negative if not given */
	uint32_t access; /* enum mount_access */
	uint8_t cto, nocto;
	uint8_t only_checks;
	uint32_t way; /* enum mount_way */
	uint32_t watchdog_timeout;
	char host[MOUNT_HOST_SIZE];
	char watchdog[MOUNT_WATCHDOG_SIZE];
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
		struct call_device device;
		struct call_server server;
		struct call_remount remount;
		struct famfs_usage usage;
		struct famfs_quota quota;
		struct call_cache cache;
		struct call_direct direct;
	};
};

_Static_assert(sizeof(struct call) == CALL_SIZE && _IOC_SIZE(FAMFS_IOC_CALL) == CALL_SIZE,
	       "a call fills the ioctl's buffer");

#endif
