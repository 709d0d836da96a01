/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Counting space against quotas. Each directory knows the nearest, so a change walks no path. */
#include "catalog/internal.h"

static struct quota *quota_at(const struct catalog *catalog, const struct node *dir)
{
	return dir && dir->dir.quota ? &catalog->quotas.at[dir->dir.quota - 1] : NULL;
}

static bool has_own_quota(const struct node *node)
{
	return S_ISDIR(node->mode) && node_is_named(node) && node_rare(node, reserve);
}

struct quota *node_quota(const struct catalog *catalog, const struct node *node)
{
	const struct node *dir;

	if (!catalog->quotas.count)
		return NULL;
	if (node_is_named(node))
		return quota_at(catalog, S_ISDIR(node->mode) ? node : node->parent);
	if (!node_rare(node, charged_to) || !node_other_claim(node, 0, CLAIM_WRITE))
		return NULL;
	dir = catalog_find(catalog, node->extra->charged_to);
	return dir && has_own_quota(dir) ? quota_at(catalog, dir) : NULL;
}

struct quota *quota_around(const struct catalog *catalog, const struct quota *quota)
{
	return node_is_named(quota->dir) ? quota_at(catalog, quota->dir->parent) : NULL;
}

bool quota_includes(const struct catalog *catalog, const struct quota *quota,
		    const struct quota *inner)
{
	while (inner && inner != quota)
		inner = quota_around(catalog, inner);
	return inner;
}

void quotas_count(struct catalog *catalog, const struct node *node, int sign)
{
	for (struct quota *quota = node->extent_count ? node_quota(catalog, node) : NULL; quota;
	     quota = quota_around(catalog, quota))
		quota->used += (uint64_t)sign * node_space(node);
}

/* All that counts under a directory: its files, and the nameless that are charged there. */
static void count_tree(struct catalog *catalog, const struct node *top, int sign)
{
	for (const struct node *node = top; node; node = node_walk(top, node))
		quotas_count(catalog, node, sign);
	for (const struct claim *claim = catalog->claims; claim; claim = claim->older) {
		const struct node *node = claim->node;
		const struct quota *quota = claim != node->claims || node_is_named(node)
						    ? NULL
						    : node_quota(catalog, node);

		if (quota && node_contains(top, quota->dir))
			quotas_count(catalog, node, sign);
	}
}

bool quotas_depart(struct catalog *catalog, const struct node *node, const struct node *dir)
{
	const bool crosses = S_ISDIR(node->mode) && node->parent->dir.quota != dir->dir.quota;

	if (crosses)
		count_tree(catalog, node, -1);
	return crosses;
}

void quotas_arrive(struct catalog *catalog, struct node *top)
{
	for (struct node *node = top; node; node = node_walk(top, node))
		if (S_ISDIR(node->mode) && !has_own_quota(node))
			node->dir.quota = node->parent ? node->parent->dir.quota : 0;
	count_tree(catalog, top, 1);
}

/* Before a quota ends: what is charged to it would otherwise escape those around it too. */
static void pass_charges_on(struct catalog *catalog, const struct quota *quota)
{
	struct node *const lists[] = { catalog->removed, catalog->drafts };
	const struct quota *around = quota_around(catalog, quota);

	for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]) && around; i++)
		for (struct node *node = lists[i]; node; node = node->next) {
			if (node_rare(node, charged_to) != quota->dir->id)
				continue;
			quotas_count(catalog, node, -1);
			node->extra->charged_to = around->dir->id;
			quotas_count(catalog, node, 1);
		}
}

int quota_set(struct catalog *catalog, struct node *dir, uint64_t limit)
{
	size_t vacant = 0;

	if (!limit == !has_own_quota(dir))
		return 0;
	while (limit && vacant < catalog->quotas.count && catalog->quotas.at[vacant].dir)
		vacant++;
	if (vacant == catalog->quotas.count && array_push(&catalog->quotas, (struct quota){ 0 }))
		return -ENOMEM;
	if (!limit)
		pass_charges_on(catalog, quota_at(catalog, dir));
	count_tree(catalog, dir, -1);
	if (limit)
		dir->dir.quota = (uint32_t)vacant + 1;
	quota_at(catalog, dir)->dir = limit ? dir : NULL;
	dir->extra->reserve = limit;
	quotas_arrive(catalog, dir);
	return 0;
}

int node_charge(struct node *node, famfs_id dir)
{
	if (!node_extra(node))
		return -ENOMEM;
	node->extra->charged_to = dir;
	return 0;
}

int apply_charge(struct catalog *catalog, struct node *node, const struct record *r,
		 const struct stamp *stamp)
{
	(void)catalog;
	(void)stamp;
	if (!S_ISREG(node->mode) || node_is_named(node) || node->flags & IS_PIECE)
		return contradiction(r);
	return node_charge(node, r->other);
}
