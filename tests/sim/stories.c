/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Short histories about one thing each, which mixed ones reach too seldom. */
#include "model.h"

#include "fs/fs.h"

static uint32_t slot_of[HOSTS]; /* 1 + it */
static struct process *lock_holder;

static void forget_holder(struct process *process, enum fault fault)
{
	(void)fault;
	outcome.crash_under_lock |= lock_holder == process;
	if (lock_holder == process)
		lock_holder = NULL;
}

static void join_and_lock(void)
{
	struct famfs *fs = open_pool(0);
	const uint32_t own = current->host->index;

	if (!fs)
		return;
	for (uint32_t i = 0; i < HOSTS; i++)
		REQUIRE(!slot_of[i] || (slot_of[i] == fs->hosts.slot + 1) == (i == own),
			"hosts %u and %u disagree about slot %u", own, i, fs->hosts.slot);
	slot_of[own] = fs->hosts.slot + 1;
	for (uint32_t round = 0; round < 3; round++) {
		struct lock_wait wait = { 0 };
		struct txn txn = { 0 };
		const int err = txn_lock(fs, &txn, &wait);

		/* With nobody dead or stalled, everybody gets a turn. */
		REQUIRE(!err || (err == -ETIMEDOUT &&
				 (plan.faults || plan.stall_rate || plan.fault_at[0])),
			"locking: %s", famfs_strerror(err));
		if (err)
			break;
		REQUIRE(!lock_holder, "two hold the append lock");
		lock_holder = current;
		for (uint32_t i = 0; i < 20; i++)
			step();
		lock_holder = NULL;
		txn_end(&txn);
		current->drowsiness = 0;
	}
	famfs_close(fs);
}

/* All hosts claim a slot at once, and fight for the lock. */
void story_joining(void)
{
	plan.switch_rate = min_u64(plan.switch_rate, 20);
	memset(slot_of, 0, sizeof(slot_of));
	lock_holder = NULL;
	on_death = forget_holder;
	format_pool(1);
	for (uint32_t i = 0; i < plan.processes; i++)
		spawn(&hosts[i % plan.hosts], join_and_lock);
	run_all();
}

static bool is_reformatted;

static void reformat(void)
{
	format_pool(2);
	is_reformatted = true;
}

static void make_a_directory(void)
{
	struct famfs *fs = open_pool(0);

	REQUIRE(!famfs_mkdir(fs, FAMFS_ROOT, "old", NULL, NULL), "mkdir failed");
	famfs_close(fs);
}

static void watch_the_reformat(void)
{
	struct famfs *fs;

	if (famfs_open("", &(struct famfs_options){ .flags = FAMFS_OBSERVE | FAMFS_MANUAL }, &fs))
		return;
	for (uint32_t i = 0; i < 8 && !is_reformatted; i++)
		sim_sleep(BEAT_PERIOD);
	if (is_reformatted && fs->volume.super.uuid[0] == 1) {
		sim_sleep(BEAT_PERIOD);
		REQUIRE(famfs_poll(fs) == -ENODEV, "a reformat went unnoticed");
	}
	famfs_close(fs);
}

static void check_either(void)
{
	struct famfs_verdict verdict;
	struct famfs *fs;
	int err = famfs_open("", &(struct famfs_options){ .flags = FAMFS_MANUAL }, &fs);

	/* A torn superblock is no file system either. */
	if (!is_reformatted &&
	    (err == -EMEDIUMTYPE || (err == -EUCLEAN && strstr(famfs_strerror(err), "superblock"))))
		return;
	REQUIRE(!err, "a mix of two file systems: %s", famfs_strerror(err));
	err = famfs_lookup(fs, FAMFS_ROOT, "old", NULL);
	REQUIRE(fs->volume.super.uuid[0] == 2 ? err == -ENOENT : !err && !is_reformatted,
		"a mix of two file systems");
	famfs_close(fs);
	REQUIRE(!is_reformatted ||
			(!famfs_check("", NULL, 0, NULL, NULL, &verdict) && !verdict.damaged),
		"a new file system is damaged");
}

/* A pool that mkfs was at is the old file system, or none, or the new one. */
void story_reformat(void)
{
	plan.fault_rate /= 10;
	plan.failing_allocation = 0;
	is_reformatted = false;
	format_pool(1);
	calm = true;
	run_on(&hosts[1], make_a_directory);
	calm = false;
	spawn(&hosts[0], reformat);
	spawn(&hosts[1], watch_the_reformat);
	run_all();
	calm = true;
	run_on(&hosts[1], check_either);
}

void story_queue(void)
{
	story_joining();
}
