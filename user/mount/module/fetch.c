// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Fetches for cached files. The library reads ahead only while a file stays open, and
 * the kernel tells us of no reader's open. So a file stays open a little past each fetch.
 */
#include "mount/module/module.h"

#include "mount/times.h"

#define LINGER_NS INT64_C(1000000000)

/* Takes the place of the same file, or else of the one that has lingered longest. */
static void linger(struct module *module, struct famfs_file *file)
{
	struct module_fetched *place = module->fetched;
	struct famfs_file *displaced;

	pthread_mutex_lock(&module->files_lock);
	for (size_t i = 0; i < MODULE_FETCHED_MAX; i++) {
		struct module_fetched *entry = &module->fetched[i];

		if (entry->file && famfs_file_id(entry->file) == famfs_file_id(file)) {
			place = entry;
			break;
		}
		if (entry->until < place->until)
			place = entry;
	}
	displaced = place->file;
	*place = (struct module_fetched){ file, clock_ns(CLOCK_MONOTONIC) + LINGER_NS };
	pthread_mutex_unlock(&module->files_lock);
	if (displaced)
		famfs_file_close(displaced);
}

/* The watch then tells the kernel what became present. */
int module_fetch(struct module *module, const struct famfs_request *request)
{
	struct famfs_file *file;
	int err = famfs_file_open(module->server->fs, request->id, FAMFS_REMOVED, &file);

	if (err)
		return err;
	err = famfs_cache_fetch(file, request->offset, request->size);
	if (err)
		server_log(module->server, LOG_WARNING, "%s", server_why(err));
	linger(module, file);
	return err;
}

void module_close_fetched(struct module *module)
{
	struct famfs_file *due[MODULE_FETCHED_MAX];
	const int64_t now = clock_ns(CLOCK_MONOTONIC);
	size_t count = 0;

	pthread_mutex_lock(&module->files_lock);
	for (size_t i = 0; i < MODULE_FETCHED_MAX; i++) {
		struct module_fetched *entry = &module->fetched[i];

		if (entry->file && entry->until <= now) {
			due[count++] = entry->file;
			*entry = (struct module_fetched){ 0 };
		}
	}
	pthread_mutex_unlock(&module->files_lock);
	while (count)
		famfs_file_close(due[--count]);
}
