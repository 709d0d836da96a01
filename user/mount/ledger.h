/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The ledger: memory that a mount's keeper holds, in which each server leaves what the next one
 * needs. A server may die between any two stores. The next may be a later release, so a change
 * to any struct here, or to mount_options, needs a new LEDGER_VERSION.
 */
#ifndef MOUNT_LEDGER_H
#define MOUNT_LEDGER_H

#include <famfs.h>
#include <pthread.h>

#include "mount/server.h"

#define LEDGER_VERSION 1
#define REQUESTS_MAX 4096
#define REQUEST_DATA_MAX (1U << 20)
#define REQUEST_ROOM (REQUEST_DATA_MAX + (64U << 10))

/* Each is an array of entries. An entry is free while its first word is 0. */
enum shelf {
	SHELF_REQUESTS,
	SHELF_DRAFTS,
	SHELF_FILES,
	SHELF_OPENS,
	SHELVES
};

struct ledger_head {
	uint32_t version;
	/* The keeper's. It is never upgraded, so these stay as they are in every version. */
	uint32_t keeper_pid;
	uint64_t restarts, crashes;
	char last_crash[128];
	char last_words[128]; /* of a server that knew why it died */
	int32_t segments[2];  /* System V memory for the keeper to hold, or -1 */

	struct mount_options options; /* with `way` and `access` decided, once it is mounted */
	char uuid[40];
	uint64_t owner; /* 0 for an observer */
	_Atomic uint64_t damage;
	uint32_t used[SHELVES]; /* no entry from here on ever was */
	/* The module */
	bool has_lagged; /* it has opened files with no word to a server */
	/* FUSE */
	_Atomic bool is_used_directly;
	uint64_t device;
	uint64_t init[32]; /* the kernel's first request */
};

/* A worker's place. The kernel puts each request straight into it, so none is lost. */
struct request {
	_Atomic uint64_t is_taken;
	_Atomic uint64_t unique;   /* of the request that the receipts are for */
	_Atomic uint64_t finished; /* of the last whose reply was ready */
	struct famfs_receipt change, resize;
	uint32_t queue;		   /* the module's */
	_Atomic bool is_over;	   /* a request to start again has been heeded */
	struct famfs_timing times; /* of all that this place has had */
	/* These mean nothing to the next server. */
	bool is_repeat;
	struct famfs_file *made;
	_Alignas(4096) char bytes[REQUEST_ROOM];
};

struct ledger_draft {
	_Atomic famfs_id id;
	famfs_id dir;
	uint32_t uid;
	char name[FAMFS_NAME_MAX + 1];
};

/* A file that FUSE is using. See struct fuse_file and struct direct_file. */
struct ledger_file {
	_Atomic famfs_id id;
	struct famfs_unpublished unpublished;
	uint64_t safe_size; /* the kernel's pages are right up to here */
	/* The file as the grants show it. `layout` is a hash of its extents, or 0. */
	uint64_t granted_size, layout;
	_Atomic uint32_t index; /* 0 while not in direct use */
	_Atomic bool had_pages;
	_Atomic bool is_recalled;
	bool stepped_aside; /* the mappers' mappings are the kernel's by now */
};

/* One open of it. See struct opened. */
struct ledger_open {
	_Atomic famfs_id id;
	uint64_t unique;	 /* of the request that made it */
	struct opened *opened;	 /* in the present server */
	_Atomic uint32_t lock;	 /* as for famfs_lock() */
	_Atomic bool is_leaving; /* the lock may be gone */
	bool is_creator;
	bool writable;
	bool may_dirty; /* it can be mapped for writing */
	bool uncached;	/* its reads and writes pass the kernel's pages by */
	/* What it does directly, under its file's direct lock. */
	bool joined, writes, maps, kernel_maps;
};

struct ledger {
	struct ledger_head *head;
	pthread_mutex_t lock;
	struct {
		uint32_t *at;
		uint32_t count, room;
	} spare[SHELVES];
};

/* Returns a descriptor of an empty one, or a negative errno. */
int ledger_create(void);
/* -EPROTO if it is of another version. */
int ledger_open(struct ledger *ledger, int fd);
void ledger_close(struct ledger *ledger);
/* An entry of zeros, or NULL. Fill it in, and set its first word last. */
void *ledger_take(struct ledger *ledger, enum shelf shelf);
void ledger_give_back(struct ledger *ledger, enum shelf shelf, void *entry);
/* Every entry that is in use, from NULL to NULL. */
void *ledger_next(const struct ledger *ledger, enum shelf shelf, const void *entry);
uint32_t ledger_index(const struct ledger *ledger, enum shelf shelf, const void *entry);
void *ledger_entry(const struct ledger *ledger, enum shelf shelf, uint32_t index);

#endif
