// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/cache_add.h"

#include <errno.h>
#include <string.h>

static bool is_same(const struct famfs_origin *a, const struct famfs_origin *b)
{
	return a->size == b->size && a->mtime == b->mtime && a->ctime == b->ctime &&
	       a->uid == b->uid && !strcmp(a->path, b->path);
}

/* Returns 1 if there is nothing to do. Else sets the change's flags, or fails. */
static int check_name(struct famfs *fs, const struct cache_request *request,
		      struct famfs_change *change)
{
	struct famfs_origin old;
	struct famfs_stat st;
	uint64_t present;
	int err = famfs_lookup(fs, request->dir, request->name, &st);

	if (err)
		return err == -ENOENT ? 0 : err;
	if (!(st.flags & FAMFS_STAT_CACHED))
		return -EEXIST;
	err = famfs_cache_status(fs, st.id, &old, &present);
	if (err || is_same(&old, change->origin))
		return err ?: 1;
	change->flags = FAMFS_REPLACE;
	return request->trusted || old.uid == request->uid ? 0 : -EEXIST;
}

int cache_add(struct famfs *fs, const struct cache_request *request)
{
	struct famfs_origin origin;
	struct famfs_change change = {
		.kind = FAMFS_CACHE,
		.dir = request->dir,
		.name = request->name,
		.origin = &origin,
	};
	int result = famfs_origin_describe(request->path, request->uid, request->gid, &origin,
					   &change.attr);

	if (!result)
		result = check_name(fs, request, &change);
	if (result)
		return result < 0 ? result : 0;
	change.attr.mode &= 0777;
	/* A user may own the origin's file system, and so choose what owner it shows. */
	if (!request->trusted || request->uid) {
		change.attr.set |= FAMFS_SET_UID | FAMFS_SET_GID;
		change.attr.uid = request->uid;
		change.attr.gid = request->gid;
	}
	return famfs_commit(fs, &change, 1, 0);
}

const char *cache_add_why(int error)
{
	return error == -EEXIST ? "File exists, and is not a cached file that you may replace"
				: famfs_strerror(error);
}
