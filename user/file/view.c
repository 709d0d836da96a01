/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What a handle keeps from one view to the next: a mapping of each device.
 *
 * The mapping is not the one that the library itself uses. A stray store through a view must fault,
 * and a view must last in the child of a fork(), where it keeps the seat as any pool_map() does.
 */
#include "file/view.h"

#define CHUNKS_PER_JOB 4

/* Onto a device, as large as it was then. */
struct window {
	struct window *next;
	uint32_t number;
	const struct pool_facts *device; /* another once it grows, or has left */
	struct pool_view all;		 /* with no address if it can't be had */
	uint64_t start;			 /* in the pool */
	uint64_t borrowers;
};

struct views {
	struct views *next;
	struct window *windows; /* under the list's lock */
	bool is_listed;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct views *list; /* of those that have had a mapping */

static void lock_list(void)
{
	pthread_mutex_lock(&list_lock);
}

static void unlock_list(void)
{
	pthread_mutex_unlock(&list_lock);
}

/* A child that has no view must not keep its parent's locks after the parent's death. */
static void after_fork_in_child(void)
{
	for (; list; list = list->next)
		for (const struct window *window = list->windows; window; window = window->next)
			if (!window->borrowers && window->all.address)
				pool_unmap(&window->all);
	unlock_list();
}

static void watch_forks(void)
{
	pthread_atfork(lock_list, unlock_list, after_fork_in_child);
}

static int begin(struct famfs *fs)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (LOAD(fs->views))
		return 0;
	pthread_once(&once, watch_forks);
	lock_list();
	if (!fs->views)
		STORE(fs->views, calloc(1, sizeof(struct views)));
	unlock_list();
	return LOAD(fs->views) ? 0 : refuse(ENOMEM);
}

/* With the list's lock. The mapping can fail, as the largest pool fits an address space only once.
 */
static struct window *open_window(struct famfs *fs, uint32_t number,
				  const struct pool_facts *device)
{
	const uint64_t start = round_up(fs->volume.super.data_start, device->alignment);
	const uint64_t end = round_down(device->size, device->alignment);
	struct span span = { .offset = device_start(number) + start, .length = end - start };
	const struct spans spans = { { &span, 1, 1 }, span.length };
	struct window *window = malloc(sizeof(*window));
	struct views *views = fs->views;

	if (!window)
		return NULL;
	*window = (struct window){ views->windows, number, device, .start = span.offset };
	if (start >= end || pool_map(fs->volume.pool, &spans, span.length, false, &window->all))
		window->all = (struct pool_view){ 0 };
	if (window->all.address && !views->is_listed) {
		views->is_listed = true;
		views->next = list;
		list = views;
	}
	return views->windows = window;
}

static void close_window(struct window **at)
{
	struct window *window = *at;

	*at = window->next;
	if (window->all.address)
		pool_unmap(&window->all);
	free(window);
}

void views_follow_devices(struct famfs *fs)
{
	if (!LOAD(fs->views))
		return;
	lock_list();
	for (struct window **at = &fs->views->windows; *at;)
		if (LOAD((*at)->borrowers) ||
		    (fs->catalog->states[(*at)->number] &&
		     (*at)->device == pool_device(fs->volume.pool, (*at)->number)))
			at = &(*at)->next;
		else
			close_window(at);
	unlock_list();
}

void views_end(struct famfs *fs)
{
	struct views **at = &list;

	if (!fs->views)
		return;
	lock_list();
	while (fs->views->is_listed && *at != fs->views)
		at = &(*at)->next;
	if (fs->views->is_listed)
		*at = fs->views->next;
	while (fs->views->windows)
		close_window(&fs->views->windows);
	unlock_list();
	free(fs->views);
	fs->views = NULL;
}

void *views_borrow(struct famfs *fs, struct span span, struct window **lender)
{
	const uint32_t number = FAMFS_DEVICE_OF(span.offset);
	const struct pool_facts *device = pool_device(fs->volume.pool, number);
	struct window *window;
	void *address = NULL;

	if (!device || !span.offset)
		return NULL;
	lock_list();
	for (window = fs->views->windows; window && window->device != device;)
		window = window->next;
	window = window ?: open_window(fs, number, device);
	if (window && span.offset >= window->start &&
	    span.offset + span.length <= window->start + window->all.length) {
		__atomic_fetch_add(&window->borrowers, 1, __ATOMIC_SEQ_CST);
		address = (uint8_t *)window->all.address + (span.offset - window->start);
		*lender = window;
	}
	unlock_list();
	return address;
}

void views_give_back(struct window *lender)
{
	__atomic_fetch_sub(&lender->borrowers, 1, __ATOMIC_SEQ_CST);
}

static bool is_fresh(const struct open_node *n, uint64_t offset, uint64_t end)
{
	return offset >= end || famfs_chunks_ready(&n->chunks, offset, end - offset, false);
}

static int done_already(void *file, __u64 offset, __u64 length)
{
	(void)file;
	(void)offset;
	(void)length;
	return 0;
}

/* With `io` shared, which keeps them from being expired since they were invalidated. */
static void mark_fresh(struct open_node *n, uint64_t offset, uint64_t end)
{
	pthread_mutex_lock(&n->use);
	famfs_chunks_use(&n->chunks, offset, end - offset, false, done_already, NULL);
	pthread_mutex_unlock(&n->use);
}

struct stale_range {
	struct open_node *node;
	uint64_t start, end; /* in whole chunks */
};

/* Not by data_use(), which lets one thread at a time invalidate. */
static int invalidate_job(void *context, uint64_t job)
{
	const struct stale_range *range = context;
	struct open_node *n = range->node;
	const uint64_t start = range->start + job * CHUNKS_PER_JOB * CHUNK;
	uint64_t end = min_u64(range->end, start + CHUNKS_PER_JOB * CHUNK);

	pthread_rwlock_rdlock(&n->io);
	end = min_u64(end, n->spans.length);
	for (uint64_t at = start; at < end && !n->error; at += CHUNK)
		if (!is_fresh(n, at, at + 1) && !data_invalidate(n, at, CHUNK))
			mark_fresh(n, at, at + 1);
	pthread_rwlock_unlock(&n->io);
	return 0;
}

int views_prepare(struct open_node *n, uint64_t offset, uint64_t length,
		  const struct famfs_fill_options *options)
{
	const int err = begin(n->fs);
	struct stale_range range = { n, round_down(offset, CHUNK), 0 };
	uint64_t size, end;

	if (err || n->fs->volume.super.coherent)
		return err;
	pthread_rwlock_rdlock(&n->io);
	size = n->error || n->partial ? 0 : LOAD(n->size);
	end = offset < size ? offset + min_u64(length, size - offset) : 0;
	if (!is_fresh(n, offset, end))
		range.end = round_up(end, CHUNK);
	pthread_rwlock_unlock(&n->io);
	if (!range.end)
		return 0;
	return run_jobs_for(options, options ? options->threads : 0,
			    (chunks_for(range.end - range.start) + CHUNKS_PER_JOB - 1) /
				    CHUNKS_PER_JOB,
			    invalidate_job, &range);
}
