// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/fuse/endpoints.h"

#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>

static int compare(const void *a, const void *b)
{
	const famfs_id first = ((const struct famfs_stat *)a)->id,
		       second = ((const struct famfs_stat *)b)->id;

	return (first > second) - (first < second);
}

static struct famfs_stat *find(struct endpoints *endpoints, famfs_id id)
{
	struct famfs_stat **found =
		tfind(&(struct famfs_stat){ .id = id }, &endpoints->by_id, compare);

	return found ? *found : NULL;
}

void endpoints_note(struct endpoints *endpoints, const struct famfs_stat *st)
{
	struct famfs_stat *kept;

	if (S_ISREG(st->mode) || S_ISDIR(st->mode) || S_ISLNK(st->mode))
		return;
	pthread_mutex_lock(&endpoints->lock);
	kept = find(endpoints, st->id) ?: malloc(sizeof(*kept));
	if (kept) {
		*kept = *st;
		if (!tsearch(kept, &endpoints->by_id, compare))
			free(kept);
	}
	pthread_mutex_unlock(&endpoints->lock);
}

bool endpoints_find(struct endpoints *endpoints, famfs_id id, struct famfs_stat *st)
{
	const struct famfs_stat *kept;

	pthread_mutex_lock(&endpoints->lock);
	kept = find(endpoints, id);
	if (kept) {
		*st = *kept;
		st->nlink = 0;
	}
	pthread_mutex_unlock(&endpoints->lock);
	return kept;
}

void endpoints_forget(struct endpoints *endpoints, famfs_id id)
{
	struct famfs_stat *kept;

	pthread_mutex_lock(&endpoints->lock);
	kept = find(endpoints, id);
	if (kept)
		tdelete(kept, &endpoints->by_id, compare);
	pthread_mutex_unlock(&endpoints->lock);
	free(kept);
}

void endpoints_end(struct endpoints *endpoints)
{
	tdestroy(endpoints->by_id, free);
}
