/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Free space and placement, against a bitmap. */
#include "catalog/space.h"
#include "support.h"

#define START (2 * CHUNK)
#define END (34 * CHUNK)

static bool used[END / PAGE];

static void mark(struct space *space, const extent_array *list, bool take)
{
	for (size_t i = 0; i < list->count; i++) {
		const struct famfs_extent e = list->at[i];

		assert_true(e.offset >= START && e.offset + e.length <= END);
		OK(take ? space_take(space, e) : space_give(space, e));
		FAILS(take ? space_take(space, e) : space_give(space, e), EUCLEAN, "");
		for (uint64_t page = e.offset / PAGE; page < (e.offset + e.length) / PAGE; page++) {
			assert_true(used[page] != take);
			used[page] = take;
		}
	}
}

static uint64_t free_chunks(void)
{
	uint64_t count = 0;

	for (uint64_t at = START; at < END; at += CHUNK)
		count += !memchr(used + at / PAGE, true, CHUNK / PAGE);
	return count;
}

/* The whole chunks of the file that a huge page can map. */
static uint64_t straight_chunks(const extent_array *list)
{
	uint64_t count = 0, at = 0;

	for (size_t i = 0; i < list->count; at += list->at[i++].length)
		if (list->at[i].offset % CHUNK == 0 && at % CHUNK == 0)
			count += list->at[i].length / CHUNK;
	return count;
}

TEST(any_free_space_is_given_once_and_aligned_where_it_can_be)
{
	extent_array files[200] = { 0 };
	uint64_t left = END - START, scattered = 0;
	struct space space;

	OK(space_init(&space, START, END));
	for (uint32_t round = 0; round < 20000 + COUNT(files); round++) {
		extent_array *file =
			&files[round < 20000 ? random_below(COUNT(files)) : round - 20000];
		const uint64_t length = (1 + random_below(random_below(4) ? 64 : 2000)) * PAGE;
		uint64_t aligned, got = 0;

		mark(&space, file, false);
		aligned = min_u64(free_chunks(), length / CHUNK);
		while (file->count)
			left += file->at[--file->count].length;
		if (round >= 20000) {
			array_free(file);
		} else if (length > left) {
			FAILS(space_plan(&space, &(struct request_for_space){ .length = length },
					 file),
			      ENOSPC, "");
		} else {
			OK(space_plan(&space, &(struct request_for_space){ .length = length },
				      file));
			mark(&space, file, true);
			for (size_t i = 0; i < file->count; i++)
				got += file->at[i].length;
			assert_int_equal(got, length);
			assert_int_equal(straight_chunks(file), aligned);
			left -= length;
			scattered += file->count > 2;
		}
		assert_int_equal(space.free, left);
	}
	assert_true(scattered > 100);
	assert_int_equal(space_largest(&space, FIT_ANY), END - START);
	space_free(&space);
}

TEST(strips_take_chunks_in_turn_from_different_buckets)
{
	const struct request_for_space request = { .length = 7 * CHUNK + PAGE,
						   .layout = { 3, 4, 0 } };
	extent_array plan = { 0 };
	struct space space;

	OK(space_init(&space, START, END) ?: space_plan(&space, &request, &plan));
	assert_int_equal(plan.count, 8);
	for (size_t i = 0; i < 3; i++)
		assert_int_not_equal(plan.at[i].offset / (END / 4),
				     plan.at[(i + 1) % 3].offset / (END / 4));
	for (size_t i = 3; i < plan.count; i++)
		assert_int_equal(plan.at[i].offset, plan.at[i - 3].offset + CHUNK);
	assert_int_equal(plan.at[7].length, PAGE);
	FAILS(layout_check(&(struct famfs_layout){ 2, 2, 3 * MIB }), EINVAL, "power of two");
	FAILS(layout_check(&(struct famfs_layout){ 3, 2, 0 }), EINVAL, "fewer buckets");
	array_free(&plan);
	space_free(&space);
}

RUN(CASE(any_free_space_is_given_once_and_aligned_where_it_can_be),
    CASE(strips_take_chunks_in_turn_from_different_buckets))
