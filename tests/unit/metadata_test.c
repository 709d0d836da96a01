/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The log's own space: growing where free space is scattered, and coming back. */
#include "fs/fs.h"
#include "support.h"

#define BATCH 256

static struct famfs_change changes[BATCH];
static char names[BATCH][FAMFS_NAME_MAX + 1];

/* Makes or removes the files numbered `first`, `first + step`... Returns how many it could. */
static uint64_t change_many(struct famfs *fs, uint32_t kind, int digits, uint64_t first,
			    uint64_t step, uint64_t count)
{
	uint64_t done = 0;

	for (bool all = true; all && done < count;) {
		const size_t batch = min_u64(BATCH, count - done);

		for (size_t i = 0; i < batch; i++) {
			snprintf(names[i], sizeof(names[i]), "%0*" PRIu64, digits,
				 first + (done + i) * step);
			changes[i] =
				(struct famfs_change){ kind, .dir = FAMFS_ROOT, .name = names[i] };
		}
		OK(famfs_commit(fs, changes, batch, FAMFS_EACH));
		for (size_t i = 0; i < batch; i++) {
			all &= !changes[i].result;
			done += !changes[i].result;
		}
	}
	return done;
}

/* Leaves `gaps` single pages free, and nothing else; "large" has all the rest. */
static void scatter(struct famfs *fs, uint64_t gaps)
{
	struct famfs_change large = { FAMFS_DRAFT, FAMFS_NO_ZERO };

	for (uint64_t i = 0; i < 2 * gaps; i++) {
		struct famfs_change page = { FAMFS_DRAFT, FAMFS_NO_ZERO, .size = PAGE };

		OK(famfs_commit(fs, &page, 1, 0));
		OK(famfs_publish(page.file, FAMFS_ROOT, text("%" PRIu64, i), 0));
		OK(famfs_file_close(page.file));
	}
	large.size = usage_of(fs).free;
	OK(famfs_commit(fs, &large, 1, 0));
	OK(famfs_publish(large.file, FAMFS_ROOT, "large", 0) ?: famfs_file_close(large.file));
	assert_int_equal(change_many(fs, FAMFS_UNLINK, 0, 0, 2, gaps), gaps);
}

TEST(names_can_fill_free_space_that_lies_in_single_pages)
{
	struct famfs *fs;

	new_pool(128 * MIB);
	scatter(fs = open_host("a", FAMFS_MANUAL), 6000);
	assert_true(usage_of(fs).free >= 6000 * PAGE);
	change_many(fs, FAMFS_CREATE, 250, 0, 1, UINT64_MAX);
	assert_in_range(usage_of(fs).free, 0, 16 * PAGE);
	assert_int_equal(usage_of(open_host("b", 0)).files, usage_of(fs).files);
	expect_clean();
}

TEST(a_log_that_is_out_of_extents_says_so_and_still_takes_longer_gaps)
{
	struct famfs *fs;
	uint64_t made;

	new_pool(160 * MIB);
	scatter(fs = open_host("a", FAMFS_MANUAL), 9000);
	made = change_many(fs, FAMFS_CREATE, 250, 0, 1, UINT64_MAX);
	FAILS(famfs_create(fs, FAMFS_ROOT, text("%0250d", -1), NULL, NULL), ENOSPC, "scattered");
	/* Each half of the space is in a root at some time. */
	for (uint64_t end = info_of(fs).generation + 3; info_of(fs).generation < end;)
		OK(famfs_setattr(fs, FAMFS_ROOT, NULL));
	OK(famfs_unlink(fs, FAMFS_ROOT, "large"));
	assert_int_equal(change_many(fs, FAMFS_CREATE, 250, made, 1, 10000), 10000);
	expect_clean();
}

TEST(the_space_of_removed_names_returns_with_no_later_change)
{
	const uint64_t count = scaled(10000, 1000000);
	struct famfs *fs, *lagging;

	new_pool(scaled(64, 2048) * MIB);
	assert_int_equal(
		change_many(fs = open_host("a", FAMFS_MANUAL), FAMFS_CREATE, 100, 0, 1, count),
		count);
	lagging = open_host("b", FAMFS_MANUAL | FAMFS_NOCTO);
	assert_int_equal(change_many(fs, FAMFS_UNLINK, 100, 0, 1, count), count);
	close_host(fs);
	assert_true(usage_of(open_host("c", FAMFS_OBSERVE)).used > count * 4 * 100);
	OK(famfs_poll(lagging));
	assert_int_equal(usage_of(lagging).used, 0);
	expect_clean();
}

RUN(CASE(names_can_fill_free_space_that_lies_in_single_pages),
    CASE(a_log_that_is_out_of_extents_says_so_and_still_takes_longer_gaps),
    CASE(the_space_of_removed_names_returns_with_no_later_change))
