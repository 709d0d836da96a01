/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Far more goes through a 64 MiB pool than it holds, while another host follows. */
#include "support.h"

static struct famfs *a, *b;

static void begin(void)
{
	new_pool(64 * MIB);
	a = open_host("a", 0);
	b = open_host("b", 0);
	put_file(a, "kept", MIB, 7);
}

static void end(void)
{
	EXPECT_FILE(b, "kept", MIB, 7);
	close_host(b);
	assert_int_equal(usage_of(a).used - usage_of(a).metadata, MIB);
	expect_clean();
}

TEST(many_times_the_capacity)
{
	uint64_t moved = 0, files = 0;

	begin();
	for (; moved < scaled(10, 100) * 64 * MIB; files++) {
		const uint64_t size = random_below(random_below(4) ? 100 * KIB : 11 * MIB);
		const char *name = text("%" PRIu64, files % 4);

		put_file(files % 3 ? a : b, name, size, files);
		EXPECT_FILE(files % 3 ? b : a, name, size, files);
		moved += size;
	}
	for (uint32_t i = 0; i < 4; i++)
		OK(famfs_unlink(a, FAMFS_ROOT, text("%u", i)));
	print_message("%" PRIu64 " MiB in %" PRIu64 " files\n", moved / MIB, files);
	end();
}

TEST(many_creations_and_removals)
{
	const uint64_t pairs = scaled(50000, 1000000);

	begin();
	for (uint64_t i = 0; i < pairs; i++) {
		const char *name = text("%" PRIu64, i);

		OK(famfs_create(a, FAMFS_ROOT, name, NULL, NULL));
		OK(famfs_unlink(i % 100 ? a : b, FAMFS_ROOT, name));
	}
	print_message("%" PRIu64 " pairs, %" PRIu64 " checkpoints\n", pairs, info_of(a).generation);
	assert_true(info_of(a).generation > 3);
	end();
}

RUN(CASE(many_times_the_capacity), CASE(many_creations_and_removals))
