/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Steps that can be left out with no guarantee breaking, and why it stays. */
#include "sim.h"

#define FEW_PAIRS "generations here have so few pairs that the look for a root refreshed them"
#define AS_AFRESH "scans refresh the desk in time, and a stale word of a filter only pins too much"
#define SOON_FENCED                                                                                \
	"only a crash in the few steps before the next fence shows it, and few seeds have one"
#define LATE_PROMISE "it matters only if a host follows the hub later than its promised reset"
#define RARE(flag) "its race is too rare for seeds to find; commit.pml fails with " flag

static const struct {
	const char *site, *reason;
} survivors[] = {
	{ "write_spans_back fence 1",
	  "a mapping keeps its chunks dirty, so the flush that follows always fences" },
	{ "write_pieces_back fence 1",
	  "the look at the log that lets a piece go fences too, but may be another thread's" },
	{ "start_afresh invalidate 1", AS_AFRESH },
	{ "fs_pin_all fence 1",
	  "the race is an open's, whose fence is caught; a handle comes by here only once" },
	{ "hosts_write_slot_back fence 1", "clearing the entrant fences too, before the tenant "
					   "goes; so does an evictor's last look" },
	{ "fs_finish_conversion fence 1", SOON_FENCED },
	{ "uncount_free_seats fence 1",
	  "the read of the slot fences too, unless a stalled neighbour keeps the lock" },
	{ "hosts_oust fence 1", "opening the door fences too, but a format 1 pool has none" },
	{ "duel step 2", RARE("NO_LAST_SEAL") },
	{ "finish_offer step 1", RARE("NO_STEADY_LOOK") },
	{ "uses_note invalidate 1",
	  "a stale line loses only other hosts' hints, which may be lost" },
	{ "uses_note fence 1",
	  "the look at the desks that moves a window fences too, but may be another thread's" },
	{ "hosts_copy_head fence 1", SOON_FENCED },
	{ "roster_write fence 1", SOON_FENCED },
	{ "hosts_take_copy_over write-back 1",
	  "only a crash shows it, and then as a slot that stays shut while others are free" },
	{ "write_head_back write-back 1",
	  "it takes a kill in a few steps, which `crashes 1 17` has" },
	{ "write_head_back write-back 2", "a simulated module ends before those places" },
	{ "write_head_back fence 1", "its caller fences too, before it frees the seat" },
	{ "move_seat write-back 1", LATE_PROMISE },
	{ "move_seat fence 1", LATE_PROMISE },
	{ "read_copy fence 2", "a stale line fails the checksum, and the other copy is read" },
	{ "refresh_places invalidate 1", AS_AFRESH },
	{ "refresh_places fence 1", AS_AFRESH },
	{ "try_pairs invalidate 1", FEW_PAIRS },
	{ "try_pairs fence 1", FEW_PAIRS },
};

const char *survivor_reason(const char *site)
{
	for (size_t i = 0; i < sizeof(survivors) / sizeof(survivors[0]); i++)
		if (!strcmp(site, survivors[i].site))
			return survivors[i].reason;
	return NULL;
}
