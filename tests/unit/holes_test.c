/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Holes, room that lasts, and the right to change a size passing between hosts. */
#include <pthread.h>

#include "support.h"

#define GIB (1024 * MIB)
#define PUNCH (FAMFS_PUNCH_HOLE | FAMFS_KEEP_SIZE)

static struct famfs *a, *b;

static void two_hosts(void)
{
	used_pool(32 * MIB);
	a = open_host("a", 0);
	b = open_host("b", 0);
}

static uint8_t *map(struct famfs_file *file)
{
	uint64_t length;
	void *address;

	OK(famfs_map(file, &address, &length));
	return address;
}

TEST(a_gap_takes_no_space_and_seeks_find_it)
{
	struct famfs_file *file;
	uint8_t bytes[3];

	two_hosts();
	file = create_file(a, "f");
	OK(famfs_write(file, "x", 1, GIB + 1));
	OK(famfs_truncate(file, FAMFS_POOL_MAX));
	OK(famfs_file_close(file));
	pass_checkpoints(a);
	assert_int_equal(stat_of(b, "f").space, PAGE);
	file = open_file(open_host("c", FAMFS_OBSERVE), "f", 0);
	OK(famfs_read(file, bytes, 3, GIB - 1));
	assert_memory_equal(bytes, "\0\0x", 3);
	assert_int_equal(famfs_seek(file, 5, true), 5);
	assert_int_equal(famfs_seek(file, 5, false), GIB);
	assert_int_equal(famfs_seek(file, GIB, true), GIB + PAGE);
	FAILS(famfs_seek(file, GIB + PAGE, false), ENXIO, "");
	FAILS(famfs_seek(file, FAMFS_POOL_MAX, true), ENXIO, "");
	OK(famfs_allocate(open_file(b, "f", FAMFS_WRITE), PUNCH, 0, 2 * GIB));
	pass_checkpoints(a);
	assert_int_equal(stat_of(open_host("d", 0), "f").space, 0);
	expect_clean();
}

static void write_and_die(uint64_t offset)
{
	OK(famfs_write(open_file(open_host("a", 0), "f", FAMFS_WRITE), "x", 1, offset));
}

TEST(room_past_the_end_lasts_until_a_truncation)
{
	struct famfs_file *file;

	need_real_kernel(THREADS_AFTER_FORK);
	two_hosts();
	file = create_file(a, "f");
	OK(famfs_allocate(file, FAMFS_KEEP_SIZE, 0, 3 * MIB));
	OK(famfs_file_close(file));
	pass_checkpoints(a);
	expect_child_ok(start_child(write_and_die, 5));
	file = open_file(b, "f", FAMFS_WRITE);
	OK(famfs_write(file, "y", 1, MIB));
	OK(famfs_file_close(file));
	assert_int_equal(stat_of(a, "f").size, MIB + 1);
	assert_int_equal(stat_of(a, "f").space, 3 * MIB);
	assert_true(is_zero(map(open_file(a, "f", 0)), MIB));
	OK(famfs_truncate(open_file(a, "f", FAMFS_WRITE), 1));
	assert_int_equal(stat_of(b, "f").space, PAGE);
	expect_clean();
}

TEST(a_mapping_shows_holes_as_zeros_and_a_writable_one_fills_them)
{
	struct famfs_file *writer, *reader;
	uint8_t *seen, *stored;

	two_hosts();
	writer = create_file(a, "f");
	OK(famfs_truncate(writer, 5 * MIB));
	seen = map(reader = open_file(b, "f", 0));
	assert_true(is_zero(seen, 5 * MIB));
	assert_int_equal(stat_of(b, "f").space, 0);
	OK(famfs_write(writer, "x", 1, MIB));
	OK(famfs_fsync(writer) ?: famfs_lock(reader, FAMFS_LOCK_SHARED));
	assert_int_equal(seen[MIB], 'x');
	stored = map(writer);
	stored[4 * MIB] = 'y';
	OK(famfs_allocate(writer, PUNCH, 0, 2 * MIB));
	OK(famfs_unmap(a, stored) ?: famfs_invalidate(reader, 0, 5 * MIB));
	assert_true(is_zero(seen, 4 * MIB) && seen[4 * MIB] == 'y');
	expect_clean();
}

TEST(a_full_pool_refuses_a_write_to_a_hole_until_one_is_punched)
{
	struct famfs_file *file;
	uint64_t length;
	void *address;

	two_hosts();
	file = create_file(a, "f");
	OK(famfs_truncate(file, GIB));
	FAILS(famfs_allocate(file, 0, 0, GIB), ENOSPC, "");
	FAILS(famfs_map(file, &address, &length), ENOSPC, "");
	for (length = 0; famfs_write(file, "x", 1, length) == 1;)
		length += PAGE;
	FAILS(famfs_write(file, "x", 1, length), ENOSPC, "");
	assert_in_range(length, 27 * MIB, 32 * MIB);
	OK(famfs_truncate(file, 2 * GIB));
	OK(famfs_allocate(file, PUNCH, 0, MIB));
	OK(famfs_write(file, "x", 1, length));
	expect_clean();
}

TEST(zeroing_that_lacks_space_changes_no_byte)
{
	struct famfs_file *file;

	two_hosts();
	put_file(a, "f", 2 * PAGE, 1);
	file = open_file(a, "f", FAMFS_WRITE);
	FAILS(famfs_allocate(file, FAMFS_ZERO_RANGE, 0, GIB), ENOSPC, "");
	OK(famfs_file_close(file));
	EXPECT_FILE(b, "f", 2 * PAGE, 1);
	/* There is space for this once, and not twice. */
	OK(famfs_allocate(open_file(a, "f", FAMFS_WRITE), FAMFS_ZERO_RANGE, MIB, 20 * MIB));
}

TEST(a_draft_with_a_hole_is_not_filled)
{
	uint8_t *bytes = bytes_of(1, 2 * PAGE);
	struct famfs_file *draft;

	two_hosts();
	OK(famfs_draft(a, 2 * PAGE, NULL, &draft));
	OK(famfs_allocate(draft, PUNCH, 0, PAGE) ?: famfs_make_way(draft));
	FAILS(famfs_fill(draft, bytes, NULL), EINVAL, "new draft");
	expect_clean();
	free(bytes);
}

#define MODEL_MAX (5 * MIB)
static uint8_t model[MODEL_MAX], found[MODEL_MAX];
static uint64_t model_size;

static uint64_t pick(uint64_t limit)
{
	const uint64_t value = random_below(min_u64(limit, PAGE << random_below(14)));

	return random_below(2) ? value : round_down(value, PAGE);
}

static void change_at_random(struct famfs *fs, struct famfs_file *file)
{
	static const uint32_t modes[] = {
		0,     FAMFS_KEEP_SIZE,	 PUNCH,
		PUNCH, FAMFS_ZERO_RANGE, FAMFS_ZERO_RANGE | FAMFS_KEEP_SIZE
	};
	const uint64_t dice = random_below(12);
	const uint64_t offset = dice == 8 && model_size < MODEL_MAX ? model_size : pick(MODEL_MAX);
	const uint64_t length = pick(MODEL_MAX - offset) ?: 1;

	if (dice < COUNT(modes)) {
		OK(famfs_allocate(file, modes[dice], offset, length));
		if (modes[dice] & ~FAMFS_KEEP_SIZE)
			memset(model + offset, 0, length);
		if (!(modes[dice] & FAMFS_KEEP_SIZE))
			model_size = max_u64(model_size, offset + length);
	} else if (dice == 6) {
		OK(famfs_truncate(file, offset));
		memset(model + offset, 0, model_size - min_u64(model_size, offset));
		model_size = offset;
	} else if (dice == 7 && offset < model_size) {
		uint8_t *address = map(file);

		address[offset] = model[offset] = 0x5a;
		OK(famfs_unmap(fs, address));
	} else {
		memset(model + offset, 1 + (int)random_below(100), length);
		OK(famfs_write(file, model + offset, length,
			       offset == model_size ? FAMFS_APPEND : offset));
		model_size = max_u64(model_size, offset + length);
	}
}

static void expect_model(struct famfs_file *file)
{
	assert_int_equal(famfs_read(file, found, MODEL_MAX, 0), model_size);
	assert_true(!memcmp(found, model, model_size));
	for (int64_t at = 0, end; (at = famfs_seek(file, at, true)) >= 0; at = end) {
		end = famfs_seek(file, at, false);
		end = end < 0 ? (int64_t)model_size : end;
		assert_true(is_zero(model + at, end - at));
	}
}

TEST(two_hosts_that_take_turns_agree_with_a_buffer)
{
	struct famfs_file *files[2];
	struct famfs *c;

	two_hosts();
	files[0] = create_file(a, "f");
	files[1] = open_file(b, "f", FAMFS_WRITE);
	for (uint64_t round = 0; round < scaled(400, 20000); round++) {
		const uint64_t who = (random_seed(round), random_below(2));

		OK(famfs_lock(files[who], FAMFS_LOCK_EXCLUSIVE));
		expect_model(files[who]);
		for (uint64_t n = 1 + random_below(4); n--;)
			change_at_random(who ? b : a, files[who]);
		expect_model(files[who]);
		if (random_below(3)) {
			OK(famfs_lock(files[who], FAMFS_UNLOCK));
		} else {
			OK(famfs_file_close(files[who]));
			files[who] = open_file(who ? b : a, "f", FAMFS_WRITE);
		}
	}
	pass_checkpoints(a);
	expect_model(open_file(c = open_host("c", 0), "f", 0));
	close_host(c);
	expect_clean();
	OK(famfs_unlink(a, FAMFS_ROOT, "f"));
	close_host(a);
	close_host(b);
	assert_int_equal(usage_of(open_host("a", 0)).used, 0);
}

#define APPENDS 300

/* Each entry says whose it is, and its number. */
static void *append(void *file)
{
	for (uint64_t i = 0; i < APPENDS; i++) {
		OK(famfs_write(file, (uint64_t[]){ (uintptr_t)file, i, 0 }, 24, FAMFS_APPEND));
		usleep(200);
	}
	return NULL;
}

TEST(hosts_that_keep_a_log_open_append_in_turn)
{
	uint64_t entries[3 * APPENDS + 1][3], next[3] = { 0 };
	struct famfs_file *files[3];
	pthread_t threads[3];

	two_hosts();
	files[0] = create_file(a, "log");
	files[1] = open_file(b, "log", FAMFS_WRITE);
	files[2] = open_file(open_host("b", 0), "log", FAMFS_WRITE);
	for (uint32_t i = 0; i < 3; i++)
		pthread_create(&threads[i], NULL, append, files[i]);
	for (uint32_t i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
	for (uint32_t i = 0; i < 3; i++)
		OK(famfs_fsync(files[i]));
	assert_int_equal(famfs_read(open_file(a, "log", 0), entries, sizeof(entries), 0),
			 3 * APPENDS * 24);
	for (uint32_t i = 0; i < 3 * APPENDS; i++)
		for (uint32_t who = 0; who < 3; who++)
			next[who] += entries[i][0] == (uintptr_t)files[who] &&
				     entries[i][1] == next[who];
	assert_int_equal(next[0] + next[1] + next[2], 3 * APPENDS);
	expect_clean();
}

RUN(CASE(a_gap_takes_no_space_and_seeks_find_it), CASE(room_past_the_end_lasts_until_a_truncation),
    CASE(a_mapping_shows_holes_as_zeros_and_a_writable_one_fills_them),
    CASE(a_full_pool_refuses_a_write_to_a_hole_until_one_is_punched),
    CASE(zeroing_that_lacks_space_changes_no_byte), CASE(a_draft_with_a_hole_is_not_filled),
    CASE(two_hosts_that_take_turns_agree_with_a_buffer),
    CASE(hosts_that_keep_a_log_open_append_in_turn))
