/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Mapping files. */
#include "file/view.h"

struct mapping {
	struct link link;
	struct open_node *node;
	struct mapping *next, **back; /* of the node, under its `change` */
	struct pool_view view;	      /* with no base, it lies in the lender's mapping */
	struct window *lender;
	struct spans spans;   /* from the page that has `from` */
	uint64_t from, limit; /* what was asked for */
	bool writable;
	bool is_view;
};

static void *address_of(const struct link *link)
{
	return container_of(link, struct mapping, link)->view.address;
}

static uint64_t hash_mapping(const struct link *link)
{
	return mix64((uintptr_t)address_of(link));
}

int mappings_init(struct famfs *fs)
{
	return table_init(&fs->mappings, hash_mapping);
}

void mappings_end(struct famfs *fs)
{
	for (struct link *at = table_next(&fs->mappings, NULL), *next; at; at = next) {
		next = table_next(&fs->mappings, at);
		famfs_unmap(fs, address_of(at));
	}
	views_end(fs);
}

/* With `io` shared: has it holes that it can't show? */
static bool has_holes(const struct mapping *m, uint64_t length)
{
	struct open_node *n = m->node;

	if (!n->sparse || !holes_find(n, 0, length, true).length)
		return false;
	STORE(n->maps_holes, n->maps_holes || !m->writable);
	return m->writable;
}

static int place(struct mapping *m, const extent_array *extents)
{
	struct famfs *fs = m->node->fs;
	int err = spans_set(&m->spans, extents->at, extents->count, UINT64_MAX);

	if (!err && m->is_view && m->spans.list.count == 1)
		m->view.address = views_borrow(fs, m->spans.list.at[0], &m->lender);
	if (!err && !m->view.address)
		err = pool_map(fs->volume.pool, &m->spans, m->spans.length, m->writable, &m->view);
	if (!err)
		m->view.address = (uint8_t *)m->view.address + m->from % PAGE;
	return err;
}

/* With `change`. The pin comes first, so that the extents that we copy stay ours. */
static int map_pinned(struct mapping *m, uint64_t *length)
{
	struct open_node *n = m->node;
	extent_array extents = { 0 };
	uint64_t size, from;
	int err;

	pthread_rwlock_rdlock(&n->io);
	size = LOAD(n->size);
	from = min_u64(m->from, size);
	*length = min_u64(m->limit, size - from);
	err = n->partial || has_holes(m, size) ? -EAGAIN : data_use(n, from, *length, m->writable);
	for_each_span(span, &n->spans, round_down(from, PAGE), round_up(from + *length, PAGE))
		err = err ?: extents_add(&extents, span.offset, span.length);
	if (!err && *length && m->writable)
		STORE(n->writable_maps, n->writable_maps + 1);
	pthread_rwlock_unlock(&n->io);
	if (!err && *length) {
		err = place(m, &extents);
		if (err && m->writable)
			STORE(n->writable_maps, n->writable_maps - 1);
	}
	array_free(&extents);
	return err;
}

static int try_map(struct mapping *m, uint64_t *length)
{
	struct open_node *n = m->node;
	struct famfs *fs = n->fs;
	int err;

	pthread_mutex_lock(&n->change);
	pthread_mutex_lock(&fs->mutex);
	opened_pin(n);
	fs_leave(fs);
	err = data_zero_draft(n) ?: m->writable ? holes_fill(n, 0, LOAD(n->size), FILL_EXACTLY) : 0;
	err = err ?: map_pinned(m, length);
	pthread_mutex_lock(&fs->mutex);
	if (err || !*length) {
		n->pins--;
		opened_review(n);
	} else {
		n->users++;
		n->writers += m->writable;
		m->next = n->mappings;
		m->back = &n->mappings;
		if (m->next)
			m->next->back = &m->next;
		n->mappings = m;
		table_insert(&fs->mappings, &m->link);
	}
	fs_leave(fs);
	pthread_mutex_unlock(&n->change);
	return err;
}

static int check_mappable(const struct open_node *n)
{
	return n->type == S_IFREG ? fs_check_joined(n->fs)
				  : refuse(n->type == S_IFDIR ? EISDIR : ENXIO);
}

static int map(struct famfs_file *file, struct mapping wanted,
	       const struct famfs_fill_options *options, void **address, uint64_t *length)
{
	struct mapping *m = malloc(sizeof(*m));
	int err;

	if (!m)
		return refuse(ENOMEM);
	*m = wanted;
	m->node = file->node;
	while ((err = try_map(m, length)) == -EAGAIN &&
	       !(file->node->cached && (err = famfs_cache_fill(file, options))))
		;
	*address = err ? NULL : m->view.address;
	if (err || !*length) {
		spans_free(&m->spans);
		free(m);
	}
	return err;
}

int famfs_map(struct famfs_file *file, void **address, uint64_t *length)
{
	const struct mapping wanted = { .limit = UINT64_MAX, .writable = file->writable };
	int err = check_mappable(file->node);

	if (!err && file->writable)
		err = file_become_writer(file);
	return err ?: map(file, wanted, NULL, address, length);
}

int64_t famfs_view(struct famfs_file *file, uint64_t offset, uint64_t length,
		   const struct famfs_fill_options *options, const void **address)
{
	const struct mapping wanted = { .from = offset, .limit = length, .is_view = true };
	void *found = NULL;
	int err = check_reserved(options) ?: check_mappable(file->node);

	err = err ?: views_prepare(file->node, offset, length, options);
	err = err ?: map(file, wanted, options, &found, &length);
	*address = found;
	return err ?: (int64_t)length;
}

/* By the mapping's own spans, of which the file may have lost some. */
static void write_spans_back(struct pool *pool, const struct spans *spans)
{
	for_each_span(span, spans, 0, UINT64_MAX)
		pool_write_back(pool, span.offset, span.length);
	pool_fence(pool);
}

static bool has_moved(const struct mapping *m, uint64_t length)
{
	for_each_span(span, &m->node->spans, 0, length)
		for_each_span(old, &m->spans, span.start, span.start + span.length)
			if (old.offset !=
			    (span.offset ? span.offset + (old.start - span.start) : 0))
				return true;
	return false;
}

/* With `io` shared. Past the file's present end, the mapping keeps the space that it had. */
static int follow_file(struct mapping *m)
{
	struct open_node *n = m->node;
	struct pool *pool = n->fs->volume.pool;
	const uint64_t length =
		min_u64(round_down(m->from, PAGE) + m->spans.length, round_up(LOAD(n->size), PAGE));
	struct spans spans = { 0 };
	extent_array extents = { 0 };
	int err = has_holes(m, length) ? -EAGAIN : data_use(n, 0, length, m->writable);

	/* A cached file's bytes never change, wherever they lie. */
	if (err || n->cached || m->is_view || !has_moved(m, length))
		return err;
	for_each_span(span, &n->spans, 0, length)
		err = err ?: extents_add(&extents, span.offset, span.length);
	for_each_span(span, &m->spans, length, UINT64_MAX)
		err = err ?: extents_add(&extents, span.offset, span.length);
	err = err ?: spans_set(&spans, extents.at, extents.count, UINT64_MAX);
	err = err ?: pool_remap(pool, &spans, m->writable, &m->view);
	if (!err && m->writable)
		write_spans_back(pool, &m->spans);
	spans_free(err ? &spans : &m->spans);
	if (!err)
		m->spans = spans;
	array_free(&extents);
	return err;
}

int mappings_follow(struct open_node *n)
{
	int err = 0;

	for (struct mapping *m = n->mappings; m && !err; m = m->next) {
		do {
			pthread_rwlock_rdlock(&n->io);
			err = follow_file(m);
			pthread_rwlock_unlock(&n->io);
		} while (err == -EAGAIN &&
			 !(err = holes_fill(n, 0, min_u64(m->spans.length, LOAD(n->size)),
					    FILL_EXACTLY)));
	}
	return err;
}

int mappings_refresh(struct open_node *n)
{
	int err;

	pthread_mutex_lock(&n->change);
	err = mappings_follow(n);
	pthread_mutex_unlock(&n->change);
	return err;
}

static int end_writable(struct mapping *m)
{
	struct open_node *n = m->node;
	int err;

	pthread_mutex_lock(&n->change);
	write_spans_back(n->fs->volume.pool, &m->spans);
	if (!LOAD(n->dirty))
		STORE(n->mtime, machine_time());
	__atomic_fetch_or(&n->changed, chunk_mask(m->from, m->from + m->spans.length),
			  __ATOMIC_RELAXED);
	STORE(n->dirty, true);
	STORE(n->writable_maps, n->writable_maps - 1);
	err = file_end_writer(n);
	pthread_mutex_unlock(&n->change);
	return err;
}

int famfs_unmap(struct famfs *fs, const void *address)
{
	struct mapping *m = NULL;
	int err;

	if (!address)
		return 0;
	if (pool_is_inherited(fs->volume.pool))
		return fs_check(fs);
	pthread_mutex_lock(&fs->mutex);
	for (struct link *at = table_chain(&fs->mappings, mix64((uintptr_t)address)); at && !m;
	     at = at->next)
		if (address_of(at) == address)
			m = container_of(at, struct mapping, link);
	if (m)
		table_remove(&fs->mappings, &m->link);
	fs_leave(fs);
	if (!m)
		return fail(EINVAL, "famfs_map() did not give that address");
	pthread_mutex_lock(&m->node->change);
	*m->back = m->next;
	if (m->next)
		m->next->back = m->back;
	pthread_mutex_unlock(&m->node->change);
	if (m->view.base)
		pool_unmap(&m->view);
	else
		views_give_back(m->lender);
	err = m->writable ? end_writable(m) : 0;
	pthread_mutex_lock(&fs->mutex);
	m->node->pins--;
	opened_put(m->node);
	fs_leave(fs);
	spans_free(&m->spans);
	free(m);
	if (!err)
		opened_publish(fs, NULL, BRIEF);
	return err;
}
