// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/served.h"

#include <search.h>
#include <stdlib.h>

#include "mount/frontend.h"

static int by_id(const void *a, const void *b)
{
	const famfs_id first = *(const famfs_id *)a, second = *(const famfs_id *)b;

	return (first > second) - (first < second);
}

static struct served *add(struct server *server, famfs_id id)
{
	struct served_table *table = &server->served;
	struct served *record = calloc(1, server->frontend->record_size);

	if (!record)
		return NULL;
	*record = (struct served){ id, PTHREAD_MUTEX_INITIALIZER, 0, table->first, &table->first };
	if (!tsearch(record, &table->by_id, by_id)) {
		free(record);
		return NULL;
	}
	if (record->next)
		record->next->back = &record->next;
	return table->first = record;
}

static void *look_up(struct server *server, famfs_id id, bool make)
{
	struct served **found, *record;

	pthread_mutex_lock(&server->served.lock);
	found = tfind(&id, &server->served.by_id, by_id);
	record = found ? *found : make ? add(server, id) : NULL;
	if (record)
		record->references++;
	pthread_mutex_unlock(&server->served.lock);
	return record;
}

void *served_get(struct server *server, famfs_id id)
{
	return look_up(server, id, true);
}

void *served_find(struct server *server, famfs_id id)
{
	return look_up(server, id, false);
}

void served_hold(struct server *server, void *record)
{
	pthread_mutex_lock(&server->served.lock);
	((struct served *)record)->references++;
	pthread_mutex_unlock(&server->served.lock);
}

void served_put(struct server *server, void *given)
{
	struct served *record = given;

	if (!record)
		return;
	pthread_mutex_lock(&server->served.lock);
	if (!--record->references) {
		tdelete(record, &server->served.by_id, by_id);
		*record->back = record->next;
		if (record->next)
			record->next->back = record->back;
		free(record);
	}
	pthread_mutex_unlock(&server->served.lock);
}

void *served_next(struct server *server, void *record)
{
	struct served *next;

	pthread_mutex_lock(&server->served.lock);
	next = record ? ((struct served *)record)->next : server->served.first;
	if (next)
		next->references++;
	pthread_mutex_unlock(&server->served.lock);
	served_put(server, record);
	return next;
}

void served_free_all(struct server *server)
{
	tdestroy(server->served.by_id, free);
	server->served.by_id = server->served.first = NULL;
}
