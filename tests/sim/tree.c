/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What changes should do to names, by the rules of the system calls. */
#include <sys/stat.h>

#include "model.h"

struct model_node *tree_find(struct tree *tree, famfs_id id)
{
	for (uint32_t i = 0; i < tree->count; i++)
		if (tree->nodes[i].id == id)
			return &tree->nodes[i];
	return NULL;
}

static struct model_node *child(struct tree *tree, famfs_id dir, const char *name)
{
	for (uint32_t i = 0; i < tree->count; i++)
		if (tree->nodes[i].parent == dir && (!name || tree->nodes[i].name == name[0]))
			return &tree->nodes[i];
	return NULL;
}

static bool is_within(struct tree *tree, famfs_id id, famfs_id top)
{
	while (id && id != top)
		id = tree_find(tree, id)->parent;
	return id;
}

static int check_replace(struct tree *tree, const struct model_node *old, bool by_directory)
{
	if (old && S_ISDIR(old->mode) != by_directory)
		return by_directory ? ENOTDIR : EISDIR;
	return old && child(tree, old->id, NULL) ? ENOTEMPTY : 0;
}

static void drop(struct tree *tree, struct model_node *node)
{
	if (node)
		*node = tree->nodes[--tree->count];
}

static int add(struct tree *tree, const struct famfs_change *c, famfs_id id, struct content *made)
{
	struct model_node *old = child(tree, c->dir, c->name);
	const uint32_t type = c->kind == FAMFS_MKDIR	 ? S_IFDIR
			      : c->kind == FAMFS_SYMLINK ? S_IFLNK
			      : c->kind == FAMFS_MKNOD	 ? c->type
							 : S_IFREG;
	const bool replaces =
		c->kind == FAMFS_PUBLISH ? !(c->flags & FAMFS_NOREPLACE) : c->flags & FAMFS_REPLACE;
	const int error = old && !replaces ? EEXIST : check_replace(tree, old, false);

	if (error)
		return error;
	drop(tree, old);
	tree->nodes[tree->count++] =
		(struct model_node){ id, c->dir, c->name[0], type | c->attr.mode, made };
	return 0;
}

static int add_link(struct tree *tree, const struct famfs_change *c)
{
	const struct model_node *file = tree_find(tree, c->id);

	if (child(tree, c->dir, c->name))
		return EEXIST;
	if (!file)
		return ENOENT;
	tree->nodes[tree->count] = *file;
	tree->nodes[tree->count].parent = c->dir;
	tree->nodes[tree->count++].name = c->name[0];
	return 0;
}

static int set_xattr(struct tree *tree, const struct famfs_change *c)
{
	for (uint32_t i = 0; i < tree->count; i++)
		if (tree->nodes[i].id == c->id)
			tree->nodes[i].xattrs = (uint32_t)(sizeof(XATTR_NAME) + 2 + c->size);
	return 0;
}

static int move(struct tree *tree, const struct famfs_change *c)
{
	struct model_node *from = child(tree, c->dir, c->name),
			  *to = child(tree, c->to_dir, c->to_name);
	const bool exchange = c->flags & FAMFS_EXCHANGE;
	int error;

	if (!tree_find(tree, c->to_dir) || !from || (exchange && !to))
		return ENOENT;
	if (to && (c->flags & FAMFS_NOREPLACE))
		return EEXIST;
	if (to && from->id == to->id)
		return 0;
	if (is_within(tree, c->to_dir, from->id))
		return EINVAL;
	if (to && is_within(tree, c->dir, to->id))
		return exchange ? EINVAL : ENOTEMPTY;
	error = exchange ? 0 : check_replace(tree, to, S_ISDIR(from->mode));
	if (error)
		return error;
	from->parent = c->to_dir;
	from->name = c->to_name[0];
	if (exchange) {
		to->parent = c->dir;
		to->name = c->name[0];
	} else {
		drop(tree, to);
	}
	return 0;
}

static int apply(struct tree *tree, const struct attempt *attempt, uint32_t index)
{
	const struct famfs_change *c = &attempt->changes[index];
	struct model_node *node = child(tree, c->dir, c->name);
	int error;

	if (c->kind == FAMFS_SET_XATTR)
		return set_xattr(tree, c);
	if (!tree_find(tree, c->dir))
		return ENOENT;
	switch (c->kind) {
	case FAMFS_UNLINK:
	case FAMFS_RMDIR:
		error = node ? check_replace(tree, node, c->kind == FAMFS_RMDIR) : ENOENT;
		drop(tree, error ? NULL : node);
		return error;
	case FAMFS_RENAME:
		return move(tree, c);
	case FAMFS_LINK:
		return add_link(tree, c);
	default:
		return add(tree, c, FAMFS_RESULT_OF(index), attempt->made[index]);
	}
}

int tree_apply(struct tree *tree, const struct attempt *attempt)
{
	int error = 0;

	for (uint32_t i = 0; i < attempt->count && !error; i++)
		error = apply(tree, attempt, i);
	return error;
}

uint64_t node_digest(const struct model_node *n)
{
	return mix64(mix64(mix64(n->id) + n->parent) +
		     ((uint64_t)n->xattrs << 32 | n->mode << 8 | (uint8_t)n->name));
}

uint64_t tree_digest(const struct tree *tree)
{
	uint64_t digest = 0;

	for (const struct model_node *n = tree->nodes; n < tree->nodes + tree->count; n++)
		digest += node_digest(n);
	return digest;
}
