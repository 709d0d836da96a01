/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Counting how long things take. Each count has one writer at a time. */
#ifndef FAMFS_TIMING_H
#define FAMFS_TIMING_H

#include <famfs.h>

static inline void timing_add(struct famfs_timing *timing, uint64_t ns)
{
	uint32_t bucket = 0;

	while (bucket < FAMFS_TIMING_BUCKETS && ns > FAMFS_TIMING_BOUND(bucket))
		bucket++;
	timing->count++;
	timing->total_ns += ns;
	if (ns > timing->longest_ns)
		timing->longest_ns = ns;
	if (bucket < FAMFS_TIMING_BUCKETS)
		timing->buckets[bucket]++;
}

#endif
