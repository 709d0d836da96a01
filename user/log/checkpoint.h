/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Writing the next generation while others commit. The holder of the highest ticket may write
 * the log's unused space. It says which stretch before each step, and then checks its ticket.
 * So whoever takes over from a stopped host has only that stretch to leave alone.
 */
#ifndef FAMFS_CHECKPOINT_H
#define FAMFS_CHECKPOINT_H

#include "format/record.h"
#include "log/log.h"

/* One thread at a time, which for all but ticket_is_taken() has the host's checkpoint lock. */
struct ticket {
	struct hosts *hosts;
	uint64_t number; /* 0 unless we hold one */
	uint64_t pulses;
	uint32_t losses; /* in a row */
	struct mark mark;
};

/* Is the holder of the highest ticket visibly at work? */
bool ticket_is_taken(struct ticket *ticket);
/* In a turn. Adds to `reach` what other hosts may yet write. */
int ticket_take(struct ticket *ticket, struct turn *turn, extent_array *reach);
/* Follows ticket_take(), whatever that gave. */
void ticket_end(struct ticket *ticket);
/* Ends the ticket of a killed process of this host, if there is one. */
void ticket_clean_up(struct ticket *ticket);
bool ticket_is_unfinished(const struct hosts *hosts);

struct checkpoint {
	struct ticket *ticket; /* NULL in a pool that no host has joined */
	struct generation generation;
	byte_array frame; /* add records here */
	struct media_frame header;
	uint64_t line;
	uint64_t reach_from, reach_to; /* the lines that we have said we may write */
	struct log tail;	       /* the old generation's log, as far as it is copied */
	uint64_t skipped;
};

/*
 * `skipped` is 0 if the checkpoint equals `log` as it stands. Otherwise it holds changes
 * that are in no frame, readers must load it, and that many positions stay unused.
 * Call checkpoint_free() whatever this gives.
 */
int checkpoint_begin(struct checkpoint *checkpoint, const struct log *log, struct ticket *ticket,
		     const pair_array *space, uint64_t skipped);
/* A record_fn. */
int checkpoint_add(void *checkpoint, const struct record *record);
/* After the last record. Also copies what has been committed meanwhile. */
int checkpoint_close(struct checkpoint *checkpoint);
/* In a turn: commits it. */
int checkpoint_switch(struct checkpoint *checkpoint, struct turn *turn);
void checkpoint_free(struct checkpoint *checkpoint);

/* The most that records of this many bytes take as a checkpoint. */
uint64_t checkpoint_size(uint64_t records);

#endif
