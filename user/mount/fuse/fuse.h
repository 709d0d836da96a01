/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the files of the FUSE front end share. */
#ifndef MOUNT_FUSE_H
#define MOUNT_FUSE_H

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>

#include "mount/fuse/direct.h"
#include "mount/handlers.h"
#include "mount/fuse/notifier.h"

/* Each request that waits for a lock takes a thread. Half are kept for other requests. */
#define FUSE_THREADS_MAX 4096

/* An open file or directory: what a request's `fh` stands for. */
struct opened {
	struct opened *next, **back;
	struct famfs_file *file;
	bool writable;
	_Atomic bool locked;
	struct direct_user direct;
};

struct fuse_mount {
	struct server *server;
	struct fuse_session *session;
	bool mounted;
	dev_t device; /* of the mount */
	struct notifier notifier;
	struct direct direct;
	struct famfs_watch *watch;
	pthread_mutex_t showing; /* from draining the watch until the kernel has heard */
	pthread_mutex_t lock;	 /* for `opened` */
	struct opened *opened;
	_Atomic uint32_t lock_waiters;
	_Atomic uint32_t ticks;
	pthread_t main_thread, follower;
	bool following;
	int done_fd; /* readable once the session has ended */
};

/* In names.c and files.c: each fills in its share. */
void fuse_name_operations(struct fuse_lowlevel_ops *ops);
void fuse_file_operations(struct fuse_lowlevel_ops *ops);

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

struct fuse_entry_param entry_of(struct fuse_mount *mount, const struct famfs_stat *st);
void opened_close(struct fuse_mount *mount, struct opened *opened);

#endif
