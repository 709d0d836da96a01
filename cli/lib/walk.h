/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Walking a tree of any depth, parents first, and perhaps a twin in step with it: its
 * copy, or what it is compared with. Depth costs no stack and no descriptors.
 */
#ifndef CLI_WALK_H
#define CLI_WALK_H

#include "lib/trail.h"
#include "lib/tree.h"

/* A directory of the tree, or of its twin. */
struct side {
	struct dir dir;
	const char *name; /* in the level above */
	struct trail *trail;
	uint64_t device, inode; /* the walk's own: by these it knows a closed one again */
};

/* While a callback runs, its level and the one above are open, unless the walk has failed. */
struct level {
	struct level *above; /* that of the top has only the directories, and `data` */
	struct side tree, twin;
	struct famfs_entry *entries;
	size_t count, next;
	void *data;	 /* the caller's; at first that of the level above */
	bool incomplete; /* something here or below failed, or was not reached */
};

struct walk {
	/*
	 * Does the work in one directory, or reports `err` from opening and listing it. It
	 * opens the twin, if there is one. The walk goes on into the directories that it
	 * leaves among the entries, in their order. Returns false to end the whole walk.
	 */
	bool (*enter)(void *context, struct level *level, int err);
	/* Follows each `enter`, after all below. May be NULL. */
	void (*leave)(void *context, struct level *level);
	void *context, *data;
	bool full; /* as for dir_list() */
};

/* Where a walk starts: `name` in `dir`, which messages call `path`. */
struct top {
	const struct dir *dir;
	const char *name, *path;
};

/* `twin` may be NULL. Fails only if it can't find its way back up, and then for fail(). */
int walk_tree(const struct walk *walk, const struct top *tree, const struct top *twin);
/* Opens the twin, which must exist by now. */
int level_open_twin(struct level *level);

#endif
