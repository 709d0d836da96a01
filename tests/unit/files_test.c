/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Contents: drafts, growth, mappings and locks. */
#include "support.h"

static struct famfs *a, *b;

static void two_hosts_on_used_memory(void)
{
	used_pool(32 * MIB);
	a = open_host("a", 0);
	b = open_host("b", 0);
}

static uint8_t *map(struct famfs_file *file, uint64_t size)
{
	uint64_t length;
	void *address;

	OK(famfs_map(file, &address, &length));
	assert_int_equal(length, size);
	return address;
}

static void expect_mapped(const uint8_t *address, uint64_t size, uint64_t seed)
{
	uint8_t *bytes = bytes_of(seed, size);

	assert_true(!memcmp(address, bytes, size));
	free(bytes);
}

/* Takes all free space, with files of `size`, and returns how many. */
static uint32_t fill_pool(struct famfs *fs, uint64_t size)
{
	uint32_t count = 0;
	int err;

	while (!(err = try_put_file(fs, FAMFS_ROOT, text("fill%u", count), size, 99)))
		count++;
	assert_int_equal(err, -ENOSPC);
	return count;
}

TEST(a_draft_is_zeros_and_has_no_name_until_published)
{
	static const uint8_t zeros[2 * PAGE];
	struct famfs_file *draft;
	struct famfs_stat st;

	two_hosts_on_used_memory();
	OK(famfs_draft(a, 5 * MIB, NULL, &draft));
	assert_int_equal(usage_of(b).pinned, 5 * MIB);
	OK(famfs_file_close(draft));
	assert_int_equal(usage_of(b).used, 0);

	OK(famfs_draft(a, 5000, NULL, &draft));
	FAILS(famfs_resolve(b, "f", 0, &st), ENOENT, "");
	OK(famfs_publish(draft, FAMFS_ROOT, "f", 0));
	FAILS(famfs_publish(draft, FAMFS_ROOT, "g", 0), EINVAL, "not a draft");
	assert_memory_equal(map(open_file(b, "f", 0), 5000), zeros, 2 * PAGE);
	put_file(a, "tail", 1, 1);
	assert_memory_equal(map(open_file(b, "tail", 0), 1) + 1, zeros, PAGE - 1);
	FAILS(famfs_draft(a, 33 * MIB, NULL, &draft), ENOSPC, "larger than the pool");
}

static int source;

static void cut_source(void *context, uint64_t bytes)
{
	(void)bytes;
	assert_return_code(ftruncate(source, *(off_t *)context), errno);
}

/* Runs first: cmocka takes SIGBUS back from the library after each case. */
TEST(a_source_that_shrinks_is_an_error_and_no_crash)
{
	const uint64_t size = 20 * MIB + 100;
	off_t cuts[] = { (off_t)size, (off_t)size - 1, 9 * MIB };
	uint8_t *bytes = bytes_of(1, size);
	struct famfs_verdict verdict;
	struct famfs_file *draft;

	two_hosts_on_used_memory();
	source = memfd_create("source", 0);
	OK(famfs_draft(a, size, NULL, &draft));
	for (size_t i = COUNT(cuts); i--;) {
		const struct famfs_fill_options options = { 1, .progress = cut_source,
							    .context = &cuts[i] };

		assert_int_equal(pwrite(source, bytes, size, 0), size);
		FAILS(famfs_fill_from(draft, source, &options), i ? ENODATA : 0, "shorter");
	}
	OK(famfs_publish(draft, FAMFS_ROOT, "f", 0));
	EXPECT_FILE(b, "f", size, 1);
	OK(famfs_scrub(b, NULL, NULL, NULL, &verdict));
	assert_true(verdict.bytes == size && !verdict.damaged);
	close(source);
	free(bytes);
}

TEST(writes_and_truncations_agree_with_a_buffer)
{
	static uint8_t model[3 * MIB], found[sizeof(model) + 1];
	struct famfs_file *files[2];
	uint64_t size = 0;

	two_hosts_on_used_memory();
	files[0] = create_file(a, "f");
	files[1] = open_file(b, "f", FAMFS_WRITE);
	for (uint32_t round = 0; round < 300; round++) {
		struct famfs_file *file = files[random_below(2)];
		const uint64_t at = random_below(random_below(2) ? 20000 : 2 * MIB);
		const uint64_t length = 1 + random_below(random_below(2) ? 100 : MIB);
		uint8_t *bytes = bytes_of(round, length);

		OK(famfs_lock(file, FAMFS_LOCK_EXCLUSIVE));
		assert_int_equal(famfs_read(file, found, sizeof(found), 0), size);
		assert_true(!memcmp(found, model, size));
		if (random_below(3)) {
			assert_int_equal(OK(famfs_write(file, bytes, length, at)), length);
			memcpy(model + at, bytes, length);
			size = max_u64(size, at + length);
		} else {
			OK(famfs_truncate(file, size = at));
			memset(model + size, 0, sizeof(model) - size);
		}
		OK(famfs_lock(file, FAMFS_UNLOCK));
		free(bytes);
	}
	expect_clean();
}

TEST(a_file_that_grew_ends_up_in_huge_pages_with_no_excess)
{
	const uint64_t size = 9 * MIB + 1000;
	uint8_t *bytes = bytes_of(1, size);
	struct famfs_extent *extents;
	struct famfs_file *file;
	uint64_t at = 0;
	size_t count;

	two_hosts_on_used_memory();
	file = create_file(a, "f");
	for (uint64_t done = 0; done < size; done += 3000)
		OK(famfs_write(file, bytes + done, min_u64(3000, size - done), FAMFS_APPEND));
	assert_int_equal(stat_of(b, "f").size, 0);
	close_host(b);
	OK(famfs_file_close(file));
	EXPECT_FILE(open_host("b", 0), "f", size, 1);
	assert_int_equal(stat_of(a, "f").space, round_up(size, PAGE));
	OK(famfs_extents(a, stat_of(a, "f").id, &extents, &count));
	for (size_t i = 0; at < 8 * MIB; at += extents[i++].length)
		assert_true(at % CHUNK == 0 && extents[i].offset % CHUNK == 0);
	free(extents);
	free(bytes);
}

TEST(scattered_space_maps_as_one_range)
{
	struct famfs_extent *extents;
	uint32_t files;
	size_t count;

	two_hosts_on_used_memory();
	files = fill_pool(a, 60 * KIB);
	for (uint32_t i = 0; i < files; i += 2)
		OK(famfs_unlink(b, FAMFS_ROOT, text("fill%u", i)));
	OK(famfs_extents(a, put_file(a, "f", 10 * MIB, 1), &extents, &count));
	assert_true(count > 100);
	expect_mapped(map(open_file(b, "f", 0), 10 * MIB), 10 * MIB, 1);
	free(extents);
}

TEST(a_mapping_outlives_removal_and_truncation_and_pins_only_itself)
{
	struct famfs_file *removed, *cut;
	uint8_t *first, *second;
	struct famfs_pin *pins;
	size_t count;

	two_hosts_on_used_memory();
	put_file(a, "removed", 4 * MIB, 1);
	put_file(a, "cut", 4 * MIB, 2);
	put_file(a, "other", 8 * MIB, 3);
	first = map(removed = open_file(b, "removed", 0), 4 * MIB);
	second = map(cut = open_file(b, "cut", 0), 4 * MIB);
	OK(famfs_file_close(removed) ?: famfs_file_close(cut));
	OK(famfs_unlink(a, FAMFS_ROOT, "removed") ?: famfs_unlink(a, FAMFS_ROOT, "other"));
	OK(famfs_truncate(open_file(a, "cut", FAMFS_WRITE), 0));
	assert_int_equal(fill_pool(a, MIB), usage_of(a).size / MIB - 8);
	expect_mapped(first, 4 * MIB, 1);
	expect_mapped(second, 4 * MIB, 2);
	OK(famfs_pins(a, &pins, &count));
	assert_int_equal(count, 2);
	assert_string_equal(pins[0].host, "b");
	assert_string_equal(pins[0].name, "removed");
	free(pins);
	OK(famfs_unmap(b, first) ?: famfs_unmap(b, second));
	put_file(a, "again", 8 * MIB, 4);
}

TEST(stores_through_a_mapping_are_published_and_drop_the_checksums)
{
	uint8_t *memory, byte;

	two_hosts_on_used_memory();
	put_file(a, "f", 3 * MIB, 1);
	assert_true(stat_of(b, "f").flags & FAMFS_STAT_SUMMED);
	memory = map(open_file(a, "f", FAMFS_WRITE), 3 * MIB);
	assert_false(stat_of(b, "f").flags & FAMFS_STAT_SUMMED);
	memory[CHUNK] = 42;
	OK(famfs_unmap(a, memory));
	assert_int_equal(stat_of(b, "f").version, 1);
	OK(famfs_read(open_file(b, "f", 0), &byte, 1, CHUNK));
	assert_int_equal(byte, 42);
	FAILS(famfs_write(open_file(b, "f", 0), &byte, 1, 0), EBADF, "not open for writing");
}

TEST(locks_exclude_as_flock_does)
{
	const uint32_t shared = FAMFS_LOCK_SHARED | FAMFS_LOCK_TRY,
		       exclusive = FAMFS_LOCK_EXCLUSIVE | FAMFS_LOCK_TRY;
	struct famfs_file *here, *beside, *there;

	two_hosts_on_used_memory();
	here = create_file(a, "f");
	beside = open_file(a, "f", 0);
	there = open_file(b, "f", 0);
	OK(famfs_lock(here, exclusive));
	FAILS(famfs_lock(beside, shared), EAGAIN, "");
	FAILS(famfs_lock(there, shared), EAGAIN, "");
	OK(famfs_lock(here, shared) ?: famfs_lock(there, shared));
	FAILS(famfs_lock(beside, exclusive), EAGAIN, "");
	OK(famfs_file_close(here) ?: famfs_lock(there, exclusive));
}

TEST(an_observer_gets_right_bytes_or_an_error)
{
	struct famfs_file *file;
	struct famfs *observer;

	two_hosts_on_used_memory();
	put_file(a, "f", 20 * MIB, 1);
	observer = open_host("c", FAMFS_OBSERVE | FAMFS_MANUAL);
	file = open_file(observer, "f", 0);
	assert_int_equal(file_holds(file, 20 * MIB, 1), 1);
	FAILS(famfs_unlink(observer, FAMFS_ROOT, "f"), EROFS, "write access");
	OK(famfs_unlink(a, FAMFS_ROOT, "f"));
	put_file(a, "g", 20 * MIB, 2);
	FAILS(file_holds(file, 20 * MIB, 1), ESTALE, "removed");
}

static const uint8_t *inherited;

static void use_after_fork(uint64_t size)
{
	FAILS(famfs_mkdir(a, FAMFS_ROOT, "d", NULL, NULL), ECHILD, "open it again");
	expect_mapped(inherited, size, 1);
	put_file(open_host("a", FAMFS_MANUAL), "child", 10, 2);
}

TEST(a_child_keeps_mappings_and_must_open_again)
{
	new_pool(32 * MIB);
	a = open_host("a", FAMFS_MANUAL);
	put_file(a, "f", MIB, 1);
	inherited = map(open_file(a, "f", 0), MIB);
	expect_child_ok(start_child(use_after_fork, MIB));
	EXPECT_FILE(a, "child", 10, 2);
}

TEST(a_full_pool_refuses_the_write_and_can_be_emptied)
{
	struct famfs_file *file;
	uint32_t names = 0, files;
	int err;

	two_hosts_on_used_memory();
	file = create_file(a, "f");
	files = fill_pool(a, 100 * KIB);
	FAILS(famfs_allocate(file, 0, 0, MIB), ENOSPC, "");
	OK(famfs_file_close(file));
	while (!(err = famfs_create(b, FAMFS_ROOT, text("%200u", names), NULL, NULL)))
		names++;
	assert_int_equal(err, -ENOSPC);
	while (files--)
		OK(famfs_unlink(b, FAMFS_ROOT, text("fill%u", files)));
	while (names--)
		OK(famfs_unlink(a, FAMFS_ROOT, text("%200u", names)));
	put_file(a, "f", usage_of(a).size, 1);
	expect_clean();
}

TEST(the_space_of_removed_names_is_there_for_the_very_next_file)
{
	const uint32_t names = 5000;
	uint64_t size;

	new_pool(32 * MIB);
	a = open_host("a", FAMFS_MANUAL);
	b = open_host("b", FAMFS_MANUAL);
	size = usage_of(a).size;
	for (uint32_t i = 0; i < names; i++)
		OK(famfs_create(a, FAMFS_ROOT, text("%200u", i), NULL, NULL));
	assert_true(usage_of(a).metadata > 0);
	OK(famfs_sync(b));
	for (uint32_t i = 0; i < names; i++)
		OK(famfs_unlink(a, FAMFS_ROOT, text("%200u", i)));
	OK(famfs_sync(b));
	put_file(a, "f", size, 1);
}

TEST(a_file_may_be_as_large_as_the_largest_pool)
{
	struct famfs_change draft = { .kind = FAMFS_DRAFT, .flags = FAMFS_NO_ZERO };
	struct famfs_file *file;
	char word[4];

#if defined(__SANITIZE_ADDRESS__) || defined(__aarch64__)
	/* A sanitizer or an emulator leaves less address space. */
	new_pool(64 * KIB * MIB);
#else
	new_pool(FAMFS_POOL_MAX);
#endif
	a = open_host("a", 0);
	draft.size = usage_of(a).free / 1000 * 999;
	OK(famfs_commit(a, &draft, 1, 0));
	OK(famfs_write(draft.file, "end", 4, draft.size - 4));
	OK(famfs_publish(draft.file, FAMFS_ROOT, "f", 0));
	close_host(a);
	file = open_file(open_host("b", 0), "f", 0);
	assert_int_equal(famfs_read(file, word, 4, draft.size - 4), 4);
	assert_string_equal(word, "end");
}

TEST(what_a_mapping_stored_past_the_end_never_becomes_contents)
{
	struct famfs_file *file;
	struct famfs *a;
	uint64_t length;
	char *bytes;

	new_pool(64 * MIB);
	a = open_host("a", 0);
	file = create_file(a, "f");
	OK(famfs_write(file, "1", 1, 0));
	OK(famfs_map(file, (void **)&bytes, &length));
	bytes[100] = 'x';
	OK(famfs_write(file, "2", 1, 200));
	assert_int_equal(bytes[100], 0);
	bytes[300] = 'x';
	OK(famfs_truncate(file, 400));
	assert_int_equal(bytes[300], 0);
}

TEST(a_lock_moves_a_mapping_to_where_the_file_is_now)
{
	struct famfs_file *reader, *writer;
	struct famfs *a, *b;
	uint64_t length;
	char *bytes;

	new_pool(64 * MIB);
	a = open_host("a", 0);
	b = open_host("b", 0);
	put_file(a, "f", 3 * PAGE, 1);
	reader = open_file(b, "f", 0);
	OK(famfs_map(reader, (void **)&bytes, &length));
	writer = open_file(a, "f", FAMFS_WRITE);
	OK(famfs_truncate(writer, 0));
	OK(famfs_write(writer, "new", 4, PAGE));
	OK(famfs_file_close(writer));
	OK(famfs_lock(reader, FAMFS_LOCK_SHARED));
	assert_string_equal(bytes + PAGE, "new");
	assert_int_equal(bytes[0], 0);
}

TEST(a_mapping_does_not_pin_the_room_that_appends_give_back)
{
	struct famfs *a;
	uint64_t length;
	void *bytes;

	new_pool(64 * MIB);
	a = open_host("a", 0);
	put_file(a, "log", MIB, 1);
	OK(famfs_map(open_file(a, "log", 0), &bytes, &length));
	for (uint32_t i = 0; i < 100; i++) {
		struct famfs_file *file = open_file(a, "log", FAMFS_WRITE);

		OK(famfs_write(file, bytes, PAGE, FAMFS_APPEND));
		OK(famfs_file_close(file));
	}
	put_file(a, "large", 48 * MIB, 2);
}

RUN(CASE(a_source_that_shrinks_is_an_error_and_no_crash),
    CASE(what_a_mapping_stored_past_the_end_never_becomes_contents),
    CASE(a_lock_moves_a_mapping_to_where_the_file_is_now),
    CASE(a_mapping_does_not_pin_the_room_that_appends_give_back),
    CASE(a_draft_is_zeros_and_has_no_name_until_published),
    CASE(writes_and_truncations_agree_with_a_buffer),
    CASE(a_file_that_grew_ends_up_in_huge_pages_with_no_excess),
    CASE(scattered_space_maps_as_one_range),
    CASE(a_mapping_outlives_removal_and_truncation_and_pins_only_itself),
    CASE(stores_through_a_mapping_are_published_and_drop_the_checksums),
    CASE(locks_exclude_as_flock_does), CASE(an_observer_gets_right_bytes_or_an_error),
    CASE(a_child_keeps_mappings_and_must_open_again),
    CASE(a_full_pool_refuses_the_write_and_can_be_emptied),
    CASE(the_space_of_removed_names_is_there_for_the_very_next_file),
    CASE(a_file_may_be_as_large_as_the_largest_pool))
