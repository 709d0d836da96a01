/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The server's side of `famfs run`: programs that reach the bytes of an open FUSE file
 * straight in the pool. lease.h has the protocol. The server does all cache work for such
 * a program, as they share the host's caches.
 */
#ifndef MOUNT_DIRECT_H
#define MOUNT_DIRECT_H

#include <famfs_chunks.h>

#include "mount/call.h"
#include "mount/frontend.h"

struct fuse_mount;
struct fuse_file;
struct opened;

struct direct {
	struct server *server;
	struct direct_shared *shared; /* NULL if either could not be made */
	struct direct_stamps *stamps;
	_Atomic uint32_t untended;		   /* files with work left for direct_tend() */
	_Atomic uint64_t changes, refreshed;	   /* as in a file, for all of them */
	_Atomic uint64_t taken[DIRECT_FILES / 64]; /* a bit for each index */
};

/*
 * A file's part; the rest is in struct ledger_file. Zeros are a free lock and no use. While the
 * file has an index, that has a reference to its record.
 */
struct direct_file {
	/* Held across a recall. No request takes it for a file that is not in direct use. */
	pthread_mutex_t lock;
	_Atomic uint32_t granted;	     /* GRANTED_* */
	_Atomic int64_t recalled_at;	     /* 0 unless leases are being waited for */
	int64_t heeded_at;		     /* from then on, those are all of dying programs */
	_Atomic bool changed;		     /* by another handle, since `layout` */
	_Atomic uint64_t changes, refreshed; /* by other handles; those that mappings show */
	_Atomic uint32_t writers;
	uint32_t users, mappers, kernel_mappers;
	struct famfs_file *pin, *writer;
	int64_t first_written;
	struct famfs_chunks chunks; /* only for what is dirty: the library knows what is fresh */
};

#define GRANTED_READS 0x1U
#define GRANTED_WRITES 0x2U

/* ---- direct.c: grants ---- */

int direct_start(struct direct *direct, struct server *server);
/* Goes on with the grants that the last server gave for a file, whose opens are back. */
int direct_adopt(struct direct *direct, struct fuse_file *record);
int direct_call(struct fuse_mount *mount, struct opened *opened, struct call_direct *call);
/* Call before closing the file. */
void direct_leave(struct direct *direct, struct opened *opened);
/* Writes back what was stored directly. Call before anything that publishes the file. */
int direct_publish(struct direct *direct, struct fuse_file *record);
/* Puts the time of direct writes in `st`. Says if there may be more, with no word to the kernel. */
bool direct_stamp(struct direct *direct, struct fuse_file *record, struct famfs_stat *st);
/* Around a change that may take space away from `offset` on. Call both, even after an error. */
int direct_begin_cut(struct direct *direct, struct fuse_file *record, uint64_t offset);
void direct_end_cut(struct direct *direct, struct fuse_file *record);
bool direct_maps_for_writing(struct fuse_file *record);
/* Call after a lock or a logplay on that file: brings the mappings of all files up to date. */
int direct_refresh(struct direct *direct, struct fuse_file *locked);

/* Call for each open, and for each close of a file in direct use. */
static inline void direct_note_descriptor(struct direct *direct)
{
	if (direct->server->ledger.head->is_used_directly)
		direct->shared->descriptors++;
}

/* ---- recall.c: taking them back ---- */

/* Has programs ask again, as after a change of the file's attributes. */
void direct_expire(struct direct *direct, struct fuse_file *record);
/* The same for another handle's change, which may also call for a recall. Waits for nothing. */
void direct_changed(struct direct *direct, struct fuse_file *record);
/* Call now and then: finishes what was left for later. */
void direct_tend(struct direct *direct);
/* Makes way for the kernel's pages. */
int direct_give_way(struct direct *direct, struct fuse_file *record);
/* Expires all grants. */
void direct_fail(struct direct *direct);
/* With the lock of the members: has programs let go of those that have left. */
void direct_take_members(struct direct *direct);

/* Between those two files. All need the file's lock. */
bool is_leased(struct direct *direct, const struct fuse_file *record, enum lease last);
void recall(struct direct *direct, struct fuse_file *record);
/* Waits for the recalled leases up to `last`, until `patience` ns after the recall. */
int recall_await(struct direct *direct, struct fuse_file *record, enum lease last,
		 int64_t patience);
/* Recalls if the file has lost what was granted. */
int recall_if_moved(struct direct *direct, struct fuse_file *record);
int give_way(struct direct *direct, struct fuse_file *record);

/* For a program that is stopped. What it does meanwhile would be lost, or stale. */
#define RECALL_PATIENCE (10 * NS)
/* It would only hold space back, or see bytes that the file had. */
#define RECALL_COURTESY NS

#endif
