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
#define FAMFS_HOSTS_MAX 64	 /* at once */
#define FAMFS_FILES_MAX 50000000 /* names */
#define FAMFS_LINKS_MAX 65000	 /* names of one file */
#define FAMFS_XATTR_MAX 4096	 /* bytes of one value */
#define FAMFS_XATTRS_MAX 65536	 /* of a file's names and values, with 3 more for each */
#define FAMFS_RANGES_MAX 16384	 /* that one handle has locked in one file */
#define FAMFS_CACHED_MAX 64	 /* times the pool's size, for a cached file that is read in part */
#define FAMFS_POOL_MIN (UINT64_C(32) << 20)
#define FAMFS_POOL_MAX (UINT64_C(64) << 40)

/* Names a file of any type for its life, on every host. Never reused. */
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
	uint64_t adopt;	  /* see famfs_server.h */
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

/* What one user's named files take. */
struct famfs_user {
	uint64_t space;	 /* in bytes */
	uint64_t cached; /* the part of it that a full pool can drop */
	uint64_t names;	 /* files, directories and symlinks */
	uint32_t uid;
	uint32_t reserved[3];
};

/* By uid. It visits every file, and the handle waits meanwhile. free() the list. */
int famfs_users(struct famfs *fs, struct famfs_user **users, size_t *count);

struct famfs_feature {
	char name[64];
};

/* The features of the format that are turned on. free() the list. */
int famfs_features(struct famfs *fs, struct famfs_feature **features, size_t *count);

#define FAMFS_TIMING_BUCKETS 12
#define FAMFS_TIMING_BOUND(bucket) (UINT64_C(1000) << 2 * (bucket)) /* in ns: 1 us to 4 s */

struct famfs_timing {
	uint64_t count, total_ns, longest_ns;
	/* Those up to the bucket's bound, and over the one before. The rest took longer. */
	uint64_t buckets[FAMFS_TIMING_BUCKETS];
};

/* This handle's transactions, each from asking for its turn until that ended. */
int famfs_commit_times(struct famfs *fs, struct famfs_timing *timing);

/* ---- Looking up and listing ---- */

#define FAMFS_STAT_REMOVED 0x1U	 /* has no name: removed, or a draft */
#define FAMFS_STAT_SUMMED 0x2U	 /* has data checksums */
#define FAMFS_STAT_CACHED 0x4U	 /* a read-only copy of an origin */
#define FAMFS_STAT_PARTIAL 0x8U	 /* cached, with ranges absent */
#define FAMFS_STAT_WRITING 0x10U /* size and mtime include this handle's unpublished writes */
#define FAMFS_STAT_SPARSE 0x20U	 /* has holes */
#define FAMFS_STAT_XATTRS 0x40U	 /* has extended attributes */
#define FAMFS_STAT_WANTED 0x80U	 /* another handle waits to change its size */
#define FAMFS_STAT_KEPT 0x100U	 /* see famfs_set_kept() */

struct famfs_stat {
	famfs_id id, parent; /* with several names, that of any one */
	uint64_t size;
	uint64_t space;	      /* bytes of the pool that it takes */
	int64_t mtime, ctime; /* ns since 1970 */
	uint32_t mode;	      /* type and permissions, as st_mode */
	uint32_t uid, gid;
	uint32_t nlink;	  /* its names; for a directory, 2 and its subdirectories; 0 if removed */
	uint32_t version; /* moves when any other handle publishes contents */
	uint32_t flags;
	int64_t atime; /* of its making, unless it was set: reading does not move it */
	uint64_t rdev; /* of a device, as st_rdev */
};

/* One name in a directory; "." and ".." work. */
int famfs_lookup(struct famfs *fs, famfs_id dir, const char *name, struct famfs_stat *st);

#define FAMFS_NOFOLLOW 0x1U /* don't follow a symlink in the last place */

/*
 * A path from the pool's root. Repeated and trailing slashes, "." and ".." mean
 * what they do to the kernel. An absolute symlink starts again at the pool's root.
 */
int famfs_resolve(struct famfs *fs, const char *path, uint32_t flags, struct famfs_stat *st);
/*
 * The same for many paths at one moment, for the cost of catching up once. Each result is 0 or a
 * negative errno; `stats` may be NULL. The handle waits meanwhile.
 */
int famfs_resolve_many(struct famfs *fs, const char *const *paths, size_t count, uint32_t flags,
		       int *results, struct famfs_stat *stats);
int famfs_stat(struct famfs *fs, famfs_id id, struct famfs_stat *st);
/* Returns the target's length. */
int famfs_readlink(struct famfs *fs, famfs_id id, char target[FAMFS_TARGET_MAX + 1]);
/* A path from the pool's root; free() it. */
int famfs_path(struct famfs *fs, famfs_id id, char **path);

/* As getxattr(2) and listxattr(2): they return the length, which a `size` of 0 only asks for. */
int famfs_getxattr(struct famfs *fs, famfs_id id, const char *name, void *value, size_t size);
int famfs_listxattr(struct famfs *fs, famfs_id id, char *names, size_t size);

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
	uint64_t offset; /* in the pool; 0 for a hole, or where a cached file has no space yet */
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
#define FAMFS_SET_ATIME 0x20U /* to the `atime` of the change */
#define FAMFS_SET_ATIME_NOW 0x40U
	uint32_t mode; /* permissions only. New nodes default to 0644, 0755 and 0777, */
	uint32_t uid;  /* the caller's effective ids, and the present time */
	uint32_t gid;
	int64_t mtime;
};

enum famfs_change_kind {
	FAMFS_CREATE = 1, /* dir, name, attr: an empty file, at once */
	FAMFS_MKDIR,	  /* dir, name, attr */
	FAMFS_SYMLINK,	  /* dir, name, attr, target */
	FAMFS_DRAFT,	  /* size, attr, layout, dir: a nameless file of zeros, open in `file` */
	FAMFS_PUBLISH,	  /* file, dir, name, attr: write a draft back, and name it */
	FAMFS_UNLINK,	  /* dir, name */
	FAMFS_RMDIR,	  /* dir, name */
	FAMFS_RENAME,	  /* dir, name, to_dir, to_name */
	FAMFS_SETATTR,	  /* id, attr */
	FAMFS_CACHE,	  /* dir, name, attr, origin: a cached file, with nothing present yet */
	FAMFS_LINK,	  /* id, dir, name: one more name; or the first, of a draft that is open */
	FAMFS_MKNOD,	  /* dir, name, attr, type, and for a device its number in `size` */
	/*
	 * id, name, and `size` bytes at `target`. The names begin with "user.", "trusted." or
	 * "security.", or are those of POSIX ACLs. These are kept in step with the mode, and a
	 * directory's default is inherited. The library enforces none.
	 */
	FAMFS_SET_XATTR,
	FAMFS_REMOVE_XATTR, /* id, name */
};

#define FAMFS_NOREPLACE 0x1U /* PUBLISH, RENAME, SET_XATTR: -EEXIST if the name is taken */
#define FAMFS_EXCHANGE 0x2U  /* RENAME: swap two names */
#define FAMFS_REPLACE 0x4U   /* of those that make a name: replace anything but a directory */
#define FAMFS_AND_OPEN 0x8U  /* CREATE: also open it for writing, in `file` */
#define FAMFS_NO_ZERO 0x10U  /* DRAFT: leave whatever bytes the space held */
#define FAMFS_EXPECT                                                                               \
	0x20U			 /* UNLINK, RMDIR, RENAME: -ESTALE unless the names hold `id` and  \
				    `to_id` (0: nothing) */
#define FAMFS_INHERIT 0x40U	 /* DRAFT: give it the ACL of a new file in `dir` */
#define FAMFS_EXISTING 0x80U	 /* SET_XATTR: -ENODATA unless it has one of that name */
#define FAMFS_DROP_SETGID 0x100U /* SET_XATTR of an ACL: the mode loses that bit */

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
	uint32_t type;		 /* S_IFIFO, S_IFSOCK, S_IFCHR or S_IFBLK */
	int64_t atime;
	uint32_t reserved[2];
};

/* Commit the changes that can be made, and skip the others. */
#define FAMFS_EACH 0x1U

/*
 * Makes the changes, in order, as one transaction: every host sees all or none,
 * and once the call returns they survive any crash. Errors are those of the like
 * system calls. Returns the first error; with FAMFS_EACH only one that stopped
 * them all, so read each `result`; famfs_strerror() has the cause of the first.
 * Without it, a failure after the first change costs a reload of the catalog.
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
#define FAMFS_REMOVED 0x2U /* see famfs_server.h */

/*
 * An open file keeps its bytes when it is removed or replaced. A removed file can
 * be opened again only while this handle has it open. Directories and special files
 * open too, to be locked or kept.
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
 * Writing past the end grows the file, and a gap of 64 KiB or more becomes a hole. A full
 * pool is -ENOSPC here, never later. One handle at a time may change a file's size. It
 * publishes and makes way when another asks; if it is stopped, that one gets -EBUSY after 15 s.
 */
int64_t famfs_write(struct famfs_file *file, const void *buffer, size_t length, uint64_t offset);
/* Sets the size, and publishes. */
int famfs_truncate(struct famfs_file *file, uint64_t size);
/* Makes zeroed room to grow to `size` or more, until close. The size stays. */
int famfs_reserve(struct famfs_file *file, uint64_t size);

#define FAMFS_KEEP_SIZE 0x1U  /* room past the end lasts until the file is truncated */
#define FAMFS_PUNCH_HOLE 0x2U /* needs KEEP_SIZE */
#define FAMFS_ZERO_RANGE 0x10U

/* As fallocate(2), whose flags these are. */
int famfs_allocate(struct famfs_file *file, uint32_t mode, uint64_t offset, uint64_t length);
/* As lseek(2) with SEEK_DATA, or with `hole` SEEK_HOLE. A cached file is all data. */
int64_t famfs_seek(struct famfs_file *file, uint64_t offset, int hole);
/* Writes back, and publishes size, mtime and contents. Free if nothing was written. */
int famfs_fsync(struct famfs_file *file);

/* Called from any of the copying threads, with the bytes done since the last call. */
typedef void famfs_progress_fn(void *context, uint64_t bytes);

struct famfs_fill_options {
	uint32_t threads; /* 0 chooses */
	uint32_t reserved[1];
	/*
	 * Called between steps, from the caller's thread alone. A result other than 0 ends the call
	 * with -EINTR. It may call the library, but not for this file.
	 */
	int (*is_interrupted)(void *context);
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

struct famfs_part {
	const void *bytes;
	uint64_t length;
};

/* The same from parts that follow each other, and add up to the draft's size. */
int famfs_fill_parts(struct famfs_file *draft, const struct famfs_part *parts, size_t count,
		     const struct famfs_fill_options *options);

/*
 * Maps the whole file as one range, shared, and writable if the file is. The
 * range stays valid until famfs_unmap(), whatever happens to the file and even
 * if `file` is closed. An empty file gives NULL and 0. It shows what was
 * published before the call, and before each later famfs_lock(); for anything
 * sooner, use famfs_write_back() and famfs_invalidate(). Where the file has
 * been cut or moved, it keeps the old bytes until that lock or invalidation.
 * On /dev/dax with no module, extents can be joined only at the device's alignment; otherwise the
 * result is -EOPNOTSUPP. A writable mapping first gives the file's holes their space.
 */
int famfs_map(struct famfs_file *file, void **address, uint64_t *length);
/*
 * A read-only famfs_map() of a range, which is cut short at the file's end; returns its length. It
 * is for reading many files once each: a range that is in one piece lies in a mapping of the whole
 * pool that the handle keeps, so it costs no system call, and no page faults the second time that
 * its space is used. Views may therefore have the same address; unmap each. No lock moves a view
 * to space that the file has got since. `options` may be NULL.
 */
int64_t famfs_view(struct famfs_file *file, uint64_t offset, uint64_t length,
		   const struct famfs_fill_options *options, const void **address);
/* The last unmap of a writable range publishes. */
int famfs_unmap(struct famfs *fs, const void *address);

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

struct famfs_range {
	uint64_t start, length; /* a length of 0 has no end */
	uint32_t type;		/* FAMFS_UNLOCK, FAMFS_LOCK_SHARED or FAMFS_LOCK_EXCLUSIVE */
	uint32_t pid;		/* for famfs_test_range() on this handle; others get 0 */
	/*
	 * Whose it is, within the handle. 0 is the open file, until it closes. Any other holder's
	 * locks last until it unlocks, or the handle no longer has the file open.
	 */
	uint64_t holder;
	uint32_t through; /* a label: FAMFS_ANY_HOLDER unlocks all ranges that have it */
	uint32_t reserved;
};

#define FAMFS_ANY_HOLDER UINT64_MAX
#define FAMFS_LOCK_MAPPED 0x8U /* the holder has the file mapped for writing, by other means */

/*
 * fcntl(2)'s locks across hosts, which publish and refresh as those of famfs_lock() do, and are
 * apart from them. `flags` are FAMFS_LOCK_TRY and FAMFS_LOCK_MAPPED. Exclusive locks of two handles
 * also exclude each other if they share a 4 KiB page of the contents; famfs_test_range() is exact.
 *
 * A shared lock on one byte of a file that its holder has mapped for writing guards no data: it
 * is how SQLite's WAL and LMDB announce atomics in the mapping, which hosts can't share. Truncating
 * an empty file to a size, under an exclusive lock on one byte, says the same. From then on, any
 * lock that one handle has on that file excludes all of every other handle.
 */
int famfs_lock_range(struct famfs_file *file, const struct famfs_range *range, uint32_t flags);
/*
 * As F_GETLK: gives a lock that is in the way, and famfs_strerror(-EAGAIN) any cause beyond that;
 * or else sets the type to FAMFS_UNLOCK.
 */
int famfs_test_range(struct famfs_file *file, struct famfs_range *range);
/*
 * The type of the strongest lock that range->holder has in the range, where 0 is any holder of this
 * handle. With atomics, all count as exclusive.
 */
int famfs_held_range(struct famfs_file *file, const struct famfs_range *range);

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
	/* For each: the name, a NUL, the value's length in two bytes, low first, and the value. */
	const uint8_t *xattrs;
	size_t xattrs_length;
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
	uint32_t has_name; /* LINKED and UNLINKED: 1 if (dir, name) leads to `id` now */
	uint32_t what;	   /* CHANGED: FAMFS_OF_*, as far as that is known */
};

#define FAMFS_OF_CONTENTS 0x1U
#define FAMFS_OF_ATTRIBUTES 0x2U
#define FAMFS_OF_CLOSE 0x4U /* a handle's last writer has closed it */
#define FAMFS_OF_WANT 0x8U  /* see FAMFS_STAT_WANTED */

/* A callback's result other than 0 ends the call, and is returned. */
typedef int famfs_event_fn(void *context, const struct famfs_event *event);

#define FAMFS_WATCH_PIN 0x1U	  /* see famfs_server.h */
#define FAMFS_WATCH_PIN_OPEN 0x2U /* the same, but only for files that the handle has open */
/* Only events whose `id` is a directory. Not with either of those two. */
#define FAMFS_WATCH_DIRECTORIES 0x4U
/* With one of those two: FAMFS_OF_CLOSE and FAMFS_OF_WANT too. See famfs_make_way(). */
#define FAMFS_WATCH_WRITERS 0x8U
/* Without them: FAMFS_OF_DEVICES too, and the removal of a device waits for famfs_watch_done(). */
#define FAMFS_WATCH_DEVICES 0x10U

/* Queues every change from now on, until you drain it. */
int famfs_watch_open(struct famfs *fs, uint32_t flags, struct famfs_watch **watch);
void famfs_watch_close(struct famfs_watch *watch);
/* Readable while other handles' changes are queued, and once the handle has failed. */
int famfs_watch_fd(const struct famfs_watch *watch);
/* Hands over the queued events, in order and in whole transactions, and empties the queue. */
int famfs_watch_drain(struct famfs_watch *watch, famfs_event_fn *callback, void *context);
/* Empties the queue, and hands over the root as CHANGED, then the rest as LINKED, parents first. */
int famfs_watch_all(struct famfs_watch *watch, famfs_event_fn *callback, void *context);

#include "famfs_admin.h"
#include "famfs_server.h"

#ifdef __cplusplus
}
#endif

#endif
