/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The one set of handlers behind both front ends. The kernel has checked
 * permissions, and that the mount is writable. Each returns 0 or a negative
 * errno, and any thread may call it. A request may make one change of names or
 * attributes, and one of the size: see request.h. An open file that a new server
 * could not open again is NULL, and gives -ESTALE.
 *
 * What needs nothing added has no handler: a front end calls famfs_stat(),
 * famfs_readlink(), famfs_list(), famfs_extents(), famfs_read() and their like itself.
 */
#ifndef MOUNT_HANDLERS_H
#define MOUNT_HANDLERS_H

#include <famfs_kernel.h>

#include "mount/request.h"

struct caller {
	uint32_t uid, gid;
	/* For handle_call(): a path may mean another file to it than to the server. */
	bool confined;
};

struct new_node {
	famfs_id dir;
	const char *name;   /* NULL for O_TMPFILE */
	uint32_t mode;	    /* type and permissions */
	const char *target; /* of a symlink */
	struct caller caller;
	uint32_t umask; /* unless `dir` has a default ACL */
	uint64_t device;
};

/* For `id` below, where the kernel does not say which node it checked. */
#define ANY_NODE UINT64_MAX

struct named_node {
	famfs_id dir;
	const char *name;
	famfs_id id; /* -ESTALE unless the name holds this; 0 is nothing */
};

int handle_lookup(struct server *server, famfs_id dir, const char *name, struct famfs_stat *st);
/*
 * Makes a node of any type. Unless `file` is NULL, a regular file is left open for
 * writing there. Such a file is a draft if it has no name, or one that says so: see drafts.h.
 */
int handle_make(struct server *server, const struct new_node *node, struct famfs_stat *st,
		struct famfs_file **file);
/* A file from O_TMPFILE is published first, with all that the library knows of. */
int handle_link(struct server *server, famfs_id id, famfs_id dir, const char *name,
		struct famfs_stat *st);
int handle_remove(struct server *server, const struct named_node *node, bool directory);
/* `flags` are those of renameat2(). */
int handle_rename(struct server *server, const struct named_node *from, const struct named_node *to,
		  uint32_t flags);
int handle_setattr(struct server *server, famfs_id id, const struct famfs_attr *attr,
		   int64_t atime);
/* `flags` are those of FAMFS_SET_XATTR. A `value` of NULL removes it. */
int handle_setxattr(struct server *server, famfs_id id, const char *name, const void *value,
		    size_t size, uint32_t flags);

/* For statfs(): the pool, or the quota that `id` is under. */
int handle_statfs(struct server *server, famfs_id id, struct famfs_statfs *figures);

int handle_open(struct server *server, famfs_id id, bool write, struct famfs_file **file);
/* As famfs_write(): returns the bytes written. */
int64_t handle_write(struct server *server, struct famfs_file *file, const void *bytes,
		     size_t length, uint64_t offset);
/* As famfs_reserve_at(). */
int handle_reserve(struct server *server, struct famfs_file *file, uint64_t size, uint64_t offset,
		   uint64_t end);
int handle_truncate(struct server *server, struct famfs_file *file, uint64_t size);
/* `mode` is that of fallocate(). */
int handle_fallocate(struct server *server, struct famfs_file *file, uint32_t mode, uint64_t offset,
		     uint64_t length);
int handle_fsync(struct server *server, struct famfs_file *file);
/* Use it for every file from handle_make() and handle_open(). */
int handle_close(struct server *server, struct famfs_file *file);

/* A program sees only the errno, so a cause that needs an operator goes to the log. */
int64_t noted(struct server *server, int64_t result);

/* ---- locks.c ---- */

/* Has whoever asked for a lock stopped waiting? */
typedef bool given_up_fn(void *context);

/*
 * `operation` is as for famfs_lock(). Without FAMFS_LOCK_TRY it waits, until
 * `given_up` says so, which gives -EINTR.
 */
int handle_lock(struct server *server, struct famfs_file *file, uint32_t operation,
		given_up_fn *given_up, void *context);

/*
 * The same for famfs_lock_range(), with a holder that is not 0. A wait for a holder on this host
 * that is waiting for ours gives -EDEADLK. While `server->closing_ranges` is not 0, even a try
 * waits a moment for a holder on this host.
 */
int handle_lock_range(struct server *server, struct famfs_file *file,
		      const struct famfs_range *range, uint32_t flags, given_up_fn *given_up,
		      void *context);
int handle_test_range(struct server *server, struct famfs_file *file, struct famfs_range *range);

/* ---- call.c ---- */

/*
 * FAMFS_IOC_CALL on the node `id`. Turns the request in `buffer`, which is aligned
 * to 8 bytes, into the reply. The ioctl succeeds: errors are inside the reply.
 */
void handle_call(struct server *server, famfs_id id, const struct caller *caller, void *buffer);

#endif
