/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The roster: which devices a pool has, and which is the hub. It lies outside the log, as it is
 * needed to find that. Only the holder of the devices' lock writes it, and always before the log
 * speaks of a device.
 */
#ifndef FAMFS_ROSTER_H
#define FAMFS_ROSTER_H

#include <limits.h>
#include <pthread.h>

#include "format/super.h"
#include "pool/pool.h"

/* What a handle knows of the devices. */
struct members {
	struct pool *pool;
	const struct super *super;
	pthread_mutex_t lock;
	struct media_roster roster;	  /* with an epoch of 0 if the pool has never had one */
	uint64_t tokens[DEVICES];	  /* of those that are attached */
	char trouble[DEVICES][256];	  /* of those that are not */
	char found_at[DEVICES][PATH_MAX]; /* during a search */
	char *named;			  /* by the user, with colons between */
	bool is_a_copy;			  /* of files that are still where they were added */
	bool is_original;		  /* the very file to which its roster was written */
	bool is_displaced;		  /* neither that very file, nor where it was added */
	struct last_error obstacle; /* what kept the last search from a device that may be there */
	int64_t searched_at;
	/* These are read with no lock. */
	uint32_t missing;
	bool hub_has_moved;
};

/* ---- roster.c ---- */

/* The later valid copy on a device, whose head begins at `start`. False if there is none. */
bool roster_read(struct pool *pool, uint64_t start, struct media_roster *roster);
/* Of a device that is open by itself, or else its spare. False if that file system has none. */
bool roster_read_own(struct pool *pool, const struct super *super, struct media_roster *roster);
/* -EMEDIUMTYPE if it could be read, and has none. */
int roster_peek(const char *path, struct media_roster *roster);
/* For the device `self`, which has `token`. */
int roster_write(struct pool *pool, const struct super *super, uint64_t start,
		 const struct media_roster *roster, uint32_t self, uint64_t token);
/* Of one copy; 0 if that is torn. */
uint64_t roster_epoch(struct pool *pool, uint64_t start, uint32_t copy);

/* ---- members.c and find.c ---- */

/* Attaches the other devices, and finds the hub. -EHOSTDOWN if that is missing. */
int members_open(struct pool *pool, const struct super *super, struct members **members);
/* After that, which gave `err`: a device that the user has named wrongly is the better cause. */
int members_check_named(struct members *members, int err);
void members_close(struct members *members);
/* Catches up with the roster, and now and then looks for what is missing. */
void members_follow(struct members *members);
/* A copy, as of now. */
void members_roster(struct members *members, struct media_roster *roster);
/* A device that is in the roster; or what one that is attached has gained. */
int members_attach(struct members *members, uint32_t number, const char *path);
/* Writes a changed copy to every device, the hub first, under the next epoch. */
int members_publish(struct members *members, struct media_roster *roster);
/* The heads of all devices, and of those that are coming or have gone, from this host's cache. */
int members_write_heads_back(struct members *members);
/* As of now: may the host table be in the middle of moving off the present hub? */
bool members_hub_is_leaving(struct members *members);
/* As the roster has it now. */
uint32_t members_true_hub(struct members *members);
int members_set_hub(struct members *members, uint32_t hub);
/* The device whose locks count beside the hub's, or NO_DEVICE. */
uint32_t members_old_hub(struct members *members);
/* Where the head of an attached device begins; UINT64_MAX if it has no offset. */
uint64_t members_head(const struct members *members, uint32_t number);
/* -EIO, with the cause, if it is missing. */
int members_check(struct members *members, uint32_t number);
/* Before any step that takes missing devices for gone: fails if this process merely can't look. */
int members_check_search(struct members *members);
/* The same with no hub; it also fails if this machine has a seat there. */
int members_check_abandoned(struct members *members);

#endif
