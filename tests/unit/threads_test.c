/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Many threads on one handle, beside another host's. This also runs under ThreadSanitizer. */
#include <pthread.h>

#include "support.h"

#define THREADS 6
#define ROUNDS 150
#define RECORD 24

static struct famfs *hosts[2];
static uint32_t wins;

static void run_threads(void *(*run)(void *))
{
	static uint32_t numbers[THREADS];
	pthread_t threads[THREADS];

	/* cmocka can't jump out of another thread. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	for (uint32_t i = 0; i < THREADS; i++) {
		numbers[i] = i;
		assert_int_equal(pthread_create(&threads[i], NULL, run, &numbers[i]), 0);
	}
	for (uint32_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	expect_clean();
}

static void two_hosts(void)
{
	new_pool(128 * MIB);
	hosts[0] = open_host("a", 0);
	hosts[1] = open_host("b", 0);
}

static void *race_for_names(void *number)
{
	for (uint32_t i = 0; i < 10 * ROUNDS; i++) {
		famfs_id id = 0;
		const int err = famfs_create(hosts[*(uint32_t *)number % 2], FAMFS_ROOT,
					     text("%u", i), NULL, &id);

		assert_true(err ? err == -EEXIST : id == stat_of(hosts[0], text("%u", i)).id);
		/* In a commit that threads share, each has its own result and its own words. */
		FAILS(famfs_create(hosts[*(uint32_t *)number % 2], FAMFS_ROOT, text("%0256u", i),
				   NULL, NULL),
		      ENAMETOOLONG, "255");
		__atomic_fetch_add(&wins, !err, __ATOMIC_RELAXED);
	}
	return NULL;
}

TEST(exactly_one_creation_wins)
{
	two_hosts();
	run_threads(race_for_names);
	assert_int_equal(wins, 10 * ROUNDS);
}

static void *count_under_lock(void *number)
{
	struct famfs_file *file = open_file(hosts[*(uint32_t *)number % 2], "counter", FAMFS_WRITE);

	for (uint32_t i = 0; i < ROUNDS; i++) {
		uint32_t count = 0;

		OK(famfs_lock(file, FAMFS_LOCK_EXCLUSIVE));
		OK(famfs_read(file, &count, sizeof(count), 0));
		count++;
		OK(famfs_write(file, &count, sizeof(count), 0));
		OK(famfs_lock(file, FAMFS_UNLOCK));
	}
	OK(famfs_file_close(file));
	return NULL;
}

TEST(a_lock_hands_the_file_over)
{
	uint32_t count;

	two_hosts();
	OK(famfs_file_close(create_file(hosts[0], "counter")));
	run_threads(count_under_lock);
	OK(famfs_read(open_file(hosts[1], "counter", 0), &count, sizeof(count), 0));
	assert_int_equal(count, THREADS * ROUNDS);
}

static struct famfs_file *common, *rival;

static void *wait_for_common_lock(void *number)
{
	if (*(uint32_t *)number) {
		OK(famfs_lock(common, FAMFS_LOCK_SHARED));
	} else {
		usleep(100000);
		OK(famfs_lock(rival, FAMFS_UNLOCK));
	}
	return NULL;
}

static void *lock_and_unlock(void *number)
{
	for (uint32_t i = 0; i < ROUNDS; i++) {
		OK(famfs_lock(common,
			      *(uint32_t *)number % 2 ? FAMFS_LOCK_SHARED : FAMFS_LOCK_EXCLUSIVE));
		OK(famfs_lock(common, FAMFS_UNLOCK));
	}
	return NULL;
}

TEST(threads_that_share_an_open_file_share_its_lock)
{
	two_hosts();
	common = create_file(hosts[0], "f");
	rival = open_file(hosts[1], "f", 0);
	OK(famfs_lock(rival, FAMFS_LOCK_EXCLUSIVE));
	run_threads(wait_for_common_lock);
	FAILS(famfs_lock(rival, FAMFS_LOCK_EXCLUSIVE | FAMFS_LOCK_TRY), EAGAIN, "");
	OK(famfs_lock(common, FAMFS_UNLOCK));
	OK(famfs_lock(rival, FAMFS_LOCK_EXCLUSIVE | FAMFS_LOCK_TRY));
	OK(famfs_lock(rival, FAMFS_UNLOCK));
	run_threads(lock_and_unlock);
	OK(famfs_lock(rival, FAMFS_LOCK_EXCLUSIVE | FAMFS_LOCK_TRY));
}

static void *append(void *number)
{
	uint8_t record[RECORD];

	memset(record, 1 + (int)*(uint32_t *)number, RECORD);
	for (uint32_t i = 0; i < ROUNDS; i++) {
		struct famfs_file *file = open_file(hosts[0], "list", FAMFS_WRITE);

		for (uint32_t j = 0; j < 10; j++)
			OK(famfs_write(file, record, RECORD, FAMFS_APPEND));
		OK(i % 4 ? 0 : famfs_fsync(file));
		OK(famfs_file_close(file));
	}
	return NULL;
}

TEST(appends_neither_overlap_nor_get_lost)
{
	uint32_t counts[1 + THREADS] = { 0 };
	struct famfs_file *file;
	uint8_t record[RECORD];

	two_hosts();
	OK(famfs_file_close(create_file(hosts[0], "list")));
	run_threads(append);
	file = open_file(hosts[1], "list", 0);
	for (uint64_t at = 0; OK(famfs_read(file, record, RECORD, at)); at += RECORD) {
		assert_memory_equal(record, record + 1, RECORD - 1);
		assert_in_range(record[0], 1, THREADS);
		counts[record[0]]++;
	}
	for (uint32_t i = 1; i <= THREADS; i++)
		assert_int_equal(counts[i], 10 * ROUNDS);
}

static int ignore_event(void *context, const struct famfs_event *event)
{
	(void)context;
	return !event->id;
}

/* A file's size is its seed, so whichever version is found can be checked. */
static void read_whatever_is_there(struct famfs *fs, const char *name)
{
	struct famfs_file *file;
	struct famfs_stat st;
	uint64_t length;
	void *address;
	int err = famfs_lookup(fs, FAMFS_ROOT, name, &st) ?: famfs_file_open(fs, st.id, 0, &file);

	assert_true(!err || err == -ENOENT || err == -ESTALE);
	if (err)
		return;
	OK(famfs_map(file, &address, &length));
	assert_int_equal(length, st.size);
	assert_int_equal(OK(file_holds(file, st.size, st.size)), 1);
	OK(famfs_file_close(file) ?: famfs_unmap(fs, address));
}

static void *do_everything(void *number)
{
	struct famfs *fs = hosts[*(uint32_t *)number % 2];
	struct famfs_watch *watch;

	random_seed(*(uint32_t *)number);
	OK(famfs_watch_open(fs, 0, &watch));
	for (uint32_t i = 0; i < 3 * ROUNDS; i++) {
		const uint64_t size = random_below(i % 200 ? 50000 : 10 * MIB);
		struct famfs_verdict verdict = { 0 };
		struct famfs_entry *entries;
		size_t count;

		OK(try_put_file(fs, FAMFS_ROOT, text("%u", i % 4), size, size));
		read_whatever_is_there(fs, text("%" PRIu64, random_below(4)));
		OK(famfs_list(fs, FAMFS_ROOT, &entries, &count));
		assert_in_range(count, 1, 4);
		free(entries);
		OK(famfs_watch_drain(watch, ignore_event, NULL));
		OK(i % 50 ? 0 : famfs_scrub(fs, NULL, NULL, NULL, &verdict));
		assert_int_equal(verdict.damaged, 0);
		assert_in_range(usage_of(fs).files, 1, 4);
	}
	famfs_watch_close(watch);
	return NULL;
}

TEST(readers_get_whole_files_while_others_replace_them)
{
	two_hosts();
	run_threads(do_everything);
}

RUN(CASE(exactly_one_creation_wins), CASE(a_lock_hands_the_file_over),
    CASE(threads_that_share_an_open_file_share_its_lock),
    CASE(appends_neither_overlap_nor_get_lost),
    CASE(readers_get_whole_files_while_others_replace_them))
