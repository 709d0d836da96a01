/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "format/frame.h"

#define SUM_SIZE sizeof(uint64_t)

void frame_seal(uint64_t seed, struct media_frame *header, uint8_t *bytes)
{
	const uint64_t padded = round_up(header->length, LINE);

	memset(bytes + header->length, 0, padded - header->length);
	memcpy(bytes, header, sizeof(*header));
	header->sum = checksum(seed, bytes + SUM_SIZE, padded - SUM_SIZE);
	memcpy(bytes, header, SUM_SIZE);
}

bool frame_header_fits(const struct media_frame *header, uint64_t lines)
{
	return header->length >= sizeof(*header) && header->length <= FRAME_MAX &&
	       frame_lines(header->length) <= lines && !(header->flags & ~FRAME_FLAGS) &&
	       header->position <= POSITION_MAX &&
	       (!(header->flags & FRAME_SWITCH) ||
		(header->flags == FRAME_SWITCH && header->length == LINE));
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
	return (struct media_extent){ .offset = FAMFS_WITHIN_DEVICE(extent.offset),
				      .device = (uint16_t)FAMFS_DEVICE_OF(extent.offset),
				      .pages = (uint32_t)(extent.length / PAGE) };
}

struct famfs_extent extent_decode(const uint8_t *bytes)
{
	struct media_extent media;

	memcpy(&media, bytes, sizeof(media));
	if (media.device >= DEVICES || media.reserved || media.offset % PAGE ||
	    media.offset >= FAMFS_POOL_MAX || media.pages * PAGE > EXTENT_MAX)
		return (struct famfs_extent){ 0 };
	return (struct famfs_extent){ device_start(media.device) + media.offset,
				      media.pages * PAGE };
}

void generation_free(struct generation *generation)
{
	for (uint32_t copy = 0; copy < COPIES; copy++)
		spans_free(&generation->copy[copy]);
}

int generation_place(struct generation *g, const struct media_pair *pairs, size_t count)
{
	g->checkpoint_line = root_size(count) / LINE;
	for (uint32_t copy = 0; copy < COPIES; copy++)
		for (size_t i = 0; i < count; i++)
			if (spans_add(&g->copy[copy], pairs[i].offset[copy], pairs[i].length))
				return -ENOMEM;
	return 0;
}

struct media_pair generation_pair(const struct generation *g, uint64_t line)
{
	const struct span first = spans_find(&g->copy[0], line * LINE, UINT64_MAX);
	const struct span second = spans_find(&g->copy[1], line * LINE, UINT64_MAX);

	return (struct media_pair){ { first.offset, second.offset },
				    min_u64(first.length, second.length) };
}

int generation_copy(struct generation *to, const struct generation *from)
{
	*to = *from;
	memset(to->copy, 0, sizeof(to->copy));
	for (uint32_t copy = 0; copy < COPIES; copy++)
		for_each_span(span, &from->copy[copy], 0, UINT64_MAX)
			if (spans_add(&to->copy[copy], span.offset, span.length))
				return -ENOMEM;
	return 0;
}

int root_encode(uint64_t seed, const struct generation *g, byte_array *bytes)
{
	struct media_root header = { .generation = g->number,
				     .log_start = g->log_start,
				     .chain = g->chain,
				     .log_line = g->log_line,
				     .token = g->token,
				     .pair_count = (uint32_t)g->copy[0].list.count,
				     .magic = ROOT_MAGIC };
	const size_t length = root_size(header.pair_count);
	uint8_t *next;

	bytes->count = 0;
	if (array_reserve(bytes, length))
		return -ENOMEM;
	bytes->count = length;
	memset(bytes->at, 0, length);
	next = mempcpy(bytes->at, &header, sizeof(header));
	for_each_span(span, &g->copy[0], 0, UINT64_MAX) {
		const struct media_pair pair = generation_pair(g, span.start / LINE);

		next = mempcpy(next, &pair, sizeof(pair));
	}
	header.sum = checksum(seed, bytes->at + SUM_SIZE, length - SUM_SIZE);
	memcpy(bytes->at, &header, SUM_SIZE);
	return 0;
}

bool pair_is_valid(const struct media_pair *pair)
{
	bool valid = pair->length && pair->length % LINE == 0;

	for (uint32_t copy = 0; copy < COPIES; copy++)
		valid = valid && FAMFS_WITHIN_DEVICE(pair->offset[copy]) >= FORMAT1_ROOTS_AT(0) &&
			pair->offset[copy] % LINE == 0 &&
			range_is_possible(pair->offset[copy], pair->length);
	return valid;
}

int root_decode(const struct super *super, const uint8_t *bytes, struct generation *g)
{
	struct media_root header;
	int err;

	memcpy(&header, bytes, sizeof(header));
	if (header.sum !=
	    checksum(super->seed, bytes + SUM_SIZE, root_size(header.pair_count) - SUM_SIZE))
		return refuse(EUCLEAN);
	if (header.reserved)
		return fail(EPROTONOSUPPORT, "a newer famfs wrote this log; upgrade famfs");
	*g = (struct generation){ .number = header.generation,
				  .log_line = header.log_line,
				  .log_start = header.log_start,
				  .chain = header.chain,
				  .token = header.token };
	err = generation_place(g, (const struct media_pair *)(bytes + sizeof(header)),
			       header.pair_count);
	g->end = g->log_start + generation_lines(g) - g->log_line;
	if (!err &&
	    (!g->number || g->copy[0].length > FAMFS_POOL_MAX ||
	     g->log_line <= g->checkpoint_line || g->log_line >= generation_lines(g) ||
	     g->log_start < FIRST_POSITION || g->log_start > POSITION_MAX || g->end > POSITION_MAX))
		err = refuse(EUCLEAN);
	if (err)
		generation_free(g);
	return err;
}
