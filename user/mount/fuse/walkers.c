// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/fuse/walkers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "mount/times.h"

#define WALK_LIFE_NS 1000000000

struct walker {
	struct walker *next;
	uint32_t thread;
	int64_t since;
	struct famfs_file *held;
};

void walkers_init(struct walkers *walkers, struct server *server)
{
	walkers->server = server;
	pthread_mutex_init(&walkers->lock, NULL);
}

/* With the lock. */
static struct walker **find(struct walkers *walkers, uint32_t thread)
{
	struct walker **at = &walkers->again;

	while (*at && (*at)->thread != thread)
		at = &(*at)->next;
	return at;
}

static uint64_t key_of(uint32_t thread, famfs_id dir, const char *name)
{
	return XXH3_64bits_withSeed(name, strlen(name), dir << 22 ^ thread);
}

/* Says if the thread is on its second walk, and if so trades `*file` for what it held. */
static bool hold(struct walkers *walkers, uint32_t thread, struct famfs_file **file)
{
	struct walker *walker;

	pthread_mutex_lock(&walkers->lock);
	walker = *find(walkers, thread);
	if (walker) {
		struct famfs_file *before = walker->held;

		walker->held = *file;
		*file = before;
	}
	pthread_mutex_unlock(&walkers->lock);
	famfs_file_close(*file);
	*file = NULL;
	return walker;
}

int walkers_look_up(struct walkers *walkers, uint32_t thread, famfs_id dir, const char *name,
		    struct famfs_stat *st)
{
	const uint64_t key = key_of(thread, dir, name);
	struct famfs_file *file = NULL;
	const bool holds = hold(walkers, thread, &file);
	int err;

	do
		err = handle_lookup(walkers->server, dir, name, st);
	while (!err && holds && st->nlink &&
	       famfs_file_open(walkers->server->fs, st->id, 0, &file) == -ESTALE);
	if (file)
		hold(walkers, thread, &file);
	pthread_mutex_lock(&walkers->lock);
	if (walkers->seen[key % WALKERS_SEEN].key == key || (!err && S_ISDIR(st->mode))) {
		walkers->seen[key % WALKERS_SEEN].key = key;
		walkers->seen[key % WALKERS_SEEN].id = !err && S_ISDIR(st->mode) ? st->id : 0;
	}
	pthread_mutex_unlock(&walkers->lock);
	return err;
}

famfs_id walkers_directory(struct walkers *walkers, uint32_t thread, famfs_id dir, const char *name)
{
	const uint64_t key = key_of(thread, dir, name);
	famfs_id id = 0;

	pthread_mutex_lock(&walkers->lock);
	if (walkers->seen[key % WALKERS_SEEN].key == key)
		id = walkers->seen[key % WALKERS_SEEN].id;
	pthread_mutex_unlock(&walkers->lock);
	return id;
}

static void forget(struct walker *walker)
{
	for (struct walker *next; walker; walker = next) {
		next = walker->next;
		famfs_file_close(walker->held);
		free(walker);
	}
}

/* Takes the thread off the list. */
static struct walker *take(struct walkers *walkers, uint32_t thread)
{
	struct walker **at, *walker;

	pthread_mutex_lock(&walkers->lock);
	at = find(walkers, thread);
	walker = *at;
	if (walker) {
		*at = walker->next;
		walker->next = NULL;
	}
	pthread_mutex_unlock(&walkers->lock);
	return walker;
}

bool walkers_stale(struct walkers *walkers, uint32_t thread)
{
	struct walker *walker = take(walkers, thread);

	if (walker) {
		forget(walker);
		return false;
	}
	walker = malloc(sizeof(*walker));
	if (!walker)
		return true;
	pthread_mutex_lock(&walkers->lock);
	*walker = (struct walker){ .next = walkers->again,
				   .thread = thread,
				   .since = clock_ns(CLOCK_MONOTONIC) };
	walkers->again = walker;
	pthread_mutex_unlock(&walkers->lock);
	return true;
}

void walkers_arrived(struct walkers *walkers, uint32_t thread)
{
	forget(take(walkers, thread));
}

static void forget_before(struct walkers *walkers, int64_t time)
{
	struct walker **at = &walkers->again, *old;

	/* The newest come first. */
	pthread_mutex_lock(&walkers->lock);
	while (*at && (*at)->since >= time)
		at = &(*at)->next;
	old = *at;
	*at = NULL;
	pthread_mutex_unlock(&walkers->lock);
	forget(old);
}

void walkers_tend(struct walkers *walkers)
{
	forget_before(walkers, clock_ns(CLOCK_MONOTONIC) - WALK_LIFE_NS);
}

void walkers_end(struct walkers *walkers)
{
	forget_before(walkers, INT64_MAX);
}
