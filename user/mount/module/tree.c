// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Keeps the module's tree equal to the catalog. An event only says which node to
 * look at: what is sent is the node as it is now, so sending twice does no harm.
 */
#include "mount/module/module.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mount/moved.h"

/* The whole tree goes in several batches. Changes go whole, as far as the module's limit allows. */
#define LOAD_BATCH (512U << 10)
#define CHANGE_BATCH (FAMFS_SYNC_MAX / 2)

struct drain {
	struct module *module;
	size_t batch_max;
	famfs_id last_node, last_dir; /* already in the batch */
};

static bool is_draft(const struct module *module, famfs_id id)
{
	struct module_file *record = served_find(module->server, id);
	const bool draft = record && record->is_draft;

	served_put(module->server, record);
	return draft;
}

static void add_forget(struct module *module, famfs_id id)
{
	if (!is_draft(module, id))
		batch_add(&module->batch, PHASE_FORGETS, FAMFS_SYNC_FORGET, id, 0);
}

static int on_event(void *context, const struct famfs_event *event)
{
	struct drain *drain = context;
	struct module_batch *batch = &drain->module->batch;
	const struct famfs_node *node = event->node;

	if (is_move_of_directory(event)) {
		moved_add(&drain->module->moved, event->id);
		eventfd_write(drain->module->has_moved, 1);
	}
	if (event->dir_stat && event->dir != drain->last_dir) {
		batch_node(batch, &(struct famfs_node){ .st = *event->dir_stat });
		drain->last_dir = event->dir;
	}
	if (node && event->id != drain->last_node) {
		batch_node(batch, node);
		drain->last_node = event->id;
	}
	if (node && event->kind == FAMFS_FILLED)
		batch_present(batch, node, event->offset, event->length);
	else if (node && event->kind == FAMFS_LINKED)
		batch_present(batch, node, 0, node->st.size);

	if (!node || (node->st.flags & FAMFS_STAT_REMOVED))
		add_forget(drain->module, event->id);
	else if (event->kind == FAMFS_LINKED && event->id != FAMFS_ROOT)
		batch_link(batch, event->id, node->st.parent, node->name);
	else if (event->kind == FAMFS_UNLINKED && S_ISDIR(node->st.mode))
		batch_add(batch, PHASE_UNLINKS, FAMFS_SYNC_UNLINK, event->id, 0);
	if (batch_length(batch) >= drain->batch_max)
		batch_send(batch, drain->module->channel);
	return 0;
}

/* Adds a file or directory as it is now, or else that it is gone. */
static int add_current(struct module *module, famfs_id id, uint64_t *room)
{
	struct famfs *fs = module->server->fs;
	struct famfs_extent *extents = NULL;
	struct famfs_node node = { 0 };
	int err;

	/* The extents can be cut between the two calls. */
	do {
		free(extents);
		extents = NULL;
		node.extent_count = *room = 0;
		err = famfs_stat(fs, id, &node.st);
		if (!err && S_ISREG(node.st.mode))
			err = famfs_extents(fs, id, &extents, &node.extent_count);
		for (size_t i = 0; !err && extents && i < node.extent_count; i++)
			*room += extents[i].length;
	} while (!err && S_ISREG(node.st.mode) && *room < node.st.size);

	node.extents = extents;
	if (!err)
		batch_node(&module->batch, &node);
	if (err == -ESTALE || (!err && (node.st.flags & FAMFS_STAT_REMOVED)))
		add_forget(module, id);
	free(extents);
	return err;
}

static int pin(struct module *module, famfs_id id)
{
	struct module_file *record = served_get(module->server, id);
	int err = record ? 0 : -ENOMEM;

	if (record && !record->pinned) {
		err = famfs_file_open(module->server->fs, id, FAMFS_REMOVED, &record->pinned);
		if (!err)
			served_hold(module->server, record);
	}
	err = err ?: famfs_file_pin(record->pinned);
	served_put(module->server, record);
	return err;
}

/* Holds what the kernel still reaches. Until that works, the watch goes on pinning it. */
static int pin_busy(struct module *module)
{
	struct module_buffer *busy = &module->batch.busy;

	for (; busy->length; busy->length -= sizeof(famfs_id)) {
		const famfs_id id = ((famfs_id *)(busy->bytes + busy->length))[-1];
		const int err = pin(module, id);

		/* Where opens ask, this is one under way, which will be refused. */
		if (err == -ESTALE && module->server->options.nocto)
			server_log(module->server, LOG_ERR,
				   "file %llu is in use, and lost its space",
				   (unsigned long long)id);
		else if (err && err != -ESTALE)
			return err;
	}
	return 0;
}

int module_list_held(struct module *module, struct famfs_ioc_held *list)
{
	list->after = list->count ? list->held[list->count - 1].id : 0;
	return ioctl(module->channel, FAMFS_IOC_HELD, list) ? -errno : 0;
}

/* A sweep has no result for each node, so probe those that it, or an earlier server, left. */
static int probe_held(struct module *module)
{
	struct famfs_ioc_held list = { 0 };
	int err;

	while (!(err = module_list_held(module, &list)) && list.count)
		for (size_t i = 0; i < list.count; i++)
			if (list.held[i].hold & FAMFS_HOLD_SPACE)
				batch_add(&module->batch, PHASE_FORGETS, FAMFS_SYNC_PROBE,
					  list.held[i].id, 0);
	return err;
}

static int add_everything(struct module *module)
{
	struct drain drain = { .module = module, .batch_max = LOAD_BATCH };
	uint64_t room;
	int err;

	batch_add(&module->batch, PHASE_NODES, FAMFS_SYNC_MARK, 0, 0);
	err = add_current(module, FAMFS_ROOT, &room);
	if (!err)
		err = famfs_watch_all(module->watch, on_event, &drain);
	if (err)
		return err;
	batch_add(&module->batch, PHASE_FORGETS, FAMFS_SYNC_SWEEP, 0, 0);
	batch_send(&module->batch, module->channel);
	return probe_held(module);
}

/* Takes the lock, and puts what has changed into the batch. */
static int begin(struct module *module)
{
	struct drain drain = { .module = module, .batch_max = CHANGE_BATCH };

	pthread_mutex_lock(&module->show_lock);
	if (module->failed)
		return server_fail(-ENODEV, "the pool was reformatted, or this host was evicted");
	if (module->behind)
		return add_everything(module);
	return famfs_watch_drain(module->watch, on_event, &drain);
}

static void fail_mount(struct module *module)
{
	server_log(module->server, LOG_ERR, "%s; the mount's files now fail",
		   famfs_strerror(-ENODEV));
	batch_add(&module->batch, PHASE_NODES, FAMFS_SYNC_FAIL, 0, 0);
	module->failed = !batch_send(&module->batch, module->channel);
	module->batch.error = 0;
}

/* Sends the batch, and drops the lock. `err` is that of begin(). */
static int end(struct module *module, int err)
{
	const int refused = batch_send(&module->batch, module->channel);

	module->batch.error = 0;
	if (refused) {
		if (!module->behind)
			server_log(module->server, LOG_ERR, "the module refused a change: %s",
				   strerror(-refused));
		err = server_fail(-EIO, "the module refused the files: %s", strerror(-refused));
	} else if (err == -ENODEV && !module->failed) {
		fail_mount(module);
	}
	module->behind = err;
	if (!err && !pin_busy(module))
		famfs_watch_done(module->watch);
	pthread_mutex_unlock(&module->show_lock);
	return err;
}

int module_show(struct module *module)
{
	return end(module, begin(module));
}

void module_visit_moved(struct module *module)
{
	struct moved *moved;
	famfs_id id;

	eventfd_read(module->has_moved, &(eventfd_t){ 0 });
	pthread_mutex_lock(&module->show_lock);
	moved = module->moved;
	module->moved = NULL;
	pthread_mutex_unlock(&module->show_lock);
	for (char *path; (path = moved_next_path(module->server, &moved, &id)); free(path))
		(void)!access(path, F_OK);
}

int module_show_file(struct module *module, famfs_id id, uint64_t *room)
{
	const int err = begin(module);
	const int file_err = err ? 0 : add_current(module, id, room);

	return end(module, err) ?: file_err;
}

int module_show_usage(struct module *module)
{
	struct famfs_sync_usage *figures;
	struct famfs_usage usage;
	int err = famfs_usage(module->server->fs, &usage);

	if (err)
		return err;
	err = begin(module);
	figures = batch_add(&module->batch, PHASE_NODES, FAMFS_SYNC_USAGE, 0, sizeof(*figures));
	if (figures)
		*figures = (struct famfs_sync_usage){
			.size = usage.size,
			.free = usage.free,
			.files = usage.files + usage.directories + usage.symlinks,
			.files_max = FAMFS_FILES_MAX,
		};
	return end(module, err);
}

int module_name_draft(struct module *module, famfs_id id, famfs_id dir, const char *name)
{
	struct module_file *record = served_get(module->server, id);
	uint64_t room;
	int err, draft_err = 0;

	if (!record)
		return -ENOMEM;
	/* An event from before this makes the module forget the draft, so send those first. */
	err = begin(module);
	batch_send(&module->batch, module->channel);
	if (err) {
		served_put(module->server, record);
	} else {
		record->is_draft = true;
		draft_err = add_current(module, id, &room);
		if (!draft_err)
			batch_link(&module->batch, id, dir, name);
	}
	return end(module, err) ?: draft_err;
}

void module_end_draft(struct module *module, famfs_id id)
{
	struct module_file *record = served_find(module->server, id);
	uint64_t room;
	bool was_draft;

	if (!record)
		return;
	pthread_mutex_lock(&module->show_lock);
	was_draft = record->is_draft;
	record->is_draft = false;
	pthread_mutex_unlock(&module->show_lock);
	if (was_draft) {
		module_show_file(module, id, &room);
		served_put(module->server, record);
	}
	served_put(module->server, record);
}

int module_release(struct module *module, famfs_id id)
{
	struct module_buffer *busy = &module->batch.busy;
	struct module_file *record = NULL;
	struct famfs_file *pinned = NULL;
	int err = begin(module);
	size_t before;

	/* What earlier ops left busy is held first, so that the probe has the last word. */
	batch_send(&module->batch, module->channel);
	pin_busy(module);
	before = busy->length;
	batch_add(&module->batch, PHASE_FORGETS, FAMFS_SYNC_PROBE, id, 0);
	if (!batch_send(&module->batch, module->channel) && busy->length == before)
		record = served_find(module->server, id);
	if (record) {
		pinned = record->pinned;
		record->pinned = NULL;
	}
	err = end(module, err);
	if (pinned) {
		famfs_file_close(pinned);
		served_put(module->server, record);
	}
	served_put(module->server, record);
	return err;
}

void module_tree_free(struct module *module)
{
	batch_free(&module->batch);
	if (module->watch)
		famfs_watch_close(module->watch);
}
