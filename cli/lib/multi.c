// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/multi.h"

#include <pthread.h>
#include <stdlib.h>

#include "lib/report.h"

struct shared {
	struct items *items;
	item_fn *work;
	const void *context;
	_Atomic size_t next;
	_Atomic int status;
};

struct item *items_add(struct items *items, const char *path)
{
	items->list = must(reallocarray(items->list, items->count + 1, sizeof(*items->list)));
	items->list[items->count] = (struct item){ .path = path, .place.dir = NO_DIR };
	return &items->list[items->count++];
}

const char *parse_seed(const char *text, void *value)
{
	struct item *item = value;
	const bool negative = text[0] == '-';
	const char *problem = parse_number(text + negative, &item->seed);

	if (negative)
		item->seed = -item->seed;
	item->seeded = true;
	return problem;
}

static void *worker(void *argument)
{
	struct shared *shared = argument;

	for (size_t i; (i = shared->next++) < shared->items->count;) {
		struct item *item = &shared->items->list[i];

		shared->status |=
			item->place.name ? shared->work(item, shared->context) : EXIT_FAILURE;
		place_close(&item->place);
	}
	return NULL;
}

int items_run(struct items *items, uint32_t threads, item_fn *work, const void *context)
{
	struct shared shared = { .items = items, .work = work, .context = context };
	const size_t wanted = threads ?: default_threads();
	pthread_t *helpers = must(calloc(wanted, sizeof(*helpers)));
	size_t started = 0;

	while (started + 1 < wanted && started + 1 < items->count &&
	       !pthread_create(&helpers[started], NULL, worker, &shared))
		started++;
	worker(&shared);
	while (started)
		pthread_join(helpers[--started], NULL);
	free(helpers);
	free(items->list);
	return shared.status;
}
