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
	uint32_t slot_count;
	bool coherent;
	char label[FAMFS_LABEL_MAX + 1];
};

/* Also sets the seed. */
void super_encode(struct super *super, struct media_super *media);
/* -EMEDIUMTYPE: not ours. -EUCLEAN: ours, damaged. -EPROTONOSUPPORT: ours, too new. */
int super_decode(const struct media_super *media, struct super *super);

static inline uint64_t slot_at(const struct super *super, uint32_t slot)
{
	return SLOTS_START + slot * super->slot_size;
}

static inline uint32_t seat_count(const struct super *super)
{
	return (uint32_t)((super->slot_size - SLOT_SEATS) / SEAT_SIZE);
}

/* A third superblock, far from the others, that only fsck reads. */
static inline uint64_t spare_at(const struct super *super)
{
	return slot_at(super, super->slot_count);
}

/* From here to data_start is the log's first space. */
static inline uint64_t log_space_at(const struct super *super)
{
	return round_up(spare_at(super) + sizeof(struct media_super), PAGE);
}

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

uint64_t checksum(uint64_t seed, const void *bytes, size_t length);

/* A chunk's data checksum is chained over steps of this size, from a seed of 0. */
#define DATA_SUM_STEP (64 * KIB)

#endif
