/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The first release's pool becomes one of format 2, whole, wherever that is cut short. */
#include "fs/fs.h"
#include "support.h"

#define SIZE (64 * MIB)

static uint8_t *memory, *original;
static uint64_t metadata_end, steps_left;

/* A kill leaves all that was stored, so it is the order of the stores that matters. */
static void count_step(void)
{
	if (steps_left && !--steps_left)
		_exit(0);
}

int __real_pool_stream(struct pool *raw, uint64_t offset, const void *buffer, size_t length);
int __wrap_pool_stream(struct pool *raw, uint64_t offset, const void *buffer, size_t length)
{
	count_step();
	return __real_pool_stream(raw, offset, buffer, length);
}

int __real_pool_store(struct pool *raw, uint64_t offset, uint64_t value);
int __wrap_pool_store(struct pool *raw, uint64_t offset, uint64_t value)
{
	count_step();
	return __real_pool_store(raw, offset, value);
}

static void load_fixture(void)
{
	/* NOLINTNEXTLINE(cert-env33-c) */
	FILE *in = popen("xz -dc tests/fixtures/format-1.xz", "r");

	blank_pool(SIZE);
	memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, pool_fd, 0);
	assert_int_equal(fread(memory, 1, SIZE, in), SIZE);
	assert_int_equal(pclose(in), 0);
}

static int add_node(void *context, const struct famfs_event *event)
{
	const struct famfs_node *node = event->node;
	struct famfs_stat st = node->st;

	st.version = 0;
	*(uint64_t *)context +=
		checksum(checksum(checksum(0, &st, sizeof(st)), node->name, strlen(node->name)),
			 node->extents, node->extent_count * sizeof(*node->extents));
	return 0;
}

/* Of every name, attribute and extent. */
static uint64_t digest_of(uint32_t flags, uint32_t *version)
{
	struct famfs *fs = open_host("new", flags | FAMFS_MANUAL);
	struct famfs_watch *watch;
	uint64_t digest = 0;

	OK(famfs_watch_open(fs, 0, &watch) ?: famfs_watch_all(watch, add_node, &digest));
	*version = info_of(fs).format_version;
	metadata_end = info_of(fs).data_start;
	close_host(fs);
	return digest;
}

static void convert_until(uint64_t step)
{
	steps_left = step;
	open_host("new", FAMFS_MANUAL);
	_exit(1);
}

TEST(a_conversion_can_be_killed_at_every_step)
{
	uint64_t digest, data, seen[3] = { 0 };
	uint32_t version;

	load_fixture();
	OK(evict("new", "stalled"));
	digest = digest_of(FAMFS_OBSERVE, &version);
	original = memcpy(malloc(metadata_end), memory, metadata_end);
	data = checksum(0, memory + metadata_end, SIZE - metadata_end);
	/* The middle is the new table, slot by slot. */
	for (uint64_t step = 1;; step += step > 24 && step < 500 ? scaled(23, 1) : 1) {
		int status;

		memcpy(memory, original, metadata_end);
		waitpid(start_child(convert_until, step), &status, 0);
		assert_true(WIFEXITED(status));
		assert_int_equal(digest_of(FAMFS_OBSERVE, &version), digest);
		seen[version]++;
		expect_clean();
		assert_int_equal(digest_of(0, &version), digest);
		assert_int_equal(version, 2);
		expect_clean();
		if (WEXITSTATUS(status))
			break;
	}
	assert_int_equal(checksum(0, memory + metadata_end, SIZE - metadata_end), data);
	assert_true(seen[1] && seen[2]);
	print_message("%" PRIu64 " kills left format 1, and %" PRIu64 " format 2\n", seen[1],
		      seen[2]);
	free(original);
}

TEST(readers_and_refusals_change_nothing)
{
	struct famfs *observer, *fs;
	uint64_t before;

	load_fixture();
	before = checksum(0, memory, SIZE);
	FAILS(famfs_open(pool, &(struct famfs_options){ .host = "new" }, &fs), EBUSY,
	      "host stalled uses the pool with the first release");
	assert_int_equal(check_pool(FAMFS_REPAIR).damaged, 0);
	assert_int_equal(
		info_of(observer = open_host("new", FAMFS_OBSERVE | FAMFS_MANUAL)).format_version,
		1);
	assert_int_equal(checksum(0, memory, SIZE), before);

	/* A reader of format 1 must not go on, as space can be reused behind its back. */
	OK(evict("new", "stalled"));
	open_host("new", 0);
	FAILS(famfs_sync(observer), ENODEV, "converted");
}

RUN(CASE(a_conversion_can_be_killed_at_every_step), CASE(readers_and_refusals_change_nothing))
