/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Moving the host table to another device, while hosts go on using it. The copy can't be exact, so
 * each seat in it pins all that it could reach by the end of the old table's log, until its process
 * follows. docs/design.md has the whole of it.
 */
#include "hosts/hosts.h"

#define COPY_STEP (16 * PAGE)

/* A place of the table, in a buffer. Its words are checked by their offsets in the head. */
struct place {
	const struct volume *volume;
	uint64_t at;
	uint64_t words[SLOT_SIZE_LARGE / 8];
};

static void place_set(struct place *place, uint64_t offset, uint64_t value)
{
	place->words[offset / 8] =
		word_encode(place->volume->super.seed, place->at + offset, value & WORD_MAX);
}

static uint64_t place_get(const struct place *place, uint64_t offset)
{
	return word_decode(place->volume->super.seed, place->at + offset, place->words[offset / 8]);
}

static int place_read(struct place *place, enum row row, uint32_t index, uint64_t length)
{
	place->at = place_at(&place->volume->super, row, index);
	pool_refresh(place->volume->pool, place->at, length);
	return pool_read(place->volume->pool, place->at, place->words, length);
}

static void widen_seats(struct place *place, uint32_t count, uint64_t position)
{
	for (uint64_t at = SLOT_SEATS; count--; at += SEAT_SIZE) {
		const uint64_t terms = place_get(place, at + SEAT_TERMS);

		place_set(place, at + SEAT_HIGH, position);
		/* Its heartbeats go to the old table until it follows, so silence here proves
		 * nothing. */
		if (terms != WORD_BAD)
			place_set(place, at + SEAT_TERMS,
				  terms & ~((uint64_t)FAMFS_RESET_MAX << TERMS_RESET_SHIFT));
	}
}

/* One that is just coming or going counts as idle: see fs_join(). */
static int copy_slot(const struct hosts *hosts, struct place *place, uint32_t index, bool is_used,
		     uint64_t to, uint64_t position)
{
	const struct super *super = &hosts->volume->super;
	struct pool *pool = hosts->volume->pool;
	struct slot slot;
	bool is_occupied;
	int err;

	hosts_read_slot(hosts, index, &slot);
	is_occupied = is_used && slot_is_occupied(&slot);
	err = place_read(place, ROW_SLOT, index, place_size(super));
	if (!is_occupied &&
	    !(is_used && slot.name_is_whole && slot.key == place_get(place, SLOT_KEY))) {
		place_set(place, SLOT_KEY, 0);
		place_set(place, SLOT_KEY_AGAIN, 0);
	}
	place_set(place, SLOT_RACE, 0);
	place_set(place, SLOT_DOOR, is_occupied ? DOOR_SHUT : is_used ? DOOR_VACANT : DOOR_UNUSED);
	if (!is_occupied || slot.seats_used != WORD_BAD)
		place_set(place, SLOT_SEATS_USED, is_occupied ? slot.seats_used : 0);
	widen_seats(place, is_occupied ? (uint32_t)min_u64(slot.seats_used, seat_count(super)) : 0,
		    position);
	err = err ?: pool_stream(pool, to + place->at, place->words, place_size(super));
	err = err ?: place_read(place, ROW_PINS, index, PINS_FILTERS);
	place_set(place, PINS_TENANT, is_occupied ? slot.boot : 0);
	place_set(place, PINS_ENTRANT, 0);
	for (uint64_t at = PINS_FILTERS; at < place_size(super); at += 8)
		place_set(place, at, WORD_MAX);
	return err ?: pool_stream(pool, to + place->at, place->words, place_size(super));
}

/* What can't be read stays as damaged as it was. */
static int copy_bytes(struct pool *pool, void *buffer, uint64_t from, uint64_t length, uint64_t to)
{
	pool_refresh(pool, from, length);
	if (pool_read(pool, from, buffer, length))
		for (uint64_t done = 0; done < length; done += LINE)
			if (pool_read(pool, from + done, (uint8_t *)buffer + done, LINE))
				memset((uint8_t *)buffer + done, 0, LINE);
	return pool_stream(pool, to + from, buffer, length);
}

int hosts_copy_head(struct hosts *hosts, uint32_t device, uint64_t position,
		    void (*pulse)(void *owner), void *owner)
{
	const struct volume *volume = hosts->volume;
	const struct super *super = &volume->super;
	const uint64_t to = device_start(device);
	struct famfs_extent first[FIRST_EXTENTS];
	struct place *place = malloc(sizeof(*place));
	uint8_t *buffer = malloc(COPY_STEP);
	int err = place && buffer ? 0 : refuse(ENOMEM);

	super_first_space(super, first);
	for (uint32_t i = 0; i < FIRST_EXTENTS; i++)
		for (uint64_t done = 0; done < first[i].length && !err; done += COPY_STEP) {
			err = copy_bytes(volume->pool, buffer, first[i].offset + done,
					 min_u64(COPY_STEP, first[i].length - done), to);
			pulse(owner);
		}
	/* The stages and tickets too, as they say where a stopped host may yet write. */
	for (uint32_t i = 0; i < super->slot_count * COPIES && !err; i++) {
		err = copy_bytes(
			volume->pool, buffer,
			place_at(super, i % COPIES ? ROW_DESK_AGAIN : ROW_DESK, i / COPIES),
			place_size(super), to);
		pulse(owner);
	}
	/* Last, so that few hosts leave between this and the move. */
	for (uint32_t i = super->slot_count, count = hosts_slot_count(hosts); i-- && !err;) {
		place->volume = volume;
		err = copy_slot(hosts, place, i, i < count, to, position);
		pulse(owner);
	}
	pool_fence(volume->pool);
	free(place);
	free(buffer);
	return err;
}

/* A store to a line that is cached from before the copy would bring the rest of it back. */
static void refresh_places(const struct hosts *hosts, uint32_t index)
{
	const struct super *super = &hosts->volume->super;

	for (enum row row = 0; row < ROWS; row++)
		pool_invalidate(hosts->volume->pool, place_at(super, row, index),
				place_size(super));
	pool_fence(hosts->volume->pool);
}

/* A boot is known by the device on which its processes see each other's locks. */
void hosts_take_copy_over(const struct hosts *hosts, uint32_t index, struct slot *slot)
{
	const struct volume *volume = hosts->volume;

	if (!slot_is_occupied(slot) || slot->key != hosts->identity.key ||
	    slot->boot == hosts->boot || !hosts_is_from_here(hosts, slot))
		return;
	refresh_places(hosts, index);
	word_set(volume, tenant_at(&volume->super, index), hosts->boot);
	pool_write_back(volume->pool, tenant_at(&volume->super, index), LINE);
	word_set(volume, slot_word(hosts, index, SLOT_KERNEL), hosts->kernel);
	word_set(volume, slot_word(hosts, index, SLOT_BOOT), hosts->boot);
	/* Its invalidation also writes back what we have stored. */
	hosts_read_slot(hosts, index, slot);
}

static int move_seat(struct hosts *hosts, uint32_t device)
{
	struct slot slot;
	int err;

	/* An eviction may have come after the copy. */
	hosts_read_slot(hosts, hosts->slot, &slot);
	err = hosts_check_standing(hosts) ?: members_set_hub(hosts->volume->members, device)
		      ?: hosts_find_boot(hosts);
	if (err)
		return err;
	hosts_read_slot(hosts, hosts->slot, &slot);
	hosts_take_copy_over(hosts, hosts->slot, &slot);
	err = hosts_check_standing(hosts);
	if (err)
		return err;
	/* The heartbeat first: the promise must not count our silence in this table. */
	word_set(hosts->volume, slot_word(hosts, hosts->slot, SLOT_BEAT),
		 (uint64_t)(machine_time() / MILLISECOND) & WORD_MAX);
	pool_persist(hosts->volume->pool, slot_word(hosts, hosts->slot, SLOT_BEAT), LINE);
	word_set(hosts->volume, seat_word(hosts, hosts->owner, SEAT_TERMS),
		 hosts->promises | hosts->features);
	hosts_set_window(hosts, hosts->low, hosts->high);
	pins_write(hosts);
	return 0;
}

int hosts_change_hub(struct hosts *hosts, uint32_t device)
{
	int err = hosts->owner ? hosts_lock_joining(hosts) : 0;

	if (err)
		return err;
	pthread_rwlock_wrlock(&hosts->beating);
	err = hosts->owner ? move_seat(hosts, device)
			   : members_set_hub(hosts->volume->members, device);
	__atomic_store_n(&hosts->slots_seen, 0, __ATOMIC_RELAXED);
	__atomic_store_n(&hosts->last_beat, 0, __ATOMIC_RELAXED);
	pthread_rwlock_unlock(&hosts->beating);
	if (hosts->owner)
		hosts_unlock_joining(hosts);
	return err;
}

void hosts_abandon_seat(struct hosts *hosts)
{
	pool_lock(hosts->volume->pool, POOL_PROCESS, lock_key_alive(hosts->owner), POOL_UNLOCKED);
	pool_lock(hosts->volume->pool, POOL_ANCHOR, lock_key_reach(hosts->owner), POOL_UNLOCKED);
	free(hosts->pin_counts);
	hosts->pin_counts = NULL;
	hosts->owner = 0;
}

uint32_t hosts_missing_devices(const struct hosts *hosts, uint32_t index)
{
	const uint64_t word = word_get(hosts->volume, slot_word(hosts, index, SLOT_MISSING));

	return word == WORD_BAD ? 0 : (uint32_t)word & ALL_DEVICES;
}
