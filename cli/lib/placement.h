/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The flags of cp and creat that say where in a pool a file goes. */
#ifndef CLI_PLACEMENT_H
#define CLI_PLACEMENT_H

#include "lib/args.h"
#include "lib/tree.h"

struct placement {
	struct famfs_layout layout;
	bool stripe;
	const char *devices; /* with commas between */
};

/* clang-format off */
#define PLACEMENT_FLAGS(p) \
	{ 0, "stripe", NULL, NULL, &(p)->stripe, "stripe over all the pool's devices" }, \
	{ 0, "device", "DEVICE,...", parse_text, &(p)->devices, \
	  "keep on this device, or stripe over these; by path or number" }, \
	{ 'N', "nstrips", "N", parse_count, &(p)->layout.strips, "interleave over N strips" }, \
	{ 'B', "nbuckets", "N", parse_count, &(p)->layout.buckets, \
	  "in different ones of N equal parts of the pool" }, \
	{ 'C', "chunksize", "SIZE", parse_size, &(p)->layout.chunk, \
	  "in chunks of SIZE: a power of two from 2M" }
/* clang-format on */

void placement_check(const struct args *args, struct placement *placement);
/* The layout of files in `dir`. Errors are for fail(). */
int placement_apply(const struct placement *placement, const struct dir *dir,
		    struct famfs_layout *layout);

#endif
