/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The log: a chain of frames, stored twice, that ends at the heads. A position
 * counts lines, and only grows. Each generation begins with a checkpoint.
 */
#ifndef FAMFS_LOG_H
#define FAMFS_LOG_H

#include "format/frame.h"
#include "hosts/volume.h"

/* A reader's place, which is the writer's too once it has caught up. */
struct log {
	const struct volume *volume;
	struct generation generation; /* number 0: none yet */
	uint64_t position, chain;
	byte_array frame;	    /* the last one read */
	uint64_t fresh_to;	    /* while reading: copy 0 is invalidated up to here */
	void (*pulse)(void *owner); /* called now and then in long work; may be NULL */
	void *owner;
};

/* `records` are validated as bytes, not as records. */
typedef int frame_fn(void *context, const struct media_frame *header, const uint8_t *records,
		     size_t length);

void log_free(struct log *log);

/* ---- heads.c ---- */

/* Where the committed log ends, as of now. With the append lock, ends a dead writer's commit. */
int log_end(const struct log *log, bool has_lock, uint64_t *end);
/* May a commit have moved one head and not yet the other? */
bool log_is_in_commit(const struct log *log);
/* Under the append lock. */
int log_set_heads(const struct volume *volume, uint64_t position);

/* ---- read.c ---- */

/* Hands over the frames up to `end`. -ESTALE if they are no longer all there: use log_load(). */
int log_follow(struct log *log, uint64_t end, frame_fn *apply, void *context);
/* Hands over the checkpoint that `end` builds on, and the frames after it. */
int log_load(struct log *log, uint64_t end, frame_fn *apply, void *context);

/* For fsck. These read one copy from memory, and give -EUCLEAN if it is not valid. */
int log_read_root(const struct volume *volume, uint32_t copy, uint64_t parity,
		  struct generation *generation);
int log_read_frame(struct log *log, uint32_t copy, uint64_t position, uint64_t limit,
		   struct media_frame *header);
/* The generation whose log holds `position`. */
int log_find_generation(const struct volume *volume, uint64_t position,
			struct generation *generation);

/* ---- write.c: under the append lock, and caught up ---- */

/* Makes `frame` an empty frame, to which records may be added. */
int log_start_frame(byte_array *frame);

static inline uint64_t log_room(const struct log *log)
{
	return (log->generation.end - log->position) * LINE;
}

/* Commits one frame. The data that it speaks of must be in memory already. */
int log_append(struct log *log, byte_array *frame, int64_t time, uint32_t slot);
/* Writes whole lines to one copy. */
int log_write(const struct volume *volume, const struct generation *generation, uint32_t copy,
	      uint64_t position, const byte_array *lines);

struct checkpoint {
	struct log *log;
	struct generation generation;
	byte_array frame; /* add records here */
	struct media_frame header;
};

/*
 * `space` is split between the copies. `skipped` is 0 if the checkpoint equals the
 * log as it stands. Otherwise it holds changes that are in no frame, readers must
 * load it, and that many positions stay unused.
 */
int checkpoint_begin(struct checkpoint *checkpoint, struct log *log, const extent_array *space,
		     uint64_t skipped, const struct media_frame *stamp);
/* Call between records. */
int checkpoint_step(struct checkpoint *checkpoint);
/* Commits, unless `err`, and cleans up either way. */
int checkpoint_end(struct checkpoint *checkpoint, int err);

/* The most that records of this many bytes take as a checkpoint. */
uint64_t checkpoint_size(uint64_t records);

#endif
