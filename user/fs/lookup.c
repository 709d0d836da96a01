/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Asking the catalog. */
#include <stdio.h>

#include "file/file.h"

#define SYMLINKS_MAX 40

void fs_stat(struct famfs *fs, const struct node *entry, struct famfs_stat *st)
{
	const struct node *node = node_behind(entry);
	const struct open_node *n = node->claims ? opened_find(fs, node->id) : NULL;
	const bool named = node_is_named(node);

	*st = (struct famfs_stat){
		.id = node->id,
		.parent = !named	 ? 0
			  : node->parent ? node->parent->id
					 : node->id,
		.size = node->size,
		.space = node_space(node),
		.mtime = node->mtime,
		.ctime = node->ctime,
		.atime = node->atime,
		.rdev = S_ISCHR(node->mode) || S_ISBLK(node->mode) ? node->born : 0,
		.mode = node->mode,
		.uid = node->uid,
		.gid = node->gid,
		.nlink = !named		       ? 0
			 : S_ISDIR(node->mode) ? 2 + node->dir.subdirectories
					       : 1 + node_rare(node, alias_count),
		.version = node->seen,
		.flags = (named ? 0 : FAMFS_STAT_REMOVED) |
			 (node->flags & IS_SUMMED ? FAMFS_STAT_SUMMED : 0) |
			 (node->flags & IS_CACHED ? FAMFS_STAT_CACHED : 0) |
			 (node_is_partial(node) ? FAMFS_STAT_PARTIAL : 0) |
			 (node->flags & IS_SPARSE ? FAMFS_STAT_SPARSE : 0) |
			 (node_rare(node, traits) & TRAIT_KEPT ? FAMFS_STAT_KEPT : 0) |
			 (node_rare(node, xattrs_length) ? FAMFS_STAT_XATTRS : 0) |
			 (node->claims && node_other_claim(node, fs->hosts.owner, CLAIM_WANT)
				  ? FAMFS_STAT_WANTED
				  : 0),
	};
	if (!n)
		return;
	/* The size at any time, as data_flush() takes the dirty mark before it leaves its own. */
	st->size = LOAD(n->size);
	if (LOAD(n->dirty) || n->unpublished || st->size != node->size) {
		const int64_t mtime = LOAD(n->mtime);

		st->mtime = mtime == SAME_MTIME ? node->mtime : mtime;
		st->flags |= FAMFS_STAT_WRITING;
	}
}

int fs_extents(struct famfs *fs, const struct node *node, extent_array *list)
{
	const struct open_node *n = node->claims ? opened_find(fs, node->id) : NULL;
	const uint64_t length = n ? max_u64(LOAD(n->size), LOAD(n->room)) : node->size;

	list->count = 0;
	return extents_slice(list, node_extents(node), node->extent_count, 0,
			     round_up(length, PAGE));
}

int fs_find(struct famfs *fs, famfs_id id, struct node **node)
{
	int err = 0;

	*node = catalog_find(fs->catalog, id);
	/* Another handle's draft may have been published by now. */
	if ((!*node || (node_is_draft(*node) && !opened_find(fs, id))) && !fs->appending &&
	    !(err = fs_follow(fs)))
		*node = catalog_find(fs->catalog, id);
	if (!err && (!*node || ((*node)->flags & (IS_PIECE | IS_ALIAS))))
		return fail(ESTALE, "the file has been removed");
	return err;
}

int fs_check_name(const char *name, size_t length)
{
	if (length > FAMFS_NAME_MAX)
		return fail(ENAMETOOLONG, "File name too long (the limit is %d bytes)",
			    FAMFS_NAME_MAX);
	if (!length)
		return refuse(ENOENT);
	return memchr(name, '/', length) ? fail(EINVAL, "a name can't contain '/'") : 0;
}

static int step(const struct catalog *catalog, struct node **at, const char *name, size_t length)
{
	const int err = S_ISDIR((*at)->mode) ? fs_check_name(name, length) : refuse(ENOTDIR);

	if (err || (length == 1 && name[0] == '.'))
		return err;
	if (!node_is_named(*at))
		return refuse(ENOENT);
	if (length == 2 && name[0] == '.' && name[1] == '.')
		*at = (*at)->parent ?: *at;
	else
		*at = node_behind(catalog_lookup(catalog, *at, name, length));
	return *at ? 0 : refuse(ENOENT);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as SYMLINKS_MAX */
static int walk(const struct catalog *catalog, struct node **at, const char *path, bool follow,
		uint32_t *symlinks)
{
	if (path[0] == '/')
		*at = catalog->root;
	while (*(path += strspn(path, "/"))) {
		const size_t length = strcspn(path, "/");
		const bool is_last = !path[length];
		struct node *dir = *at;
		int err = step(catalog, at, path, length);

		if (!err && S_ISLNK((*at)->mode) && (follow || !is_last)) {
			const char *target = (*at)->extra->text;

			*at = dir;
			err = ++*symlinks > SYMLINKS_MAX
				      ? refuse(ELOOP)
				      : walk(catalog, at, target, true, symlinks);
		}
		if (!err && !is_last && !S_ISDIR((*at)->mode))
			err = refuse(ENOTDIR);
		if (err)
			return err;
		path += length;
	}
	return 0;
}

static int find_by_path(struct famfs *fs, famfs_id dir, const char *path, uint32_t flags,
			struct famfs_stat *st)
{
	struct node *node = catalog_find(fs->catalog, dir);
	uint32_t symlinks = 0;
	const int err = node ? walk(fs->catalog, &node, path, !(flags & FAMFS_NOFOLLOW), &symlinks)
			     : refuse(ENOENT);

	if (!err && st)
		fs_stat(fs, node, st);
	return err;
}

static int resolve(struct famfs *fs, famfs_id dir, const char *path, uint32_t flags,
		   struct famfs_stat *st)
{
	int err = fs_enter_to_open(fs);

	if (err)
		return err;
	err = find_by_path(fs, dir, path, flags, st);
	/* A name that another host has made is never missing here. */
	if (err && fs->may_lag)
		err = fs_follow(fs) ?: find_by_path(fs, dir, path, flags, st);
	fs_leave(fs);
	return err;
}

int famfs_lookup(struct famfs *fs, famfs_id dir, const char *name, struct famfs_stat *st)
{
	return fs_check_name(name, strlen(name)) ?: resolve(fs, dir, name, FAMFS_NOFOLLOW, st);
}

int famfs_resolve(struct famfs *fs, const char *path, uint32_t flags, struct famfs_stat *st)
{
	return flags & ~FAMFS_NOFOLLOW ? refuse(EINVAL) : resolve(fs, FAMFS_ROOT, path, flags, st);
}

int famfs_resolve_many(struct famfs *fs, const char *const *paths, size_t count, uint32_t flags,
		       int *results, struct famfs_stat *stats)
{
	const int err = flags & ~FAMFS_NOFOLLOW ? refuse(EINVAL) : fs_enter_current(fs);

	if (err)
		return err;
	for (size_t i = 0; i < count; i++)
		results[i] =
			find_by_path(fs, FAMFS_ROOT, paths[i], flags, stats ? stats + i : NULL);
	fs_leave(fs);
	return 0;
}

int fs_enter_node(struct famfs *fs, famfs_id id, struct node **node)
{
	int err = fs_enter(fs);

	if (!err && (err = fs_find(fs, id, node)))
		fs_leave(fs);
	return err;
}

int famfs_stat(struct famfs *fs, famfs_id id, struct famfs_stat *st)
{
	struct node *node;
	const int err = fs_enter_node(fs, id, &node);

	if (err)
		return err;
	fs_stat(fs, node, st);
	fs_leave(fs);
	return 0;
}

int famfs_readlink(struct famfs *fs, famfs_id id, char target[FAMFS_TARGET_MAX + 1])
{
	struct node *node;
	int result = fs_enter_node(fs, id, &node);

	if (result)
		return result;
	if (S_ISLNK(node->mode))
		result = snprintf(target, FAMFS_TARGET_MAX + 1, "%s", node->extra->text);
	else
		result = refuse(EINVAL);
	fs_leave(fs);
	return result;
}

int famfs_path(struct famfs *fs, famfs_id id, char **path)
{
	struct node *node;
	int err = fs_enter_node(fs, id, &node);

	if (err)
		return err;
	if (!node_is_named(node))
		err = fail(ESTALE, "the file has been removed");
	else if (!(*path = node_path(node)))
		err = -ENOMEM;
	fs_leave(fs);
	return err;
}

static int list(struct famfs *fs, const struct node *dir, struct famfs_entry **entries,
		size_t *count)
{
	struct famfs_entry *entry;
	size_t names = 1;
	char *next;

	*count = 0;
	for (const struct node *node = dir->dir.first; node; node = node->next) {
		names += node->name_length + 1U;
		++*count;
	}
	entry = *entries = malloc(*count * sizeof(*entry) + names);
	if (!entry)
		return refuse(ENOMEM);
	next = (char *)(entry + *count);
	for (const struct node *node = dir->dir.first; node; node = node->next, entry++) {
		entry->name = next;
		next = mempcpy(next, node_name(node), node->name_length + 1U);
		fs_stat(fs, node, &entry->st);
	}
	return 0;
}

int famfs_list(struct famfs *fs, famfs_id dir, struct famfs_entry **entries, size_t *count)
{
	struct node *node;
	int err = fs_enter_current(fs);

	if (err)
		return err;
	err = fs_find(fs, dir, &node);
	if (!err)
		err = S_ISDIR(node->mode) ? list(fs, node, entries, count) : refuse(ENOTDIR);
	fs_leave(fs);
	return err;
}

int famfs_list_from(struct famfs *fs, famfs_id dir, uint64_t cursor, famfs_entry_fn *callback,
		    void *context)
{
	struct node *parent, *node;
	int err = cursor ? fs_enter(fs) : fs_enter_current(fs);

	if (err)
		return err;
	err = fs_find(fs, dir, &parent);
	if (!err && !S_ISDIR(parent->mode))
		err = refuse(ENOTDIR);
	while (!err && (node = catalog_next_entry(fs->catalog, parent, &cursor))) {
		struct famfs_entry entry = { .name = node_name(node) };

		fs_stat(fs, node, &entry.st);
		err = callback(context, &entry, cursor);
	}
	fs_leave(fs);
	return err;
}

int famfs_extents(struct famfs *fs, famfs_id id, struct famfs_extent **extents, size_t *count)
{
	extent_array found = { 0 };
	struct node *node;
	int err = fs_enter_node(fs, id, &node);

	if (err)
		return err;
	err = fs_extents(fs, node, &found);
	fs_leave(fs);
	if (err)
		array_free(&found);
	*extents = found.at;
	*count = found.count;
	return err;
}
