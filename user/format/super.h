/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The superblock, and the self-checking words that depend on it. */
#ifndef FAMFS_SUPER_H
#define FAMFS_SUPER_H

#include "famfs.h"
#include "format/media.h"

struct super {
	uint8_t uuid[16];
	uint64_t seed; /* from the UUID; under every other checksum */
	uint64_t pool_size, data_start;
	uint64_t slot_size, log_size;
	uint64_t formatter;
	int64_t time;
	uint64_t near_rows, far_rows;
	uint32_t version;
	uint32_t slot_count;
	uint32_t inset; /* of each place in the host table; not 0 in a converted pool */
	bool converting;
	bool coherent;
	char label[FAMFS_LABEL_MAX + 1];
};

/* Also sets the seed. */
void super_encode(struct super *super, struct media_super *media);
/* -EMEDIUMTYPE: not ours. -EUCLEAN: ours, damaged. -EPROTONOSUPPORT: ours, too new. */
int super_decode(const struct media_super *media, struct super *super);

/* Sets the rows of a new pool, which has its slot_size. */
void super_place_rows(struct super *super);

static inline bool is_format1(const struct super *super)
{
	return super->version == 1;
}

static inline uint64_t row_size(const struct super *super)
{
	return super->slot_count * super->slot_size;
}

static inline uint64_t place_size(const struct super *super)
{
	return super->slot_size - super->inset;
}

static inline uint64_t place_at(const struct super *super, enum row row, uint32_t slot)
{
	return (row < ROW_PINS ? super->near_rows : super->far_rows) + row % 2 * row_size(super) +
	       slot * super->slot_size + super->inset;
}

static inline uint64_t slot_at(const struct super *super, uint32_t slot)
{
	return place_at(super, ROW_SLOT, slot);
}

/* Staggered where there is room: in one set of a processor's cache, a scan takes twice as long. */
static inline uint64_t desk_at(const struct super *super, uint32_t slot, uint32_t copy)
{
	const uint64_t skew =
		super->slot_size == SLOT_SIZE_LARGE ? (slot * COPIES + copy) * LINE % PAGE : 0;

	return place_at(super, copy ? ROW_DESK_AGAIN : ROW_DESK, slot) + skew;
}

static inline uint64_t eviction_at(const struct super *super, uint32_t slot)
{
	return is_format1(super) ? FORMAT1_EVICTION_AT(slot)
				 : place_at(super, ROW_PINS, slot) + PINS_EVICTION;
}

static inline uint64_t tenant_at(const struct super *super, uint32_t slot)
{
	return place_at(super, ROW_PINS, slot) + PINS_TENANT;
}

static inline uint64_t entrant_at(const struct super *super, uint32_t slot)
{
	return place_at(super, ROW_PINS, slot) + PINS_ENTRANT;
}

static inline uint32_t seat_count(const struct super *super)
{
	return (uint32_t)((place_size(super) - SLOT_SEATS) / SEAT_SIZE);
}

/* The longest frame that a host can offer. */
static inline uint64_t stage_room(const struct super *super)
{
	return min_u64(round_down((place_size(super) - DESK_STAGES) / 2, LINE) - LINE, PAGE);
}

/* A third superblock, far from the others. */
static inline uint64_t spare_at(const struct super *super)
{
	return is_format1(super) ? super->near_rows + row_size(super)
				 : super->far_rows + 2 * row_size(super);
}

#define SPARE_PLACES 4
/* Where it may be. In this order, as a later place may hold file data. */
extern const uint64_t spare_places[SPARE_PLACES];

/* The log's first space is what the table leaves free below data_start. Some may be empty. */
#define FIRST_EXTENTS 4
void super_first_space(const struct super *super, struct famfs_extent extents[FIRST_EXTENTS]);
uint64_t super_first_size(const struct super *super);

#define WORD_MAX ((UINT64_C(1) << 48) - 1)
#define WORD_BAD UINT64_MAX

/* The check covers the pool and the place, and is never 0 nor all ones. */
static inline uint64_t word_encode(uint64_t seed, uint64_t offset, uint64_t value)
{
	return (mix64(mix64(seed + offset) ^ value) % 0xfffe + 1) << 48 | value;
}

static inline uint64_t word_decode(uint64_t seed, uint64_t offset, uint64_t word)
{
	return word == word_encode(seed, offset, word & WORD_MAX) ? word & WORD_MAX : WORD_BAD;
}

/* The offset of a line, as the value of a word: its device goes in the low bits. */
static inline uint64_t offset_pack(uint64_t offset)
{
	return FAMFS_WITHIN_DEVICE(offset) | FAMFS_DEVICE_OF(offset) % LINE;
}

static inline uint64_t offset_unpack(uint64_t value)
{
	return value == WORD_BAD ? value : device_start(value % LINE) + round_down(value, LINE);
}

uint64_t checksum(uint64_t seed, const void *bytes, size_t length);

/* A chunk's data checksum is chained over steps of this size, from a seed of 0. */
#define DATA_SUM_STEP min_u64(64 * KIB, CHUNK)

#endif
