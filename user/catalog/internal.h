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
/* Frees an extra that holds nothing. */
void node_trim_extra(struct node *node);
/* A change that FAMFS_OF_* describes. */
void announce_change(struct catalog *catalog, const struct node *node, uint32_t what, bool own);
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

/* ---- xattrs.c and locks.c ---- */

int apply_xattr(struct catalog *catalog, struct node *node, const struct record *record,
		const struct stamp *stamp);
int apply_lock(struct catalog *catalog, struct node *node, const struct record *record,
	       const struct stamp *stamp);

/* ---- devices.c ---- */

int apply_device(struct catalog *catalog, const struct record *record, const struct stamp *stamp);
int snapshot_devices(const struct catalog *catalog, record_fn *sink, void *context);

/* ---- quotas.c ---- */

/* As node_count(), which calls it. */
void quotas_count(struct catalog *catalog, const struct node *node, int sign);
/* Before a named node goes to `dir`. If that is true, quotas_arrive() must follow. */
bool quotas_depart(struct catalog *catalog, const struct node *node, const struct node *dir);
void quotas_arrive(struct catalog *catalog, struct node *top);
/* A `limit` of 0 clears it. */
int quota_set(struct catalog *catalog, struct node *dir, uint64_t limit);
int node_charge(struct node *node, famfs_id dir);
int apply_charge(struct catalog *catalog, struct node *node, const struct record *record,
		 const struct stamp *stamp);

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
