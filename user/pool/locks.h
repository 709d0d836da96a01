/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The keys of pool_lock(): offsets of one-byte open-file-description locks on
 * the pool's file or device node, far past the end of any pool.
 */
#ifndef FAMFS_LOCKS_H
#define FAMFS_LOCKS_H

#include <stdbool.h>
#include <stdint.h>

#define LOCK_KEYS (UINT64_C(1) << 60)
#define LOCK_KEY_COUNT (UINT64_C(2) << 40)

/* Held while a process of this identity finds or claims the host's slot. */
static inline uint64_t lock_key_join(uint64_t identity)
{
	return LOCK_KEYS + (uint32_t)identity;
}

/* Held by the one process of the host that may write its ballot and its stages. */
static inline uint64_t lock_key_commit(uint32_t slot)
{
	return LOCK_KEYS + (UINT64_C(1) << 32) + slot;
}

/* The same for its ticket. */
static inline uint64_t lock_key_checkpoint(uint32_t slot)
{
	return LOCK_KEYS + (UINT64_C(5) << 32) + slot;
}

/* An owner, as famfs_owner() gives it, has its slot and seat in the low bits. */
#define OWNER_SEAT_ID_BITS 20
#define OWNER_SEAT_ID(owner) ((owner) & ((UINT64_C(1) << OWNER_SEAT_ID_BITS) - 1))

/* Held by the process in the seat. */
static inline uint64_t lock_key_alive(uint64_t owner)
{
	return LOCK_KEYS + (UINT64_C(2) << 32) + OWNER_SEAT_ID(owner);
}

/*
 * Held shared by all that can reach memory under the seat's pins: its process, a
 * mount, a mapping. The seat is cleaned up only when none is left.
 */
static inline uint64_t lock_key_reach(uint64_t owner)
{
	return LOCK_KEYS + (UINT64_C(3) << 32) + OWNER_SEAT_ID(owner);
}

/* These are taken on every device, as a mapping of any keeps them. The rest are the hub's. */
static inline bool lock_key_is_a_seats(uint64_t key)
{
	return key >= lock_key_alive(0) && key <= lock_key_reach(UINT64_MAX);
}

/* Held by mkfs or a conversion, from its first look at the pool to its last store. */
#define LOCK_KEY_FORMAT (LOCK_KEYS + (UINT64_C(4) << 32))

/* The first of 2^20 keys that the seat's mount server gives out; see mount/fuse/lease.h. */
static inline uint64_t lock_key_leases(uint64_t owner)
{
	return LOCK_KEYS + (UINT64_C(1) << 40) + (OWNER_SEAT_ID(owner) << 20);
}

#endif
