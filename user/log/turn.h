/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Agreeing on the next frame: Disk Paxos, with the desks for a disk. A turn is a ballot that
 * was the highest when its host last looked. It is no lock: any host may outbid it at any
 * time, and waits a few milliseconds first only to spare its holder the work.
 */
#ifndef FAMFS_TURN_H
#define FAMFS_TURN_H

#include "log/desk.h"

/* Another host has outbid us, and nothing of ours was committed: start again. */
#define TURN_LOST (-ERESTART)

/* Another desk's words, and since when they have stood. */
struct mark {
	uint64_t word, pulse;
	int64_t since;
};

/* For how long `mark` has stood, now that it reads so. */
int64_t mark_age(struct mark *mark, uint64_t word, uint64_t pulse, int64_t now);

/* One thread at a time, which for all but turn_is_taken() has the host's lock. */
struct turn {
	struct hosts *hosts;
	bool is_ours;	/* as far as we know */
	bool owes;	/* an offer of this host may count, and is not known to be done */
	bool repairing; /* go on past damage that would stop a writer */
	struct log_end end;
	uint64_t ballot; /* the last under which this host may have made an offer */
	uint64_t top;	 /* the highest seen */
	uint32_t stage;	 /* of this host's last offer */
	uint32_t losses; /* in a row */
	uint64_t pulses;
	int64_t pulsed_at, checked_at;
	struct mark marks[DESKS_MAX];
};

/* One wait for a turn. Zero it. */
struct turn_wait {
	int64_t began;
	uint32_t rounds;
	bool starving;
};

/* Looks, and writes nothing: is another host visibly at work? */
bool turn_is_taken(struct turn *turn, const struct turn_wait *wait);
/* Sleeps between tries. True if the next try is due whatever turn_is_taken() says. */
bool turn_pause(struct turn_wait *wait);
/* Finishes any commit that is under way, and sets `end`. -EAGAIN if another host is at work. */
int turn_take(struct turn *turn, const struct turn_wait *wait);
/* Call in long work, to keep others patient. */
void turn_pulse(struct turn *turn);
/* TURN_LOST if an offer would be in vain. */
int turn_check(struct turn *turn);
/* The same, without trusting a recent look. */
int turn_check_now(struct turn *turn);
/*
 * Commits the frame at `end`, or gives TURN_LOST. Takes the offer's `done`, `home` and `root`.
 * `is_ours` may be false after a success, if another host has finished the commit.
 */
int turn_offer(struct turn *turn, struct offer *offer);
/* After this, no earlier offer for `end` can be chosen. */
int turn_seal(struct turn *turn);
void turn_end(struct turn *turn);
/* Without the host's lock: might a killed process here have left a turn unfinished? */
bool turn_is_unfinished(const struct hosts *hosts);

#endif
