/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the calls that change a pool's devices share. */
#ifndef FAMFS_DEVICES_H
#define FAMFS_DEVICES_H

#include "admin/check.h"

/* ---- mkfs.c ---- */

struct formatter {
	/* Before anything changes. */
	int (*plan)(void *context, const struct pool_facts *facts, uint64_t size);
	int (*write)(void *context, struct pool *pool);
	void *context;
	uint32_t holder; /* as for format_lock() */
};

/* Makes or sizes a file, checks that nothing would be lost, and writes under the lock of mkfs. */
int format_device(const char *path, const struct famfs_format_options *options,
		  const struct formatter *formatter);
int erase_supers(struct pool *pool);

/* ---- devices.c ---- */

/* One holder at a time, of all hosts, changes the devices. Closing the file lets go. */
int devices_lock(struct famfs *fs, struct famfs_file **lock);
/* Lets go, and returns `err` with its message intact. */
int devices_unlock(struct famfs_file *lock, int err);
/* `text` is a path, or "#" and a number. */
int devices_find(struct famfs *fs, const char *text, uint32_t *number);
/* What the catalog has now. */
int devices_state(struct famfs *fs, uint32_t number, enum device_state *state);

/* The rest need the lock. A `size` of 0 keeps it. `position`, unless NULL, gets the log's end. */
int devices_commit(struct famfs *fs, uint32_t number, enum device_state state, uint64_t size,
		   uint64_t *position);
/* Takes those that the catalog lacks out of the roster. */
int devices_tidy(struct famfs *fs);
/* A copy to change and publish. */
void devices_roster(struct famfs *fs, struct media_roster *roster);
void member_set_path(struct media_member *member, const char *path);
/* Has the log go on in a new generation, which lies where the devices now allow. */
int devices_renew_log(struct famfs *fs);

/* ---- addition.c ---- */

/* With the lock. `pool` is the device, opened by itself. */
int devices_enrol(struct famfs *fs, struct pool *pool, uint64_t size);

/* ---- defrag.c ---- */

/* What the calls that move files tell their caller. */
struct mover {
	struct famfs *fs;
	struct reporter to;
	famfs_progress_fn *progress;
};

/* The named files for which `wanted` holds. */
int mover_list(const struct mover *mover, bool (*wanted)(const struct node *node, uint32_t device),
	       uint32_t device, u64_array *ids);
void mover_report(const struct mover *mover, famfs_id id, enum famfs_finding_kind kind,
		  const char *what);
void mover_count(const struct mover *mover, uint64_t bytes);

#endif
