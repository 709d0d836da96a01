// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/fuse/closed.h"

#include <search.h>
#include <stdlib.h>

struct closed_file {
	famfs_id id;
	uint32_t version;
};

static int compare(const void *a, const void *b)
{
	const famfs_id first = ((const struct closed_file *)a)->id,
		       second = ((const struct closed_file *)b)->id;

	return (first > second) - (first < second);
}

void closed_add(struct closed *closed, famfs_id id, uint32_t version)
{
	struct closed_file *file = malloc(sizeof(*file)), **listed;

	if (!file)
		return;
	*file = (struct closed_file){ id, version };
	pthread_mutex_lock(&closed->lock);
	listed = tsearch(file, &closed->by_id, compare);
	if (!listed || *listed != file)
		free(file);
	pthread_mutex_unlock(&closed->lock);
}

bool closed_take(struct closed *closed, famfs_id id, uint32_t *version)
{
	struct closed_file **listed, *file;

	pthread_mutex_lock(&closed->lock);
	listed = tfind(&(struct closed_file){ .id = id }, &closed->by_id, compare);
	file = listed ? *listed : NULL;
	if (file)
		tdelete(file, &closed->by_id, compare);
	pthread_mutex_unlock(&closed->lock);
	if (!file)
		return false;
	if (version)
		*version = file->version;
	free(file);
	return true;
}

void closed_end(struct closed *closed)
{
	tdestroy(closed->by_id, free);
}
