/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Open files. All of a handle's opens of one node share an open_node. */
#ifndef FAMFS_FILE_H
#define FAMFS_FILE_H

#include "famfs_chunks.h"
#include "fs/fs.h"

/* For writes that a dead predecessor may have made, or not: the file keeps the time that it has. */
#define SAME_MTIME INT64_MIN

struct open_node {
	struct link link;
	struct famfs *fs;
	famfs_id id;
	uint16_t type; /* S_IFREG and so on */
	bool cached;

	/* Under famfs.mutex. These decide our claim in the log; see opened_claim(). */
	uint32_t users, writers, pins, fillers, shared_locks, exclusive_locks;
	bool growing, wanting;
	uint64_t growing_since;
	uint64_t pinned_at; /* the position since which it has had a pin */
	bool has_lost;	    /* since then, space that lay within its size */
	u64_array pieces;   /* space that it lost while pinned */
	u64_array closed;   /* holders whose ranges could not be unlocked as they closed */
	bool unpublished;   /* written back, and not yet in the log: */
	uint64_t flushed_size, flushed_chunks;
	int64_t flushed_mtime;
	uint64_t used_at; /* the position of its last open; 0 for a draft, or one that is only
			     checked */
	bool is_stale, is_pending;
	struct open_node *next_stale, *next_pending;
	uint64_t filled_from, filled_to; /* became present since the last refresh */
	uint32_t told;			 /* up to this version, others have changed only */
	uint64_t expired;		 /* these chunks */

	/* Held to change the size, to publish, and to open for writing. */
	pthread_mutex_t change;
	bool has_grown;
	uint64_t grown_from; /* the size when it took the right to grow */
	/* Until that right ends: by famfs_reserve(); and the size that a server's user has. */
	uint64_t promised, used_to;
	bool is_wanted;	 /* set without the lock */
	bool maps_holes; /* a mapping has shown one; also read without the lock */
	bool has_moved;	 /* space was lost since famfs_invalidate() looked; by atomics */
	bool user_wrote; /* famfs_file_wrote() was called */
	struct mapping *mappings;
	uint32_t writable_maps;
	uint64_t *sums; /* of a draft that was filled, and not touched since */
	bool unzeroed;	/* a draft that still holds what the space held; also read without the lock
			 */

	/* A copy of the catalog's state, so that reads and writes don't take its mutex. */
	pthread_rwlock_t io;
	int error;
	struct spans spans;
	uint64_t size;	/* atomic, as a write past the end moves it with `io` shared */
	uint64_t room;	/* atomic; while growing, all from the size to here is zeros */
	uint64_t epoch; /* counts changes of extents and contents */
	uint32_t seen;
	bool partial, sparse;
	uint64_t reserve;
	uint8_t *present;
	bool dirty;	  /* atomic, with `mtime`: written since the last write-back */
	int64_t mtime;	  /* or SAME_MTIME */
	uint64_t changed; /* atomic: the chunks that were written back since the last flush */

	pthread_mutex_t use;
	struct famfs_chunks chunks;
	uint64_t fetched_to, read_ahead; /* under `use` */
};

struct famfs_file {
	struct open_node *node;
	struct famfs_file *older, *newer;
	bool writable;
	bool is_writer; /* counted in `writers`; a published draft is not, until it is written */
	bool pinned;
	uint32_t lock;
	uint64_t holder; /* of its own locks on ranges; 0 until it takes one */
	/* Or NULL. Its size counts only while we have the right to set the size. */
	struct famfs_unpublished *kept;
};

/* ---- opened.c: with the mutex ---- */

int opened_init(struct famfs *fs);
void opened_free(struct famfs *fs);
struct open_node *opened_find(const struct famfs *fs, famfs_id id);
/* Adds a user. The copy of the state is made at the next opened_refresh(). */
int opened_get(struct famfs *fs, const struct node *node, struct open_node **n);
void opened_put(struct open_node *n);
void opened_pin(struct open_node *n);
void opened_mark_stale(struct open_node *n);
void opened_mark_all_stale(struct famfs *fs);
void opened_refresh(struct famfs *fs);
/* The claim that we should have in the log. */
uint32_t opened_claim(const struct open_node *n, const struct node *node);
/* Queues the node for the next commit, if the log lags behind its state. Says if it does. */
bool opened_review(struct open_node *n);
/* Must we hold this removed node, and don't yet? */
bool opened_lacks_hold(struct famfs *fs, const struct node *removed);
/* Commits all that is queued. */
int opened_commit(struct txn *txn);
/* Without the mutex: the same, in a transaction of its own, for `n` or for all. */
int opened_publish(struct famfs *fs, struct open_node *n, int64_t patience);

/* ---- file.c ---- */

/* For reading, which does not count as a use. */
int file_open_unnoted(struct famfs *fs, famfs_id id, struct famfs_file **file);
/* With the mutex. */
int file_new(struct famfs *fs, const struct node *node, bool writable, struct famfs_file **file);
void file_delete(struct famfs_file *file);
/* Before a store through the file. */
int file_become_writer(struct famfs_file *file);
/* With `change`: the end of one writer, or of growth. Publishes. */
int file_end_writer(struct open_node *n);
int file_publish(struct open_node *n, bool end_growth);

/* ---- data.c ---- */

/* With `io` shared: the cache rule, before any access to the range. */
int data_use(struct open_node *n, uint64_t offset, uint64_t length, bool write);
/* With `io` shared. It fences, which covers only the calling thread. */
famfs_chunk_fn data_invalidate;
/* With `io` exclusive. Says whether any chunk was dirty. */
bool data_write_back(struct open_node *n);
/* With `change`: writes back, and queues the result for publishing. */
void data_flush(struct open_node *n, bool end_growth);
/* With `change`: zeros [from, to), where `to` ends a page. */
int data_zero(struct open_node *n, uint64_t from, uint64_t to);
/* With `change`: zeros the last page past the size, where a mapping may have stored. */
int data_zero_tail(struct open_node *n);
/* With `change`: gives an unzeroed draft its zeros. */
int data_zero_draft(struct open_node *n);
/* Copies out bytes that are present, and lie within the size. */
int data_read(struct open_node *n, void *buffer, uint64_t length, uint64_t offset);
/* With `io` shared, or on a draft: streams whole lines in. Callers check `error`, and fence. */
int data_stream(struct open_node *n, const void *buffer, uint64_t length, uint64_t offset);
/* Without it: -EFBIG if the range ends past `*limit`, and -ENODATA if it has a hole. */
int data_write_within(struct famfs_file *file, const void *buffer, uint64_t length, uint64_t offset,
		      const uint64_t *limit);
int data_sum_chunk(struct open_node *n, uint64_t chunk, uint64_t *sum);

/* ---- grower.c: the right to set a file's size ---- */

/* With `change`: begins a transaction in which no other owner has it. */
int grower_begin(struct open_node *n, struct txn *txn, struct node **node);
/* In that transaction; and after its commit. */
int grower_claim(struct txn *txn, const struct famfs_file *file, const struct node *node);
void grower_start(struct open_node *n, const struct txn *txn);
/* With `change`: gives it up, if a poll has found it wanted. */
void grower_yield(struct open_node *n);
/* Without any lock: gives it up wherever another owner waits for it. */
void growers_make_way(struct famfs *fs);

/* ---- grow.c, holes.c and move.c: with `change` ---- */

/* Each commit copies a file's extents, so with this many only whole chunks are worth one more. */
#define MANY_EXTENTS 8192

/* Room is wanted up to `end`, and space from `start` on: what lies before may be a hole. */
struct growth {
	uint64_t start, end;
	bool append;   /* both count from the size */
	bool in_steps; /* more is likely to follow */
	bool lasts;    /* past the close; and it is not zeroed yet */
};

/* Takes the right to set the size, and makes the room. That may have holes from before. */
int grow(struct famfs_file *file, struct growth growth);
/* Sets a size that is no less, within the room. */
int grow_size(struct famfs_file *file, uint64_t size);

enum filling {
	FILL_EXACTLY,
	FILL_FOR_WRITE,
	FILL_FOR_FAULT
};

int holes_fill(struct open_node *n, uint64_t offset, uint64_t end, enum filling filling);
/* With `io` shared: the first hole, or with `hole` false the first space, in a range. */
struct span holes_find(const struct open_node *n, uint64_t offset, uint64_t end, bool hole);

struct move {
	uint64_t offset, length; /* in the file; whole pages, with no hole */
	/* Chooses the new space, and takes none. */
	int (*plan)(void *context, struct space *space, uint64_t length, extent_array *plan);
	void *context;
	bool minds_readers; /* and not only other writers, and our own mappings */
	bool drops_cached;  /* for room */
	bool sweeps;	    /* first frees what can be */
};

/* -EBUSY if the file is in use, -EAGAIN if it has changed, and -ESTALE if it was removed. */
int file_move(struct open_node *n, const struct move *move);

/* That file stays where it is, and others can still move. */
static inline bool move_is_refused(int err)
{
	return err == -EBUSY || err == -EAGAIN || err == -ESTALE || err == -EIO || err == -ENOSPC;
}

/* With the mutex: the first whole chunk from `*offset` on that has its space, but not in one place.
 */
bool find_unaligned(const struct node *node, uint64_t *offset);
/* Moves that chunk, from move->offset on, which it sets; -ENODATA if there is none. */
int align_next_chunk(struct open_node *n, struct move *move);
/* The same for several. Best effort. */
void align_chunks(struct open_node *n);
/* Plans space, and adds the records that give it to a node. */
int txn_put_space(struct txn *txn, famfs_id id, const struct request_for_space *request);

/* ---- freshness.c: with the mutex ---- */

/* An event that has `chunks`. `n` is the file's, or NULL. */
void freshness_observe(struct famfs *fs, struct open_node *n, const struct catalog_event *event);
/* With `io` exclusive: for a new version; and for a file that has just been opened. */
void freshness_expire(struct open_node *n, const struct node *node);
void freshness_recall(struct open_node *n);
/* As its last user goes. */
void freshness_remember(const struct open_node *n);

/* ---- gather.c ---- */

/* Returns how many chunks it has cleared. They are whole once what has moved is freed. */
int64_t gather_chunks(struct famfs *fs, uint64_t most, uint64_t *moved);
/* Before a file gets so much space. Best effort. */
void gather_for(struct famfs *fs, uint64_t bytes);

/* ---- map.c ---- */

int mappings_init(struct famfs *fs);
void mappings_end(struct famfs *fs);
/* Loads through a mapping don't ask, so this makes them show the file as it is now. */
int mappings_refresh(struct open_node *n);
/* The same, with `change`. */
int mappings_follow(struct open_node *n);

/* ---- flock.c ---- */

/* Tries until that no longer gives -EAGAIN, or with FAMFS_LOCK_TRY once or twice. Then refreshes.
 */
int lock_when_free(struct famfs_file *file, uint32_t flags,
		   int (*try)(struct famfs_file *, const void *), const void *what);
/* With the mutex: is another owner that has one of the bits alive? Names its host if so. */
bool other_claimant_lives(struct famfs *fs, const struct node *node, uint32_t bits,
			  struct slot *host);

/* ---- ranges.c ---- */

/*
 * For an empty file that a truncation makes longer. Under a lock on one byte it is being made ready
 * for atomics, and its maker may die before it can announce them.
 */
int ranges_note_sizing(struct txn *txn, const struct node *node);

/* ---- cache/ ---- */

struct fetch {
	struct open_node *node;
	uint64_t offset, end;	      /* in whole pages */
	uint64_t ahead;		      /* how much more is worth having */
	uint64_t needed_to;	      /* up to here, it is worth dropping open files for */
	bool whole;		      /* give the file all its space at once */
	bool skip_taken;	      /* leave what another is fetching, and don't wait for it */
	uint64_t fetched, fetched_to; /* on return: what this call took from the origin */
};

int fetch_range(struct fetch *fetch);
void origin_of(const struct node *node, struct famfs_origin *origin);

/* ---- admin/scrub.c ---- */

/* With the mutex: -EBADMSG unless the data matches its checksums. */
int scrub_node(struct famfs *fs, const struct node *node);

/* ---- fs/workers.c ---- */

typedef int job_fn(void *context, uint64_t job);
/* Runs jobs 0 to count - 1 on up to `threads` threads (0 chooses), until one fails. */
int run_jobs(uint32_t threads, uint64_t count, job_fn *run, void *context);
/* The same, or until the options, which may be NULL, interrupt it. */
int run_jobs_for(const struct famfs_fill_options *options, uint32_t threads, uint64_t count,
		 job_fn *run, void *context);

#endif
