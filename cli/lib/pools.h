/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The pools that this command has open. Only the main thread opens them. */
#ifndef CLI_POOLS_H
#define CLI_POOLS_H

#include "lib/mounts.h"

/*
 * Splits POOL:/path. Returns the path, which may be empty, and gives `*pool`, to free(); or returns
 * NULL if `text` is an ordinary path.
 */
const char *split_pool_path(const char *text, char **pool);

/* Opens each pool once, however often it is asked for. `flags` are famfs_open()'s. */
int pool_get(const char *path, uint32_t flags, struct famfs **fs);
/* Pools that are opened from now on keep their format. */
void pools_only_read(void);
/*
 * The pool of the mount that `fd` is in, opened as the mount's host, to change it.
 * NULL if this user has to go through the mount.
 */
struct famfs *pool_behind(int fd);
/* Closes them all, and has their mounts show the changes. Returns an exit status. */
int pools_close(void);

/* An operand of the form POOL|DIR. */
struct target {
	const char *pool;
	const char *host; /* NULL: as the environment says */
	int fd;		  /* of DIR, or -1 */
	const struct mount *mount;
};

/* What these give lasts until pools_close(). */
int target_find(const char *text, struct target *target);
/* For DIR, explains a user's lack of access to the pool. */
int target_open(const struct target *target, uint32_t flags, struct famfs **fs);
int target_check_access(const struct target *target);

#endif
