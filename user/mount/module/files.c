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

	held->is_held = held->writer || held->locker || held->reader || held->ranger;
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

	/* The last server has closed a removed file, and died before it said so. */
	if (err == -ESTALE && !(request->hold & FAMFS_HOLD_WRITE))
		return 0;
	if (!err)
		err = famfs_file_wrote(held->writer, request->size, request->mtime);
	/* A close publishes by itself, in the same commit that gives back the room. */
	if (!err && (request->hold & FAMFS_HOLD_WRITE) && !(request->flags & FAMFS_MAKE_WAY))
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
	if (!(request->hold & FAMFS_HOLD_WRITE))
		step = close_writer(module, held);
	else if (request->flags & FAMFS_MAKE_WAY && held->writer)
		step = noted(module->server, famfs_make_way(held->writer));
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

static int reserve(struct server *server, struct famfs_file *file,
		   const struct famfs_request *request)
{
	struct famfs_stat st;
	int err = handle_reserve(server, file, request->own_size, request->offset, request->size);

	err = err ?: famfs_stat(server->fs, request->id, &st);
	/* Another host has passed the write. The kernel takes all that it is shown for its room. */
	if (!err && st.size > request->size)
		err = handle_reserve(server, file, st.size, st.size - 1, st.size);
	return err;
}

int module_grow(struct module *module, const struct famfs_request *request, uint64_t *room)
{
	struct module_file *held = get(module, request->id);
	int err;

	if (!held)
		return -ENOMEM;
	held->unclaimed = false;
	err = open_writer(module, held) ?: reserve(module->server, held->writer, request);
	if (!err)
		err = module_show_file(module, request->id, room);
	put(module, held);
	return err;
}

int module_allocate(struct module *module, const struct famfs_request *request)
{
	struct module_file *held = get(module, request->id);
	uint64_t room;
	int err;

	if (!held)
		return -ENOMEM;
	held->unclaimed = false;
	/* A caller that was killed may have closed the file by now. */
	if (!held->writer)
		err = -ESTALE;
	else if (request->op == FAMFS_OP_ALLOCATE)
		err = handle_fallocate(module->server, held->writer, request->flags,
				       request->offset, request->size);
	else
		err = noted(module->server,
			    famfs_fill_holes(held->writer, request->offset, request->size,
					     request->flags & FAMFS_FILL_FAULT));
	if (!err)
		err = module_show_file(module, request->id, &room);
	put(module, held);
	return err;
}

static bool kernel_waits(void *context)
{
	return *(const uint32_t *)context & FAMFS_RANGE_WAITS;
}

static int lock_range(struct module *module, struct famfs_file *file, struct famfs_range *range,
		      uint32_t flags)
{
	const uint32_t how = FAMFS_LOCK_TRY | (flags & FAMFS_RANGE_MAPPED ? FAMFS_LOCK_MAPPED : 0);

	return handle_lock_range(module->server, file, range, how, kernel_waits, &flags);
}

static int test_range(struct module *module, struct famfs_file *file, struct famfs_range *range,
		      struct famfs_obstacle *obstacle)
{
	const int err = handle_test_range(module->server, file, range);

	*obstacle = (struct famfs_obstacle){
		.first = range->start,
		.last = range->length ? range->start + range->length - 1 : INT64_MAX,
	};
	if (range->type)
		obstacle->hold =
			range->type == FAMFS_LOCK_SHARED ? FAMFS_HOLD_SHARED : FAMFS_HOLD_EXCLUSIVE;
	return err;
}

int module_range(struct module *module, const struct famfs_request *request,
		 struct famfs_obstacle *obstacle)
{
	struct famfs_range range = {
		.start = request->offset,
		.length = request->last == INT64_MAX ? 0 : request->last - request->offset + 1,
		.holder = request->holder,
	};
	struct module_file *held = get(module, request->id);
	int err = 0;

	if (!held)
		return -ENOMEM;
	if (request->hold)
		range.type = request->hold == FAMFS_HOLD_SHARED ? FAMFS_LOCK_SHARED
								: FAMFS_LOCK_EXCLUSIVE;
	if (!held->ranger)
		err = famfs_file_open(module->server->fs, request->id, FAMFS_REMOVED,
				      &held->ranger);
	if (!err)
		err = obstacle ? test_range(module, held->ranger, &range, obstacle)
			       : lock_range(module, held->ranger, &range, request->flags);
	if (held->ranger && !famfs_held_range(held->ranger, &(struct famfs_range){ 0 })) {
		handle_close(module->server, held->ranger);
		held->ranger = NULL;
	}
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
	if (!err && was->hold & FAMFS_HOLD_RANGES)
		err = famfs_file_open(fs, was->id, FAMFS_REMOVED, &held->ranger);
	if (held->writer && was->hold & FAMFS_HOLD_NAMELESS) {
		held->is_draft = true;
		served_hold(module->server, held);
	}
	if (!err && (was->hold & FAMFS_HOLD_LOCKS))
		err = famfs_file_open(fs, was->id, FAMFS_REMOVED, &held->locker);
	if (held->locker)
		err = lock(module, held, was->hold & FAMFS_HOLD_LOCKS);
	if (held->writer && was->room)
		err = famfs_adopt_growth(held->writer, was->room) ?: err;
	put(module, held);
	return err;
}
