/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Eight hosts create, rename and remove at once, and are killed at random. */
#include <time.h>

#include "support.h"

#define HOSTS 8
#define FILES 16
#define DIRS 3

/* A file's directory and contents, in one word so that a kill can't tear it. 0 is absent. */
#define STATE(dir, seed) ((uint64_t)(seed) << 2 | (dir))
#define DIR_OF(state) ((uint32_t)((state)&3))
#define SEED_OF(state) ((state) >> 2)

/* Outlives the processes. A change that was intended and not acknowledged may or may not be made.
 */
static volatile struct ledger {
	uint64_t acknowledged[FILES], intended[FILES];
	uint64_t changes;
} * ledgers;
static famfs_id dirs[DIRS];

static uint64_t size_of(uint64_t state)
{
	return SEED_OF(state) % 50 ? SEED_OF(state) % 30000 : SEED_OF(state) % (3 * MIB);
}

static bool is_in_state(struct famfs *fs, uint64_t host, uint32_t file, uint64_t state)
{
	for (uint32_t dir = 0; dir < DIRS; dir++)
		if (path_holds(fs, text("%u/%" PRIu64 ".%u", dir, host, file), size_of(state),
			       SEED_OF(state)) != (state && DIR_OF(state) == dir ? 1 : -ENOENT))
			return false;
	return true;
}

static struct famfs *recover(uint64_t host)
{
	volatile struct ledger *ledger = &ledgers[host];
	struct famfs *fs = open_host(text("h%" PRIu64, host), 0);

	for (uint32_t file = 0; file < FILES; file++) {
		if (is_in_state(fs, host, file, ledger->intended[file]))
			ledger->acknowledged[file] = ledger->intended[file];
		assert_true(is_in_state(fs, host, file, ledger->acknowledged[file]));
		ledger->intended[file] = ledger->acknowledged[file];
	}
	return fs;
}

static void change_own(struct famfs *fs, uint64_t host)
{
	volatile struct ledger *ledger = &ledgers[host];
	const uint32_t file = (uint32_t)random_below(FILES), to = (uint32_t)random_below(DIRS);
	const uint64_t was = ledger->acknowledged[file], action = was ? random_below(3) : 0;
	const char *name = text("%" PRIu64 ".%u", host, file);
	const famfs_id dir = dirs[DIR_OF(was)];
	uint64_t state = 0;

	if (action < 2)
		state = action ? STATE(to, SEED_OF(was))
			       : STATE(DIR_OF(was), 1 + random_below(UINT32_MAX));
	ledger->intended[file] = state;
	OK(!action	 ? try_put_file(fs, dir, name, size_of(state), SEED_OF(state))
	   : action == 1 ? famfs_rename(fs, dir, name, dirs[to], name, 0)
			 : famfs_unlink(fs, dir, name));
	ledger->acknowledged[file] = state;
	ledger->changes++;
}

/* One name that all hosts grow, replace and remove. */
static void change_shared(struct famfs *fs)
{
	struct famfs_change create = { .kind = FAMFS_CREATE,
				       .flags = FAMFS_AND_OPEN | FAMFS_REPLACE,
				       .dir = FAMFS_ROOT,
				       .name = "shared" };

	OK(famfs_commit(fs, &create, 1, 0));
	OK(famfs_write(create.file, "x", 1, random_below(100 * KIB)));
	OK(famfs_write(create.file, "y", 1, 100 * KIB));
	OK(famfs_file_close(create.file));
}

static void work(uint64_t start)
{
	struct famfs *fs = recover(start % HOSTS);

	random_seed(start);
	for (;;)
		if (random_below(8))
			change_own(fs, start % HOSTS);
		else
			change_shared(fs);
}

static uint64_t changes_made(void)
{
	uint64_t changes = 0;

	for (uint32_t host = 0; host < HOSTS; host++)
		changes += ledgers[host].changes;
	return changes;
}

static void expect_no_leak(void)
{
	struct famfs *fs = open_host("a", 0);
	const struct famfs_usage usage = usage_of(fs);
	uint64_t space = stat_of(fs, "shared").space, within = 0;
	struct famfs_extent *extents;
	size_t count;

	for (uint32_t host = 0; host < HOSTS; host++)
		for (uint32_t file = 0; file < FILES; file++)
			space += round_up(size_of(ledgers[host].acknowledged[file]), PAGE);
	/* It may have a hole, but no room past its end. */
	OK(famfs_extents(fs, stat_of(fs, "shared").id, &extents, &count));
	while (count--)
		within += extents[count].offset ? extents[count].length : 0;
	free(extents);
	assert_int_equal(stat_of(fs, "shared").space, within);
	assert_int_equal(usage.used - usage.metadata, space);
}

TEST(every_acknowledged_change_stays_and_no_space_leaks)
{
	const time_t end = time(NULL) + (time_t)scaled(3, 60);
	pid_t children[HOSTS];
	uint64_t kills = 0;
	struct famfs *fs;

	ledgers = mmap(NULL, HOSTS * sizeof(*ledgers), PROT_READ | PROT_WRITE,
		       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	new_pool(512 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	for (uint32_t dir = 0; dir < DIRS; dir++)
		OK(famfs_mkdir(fs, FAMFS_ROOT, text("%u", dir), NULL, &dirs[dir]));
	change_shared(fs);
	close_host(fs);
	for (uint32_t host = 0; host < HOSTS; host++)
		children[host] = start_child(work, host);
	while (time(NULL) < end || changes_made() < 1000) {
		const uint64_t host = random_below(HOSTS);

		usleep((useconds_t)random_below(40000));
		kill_child(children[host]);
		children[host] = start_child(work, ++kills * HOSTS + host);
		if (kills % 20 == 0)
			expect_clean();
	}
	for (uint32_t host = 0; host < HOSTS; host++)
		kill_child(children[host]);
	for (uint32_t host = 0; host < HOSTS; host++)
		close_host(recover(host));
	print_message("%" PRIu64 " acknowledged changes, %" PRIu64 " kills\n", changes_made(),
		      kills);
	expect_clean();
	expect_no_leak();
}

RUN(CASE(every_acknowledged_change_stays_and_no_space_leaks))
