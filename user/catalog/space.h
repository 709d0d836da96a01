/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Free space, and where in it a file should go. */
#ifndef FAMFS_SPACE_H
#define FAMFS_SPACE_H

#include "base/spans.h"

struct gap;

/* What one device has to give out. */
struct area {
	struct gap *root;
	uint64_t start, end; /* equal if there is no such device */
	uint64_t free;
};

struct space {
	struct area areas[DEVICES];
	struct gap *spare;
	uint32_t usable; /* a bit for each device in which to look for room */
	uint64_t free;	 /* on those */
	uint64_t gaps;
	uint64_t serial;
};

/* ---- space.c ---- */

int space_init(struct space *space, uint64_t start, uint64_t end);
/* Makes an area, or makes it longer. What it gains is free. */
int space_grow(struct space *space, uint64_t start, uint64_t end);
/* -EUCLEAN unless all of it is free. */
int space_drop(struct space *space, uint32_t device);
void space_use(struct space *space, uint32_t devices);
/* Of the areas of those devices. */
uint64_t space_size(const struct space *space, uint32_t devices);
uint64_t space_free_on(const struct space *space, uint32_t devices);
/* What is free there in whole chunks. */
uint64_t space_whole(const struct space *space, uint32_t devices);
/* Of those that are usable, the one with the most room; or NO_DEVICE if none has any. */
uint32_t space_emptiest(const struct space *space, uint32_t devices);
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
/* The lowest or highest offer of `length` or more, on the first device that has one. The result's
 * length is 0 if there is none. */
struct famfs_extent space_find(const struct space *space, enum fit fit, uint64_t length,
			       bool highest);
/* The first gap that ends after `offset`, on any device. */
struct famfs_extent space_after(const struct space *space, uint64_t offset);

/* ---- plan.c: these add to `plan` and take nothing; the record does that ---- */

struct request_for_space {
	uint64_t length;
	uint64_t file_offset; /* how much space the file has */
	uint64_t next_to;     /* where that ends in the pool, or 0 */
	struct famfs_layout layout;
	uint32_t devices; /* unless 0, only on these */
};

int space_plan(struct space *space, const struct request_for_space *request, extent_array *plan);
int layout_check(const struct famfs_layout *layout);

#endif
