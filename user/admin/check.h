/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What fsck and its salvage share. */
#ifndef FAMFS_CHECK_H
#define FAMFS_CHECK_H

#include "file/file.h"

struct reporter {
	famfs_finding_fn *callback;
	void *context;
	struct famfs_verdict *verdict;
};

static inline void report(const struct reporter *to, struct famfs_finding finding)
{
	to->verdict->damaged += finding.kind == FAMFS_DAMAGE;
	to->verdict->repaired += finding.kind == FAMFS_REPAIRED;
	to->verdict->lost += finding.kind == FAMFS_LOST;
	if (to->callback)
		to->callback(to->context, &finding);
}

/* In a turn: starts a new generation from what can be read of the old. */
int salvage(struct txn *txn, const struct reporter *to);

/* For a pool that failed to open with `err`, which it returns unless the spare superblock is left.
 */
int restore_supers(const char *path, bool mend, int err, const struct reporter *to);

/* Names each device that is missing on this host, and the files that lie there. */
int report_missing(struct famfs *fs, const struct reporter *to);

/* ---- reconcile.c: making a catalog of records with gaps between them ---- */

struct reconciler {
	struct catalog *catalog;
	const struct reporter *to;
	struct stamp stamp;
	famfs_id next_id;
};

/* Applies the record, changing what stands in its way, or skips it. Fails only for memory. */
int reconcile_apply(struct reconciler *p, const struct record *record);
int reconcile_root(struct reconciler *p);
/* /lost+found, or a directory in it. */
int reconcile_lost_and_found(struct reconciler *p, const char *name, struct node **dir);
/* To the same path under /lost+found/`heading`. */
int reconcile_set_aside(struct reconciler *p, const struct node *node, const char *heading,
			const char *why);
/* Takes the node out of the catalog, and its space back. */
int reconcile_discard(struct reconciler *p, const struct node *node, const char *why);

#endif
