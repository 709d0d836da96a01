/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "admin/remains.h"

void remains_free(struct remains *r)
{
	for (size_t i = 0; i < r->areas.count; i++)
		spans_free(&r->areas.at[i]);
	array_free(&r->areas);
	generation_free(&r->known);
	array_free(&r->checkpoint);
	array_free(&r->log);
}

static int read_in(const struct spans *area, uint64_t line, struct log *log,
		   struct media_frame *header)
{
	const struct generation own = log->generation;
	int err;

	log->generation.copy[0] = *area;
	err = log_read_frame(log, 0, line, UINT64_MAX, header);
	log->generation = own;
	return err;
}

int remains_read(const struct remains *r, const struct relic *relic, struct log *log,
		 struct media_frame *header)
{
	const int err = read_in(&r->areas.at[relic->area], relic->line, log, header);

	fs_pulse(log->owner);
	/* Another host has overtaken us, and written there. */
	return err == -EUCLEAN || (!err && header->chain != relic->chain) ? TURN_LOST : err;
}

/* Takes the generation's spans over, and frees it. */
static int add_areas(struct remains *r, struct generation *g)
{
	const int err = array_reserve(&r->areas, COPIES);

	for (uint32_t copy = 0; copy < COPIES && !err; copy++) {
		r->areas.at[r->areas.count++] = g->copy[copy];
		g->copy[copy] = (struct spans){ 0 };
	}
	r->number = max_u64(r->number, g->number);
	generation_free(g);
	return err;
}

/* What is left of the list of pairs behind a root's first line. A wrong one only wastes time. */
static int try_pairs(const struct famfs *fs, struct remains *r, uint64_t at)
{
	const struct volume *volume = &fs->volume;
	struct generation g = { 0 };
	struct media_pair pair;
	uint64_t room = 2 * LINE;
	int err = 0;

	for (uint64_t used = LINE;
	     !err && used + sizeof(pair) <= room && !pool_check_reach(volume->pool, at, room);
	     used += sizeof(pair)) {
		pool_refresh(volume->pool, at + used, sizeof(pair));
		if (pool_read(volume->pool, at + used, &pair, sizeof(pair)) ||
		    !pair_is_valid(&pair) || g.copy[0].length + pair.length > fs_size(fs) ||
		    (used == LINE && pair.offset[0] != at && pair.offset[1] != at))
			break;
		room = used == LINE ? pair.length : room;
		for (uint32_t copy = 0; copy < COPIES && !err; copy++)
			err = spans_add(&g.copy[copy], pair.offset[copy], pair.length);
	}
	return add_areas(r, &g) ?: err;
}

static int try_root(const struct famfs *fs, struct remains *r, uint64_t at)
{
	struct generation g;
	const int err = log_read_root(&fs->volume, at, &g);

	return err == -EUCLEAN ? try_pairs(fs, r, at) : err ?: add_areas(r, &g);
}

/* In the first area, a root leads to two more. */
static int search(struct famfs *fs, struct remains *r, uint32_t area, bool for_roots)
{
	struct log log = { .hosts = &fs->hosts, .pulse = fs_pulse, .owner = fs };
	const struct spans spans = r->areas.at[area];
	int err = 0;

	for (uint64_t line = 0; line < spans.length / LINE && !err; line++) {
		const struct span rest = spans_find(&spans, line * LINE, UINT64_MAX);
		struct media_frame header;

		/* A wrong root may name terabytes that the pool does not have. */
		if (pool_check_reach(fs->volume.pool, rest.offset, LINE)) {
			line += rest.length / LINE - 1;
			continue;
		}
		err = read_in(&spans, line, &log, &header);
		log.fresh_to = log.fresh_to ?: 1;
		if (!err) {
			err = array_push(header.flags & FRAME_CHECKPOINT ? &r->checkpoint : &r->log,
					 (struct relic){ header.position, header.chain, line, area,
							 (uint32_t)frame_lines(header.length),
							 header.flags });
			line += frame_lines(header.length) - 1;
		} else if (err == -EUCLEAN) {
			err = for_roots && log.frame.count &&
					      !memcmp(log.frame.at +
							      offsetof(struct media_root, magic),
						      ROOT_MAGIC, sizeof(ROOT_MAGIC) - 1)
				      ? try_root(fs, r, rest.offset)
				      : 0;
		}
	}
	array_free(&log.frame);
	return err;
}

static uint64_t named_root(const struct desks *desks, uint32_t i)
{
	return offset_unpack(desks_highest(desks, i % desks->count, TURN_ROOTS + i / desks->count));
}

static bool is_first_at(const struct desks *desks, uint32_t i, uint64_t at)
{
	while (i--)
		if (named_root(desks, i) == at)
			return false;
	return true;
}

/* The log's first space, and every generation whose root a desk names. */
static int list_all_areas(struct famfs *fs, struct remains *r)
{
	struct famfs_extent first[FIRST_EXTENTS];
	struct desks desks;
	int err = array_push(&r->areas, (struct spans){ 0 });

	super_first_space(&fs->volume.super, first);
	for (uint32_t i = 0; i < FIRST_EXTENTS && !err; i++)
		if (first[i].length)
			err = spans_add(&r->areas.at[0], first[i].offset, first[i].length);
	desks_read(&fs->hosts, DESK_TURN, SCAN_ALL, &desks);
	for (uint32_t i = 0; i < desks.count * (TURN_WORDS - TURN_ROOTS) && !err; i++) {
		const uint64_t at = named_root(&desks, i);

		if (at >= FORMAT1_ROOTS_AT(0) && at != WORD_BAD && is_first_at(&desks, i, at))
			err = try_root(fs, r, at);
	}
	return err;
}

/* The latest that reached its last frame, or else the latest. False if there is none. */
static bool choose_checkpoint(const struct remains *r, struct relic *best)
{
	bool found = false;

	for (size_t i = 0; i < r->checkpoint.count; i++) {
		const struct relic *relic = &r->checkpoint.at[i];
		const int more =
			found ? (best->flags & FRAME_MORE) - (relic->flags & FRAME_MORE) : 1;

		if ((!r->end || relic->position < r->end) &&
		    (more > 0 || (!more && relic->position > best->position))) {
			*best = *relic;
			found = true;
		}
	}
	return found;
}

static int in_order(const void *a, const void *b)
{
	const struct relic *x = a, *y = b;

	return (x->position > y->position) - (x->position < y->position)
		       ?: (x->chain > y->chain) - (x->chain < y->chain)
				  ?: (x->area > y->area) - (x->area < y->area)
					     ?: (x->line > y->line) - (x->line < y->line);
}

static void sift(struct remains *r, uint32_t token)
{
	size_t kept = 0;

	if (r->checkpoint.count)
		qsort(r->checkpoint.at, r->checkpoint.count, sizeof(struct relic), in_order);
	for (size_t i = 0; i < r->checkpoint.count; i++) {
		const struct relic *relic = &r->checkpoint.at[i];

		if (relic->position + 1 == r->log_start && relic->chain >> 32 == token &&
		    (!kept || relic->chain != r->checkpoint.at[kept - 1].chain))
			r->checkpoint.at[kept++] = *relic;
	}
	r->checkpoint.count = kept;
	if (r->log.count)
		qsort(r->log.at, r->log.count, sizeof(struct relic), in_order);
	r->last = r->log_start;
	kept = 0;
	for (size_t i = 0; i < r->log.count; i++)
		if (r->log.at[i].position >= r->last) {
			r->last = r->log.at[i].position + r->log.at[i].lines;
			r->log.at[kept++] = r->log.at[i];
		}
	r->log.count = kept;
	r->last = max_u64(r->last, r->end);
}

int remains_find(struct famfs *fs, const struct log_end *end, struct remains *r)
{
	struct relic best = { 0 };
	struct generation g = { 0 };
	bool chosen;
	int err;

	r->end = end->lost ? 0 : end->position;
	err = r->end ? log_find_generation(&fs->volume, end, &g) : -EUCLEAN;
	if (!err) {
		err = generation_copy(&r->known, &g);
		err = add_areas(r, &g) ?: err;
	} else if (err == -EUCLEAN) {
		err = list_all_areas(fs, r);
	}
	for (uint32_t area = 0; area < r->areas.count && !err; area++)
		err = search(fs, r, area, !area && !r->known.number);
	if (err)
		return err;
	chosen = choose_checkpoint(r, &best);
	if (!r->known.number && !chosen && !r->log.count)
		return fail(EUCLEAN, "no trace of the log is left");
	r->log_start = r->known.number ? r->known.log_start
		       : chosen	       ? best.position + 1
				       : FIRST_POSITION;
	sift(r, r->known.number || !chosen ? r->known.token : (uint32_t)(best.chain >> 32));
	return 0;
}

static int cover(const struct remains *r, const relic_array *relics, extent_array *list)
{
	for (const struct relic *at = relics->at; at < relics->at + relics->count; at++)
		for_each_span(span, &r->areas.at[at->area], at->line * LINE,
			      (at->line + at->lines) * LINE)
			if (extents_add(list, span.offset, span.length))
				return -ENOMEM;
	return 0;
}

int remains_place(const struct remains *r, struct generation *g)
{
	extent_array list = { 0 };
	int err;

	if (r->known.number)
		return generation_copy(g, &r->known);
	*g = (struct generation){ .number = r->number };
	err = r->checkpoint.count ? cover(r, &r->checkpoint, &list) : 0;
	err = err ?: r->log.count ? cover(r, &r->log, &list) : 0;
	err = err ?: spans_set(&g->copy[0], list.at, list.count, UINT64_MAX);
	array_free(&list);
	return err;
}
