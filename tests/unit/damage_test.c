/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Damage to metadata and to data: survived, or else reported, and never passed on. */
#include <uuid/uuid.h>

#include "fs/fs.h"
#include "support.h"

#define FILES 24
#define REPLACED 3 /* by the file of this number, whose seed was FILES before */

static uint8_t *memory, *original;
static uint64_t metadata_end;
static struct super super;
/* What fsck must vouch for; each even entry's other copy follows it. */
static extent_array live;
static struct media_pair second_hosts_first_frame;

/* The same pool in every run, as a word's check misses one change in 65,534. */
void uuid_generate_random(uuid_t uuid)
{
	memset(uuid, 7, sizeof(uuid_t));
}

static uint64_t size_of(uint32_t file)
{
	return file * 700ULL;
}

static const char *path_of(uint32_t file)
{
	return text("d%u/f%u", file % 3, file);
}

static void put_files(struct famfs *fs, uint32_t from, uint32_t to)
{
	for (uint32_t file = from; file < to; file++) {
		const famfs_id dir = stat_of(fs, text("d%u", file % 3)).id;
		uint8_t *bytes = bytes_of(file, size_of(file));
		struct famfs_file *open;

		if (file % 4) {
			OK(try_put_file(fs, FAMFS_ROOT, "new", size_of(file), file));
		} else {
			OK(famfs_write(open = create_file(fs, "new"), bytes, size_of(file), 0));
			OK(famfs_file_close(open));
		}
		OK(famfs_rename(fs, FAMFS_ROOT, "new", dir, text("f%u", file), 0));
		free(bytes);
	}
}

static void add_live(uint64_t first, uint64_t second, uint64_t length)
{
	OK(array_push(&live, (struct famfs_extent){ first, length }));
	OK(array_push(&live, (struct famfs_extent){ second, length }));
}

static void list_live(const struct famfs *fs)
{
	const struct generation *g = &fs->log.generation;
	const uint64_t slot = slot_at(&fs->volume.super, 0);
	const struct media_pair root = generation_pair(g, 0);

	super = fs->volume.super;
	live.count = 0;
	add_live(SUPER_AT(0), SUPER_AT(1), sizeof(struct media_super));
	add_live(SUPER_AT(1), spare_at(&fs->volume.super), sizeof(struct media_super));
	for (uint32_t host = 0; host < 2; host++)
		add_live(desk_at(&super, host, 0), desk_at(&super, host, 1),
			 TURN_WORDS * sizeof(uint64_t));
	add_live(root.offset[0], root.offset[1], 2 * LINE);
	add_live(slot + SLOT_KEY, slot + SLOT_KEY_AGAIN, sizeof(uint64_t));
	add_live(slot + SLOT_BOOT, slot + SLOT_SEATS_USED, sizeof(uint64_t));
	assert_true(generation_line(g, fs->log.position) * LINE <= root.length);
	for (uint32_t weight = 0; weight < 8; weight++)
		add_live(root.offset[0], root.offset[1],
			 generation_line(g, fs->log.position) * LINE);
}

/* Half of the files are in the checkpoint, and half in the log after it. */
static void populate(void)
{
	struct famfs *fs;

	new_pool(32 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	for (uint32_t dir = 0; dir < 3; dir++)
		OK(famfs_mkdir(fs, FAMFS_ROOT, text("d%u", dir), NULL, NULL));
	put_files(fs, 0, FILES / 2);
	OK(try_put_file(fs, stat_of(fs, "d0").id, text("f%u", REPLACED), size_of(REPLACED), FILES));
	while (info_of(fs).generation == 1)
		OK(famfs_setattr(fs, FAMFS_ROOT, NULL));
	close_host(fs);
	fs = open_host("b", FAMFS_MANUAL);
	second_hosts_first_frame = generation_pair(
		&fs->log.generation, generation_line(&fs->log.generation, fs->log.position));
	put_files(fs, REPLACED, REPLACED + 1);
	put_files(fs, FILES / 2, FILES);
	close_host(fs);
	list_live(fs = open_host("a", FAMFS_OBSERVE | FAMFS_MANUAL));
	metadata_end = info_of(fs).data_start;
	close_host(fs);
	memory = mmap(NULL, metadata_end, PROT_READ | PROT_WRITE, MAP_SHARED, pool_fd, 0);
	original = realloc(original, metadata_end);
	memcpy(original, memory, metadata_end);
}

static bool is_live(uint64_t line)
{
	for (size_t i = 0; i < live.count; i++)
		if (line + LINE > live.at[i].offset && line < live.at[i].offset + live.at[i].length)
			return true;
	return false;
}

/* Returns how many files can't be had. Those that can must be right. */
static uint32_t count_missing(uint32_t flags, bool after_loss)
{
	uint32_t missing = 0;
	struct famfs *fs;

	if (famfs_open(pool, &(struct famfs_options){ .host = "b", .flags = flags | FAMFS_MANUAL },
		       &fs))
		return FILES;
	for (uint32_t file = 0; file < FILES; file++) {
		int holds = path_holds(fs, path_of(file), size_of(file), file);

		/* Where a repair has said that changes are gone, the file before them may be back.
		 */
		if (!holds && after_loss && file == REPLACED)
			holds = path_holds(fs, path_of(file), size_of(file), FILES);
		if (!holds)
			fail_msg("%s has the wrong bytes", path_of(file));
		missing += holds < 0;
	}
	famfs_close(fs);
	return missing;
}

TEST(any_one_line_costs_nothing_and_is_repaired)
{
	uint64_t tried = 0, found = 0;

	populate();
	for (uint64_t line = 0; line < metadata_end; line += LINE) {
		bool first_slots = false;
		struct famfs_verdict verdict;

		for (enum row row = 0; row < ROWS; row++)
			first_slots |= line - place_at(&super, row, 0) < 3 * PAGE &&
				       line % PAGE < 8 * LINE;
		if (!is_live(line) && !first_slots && random_below(scaled(500, 1)))
			continue;
		for (uint32_t i = 0; i < LINE; i++)
			memory[line + i] ^= (uint8_t)(1 + random_below(255));
		assert_int_equal(count_missing(FAMFS_OBSERVE, false), 0);
		verdict = check_pool(0);
		assert_true(verdict.damaged || !is_live(line));
		found += verdict.damaged != 0;
		assert_int_equal(count_missing(0, false), 0);
		verdict = check_pool(FAMFS_REPAIR);
		assert_int_equal(verdict.damaged + verdict.lost, 0);
		expect_clean();
		assert_int_equal(count_missing(0, false), 0);
		memcpy(memory, original, metadata_end);
		tried++;
	}
	print_message("%" PRIu64 " lines damaged in turn; %" PRIu64 " were in use\n", tried, found);
}

static void damage_at_random(void)
{
	for (uint64_t blows = 1 + random_below(6); blows--;) {
		const size_t which = random_below(live.count);
		const uint64_t at = random_below(live.at[which].length), both = random_below(2);
		const uint64_t length = 1 + random_below(random_below(2) ? 8 : 2000),
			       kind = random_below(3);

		for (size_t copy = 0; copy <= both; copy++) {
			const uint64_t start = live.at[which ^ copy].offset + at;

			for (uint64_t i = start; i < start + length; i++)
				memory[i] = kind ? (uint8_t)random_below(256) : 0;
			memory[start] = ~original[start];
		}
	}
}

static bool all_superblocks_are_damaged(void)
{
	const uint64_t places[] = { SUPER_AT(0), SUPER_AT(1), spare_at(&super) };
	bool all = true;

	for (size_t i = 0; i < COUNT(places); i++)
		all = all && memcmp(memory + places[i], original, sizeof(struct media_super));
	return all;
}

/* As an operator would. A slot that may hide a stalled host stays until it is evicted. */
static int repair(struct famfs_verdict *verdict)
{
	const struct famfs_options options = { .host = "a" };
	const int err = famfs_check(pool, &options, FAMFS_REPAIR, NULL, NULL, verdict);
	const uint64_t lost = verdict->lost;

	if (err || !verdict->damaged)
		return err;
	assert_true(check_pool(FAMFS_REPAIR).damaged);
	OK(evict("c", "#0"));
	*verdict = check_pool(FAMFS_REPAIR);
	verdict->lost += lost;
	return 0;
}

TEST(heavy_damage_is_reported_and_never_read_as_data)
{
	uint64_t whole = 0, salvaged = 0;
	uint8_t *data;

	populate();
	data = bytes_of(0, CHUNK);
	assert_int_equal(pread(pool_fd, data, CHUNK, 30 * MIB), CHUNK);
	for (uint64_t round = 0; round < scaled(300, 10000); round++) {
		struct famfs_verdict verdict;
		struct famfs *fs;
		uint32_t missing;

		random_seed(round);
		memcpy(memory, original, metadata_end);
		assert_int_equal(pwrite(pool_fd, data, CHUNK, 30 * MIB), CHUNK);
		damage_at_random();
		assert_true(famfs_check(pool, NULL, 0, NULL, NULL, &verdict) || verdict.damaged);
		count_missing(FAMFS_OBSERVE, false);
		if (repair(&verdict)) {
			assert_true(all_superblocks_are_damaged());
			continue;
		}
		expect_clean();
		/* New files must not land on old ones. */
		fs = open_host("c", FAMFS_MANUAL);
		for (uint32_t i = 0; i < 8; i++)
			try_put_file(fs, FAMFS_ROOT, text("after%u", i), 3 * PAGE, 1000);
		close_host(fs);
		missing = count_missing(0, verdict.lost);
		assert_true(!missing || verdict.lost);
		++*(verdict.lost ? &salvaged : &whole);
	}
	print_message("%" PRIu64 " repaired whole, %" PRIu64 " salvaged\n", whole, salvaged);
	assert_true(whole && salvaged);
	free(data);
}

/* The other desk and the blank line then agree on an end that is too early. */
TEST(commits_behind_a_lost_desk_and_a_lost_frame_are_found)
{
	populate();
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		memset(memory + desk_at(&super, 1, copy), 0, place_size(&super) / 4);
		memset(memory + second_hosts_first_frame.offset[copy], 0, LINE);
	}
	assert_true(check_pool(FAMFS_REPAIR).lost);
	assert_int_equal(
		path_holds(open_host("c", 0), path_of(FILES - 1), size_of(FILES - 1), FILES - 1),
		1);
}

/* The kernel can poison a whole huge page. */
TEST(the_loss_of_any_one_chunk_of_metadata_costs_no_file)
{
	populate();
	for (uint64_t chunk = 0; chunk < metadata_end; chunk += CHUNK) {
		struct famfs_verdict verdict;

		memset(memory + chunk, 0, CHUNK);
		assert_true(check_pool(0).damaged);
		verdict = check_pool(FAMFS_REPAIR);
		assert_int_equal(verdict.damaged + verdict.lost, 0);
		assert_int_equal(count_missing(0, false), 0);
		memcpy(memory, original, metadata_end);
	}
}

TEST(a_log_that_has_grown_is_found_without_its_roots)
{
	const uint32_t count = 7500;
	struct media_pair roots;
	struct famfs *fs;

	new_pool(64 * MIB);
	fs = open_host("a", 0);
	for (uint32_t i = 0; i < count; i++)
		OK(famfs_create(fs, FAMFS_ROOT, text("%0200u", i), NULL, NULL));
	close_host(fs);
	fs = open_host("a", FAMFS_OBSERVE);
	roots = generation_pair(&fs->log.generation, 0);
	close_host(fs);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		assert_int_equal(pwrite(pool_fd, (uint8_t[LINE]){ 0 }, LINE, roots.offset[copy]),
				 LINE);
	check_pool(FAMFS_REPAIR);
	/* One more has the space that looked free. */
	assert_int_equal(usage_of(open_host("a", 0)).files, count + 1);
	expect_clean();
}

static void note_finding(void *context, const struct famfs_finding *finding)
{
	assert_string_equal(finding->path, "/large");
	*(struct famfs_finding *)context = *finding;
}

TEST(scrub_names_one_flipped_bit)
{
	const uint64_t size = scaled(64, 1024) * MIB, at = size / 3;
	struct famfs_extent *extents;
	struct famfs_finding finding;
	struct famfs_verdict verdict;
	struct famfs *fs;
	size_t count;

	new_pool(size + 64 * MIB);
	fs = open_host("a", FAMFS_MANUAL);
	put_file(fs, "small", 5000, 2);
	OK(famfs_write(create_file(fs, "unsummed"), "x", 1, 0));
	OK(famfs_fsync(open_file(fs, "unsummed", 0)));
	OK(famfs_extents(fs, put_file(fs, "large", size, 1), &extents, &count));
	OK(famfs_scrub(fs, NULL, NULL, NULL, &verdict));
	assert_int_equal(verdict.damaged, 0);
	flip_bits(extents[0].offset + at, 0x10);
	OK(famfs_scrub(fs, note_finding, NULL, &finding, &verdict));
	assert_true(verdict.damaged == 1 && verdict.checked == 2 && verdict.unchecked == 1);
	assert_int_equal(finding.offset, round_down(at, CHUNK));
	assert_int_equal(finding.length, CHUNK);
	free(extents);
}

RUN(CASE(the_loss_of_any_one_chunk_of_metadata_costs_no_file),
    CASE(any_one_line_costs_nothing_and_is_repaired),
    CASE(heavy_damage_is_reported_and_never_read_as_data),
    CASE(commits_behind_a_lost_desk_and_a_lost_frame_are_found),
    CASE(a_log_that_has_grown_is_found_without_its_roots), CASE(scrub_names_one_flipped_bit))
