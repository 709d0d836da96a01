/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Queues of changes. An event says what changed; how it is now is read when it is drained. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "file/file.h"

#define NO_GATE UINT64_MAX

struct queued {
	famfs_id id, dir;
	uint64_t offset, length; /* of the range, or of the name in `names` */
	uint32_t kind, what;
	bool own;
};

struct famfs_watch {
	struct famfs *fs;
	struct famfs_watch *next;
	ARRAY(struct queued) events;
	byte_array names;
	size_t marked;
	extent_array extents;
	uint64_t queued_since, drained_since; /* positions that the user may still be at */
	int fd;
	bool pins, directories_only, wants_writers, wants_devices, has_foreign, signalled,
		overflowed;
};

static int enqueue(struct famfs_watch *watch, const struct catalog_event *event)
{
	const bool has_last = watch->events.count > watch->marked;
	struct queued *last = has_last ? &watch->events.at[watch->events.count - 1] : NULL;
	struct queued item = { event->node->id, event->dir,  event->offset, event->length,
			       event->kind,	event->what, event->own };

	if (event->kind == FAMFS_CHANGED && has_last && last->kind == FAMFS_CHANGED &&
	    last->id == item.id && last->own == item.own) {
		last->what |= item.what;
		return 0;
	}
	if (event->dir) {
		item.offset = watch->names.count;
		item.length = event->entry->name_length + 1U;
		if (array_reserve(&watch->names, item.length))
			return -ENOMEM;
		memcpy(watch->names.at + item.offset, node_name(event->entry), item.length);
		watch->names.count += item.length;
	}
	return array_push(&watch->events, item);
}

void watches_add(struct famfs *fs, const struct catalog_event *event)
{
	for (struct famfs_watch *watch = fs->watches; watch; watch = watch->next) {
		if (watch->directories_only && !S_ISDIR(event->node->mode))
			continue;
		if ((event->what & OF_WRITERS && !watch->wants_writers) ||
		    (event->what & FAMFS_OF_DEVICES && !watch->wants_devices))
			continue;
		if (watch->pins || event->what & FAMFS_OF_DEVICES)
			watch->queued_since = min_u64(watch->queued_since, fs->whole_at);
		watch->has_foreign |= !event->own;
		watch->overflowed |= enqueue(watch, event) != 0;
	}
}

int famfs_announce(struct famfs_file *file, uint64_t offset, uint64_t length)
{
	struct famfs *fs = file->node->fs;
	struct node *node;
	int err = fs_enter(fs);

	if (err)
		return err;
	err = fs_find(fs, file->node->id, &node);
	if (!err)
		watches_add(fs, &(struct catalog_event){ .kind = FAMFS_FILLED,
							 .node = node,
							 .offset = offset,
							 .length = length,
							 .own = true });
	fs_leave(fs);
	return err;
}

void watches_mark(struct famfs *fs)
{
	for (struct famfs_watch *watch = fs->watches; watch; watch = watch->next)
		watch->marked = watch->events.count;
}

void watches_undo(struct famfs *fs)
{
	for (struct famfs_watch *watch = fs->watches; watch; watch = watch->next)
		watch->events.count = watch->marked;
}

void watches_disown(struct famfs *fs, famfs_id first_new)
{
	for (struct famfs_watch *watch = fs->watches; watch; watch = watch->next) {
		size_t kept = watch->marked;

		for (size_t i = kept; i < watch->events.count; i++) {
			watch->events.at[i].own = false;
			if (watch->events.at[i].id < first_new)
				watch->events.at[kept++] = watch->events.at[i];
		}
		watch->has_foreign |= kept > watch->marked;
		watch->events.count = kept;
	}
}

void watches_wake(struct famfs *fs, bool for_own)
{
	for (struct famfs_watch *watch = fs->watches; watch; watch = watch->next)
		if (!watch->signalled &&
		    (watch->has_foreign || fs->failed ||
		     (for_own && watch->pins && watch->queued_since != NO_GATE))) {
			watch->signalled = true;
			eventfd_write(watch->fd, 1);
		}
}

bool watches_pin(const struct famfs *fs)
{
	const struct famfs_watch *watch = fs->watches;

	while (watch && !watch->pins)
		watch = watch->next;
	return watch;
}

uint64_t watches_gate(const struct famfs *fs)
{
	uint64_t gate = NO_GATE;

	for (const struct famfs_watch *watch = fs->watches; watch; watch = watch->next)
		gate = min_u64(gate, min_u64(watch->queued_since, watch->drained_since));
	return gate;
}

int famfs_watch_open(struct famfs *fs, uint32_t flags, struct famfs_watch **result)
{
	struct famfs_watch *watch;
	const bool pins = flags & (FAMFS_WATCH_PIN | FAMFS_WATCH_PIN_OPEN);
	int err = pins ? fs_check_joined(fs) : 0;

	if (flags & ~(pins ? FAMFS_WATCH_PIN | FAMFS_WATCH_PIN_OPEN | FAMFS_WATCH_WRITERS
			   : FAMFS_WATCH_DIRECTORIES | FAMFS_WATCH_DEVICES))
		return refuse(EINVAL);
	if (!err && flags & FAMFS_WATCH_PIN && !(err = fs_enter(fs))) {
		fs_pin_all(fs);
		fs_leave(fs);
	}
	err = err ?: fs_enter_current(fs);
	if (err)
		return err;
	watch = malloc(sizeof(*watch));
	if (watch)
		*watch =
			(struct famfs_watch){ .fs = fs,
					      .next = fs->watches,
					      .queued_since = NO_GATE,
					      .drained_since = NO_GATE,
					      .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
					      .pins = pins,
					      .wants_devices = pins || flags & FAMFS_WATCH_DEVICES,
					      .wants_writers = flags & FAMFS_WATCH_WRITERS,
					      .directories_only = flags & FAMFS_WATCH_DIRECTORIES };
	if (watch && watch->fd >= 0) {
		*result = fs->watches = watch;
	} else {
		err = watch ? fail_system("can't make an eventfd") : refuse(ENOMEM);
		free(watch);
	}
	fs_leave(fs);
	return err;
}

void famfs_watch_close(struct famfs_watch *watch)
{
	struct famfs_watch **at;

	if (!watch || pool_is_inherited(watch->fs->volume.pool))
		return;
	pthread_mutex_lock(&watch->fs->mutex);
	for (at = &watch->fs->watches; *at != watch;)
		at = &(*at)->next;
	*at = watch->next;
	fs_leave(watch->fs);
	close(watch->fd);
	array_free(&watch->events);
	array_free(&watch->names);
	array_free(&watch->extents);
	free(watch);
}

int famfs_watch_fd(const struct famfs_watch *watch)
{
	return watch->fd;
}

static int deliver(struct famfs_watch *watch, struct famfs_event *event, const struct node *node,
		   famfs_event_fn *callback, void *context)
{
	struct famfs *fs = watch->fs;
	const struct node *dir = event->dir ? catalog_find(fs->catalog, event->dir) : NULL;
	const struct open_node *n = node && !node_is_named(node) ? opened_find(fs, node->id) : NULL;
	struct famfs_stat dir_stat;
	struct famfs_node now;

	/* A removed file that we don't hold may have been seen too late to be pinned. */
	if (node && !(node->flags & (IS_PIECE | IS_ALIAS)) &&
	    (node_is_named(node) || (n && n->users))) {
		if (fs_extents(fs, node, &watch->extents))
			return -ENOMEM;
		now = (struct famfs_node){
			.name = node_name(node),
			.target = S_ISLNK(node->mode) ? node->extra->text : NULL,
			.extents = watch->extents.at,
			.extent_count = watch->extents.count,
			.present = node_is_partial(node) ? node->extra->present : NULL,
			.xattrs = node_rare(node, xattrs),
			.xattrs_length = node_rare(node, xattrs_length),
		};
		fs_stat(fs, node, &now.st);
		event->node = &now;
	}
	if (dir) {
		fs_stat(fs, dir, &dir_stat);
		event->dir_stat = &dir_stat;
		event->has_name = node && S_ISDIR(dir->mode) &&
				  node_behind(catalog_lookup(fs->catalog, dir, event->name,
							     strlen(event->name))) == node;
	}
	return callback(context, event);
}

static void empty(struct famfs_watch *watch)
{
	eventfd_t count;

	watch->drained_since = min_u64(watch->drained_since, watch->queued_since);
	watch->queued_since = NO_GATE;
	watch->events.count = watch->names.count = watch->marked = 0;
	if (watch->signalled)
		eventfd_read(watch->fd, &count);
	watch->signalled = watch->has_foreign = watch->overflowed = false;
}

int famfs_watch_drain(struct famfs_watch *watch, famfs_event_fn *callback, void *context)
{
	struct famfs *fs = watch->fs;
	int err = fs_enter(fs);

	if (err)
		return err;
	if (watch->overflowed)
		err = fail(ENOMEM, "events were lost for lack of memory; use famfs_watch_all()");
	for (size_t i = 0; i < watch->events.count && !err; i++) {
		const struct queued *item = &watch->events.at[i];
		struct famfs_event event = {
			.kind = item->kind,
			.own = item->own,
			.what = item->what,
			.id = item->id,
			.dir = item->dir,
			.name = item->dir ? (const char *)watch->names.at + item->offset : NULL,
			.offset = item->dir ? 0 : item->offset,
			.length = item->dir ? 0 : item->length,
		};

		err = deliver(watch, &event, catalog_find(fs->catalog, item->id), callback,
			      context);
	}
	if (!err)
		empty(watch);
	fs_leave(fs);
	return err;
}

int famfs_watch_all(struct famfs_watch *watch, famfs_event_fn *callback, void *context)
{
	struct famfs *fs = watch->fs;
	int err = fs_enter_current(fs);

	if (err)
		return err;
	for (const struct node *node = fs->catalog->root; node && !err;
	     node = node_walk(fs->catalog->root, node)) {
		struct famfs_event event = { .kind = node->parent ? FAMFS_LINKED : FAMFS_CHANGED,
					     .id = node_behind(node)->id,
					     .dir = node->parent ? node->parent->id : 0,
					     .name = node->parent ? node_name(node) : NULL };

		if (!watch->directories_only || S_ISDIR(node->mode))
			err = deliver(watch, &event, node_behind(node), callback, context);
	}
	if (!err)
		empty(watch);
	fs_leave(fs);
	return err;
}

void famfs_watch_done(struct famfs_watch *watch)
{
	struct famfs *fs = watch->fs;

	if (fs_enter(fs))
		return;
	watch->drained_since = NO_GATE;
	/* Holds that this calls for are left to the next poll or commit, so that it never waits. */
	fs_settle(fs);
	fs_leave(fs);
}
