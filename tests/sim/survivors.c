/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Steps that can be left out with no guarantee breaking, and why it stays. */
#include "sim.h"

#define FEW_PAIRS "generations here have so few pairs that the look for a root refreshed them"
#define RARE(flag) "its race is too rare for seeds to find; commit.pml fails with " flag

static const struct {
	const char *site, *reason;
} survivors[] = {
	{ "write_spans_back fence 1",
	  "a mapping keeps its chunks dirty, so the flush that follows always fences" },
	{ "write_pieces_back fence 1",
	  "the look at the log that lets a piece go fences too, but may be another thread's" },
	{ "start_afresh invalidate 1",
	  "scans refresh the desk in time, and a stale word of a filter only pins too much" },
	{ "fs_pin_all fence 1",
	  "the race is an open's, whose fence is caught; a handle comes by here only once" },
	{ "hosts_give_up_slot fence 1", "clearing the entrant fences too, before the tenant goes" },
	{ "fs_finish_conversion fence 1",
	  "only a crash in the few steps before the next fence shows it, and few seeds have one" },
	{ "uncount_free_seats fence 1",
	  "the read of the slot fences too, unless a stalled neighbour keeps the lock" },
	{ "hosts_oust fence 1", "opening the door fences too, but a format 1 pool has none" },
	{ "duel step 2", RARE("NO_LAST_SEAL") },
	{ "finish_offer step 1", RARE("NO_STEADY_LOOK") },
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
