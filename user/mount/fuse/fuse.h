/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the files of the FUSE front end share. */
#ifndef MOUNT_FUSE_H
#define MOUNT_FUSE_H

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>

#include "mount/fuse/direct.h"
#include "mount/fuse/moves.h"
#include "mount/fuse/walkers.h"
#include "mount/handlers.h"

/* Each request that waits for a lock takes a thread. Half are kept for other requests. */
#define FUSE_THREADS_MAX 4096

/* An open file or directory: what a request's `fh` stands for. It has a reference to `record`. */
struct opened {
	struct opened *next, **back;
	struct fuse_file *record;
	struct famfs_file *file;
	bool writable;
	bool may_dirty; /* it can be mapped for writing */
	bool uncached;	/* its writes pass the kernel's pages by */
	bool is_shared; /* the file was open already */
	bool flushes;	/* the kernel tells us of each close */
	_Atomic bool locked;
	struct direct_user direct;
};

struct fuse_file {
	struct served served;
	/* Under served.lock. */
	struct opened *opened;
	/* The kernel's pages are right up to this size, and no older than this version. */
	uint64_t safe_size;
	_Atomic uint32_t safe_version;
	_Atomic uint32_t shown_version; /* that the kernel and direct users have been told of */

	/* Requests that put pages in the kernel's cache, and how many of them it has dropped. */
	_Atomic uint64_t fills, dropped;
	_Atomic uint32_t dropping; /* drops that are under way */
	/* Since the last write: there was a drop; and then a read. */
	_Atomic bool exposed, refilled;
	pthread_rwlock_t reading;  /* shared by reads, until the kernel has their bytes */
	_Atomic uint32_t dirtiers; /* opened with `may_dirty` */
	struct direct_file direct;
};

struct fuse_mount {
	struct server *server;
	struct fuse_session *session;
	bool mounted;
	bool maps_uncached; /* the kernel can map a file that is open `uncached` */
	dev_t device;	    /* of the mount */
	struct notifier notifier;
	struct direct direct;
	struct walkers walkers;
	struct moves moves;
	struct famfs_watch *watch;
	pthread_mutex_t showing; /* from draining the watch until the kernel has heard */
	_Atomic uint32_t lock_waiters;
	pthread_t main_thread, follower;
	bool following;
	int done_fd; /* readable once the session has ended */
};

static inline struct fuse_mount *mount_of(fuse_req_t req)
{
	return fuse_req_userdata(req);
}

static inline struct opened *opened_of(const struct fuse_file_info *info)
{
	return (struct opened *)(uintptr_t)info->fh;
}

static inline struct caller caller_of(fuse_req_t req)
{
	return (struct caller){ .uid = fuse_req_ctx(req)->uid, .gid = fuse_req_ctx(req)->gid };
}

/* init.c: what libfuse asks for, and the answer to the kernel's first request. */
void init_negotiate(void *mount, struct fuse_conn_info *connection);
int init_answer(struct fuse_mount *mount);

/* names.c and files.c: each fills in its share. */
void fuse_name_operations(struct fuse_lowlevel_ops *ops);
void fuse_file_operations(struct fuse_lowlevel_ops *ops);
struct fuse_entry_param entry_of(struct fuse_mount *mount, const struct famfs_stat *st);
/* For a write that the kernel has not checked: takes setuid and setgid away, as it would. */
int drop_set_ids(fuse_req_t req, famfs_id id);
/* As the kernel would judge an open with these flags. */
int check_access(fuse_req_t req, const struct famfs_stat *st, int flags);
/* Replies with the error; but see walkers_stale() for ESTALE, which may become `instead`. */
void reply_error(fuse_req_t req, int err, int instead);
int set_size(struct fuse_mount *mount, struct fuse_file *record, const struct opened *opened,
	     uint64_t size);
void opened_close(struct fuse_mount *mount, struct opened *opened);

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

/* For the reply to an open: may the kernel keep them? */
bool pages_stay(struct fuse_mount *mount, const struct opened *opened);
/* Call before answering a request that leaves pages in the cache, and fail it if this does. */
int pages_fill(struct fuse_mount *mount, struct fuse_file *record, bool by_read);
/* Returns when the kernel has written and dropped them, and forgotten the attributes. */
int pages_drop(struct fuse_mount *mount, struct fuse_file *record);
/* For a drop by other means. `st` is the file from before it. */
void pages_begin_drop(struct fuse_file *record, const struct famfs_stat *st);
void pages_end_drop(struct fuse_file *record, const struct famfs_stat *st);
/* The kernel itself has made the size `size`, or with `at_least` no less. */
void pages_resized(struct fuse_file *record, uint64_t size, bool at_least);
/* Lowers st->size if the kernel can't be told of it yet. Says if it did. */
bool pages_hold_size_back(struct fuse_mount *mount, struct fuse_file *record,
			  struct famfs_stat *st);
/* Call before answering a write of `size` bytes, which the kernel took to go to `offset`. */
int pages_written(struct fuse_mount *mount, const struct fuse_file_info *info, uint64_t offset,
		  size_t size);

#endif
