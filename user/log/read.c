/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Following the log. Only a validated private copy of a frame is ever believed. */
#include "log/log.h"

#define READ_AHEAD (256 * KIB / LINE)

void log_free(struct log *log)
{
	generation_free(&log->generation);
	array_free(&log->frame);
}

int log_read_root(const struct volume *volume, uint32_t copy, uint64_t parity,
		  struct generation *generation)
{
	const uint64_t at = ROOT_AT(copy, parity);
	struct media_root header;
	uint8_t *bytes;
	size_t length;
	int err;

	pool_refresh(volume->pool, at, sizeof(header));
	if (pool_read(volume->pool, at, &header, sizeof(header)))
		return refuse(EUCLEAN);
	length = root_length(&header);
	if (!length || (header.generation & 1) != (parity & 1))
		return refuse(EUCLEAN);
	bytes = malloc(length);
	if (!bytes)
		return refuse(ENOMEM);
	memcpy(bytes, &header, sizeof(header));
	length -= sizeof(header);
	pool_refresh(volume->pool, at + sizeof(header), length);
	err = pool_read(volume->pool, at + sizeof(header), bytes + sizeof(header), length)
		      ? refuse(EUCLEAN)
		      : root_decode(&volume->super, bytes, generation);
	free(bytes);
	return err;
}

/* A root whose writer died before moving the heads holds no position that a head has had. */
int log_find_generation(const struct volume *volume, uint64_t position, struct generation *found)
{
	for (uint32_t i = 0; i < 2 * COPIES; i++) {
		const int err = log_read_root(volume, i / 2, i, found);

		if (err == -ENOMEM)
			return err;
		if (!err && found->log_start <= position && position <= found->end)
			return 0;
		if (!err)
			generation_free(found);
	}
	return fail(EUCLEAN, "both copies of the log's root are damaged");
}

static void refresh_lines(const struct log *log, uint32_t copy, uint64_t from, uint64_t to)
{
	const struct generation *g = &log->generation;

	for_each_span(span, &g->copy[copy], (from - g->start) * LINE, (to - g->start) * LINE)
		pool_invalidate(log->volume->pool, span.offset, span.length);
	pool_fence(log->volume->pool);
}

/*
 * Lines are invalidated only after a head has shown them committed, as a stale
 * one can be fetched again at any moment before that.
 */
static int read_lines(struct log *log, uint32_t copy, uint64_t from, uint64_t to, uint64_t limit)
{
	const struct generation *g = &log->generation;
	const uint64_t start = (from - g->start) * LINE, length = (to - from) * LINE;

	if (array_reserve(&log->frame, length))
		return -ENOMEM;
	if (copy || !log->fresh_to) {
		refresh_lines(log, copy, from, to);
	} else if (to > log->fresh_to) {
		const uint64_t ahead = max_u64(to, min_u64(limit, from + READ_AHEAD));

		refresh_lines(log, copy, max_u64(from, log->fresh_to), ahead);
		log->fresh_to = ahead;
		if (log->pulse)
			log->pulse(log->owner);
	}
	for_each_span(span, &g->copy[copy], start, start + length) {
		if (pool_read(log->volume->pool, span.offset, log->frame.at + log->frame.count,
			      span.length))
			return refuse(EUCLEAN);
		log->frame.count += span.length;
	}
	return 0;
}

int log_read_frame(struct log *log, uint32_t copy, uint64_t position, uint64_t limit,
		   struct media_frame *header)
{
	const bool in_checkpoint = position < log->generation.log_start;
	int err;

	log->frame.count = 0;
	err = position < limit ? read_lines(log, copy, position, position + 1, limit)
			       : refuse(EUCLEAN);
	if (err)
		return err;
	memcpy(header, log->frame.at, sizeof(*header));
	if (!frame_header_fits(header, position,
			       in_checkpoint ? log->generation.log_start : limit) ||
	    in_checkpoint != (header->flags == FRAME_CHECKPOINT))
		return refuse(EUCLEAN);
	if (header->length > LINE)
		err = read_lines(log, copy, position + 1, position + frame_lines(header->length),
				 limit);
	if (!err && !frame_is_whole(log->volume->super.seed, log->frame.at))
		err = refuse(EUCLEAN);
	return err;
}

static int read_next(struct log *log, uint64_t limit, struct media_frame *header)
{
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		const int err = log_read_frame(log, copy, log->position, limit, header);

		if (err == -ENOMEM || (!err && header->chain == log->chain))
			return err;
	}
	return fail(EUCLEAN, "both copies of the log are damaged at position %" PRIu64,
		    log->position);
}

static int replay(struct log *log, uint64_t end, frame_fn *apply, void *context)
{
	int err = 0;

	log->fresh_to = log->position;
	while (log->position < end && !err) {
		struct media_frame header;

		err = read_next(log, end, &header);
		err = err
			      ?: apply(context, &header, log->frame.at + sizeof(header),
				       header.length - sizeof(header));
		if (!err) {
			log->position += frame_lines(header.length);
			log->chain = header.sum;
		}
	}
	log->fresh_to = 0;
	return err;
}

static void enter(struct log *log, const struct generation *next)
{
	generation_free(&log->generation);
	log->generation = *next;
	log->position = next->log_start;
	log->chain = next->chain;
}

int log_follow(struct log *log, uint64_t end, frame_fn *apply, void *context)
{
	struct generation next;
	int err;

	if (!log->generation.number || end < log->position)
		return refuse(ESTALE);
	if (end > log->generation.end) {
		err = log_find_generation(log->volume, end, &next);
		if (err)
			return err;
		/* The old log stays in place until the checkpoint after this one. */
		err = next.previous_end < log->position || next.previous_end > log->generation.end
			      ? refuse(ESTALE)
			      : replay(log, next.previous_end, apply, context);
		if (err || log->chain != next.previous_chain) {
			generation_free(&next);
			return err ?: refuse(ESTALE);
		}
		enter(log, &next);
	}
	return replay(log, end, apply, context);
}

int log_load(struct log *log, uint64_t end, frame_fn *apply, void *context)
{
	struct generation found;
	const int err = log_find_generation(log->volume, end, &found);

	if (err)
		return err;
	enter(log, &found);
	log->position = found.start;
	log->chain = 0;
	return replay(log, end, apply, context);
}
