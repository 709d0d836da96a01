// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Fetches for cached files. The library reads ahead only while a file stays open, and
 * the kernel tells us of no reader's open. So a file stays open a little past each fetch.
 */
#include "mount/module/module.h"

#include "famfs_chunks.h"
#include "mount/times.h"

#define LINGER_NS NS
#define LINGERING_MAX 64 /* as a full pool does not drop a cached file that is open */

/* Under fetched_lock. The caller gets the file, if there is one, and its reference. */
static struct famfs_file *take_fetched(struct module *module, struct module_file *record)
{
	struct famfs_file *file = record->fetched;

	if (file) {
		TAILQ_REMOVE(&module->fetched, record, by_fetch);
		module->fetched_count--;
		record->fetched = NULL;
	}
	return file;
}

static void close_taken(struct module *module, struct module_file *record, struct famfs_file *file)
{
	if (file) {
		famfs_file_close(file);
		served_put(module->server, record);
	}
}

void module_close_fetched(struct module *module)
{
	const int64_t due = clock_ns(CLOCK_MONOTONIC) - LINGER_NS;
	struct famfs_file *file;

	do {
		struct module_file *oldest;

		file = NULL;
		pthread_mutex_lock(&module->fetched_lock);
		oldest = TAILQ_FIRST(&module->fetched);
		if (oldest && (oldest->fetched_at <= due || module->fetched_count > LINGERING_MAX))
			file = take_fetched(module, oldest);
		pthread_mutex_unlock(&module->fetched_lock);
		close_taken(module, oldest, file);
	} while (file);
}

static void linger(struct module *module, struct famfs_file *file)
{
	struct module_file *record = served_get(module->server, famfs_file_id(file));
	struct famfs_file *earlier;

	if (!record) {
		famfs_file_close(file);
		return;
	}
	pthread_mutex_lock(&module->fetched_lock);
	earlier = take_fetched(module, record);
	record->fetched = file;
	record->fetched_at = clock_ns(CLOCK_MONOTONIC);
	TAILQ_INSERT_TAIL(&module->fetched, record, by_fetch);
	module->fetched_count++;
	pthread_mutex_unlock(&module->fetched_lock);
	close_taken(module, record, earlier);
	module_close_fetched(module);
}

/* The watch then tells the kernel what is present, which it forgets when the file is moved. */
int module_fetch(struct module *module, const struct famfs_request *request)
{
	struct famfs_file *file;
	int err = famfs_file_open(module->server->fs, request->id, FAMFS_REMOVED, &file);

	if (err)
		return err;
	err = famfs_cache_fetch(file, request->offset, request->size)
		      ?: famfs_announce(file, request->offset & -FAMFS_CHUNK_SIZE,
					FAMFS_CHUNK_SIZE);
	if (err)
		server_log(module->server, LOG_WARNING, "%s", server_why(err));
	linger(module, file);
	return err;
}
