/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The append lock, from loads and stores alone. A host raises its own word and
 * then reads all the others: it has the lock if none is raised. Of two that try
 * at once, at least one sees the other, lowers its word and backs off. One that
 * has waited long says so, and newcomers make way for it, but only for a while:
 * so a host that dies while waiting blocks nobody.
 */
#include "hosts/hosts.h"

#define STARVING_AFTER (2 * MILLISECOND)
#define COURTESY (5 * MILLISECOND)
#define DEAD_AFTER (5 * SECOND)
#define GIVE_UP_AFTER (30 * SECOND)

static uint64_t own_word(const struct hosts *hosts)
{
	return slot_word(hosts, hosts->slot, SLOT_LOCK);
}

static uint64_t new_word(struct hosts *hosts, enum lock_state state)
{
	return (__atomic_add_fetch(&hosts->attempts, 1, __ATOMIC_RELAXED) << 2 | state) & WORD_MAX;
}

/* A damaged word counts as raised. */
static bool is_raised(uint64_t word)
{
	return word & LOCK_ACTIVE;
}

static void note_blocker(struct lock_wait *wait, uint32_t slot, uint64_t word)
{
	if (wait->blocker != slot + 1 || wait->blocker_word != word)
		wait->stuck_since = 0;
	wait->blocker = slot + 1;
	wait->blocker_word = word;
}

/* All at once, so that the marks of several dead hosts run out together. */
static void note_marks(struct hosts *hosts, int64_t now)
{
	const uint32_t count = __atomic_load_n(&hosts->slots_seen, __ATOMIC_RELAXED);

	for (uint32_t i = 0; i < count; i++) {
		const uint64_t word = word_get(hosts->volume, slot_word(hosts, i, SLOT_LOCK));
		struct mark *mark = &hosts->marks[i];

		if ((word & LOCK_STATE_MASK) != LOCK_STARVING ||
		    word == __atomic_load_n(&mark->word, __ATOMIC_RELAXED))
			continue;
		__atomic_store_n(&mark->seen_at, now, __ATOMIC_RELAXED);
		__atomic_store_n(&mark->word, word, __ATOMIC_RELEASE);
	}
}

static bool has_run_out(const struct mark *mark, uint64_t word)
{
	return word == __atomic_load_n(&mark->word, __ATOMIC_ACQUIRE) &&
	       machine_clock() - __atomic_load_n(&mark->seen_at, __ATOMIC_RELAXED) >= COURTESY;
}

static bool blocks(struct hosts *hosts, struct lock_wait *wait, uint32_t index)
{
	const uint64_t word = word_get(hosts->volume, slot_word(hosts, index, SLOT_LOCK));
	struct slot slot;

	if ((word & LOCK_STATE_MASK) == LOCK_IDLE || index == hosts->slot)
		return false;
	if (!is_raised(word) && (wait->starving || has_run_out(&hosts->marks[index], word)))
		return false;
	hosts_read_slot(hosts, index, &slot);
	/* A host counts a seat before it raises its word, so with none a bad word is just that. */
	if (slot.evicted || (word == WORD_BAD && !slot.seats_used))
		return false;
	note_blocker(wait, index, word);
	return true;
}

/* One fence for all the words, so that the reads from memory overlap. */
static bool is_blocked(struct hosts *hosts, struct lock_wait *wait)
{
	const struct volume *volume = hosts->volume;
	uint32_t count = __atomic_load_n(&hosts->slots_seen, __ATOMIC_RELAXED);

	for (;;) {
		const uint64_t door = slot_word(hosts, count, SLOT_DOOR);
		const bool all = count == volume->super.slot_count;

		for (uint32_t i = 0; i < count; i++)
			pool_invalidate(volume->pool, slot_word(hosts, i, SLOT_LOCK), LINE);
		/* A host shuts its door before it raises its word, and will then see ours. */
		if (!all)
			pool_invalidate(volume->pool, door, LINE);
		pool_refresh(volume->pool, EVICTION_AT(hosts->slot), LINE);
		if (all || word_get(volume, door) == DOOR_OPEN)
			break;
		count = hosts_slot_count(hosts);
	}
	for (uint32_t i = 0; i < count; i++)
		if (blocks(hosts, wait, i))
			return true;
	return false;
}

bool hosts_enter(struct hosts *hosts, struct lock_wait *wait)
{
	const struct volume *volume = hosts->volume;

	if (pool_lock(volume->pool, POOL_PROCESS, lock_key_commit(hosts->slot), POOL_EXCLUSIVE))
		return true;
	note_blocker(wait, hosts->slot, word_get(volume, own_word(hosts)));
	return false;
}

void hosts_exit(struct hosts *hosts)
{
	pool_lock(hosts->volume->pool, POOL_PROCESS, lock_key_commit(hosts->slot), POOL_UNLOCKED);
}

bool hosts_lock_was_abandoned(const struct hosts *hosts)
{
	return is_raised(word_get(hosts->volume, own_word(hosts)));
}

static void lower(struct hosts *hosts, enum lock_state state)
{
	word_set(hosts->volume, own_word(hosts), new_word(hosts, state));
	pool_persist(hosts->volume->pool, own_word(hosts), LINE);
}

int hosts_try_lock(struct hosts *hosts, struct lock_wait *wait)
{
	const uint64_t word = new_word(hosts, LOCK_ACTIVE);
	int err = word_set(hosts->volume, own_word(hosts), word);
	bool blocked;

	if (err)
		return err;
	/* In memory before the others' words are invalidated, which a prefetch may follow. */
	pool_persist(hosts->volume->pool, own_word(hosts), LINE);
	blocked = is_blocked(hosts, wait);
	err = hosts_check_standing(hosts);
	/* Our word is gone if it was damaged and rebuilt meanwhile. */
	if (!err && !blocked && word_get(hosts->volume, own_word(hosts)) == word)
		return 0;
	lower(hosts, !err && wait->starving ? LOCK_STARVING : LOCK_IDLE);
	return err ?: -EAGAIN;
}

void hosts_unlock(struct hosts *hosts)
{
	lower(hosts, LOCK_IDLE);
}

static int give_up(const struct hosts *hosts, const struct lock_wait *wait, bool beating)
{
	const char *path = pool_path(hosts->volume->pool);
	struct slot slot;

	if (wait->blocker == hosts->slot + 1 || !wait->blocker)
		return fail(ETIMEDOUT, "another process on this host holds the append lock, and "
				       "does not go on; is it stopped?");
	hosts_read_slot(hosts, wait->blocker - 1, &slot);
	if (slot.lock == WORD_BAD)
		return fail(ETIMEDOUT,
			    "the slot of host %s is damaged; run `famfs fsck --repair %s`, or if "
			    "that host is dead, `famfs hosts evict %s '%s'`",
			    slot.name, path, path, slot.name);
	if (beating)
		return fail(ETIMEDOUT,
			    "host %s holds the append lock, and does not go on; is a "
			    "process there stopped?",
			    slot.name);
	return fail(ETIMEDOUT,
		    "host %s holds the append lock and has no heartbeat. If a process was killed "
		    "there, any famfs command on that host frees the lock. If the host is dead, "
		    "run `famfs hosts evict %s %s`",
		    slot.name, path, slot.name);
}

/* How long the blocker's word has stood, and whether its host lives. */
static int judge(struct hosts *hosts, struct lock_wait *wait, int64_t now)
{
	const bool local = wait->blocker == hosts->slot + 1;
	struct slot slot;

	if (!wait->stuck_since)
		wait->stuck_since = wait->beat_seen_at = now;
	if (wait->patience && now - wait->began > wait->patience)
		return fail(ETIMEDOUT, "the append lock is taken");
	if (now - wait->stuck_since < COURTESY || !wait->blocker)
		return 0;
	hosts_read_slot(hosts, wait->blocker - 1, &slot);
	if (slot.beat != wait->blocker_beat && !local)
		wait->beat_seen_at = now;
	wait->blocker_beat = slot.beat;
	if (now - wait->beat_seen_at > (local ? GIVE_UP_AFTER / 2 : DEAD_AFTER))
		return give_up(hosts, wait, false);
	return now - wait->stuck_since > GIVE_UP_AFTER ? give_up(hosts, wait, true) : 0;
}

int hosts_await_lock(struct hosts *hosts, struct lock_wait *wait)
{
	if (!wait->began)
		wait->began = machine_clock();
	for (;;) {
		const int64_t now = machine_clock(), waited = now - wait->began;
		const uint64_t longest = waited > 20 * MILLISECOND
						 ? 2 * MILLISECOND
						 : (uint64_t)(8 * MICROSECOND)
							   << min_u64(wait->rounds++, 5);
		const int err = hosts_beat(hosts) ?: judge(hosts, wait, now);

		if (err)
			return err;
		if (wait->blocker && !is_raised(wait->blocker_word))
			note_marks(hosts, now);
		machine_sleep((int64_t)(longest / 2 + mix64(new_word(hosts, 0)) % (longest / 2)));
		/* One more try, which leaves the word that says so. */
		if (!wait->starving && waited > STARVING_AFTER && !wait->patience) {
			wait->starving = true;
			return 0;
		}
		if (wait->blocker == hosts->slot + 1 || !is_blocked(hosts, wait))
			return 0;
	}
}
