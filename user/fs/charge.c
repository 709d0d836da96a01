/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What a change of famfs_commit() adds under a quota. */
#include "fs/change.h"

static uint64_t tree_space(const struct node *top)
{
	uint64_t bytes = 0;

	for (const struct node *node = top; node; node = node_walk(top, node))
		bytes += node_space(node);
	return bytes;
}

static const struct quota *quota_over(const struct catalog *catalog, const struct node *node)
{
	return node_quota(catalog,
			  S_ISDIR(node->mode) && node_is_named(node) ? node->parent : node);
}

static struct charge charge_for_move(const struct catalog *catalog, const struct node *node,
				     const struct node *dir)
{
	if (!node || !dir || !S_ISDIR(dir->mode) || node == catalog->root ||
	    quota_over(catalog, node) == node_quota(catalog, dir))
		return (struct charge){ 0 };
	return (struct charge){ dir, quota_over(catalog, node), tree_space(node) };
}

static const struct node *find_entry(const struct catalog *catalog, const struct node *dir,
				     const char *name)
{
	return dir && S_ISDIR(dir->mode) && name ? catalog_lookup(catalog, dir, name, strlen(name))
						 : NULL;
}

struct charge charge_of(const struct catalog *catalog, const struct famfs_change *c)
{
	const struct node *dir = catalog_find(catalog, c->dir), *to_dir, *node;
	struct charge there, back = { 0 };

	switch (c->kind) {
	case FAMFS_DRAFT:
		return (struct charge){ dir, NULL,
					round_up(min_u64(c->size, FAMFS_POOL_MAX), PAGE) };
	case FAMFS_PUBLISH:
		return charge_for_move(catalog, catalog_find(catalog, c->file->node->id), dir);
	case FAMFS_LINK:
		node = catalog_find(catalog, c->id);
		return charge_for_move(catalog, node && node_is_draft(node) ? node : NULL, dir);
	case FAMFS_RENAME:
		to_dir = catalog_find(catalog, c->to_dir);
		there = charge_for_move(catalog, find_entry(catalog, dir, c->name), to_dir);
		if (c->flags & FAMFS_EXCHANGE)
			back = charge_for_move(catalog, find_entry(catalog, to_dir, c->to_name),
					       dir);
		if (there.bytes < back.bytes)
			return (struct charge){ back.place, back.from, back.bytes - there.bytes };
		there.bytes -= back.bytes;
		return there;
	default:
		return (struct charge){ 0 };
	}
}

const struct node *charge_spares(const struct catalog *catalog, const struct famfs_change *c)
{
	const struct node *to;

	if (c->kind == FAMFS_LINK)
		return catalog_find(catalog, c->id);
	if (c->kind != FAMFS_RENAME || !(c->flags & FAMFS_EXCHANGE))
		return NULL;
	/* The one that leaves the tree which gains. */
	to = catalog_find(catalog, c->to_dir);
	return charge_of(catalog, c).place == to
		       ? find_entry(catalog, to, c->to_name)
		       : find_entry(catalog, catalog_find(catalog, c->dir), c->name);
}

int charge_admit(const struct txn *txn, const struct famfs_change *c)
{
	return txn->catalog->quotas.count ? quota_admit(txn, charge_of(txn->catalog, c)) : 0;
}

/* A file counts where its first name lies, so any other must lie under the same quotas. */
int charge_check_link(const struct txn *txn, const struct node *entry, const struct node *dir)
{
	if (node_quota(txn->catalog, entry) == node_quota(txn->catalog, dir))
		return 0;
	return fail(EXDEV, "Invalid cross-device link (a file's names must be under one quota)");
}

/* The names that files in `top` have outside it stay behind. */
static int check_names_left(const struct txn *txn, const struct node *top, const struct node *dir)
{
	const struct quota *left = quota_over(txn->catalog, top);
	int err = 0;

	if (left == node_quota(txn->catalog, dir))
		return 0;
	for (const struct node *node = top; node && !err; node = node_walk(top, node)) {
		const bool is_alias = node->flags & IS_ALIAS;

		if (node_quota(txn->catalog, node) != left)
			continue;
		for (const struct node *name = is_alias ? node->alias.of : node_rare(node, aliases);
		     name && !err; name = is_alias ? NULL : name->alias.next)
			err = node_contains(top, name) ? 0 : charge_check_link(txn, name, dir);
	}
	return err;
}

int charge_check_move(const struct txn *txn, const struct node *entry, const struct node *dir)
{
	if (S_ISDIR(entry->mode))
		return check_names_left(txn, entry, dir);
	return entry->flags & IS_ALIAS || node_rare(entry, aliases)
		       ? charge_check_link(txn, entry, dir)
		       : 0;
}

int charge_put(struct txn *txn, const struct famfs_change *c)
{
	const struct node *place = catalog_find(txn->catalog, c->dir);
	const struct quota *quota = place ? node_quota(txn->catalog, place) : NULL;

	return quota ? txn_put(txn, &(struct record){ .type = RECORD_CHARGE,
						      .id = c->id,
						      .other = quota->dir->id })
		     : 0;
}
