/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A desk is the part of a host's slot through which it commits. It is stored twice. Its host
 * writes both copies before each step that rests on them, and others read both, so either will do.
 */
#ifndef FAMFS_DESK_H
#define FAMFS_DESK_H

#include "format/frame.h"
#include "hosts/hosts.h"

/* One line of every used slot's desk. */
struct desks {
	const struct volume *volume;
	uint32_t count;
	uint64_t offsets[DESKS_MAX * COPIES + 2];
	uint64_t lines[DESKS_MAX * COPIES + 2][LINE / 8];
};

/* Where the committed log ends. */
struct log_end {
	uint64_t position;
	uint64_t parity; /* 0 or DONE_PARITY; it changes with each generation */
	uint64_t root[COPIES];
	uint32_t slot; /* whose desk says so */
	uint32_t lost; /* 1 + a slot whose `done` is damaged in both copies */
};

/* The device to which the table has moved, where the log goes on; or 0, as none moves there. */
static inline uint32_t log_end_hub(const struct log_end *end)
{
	for (uint32_t copy = 0; copy < COPIES; copy++)
		if (!FAMFS_WITHIN_DEVICE(end->root[copy]) &&
		    FAMFS_DEVICE_OF(end->root[copy]) < DEVICES)
			return FAMFS_DEVICE_OF(end->root[copy]);
	return 0;
}

struct offer {
	struct media_offer head;
	uint8_t frame[PAGE];
};

enum desk_scan {
	SCAN_ALL,
	/* For the holder of the host's lock: ours come from the cache, and eviction is looked at.
	 */
	SCAN_OTHERS,
};

/* `line` is DESK_TURN or DESK_TICKET. All are as new as the call. */
void desks_read(struct hosts *hosts, uint64_t line, enum desk_scan scan, struct desks *desks);

static inline uint64_t desks_word(const struct desks *desks, uint32_t slot, uint32_t copy,
				  uint32_t word)
{
	const uint32_t i = slot * COPIES + copy;

	return word_decode(desks->volume->super.seed, desks->offsets[i] + word * sizeof(uint64_t),
			   desks->lines[i][word]);
}

/* The higher of the two copies, or WORD_BAD if neither is valid. */
uint64_t desks_highest(const struct desks *desks, uint32_t slot, uint32_t word);
/* From lines of DESK_TURN. */
struct log_end desks_end(const struct desks *desks);

/* One desk's word as this host has it cached, chosen as by desks_highest(). */
uint64_t desk_get(const struct volume *volume, uint32_t slot, uint64_t line, uint32_t word);
/* Stores to both copies. -EIO if neither takes it. */
int desk_set(const struct volume *volume, uint32_t slot, uint64_t line, uint32_t word,
	     uint64_t value);
void desk_write_back(const struct volume *volume, uint32_t slot, uint64_t line);
void desk_set_roots(const struct volume *volume, uint32_t slot, uint64_t done,
		    const uint64_t root[COPIES]);

static inline bool offer_has_frame(const struct media_offer *head)
{
	return (head->done & POSITION_MAX) != head->position;
}

/* Of two offers by one host. A frame may follow a seal under the same ballot. */
static inline bool offer_is_later(const struct media_offer *a, const struct media_offer *b)
{
	if (a->ballot != b->ballot)
		return a->ballot > b->ballot;
	return a->position != b->position ? a->position > b->position : offer_has_frame(a);
}

/* Of its frame, in whole lines. */
uint64_t offer_length(const struct offer *offer);
/* Sets the sum. Leaves the fence to the caller. */
int desk_stage(const struct volume *volume, uint32_t slot, uint32_t stage, struct offer *offer);
/* Before desk_offer(), with a fence in between. */
void desk_invalidate_stages(const struct volume *volume, uint32_t slot);
#define ANY_POSITION 0
/* False unless the stage holds a whole offer for that position. */
bool desk_offer(const struct volume *volume, uint32_t slot, uint32_t stage, uint64_t position,
		struct offer *offer);
/* What the host may yet write of the log's space, if it has stopped. Adds to the list. */
int desk_reach(const struct volume *volume, uint32_t slot, extent_array *reach);
/* Writes back all that a killed process of this host may have left dirty there. No fence. */
void desk_clean_up(const struct volume *volume, uint32_t slot);

/* Makes every desk empty. Leaves the fence to the caller. */
int desks_format(const struct volume *volume);
/* For a pool that no host has joined: the first slot gets the end of the log. */
void desks_begin(const struct volume *volume, const struct generation *generation);
/* How many copies of the worse line have a damaged word. */
uint32_t desk_damage(const struct volume *volume, uint32_t slot);
/* Rewrites damaged words from the other copy, or as zero. No fence. */
void desk_mend(const struct volume *volume, uint32_t slot);

#endif
