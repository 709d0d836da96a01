/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The input is a list of changes to a small pool's metadata. Most are made before
 * the checksums are, so that they reach the logic. The pool is then read, checked,
 * repaired and written; anything may fail, but nothing may crash or hang.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fs/fs.h"

#define REQUIRE(condition) ((condition) ? (void)0 : abort())
#define DATA_START (SLOTS_START + 28 * PAGE)
#define POOL_SIZE (DATA_START + 64 * PAGE)

enum region {
	SUPER,
	ROOT,
	LOG,
	LOG_AGAIN,
	HEAD_WORD,
	SLOT_WORD,
	EVICTION_WORD,
	LOG_TOO
};

struct poke {
	uint8_t region : 3, after_sums : 1, only_copy : 2, length : 2;
	uint16_t offset;
	uint32_t value;
} MEDIA;

static uint8_t *pool, original[DATA_START];
static char path[32];
static struct super super = { .pool_size = POOL_SIZE,
			      .data_start = DATA_START,
			      .slot_size = 1024,
			      .near_rows = SLOTS_START,
			      .far_rows = SLOTS_START + 4 * PAGE,
			      .version = FORMAT_VERSION,
			      .log_size = 4 * KIB,
			      .slot_count = 8 };
static uint64_t log_at[COPIES], log_length, root_at[COPIES], checkpoint_length, first_chain;

/* A hang in a commit must not keep the fuzzer's alarm out. */
void __wrap_machine_block_signals(sigset_t *saved)
{
	pthread_sigmask(SIG_BLOCK, NULL, saved);
}

static struct famfs *open_as(const char *host, uint32_t flags)
{
	struct famfs *fs = NULL;

	famfs_open(path, &(struct famfs_options){ .host = host, .flags = flags | FAMFS_MANUAL },
		   &fs);
	return fs;
}

static void populate(struct famfs *fs)
{
	static const struct famfs_origin origin = { .path = "/nonexistent/origin",
						    .size = 3 * PAGE };
	static const uint8_t bytes[3 * PAGE] = { 1 };
	struct famfs_change changes[] = {
		{ .kind = FAMFS_MKDIR, .dir = FAMFS_ROOT, .name = "d" },
		{ .kind = FAMFS_SYMLINK, .dir = FAMFS_RESULT_OF(0), .name = "l", .target = "../f" },
		{ .kind = FAMFS_CACHE, .dir = FAMFS_ROOT, .name = "c", .origin = &origin },
		{ .kind = FAMFS_CREATE, .dir = FAMFS_ROOT, .name = "w", .flags = FAMFS_AND_OPEN },
		{ .kind = FAMFS_DRAFT, .size = sizeof(bytes) },
	};

	REQUIRE(!famfs_commit(fs, changes, sizeof(changes) / sizeof(changes[0]), 0));
	REQUIRE(famfs_write(changes[3].file, bytes, sizeof(bytes), 0) > 0);
	REQUIRE(!famfs_truncate(changes[3].file, 100) && !famfs_fill(changes[4].file, bytes, NULL));
	REQUIRE(!famfs_publish(changes[4].file, FAMFS_ROOT, "f", 0));
	REQUIRE(!famfs_rename(fs, FAMFS_ROOT, "w", changes[0].id, "l", FAMFS_EXCHANGE));
	REQUIRE(!famfs_unlink(fs, FAMFS_ROOT, "w"));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const int fd = memfd_create("pool", MFD_CLOEXEC);
	const struct generation *g;
	struct pool *raw;
	struct famfs *fs;

	(void)argc;
	(void)argv;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	REQUIRE(!ftruncate(fd, POOL_SIZE) && !pool_open(path, POOL_WRITE, &raw) &&
		!fs_write_empty(raw, &super));
	pool_close(raw);
	pool = mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	REQUIRE(pool != MAP_FAILED && (fs = open_as("a", 0)));
	populate(fs);
	g = &fs->log.generation;
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		root_at[copy] = generation_pair(g, 0).offset[copy];
		log_at[copy] = root_at[copy] + g->checkpoint_line * LINE;
	}
	log_length = (generation_line(g, fs->log.position) - g->checkpoint_line) * LINE;
	checkpoint_length = (g->log_line - g->checkpoint_line) * LINE;
	first_chain = g->chain;
	/* With its process still in its seat, and its files open. */
	memcpy(original, pool, sizeof(original));
	famfs_close(fs);
	return 0;
}

static void put_word(uint64_t offset, uint64_t value)
{
	const uint64_t word = word_encode(super.seed, offset, value);

	memcpy(pool + offset, &word, sizeof(word));
}

static void apply(const struct poke *poke, uint32_t copy)
{
	const uint32_t value = poke->value;
	uint64_t at = log_at[copy] + poke->offset % log_length;

	if (poke->region == SUPER)
		at = SUPER_AT(copy) + poke->offset % sizeof(struct media_super);
	else if (poke->region == ROOT)
		at = root_at[copy] + poke->offset % (2 * LINE);
	else if (poke->region == HEAD_WORD)
		at = desk_at(&super, poke->offset % 2, copy) + poke->offset / 2 * 8ULL % (4 * LINE);
	else if (poke->region == SLOT_WORD)
		at = SLOTS_START + poke->offset * 8ULL % (3 * super.slot_size);
	else if (poke->region == EVICTION_WORD)
		at = eviction_at(&super, poke->offset % 3) + poke->offset / 3 * 8ULL % (4 * LINE);
	if (poke->region >= HEAD_WORD && poke->region <= EVICTION_WORD && !poke->after_sums)
		put_word(at, (uint64_t)value << (poke->length == 3 ? 16 : 0));
	else
		memcpy(pool + at, &value, poke->length + 1U);
}

static void set_sum(uint8_t *sum, uint64_t seed, size_t length)
{
	const uint64_t value = checksum(seed, sum + 8, length - 8);

	memcpy(sum, &value, sizeof(value));
}

static void fix_sums(uint32_t copy)
{
	uint8_t *root = pool + root_at[copy];
	struct media_root root_header;
	struct media_frame header;
	uint64_t chain = first_chain;

	set_sum(pool + SUPER_AT(copy) + 8, 0, sizeof(struct media_super) - 8);
	for (uint64_t at = 0; at < log_length; at += round_up(header.length, LINE)) {
		uint8_t *frame = pool + log_at[copy] + at;

		if (at >= checkpoint_length)
			memcpy(frame + offsetof(struct media_frame, chain), &chain, sizeof(chain));
		memcpy(&header, frame, sizeof(header));
		if (header.length < sizeof(header) || header.length > log_length - at)
			break;
		set_sum(frame, super.seed, round_up(header.length, LINE));
		if (at >= checkpoint_length)
			memcpy(&chain, frame, sizeof(chain));
	}
	memcpy(&root_header, root, sizeof(root_header));
	if (root_size(root_header.pair_count) < PAGE)
		set_sum(root, super.seed, root_size(root_header.pair_count));
}

static int note_file(void *context, const struct famfs_event *event)
{
	return S_ISREG(event->node->st.mode) && !(event->node->st.flags & FAMFS_STAT_PARTIAL)
		       ? array_push((u64_array *)context, event->id)
		       : 0;
}

static int ignore_record(void *context, const struct famfs_record *record)
{
	(void)context;
	return !record->kind;
}

static void read_everything(struct famfs *fs)
{
	static uint8_t bytes[4 * PAGE];
	struct famfs_host *hosts = NULL;
	struct famfs_pin *pins = NULL;
	struct famfs_watch *watch;
	struct famfs_usage usage;
	struct famfs_file *file;
	u64_array ids = { 0 };
	uint64_t position = 0;
	size_t count;

	if (!famfs_watch_open(fs, 0, &watch))
		famfs_watch_all(watch, note_file, &ids);
	for (size_t i = 0; i < ids.count; i++)
		if (!famfs_file_open(fs, ids.at[i], 0, &file))
			famfs_read(file, bytes, sizeof(bytes), 0);
	famfs_resolve(fs, "d/l/../w", 0, NULL);
	famfs_usage(fs, &usage);
	famfs_hosts(fs, &hosts, &count);
	famfs_pins(fs, &pins, &count);
	famfs_read_log(fs, &position, ignore_record, NULL);
	free(hosts);
	free(pins);
	array_free(&ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	struct famfs_verdict verdict;
	struct famfs_file *draft;
	struct famfs *fs;

	memcpy(pool, original, sizeof(original));
	for (uint32_t after_sums = 0; after_sums < 2; after_sums++)
		for (uint32_t copy = 0; copy < COPIES; copy++) {
			if (after_sums)
				fix_sums(copy);
			for (size_t at = 0; at + sizeof(struct poke) <= length;
			     at += sizeof(struct poke)) {
				struct poke poke;

				memcpy(&poke, bytes + at, sizeof(poke));
				if (poke.after_sums == after_sums && poke.only_copy != 1 + !copy)
					apply(&poke, copy);
			}
		}
	if ((fs = open_as("b", FAMFS_OBSERVE)))
		read_everything(fs);
	famfs_close(fs);
	famfs_check(path, &(struct famfs_options){ .host = "b" }, FAMFS_REPAIR, NULL, NULL,
		    &verdict);
	if ((fs = open_as("a", 0))) {
		famfs_unlink(fs, FAMFS_ROOT, "f");
		if (!famfs_draft(fs, 2 * PAGE, NULL, &draft))
			famfs_publish(draft, FAMFS_ROOT, "new", 0);
	}
	famfs_close(fs);
	return 0;
}
