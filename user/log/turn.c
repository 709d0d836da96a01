/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A frame is chosen when its offer is in memory and no higher ballot is. Only then is it copied
 * to its home in the log, so all who write a line of the log write the same bytes.
 * tests/model/commit.pml is a model of this file.
 */
#include "log/turn.h"

#define STARVING_AFTER (2 * MILLISECOND)
/* For a host that shows no progress. One that keeps losing asks for up to eight times as long. */
#define COURTESY (4 * MILLISECOND)
#define PULSE_PERIOD (COURTESY / 8)
/* For a higher bid to be taken back, as it will be once its host has seen ours. */
#define WITHDRAWAL (COURTESY / 4)
#define STATE_MASK 3U
#define LEVEL_MASK 3U

int64_t mark_age(struct mark *mark, uint64_t word, uint64_t pulse, int64_t now)
{
	if (!mark->since || mark->word != word || mark->pulse != pulse)
		*mark = (struct mark){ word, pulse, now };
	return now - mark->since;
}

struct bid {
	uint64_t rank; /* the ballot, with the slot to break ties */
	enum turn_state state;
	bool may_owe, is_lost;
};

static uint64_t rank_of(uint64_t ballot, uint32_t slot)
{
	return ballot * DESKS_MAX + slot;
}

static struct bid bid_of(const struct desks *desks, uint32_t slot)
{
	struct bid bid = { .is_lost = true };

	for (uint32_t copy = 0; copy < COPIES; copy++) {
		const uint64_t word = desks_word(desks, slot, copy, TURN_BALLOT);

		if (word == WORD_BAD)
			continue;
		if (bid.is_lost || rank_of(word >> 3, slot) > bid.rank)
			bid = (struct bid){ rank_of(word >> 3, slot), word & STATE_MASK,
					    bid.may_owe, false };
		bid.may_owe |= word & TURN_BUSY;
	}
	return bid;
}

static int set_ballot(const struct turn *turn, uint64_t ballot, enum turn_state state)
{
	const struct hosts *hosts = turn->hosts;
	const int err = desk_set(hosts->volume, hosts->slot, DESK_TURN, TURN_BALLOT,
				 ballot << 3 | turn->stage << 2 | state);

	desk_write_back(hosts->volume, hosts->slot, DESK_TURN);
	return err;
}

static void set_pulse(struct turn *turn, int64_t now)
{
	desk_set(turn->hosts->volume, turn->hosts->slot, DESK_TURN, TURN_PULSE,
		 (++turn->pulses << 2 | min_u64(turn->losses, LEVEL_MASK)) & WORD_MAX);
	turn->pulsed_at = now;
}

void turn_pulse(struct turn *turn)
{
	const int64_t now = machine_clock();

	if (!turn->is_ours || now - turn->pulsed_at < PULSE_PERIOD)
		return;
	set_pulse(turn, now);
	desk_write_back(turn->hosts->volume, turn->hosts->slot, DESK_TURN);
}

/* Is there a host to make way for? Only politeness rests on the answer. */
static bool must_wait(struct turn *turn, const struct desks *desks, const struct turn_wait *wait)
{
	struct bid bids[DESKS_MAX];
	uint64_t used = rank_of(turn->ballot, turn->hosts->slot);
	bool waits = false;

	for (uint32_t i = 0; i < desks->count; i++) {
		bids[i] = i == turn->hosts->slot ? (struct bid){ 0 } : bid_of(desks, i);
		turn->top = max_u64(turn->top, bids[i].rank / DESKS_MAX);
		used = bids[i].state == TURN_BUSY ? used : max_u64(used, bids[i].rank);
	}
	for (uint32_t i = 0; i < desks->count; i++) {
		uint64_t pulse;

		/* One that has been outbid already has had its time. */
		if (bids[i].state == TURN_BUSY ? bids[i].rank < used
					       : bids[i].state != TURN_STARVING || wait->starving)
			continue;
		pulse = desks_highest(desks, i, TURN_PULSE);
		waits |= mark_age(&turn->marks[i], bids[i].rank << 2 | bids[i].state, pulse,
				  machine_clock()) <
			 COURTESY << (bids[i].state == TURN_BUSY ? pulse & LEVEL_MASK : 0);
	}
	return waits;
}

bool turn_is_taken(struct turn *turn, const struct turn_wait *wait)
{
	struct desks desks;

	desks_read(turn->hosts, DESK_TURN, SCAN_OTHERS, &desks);
	return must_wait(turn, &desks, wait);
}

bool turn_pause(struct turn_wait *wait)
{
	const uint64_t longest = (uint64_t)(8 * MICROSECOND) << min_u64(wait->rounds++, 5);

	wait->began = wait->began ?: machine_clock();
	machine_sleep((int64_t)(longest / 2 + mix64(machine_clock()) % (longest / 2)));
	if (wait->starving || machine_clock() - wait->began < STARVING_AFTER)
		return false;
	/* One more try, which leaves the word that says so. */
	return wait->starving = true;
}

static int fail_lost_desk(uint32_t slot)
{
	return fail(EUCLEAN,
		    "both copies of slot %" PRIu32 "'s desk are damaged; run `famfs fsck --repair`",
		    slot);
}

/* The highest of the other hosts' bids; and one that can't be taken back, if any is above ours. */
static int find_rival(const struct turn *turn, const struct desks *desks, uint64_t ballot,
		      struct bid *rival)
{
	const uint64_t own = rank_of(ballot, turn->hosts->slot);

	*rival = (struct bid){ 0 };
	for (uint32_t i = 0; i < desks->count; i++) {
		const struct bid bid = i == turn->hosts->slot ? *rival : bid_of(desks, i);

		if (bid.is_lost && !turn->repairing)
			return fail_lost_desk(i);
		if (bid.rank > own && (!rival->rank || bid.state != TURN_BUSY))
			*rival = bid;
	}
	return 0;
}

/* -EAGAIN if a higher ballot stands. A bid that is taken back has made no offer. */
static int confirm(struct turn *turn)
{
	for (int64_t began = 0;; began = began ?: turn->checked_at) {
		struct desks desks;
		struct bid rival;
		int err;

		desks_read(turn->hosts, DESK_TURN, SCAN_OTHERS, &desks);
		turn->checked_at = machine_clock();
		err = find_rival(turn, &desks, turn->ballot, &rival);
		if (err || !rival.rank)
			return err;
		if (rival.state != TURN_BUSY || (began && turn->checked_at - began > WITHDRAWAL))
			return -EAGAIN;
		if (began && turn->checked_at - began > 4 * MICROSECOND)
			machine_sleep(10 * MICROSECOND);
	}
}

/* The frame is chosen. */
static int bring_home(struct turn *turn, const struct offer *offer)
{
	const struct volume *volume = turn->hosts->volume;
	const struct media_offer *head = &offer->head;
	const uint32_t slot = turn->hosts->slot;
	const struct log_end end = { head->done & POSITION_MAX,
				     head->done & DONE_PARITY,
				     { head->root[0], head->root[1] },
				     slot,
				     0 };
	uint32_t failures = 0;

	/* One copy is enough to go on with, where the other's memory is poisoned. */
	for (uint32_t copy = 0; copy < COPIES && head->home[0]; copy++)
		failures += pool_stream(volume->pool, head->home[copy], offer->frame,
					offer_length(offer)) != 0;
	if (failures == COPIES)
		return -EIO;
	desk_set_roots(volume, slot, head->done, end.root);
	/* The frame and the roots are in memory before `done` can be (guarantee 1). */
	pool_fence(volume->pool);
	if (desk_set(volume, slot, DESK_TURN, TURN_DONE, head->done))
		return -EIO;
	desk_write_back(volume, slot, DESK_TURN);
	/* And that is before the commit is acknowledged, or our offer stops counting. */
	pool_fence(volume->pool);
	turn->end = end;
	return 0;
}

/* -EAGAIN if we were outbid, which does not say whether the frame will be chosen. */
static int propose(struct turn *turn, struct offer *offer)
{
	const struct hosts *hosts = turn->hosts;
	int err;

	offer->head.ballot = turn->ballot;
	offer->head.position = turn->end.position;
	/* The last offer stays readable until this one is whole. */
	turn->stage = !turn->stage;
	turn->owes = true;
	err = desk_stage(hosts->volume, hosts->slot, turn->stage, offer);
	/* In memory before the ballots are read: whoever outbids us after that finds it. */
	pool_fence(hosts->volume->pool);
	err = err ?: STEP(confirm(turn));
	if (!err && offer_has_frame(&offer->head))
		err = bring_home(turn, offer);
	turn->owes = err;
	turn->is_ours = !err;
	return err;
}

/* The offer for `end` with the highest ballot, among those slots. */
static bool find_offer(const struct turn *turn, uint64_t slots, struct offer *best)
{
	const struct volume *volume = turn->hosts->volume;
	uint64_t highest = 0;

	for (uint32_t i = 0; i < DESKS_MAX; i++)
		if (slots >> i & 1)
			desk_invalidate_stages(volume, i);
	pool_fence(volume->pool);
	for (uint32_t i = 0; i < DESKS_MAX * 2; i++) {
		struct offer offer;

		if (slots >> i / 2 & 1 &&
		    desk_offer(volume, i / 2, i % 2, turn->end.position, &offer) &&
		    (rank_of(offer.head.ballot, i / 2) == highest
			     ? offer_has_frame(&offer.head)
			     : rank_of(offer.head.ballot, i / 2) > highest)) {
			highest = rank_of(offer.head.ballot, i / 2);
			*best = offer;
		}
	}
	return highest;
}

/* A host stays busy or owing until its offer is done, so no other's offer can have been chosen. */
static int finish_offer(struct turn *turn, const struct desks *desks)
{
	uint64_t owing = 0, all = 0;
	struct offer offer;
	bool found;
	int err;

	for (uint32_t i = 0; i < desks->count; i++) {
		all |= UINT64_C(1) << i;
		if (i == turn->hosts->slot ? turn->owes : bid_of(desks, i).may_owe)
			owing |= UINT64_C(1) << i;
	}
	if (!turn->end.position || !owing)
		return 0;
	found = find_offer(turn, owing, &offer) && find_offer(turn, all, &offer) &&
		offer_has_frame(&offer.head);
	/* Both of a host's stages may have been torn as we read, but only if it has outbid us. */
	err = STEP(confirm(turn));
	return err || !found ? err : propose(turn, &offer);
}

static void rest(struct turn *turn, bool starving)
{
	turn->is_ours = false;
	set_ballot(turn, turn->ballot,
		   turn->owes ? TURN_OWING
		   : starving ? TURN_STARVING
			      : TURN_IDLE);
}

/* Raises our ballot above all others, and sets `end` even if it fails. */
static int bid(struct turn *turn, const struct turn_wait *wait, struct desks *desks)
{
	struct hosts *hosts = turn->hosts;

	for (uint32_t tries = 0; tries < 3; tries++) {
		const uint64_t ballot = max_u64(turn->top, turn->ballot) + 1;
		struct bid rival;
		int err;

		if (ballot > WORD_MAX >> 3)
			return fail(EOVERFLOW, "the log has used all its ballots");
		turn->checked_at = machine_clock();
		set_pulse(turn, turn->checked_at);
		err = set_ballot(turn, ballot, TURN_BUSY);
		/* In memory before the others are invalidated, which a prefetch may follow. */
		pool_fence(hosts->volume->pool);
		desks_read(hosts, DESK_TURN, SCAN_OTHERS, desks);
		turn->end = desks_end(desks);
		err = err ?: hosts_check_standing(hosts) ?: find_rival(turn, desks, ballot, &rival);
		if (!err && turn->end.lost && !turn->repairing)
			err = fail_lost_desk(turn->end.lost - 1);
		if (err || must_wait(turn, desks, wait))
			return err ?: -EAGAIN;
		if (!rival.rank) {
			turn->ballot = ballot;
			turn->is_ours = true;
			return 0;
		}
	}
	return -EAGAIN;
}

/* Which stage a killed process used last is not in the word. */
static void recover(struct turn *turn)
{
	const struct hosts *hosts = turn->hosts;
	struct media_offer last = { 0 };

	desk_clean_up(hosts->volume, hosts->slot);
	for (uint32_t stage = 0; stage < 2; stage++) {
		struct offer offer;

		if (!desk_offer(hosts->volume, hosts->slot, stage, ANY_POSITION, &offer) ||
		    !offer_is_later(&offer.head, &last))
			continue;
		last = offer.head;
		turn->stage = stage;
	}
	turn->ballot = max_u64(turn->ballot, last.ballot);
}

bool turn_is_unfinished(const struct hosts *hosts)
{
	bool unfinished = false;

	for (uint32_t copy = 0; copy < COPIES; copy++)
		unfinished |=
			word_get(hosts->volume, desk_at(&hosts->volume->super, hosts->slot, copy)) &
			TURN_BUSY;
	return unfinished;
}

int turn_take(struct turn *turn, const struct turn_wait *wait)
{
	const struct hosts *hosts = turn->hosts;
	const uint64_t word = desk_get(hosts->volume, hosts->slot, DESK_TURN, TURN_BALLOT);
	struct desks desks;
	int err;

	turn->ballot = word == WORD_BAD ? 0 : word >> 3;
	turn->stage = word >> 2 & 1;
	turn->owes = turn_is_unfinished(hosts);
	if (turn->owes)
		STEP(recover(turn));
	err = bid(turn, wait, &desks);
	for (uint64_t before = 0; !err && before != turn->end.position;) {
		before = turn->end.position;
		err = STEP(finish_offer(turn, &desks));
	}
	/* A frame whose home is poisoned twice: the repair goes on in a new generation. */
	if (err == -EIO && turn->repairing) {
		err = 0;
		turn->is_ours = true;
	}
	if (!err)
		turn->owes = false;
	else if (err != -ENODEV)
		rest(turn, err == -EAGAIN && wait->starving);
	return err;
}

int turn_check_now(struct turn *turn)
{
	int err;

	if (!turn->is_ours)
		return TURN_LOST;
	turn_pulse(turn);
	err = confirm(turn);
	turn->losses += err == -EAGAIN;
	turn->is_ours = !err;
	return err == -EAGAIN ? TURN_LOST : err;
}

int turn_check(struct turn *turn)
{
	return turn->is_ours && machine_clock() - turn->checked_at < COURTESY / 2
		       ? 0
		       : turn_check_now(turn);
}

/* Our offer has kept its home from reuse, if anyone has seen the offer. */
static bool is_at_home(const struct volume *volume, const struct offer *offer)
{
	for (uint32_t copy = 0; copy < COPIES && offer->head.home[0]; copy++) {
		uint8_t line[LINE];

		pool_refresh(volume->pool, offer->head.home[copy], LINE);
		if (!pool_read(volume->pool, offer->head.home[copy], line, LINE) &&
		    !memcmp(line, offer->frame, LINE))
			return true;
	}
	return false;
}

/* An offer of no frame. It may name a home, to keep that from reuse. */
static int seal(struct turn *turn, const struct media_offer *kept)
{
	struct offer offer;

	offer.head = (struct media_offer){ .done = turn->end.position,
					   .home = { kept->home[0], kept->home[1] } };
	return propose(turn, &offer);
}

/* Goes on until the offer's position is decided, as its frame may win through another host. */
static int duel(struct turn *turn, const struct offer *offer)
{
	const uint64_t position = offer->head.position;
	struct turn_wait wait = { .starving = true };
	struct desks desks;
	int err;

	for (;;) {
		err = bid(turn, &wait, &desks);
		if (!err && turn->end.position == position)
			err = STEP(finish_offer(turn, &desks));
		/* Another host's seal is highest. But that may have been outbid by one who has
		 * ours. */
		if (!err && turn->end.position == position)
			err = STEP(seal(turn, &offer->head));
		if (err != -EAGAIN || turn->end.position > position)
			break;
		rest(turn, true);
		do
			turn_pause(&wait);
		while (turn_is_taken(turn, &wait));
	}
	/* The log may have gone on past the catalog. */
	turn->is_ours = false;
	if (err && err != -EAGAIN)
		return err;
	err = turn->end.position > position && is_at_home(turn->hosts->volume, offer) ? 0
										      : TURN_LOST;
	turn->owes = false;
	return err;
}

int turn_offer(struct turn *turn, struct offer *offer)
{
	struct media_frame header;
	int err;

	if (!turn->is_ours)
		return TURN_LOST;
	memcpy(&header, offer->frame, sizeof(header));
	err = propose(turn, offer);
	if (err != -EAGAIN) {
		turn->losses = header.flags & FRAME_MORE ? turn->losses : 0;
		return err;
	}
	turn->losses++;
	/* The start of a transaction counts for nothing without its end. */
	if (!(header.flags & FRAME_MORE))
		return STEP(duel(turn, offer));
	turn->owes = false;
	return TURN_LOST;
}

int turn_seal(struct turn *turn)
{
	const int err = turn->is_ours ? seal(turn, &(struct media_offer){ 0 }) : -EAGAIN;

	turn->owes = false;
	return err == -EAGAIN ? TURN_LOST : err;
}

void turn_end(struct turn *turn)
{
	rest(turn, false);
}
