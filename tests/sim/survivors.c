/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Cache maintenance that can be left out with no guarantee breaking, and why it stays. */
#include "sim.h"

static const struct {
	const char *site, *reason;
} survivors[] = {
	{ "write_spans_back fence 1",
	  "a mapping keeps its chunks dirty, so the flush that follows always fences" },
	{ "write_pieces_back fence 1",
	  "the look at the log that lets a piece go fences too, but may be another thread's" },
};

const char *survivor_reason(const char *site)
{
	for (size_t i = 0; i < sizeof(survivors) / sizeof(survivors[0]); i++)
		if (!strcmp(site, survivors[i].site))
			return survivors[i].reason;
	return NULL;
}
