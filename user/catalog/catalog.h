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
#define IS_ALIAS                                                                                   \
	0x40U		/* only one more name of `alias.of`; it has no mode, and is never nameless \
			 */
#define IS_SPARSE 0x80U /* has holes, and is not cached */

struct range_lock {
	uint64_t first, last, holder;
	uint32_t bits, pid, through;
};

/* What a process holds of a node. While there is any, the node's space is not reused. */
struct claim {
	struct claim *next; /* of the same node */
	struct claim *older, *newer;
	struct node *node;
	uint64_t owner;
	uint32_t bits;
	ARRAY(struct range_lock) locks; /* in no order */
};

/* What few nodes have. */
struct extra {
	uint64_t *sums;
	char *text; /* a symlink's target, or a cached file's origin */
	uint64_t cut_from;
	famfs_id charged_to; /* see RECORD_CHARGE */
	struct table *names; /* of a directory */
	struct node *aliases;
	uint8_t *xattrs; /* as famfs_node has them */
	uint32_t alias_count, xattrs_length, xattr_count;
	uint32_t traits;
	uint64_t reserve; /* see media_traits */
	uint64_t space;	  /* of a cached or a sparse file: without the holes */
	/* Of a cached file. */
	int64_t origin_mtime, origin_ctime, filled_at;
	uint32_t origin_uid, origin_gid;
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
	int64_t mtime, ctime, atime;
	uint64_t born; /* as in media_node */
	union {
		struct famfs_extent one;
		struct {
			struct famfs_extent *list;
			uint64_t length;
		} many;
		struct {
			struct node *first;
			uint32_t subdirectories;
			uint32_t quota; /* 1 + the index of the nearest at or above it; or 0 */
		} dir;
		struct {
			struct node *of, *next;
		} alias;
	};
	union {
		uint64_t sum;
		struct extra *extra;
		/* Of a directory. One table each, so that work in one stays in the cache. */
		struct table *names;
		struct node **alias_back;
	};
	struct claim *claims;
	uint32_t uid, gid;
	uint32_t version;
	uint32_t seen; /* the last version that this handle did not make */
	uint16_t mode;
	uint8_t name_length, flags;
	char name[];
};

/* Its limit is in its directory's traits. */
struct quota {
	struct node *dir; /* NULL if the place is vacant */
	uint64_t used;	  /* with the quotas within it */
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
	uint32_t what;		  /* FAMFS_OF_* */
	const struct node *entry; /* with `dir`: what has the name, which may be an alias */
	/* Of another handle's new version, unless 0: where it differs from the one seen before. */
	uint64_t chunks;
	uint32_t seen_before;
};

struct catalog {
	struct table by_id;
	famfs_id highest_id; /* spares each new id a walk through cold memory */
	struct node *root;
	struct node *metadata; /* the log's space beyond its first; in no table */
	struct node *uses;     /* the space of the table of uses; likewise */
	struct node *mirror;   /* that of the log's second copy, on another device; likewise */
	struct node *removed;  /* by position of death */
	struct node *drafts;
	struct space space;
	uint64_t data_start;	 /* on each device */
	uint8_t states[DEVICES]; /* enum device_state */
	uint64_t peak_size;	 /* see media_device */
	bool has_grown;		 /* so there are records of devices */
	struct claim *claims;	 /* the newest */
	ARRAY(struct owner) owners;
	ARRAY(struct quota) quotas;
	uint64_t wants; /* claims with CLAIM_WANT */
	struct fetch_hint hints[FETCH_HINTS];
	uint32_t hint_count;
	uint64_t seed;
	uint32_t understood;	      /* the features that may be turned on */
	char *features[FEATURES_MAX]; /* the names of those that are */
	/* Unless 0, it holds changes that were never committed, which made the ids from here on. */
	famfs_id doubted_from;
	/* Totals, kept by node_count(). */
	uint64_t record_bytes; /* at least what catalog_snapshot() gives */
	uint64_t files, directories, symlinks, aliases, file_bytes;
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

/* Is it that of the metadata, its mirror or the table of uses, and so of no file? */
static inline bool id_is_internal(famfs_id id)
{
	return id == METADATA_ID || id == USES_ID || id == MIRROR_ID;
}

static inline bool node_is_internal(const struct node *node)
{
	return id_is_internal(node->id);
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
	return node->flags & (IS_CACHED | IS_SPARSE) ? node->extra->space : node_length(node);
}

/* The file that a name leads to. */
static inline struct node *node_behind(const struct node *entry)
{
	return entry && entry->flags & IS_ALIAS ? entry->alias.of : (struct node *)entry;
}

/* A field of its extra, or 0. */
#define node_rare(node, field) ((node)->flags & HAS_EXTRA ? (node)->extra->field : 0)

/* How much of its length stays when nobody is growing it. */
static inline uint64_t node_kept_length(const struct node *node, uint64_t size)
{
	return round_up(max_u64(size, node_rare(node, reserve)), PAGE);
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
	return min_u64(FAMFS_CACHED_MAX * catalog->peak_size, FAMFS_POOL_MAX);
}

/* ---- devices.c ---- */

/* A bit for each device that is in that state. */
uint32_t catalog_devices(const struct catalog *catalog, enum device_state state);
/* With its head; 0 if it is gone. */
uint64_t catalog_device_size(const struct catalog *catalog, uint32_t device);
uint64_t catalog_size(const struct catalog *catalog);
struct record catalog_device_record(const struct catalog *catalog, uint32_t device,
				    enum device_state state, uint64_t size);
/* A bit for each device on which it has space. */
uint32_t node_devices(const struct node *node);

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
struct claim *node_find_claim(const struct node *node, uint64_t owner);
uint32_t node_claim(const struct node *node, uint64_t owner);
/* The first claim of another owner that has one of the bits. */
const struct claim *node_other_claim(const struct node *node, uint64_t owner, uint32_t bits);

/* ---- extents.c ---- */

bool node_is_hole(const struct node *node, uint64_t start, uint64_t length);
bool node_has_hole(const struct node *node, uint64_t start, uint64_t length);

/* ---- xattrs.c ---- */

/* See xattr_value(). NULL if it has none of that name. */
const uint8_t *node_xattr(const struct node *node, const char *name);

/* ---- quotas.c ---- */

/* The nearest that its space counts against, or for a directory that of the files in it. */
struct quota *node_quota(const struct catalog *catalog, const struct node *node);
struct quota *quota_around(const struct catalog *catalog, const struct quota *quota);
/* Is `inner`, which may be NULL, that quota or one within it? */
bool quota_includes(const struct catalog *catalog, const struct quota *quota,
		    const struct quota *inner);

static inline uint64_t quota_limit(const struct quota *quota)
{
	return quota->dir->extra->reserve;
}

static inline uint64_t quota_room(const struct quota *quota)
{
	return quota_limit(quota) - min_u64(quota_limit(quota), quota->used);
}

static inline bool quota_evicts(const struct quota *quota)
{
	return quota->dir->extra->traits & TRAIT_EVICTS;
}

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
