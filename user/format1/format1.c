/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "format1/format1.h"

#define HEAD_ALONE (POSITION_MAX + 1) /* its writer could not reach the other head */

/* Followed by the extents of copy 0, then those of copy 1. */
struct format1_root {
	uint64_t sum; /* of all that follows, to the end of the last line */
	uint64_t generation;
	uint64_t start;	    /* the position of its first line */
	uint64_t log_start; /* where the checkpoint ends */
	uint64_t chain;	    /* the sum of the checkpoint's last frame */
	uint64_t unread[2];
	uint32_t extent_count[COPIES];
} MEDIA;
CHECK_SIZE(format1_root, LINE);

static bool read_header(const struct volume *volume, uint64_t at, struct format1_root *header)
{
	pool_refresh(volume->pool, at, sizeof(*header));
	return !pool_read(volume->pool, at, header, sizeof(*header));
}

/* The lower valid head counts, unless one is marked. */
static uint64_t read_heads(const struct volume *volume)
{
	uint64_t head[COPIES];

	for (uint32_t copy = 0; copy < COPIES; copy++) {
		pool_refresh(volume->pool, FORMAT1_HEAD_AT(copy), LINE);
		head[copy] = word_get(volume, FORMAT1_HEAD_AT(copy));
	}
	if (head[0] == WORD_BAD || head[1] == WORD_BAD || !((head[0] | head[1]) & HEAD_ALONE))
		return head[0] == WORD_BAD && head[1] == WORD_BAD
			       ? 0
			       : min_u64(head[0], head[1]) & POSITION_MAX;
	return max_u64(head[0], head[1]) & POSITION_MAX;
}

struct log_end format1_end(const struct volume *volume)
{
	struct log_end end = { .position = read_heads(volume) };

	for (uint32_t i = 0; i < 2 * COPIES && !end.root[0]; i++) {
		struct generation g;

		if (format1_read_root(volume, FORMAT1_ROOT_AT(i / 2, i), &g))
			continue;
		for (uint32_t copy = 0;
		     copy < COPIES && g.log_start <= end.position && end.position <= g.end; copy++)
			end.root[copy] = FORMAT1_ROOT_AT(copy, i);
		generation_free(&g);
	}
	return end;
}

static int decode(const struct super *super, const struct format1_root *header,
		  const uint8_t *extents, struct generation *g)
{
	int err = 0;

	*g = (struct generation){ .number = header->generation,
				  .log_line = header->log_start - header->start,
				  .log_start = header->log_start,
				  .chain = header->chain };
	for (uint32_t copy = 0; copy < COPIES; copy++)
		for (uint32_t i = 0; i < header->extent_count[copy] && !err; i++) {
			const struct famfs_extent e = extent_decode(extents);

			extents += sizeof(struct media_extent);
			err = e.length && e.offset > spare_at(super) &&
					      e.offset + e.length <= super->pool_size
				      ? spans_add(&g->copy[copy], e.offset, e.length)
				      : refuse(EUCLEAN);
		}
	g->end = header->start + generation_lines(g);
	if (!err &&
	    (g->copy[0].length != g->copy[1].length || g->copy[0].length > super->pool_size ||
	     header->start < FIRST_POSITION || header->start > POSITION_MAX ||
	     g->end > POSITION_MAX || g->log_start <= header->start || g->log_start > g->end))
		err = refuse(EUCLEAN);
	if (err)
		generation_free(g);
	return err;
}

int format1_read_root(const struct volume *volume, uint64_t at, struct generation *generation)
{
	struct format1_root header;
	uint64_t length;
	uint8_t *bytes;
	int err;

	if (!at || !read_header(volume, at, &header))
		return refuse(EUCLEAN);
	length = round_up(sizeof(header) +
				  sizeof(struct media_extent) * ((uint64_t)header.extent_count[0] +
								 header.extent_count[1]),
			  LINE);
	if (length > FORMAT1_ROOT_SIZE)
		return refuse(EUCLEAN);
	bytes = malloc(length);
	if (!bytes)
		return refuse(ENOMEM);
	pool_refresh(volume->pool, at, length);
	if (pool_read(volume->pool, at, bytes, length) ||
	    memcmp(bytes, &header, sizeof(header)) != 0 ||
	    header.sum != checksum(volume->super.seed, bytes + sizeof(header.sum),
				   length - sizeof(header.sum)))
		err = refuse(EUCLEAN);
	else
		err = decode(&volume->super, &header, bytes + sizeof(header), generation);
	free(bytes);
	return err;
}

void format1_expect(const struct log *log, uint64_t line, struct media_frame *header)
{
	header->position = log->generation.log_start - log->generation.log_line + line;
	header->chain = 0;
	if (line)
		memcpy(&header->chain, log->frame.at, sizeof(header->chain));
}
