/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Following the log. Only a validated private copy of a frame is ever believed. */
#include "format1/format1.h"

#define READ_AHEAD (256 * KIB / LINE)

void log_free(struct log *log)
{
	generation_free(&log->generation);
	array_free(&log->frame);
	array_free(&log->records);
}

int log_find_end(struct hosts *hosts, struct log_end *end)
{
	const struct volume *volume = hosts->volume;
	struct desks desks;

	if (is_format1(&volume->super)) {
		*end = format1_end(volume);
	} else {
		desks_read(hosts, DESK_TURN, SCAN_ALL, &desks);
		*end = desks_end(&desks);
	}
	if (end->lost || !end->position) {
		const int err = volume_verify(volume);

		if (err || !volume_hub_has_moved(volume))
			return err ?: fail(EUCLEAN, "both heads of the log are damaged");
	}
	return volume_hub_has_moved(volume) || (!is_format1(&volume->super) && log_end_hub(end))
		       ? HUB_MOVED
		       : 0;
}

static int read_more(const struct volume *volume, uint64_t at, uint64_t length, byte_array *bytes)
{
	if (at % LINE || pool_check_reach(volume->pool, at, length))
		return refuse(EUCLEAN);
	if (array_reserve(bytes, length))
		return -ENOMEM;
	pool_refresh(volume->pool, at, length);
	if (pool_read(volume->pool, at, bytes->at + bytes->count, length))
		return refuse(EUCLEAN);
	bytes->count += length;
	return 0;
}

/* Each pair lists more pairs than itself, so the list stays ahead of the reading. */
static int read_pairs(const struct volume *volume, uint64_t at, byte_array *bytes)
{
	struct media_root header;
	uint64_t length, covered = 0;
	uint32_t copy = 0;
	int err = 0;

	memcpy(&header, bytes->at, sizeof(header));
	length = root_size(header.pair_count);
	if (memcmp(header.magic, ROOT_MAGIC, sizeof(header.magic)) != 0 || !header.pair_count ||
	    header.pair_count > ROOT_PAIRS_MAX)
		return refuse(EUCLEAN);
	for (uint64_t i = 0; i < header.pair_count && !err; i++) {
		struct media_pair pair;

		memcpy(&pair, bytes->at + sizeof(header) + i * sizeof(pair), sizeof(pair));
		copy = i ? copy : pair.offset[0] != at;
		if (!pair_is_valid(&pair) || pair.length < PAIR_MIN ||
		    (!i && pair.offset[copy] != at))
			return refuse(EUCLEAN);
		if (bytes->count < min_u64(length, covered + pair.length))
			err = read_more(volume, pair.offset[copy] + bytes->count - covered,
					min_u64(length, covered + pair.length) - bytes->count,
					bytes);
		covered += pair.length;
	}
	return err;
}

int log_read_root(const struct volume *volume, uint64_t at, struct generation *generation)
{
	byte_array bytes = { 0 };
	int err;

	if (is_format1(&volume->super))
		return format1_read_root(volume, at, generation);
	err = read_more(volume, at, 2 * LINE, &bytes) ?: read_pairs(volume, at, &bytes);
	err = err ?: root_decode(&volume->super, bytes.at, generation);
	array_free(&bytes);
	return err;
}

/* The place of a root is reused, but only by one whose log starts later. */
int log_find_generation(const struct volume *volume, const struct log_end *end,
			struct generation *found)
{
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		const int err = log_read_root(volume, end->root[copy], found);

		if (err && err != -EUCLEAN)
			return err;
		if (!err && found->log_start <= end->position && end->position <= found->end)
			return 0;
		if (!err)
			generation_free(found);
	}
	return fail(EUCLEAN, "both copies of the log's root are damaged");
}

static void refresh_lines(const struct log *log, uint32_t copy, uint64_t from, uint64_t to)
{
	struct pool *pool = log->hosts->volume->pool;

	for_each_span(span, &log->generation.copy[copy], from * LINE, to * LINE)
		pool_invalidate(pool, span.offset, span.length);
	pool_fence(pool);
}

/*
 * Lines are invalidated only after a desk has shown them committed, as a stale
 * one can be fetched again at any moment before that.
 */
static int read_lines(struct log *log, uint32_t copy, uint64_t from, uint64_t to, uint64_t limit)
{
	if (array_reserve(&log->frame, (to - from) * LINE))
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
	for_each_span(span, &log->generation.copy[copy], from * LINE, to * LINE) {
		if (pool_read(log->hosts->volume->pool, span.offset,
			      log->frame.at + log->frame.count, span.length))
			return refuse(EUCLEAN);
		log->frame.count += span.length;
	}
	return 0;
}

int log_read_frame(struct log *log, uint32_t copy, uint64_t line, uint64_t limit,
		   struct media_frame *header)
{
	int err;

	limit = min_u64(limit, generation_lines(&log->generation));
	log->frame.count = 0;
	err = line < limit ? read_lines(log, copy, line, line + 1, limit) : refuse(EUCLEAN);
	if (err)
		return err;
	memcpy(header, log->frame.at, sizeof(*header));
	if (!frame_header_fits(header, limit - line))
		return refuse(EUCLEAN);
	if (header->length > LINE)
		err = read_lines(log, copy, line + 1, line + frame_lines(header->length), limit);
	if (!err && !frame_is_whole(log->hosts->volume->super.seed, log->frame.at))
		err = refuse(EUCLEAN);
	return err;
}

/* From either copy, the frame that has the `chain` and `position` of `*header`. */
static int read_expected(struct log *log, uint64_t line, uint64_t limit, struct media_frame *header)
{
	const struct media_frame expected = *header;

	for (uint32_t copy = 0; copy < COPIES; copy++) {
		const int err = log_read_frame(log, copy, line, limit, header);

		if (err == -ENOMEM)
			return err;
		if (!err && header->chain == expected.chain &&
		    header->position == expected.position &&
		    !(header->flags & FRAME_CHECKPOINT) == (line >= log->generation.log_line))
			return log->inspect ? log->inspect(log, line, header) : 0;
	}
	return fail(EUCLEAN, "both copies of the log are damaged at position %" PRIu64,
		    expected.position);
}

static int enter_next(struct log *log, const struct media_frame *header)
{
	struct media_switch to;
	struct generation next;
	int err;

	memcpy(&to, log->frame.at + sizeof(*header), sizeof(to));
	if (to.position != header->position + 1)
		return refuse(ESTALE);
	/* A generation has a copy of the frame that led to it. */
	if (to.root[0] == generation_pair(&log->generation, 0).offset[0])
		return 0;
	err = log_find_generation(
		log->hosts->volume,
		&(struct log_end){ .position = to.position, .root = { to.root[0], to.root[1] } },
		&next);
	if (err)
		return err;
	if (next.number != log->generation.number + 1) {
		generation_free(&next);
		return refuse(ESTALE);
	}
	generation_free(&log->generation);
	log->generation = next;
	log->fresh_to = generation_line(&next, to.position);
	return 0;
}

int log_take_frame(struct log *log, const struct media_frame *header, frame_fn *apply,
		   void *context)
{
	const uint8_t *records = log->frame.at + sizeof(*header);
	const size_t length = header->length - sizeof(*header);
	struct media_frame first = log->begun;

	if (!(header->flags & FRAME_REST)) {
		/* Any transaction that was under way has been given up. */
		log->records.count = log->begun.length = 0;
		first = *header;
	} else if (!first.length) {
		return fail(EUCLEAN, "a transaction lacks its start at position %" PRIu64,
			    header->position);
	}
	if (!(header->flags & (FRAME_MORE | FRAME_REST)))
		return header->flags & FRAME_SWITCH ? 0 : apply(context, header, records, length);
	if (array_reserve(&log->records, length + 1))
		return -ENOMEM;
	memcpy(log->records.at + log->records.count, records, length);
	log->records.count += length;
	log->begun = first;
	if (header->flags & FRAME_MORE)
		return 0;
	log->begun.length = 0;
	return apply(context, &first, log->records.at, log->records.count);
}

int log_follow(struct log *log, uint64_t end, frame_fn *apply, void *context)
{
	const struct generation *g = &log->generation;
	int err = g->number && end >= log->position ? 0 : refuse(ESTALE);

	log->fresh_to = generation_line(g, log->position);
	while (log->position < end && !err) {
		struct media_frame header = { .chain = log->chain, .position = log->position };

		err = read_expected(log, generation_line(g, log->position), generation_line(g, end),
				    &header);
		err = err ?: log_take_frame(log, &header, apply, context);
		if (!err && header.flags & FRAME_SWITCH)
			err = enter_next(log, &header);
		if (!err) {
			log->position += frame_lines(header.length);
			log->chain = header.sum;
		}
	}
	log->fresh_to = 0;
	return err;
}

int log_load(struct log *log, uint64_t end, frame_fn *apply, void *context)
{
	const struct generation *g = &log->generation;
	uint64_t chain = (uint64_t)g->token << 32;
	int err = 0;

	log->position = g->log_start;
	log->chain = g->chain;
	log->begun.length = 0;
	log->fresh_to = g->checkpoint_line;
	for (uint64_t line = g->checkpoint_line; line < g->log_line && !err;) {
		struct media_frame header = { .chain = chain++, .position = g->log_start - 1 };

		if (is_format1(&log->hosts->volume->super))
			format1_expect(log, line, &header);
		err = read_expected(log, line, g->log_line, &header);
		err = err
			      ?: apply(context, &header, log->frame.at + sizeof(header),
				       header.length - sizeof(header));
		line += frame_lines(header.length);
	}
	log->fresh_to = 0;
	return err ?: log_follow(log, end, apply, context);
}
