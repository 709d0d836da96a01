/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "format/frame.h"

#define SUM_SIZE sizeof(uint64_t)

int frame_seal(uint64_t seed, struct media_frame *header, byte_array *bytes)
{
	const size_t padding = round_up(bytes->count, LINE) - bytes->count;

	if (array_reserve(bytes, padding))
		return -ENOMEM;
	header->length = (uint32_t)bytes->count;
	memset(bytes->at + bytes->count, 0, padding);
	bytes->count += padding;
	memcpy(bytes->at, header, sizeof(*header));
	header->sum = checksum(seed, bytes->at + SUM_SIZE, bytes->count - SUM_SIZE);
	memcpy(bytes->at, header, SUM_SIZE);
	return 0;
}

bool frame_header_fits(const struct media_frame *header, uint64_t position, uint64_t limit)
{
	return header->position == position && header->length >= sizeof(*header) &&
	       header->length <= FRAME_MAX && frame_lines(header->length) <= limit - position &&
	       !(header->flags & ~FRAME_CHECKPOINT);
}

bool frame_is_whole(uint64_t seed, const uint8_t *bytes)
{
	struct media_frame header;

	memcpy(&header, bytes, sizeof(header));
	return header.sum ==
	       checksum(seed, bytes + SUM_SIZE, round_up(header.length, LINE) - SUM_SIZE);
}

struct media_extent extent_encode(struct famfs_extent extent)
{
	return (struct media_extent){ .offset = extent.offset,
				      .pages = (uint32_t)(extent.length / PAGE) };
}

struct famfs_extent extent_decode(const uint8_t *bytes)
{
	struct media_extent media;

	memcpy(&media, bytes, sizeof(media));
	if (media.device || media.reserved || media.offset % PAGE ||
	    media.offset > FAMFS_POOL_MAX || media.pages * PAGE > EXTENT_MAX)
		return (struct famfs_extent){ 0 };
	return (struct famfs_extent){ media.offset, media.pages * PAGE };
}

void generation_free(struct generation *generation)
{
	for (uint32_t copy = 0; copy < COPIES; copy++)
		spans_free(&generation->copy[copy]);
}

size_t root_length(const struct media_root *header)
{
	const uint64_t count = (uint64_t)header->extent_count[0] + header->extent_count[1];

	if (!header->extent_count[0] || !header->extent_count[1] || count > ROOT_EXTENTS_MAX)
		return 0;
	return round_up(sizeof(*header) + count * sizeof(struct media_extent), LINE);
}

int root_encode(uint64_t seed, const struct generation *g, byte_array *bytes)
{
	struct media_root header = {
		.generation = g->number,
		.start = g->start,
		.log_start = g->log_start,
		.chain = g->chain,
		.previous_end = g->previous_end,
		.previous_chain = g->previous_chain,
		.extent_count = { (uint32_t)g->copy[0].list.count,
				  (uint32_t)g->copy[1].list.count },
	};
	const size_t length = root_length(&header);
	uint8_t *next;

	if (!length)
		return fail(ENOSPC, "the log's space is in too many extents");
	bytes->count = 0;
	if (array_reserve(bytes, length))
		return -ENOMEM;
	bytes->count = length;
	memset(bytes->at, 0, length);
	next = mempcpy(bytes->at, &header, sizeof(header));
	for (uint32_t copy = 0; copy < COPIES; copy++)
		for_each_span(span, &g->copy[copy], 0, UINT64_MAX) {
			const struct media_extent extent =
				extent_encode((struct famfs_extent){ span.offset, span.length });

			next = mempcpy(next, &extent, sizeof(extent));
		}
	header.sum = checksum(seed, bytes->at + SUM_SIZE, length - SUM_SIZE);
	memcpy(bytes->at, &header, SUM_SIZE);
	return 0;
}

static int decode_copy(const struct super *super, const uint8_t *bytes, uint32_t count,
		       struct spans *copy)
{
	extent_array list = { 0 };
	int err = 0;

	for (uint32_t i = 0; i < count && !err; i++) {
		const struct famfs_extent e =
			extent_decode(bytes + i * sizeof(struct media_extent));

		if (!e.length || e.offset < log_space_at(super) ||
		    e.offset + e.length > super->pool_size)
			err = refuse(EUCLEAN);
		else
			err = array_push(&list, e);
	}
	err = err ?: spans_set(copy, list.at, list.count, UINT64_MAX);
	array_free(&list);
	return err;
}

int root_decode(const struct super *super, const uint8_t *bytes, struct generation *g)
{
	const uint8_t *extents = bytes + sizeof(struct media_root);
	struct media_root header;
	int err;

	memcpy(&header, bytes, sizeof(header));
	if (header.sum != checksum(super->seed, bytes + SUM_SIZE, root_length(&header) - SUM_SIZE))
		return refuse(EUCLEAN);
	*g = (struct generation){
		.number = header.generation,
		.start = header.start,
		.log_start = header.log_start,
		.chain = header.chain,
		.previous_end = header.previous_end,
		.previous_chain = header.previous_chain,
	};
	err = decode_copy(super, extents, header.extent_count[0], &g->copy[0]);
	extents += header.extent_count[0] * sizeof(struct media_extent);
	err = err ?: decode_copy(super, extents, header.extent_count[1], &g->copy[1]);
	g->end = g->start + g->copy[0].length / LINE;
	if (!err &&
	    (g->copy[0].length != g->copy[1].length || g->copy[0].length > super->pool_size ||
	     g->start < FIRST_POSITION || g->start > POSITION_MAX || g->end > POSITION_MAX ||
	     g->log_start <= g->start || g->log_start > g->end || g->previous_end >= g->start))
		err = refuse(EUCLEAN);
	if (err)
		generation_free(g);
	return err;
}
