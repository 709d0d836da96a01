/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Names, transactions and watches. */
#include <poll.h>

#include "support.h"

static struct famfs *a, *b;

static void two_hosts(void)
{
	new_pool(64 * MIB);
	a = open_host("a", 0);
	b = open_host("b", 0);
}

static famfs_id make_dir(famfs_id dir, const char *name)
{
	famfs_id id;

	OK(famfs_mkdir(a, dir, name, NULL, &id));
	return id;
}

TEST(a_name_is_any_bytes_up_to_the_limit)
{
	const char *longest = text("%255s", "\n\xff");
	struct famfs_stat st;

	two_hosts();
	OK(famfs_create(a, FAMFS_ROOT, longest, NULL, NULL));
	OK(famfs_lookup(b, FAMFS_ROOT, longest, &st));
	FAILS(famfs_create(b, FAMFS_ROOT, longest, NULL, NULL), EEXIST, "");
	FAILS(famfs_create(a, FAMFS_ROOT, text("%256s", ""), NULL, NULL), ENAMETOOLONG, "255");
	FAILS(famfs_create(a, FAMFS_ROOT, "x/y", NULL, NULL), EINVAL, "");
	FAILS(famfs_create(a, FAMFS_ROOT, "..", NULL, NULL), EEXIST, "");
	FAILS(famfs_create(a, st.id, "x", NULL, NULL), ENOTDIR, "");
	assert_int_equal(usage_of(b).files, 1);
}

TEST(paths_resolve_as_the_kernels_do)
{
	struct famfs_change links[] = {
		{ .kind = FAMFS_MKDIR, .dir = FAMFS_ROOT, .name = "d" },
		{ .kind = FAMFS_SYMLINK,
		  .dir = FAMFS_RESULT_OF(0),
		  .name = "up",
		  .target = "../f" },
		{ .kind = FAMFS_SYMLINK, .dir = FAMFS_RESULT_OF(0), .name = "top", .target = "/d" },
		{ .kind = FAMFS_SYMLINK, .dir = FAMFS_ROOT, .name = "loop", .target = "loop" },
	};
	char target[FAMFS_TARGET_MAX + 1], *path;
	struct famfs_stat st;

	two_hosts();
	put_file(a, "f", 10, 1);
	OK(famfs_commit(a, links, COUNT(links), 0));
	EXPECT_FILE(b, "//d/./top//up", 10, 1);
	EXPECT_FILE(b, "../d/top/../f", 10, 1);
	assert_int_equal(stat_of(b, "d/top/").id, links[0].id);
	assert_int_equal(stat_of(b, "d/top").id, links[2].id);
	FAILS(famfs_resolve(b, "f/", 0, &st), ENOTDIR, "");
	FAILS(famfs_resolve(b, "loop", 0, &st), ELOOP, "");
	assert_int_equal(famfs_readlink(b, links[1].id, target), 4);
	assert_string_equal(target, "../f");
	OK(famfs_path(b, links[1].id, &path));
	assert_string_equal(path, "/d/up");
	free(path);
}

TEST(renames_keep_the_tree_a_tree)
{
	famfs_id x, y;

	two_hosts();
	x = make_dir(FAMFS_ROOT, "x");
	y = make_dir(FAMFS_ROOT, "y");
	put_file(a, "f", 10, 1);
	OK(famfs_rename(a, FAMFS_ROOT, "x", y, "x", 0));
	FAILS(famfs_rename(b, FAMFS_ROOT, "y", x, "y", 0), EINVAL, "into itself");
	FAILS(famfs_rename(b, FAMFS_ROOT, "y", y, "x", FAMFS_EXCHANGE), EINVAL, "into itself");
	FAILS(famfs_rename(b, y, "x", FAMFS_ROOT, "y", 0), ENOTEMPTY, "");
	FAILS(famfs_rename(b, FAMFS_ROOT, "f", y, "x", 0), EISDIR, "");
	FAILS(famfs_rename(b, y, "x", FAMFS_ROOT, "f", 0), ENOTDIR, "");
	FAILS(famfs_rename(b, y, "x", FAMFS_ROOT, "f", FAMFS_NOREPLACE), EEXIST, "");
	FAILS(famfs_rmdir(b, FAMFS_ROOT, "y"), ENOTEMPTY, "");
	OK(famfs_rename(b, y, "x", FAMFS_ROOT, "f", FAMFS_EXCHANGE));
	EXPECT_FILE(a, "y/x", 10, 1);
	assert_int_equal(stat_of(a, "f").id, x);
	assert_int_equal(stat_of(a, "/").nlink, 4);
}

TEST(a_transaction_is_all_or_nothing_unless_each_is_asked_for)
{
	struct famfs_change changes[] = {
		{ .kind = FAMFS_UNLINK, .dir = FAMFS_ROOT, .name = "f" },
		{ .kind = FAMFS_MKDIR, .dir = FAMFS_ROOT, .name = "d" },
		{ .kind = FAMFS_RMDIR, .dir = FAMFS_ROOT, .name = "absent" },
		{ .kind = FAMFS_CREATE, .dir = FAMFS_RESULT_OF(1), .name = "g" },
	};
	struct famfs_file *file;
	struct famfs_stat st;
	uint64_t position;

	two_hosts();
	put_file(a, "f", 5000, 1);
	file = open_file(a, "f", 0);
	position = info_of(a).position;
	FAILS(famfs_commit(a, changes, COUNT(changes), 0), ENOENT, "");
	assert_int_equal(info_of(b).position, position);
	FAILS(famfs_resolve(a, "d", 0, &st), ENOENT, "");
	EXPECT_FILE(a, "f", 5000, 1);
	OK(famfs_commit(a, changes, COUNT(changes), FAMFS_EACH));
	assert_int_equal(changes[2].result, -ENOENT);
	assert_int_equal(stat_of(b, "d/g").id, changes[3].id);
	FAILS(famfs_resolve(b, "f", 0, &st), ENOENT, "");
	assert_int_equal(file_holds(file, 5000, 1), 1);
}

TEST(a_transaction_may_be_larger_than_the_log)
{
	static struct famfs_change changes[30000];
	static char names[COUNT(changes)][8];
	struct famfs_entry *entries;
	uint64_t empty;
	size_t count;

	two_hosts();
	empty = usage_of(a).used;
	for (size_t i = 0; i < COUNT(changes); i++) {
		snprintf(names[i], sizeof(names[i]), "%zu", i);
		changes[i] = (struct famfs_change){ .kind = FAMFS_CREATE,
						    .dir = FAMFS_ROOT,
						    .name = names[i] };
	}
	assert_true(info_of(a).log_size < COUNT(changes) * LINE);
	OK(famfs_commit(a, changes, COUNT(changes), 0));
	OK(famfs_sync(b) ?: famfs_list(b, FAMFS_ROOT, &entries, &count));
	assert_int_equal(count, COUNT(changes));
	free(entries);
	assert_true(usage_of(b).metadata > 0);
	expect_clean();

	/* The metadata's space goes back too. */
	for (size_t i = 0; i < COUNT(changes); i++)
		changes[i].kind = FAMFS_UNLINK;
	OK(famfs_commit(b, changes, COUNT(changes), 0));
	close_host(a);
	/* A shrink that met the other host's is put off for a second. */
	for (uint32_t tries = 0; tries < 300 && usage_of(b).used != empty; tries++) {
		usleep(10000);
		OK(famfs_setattr(b, FAMFS_ROOT, NULL));
	}
	assert_int_equal(usage_of(b).used, empty);
	expect_clean();
}

static int note_event(void *context, const struct famfs_event *event)
{
	fprintf(context, "%c%s%s ", " +-~"[event->kind],
		event -> kind == FAMFS_CHANGED ? "" : event->name, event->own ? "!" : "");
	return 0;
}

static void expect_events(struct famfs_watch *watch, bool all, const char *wanted)
{
	char seen[200] = "";
	FILE *out = fmemopen(seen, sizeof(seen), "w");

	OK((all ? famfs_watch_all : famfs_watch_drain)(watch, note_event, out));
	fclose(out);
	assert_string_equal(seen, wanted);
}

TEST(a_watch_wakes_and_tells_what_changed)
{
	struct famfs_watch *watch;
	struct pollfd ready = { .events = POLLIN };
	famfs_id dir;

	two_hosts();
	OK(famfs_watch_open(b, 0, &watch));
	ready.fd = famfs_watch_fd(watch);
	assert_int_equal(poll(&ready, 1, 0), 0);
	dir = make_dir(FAMFS_ROOT, "d");
	assert_int_equal(poll(&ready, 1, 60000), 1);
	expect_events(watch, false, "+d ");
	assert_int_equal(poll(&ready, 1, 0), 0);
	OK(famfs_create(a, FAMFS_ROOT, "f", NULL, NULL));
	OK(famfs_rename(b, FAMFS_ROOT, "f", dir, "g", 0));
	OK(famfs_setattr(a, dir, &(struct famfs_attr){ FAMFS_SET_MODE, .mode = 0700 })
		   ?: famfs_sync(b));
	expect_events(watch, false, "+f -f! +g! ~ ");
	expect_events(watch, true, "~ +d +g ");
}

TEST(a_reader_left_behind_is_told_the_difference)
{
	struct famfs_watch *watch;
	uint64_t generation;

	new_pool(32 * MIB);
	a = open_host("a", 0);
	put_file(a, "kept", 10, 1);
	put_file(a, "gone", 10, 2);
	b = open_host("b", FAMFS_MANUAL);
	OK(famfs_watch_open(b, 0, &watch) ?: famfs_unlink(a, FAMFS_ROOT, "gone"));
	put_file(a, "new", 10, 3);
	for (generation = info_of(a).generation; info_of(a).generation < generation + 3;)
		OK(famfs_create(a, FAMFS_ROOT, "x", NULL, NULL)
			   ?: famfs_unlink(a, FAMFS_ROOT, "x"));
	OK(famfs_sync(b));
	expect_events(watch, false, "-gone ~ +new ");
}

struct steps {
	uint64_t cursor;
	uint32_t left;
	uint8_t seen[300];
};

static int count_entry(void *context, const struct famfs_entry *entry, uint64_t next)
{
	struct steps *steps = context;

	assert_true(next > steps->cursor);
	steps->cursor = next;
	if (entry->name[0] == 's')
		steps->seen[strtoul(entry->name + 1, NULL, 10)]++;
	return !--steps->left;
}

TEST(a_listing_in_steps_gives_each_name_that_stays_once)
{
	struct steps steps = { .left = 20 };
	struct famfs *a;

	new_pool(64 * MIB);
	a = open_host("a", 0);
	for (uint32_t i = 0; i < COUNT(steps.seen); i++)
		OK(famfs_create(a, FAMFS_ROOT, text("s%u", i), NULL, NULL));
	/* The directory's table grows and shrinks under the cursor. */
	for (uint32_t step = 0;
	     OK(famfs_list_from(a, FAMFS_ROOT, steps.cursor, count_entry, &steps)); step++) {
		for (uint32_t i = 0; step < 6 && i < 5000; i++)
			OK(step % 2 ? famfs_unlink(a, FAMFS_ROOT, text("other%u", i))
				    : famfs_create(a, FAMFS_ROOT, text("other%u", i), NULL, NULL));
		steps.left = 20;
	}
	for (uint32_t i = 0; i < COUNT(steps.seen); i++)
		assert_int_equal(steps.seen[i], 1);
}

TEST(no_change_gives_a_name_that_is_reserved_for_drafts)
{
	const char *name = "\001famfs-draft\001x";
	struct famfs_file *draft;
	struct famfs *a;

	new_pool(64 * MIB);
	a = open_host("a", 0);
	put_file(a, "f", 10, 1);
	OK(famfs_draft(a, 0, NULL, &draft));
	FAILS(famfs_create(a, FAMFS_ROOT, name, NULL, NULL), EINVAL, "reserved");
	FAILS(famfs_mkdir(a, FAMFS_ROOT, name, NULL, NULL), EINVAL, "reserved");
	FAILS(famfs_rename(a, FAMFS_ROOT, "f", FAMFS_ROOT, name, 0), EINVAL, "reserved");
	FAILS(famfs_publish(draft, FAMFS_ROOT, name, 0), EINVAL, "reserved");
}

RUN(CASE(no_change_gives_a_name_that_is_reserved_for_drafts),
    CASE(a_listing_in_steps_gives_each_name_that_stays_once),
    CASE(a_name_is_any_bytes_up_to_the_limit), CASE(paths_resolve_as_the_kernels_do),
    CASE(renames_keep_the_tree_a_tree),
    CASE(a_transaction_is_all_or_nothing_unless_each_is_asked_for),
    CASE(a_transaction_may_be_larger_than_the_log), CASE(a_watch_wakes_and_tells_what_changed),
    CASE(a_reader_left_behind_is_told_the_difference))
