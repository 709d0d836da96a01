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
		/* If all must fit, a sum past the limit stays past it, and evicts nothing. */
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

static uint64_t shortfall(const struct need *need)
{
	return need->least && need->least != NAMES_ONLY ? excess(need->quota, need->least) : 0;
}

/* With `weight`, only adds up what could go. */
static int evict_under(struct txn *txn, const struct need *need, const struct node *top,
		       bool plain_too, uint64_t *weight)
{
	const struct eviction eviction = { top, plain_too, excess(need->quota, need->bytes),
					   shortfall(need) };

	if (!eviction.bytes || (weight && *weight >= eviction.least))
		return 0;
	return weight ? victims_weigh(txn, &eviction, weight) : victims_evict(txn, &eviction);
}

static int evict_for(struct txn *txn, const struct need *need, uint64_t *weight)
{
	int err = 0;

	if ((!need->evicting || need->evicting != need->quota) && txn->fs->catalog->cached_bytes)
		err = evict_under(txn, need, need->quota->dir, false, weight);
	if (!err && need->evicting)
		err = evict_under(txn, need, need->evicting->dir, true, weight);
	/* A dead process's drafts may be in the way. */
	if (!err && txn->fs->catalog->claims &&
	    excess(need->quota, need->least) > (weight ? *weight : 0))
		err = reclaim(txn);
	return err;
}

/* Trees beside need->evicting make room for the need too, as they keep to their own limits. */
static int weigh_neighbours(struct txn *txn, const struct need *need, uint64_t *weight)
{
	const struct famfs *fs = txn->fs;
	int err = 0;

	for (const struct need *other = fs->needs.at; other < need && !err; other++)
		if (other->evicting == other->quota && !other->is_hopeless &&
		    excess(other->quota, other->bytes) &&
		    quota_includes(fs->catalog, need->quota, other->quota) &&
		    !quota_includes(fs->catalog, need->evicting, other->quota))
			err = evict_under(txn, need, other->quota->dir, true, weight);
	return err;
}

/* Whether another quota will refuse all that this need is for. */
static bool is_in_vain(const struct txn *txn, const struct need *need)
{
	const struct famfs *fs = txn->fs;

	for (size_t i = 0; i < fs->needs.count; i++) {
		const struct need *other = &fs->needs.at[i];

		if (other->is_hopeless &&
		    (!txn->any_space_helps ||
		     (other->bytes >= need->bytes &&
		      (quota_includes(fs->catalog, other->quota, need->quota) ||
		       quota_includes(fs->catalog, need->quota, other->quota)))))
			return true;
	}
	return false;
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
	/* Nothing goes for one quota until it is known that the others can be kept to. */
	for (size_t i = 0; i < fs->needs.count && fs->needs.count > 1 && !err; i++) {
		struct need *need = &fs->needs.at[i];
		uint64_t weight = 0;

		if (shortfall(need))
			err = weigh_neighbours(txn, need, &weight) ?: evict_for(txn, need, &weight);
		need->is_hopeless = shortfall(need) > weight;
	}
	for (size_t i = 0; i < fs->needs.count && !err; i++) {
		const struct need *need = &fs->needs.at[i];

		if (need->least == NAMES_ONLY || is_in_vain(txn, need))
			continue;
		err = evict_for(txn, need, NULL);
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
		if (fs->needs.at[i].evicting == fs->needs.at[i].quota &&
		    !is_in_vain(txn, &fs->needs.at[i]))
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
