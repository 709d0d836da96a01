/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Cached files, in a directory of either kind. Errors are for fail(). */
#ifndef CLI_CACHED_H
#define CLI_CACHED_H

#include "lib/tree.h"

/* -ENODATA if the file is not cached. */
int cached_status(const struct dir *dir, const char *name, struct famfs_origin *origin,
		  uint64_t *present);
/*
 * Makes the name a cached copy of the file at the absolute `path`. One that is a
 * copy of that version already is left as it is. Only a cached file is replaced.
 * `old`, unless NULL, is the origin to take the user's rights from.
 */
int cached_add(const struct dir *dir, const char *name, const char *path,
	       const struct famfs_origin *old);
int cached_fill(const struct dir *dir, const char *name, uint32_t threads);
int cached_drop(const struct dir *dir, const char *name);

#endif
