// SPDX-License-Identifier: LGPL-2.1-or-later
/* For each file, the library's open files that stand for all of this host's writers and locks. */
#include "mount/module/module.h"

#include <errno.h>

/* Returns the record, locked. */
static struct module_file *get(struct module *module, famfs_id id)
{
	struct module_file *held = served_get(module->server, id);

	if (held)
		pthread_mutex_lock(&held->served.lock);
	return held;
}

static void put(struct module *module, struct module_file *held)
{
	const bool was_held = held->is_held;

	held->is_held = held->writer || held->locker || held->reader;
	if (held->is_held && !was_held)
		served_hold(module->server, held);
	else if (was_held && !held->is_held)
		served_put(module->server, held);
	pthread_mutex_unlock(&held->served.lock);
	served_put(module->server, held);
}

static int open_writer(struct module *module, struct module_file *held)
{
	return held->writer ? 0 : handle_open(module->server, held->served.id, true, &held->writer);
}

static int close_writer(struct module *module, struct module_file *held)
{
	struct famfs_file *file = held->writer;

	if (!file)
		return 0;
	held->writer = NULL;
	module_end_draft(module, held->served.id);
	return handle_close(module->server, file);
}

static void close_reader(struct module *module, struct module_file *held)
{
	if (held->reader)
		handle_close(module->server, held->reader);
	held->reader = NULL;
}

static int unlock(struct module *module, struct module_file *held)
{
	struct famfs_file *file = held->locker;

	held->locker = NULL;
	held->locked = 0;
	return file ? handle_close(module->server, file) : 0;
}

static int lock(struct module *module, struct module_file *held, uint32_t level)
{
	const uint32_t how = level == FAMFS_HOLD_SHARED ? FAMFS_LOCK_SHARED : FAMFS_LOCK_EXCLUSIVE;
	int err = held->locker ? 0
			       : handle_open(module->server, held->served.id, false, &held->locker);

	if (!err)
		err = handle_lock(module->server, held->locker, how | FAMFS_LOCK_TRY, NULL, NULL);
	held->locked = level;
	if (err)
		unlock(module, held);
	return err;
}

int module_created(struct module *module, struct famfs_file *file)
{
	struct module_file *held = get(module, famfs_file_id(file));
	const bool needed = held && !held->writer;

	if (needed) {
		held->writer = file;
		held->unclaimed = true;
	} else {
		handle_close(module->server, file);
	}
	if (!held)
		return -ENOMEM;
	put(module, held);
	return 0;
}

void module_undo_create(struct module *module, famfs_id id)
{
	struct module_file *held = get(module, id);

	if (!held)
		return;
	if (held->unclaimed)
		close_writer(module, held);
	put(module, held);
}

static int publish(struct module *module, struct module_file *held,
		   const struct famfs_request *request)
{
	int err = open_writer(module, held);

	if (!err)
		err = famfs_file_wrote(held->writer, request->size, request->mtime);
	/* A close publishes by itself, in the same commit that gives back the room. */
	if (!err && (request->hold & FAMFS_HOLD_WRITE))
		err = handle_fsync(module->server, held->writer);
	return err;
}

/* Whatever fails, it gives up all that it was told to, and then takes nothing. */
int module_hold(struct module *module, const struct famfs_request *request)
{
	const uint32_t level = request->hold & FAMFS_HOLD_LOCKS;
	struct module_file *held = get(module, request->id);
	int err = 0, step;
	bool was_open;

	if (!held)
		return -ENOMEM;
	held->unclaimed = false;
	/* After a create, the writer has stood for both. */
	was_open = held->reader || held->writer;
	if (request->hold & FAMFS_HOLD_OPEN && !held->reader)
		err = handle_open(module->server, request->id, false, &held->reader);
	step = request->flags & FAMFS_PUBLISH_WROTE ? publish(module, held, request) : 0;
	err = err ?: step;
	step = request->hold & FAMFS_HOLD_WRITE ? 0 : close_writer(module, held);
	err = err ?: step;
	step = level == held->locked ? 0 : unlock(module, held);
	err = err ?: step;

	if (!err && (request->hold & FAMFS_HOLD_WRITE))
		err = open_writer(module, held);
	if (!err && level != held->locked)
		err = lock(module, held, level);
	if (!(request->hold & FAMFS_HOLD_OPEN) || (err && !was_open))
		close_reader(module, held);
	put(module, held);
	return err;
}

int module_grow(struct module *module, famfs_id id, uint64_t size, uint64_t *room)
{
	struct module_file *held = get(module, id);
	int err;

	if (!held)
		return -ENOMEM;
	held->unclaimed = false;
	err = open_writer(module, held);
	if (!err)
		err = handle_reserve(module->server, held->writer, size);
	if (!err)
		err = module_show_file(module, id, room);
	put(module, held);
	return err;
}

/* truncate(2) comes with no open file. */
int module_truncate(struct module *module, famfs_id id, uint64_t size)
{
	struct module_file *held = get(module, id);
	bool borrowed;
	int err;

	if (!held)
		return -ENOMEM;
	borrowed = !held->writer;
	err = open_writer(module, held);
	if (!err)
		err = handle_truncate(module->server, held->writer, size);
	if (borrowed) {
		const int closed = close_writer(module, held);

		err = err ?: closed;
	}
	put(module, held);
	return err;
}

/* Opens and locks again what a dead server did. */
int module_adopt(struct module *module, const struct famfs_held *was)
{
	struct module_file *held = get(module, was->id);
	struct famfs *fs = module->server->fs;
	int err = 0;

	if (!held)
		return -ENOMEM;
	if (was->hold & FAMFS_HOLD_OPEN)
		err = famfs_file_open(fs, was->id, FAMFS_REMOVED, &held->reader);
	if (!err && was->hold & FAMFS_HOLD_WRITE)
		err = famfs_file_open(fs, was->id, FAMFS_WRITE | FAMFS_REMOVED, &held->writer);
	if (held->writer && was->room)
		err = famfs_adopt_growth(held->writer, was->room);
	if (!err && (was->hold & FAMFS_HOLD_LOCKS))
		err = famfs_file_open(fs, was->id, FAMFS_REMOVED, &held->locker);
	if (held->locker)
		err = lock(module, held, was->hold & FAMFS_HOLD_LOCKS);
	put(module, held);
	return err;
}
