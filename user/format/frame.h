/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The log's containers: frames, which hold records, and roots, which say where frames are. */
#ifndef FAMFS_FRAME_H
#define FAMFS_FRAME_H

#include "base/spans.h"
#include "format/super.h"

static inline uint64_t frame_lines(uint64_t length)
{
	return round_up(length, LINE) / LINE;
}

/* `bytes` is a header's room and then records. Pads it to whole lines, and sets the sum. */
int frame_seal(uint64_t seed, struct media_frame *header, byte_array *bytes);
/* Could this header begin a frame at `position` that ends by `limit`? */
bool frame_header_fits(const struct media_frame *header, uint64_t position, uint64_t limit);
/* `bytes` is the whole frame, whose header fits. */
bool frame_is_whole(uint64_t seed, const uint8_t *bytes);

/* A checkpoint and the log after it. */
struct generation {
	uint64_t number;
	uint64_t start, log_start, end; /* positions */
	uint64_t chain;
	uint64_t previous_end, previous_chain;
	struct spans copy[COPIES];
};

void generation_free(struct generation *generation);
int root_encode(uint64_t seed, const struct generation *generation, byte_array *bytes);
/* The length of the root that this header begins, or 0 if it begins none. */
size_t root_length(const struct media_root *header);
/* `bytes` is the whole root. -EUCLEAN if it is not valid. */
int root_decode(const struct super *super, const uint8_t *bytes, struct generation *generation);

struct media_extent extent_encode(struct famfs_extent extent);
/* The length is 0 if it is not valid. */
struct famfs_extent extent_decode(const uint8_t *bytes);

#endif
