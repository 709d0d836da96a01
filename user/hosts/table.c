/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading the host table, and eviction. */
#include <stdio.h>

#include "hosts/hosts.h"

/* The first `length` bytes of a place: zeros, with valid words where `words` says. */
static int format_place(const struct volume *volume, uint64_t at, uint64_t length, uint64_t words)
{
	uint64_t bytes[SLOT_SEATS / 8] = { 0 };

	_Static_assert(PINS_FILTERS <= SLOT_SEATS, "both places fit");
	for (uint64_t i = 0; i < length / 8; i++)
		if (words >> i & 1)
			bytes[i] = word_encode(volume->super.seed, at + 8 * i, 0);
	return pool_stream(volume->pool, at, bytes, length);
}

#define WORD_AT(offset) (UINT64_C(1) << (offset) / 8)

int hosts_format(const struct volume *volume)
{
	const struct super *super = &volume->super;
	int err = 0;

	for (uint32_t slot = 0; slot < super->slot_count && !err; slot++) {
		err = format_place(volume, slot_at(super, slot), SLOT_SEATS,
				   WORD_AT(SLOT_RACE) | WORD_AT(SLOT_DOOR) | WORD_AT(SLOT_KEY) |
					   WORD_AT(SLOT_BOOT) | WORD_AT(SLOT_BEAT) |
					   WORD_AT(SLOT_SEATS_USED) | WORD_AT(SLOT_KEY_AGAIN));
		err = err
			      ?: format_place(volume, place_at(super, ROW_PINS, slot), PINS_FILTERS,
					      WORD_AT(PINS_EVICTION) | WORD_AT(PINS_TENANT));
	}
	return err;
}

uint32_t hosts_slot_count(struct hosts *hosts)
{
	const struct volume *volume = hosts->volume;
	uint32_t count = __atomic_load_n(&hosts->slots_seen, __ATOMIC_RELAXED);

	/* A door is never unused again, and a damaged one counts as used. */
	for (; count < volume->super.slot_count; count++) {
		pool_refresh(volume->pool, slot_word(hosts, count, SLOT_DOOR), LINE);
		if (word_get(volume, slot_word(hosts, count, SLOT_DOOR)) == DOOR_UNUSED)
			break;
	}
	__atomic_store_n(&hosts->slots_seen, count, __ATOMIC_RELAXED);
	return count;
}

#define NAME_LOOKS 4

static void read_name(const struct hosts *hosts, uint32_t index, struct slot *slot)
{
	const struct volume *volume = hosts->volume;

	slot->name_is_whole =
		!pool_read(volume->pool, slot_word(hosts, index, SLOT_NAME), slot->name, LINE) &&
		!slot->name[FAMFS_HOST_NAME_MAX] &&
		pool_load(volume->pool, slot_word(hosts, index, SLOT_NAME_SUM)) ==
			checksum(volume->super.seed, slot->name, LINE);
	if (!slot->name_is_whole || !slot->name[0])
		snprintf(slot->name, sizeof(slot->name), "#%" PRIu32, index);
}

/* A name is in memory before its key, but may have been prefetched before either, or be the next.
 */
static void read_key_and_name(const struct hosts *hosts, uint32_t index, struct slot *slot)
{
	const struct volume *volume = hosts->volume;
	const uint64_t at = slot_word(hosts, index, 0);

	for (uint32_t looks = 1;; looks++) {
		const uint64_t again = word_get(volume, at + SLOT_KEY_AGAIN);

		slot->key = word_get(volume, at + SLOT_KEY);
		if (again != WORD_BAD && (!slot->key || slot->key == WORD_BAD))
			slot->key = again;
		read_name(hosts, index, slot);
		if (!slot->key || slot->name_is_whole || looks == NAME_LOOKS)
			return;
		pool_refresh(volume->pool, at + SLOT_KEY, SLOT_SEATS - SLOT_KEY);
	}
}

void hosts_read_slot(const struct hosts *hosts, uint32_t index, struct slot *slot)
{
	const struct volume *volume = hosts->volume;
	const uint64_t at = slot_word(hosts, index, 0);

	pool_invalidate(volume->pool, eviction_at(&volume->super, index), LINE);
	pool_refresh(volume->pool, at + SLOT_KEY, SLOT_SEATS - SLOT_KEY);
	read_key_and_name(hosts, index, slot);
	slot->boot = word_get(volume, at + SLOT_BOOT);
	slot->kernel = word_get(volume, at + SLOT_KERNEL);
	slot->beat = word_get(volume, at + SLOT_BEAT);
	slot->seats_used = word_get(volume, at + SLOT_SEATS_USED);
	if (slot->seats_used > seat_count(&volume->super))
		slot->seats_used = WORD_BAD;
	slot->evicted =
		is_evicted(word_get(volume, eviction_at(&volume->super, index)), slot->boot);
}

static int read_seats_of(struct hosts *hosts, uint32_t index, uint64_t used, seat_array *seats)
{
	const struct volume *volume = hosts->volume;

	/* After the count was read: a seat is filled in before it is counted. */
	pool_refresh(volume->pool, slot_word(hosts, index, SLOT_SEATS), used * SEAT_SIZE);
	for (uint32_t i = 0; i < used; i++) {
		const uint64_t at = seat_word(hosts, seat_id_of(index, i), 0);
		struct seat seat = { .owner = word_get(volume, at + SEAT_OWNER),
				     .low = word_get(volume, at + SEAT_LOW),
				     .high = word_get(volume, at + SEAT_HIGH),
				     .slot = index,
				     .index = i,
				     .terms = word_get(volume, at + SEAT_TERMS) };

		if (seat.owner == WORD_BAD || seat.low == WORD_BAD || seat.high == WORD_BAD) {
			seat.low = 0;
			seat.high = WORD_BAD;
		}
		if (seat.owner && array_push(seats, seat))
			return -ENOMEM;
	}
	return 0;
}

int hosts_read_seats(struct hosts *hosts, seat_array *seats)
{
	const uint32_t count = hosts_slot_count(hosts);
	int err = 0;

	seats->count = 0;
	for (uint32_t i = 0; i < count && !err; i++) {
		struct slot slot;

		hosts_read_slot(hosts, i, &slot);
		if (!slot_is_occupied(&slot))
			continue;
		if (slot.seats_used == WORD_BAD)
			err = array_push(seats, (struct seat){ .owner = WORD_BAD,
							       .high = WORD_BAD,
							       .slot = i,
							       .index = SEATS_MAX });
		else
			err = read_seats_of(hosts, i, slot.seats_used, seats);
	}
	return err;
}

bool seats_include(const seat_array *seats, uint64_t owner)
{
	for (size_t i = 0; i < seats->count; i++) {
		const struct seat *seat = &seats->at[i];

		if (seat->owner == owner ||
		    (seat->owner == WORD_BAD && seat->slot == owner_slot(owner) &&
		     (seat->index == owner_seat(owner) || seat->index == SEATS_MAX)))
			return true;
	}
	return false;
}

struct promise hosts_read_promise(const struct hosts *hosts, uint32_t index)
{
	const struct volume *volume = hosts->volume;
	struct promise all = { 0 };
	struct slot slot;

	hosts_read_slot(hosts, index, &slot);
	if (is_format1(&volume->super) || slot.seats_used == WORD_BAD || !slot_is_occupied(&slot))
		return all;
	pool_refresh(volume->pool, slot_word(hosts, index, SLOT_SEATS),
		     slot.seats_used * SEAT_SIZE);
	for (uint32_t i = 0; i < slot.seats_used; i++) {
		const uint64_t at = seat_word(hosts, seat_id_of(index, i), 0);
		const uint64_t terms = word_get(volume, at + SEAT_TERMS);
		const uint32_t reset = terms >> TERMS_RESET_SHIFT & FAMFS_RESET_MAX;

		if (terms == WORD_BAD || !word_get(volume, at + SEAT_OWNER))
			continue;
		if (reset && (!all.reset || reset < all.reset))
			all.reset = reset;
		all.lease =
			(uint32_t)max_u64(all.lease, terms >> TERMS_LEASE_SHIFT & FAMFS_LEASE_MAX);
	}
	return all;
}

bool hosts_is_beating(const struct hosts *hosts, uint32_t index)
{
	struct slot before, now;
	int64_t end, looked;
	bool moved;

	hosts_read_slot(hosts, index, &before);
	end = machine_clock() + BEAT_WATCH + hosts_read_promise(hosts, index).lease * SECOND;
	do {
		machine_sleep(BEAT_PERIOD / 4);
		looked = machine_clock();
		hosts_read_slot(hosts, index, &now);
		/* Neither damage nor its repair is a sign of life. */
		moved = now.beat != before.beat && now.beat && now.beat != WORD_BAD;
	} while (!moved && looked < end);
	return moved;
}

static int find_host(struct hosts *hosts, const char *name, uint32_t *index)
{
	const uint32_t count = hosts_slot_count(hosts);
	uint32_t matches = 0;
	uint64_t key = 0;

	for (uint32_t i = 0; i < count; i++) {
		char number[16];
		struct slot slot;

		snprintf(number, sizeof(number), "#%" PRIu32, i);
		hosts_read_slot(hosts, i, &slot);
		if (strcmp(name, number) != 0 && !(slot.key && !strcmp(name, slot.name)))
			continue;
		/* A host may have left its name in a slot that it had before. */
		matches += !matches || slot.key != key;
		if (slot.key != key || !key || slot_is_occupied(&slot))
			*index = i;
		key = slot.key;
	}
	if (matches > 1)
		return fail(EINVAL, "several hosts have that name; give \"#\" and its slot");
	return matches ? 0 : fail(ENOENT, "no such host; `famfs hosts` lists them");
}

bool hosts_is_own(const struct hosts *hosts, uint32_t index)
{
	struct slot slot;

	hosts_read_slot(hosts, index, &slot);
	return slot.key == hosts->identity.key;
}

/*
 * The victim's slot is left alone. Its eviction word names the boot that no longer counts, so an
 * evictor that stalls can harm neither the host after it has come back, nor the slot's next one.
 */
int hosts_evict(struct hosts *hosts, const char *name, uint32_t *index)
{
	struct slot slot;
	uint32_t still;
	int err = find_host(hosts, name, index);

	if (err)
		return err;
	if (hosts_is_own(hosts, *index) &&
	    pool_is_locked(hosts->volume->pool, lock_key_reach(seat_id_of(*index, 0)), SEATS_MAX))
		return fail(EBUSY, "that is this host, which is alive and uses the pool");
	hosts_read_slot(hosts, *index, &slot);
	/* The next host takes the key away before it writes its boot. */
	if (slot.evicted || find_host(hosts, name, &still) || still != *index)
		return 0;
	if (slot.seats_used && hosts_is_beating(hosts, *index))
		return fail(EBUSY, "its heartbeat is moving, so the host is alive");
	return hosts_oust(hosts, *index, slot.boot);
}
