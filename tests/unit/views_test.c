/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What a store of values needs: views, fills from parts, interruption, and many lookups at once. */
#include <fcntl.h>

#include "pool/pool.h"
#include "support.h"

static struct famfs *a, *b;
static uint64_t invalidated;

void __real_pool_invalidate(struct pool *pool, uint64_t offset, uint64_t length);
void __wrap_pool_invalidate(struct pool *memory, uint64_t offset, uint64_t length)
{
	/* Only file data comes in such lengths. */
	if (length >= MIB)
		__atomic_fetch_add(&invalidated, length, __ATOMIC_RELAXED);
	__real_pool_invalidate(memory, offset, length);
}

static void two_hosts(void)
{
	used_pool(64 * MIB);
	a = open_host("a", 0);
	b = open_host("b", 0);
}

static const uint8_t *view(const char *path, uint64_t offset, uint64_t length, uint64_t expected)
{
	struct famfs_file *file = open_file(b, path, 0);
	const void *address;

	assert_int_equal(OK(famfs_view(file, offset, length, NULL, &address)), expected);
	OK(famfs_file_close(file));
	return address;
}

TEST(views_show_their_range_and_outlast_the_file)
{
	const uint64_t size = 20 * MIB + 5;
	uint8_t *bytes = bytes_of(1, size);
	const uint8_t *first, *second, *tail;
	struct famfs_file *file;

	two_hosts();
	put_file(a, "f", size, 1);
	first = view("f", 0, UINT64_MAX, size);
	second = view("f", 0, 10, 10);
	tail = view("f", 3 * MIB + 7, UINT64_MAX, size - 3 * MIB - 7);
	assert_true(first == second && tail == first + 3 * MIB + 7);
	assert_null(view("f", size, 1, 0));
	assert_null(view("f", UINT64_MAX, UINT64_MAX, 0));
	OK(famfs_unmap(b, second));
	OK(famfs_unmap(b, tail));

	file = open_file(a, "f", FAMFS_WRITE);
	OK(famfs_truncate(file, 0));
	OK(famfs_file_close(file));
	OK(famfs_unlink(a, FAMFS_ROOT, "f"));
	for (int i = 0; i < 4; i++) {
		OK(famfs_sync(b));
		put_file(a, "other", 14 * MIB, 2);
	}
	assert_true(!memcmp(first, bytes, size));
	OK(famfs_unmap(b, first));
	FAILS(famfs_unmap(b, first), EINVAL, "address");
	put_file(a, "large", 36 * MIB, 3);
	free(bytes);
}

TEST(a_file_in_pieces_is_one_range)
{
	struct famfs_file *file;
	const uint8_t *bytes;

	two_hosts();
	file = create_file(a, "f");
	OK(famfs_write(file, "one", 3, 5000));
	OK(famfs_write(file, "two", 3, 4 * MIB));
	OK(famfs_file_close(file));
	bytes = view("f", 5000, UINT64_MAX, 4 * MIB + 3 - 5000);
	assert_memory_equal(bytes, "one", 3);
	assert_true(is_zero(bytes + 3, 4 * MIB - 5003));
	assert_memory_equal(bytes + 4 * MIB - 5000, "two", 3);
	OK(famfs_unmap(b, bytes));
}

static uint64_t cost_of_view(uint64_t size)
{
	__atomic_store_n(&invalidated, 0, __ATOMIC_RELAXED);
	OK(famfs_unmap(b, view("f", 0, size, size)));
	return __atomic_load_n(&invalidated, __ATOMIC_RELAXED);
}

TEST(each_version_is_invalidated_once)
{
	struct famfs_file *file;

	two_hosts();
	put_file(a, "f", 20 * MIB, 1);
	assert_int_equal(cost_of_view(1), 2 * MIB);
	assert_int_equal(cost_of_view(20 * MIB), 18 * MIB);
	assert_int_equal(cost_of_view(20 * MIB), 0);
	file = open_file(a, "f", FAMFS_WRITE);
	OK(famfs_write(file, "x", 1, 0));
	OK(famfs_write(file, "yz", 2, 8 * MIB - 1));
	OK(famfs_file_close(file));
	/* Only where it differs. */
	assert_int_equal(cost_of_view(20 * MIB), 6 * MIB);
	put_file(a, "f", 20 * MIB, 2);
	assert_int_equal(cost_of_view(20 * MIB), 20 * MIB);
}

static bool child_has(const uint8_t *address)
{
	const pid_t child = fork();
	int status;

	if (!child)
		_exit(!msync((void *)address, PAGE, MS_ASYNC));
	assert_int_equal(waitpid(child, &status, 0), child);
	return WEXITSTATUS(status);
}

TEST(a_child_inherits_the_mapping_only_with_a_view_and_none_can_write)
{
	const int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
	const uint8_t *bytes;

	two_hosts();
	put_file(a, "f", PAGE, 1);
	bytes = view("f", 0, PAGE, PAGE);
	assert_true(read(zeros, (void *)bytes, 1) < 0 && errno == EFAULT);
	assert_true(child_has(bytes));
	OK(famfs_unmap(b, bytes));
	assert_false(child_has(bytes));
	close(zeros);
}

TEST(parts_fill_a_draft_wherever_they_end)
{
	const uint64_t cuts[] = { 0, 0, 1, 100, 64 * KIB, 64 * KIB, 9 * MIB + 1, 11 * MIB + 3 };
	const uint64_t size = cuts[COUNT(cuts) - 1];
	struct famfs_part parts[COUNT(cuts)] = { 0 };
	uint8_t *bytes = bytes_of(1, size);
	struct famfs_verdict verdict;
	struct famfs_file *draft;

	two_hosts();
	/* Each in memory of its own, so that reading past one shows. */
	for (size_t i = 0; i + 1 < COUNT(cuts); i++) {
		const uint64_t length = cuts[i + 1] - cuts[i];

		parts[i] = (struct famfs_part){ memcpy(malloc(length + 1), bytes + cuts[i], length),
						length };
	}
	OK(famfs_draft(a, size, NULL, &draft));
	FAILS(famfs_fill_parts(draft, parts, 3, NULL), EINVAL, "add up");
	FAILS(famfs_fill_parts(draft, NULL, 0, NULL), EINVAL, "add up");
	OK(famfs_fill_parts(draft, parts, COUNT(parts), NULL));
	OK(famfs_publish(draft, FAMFS_ROOT, "f", 0));
	EXPECT_FILE(b, "f", size, 1);
	OK(famfs_scrub(b, NULL, NULL, NULL, &verdict));
	assert_true(verdict.bytes == size && !verdict.damaged);
	for (size_t i = 0; i < COUNT(parts); i++)
		free((void *)parts[i].bytes);
	free(bytes);
}

static int at_second_step(void *steps)
{
	return ++*(int *)steps == 2;
}

TEST(long_calls_can_be_interrupted)
{
	int steps = 0;
	const struct famfs_fill_options options = { 1, .is_interrupted = at_second_step,
						    .context = &steps };
	uint8_t *bytes = bytes_of(1, 20 * MIB);
	struct famfs_file *draft;
	const void *address;

	two_hosts();
	OK(famfs_draft(a, 20 * MIB, NULL, &draft));
	FAILS(famfs_fill(draft, bytes, &options), EINTR, "");
	assert_int_equal(steps, 2);
	OK(famfs_fill(draft, bytes, &options));
	OK(famfs_publish(draft, FAMFS_ROOT, "f", 0));
	steps = 0;
	FAILS(famfs_view(open_file(b, "f", 0), 0, UINT64_MAX, &options, &address), EINTR, "");
	assert_null(address);
	EXPECT_FILE(b, "f", 20 * MIB, 1);
	free(bytes);
}

TEST(many_paths_resolve_as_each_would)
{
	const char *const paths[] = { "f", "missing", "f/x", "/", "./f" };
	const int expected[] = { 0, -ENOENT, -ENOTDIR, 0, 0 };
	struct famfs_stat stats[COUNT(paths)];
	int results[COUNT(paths)];
	famfs_id id;

	new_pool(32 * MIB);
	b = open_host("b", FAMFS_MANUAL | FAMFS_NOCTO);
	id = put_file(open_host("a", 0), "f", 7, 1);
	OK(famfs_resolve_many(b, paths, COUNT(paths), 0, results, stats));
	assert_memory_equal(results, expected, sizeof(expected));
	assert_true(stats[0].id == id && stats[3].id == FAMFS_ROOT && stats[4].size == 7);
	OK(famfs_resolve_many(b, paths, 1, 0, results, NULL));
	FAILS(famfs_resolve_many(b, paths, 1, 0x80, results, NULL), EINVAL, "");
}

RUN(CASE(views_show_their_range_and_outlast_the_file), CASE(a_file_in_pieces_is_one_range),
    CASE(each_version_is_invalidated_once),
    CASE(a_child_inherits_the_mapping_only_with_a_view_and_none_can_write),
    CASE(parts_fill_a_draft_wherever_they_end), CASE(long_calls_can_be_interrupted),
    CASE(many_paths_resolve_as_each_would))
