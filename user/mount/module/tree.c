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
	bool are_changes;	      /* and not the whole tree */
};

/* The module must know of a device before any extent on it. Not from a watch's callback. */
static int send_changes(struct module *module)
{
	const int err = members_catch_up(module->server);

	if (err && !module->batch.error)
		module->batch.error = err;
	return batch_send(&module->batch, module->channel);
}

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

static void add_name(struct module_batch *batch, const struct famfs_event *event)
{
	const struct famfs_node *node = event->node;
	const bool is_dir = S_ISDIR(node->st.mode);

	if (event->kind == FAMFS_UNLINKED && is_dir)
		batch_add(batch, PHASE_UNLINKS, FAMFS_SYNC_UNLINK, event->id, 0);
	else if (event->kind == FAMFS_UNLINKED && !event->has_name)
		batch_name(batch, FAMFS_SYNC_UNNAME, event->id, event->dir, event->name);
	else if (event->kind == FAMFS_LINKED && (is_dir || node->st.nlink == 1))
		batch_name(batch, FAMFS_SYNC_LINK, event->id, node->st.parent, node->name);
	else if (event->kind == FAMFS_LINKED && event->has_name)
		batch_name(batch, FAMFS_SYNC_ALIAS, event->id, event->dir, event->name);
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
	else if (event->id != FAMFS_ROOT)
		add_name(batch, event);
	/* The VFS has reported those that came through it. */
	if (drain->are_changes && !event->own)
		batch_event(batch, event);
	if (batch_length(batch) >= drain->batch_max && members_are_current(drain->module->server))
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

/* No event brings those of a draft that the kernel does not have yet. */
static void add_xattrs(struct module *module, famfs_id id)
{
	struct famfs *fs = module->server->fs;
	char *names, *all, *end;
	int length;

	if (famfs_listxattr(fs, id, NULL, 0) <= 0)
		return;
	names = malloc(2 * FAMFS_XATTRS_MAX + FAMFS_NAME_MAX + 3 + FAMFS_XATTR_MAX);
	if (!names) {
		module->batch.error = -ENOMEM;
		return;
	}
	all = end = names + FAMFS_XATTRS_MAX;
	length = famfs_listxattr(fs, id, names, FAMFS_XATTRS_MAX);
	for (const char *name = names; name < names + length; name += strlen(name) + 1) {
		char *value = stpcpy(end, name) + 3;
		const int size = famfs_getxattr(fs, id, name, value, FAMFS_XATTR_MAX);

		/* One that has changed meanwhile comes again, by its event. */
		if (size < 0 || value + size - all > FAMFS_XATTRS_MAX)
			continue;
		value[-2] = (char)size;
		value[-1] = (char)(size >> 8);
		end = value + size;
	}
	batch_xattrs(&module->batch, id, all, (size_t)(end - all));
	free(names);
}

static int add_draft(struct module *module, famfs_id id, famfs_id dir, const char *name)
{
	uint64_t room;
	const int err = add_current(module, id, &room);

	if (!err)
		add_xattrs(module, id);
	if (!err && name)
		batch_name(&module->batch, FAMFS_SYNC_LINK, id, dir, name);
	return err;
}

static int pin(struct module *module, famfs_id id)
{
	struct module_file *record = served_get(module->server, id);
	int err = record ? 0 : -ENOMEM;

	if (record && !record->pinned) {
		err = famfs_file_open(module->server->fs, id, FAMFS_REMOVED, &record->pinned);
		if (!err) {
			served_hold(module->server, record);
			/* Until it was open, no event could show a removed file's last changes. */
			module->has_announced |= !famfs_announce(record->pinned, 0, UINT64_MAX);
		}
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

/* It may have been published, by a request that is not over yet. */
static bool is_still_draft(struct module *module, famfs_id id)
{
	struct famfs_stat st;

	return is_draft(module, id) && !famfs_stat(module->server->fs, id, &st) &&
	       st.flags & FAMFS_STAT_REMOVED;
}

static void add_named_draft(void *context, const struct ledger_draft *draft)
{
	if (is_still_draft(context, draft->id))
		add_draft(context, draft->id, draft->dir, draft->name);
}

static void add_drafts(struct module *module)
{
	for (struct module_file *record = NULL; (record = served_next(module->server, record));)
		if (is_still_draft(module, record->served.id))
			add_draft(module, record->served.id, 0, NULL);
	drafts_each(module->server, add_named_draft, module);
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
	add_drafts(module);
	batch_add(&module->batch, PHASE_FORGETS, FAMFS_SYNC_SWEEP, 0, 0);
	send_changes(module);
	return probe_held(module);
}

static int add_changes(struct module *module)
{
	struct drain drain = { .module = module, .batch_max = CHANGE_BATCH, .are_changes = true };

	module->has_announced = false;
	return famfs_watch_drain(module->watch, on_event, &drain);
}

/* Takes the lock, and puts what has changed into the batch. */
static int begin(struct module *module)
{
	pthread_mutex_lock(&module->show_lock);
	if (module->failed)
		return server_fail(-ENODEV, "the pool was reformatted, or this host was evicted");
	return module->behind ? add_everything(module) : add_changes(module);
}

void module_fail(struct module *module)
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
	int refused;

	while (!(refused = send_changes(module)) && !err && !pin_busy(module) &&
	       module->has_announced)
		err = add_changes(module);
	module->batch.error = 0;
	if (refused == -ENODEV) {
		err = refused;
	} else if (refused) {
		if (!module->behind)
			server_log(module->server, LOG_ERR, "the module refused a change: %s",
				   server_why(refused));
		err = server_fail(-EIO, "the module refused the files: %s", strerror(-refused));
	}
	if (err == -ENODEV && !module->failed)
		module_fail(module);
	module->behind = err;
	if (!err && !module->batch.busy.length)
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
	int err, draft_err = 0;

	if (!record)
		return -ENOMEM;
	/* An event from before this makes the module forget the draft, so send those first. */
	err = begin(module);
	send_changes(module);
	if (err) {
		served_put(module->server, record);
	} else {
		record->is_draft = true;
		draft_err = add_draft(module, id, dir, name);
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
	send_changes(module);
	pin_busy(module);
	before = busy->length;
	batch_add(&module->batch, PHASE_FORGETS, FAMFS_SYNC_PROBE, id, 0);
	if (!send_changes(module) && busy->length == before)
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
