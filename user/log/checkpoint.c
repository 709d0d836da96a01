/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "log/checkpoint.h"

#define HEADER sizeof(struct media_frame)
/* Small, as damage to both copies loses a whole frame. */
#define CHECKPOINT_FRAME (4 * KIB)
/* For a holder that shows no progress. It doubles each time that we are overtaken ourselves. */
#define PATIENCE (12 * MILLISECOND)
#define STEPS_MIN 64 /* so a stopped holder keeps at most a 64th of a generation */
#define STEP_MAX (64 * KIB)

struct holder {
	uint64_t rank, pulse;
	bool is_active;
};

static struct holder find_holder(struct hosts *hosts)
{
	struct holder top = { 0 };
	struct desks desks;

	desks_read(hosts, DESK_TICKET, SCAN_ALL, &desks);
	for (uint32_t i = 0; i < desks.count; i++) {
		const uint64_t word = desks_highest(&desks, i, TICKET_NUMBER);
		const uint64_t rank = (word >> 1) * DESKS_MAX + i;

		if (word != WORD_BAD && rank > top.rank)
			top = (struct holder){ rank, desks_highest(&desks, i, TICKET_PULSE),
					       word & 1 };
	}
	return top;
}

bool ticket_is_taken(struct ticket *ticket)
{
	const struct holder top = find_holder(ticket->hosts);

	return top.is_active && mark_age(&ticket->mark, top.rank, top.pulse, machine_clock()) <
					PATIENCE << min_u64(ticket->losses, 6);
}

static int set_word(const struct ticket *ticket, enum ticket_word word, uint64_t value)
{
	return desk_set(ticket->hosts->volume, ticket->hosts->slot, DESK_TICKET, word, value);
}

static void publish(struct ticket *ticket)
{
	set_word(ticket, TICKET_PULSE, ++ticket->pulses & WORD_MAX);
	desk_write_back(ticket->hosts->volume, ticket->hosts->slot, DESK_TICKET);
	/* Before we read the others' tickets, or they our reach: one of the two sees the other. */
	pool_fence(ticket->hosts->volume->pool);
}

static int check_ticket(struct ticket *ticket)
{
	if (find_holder(ticket->hosts).rank == ticket->number * DESKS_MAX + ticket->hosts->slot)
		return 0;
	ticket->losses++;
	return TURN_LOST;
}

bool ticket_is_unfinished(const struct hosts *hosts)
{
	return desk_get(hosts->volume, hosts->slot, DESK_TICKET, TICKET_NUMBER) & 1;
}

void ticket_end(struct ticket *ticket)
{
	/* What we wrote has landed before the space can be another's. */
	pool_fence(ticket->hosts->volume->pool);
	set_word(ticket, TICKET_NUMBER, ticket->number << 1);
	publish(ticket);
	ticket->number = 0;
}

void ticket_clean_up(struct ticket *ticket)
{
	const struct hosts *hosts = ticket->hosts;
	const uint64_t word = desk_get(hosts->volume, hosts->slot, DESK_TICKET, TICKET_NUMBER);

	if (!(word & 1))
		return;
	STEP(desk_clean_up(hosts->volume, hosts->slot));
	ticket->number = word == WORD_BAD ? 0 : word >> 1;
	ticket_end(ticket);
}

int ticket_take(struct ticket *ticket, struct turn *turn, extent_array *reach)
{
	struct hosts *hosts = ticket->hosts;
	int err;

	ticket_clean_up(ticket);
	ticket->number = find_holder(hosts).rank / DESKS_MAX + 1;
	err = set_word(ticket, TICKET_LENGTH, 0)
		      ?: set_word(ticket, TICKET_NUMBER, ticket->number << 1 | 1);
	publish(ticket);
	/* The last holder may have offered its switch, and have stopped before anyone saw that. */
	err = err ?: STEP(turn_seal(turn));
	for (uint32_t i = 0, count = hosts_slot_count(hosts); i < count && !err; i++) {
		struct slot slot;

		hosts_read_slot(hosts, i, &slot);
		if (i != hosts->slot && slot_is_occupied(&slot))
			err = STEP(desk_reach(hosts->volume, i, reach));
	}
	return err;
}

static int reach_for(struct checkpoint *c, uint64_t line)
{
	const struct generation *g = &c->generation;
	struct media_pair pair = generation_pair(g, line);
	int err;

	pair.length = min_u64(pair.length,
			      min_u64(round_up(g->copy[0].length / STEPS_MIN, LINE), STEP_MAX));
	c->reach_from = line;
	c->reach_to = line + pair.length / LINE;
	if (!c->ticket)
		return 0;
	/* The last stretch is in memory before we let go of it. */
	pool_fence(c->tail.hosts->volume->pool);
	err = set_word(c->ticket, TICKET_LENGTH, pair.length);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		err = err
			      ?: set_word(c->ticket, TICKET_REACH + copy,
					  offset_pack(pair.offset[copy]));
	publish(c->ticket);
	return err ?: STEP(check_ticket(c->ticket));
}

/* One copy is enough to go on with, where the other's memory is poisoned. */
static int write_lines(struct checkpoint *c, uint64_t line, const uint8_t *bytes, uint64_t length)
{
	const uint64_t end = line + length / LINE;
	int err = 0, failed[COPIES] = { 0 };

	if (end > generation_lines(&c->generation))
		return fail(ENOSPC, "the pool has no room for its metadata");
	for (uint64_t count; line < end && !err; line += count, bytes += count * LINE) {
		const struct media_pair pair = generation_pair(&c->generation, line);

		if (line < c->reach_from || line >= c->reach_to)
			err = reach_for(c, line);
		count = min_u64(end, c->reach_to) - line;
		for (uint32_t copy = 0; copy < COPIES && !err; copy++)
			failed[copy] |= pool_stream(c->tail.hosts->volume->pool, pair.offset[copy],
						    bytes, count * LINE);
	}
	return err ?: failed[0] && failed[1] ? -EIO : 0;
}

uint64_t checkpoint_size(uint64_t records)
{
	return records + (records / (CHECKPOINT_FRAME - HEADER) + 1) * (HEADER + LINE);
}

static int copy_frame(struct log *tail, uint64_t line, const struct media_frame *header)
{
	struct checkpoint *c = container_of(tail, struct checkpoint, tail);

	(void)line;
	/* Another host has been quicker, or the log has run away from us. */
	if (header->flags & FRAME_SWITCH ||
	    header->position + frame_lines(header->length) + 1 >= c->generation.end)
		return TURN_LOST;
	return write_lines(c, generation_line(&c->generation, header->position), tail->frame.at,
			   tail->frame.count);
}

int checkpoint_begin(struct checkpoint *c, const struct log *log, struct ticket *ticket,
		     const pair_array *space, uint64_t skipped)
{
	struct generation *g = &c->generation;
	int err;

	*c = (struct checkpoint){
		.ticket = ticket,
		.generation = { .number = log->generation.number + 1,
				.log_start = log->position + (skipped ? skipped + 1 : 0),
				.chain = log->chain,
				.token = (uint32_t)machine_random() },
		.header = log_stamp(log->hosts, machine_time()),
		.tail = { .hosts = log->hosts,
			  .position = log->position,
			  .chain = log->chain,
			  .pulse = log->pulse,
			  .inspect = copy_frame,
			  .owner = log->owner },
		.skipped = skipped,
	};
	c->header.position = g->log_start - 1;
	c->header.chain = (uint64_t)g->token << 32;
	err = generation_place(g, space->at, space->count)
		      ?: generation_copy(&c->tail.generation, &log->generation);
	c->line = g->checkpoint_line;
	if (!err && g->log_start + generation_lines(g) > POSITION_MAX)
		err = fail(EOVERFLOW, "the log has used all its positions; copy the files out");
	err = err ?: array_reserve(&c->frame, 2 * CHECKPOINT_FRAME);
	c->frame.count = err ? 0 : HEADER;
	return err;
}

static int write_frame(struct checkpoint *c, uint8_t flags)
{
	int err = array_reserve(&c->frame, LINE);

	if (err)
		return err;
	c->header.length = (uint32_t)c->frame.count;
	c->header.flags = FRAME_CHECKPOINT | flags;
	frame_seal(c->tail.hosts->volume->super.seed, &c->header, c->frame.at);
	err = write_lines(c, c->line, c->frame.at, round_up(c->frame.count, LINE));
	c->line += frame_lines(c->frame.count);
	c->header.chain++;
	c->frame.count = HEADER;
	if (c->tail.pulse)
		c->tail.pulse(c->tail.owner);
	return err;
}

int checkpoint_add(void *checkpoint, const struct record *record)
{
	struct checkpoint *c = checkpoint;

	return (c->frame.count >= CHECKPOINT_FRAME ? write_frame(c, FRAME_MORE) : 0)
		       ?: record_encode(record, &c->frame);
}

static int ignore_records(void *context, const struct media_frame *header, const uint8_t *records,
			  size_t length)
{
	(void)context;
	(void)header;
	(void)records;
	(void)length;
	return 0;
}

/* A failure to read is damage only while the space can't have been reused. */
static int copy_tail(struct checkpoint *c, uint64_t end)
{
	const int err =
		end > c->tail.position ? log_follow(&c->tail, end, ignore_records, NULL) : 0;

	return check_ticket(c->ticket) ?: err;
}

int checkpoint_close(struct checkpoint *c)
{
	struct generation *g = &c->generation;
	struct log_end end;
	int err = write_frame(c, 0);

	g->log_line = c->line;
	g->end = g->log_start + generation_lines(g) - g->log_line;
	/* For its own switch, and the next. */
	if (!err && g->end - g->log_start < 2)
		err = fail(ENOSPC, "the pool has no room for its metadata");
	err = err ?: root_encode(c->tail.hosts->volume->super.seed, g, &c->frame);
	err = err ?: write_lines(c, 0, c->frame.at, c->frame.count);
	/* From here on, the caller may have let go of what `pulse` needs. */
	c->tail.pulse = NULL;
	if (!err && c->ticket && !c->skipped)
		err = log_find_end(c->tail.hosts, &end) ?: copy_tail(c, end.position);
	return err;
}

int checkpoint_switch(struct checkpoint *c, struct turn *turn)
{
	const struct generation *old = &c->tail.generation, *g = &c->generation;
	const struct volume *volume = c->tail.hosts->volume;
	const struct media_pair root = generation_pair(g, 0);
	const uint64_t position = turn->end.position;
	const struct media_switch to = { { root.offset[0], root.offset[1] },
					 c->skipped ? g->log_start : position + 1 };
	struct media_frame header = log_stamp(c->tail.hosts, machine_time());
	struct media_pair home = { 0 };
	struct offer offer;
	int err = STEP(copy_tail(c, c->skipped ? 0 : position));

	/* A repair may not know where the old log lies. */
	if (old->number && position >= old->log_start && !turn->repairing)
		home = generation_pair(old, generation_line(old, position));
	header.chain = c->tail.chain;
	header.position = position;
	header.length = LINE;
	header.flags = FRAME_SWITCH;
	memcpy(offer.frame + HEADER, &to, sizeof(to));
	frame_seal(volume->super.seed, &header, offer.frame);
	if (!err && !c->skipped)
		err = write_lines(c, generation_line(g, position), offer.frame, LINE);
	/* The generation is whole before anyone can see the offer. */
	pool_fence(volume->pool);
	offer.head = (struct media_offer){ .done = to.position | (turn->end.parity ^ DONE_PARITY),
					   .home = { home.offset[0], home.offset[1] },
					   .root = { root.offset[0], root.offset[1] } };
	err = err ?: turn_offer(turn, &offer);
	if (!err)
		c->ticket->losses = 0;
	return err;
}

void checkpoint_free(struct checkpoint *c)
{
	generation_free(&c->generation);
	array_free(&c->frame);
	log_free(&c->tail);
}
