/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Hosts that are real processes: joining, dying and being evicted. */
#include "fs/fs.h"
#include "support.h"

TEST(the_limit_is_on_hosts_at_once)
{
	struct famfs_host *hosts;
	struct famfs *fs, *leaver = NULL;
	size_t count;

	new_pool(32 * MIB);
	for (uint32_t i = 0; i < FAMFS_HOSTS_MAX; i++) {
		fs = open_host(text("h%u", i), FAMFS_MANUAL);
		put_file(fs, text("f%u", i), 100, i);
		leaver = i == 7 ? fs : leaver;
	}
	FAILS(famfs_open(pool, &(struct famfs_options){ .host = "late" }, &(struct famfs *){ 0 }),
	      EUSERS, "64 hosts");
	close_host(leaver);
	OK(famfs_hosts(fs, &hosts, &count));
	assert_int_equal(count, FAMFS_HOSTS_MAX);
	assert_int_equal(hosts[6].state, FAMFS_HOST_JOINED);
	assert_int_equal(hosts[7].state, FAMFS_HOST_IDLE);
	free(hosts);
	EXPECT_FILE(open_host("late", 0), "f7", 100, 7);
	OK(evict("late", "h8"));
	EXPECT_FILE(open_host("later", 0), "f8", 100, 8);
}

static int note_host(void *context, const struct famfs_record *record)
{
	if (record->name && record->name[0] == 'f' && record->host[0] == 'h') {
		assert_string_equal(record->host + 1, record->name + 1);
		++*(uint32_t *)context;
	}
	return 0;
}

TEST(a_thousand_hosts_come_and_go_and_the_log_names_none_wrongly)
{
	uint64_t position = 0;
	uint32_t named = 0;
	struct famfs *fs;

	new_pool(32 * MIB);
	for (uint32_t i = 0; i < 1000; i++) {
		put_file(fs = open_host(text("h%u", i), FAMFS_MANUAL), text("f%u", i), 100, i);
		close_host(fs);
	}
	assert_int_equal(usage_of(fs = open_host("a", FAMFS_OBSERVE)).files, 1000);
	OK(famfs_read_log(fs, &position, note_host, &named));
	assert_in_range(named, 1, FAMFS_HOSTS_MAX);
	expect_clean();
}

TEST(slots_that_nobody_won_are_opened_again)
{
	struct famfs *fs;

	new_pool(32 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	for (uint32_t i = 1; i < FAMFS_HOSTS_MAX; i++)
		OK(word_set(&fs->volume, slot_word(&fs->hosts, i, SLOT_DOOR), DOOR_SHUT));
	/* But not one that a stopped host may have won. */
	for (uint32_t i = 2; i < FAMFS_HOSTS_MAX; i++)
		OK(word_set(&fs->volume, tenant_at(&fs->volume.super, i), 12345));
	assert_int_equal(open_host("b", 0)->hosts.slot, 1);
	FAILS(famfs_open(pool, &(struct famfs_options){ .host = "c" }, &fs), EUSERS, "#63");
	OK(evict("c", "#63"));
	assert_int_equal(open_host("c", 0)->hosts.slot, 63);
}

static void stop_in_a_turn(uint64_t size)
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
static struct famfs *kill_in_a_turn(void)
{
	struct famfs *fs;
	pid_t child;

	new_pool(32 * MIB);
	put_file(fs = open_host("a", FAMFS_MANUAL), "f", MIB, 1);
	await_stop(child = start_child(stop_in_a_turn, 8 * MIB));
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

TEST(a_dead_host_stops_nobody_and_keeps_its_locks_until_evicted)
{
	struct famfs *fs = kill_in_a_turn();

	EXPECT_FILE(open_host("reader", 0), "f", MIB, 1);
	OK(famfs_mkdir(fs, FAMFS_ROOT, "d", NULL, NULL));
	FAILS(famfs_lock(open_file(fs, "f", 0), FAMFS_LOCK_SHARED | FAMFS_LOCK_TRY), EAGAIN, "");
	FAILS(evict("a", "reader"), EBUSY, "heartbeat is moving");
	FAILS(evict("a", "a"), EBUSY, "this host");
	OK(evict("a", "victim"));
	expect_all_released(fs);
}

TEST(a_dead_host_can_be_evicted_from_a_pool_that_does_not_open)
{
	struct famfs *fs = kill_in_a_turn();
	const struct super super = fs->volume.super;

	close_host(fs);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		flip_bits(desk_at(&super, 1, copy) + TURN_DONE * sizeof(uint64_t) + 7, 0x55);
	FAILS(famfs_open(pool, &(struct famfs_options){ .host = "a" }, &fs), EUCLEAN, "heads");
	OK(evict("a", "victim"));
	assert_int_equal(check_pool(FAMFS_REPAIR).damaged, 0);
	EXPECT_FILE(open_host("a", 0), "f", MIB, 1);
}

TEST(the_next_process_on_the_host_cleans_up)
{
	struct famfs *fs = kill_in_a_turn();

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

TEST(an_evicted_handle_leaves_the_pins_of_its_successor_alone)
{
	struct famfs *stalled, *other;
	struct famfs_file *file, *kept;

	new_pool(32 * MIB);
	put_file(stalled = open_host("stalled", FAMFS_MANUAL), "f", MIB, 1);
	file = open_file(stalled, "f", 0);
	other = open_host("a", FAMFS_MANUAL);
	OK(evict("a", "stalled"));
	FAILS(famfs_mkdir(stalled, FAMFS_ROOT, "d", NULL, NULL), ENODEV, "evicted");
	/* Its locks would keep a successor in this process out of the same seat. */
	pool_drop_anchor(stalled->volume.pool);
	for (uint32_t i = 0; i < 2; i++)
		pool_lock(stalled->volume.pool, POOL_PROCESS,
			  (i ? lock_key_alive : lock_key_reach)(stalled->hosts.owner),
			  POOL_UNLOCKED);
	kept = open_file(open_host("stalled", FAMFS_MANUAL), "f", 0);
	famfs_file_close(file);
	OK(famfs_unlink(other, FAMFS_ROOT, "f"));
	assert_int_equal(usage_of(other).pinned, MIB);
	OK(file_holds(kept, MIB, 1));
}

TEST(a_late_eviction_of_an_earlier_boot_does_not_linger)
{
	struct famfs *fs;

	new_pool(32 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	OK(word_set(&fs->volume, eviction_at(&fs->volume.super, 0), fs->hosts.boot ^ 4));
	usleep(2 * BEAT_PERIOD / MICROSECOND);
	OK(famfs_poll(fs));
	flip_bits(SLOTS_START + SLOT_BOOT + 7, 0x55);
	put_file(fs, "f", PAGE, 1);
}

/* A crash while joining can leave a host's key in two slots. */
TEST(a_damaged_slot_that_a_host_once_had_is_no_clone)
{
	struct famfs *fs;
	uint64_t second;

	new_pool(32 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	close_host(open_host("b", FAMFS_MANUAL));
	second = slot_at(&fs->volume.super, 1);
	OK(word_set(&fs->volume, second + SLOT_KEY, fs->hosts.identity.key));
	close_host(fs);
	flip_bits(SLOTS_START + SLOT_SEATS_USED + 7, 0x55);
	flip_bits(second + SLOT_SEATS_USED + 7, 0x55);
	put_file(open_host("a", 0), "f", PAGE, 1);
}

TEST(a_stalled_host_that_may_lag_pins_only_what_it_has_seen)
{
	struct famfs *fs;

	new_pool(32 * MIB);
	put_file(fs = open_host("a", 0), "old", 4 * MIB, 1);
	open_host("stalled", FAMFS_MANUAL | FAMFS_NOCTO);
	OK(famfs_unlink(fs, FAMFS_ROOT, "old"));
	for (uint32_t i = 0; i < 10; i++) {
		put_file(fs, "new", 20 * MIB, i);
		OK(famfs_unlink(fs, FAMFS_ROOT, "new"));
	}
	assert_int_equal(usage_of(fs).pinned, 4 * MIB);
}

TEST(a_stalled_host_pins_only_what_it_has_open_or_mapped)
{
	struct famfs *fs, *stalled;
	struct famfs_file *opened, *mapped;
	struct famfs_pin *pins;
	uint64_t length;
	void *address;
	size_t count;

	new_pool(64 * MIB);
	fs = open_host("a", 0);
	for (uint32_t i = 0; i < 200; i++)
		put_file(fs, text("f%u", i), 256 * KIB, i);
	stalled = open_host("stalled", FAMFS_MANUAL);
	for (uint32_t i = 0; i < 200; i++)
		EXPECT_FILE(stalled, text("f%u", i), 256 * KIB, i);
	opened = open_file(stalled, "f3", 0);
	OK(famfs_map(mapped = open_file(stalled, "f4", 0), &address, &length));
	OK(famfs_file_close(mapped));
	for (uint32_t i = 0; i < 200; i++)
		OK(famfs_unlink(fs, FAMFS_ROOT, text("f%u", i)));
	OK(famfs_pins(fs, &pins, &count));
	assert_int_equal(count, 2);
	for (size_t i = 0; i < count; i++) {
		assert_string_equal(pins[i].name, text("f%zu", 3 + i));
		assert_int_equal(pins[i].reason, FAMFS_PIN_OPEN);
	}
	free(pins);
	assert_int_equal(usage_of(fs).pinned, 512 * KIB);
	put_file(fs, "refill", usage_of(fs).free, 1000);
	assert_int_equal(OK(file_holds(opened, 256 * KIB, 3)), 1);
	assert_memory_equal(address, pins = (void *)bytes_of(4, length), length);
	free(pins);
}

TEST(hosts_that_die_while_waiting_for_a_turn_delay_others_only_once)
{
	struct famfs *fs;

	new_pool(32 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	for (uint32_t i = 0; i < 3; i++)
		OK(desk_set(&fs->volume, open_host(text("h%u", i), FAMFS_MANUAL)->hosts.slot,
			    DESK_TURN, TURN_BALLOT, TURN_STARVING));
	assert_int_equal(turn_take(&fs->turn, &(struct turn_wait){ 0 }), -EAGAIN);
	machine_sleep(10 * MILLISECOND);
	for (uint32_t round = 0; round < 2; round++) {
		assert_int_equal(turn_take(&fs->turn, &(struct turn_wait){ 0 }), 0);
		turn_end(&fs->turn);
	}
}

TEST(a_feature_waits_for_every_joined_process_and_then_keeps_older_ones_out)
{
	struct famfs_verdict verdict;
	struct famfs *fs, *older;

	new_pool(32 * MIB);
	older = open_host("older", FAMFS_MANUAL);
	OK(fs_new(pool, &(struct famfs_options){ .host = "newer" }, &fs));
	fs->hosts.features = 0x10;
	OK(fs_join(fs, &(struct famfs_options){ 0 }));
	FAILS(fs_enable_feature(fs, 0x10, "wings"), EBUSY, "host older");
	close_host(older);
	OK(fs_enable_feature(fs, 0x10, "wings"));
	for (uint32_t round = 0; round < 2; round++) {
		FAILS(famfs_open(pool, &(struct famfs_options){ .host = "older" }, &older),
		      EPROTONOSUPPORT, "wings");
		FAILS(famfs_check(pool, NULL, FAMFS_REPAIR, NULL, NULL, &verdict), EPROTONOSUPPORT,
		      "wings");
		for (uint64_t next = info_of(fs).generation + 1; info_of(fs).generation < next;)
			OK(famfs_setattr(fs, FAMFS_ROOT, NULL));
	}
	famfs_close(fs);
}

TEST(a_record_of_a_newer_famfs_is_no_damage)
{
	struct media_record unknown = { RECORD_TYPES, 0, sizeof(unknown) };
	struct famfs_verdict verdict;
	struct txn txn = { 0 };
	struct famfs *fs;

	new_pool(32 * MIB);
	OK(txn_begin(fs = open_host("newer", FAMFS_MANUAL), &txn));
	OK(log_append(&fs->log, &fs->turn, &(byte_array){ (uint8_t *)&unknown, sizeof(unknown), 0 },
		      0));
	txn_end(&txn);
	FAILS(famfs_open(pool, NULL, &fs), EPROTONOSUPPORT, "a newer famfs");
	FAILS(famfs_check(pool, NULL, FAMFS_REPAIR, NULL, NULL, &verdict), EPROTONOSUPPORT,
	      "a newer famfs");
	FAILS(famfs_open(pool, &(struct famfs_options){ .reserved[6] = 1 }, &fs), EINVAL,
	      "reserved");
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
    CASE(the_limit_is_on_hosts_at_once), CASE(a_damaged_slot_that_a_host_once_had_is_no_clone),
    CASE(a_dead_host_stops_nobody_and_keeps_its_locks_until_evicted),
    CASE(a_dead_host_can_be_evicted_from_a_pool_that_does_not_open),
    CASE(hosts_that_die_while_waiting_for_a_turn_delay_others_only_once),
    CASE(a_thousand_hosts_come_and_go_and_the_log_names_none_wrongly),
    CASE(slots_that_nobody_won_are_opened_again),
    CASE(a_stalled_host_pins_only_what_it_has_open_or_mapped),
    CASE(a_feature_waits_for_every_joined_process_and_then_keeps_older_ones_out),
    CASE(a_record_of_a_newer_famfs_is_no_damage), CASE(the_next_process_on_the_host_cleans_up),
    CASE(an_evicted_handle_fails_for_good_and_its_host_can_return),
    CASE(an_evicted_handle_leaves_the_pins_of_its_successor_alone),
    CASE(a_late_eviction_of_an_earlier_boot_does_not_linger),
    CASE(a_stalled_host_that_may_lag_pins_only_what_it_has_seen))
