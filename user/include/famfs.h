/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * libfamfs: files in memory that several hosts share, with no mount.
 * Build with `pkg-config --cflags --libs famfs`.
 *
 * Caveats first
 *
 * - Access to the pool is access to everything in it. The library stores modes
 *   and owners, and checks none.
 * - Hosts' CPU caches need not be coherent. What you write reaches other hosts at
 *   famfs_fsync(), famfs_file_close() or an unlock. Two hosts must not write one
 *   64-byte line without such a step between them.
 * - A lookup, an open, a listing or a change sees all that any host committed before
 *   it began. famfs_stat() and reads of an open file may be 10 ms behind;
 *   famfs_sync() and famfs_lock() catch up.
 * - Neither reading nor a change waits for a host that has stopped, but for a lock or
 *   a file's size that it holds. A process that is stopped inside a commit holds up
 *   those of its own host, which fail with -ETIMEDOUT after 15 s.
 * - Every call is thread-safe, except that nothing may run beside the close of
 *   the object that it uses. Callbacks must not call the library, unless stated.
 * - After fork() the child must open the pool again: calls on inherited handles
 *   fail with -ECHILD, and closing one frees nothing. Inherited mappings stay
 *   valid for as long as the parent keeps its own, and after the parent's death.
 *   All descriptors are close-on-exec.
 * - Calls return 0 (or a count) or a negative errno; famfs_strerror() has the
 *   cause. The library never prints or exits. -EUCLEAN is damaged metadata;
 *   -ESTALE is a file that is gone; -ENODEV is a pool that was reformatted, or a
 *   host that was evicted, and is final for the handle.
 * - The first open installs a SIGBUS handler, which turns poisoned or lost memory
 *   under the library's own accesses into -EIO and passes every other signal on.
 *   A handler that you install later should pass on what is not its own.
 * - Zero every struct that you pass in: `reserved` fields are for later releases,
 *   and give -EINVAL unless they are zero.
 */
#ifndef FAMFS_H
#define FAMFS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FAMFS_VERSION "1.0.0"

#define FAMFS_NAME_MAX 255    /* any bytes but '/' and NUL */
#define FAMFS_TARGET_MAX 4095 /* of a symlink, or a cached file's origin */
#define FAMFS_LABEL_MAX 63
#define FAMFS_HOST_NAME_MAX 63
#define FAMFS_HOSTS_MAX 64 /* at once */
#define FAMFS_FILES_MAX 50000000
#define FAMFS_CACHED_MAX 64 /* times the pool's size, for a cached file that is read in part */
#define FAMFS_POOL_MIN (UINT64_C(32) << 20)
#define FAMFS_POOL_MAX (UINT64_C(64) << 40)

/* Names a file, directory or symlink for its life, on every host. Never reused. */
typedef uint64_t famfs_id;
#define FAMFS_ROOT ((famfs_id)1)

struct famfs;	    /* an open pool */
struct famfs_file;  /* an open file */
struct famfs_watch; /* a queue of changes */

/*
 * Why this thread's last call failed with `err`, with the next step where there
 * is one. Valid until the thread's next call. Quoted names are not escaped.
 */
const char *famfs_strerror(int err);

/* ---- Pools ---- */

#define FAMFS_FORMAT_FORCE 0x1U	   /* overwrite a file system; never one with live hosts */
#define FAMFS_FORMAT_COHERENT 0x2U /* hardware keeps the pool coherent: skip cache work */
#define FAMFS_FORMAT_ERASE 0x4U	   /* with FORCE: erase the superblocks and stop */

struct famfs_format_options {
	uint64_t size;	   /* creates or resizes a pool file; 0 takes the pool as it is */
	uint64_t log_size; /* least room for records between checkpoints; 0 chooses */
	const char *label;
	const char *host; /* as in famfs_options */
	uint32_t flags;
	uint32_t reserved[7];
};

/* Makes an empty file system on a /dev/daxX.Y, a /dev/pmemN or a regular file. */
int famfs_format(const char *pool, const struct famfs_format_options *options);

/*
 * Never write the pool, not even to join its host table. Other hosts then don't
 * wait for this handle, so each read is checked afterwards and gives the right
 * bytes or -ESTALE. Mapping, locking and changes fail with -EROFS. A caller who
 * may only read the pool gets this mode without asking.
 */
#define FAMFS_OBSERVE 0x1U
/*
 * Start no thread. Otherwise one follows the log, keeps the heartbeat and cleans
 * up after this host's killed processes. You must call famfs_poll() instead.
 */
#define FAMFS_MANUAL 0x2U
/*
 * For data that never changes: an open, or a lookup that hits, does not catch up
 * first. If the process is stopped, it then pins every file that it knew of.
 */
#define FAMFS_NOCTO 0x4U
/* For a caller that only reads: a pool of an earlier format is observed, and not converted. */
#define FAMFS_KEEP_FORMAT 0x8U

struct famfs_options {
	const char *host; /* NULL: $FAMFS_HOST, or else the machine id */
	uint64_t adopt;	  /* see "For mount servers" */
	uint32_t flags;
	uint32_t reserved[7];
};

/*
 * Joins the pool as this host, and reads its catalog. `options` may be NULL. Joining
 * converts a pool of format 1, or gives -EBUSY if a host of that release is in it.
 */
int famfs_open(const char *pool, const struct famfs_options *options, struct famfs **fs);
/* Also closes the files, mappings and watches that remain. */
void famfs_close(struct famfs *fs);
/* Returns once the handle shows everything committed before the call. */
int famfs_sync(struct famfs *fs);
/* For FAMFS_MANUAL: does the thread's work once. Call it at least every 100 ms. */
int famfs_poll(struct famfs *fs);

enum famfs_pool_kind {
	FAMFS_POOL_FILE = 1,
	FAMFS_POOL_DAX,
	FAMFS_POOL_PMEM
};

#define FAMFS_INFO_COHERENT 0x1U
#define FAMFS_INFO_OBSERVER 0x2U       /* the handle has not joined */
#define FAMFS_INFO_FORMATTED_HERE 0x4U /* by this host */

struct famfs_info {
	char uuid[40];
	char label[FAMFS_LABEL_MAX + 1];
	char host[FAMFS_HOST_NAME_MAX + 1]; /* this handle's, as famfs_hosts() names it */
	uint64_t pool_size;
	uint64_t data_start; /* no file has space below this offset */
	uint64_t alignment;  /* of both ends of a mapping of the pool */
	uint64_t position;   /* how far this handle has applied the log */
	uint64_t generation; /* counts checkpoints */
	uint64_t log_size, log_used;
	uint32_t format_version;
	uint32_t kind; /* enum famfs_pool_kind */
	uint32_t flags;
	uint32_t reserved[9];
};

int famfs_info(struct famfs *fs, struct famfs_info *info);

/* In bytes. size = used + free; used includes metadata and pinned. */
struct famfs_usage {
	uint64_t size, used, free;
	uint64_t metadata;   /* checkpoints and log, both copies, and their reserve */
	uint64_t pinned;     /* removed or unpublished, and still held by a host */
	uint64_t file_bytes; /* the sum of the files' sizes */
	uint64_t files, directories, symlinks;
	uint64_t reserved[7];
};

int famfs_usage(struct famfs *fs, struct famfs_usage *usage);

/* ---- Looking up and listing ---- */

#define FAMFS_STAT_REMOVED 0x1U	 /* has no name: removed, or a draft */
#define FAMFS_STAT_SUMMED 0x2U	 /* has data checksums */
#define FAMFS_STAT_CACHED 0x4U	 /* a read-only copy of an origin */
#define FAMFS_STAT_PARTIAL 0x8U	 /* cached, with ranges absent */
#define FAMFS_STAT_WRITING 0x10U /* size and mtime include this handle's unpublished writes */

struct famfs_stat {
	famfs_id id, parent;
	uint64_t size;
	uint64_t space;	      /* bytes of the pool that it takes */
	int64_t mtime, ctime; /* ns since 1970; no atime is kept */
	uint32_t mode;	      /* type and permissions, as st_mode */
	uint32_t uid, gid;
	uint32_t nlink;	  /* 1; for a directory, 2 and its subdirectories; 0 if removed */
	uint32_t version; /* moves when any other handle publishes contents */
	uint32_t flags;
	uint64_t reserved[2];
};

/* One name in a directory; "." and ".." work. */
int famfs_lookup(struct famfs *fs, famfs_id dir, const char *name, struct famfs_stat *st);

#define FAMFS_NOFOLLOW 0x1U /* don't follow a symlink in the last place */

/*
 * A path from the pool's root. Repeated and trailing slashes, "." and ".." mean
 * what they do to the kernel. An absolute symlink starts again at the pool's root.
 */
int famfs_resolve(struct famfs *fs, const char *path, uint32_t flags, struct famfs_stat *st);
int famfs_stat(struct famfs *fs, famfs_id id, struct famfs_stat *st);
/* Returns the target's length. */
int famfs_readlink(struct famfs *fs, famfs_id id, char target[FAMFS_TARGET_MAX + 1]);
/* The path from the pool's root; free() it. */
int famfs_path(struct famfs *fs, famfs_id id, char **path);

struct famfs_entry {
	const char *name;
	struct famfs_stat st;
};

/* A directory at one moment, unsorted, without "." and "..". One free() frees it all. */
int famfs_list(struct famfs *fs, famfs_id dir, struct famfs_entry **entries, size_t *count);

/* `next` is the cursor after `entry`, from 1 to 2^62. A result other than 0 ends the call. */
typedef int famfs_entry_fn(void *context, const struct famfs_entry *entry, uint64_t next);

/*
 * A directory in steps, with no memory held between them. Begin at cursor 0. A name that
 * stays in the directory comes exactly once, whatever else changes. Returns the callback's
 * last result.
 */
int famfs_list_from(struct famfs *fs, famfs_id dir, uint64_t cursor, famfs_entry_fn *callback,
		    void *context);

/* A file's extents follow each other in the file. All are multiples of 4 KiB. */
struct famfs_extent {
	uint64_t offset; /* in the pool; 0 where a cached file has no space yet */
	uint64_t length;
};

/* free() the list. It covers the size, and the room that this handle has to grow into. */
int famfs_extents(struct famfs *fs, famfs_id id, struct famfs_extent **extents, size_t *count);

/* ---- Changes ---- */

struct famfs_attr {
	uint32_t set; /* which fields count */
#define FAMFS_SET_MODE 0x1U
#define FAMFS_SET_UID 0x2U
#define FAMFS_SET_GID 0x4U
#define FAMFS_SET_MTIME 0x8U
#define FAMFS_SET_MTIME_NOW 0x10U
	uint32_t mode; /* permissions only. New nodes default to 0644, 0755 and 0777, */
	uint32_t uid;  /* the caller's effective ids, and the present time */
	uint32_t gid;
	int64_t mtime;
};

enum famfs_change_kind {
	FAMFS_CREATE = 1, /* dir, name, attr: an empty file, at once */
	FAMFS_MKDIR,	  /* dir, name, attr */
	FAMFS_SYMLINK,	  /* dir, name, attr, target */
	FAMFS_DRAFT,	  /* size, attr, layout: a file of zeros with no name yet, open in `file` */
	FAMFS_PUBLISH,	  /* file, dir, name, attr: write a draft back, and name it */
	FAMFS_UNLINK,	  /* dir, name */
	FAMFS_RMDIR,	  /* dir, name */
	FAMFS_RENAME,	  /* dir, name, to_dir, to_name */
	FAMFS_SETATTR,	  /* id, attr */
	FAMFS_CACHE,	  /* dir, name, attr, origin: a cached file, with nothing present yet */
};

#define FAMFS_NOREPLACE 0x1U /* PUBLISH, RENAME: -EEXIST if the name is taken */
#define FAMFS_EXCHANGE 0x2U  /* RENAME: swap two names */
#define FAMFS_REPLACE 0x4U   /* CREATE, SYMLINK, CACHE: replace anything but a directory */
#define FAMFS_AND_OPEN 0x8U  /* CREATE: also open it for writing, in `file` */
#define FAMFS_NO_ZERO 0x10U  /* DRAFT: leave whatever bytes the space held */
#define FAMFS_EXPECT                                                                               \
	0x20U /* UNLINK, RMDIR, RENAME: -ESTALE unless the names hold `id` and                     \
		 `to_id` (0: nothing) */

/* For `dir`, `to_dir` and `id`: what change number `n` of the same commit made. */
#define FAMFS_RESULT_OF(n) ((famfs_id)1 << 63 | (famfs_id)(n))

/* Interleaving: chunks go in turn to `strips` of `buckets` equal parts of the pool. */
struct famfs_layout {
	uint32_t strips; /* 0: not interleaved */
	uint32_t buckets;
	uint64_t chunk; /* a power of two from 2 MiB; 0 is 2 MiB */
};

/* What a cached file is a copy of. */
struct famfs_origin {
	char path[FAMFS_TARGET_MAX + 1]; /* absolute, and the same on every host */
	uint64_t size;
	int64_t mtime, ctime;
	uint32_t uid, gid; /* whose rights it is opened with */
	uint64_t reserved[2];
};

struct famfs_change {
	uint32_t kind; /* enum famfs_change_kind */
	uint32_t flags;
	famfs_id dir;
	const char *name;
	famfs_id to_dir;
	const char *to_name;
	famfs_id id; /* on return, the node made or changed */
	famfs_id to_id;
	struct famfs_attr attr;
	const char *target;
	uint64_t size;
	struct famfs_layout layout;
	const struct famfs_origin *origin;
	struct famfs_file *file; /* you close it, after PUBLISH too */
	int32_t result;		 /* on return, 0 or a negative errno */
	uint32_t reserved[5];
};

/* Commit the changes that can be made, and skip the others. */
#define FAMFS_EACH 0x1U

/*
 * Makes the changes, in order, as one transaction: every host sees all or none,
 * and once the call returns they survive any crash. Errors are those of the like
 * system calls. Returns the first error; with FAMFS_EACH only one that stopped
 * them all, so read each `result`. Without it, a failure after the first change
 * costs a reload of the catalog.
 *
 * A draft that is closed unpublished, or whose process dies, gives its space back.
 */
int famfs_commit(struct famfs *fs, struct famfs_change *changes, size_t count, uint32_t flags);

/* One change each. `attr` and `id` may be NULL. */
int famfs_create(struct famfs *fs, famfs_id dir, const char *name, const struct famfs_attr *attr,
		 famfs_id *id);
int famfs_mkdir(struct famfs *fs, famfs_id dir, const char *name, const struct famfs_attr *attr,
		famfs_id *id);
int famfs_draft(struct famfs *fs, uint64_t size, const struct famfs_attr *attr,
		struct famfs_file **file);
int famfs_publish(struct famfs_file *file, famfs_id dir, const char *name, uint32_t flags);
int famfs_unlink(struct famfs *fs, famfs_id dir, const char *name);
int famfs_rmdir(struct famfs *fs, famfs_id dir, const char *name);
int famfs_rename(struct famfs *fs, famfs_id dir, const char *name, famfs_id to_dir,
		 const char *to_name, uint32_t flags);
int famfs_setattr(struct famfs *fs, famfs_id id, const struct famfs_attr *attr);

/* ---- Open files ---- */

#define FAMFS_WRITE 0x1U   /* the first such open is a commit, and drops the data checksums */
#define FAMFS_REMOVED 0x2U /* see "For mount servers" */

/*
 * An open file keeps its bytes when it is removed or replaced. A removed file can
 * be opened again only while this handle has it open. A directory opens, to be locked.
 */
int famfs_file_open(struct famfs *fs, famfs_id id, uint32_t flags, struct famfs_file **file);
/*
 * Unlocks, publishes what was written, and frees `file` even if that fails; the
 * library then tries again by itself. The last writer's close gives back excess
 * space, and moves a large file's scattered parts to where huge pages can map them.
 */
int famfs_file_close(struct famfs_file *file);
famfs_id famfs_file_id(const struct famfs_file *file);

/* Both return the bytes moved. Reading is short only at the end of the file. */
int64_t famfs_read(struct famfs_file *file, void *buffer, size_t length, uint64_t offset);
#define FAMFS_APPEND UINT64_MAX /* as the offset */
/*
 * Writing past the end grows the file; there are no holes, so a gap takes space.
 * One handle at a time may change a file's size, from then until its last writer
 * closes or unlocks: others get -EBUSY. A full pool is -ENOSPC here, never later.
 */
int64_t famfs_write(struct famfs_file *file, const void *buffer, size_t length, uint64_t offset);
/* Sets the size, and publishes. */
int famfs_truncate(struct famfs_file *file, uint64_t size);
/* Makes zeroed room to grow to `size` or more, until close. The size stays. */
int famfs_reserve(struct famfs_file *file, uint64_t size);
/* Writes back, and publishes size, mtime and contents. Free if nothing was written. */
int famfs_fsync(struct famfs_file *file);

/* Called from any of the copying threads, with the bytes done since the last call. */
typedef void famfs_progress_fn(void *context, uint64_t bytes);

struct famfs_fill_options {
	uint32_t threads; /* 0 chooses */
	uint32_t reserved[3];
	famfs_progress_fn *progress;
	void *context;
};

/*
 * The fast way to fill a new draft, whole: streaming stores, threads, and data
 * checksums. From memory, or from the start of a regular file (-ENODATA if it
 * is shorter than the draft). `options` may be NULL.
 */
int famfs_fill(struct famfs_file *draft, const void *bytes,
	       const struct famfs_fill_options *options);
int famfs_fill_from(struct famfs_file *draft, int fd, const struct famfs_fill_options *options);

/*
 * Maps the whole file as one range, shared, and writable if the file is. The
 * range stays valid until famfs_unmap(), whatever happens to the file and even
 * if `file` is closed. An empty file gives NULL and 0. It shows what was
 * published before the call, and before each later famfs_lock(); for anything
 * sooner, use famfs_write_back() and famfs_invalidate(). Where the file has
 * been cut or moved, it keeps the old bytes until that lock. On /dev/dax with no
 * module, extents can be joined only at the device's alignment; otherwise the
 * result is -EOPNOTSUPP.
 */
int famfs_map(struct famfs_file *file, void **address, uint64_t *length);
/* The last unmap of a writable range publishes. */
int famfs_unmap(struct famfs *fs, void *address);

/* Puts this host's stores to a range in memory, in order before any later store. */
int famfs_write_back(struct famfs_file *file, uint64_t offset, uint64_t length);
/* Writes back, and drops this host's copies: later loads come from memory. */
int famfs_invalidate(struct famfs_file *file, uint64_t offset, uint64_t length);

#define FAMFS_UNLOCK 0U
#define FAMFS_LOCK_SHARED 1U
#define FAMFS_LOCK_EXCLUSIVE 2U
#define FAMFS_LOCK_TRY 0x4U /* -EAGAIN instead of waiting */

/*
 * flock(2) across hosts, owned by `file`. Taking a lock brings the file up to
 * date; giving one up publishes. A process's death releases its locks. As with
 * flock, a conversion gives up the old lock first.
 */
int famfs_lock(struct famfs_file *file, uint32_t operation);

/* ---- Cached files ----
 *
 * A cached file is a read-only copy of a file elsewhere, of which any 4 KiB page
 * may be absent. famfs_read() and famfs_map() fetch what they need. A fetch fails
 * with -ESTALE if the origin has changed, -ETIMEDOUT if it does not answer in 20 s,
 * and -EACCES unless the caller is root or the user who added it. To refresh a
 * file, make it again with FAMFS_REPLACE. When the pool is full, cached files that
 * nobody has open lose their data, the longest unfilled first. If that leaves no
 * room for a read, so do open ones that have space for only a part, the file being
 * read included. So a file of any size can be read while 2 MiB can be had; to be
 * filled or mapped, it must fit.
 */

/*
 * Describes the regular file at `path` as user `uid` finds it, who must be able to
 * read it; one who is not the caller has the group `gid` and no other.
 * `attr`, unless NULL, gets its owner, mtime, and mode without write bits.
 */
int famfs_origin_describe(const char *path, uint32_t uid, uint32_t gid, struct famfs_origin *origin,
			  struct famfs_attr *attr);
/* -ENODATA if the file is not cached. `origin` may be NULL; `present` is in bytes. */
int famfs_cache_status(struct famfs *fs, famfs_id id, struct famfs_origin *origin,
		       uint64_t *present);
/*
 * Makes a range present, or waits for a host that is at it. Also reads ahead, if
 * this handle's fetches of the file run in sequence. Free if all is present. Open
 * files are dropped only for the aligned 2 MiB in which the range begins.
 */
int famfs_cache_fetch(struct famfs_file *file, uint64_t offset, uint64_t length);
/* Fetches all that is absent, with threads, and records data checksums. */
int famfs_cache_fill(struct famfs_file *file, const struct famfs_fill_options *options);
/* Gives the file's space back, and keeps its name. */
int famfs_cache_drop(struct famfs *fs, famfs_id id);

/* ---- Waiting for changes ---- */

/* A node as it is now. The pointers last until the callback returns. */
struct famfs_node {
	struct famfs_stat st;
	const char *name;
	const char *target;		    /* of a symlink */
	const struct famfs_extent *extents; /* as famfs_extents() */
	size_t extent_count;
	/* If partial: bit n % 8 of byte n / 8 is set if page n is present. NULL if none is. */
	const uint8_t *present;
};

enum famfs_event_kind {
	FAMFS_LINKED = 1, /* `id` got the name (dir, name) */
	FAMFS_UNLINKED,	  /* it lost that name; a rename or exchange goes on with LINKED */
	FAMFS_CHANGED,	  /* its attributes, contents or extents changed */
	FAMFS_FILLED,	  /* pages of a cached file within (offset, length) became present */
};

struct famfs_event {
	uint32_t kind; /* enum famfs_event_kind */
	uint32_t own;  /* 1 if this handle made the change */
	famfs_id id, dir;
	const char *name;
	/* NULL if it has no name by now, unless this handle has it open. */
	const struct famfs_node *node;
	/* LINKED and UNLINKED: the directory as it is now, or NULL if it is gone. */
	const struct famfs_stat *dir_stat;
	uint64_t offset, length;
};

/* A callback's result other than 0 ends the call, and is returned. */
typedef int famfs_event_fn(void *context, const struct famfs_event *event);

#define FAMFS_WATCH_PIN 0x1U	  /* see "For mount servers" */
#define FAMFS_WATCH_PIN_OPEN 0x2U /* the same, but only for files that the handle has open */
/* Only events whose `id` is a directory. Not with either of those two. */
#define FAMFS_WATCH_DIRECTORIES 0x4U

/* Queues every change from now on, until you drain it. */
int famfs_watch_open(struct famfs *fs, uint32_t flags, struct famfs_watch **watch);
void famfs_watch_close(struct famfs_watch *watch);
/* Readable while other handles' changes are queued, and once the handle has failed. */
int famfs_watch_fd(const struct famfs_watch *watch);
/* Hands over the queued events, in order and in whole transactions, and empties the queue. */
int famfs_watch_drain(struct famfs_watch *watch, famfs_event_fn *callback, void *context);
/* Empties the queue, and hands over the root as CHANGED, then the rest as LINKED, parents first. */
int famfs_watch_all(struct famfs_watch *watch, famfs_event_fn *callback, void *context);

/* ---- Hosts ---- */

enum famfs_host_state {
	FAMFS_HOST_IDLE = 1, /* has no process in the pool, and pins nothing */
	FAMFS_HOST_JOINED,
	FAMFS_HOST_EVICTED,
	FAMFS_HOST_DAMAGED, /* its slot is; it pins everything until rebuilt or evicted */
};

struct famfs_host {
	char name[FAMFS_HOST_NAME_MAX + 1];
	int64_t heartbeat; /* ns since 1970, by that host's clock */
	uint64_t lag;	   /* bytes of log that it has yet to acknowledge */
	uint64_t pinned;   /* bytes */
	uint32_t slot;
	uint32_t state; /* enum famfs_host_state */
	uint32_t processes;
	uint32_t holds_lock; /* 1 if it is in a commit, which holds up no other host */
	uint32_t is_self;
	uint32_t reserved[5];
};

/* free() the list. */
int famfs_hosts(struct famfs *fs, struct famfs_host **hosts, size_t *count);

enum famfs_pin_reason {
	FAMFS_PIN_OPEN = 1, /* open or mapped there */
	FAMFS_PIN_DRAFT,    /* being filled there */
	FAMFS_PIN_LAG,	    /* the host has not acknowledged the removal */
};

struct famfs_pin {
	char host[FAMFS_HOST_NAME_MAX + 1];
	char name[FAMFS_NAME_MAX + 1]; /* the last that it had, if any */
	famfs_id id;
	uint64_t bytes;
	uint32_t reason; /* enum famfs_pin_reason */
	uint32_t reserved[3];
};

/* Who keeps what space from reuse: an entry for each host and file. free() the list. */
int famfs_pins(struct famfs *fs, struct famfs_pin **pins, size_t *count);

/*
 * Asserts that a host can no longer reach the memory, and frees its locks and
 * all that it holds. If it can after all, it may damage the pool. Watches its
 * heartbeat for a second and gives -EBUSY if that moves, but a still heartbeat
 * is no proof of death. `host` is a name, or "#" and a slot's number. It works on
 * a pool that can't be opened too. `options` gives the caller's host, and may be NULL.
 */
int famfs_evict(const char *pool, const struct famfs_options *options, const char *host);

/* ---- Inspecting and mending ---- */

/* Fields that a kind of record lacks are 0 or NULL. */
struct famfs_record {
	uint64_t position; /* of its transaction */
	int64_t time;
	const char *host;
	const char *kind;   /* "node", "link", "unlink", ...: see docs/format.md */
	const char *name;   /* raw bytes */
	const char *detail; /* the other fields, as ASCII "key=value ..." */
	famfs_id id, dir;
};

typedef int famfs_record_fn(void *context, const struct famfs_record *record);

/*
 * Hands over the records from `*position` to the end of the log, and moves
 * `*position` there. From 0, or from before the last checkpoint, they begin with
 * that checkpoint's.
 */
int famfs_read_log(struct famfs *fs, uint64_t *position, famfs_record_fn *callback, void *context);

enum famfs_finding_kind {
	FAMFS_NOTE = 1, /* worth knowing, and no damage */
	FAMFS_DAMAGE,	/* left as it is */
	FAMFS_REPAIRED,
	FAMFS_LOST, /* a repair had to give this up */
};

struct famfs_finding {
	uint32_t kind; /* enum famfs_finding_kind */
	uint32_t reserved;
	const char *what;	 /* ASCII */
	const char *path;	 /* of the file concerned, or NULL */
	uint64_t offset, length; /* in that file, or else in the pool */
};

typedef void famfs_finding_fn(void *context, const struct famfs_finding *finding);

struct famfs_verdict {
	uint64_t damaged, repaired, lost; /* findings of each kind */
	uint64_t checked, unchecked;	  /* files */
	uint64_t bytes;			  /* that were checked */
	uint64_t reserved[2];
};

#define FAMFS_REPAIR 0x1U

/*
 * Checks all metadata, of a pool in use too. Returns 0 if it could check, with
 * the outcome in `verdict`. `options` gives the host, for a repair, and may be NULL.
 */
int famfs_check(const char *pool, const struct famfs_options *options, uint32_t flags,
		famfs_finding_fn *callback, void *context, struct famfs_verdict *verdict);
/* Checks file data against its checksums. `progress` may be NULL. */
int famfs_scrub(struct famfs *fs, famfs_finding_fn *callback, famfs_progress_fn *progress,
		void *context, struct famfs_verdict *verdict);

/* ---- For mount servers ----
 *
 * These are for a program that hands extents to something that reaches the pool
 * by itself, such as the kernel module: the "user" below.
 *
 * A watch opened with FAMFS_WATCH_PIN keeps all space that its events and
 * famfs_extents() have shown from reuse, until you have drained the events that
 * take it away and called famfs_watch_done(). Between those two calls, tell the
 * user. For a removed file that the user still holds, famfs_file_open() with
 * FAMFS_REMOVED; if it holds pages that a file has lost, famfs_file_pin().
 *
 * The handle's place in the host table, with all that it pins, outlives the
 * process for as long as the open file description of famfs_anchor() does. A new
 * process takes the place over by giving famfs_owner()'s value as `adopt` (-EBUSY
 * while the old one lives). It then opens a pinning watch, opens and locks again
 * what the user holds, calls famfs_adopt_growth() for files that were growing,
 * and ends with famfs_adopted(), which lets go of the rest.
 */
void famfs_watch_done(struct famfs_watch *watch);
int famfs_anchor(struct famfs *fs);
uint64_t famfs_owner(const struct famfs *fs);
int famfs_adopted(struct famfs *fs);
/* The user had `room` bytes of this file's space, which must not be zeroed again. */
int famfs_adopt_growth(struct famfs_file *file, uint64_t room);
/* Until `file` is closed, its space is not moved, nor reused after a truncation. */
int famfs_file_pin(struct famfs_file *file);
/*
 * The user has written the file, and written it back. The next famfs_fsync(),
 * close or unlock publishes that, with this mtime, and with this size if it lies
 * in the room from famfs_reserve(). Take that room from the user before a close
 * or unlock, which give it back. If the user has not stored to the file, don't call this.
 */
int famfs_file_wrote(struct famfs_file *file, uint64_t size, int64_t mtime);

#ifdef __cplusplus
}
#endif

#endif
