/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Free space, and where in it a file should go. */
#ifndef FAMFS_SPACE_H
#define FAMFS_SPACE_H

#include "base/spans.h"

struct gap;

struct space {
	struct gap *root, *spare;
	uint64_t start, end; /* of all that can be given out */
	uint64_t free, gaps;
	uint64_t serial;
};

/* ---- space.c ---- */

int space_init(struct space *space, uint64_t start, uint64_t end);
void space_free(struct space *space);
/* -EUCLEAN unless all of it is free. */
int space_take(struct space *space, struct famfs_extent extent);
/* -EUCLEAN if any of it is free. */
int space_give(struct space *space, struct famfs_extent extent);

/* What a gap offers. */
enum fit {
	FIT_ANY,      /* all of it */
	FIT_ALIGNED,  /* from its first whole chunk on */
	FIT_FRAGMENT, /* the larger of the ends that lie outside its whole chunks */
	FITS,
};

uint64_t space_largest(const struct space *space, enum fit fit);
/* The lowest or highest offer of `length` or more. The result's length is 0 if there is none. */
struct famfs_extent space_find(const struct space *space, enum fit fit, uint64_t length,
			       bool highest);
/* The first gap that ends after `offset`. */
struct famfs_extent space_after(const struct space *space, uint64_t offset);

/* ---- plan.c: these add to `plan` and take nothing; the record does that ---- */

struct request_for_space {
	uint64_t length;
	uint64_t file_offset; /* how much space the file has */
	uint64_t next_to;     /* where that ends in the pool, or 0 */
	struct famfs_layout layout;
};

int space_plan(struct space *space, const struct request_for_space *request, extent_array *plan);
int layout_check(const struct famfs_layout *layout);

#endif
