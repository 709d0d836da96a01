/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "log/desk.h"

#define SUM_SIZE sizeof(uint64_t)

void desks_read(struct hosts *hosts, uint64_t line, enum desk_scan scan, struct desks *desks)
{
	const struct volume *volume = hosts->volume;
	const struct super *super = &volume->super;
	uint32_t count = __atomic_load_n(&hosts->slots_seen, __ATOMIC_RELAXED);

	for (;; count = hosts_slot_count(hosts)) {
		const uint32_t door = count * COPIES, own = hosts->slot * COPIES;
		uint64_t stale[DESKS_MAX * COPIES + 2];
		uint32_t lines = door, stale_count = 0;

		for (uint32_t i = 0; i < door; i++)
			desks->offsets[i] = desk_at(super, i / COPIES, i % COPIES) + line;
		/* A host shuts its door before it writes its desk. */
		if (count < super->slot_count)
			desks->offsets[lines++] = slot_word(hosts, count, SLOT_DOOR);
		if (scan == SCAN_OTHERS)
			desks->offsets[lines++] = eviction_at(super, hosts->slot);
		for (uint32_t i = 0; i < lines; i++)
			if (scan == SCAN_ALL || i - own >= COPIES || i >= door)
				stale[stale_count++] = desks->offsets[i];
		pool_invalidate_lines(volume->pool, stale, stale_count);
		pool_fence(volume->pool);
		pool_load_lines(volume->pool, desks->offsets, lines, desks->lines);
		if (count == super->slot_count || word_decode(super->seed, desks->offsets[door],
							      desks->lines[door][0]) == DOOR_UNUSED)
			break;
	}
	desks->volume = volume;
	desks->count = count;
}

static uint64_t higher(uint64_t first, uint64_t second)
{
	return first == WORD_BAD ? second : second == WORD_BAD ? first : max_u64(first, second);
}

uint64_t desks_highest(const struct desks *desks, uint32_t slot, uint32_t word)
{
	return higher(desks_word(desks, slot, 0, word), desks_word(desks, slot, 1, word));
}

static uint32_t roots_word(uint64_t done)
{
	return TURN_ROOTS + (done & DONE_PARITY ? COPIES : 0);
}

struct log_end desks_end(const struct desks *desks)
{
	struct log_end end = { 0 };
	uint64_t done = 0;
	uint32_t top = 0;

	for (uint32_t slot = 0; slot < desks->count; slot++) {
		uint32_t bad = 0;

		for (uint32_t copy = 0; copy < COPIES; copy++) {
			const uint64_t word = desks_word(desks, slot, copy, TURN_DONE);

			bad += word == WORD_BAD;
			if (word != WORD_BAD && (word & POSITION_MAX) > (done & POSITION_MAX)) {
				done = word;
				top = slot * COPIES + copy;
			}
		}
		end.lost = bad == COPIES ? slot + 1 : end.lost;
	}
	end.position = done & POSITION_MAX;
	end.slot = top / COPIES;
	end.parity = done & DONE_PARITY;
	for (uint32_t i = 0; i < COPIES && done; i++) {
		end.root[i] = desks_word(desks, top / COPIES, top % COPIES, roots_word(done) + i);
		if (end.root[i] == WORD_BAD)
			end.root[i] = desks_word(desks, top / COPIES, !(top % COPIES),
						 roots_word(done) + i);
		end.root[i] = offset_unpack(end.root[i]);
	}
	return end;
}

static uint64_t word_at(const struct volume *volume, uint32_t slot, uint32_t copy, uint64_t line,
			uint32_t word)
{
	return desk_at(&volume->super, slot, copy) + line + word * sizeof(uint64_t);
}

uint64_t desk_get(const struct volume *volume, uint32_t slot, uint64_t line, uint32_t word)
{
	return higher(word_get(volume, word_at(volume, slot, 0, line, word)),
		      word_get(volume, word_at(volume, slot, 1, line, word)));
}

int desk_set(const struct volume *volume, uint32_t slot, uint64_t line, uint32_t word,
	     uint64_t value)
{
	const int first = word_set(volume, word_at(volume, slot, 0, line, word), value);

	return word_set(volume, word_at(volume, slot, 1, line, word), value) ? first : 0;
}

void desk_write_back(const struct volume *volume, uint32_t slot, uint64_t line)
{
	for (uint32_t copy = 0; copy < COPIES; copy++)
		pool_write_back(volume->pool, desk_at(&volume->super, slot, copy) + line, LINE);
}

void desk_set_roots(const struct volume *volume, uint32_t slot, uint64_t done,
		    const uint64_t root[COPIES])
{
	bool differs = false;

	for (uint32_t i = 0; i < COPIES * COPIES; i++)
		differs |= word_get(volume, word_at(volume, slot, i / COPIES, DESK_TURN,
						    roots_word(done) + i % COPIES)) !=
			   offset_pack(root[i % COPIES]);
	if (!differs)
		return;
	for (uint32_t i = 0; i < COPIES; i++)
		desk_set(volume, slot, DESK_TURN, roots_word(done) + i, offset_pack(root[i]));
	desk_write_back(volume, slot, DESK_TURN);
}

static uint64_t stage_at(const struct super *super, uint32_t slot, uint32_t copy, uint32_t stage)
{
	return desk_at(super, slot, copy) + DESK_STAGES + stage * (LINE + stage_room(super));
}

static struct media_frame header_of(const struct offer *offer)
{
	struct media_frame header = { 0 };

	if (offer_has_frame(&offer->head))
		memcpy(&header, offer->frame, sizeof(header));
	return header;
}

uint64_t offer_length(const struct offer *offer)
{
	return round_up(header_of(offer).length, LINE);
}

static uint64_t sum_of(const struct volume *volume, const struct offer *offer)
{
	return checksum(volume->super.seed ^ header_of(offer).sum,
			(const uint8_t *)&offer->head + SUM_SIZE, LINE - SUM_SIZE);
}

int desk_stage(const struct volume *volume, uint32_t slot, uint32_t stage, struct offer *offer)
{
	uint32_t failures = 0;

	offer->head.sum = sum_of(volume, offer);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		failures += pool_stream(volume->pool, stage_at(&volume->super, slot, copy, stage),
					offer, LINE + offer_length(offer)) != 0;
	return failures == COPIES ? -EIO : 0;
}

void desk_invalidate_stages(const struct volume *volume, uint32_t slot)
{
	uint64_t heads[2 * COPIES];

	for (uint32_t i = 0; i < 2 * COPIES; i++)
		heads[i] = stage_at(&volume->super, slot, i / 2, i % 2);
	pool_invalidate_lines(volume->pool, heads, sizeof(heads) / sizeof(heads[0]));
}

/* A seal keeps one line. */
static uint64_t home_length(const struct offer *offer)
{
	return max_u64(offer_length(offer), LINE);
}

static bool is_sane(const struct offer *offer)
{
	const struct media_offer *head = &offer->head;
	const struct media_pair home = { { head->home[0], head->home[1] }, home_length(offer) };

	return (head->done & POSITION_MAX) >= head->position && head->done <= WORD_MAX &&
	       range_is_possible(head->root[0], 0) && range_is_possible(head->root[1], 0) &&
	       (!head->home[0] || pair_is_valid(&home));
}

static bool read_offer(const struct volume *volume, uint64_t at, uint64_t position,
		       struct offer *offer)
{
	const uint64_t room = stage_room(&volume->super);
	struct media_frame header;

	if (pool_read(volume->pool, at, &offer->head, LINE) || !offer->head.ballot ||
	    (position && offer->head.position != position))
		return false;
	if (offer_has_frame(&offer->head)) {
		pool_refresh(volume->pool, at + LINE, room);
		if (pool_read(volume->pool, at + LINE, offer->frame, room))
			return false;
		header = header_of(offer);
		if (!frame_header_fits(&header, room / LINE) ||
		    !frame_is_whole(volume->super.seed, offer->frame))
			return false;
	}
	return offer->head.sum == sum_of(volume, offer) && is_sane(offer);
}

/* The copies differ while one is being written, and the later offer stands for both. */
bool desk_offer(const struct volume *volume, uint32_t slot, uint32_t stage, uint64_t position,
		struct offer *offer)
{
	const struct super *super = &volume->super;
	const bool has_first = read_offer(volume, stage_at(super, slot, 0, stage), position, offer);
	struct offer second;

	if (!read_offer(volume, stage_at(super, slot, 1, stage), position, &second))
		return has_first;
	if (!has_first || offer_is_later(&second.head, &offer->head))
		*offer = second;
	return true;
}

static void refresh_lines(const struct volume *volume, uint32_t slot)
{
	for (uint32_t copy = 0; copy < COPIES; copy++)
		pool_invalidate(volume->pool, desk_at(&volume->super, slot, copy), DESK_STAGES);
	pool_fence(volume->pool);
}

typedef int reach_fn(void *context, uint64_t offset, uint64_t length);

static int visit_ticket(const struct volume *volume, uint32_t slot, uint32_t copy, reach_fn *visit,
			void *context)
{
	uint64_t words[TICKET_WORDS];
	int err = 0;

	for (uint32_t i = 0; i < TICKET_WORDS; i++)
		words[i] = word_get(volume, word_at(volume, slot, copy, DESK_TICKET, i));
	if (!(words[TICKET_NUMBER] & 1) || words[TICKET_LENGTH] == WORD_BAD)
		return 0;
	/* The words may be of two steps, if the host is between them and will write nothing. */
	for (uint32_t i = 0; i < COPIES && !err; i++)
		if (range_is_possible(offset_unpack(words[TICKET_REACH + i]), words[TICKET_LENGTH]))
			err = visit(context, offset_unpack(words[TICKET_REACH + i]),
				    words[TICKET_LENGTH]);
	return err;
}

static int visit_reach(const struct volume *volume, uint32_t slot, reach_fn *visit, void *context)
{
	bool owes = false;
	int err = 0;

	desk_invalidate_stages(volume, slot);
	refresh_lines(volume, slot);
	for (uint32_t copy = 0; copy < COPIES && !err; copy++) {
		const uint64_t word =
			word_get(volume, word_at(volume, slot, copy, DESK_TURN, TURN_BALLOT));

		owes |= word != WORD_BAD && (word & TURN_BUSY);
		err = visit_ticket(volume, slot, copy, visit, context);
	}
	for (uint32_t stage = 0; stage < 2 && owes && !err; stage++) {
		struct offer offer;

		if (!desk_offer(volume, slot, stage, ANY_POSITION, &offer) || !offer.head.home[0])
			continue;
		for (uint32_t copy = 0; copy < COPIES && !err; copy++)
			err = visit(context, offer.head.home[copy], home_length(&offer));
	}
	return err;
}

static int add_extent(void *list, uint64_t offset, uint64_t length)
{
	return length ? array_push((extent_array *)list, (struct famfs_extent){ offset, length })
		      : 0;
}

int desk_reach(const struct volume *volume, uint32_t slot, extent_array *reach)
{
	return visit_reach(volume, slot, add_extent, reach);
}

static int write_extent_back(void *pool, uint64_t offset, uint64_t length)
{
	pool_write_back(pool, offset, length);
	return 0;
}

void desk_clean_up(const struct volume *volume, uint32_t slot)
{
	visit_reach(volume, slot, write_extent_back, volume->pool);
}

int desks_format(const struct volume *volume)
{
	const struct super *super = &volume->super;
	int err = 0;

	for (uint32_t i = 0; i < super->slot_count * COPIES && !err; i++) {
		const uint64_t at = desk_at(super, i / COPIES, i % COPIES);
		uint64_t words[DESK_STAGES / 8];

		for (uint64_t word = 0; word < DESK_STAGES / 8; word++)
			words[word] = word_encode(super->seed, at + 8 * word, 0);
		err = pool_stream(volume->pool, at, words, sizeof(words));
		for (uint32_t stage = 0; stage < 2 && !err; stage++)
			err = pool_zero(volume->pool,
					stage_at(super, i / COPIES, i % COPIES, stage), LINE);
	}
	return err;
}

void desks_begin(const struct volume *volume, const struct generation *g)
{
	const struct media_pair root = generation_pair(g, 0);

	desk_set(volume, 0, DESK_TURN, TURN_DONE, g->log_start);
	desk_set_roots(volume, 0, g->log_start,
		       (const uint64_t[]){ root.offset[0], root.offset[1] });
	hosts_open_door(&(struct hosts){ .volume = volume }, 0);
}

static uint32_t words_in(uint64_t line)
{
	return line == DESK_TURN ? TURN_WORDS : TICKET_WORDS;
}

uint32_t desk_damage(const struct volume *volume, uint32_t slot)
{
	uint32_t worst = 0;

	refresh_lines(volume, slot);
	for (uint64_t line = 0; line < DESK_STAGES; line += LINE)
		for (uint32_t word = 0; word < words_in(line); word++) {
			uint32_t bad = 0;

			for (uint32_t copy = 0; copy < COPIES; copy++)
				bad += word_get(volume, word_at(volume, slot, copy, line, word)) ==
				       WORD_BAD;
			worst = (uint32_t)max_u64(worst, bad);
		}
	return worst;
}

/* If its host writes meanwhile, this copy may end up behind, which is no worse than damaged. */
void desk_mend(const struct volume *volume, uint32_t slot)
{
	refresh_lines(volume, slot);
	for (uint64_t line = 0; line < DESK_STAGES; line += LINE) {
		for (uint32_t i = 0; i < words_in(line) * COPIES; i++) {
			const uint64_t at = word_at(volume, slot, i % COPIES, line, i / COPIES);
			const uint64_t value = desk_get(volume, slot, line, i / COPIES);

			if (word_get(volume, at) == WORD_BAD)
				word_set(volume, at, value == WORD_BAD ? 0 : value);
		}
		desk_write_back(volume, slot, line);
	}
}
