// SPDX-License-Identifier: LGPL-2.1-or-later
/* Builds and sends batches of changes to the module's tree. */
#include "mount/module/module.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* A buffer that grew past this is freed once it has been sent. */
#define KEPT_ROOM (1U << 20)

static void *extend(struct module_batch *batch, struct module_buffer *buffer, size_t length)
{
	if (length > buffer->room - buffer->length) {
		const size_t room = 2 * (buffer->length + length);
		char *bytes = realloc(buffer->bytes, room);

		if (!bytes) {
			batch->error = -ENOMEM;
			return NULL;
		}
		buffer->bytes = bytes;
		buffer->room = room;
	}
	buffer->length += length;
	return buffer->bytes + buffer->length - length;
}

static size_t op_size(size_t length)
{
	return sizeof(struct famfs_sync_op) + ((length + 7) & ~(size_t)7);
}

void *batch_add(struct module_batch *batch, enum module_phase phase, uint32_t kind, famfs_id id,
		size_t length)
{
	struct famfs_sync_op *op = extend(batch, &batch->phases[phase], op_size(length));

	if (!op)
		return NULL;
	memset((char *)op + op_size(length) - 8, 0, 8);
	*op = (struct famfs_sync_op){ .kind = kind, .length = length, .id = id };
	return op + 1;
}

static uint32_t flags_of(const struct famfs_node *node)
{
	const uint32_t has = node->st.flags;
	uint32_t flags = FAMFS_NODE_MORE;

	if (has & FAMFS_STAT_CACHED)
		flags |= FAMFS_NODE_CACHED;
	if (has & FAMFS_STAT_PARTIAL)
		flags |= FAMFS_NODE_CACHED | FAMFS_NODE_PARTIAL;
	if (has & FAMFS_STAT_WANTED)
		flags |= FAMFS_NODE_WANTED;
	if (has & FAMFS_STAT_XATTRS)
		flags |= FAMFS_NODE_XATTRS;
	/* By the extents, which may be later than the flags. */
	for (size_t i = 0; i < node->extent_count && !(flags & FAMFS_NODE_PARTIAL); i++)
		if (!node->extents[i].offset)
			return flags | FAMFS_NODE_SPARSE;
	return flags;
}

void batch_node(struct module_batch *batch, const struct famfs_node *node)
{
	const struct famfs_stat *st = &node->st;
	const void *rest = S_ISLNK(st->mode) ? (const void *)node->target : node->extents;
	size_t length = 0;
	struct famfs_sync_node *attr;
	struct famfs_sync_more *more;

	_Static_assert(sizeof(struct famfs_extent) == sizeof(struct famfs_sync_extent),
		       "extents are sent as they are");
	if (S_ISLNK(st->mode))
		length = strlen(node->target);
	else if (S_ISREG(st->mode))
		length = node->extent_count * sizeof(*node->extents);
	attr = batch_add(batch, PHASE_NODES, FAMFS_SYNC_NODE, st->id,
			 sizeof(*attr) + sizeof(*more) + length);
	if (!attr)
		return;
	*attr = (struct famfs_sync_node){
		.size = S_ISREG(st->mode) || S_ISDIR(st->mode) ? st->size : length,
		.mtime = st->mtime,
		.ctime = st->ctime,
		.mode = st->mode,
		.uid = st->uid,
		.gid = st->gid,
		.nlink = st->nlink,
		.version = st->version,
		.flags = flags_of(node),
	};
	more = (void *)(attr + 1);
	*more = (struct famfs_sync_more){ .atime = st->atime,
					  .space = st->space,
					  .rdev = (uint32_t)st->rdev };
	if (length)
		memcpy(more + 1, rest, length);
	batch_xattrs(batch, st->id, node->xattrs, node->xattrs_length);
}

void batch_xattrs(struct module_batch *batch, famfs_id id, const void *xattrs, size_t length)
{
	void *place = length ? batch_add(batch, PHASE_NODES, FAMFS_SYNC_XATTRS, id, length) : NULL;

	_Static_assert(FAMFS_XATTR_MAX == FAMFS_KERNEL_XATTR_MAX &&
			       FAMFS_XATTRS_MAX == FAMFS_KERNEL_XATTRS_MAX,
		       "attributes are sent as they are");
	if (place)
		memcpy(place, xattrs, length);
}

/* The first page from `page` on whose bit is `value`, or else `end`. */
static uint64_t find_page(const uint8_t *bits, uint64_t page, uint64_t end, bool value)
{
	while (page < end && (bits[page / 8] >> page % 8 & 1) != value)
		page += page % 8 == 0 && bits[page / 8] == (value ? 0 : 0xff) ? 8 : 1;
	return page < end ? page : end;
}

void batch_present(struct module_batch *batch, const struct famfs_node *node, uint64_t offset,
		   uint64_t length)
{
	const uint64_t block = FAMFS_KERNEL_BLOCK, size = node->st.size;
	const uint64_t end =
		((offset + length < size ? offset + length : size) + block - 1) / block;
	uint64_t page = offset / block;

	if (!(node->st.flags & FAMFS_STAT_PARTIAL) || !node->present)
		return;
	while ((page = find_page(node->present, page, end, true)) < end) {
		const uint64_t stop = find_page(node->present, page, end, false);
		struct famfs_sync_extent *run = batch_add(batch, PHASE_NODES, FAMFS_SYNC_PRESENT,
							  node->st.id, sizeof(*run));

		if (run)
			*run = (struct famfs_sync_extent){ page * block, (stop - page) * block };
		page = stop;
	}
}

void batch_name(struct module_batch *batch, uint32_t kind, famfs_id id, famfs_id dir,
		const char *name)
{
	const size_t length = strlen(name);
	struct famfs_sync_op *after = batch_add(batch, PHASE_LINKS, kind, id, length);

	if (!after)
		return;
	after[-1].arg = dir;
	memcpy(after, name, length);
}

static void add_event(struct module_batch *batch, uint32_t kind, const struct famfs_event *event)
{
	const size_t length = kind <= FAMFS_EVENT_MOVED_TO ? strlen(event->name) : 0;
	const enum module_phase phase = kind == FAMFS_EVENT_GONE ? PHASE_LAST_EVENTS : PHASE_EVENTS;
	const size_t at = batch->phases[phase].length;
	struct famfs_sync_event *told =
		batch_add(batch, phase, FAMFS_SYNC_EVENT, event->id, sizeof(*told) + length);

	batch->deletion = 0;
	if (!told)
		return;
	((struct famfs_sync_op *)(void *)told)[-1].arg = event->dir;
	told->kind = kind;
	if (length)
		memcpy(told + 1, event->name, length);
	if (kind == FAMFS_EVENT_DELETED)
		batch->deletion = at + sizeof(struct famfs_sync_op);
}

/* A name that goes right before its file gets another has moved. */
static bool make_move(struct module_batch *batch, famfs_id id)
{
	void *last;

	if (!batch->deletion)
		return false;
	last = batch->phases[PHASE_EVENTS].bytes + batch->deletion;
	if (((struct famfs_sync_op *)last)[-1].id != id)
		return false;
	((struct famfs_sync_event *)last)->kind = FAMFS_EVENT_MOVED_FROM;
	return true;
}

void batch_event(struct module_batch *batch, const struct famfs_event *event)
{
	if (event->kind == FAMFS_LINKED)
		add_event(batch,
			  make_move(batch, event->id) ? FAMFS_EVENT_MOVED_TO : FAMFS_EVENT_CREATED,
			  event);
	if (event->kind == FAMFS_UNLINKED) {
		if (!event->node || event->node->st.flags & FAMFS_STAT_REMOVED)
			add_event(batch, FAMFS_EVENT_GONE, event);
		add_event(batch, FAMFS_EVENT_DELETED, event);
	}
	if (event->kind != FAMFS_CHANGED)
		return;
	if (event->what & FAMFS_OF_CONTENTS)
		add_event(batch, FAMFS_EVENT_MODIFIED, event);
	if (event->what & FAMFS_OF_ATTRIBUTES)
		add_event(batch, FAMFS_EVENT_ATTRIBUTES, event);
	if (event->what & FAMFS_OF_CLOSE)
		add_event(batch, FAMFS_EVENT_CLOSED, event);
}

size_t batch_length(const struct module_batch *batch)
{
	size_t length = 0;

	for (size_t i = 0; i < PHASE_COUNT; i++)
		length += batch->phases[i].length;
	return length;
}

static void read_results(struct module_batch *batch, const char *ops, size_t length)
{
	for (size_t at = 0; at < length;) {
		const struct famfs_sync_op *op = (const void *)(ops + at);
		famfs_id *busy;

		if (op->result == -EBUSY && (busy = extend(batch, &batch->busy, sizeof(*busy))))
			*busy = op->id;
		else if (op->result && !batch->error)
			batch->error = op->result;
		at += op_size(op->length);
	}
}

static void empty(struct module_buffer *buffer)
{
	buffer->length = 0;
	if (buffer->room > KEPT_ROOM) {
		free(buffer->bytes);
		*buffer = (struct module_buffer){ 0 };
	}
}

int batch_send(struct module_batch *batch, int channel)
{
	struct module_buffer *all = &batch->phases[0];

	batch->deletion = 0;
	for (size_t i = 1; i < PHASE_COUNT; i++) {
		struct module_buffer *phase = &batch->phases[i];
		void *end = phase->length ? extend(batch, all, phase->length) : NULL;

		if (end)
			memcpy(end, phase->bytes, phase->length);
		empty(phase);
	}
	if (all->bytes && all->length && !batch->error) {
		const struct famfs_ioc_sync sync = { (uintptr_t)all->bytes, all->length };
		const int results = ioctl(channel, FAMFS_IOC_SYNC, &sync);

		if (results < 0)
			batch->error = -errno;
		else if (results)
			read_results(batch, all->bytes, all->length);
	}
	empty(all);
	return batch->error;
}

void batch_free(struct module_batch *batch)
{
	for (size_t i = 0; i < PHASE_COUNT; i++)
		free(batch->phases[i].bytes);
	free(batch->busy.bytes);
}
