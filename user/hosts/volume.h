/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A pool whose superblock has been read: where its words are, and how they are checked. */
#ifndef FAMFS_VOLUME_H
#define FAMFS_VOLUME_H

#include "hosts/roster.h"

struct volume {
	struct pool *pool;
	struct super super;
	struct members *members; /* NULL where one device is looked at alone */
};

/* One copy, as it is in memory now. */
int volume_read_super(struct pool *pool, uint64_t offset, struct super *super);
/* From whichever copy is good. */
int volume_init(struct volume *volume, struct pool *pool);
/* True if neither is, and the spare is. */
bool volume_init_spare(struct volume *volume, struct pool *pool);
/* -ENODEV unless a good superblock still says that this is the same file system. */
int volume_verify(const struct volume *volume);

/* As far as the roster was last seen to say. The desks say so sooner. */
static inline bool volume_hub_has_moved(const struct volume *volume)
{
	return volume->members &&
	       __atomic_load_n(&volume->members->hub_has_moved, __ATOMIC_ACQUIRE);
}

/* Leaves the fence to the caller. */
int volume_write_super(struct pool *pool, struct super *super, uint64_t offset);

/* From this host's cache, if it is there. WORD_BAD if it fails its check. */
static inline uint64_t word_get(const struct volume *volume, uint64_t offset)
{
	return word_decode(volume->super.seed, offset, pool_load(volume->pool, offset));
}

static inline int word_set(const struct volume *volume, uint64_t offset, uint64_t value)
{
	return pool_store(volume->pool, offset, word_encode(volume->super.seed, offset, value));
}

#endif
