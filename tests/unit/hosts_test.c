/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Hosts that are real processes: joining, dying and being evicted. */
#include "fs/fs.h"
#include "support.h"

TEST(the_limit_on_hosts_is_named_and_eviction_makes_room)
{
	struct famfs_host *hosts;
	struct famfs *fs;
	size_t count;

	new_pool(32 * MIB);
	for (uint32_t i = 0; i < FAMFS_HOSTS_MAX; i++) {
		fs = open_host(text("h%u", i), FAMFS_MANUAL);
		put_file(fs, text("f%u", i), 100, i);
		if (i == 7)
			close_host(fs);
	}
	FAILS(famfs_open(pool, &(struct famfs_options){ .host = "late" }, &(struct famfs *){ 0 }),
	      EUSERS, "64 hosts");
	OK(famfs_hosts(fs, &hosts, &count));
	assert_int_equal(count, FAMFS_HOSTS_MAX);
	assert_int_equal(hosts[6].state, FAMFS_HOST_JOINED);
	assert_int_equal(hosts[7].state, FAMFS_HOST_IDLE);
	free(hosts);
	OK(evict("late", "h7"));
	EXPECT_FILE(open_host("late", 0), "f7", 100, 7);
}

static void stop_under_the_lock(uint64_t size)
{
	struct famfs *fs = open_host("victim", FAMFS_MANUAL);
	struct famfs_file *draft;
	struct txn txn = { 0 };

	OK(famfs_draft(fs, size, NULL, &draft)
		   ?: famfs_lock(open_file(fs, "f", 0), FAMFS_LOCK_EXCLUSIVE));
	OK(txn_begin(fs, &txn));
	raise(SIGSTOP);
}

/* Returns a handle of another host. */
static struct famfs *kill_under_the_lock(void)
{
	struct famfs *fs;
	pid_t child;

	new_pool(32 * MIB);
	put_file(fs = open_host("a", FAMFS_MANUAL), "f", MIB, 1);
	await_stop(child = start_child(stop_under_the_lock, 8 * MIB));
	kill_child(child);
	assert_int_equal(usage_of(fs).pinned, 8 * MIB);
	return fs;
}

static void expect_all_released(struct famfs *fs)
{
	OK(famfs_lock(open_file(fs, "f", 0), FAMFS_LOCK_EXCLUSIVE | FAMFS_LOCK_TRY));
	assert_int_equal(usage_of(fs).used, MIB);
	expect_clean();
}

TEST(a_dead_host_stops_writers_but_no_reader_until_evicted)
{
	struct famfs *fs = kill_under_the_lock();

	EXPECT_FILE(open_host("reader", 0), "f", MIB, 1);
	FAILS(famfs_mkdir(fs, FAMFS_ROOT, "d", NULL, NULL), ETIMEDOUT,
	      text("famfs hosts evict %s victim", pool));
	FAILS(evict("a", "reader"), EBUSY, "heartbeat is moving");
	FAILS(evict("a", "a"), EBUSY, "this host");
	OK(evict("a", "victim"));
	expect_all_released(fs);
}

TEST(a_dead_host_can_be_evicted_from_a_pool_that_does_not_open)
{
	struct famfs *fs = kill_under_the_lock();

	close_host(fs);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		flip_bits(HEAD_AT(copy) + 7, 0x55);
	FAILS(famfs_open(pool, &(struct famfs_options){ .host = "a" }, &fs), EUCLEAN, "heads");
	OK(evict("a", "victim"));
	assert_int_equal(check_pool(FAMFS_REPAIR).damaged, 0);
	EXPECT_FILE(open_host("a", 0), "f", MIB, 1);
}

TEST(the_next_process_on_the_host_cleans_up)
{
	struct famfs *fs = kill_under_the_lock();

	close_host(open_host("victim", 0));
	expect_all_released(fs);
}

TEST(an_evicted_handle_fails_for_good_and_its_host_can_return)
{
	struct famfs_file *file;
	struct famfs *stalled;

	new_pool(32 * MIB);
	put_file(stalled = open_host("stalled", FAMFS_MANUAL), "f", MIB, 1);
	file = open_file(stalled, "f", 0);
	OK(evict("a", "stalled"));
	FAILS(famfs_mkdir(stalled, FAMFS_ROOT, "d", NULL, NULL), ENODEV, "evicted");
	FAILS(file_holds(file, MIB, 1), ENODEV, "evicted");
	put_file(open_host("stalled", 0), "g", MIB, 2);
	FAILS(famfs_sync(stalled), ENODEV, "evicted");
}

TEST(a_late_eviction_of_an_earlier_boot_does_not_linger)
{
	struct famfs *fs;

	new_pool(32 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	OK(word_set(&fs->volume, EVICTION_AT(0), fs->hosts.boot ^ 4));
	usleep(2 * BEAT_PERIOD / MICROSECOND);
	OK(famfs_poll(fs));
	flip_bits(SLOTS_START + SLOT_BOOT + 7, 0x55);
	put_file(fs, "f", PAGE, 1);
}

TEST(a_stalled_host_pins_only_what_it_has_seen)
{
	struct famfs *fs;

	new_pool(32 * MIB);
	put_file(fs = open_host("a", 0), "old", 4 * MIB, 1);
	open_host("stalled", FAMFS_MANUAL);
	OK(famfs_unlink(fs, FAMFS_ROOT, "old"));
	for (uint32_t i = 0; i < 10; i++) {
		put_file(fs, "new", 20 * MIB, i);
		OK(famfs_unlink(fs, FAMFS_ROOT, "new"));
	}
	assert_int_equal(usage_of(fs).pinned, 4 * MIB);
}

TEST(hosts_that_die_while_waiting_for_the_lock_delay_others_only_once)
{
	struct lock_wait first = { 0 }, later = { 0 };
	struct hosts *hosts;

	new_pool(32 * MIB);
	hosts = &open_host("a", FAMFS_MANUAL)->hosts;
	for (uint64_t i = 0; i < 3; i++) {
		const struct hosts *dead =
			&open_host(text("h%u", (uint32_t)i), FAMFS_MANUAL)->hosts;

		OK(word_set(dead->volume, slot_word(dead, dead->slot, SLOT_LOCK),
			    i << 2 | LOCK_STARVING));
	}
	assert_true(hosts_enter(hosts, &first));
	assert_int_equal(hosts_try_lock(hosts, &first), -EAGAIN);
	OK(hosts_await_lock(hosts, &first));
	machine_sleep(10 * MILLISECOND);
	assert_int_equal(hosts_try_lock(hosts, &later), 0);
	hosts_unlock(hosts);
	hosts_exit(hosts);
}

static void serve_and_stop(uint64_t pipe_fd)
{
	const uint64_t owner = famfs_owner(open_host("server", FAMFS_MANUAL));

	assert_int_equal(write((int)pipe_fd, &owner, sizeof(owner)), sizeof(owner));
	raise(SIGSTOP);
}

TEST(a_dead_server_is_adopted_through_damage_to_its_slot_but_not_through_eviction)
{
	static const uint16_t words[] = { SLOT_KEY,	   SLOT_NAME,  SLOT_BOOT,
					  SLOT_SEATS_USED, SLOT_SEATS, 0 };

	for (size_t i = 0; i < COUNT(words); i++) {
		struct famfs_options options = { .host = "server", .flags = FAMFS_MANUAL };
		struct famfs *fs;
		int ends[2];
		pid_t child;

		new_pool(32 * MIB);
		assert_int_equal(pipe(ends), 0);
		await_stop(child = start_child(serve_and_stop, (uint64_t)ends[1]));
		assert_int_equal(read(ends[0], &options.adopt, sizeof(uint64_t)), sizeof(uint64_t));
		close(ends[0]);
		close(ends[1]);
		FAILS(famfs_open(pool, &options, &fs), EBUSY, "alive");
		kill_child(child);
		if (!words[i]) {
			OK(evict("a", "server"));
			FAILS(famfs_open(pool, &options, &fs), ENODEV, "evicted");
			break;
		}
		flip_bits(SLOTS_START + words[i] + 7, 0x55);
		OK(famfs_open(pool, &options, &fs) ?: famfs_adopted(fs));
		assert_string_equal(info_of(fs).host, "server");
		put_file(fs, "f", PAGE, 1);
		expect_clean();
		famfs_close(fs);
	}
}

RUN(CASE(a_dead_server_is_adopted_through_damage_to_its_slot_but_not_through_eviction),
    CASE(the_limit_on_hosts_is_named_and_eviction_makes_room),
    CASE(a_dead_host_stops_writers_but_no_reader_until_evicted),
    CASE(a_dead_host_can_be_evicted_from_a_pool_that_does_not_open),
    CASE(hosts_that_die_while_waiting_for_the_lock_delay_others_only_once),
    CASE(the_next_process_on_the_host_cleans_up),
    CASE(an_evicted_handle_fails_for_good_and_its_host_can_return),
    CASE(a_late_eviction_of_an_earlier_boot_does_not_linger),
    CASE(a_stalled_host_pins_only_what_it_has_seen))
