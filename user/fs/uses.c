/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The table of uses: when files were last opened, on any host. It is only a hint, so it has no
 * lock, no checksum and no first value. A host that writes a line may undo another's entry, and a
 * line forgets its oldest. A file with no entry counts as used when it got its space.
 */
#include "fs/fs.h"

#define WAYS (LINE / sizeof(struct media_use))
/* An entry for each 16 KiB. */
#define POOL_SHARE 1024
#define TABLE_MAX (32 * MIB)

static uint64_t get48(const uint8_t bytes[6])
{
	uint64_t value = 0;

	memcpy(&value, bytes, 6);
	return value;
}

/* 0 if there is no table. */
static uint64_t line_of(const struct catalog *catalog, famfs_id id)
{
	const struct famfs_extent *extent = node_extents(catalog->uses);
	uint64_t at;

	if (!node_length(catalog->uses))
		return 0;
	at = mix64(id) % (node_length(catalog->uses) / LINE) * LINE;
	for (; at >= extent->length; extent++)
		at -= extent->length;
	return extent->offset + at;
}

int use_compare(struct use a, struct use b)
{
	if (a.position != b.position)
		return a.position > b.position ? 1 : -1;
	return (a.time > b.time) - (a.time < b.time);
}

/* What the space held before may claim any position. Another host is never this far ahead. */
static struct use use_in(const struct famfs *fs, const struct media_use *entry)
{
	const uint64_t position = get48(entry->position);

	return position > fs->log.position + MIB ? (struct use){ 0 }
						 : (struct use){ position, entry->time };
}

void uses_invalidate(struct famfs *fs, famfs_id id)
{
	const uint64_t at = line_of(fs->catalog, id);

	if (at)
		pool_invalidate(fs->volume.pool, at, LINE);
}

struct use uses_get(struct famfs *fs, const struct node *node)
{
	const uint64_t at = line_of(fs->catalog, node->id);
	struct media_use line[WAYS];

	if (at && !pool_read(fs->volume.pool, at, line, LINE))
		for (size_t i = 0; i < WAYS; i++)
			if (get48(line[i].id) == node->id &&
			    use_in(fs, &line[i]).position > node->born)
				return use_in(fs, &line[i]);
	return (struct use){ node->born, 0 };
}

static bool is_evictable(const struct catalog *catalog, const struct node *node)
{
	const struct quota *quota = node_quota(catalog, node);

	while (quota && !quota_evicts(quota))
		quota = quota_around(catalog, quota);
	return S_ISREG(node->mode) && node_is_named(node) && (quota || node->flags & IS_CACHED);
}

void uses_note(struct famfs *fs, const struct node *node)
{
	const uint64_t at = line_of(fs->catalog, node->id);
	struct pool *pool = fs->volume.pool;
	struct media_use line[WAYS], *entry = line;

	if (!at || !fs_has_joined(fs) || fs->failed || fs->broken ||
	    !is_evictable(fs->catalog, node))
		return;
	pool_refresh(pool, at, LINE);
	if (pool_read(pool, at, line, LINE))
		return;
	for (size_t i = 1; i < WAYS && get48(entry->id) != node->id; i++)
		if (get48(line[i].id) == node->id ||
		    use_compare(use_in(fs, &line[i]), use_in(fs, entry)) < 0)
			entry = &line[i];
	memcpy(entry->id, &node->id, sizeof(entry->id));
	memcpy(entry->position, &fs->log.position, sizeof(entry->position));
	entry->time = (uint32_t)(machine_time() / MILLISECOND);
	pool_stream(pool, at, line, LINE);
	/* Before our window can move on, and the table with it (guarantee 4). */
	pool_fence(pool);
}

int uses_make_table(struct txn *txn)
{
	struct catalog *catalog = txn->fs->catalog;
	const uint64_t length = node_length(catalog->uses);
	const uint64_t ideal =
		min_u64(round_up(catalog_size(catalog) / POOL_SHARE, PAGE), TABLE_MAX);
	const uint64_t spare = catalog->space.free - min_u64(catalog->space.free, txn->space);
	extent_array plan = { 0 };
	int err;

	/* A longer table has its entries in other places, so it is worth only a doubling. */
	if (2 * length > ideal || ideal - length > spare / 2)
		return 0;
	err = space_plan(
		&catalog->space,
		&(struct request_for_space){ .length = ideal - length, .file_offset = length },
		&plan);
	/* Each use goes through the list. */
	plan.count = min_u64(plan.count, 16);
	err = err ?: txn_start(txn, LINE + plan.count * sizeof(struct media_extent));
	if (!err && !metadata_admit(txn, LINE + plan.count * sizeof(struct media_extent), false))
		err = txn_commit(txn, records_of_extents(USES_ID, length, plan.at, plan.count,
							 txn_put, txn));
	array_free(&plan);
	return err;
}
