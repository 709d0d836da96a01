/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Not invalidating what is fresh. A version says in which chunks it differs, and a handle remembers
 * which chunks of a closed file it had made fresh. Both are masks, as chunk_mask() makes them.
 */
#include "file/file.h"

/* A later file takes an earlier one's place. */
#define REMEMBERED (CHUNK / LINE)

struct remembered {
	famfs_id id;
	uint64_t space; /* a hash of where it lies */
	uint64_t fresh;
	uint32_t seen;
};

static struct remembered *entry_of(const struct famfs *fs, famfs_id id)
{
	struct remembered *entry = fs->remembered ? &fs->remembered[mix64(id) % REMEMBERED] : NULL;

	return entry && entry->id == id ? entry : NULL;
}

static uint64_t hash_space(const struct open_node *n)
{
	uint64_t hash = 0;

	for_each_span(span, &n->spans, 0, UINT64_MAX)
		hash = mix64(mix64(hash + span.offset) + span.length);
	return hash;
}

static uint64_t chunks_in_use(const struct open_node *n)
{
	return min_u64(chunks_for(LOAD(n->size)), n->chunks.count);
}

void freshness_observe(struct famfs *fs, struct open_node *n, const struct catalog_event *event)
{
	struct remembered *entry = entry_of(fs, event->node->id);

	if (entry && entry->seen == event->seen_before) {
		entry->seen = event->node->seen;
		entry->fresh &= ~event->chunks;
	}
	if (n && n->told == event->seen_before) {
		n->told = event->node->seen;
		n->expired |= event->chunks;
	}
}

void freshness_expire(struct open_node *n, const struct node *node)
{
	const uint64_t expired = n->told == node->seen ? n->expired : ALL_CHUNKS;

	for (uint64_t i = 0; i < n->chunks.count; i++)
		if (expired >> i % 64 & 1)
			famfs_chunks_expire_range(&n->chunks, i * CHUNK, CHUNK);
	n->told = node->seen;
	n->expired = 0;
}

void freshness_remember(const struct open_node *n)
{
	struct famfs *fs = n->fs;
	const uint64_t count = n->error || n->partial || n->filled_to ? 0 : chunks_in_use(n);
	struct remembered *entry = entry_of(fs, n->id);
	uint64_t fresh = count ? chunk_mask(0, count * CHUNK) & ~n->expired : 0;

	for (uint64_t i = 0; i < count && fresh; i++)
		if (!(famfs_chunk_get(&n->chunks, i) & FAMFS_CHUNK_FRESH))
			fresh &= ~(UINT64_C(1) << i % 64);
	if (entry)
		entry->id = 0;
	if (fresh && (fs->remembered || (fs->remembered = calloc(REMEMBERED, sizeof(*entry)))))
		fs->remembered[mix64(n->id) % REMEMBERED] =
			(struct remembered){ n->id, hash_space(n), fresh, n->told };
}

void freshness_recall(struct open_node *n)
{
	const struct remembered *entry = entry_of(n->fs, n->id);

	if (!entry || entry->seen != n->seen || n->partial || entry->space != hash_space(n))
		return;
	for (uint64_t i = 0; i < chunks_in_use(n); i++)
		if (entry->fresh >> i % 64 & 1)
			famfs_chunk_set(&n->chunks, i, FAMFS_CHUNK_FRESH);
}
