/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Huge pages in a pool that has been near full for long. $CHURN_SECONDS makes it longer. */
#include <time.h>

#include "support.h"

#define POOL_SIZE (512 * MIB)
#define LARGE (64 * MIB)

struct kept {
	uint64_t name, size;
};

static struct famfs *fs;
static ARRAY(struct kept) files;
static uint64_t made, used;

/* From 4 KiB to 64 MiB. Each doubling is as likely as the one before, or `bias` times less so. */
static uint64_t random_size(uint32_t bias)
{
	uint64_t shift = random_below(14);

	while (--bias)
		shift = min_u64(shift, random_below(14));
	return (PAGE << shift) + random_below(PAGE << shift);
}

/* Only the first page of each has its bytes. */
static void add_file(uint64_t size)
{
	struct famfs_change draft = { .kind = FAMFS_DRAFT, .flags = FAMFS_NO_ZERO, .size = size };

	OK(famfs_commit(fs, &draft, 1, 0));
	OK(famfs_write(draft.file, &made, sizeof(made), 0));
	OK(famfs_publish(draft.file, FAMFS_ROOT, text("%" PRIu64, made), 0));
	OK(famfs_file_close(draft.file));
	OK(array_push(&files, (struct kept){ made++, size }));
	used += round_up(size, PAGE);
}

static const struct kept *append_file(uint64_t size)
{
	struct famfs_file *file = create_file(fs, text("%" PRIu64, made));
	static uint64_t block[128 * KIB / 8];

	block[0] = made;
	for (uint64_t at = 0; at < size; at += sizeof(block))
		OK(famfs_write(file, block, sizeof(block), at));
	OK(famfs_file_close(file));
	OK(array_push(&files, (struct kept){ made++, size }));
	used += size;
	return &files.at[files.count - 1];
}

static void remove_down_to(uint64_t bytes)
{
	while (used > bytes) {
		struct kept *file = &files.at[random_below(files.count)];

		OK(famfs_unlink(fs, FAMFS_ROOT, text("%" PRIu64, file->name)));
		used -= round_up(file->size, PAGE);
		*file = files.at[--files.count];
	}
}

/* Of the whole chunks of a file, in percent. */
static uint64_t huge_share(const struct kept *file)
{
	struct famfs_extent *extents;
	uint64_t at = 0, chunks = 0;
	size_t count;

	OK(famfs_extents(fs, stat_of(fs, text("%" PRIu64, file->name)).id, &extents, &count));
	for (size_t i = 0; i < count; at += extents[i++].length) {
		const uint64_t end = min_u64(at + extents[i].length, file->size) / CHUNK;

		if ((extents[i].offset - at) % CHUNK == 0)
			chunks += end - min_u64(end, round_up(at, CHUNK) / CHUNK);
	}
	free(extents);
	return file->size < CHUNK ? 100 : 100 * chunks / (file->size / CHUNK);
}

static void age(uint32_t bias)
{
	const char *seconds = getenv("CHURN_SECONDS");
	const time_t end = time(NULL) + (seconds ? strtol(seconds, NULL, 10) : 0);
	struct famfs_verdict verdict;
	uint64_t share;

	new_pool(POOL_SIZE);
	fs = open_host("a", 0);
	files.count = made = used = 0;
	random_seed(bias);
	while (made < scaled(bias * 8000, 1000000) || time(NULL) < end) {
		const uint64_t size = random_size(bias);

		remove_down_to(POOL_SIZE / 100 * 95 - size);
		add_file(size);
	}
	remove_down_to(POOL_SIZE / 2);
	add_file(LARGE);
	share = huge_share(&files.at[files.count - 1]);
	print_message("after %" PRIu64 " files, of which %zu are left: %" PRIu64 "%% huge\n", made,
		      files.count, share);
	assert_in_range(share, 90, 100);

	remove_down_to(POOL_SIZE / 2);
	share = huge_share(append_file(LARGE));
	print_message("written bit by bit: %" PRIu64 "%% huge\n", share);
	assert_in_range(share, 90, 100);

	/* It leaves too little room for chunks to be gathered. */
	add_file(POOL_SIZE / 100 * 25);
	share = huge_share(&files.at[files.count - 1]);
	OK(famfs_defrag(fs, NULL, NULL, NULL, &verdict));
	print_message("a file of 25%% more: %" PRIu64 "%% huge; defrag moved %" PRIu64 " MiB\n",
		      share, verdict.bytes / MIB);
	assert_int_equal(verdict.unchecked, 0);
	for (const struct kept *kept = files.at; kept < files.at + files.count; kept++) {
		struct famfs_file *file = open_file(fs, text("%" PRIu64, kept->name), 0);
		uint64_t name;

		assert_int_equal(huge_share(kept), 100);
		OK(famfs_read(file, &name, sizeof(name), 0));
		assert_int_equal(name, kept->name);
		OK(famfs_file_close(file));
	}
	array_free(&files);
	expect_clean();
}

TEST(sizes_of_all_orders)
{
	age(1);
}

TEST(mostly_small_files)
{
	age(5);
}

RUN(CASE(mostly_small_files), CASE(sizes_of_all_orders))
