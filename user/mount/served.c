// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/served.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>

#include "mount/frontend.h"

static int by_id(const void *a, const void *b)
{
	const famfs_id first = *(const famfs_id *)a, second = *(const famfs_id *)b;

	return (first > second) - (first < second);
}

static struct served *add(struct server *server, famfs_id id, struct ledger_file *kept)
{
	struct served_table *table = &server->served;
	struct served *record = calloc(1, server->frontend->record_size);

	if (record && !kept && server->frontend->keeps_records)
		kept = ledger_take(&server->ledger, SHELF_FILES);
	if (record)
		*record = (struct served){ id,		 PTHREAD_MUTEX_INITIALIZER,
					   kept,	 0,
					   table->first, &table->first };
	if (!record || (!kept && server->frontend->keeps_records) ||
	    !tsearch(record, &table->by_id, by_id)) {
		free(record);
		return NULL;
	}
	if (kept)
		kept->id = id;
	if (record->next)
		record->next->back = &record->next;
	return table->first = record;
}

static void *look_up(struct server *server, famfs_id id, bool make)
{
	struct served **found, *record;

	pthread_mutex_lock(&server->served.lock);
	found = tfind(&id, &server->served.by_id, by_id);
	record = found ? *found : make ? add(server, id, NULL) : NULL;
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
		if (record->kept)
			ledger_give_back(&server->ledger, SHELF_FILES, record->kept);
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

int served_adopt(struct server *server)
{
	for (struct ledger_file *kept = NULL;
	     (kept = ledger_next(&server->ledger, SHELF_FILES, kept));) {
		struct served *record = add(server, kept->id, kept);

		if (!record)
			return -ENOMEM;
		record->references = 1;
	}
	return 0;
}

void served_free_all(struct server *server)
{
	tdestroy(server->served.by_id, free);
	server->served.by_id = server->served.first = NULL;
}
