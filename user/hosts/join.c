/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finding or claiming this host's slot, and taking a seat in it. */
#include "hosts/hosts.h"

#define JOIN_PATIENCE (8 * SECOND)
/* Long enough for a clone that took the slot at the same moment to have said so. */
#define CLONE_PAUSE (20 * MILLISECOND)

int hosts_init(struct hosts *hosts, const struct volume *volume, const char *name)
{
	int err;

	*hosts = (struct hosts){ .volume = volume, .attempts = machine_random() };
	err = machine_identity(name, &hosts->identity);
	hosts->identity.key &= WORD_MAX;
	return err;
}

/* Processes that don't see each other's locks must not pass for one host. */
static int find_boot(struct hosts *hosts)
{
	const struct pool *pool = hosts->volume->pool;
	uint64_t boot_id = 0;
	const int err = machine_boot_id(&boot_id);

	hosts->boot = (mix64(boot_id ^ pool_facts(pool)->node) & WORD_MAX) | 2;
	hosts->kernel = mix64(boot_id ^ machine_device_id(pool_path(pool))) & WORD_MAX;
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

/* Lamport's splitter: at most one caller wins. If none does, the slot is burnt. */
static bool win_slot(const struct hosts *hosts, uint32_t slot)
{
	const struct volume *volume = hosts->volume;
	const uint64_t race = slot_word(hosts, slot, SLOT_RACE);
	const uint64_t door = slot_word(hosts, slot, SLOT_DOOR);
	const uint64_t ticket = machine_random() & WORD_MAX;

	/* Each store must be in memory before the load after it is made. */
	word_set(volume, race, ticket);
	pool_persist(volume->pool, race, LINE);
	pool_refresh(volume->pool, door, LINE);
	if (word_get(volume, door) != DOOR_OPEN)
		return false;
	word_set(volume, door, DOOR_SHUT);
	pool_persist(volume->pool, door, LINE);
	pool_refresh(volume->pool, race, LINE);
	return word_get(volume, race) == ticket;
}

static int find_slot(struct hosts *hosts, struct slot *slot)
{
	const uint32_t limit = hosts->volume->super.slot_count;

	for (;;) {
		const uint32_t count = hosts_slot_count(hosts);
		uint32_t members = 0, own = count;

		for (uint32_t i = 0; i < count; i++) {
			hosts_read_slot(hosts, i, slot);
			members += slot->key && !slot->evicted;
			if (slot->key != hosts->identity.key || own < count)
				continue;
			own = hosts->slot = i;
			if (!slot->evicted)
				return 0;
		}
		if (members >= FAMFS_HOSTS_MAX)
			return fail(EUSERS,
				    "the pool has its limit of %d hosts; `famfs hosts evict` one "
				    "that no longer uses it",
				    FAMFS_HOSTS_MAX);
		if (own == limit)
			return fail(EUSERS,
				    "all %" PRIu32 " slots of the host table have been used; take "
				    "an earlier host's name with FAMFS_HOST",
				    limit);
		if (own < count || win_slot(hosts, own)) {
			hosts->slot = own;
			hosts_read_slot(hosts, own, slot);
			return 0;
		}
		/* Hosts that boot together would otherwise burn slot after slot in step. */
		machine_sleep((int64_t)(machine_random() % (uint64_t)(2 * MILLISECOND)));
	}
}

/* Whatever held the slot before can't reach the pool any more: a dead boot, or an evicted one. */
static void start_afresh(const struct hosts *hosts)
{
	const struct volume *volume = hosts->volume;
	const uint64_t at = slot_word(hosts, hosts->slot, 0);

	/* In any order: until all have landed, the old seats and lock only hold more than they
	 * need. */
	word_set(volume, at + SLOT_SEATS_USED, 0);
	word_set(volume, at + SLOT_LOCK, LOCK_IDLE);
	word_set(volume, at + SLOT_BOOT, hosts->boot);
	word_set(volume, EVICTION_AT(hosts->slot), 0);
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

static int take_slot(struct hosts *hosts, struct slot *slot)
{
	struct pool *pool = hosts->volume->pool;
	const bool in_use_here =
		pool_is_locked(pool, lock_key_reach(seat_id_of(hosts->slot, 0)), SEATS_MAX);
	const bool was_another = slot->boot && slot->boot != hosts->boot;

	if (!slot->evicted && (slot->boot == hosts->boot || (boot_is_unknown(slot) && in_use_here)))
		return 0;
	if (!slot->evicted && slot->seats_used && hosts_is_beating(hosts, hosts->slot))
		return refuse_clone(hosts);
	/* No reboot has ended those processes, and we can't see their locks. They may be stopped.
	 */
	if (!slot->evicted && slot->seats_used && !boot_is_unknown(slot) &&
	    slot->kernel == hosts->kernel)
		return refuse_neighbour(hosts);
	/* The seats may be this boot's, with dirty lines: they are reaped like any dead one's. */
	if (!slot->evicted && slot->seats_used && boot_is_unknown(slot))
		word_set(hosts->volume, slot_word(hosts, hosts->slot, SLOT_BOOT), hosts->boot);
	else
		start_afresh(hosts);
	if (was_another) {
		/* Of two clones that do this at once, the later store then stands for both to see.
		 */
		pool_persist(pool, slot_word(hosts, hosts->slot, SLOT_BOOT), sizeof(uint64_t));
		machine_sleep(CLONE_PAUSE);
	}
	/* Its invalidation also writes back what we have stored. */
	hosts_read_slot(hosts, hosts->slot, slot);
	return slot->boot == hosts->boot || boot_is_unknown(slot) ? 0 : refuse_clone(hosts);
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
	word_set(volume, at + SEAT_OWNER, hosts->owner);
	/* A seat that was counted before it was written would read as damaged. */
	pool_persist(volume->pool, slot_word(hosts, hosts->slot, SLOT_SEATS),
		     (hosts->seat + 1ULL) * SEAT_SIZE);
	return word_set(volume, slot_word(hosts, hosts->slot, SLOT_SEATS_USED),
			max_u64(used, hosts->seat + 1));
}

static int join_alone(struct hosts *hosts)
{
	const struct volume *volume = hosts->volume;
	struct slot slot;
	int err = find_slot(hosts, &slot);

	if (err)
		return err;
	/* Taking a new slot reads it back, so the name is in memory before the key can be. */
	if (!slot.name_is_whole || strcmp(slot.name, hosts->identity.name) != 0)
		hosts_write_name(hosts, hosts->slot, hosts->identity.name);
	err = take_slot(hosts, &slot);
	if (err)
		return err;
	word_set(volume, slot_word(hosts, hosts->slot, SLOT_KEY), hosts->identity.key);
	word_set(volume, slot_word(hosts, hosts->slot, SLOT_KEY_AGAIN), hosts->identity.key);
	word_set(volume, slot_word(hosts, hosts->slot, SLOT_KERNEL), hosts->kernel);
	err = take_seat(hosts, slot.seats_used);
	/* The seat must count before its window does; see fs_follow(). */
	pool_persist(volume->pool, slot_word(hosts, hosts->slot, SLOT_KEY), SLOT_SEATS - SLOT_KEY);
	return err;
}

int hosts_join(struct hosts *hosts)
{
	struct pool *pool = hosts->volume->pool;
	const uint64_t key = lock_key_join(hosts->identity.key);
	const int64_t end = machine_clock() + JOIN_PATIENCE;
	int err = find_boot(hosts);

	if (err)
		return err;
	while (!pool_lock(pool, POOL_PROCESS, key, POOL_EXCLUSIVE)) {
		if (machine_clock() > end)
			return fail(ETIMEDOUT, "another process on this host has stalled while "
					       "joining the pool, or locks its file");
		machine_sleep(200 * MICROSECOND);
	}
	err = join_alone(hosts);
	pool_lock(pool, POOL_PROCESS, key, POOL_UNLOCKED);
	return err;
}

int hosts_adopt(struct hosts *hosts, uint64_t owner)
{
	const struct volume *volume = hosts->volume;
	struct slot slot;
	int err = find_boot(hosts);

	if (err)
		return err;
	if (owner_slot(owner) >= volume->super.slot_count ||
	    owner_seat(owner) >= seat_count(&volume->super))
		return fail(ENODEV, "the pool was reformatted while in use; unmount it");
	if (!pool_lock(volume->pool, POOL_PROCESS, lock_key_alive(owner), POOL_EXCLUSIVE))
		return fail(EBUSY, "the process whose seat this would take is alive");
	hosts_read_slot(hosts, owner_slot(owner), &slot);
	hosts->owner = owner;
	hosts->slot = owner_slot(owner);
	hosts->seat = owner_seat(owner);
	/* A damaged word is no eviction: nobody was here to mend it, and our first beat will. */
	if (!pool_lock(volume->pool, POOL_ANCHOR, lock_key_reach(owner), POOL_SHARED) ||
	    slot.evicted || hosts_check_standing(hosts)) {
		hosts->owner = 0;
		return fail(ENODEV, "this host was evicted, or the pool reformatted; unmount it");
	}
	if (slot.key != hosts->identity.key && slot.key != WORD_BAD) {
		hosts->identity.key = slot.key;
		memcpy(hosts->identity.name, slot.name, sizeof(slot.name));
	}
	hosts->low = word_get(volume, seat_word(hosts, owner, SEAT_LOW));
	if (hosts->low == WORD_BAD)
		hosts->low = 0;
	return 0;
}
