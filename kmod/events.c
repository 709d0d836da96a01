// SPDX-License-Identifier: GPL-2.0
/* Tells inotify of changes that did not pass through this kernel. Callers hold tree_lock. */
#include <linux/fsnotify.h>

#include "famfs.h"

static const u32 masks[] = {
	[FAMFS_EVENT_CREATED] = FS_CREATE,	  [FAMFS_EVENT_DELETED] = FS_DELETE,
	[FAMFS_EVENT_MOVED_FROM] = FS_MOVED_FROM, [FAMFS_EVENT_MOVED_TO] = FS_MOVED_TO,
	[FAMFS_EVENT_MODIFIED] = FS_MODIFY,	  [FAMFS_EVENT_ATTRIBUTES] = FS_ATTRIB,
	[FAMFS_EVENT_CLOSED] = FS_CLOSE_WRITE,	  [FAMFS_EVENT_GONE] = FS_ATTRIB,
};

/* A watch keeps its inode in the cache. */
static struct inode *watched(struct famfs_mount *mount, struct famfs_node *node)
{
	struct inode *inode = node ? famfs_ilookup(mount, node) : NULL;

	if (inode && READ_ONCE(inode->i_fsnotify_mask))
		return inode;
	iput(inode);
	return NULL;
}

/*
 * `node` is NULL if it came and went before we heard of it. With FS_EVENT_ON_CHILD its own watchers
 * are told too, and the result says whether they were.
 */
static bool tell_directory(struct famfs_mount *mount, struct famfs_node *parent,
			   struct famfs_node *node, const struct qstr *name, u32 mask)
{
	struct inode *dir = parent && S_ISDIR(parent->attr.mode) ? watched(mount, parent) : NULL;
	const u32 cookie = mask & FS_MOVE ? mount->move_cookie : 0;
	struct inode *inode;

	if (!dir)
		return false;
	inode = node ? famfs_iget(dir->i_sb, node) : NULL;
	if (IS_ERR(inode))
		inode = NULL;
	if (node && S_ISDIR(node->attr.mode))
		mask |= FS_ISDIR;
	if (!(mask & FS_EVENT_ON_CHILD))
		fsnotify(mask, inode ?: dir, FSNOTIFY_EVENT_INODE, dir, name, NULL, cookie);
	else if (inode)
		fsnotify(mask, inode, FSNOTIFY_EVENT_INODE, dir, name, inode, 0);
	iput(inode);
	iput(dir);
	return inode && (mask & FS_EVENT_ON_CHILD);
}

static bool tell_parents(struct famfs_mount *mount, struct famfs_node *node, u32 mask)
{
	struct famfs_node *entry = NULL;
	bool told = false;

	while ((entry = famfs_name_next(node, entry))) {
		char text[FAMFS_KERNEL_NAME_MAX + 1] = {};
		const struct qstr name = QSTR_INIT(text, entry->name_length);

		memcpy(text, entry->name, entry->name_length);
		told |= tell_directory(mount, entry->parent, node, &name, mask | FS_EVENT_ON_CHILD);
	}
	return told;
}

void famfs_report(struct famfs_mount *mount, const struct famfs_sync_op *op)
{
	const struct famfs_sync_event *event = (const void *)(op + 1);
	struct famfs_node *node = famfs_node_find(mount, op->id);
	const u32 kind = event->kind, length = op->length - sizeof(*event);
	struct inode *inode = watched(mount, node);
	bool told = false;

	if (kind == FAMFS_EVENT_MOVED_FROM)
		mount->move_cookie = fsnotify_get_cookie();
	if (length) {
		char text[FAMFS_KERNEL_NAME_MAX + 1] = {};
		const struct qstr name = QSTR_INIT(text, length);

		memcpy(text, event + 1, length);
		tell_directory(mount, famfs_node_find(mount, op->arg), node, &name, masks[kind]);
	} else if (node && kind != FAMFS_EVENT_GONE) {
		told = tell_parents(mount, node, masks[kind]);
	}
	if (!inode)
		return;
	if (kind == FAMFS_EVENT_MOVED_TO)
		fsnotify_inode(inode, FS_MOVE_SELF);
	else if (!length && !told)
		fsnotify_inode(inode, masks[kind]);
	/* For a file that is open, the VFS does this when its dentry goes. */
	if (kind == FAMFS_EVENT_GONE && atomic_read(&node->opens) <= 0)
		fsnotify_inoderemove(inode);
	iput(inode);
}
