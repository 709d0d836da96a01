/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Each seat's Bloom filter of its open files. An opener adds the file, fences, and then
 * catches up; whoever frees a file reads the filters after its removal has committed. So
 * one of the two sees the other (guarantee 8). A false hit only delays a free.
 */
#include "hosts/hosts.h"

/* All in one word, so that an open stores once; and one in each quarter of it. */
#define BITS_FOR_A_FILE 4U
#define QUARTER (FILTER_WORD_BITS / BITS_FOR_A_FILE)

struct filter {
	uint64_t at;
	uint32_t words;
};

static struct filter filter_of(const struct super *super, uint32_t slot, uint32_t seat)
{
	const uint64_t all = (place_size(super) - PINS_FILTERS) / 8, wide = all / 2 / WIDE_FILTERS;
	const uint64_t at = place_at(super, ROW_PINS, slot) + PINS_FILTERS;
	uint64_t narrow;

	if (seat < WIDE_FILTERS)
		return (struct filter){ at + seat * wide * 8, (uint32_t)wide };
	narrow = min_u64(all / 2 / (seat_count(super) - WIDE_FILTERS), wide);
	return (struct filter){ at + (WIDE_FILTERS * wide + (seat - WIDE_FILTERS) * narrow) * 8,
				(uint32_t)narrow };
}

static uint32_t word_for(famfs_id id, uint32_t words)
{
	return (uint32_t)((mix64(id) >> 32) * words >> 32);
}

static uint32_t bit_for(famfs_id id, uint32_t which)
{
	return which * QUARTER + (uint32_t)((mix64(id) >> 8 * which & 255) * QUARTER >> 8);
}

static struct filter own_filter(const struct hosts *hosts)
{
	return filter_of(&hosts->volume->super, hosts->slot, hosts->seat);
}

int pins_init(struct hosts *hosts)
{
	const uint64_t words = filter_of(&hosts->volume->super, 0, 0).words;

	hosts->pin_counts = calloc(words * FILTER_WORD_BITS, sizeof(*hosts->pin_counts));
	return hosts->pin_counts ? 0 : refuse(ENOMEM);
}

static void write_word(const struct hosts *hosts, struct filter filter, uint32_t word)
{
	const uint64_t at = filter.at + word * sizeof(uint64_t);

	word_set(hosts->volume, at, hosts->pins_all ? WORD_MAX : hosts->filter[word]);
	pool_write_back(hosts->volume->pool, at, sizeof(uint64_t));
}

void pins_write(const struct hosts *hosts)
{
	const struct filter filter = own_filter(hosts);

	for (uint32_t word = 0; word < filter.words; word++)
		if (word_get(hosts->volume, filter.at + word * sizeof(uint64_t)) !=
		    (hosts->pins_all ? WORD_MAX : hosts->filter[word]))
			write_word(hosts, filter, word);
}

static void count(struct hosts *hosts, famfs_id id, int sign)
{
	struct filter filter;
	uint64_t before;
	uint32_t word;

	if (!hosts->owner)
		return;
	filter = own_filter(hosts);
	word = word_for(id, filter.words);
	before = hosts->filter[word];
	for (uint32_t i = 0; i < BITS_FOR_A_FILE; i++) {
		const uint32_t bit = bit_for(id, i);

		if ((hosts->pin_counts[word * FILTER_WORD_BITS + bit] += (uint32_t)sign))
			hosts->filter[word] |= UINT64_C(1) << bit;
		else
			hosts->filter[word] &= ~(UINT64_C(1) << bit);
	}
	if (hosts->filter[word] != before && !hosts->pins_all)
		write_word(hosts, filter, word);
}

void pins_add(struct hosts *hosts, famfs_id id)
{
	count(hosts, id, 1);
}

void pins_remove(struct hosts *hosts, famfs_id id)
{
	count(hosts, id, -1);
}

/* Every word: one that looks right may be a killed predecessor's, and not in memory. */
void pins_add_all(struct hosts *hosts)
{
	const struct filter filter = own_filter(hosts);

	hosts->pins_all = true;
	for (uint32_t word = 0; word < filter.words; word++)
		write_word(hosts, filter, word);
}

void pins_remove_all(struct hosts *hosts)
{
	hosts->pins_all = false;
	pins_write(hosts);
}

int pins_read(const struct hosts *hosts, seat_array *seats, u64_array *words)
{
	const struct volume *volume = hosts->volume;

	words->count = 0;
	if (is_format1(&volume->super))
		return 0;
	/* All the room first, as the seats point into it. */
	if (array_reserve(words, seats->count * filter_of(&volume->super, 0, 0).words))
		return -ENOMEM;
	for (struct seat *seat = seats->at; seat < seats->at + seats->count; seat++) {
		uint64_t common = WORD_MAX;
		struct filter filter;

		if (seat->owner == WORD_BAD)
			continue;
		filter = filter_of(&volume->super, seat->slot, seat->index);
		pool_refresh(volume->pool, filter.at, filter.words * sizeof(uint64_t));
		seat->filter = words->at + words->count;
		/* A damaged word has all its bits. */
		for (uint32_t i = 0; i < filter.words; i++)
			common &= words->at[words->count++] =
				word_get(volume, filter.at + i * sizeof(uint64_t));
		seat->filter_words = common == WORD_MAX ? 0 : filter.words;
	}
	return 0;
}

bool pins_include(const struct seat *seat, famfs_id id)
{
	for (uint32_t i = 0; seat->filter_words && i < BITS_FOR_A_FILE; i++)
		if (!(seat->filter[word_for(id, seat->filter_words)] >> bit_for(id, i) & 1))
			return false;
	return true;
}

bool pins_are_crowded(const struct seat *seat, famfs_id id)
{
	return __builtin_popcountll(seat->filter[word_for(id, seat->filter_words)]) >
	       (int)FILTER_WORD_BITS / 2;
}
