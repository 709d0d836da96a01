/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finding damage in the host table, and rebuilding the slots of hosts that are not there to. */
#include "hosts/hosts.h"

static bool is_bad(const struct hosts *hosts, uint64_t offset)
{
	return word_get(hosts->volume, offset) == WORD_BAD;
}

static void refresh_slot(const struct hosts *hosts, uint32_t index, struct slot *slot)
{
	const struct volume *volume = hosts->volume;

	hosts_read_slot(hosts, index, slot);
	pool_refresh(volume->pool, slot_word(hosts, index, 0),
		     slot->seats_used ? volume->super.slot_size : SLOT_KEY);
}

bool hosts_slot_is_damaged(const struct hosts *hosts, uint32_t index)
{
	const uint64_t at = slot_word(hosts, index, 0);
	struct slot slot;
	bool bad;

	refresh_slot(hosts, index, &slot);
	/* Nothing in an evicted host's slot counts, and it rewrites what it needs if it returns. */
	if (slot.evicted)
		return false;
	bad = is_bad(hosts, EVICTION_AT(index)) || is_bad(hosts, at + SLOT_RACE) ||
	      is_bad(hosts, at + SLOT_DOOR) || is_bad(hosts, at + SLOT_KEY) ||
	      is_bad(hosts, at + SLOT_KEY_AGAIN) || slot.lock == WORD_BAD ||
	      slot.boot == WORD_BAD || slot.beat == WORD_BAD || slot.seats_used == WORD_BAD ||
	      (slot.key && !slot.name_is_whole);
	for (uint32_t i = 0; !bad && i < slot.seats_used; i++) {
		const uint64_t seat = seat_word(hosts, seat_id_of(index, i), 0);

		bad = is_bad(hosts, seat + SEAT_OWNER) ||
		      (word_get(hosts->volume, seat + SEAT_OWNER) &&
		       (is_bad(hosts, seat + SEAT_LOW) || is_bad(hosts, seat + SEAT_HIGH)));
	}
	return bad;
}

/* With its count of seats lost: is there proof that the host has no process in the pool? */
static bool has_no_seat(const struct hosts *hosts, uint32_t index, const struct slot *slot)
{
	/* Seats are taken from the first, so that one is valid if any was ever taken. */
	if (slot->key && index < hosts->slots_seen &&
	    is_bad(hosts, seat_word(hosts, seat_id_of(index, 0), SEAT_OWNER)))
		return false;
	for (uint32_t i = 0; i < seat_count(&hosts->volume->super); i++) {
		const uint64_t seat_id = seat_id_of(index, i);
		const uint64_t owner =
			word_get(hosts->volume, seat_word(hosts, seat_id, SEAT_OWNER));

		if (owner && owner != WORD_BAD && OWNER_SEAT_ID(owner) == seat_id)
			return false;
	}
	return true;
}

static void rebuild(const struct hosts *hosts, uint64_t offset, uint64_t value)
{
	if (!is_bad(hosts, offset))
		return;
	word_set(hosts->volume, offset, value);
	pool_persist(hosts->volume->pool, offset, sizeof(value));
}

/*
 * A host that joins meanwhile may lose a word to us. It then loses the race for
 * the slot, finds its lock word gone, or takes itself for evicted; never worse.
 */
void hosts_rebuild_slot(struct hosts *hosts, uint32_t index)
{
	const uint64_t at = slot_word(hosts, index, 0);
	struct slot slot;
	uint64_t key;

	hosts_slot_count(hosts);
	refresh_slot(hosts, index, &slot);
	rebuild(hosts, EVICTION_AT(index), 0);
	rebuild(hosts, at + SLOT_RACE, 0);
	/* Someone may have passed it. At worst this burns the slot. */
	rebuild(hosts, at + SLOT_DOOR, DOOR_SHUT);
	key = slot.key == WORD_BAD ? 0 : slot.key;
	if (key && !slot.name_is_whole) {
		hosts_write_name(hosts, index, "");
		pool_persist(hosts->volume->pool, at + SLOT_KEY, 2 * LINE);
	}
	if (key)
		rebuild(hosts, at + SLOT_KEY, key);
	/* The rest is the host's own while it may have a process in the pool. */
	if (slot.seats_used == WORD_BAD ? !has_no_seat(hosts, index, &slot) : slot.seats_used != 0)
		return;
	rebuild(hosts, at + SLOT_KEY, key);
	rebuild(hosts, at + SLOT_BEAT, 0);
	rebuild(hosts, at + SLOT_KEY_AGAIN, key);
	rebuild(hosts, at + SLOT_SEATS_USED, 0);
	rebuild(hosts, at + SLOT_BOOT, 0);
	rebuild(hosts, at + SLOT_LOCK, LOCK_IDLE);
}
