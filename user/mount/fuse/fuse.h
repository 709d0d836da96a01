/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the files of the FUSE front end share. */
#ifndef MOUNT_FUSE_H
#define MOUNT_FUSE_H

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <sys/queue.h>

#include "mount/fuse/closed.h"
#include "mount/fuse/direct.h"
#include "mount/fuse/endpoints.h"
#include "mount/fuse/moves.h"
#include "mount/fuse/walkers.h"
#include "mount/handlers.h"

/* An open file or directory: what a request's `fh` stands for. It has a reference to `record`. */
struct opened {
	struct opened *next, **back;
	struct fuse_file *record;
	struct famfs_file *file;
	struct ledger_open *kept;
	/* So that an unlock does not strike from `kept` a lock that has been taken since. */
	pthread_mutex_t unlocking;
	bool is_shared;		  /* the file was open already */
	_Atomic bool is_mapped;	  /* for writing, as far as is known */
	_Atomic bool is_closing;  /* counted in the server's `closing_ranges` */
	_Atomic uint64_t dropped; /* the file's `fills`, before it last had the pages dropped */
};

struct fuse_file {
	struct served served;
	/* Under served.lock. */
	struct opened *opened;
	_Atomic uint32_t safe_version;	/* the kernel's pages are no older */
	_Atomic uint32_t shown_version; /* that the kernel and direct users have been told of */

	/* Requests that put pages in the kernel's cache, and how many of them it has dropped. */
	_Atomic uint64_t fills, dropped;
	_Atomic uint32_t dropping; /* drops that are under way */
	/* Since the last write: there was a drop; and then a read. */
	_Atomic bool exposed, refilled;
	_Atomic bool may_differ;   /* the pages, from the pool: they are not to outlast the opens */
	pthread_rwlock_t reading;  /* shared by reads, until the kernel has their bytes */
	_Atomic uint32_t dirtiers; /* opened with `may_dirty` */
	_Atomic uint64_t appended_to; /* the end that the kernel gave its last append, or 0 */
	_Atomic bool has_ranges, has_atomics; /* may have locks; is known to be one host's */
	struct direct_file direct;
};

struct workers {
	pthread_mutex_t lock;
	LIST_HEAD(, worker) all;
	uint32_t idle;		 /* reading the channel, or about to */
	uint32_t parked, called; /* waiting for `call`; the latter count as idle already */
	uint32_t caller, streak; /* the last request's thread, and its brief ones in a row */
	uint64_t taken_alone;	 /* requests that left nobody reading */
	pthread_cond_t call, needs_overseer;
	pthread_t overseer;
	bool has_overseer;
	_Atomic bool are_ending;
};

struct fuse_mount {
	struct server *server;
	struct fuse_session *session;
	bool maps_uncached; /* the kernel can map a file that is open `uncached` */
	struct notifier notifier;
	struct direct direct;
	struct walkers walkers;
	struct moves moves;
	struct endpoints endpoints;
	struct closed closed;
	struct famfs_watch *watch;
	pthread_mutex_t showing; /* from draining the watch until the kernel has heard */
	_Atomic bool is_showing;
	_Atomic uint32_t lock_waiters;
	bool has_missed_changes; /* under `showing`: while it had no server */
	struct workers workers;
	int done_fd; /* readable once the connection has ended */
};

static inline struct ledger_file *kept_of(const struct fuse_file *record)
{
	return record->served.kept;
}

static inline struct fuse_mount *mount_of(fuse_req_t req)
{
	return fuse_req_userdata(req);
}

/* An `fh` has the open's place in the ledger, and tells it from the next open in that place. */
static inline uint64_t handle_of(const struct ledger *ledger, const struct ledger_open *kept)
{
	return kept->unique << 32 | ledger_index(ledger, SHELF_OPENS, kept);
}

/* NULL only for a release that the last server has carried out. */
static inline struct opened *opened_of(struct fuse_mount *mount, const struct fuse_file_info *info)
{
	const struct ledger *ledger = &mount->server->ledger;
	const struct ledger_open *kept = ledger_entry(ledger, SHELF_OPENS, (uint32_t)info->fh);

	return kept->id && handle_of(ledger, kept) == info->fh ? kept->opened : NULL;
}

static inline struct caller caller_of(fuse_req_t req)
{
	return (struct caller){ .uid = fuse_req_ctx(req)->uid, .gid = fuse_req_ctx(req)->gid };
}

/* This thread's request as the kernel sent it, for what libfuse does not pass on. */
static inline const void *request_body(void)
{
	return this_request->bytes + sizeof(struct fuse_in_header);
}

/* init.c: what libfuse asks for, and the answer to the kernel's first request. */
void init_negotiate(void *mount, struct fuse_conn_info *connection);
int init_answer(struct fuse_mount *mount);

/* workers.c. A new server first adopts the requests that the kernel still waits for. */
int workers_adopt(struct fuse_mount *mount);
bool workers_will_repeat(struct fuse_mount *mount, uint64_t unique);
int workers_start(struct fuse_mount *mount);
void workers_end(struct fuse_mount *mount);

/* adopt.c: for a server that resumes, before it has workers. */
int fuse_adopt(struct fuse_mount *mount);

/* names.c, files.c, locks.c and xattrs.c: each fills in its share. */
void fuse_name_operations(struct fuse_lowlevel_ops *ops);
void fuse_file_operations(struct fuse_lowlevel_ops *ops);
void fuse_lock_operations(struct fuse_lowlevel_ops *ops);
void fuse_xattr_operations(struct fuse_lowlevel_ops *ops);
struct fuse_entry_param entry_of(struct fuse_mount *mount, const struct famfs_stat *st);
/* Replies with the error; but see walkers_stale() for ESTALE, which may become `instead`. */
void reply_error(fuse_req_t req, int err, int instead);
int set_size(struct fuse_mount *mount, struct fuse_file *record, const struct opened *opened,
	     uint64_t size);
/* Gives `kept` its open file, and then its id. Takes `file`, even if it fails. */
int opened_new(struct fuse_mount *mount, struct ledger_open *kept, famfs_id id,
	       struct famfs_file *file);
/* Opens one more writer, which keeps its unpublished writes with the record. */
int open_writer(struct server *server, struct fuse_file *record, struct famfs_file **file);
void opened_close(struct fuse_mount *mount, struct opened *opened);
/* `how` is as for flock(). */
int opened_flock(fuse_req_t req, struct opened *opened, int how);
/* End fcntl's locks: at a close by `holder`, and at the last. */
int ranges_flush(struct fuse_mount *mount, struct opened *opened, uint64_t holder);
void ranges_release(struct fuse_mount *mount, struct opened *opened);

/* ---- callers.c ---- */

#define CAPABILITIES_XATTR "security.capability"

/* As the kernel would judge an open with these flags, of a file with no ACL. */
int check_access(fuse_req_t req, const struct famfs_stat *st, int flags);
bool may_chmod(fuse_req_t req, const struct famfs_stat *st);
bool keeps_setgid(fuse_req_t req, const struct famfs_stat *st);
bool is_confined(uint32_t pid);
/* The file, shared and writable. True also if the caller is out of the server's sight. */
bool may_have_mapped(fuse_req_t req, famfs_id id);
bool has_capabilities(struct famfs *fs, const struct famfs_stat *st);
/* Sets the mode that a write, truncation or chown leaves, if that differs. */
void drop_set_ids(fuse_req_t req, const struct famfs_stat *st, struct famfs_attr *attr);
/* Before a write: takes the file's capabilities away, and perhaps setuid and setgid. */
int drop_privileges(fuse_req_t req, famfs_id id, bool set_ids);

/* ---- pages.c: the kernel's cached pages of a file ---- */

static inline bool pages_exist(const struct fuse_file *record)
{
	return record->fills != record->dropped;
}

/* Only direct I/O names an owner. O_DIRECT is no sign, as a mapping has pages anyway. */
static inline bool is_for_pages(const struct fuse_file_info *info)
{
	return !info->lock_owner;
}

/* Of a file that was open under the last server, any pages may be old. */
void pages_adopt(struct fuse_mount *mount, struct fuse_file *record);
/* For the reply to an open: may the kernel keep them? */
bool pages_stay(struct fuse_mount *mount, const struct opened *opened, bool is_create);
/* With served.lock, at the last close: leaves them to the next open. */
void pages_leave(struct fuse_mount *mount, struct fuse_file *record);
/* Call before answering a request that leaves pages in the cache, and fail it if this does. */
int pages_fill(struct fuse_mount *mount, struct fuse_file *record, bool by_read);
/* Returns when the kernel has written and dropped them, and forgotten the attributes. */
int pages_drop(struct fuse_mount *mount, struct fuse_file *record);
/* Gets any dirty ones, for a request whose sender holds the inode's lock. */
int pages_flush(struct fuse_mount *mount, struct fuse_file *record);
/* For a drop by other means. `st` is the file from before it. */
void pages_begin_drop(struct fuse_file *record, const struct famfs_stat *st);
void pages_end_drop(struct fuse_file *record, const struct famfs_stat *st);
/* The kernel itself has made the size `size`, or with `at_least` no less. */
void pages_resized(struct fuse_file *record, uint64_t size, bool at_least);
/* Lowers st->size if the kernel can't be told of it yet. Says if it did. */
bool pages_hold_size_back(struct fuse_mount *mount, struct fuse_file *record,
			  struct famfs_stat *st);
/* Might the pages reach past the end? A new reader must then pass them by. */
bool pages_overshoot(struct fuse_mount *mount, struct fuse_file *record);
/* Call before answering a write of `size` bytes, which the kernel took to go to `offset`. */
int pages_written(struct fuse_mount *mount, const struct fuse_file_info *info, uint64_t offset,
		  size_t size);

#endif
