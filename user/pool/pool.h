/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The memory that hosts share, and how little it promises. The simulator has a
 * second implementation of this header and of machine.h.
 *
 * A store may reach memory at any time, and surely has only after a write-back
 * and a fence. A load may come from a line of any age, unless an invalidation
 * and a fence came before it. Lines are written back whole.
 *
 * An offset has a device's number on top. But those in the pool's head, where the host table is,
 * lead to the head of whichever device is the hub.
 */
#ifndef FAMFS_POOL_H
#define FAMFS_POOL_H

#include "base/spans.h"

struct pool;

/* Of one device. */
struct pool_facts {
	uint64_t size;
	uint64_t alignment; /* of both ends of a mapping */
	uint64_t node;	    /* equal for the processes that see each other's pool_lock() */
	enum famfs_pool_kind kind;
	bool writable;
	const char *path;
};

enum pool_access {
	POOL_READ,
	POOL_WRITE,
	POOL_WRITE_IF_ALLOWED,
	POOL_LOCKS_ONLY, /* maps nothing: the largest pool fits an address space only once */
};

/* Its only device is number 0, and the hub. */
int pool_open(const char *path, enum pool_access access, struct pool **pool);
void pool_close(struct pool *pool);
/* The hub's. They last until the pool is closed. */
const struct pool_facts *pool_facts(const struct pool *pool);
/* In the child of a fork(), where the pool is neither mapped nor open. */
bool pool_is_inherited(const struct pool *pool);
/* Hardware keeps caches coherent: write-back and invalidation do nothing. */
void pool_set_coherent(struct pool *pool, bool coherent);

/* Tries to attach the device, or more of it. After an error, accesses there give that. */
typedef int pool_find_fn(void *context, uint32_t device);

/* Gives the first device its number, and the head its size. It stays the hub. */
void pool_arrange(struct pool *pool, uint32_t number, uint64_t head, pool_find_fn *find,
		  void *context);
/* One thread at a time. With no `path` it takes in what the device has gained. */
int pool_attach(struct pool *pool, uint32_t number, const char *path);
/* What is stored there from now on is lost, and loads give zeros or -EIO. */
void pool_detach(struct pool *pool, uint32_t number);
/* Locks are taken on `old_hub` too, which may be NO_DEVICE, for as long as that is attached. */
void pool_set_hub(struct pool *pool, uint32_t hub, uint32_t old_hub);
uint32_t pool_hub(const struct pool *pool);
/* NULL unless it is attached. */
const struct pool_facts *pool_device(const struct pool *pool, uint32_t number);
/* The error that an access there would give for lack of the device. */
int pool_check_reach(struct pool *pool, uint64_t offset, uint64_t length);

/* These give -EIO where the memory is poisoned or gone. */
int pool_read(struct pool *pool, uint64_t offset, void *buffer, size_t length);
int pool_write(struct pool *pool, uint64_t offset, const void *buffer, size_t length);
/* One aligned, untorn, little-endian word. Memory that can't be read loads as 0. */
uint64_t pool_load(struct pool *pool, uint64_t offset);
int pool_store(struct pool *pool, uint64_t offset, uint64_t value);
/* Write whole lines and start their write-back, without filling the cache. */
int pool_stream(struct pool *pool, uint64_t offset, const void *buffer, size_t length);
int pool_zero(struct pool *pool, uint64_t offset, uint64_t length);

/* The same -EIO for a bus error anywhere in `run`, which must hold nothing. Does not nest. */
int pool_guard(int (*run)(void *context), void *context);

void pool_write_back(struct pool *pool, uint64_t offset, uint64_t length);
/* Writes dirty lines back before it drops them. */
void pool_invalidate(struct pool *pool, uint64_t offset, uint64_t length);
/* In the head: as a call for each line, but they overlap. A line's words are loaded in order. */
void pool_invalidate_lines(struct pool *pool, const uint64_t *offsets, size_t count);
void pool_load_lines(struct pool *pool, const uint64_t *offsets, size_t count,
		     uint64_t (*lines)[LINE / 8]);
/* Completes this thread's write-backs and invalidations, before any later load or store. */
void pool_fence(struct pool *pool);

static inline void pool_persist(struct pool *pool, uint64_t offset, uint64_t length)
{
	pool_write_back(pool, offset, length);
	pool_fence(pool);
}

static inline void pool_refresh(struct pool *pool, uint64_t offset, uint64_t length)
{
	pool_invalidate(pool, offset, length);
	pool_fence(pool);
}

struct pool_view {
	void *address; /* of the first byte */
	void *base;    /* of the whole mapping, which alignment may have widened */
	size_t length;
};

/* Maps the first `length` bytes of the spans as one range. A hole shows zeros. */
int pool_map(struct pool *pool, const struct spans *spans, uint64_t length, bool writable,
	     struct pool_view *view);
/* Has the view show other spans of the same length. After a failure it may show some of each. */
int pool_remap(struct pool *pool, const struct spans *spans, bool writable,
	       const struct pool_view *view);
void pool_unmap(const struct pool_view *view);

/*
 * Locks among the processes of one machine, which end with their holder. A lock
 * taken through POOL_ANCHOR also lasts while a pool_map() view, in any process,
 * or a copy of pool_anchor()'s descriptor does. `key` is from locks.h.
 */
enum pool_holder {
	POOL_PROCESS,
	POOL_ANCHOR
};
enum pool_lock {
	POOL_UNLOCKED,
	POOL_SHARED,
	POOL_EXCLUSIVE
};

/* Never waits. */
bool pool_lock(struct pool *pool, enum pool_holder holder, uint64_t key, enum pool_lock lock);
/* Does anything but this pool's POOL_PROCESS hold one of `count` keys? */
bool pool_is_locked(struct pool *pool, uint64_t key, uint64_t count);
/* The hub's. */
int pool_anchor(struct pool *pool);
/* A new descriptor. */
int pool_copy_anchor(struct pool *pool, uint32_t number);
/* Lets go of the anchor, which others may still hold. No pool_map() may follow. */
void pool_drop_anchor(struct pool *pool);

#endif
