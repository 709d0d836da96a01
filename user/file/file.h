/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Open files. All of a handle's opens of one node share an open_node. */
#ifndef FAMFS_FILE_H
#define FAMFS_FILE_H

#include "famfs_chunks.h"
#include "fs/fs.h"

struct open_node {
	struct link link;
	struct famfs *fs;
	famfs_id id;
	uint16_t type; /* S_IFREG or S_IFDIR */
	bool cached;

	/* Under famfs.mutex. These decide our claim in the log; see opened_claim(). */
	uint32_t users, writers, pins, fillers, shared_locks, exclusive_locks;
	bool growing;
	uint64_t growing_since;
	uint64_t pinned_at; /* the position since which it has had a pin */
	bool has_lost;	    /* since then, space that lay within its size */
	u64_array pieces;   /* space that it lost while pinned */
	bool unpublished;   /* written back, and not yet in the log: */
	uint64_t flushed_size;
	int64_t flushed_mtime;
	bool is_stale, is_pending;
	struct open_node *next_stale, *next_pending;
	uint64_t filled_from, filled_to; /* became present since the last refresh */

	/* Held to change the size, to publish, and to open for writing. */
	pthread_mutex_t change;
	bool has_grown;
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
	bool partial;
	uint8_t *present;
	bool dirty; /* atomic, with `mtime`: written since the last write-back */
	int64_t mtime;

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
/* With `io` shared, or on a draft: streams whole lines in. The caller fences. */
int data_stream(struct open_node *n, const void *buffer, uint64_t length, uint64_t offset);
int data_sum_chunk(struct open_node *n, uint64_t chunk, uint64_t *sum);

/* ---- grow.c and align.c: with `change` ---- */

/* Takes the right to set the size, and makes room up to `end`, past the size if `append`. */
int grow(struct open_node *n, uint64_t end, bool append, bool in_steps);
/* Moves chunks that huge pages can't map. Best effort. */
void align_chunks(struct open_node *n);
/* Plans space, and adds the records that give it to a node. */
int txn_put_space(struct txn *txn, famfs_id id, const struct request_for_space *request);

/* ---- map.c ---- */

int mappings_init(struct famfs *fs);
void mappings_end(struct famfs *fs);
/* Loads through a mapping don't ask, so this makes them show the file as it is now. */
int mappings_refresh(struct open_node *n);

/* ---- flock.c ---- */

/* With the mutex: is another owner that has one of the bits alive? Names its host if so. */
bool other_claimant_lives(struct famfs *fs, const struct node *node, uint32_t bits,
			  struct slot *host);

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

#endif
