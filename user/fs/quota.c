/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Keeping to quotas: room is made before a transaction, and each change is checked in it. */
#include "fs/fs.h"

#define for_each_quota(quota, catalog, charge)                                                     \
	for (const struct quota *quota = (charge).place ? node_quota(catalog, (charge).place)      \
							: NULL;                                    \
	     (quota) && !quota_includes(catalog, quota, (charge).from);                            \
	     (quota) = quota_around(catalog, quota))

#define NAMES_ONLY UINT64_MAX /* as a need's `least` */

/* No eviction would help. A cached file can make room for its own next part. */
static bool is_too_large(const struct quota *quota, struct charge charge, uint64_t least)
{
	return least + (charge.place->flags & IS_CACHED ? 0 : node_space(charge.place)) >
	       quota_limit(quota);
}

static struct need *find_need(struct famfs *fs, const struct quota *quota)
{
	struct need fresh = { .quota = quota, .least = NAMES_ONLY };

	for (size_t i = 0; i < fs->needs.count; i++)
		if (fs->needs.at[i].quota == quota)
			return &fs->needs.at[i];
	while ((quota = quota_around(fs->catalog, quota)))
		fresh.depth++;
	return array_push(&fs->needs, fresh) ? NULL : &fs->needs.at[fs->needs.count - 1];
}

/* With no memory it evicts nothing, and the change is refused. */
bool quota_expect(struct txn *txn, struct charge charge, uint64_t least)
{
	struct famfs *fs = txn->fs;
	const struct quota *evicting = NULL;

	least = txn->any_space_helps ? min_u64(least, charge.bytes) : charge.bytes;
	for_each_quota(quota, fs->catalog, charge)
		if (least && is_too_large(quota, charge, least))
			return false;
	for_each_quota(quota, fs->catalog, charge) {
		struct need *need = find_need(fs, quota);

		evicting = quota_evicts(quota) ? quota : evicting;
		if (!need)
			break;
		need->evicting = need->evicting ?: evicting;
		/* If all must fit, a sum past the limit stays past it, so that nothing is evicted.
		 */
		need->bytes = min_u64(need->bytes + charge.bytes,
				      quota_limit(quota) + !txn->any_space_helps);
		need->least = txn->any_space_helps ? min_u64(need->least, least) : need->bytes;
	}
	return true;
}

void quota_expect_name(struct txn *txn, const struct node *dir)
{
	const struct charge charge = { .place = dir };

	for_each_quota(quota, txn->fs->catalog, charge) {
		struct need *need = quota_evicts(quota) ? find_need(txn->fs, quota) : NULL;

		if (need)
			need->evicting = quota;
	}
}

static uint64_t excess(const struct quota *quota, uint64_t more)
{
	return quota->used + more - min_u64(quota->used + more, quota_limit(quota));
}

static int evict_for(struct txn *txn, const struct need *need, const struct node *top,
		     bool plain_too)
{
	const struct eviction eviction = { top, plain_too, excess(need->quota, need->bytes),
					   need->least ? excess(need->quota, need->least) : 0 };

	return eviction.bytes ? victims_evict(txn, &eviction) : 0;
}

static int innermost_first(const void *a, const void *b)
{
	return (int)((const struct need *)b)->depth - (int)((const struct need *)a)->depth;
}

int quota_make_room(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	int err = 0;

	if (fs->needs.count > 1)
		qsort(fs->needs.at, fs->needs.count, sizeof(struct need), innermost_first);
	for (size_t i = 0; i < fs->needs.count && !err; i++) {
		const struct need *need = &fs->needs.at[i];

		if (need->least == NAMES_ONLY)
			continue;
		if ((!need->evicting || need->evicting != need->quota) && fs->catalog->cached_bytes)
			err = evict_for(txn, need, need->quota->dir, false);
		if (!err && need->evicting)
			err = evict_for(txn, need, need->evicting->dir, true);
		/* A dead process's drafts may be in the way. */
		if (!err && fs->catalog->claims && excess(need->quota, need->least))
			err = reclaim(txn);
		txn->wants_uses |= need->evicting != NULL;
	}
	return err;
}

static int evict_for_pool(struct txn *txn, const struct node *top, bool plain_too, uint64_t wanted)
{
	const uint64_t bytes = wanted - min_u64(wanted, reclaim_in_sight(txn->fs));
	const struct eviction eviction = { top, plain_too, bytes,
					   txn->any_space_helps ? 0 : bytes };

	return bytes ? victims_evict(txn, &eviction) ?: reclaim(txn) : 0;
}

int pool_make_room(struct txn *txn, uint64_t wanted)
{
	struct famfs *fs = txn->fs;
	int err = fs->catalog->cached_bytes || txn->lazy_files != LAZY_NONE
			  ? evict_for_pool(txn, fs->catalog->root, false, wanted)
			  : 0;

	/* A tree gives way only to what is put in that tree. */
	for (size_t i = 0; i < fs->needs.count && !err; i++)
		if (fs->needs.at[i].evicting == fs->needs.at[i].quota)
			err = evict_for_pool(txn, fs->needs.at[i].quota->dir, true, wanted);
	return err;
}

int quota_admit(const struct txn *txn, struct charge charge)
{
	for_each_quota(quota, txn->catalog, charge) {
		char *path;

		if (charge.bytes <= quota_room(quota))
			continue;
		path = node_path(quota->dir);
		explain(EDQUOT, "Disk quota exceeded (%.300s may hold %" PRIu64 " bytes%s)",
			path ?: "the tree", quota_limit(quota),
			is_too_large(quota, charge, charge.bytes) ? ", and the file is larger"
			: quota_evicts(quota) ? ", and its files are in use or kept"
					      : "");
		free(path);
		return -EDQUOT;
	}
	return 0;
}

uint64_t txn_room(const struct txn *txn, const struct node *node)
{
	const struct charge charge = { .place = node };
	uint64_t room = txn->catalog->space.free;

	for_each_quota(quota, txn->catalog, charge)
		room = min_u64(room, round_down(quota_room(quota), PAGE));
	return room;
}
