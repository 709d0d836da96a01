// SPDX-License-Identifier: GPL-2.0
/* The nodes, by id and by name. Callers hold tree_lock. */
#include "famfs.h"

#define by_id_entry(link) rb_entry_safe(link, struct famfs_node, by_id)
#define by_name_entry(link) rb_entry_safe(link, struct famfs_node, by_name)

static struct kmem_cache *node_cache;

int famfs_tree_init(void)
{
	node_cache = KMEM_CACHE(famfs_node, 0);
	return node_cache ? 0 : -ENOMEM;
}

void famfs_tree_exit(void)
{
	kmem_cache_destroy(node_cache);
}

static bool id_less(struct rb_node *a, const struct rb_node *b)
{
	return rb_entry(a, struct famfs_node, by_id)->id <
	       rb_entry(b, struct famfs_node, by_id)->id;
}

static bool hash_less(struct rb_node *a, const struct rb_node *b)
{
	return rb_entry(a, struct famfs_node, by_name)->hash <
	       rb_entry(b, struct famfs_node, by_name)->hash;
}

struct famfs_node *famfs_node_new(struct famfs_mount *mount, u64 id, umode_t mode)
{
	struct famfs_node *node = kmem_cache_zalloc(node_cache, GFP_KERNEL);

	if (!node)
		return NULL;
	node->id = id;
	node->attr.mode = mode;
	node->moves = 1;
	refcount_set(&node->refs, 1);
	INIT_LIST_HEAD(&node->retired_link);
	rb_add(&node->by_id, &mount->nodes, id_less);
	return node;
}

/* Needs no lock, and may run as an RCU callback. */
void famfs_node_put(struct famfs_node *node)
{
	if (!refcount_dec_and_test(&node->refs))
		return;
	if (S_ISLNK(node->attr.mode)) {
		kfree(node->target);
	} else if (S_ISREG(node->attr.mode)) {
		famfs_map_free_list(&node->retired);
		kvfree(node->map);
	}
	if (node->rare)
		kvfree(node->rare->xattrs);
	kfree(node->rare);
	kfree(node->name);
	kmem_cache_free(node_cache, node);
}

/* Makes it if need be. NULL if there is no memory. */
struct famfs_rare *famfs_node_rare(struct famfs_node *node)
{
	if (!node->rare)
		node->rare = kzalloc(sizeof(*node->rare), GFP_KERNEL);
	return node->rare;
}

/* The first node whose id is at least this. */
struct famfs_node *famfs_node_from(struct famfs_mount *mount, u64 id)
{
	struct rb_node *link = mount->nodes.rb_node, *best = NULL;

	while (link) {
		if (by_id_entry(link)->id < id) {
			link = link->rb_right;
		} else {
			best = link;
			link = link->rb_left;
		}
	}
	return by_id_entry(best);
}

struct famfs_node *famfs_node_find(struct famfs_mount *mount, u64 id)
{
	struct famfs_node *node = famfs_node_from(mount, id);

	return node && node->id == id ? node : NULL;
}

/* Walks over all nodes are long, so this one may sleep. */
struct famfs_node *famfs_node_next(struct famfs_node *node)
{
	cond_resched();
	return by_id_entry(rb_next(&node->by_id));
}

/* Keyed, so that no user can aim for a collision; and a valid position after "." and "..". */
static u64 name_hash(const struct famfs_mount *mount, const char *name, u32 length)
{
	return (siphash(name, length, &mount->name_key) >> 2) + 2;
}

/* The first child whose hash is at least this. */
struct famfs_node *famfs_child_from(struct famfs_node *dir, u64 hash)
{
	struct rb_node *link = dir->children.rb_node, *best = NULL;

	while (link) {
		if (by_name_entry(link)->hash < hash) {
			link = link->rb_right;
		} else {
			best = link;
			link = link->rb_left;
		}
	}
	return by_name_entry(best);
}

struct famfs_node *famfs_child_next(struct famfs_node *node)
{
	return by_name_entry(rb_next(&node->by_name));
}

struct famfs_node *famfs_child_find(struct famfs_mount *mount, struct famfs_node *dir,
				    const char *name, u32 length)
{
	const u64 hash = name_hash(mount, name, length);
	struct famfs_node *node;

	for (node = famfs_child_from(dir, hash); node && node->hash == hash;
	     node = famfs_child_next(node))
		if (node->name_length == length && !memcmp(node->name, name, length))
			return node;
	return NULL;
}

/* Each of a node's names in turn, from NULL to NULL. */
struct famfs_node *famfs_name_next(struct famfs_node *node, struct famfs_node *entry)
{
	struct hlist_node *next;

	if (!entry && node->parent)
		return node;
	if (!node->rare)
		return NULL;
	next = entry && entry != node ? entry->next_alias.next : node->rare->aliases.first;
	return hlist_entry_safe(next, struct famfs_node, next_alias);
}

static void free_alias(struct famfs_node *alias)
{
	hlist_del(&alias->next_alias);
	kfree(alias->name);
	kmem_cache_free(node_cache, alias);
}

void famfs_name_remove(struct famfs_node *entry)
{
	struct famfs_node *node = famfs_node_behind(entry);

	rb_erase(&entry->by_name, &entry->parent->children);
	if (entry == node) {
		kfree(node->name);
		node->name = NULL;
		node->parent = NULL;
	} else {
		free_alias(entry);
	}
	/* Sends the node's dentries to famfs_revalidate()'s slow path. 0 is never a match. */
	WRITE_ONCE(node->moves, node->moves + 1 ?: 1);
}

void famfs_node_unlink(struct famfs_node *node)
{
	struct famfs_node *entry;

	while ((entry = famfs_name_next(node, NULL)))
		famfs_name_remove(entry);
}

static struct famfs_node *new_alias(struct famfs_node *node)
{
	struct famfs_node *alias =
		famfs_node_rare(node) ? kmem_cache_zalloc(node_cache, GFP_KERNEL) : NULL;

	if (alias) {
		alias->of = node;
		hlist_add_head(&alias->next_alias, &node->rare->aliases);
	}
	return alias;
}

static int check_link(struct famfs_node *node, struct famfs_node *dir, bool only)
{
	if (!S_ISDIR(dir->attr.mode))
		return -ENOTDIR;
	if (node->removed || dir->removed)
		return -ESTALE;
	if (dir == node)
		return -ELOOP;
	if (!S_ISDIR(node->attr.mode))
		return 0;
	if (!only)
		return -EPERM;
	/* A new directory is empty, so making a deep tree never walks up it. */
	if (!RB_EMPTY_ROOT(&node->children))
		for (; dir; dir = dir->parent)
			if (dir == node)
				return -ELOOP;
	return 0;
}

/* `only`: the node loses its other names. */
int famfs_node_link(struct famfs_mount *mount, struct famfs_node *node, struct famfs_node *dir,
		    const char *name, u32 length, bool only)
{
	const int err = check_link(node, dir, only);
	struct famfs_node *other, *entry = node;
	char *copy;

	if (err)
		return err;
	other = famfs_child_find(mount, dir, name, length);
	if (only ? other == node && !famfs_name_next(node, node)
		 : famfs_node_behind(other) == node) {
		other->unconfirmed = false;
		return 0;
	}
	copy = kmemdup(name, length, GFP_KERNEL);
	if (copy && !only && node->parent)
		entry = new_alias(node);
	if (!copy || !entry) {
		kfree(copy);
		return -ENOMEM;
	}

	if (other)
		famfs_name_remove(other);
	if (only)
		famfs_node_unlink(node);
	entry->name = copy;
	entry->name_length = length;
	entry->hash = name_hash(mount, name, length);
	entry->parent = dir;
	entry->unconfirmed = false;
	rb_add(&entry->by_name, &dir->children, hash_less);
	return 0;
}

/* Drops the tree's reference. No file is open, and an xarray's lock is not for RCU callbacks.
 */
static void drop_node(struct famfs_node *node)
{
	if (S_ISREG(node->attr.mode))
		famfs_present_forget(node);
	famfs_node_put(node);
}

/* Takes a node that has no name out of the tree. An inode may keep it alive. */
void famfs_node_erase(struct famfs_mount *mount, struct famfs_node *node)
{
	while (S_ISDIR(node->attr.mode) && node->children.rb_node)
		famfs_name_remove(by_name_entry(node->children.rb_node));
	list_del_init(&node->retired_link);
	rb_erase(&node->by_id, &mount->nodes);
	drop_node(node);
}

void famfs_tree_free(struct famfs_mount *mount)
{
	struct famfs_node *node, *next;

	rbtree_postorder_for_each_entry_safe(node, next, &mount->nodes, by_id) {
		while (node->rare && node->rare->aliases.first)
			free_alias(famfs_name_next(node, node));
		drop_node(node);
		cond_resched();
	}
}
