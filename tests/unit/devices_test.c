/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A pool gains and gives up devices, while two hosts work and the command is killed. */
#include <sys/resource.h>

#include "admin/devices.h"
#include "devices.h"
#include "fs/fs.h"

#define KEYS 8

static struct famfs *a, *b;

static volatile struct {
	uint64_t rounds[2];
	bool is_over;
} * shared;

/* The thread that counts is killed at that store. */
static __thread uint64_t stores_left;

static __thread void (*before_move)(void);

static void count_store(void)
{
	if (stores_left && !--stores_left)
		raise(SIGKILL);
}

int __real_pool_stream(void *handle, uint64_t offset, const void *buffer, size_t length);
int __wrap_pool_stream(void *handle, uint64_t offset, const void *buffer, size_t length)
{
	if (before_move && length == sizeof(struct media_roster) &&
	    ((const struct media_roster *)buffer)->leaving)
		before_move();
	count_store();
	return __real_pool_stream(handle, offset, buffer, length);
}

int __real_pool_store(void *handle, uint64_t offset, uint64_t value);
int __wrap_pool_store(void *handle, uint64_t offset, uint64_t value)
{
	count_store();
	return __real_pool_store(handle, offset, value);
}

/* Replaces, appends to and reads files of its own, and reads one that both do. */
static void work(uint64_t host)
{
	struct famfs *fs = open_host(text("w%" PRIu64, host), 0);
	uint64_t seeds[KEYS] = { 0 }, size = 0;
	uint8_t *journal = bytes_of(host, MIB);

	OK(famfs_file_close(create_file(fs, text("journal%" PRIu64, host))));
	for (uint64_t round = 1; !shared->is_over; shared->rounds[host] = round++) {
		const uint64_t key = round % KEYS,
			       seed = mix64(round) % (key ? 20000 : 3 * MIB) + 1;
		char name[32];

		snprintf(name, sizeof(name), "%" PRIu64 ".%" PRIu64, host, key);
		if (seeds[key])
			EXPECT_FILE(fs, name, seeds[key], seeds[key]);
		put_file(fs, name, seed, seed);
		seeds[key] = seed;
		if (!key && size + 700 < MIB) {
			struct famfs_file *file =
				open_file(fs, text("journal%" PRIu64, host), FAMFS_WRITE);

			OK(famfs_write(file, journal + size, 700, FAMFS_APPEND));
			assert_int_equal(file_holds(file, size += 700, host), 1);
			OK(famfs_file_close(file));
			EXPECT_FILE(fs, "old", 5 * MIB, 5 * MIB);
		}
		usleep(1000);
	}
	for (uint64_t key = 0; key < KEYS; key++)
		if (seeds[key])
			EXPECT_FILE(fs, text("%" PRIu64 ".%" PRIu64, host, key), seeds[key],
				    seeds[key]);
	EXPECT_FILE(fs, text("journal%" PRIu64, host), size, host);
	famfs_close(fs);
}

static void await_work(void)
{
	for (uint32_t host = 0; host < 2; host++)
		for (uint64_t goal = shared->rounds[host] + KEYS, tries = 0;
		     shared->rounds[host] < goal; usleep(1000))
			assert_in_range(tries++, 0, 60000);
}

/* What has been done already says so. */
static void replace_first_device(uint64_t stores)
{
	struct famfs *fs;
	int err = famfs_open(device(1), &(struct famfs_options){ .host = "admin" }, &fs);

	if (err)
		OK(famfs_open(device(0), &(struct famfs_options){ .host = "admin" }, &fs));
	stores_left = stores;
	if (err)
		OK(famfs_grow(fs, device(0), DEVICE_SIZE + 8 * MIB));
	err = famfs_add_device(fs, device(1), 2 * DEVICE_SIZE, 0);
	OK(err == -EEXIST ? 0 : err);
	err = remove_device(fs, device(0), 0);
	OK(err == -ENXIO ? 0 : err);
	stores_left = 0;
	famfs_close(fs);
}

/* Says if it was killed. */
static bool replace_under_load(uint64_t stores)
{
	pid_t workers[2], admin;
	int status;

	a = new_devices(1);
	put_file(a, "old", 5 * MIB, 5 * MIB);
	memset((void *)shared, 0, sizeof(*shared));
	for (uint64_t host = 0; host < 2; host++)
		workers[host] = start_child(work, host);
	await_work();
	admin = start_child(replace_first_device, stores);
	assert_int_equal(waitpid(admin, &status, 0), admin);
	if (status) {
		assert_int_equal(status, SIGKILL);
		await_work();
		expect_child_ok(start_child(replace_first_device, 0));
	}
	/* It is somebody else's now. */
	assert_return_code(truncate(device(0), 0), errno);
	await_work();
	shared->is_over = true;
	for (uint64_t host = 0; host < 2; host++)
		expect_child_ok(workers[host]);
	name_pool_by(1);
	EXPECT_FILE(a, "old", 5 * MIB, 5 * MIB);
	assert_int_equal(info_of(a).pool_size, 2 * DEVICE_SIZE);
	expect_clean();
	return status;
}

TEST(the_first_device_is_replaced_under_load)
{
	uint64_t kills = 0;

	need_real_kernel(THREADS_AFTER_FORK);
	shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	while (replace_under_load(1 + kills * scaled(277, 1)))
		kills++;
	print_message("killed at %" PRIu64 " stores\n", kills);
	assert_true(kills > 2);
}

TEST(a_striped_file_is_one_range)
{
	const uint64_t size = 9 * MIB + 5;
	uint8_t *bytes = bytes_of(size, size);
	struct famfs_file *file;
	void *address;

	a = new_devices(3);
	b = open_host("b", 0);
	put_on(a, "all", size, 0);
	put_on(a, "one", size, 1U << 2);
	assert_int_equal(devices_of(b, "all"), 7);
	assert_int_equal(devices_of(b, "one"), 4);
	file = open_file(b, "all", 0);
	OK(famfs_map(file, &address, &(uint64_t){ 0 }));
	assert_int_equal((uintptr_t)address % CHUNK, 0);
	assert_memory_equal(address, bytes, size);
	OK(famfs_unmap(b, address));
	free(bytes);
	expect_clean();
}

TEST(a_file_in_use_is_named_and_stays)
{
	const uint64_t size = 3 * MIB;
	uint8_t *bytes = bytes_of(size, size);
	struct famfs_file *file;
	char said[100] = "";
	void *address;

	a = new_devices(2);
	b = open_host("b", 0);
	put_on(a, "busy", size, 1U << 1);
	put_on(a, "idle", size, 1U << 1);
	file = open_file(b, "busy", 0);
	OK(famfs_map(file, &address, &(uint64_t){ 0 }));
	FAILS(famfs_remove_device(a, device(1), 0, note_path, NULL, said), EAGAIN, "in use");
	assert_string_equal(said, "/busy ");
	assert_int_equal(devices_of(b, "idle"), 1);
	/* Called off, and then begun again. */
	OK(famfs_add_device(a, device(1), 0, 0));
	put_on(a, "late", size, 1U << 1);
	FAILS(famfs_remove_device(a, device(1), 0, NULL, NULL, NULL), EAGAIN, "in use");
	assert_memory_equal(address, bytes, size);
	OK(famfs_unmap(b, address) ?: famfs_file_close(file));
	OK(remove_device(a, device(1), 0));
	EXPECT_FILE(b, "busy", size, size);
	EXPECT_FILE(b, "late", size, size);
	free(bytes);
	expect_clean();
}

TEST(a_move_keeps_all_but_the_place)
{
	struct famfs_stat before, after;
	struct famfs_verdict verdict;
	struct famfs_file *file;
	uint8_t bytes[PAGE];

	a = new_devices(1);
	file = create_file(a, "sparse");
	OK(famfs_write(file, "x", 1, 9 * MIB));
	OK(famfs_file_close(file));
	put_file(a, "summed", 3 * MIB, 1);
	before = stat_of(a, "sparse");
	/* More names than the head has room for. */
	for (uint32_t i = 0; i < 8000; i++)
		OK(famfs_create(a, FAMFS_ROOT, text("%0100u", i), NULL, NULL));
	OK(famfs_add_device(a, device(1), DEVICE_SIZE, 0) ?: remove_device(a, device(0), 0));
	name_pool_by(1);
	b = open_host("b", 0);
	after = stat_of(b, "sparse");
	before.version = after.version;
	assert_memory_equal(&before, &after, sizeof(before));
	OK(famfs_read(open_file(b, "sparse", 0), bytes, PAGE, 9 * MIB - 1));
	assert_memory_equal(bytes, "\0x", 2);
	assert_int_equal(usage_of(b).files, 8002);
	OK(famfs_scrub(b, NULL, NULL, NULL, &verdict));
	assert_true(verdict.bytes >= 3 * MIB && !verdict.damaged);
	expect_clean();
}

TEST(a_device_is_removed_and_added_behind_a_sleeper)
{
	a = new_devices(2);
	b = open_host("b", FAMFS_OBSERVE | FAMFS_MANUAL);
	OK(remove_device(a, device(0), 0) ?: famfs_add_device(a, device(0), 0, 0));
	put_on(a, "new", MIB, 1U << 2);
	EXPECT_FILE(b, "new", MIB, MIB);
}

static void follow_growth_from_elsewhere(uint64_t size)
{
	struct famfs *fs;

	assert_return_code(chdir(devices_dir), errno);
	OK(famfs_open("0", &(struct famfs_options){ .host = "b" }, &fs));
	assert_return_code(chdir("/"), errno);
	OK(famfs_grow(open_host("c", 0), NULL, 2 * size));
	put_file(fs, "large", size, 1);
}

TEST(a_pool_grows_after_its_user_has_changed_directory)
{
	need_real_kernel(THREADS_AFTER_FORK);
	a = new_devices(1);
	expect_child_ok(start_child(follow_growth_from_elsewhere, DEVICE_SIZE));
}

/* As a crash in the command's last step leaves it. */
TEST(a_removal_that_is_run_again_finishes_the_roster)
{
	struct media_roster roster;

	a = new_devices(3);
	members_roster(a->volume.members, &roster);
	OK(remove_device(a, device(2), 0));
	OK(pool_zero(a->volume.pool, ROSTER_AT(1) + LINE, LINE));
	assert_int_equal(check_pool(0).damaged, 1);
	assert_int_equal(remove_device(a, "#2", 0), -ENXIO);
	expect_clean();

	OK(roster_write(a->volume.pool, &a->volume.super, device_start(1), &roster, 1,
			roster.members[1].token));
	assert_int_equal(remove_device(a, "#2", 0), -ENXIO);
	assert_int_equal(roster_epoch(a->volume.pool, device_start(1), 0),
			 roster_epoch(a->volume.pool, 0, 0));
}

static void *sync_in_thread(void *fs)
{
	return famfs_sync(fs) ? NULL : fs;
}

/* A checkpoint's writer catches up while it waits for its second turn. */
TEST(a_checkpoint_and_another_thread_meet_a_moved_hub)
{
	pthread_t other;
	void *result;

	a = new_devices(2);
	b = open_host("b", FAMFS_OBSERVE | FAMFS_MANUAL);
	OK(remove_device(a, device(0), 0));
	pthread_mutex_lock(&b->checkpointing);
	assert_int_equal(pthread_create(&other, NULL, sync_in_thread, b), 0);
	usleep(50000);
	alarm(10);
	FAILS(famfs_sync(b), EAGAIN, "");
	pthread_mutex_unlock(&b->checkpointing);
	pthread_join(other, &result);
	alarm(0);
	assert_non_null(result);
}

TEST(a_mapping_that_is_polled_follows_a_move)
{
	struct famfs_file *reader, *writer;
	void *address;

	a = new_devices(2);
	put_on(a, "flag", PAGE, 1U << 1);
	b = open_host("b", FAMFS_NOCTO);
	reader = open_file(b, "flag", 0);
	OK(famfs_map(reader, &address, &(uint64_t){ 0 }));
	FAILS(famfs_remove_device(a, device(1), 0, NULL, NULL, NULL), EAGAIN, "");
	assert_int_equal(devices_of(a, "flag"), 1);
	writer = open_file(a, "flag", FAMFS_WRITE);
	OK(famfs_write(writer, "news", 4, 0));
	OK(famfs_write_back(writer, 0, 4) ?: famfs_sync(b) ?: famfs_invalidate(reader, 0, 4));
	assert_memory_equal(address, "news", 4);
}

static void stop_with_the_lock(__attribute__((unused)) uint64_t unused)
{
	struct famfs_file *lock;

	OK(devices_lock(open_host("a", FAMFS_MANUAL), &lock));
	raise(SIGSTOP);
}

/* Its lines in the devices' heads would land after the next holder's. */
TEST(a_killed_holder_stays_seated_until_the_heads_are_written_back)
{
	struct rlimit usual;
	pid_t child;
	int reaped;

	a = new_devices(2);
	close_all(NULL);
	a = open_host("a", FAMFS_MANUAL);
	child = start_child(stop_with_the_lock, 0);
	await_stop(child);
	kill_child(child);
	getrlimit(RLIMIT_NOFILE, &usual);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, usual.rlim_max });
	reaped = hosts_reap(&a->hosts, fs_write_back_for, a);
	setrlimit(RLIMIT_NOFILE, &usual);
	assert_int_equal(reaped, -EMFILE);
	assert_int_equal(hosts_reap(&a->hosts, fs_write_back_for, a), 1);
}

static void take_ticket_and_stall(void)
{
	extent_array reach = { 0 };
	struct txn txn = { 0 };

	before_move = NULL;
	OK(txn_begin(b, &txn));
	OK(ticket_take(&b->ticket, &b->turn, &reach));
	txn_end(&txn);
	array_free(&reach);
	assert_true(ticket_is_taken(&b->ticket));
}

/* Or it would write where the new table does not say, in space that may be a file's by then. */
TEST(a_checkpoint_that_stalls_over_a_move_loses_its_ticket)
{
	a = new_devices(2);
	b = open_host("b", FAMFS_MANUAL);
	before_move = take_ticket_and_stall;
	FAILS(famfs_remove_device(a, device(0), 0, NULL, NULL, NULL), EAGAIN, "yet to follow");
	assert_null(before_move);
	assert_int_equal(pool_hub(b->volume.pool), 0);
	/* So that it does not count as given up for its silence. */
	memset(&b->ticket.mark, 0, sizeof(b->ticket.mark));
	assert_false(ticket_is_taken(&b->ticket));
}

static void set_checkpoint_lock(enum pool_lock lock)
{
	assert_true(
		pool_lock(b->volume.pool, POOL_PROCESS, lock_key_checkpoint(b->hosts.slot), lock));
}

static void begin_to_checkpoint(void)
{
	before_move = NULL;
	set_checkpoint_lock(POOL_EXCLUSIVE);
}

/* A host has one ticket, so the mover can't take it from a process of its own host. */
TEST(a_move_waits_for_a_checkpoint_on_its_own_host)
{
	a = new_devices(2);
	put_on(a, "kept", MIB, 1U << 0);
	b = open_host("a", 0);
	before_move = begin_to_checkpoint;
	FAILS(famfs_remove_device(a, device(0), 0, NULL, NULL, NULL), EAGAIN,
	      "writing a checkpoint");
	assert_int_equal(pool_hub(a->volume.pool), 0);
	set_checkpoint_lock(POOL_UNLOCKED);
	OK(remove_device(a, device(0), 0));
	name_pool_by(1);
	EXPECT_FILE(b, "kept", MIB, MIB);
	expect_clean();
}

RUN(CASE(a_move_waits_for_a_checkpoint_on_its_own_host),
    CASE(a_checkpoint_that_stalls_over_a_move_loses_its_ticket),
    CASE(a_killed_holder_stays_seated_until_the_heads_are_written_back),
    CASE(a_mapping_that_is_polled_follows_a_move),
    CASE(a_checkpoint_and_another_thread_meet_a_moved_hub),
    CASE(a_pool_grows_after_its_user_has_changed_directory),
    CASE(a_device_is_removed_and_added_behind_a_sleeper), CASE(a_striped_file_is_one_range),
    CASE(a_file_in_use_is_named_and_stays), CASE(a_move_keeps_all_but_the_place),
    CASE(a_removal_that_is_run_again_finishes_the_roster),
    CASE(the_first_device_is_replaced_under_load))
