/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What replaying the log builds: names, attributes, extents, claims and free space. No I/O. */
#ifndef FAMFS_CATALOG_H
#define FAMFS_CATALOG_H

#include <sys/stat.h>

#include "base/table.h"
#include "catalog/space.h"
#include "format/record.h"

#define IS_NAMELESS 0x1U /* `died` is set in place of `parent`, and 0 for a draft */
#define IS_PIECE 0x2U	 /* space that a file lost; extra->cut_from says which */
#define IS_CACHED 0x4U
#define IS_SUMMED 0x8U
#define HAS_EXTRA 0x10U
#define HAS_FAR_NAME 0x20U /* `name` holds a pointer to it */

/* What a process holds of a node. While there is any, the node's space is not reused. */
struct claim {
	struct claim *next; /* of the same node */
	struct claim *older, *newer;
	struct node *node;
	uint64_t owner;
	uint32_t bits;
};

/* What few nodes have. */
struct extra {
	uint64_t *sums;
	char *text; /* a symlink's target, or a cached file's origin */
	uint64_t cut_from;
	/* Of a cached file. */
	int64_t origin_mtime, origin_ctime, filled_at;
	uint32_t origin_uid, origin_gid;
	uint64_t space;	  /* without the holes */
	uint64_t absent;  /* pages */
	uint8_t *present; /* a bit for each page; NULL if none or all are */
};

/* There may be tens of millions, so mind its size. */
struct node {
	/* What a walk along a hash chain reads comes first, in one line. */
	struct link by_id;
	uint64_t id;
	struct link by_name;
	uint32_t name_hash;
	uint32_t extent_count;
	union {
		struct node *parent;
		uint64_t died;
	};
	struct node *previous,
		*next; /* among siblings, or the nameless; the first's previous is the last */
	uint64_t size;
	int64_t mtime, ctime;
	uint64_t born; /* the position since which it has had space without a break */
	union {
		struct famfs_extent one;
		struct {
			struct famfs_extent *list;
			uint64_t length;
		} many;
		struct {
			struct node *first;
			uint32_t subdirectories;
		} dir;
	};
	union {
		uint64_t sum;
		struct extra *extra;
		/* Of a directory. One table each, so that work in one stays in the cache. */
		struct table *names;
	};
	struct claim *claims;
	uint32_t uid, gid;
	uint32_t version;
	uint32_t seen; /* the last version that this handle did not make */
	uint16_t mode;
	uint8_t name_length, flags;
	char name[];
};

struct owner {
	uint64_t owner, claims;
};

/* Says that someone is fetching a range of a cached file. Only a hint. */
struct fetch_hint {
	uint64_t id, offset, length;
	int64_t time;
};
#define FETCH_HINTS 256

enum {
	EVENT_GONE = 100
}; /* beside enum famfs_event_kind: the node is being freed */

struct catalog_event {
	uint32_t kind;
	const struct node *node;
	famfs_id dir;
	uint64_t offset, length;
	bool own;
};

struct catalog {
	struct table by_id;
	famfs_id highest_id; /* spares each new id a walk through cold memory */
	struct node *root;
	struct node *metadata; /* the log's space beyond its first; in no table */
	struct node *removed;  /* by position of death */
	struct node *drafts;
	struct space space;
	struct claim *claims; /* the newest */
	ARRAY(struct owner) owners;
	struct fetch_hint hints[FETCH_HINTS];
	uint32_t hint_count;
	uint64_t seed;
	uint32_t understood;	      /* the features that may be turned on */
	char *features[FEATURES_MAX]; /* the names of those that are */
	/* Unless 0, it holds changes that were never committed, which made the ids from here on. */
	famfs_id doubted_from;
	/* Totals, kept by node_count(). */
	uint64_t record_bytes; /* at least what catalog_snapshot() gives */
	uint64_t files, directories, symlinks, file_bytes;
	uint64_t nameless, nameless_bytes, nameless_record_bytes, cached_bytes;
	uint64_t unfinished; /* nodes whose extents or target have yet to come */
	void (*observe)(void *context, const struct catalog_event *event);
	void *context;
};

/* Where a record comes from. */
struct stamp {
	uint64_t position;
	int64_t time;
	bool in_checkpoint;
	bool own;
};

static inline const char *node_name(const struct node *node)
{
	const char *far;

	if (!(node->flags & HAS_FAR_NAME))
		return node->name;
	memcpy(&far, node->name, sizeof(far));
	return far;
}

static inline bool node_is_named(const struct node *node)
{
	return !(node->flags & IS_NAMELESS);
}

static inline bool node_is_draft(const struct node *node)
{
	return !node_is_named(node) && !node->died;
}

static inline const struct famfs_extent *node_extents(const struct node *node)
{
	return node->extent_count > 1 ? node->many.list : &node->one;
}

/* What the extents cover, a cached file's holes included. */
static inline uint64_t node_length(const struct node *node)
{
	return node->extent_count > 1 ? node->many.length
	       : node->extent_count   ? node->one.length
				      : 0;
}

static inline uint64_t node_space(const struct node *node)
{
	return node->flags & IS_CACHED ? node->extra->space : node_length(node);
}

static inline bool node_is_partial(const struct node *node)
{
	return (node->flags & IS_CACHED) && node->extra->absent;
}

static inline const uint64_t *node_sums(const struct node *node)
{
	return node->flags & HAS_EXTRA ? node->extra->sums : &node->sum;
}

static inline uint64_t pages_for(uint64_t bytes)
{
	return round_up(bytes, PAGE) / PAGE;
}

static inline uint64_t chunks_for(uint64_t bytes)
{
	return round_up(bytes, CHUNK) / CHUNK;
}

/* It bounds the memory that a file's presence takes. */
static inline uint64_t catalog_cached_max(const struct catalog *catalog)
{
	return min_u64(FAMFS_CACHED_MAX * catalog->space.end, FAMFS_POOL_MAX);
}

/* ---- tree.c ---- */

int catalog_new(const struct super *super, struct catalog **catalog);
void catalog_free(struct catalog *catalog);
struct node *catalog_find(const struct catalog *catalog, famfs_id id);
/* `dir` must be a directory. */
struct node *catalog_lookup(const struct catalog *catalog, const struct node *dir, const char *name,
			    size_t length);
/* The entries of `dir` in an order that rests on their names alone. `*cursor` begins at 0. */
struct node *catalog_next_entry(const struct catalog *catalog, const struct node *dir,
				uint64_t *cursor);
/* The named nodes under `top`, parents first. */
struct node *node_walk(const struct node *top, const struct node *node);
bool node_contains(const struct node *top, const struct node *node);
/* free() it. */
char *node_path(const struct node *node);
uint32_t node_claim(const struct node *node, uint64_t owner);
/* The first claim of another owner that has one of the bits. */
const struct claim *node_other_claim(const struct node *node, uint64_t owner, uint32_t bits);

/* ---- apply.c ---- */

/* After an error the catalog is safe to read and free, but may hold a part of the record. */
int catalog_apply(struct catalog *catalog, const struct record *record, const struct stamp *stamp);
int catalog_apply_all(struct catalog *catalog, const uint8_t *records, size_t length,
		      const struct stamp *stamp);
/* -EUCLEAN unless it is a state that whole transactions lead to. */
int catalog_check_whole(const struct catalog *catalog);

/* ---- presence.c ---- */

/* The end of the run from `offset` on, at most `end`, that is all present or all absent. */
uint64_t presence_run(const uint8_t *bits, uint64_t offset, uint64_t end, bool *present);
uint64_t node_presence_run(const struct node *node, uint64_t offset, uint64_t end, bool *present);

/* ---- snapshot.c ---- */

/* The records that rebuild the catalog from nothing. */
int catalog_snapshot(const struct catalog *catalog, record_fn *sink, void *context);
/* Tells the observer of `now` how it differs from `before`, and carries `seen` over. */
void catalog_compare(const struct catalog *before, struct catalog *now);

#endif
