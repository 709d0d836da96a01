/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A process's own words in the host table, and those of its dead neighbours. */
#include "hosts/hosts.h"

void hosts_set_window(struct hosts *hosts, uint64_t low, uint64_t high)
{
	const uint64_t at = seat_word(hosts, hosts->owner, 0);

	/* Each end is safe by itself, so a reader may see one new and one old. */
	hosts->low = low;
	hosts->high = high;
	word_set(hosts->volume, at + SEAT_LOW, low);
	word_set(hosts->volume, at + SEAT_HIGH, high);
	pool_write_back(hosts->volume->pool, at, SEAT_SIZE);
}

int hosts_check_standing(const struct hosts *hosts)
{
	const struct volume *volume = hosts->volume;
	const uint64_t boot = word_get(volume, slot_word(hosts, hosts->slot, SLOT_BOOT));
	const uint64_t used = word_get(volume, slot_word(hosts, hosts->slot, SLOT_SEATS_USED));
	const uint64_t owner = word_get(volume, seat_word(hosts, hosts->owner, SEAT_OWNER));

	if (boot && boot != WORD_BAD && boot != hosts->boot)
		return fail(ENODEV, "this host was evicted, or another machine with its identity "
				    "has taken its place in the pool; unmount it");
	if (is_evicted(word_get(volume, eviction_at(&volume->super, hosts->slot)), boot) ||
	    used <= hosts->seat || (owner != hosts->owner && owner != WORD_BAD))
		return fail(ENODEV, "this host was evicted from the pool; unmount it, and mount "
				    "it again");
	return 0;
}

static void mend(const struct hosts *hosts, uint64_t offset, uint64_t value)
{
	if (word_get(hosts->volume, offset) == value)
		return;
	word_set(hosts->volume, offset, value);
	pool_write_back(hosts->volume->pool, offset, sizeof(value));
}

/* The desk is mended by the next turn, and the window by the next hosts_set_window(). */
static void mend_own_words(const struct hosts *hosts, const struct slot *slot)
{
	const struct volume *volume = hosts->volume;
	const uint64_t at = slot_word(hosts, hosts->slot, 0);

	mend(hosts, at + SLOT_KEY, hosts->identity.key);
	mend(hosts, at + SLOT_KEY_AGAIN, hosts->identity.key);
	mend(hosts, at + SLOT_BOOT, hosts->boot);
	mend(hosts, at + SLOT_KERNEL, hosts->kernel);
	mend(hosts, at + SLOT_MISSING,
	     __atomic_load_n(&volume->members->missing, __ATOMIC_RELAXED));
	mend(hosts, seat_word(hosts, hosts->owner, SEAT_OWNER), hosts->owner);
	/* Only if damaged, or a thread that stalls here could bring a withdrawn promise back. */
	if (word_get(volume, seat_word(hosts, hosts->owner, SEAT_TERMS)) == WORD_BAD)
		mend(hosts, seat_word(hosts, hosts->owner, SEAT_TERMS),
		     __atomic_load_n(&hosts->promises, __ATOMIC_RELAXED) | hosts->features);
	/* Reaping brings the count down again. */
	if (slot->seats_used == WORD_BAD)
		mend(hosts, at + SLOT_SEATS_USED, seat_count(&volume->super));
	/* One that names an earlier boot would count against us if our boot word were lost. */
	mend(hosts, eviction_at(&volume->super, hosts->slot), 0);
	if (!slot->name_is_whole) {
		hosts_write_name(hosts, hosts->slot, hosts->identity.name);
		pool_write_back(volume->pool, at + SLOT_KEY, 2 * LINE);
	}
}

static int beat(struct hosts *hosts, int64_t now)
{
	const struct volume *volume = hosts->volume;
	const uint64_t at = slot_word(hosts, hosts->slot, SLOT_BEAT);
	struct slot slot;
	int err;

	/* Before any store: after a stall, the pool or the slot may be someone else's. */
	err = volume_verify(volume);
	if (!err && hosts->owner) {
		hosts_read_slot(hosts, hosts->slot, &slot);
		err = hosts_check_standing(hosts);
	}
	if (!err && hosts->owner) {
		mend_own_words(hosts, &slot);
		word_set(volume, at, (uint64_t)(machine_time() / MILLISECOND) & WORD_MAX);
		/* The next beat begins with a fence, if nothing sooner does. */
		pool_write_back(volume->pool, at, LINE);
	}
	if (!err)
		__atomic_store_n(&hosts->last_beat, now, __ATOMIC_RELAXED);
	return err;
}

int hosts_beat(struct hosts *hosts)
{
	const int64_t now = machine_clock();
	const int64_t last = __atomic_load_n(&hosts->last_beat, __ATOMIC_RELAXED);
	int err;

	if (last && now - last < BEAT_PERIOD)
		return 0;
	pthread_rwlock_rdlock(&hosts->beating);
	err = beat(hosts, now);
	pthread_rwlock_unlock(&hosts->beating);
	return err;
}

static int make_promise(struct hosts *hosts, struct promise promise)
{
	const uint64_t at = seat_word(hosts, hosts->owner, SEAT_TERMS);
	const uint64_t promises = (uint64_t)promise.reset << TERMS_RESET_SHIFT |
				  (uint64_t)promise.lease << TERMS_LEASE_SHIFT;
	int err = beat(hosts, machine_clock());

	if (err)
		return err;
	/* The heartbeat first: a new promise must not count the time that went before it. */
	pool_fence(hosts->volume->pool);
	__atomic_store_n(&hosts->promises, promises, __ATOMIC_RELAXED);
	err = word_set(hosts->volume, at, promises | hosts->features);
	pool_persist(hosts->volume->pool, at, sizeof(uint64_t));
	return err;
}

int hosts_promise(struct hosts *hosts, struct promise promise)
{
	int err;

	pthread_rwlock_rdlock(&hosts->beating);
	err = make_promise(hosts, promise);
	pthread_rwlock_unlock(&hosts->beating);
	return err;
}

static bool seat_is_free(const struct hosts *hosts, uint32_t seat)
{
	return !word_get(hosts->volume,
			 seat_word(hosts, seat_id_of(hosts->slot, seat), SEAT_OWNER));
}

/* With the seat's reach lock held exclusively. The fence is left to uncount_free_seats(). */
static void free_seat(const struct hosts *hosts, uint64_t seat_id)
{
	const uint64_t at = seat_word(hosts, seat_id, SEAT_OWNER);

	word_set(hosts->volume, at, 0);
	pool_write_back(hosts->volume->pool, at, sizeof(uint64_t));
	pool_lock(hosts->volume->pool, POOL_PROCESS, lock_key_reach(seat_id), POOL_UNLOCKED);
}

/* A slot that counts no seats is idle, whatever happens to its seats' lines. */
static void uncount_free_seats(const struct hosts *hosts)
{
	const struct volume *volume = hosts->volume;
	const uint64_t key = lock_key_join(hosts->identity.key);
	const uint64_t at = slot_word(hosts, hosts->slot, SLOT_SEATS_USED);
	const int64_t end = machine_clock() + BEAT_PERIOD;
	uint64_t used;

	/* The holder may be leaving too, and have looked before our seat was free. */
	while (!pool_lock(volume->pool, POOL_PROCESS, key, POOL_EXCLUSIVE)) {
		pool_fence(volume->pool);
		if (machine_clock() > end)
			return;
		machine_sleep(50 * MICROSECOND);
	}
	hosts_read_slot(hosts, hosts->slot, &(struct slot){ 0 });
	used = word_get(volume, at);
	/* It may have seen our seat free, and opened the door. */
	if (used && used <= seat_count(&volume->super) &&
	    word_get(volume, slot_word(hosts, hosts->slot, SLOT_BOOT)) == hosts->boot) {
		while (used && seat_is_free(hosts, (uint32_t)used - 1))
			used--;
		/* A count that is too high does no harm until the next heartbeat writes it back. */
		word_set(volume, at, used);
		if (!used)
			hosts_give_up_slot(hosts, hosts->slot);
	}
	pool_lock(volume->pool, POOL_PROCESS, key, POOL_UNLOCKED);
}

int hosts_reap(struct hosts *hosts, int (*clean)(void *context, uint64_t seat_id), void *context)
{
	const struct volume *volume = hosts->volume;
	const uint64_t used = word_get(volume, slot_word(hosts, hosts->slot, SLOT_SEATS_USED));
	int reaped = 0;

	for (uint32_t seat = 0; seat < min_u64(used, seat_count(&volume->super)); seat++) {
		const uint64_t seat_id = seat_id_of(hosts->slot, seat),
			       key = lock_key_reach(seat_id);
		int err;

		if (seat == hosts->seat || seat_is_free(hosts, seat) ||
		    !pool_lock(volume->pool, POOL_PROCESS, key, POOL_EXCLUSIVE))
			continue;
		err = clean(context, seat_id);
		if (err) {
			pool_lock(volume->pool, POOL_PROCESS, key, POOL_UNLOCKED);
			return err;
		}
		free_seat(hosts, seat_id);
		reaped++;
	}
	if (reaped)
		uncount_free_seats(hosts);
	return reaped;
}

void hosts_leave(struct hosts *hosts, int64_t patience)
{
	struct pool *pool = hosts->volume->pool;
	const int64_t end = machine_clock() + patience;

	pool_lock(pool, POOL_PROCESS, lock_key_alive(hosts->owner), POOL_UNLOCKED);
	pool_drop_anchor(pool);
	while (!pool_lock(pool, POOL_PROCESS, lock_key_reach(hosts->owner), POOL_EXCLUSIVE)) {
		if (machine_clock() >= end)
			return;
		machine_sleep(MILLISECOND);
	}
	/* A neighbour may have reaped the seat in between, and a third have had it since. */
	if (word_get(hosts->volume, seat_word(hosts, hosts->owner, SEAT_OWNER)) != hosts->owner)
		return;
	free_seat(hosts, hosts->owner);
	uncount_free_seats(hosts);
}
