/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* With both copies of a frame gone, each file is kept, or set aside and named. */
#include "devices.h"

static struct famfs *a;
static uint64_t doomed;

static void doom_next_commit(void)
{
	doomed = info_of(a).position;
}

static void lose_doomed(void)
{
	close_host(a);
	lose_frame(doomed);
}

static void note_loss(void *said, const struct famfs_finding *finding)
{
	if (finding->kind == FAMFS_LOST)
		note_path(said, finding);
}

static void salvage_names(const char *paths)
{
	struct famfs_verdict verdict;
	char named[400] = "";

	OK(famfs_check(pool, &(struct famfs_options){ .host = "a" }, FAMFS_REPAIR, note_loss, named,
		       &verdict));
	assert_true(verdict.lost);
	assert_string_equal(named, paths);
	a = open_host("a", FAMFS_MANUAL);
}

static void one_host(void)
{
	new_pool(32 * MIB);
	a = open_host("a", FAMFS_MANUAL);
}

static famfs_id new_directory(const char *name)
{
	famfs_id id;

	OK(famfs_mkdir(a, FAMFS_ROOT, name, NULL, &id));
	return id;
}

TEST(a_checksum_vouches_for_a_file_or_against_it)
{
	struct famfs_extent *extents;
	size_t count;

	one_host();
	put_file(a, "whole", 5000, 1);
	OK(famfs_extents(a, put_file(a, "hit", 5000, 2), &extents, &count));
	flip_bits(extents[0].offset, 1);
	free(extents);
	doom_next_commit();
	new_directory("lost");
	lose_doomed();
	salvage_names("/hit ");
	EXPECT_FILE(a, "whole", 5000, 1);
	FAILS(path_holds(a, "hit", 5000, 2), ENOENT, "");
	assert_int_equal(stat_of(a, "lost+found/damaged/hit").size, 5000);
	expect_clean();
}

TEST(only_a_file_from_before_the_gap_is_in_doubt)
{
	famfs_id before, after;

	one_host();
	OK(famfs_create(a, new_directory("d"), "before", NULL, &before));
	doom_next_commit();
	new_directory("lost");
	OK(famfs_create(a, FAMFS_ROOT, "after", NULL, &after));
	lose_doomed();
	salvage_names("/d/before ");
	assert_int_equal(stat_of(a, "lost+found/unverified/d/before").id, before);
	assert_int_equal(stat_of(a, "after").id, after);
	expect_clean();
}

TEST(a_directory_whose_record_is_lost_keeps_its_files)
{
	famfs_id dir;

	one_host();
	doom_next_commit();
	dir = new_directory("d");
	OK(try_put_file(a, dir, "f", 5000, 1));
	lose_doomed();
	salvage_names(text("/lost+found/#%" PRIu64 " ", dir));
	EXPECT_FILE(a, text("lost+found/#%" PRIu64 "/f", dir), 5000, 1);
	expect_clean();
}

TEST(a_directory_whose_name_went_to_another_is_displaced)
{
	one_host();
	OK(try_put_file(a, new_directory("d"), "f", 5000, 1));
	doom_next_commit();
	OK(famfs_rename(a, FAMFS_ROOT, "d", FAMFS_ROOT, "e", 0));
	put_file(a, "d", 7000, 2);
	lose_doomed();
	salvage_names("/d ");
	EXPECT_FILE(a, "d", 7000, 2);
	EXPECT_FILE(a, "lost+found/displaced/d/f", 5000, 1);
	expect_clean();
}

TEST(no_space_is_free_until_the_unclaimed_is_removed)
{
	struct famfs_entry *entries;
	famfs_id found;
	size_t count;

	one_host();
	doom_next_commit();
	new_directory("lost");
	lose_doomed();
	salvage_names("");
	FAILS(try_put_file(a, FAMFS_ROOT, "new", MIB, 1), ENOSPC, "");
	OK(famfs_list(a, found = stat_of(a, "lost+found").id, &entries, &count));
	assert_int_equal(count, 1);
	assert_memory_equal(entries[0].name, "unclaimed.", 10);
	OK(famfs_unlink(a, found, entries[0].name));
	free(entries);
	put_file(a, "new", MIB, 1);
	expect_clean();
}

/* Its checksum can't be read, which is not to say that it fails. */
TEST(a_file_on_a_missing_device_is_unverified)
{
	a = new_devices(3);
	put_on(a, "here", MIB, 1U << 0);
	put_on(a, "away", MIB, 1U << 2);
	doom_next_commit();
	new_directory("lost");
	lose_doomed();
	hide(2);
	salvage_names("/away ");
	close_host(a);
	bring_back(2);
	a = open_host("a", 0);
	EXPECT_FILE(a, "here", MIB, MIB);
	EXPECT_FILE(a, "lost+found/unverified/away", MIB, MIB);
	expect_clean();
}

RUN(CASE(a_checksum_vouches_for_a_file_or_against_it),
    CASE(only_a_file_from_before_the_gap_is_in_doubt),
    CASE(a_directory_whose_record_is_lost_keeps_its_files),
    CASE(a_directory_whose_name_went_to_another_is_displaced),
    CASE(no_space_is_free_until_the_unclaimed_is_removed),
    CASE(a_file_on_a_missing_device_is_unverified))
