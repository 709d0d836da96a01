/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Setting and showing quotas, and keeping files from eviction. */
#include "fs/fs.h"

struct marking {
	famfs_id id;
	uint32_t mask, traits;
	const uint64_t *limit; /* NULL to leave it */
};

static int check_marking(const struct node *node, const struct marking *m)
{
	if (!node_is_named(node))
		return fail(ESTALE, "the file has been removed");
	if (m->limit && !S_ISDIR(node->mode))
		return fail(ENOTDIR,
			    "Not a directory (a quota is for a directory and all under it)");
	return S_ISDIR(node->mode) || S_ISREG(node->mode)
		       ? 0
		       : fail(EINVAL, "only files and directories are evicted");
}

static int mark(struct famfs *fs, const struct marking *m)
{
	struct txn txn = { .records = LINE, .wants_uses = m->traits & TRAIT_EVICTS };
	struct node *node;
	int err = txn_begin(fs, &txn);

	if (err)
		return err;
	err = fs_find(fs, m->id, &node) ?: check_marking(node, m);
	if (!err) {
		const uint64_t size = m->limit ? *m->limit : node_rare(node, reserve);
		const uint32_t traits = (node_rare(node, traits) & ~m->mask) | m->traits;

		if (size != node_rare(node, reserve) || traits != node_rare(node, traits))
			err = metadata_admit(&txn, sizeof(struct media_traits), true)
				      ?: txn_put_traits(&txn, m->id, size, traits);
	}
	err = txn_commit(&txn, err);
	txn_end(&txn);
	return err;
}

struct trimming {
	struct txn txn;
	famfs_id dir;
};

static void reckon_trimming(struct txn *txn)
{
	const struct catalog *catalog = txn->fs->catalog;
	const struct node *dir =
		catalog_find(catalog, container_of(txn, struct trimming, txn)->dir);
	const struct quota *quota = dir ? node_quota(catalog, dir) : NULL;

	/* Not for the quotas around it: one that is over its limit only stops growth. */
	if (quota)
		quota_expect(txn, (struct charge){ dir, quota_around(catalog, quota), 0 }, 0);
}

int famfs_set_quota(struct famfs *fs, famfs_id dir, uint64_t limit, uint32_t flags)
{
	struct trimming trimming = { { .reckon = reckon_trimming, .any_space_helps = true }, dir };
	const bool evicts = limit && flags & FAMFS_QUOTA_EVICT;
	int err = flags & ~FAMFS_QUOTA_EVICT ? refuse(EINVAL) : 0;

	if (limit > FAMFS_POOL_MAX)
		return fail(EINVAL, "a quota is at most 64 TiB");
	err = err
		      ?: txn_retry(
				 mark(fs, &(struct marking){ dir, TRAIT_EVICTS,
							     evicts ? TRAIT_EVICTS : 0, &limit }));
	if (!err && evicts && !(err = txn_begin(fs, &trimming.txn)))
		txn_end(&trimming.txn);
	return err;
}

int famfs_set_kept(struct famfs *fs, famfs_id id, int kept)
{
	return txn_retry(
		mark(fs, &(struct marking){ id, TRAIT_KEPT, kept ? TRAIT_KEPT : 0, NULL }));
}

static struct famfs_quota describe(const struct catalog *catalog, const struct quota *quota,
				   uint64_t pool_free)
{
	struct famfs_quota result = { .dir = quota->dir->id,
				      .limit = quota_limit(quota),
				      .used = quota->used,
				      .free = pool_free,
				      .flags = quota_evicts(quota) ? FAMFS_QUOTA_EVICT : 0 };

	for (; quota; quota = quota_around(catalog, quota))
		result.free = min_u64(result.free, quota_room(quota));
	return result;
}

int famfs_quota(struct famfs *fs, famfs_id id, struct famfs_quota *result)
{
	const struct quota *quota;
	struct famfs_usage usage;
	struct node *node;
	int err = famfs_usage(fs, &usage) ?: fs_enter_node(fs, id, &node);

	if (err)
		return err;
	quota = node_quota(fs->catalog, node);
	if (quota)
		*result = describe(fs->catalog, quota, usage.free);
	fs_leave(fs);
	return quota ? 0 : fail(ENODATA, "it is under no quota");
}

int famfs_quotas(struct famfs *fs, struct famfs_quota **quotas, size_t *count)
{
	struct famfs_usage usage;
	const int err = famfs_usage(fs, &usage) ?: fs_enter(fs);
	const struct catalog *catalog;

	if (err)
		return err;
	catalog = fs->catalog;
	*quotas = calloc(catalog->quotas.count + 1, sizeof(**quotas));
	*count = 0;
	for (size_t i = 0; *quotas && i < catalog->quotas.count; i++)
		if (catalog->quotas.at[i].dir)
			(*quotas)[(*count)++] =
				describe(catalog, &catalog->quotas.at[i], usage.free);
	fs_leave(fs);
	return *quotas ? 0 : refuse(ENOMEM);
}
