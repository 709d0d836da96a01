/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Cached files, through the library. */
#include <fcntl.h>
#include <pthread.h>

#include "support.h"

#define SIZE (9 * MIB + 100)

static struct famfs *a, *b;
static char origin_path[] = "/tmp/famfs-origin-XXXXXX";
static int origin_fd = -1;

static void remove_origin(void)
{
	unlink(origin_path);
}

/* Each seed has an mtime of its own, however coarse the clock. */
static void write_sized_origin(uint64_t seed, uint64_t size)
{
	const struct timespec times[2] = { { 0, UTIME_OMIT }, { (time_t)seed, 0 } };
	uint8_t *bytes = bytes_of(seed, size);

	if (origin_fd < 0) {
		origin_fd = mkstemp(origin_path);
		atexit(remove_origin);
	}
	assert_int_equal(pwrite(origin_fd, bytes, size, 0), size);
	assert_return_code(ftruncate(origin_fd, (off_t)size), errno);
	assert_return_code(futimens(origin_fd, times), errno);
	free(bytes);
}

static void write_origin(uint64_t seed)
{
	write_sized_origin(seed, SIZE);
}

static void add(const char *name)
{
	struct famfs_origin origin;
	struct famfs_change change = { .kind = FAMFS_CACHE,
				       .flags = FAMFS_REPLACE,
				       .dir = FAMFS_ROOT,
				       .name = name,
				       .origin = &origin };

	OK(famfs_origin_describe(origin_path, geteuid(), getegid(), &origin, &change.attr));
	OK(famfs_commit(a, &change, 1, 0));
}

static void begin(void)
{
	new_pool(32 * MIB);
	a = open_host("a", 0);
	b = open_host("b", 0);
	write_origin(1);
	add("f");
}

static uint64_t present(const char *path)
{
	uint64_t bytes;

	OK(famfs_cache_status(a, stat_of(a, path).id, NULL, &bytes));
	return bytes;
}

TEST(presence_is_by_the_page_and_survives_a_checkpoint)
{
	uint8_t *bytes = bytes_of(1, SIZE), byte;
	struct famfs_file *file;

	begin();
	file = open_file(b, "f", 0);
	for (uint64_t i = 0; i < 100; i++) {
		assert_int_equal(famfs_read(file, &byte, 1, i * 7 * PAGE + i), 1);
		assert_int_equal(byte, bytes[i * 7 * PAGE + i]);
	}
	while (info_of(a).generation == 1)
		OK(famfs_setattr(a, FAMFS_ROOT, NULL));
	a = open_host("a", 0);
	assert_int_equal(present("f"), 100 * PAGE);
	assert_true(stat_of(a, "f").flags & FAMFS_STAT_PARTIAL);
	OK(famfs_cache_fill(file, NULL));
	assert_int_equal(stat_of(a, "f").flags, FAMFS_STAT_CACHED | FAMFS_STAT_SUMMED);
	write_origin(2);
	EXPECT_FILE(a, "f", SIZE, 1);
	FAILS(famfs_file_open(a, stat_of(a, "f").id, FAMFS_WRITE, &file), EPERM, "read-only");
	free(bytes);
}

TEST(a_changed_origin_is_never_mixed_in)
{
	struct famfs_file *file;
	uint64_t word, again;

	begin();
	file = open_file(b, "f", 0);
	OK(famfs_read(file, &word, sizeof(word), 0));
	write_origin(2);
	FAILS(file_holds(file, SIZE, 1), ESTALE, "changed");
	add("f");
	EXPECT_FILE(b, "f", SIZE, 2);
	OK(famfs_read(file, &again, sizeof(again), 0));
	assert_int_equal(again, word);
}

TEST(a_full_pool_drops_the_oldest_that_nobody_holds)
{
	struct famfs_file *held;

	begin();
	add("old");
	add("new");
	assert_int_equal(file_holds(held = open_file(b, "f", 0), SIZE, 1), 1);
	EXPECT_FILE(a, "old", SIZE, 1);
	EXPECT_FILE(a, "new", SIZE, 1);
	put_file(a, "ordinary", 8 * MIB, 5);
	assert_true(present("f") == SIZE && present("old") == 0 && present("new") == SIZE);
	FAILS(try_put_file(a, FAMFS_ROOT, "too large", 15 * MIB, 6), ENOSPC, "");
	assert_int_equal(present("new"), SIZE);
	EXPECT_FILE(b, "old", SIZE, 1);
	EXPECT_FILE(b, "ordinary", 8 * MIB, 5);
	OK(famfs_cache_drop(a, famfs_file_id(held)));
	assert_int_equal(present("f"), 0);
	assert_int_equal(file_holds(held, SIZE, 1), 1);
	expect_clean();
}

static void *fill_in_thread(void *file)
{
	return (void *)(intptr_t)famfs_cache_fill(file,
						  &(struct famfs_fill_options){ .threads = 4 });
}

/* Each filler finds that the file lacks space, before the first of them gets it. */
TEST(fillers_that_wait_for_room_together_drop_no_more_than_one_would)
{
	struct famfs *lagging;
	struct famfs_file *files[2];
	pthread_t threads[2];
	void *result;

	begin();
	for (uint32_t i = 0; i < 3; i++) {
		add(text("old%u", i));
		EXPECT_FILE(a, text("old%u", i), SIZE, 1);
	}
	files[0] = open_file(a, "f", 0);
	files[1] = open_file(b, "f", 0);
	lagging = open_host("lagging", FAMFS_MANUAL);
	for (uint32_t i = 0; i < 2; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, fill_in_thread, files[i]), 0);
	while (present("old0"))
		usleep(1000);
	usleep(20000);
	close_host(lagging);
	for (uint32_t i = 0; i < 2; i++)
		assert_true(!pthread_join(threads[i], &result) && !result);
	assert_int_equal(present("f") + present("old1") + present("old2"), 3 * SIZE);
}

#define HUGE (40 * MIB + 100)

static void *read_in_thread(void *file)
{
	return (void *)(intptr_t)file_holds(file, HUGE, 3);
}

TEST(a_file_larger_than_the_pool_can_be_read_by_all_at_once)
{
	uint8_t *bytes = bytes_of(3, HUGE), *got = malloc(HUGE);
	struct famfs_file *files[3];
	pthread_t threads[3];
	uint64_t length;
	void *mapped, *result;

	begin();
	OK(famfs_map(open_file(b, "f", 0), &mapped, &length));
	write_sized_origin(3, HUGE);
	add("one");
	add("two");
	files[0] = open_file(a, "one", 0);
	files[1] = open_file(b, "one", 0);
	files[2] = open_file(b, "two", 0);
	assert_int_equal(OK(famfs_read(files[0], got, HUGE, 0)), HUGE);
	assert_true(!memcmp(got, bytes, HUGE));
	FAILS(famfs_cache_fill(files[0], NULL), ENOSPC, "");
	FAILS(famfs_cache_fetch(files[0], 0, HUGE), ENOSPC, "");

	OK(famfs_unlink(a, FAMFS_ROOT, "two"));
	for (uint32_t i = 0; i < 3; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, read_in_thread, files[i]), 0);
	for (uint32_t i = 0; i < 3; i++) {
		assert_int_equal(pthread_join(threads[i], &result), 0);
		assert_int_equal((intptr_t)result, 1);
	}
	free(bytes);
	bytes = bytes_of(1, SIZE);
	assert_true(present("f") == SIZE && !memcmp(mapped, bytes, SIZE));
	expect_clean();
	free(bytes);
	free(got);
}

TEST(one_chunk_of_room_is_enough_for_readers_of_any_file)
{
	const uint64_t size = 3072 * MIB; /* so that its space comes two chunks at a time */
	struct famfs_file *files[2];
	uint64_t word;

	new_pool(64 * MIB);
	a = open_host("a", 0);
	write_origin(1);
	assert_return_code(ftruncate(origin_fd, (off_t)size), errno);
	for (uint64_t at = PAGE; at < size; at += 301 * MIB)
		assert_int_equal(pwrite(origin_fd, &at, sizeof(at), (off_t)at), sizeof(at));
	add("f");
	put_file(a, "ordinary", usage_of(a).free - 3 * MIB, 5);
	files[0] = open_file(a, "f", 0);
	files[1] = open_file(open_host("b", 0), "f", 0);
	for (uint64_t at = PAGE, i = 0; at < size; at += 301 * MIB, i++) {
		OK(famfs_read(files[i % 2], &word, sizeof(word), at));
		assert_int_equal(word, at);
	}
	expect_clean();
}

/* The other user's own directory becomes a way into this process's descriptors. */
TEST(another_users_origin_is_opened_with_their_rights_alone)
{
	char top[] = "/tmp/famfs-origin-XXXXXX";
	struct famfs_origin origin;
	struct famfs_change change = {
		.kind = FAMFS_CACHE, .dir = FAMFS_ROOT, .name = "g", .origin = &origin
	};

	begin();
	assert_true(famfs_origin_describe(origin_path, geteuid() + 1, 1, &origin, NULL) < 0);
	assert_return_code(fchmod(origin_fd, 0644), errno);
	assert_non_null(mkdtemp(top));
	assert_return_code(chmod(top, 0755) ?: symlink("/proc/self/root", text("%s/link", top)),
			   errno);
	OK(famfs_origin_describe(origin_path, geteuid(), getegid(), &origin, NULL));
	snprintf(origin.path, sizeof(origin.path), "%s/link%s", top, origin_path);
	origin.uid = geteuid() + 1;
	OK(famfs_commit(a, &change, 1, 0));
	assert_true(path_holds(a, "g", SIZE, 1) < 0);
	assert_return_code(unlink(text("%s/link", top)) ?: rmdir(top), errno);
}

#define NOBODY 65534
#define TEAM 777

/* Every user is in the team. */
int __wrap_getgrouplist(const char *user, gid_t group, gid_t *groups, int *count)
{
	(void)user;
	groups[0] = group;
	groups[1] = TEAM;
	return *count = 2;
}

TEST(groups_that_the_asker_may_have_dropped_let_no_file_in)
{
	struct famfs_origin origin;
	struct famfs_change change = { FAMFS_CACHE, .dir = FAMFS_ROOT, .name = "g",
				       .origin = &origin };

	if (geteuid())
		skip();
	need_real_kernel("openat2");
	begin();
	assert_return_code(fchown(origin_fd, 0, TEAM) ?: fchmod(origin_fd, 0640), errno);
	FAILS(famfs_origin_describe(origin_path, NOBODY, NOBODY, &origin, NULL), EACCES, "origin");
	OK(famfs_origin_describe(origin_path, NOBODY, TEAM, &origin, NULL));
	/* As that user adds it with access to the pool, and so with their real groups. */
	origin.gid = NOBODY;
	OK(famfs_commit(a, &change, 1, 0));
	EXPECT_FILE(b, "g", SIZE, 1);
}

TEST(the_limit_on_a_cached_size_is_named)
{
	struct famfs_origin huge = { .path = "/huge", .size = FAMFS_CACHED_MAX * (32 * MIB) + 1 };
	struct famfs_change change = { FAMFS_CACHE, .dir = FAMFS_ROOT, .name = "f",
				       .origin = &huge };
	struct famfs *fs;

	new_pool(32 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	FAILS(famfs_commit(fs, &change, 1, 0), EFBIG, "64 times");
	huge.size--;
	OK(famfs_commit(fs, &change, 1, 0));
	expect_clean();
}

static _Atomic time_t seconds_behind;

int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);

/* As if the time of day were set forward just after each reading. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
	const int result = __real_clock_gettime(clock, now);

	now->tv_sec -= clock == CLOCK_REALTIME ? seconds_behind : 0;
	return result;
}

TEST(a_step_of_the_time_of_day_fails_no_fetch)
{
	seconds_behind = 3600;
	begin();
	EXPECT_FILE(b, "f", SIZE, 1);
	seconds_behind = 0;
}

RUN(CASE(a_step_of_the_time_of_day_fails_no_fetch),
    CASE(groups_that_the_asker_may_have_dropped_let_no_file_in),
    CASE(fillers_that_wait_for_room_together_drop_no_more_than_one_would),
    CASE(a_file_larger_than_the_pool_can_be_read_by_all_at_once),
    CASE(one_chunk_of_room_is_enough_for_readers_of_any_file),
    CASE(the_limit_on_a_cached_size_is_named),
    CASE(another_users_origin_is_opened_with_their_rights_alone),
    CASE(presence_is_by_the_page_and_survives_a_checkpoint),
    CASE(a_changed_origin_is_never_mixed_in), CASE(a_full_pool_drops_the_oldest_that_nobody_holds))
