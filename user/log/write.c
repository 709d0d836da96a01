/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Committing: a frame, or a whole new generation. */
#include "log/log.h"

/* Small, as damage to both copies loses a whole frame. */
#define CHECKPOINT_FRAME (4 * KIB)

int log_start_frame(byte_array *frame)
{
	frame->count = 0;
	if (array_reserve(frame, 4 * LINE))
		return -ENOMEM;
	frame->count = sizeof(struct media_frame);
	return 0;
}

int log_write(const struct volume *volume, const struct generation *g, uint32_t copy,
	      uint64_t position, const byte_array *lines)
{
	const uint64_t start = (position - g->start) * LINE;
	int err = 0;

	for_each_span(span, &g->copy[copy], start, start + lines->count)
		err = err
			      ?: pool_stream(volume->pool, span.offset,
					     lines->at + (span.start - start), span.length);
	return err;
}

/* One copy is enough to go on with, where the other's memory is poisoned. */
static int write_copies(const struct volume *volume, const struct generation *g, uint64_t position,
			const byte_array *lines)
{
	const int first = log_write(volume, g, 0, position, lines);

	return log_write(volume, g, 1, position, lines) ? first : 0;
}

int log_append(struct log *log, byte_array *frame, int64_t time, uint32_t slot)
{
	struct media_frame header = {
		.chain = log->chain, .position = log->position, .time = time, .slot = (uint16_t)slot
	};
	int err = frame_seal(log->volume->super.seed, &header, frame);

	err = err ?: write_copies(log->volume, &log->generation, log->position, frame);
	err = err ?: log_set_heads(log->volume, log->position + frame_lines(header.length));
	if (err)
		return err;
	log->position += frame_lines(header.length);
	log->chain = header.sum;
	return 0;
}

uint64_t checkpoint_size(uint64_t records)
{
	const uint64_t header = sizeof(struct media_frame);

	return records + (records / (CHECKPOINT_FRAME - header) + 1) * (header + LINE);
}

int checkpoint_begin(struct checkpoint *c, struct log *log, const extent_array *space,
		     uint64_t skipped, const struct media_frame *stamp)
{
	struct generation *g = &c->generation;
	uint64_t half = 0;
	int err = 0;

	*c = (struct checkpoint){ .log = log };
	for (size_t i = 0; i < space->count; i++)
		half += space->at[i].length;
	half = round_down(half / COPIES, PAGE);
	for (uint32_t copy = 0; copy < COPIES && !err; copy++) {
		extent_array part = { 0 };

		err = extents_slice(&part, space->at, space->count, copy * half, half);
		err = err ?: spans_set(&g->copy[copy], part.at, part.count, half);
		array_free(&part);
	}
	g->number = log->generation.number + 1;
	/* Past the old generation's end, so that a head alone says which one it is in. */
	g->start =
		max_u64(max_u64(log->generation.end + 1, log->position + skipped), FIRST_POSITION);
	g->end = g->start + half / LINE;
	g->previous_end = skipped ? 0 : log->position;
	g->previous_chain = skipped ? 0 : log->chain;
	c->header = (struct media_frame){ .position = g->start,
					  .time = stamp->time,
					  .slot = stamp->slot,
					  .flags = FRAME_CHECKPOINT };
	if (!err && g->end > POSITION_MAX)
		err = fail(EOVERFLOW, "the log has used all its positions; copy the files out");
	return err ?: log_start_frame(&c->frame);
}

static int write_frame(struct checkpoint *c)
{
	const struct log *log = c->log;
	int err = frame_seal(log->volume->super.seed, &c->header, &c->frame);

	if (!err && frame_lines(c->header.length) > c->generation.end - c->header.position)
		err = fail(ENOSPC, "the pool has no room for its metadata");
	err = err ?: write_copies(log->volume, &c->generation, c->header.position, &c->frame);
	c->header.position += frame_lines(c->header.length);
	c->header.chain = c->header.sum;
	if (log->pulse)
		log->pulse(log->owner);
	return err ?: log_start_frame(&c->frame);
}

int checkpoint_step(struct checkpoint *c)
{
	return c->frame.count >= CHECKPOINT_FRAME ? write_frame(c) : 0;
}

static int switch_generation(struct checkpoint *c)
{
	const struct volume *volume = c->log->volume;
	struct generation *g = &c->generation;
	int err = c->frame.count > sizeof(struct media_frame) ? write_frame(c) : 0, failures = 0;

	g->log_start = c->header.position;
	g->chain = c->header.chain;
	err = err ?: root_encode(volume->super.seed, g, &c->frame);
	if (err)
		return err;
	/* With both heads lost, a repair takes the newest root, so its checkpoint comes first. */
	pool_fence(volume->pool);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		failures += pool_stream(volume->pool, ROOT_AT(copy, g->number), c->frame.at,
					c->frame.count) != 0;
	return failures == COPIES ? -EIO : log_set_heads(volume, g->log_start);
}

int checkpoint_end(struct checkpoint *c, int err)
{
	struct log *log = c->log;

	err = err ?: switch_generation(c);
	array_free(&c->frame);
	if (err) {
		generation_free(&c->generation);
		return err;
	}
	generation_free(&log->generation);
	log->generation = c->generation;
	log->position = log->generation.log_start;
	log->chain = log->generation.chain;
	return 0;
}
