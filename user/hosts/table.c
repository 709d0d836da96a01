/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading the host table, and eviction. */
#include <stdio.h>

#include "hosts/hosts.h"

int hosts_format(const struct volume *volume)
{
	static const uint16_t words[] = { SLOT_RACE, SLOT_DOOR, SLOT_KEY,	 SLOT_LOCK,
					  SLOT_BOOT, SLOT_BEAT, SLOT_SEATS_USED, SLOT_KEY_AGAIN };
	const struct super *super = &volume->super;
	int err = 0;

	for (uint32_t slot = 0; slot < super->slot_count && !err; slot++) {
		uint64_t header[SLOT_SEATS / 8] = { 0 }, eviction[LINE / 8] = { 0 };
		const uint64_t at = slot_at(super, slot);

		for (size_t i = 0; i < sizeof(words) / sizeof(words[0]); i++)
			header[words[i] / 8] = word_encode(super->seed, at + words[i], 0);
		eviction[0] = word_encode(super->seed, EVICTION_AT(slot), 0);
		err = pool_stream(volume->pool, at, header, sizeof(header));
		err = err
			      ?: pool_stream(volume->pool, EVICTION_AT(slot), eviction,
					     sizeof(eviction));
	}
	return err;
}

uint32_t hosts_slot_count(struct hosts *hosts)
{
	const struct volume *volume = hosts->volume;
	uint32_t count = __atomic_load_n(&hosts->slots_seen, __ATOMIC_RELAXED);

	/* A door never opens again, and a damaged one counts as shut. */
	for (; count < volume->super.slot_count; count++) {
		pool_refresh(volume->pool, slot_word(hosts, count, SLOT_DOOR), LINE);
		if (word_get(volume, slot_word(hosts, count, SLOT_DOOR)) == DOOR_OPEN)
			break;
	}
	__atomic_store_n(&hosts->slots_seen, count, __ATOMIC_RELAXED);
	return count;
}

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

void hosts_read_slot(const struct hosts *hosts, uint32_t index, struct slot *slot)
{
	const struct volume *volume = hosts->volume;
	const uint64_t at = slot_word(hosts, index, 0);
	uint64_t again;

	pool_invalidate(volume->pool, EVICTION_AT(index), LINE);
	pool_refresh(volume->pool, at + SLOT_KEY, SLOT_SEATS - SLOT_KEY);
	slot->key = word_get(volume, at + SLOT_KEY);
	again = word_get(volume, at + SLOT_KEY_AGAIN);
	if (again != WORD_BAD && (!slot->key || slot->key == WORD_BAD))
		slot->key = again;
	slot->lock = word_get(volume, at + SLOT_LOCK);
	slot->boot = word_get(volume, at + SLOT_BOOT);
	slot->kernel = word_get(volume, at + SLOT_KERNEL);
	slot->beat = word_get(volume, at + SLOT_BEAT);
	slot->seats_used = word_get(volume, at + SLOT_SEATS_USED);
	if (slot->seats_used > seat_count(&volume->super))
		slot->seats_used = WORD_BAD;
	slot->evicted = is_evicted(word_get(volume, EVICTION_AT(index)), slot->boot);
	read_name(hosts, index, slot);
	/* A name is in memory before its key, but may have been prefetched before either. */
	if (slot->key && !slot->name_is_whole) {
		pool_refresh(volume->pool, at + SLOT_KEY, 2 * LINE);
		read_name(hosts, index, slot);
	}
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
				     .index = i };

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
		if (slot.evicted || !slot.seats_used)
			continue;
		if (slot.seats_used == WORD_BAD)
			err = array_push(seats,
					 (struct seat){ WORD_BAD, 0, WORD_BAD, i, SEATS_MAX });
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

bool hosts_is_beating(const struct hosts *hosts, uint32_t index)
{
	const int64_t end = machine_clock() + BEAT_WATCH;
	struct slot before, now;
	bool moved;

	hosts_read_slot(hosts, index, &before);
	do {
		machine_sleep(BEAT_PERIOD / 4);
		hosts_read_slot(hosts, index, &now);
		/* Neither damage nor its repair is a sign of life. */
		moved = now.beat != before.beat && now.beat && now.beat != WORD_BAD;
	} while (!moved && machine_clock() < end);
	return moved;
}

int hosts_find(struct hosts *hosts, const char *name, uint32_t *index)
{
	const uint32_t count = hosts_slot_count(hosts);
	uint32_t matches = 0;

	for (uint32_t i = 0; i < count; i++) {
		char number[16];
		struct slot slot;

		snprintf(number, sizeof(number), "#%" PRIu32, i);
		hosts_read_slot(hosts, i, &slot);
		if (!strcmp(name, number) || (slot.key && !strcmp(name, slot.name))) {
			*index = i;
			matches++;
		}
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
 * The victim's slot is left alone. Its eviction word names the boot that no longer
 * counts, so an evictor that stalls can't harm the host after it has come back.
 */
int hosts_evict(struct hosts *hosts, uint32_t index)
{
	const struct volume *volume = hosts->volume;
	struct slot slot;
	int err;

	if (hosts_is_own(hosts, index) &&
	    pool_is_locked(volume->pool, lock_key_reach(seat_id_of(index, 0)), SEATS_MAX))
		return fail(EBUSY, "that is this host, which is alive and uses the pool");
	hosts_read_slot(hosts, index, &slot);
	if (slot.evicted)
		return 0;
	if (slot.seats_used && hosts_is_beating(hosts, index))
		return fail(EBUSY, "its heartbeat is moving, so the host is alive");
	err = word_set(volume, EVICTION_AT(index),
		       slot.boot && slot.boot != WORD_BAD ? slot.boot : 1);
	pool_persist(volume->pool, EVICTION_AT(index), LINE);
	return err;
}
