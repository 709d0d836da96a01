/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Threads that share commits, when each commit times out. */
#include "fs/change.h"
#include "support.h"

#define THREADS 4
#define TRIES 8

static struct famfs *a;
static _Atomic uint32_t commits, attempts, timeouts, overworked;
static __thread uint32_t own_commits;

int __wrap_commit_changes(struct famfs *fs, struct famfs_change *changes, size_t count,
			  uint32_t flags, struct famfs_receipt *const *receipts)
{
	(void)fs, (void)changes, (void)flags, (void)receipts;
	commits++;
	own_commits++;
	attempts += count;
	usleep(20000);
	return refuse(ETIMEDOUT);
}

static void *keep_trying(void *unused)
{
	for (uint32_t i = 0; i < TRIES; i++) {
		own_commits = 0;
		timeouts += famfs_mkdir(a, FAMFS_ROOT, "d", NULL, NULL) == -ETIMEDOUT;
		overworked += own_commits > 1;
	}
	return unused;
}

TEST(a_leader_that_has_timed_out_waits_for_nobody_else)
{
	pthread_t threads[THREADS];

	new_pool(32 * MIB);
	a = open_host("a", FAMFS_MANUAL);
	for (uint32_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, keep_trying, NULL), 0);
	for (uint32_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(timeouts, THREADS * TRIES);
	assert_int_equal(attempts, THREADS * TRIES);
	assert_int_equal(overworked, 0);
	/* Those who queued have waited together. */
	assert_true(commits < attempts);
}

RUN(CASE(a_leader_that_has_timed_out_waits_for_nobody_else))
