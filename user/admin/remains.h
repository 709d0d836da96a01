/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What is left of a damaged log. Each frame checks out alone, and says where it belongs. */
#ifndef FAMFS_REMAINS_H
#define FAMFS_REMAINS_H

#include "fs/fs.h"

struct relic {
	uint64_t position, chain;
	uint64_t line;
	uint32_t area, lines;
	uint8_t flags;
};

typedef ARRAY(struct relic) relic_array;

struct remains {
	ARRAY(struct spans) areas;   /* that were searched */
	struct generation known;     /* the log's own, if its root was found */
	relic_array checkpoint, log; /* in order, each frame once */
	uint64_t log_start, last;    /* positions */
	uint64_t end;		     /* of the log; 0 if the heads are lost */
	uint64_t number;	     /* of the latest generation that has a root */
};

/* Call remains_free() whatever it gives. */
int remains_find(struct famfs *fs, const struct log_end *end, struct remains *remains);
/* Into log->frame. */
int remains_read(const struct remains *remains, const struct relic *relic, struct log *log,
		 struct media_frame *header);
/* A generation, for its number and its space only, that covers them. */
int remains_place(const struct remains *remains, struct generation *generation);
void remains_free(struct remains *remains);

#endif
