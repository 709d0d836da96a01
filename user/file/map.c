/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Mapping files. */
#include "file/file.h"

struct mapping {
	struct link link;
	struct open_node *node;
	struct mapping *next, **back; /* of the node, under its `change` */
	struct pool_view view;
	struct spans spans;
	bool writable;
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
}

/* With `change`. The pin comes first, so that the extents that we copy stay ours. */
static int map_pinned(struct mapping *m, uint64_t *length)
{
	struct open_node *n = m->node;
	extent_array extents = { 0 };
	int err;

	pthread_rwlock_rdlock(&n->io);
	*length = LOAD(n->size);
	err = n->partial ? -EAGAIN : data_use(n, 0, *length, m->writable);
	for_each_span(span, &n->spans, 0, round_up(*length, PAGE))
		err = err ?: extents_add(&extents, span.offset, span.length);
	if (!err && *length && m->writable)
		STORE(n->writable_maps, n->writable_maps + 1);
	pthread_rwlock_unlock(&n->io);
	if (!err && *length) {
		err = spans_set(&m->spans, extents.at, extents.count, UINT64_MAX);
		err = err
			      ?: pool_map(n->fs->volume.pool, &m->spans, m->spans.length,
					  m->writable, &m->view);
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
	err = data_zero_draft(n) ?: map_pinned(m, length);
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

int famfs_map(struct famfs_file *file, void **address, uint64_t *length)
{
	struct open_node *n = file->node;
	struct mapping *m;
	int err = n->type == S_IFDIR ? refuse(EISDIR) : fs_check_joined(n->fs);

	if (!err && file->writable)
		err = file_become_writer(file);
	if (err)
		return err;
	m = malloc(sizeof(*m));
	if (!m)
		return refuse(ENOMEM);
	*m = (struct mapping){ .node = n, .writable = file->writable };
	while ((err = try_map(m, length)) == -EAGAIN && !(err = famfs_cache_fill(file, NULL)))
		;
	*address = err ? NULL : m->view.address;
	if (err || !*length) {
		spans_free(&m->spans);
		free(m);
	}
	return err;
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
			if (old.offset - old.start != span.offset - span.start)
				return true;
	return false;
}

/* With `io` shared. Past the file's present end, the mapping keeps the space that it had. */
static int follow_file(struct mapping *m)
{
	struct open_node *n = m->node;
	struct pool *pool = n->fs->volume.pool;
	const uint64_t length = min_u64(m->spans.length, round_up(LOAD(n->size), PAGE));
	struct spans spans = { 0 };
	extent_array extents = { 0 };
	int err = data_use(n, 0, length, m->writable);

	/* A cached file's bytes never change, wherever they lie. */
	if (err || n->cached || !has_moved(m, length))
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

int mappings_refresh(struct open_node *n)
{
	int err = 0;

	pthread_mutex_lock(&n->change);
	pthread_rwlock_rdlock(&n->io);
	for (struct mapping *m = n->mappings; m && !err; m = m->next)
		err = follow_file(m);
	pthread_rwlock_unlock(&n->io);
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
	STORE(n->dirty, true);
	STORE(n->writable_maps, n->writable_maps - 1);
	err = file_end_writer(n);
	pthread_mutex_unlock(&n->change);
	return err;
}

int famfs_unmap(struct famfs *fs, void *address)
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
	pool_unmap(&m->view);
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
