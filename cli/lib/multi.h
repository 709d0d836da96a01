/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The lists of files that `creat` and `verify` take, and work through in parallel. */
#ifndef CLI_MULTI_H
#define CLI_MULTI_H

#include "lib/args.h"
#include "lib/trail.h"
#include "lib/tree.h"

struct item {
	const char *path;
	struct trail *trail; /* in its place, for an item that a walk found */
	uint64_t size, seed;
	bool seeded;
	struct place place; /* has no name unless it is open */
};

struct items {
	struct item *list;
	size_t count;
};

struct item *items_add(struct items *items, const char *path);
/* A parse_fn for a struct item. */
parse_fn parse_seed;

/* Returns an exit status. */
typedef int item_fn(struct item *item, const void *context);

/* Runs `work` on each item whose place is open, and frees the items. Returns an exit status. */
int items_run(struct items *items, uint32_t threads, item_fn *work, const void *context);

#endif
