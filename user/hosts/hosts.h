/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The host table. Each host has a slot that only it writes, and each of its
 * processes a seat in that slot. A seat says which stretch of the log's history
 * the process may still reach, and its owner word names the process in the log.
 */
#ifndef FAMFS_HOSTS_H
#define FAMFS_HOSTS_H

#include "hosts/volume.h"
#include "pool/locks.h"
#include "pool/machine.h"

#define BEAT_PERIOD (100 * MILLISECOND)
/* How long a heartbeat must stand still before we act on that. */
#define BEAT_WATCH SECOND

/* This process's seat. An observer has no owner. */
struct hosts {
	const struct volume *volume;
	struct identity identity;
	uint64_t boot;	 /* tells this machine, since it booted, from a clone */
	uint64_t kernel; /* the same, but equal for containers with their own device nodes */
	uint64_t owner;
	uint32_t slot, seat;
	uint64_t low, high; /* the window, as published */
	/* Shared between threads, by atomics. */
	uint32_t slots_seen;
	int64_t last_beat;
	uint64_t attempts;
	/* Each host's last starving lock word, and when we first made way for it. */
	struct mark {
		uint64_t word;
		int64_t seen_at;
	} marks[SLOTS_MAX];
};

#define OWNER_SEAT_BITS 12

static inline uint32_t owner_slot(uint64_t owner)
{
	return (uint32_t)(OWNER_SEAT_ID(owner) >> OWNER_SEAT_BITS);
}

static inline uint32_t owner_seat(uint64_t owner)
{
	return (uint32_t)owner & (SEATS_MAX - 1);
}

static inline uint64_t seat_id_of(uint32_t slot, uint32_t seat)
{
	return (uint64_t)slot << OWNER_SEAT_BITS | seat;
}

static inline uint64_t slot_word(const struct hosts *hosts, uint32_t slot, uint64_t word)
{
	return slot_at(&hosts->volume->super, slot) + word;
}

static inline uint64_t seat_word(const struct hosts *hosts, uint64_t seat_id, uint64_t word)
{
	return slot_word(hosts, owner_slot(seat_id),
			 SLOT_SEATS + (uint64_t)owner_seat(seat_id) * SEAT_SIZE + word);
}

/* ---- table.c: reading other hosts' slots ---- */

/* The process may reach what was born before `high` and had not died before `low`. */
struct seat {
	uint64_t owner; /* WORD_BAD if damaged */
	uint64_t low, high;
	uint32_t slot, index;
};

struct slot {
	uint64_t key; /* 0 if nobody won the slot; WORD_BAD if both copies are damaged */
	uint64_t lock, boot, kernel, beat, seats_used; /* each may be WORD_BAD */
	bool evicted;
	bool name_is_whole;
	char name[FAMFS_HOST_NAME_MAX + 1]; /* or "#" and the number */
};

typedef ARRAY(struct seat) seat_array;

/* Writes an empty table, and leaves the fence to the caller. */
int hosts_format(const struct volume *volume);
/* Slots are claimed in order, so this many are in use. */
uint32_t hosts_slot_count(struct hosts *hosts);
void hosts_read_slot(const struct hosts *hosts, uint32_t index, struct slot *slot);
/* The seats that are taken on hosts that are not evicted. A damaged one reaches everything. */
int hosts_read_seats(struct hosts *hosts, seat_array *seats);
bool seats_include(const seat_array *seats, uint64_t owner);
/* Waits up to BEAT_WATCH for the heartbeat to move. */
bool hosts_is_beating(const struct hosts *hosts, uint32_t index);
int hosts_find(struct hosts *hosts, const char *name, uint32_t *index);
bool hosts_is_own(const struct hosts *hosts, uint32_t index);
int hosts_evict(struct hosts *hosts, uint32_t index);

static inline bool is_evicted(uint64_t eviction, uint64_t boot)
{
	return eviction && eviction != WORD_BAD && (boot == eviction || !boot || boot == WORD_BAD);
}

/* ---- join.c: getting a slot and a seat ---- */

int hosts_init(struct hosts *hosts, const struct volume *volume, const char *name);
int hosts_join(struct hosts *hosts);
int hosts_adopt(struct hosts *hosts, uint64_t owner);
void hosts_write_name(const struct hosts *hosts, uint32_t slot, const char *name);

/* ---- seat.c: staying, and leaving ---- */

/* Neither is fenced: the caller has a fence coming, or needs none. */
void hosts_set_window(struct hosts *hosts, uint64_t low, uint64_t high);
/* -ENODEV if the slot, as last invalidated, is no longer this process's. */
int hosts_check_standing(const struct hosts *hosts);
/* When it is due: checks the pool and our standing, mends our words, and beats. */
int hosts_beat(struct hosts *hosts);
/*
 * Frees the seats of this host's dead processes. `clean` must first write back
 * what each may have left dirty. Returns how many, or an error from `clean`.
 */
int hosts_reap(struct hosts *hosts, int (*clean)(void *context, uint64_t seat_id), void *context);
/* Frees our seat, unless something else still reaches memory under it after `patience`. */
void hosts_leave(struct hosts *hosts, int64_t patience);

/* ---- mend.c ---- */

bool hosts_slot_is_damaged(const struct hosts *hosts, uint32_t index);
/* Rewrites what can be without the host's help. */
void hosts_rebuild_slot(struct hosts *hosts, uint32_t index);

/* ---- lock.c: the append lock ---- */

/* One wait for the lock. Zero it, but for `patience`. */
struct lock_wait {
	int64_t patience; /* 0: as long as there is hope */
	int64_t began, stuck_since, beat_seen_at;
	uint64_t blocker_word, blocker_beat;
	uint32_t blocker; /* 1 + its slot */
	uint32_t rounds;
	bool starving;
};

/* Takes the host's own lock; then no other process here writes the lock word. */
bool hosts_enter(struct hosts *hosts, struct lock_wait *wait);
void hosts_exit(struct hosts *hosts);
/* After entering: did the last process here die with the lock word up? */
bool hosts_lock_was_abandoned(const struct hosts *hosts);
/* After entering: 0, or -EAGAIN with the lock word down again, or -ENODEV. */
int hosts_try_lock(struct hosts *hosts, struct lock_wait *wait);
void hosts_unlock(struct hosts *hosts);
/* Outside: sleeps until another try is worthwhile, or gives -ETIMEDOUT and says who blocks. */
int hosts_await_lock(struct hosts *hosts, struct lock_wait *wait);

#endif
