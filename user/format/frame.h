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

static inline uint16_t frame_key(const struct media_frame *header)
{
	return (uint16_t)(header->key_high << 8 | header->key_low);
}

/* `bytes` has a header's room, then records up to header->length, then room to end the line. */
void frame_seal(uint64_t seed, struct media_frame *header, uint8_t *bytes);
/* Could this header begin a frame of at most that many lines? */
bool frame_header_fits(const struct media_frame *header, uint64_t lines);
/* `bytes` is the whole frame, whose header fits. */
bool frame_is_whole(uint64_t seed, const uint8_t *bytes);

/* A root, a checkpoint, and the log after it. Both copies have the same length. */
struct generation {
	uint64_t number;		    /* 0: none */
	uint64_t checkpoint_line, log_line; /* from the start of a copy */
	uint64_t log_start, end;	    /* positions */
	uint64_t chain;
	uint32_t token;
	struct spans copy[COPIES];
};

typedef ARRAY(struct media_pair) pair_array;

static inline uint64_t generation_line(const struct generation *g, uint64_t position)
{
	return g->log_line + (position - g->log_start);
}

static inline uint64_t generation_lines(const struct generation *g)
{
	return g->copy[0].length / LINE;
}

static inline uint64_t root_size(uint64_t pairs)
{
	return round_up(sizeof(struct media_root) + pairs * sizeof(struct media_pair), LINE);
}

/* Sets the copies, and checkpoint_line. */
int generation_place(struct generation *generation, const struct media_pair *pairs, size_t count);
/* The longest stretch from `line` on that is in one piece in both copies. */
struct media_pair generation_pair(const struct generation *generation, uint64_t line);
int generation_copy(struct generation *to, const struct generation *from);
void generation_free(struct generation *generation);

int root_encode(uint64_t seed, const struct generation *generation, byte_array *bytes);
/* In any pool: a reader may not have heard of a device yet. */
bool pair_is_valid(const struct media_pair *pair);
/* `bytes` is the whole root, whose pairs are valid. -EUCLEAN if the rest is not. */
int root_decode(const struct super *super, const uint8_t *bytes, struct generation *generation);

struct media_extent extent_encode(struct famfs_extent extent);
/* The length is 0 if it is not valid. */
struct famfs_extent extent_decode(const uint8_t *bytes);

#endif
