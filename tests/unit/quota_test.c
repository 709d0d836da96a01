/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Quotas, and what they evict. */
#include <math.h>

#include "fs/fs.h"
#include "support.h"

static struct famfs *a, *b;
static __thread uint64_t lookups;

struct node *__real_catalog_find(const struct catalog *catalog, famfs_id id);

struct node *__wrap_catalog_find(const struct catalog *catalog, famfs_id id)
{
	lookups++;
	return __real_catalog_find(catalog, id);
}

static famfs_id make_tree(famfs_id parent, const char *name, uint64_t limit, uint32_t flags)
{
	famfs_id dir;

	OK(famfs_mkdir(a, parent, name, NULL, &dir));
	OK(famfs_set_quota(a, dir, limit, flags));
	return dir;
}

static famfs_id begin(uint64_t limit, uint32_t flags)
{
	new_pool(64 * MIB);
	a = open_host("a", 0);
	b = open_host("b", 0);
	return make_tree(FAMFS_ROOT, "q", limit, flags);
}

static uint64_t used(struct famfs *fs, famfs_id dir)
{
	struct famfs_quota quota;

	OK(famfs_quota(fs, dir, &quota));
	return quota.used;
}

static bool has(famfs_id dir, const char *name)
{
	return !famfs_lookup(a, dir, name, NULL);
}

static struct famfs_file *create_in(struct famfs *fs, famfs_id dir, const char *name)
{
	struct famfs_change change = { .kind = FAMFS_CREATE,
				       .flags = FAMFS_AND_OPEN | FAMFS_REPLACE,
				       .dir = dir,
				       .name = name };

	OK(famfs_commit(fs, &change, 1, 0));
	return change.file;
}

static int add_name(famfs_id id, famfs_id dir, const char *name)
{
	return famfs_commit(
		a, &(struct famfs_change){ FAMFS_LINK, .dir = dir, .name = name, .id = id }, 1, 0);
}

TEST(every_way_to_more_space_meets_the_limit)
{
	const famfs_id dir = begin(MIB, 0);
	struct famfs_change draft = { .kind = FAMFS_DRAFT, .dir = dir, .size = PAGE };
	struct famfs_file *file = create_in(b, dir, "f");
	const famfs_id outside = put_file(a, "outside", PAGE, 1);
	uint8_t *bytes = bytes_of(1, MIB);

	for (uint64_t at = 0; at < MIB; at += PAGE)
		OK(famfs_write(file, bytes + at, PAGE, FAMFS_APPEND));
	FAILS(famfs_write(file, "x", 1, FAMFS_APPEND), EDQUOT, "/q may hold 1048576 bytes");
	FAILS(famfs_allocate(file, FAMFS_KEEP_SIZE, MIB, PAGE), EDQUOT, "");
	OK(famfs_truncate(file, 3 * MIB));
	FAILS(famfs_write(file, "x", 1, 2 * MIB), EDQUOT, "");
	FAILS(famfs_commit(a, &draft, 1, 0), EDQUOT, "");
	FAILS(try_put_file(a, dir, "g", 1, 1), EDQUOT, "");
	FAILS(famfs_rename(a, FAMFS_ROOT, "outside", dir, "g", 0), EDQUOT, "");
	FAILS(add_name(outside, dir, "g"), EXDEV, "one quota");
	/* Nor is removing it a way round. */
	OK(famfs_unlink(a, dir, "f"));
	pass_checkpoints(a);
	assert_int_equal(used(open_host("c", 0), dir), MIB);
	FAILS(famfs_write(file, "x", 1, FAMFS_APPEND), EDQUOT, "");
	OK(famfs_file_close(file));
	OK(famfs_commit(a, &draft, 1, 0));
	assert_int_equal(used(b, dir), PAGE);
	OK(famfs_file_close(draft.file));
	assert_int_equal(used(b, dir), 0);
	FAILS(famfs_set_quota(a, outside, MIB, 0), ENOTDIR, "");
	FAILS(famfs_quota(a, outside, &(struct famfs_quota){ 0 }), ENODATA, "");
	free(bytes);
	expect_clean();
}

static uint64_t count_space(struct famfs *fs, famfs_id dir)
{
	struct famfs_entry *entries;
	uint64_t space = 0;
	size_t count;

	OK(famfs_list(fs, dir, &entries, &count));
	for (size_t i = 0; i < count; i++)
		space += S_ISDIR(entries[i].st.mode) ? count_space(fs, entries[i].st.id)
						     : entries[i].st.space;
	free(entries);
	return space;
}

static void expect_counted(struct famfs *fs)
{
	struct famfs_quota *quotas;
	size_t count;

	OK(famfs_quotas(fs, &quotas, &count));
	for (size_t i = 0; i < count; i++)
		assert_int_equal(quotas[i].used, count_space(fs, quotas[i].dir));
	free(quotas);
}

TEST(nested_quotas_stay_counted_through_moves)
{
	famfs_id dirs[12] = { FAMFS_ROOT, begin(MIB, 0) };
	uint32_t moves = 0;

	random_seed(1);
	for (uint64_t round = 0; round < scaled(3000, 100000); round++) {
		famfs_id *dir = &dirs[random_below(COUNT(dirs))];
		const famfs_id other = dirs[random_below(COUNT(dirs))] ?: FAMFS_ROOT;
		const char *name = text("%d", (int)random_below(3));
		const char *to = text("%d", (int)random_below(3));
		struct famfs_stat st;

		if (!*dir || famfs_stat(a, *dir, &st) || !st.nlink)
			famfs_mkdir(a, other, name, NULL, dir);
		else if (round % 4 == 0)
			try_put_file(a, *dir, name, random_below(5 * PAGE), round);
		else if (round % 4 == 1)
			moves += !famfs_rename(a, *dir, name, other, to,
					       random_below(2) ? FAMFS_EXCHANGE : 0);
		else if (round % 8 == 2)
			OK(famfs_set_quota(a, *dir, random_below(3) * 16 * PAGE,
					   random_below(2) ? FAMFS_QUOTA_EVICT : 0));
		else if (famfs_unlink(a, *dir, name) == -EISDIR)
			famfs_rmdir(a, *dir, name);
		expect_counted(b);
	}
	assert_true(moves > 50);
	pass_checkpoints(a);
	expect_counted(open_host("c", FAMFS_OBSERVE));
	expect_clean();
}

TEST(what_is_open_kept_or_read_stays)
{
	const famfs_id dir = begin(6 * MIB, FAMFS_QUOTA_EVICT), sub = make_tree(dir, "sub", 0, 0);
	struct famfs_file *held;
	uint64_t position;

	OK(try_put_file(a, dir, "open", MIB, 1));
	OK(try_put_file(a, dir, "kept", MIB, 2));
	OK(try_put_file(a, sub, "under", MIB, 3));
	OK(try_put_file(a, dir, "read", MIB, 4));
	OK(try_put_file(a, dir, "linked", MIB, 5));
	OK(add_name(stat_of(a, "q/linked").id, dir, "again"));
	held = open_file(b, "q/open", 0);
	OK(famfs_set_kept(b, stat_of(b, "q/kept").id, true));
	OK(famfs_set_kept(b, sub, true));
	for (uint32_t i = 0; i < 100; i++) {
		position = info_of(b).position;
		EXPECT_FILE(b, "q/read", MIB, 4);
		assert_int_equal(info_of(b).position, position);
		OK(try_put_file(a, dir, text("%u", i), MIB, i));
		assert_true(used(b, dir) <= 6 * MIB);
	}
	assert_true(has(dir, "open") && has(dir, "kept") && has(sub, "under") && has(dir, "98"));
	assert_false(has(dir, "linked") || has(dir, "again") || has(dir, "97"));
	/* Neither refusal costs a file. */
	FAILS(try_put_file(a, dir, "large", 6 * MIB + 1, 1), EDQUOT, "is larger");
	FAILS(try_put_file(a, dir, "large", 4 * MIB, 1), EDQUOT, "in use or kept");
	assert_int_equal(used(b, dir), 6 * MIB);
	OK(famfs_file_close(held));
	OK(famfs_set_quota(a, dir, 3 * MIB, FAMFS_QUOTA_EVICT));
	assert_true(has(dir, "open") && used(b, dir) == 3 * MIB);
	expect_clean();
}

TEST(a_tree_evicts_for_a_full_pool_and_for_a_quota_around_it)
{
	const famfs_id outer = begin(4 * MIB, 0);
	const famfs_id inner = make_tree(outer, "inner", FAMFS_POOL_MAX, FAMFS_QUOTA_EVICT);
	uint8_t *bytes = bytes_of(1, 3 * MIB);

	OK(try_put_file(a, outer, "other", MIB, 1));
	for (uint32_t i = 0; i < 60; i++) {
		struct famfs_file *file = create_in(b, inner, text("%u", i));

		if (i == 10)
			OK(famfs_set_quota(a, outer, 0, 0));
		for (uint64_t at = 0; at < 3 * MIB; at += MIB / 8)
			OK(famfs_write(file, bytes + at, MIB / 8, at));
		OK(famfs_file_close(file));
	}
	EXPECT_FILE(a, "q/other", MIB, 1);
	EXPECT_FILE(a, "q/inner/50", 3 * MIB, 1);
	FAILS(try_put_file(a, outer, "other", 4 * MIB, 1), ENOSPC, "");
	free(bytes);
}

TEST(a_batch_larger_than_the_quota_gets_all_of_it)
{
	const famfs_id dir = begin(4 * PAGE, FAMFS_QUOTA_EVICT);
	struct famfs_change drafts[6];

	OK(try_put_file(a, dir, "old", 4 * PAGE, 1));
	for (size_t i = 0; i < COUNT(drafts); i++)
		drafts[i] = (struct famfs_change){ .kind = FAMFS_DRAFT, .dir = dir, .size = PAGE };
	/* All or nothing, it can never fit, and so costs no file. */
	FAILS(famfs_commit(b, drafts, COUNT(drafts), 0), EDQUOT, "");
	assert_true(has(dir, "old"));
	OK(famfs_commit(b, drafts, COUNT(drafts), FAMFS_EACH));
	for (size_t i = 0; i < COUNT(drafts); i++)
		assert_int_equal(drafts[i].result, i < 4 ? 0 : -EDQUOT);
}

static void hold_and_stop(uint64_t dir)
{
	struct famfs *fs = open_host(text("c%d", getpid()), 0);
	struct famfs_change draft = { .kind = FAMFS_DRAFT, .dir = dir, .size = PAGE };

	OK(try_put_file(fs, dir, text("held%d", getpid()), PAGE, 1));
	open_file(fs, text("q/held%d", getpid()), 0);
	OK(famfs_commit(fs, &draft, 1, 0));
	raise(SIGSTOP);
}

/* Two hosts get and put by turns, beside one that is stopped and one that is killed. */
TEST(the_hit_rate_is_that_of_exact_lru)
{
	enum {
		KEYS = 4000,
		ROOM = 400
	};
	const famfs_id dir = begin((ROOM + 4) * PAGE, FAMFS_QUOTA_EVICT);
	const uint64_t requests = scaled(20000, 500000);
	uint64_t hits = 0, exact_hits = 0, stack[ROOM + 1] = { 0 };
	pid_t stopped, killed;

	need_real_kernel(THREADS_AFTER_FORK);
	stopped = start_child(hold_and_stop, dir);
	killed = start_child(hold_and_stop, dir);
	await_stop(stopped);
	await_stop(killed);
	kill_child(killed);
	random_seed(2);
	for (uint64_t i = 0; i < requests; i++) {
		/* Zipf, with an exponent of 1. */
		const uint64_t key = (uint64_t)pow(KEYS, (double)random_below(1000000) / 1e6);
		struct famfs *fs = random_below(2) ? a : b;
		const int found = path_holds(fs, text("q/%" PRIu64, key), PAGE, key);
		size_t depth = 0;

		if (found == -ENOENT)
			OK(try_put_file(fs, dir, text("%" PRIu64, key), PAGE, key));
		else
			assert_int_equal(found, 1);
		hits += found == 1;
		while (depth < ROOM && stack[depth] != key)
			depth++;
		exact_hits += depth < ROOM;
		memmove(stack + 1, stack, depth * sizeof(*stack));
		stack[0] = key;
	}
	kill_child(stopped);
	print_message("hit rate %.1f%%, and exact LRU's %.1f%%\n",
		      100.0 * (double)hits / (double)requests,
		      100.0 * (double)exact_hits / (double)requests);
	/* First in, first out would be four points behind. */
	assert_true(hits + requests / 100 >= exact_hits);
}

TEST(a_tree_that_fills_the_pool_evicts_for_new_names)
{
	static const uint8_t bytes[4 * PAGE];
	famfs_id dir;

	new_pool(32 * MIB);
	a = open_host("a", 0);
	dir = make_tree(FAMFS_ROOT, "q", FAMFS_POOL_MAX, FAMFS_QUOTA_EVICT);
	/* The files get smaller once the pool is full, so the log needs ever more space. */
	for (uint32_t i = 0; i < 9000; i++) {
		struct famfs_file *file = create_in(a, dir, text("%064u", i));

		OK(famfs_write(file, bytes, i < 2200 ? 4 * PAGE : PAGE, 0));
		OK(famfs_file_close(file));
	}
	assert_in_range(usage_of(a).free, 0, MIB);
	expect_clean();
}

TEST(setting_a_quota_evicts_only_for_its_own_limit)
{
	const famfs_id outer = begin(0, 0), inner = make_tree(outer, "inner", 0, 0);

	OK(try_put_file(a, outer, "large", 2 * MIB, 1));
	OK(try_put_file(a, inner, "small", PAGE, 2));
	OK(famfs_set_quota(a, outer, MIB, 0));
	OK(famfs_set_quota(a, inner, MIB, FAMFS_QUOTA_EVICT));
	OK(famfs_create(a, inner, "empty", NULL, NULL));
	assert_true(has(inner, "small"));
}

TEST(a_removed_file_passes_to_the_quota_around_one_that_ends)
{
	const famfs_id outer = begin(2 * MIB, 0), inner = make_tree(outer, "inner", MIB, 0);
	struct famfs_file *file = create_in(b, inner, "f");

	OK(famfs_allocate(file, 0, 0, MIB));
	OK(famfs_unlink(a, inner, "f"));
	OK(famfs_rmdir(a, outer, "inner"));
	assert_int_equal(used(a, outer), MIB);
	FAILS(famfs_allocate(file, 0, MIB, 2 * MIB), EDQUOT, "/q may hold");
	pass_checkpoints(a);
	assert_int_equal(used(open_host("c", 0), outer), MIB);
	OK(famfs_file_close(file));
	assert_int_equal(used(b, outer), 0);
	expect_clean();
}

TEST(a_draft_that_is_too_large_gets_no_room_in_the_pool)
{
	const famfs_id dir = begin(8 * MIB, FAMFS_QUOTA_EVICT);
	struct famfs_change drafts[] = { { .kind = FAMFS_DRAFT, .dir = dir, .size = PAGE },
					 { .kind = FAMFS_DRAFT, .dir = dir, .size = 32 * MIB } };

	put_file(a, "outside", 32 * MIB, 1);
	OK(try_put_file(a, dir, "old", MIB, 2));
	OK(famfs_commit(b, drafts, COUNT(drafts), FAMFS_EACH));
	assert_int_equal(drafts[0].result, 0);
	assert_int_equal(drafts[1].result, -EDQUOT);
	assert_true(has(dir, "old"));
}

static void fill(famfs_id dir, uint32_t mebibytes)
{
	for (uint32_t i = 0; i < mebibytes; i++)
		OK(try_put_file(a, dir, text("%u", i), MIB, i + 1));
}

TEST(nothing_is_evicted_for_what_another_quota_refuses)
{
	const famfs_id outer = begin(8 * MIB, FAMFS_QUOTA_EVICT);
	famfs_id inner;

	fill(outer, 4);
	inner = make_tree(outer, "inner", 4 * MIB, 0);
	fill(inner, 4);
	FAILS(try_put_file(a, inner, "x", 4 * MIB, 1), EDQUOT, "/q/inner may hold");
	assert_int_equal(used(a, outer), 8 * MIB);

	OK(famfs_set_quota(a, outer, 8 * MIB, 0));
	OK(famfs_set_quota(a, inner, 5 * MIB, FAMFS_QUOTA_EVICT));
	FAILS(try_put_file(a, inner, "x", 5 * MIB, 1), EDQUOT, "may hold");
	assert_int_equal(used(a, outer), 8 * MIB);
	OK(try_put_file(a, inner, "x", 4 * MIB, 1));
	assert_int_equal(used(a, outer), 8 * MIB);
}

TEST(trees_side_by_side_evict_under_a_full_quota)
{
	const famfs_id outer = begin(4 * MIB, 0),
		       left = make_tree(outer, "left", 2 * MIB, FAMFS_QUOTA_EVICT),
		       right = make_tree(outer, "right", 2 * MIB, FAMFS_QUOTA_EVICT);

	for (uint32_t flags = 0; flags <= FAMFS_EACH; flags += FAMFS_EACH) {
		struct famfs_change drafts[] = { { FAMFS_DRAFT, .dir = left, .size = 2 * MIB },
						 { FAMFS_DRAFT, .dir = right, .size = 2 * MIB } };

		fill(left, 2);
		fill(right, 2);
		OK(famfs_set_kept(a, left, flags == FAMFS_EACH));
		OK(famfs_commit(a, drafts, COUNT(drafts), flags));
		assert_int_equal(drafts[0].result, flags ? -EDQUOT : 0);
		assert_int_equal(drafts[1].result, 0);
		OK(famfs_file_close(drafts[0].file));
		OK(famfs_file_close(drafts[1].file));
	}
}

TEST(a_put_under_two_full_quotas_does_not_cost_the_whole_tree)
{
	const uint32_t files = 1000;
	const famfs_id outer = begin((2 * files + 1) * PAGE, FAMFS_QUOTA_EVICT),
		       inner = make_tree(outer, "inner", 2 * files * PAGE, FAMFS_QUOTA_EVICT);

	OK(try_put_file(a, outer, "oldest", PAGE, 1));
	lookups = 0;
	for (uint32_t i = 0; i < 2 * files; i++)
		OK(try_put_file(a, inner, text("%u", i), 2 * PAGE, i));
	assert_in_range(lookups / (2 * files), 1, files / 10);
	assert_true(has(outer, "oldest"));
	OK(try_put_file(a, outer, "newest", PAGE, 1));
	assert_false(has(outer, "oldest"));
}

TEST(a_move_that_is_refused_evicts_nothing)
{
	const famfs_id dir = begin(4 * MIB, FAMFS_QUOTA_EVICT), full = make_tree(dir, "full", 0, 0);
	struct famfs_change change = { .kind = FAMFS_DRAFT, .size = MIB };

	fill(full, 4);
	fill(make_tree(FAMFS_ROOT, "tree", 0, 0), 2);
	put_file(a, "file", MIB, 1);
	FAILS(famfs_rename(a, FAMFS_ROOT, "file", full, "3", FAMFS_NOREPLACE), EEXIST, "");
	FAILS(famfs_rename(a, FAMFS_ROOT, "file", dir, "full", 0), EISDIR, "");
	FAILS(famfs_rename(a, FAMFS_ROOT, "tree", dir, "full", 0), ENOTEMPTY, "");
	OK(famfs_commit(a, &change, 1, 0));
	change = (struct famfs_change){ FAMFS_PUBLISH, FAMFS_NOREPLACE, .dir = full, .name = "3",
					.file = change.file };
	FAILS(famfs_commit(a, &change, 1, 0), EEXIST, "");
	assert_int_equal(used(a, dir), 4 * MIB);
}

TEST(an_exchange_does_not_evict_its_partner)
{
	const famfs_id dir = begin(4 * MIB, FAMFS_QUOTA_EVICT);

	fill(dir, 4);
	put_file(a, "f", 2 * MIB, 9);
	put_file(a, "g", 2 * MIB, 9);
	OK(famfs_rename(a, FAMFS_ROOT, "f", dir, "0", FAMFS_EXCHANGE));
	EXPECT_FILE(a, "f", MIB, 1);
	assert_false(has(dir, "1"));
	OK(famfs_rename(a, dir, "2", FAMFS_ROOT, "g", FAMFS_EXCHANGE));
	EXPECT_FILE(a, "g", MIB, 3);
	assert_int_equal(used(a, dir), 4 * MIB);
}

TEST(a_directory_takes_no_file_away_from_its_other_names)
{
	const famfs_id dir = begin(MIB, 0), first = make_tree(dir, "first", 0, 0),
		       second = make_tree(dir, "second", 0, 0);

	fill(first, 1);
	OK(add_name(stat_of(a, "q/first/0").id, second, "link"));
	FAILS(famfs_rename(a, dir, "first", FAMFS_ROOT, "out", 0), EXDEV, "one quota");
	FAILS(famfs_rename(a, dir, "second", FAMFS_ROOT, "out", 0), EXDEV, "one quota");
	OK(famfs_rename(a, dir, "second", first, "second", 0));
	OK(famfs_rename(a, dir, "first", FAMFS_ROOT, "out", 0));
	assert_int_equal(used(b, dir), 0);
}

RUN(CASE(nothing_is_evicted_for_what_another_quota_refuses),
    CASE(a_put_under_two_full_quotas_does_not_cost_the_whole_tree),
    CASE(trees_side_by_side_evict_under_a_full_quota), CASE(a_move_that_is_refused_evicts_nothing),
    CASE(an_exchange_does_not_evict_its_partner),
    CASE(a_directory_takes_no_file_away_from_its_other_names),
    CASE(every_way_to_more_space_meets_the_limit), CASE(nested_quotas_stay_counted_through_moves),
    CASE(what_is_open_kept_or_read_stays),
    CASE(a_tree_evicts_for_a_full_pool_and_for_a_quota_around_it),
    CASE(a_batch_larger_than_the_quota_gets_all_of_it), CASE(the_hit_rate_is_that_of_exact_lru),
    CASE(a_tree_that_fills_the_pool_evicts_for_new_names),
    CASE(setting_a_quota_evicts_only_for_its_own_limit),
    CASE(a_removed_file_passes_to_the_quota_around_one_that_ends),
    CASE(a_draft_that_is_too_large_gets_no_room_in_the_pool))
