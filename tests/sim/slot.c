/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The host table's own promises: when a call has returned, other hosts see what it did. */
#include "model.h"

#include "fs/fs.h"

/* Slot 0, which is host 0's, as it is in memory. */
static struct {
	struct slot slot;
	size_t seats;
	bool is_damaged, is_in_turn;
} seen;

static struct famfs *new_handle(uint32_t flags)
{
	struct famfs *fs;

	REQUIRE(!fs_new("", &(struct famfs_options){ .flags = flags }, &fs),
		"the pool does not open");
	return fs;
}

static void read_memory(void)
{
	struct famfs *fs = new_handle(FAMFS_OBSERVE);

	hosts_read_slot(&fs->hosts, 0, &seen.slot);
	hosts_read_seats(&fs->hosts, &fs->seats);
	seen.seats = 0;
	for (size_t i = 0; i < fs->seats.count; i++)
		seen.seats += !fs->seats.at[i].slot;
	seen.is_in_turn = turn_is_unfinished(&fs->hosts);
	seen.is_damaged = hosts_slot_is_damaged(&fs->hosts, 0);
	famfs_close(fs);
}

static struct famfs *join(size_t seats)
{
	struct famfs *fs = new_handle(0);

	REQUIRE(!hosts_join(&fs->hosts), "joining: %s", famfs_strerror(-EADDRINUSE));
	as_oracle(read_memory);
	REQUIRE(seen.seats == seats && seen.slot.key == fs->hosts.identity.key && !seen.is_damaged,
		"a host has joined, and others don't see it");
	return fs;
}

static void leave(struct famfs *fs, size_t seats)
{
	hosts_leave(&fs->hosts, 0);
	as_oracle(read_memory);
	REQUIRE(seen.seats == seats && (seats || !seen.slot.seats_used),
		"a process has left, and others don't see it");
	fs->hosts.owner = 0;
	famfs_close(fs);
}

static void damage_slot(void)
{
	const uint64_t line = random_below((SLOT_SEATS - SLOT_KEY) / LINE + 1);

	memory_damage(one_in(6) ? SLOTS_START + ROW_PINS * ROW_SIZE
				: SLOTS_START + SLOT_KEY + line * LINE);
}

static void come_and_go(void)
{
	struct famfs *first = join(1), *second = join(2);

	leave(first, 1);
	leave(second, 0);
}

static void beat_and_mend(void)
{
	struct famfs *fs = open_pool(0);
	int64_t before;

	damage_slot();
	sim_sleep(BEAT_PERIOD);
	before = sim_now() / MILLISECOND;
	REQUIRE(!famfs_poll(fs), "polling");
	/* Their fence is the next one that happens to come. */
	pool_fence(fs->volume.pool);
	as_oracle(read_memory);
	REQUIRE(seen.slot.beat >= (uint64_t)before && seen.slot.beat != WORD_BAD,
		"others don't see a heartbeat");
	REQUIRE(!seen.is_damaged, "a live host has not mended its slot");
	REQUIRE(!famfs_setattr(fs, FAMFS_ROOT, NULL), "committing");
	pool_fence(fs->volume.pool);
	as_oracle(read_memory);
	REQUIRE(!seen.is_in_turn, "a commit has ended, and others still see its turn");
	famfs_close(fs);
}

static void rebuild_idle_slot(void)
{
	struct famfs *fs = new_handle(0);

	damage_slot();
	hosts_rebuild_slot(&fs->hosts, 0);
	as_oracle(read_memory);
	REQUIRE(!seen.is_damaged, "an idle host's slot was rebuilt, and others don't see it");
	famfs_close(fs);
}

static bool is_ready, is_over;

static void wait_until(const bool *condition)
{
	while (!*condition)
		sim_sleep(MILLISECOND);
}

static void stall_before_locking(void)
{
	struct famfs *fs = open_pool(0);

	is_ready = true;
	wait_until(&is_over);
	REQUIRE(turn_take(&fs->turn, &(struct turn_wait){ 0 }) == -ENODEV,
		"an evicted host got a turn");
	REQUIRE(famfs_poll(fs) == -ENODEV, "an eviction went unnoticed");
	famfs_close(fs);
}

static void evict_first_slot(void)
{
	struct famfs *fs;

	wait_until(&is_ready);
	fs = new_handle(0);
	REQUIRE(!hosts_evict(&fs->hosts, "#0", &(uint32_t){ 0 }), "a still host can't be evicted");
	as_oracle(read_memory);
	REQUIRE(seen.slot.evicted, "a host was evicted, and others don't see it");
	is_over = true;
	famfs_close(fs);
}

static void stay_alive(void)
{
	struct famfs *fs = open_pool(0);

	for (is_ready = true; !is_over; current->drowsiness = 0) {
		REQUIRE(!famfs_poll(fs), "a live host lost its place: %s", famfs_strerror(-ENODEV));
		sim_sleep(BEAT_PERIOD / 2);
	}
	famfs_close(fs);
}

static void try_as_clone(void)
{
	struct famfs *fs;

	wait_until(&is_ready);
	fs = new_handle(0);
	REQUIRE(hosts_evict(&fs->hosts, "#0", &(uint32_t){ 0 }) == -EBUSY,
		"a live host was evicted");
	current->host->identity = 0;
	REQUIRE(!hosts_init(&fs->hosts, &fs->volume, NULL) && hosts_join(&fs->hosts) == -EADDRINUSE,
		"a clone of a live host has joined");
	is_over = true;
	famfs_close(fs);
}

static uint32_t joined;

static void boot_as_clone(void)
{
	struct famfs *fs;

	current->host->identity = 0;
	current->host->boot++;
	fs = new_handle(0);
	if (!hosts_join(&fs->hosts)) {
		REQUIRE(!joined++, "two clones that booted together have joined");
		for (uint32_t i = 0; i < 4; i++, current->drowsiness = 0) {
			hosts_beat(&fs->hosts);
			pool_fence(fs->volume.pool);
			sim_sleep(BEAT_WATCH / 4);
		}
	}
	fs->hosts.owner = 0;
	famfs_close(fs);
}

static void run_pair(void (*first)(void), void (*second)(void))
{
	is_ready = is_over = false;
	spawn(&hosts[0], first);
	spawn(&hosts[1], second);
	run_all();
}

void story_slot(void)
{
	/* These promises rest on time, so nothing stalls or dies unless the story says. */
	plan.stall_rate = plan.fence_stall_rate = 0;
	plan.fault_rate = 0;
	plan.fault_at[0] = plan.fault_at[1] = plan.failing_allocation = 0;
	format_pool(1);
	run_on(&hosts[0], come_and_go);
	run_on(&hosts[0], beat_and_mend);
	run_on(&hosts[1], rebuild_idle_slot);
	run_pair(stall_before_locking, evict_first_slot);
	run_on(&hosts[0], come_and_go);
	run_pair(stay_alive, try_as_clone);
	joined = 0;
	run_pair(boot_as_clone, boot_as_clone);
}
