/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Adding a cached file: for the server, on a user's behalf, and for the CLI. */
#ifndef MOUNT_CACHE_ADD_H
#define MOUNT_CACHE_ADD_H

#include <famfs.h>
#include <stdbool.h>

struct cache_request {
	famfs_id dir;
	const char *name;
	const char *path;  /* of the origin */
	uint32_t uid, gid; /* whose rights the origin is opened with */
	bool trusted;	   /* may make files of other owners, and replace other users' copies */
};

/*
 * Leaves a copy of the origin's present version as it is, and replaces any other
 * cached file. Anything else of that name is -EEXIST.
 */
int cache_add(struct famfs *fs, const struct cache_request *request);
const char *cache_add_why(int error);

#endif
