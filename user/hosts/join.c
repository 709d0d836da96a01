/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Making a slot this host's, and taking a seat in it. */
#include "hosts/hosts.h"

#define JOIN_PATIENCE (8 * SECOND)

int hosts_init(struct hosts *hosts, const struct volume *volume, const char *name)
{
	int err;

	*hosts = (struct hosts){ .volume = volume, .features = FEATURES_KNOWN };
	err = machine_identity(name, &hosts->identity);
	hosts->identity.key &= WORD_MAX;
	return err;
}

static uint64_t boot_of(uint64_t machine, uint64_t key)
{
	return (mix64(machine ^ key) & WORD_MAX) | 4;
}

bool hosts_is_from_here(const struct hosts *hosts, const struct slot *slot)
{
	return slot->boot == boot_of(hosts->machine, slot->key) ||
	       (hosts->old_machine && slot->boot == boot_of(hosts->old_machine, slot->key));
}

/* Processes that don't see each other's locks must not pass for one host. */
int hosts_find_boot(struct hosts *hosts)
{
	const struct pool *pool = hosts->volume->pool;
	const struct pool_facts *old =
		hosts->volume->members ? pool_device(pool, members_old_hub(hosts->volume->members))
				       : NULL;
	uint64_t boot_id = 0;
	const int err = machine_boot_id(&boot_id);

	hosts->machine = mix64(boot_id ^ pool_facts(pool)->node);
	hosts->old_machine = old ? mix64(boot_id ^ old->node) : 0;
	hosts->boot = boot_of(hosts->machine, hosts->identity.key);
	hosts->kernel = mix64(boot_id ^ machine_device_id(pool_facts(pool)->path)) & WORD_MAX;
	return err;
}

void hosts_write_name(const struct hosts *hosts, uint32_t slot, const char *name)
{
	const struct volume *volume = hosts->volume;
	char line[LINE] = "";

	memcpy(line, name, strnlen(name, FAMFS_HOST_NAME_MAX));
	pool_write(volume->pool, slot_word(hosts, slot, SLOT_NAME), line, LINE);
	pool_store(volume->pool, slot_word(hosts, slot, SLOT_NAME_SUM),
		   checksum(volume->super.seed, line, LINE));
}

static void set_key(const struct hosts *hosts, uint64_t key)
{
	word_set(hosts->volume, slot_word(hosts, hosts->slot, SLOT_KEY), key);
	word_set(hosts->volume, slot_word(hosts, hosts->slot, SLOT_KEY_AGAIN), key);
}

/* In a slot that we have won. Its last host has left, or is evicted. */
static void start_afresh(const struct hosts *hosts, const struct slot *slot)
{
	const struct volume *volume = hosts->volume;
	const uint64_t at = slot_word(hosts, hosts->slot, 0);

	/* First, or the last host's seats would count again, and its name stand for our boot. */
	word_set(volume, at + SLOT_SEATS_USED, 0);
	if (slot->key != hosts->identity.key)
		set_key(hosts, 0);
	pool_persist(volume->pool, at + SLOT_KEY, SLOT_SEATS - SLOT_KEY);
	/*
	 * A store to a line that is cached from before would bring the rest of it back. The lines
	 * stored to here have just been read, and the next fence is in time for the others.
	 */
	for (enum row row = 0; row < ROWS; row++)
		pool_invalidate(volume->pool, place_at(&volume->super, row, hosts->slot),
				place_size(&volume->super));
	word_set(volume, at + SLOT_BOOT, hosts->boot);
	word_set(volume, eviction_at(&volume->super, hosts->slot), 0);
}

static int refuse_clone(const struct hosts *hosts)
{
	return fail(EADDRINUSE,
		    "another live machine or container has this host's identity (%s); give each "
		    "its own /etc/machine-id, or its own FAMFS_HOST",
		    hosts->identity.name);
}

static int refuse_neighbour(const struct hosts *hosts)
{
	return fail(EADDRINUSE,
		    "%s is in the pool through another device node here, as from a container; "
		    "share one node, or set FAMFS_HOST. If it is gone, `famfs hosts evict` it",
		    hosts->identity.name);
}

/* Never set, damaged, or rebuilt by another host. */
static bool boot_is_unknown(const struct slot *slot)
{
	return !slot->boot || slot->boot == WORD_BAD;
}

/* -EAGAIN if the slot has changed hands, or is to be won anew. */
static int take_slot(struct hosts *hosts, struct slot *slot)
{
	struct pool *pool = hosts->volume->pool;
	const bool in_use_here =
		pool_is_locked(pool, lock_key_reach(seat_id_of(hosts->slot, 0)), SEATS_MAX);
	const uint64_t boot = slot->boot;

	if (!slot_is_occupied(slot)) {
		start_afresh(hosts, slot);
	} else if (boot == hosts->boot || (boot_is_unknown(slot) && in_use_here)) {
		return 0;
	} else if (hosts_is_beating(hosts, hosts->slot)) {
		return refuse_clone(hosts);
	} else {
		/* It may have been evicted meanwhile, and be another host's by now. */
		hosts_read_slot(hosts, hosts->slot, slot);
		if (!slot_is_occupied(slot) || slot->key != hosts->identity.key ||
		    slot->boot != boot)
			return -EAGAIN;
		/* With the same kernel, no reboot has ended those processes. They may be stopped.
		 */
		if (!boot_is_unknown(slot))
			return slot->kernel == hosts->kernel
				       ? refuse_neighbour(hosts)
				       : hosts_oust(hosts, hosts->slot, boot) ?: -EAGAIN;
		/* The seats may be this boot's, with dirty lines: they are reaped like any dead
		 * one's. */
		word_set(hosts->volume, slot_word(hosts, hosts->slot, SLOT_BOOT), hosts->boot);
	}
	/* Its invalidation also writes back what we have stored. */
	hosts_read_slot(hosts, hosts->slot, slot);
	if (slot->boot != hosts->boot && !boot_is_unknown(slot))
		return refuse_clone(hosts);
	hosts_settle_in(hosts);
	return 0;
}

static bool lock_seat(struct hosts *hosts, uint32_t seat)
{
	struct pool *pool = hosts->volume->pool;
	const uint64_t seat_id = seat_id_of(hosts->slot, seat);

	if (!pool_lock(pool, POOL_ANCHOR, lock_key_reach(seat_id), POOL_EXCLUSIVE))
		return false;
	pool_lock(pool, POOL_ANCHOR, lock_key_reach(seat_id), POOL_SHARED);
	pool_lock(pool, POOL_PROCESS, lock_key_alive(seat_id), POOL_EXCLUSIVE);
	hosts->seat = seat;
	hosts->owner = ((machine_random() | 1) << OWNER_SEAT_ID_BITS | seat_id) & WORD_MAX;
	return true;
}

static bool find_seat(struct hosts *hosts, uint32_t used)
{
	const struct volume *volume = hosts->volume;
	const uint32_t count = seat_count(&volume->super);

	for (uint32_t seat = 0; seat < count; seat++) {
		const uint64_t at = seat_word(hosts, seat_id_of(hosts->slot, seat), SEAT_OWNER);

		if ((seat >= used || !word_get(volume, at)) && lock_seat(hosts, seat))
			return true;
		/* Still locked by a process of an evicted boot, whose seat is void. */
		if (seat >= used)
			word_set(volume, at, 0);
	}
	/* With the count damaged, all seats count. The last is the least likely to have been used.
	 */
	for (uint32_t seat = count; seat--;)
		if (word_get(volume, seat_word(hosts, seat_id_of(hosts->slot, seat), SEAT_OWNER)) ==
			    WORD_BAD &&
		    lock_seat(hosts, seat))
			return true;
	return false;
}

static int take_seat(struct hosts *hosts, uint64_t used)
{
	const struct volume *volume = hosts->volume;
	const uint32_t count = seat_count(&volume->super);
	uint64_t at;

	used = min_u64(used, count);
	if (!find_seat(hosts, (uint32_t)used))
		return fail(EUSERS,
			    "this host has its limit of %" PRIu32 " handles open on the pool",
			    count);
	at = seat_word(hosts, hosts->owner, 0);
	word_set(volume, at + SEAT_LOW, 0);
	word_set(volume, at + SEAT_HIGH, 0);
	word_set(volume, at + SEAT_TERMS, hosts->features);
	word_set(volume, at + SEAT_OWNER, hosts->owner);
	pins_write(hosts);
	/* A seat that was counted before it was written would read as damaged. */
	pool_persist(volume->pool, slot_word(hosts, hosts->slot, SLOT_SEATS),
		     (hosts->seat + 1ULL) * SEAT_SIZE);
	return word_set(volume, slot_word(hosts, hosts->slot, SLOT_SEATS_USED),
			max_u64(used, hosts->seat + 1));
}

/*
 * Of two clones that took a slot each at the same moment, at least one sees the other. With its
 * count of seats damaged, a slot that we once had looks like a clone's, but for its heartbeat.
 */
static bool has_clone(struct hosts *hosts)
{
	for (uint32_t i = 0, count = hosts_slot_count(hosts); i < count; i++) {
		struct slot slot;

		hosts_read_slot(hosts, i, &slot);
		if (i != hosts->slot && slot.key == hosts->identity.key &&
		    slot_is_occupied(&slot) &&
		    (slot.seats_used != WORD_BAD || hosts_is_beating(hosts, i)))
			return true;
	}
	return false;
}

/* -EAGAIN if the slot changed hands. `is_first`: no other process of this boot is there. */
static int join_alone(struct hosts *hosts, bool *is_first)
{
	const struct volume *volume = hosts->volume;
	struct slot slot;
	int err = hosts_find_slot(hosts, &slot);

	if (err)
		return err;
	hosts_take_copy_over(hosts, hosts->slot, &slot);
	*is_first = !slot_is_occupied(&slot);
	err = take_slot(hosts, &slot);
	if (err)
		return err;
	/* The name is in memory before the key can be. */
	if (!slot.name_is_whole || strcmp(slot.name, hosts->identity.name) != 0) {
		hosts_write_name(hosts, hosts->slot, hosts->identity.name);
		pool_persist(volume->pool, slot_word(hosts, hosts->slot, SLOT_KEY), 2 * LINE);
	}
	/* Its second copy shares a line with the count of seats, and so lands no later. */
	set_key(hosts, hosts->identity.key);
	word_set(volume, slot_word(hosts, hosts->slot, SLOT_KERNEL), hosts->kernel);
	err = take_seat(hosts, slot.seats_used);
	/* The seat must count before its window does; see fs_follow(). */
	pool_persist(volume->pool, slot_word(hosts, hosts->slot, SLOT_SEATS_USED), LINE);
	return err;
}

int hosts_lock_joining(const struct hosts *hosts)
{
	const uint64_t key = lock_key_join(hosts->identity.key);
	const int64_t end = machine_clock() + JOIN_PATIENCE;

	while (!pool_lock(hosts->volume->pool, POOL_PROCESS, key, POOL_EXCLUSIVE)) {
		if (machine_clock() > end)
			return fail(ETIMEDOUT, "another process on this host has stalled while "
					       "joining the pool, or locks its file");
		machine_sleep(200 * MICROSECOND);
	}
	return 0;
}

void hosts_unlock_joining(const struct hosts *hosts)
{
	pool_lock(hosts->volume->pool, POOL_PROCESS, lock_key_join(hosts->identity.key),
		  POOL_UNLOCKED);
}

int hosts_join(struct hosts *hosts)
{
	bool is_first = false;
	int err = hosts_find_boot(hosts) ?: pins_init(hosts) ?: hosts_lock_joining(hosts);

	if (err)
		return err;
	do
		err = join_alone(hosts, &is_first);
	while (err == -EAGAIN);
	hosts_unlock_joining(hosts);
	if (err || !is_first || !has_clone(hosts))
		return err;
	hosts_leave(hosts, 0);
	hosts->owner = 0;
	return refuse_clone(hosts);
}

int hosts_adopt(struct hosts *hosts, uint64_t owner)
{
	const struct volume *volume = hosts->volume;
	struct slot slot;
	uint64_t terms;
	int err;

	if (owner_slot(owner) >= volume->super.slot_count ||
	    owner_seat(owner) >= seat_count(&volume->super))
		return fail(ENODEV, "the pool was reformatted while in use; unmount it");
	if (!pool_lock(volume->pool, POOL_PROCESS, lock_key_alive(owner), POOL_EXCLUSIVE))
		return fail(EBUSY, "the process whose seat this would take is alive");
	hosts_read_slot(hosts, owner_slot(owner), &slot);
	if (slot.key != hosts->identity.key && slot.key != WORD_BAD) {
		hosts->identity.key = slot.key;
		memcpy(hosts->identity.name, slot.name, sizeof(slot.name));
	}
	err = hosts_find_boot(hosts) ?: pins_init(hosts);
	if (!err && hosts->old_machine && !(err = hosts_lock_joining(hosts))) {
		hosts_take_copy_over(hosts, owner_slot(owner), &slot);
		hosts_unlock_joining(hosts);
	}
	if (err)
		return err;
	hosts->owner = owner;
	hosts->slot = owner_slot(owner);
	hosts->seat = owner_seat(owner);
	/* A damaged word is no eviction: nobody was here to mend it, and our first beat will. */
	if (!pool_lock(volume->pool, POOL_ANCHOR, lock_key_reach(owner), POOL_SHARED) ||
	    slot.evicted || hosts_check_standing(hosts)) {
		hosts->owner = 0;
		return fail(ENODEV, "this host was evicted, or the pool reformatted; unmount it");
	}
	/* Until it is known which files the predecessor had open. */
	pins_add_all(hosts);
	terms = word_get(volume, seat_word(hosts, owner, SEAT_TERMS));
	hosts->promises = terms == WORD_BAD ? 0 : terms & ~(uint64_t)UINT32_MAX;
	word_set(volume, seat_word(hosts, owner, SEAT_TERMS), hosts->promises | hosts->features);
	hosts->low = word_get(volume, seat_word(hosts, owner, SEAT_LOW));
	if (hosts->low == WORD_BAD)
		hosts->low = 0;
	return 0;
}
