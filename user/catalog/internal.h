/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The catalog's moving parts, which only records may move. */
#ifndef FAMFS_CATALOG_INTERNAL_H
#define FAMFS_CATALOG_INTERNAL_H

#include "catalog/catalog.h"

/* ---- tree.c ---- */

struct node *node_new(famfs_id id, uint16_t mode, const char *name, size_t length);
void node_add(struct catalog *catalog, struct node *node);
void node_delete(struct node *node);
int node_set_name(struct node *node, const char *name, size_t length);
struct extra *node_extra(struct node *node);
/* Out of its directory or list, and into one. */
void node_detach(struct catalog *catalog, struct node *node);
void node_attach(struct catalog *catalog, struct node *node, struct node *dir);
void node_retire(struct catalog *catalog, struct node *node, uint64_t died);
int node_set_claim(struct catalog *catalog, struct node *node, uint64_t owner, uint32_t bits);
void node_drop_sums(struct node *node);
void announce(struct catalog *catalog, uint32_t kind, const struct node *node, bool own);

/* ---- snapshot.c ---- */

/* Takes a node out of the totals (-1) before it changes, and puts it back (1). */
void node_count(struct catalog *catalog, const struct node *node, int sign);

/* ---- extents.c ---- */

int apply_extents(struct catalog *catalog, struct node *node, uint64_t offset,
		  const struct famfs_extent *extents, size_t count);
int apply_extend(struct catalog *catalog, struct node *node, const struct record *record,
		 const struct stamp *stamp);
int apply_cut(struct catalog *catalog, struct node *node, const struct record *record,
	      const struct stamp *stamp);
int apply_swap(struct catalog *catalog, struct node *node, const struct record *record,
	       const struct stamp *stamp);
int apply_piece(struct catalog *catalog, const struct record *record, const struct stamp *stamp);
int apply_free(struct catalog *catalog, const struct record *record, const struct stamp *stamp);
/* Leaves a cached file with no space, and nothing present. */
int node_make_absent(struct node *node);

/* ---- presence.c ---- */

int apply_origin(struct catalog *catalog, struct node *node, const struct record *record,
		 const struct stamp *stamp);
int apply_present(struct catalog *catalog, struct node *node, const struct record *record,
		  const struct stamp *stamp);
int apply_fetching(struct catalog *catalog, struct node *node, const struct record *record,
		   const struct stamp *stamp);

/* The removed are listed by position of death, and later records add to the end. */
static inline bool death_is_in_order(const struct catalog *catalog, uint64_t died,
				     const struct stamp *stamp)
{
	return died <= stamp->position &&
	       (!catalog->removed || catalog->removed->previous->died <= died);
}

static inline int contradiction(const struct record *record)
{
	return fail(EUCLEAN, "a %s record for id %" PRIu64 " contradicts those before it",
		    record_kind(record), record->id);
}

#endif
