/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* fcntl's locks across hosts. */
#include "support.h"

#define SHARED FAMFS_LOCK_SHARED
#define EXCLUSIVE FAMFS_LOCK_EXCLUSIVE

static struct famfs *a, *b;
static struct famfs_file *here, *there;

static void one_file_on_two_hosts(void)
{
	new_pool(32 * MIB);
	a = open_host("a", 0);
	b = open_host("b", 0);
	here = create_file(a, "f");
	there = open_file(b, "f", FAMFS_WRITE);
}

static int lock(struct famfs_file *file, uint32_t type, uint64_t start, uint64_t length)
{
	return famfs_lock_range(file, &(struct famfs_range){ start, length, type }, FAMFS_LOCK_TRY);
}

static struct famfs_range obstacle(struct famfs_file *file, uint32_t type, uint64_t at)
{
	struct famfs_range range = { at, 1, type };

	OK(famfs_test_range(file, &range));
	return range;
}

#define BYTES 24

/* What `file` finds at each byte is the whole run of that type in `held`. */
static void expect_runs(struct famfs_file *file, const uint8_t held[BYTES])
{
	for (uint64_t start = 0, end = 0; start < BYTES; start = end) {
		while (end < BYTES && held[end] == held[start])
			end++;
		for (uint64_t at = start; at < end; at++) {
			const struct famfs_range found = obstacle(file, EXCLUSIVE, at);

			assert_int_equal(found.type, held[at]);
			assert_true(!found.type ||
				    (found.start == start && found.length == end - start));
		}
	}
}

TEST(ranges_split_merge_and_exclude_as_bytes_would)
{
	uint8_t held[2][BYTES] = { 0 };

	one_file_on_two_hosts();
	random_seed(1);
	for (uint32_t round = 0; round < 1000; round++) {
		const uint64_t who = random_below(2), start = random_below(BYTES);
		const uint64_t length = 1 + random_below(min_u64(BYTES - start, 8));
		const uint32_t type = (uint32_t)random_below(3);
		bool is_free = true;

		for (uint64_t at = start; at < start + length; at++)
			is_free &= !type || !held[!who][at] || type + held[!who][at] == 2 * SHARED;
		assert_int_equal(lock(who ? there : here, type, start, length),
				 is_free ? 0 : -EAGAIN);
		if (is_free)
			memset(held[who] + start, (int)type, length);
		expect_runs(who ? here : there, held[who]);
	}
	OK(famfs_file_close(there));
	pass_checkpoints(a);
	there = open_file(open_host("c", FAMFS_OBSERVE), "f", 0);
	expect_runs(there, held[0]);
	OK(famfs_file_close(there));
	expect_runs(open_file(a, "f", 0), held[0]);
	expect_clean();
}

TEST(an_unlock_publishes_and_a_grant_refreshes)
{
	struct famfs_hold *holds;
	size_t count;
	char found[4];

	one_file_on_two_hosts();
	OK(lock(here, EXCLUSIVE, 5, 0) ?: famfs_lock(there, EXCLUSIVE));
	FAILS(lock(there, SHARED, INT64_MAX, 1), EAGAIN, "");
	FAILS(lock(there, SHARED, INT64_MAX, 2), EOVERFLOW, "");
	OK(famfs_lock(there, FAMFS_UNLOCK));
	OK(famfs_holds(b, &holds, &count));
	assert_true(count == 1 && holds->kind == FAMFS_HOLDS_EXCLUSIVE_RANGE && holds->start == 5 &&
		    !holds->length);
	free(holds);
	OK(famfs_write(here, "ab", 2, 0));
	OK(lock(here, SHARED, 5, 0) ?: lock(there, SHARED, 0, 0));
	assert_int_equal(famfs_read(there, found, 4, 0), 2);
	OK(famfs_file_close(here) ?: lock(there, EXCLUSIVE, 0, 0));
	OK(famfs_write(there, "c", 1, FAMFS_APPEND));
	OK(lock(there, FAMFS_UNLOCK, 0, 0));
	assert_int_equal(stat_of(a, "f").size, 3);
}

static void lock_and_stop(uint64_t at)
{
	OK(lock(open_file(open_host("a", 0), "f", 0), EXCLUSIVE, at, 1));
	raise(SIGSTOP);
}

TEST(a_death_releases_locks)
{
	pid_t child;

	need_real_kernel(THREADS_AFTER_FORK);
	one_file_on_two_hosts();
	await_stop(child = start_child(lock_and_stop, 7));
	FAILS(lock(there, SHARED, 0, 0), EAGAIN, "");
	kill_child(child);
	assert_int_equal(obstacle(here, SHARED, 7).type, FAMFS_UNLOCK);
	OK(famfs_lock_range(there, &(struct famfs_range){ .type = EXCLUSIVE }, 0));
	expect_clean();
}

TEST(a_file_with_atomics_is_one_hosts_at_a_time)
{
	uint64_t length;
	void *address;

	one_file_on_two_hosts();
	OK(famfs_truncate(here, PAGE));
	OK(lock(here, SHARED, 128, 1) ?: lock(there, SHARED, 128, 1));
	OK(famfs_map(here, &address, &length));
	FAILS(lock(here, SHARED, 129, 1), EAGAIN, "in use on host b");
	OK(lock(there, FAMFS_UNLOCK, 0, 0) ?: lock(here, SHARED, 129, 1));
	OK(lock(open_file(a, "f", 0), SHARED, 128, 1));
	pass_checkpoints(a);
	there = open_file(open_host("c", 0), "f", FAMFS_WRITE);
	FAILS(lock(there, SHARED, 0, 1), EAGAIN, "atomics");
	assert_int_equal(obstacle(there, SHARED, 0).type, EXCLUSIVE);
	close_host(a);
	OK(lock(there, SHARED, 0, 1));
	expect_clean();
}

TEST(a_file_that_is_sized_for_atomics_needs_no_announcement)
{
	one_file_on_two_hosts();
	OK(lock(here, EXCLUSIVE, 0, 1) ?: famfs_truncate(here, PAGE));
	close_host(a);
	OK(lock(there, SHARED, 0, 1));
	FAILS(lock(open_file(open_host("c", 0), "f", FAMFS_WRITE), SHARED, 0, 1), EAGAIN,
	      "atomics");
}

TEST(unlocking_can_not_split_past_the_limit)
{
	uint64_t splits = 0;

	one_file_on_two_hosts();
	OK(lock(here, EXCLUSIVE, 0, 0));
	while (splits < FAMFS_RANGES_MAX && !lock(here, FAMFS_UNLOCK, 2 * splits + 1, 1))
		splits++;
	FAILS(lock(here, FAMFS_UNLOCK, 2 * splits + 1, 1), ENOLCK, "too many");
	OK(lock(here, FAMFS_UNLOCK, 0, 0) ?: lock(there, EXCLUSIVE, 0, 0));
}

TEST(a_punch_leaves_another_hosts_mapping_its_space)
{
	uint64_t length;
	char byte, *map;

	one_file_on_two_hosts();
	OK(famfs_allocate(there, 0, 0, PAGE) ?: famfs_make_way(there));
	OK(famfs_map(there, (void **)&map, &length));
	OK(famfs_sync(a) ?: famfs_allocate(here, FAMFS_PUNCH_HOLE | FAMFS_KEEP_SIZE, 0, PAGE));
	map[0] = 'x';
	OK(famfs_unmap(b, map) ?: famfs_sync(a));
	assert_int_equal(famfs_read(here, &byte, 1, 0), 1);
	assert_int_equal(byte, 'x');
}

TEST(two_hosts_do_not_write_one_page_at_once)
{
	one_file_on_two_hosts();
	OK(famfs_truncate(here, 2 * PAGE) ?: lock(here, EXCLUSIVE, 0, 10));
	FAILS(lock(there, EXCLUSIVE, 10, 10), EAGAIN, "other bytes of a page");
	assert_int_equal(obstacle(there, EXCLUSIVE, 10).type, FAMFS_UNLOCK);
	OK(lock(there, SHARED, 10, 10) ?: lock(there, EXCLUSIVE, PAGE, 10));
	OK(lock(open_file(a, "f", FAMFS_WRITE), EXCLUSIVE, 20, 10));
}

RUN(CASE(two_hosts_do_not_write_one_page_at_once),
    CASE(a_file_that_is_sized_for_atomics_needs_no_announcement),
    CASE(unlocking_can_not_split_past_the_limit),
    CASE(a_punch_leaves_another_hosts_mapping_its_space),
    CASE(ranges_split_merge_and_exclude_as_bytes_would),
    CASE(an_unlock_publishes_and_a_grant_refreshes), CASE(a_death_releases_locks),
    CASE(a_file_with_atomics_is_one_hosts_at_a_time))
