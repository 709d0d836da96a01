/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Hosts take turns to change a little of a file of several chunks, and to read all of it. */
#include "model.h"

#define SIZE_MOST (5 * CHUNK)
#define ROUNDS 12

static uint8_t right[SIZE_MOST];
static uint64_t size;
static uint32_t turn;
static famfs_id id;

/* With room to spare, it grows where it lies. */
static void create(struct famfs *fs)
{
	struct famfs_file *file;

	REQUIRE(!famfs_create(fs, FAMFS_ROOT, "f", NULL, &id) &&
			!famfs_file_open(fs, id, FAMFS_WRITE, &file) &&
			(one_in(2) || !famfs_allocate(file, FAMFS_KEEP_SIZE, 0, SIZE_MOST)) &&
			!famfs_file_close(file),
		"creating");
}

static void change(struct famfs *fs)
{
	struct famfs_file *file;

	REQUIRE(!famfs_file_open(fs, id, FAMFS_WRITE, &file), "opening to write");
	for (uint64_t n = 1 + random_below(3); n--;) {
		const uint64_t length = 1 + random_below(100),
			       end = min_u64(size + CHUNK, SIZE_MOST);
		const uint64_t at = random_below(end - length);

		if (one_in(4)) {
			REQUIRE(!famfs_truncate(file, size = max_u64(size, at)), "extending");
			continue;
		}
		memset(right + at, (int)turn + 1, length);
		REQUIRE(famfs_write(file, right + at, length, at) == (int64_t)length, "writing");
		size = max_u64(size, at + length);
		if (one_in(4))
			REQUIRE(!famfs_fsync(file), "syncing");
	}
	REQUIRE(!famfs_file_close(file), "closing");
}

static void check(struct famfs_file *file)
{
	static uint8_t found[SIZE_MOST];

	REQUIRE(famfs_read(file, found, sizeof(found), 0) == (int64_t)size &&
			!memcmp(found, right, size),
		"a host reads bytes from before a change");
}

static void take_turns(void)
{
	struct famfs *fs = open_pool(0);
	struct famfs_file *file = NULL;

	for (uint32_t round = current->host->index; round < ROUNDS; round += 2, turn++) {
		for (; turn != round; current->drowsiness = 0)
			sim_sleep(MILLISECOND);
		if (!round)
			create(fs);
		REQUIRE(!famfs_sync(fs) && (file || !famfs_file_open(fs, id, 0, &file)), "opening");
		check(file);
		if (!one_in(3))
			change(fs);
		if (one_in(2)) {
			famfs_file_close(file);
			file = NULL;
		}
	}
	famfs_close(fs);
}

void story_patching(void)
{
	plan.fault_rate = plan.stall_rate = plan.fence_stall_rate = 0;
	plan.fault_at[0] = plan.fault_at[1] = plan.failing_allocation = 0;
	plan.focus = NULL;
	size = turn = 0;
	memset(right, 0, sizeof(right));
	format_pool(1);
	for (uint32_t i = 0; i < 2; i++)
		spawn(&hosts[i], take_turns);
	run_all();
}
