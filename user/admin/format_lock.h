/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* One mkfs or conversion at a time, among hosts that have no host table yet. */
#ifndef FAMFS_FORMAT_LOCK_H
#define FAMFS_FORMAT_LOCK_H

#include "format/media.h"
#include "pool/pool.h"

struct format_lock {
	struct pool *pool;
	uint64_t cell, flag; /* its offset, and what we raised there */
};

/*
 * -EBUSY if another has held it for seconds; `force` then breaks it. `holder`, unless 0, names
 * a caller that no other runs beside, and that so may take over what it left when it was killed.
 */
int format_lock(struct pool *pool, bool force, uint32_t holder, struct format_lock *lock);
/* Says if it was still ours. */
bool format_unlock(const struct format_lock *lock);

#endif
