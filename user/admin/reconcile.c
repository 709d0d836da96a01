/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Where records were lost, later ones contradict the catalog. The later record is
 * the truth: what stands in its way was removed in the gap, and what it builds on
 * was made there.
 */
#include <stdio.h>

#include "admin/check.h"

/* Returns 1 if the catalog refuses the record. */
static int try(struct reconciler *p, const struct record *record)
{
	const int err = catalog_apply(p->catalog, record, &p->stamp);

	return err == -EUCLEAN ? 1 : err;
}

static int must(struct reconciler *p, const struct record *record)
{
	const int result = try(p, record);

	return result > 0 ? -EUCLEAN : result;
}

static int make_directory(struct reconciler *p, famfs_id id, const struct node *parent,
			  const char *name, struct node **dir)
{
	const int err = must(p, &(struct record){ .type = RECORD_NODE,
						  .id = id,
						  .dir = parent ? parent->id : 0,
						  .mode = S_IFDIR | (parent ? 0700 : 0755),
						  .mtime = p->stamp.time,
						  .ctime = p->stamp.time,
						  .tail = name,
						  .tail_length = strlen(name) });

	*dir = catalog_find(p->catalog, id);
	return err;
}

int reconcile_root(struct reconciler *p)
{
	struct node *root;

	return p->catalog->root ? 0 : make_directory(p, FAMFS_ROOT, NULL, "", &root);
}

/* `wanted`, or else a name from it that is free, or is a directory's if that will do. */
static struct node *choose_name(const struct reconciler *p, const struct node *dir,
				const char *wanted, bool directory_will_do,
				char name[FAMFS_NAME_MAX + 1])
{
	struct node *found;

	snprintf(name, FAMFS_NAME_MAX + 1, "%s", wanted);
	for (uint32_t i = 1; (found = catalog_lookup(p->catalog, dir, name, strlen(name))); i++) {
		if (directory_will_do && S_ISDIR(found->mode))
			break;
		snprintf(name, FAMFS_NAME_MAX + 1, "%.240s.%" PRIu32, wanted, i);
	}
	return found;
}

static int enter_directory(struct reconciler *p, const char *wanted, struct node **dir)
{
	char name[FAMFS_NAME_MAX + 1];
	struct node *found = choose_name(p, *dir, wanted, true, name);

	if (!found)
		return make_directory(p, p->next_id++, *dir, name, dir);
	*dir = found;
	return 0;
}

int reconcile_lost_and_found(struct reconciler *p, const char *name, struct node **dir)
{
	int err = reconcile_root(p);

	*dir = p->catalog->root;
	err = err ?: enter_directory(p, "lost+found", dir);
	return err || !name ? err : enter_directory(p, name, dir);
}

static int report_node(const struct reconciler *p, const struct node *node, const char *why)
{
	char *path = node_is_named(node) ? node_path(node) : NULL;

	if (path)
		report(p->to,
		       (struct famfs_finding){ .kind = FAMFS_LOST, .what = why, .path = path });
	free(path);
	return node_is_named(node) && !path ? -ENOMEM : 0;
}

static int set_name_aside(struct reconciler *p, const struct node *node, const char *heading,
			  const char *why)
{
	char *path = node_path(node->parent), *rest = path, *part, name[FAMFS_NAME_MAX + 1];
	struct node *dir;
	int err = path ? report_node(p, node, why) : -ENOMEM;

	err = err ?: reconcile_lost_and_found(p, heading, &dir);
	while (!err && (part = strsep(&rest, "/")))
		err = part[0] ? enter_directory(p, part, &dir) : 0;
	free(path);
	if (err)
		return err;
	choose_name(p, dir, node_name(node), false, name);
	err = try(p, &(struct record){ .type = RECORD_LINK,
				       .id = node->id,
				       .dir = dir->id,
				       .tail = name,
				       .tail_length = strlen(name) });
	return err > 0 ? 0 : err;
}

int reconcile_set_aside(struct reconciler *p, const struct node *node, const char *heading,
			const char *why)
{
	int err = set_name_aside(p, node, heading, why);

	for (const struct node *alias = node_rare(node, aliases); alias && !err;
	     alias = alias->alias.next)
		err = set_name_aside(p, alias, heading, why);
	return err;
}

/* Of a file that keeps another. */
static int drop_name(struct reconciler *p, const struct node *entry, const char *why)
{
	const struct node *alias = node_rare(entry, aliases);

	return (why ? report_node(p, entry, why) : 0)
		       ?: must(p,
			       &(struct record){ .type = alias ? RECORD_HAND_OVER : RECORD_UNLINK,
						 .id = entry->id,
						 .other = alias ? alias->id : 0 });
}

static int drop_aliases(struct reconciler *p, const struct node *node, const char *why)
{
	int err = 0;

	while (!err && node_rare(node, aliases))
		err = drop_name(p, node->extra->aliases, why);
	return err;
}

int reconcile_discard(struct reconciler *p, const struct node *node, const char *why)
{
	const famfs_id id = node->id;
	int err = 0;

	if (node == p->catalog->root)
		return 0;
	if (node->flags & IS_ALIAS)
		return drop_name(p, node, why);
	if (S_ISDIR(node->mode) && node->dir.first)
		return reconcile_set_aside(
			p, node, "displaced",
			"removed or moved in the lost records; now in /lost+found/displaced");
	if (why)
		err = report_node(p, node, why);
	err = err ?: drop_aliases(p, node, why);
	while (!err && node->claims)
		err = must(p, &(struct record){ .type = RECORD_CLAIM,
						.id = id,
						.owner = node->claims->owner });
	if (!err && node_is_named(node))
		err = must(p, &(struct record){ .type = RECORD_UNLINK, .id = id });
	return err
		       ?: must(p, &(struct record){ .type = RECORD_FREE,
						    .tail = &id,
						    .tail_length = sizeof(id) });
}

static bool overlaps(const struct node *node, struct famfs_extent extent)
{
	for (uint32_t i = 0; i < node->extent_count; i++) {
		const struct famfs_extent own = node_extents(node)[i];

		if (own.offset && own.offset < extent.offset + extent.length &&
		    extent.offset < own.offset + own.length)
			return true;
	}
	return false;
}

static int clear_space(struct reconciler *p, famfs_id for_id, struct famfs_extent extent)
{
	const struct famfs_extent gap = space_after(&p->catalog->space, extent.offset);
	const struct table *nodes = &p->catalog->by_id;
	int err = 0;

	if (!extent.offset || (gap.offset <= extent.offset &&
			       extent.offset + extent.length <= gap.offset + gap.length))
		return 0;
	for (struct link *at = table_next(nodes, NULL), *next; at && !err; at = next) {
		const struct node *node = container_of(at, struct node, by_id);

		next = table_next(nodes, at);
		if (node->id == for_id || !overlaps(node, extent))
			continue;
		/* Its aliases go with it. */
		while (next && node_behind(container_of(next, struct node, by_id)) == node)
			next = table_next(nodes, next);
		err = reconcile_discard(p, node,
					"its space went to another file in the lost records");
	}
	return err;
}

static int clear_name(struct reconciler *p, const struct record *r)
{
	struct node *dir = catalog_find(p->catalog, r->dir), *holder;
	char name[FAMFS_NAME_MAX + 1], number[32];
	int err;

	if (!dir && r->dir > FAMFS_ROOT && r->dir <= WORD_MAX) {
		err = reconcile_lost_and_found(p, NULL, &holder);
		if (err || catalog_find(p->catalog, r->dir))
			return err;
		snprintf(number, sizeof(number), "#%" PRIu64, r->dir);
		choose_name(p, holder, number, false, name);
		err = make_directory(p, r->dir, holder, name, &dir);
		return err ?: report_node(p, dir, "a directory whose own name was lost");
	}
	holder = dir && S_ISDIR(dir->mode)
			 ? catalog_lookup(p->catalog, dir, r->tail, r->tail_length)
			 : NULL;
	if (!holder || holder->id == r->id)
		return 0;
	return (node_rare(holder, aliases) ? drop_name : reconcile_discard)(
		p, holder, "its name went to another file in the lost records");
}

static int report_lost_name(const struct reconciler *p, const struct record *r)
{
	const struct node *dir = catalog_find(p->catalog, r->dir);
	char *base = dir && node_is_named(dir) ? node_path(dir) : strdup("?");
	const size_t size = base ? strlen(base) + r->tail_length + 2 : 0;
	char *path = base ? malloc(size) : NULL;

	if (!path) {
		free(base);
		return refuse(ENOMEM);
	}
	snprintf(path, size, "%s/%.*s", strcmp(base, "/") ? base : "", (int)r->tail_length,
		 (const char *)r->tail);
	report(p->to, (struct famfs_finding){ .kind = FAMFS_LOST,
					      .what = "the record of where its data lies was lost",
					      .path = path });
	free(path);
	free(base);
	return 0;
}

static int free_each(struct reconciler *p, const struct record *r)
{
	int err = 0;

	for (size_t i = 0; i < r->tail_length / sizeof(uint64_t) && !err; i++) {
		const struct node *node = catalog_find(p->catalog, record_u64(r, i));

		err = node ? reconcile_discard(p, node, NULL) : 0;
	}
	return err;
}

int reconcile_apply(struct reconciler *p, const struct record *r)
{
	const bool names = r->type == RECORD_LINK || r->type == RECORD_ALIAS ||
			   (r->type == RECORD_NODE && !(r->flags & NODE_NAMELESS));
	const struct node *node;
	int err;

	if (r->type == RECORD_FREE)
		return free_each(p, r);
	err = try(p, r);
	if (err <= 0)
		return err;
	node = catalog_find(p->catalog, r->type == RECORD_ALIAS ? r->other : r->id);
	if ((r->type == RECORD_LINK || r->type == RECORD_ALIAS) && !node)
		return report_lost_name(p, r);
	err = reconcile_root(p);
	/* It had no other name by then. */
	if (!err && node && r->type == RECORD_UNLINK)
		err = drop_aliases(p, node, NULL);
	if (!err && names && r->id != FAMFS_ROOT)
		err = clear_name(p, r);
	if (!err && (r->flags & NODE_HAS_EXTENT))
		err = clear_space(p, r->id, r->extent);
	for (size_t i = 0;
	     !err && r->type == RECORD_EXTEND && i < r->tail_length / sizeof(struct media_extent);
	     i++)
		err = clear_space(p, r->id, record_extent(r, i));
	err = err ?: try(p, r);
	return err == -ENOMEM ? err : 0;
}
