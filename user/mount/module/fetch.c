// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Fetches for cached files. The library reads ahead only while a file stays open, and
 * the kernel tells us of no reader's open. So a file stays open a little past each fetch.
 */
#include "mount/module/module.h"

#include <stdatomic.h>

#include "mount/times.h"

#define LINGER_NS NS
#define LINGERING_MAX 64 /* as a full pool does not drop a cached file that is open */

/* `file` may be NULL. Closes the one that was there. */
static void replace_fetched(struct module *module, struct module_file *record,
			    struct famfs_file *file)
{
	if (file) {
		served_hold(module->server, record);
		module->lingering++;
	}
	file = atomic_exchange(&record->fetched, file);
	if (file) {
		famfs_file_close(file);
		module->lingering--;
		served_put(module->server, record);
	}
}

void module_close_fetched(struct module *module, bool all)
{
	const int64_t due = all ? INT64_MAX : clock_ns(CLOCK_MONOTONIC) - LINGER_NS;
	struct module_file *record = NULL;

	if (!module->lingering)
		return;
	while ((record = served_next(module->server, record)))
		if (record->fetched_at <= due)
			replace_fetched(module, record, NULL);
}

/* The watch then tells the kernel what became present. */
int module_fetch(struct module *module, const struct famfs_request *request)
{
	struct module_file *record;
	struct famfs_file *file;
	int err = famfs_file_open(module->server->fs, request->id, FAMFS_REMOVED, &file);

	if (err)
		return err;
	err = famfs_cache_fetch(file, request->offset, request->size);
	if (err)
		server_log(module->server, LOG_WARNING, "%s", server_why(err));
	if (module->lingering >= LINGERING_MAX)
		module_close_fetched(module, true);
	record = served_get(module->server, request->id);
	if (record) {
		record->fetched_at = clock_ns(CLOCK_MONOTONIC);
		replace_fetched(module, record, file);
	} else {
		famfs_file_close(file);
	}
	served_put(module->server, record);
	return err;
}
