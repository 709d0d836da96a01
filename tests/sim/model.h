/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The reference model: what the pool should hold, in the simplest terms. */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include "sim.h"

/* ---- content.c ----
 *
 * Files are written in cells of half a line, or more. Each word of a cell names its file,
 * its cell and the write that made it, so a wrong byte says where it came from.
 */
#define CELL (UINT64_C(32) * plan.scale)
#define CELLS UINT64_C(384)
#define FILE_MAX (CELLS * CELL)
#define FILE_ROOM (CELLS * 32 * SCALE_MAX)
#define FILES 64

/* For each cell, the oldest write that a reader may still see. */
struct floors {
	uint16_t at[CELLS];
};

struct content {
	famfs_id id;
	bool is_cached;
	bool is_wild; /* written without flock: it must hold only its own bytes, and no more is
			 known */
	uint16_t serial, published_serial;
	uint64_t size;			/* as committed */
	uint64_t wanted, wanted_before; /* by the writer that has the lock */
	uint32_t version, writers;
	struct floors published, written;
	uint16_t zeroed[CELLS]; /* the last write that made the cell zeros */
	uint32_t sharers;
	struct worker *holder;
};

extern struct content contents[FILES];
extern uint32_t content_count;

/* NULL once there are FILES. */
struct content *content_new(uint64_t size);
struct content *content_cached(struct famfs_origin *origin);
void content_generate(const struct content *c, uint16_t serial, void *to, uint64_t offset,
		      uint64_t length);
/* Records a write that is about to be made, and gives its bytes. */
void content_write(struct content *c, void *to, uint64_t offset, uint64_t length);
void content_zero(struct content *c, uint64_t offset, uint64_t length);
void content_resize(struct content *c, uint64_t size);
/* `floors` may be NULL. */
void content_check(const struct content *c, const struct floors *floors, const void *bytes,
		   uint64_t offset, uint64_t length, const char *reader);

/* ---- tree.c ---- */

#define NODES 32
#define CHANGES_MAX 3
#define XATTR_NAME "user.a"

/* One for each name, so several may have an id. */
struct model_node {
	famfs_id id, parent;
	char name;
	uint32_t mode;
	struct content *content;
	uint32_t xattrs; /* their length */
};

struct tree {
	struct model_node nodes[NODES + PROCESSES * CHANGES_MAX];
	uint32_t count;
};

/* A transaction that a process has begun. */
struct attempt {
	struct famfs_change changes[CHANGES_MAX];
	struct content *made[CHANGES_MAX];
	uint32_t count;
	uint64_t applied; /* the position after it, or 0 */
	uint64_t results; /* a bit for each errno that would have been right at some moment */
};

struct model_node *tree_find(struct tree *tree, famfs_id id);
/* Returns an errno. A new node has the id FAMFS_RESULT_OF() its change. */
int tree_apply(struct tree *tree, const struct attempt *attempt);
uint64_t node_digest(const struct model_node *node);
uint64_t tree_digest(const struct tree *tree);

/* ---- oracle.c: sees every commit, as it reaches memory ---- */

extern struct tree model;
extern uint64_t committed; /* the position */
/* A commit under way that damage has hidden again, as one word alone showed it. */
extern uint64_t hidden;

void oracle_start(void);
void attempt_begin(struct attempt *attempt);
void attempt_end(const struct attempt *attempt, int err);
/* The handle must show the tree as it was at its position, which is `since` or later. */
void check_view(struct famfs *fs, uint64_t since);
/* Where some line of the log, or of its root, lies in each copy. */
void oracle_pick_lines(uint64_t places[COPIES]);

/* ---- work.c, files.c and user.c: what processes do ---- */

struct held {
	struct famfs_file *file;
	struct content *content;
	bool writable;
	void *address;
	uint64_t length;
};

struct worker {
	uint32_t operations; /* left */
	struct famfs *fs;
	bool observes;
	struct held held[2];
	struct attempt attempt;
	struct content *updating, *sharing;
	struct host *evicting;
};

void work_start(void);
/* Errors that a stalled or dead neighbour, a full pool or a failing allocation may cause. */
bool is_excusable(int err);
#define EXPECT(err, what) REQUIRE(!(err) || is_excusable(err), "%s: %s", what, famfs_strerror(err))
int commit_attempt(struct worker *w);
int remove_node(struct worker *w, const struct model_node *node);
famfs_id pick_directory(void);
const char *pick_name(void);

void files_put(struct worker *w);
void files_use(struct worker *w);
void files_close_all(struct worker *w);
void files_forget(struct worker *w);
void files_check_all(struct famfs *fs);

/* A stand-in for the module: it reaches the pool by itself, where a server's watch says. */
uint64_t user_owner(const struct host *host);
/* Commits the worker's attempt: with a receipt, if it is a server's and has one change. */
int user_commit(struct worker *w, struct famfs_change *changes);
void user_abandon(struct host *host);
void user_serve(struct worker *w);
void user_read(void);
void user_adopt(struct worker *w);
void user_unmount(struct worker *w);
void user_lose_server(struct host *host, const struct worker *w);

#endif
