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
	uint64_t machine;     /* equal for the hosts that see each other's locks, until a reboot */
	uint64_t old_machine; /* the same by the old hub, while there is one; or 0 */
	uint64_t boot;	      /* tells this machine, since it booted, from a clone */
	uint64_t kernel;      /* the same, but equal for containers with their own device nodes */
	uint64_t owner;
	uint32_t slot, seat;
	uint64_t low, high; /* the window, as published */
	uint32_t features;  /* that this program understands */
	/* pins.c. For each bit of our filter, how many open files need it. */
	uint32_t *pin_counts;
	uint64_t filter[FILTER_WORDS_MAX];
	bool pins_all;		  /* our filter is full, so the window alone says what we reach */
	pthread_rwlock_t beating; /* shared by heartbeats, which a change of the hub keeps out */
	/* Shared between threads, by atomics. */
	uint32_t slots_seen;
	int64_t last_beat;
	uint64_t promises; /* as in SEAT_TERMS */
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

/*
 * The process may reach what was born before `high`, had not died before `low`,
 * and is in its filter.
 */
struct seat {
	uint64_t owner; /* WORD_BAD if damaged */
	uint64_t low, high;
	uint32_t slot, index;
	uint64_t terms;
	uint32_t filter_words; /* 0 if it is full, or was not read */
	const uint64_t *filter;
};

struct slot {
	uint64_t key; /* 0 if nobody won the slot; WORD_BAD if both copies are damaged */
	uint64_t boot, kernel, beat, seats_used; /* each may be WORD_BAD */
	bool evicted;
	bool name_is_whole;
	char name[FAMFS_HOST_NAME_MAX + 1]; /* or "#" and the number */
};

typedef ARRAY(struct seat) seat_array;

/* Writes an empty table, and leaves the fence to the caller. */
int hosts_format(const struct volume *volume);
/* Unused slots are claimed in order, so this many have been used. */
uint32_t hosts_slot_count(struct hosts *hosts);
void hosts_read_slot(const struct hosts *hosts, uint32_t index, struct slot *slot);
/* The seats that are taken on hosts that are not evicted. A damaged one reaches everything. */
int hosts_read_seats(struct hosts *hosts, seat_array *seats);
bool seats_include(const seat_array *seats, uint64_t owner);

/* In seconds: the soonest reset that a slot's seats promise, or 0; and their longest lease. */
struct promise {
	uint32_t reset, lease;
};

struct promise hosts_read_promise(const struct hosts *hosts, uint32_t index);
/* Waits for the heartbeat to move, until BEAT_WATCH after any lease has run out. */
bool hosts_is_beating(const struct hosts *hosts, uint32_t index);
bool hosts_is_own(const struct hosts *hosts, uint32_t index);
/* `name` may be "#" and a slot. Sets `index` to the slot. */
int hosts_evict(struct hosts *hosts, const char *name, uint32_t *index);

static inline bool is_evicted(uint64_t eviction, uint64_t boot)
{
	return eviction && eviction != WORD_BAD && (boot == eviction || !boot || boot == WORD_BAD);
}

static inline bool slot_is_occupied(const struct slot *slot)
{
	return slot->seats_used && !slot->evicted;
}

/* ---- door.c: who gets which slot ---- */

/* With the host's join lock. Sets hosts->slot to one that has our seats, or that we have won. */
int hosts_find_slot(struct hosts *hosts, struct slot *slot);
/* Once the slot that it won has our boot, and no eviction: makes us its tenant by that name. */
void hosts_settle_in(const struct hosts *hosts);
/* With the join lock. Wins that one slot, if nobody has it, for hosts_give_up_slot() to follow. */
bool hosts_borrow_slot(const struct hosts *hosts, uint32_t slot);
/* That boot's seats and tenancy no longer count. */
int hosts_oust(const struct hosts *hosts, uint32_t slot, uint64_t boot);
/* Leaves no line of the slot's places dirty in this machine's caches. */
void hosts_write_slot_back(const struct hosts *hosts, uint32_t slot);
/* Lets others have a slot that counts no seats. */
void hosts_open_door(const struct hosts *hosts, uint32_t slot);
/* The same for one that this host has written. */
void hosts_give_up_slot(const struct hosts *hosts, uint32_t slot);

/* ---- join.c: getting a seat ---- */

int hosts_init(struct hosts *hosts, const struct volume *volume, const char *name);
/* Sets `boot` and `kernel`, as joining does. */
int hosts_find_boot(struct hosts *hosts);
/* Is the slot's boot the one that its host has here, by the hub or the old one? */
bool hosts_is_from_here(const struct hosts *hosts, const struct slot *slot);
/* Keeps this host's other processes from coming and going. */
int hosts_lock_joining(const struct hosts *hosts);
void hosts_unlock_joining(const struct hosts *hosts);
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
/* The same at once, and in memory by the return. */
int hosts_promise(struct hosts *hosts, struct promise promise);
/*
 * Frees the seats of this host's dead processes. `clean` must first write back
 * what each may have left dirty. Returns how many, or an error from `clean`.
 */
int hosts_reap(struct hosts *hosts, int (*clean)(void *context, uint64_t seat_id), void *context);
/* Frees our seat, unless something else still reaches memory under it after `patience`. */
void hosts_leave(struct hosts *hosts, int64_t patience);

/* ---- hub.c: the table's move to another device ---- */

/* In a turn, at `position`: copies the head to that device, and fences. */
int hosts_copy_head(struct hosts *hosts, uint32_t device, uint64_t position,
		    void (*pulse)(void *owner), void *owner);
/* With the join lock, if our host's slot is as the copy left it: makes it ours, and reads it again.
 */
void hosts_take_copy_over(const struct hosts *hosts, uint32_t index, struct slot *slot);
/* Goes on in the table there. No other thread may be using the old, but for a heartbeat. */
int hosts_change_hub(struct hosts *hosts, uint32_t device);
/* Lets go of a seat in a table that is in use no more. */
void hosts_abandon_seat(struct hosts *hosts);
/* A bit for each device that the slot's host can't reach, as of hosts_read_slot(). */
uint32_t hosts_missing_devices(const struct hosts *hosts, uint32_t index);

/* ---- mend.c ---- */

bool hosts_slot_is_damaged(const struct hosts *hosts, uint32_t index);
/* Rewrites what can be without the host's help. */
int hosts_rebuild_slot(struct hosts *hosts, uint32_t index);

/* ---- pins.c: the filter of open files. The caller keeps other threads out ---- */

int pins_init(struct hosts *hosts);
/* Stores the words that differ from what they should be. The caller fences. */
void pins_write(const struct hosts *hosts);
/* It counts only after a fence. */
void pins_add(struct hosts *hosts, famfs_id id);
void pins_remove(struct hosts *hosts, famfs_id id);
/* It counts only after a fence. */
void pins_add_all(struct hosts *hosts);
/* Goes back to the files that were added one by one. */
void pins_remove_all(struct hosts *hosts);
/* Gives the seats their filters, which lie in `words`. */
int pins_read(const struct hosts *hosts, seat_array *seats, u64_array *words);
bool pins_include(const struct seat *seat, famfs_id id);
/* Would more than one file in 16 be included there by chance? The seat's filter is not full. */
bool pins_are_crowded(const struct seat *seat, famfs_id id);

#endif
