/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Eviction with no operator: a host is evicted once it is provably dead, and never before. */
#include "model.h"

#include "fs/fs.h"

#define RESET_SECONDS 1

static struct {
	uint64_t eviction_at; /* in its slot; 0 until it has joined */
	uint64_t terms_at, beat_at;
	int64_t reset_at; /* by its watchdog; 0 while that is not armed */
	famfs_id file;
	bool is_dead, has_ended, is_neighbour;
} victim;

static bool has_been_reset(void)
{
	return victim.is_dead |= victim.reset_at && sim_now() > victim.reset_at;
}

static bool has_dirty_data(const struct host *host)
{
	for (uint64_t page = DATA_START / PAGE; page < POOL_PAGES; page++)
		if (host->dirty_in_page[page])
			return true;
	return false;
}

static void check_eviction(uint64_t offset, uint64_t value)
{
	(void)value;
	/* A store may land at once, and the silence before a promise must not count against it. */
	REQUIRE(offset != victim.terms_at || !victim.reset_at || victim.is_dead ||
			hosts[0].state[victim.beat_at / LINE] != DIRTY,
		"a promise is made before its heartbeat is in memory");
	if (offset != victim.eviction_at || current->host->identity == 0)
		return;
	REQUIRE(has_been_reset(), "a host that may be alive was evicted");
	REQUIRE(!victim.is_neighbour || !has_dirty_data(&hosts[0]),
		"a dead neighbour was evicted with its lines dirty");
}

static struct famfs *lock_and_write(void)
{
	struct famfs *fs = open_pool(0);
	struct famfs_file *file;

	REQUIRE(!famfs_create(fs, FAMFS_ROOT, "f", NULL, &victim.file) &&
			!famfs_file_open(fs, victim.file, FAMFS_WRITE, &file) &&
			!famfs_lock(file, FAMFS_LOCK_EXCLUSIVE) &&
			famfs_write(file, "x", 1, 0) == 1,
		"locking a file");
	victim.terms_at = seat_word(&fs->hosts, fs->hosts.owner, SEAT_TERMS);
	victim.beat_at = slot_word(&fs->hosts, fs->hosts.slot, SLOT_BEAT);
	victim.eviction_at = eviction_at(&fs->volume.super, fs->hosts.slot);
	return fs;
}

/* It dawdles, arms and disarms its watchdog, and is reset if it leaves that for too long. */
static void promise_and_dawdle(void)
{
	struct famfs *fs = lock_and_write();

	for (uint32_t round = 0; !has_been_reset(); round++) {
		const uint32_t reset = round < 8 && one_in(3) ? 0 : RESET_SECONDS;
		const int64_t began = sim_now();

		if (reset && !victim.reset_at)
			victim.reset_at = began + RESET_SECONDS * SECOND;
		REQUIRE(!famfs_promise(fs, reset, 0) || has_been_reset(), "a promise failed");
		if (!has_been_reset())
			victim.reset_at = reset ? began + RESET_SECONDS * SECOND : 0;
		/* One that was armed and never promised may be reset, and stay in the table. */
		if (victim.is_dead && (!reset || round == 0))
			victim.has_ended = true;
		sim_sleep(victim.is_dead ? 0
			  : reset	 ? (int64_t)random_below(SECOND + SECOND / 8)
					 : (int64_t)random_below(4 * SECOND));
	}
	crash_host(current->host);
}

static void die_as_neighbour(void)
{
	lock_and_write();
	sim_sleep((int64_t)random_below(3 * SECOND));
	victim.is_dead = true;
	kill_process(current);
}

static void take_the_lock(void)
{
	struct famfs_file *file;
	struct famfs *fs;
	int err;

	while (!victim.eviction_at)
		sim_sleep(MILLISECOND);
	current->host->identity += victim.is_neighbour;
	fs = open_pool(0);
	REQUIRE(!famfs_file_open(fs, victim.file, 0, &file), "opening the file");
	for (int64_t died_at = 0;
	     (err = famfs_lock(file, FAMFS_LOCK_SHARED | FAMFS_LOCK_TRY)) == -EAGAIN &&
	     !victim.has_ended;
	     current->drowsiness = 0) {
		died_at = died_at ?: victim.is_dead ? sim_now() : 0;
		REQUIRE(!died_at || sim_now() - died_at < 60 * SECOND,
			"a dead host keeps its lock");
		sim_sleep(4 * BEAT_PERIOD);
		/* Asking for the lock reads the seats afresh, which a poll does not. */
		for (uint32_t i = 0; current->host == &hosts[2] && i < 12; i++) {
			famfs_poll(fs);
			sim_sleep(one_in(3) ? 9 * SECOND / 4 : SECOND / 2);
		}
	}
	REQUIRE(err || victim.is_dead, "a live host has lost its lock");
	famfs_close(fs);
}

void story_proof(void)
{
	memset(&victim, 0, sizeof(victim));
	victim.is_neighbour = one_in(3);
	plan.fault_rate = 0;
	plan.fault_at[0] = plan.fault_at[1] = plan.failing_allocation = 0;
	plan.focus = NULL;
	format_pool(1);
	on_word = check_eviction;
	spawn(&hosts[0], victim.is_neighbour ? die_as_neighbour : promise_and_dawdle);
	spawn(&hosts[victim.is_neighbour ? 0 : 1], take_the_lock);
	if (!victim.is_neighbour)
		spawn(&hosts[2], take_the_lock);
	run_all();
}
