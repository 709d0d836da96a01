/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What a FUSE mount's server and the preloaded library of `famfs run` agree on.
 *
 * The rule: a host has one copy of a file that anyone can change. While the kernel has
 * pages of it, programs may use the pool directly only if nobody can store to either.
 *
 * - A program asks before its first direct use of each chunk. The answer is a grant,
 *   which holds for as long as the file's epoch does.
 * - Every page enters the kernel's cache through a request. Before the server answers one
 *   that would break the rule, or cuts the file, it recalls all grants.
 * - A use that can't look at the epoch at each step, such as a mapping, holds a lease: a
 *   shared lock on the pool, which the kernel drops with the last such use, through fork,
 *   exec and death. A thread in each program heeds a recall, and has the kernel's mapping
 *   take the place of the direct one. The server waits until the lock is gone.
 * - A dying program keeps its leases to the last, and may need the server to get there. So
 *   that thread holds one more lock, which goes with the thread, at the count of recalls that it
 *   has heeded. If none of those lags, the leases that are left will never be used again.
 * - A lease is on each device that it reaches, and that thread's lock is there before it.
 */
#ifndef MOUNT_LEASE_H
#define MOUNT_LEASE_H

#include <famfs.h>
#include <stdint.h>

#define DIRECT_FILES 65536 /* in direct use at once, on one mount */

/* A System V segment, which only the server can write. */
struct direct_shared {
	uint64_t token;
	_Atomic uint32_t recalls; /* of any file; a futex */
	/* Moves when a descriptor may have come to mean something else. */
	_Alignas(64) _Atomic uint64_t descriptors;
	_Alignas(64) struct direct_counts {
		_Atomic uint64_t epoch, recalls;
		_Atomic uint64_t overruns; /* times that a recall went on without a lease's end */
	} files[DIRECT_FILES];
	/* The token of each, or 0. They fit in the last page of an earlier release's segment. */
	_Atomic uint64_t devices[FAMFS_DEVICE_NUMBERS];
};

/*
 * A second one, which anyone can write: when each file was last written directly. The server
 * takes a time only between its grant and now.
 */
struct direct_stamps {
	_Atomic int64_t files[DIRECT_FILES];
};

/* By how much it matters that a recall waits for them. */
enum lease {
	LEASE_WRITABLE_MAP,
	LEASE_MAP,
	LEASE_WRITES,	   /* a copy into the pool may be under way */
	LEASE_PRIVATE_MAP, /* may have pages of its own, so it stays; it only pins */
	LEASES
};

#define DIRECT_WRITE 0x1U
#define DIRECT_MAP 0x2U
#define DIRECT_PAGE_CACHE 0x4U /* the kernel is about to map this open file */
#define DIRECT_DROP 0x8U       /* if the kernel's pages are in the way, have it drop them */
#define DIRECT_SYNCED 0x10U    /* an fsync has followed that, so none is on its way back */
#define DIRECT_NEW_FLAGS 0x20U /* the open file's flags have changed */
#define DIRECT_STORED 0x40U    /* the range was written as the epoch moved; this asks for nothing */

enum direct_refusal {
	DIRECT_NOT_JOINED = 1,
	DIRECT_PARTIAL,
	DIRECT_MAPPED_BY_KERNEL,
	DIRECT_SETUID,
	DIRECT_IN_PAGE_CACHE,
	DIRECT_IN_RECALL,
	DIRECT_SPARSE,
};

/* May the caller use this range in the pool? */
struct call_direct {
	uint64_t offset, length; /* a length of 0 only asks for the reply */
	uint32_t flags;
	/* The reply */
	uint32_t refusal; /* 0 or an enum direct_refusal */
	uint32_t index;	  /* of the file, in both segments */
	uint32_t unused;
	uint64_t size, epoch, recalls;
	uint64_t token;	    /* tells this server's segment from any other */
	uint64_t reach_key; /* a shared lock on this byte of the pool keeps the server's pins */
	uint64_t lease_keys;
	int32_t segment, stamps_segment;
};

static inline uint64_t lease_key(uint64_t lease_keys, uint32_t index, enum lease lease)
{
	return lease_keys + (uint64_t)index * LEASES + lease;
}

#define HEEDED_KEYS (UINT32_C(1) << 19)
_Static_assert(DIRECT_FILES *LEASES <= HEEDED_KEYS, "they come after the leases");

static inline uint64_t heeded_key(uint64_t lease_keys, uint32_t recalls)
{
	return lease_keys + HEEDED_KEYS + recalls % HEEDED_KEYS;
}

#endif
