/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The bytes in the pool: what is accepted, and what is refused with which words. */
#include "catalog/catalog.h"
#include "support.h"

static int try_open(void)
{
	struct famfs *fs = NULL;
	const int err = famfs_open(pool, &(struct famfs_options){ .host = "a" }, &fs);

	famfs_close(fs);
	return err;
}

/* Changes a field of both superblocks, under a right checksum. */
static void forge(size_t at, size_t width, uint64_t value)
{
	const size_t from = offsetof(struct media_super, version);
	struct media_super media;

	new_pool(32 * MIB);
	assert_int_equal(pread(pool_fd, &media, sizeof(media), 0), sizeof(media));
	memcpy((uint8_t *)&media + at, &value, width);
	media.sum = checksum(0, (uint8_t *)&media + from, sizeof(media) - from);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		assert_int_equal(pwrite(pool_fd, &media, sizeof(media), SUPER_AT(copy)),
				 sizeof(media));
}
#define FORGE(field, value)                                                                        \
	forge(offsetof(struct media_super, field), sizeof(((struct media_super *)0)->field), value)

TEST(what_is_no_pool_is_refused)
{
	const uint64_t theirs = UPSTREAM_MAGIC;
	uint8_t *garbage = bytes_of(1, MIB);

	blank_pool(0);
	FAILS(try_open(), EMEDIUMTYPE, "no famfs");
	blank_pool(32 * MIB);
	FAILS(try_open(), EMEDIUMTYPE, "no famfs");
	assert_int_equal(pwrite(pool_fd, garbage, MIB, 0), MIB);
	FAILS(try_open(), EMEDIUMTYPE, "no famfs");
	assert_int_equal(pwrite(pool_fd, &theirs, sizeof(theirs), 0), sizeof(theirs));
	FAILS(try_open(), EMEDIUMTYPE, "Micron");
	FAILS(famfs_format(pool, &(struct famfs_format_options){ .host = "a" }), EEXIST, "Micron");
	free(garbage);
}

TEST(only_incompatible_novelties_are_refused)
{
	FORGE(version, FORMAT_VERSION + 1);
	FAILS(try_open(), EPROTONOSUPPORT, "format version 3");
	FORGE(incompatible, 0x80);
	FAILS(try_open(), EPROTONOSUPPORT, "0x80");
	FORGE(compatible, 0x80);
	OK(try_open());
}

TEST(absurd_sizes_are_refused)
{
	static const size_t fields[] = { offsetof(struct media_super, pool_size),
					 offsetof(struct media_super, data_start),
					 offsetof(struct media_super, slot_size),
					 offsetof(struct media_super, log_size) };
	static const uint64_t values[] = { 0,	  1,	     UINT64_C(1) << 40, UINT64_C(1) << 62,
					   -PAGE, UINT64_MAX };
	struct famfs_verdict verdict;

	for (size_t i = 0; i < COUNT(fields) * COUNT(values); i++) {
		forge(fields[i % COUNT(fields)], sizeof(uint64_t), values[i / COUNT(fields)]);
		FAILS(try_open(), EUCLEAN, "");
		assert_true(famfs_check(pool, NULL, 0, NULL, NULL, &verdict) == -EUCLEAN ||
			    verdict.damaged);
	}
	FORGE(slot_count, UINT16_MAX);
	FAILS(try_open(), EUCLEAN, "sizes that no pool can have");
}

/* Runs first: cmocka takes SIGBUS back from the library after each case. */
TEST(a_pool_cut_short_is_an_error_and_no_crash)
{
	struct famfs_file *file;
	struct famfs *fs;

	new_pool(32 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	put_file(fs, "f", MIB, 1);
	file = open_file(fs, "f", 0);
	for (uint64_t size = 16 * MIB; size >= PAGE; size /= 4) {
		assert_return_code(ftruncate(pool_fd, (off_t)size), errno);
		FAILS(try_open(), EUCLEAN, "cut short");
		FAILS(file_holds(file, MIB, 1), EIO, "can't be reached");
	}
	assert_true(famfs_mkdir(fs, FAMFS_ROOT, "d", NULL, NULL) < 0);
	close_host(fs);
}

TEST(mkfs_names_its_limits)
{
	struct famfs_format_options options = { .host = "a" };

	blank_pool(FAMFS_POOL_MIN - PAGE);
	FAILS(famfs_format(pool, &options), EINVAL, "32 MiB");
	options.size = FAMFS_POOL_MAX + PAGE;
	FAILS(famfs_format(pool, &options), EFBIG, "64 TiB");
	options.size = FAMFS_POOL_MIN;
	options.label = text("%64s", "");
	FAILS(famfs_format(pool, &options), EINVAL, "63 bytes");
	options.label = "weights\n\xff";
	OK(famfs_format(pool, &options));
	FAILS(famfs_format(pool, &options), EEXIST, "-f");
	assert_string_equal(info_of(open_host("a", 0)).label, options.label);
	options.flags = FAMFS_FORMAT_FORCE;
	FAILS(famfs_format(pool, &options), EBUSY, "host a is using");
}

TEST(a_word_checks_itself_its_place_and_its_pool)
{
	uint32_t missed = 0;

	for (uint32_t i = 0; i < 1000; i++) {
		const uint64_t seed = random_below(UINT64_MAX), value = random_below(WORD_MAX);
		const uint64_t word = word_encode(seed, 64, value);

		assert_int_equal(word_decode(seed, 64, word), value);
		assert_int_equal(word_decode(seed, 64, 0), WORD_BAD);
		assert_int_equal(word_decode(seed, 64, UINT64_MAX), WORD_BAD);
		missed += (word_decode(seed, 72, word) != WORD_BAD) +
			  (word_decode(~seed, 64, word) != WORD_BAD) +
			  (word_decode(seed, 64, word ^ UINT64_C(1) << i % 64) != WORD_BAD);
	}
	/* Sixteen bits of check let one in 65,534 through. */
	assert_in_range(missed, 0, 1);
}

TEST(a_record_comes_back_whole_or_not_at_all)
{
	const struct record in = { .type = RECORD_NODE,
				   .flags = NODE_HAS_EXTENT | NODE_HAS_SUM | NODE_HAS_ATIME,
				   .atime = 4,
				   .id = 7,
				   .dir = 3,
				   .mode = S_IFREG | 04751,
				   .size = 5,
				   .uid = UINT32_MAX,
				   .gid = 9,
				   .mtime = -1,
				   .ctime = 2,
				   .born = 6,
				   .version = 8,
				   .extent = { FAMFS_POOL_MAX - PAGE, PAGE },
				   .sum = UINT64_MAX,
				   .tail = "\n\xff",
				   .tail_length = 2 };
	byte_array bytes = { 0 };
	struct record out;

	OK(record_encode(&in, &bytes));
	assert_int_equal(record_decode(bytes.at, bytes.count, &out), bytes.count);
	assert_memory_equal(&in.id, &out.id,
			    offsetof(struct record, tail) - offsetof(struct record, id));
	assert_memory_equal(out.tail, in.tail, out.tail_length);
	for (size_t length = 0; length < bytes.count; length++)
		FAILS(record_decode(bytes.at, length, &out), EUCLEAN, "record");
	bytes.at[sizeof(struct media_node)] = '/';
	FAILS(record_decode(bytes.at, bytes.count, &out), EUCLEAN, "malformed");
	array_free(&bytes);
}

TEST(a_death_in_the_future_is_refused)
{
	const struct stamp stamp = { .position = 100 };
	struct record node = { .type = RECORD_NODE,
			       .flags = NODE_NAMELESS,
			       .id = 5,
			       .dir = 101,
			       .mode = S_IFREG,
			       .tail = "" };
	struct record piece = { .type = RECORD_PIECE, .id = 6, .died = 101 };
	struct catalog *catalog;

	OK(catalog_new(&(struct super){ .pool_size = 8 * MIB, .data_start = CHUNK }, &catalog));
	FAILS(catalog_apply(catalog, &node, &stamp), EUCLEAN, "contradicts");
	FAILS(catalog_apply(catalog, &piece, &stamp), EUCLEAN, "contradicts");
	node.dir = piece.died = 100;
	OK(catalog_apply(catalog, &node, &stamp) ?: catalog_apply(catalog, &piece, &stamp));
	catalog_free(catalog);
}

TEST(heads_that_say_zero_are_damage)
{
	struct media_super media;
	struct super super;

	new_pool(32 * MIB);
	assert_int_equal(pread(pool_fd, &media, sizeof(media), 0), sizeof(media));
	OK(super_decode(&media, &super));
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		const uint64_t at = desk_at(&super, 0, copy) + TURN_DONE * sizeof(uint64_t);
		const uint64_t word = word_encode(super.seed, at, 0);

		assert_int_equal(pwrite(pool_fd, &word, sizeof(word), (off_t)at), sizeof(word));
	}
	FAILS(try_open(), EUCLEAN, "fsck --repair");
}

RUN(CASE(a_pool_cut_short_is_an_error_and_no_crash), CASE(what_is_no_pool_is_refused),
    CASE(only_incompatible_novelties_are_refused), CASE(absurd_sizes_are_refused),
    CASE(mkfs_names_its_limits), CASE(a_word_checks_itself_its_place_and_its_pool),
    CASE(a_record_comes_back_whole_or_not_at_all), CASE(a_death_in_the_future_is_refused),
    CASE(heads_that_say_zero_are_damage))
