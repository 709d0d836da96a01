/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the parts of the module's front end share. famfs_kernel.h describes the other side. */
#ifndef MOUNT_MODULE_H
#define MOUNT_MODULE_H

#include <famfs_kernel.h>
#include <pthread.h>
#include <sys/queue.h>

#include "mount/handlers.h"

/* A growing array of bytes. */
struct module_buffer {
	char *bytes;
	size_t length, room;
};

/* The order of a batch. With every move undone first, no order of links can make a loop. */
enum module_phase {
	PHASE_NODES,
	PHASE_UNLINKS,
	PHASE_LINKS,
	PHASE_EVENTS,
	PHASE_LAST_EVENTS, /* which end watches */
	PHASE_FORGETS,
	PHASE_COUNT
};

struct module_batch {
	struct module_buffer phases[PHASE_COUNT];
	struct module_buffer busy; /* the ids that got EBUSY */
	size_t deletion;	   /* where the last event is, if it was one; or else 0 */
	int error;		   /* the first, of building or sending */
};

/* The library's open files that stand for what the kernel does with one file. */
struct module_file {
	struct served served;
	/* Under served.lock: for all of this host's writers, and all of its locks. */
	struct famfs_file *writer, *locker;
	struct famfs_file *reader; /* for FAMFS_HOLD_OPEN */
	struct famfs_file *ranger; /* while ranges are locked */
	uint32_t locked;	   /* FAMFS_HOLD_SHARED or FAMFS_HOLD_EXCLUSIVE */
	bool unclaimed; /* opened by a create, and the kernel has not spoken of it since */
	bool is_held;	/* has a reference for those four */
	/* Under show_lock. Each has a reference. */
	struct famfs_file *pinned; /* as the kernel still reaches space that the tree has lost */
	bool is_draft;		   /* that the kernel is not to forget */
	/* Under fetched_lock. Open a little past its last fetch, with a reference. */
	struct famfs_file *fetched;
	int64_t fetched_at;
	TAILQ_ENTRY(module_file) by_fetch;
};

struct module {
	struct server *server;
	int channel;
	bool has_mount, has_note; /* the channel leads to a mount, and that has our options */
	bool in_use; /* the kernel can reach the pool, so the handle's pins must outlive us */

	/* Orders what the kernel is told. Never held while waiting for another host. */
	pthread_mutex_t show_lock;
	struct famfs_watch *watch;
	struct module_batch batch;
	struct moved *moved;
	int has_moved;	    /* an eventfd, as a worker may take the watch's events first */
	bool behind;	    /* the kernel has missed events, and needs the whole tree */
	bool has_announced; /* since the last drain */
	bool failed;

	pthread_mutex_t fetched_lock;
	TAILQ_HEAD(, module_file) fetched; /* the longest ago first */
	uint32_t fetched_count;

	pthread_mutex_t workers_lock;
	struct module_queue *queues;
	uint32_t worker_count;
	int workers_gone; /* an eventfd */
	bool shut;	  /* a worker was told that the mount is gone */
};

/* batch.c. Adding returns where the payload goes, or NULL with `error` set. */
void *batch_add(struct module_batch *batch, enum module_phase phase, uint32_t kind, famfs_id id,
		size_t length);
void batch_node(struct module_batch *batch, const struct famfs_node *node);
void batch_present(struct module_batch *batch, const struct famfs_node *node, uint64_t offset,
		   uint64_t length);
/* `kind` is FAMFS_SYNC_LINK, ALIAS or UNNAME. */
void batch_name(struct module_batch *batch, uint32_t kind, famfs_id id, famfs_id dir,
		const char *name);
void batch_xattrs(struct module_batch *batch, famfs_id id, const void *xattrs, size_t length);
/* For inotify. */
void batch_event(struct module_batch *batch, const struct famfs_event *event);
size_t batch_length(const struct module_batch *batch);
/* Empties the batch, adds to `busy`, and returns `error`, which stays until it is cleared. */
int batch_send(struct module_batch *batch, int channel);
void batch_free(struct module_batch *batch);

/* tree.c: keeps the kernel's tree equal to the catalog. */
int module_show(struct module *module);
/* Also sends one file as it is now. `room` gets the length of its extents. */
int module_show_file(struct module *module, famfs_id id, uint64_t *room);
/* Not from a worker, as it calls on the mount. */
void module_visit_moved(struct module *module);
int module_show_usage(struct module *module);
/* `name` is NULL for O_TMPFILE. */
int module_name_draft(struct module *module, famfs_id id, famfs_id dir, const char *name);
/* If `id` is a draft: it has been published, or is about to be dropped. */
void module_end_draft(struct module *module, famfs_id id);
/* Gets the next part of the list, which starts zeroed. */
int module_list_held(struct module *module, struct famfs_ioc_held *list);
int module_release(struct module *module, famfs_id id);
/* For good: the pool is no longer this host's to use. */
void module_fail(struct module *module);
void module_tree_free(struct module *module);

/* files.c: the open files behind the kernel's writers and locks. */
int module_created(struct module *module, struct famfs_file *file);
void module_undo_create(struct module *module, famfs_id id);
int module_hold(struct module *module, const struct famfs_request *request);
int module_grow(struct module *module, const struct famfs_request *request, uint64_t *room);
/* FAMFS_OP_FILL and FAMFS_OP_ALLOCATE. */
int module_allocate(struct module *module, const struct famfs_request *request);
/* `obstacle` is NULL, but for FAMFS_OP_TEST_RANGE. */
int module_range(struct module *module, const struct famfs_request *request,
		 struct famfs_obstacle *obstacle);
int module_truncate(struct module *module, famfs_id id, uint64_t size);
int module_adopt(struct module *module, const struct famfs_held *was);

/* fetch.c. A fetched file stays open until a later call closes it. */
int module_fetch(struct module *module, const struct famfs_request *request);
void module_close_fetched(struct module *module);

/* requests.c: turns the request in `serve` into its reply. */
void module_handle(struct module *module, struct famfs_ioc_serve *serve);

/* workers.c. Once all have ended, `workers_gone` is readable. */
int module_start_workers(struct module *module);
/* Before that, in a new server: those that the last had taken, and not answered. */
int module_adopt_requests(struct module *module);

#endif
