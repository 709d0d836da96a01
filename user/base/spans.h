/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A range of bytes that is scattered in the pool: a file, or one copy of a log. */
#ifndef FAMFS_SPANS_H
#define FAMFS_SPANS_H

#include "base/base.h"
#include "famfs.h"

/* No extent is longer, so that its pages fit the format's 32 bits. */
#define EXTENT_MAX (UINT64_C(1) << 43)

#define DEVICES ((uint32_t)FAMFS_DEVICE_NUMBERS)
#define NO_DEVICE UINT32_MAX
#define ALL_DEVICES ((1U << DEVICES) - 1)

static inline uint64_t device_start(uint32_t device)
{
	return (uint64_t)device << FAMFS_DEVICE_SHIFT;
}

/* Could any pool have the range? */
static inline bool range_is_possible(uint64_t offset, uint64_t length)
{
	return FAMFS_DEVICE_OF(offset) < DEVICES &&
	       length <= FAMFS_POOL_MAX - FAMFS_WITHIN_DEVICE(offset);
}

typedef ARRAY(struct famfs_extent) extent_array;

/* Appends, and merges with the last extent where it can. An offset of 0 is a hole. */
int extents_add(extent_array *list, uint64_t offset, uint64_t length);
/* Appends the part of `from` that lies at bytes [start, start + length) of it. */
int extents_slice(extent_array *list, const struct famfs_extent *from, size_t count, uint64_t start,
		  uint64_t length);

struct span {
	uint64_t start;	 /* in the range */
	uint64_t offset; /* in the pool */
	uint64_t length;
};

/* Extents indexed for look-up by position. */
struct spans {
	ARRAY(struct span) list;
	uint64_t length;
};

/* Takes the first `limit` bytes of the extents. Changes nothing if it fails. */
int spans_set(struct spans *spans, const struct famfs_extent *extents, size_t count,
	      uint64_t limit);
int spans_add(struct spans *spans, uint64_t offset, uint64_t length);
void spans_free(struct spans *spans);
/* The first span of [start, end); its length is 0 if nothing of that is in the range. */
struct span spans_find(const struct spans *spans, uint64_t start, uint64_t end);

/* Loops over the spans of [from, to), clipped to the range. */
#define for_each_span(each, spans, from, to)                                                       \
	for (struct span each = spans_find(spans, from, to); (each).length;                        \
	     (each) = spans_find(spans, (each).start + (each).length, to))

#endif
