/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A stand-in for the first release makes directories, while other hosts read and convert. */
#include <stdio.h>

#include "model.h"

#include "format1/format1.h"
#include "fs/fs.h"

#define COPY_SIZE (2 * PAGE)
#define OLD_SLOTS 2

static struct volume old;
static uint64_t generation, start, position, chain;
static uint64_t ids[32];
static uint32_t made, made_after;
static bool old_host_is_in;

static uint64_t copy_at(uint32_t copy, uint64_t number)
{
	return spare_at(&old.super) + PAGE + (number % 2 * COPIES + copy) * COPY_SIZE;
}

/* The root is number 0. A frame's position is the id that it makes. */
static void append(uint32_t first, uint32_t end, uint8_t flags)
{
	struct media_frame header = { .chain = chain, .position = position, .flags = flags };
	byte_array frame = { 0 };

	REQUIRE(!array_reserve(&frame, COPY_SIZE), "no memory");
	frame.count = sizeof(header);
	for (uint32_t i = first; i < end; i++)
		record_encode(&(struct record){ .type = RECORD_NODE,
						.id = ids[i],
						.dir = i ? FAMFS_ROOT : 0,
						.born = ids[i],
						.mode = S_IFDIR | 0755,
						.tail = &(char){ (char)('A' + i) },
						.tail_length = i != 0 },
			      &frame);
	header.length = (uint32_t)frame.count;
	frame_seal(old.super.seed, &header, frame.at);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		pool_stream(old.pool, copy_at(copy, generation) + (position - start) * LINE,
			    frame.at, round_up(frame.count, LINE));
	chain = header.sum;
	position += frame_lines(frame.count);
	sim_free(frame.at);
}

static void write_generation(void)
{
	uint64_t root[2 * LINE / 8] = { 0 };

	generation++;
	position = start = generation == 1 ? FIRST_POSITION : start + COPY_SIZE / LINE;
	chain = 0;
	append(0, 1 + made, FRAME_CHECKPOINT);
	memcpy(root + 1, (uint64_t[]){ generation, start, position, chain, 0, 0, 1 | 1ULL << 32 },
	       LINE - 8);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		((struct media_extent *)(root + LINE / 8))[copy] = extent_encode(
			(struct famfs_extent){ copy_at(copy, generation), COPY_SIZE });
	root[0] = checksum(old.super.seed, root + 1, sizeof(root) - 8);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		pool_stream(old.pool, FORMAT1_ROOT_AT(copy, generation), root, sizeof(root));
}

static void put_word(uint64_t at, uint64_t value)
{
	word_set(&old, at, value);
	pool_persist(old.pool, at, sizeof(value));
}

static void move_heads(void)
{
	pool_fence(old.pool);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		put_word(FORMAT1_HEAD_AT(copy), position);
}

static void format(void)
{
	static const uint64_t words[] = { SLOT_RACE, SLOT_DOOR,	      SLOT_KEY,	     SLOT_BOOT,
					  SLOT_BEAT, SLOT_SEATS_USED, SLOT_KEY_AGAIN };

	old.super = (struct super){ .uuid = { 1 },
				    .pool_size = DATA_START + plan.data_pages * PAGE,
				    .slot_size = SLOT_SIZE_SMALL,
				    .log_size = COPY_SIZE / 2,
				    .near_rows = FORMAT1_SLOTS_START,
				    .version = 1,
				    .slot_count = SLOTS_MAX };
	old.super.data_start = spare_at(&old.super) + 17 * PAGE;
	pool_open("", POOL_WRITE, &old.pool);
	for (uint32_t copy = 0; copy <= COPIES; copy++)
		volume_write_super(old.pool, &old.super,
				   copy < COPIES ? SUPER_AT(copy) : spare_at(&old.super));
	for (uint32_t slot = 0; slot < OLD_SLOTS; slot++) {
		put_word(FORMAT1_EVICTION_AT(slot), 0);
		for (size_t i = 0; i < sizeof(words) / sizeof(words[0]); i++)
			put_word(slot_at(&old.super, slot) + words[i], 0);
	}
	generation = 0;
	ids[0] = FAMFS_ROOT;
	write_generation();
	move_heads();
	pool_close(old.pool);
}

static void be_the_first_release(void)
{
	const uint64_t slot = slot_at(&old.super, 0);
	struct identity identity;
	struct super now;

	sim_sleep((int64_t)random_below(one_in(2) ? 200 : 1) * MICROSECOND);
	machine_identity(NULL, &identity);
	pool_open("", POOL_WRITE, &old.pool);
	pool_lock(old.pool, POOL_PROCESS, lock_key_reach(seat_id_of(0, 0)), POOL_EXCLUSIVE);
	put_word(slot + SLOT_DOOR, DOOR_SHUT);
	put_word(slot + SLOT_KEY, identity.key & WORD_MAX);
	put_word(slot + SLOT_SEATS_USED, 1);
	old_host_is_in = !volume_read_super(old.pool, SUPER_AT(0), &now) && is_format1(&now) &&
			 !now.converting;
	for (uint64_t n = random_below(12); old_host_is_in && n--;) {
		const bool renews = one_in(3);

		ids[made + 1] = position;
		if (renews)
			write_generation();
		else
			append(made + 1, made + 2, 0);
		move_heads();
		made += !renews;
		sim_sleep((int64_t)random_below(40) * MICROSECOND);
		current->drowsiness = 0;
	}
	if (old_host_is_in && one_in(3)) {
		/* As if killed: in the middle of a checkpoint, and with a late seat. */
		pool_write(old.pool, copy_at(0, generation + 1), ids, sizeof(ids));
		pool_write(old.pool, slot + SLOT_SIZE_SMALL / 2, ids, sizeof(ids));
	} else {
		old_host_is_in = false;
		put_word(slot + SLOT_SEATS_USED, 0);
	}
	old_host_is_in = false;
	pool_close(old.pool);
}

static void note_death(struct process *process, enum fault fault)
{
	(void)fault;
	old_host_is_in &= process->run != be_the_first_release;
}

static void check_super(uint64_t offset, const void *bytes)
{
	const uint64_t dirty[] = { copy_at(0, generation + 1),
				   slot_at(&old.super, 0) + SLOT_SIZE_SMALL / 2 };

	if (offset != SUPER_AT(0) || ((const struct media_super *)bytes)->version == 1)
		return;
	REQUIRE(!old_host_is_in, "a pool was converted under the first release");
	for (size_t i = 0; i < 2; i++)
		REQUIRE(hosts[0].state[dirty[i] / LINE] != DIRTY,
			"a pool was converted while the first release had left a line dirty");
}

static int open_with(uint32_t flags, struct famfs **fs)
{
	return famfs_open("", &(struct famfs_options){ .flags = flags | FAMFS_MANUAL }, fs);
}

static void read_meanwhile(void)
{
	struct famfs *fs = NULL;

	for (uint32_t round = 0; round < 40; round++) {
		const uint32_t before = made + made_after;
		const int err = fs ? famfs_sync(fs) : open_with(FAMFS_OBSERVE, &fs);

		REQUIRE(!err || err == -ENODEV, "reading beside a conversion: %s",
			famfs_strerror(err));
		REQUIRE(err || fs->catalog->directories > before, "a reader misses a directory");
		if (err) {
			famfs_close(fs);
			fs = NULL;
		}
		sim_sleep((int64_t)random_below(60) * MICROSECOND);
		current->drowsiness = 0;
	}
	famfs_close(fs);
}

static void convert(void)
{
	struct famfs *fs;
	char name[16];
	int err;

	sim_sleep((int64_t)random_below(one_in(2) ? 1000 : 100) * MICROSECOND);
	err = open_with(0, &fs);
	REQUIRE(!err || (!calm && (err == -EBUSY || is_excusable(err))), "converting: %s",
		famfs_strerror(err));
	if (err)
		return;
	snprintf(name, sizeof(name), "%u.%u", current->host->index, calm);
	made_after += !famfs_mkdir(fs, FAMFS_ROOT, name, NULL, NULL);
	famfs_close(fs);
}

static void finish(void)
{
	REQUIRE(!famfs_evict("", NULL, CONVERTER), "evicting the converter");
	convert();
}

static void check(void)
{
	struct famfs *fs = open_pool(FAMFS_OBSERVE);
	struct famfs_verdict verdict;

	REQUIRE(fs->catalog->directories > made + made_after, "a conversion lost a directory");
	for (uint32_t copy = 0; copy <= COPIES; copy++) {
		const uint64_t at = copy < COPIES ? SUPER_AT(copy) : spare_at(&fs->volume.super);
		struct super super;

		REQUIRE(!volume_read_super(fs->volume.pool, at, &super) && !is_format1(&super),
			"a superblock is left in format 1");
	}
	famfs_close(fs);
	REQUIRE(!famfs_check("", NULL, 0, NULL, NULL, &verdict) && !verdict.damaged,
		"a converted pool is damaged");
}

void story_conversion(void)
{
	plan.fault_rate *= 2;
	plan.failing_allocation = 0;
	made = made_after = 0;
	old_host_is_in = false;
	as_oracle(format);
	on_death = note_death;
	on_landing = check_super;
	spawn(&hosts[0], be_the_first_release);
	spawn(&hosts[1], read_meanwhile);
	for (uint32_t i = 0; i < min_u64(plan.hosts, 3); i++)
		spawn(&hosts[i], convert);
	run_all();
	calm = true;
	on_landing = NULL;
	/* An eviction asserts as much. */
	crash_host(&hosts[1]);
	crash_host(&hosts[2]);
	run_on(&hosts[0], finish);
	memory_land_all();
	run_on(&hosts[1], check);
}
