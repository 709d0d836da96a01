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
	if (!is_format1(&volume->super))
		pool_invalidate(volume->pool, tenant_at(&volume->super, index), LINE);
	pool_refresh(volume->pool, slot_word(hosts, index, 0),
		     slot->seats_used ? place_size(&volume->super) : SLOT_KEY);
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
	bad = is_bad(hosts, eviction_at(&hosts->volume->super, index)) ||
	      is_bad(hosts, at + SLOT_RACE) || is_bad(hosts, at + SLOT_DOOR) ||
	      is_bad(hosts, at + SLOT_KEY) || is_bad(hosts, at + SLOT_KEY_AGAIN) ||
	      slot.boot == WORD_BAD || slot.beat == WORD_BAD || slot.seats_used == WORD_BAD ||
	      (slot.key && !slot.name_is_whole);
	if (!is_format1(&hosts->volume->super))
		bad |= is_bad(hosts, tenant_at(&hosts->volume->super, index));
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

/* The next look at the slot writes it back, or giving the slot up. */
static void rebuild(const struct hosts *hosts, uint64_t offset, uint64_t value)
{
	if (is_bad(hosts, offset))
		word_set(hosts->volume, offset, value);
}

static void rebuild_name(const struct hosts *hosts, uint32_t index, const struct slot *slot)
{
	if (!slot->key || slot->key == WORD_BAD)
		return;
	if (!slot->name_is_whole)
		hosts_write_name(hosts, index, "");
	rebuild(hosts, slot_word(hosts, index, SLOT_KEY), slot->key);
}

static bool has_seats(const struct hosts *hosts, uint32_t index, struct slot *slot)
{
	refresh_slot(hosts, index, slot);
	return slot->seats_used == WORD_BAD ? !has_no_seat(hosts, index, slot) : slot->seats_used;
}

/* As its tenant, or a repair that stalls would write over the slot's next host. */
static void rebuild_idle(const struct hosts *hosts, uint32_t index)
{
	const uint64_t at = slot_word(hosts, index, 0);
	struct slot slot;

	if (has_seats(hosts, index, &slot) || !hosts_borrow_slot(hosts, index) ||
	    has_seats(hosts, index, &slot))
		return;
	rebuild_name(hosts, index, &slot);
	rebuild(hosts, at + SLOT_KEY, 0);
	rebuild(hosts, at + SLOT_KEY_AGAIN, slot.key == WORD_BAD ? 0 : slot.key);
	rebuild(hosts, at + SLOT_BEAT, 0);
	rebuild(hosts, at + SLOT_SEATS_USED, 0);
	rebuild(hosts, at + SLOT_BOOT, 0);
	hosts_give_up_slot(hosts, index);
}

int hosts_rebuild_slot(struct hosts *hosts, uint32_t index)
{
	struct slot slot;
	const int err = hosts_find_boot(hosts) ?: hosts_lock_joining(hosts);

	if (err)
		return err;
	hosts_slot_count(hosts);
	/* The rest is the host's own while it may have a process in the pool. */
	if (has_seats(hosts, index, &slot)) {
		rebuild(hosts, tenant_at(&hosts->volume->super, index), slot.boot & WORD_MAX);
		rebuild_name(hosts, index, &slot);
	}
	rebuild(hosts, eviction_at(&hosts->volume->super, index), 0);
	rebuild(hosts, slot_word(hosts, index, SLOT_RACE), 0);
	/* Someone may have passed it. If not, it is opened when slots run short. */
	rebuild(hosts, slot_word(hosts, index, SLOT_DOOR), DOOR_SHUT);
	rebuild_idle(hosts, index);
	hosts_unlock_joining(hosts);
	return 0;
}
