/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The log: a chain of frames, stored twice, that ends where the desks say. A position
 * counts lines, and only grows. Each generation begins with a checkpoint.
 */
#ifndef FAMFS_LOG_H
#define FAMFS_LOG_H

#include "log/turn.h"

/* A reader's place, which is the writer's too once it has caught up. */
struct log {
	struct hosts *hosts;
	struct generation generation;
	uint64_t position, chain;
	byte_array frame;	  /* the last one read */
	byte_array records;	  /* of a transaction whose last frame has yet to come */
	struct media_frame begun; /* its first; the length is 0 if there is none */
	uint64_t fresh_to;	  /* while reading: copy 0 is invalidated up to this line */
	/* These may be NULL. The first is called now and then in long work. */
	void (*pulse)(void *owner);
	int (*inspect)(struct log *log, uint64_t line, const struct media_frame *header);
	void *owner;
};

/* A transaction, or a part of a checkpoint. `records` are validated as bytes, not as records. */
typedef int frame_fn(void *context, const struct media_frame *header, const uint8_t *records,
		     size_t length);

void log_free(struct log *log);

/* Every transaction that began before this has been handed over, or never will be. */
static inline uint64_t log_settled(const struct log *log)
{
	return log->begun.length ? log->begun.position : log->position;
}

/* ---- read.c ---- */

/* The host table is on another device now: see fs_change_hub(). */
#define HUB_MOVED (-EREMCHG)

/* As of now. */
int log_find_end(struct hosts *hosts, struct log_end *end);
/* The generation whose log ends there. */
int log_find_generation(const struct volume *volume, const struct log_end *end,
			struct generation *generation);
/* Hands over the frames up to `end`. -ESTALE if a checkpoint is in the way: use log_load(). */
int log_follow(struct log *log, uint64_t end, frame_fn *apply, void *context);
/* Hands over the checkpoint of log->generation, and the frames up to `end`. */
int log_load(struct log *log, uint64_t end, frame_fn *apply, void *context);

/* For fsck. These read one copy from memory, and give -EUCLEAN if it is not valid. */
int log_read_root(const struct volume *volume, uint64_t offset, struct generation *generation);
int log_read_frame(struct log *log, uint32_t copy, uint64_t line, uint64_t limit,
		   struct media_frame *header);
/* Takes the next frame of the log, which is in log->frame, as log_follow() does. */
int log_take_frame(struct log *log, const struct media_frame *header, frame_fn *apply,
		   void *context);

/* ---- write.c: in a turn, and caught up ---- */

/* In bytes. The last line is kept for the switch to the next generation. */
static inline uint64_t log_room(const struct log *log)
{
	return (log->generation.end - min_u64(log->position + 1, log->generation.end)) * LINE;
}

struct media_frame log_stamp(const struct hosts *hosts, int64_t time);
bool log_has_room_for(const struct log *log, size_t length);
/* Commits the records, which must have room. The data that they speak of must be in memory. */
int log_append(struct log *log, struct turn *turn, const byte_array *records, int64_t time);
/* Ends the log in this table, whose copy is on that device. */
int log_move_to(struct log *log, struct turn *turn, uint32_t device);

#endif
