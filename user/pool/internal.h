/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Shared by the files that implement pool.h on real memory. */
#ifndef FAMFS_POOL_INTERNAL_H
#define FAMFS_POOL_INTERNAL_H

#include <pthread.h>
#include <sys/stat.h>

#include "pool/pool.h"

/* Only its descriptors change once it is attached. One that grows is replaced by a copy. */
struct device {
	struct pool_facts facts;
	uint8_t *memory;
	struct pool_view whole;
	int fd;	      /* POOL_PROCESS; never mapped, so that it ends with the process */
	int anchor;   /* POOL_ANCHOR */
	int aperture; /* from the module, mapped in the device's place; or negative */
	uint32_t number;
	struct device *older; /* of all that the pool has had: a thread may still be in one */
	char path[];
};

struct held_lock {
	uint64_t key;
	enum pool_holder holder;
	enum pool_lock lock;
};

struct pool {
	struct device *devices[DEVICES]; /* read with no lock, as is `hub` */
	uint32_t hub, old_hub;
	uint64_t head;
	pool_find_fn *find;
	void *context;
	bool coherent;
	bool flush_streams;
	bool inherited;
	struct pool *next_open;

	pthread_mutex_t lock; /* for the rest, and the descriptors */
	struct device *newest;
	struct held_lock held[8]; /* of seats, to be taken on devices that come later */
	bool has_dropped_anchor;
};

static inline struct device *device_at(const struct pool *pool, uint32_t number)
{
	return number < DEVICES ? __atomic_load_n(&pool->devices[number], __ATOMIC_ACQUIRE) : NULL;
}

/* ---- views.c ---- */

int device_map_whole(struct device *device, int flags);

/* ---- locks.c: with the pool's lock ---- */

void device_take_locks(const struct pool *pool, const struct device *device);

/* ---- device.c and memory.c ---- */

/* Learns the kind, size and alignment. */
int device_describe(int fd, const struct stat *st, struct pool_facts *facts);
/* Does mmap of the descriptor reach the memory? If not, only an aperture does. */
bool device_maps_itself(int fd, const struct pool_facts *facts);
/* Returns a descriptor that maps a device directly, through the module. */
int device_aperture(int fd);

/* Makes a bus error in an access to the pool an -EIO. */
void memory_catch_faults(void);

#endif
