// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/ledger.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HEAD_ROOM (64U << 10)
#define OPENS_MAX (1U << 24)

_Static_assert(sizeof(struct ledger_head) <= HEAD_ROOM, "the head fits");

/* Only what is touched takes memory. A request's count of times lasts from one use to the next. */
static const struct {
	size_t size, cleared;
	uint32_t most;
} shelves[SHELVES] = {
	[SHELF_REQUESTS] = { sizeof(struct request), offsetof(struct request, times),
			     REQUESTS_MAX },
	[SHELF_DRAFTS] = { sizeof(struct ledger_draft), sizeof(struct ledger_draft), 1U << 20 },
	[SHELF_FILES] = { sizeof(struct ledger_file), sizeof(struct ledger_file), OPENS_MAX },
	[SHELF_OPENS] = { sizeof(struct ledger_open), sizeof(struct ledger_open), OPENS_MAX },
};

static size_t start_of(enum shelf shelf)
{
	size_t start = HEAD_ROOM;

	for (enum shelf before = 0; before < shelf; before++)
		start += shelves[before].size * shelves[before].most;
	return start;
}

void *ledger_entry(const struct ledger *ledger, enum shelf shelf, uint32_t index)
{
	return (char *)ledger->head + start_of(shelf) + index * shelves[shelf].size;
}

uint32_t ledger_index(const struct ledger *ledger, enum shelf shelf, const void *entry)
{
	return ((const char *)entry - (char *)ledger_entry(ledger, shelf, 0)) / shelves[shelf].size;
}

static _Atomic uint64_t *first_word(const struct ledger *ledger, enum shelf shelf, uint32_t index)
{
	return ledger_entry(ledger, shelf, index);
}

int ledger_create(void)
{
	const uint32_t version = LEDGER_VERSION;
	const int fd = memfd_create("famfs-ledger", MFD_CLOEXEC);
	int err;

	if (fd >= 0 && !ftruncate(fd, (off_t)start_of(SHELVES)) &&
	    pwrite(fd, &version, sizeof(version), 0) > 0)
		return fd;
	err = -errno;
	if (fd >= 0)
		close(fd);
	return err;
}

/* With no memory for that, the entry only stays out of use. */
static void add_spare(struct ledger *ledger, enum shelf shelf, uint32_t index)
{
	__typeof__(ledger->spare[0]) *spare = &ledger->spare[shelf];

	if (spare->count == spare->room) {
		uint32_t *at = reallocarray(spare->at, 2 * spare->room + 16, sizeof(*at));

		if (!at)
			return;
		spare->at = at;
		spare->room = 2 * spare->room + 16;
	}
	spare->at[spare->count++] = index;
}

int ledger_open(struct ledger *ledger, int fd)
{
	void *memory = mmap(NULL, start_of(SHELVES), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	*ledger = (struct ledger){ .lock = PTHREAD_MUTEX_INITIALIZER };
	if (memory == MAP_FAILED)
		return -errno;
	/* A core dump would fill all of it in. */
	madvise(memory, start_of(SHELVES), MADV_DONTDUMP);
	ledger->head = memory;
	if (ledger->head->version != LEDGER_VERSION)
		return -EPROTO;
	for (enum shelf shelf = 0; shelf < SHELVES; shelf++)
		for (uint32_t index = ledger->head->used[shelf]; index--;)
			if (!*first_word(ledger, shelf, index))
				add_spare(ledger, shelf, index);
	return 0;
}

void ledger_close(struct ledger *ledger)
{
	for (enum shelf shelf = 0; shelf < SHELVES; shelf++)
		free(ledger->spare[shelf].at);
	if (ledger->head)
		munmap(ledger->head, start_of(SHELVES));
}

void *ledger_take(struct ledger *ledger, enum shelf shelf)
{
	void *entry = NULL;

	pthread_mutex_lock(&ledger->lock);
	if (ledger->spare[shelf].count)
		entry = ledger_entry(ledger, shelf,
				     ledger->spare[shelf].at[--ledger->spare[shelf].count]);
	else if (ledger->head->used[shelf] < shelves[shelf].most)
		entry = ledger_entry(ledger, shelf, ledger->head->used[shelf]++);
	pthread_mutex_unlock(&ledger->lock);
	return entry ? memset(entry, 0, shelves[shelf].cleared) : NULL;
}

void ledger_give_back(struct ledger *ledger, enum shelf shelf, void *entry)
{
	const uint32_t index = ledger_index(ledger, shelf, entry);

	*first_word(ledger, shelf, index) = 0;
	pthread_mutex_lock(&ledger->lock);
	add_spare(ledger, shelf, index);
	pthread_mutex_unlock(&ledger->lock);
}

void *ledger_next(const struct ledger *ledger, enum shelf shelf, const void *entry)
{
	for (uint32_t index = entry ? ledger_index(ledger, shelf, entry) + 1 : 0;
	     index < ledger->head->used[shelf]; index++)
		if (*first_word(ledger, shelf, index))
			return ledger_entry(ledger, shelf, index);
	return NULL;
}
