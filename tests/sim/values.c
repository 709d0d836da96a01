/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "values.h"

#include "fs/fs.h"

static uint64_t word_of(famfs_id id, uint64_t index)
{
	return id << 32 | index;
}

int value_put(struct famfs *fs, famfs_id dir, const char *name, uint64_t size, bool is_charged)
{
	struct famfs_change draft = { .kind = FAMFS_DRAFT,
				      .dir = is_charged ? dir : 0,
				      .size = size };
	int err = famfs_commit(fs, &draft, 1, 0);
	uint64_t *words = err ? NULL : sim_realloc(NULL, size + 8);

	if (err)
		return err;
	for (uint64_t i = 0; words && i < size / 8; i++)
		words[i] = word_of(draft.id, i);
	err = words ? famfs_fill(draft.file, words, NULL) ?: famfs_publish(draft.file, dir, name, 0)
		    : -ENOMEM;
	note_blame();
	sim_free(words);
	famfs_file_close(draft.file);
	return err;
}

struct famfs_file *value_open(struct famfs *fs, famfs_id dir, const char *name)
{
	struct famfs_file *file = NULL;
	struct famfs_stat st;
	const int err = famfs_lookup(fs, dir, name, &st) ?: famfs_file_open(fs, st.id, 0, &file);

	if (err != -ENOENT && err != -ESTALE)
		EXPECT(err, "opening a value");
	return file;
}

static void check_words(famfs_id id, const uint64_t *words, uint64_t offset, uint64_t length)
{
	for (uint64_t i = 0; i < length / 8; i++)
		REQUIRE(words[i] == word_of(id, offset / 8 + i),
			"value %" PRIu64 " has %#" PRIx64 " at %" PRIu64, id, words[i],
			offset + i * 8);
}

void value_check(struct famfs_file *file)
{
	uint64_t words[PAGE / 8];
	int64_t got;

	for (uint64_t at = 0; (got = famfs_read(file, words, PAGE, at)) > 0; at += PAGE)
		check_words(famfs_file_id(file), words, at, (uint64_t)got);
	EXPECT((int)got, "reading a value");
}

void value_check_mapping(struct famfs *fs, famfs_id id, const void *address, uint64_t length)
{
	uint64_t words[PAGE / 8];

	for (uint64_t at = 0; at < length; at += PAGE) {
		read_or_zero(fs->volume.pool, spans_find(view_spans(address), at, at + PAGE).offset,
			     words, PAGE);
		check_words(id, words, at, min_u64(PAGE, length - at));
	}
}

static struct famfs *oracle;
static void (*checker)(const struct famfs *oracle);

static bool is_dirty(const struct host *host, uint64_t offset)
{
	const uint64_t address = address_of(oracle->volume.pool, offset, PAGE);

	/* The log may still be on one that is retiring, and nothing else ever will. */
	return oracle->catalog->states[FAMFS_DEVICE_OF(offset)] != DEVICE_RETIRING &&
	       address != UINT64_MAX && host->dirty_in_page[address / PAGE];
}

static void follow(void)
{
	const int err = famfs_sync(oracle);

	REQUIRE(!err, "following: %s", famfs_strerror(err));
	for (struct famfs_extent gap = { 0 };
	     (gap = space_after(&oracle->catalog->space, gap.offset + gap.length)).length;)
		for (uint64_t at = gap.offset; at < gap.offset + gap.length; at += PAGE)
			for (uint32_t h = 0; h < plan.hosts; h++)
				REQUIRE(!is_dirty(&hosts[h], at),
					"host %u has a dirty line in free space, at %" PRIu64, h,
					at);
	checker(oracle);
}

static void look(void)
{
	as_oracle(follow);
}

static void open_oracle(void)
{
	oracle = open_pool(FAMFS_OBSERVE);
}

void values_watch(void (*check)(const struct famfs *))
{
	checker = check;
	as_oracle(open_oracle);
	on_commit = look;
}
