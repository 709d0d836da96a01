// SPDX-License-Identifier: GPL-2.0
/* The server's batches of changes to the tree: checked whole, then applied under one lock. */
#include <linux/uaccess.h>

#include "famfs.h"

static struct famfs_sync_op *next_op(struct famfs_sync_op *op)
{
	return (void *)(op + 1) + ALIGN((size_t)op->length, 8);
}

#define NODE_FLAGS                                                                                 \
	(FAMFS_NODE_PARTIAL | FAMFS_NODE_CACHED | FAMFS_NODE_SPARSE | FAMFS_NODE_WANTED |          \
	 FAMFS_NODE_XATTRS | FAMFS_NODE_MORE)

/* The parts of a FAMFS_SYNC_NODE. */
struct node_op {
	const struct famfs_sync_node *attr;
	const struct famfs_sync_more *more; /* or NULL */
	const void *rest;
	u32 rest_length;
};

static bool split_node(const struct famfs_sync_op *op, struct node_op *parts)
{
	u32 head = sizeof(*parts->attr);

	if (op->length < head)
		return false;
	parts->attr = (const void *)(op + 1);
	parts->more = parts->attr->flags & FAMFS_NODE_MORE ? (const void *)(parts->attr + 1) : NULL;
	head += parts->more ? sizeof(*parts->more) : 0;
	parts->rest = (const void *)(op + 1) + head;
	parts->rest_length = op->length - head;
	return op->length >= head;
}

static int check_node(const struct famfs_mount *mount, const struct famfs_sync_op *op)
{
	const struct famfs_sync_node *attr;
	struct node_op parts;
	u32 rest;

	if (!split_node(op, &parts))
		return -EINVAL;
	attr = parts.attr;
	rest = parts.rest_length;
	if ((attr->mode & ~(S_IFMT | S_IALLUGO)) || attr->size > FAMFS_SIZE_MAX ||
	    (attr->flags & ~NODE_FLAGS) ||
	    (attr->flags & (FAMFS_NODE_PARTIAL | FAMFS_NODE_CACHED)) == FAMFS_NODE_PARTIAL ||
	    (parts.more && (parts.more->reserved || parts.more->space > FAMFS_SIZE_MAX)))
		return -EINVAL;
	switch (attr->mode & S_IFMT) {
	case S_IFREG:
		if (rest % sizeof(struct famfs_sync_extent))
			return -EINVAL;
		return famfs_map_check(mount, attr, parts.rest,
				       rest / sizeof(struct famfs_sync_extent));
	case S_IFLNK:
		if (!rest || rest > FAMFS_KERNEL_TARGET_MAX || rest != attr->size)
			return -EINVAL;
		return memchr(parts.rest, 0, rest) ? -EINVAL : 0;
	case S_IFDIR:
		return rest ? -EINVAL : 0;
	case S_IFIFO:
	case S_IFSOCK:
	case S_IFCHR:
	case S_IFBLK:
		return rest || attr->size || !parts.more ? -EINVAL : 0;
	}
	return -EINVAL;
}

static int check_name(const char *name, u32 length)
{
	if (length > FAMFS_KERNEL_NAME_MAX)
		return -ENAMETOOLONG;
	if (memchr(name, 0, length) || memchr(name, '/', length))
		return -EINVAL;
	/* Empty, "." or "..". */
	return length <= 2 && !memcmp(name, "..", length) ? -EINVAL : 0;
}

static int check_present(const struct famfs_sync_op *op)
{
	const struct famfs_sync_extent *ranges = (const void *)(op + 1);
	u32 i;

	if (op->length % sizeof(*ranges))
		return -EINVAL;
	for (i = 0; i < op->length / sizeof(*ranges); i++)
		if (!IS_ALIGNED(ranges[i].offset | ranges[i].length, FAMFS_KERNEL_BLOCK) ||
		    ranges[i].offset > FAMFS_SIZE_MAX || ranges[i].length > FAMFS_SIZE_MAX)
			return -EINVAL;
	return 0;
}

static int check_event(const struct famfs_sync_op *op)
{
	const struct famfs_sync_event *event = (const void *)(op + 1);

	if (op->length < sizeof(*event) || !event->kind || event->kind > FAMFS_EVENT_GONE)
		return -EINVAL;
	if (event->kind <= FAMFS_EVENT_MOVED_TO)
		return check_name((const char *)(event + 1), op->length - sizeof(*event));
	return op->length == sizeof(*event) ? 0 : -EINVAL;
}

static int check_op(const struct famfs_mount *mount, const struct famfs_sync_op *op)
{
	switch (op->kind) {
	case FAMFS_SYNC_NODE:
		return op->id ? check_node(mount, op) : -EINVAL;
	case FAMFS_SYNC_LINK:
	case FAMFS_SYNC_ALIAS:
	case FAMFS_SYNC_UNNAME:
		if (op->id == FAMFS_KERNEL_ROOT)
			return -EINVAL;
		return check_name((const char *)(op + 1), op->length);
	case FAMFS_SYNC_UNLINK:
	case FAMFS_SYNC_FORGET:
		return op->length || op->id == FAMFS_KERNEL_ROOT ? -EINVAL : 0;
	case FAMFS_SYNC_PROBE:
	case FAMFS_SYNC_MARK:
	case FAMFS_SYNC_SWEEP:
	case FAMFS_SYNC_FAIL:
		return op->length ? -EINVAL : 0;
	case FAMFS_SYNC_PRESENT:
		return check_present(op);
	case FAMFS_SYNC_USAGE:
		return op->length == sizeof(struct famfs_sync_usage) ? 0 : -EINVAL;
	case FAMFS_SYNC_XATTRS:
		return famfs_xattrs_check((const u8 *)(op + 1), op->length);
	case FAMFS_SYNC_EVENT:
		return check_event(op);
	}
	return -EINVAL;
}

static int check_batch(const struct famfs_mount *mount, struct famfs_sync_op *op, void *end)
{
	for (; (void *)op < end; op = next_op(op)) {
		const size_t left = end - (void *)op;
		int err;

		if (left < sizeof(*op) || op->length > left - sizeof(*op) || op->reserved)
			return -EINVAL;
		err = check_op(mount, op);
		if (err)
			return err;
		cond_resched();
	}
	return 0;
}

static void set_attributes(struct famfs_node *node, const struct node_op *op, u64 mapped)
{
	node->attr = *op->attr;
	WRITE_ONCE(node->atime, op->more ? op->more->atime : op->attr->mtime);
	node->space = op->more ? op->more->space : mapped;
}

/* Under the map_lock of `inode`, if the node has one. */
static int replace_map(struct famfs_mount *mount, struct famfs_node *node, struct inode *inode,
		       const struct node_op *op, struct famfs_map *map)
{
	const struct famfs_sync_node *attr = op->attr;
	const u64 lost_from = famfs_map_diverges(node->map, map);
	/* What was absent may be cached from before its fill. */
	const bool flipped = (attr->flags ^ node->attr.flags) & FAMFS_NODE_PARTIAL;
	/* Versions from two servers can't be compared. */
	const bool expire = attr->version != node->attr.version || node->epoch != mount->epoch;

	if (inode && famfs_data_reserve(inode, famfs_map_bytes(map)))
		return -ENOMEM;
	if (node->map)
		node->map->lost_from = lost_from;
	if (flipped || lost_from != U64_MAX)
		famfs_present_forget(node);
	set_attributes(node, op, famfs_map_bytes(map));
	if (inode) {
		famfs_data_replace(inode, map, expire || flipped);
		famfs_inode_refresh(inode);
	} else {
		node->map = map;
	}
	return 0;
}

/* Only a writer can have the right to change the size, and no writer outlasts the mount. */
static void note_wanted(struct inode *inode, bool wanted)
{
	wanted &= atomic_read(&FAMFS_I(inode)->writers) > 0;
	WRITE_ONCE(FAMFS_I(inode)->wanted, wanted);
	if (wanted)
		famfs_settle_later(inode, 0);
}

static int update_file(struct famfs_mount *mount, struct famfs_node *node, struct inode *inode,
		       const struct node_op *op)
{
	const u32 count = op->rest_length / sizeof(struct famfs_sync_extent);
	struct famfs_map *old = node->map, *map = famfs_map_new(op->rest, count);
	int err;

	if (IS_ERR(map))
		return PTR_ERR(map);
	if (inode)
		down_write(&FAMFS_I(inode)->map_lock);
	err = replace_map(mount, node, inode, op, map);
	if (inode) {
		up_write(&FAMFS_I(inode)->map_lock);
		note_wanted(inode, op->attr->flags & FAMFS_NODE_WANTED);
	}
	if (err)
		kvfree(map);
	return err ?: famfs_retire(mount, node, old);
}

static struct famfs_node *add_node(struct famfs_mount *mount, u64 id, const struct node_op *op)
{
	const umode_t mode = op->attr->mode;
	struct famfs_node *node = famfs_node_new(mount, id, mode);

	if (node && (S_ISCHR(mode) || S_ISBLK(mode)))
		node->rdev = new_decode_dev(op->more->rdev);
	if (!node || !S_ISLNK(mode))
		return node;
	node->attr.size = op->attr->size;
	node->target = kmemdup_nul(op->rest, op->rest_length, GFP_KERNEL);
	if (node->target)
		return node;
	famfs_node_erase(mount, node);
	return NULL;
}

/* Only a file with several names needs this, as FAMFS_SYNC_LINK leaves no other. */
static void doubt_names(struct famfs_node *node)
{
	struct famfs_node *entry = NULL;

	while ((entry = famfs_name_next(node, entry)))
		entry->unconfirmed = true;
}

static int update_node(struct famfs_mount *mount, struct famfs_node *node,
		       const struct famfs_sync_op *op)
{
	struct inode *inode = node ? famfs_ilookup(mount, node) : NULL;
	const struct famfs_sync_node *attr;
	struct node_op parts = {};
	int err = 0;

	split_node(op, &parts);
	attr = parts.attr;
	node = node ?: add_node(mount, op->id, &parts);
	if (!node)
		return -ENOMEM;
	if (((node->attr.mode ^ attr->mode) & S_IFMT) ||
	    (S_ISLNK(attr->mode) && node->attr.size != attr->size)) {
		err = -EEXIST;
	} else if (S_ISREG(attr->mode)) {
		/* A file from O_TMPFILE that gets its name after its last writer has gone. */
		if (node->removed && attr->nlink) {
			WRITE_ONCE(node->removed, false);
			atomic_cmpxchg(&node->opens, -1, 0);
		}
		err = update_file(mount, node, inode, &parts);
	} else {
		set_attributes(node, &parts, 0);
		if (inode)
			famfs_inode_refresh(inode);
	}
	if (!(node->attr.flags & FAMFS_NODE_XATTRS))
		famfs_xattrs_replace(node, inode, NULL, 0);
	if (node->epoch != mount->epoch && !S_ISDIR(node->attr.mode) && node->attr.nlink > 1)
		doubt_names(node);
	node->epoch = mount->epoch;
	iput(inode);
	return err;
}

static int update_xattrs(struct famfs_mount *mount, struct famfs_node *node,
			 const struct famfs_sync_op *op)
{
	struct inode *inode = famfs_ilookup(mount, node);
	const int err = famfs_xattrs_replace(node, inode, (const u8 *)(op + 1), op->length);

	iput(inode);
	return err;
}

static void unname(struct famfs_mount *mount, struct famfs_node *node,
		   const struct famfs_sync_op *op)
{
	struct famfs_node *dir = famfs_node_find(mount, op->arg), *entry;

	if (!dir || !S_ISDIR(dir->attr.mode))
		return;
	entry = famfs_child_find(mount, dir, (const char *)(op + 1), op->length);
	if (famfs_node_behind(entry) == node)
		famfs_name_remove(entry);
}

static int forget_node(struct famfs_mount *mount, struct famfs_node *node)
{
	const bool is_kept = !list_empty(&node->retired_link);
	struct inode *inode = famfs_ilookup(mount, node);

	famfs_node_unlink(node);
	WRITE_ONCE(node->removed, true);
	if (inode)
		clear_nlink(inode);
	iput(inode);
	/* The server lets go of what it keeps for us only when the reaper asks. */
	return is_kept ? -EBUSY : famfs_retired_probe(mount, node);
}

static void sweep_names(struct famfs_node *node)
{
	struct famfs_node *entry, *next;

	for (entry = famfs_name_next(node, NULL); entry; entry = next) {
		next = famfs_name_next(node, entry);
		if (entry->unconfirmed)
			famfs_name_remove(entry);
	}
}

static void sweep(struct famfs_mount *mount)
{
	struct famfs_node *node, *next;

	for (node = famfs_node_from(mount, 0); node; node = next) {
		next = famfs_node_next(node);
		if (node->epoch != mount->epoch && node->id != FAMFS_KERNEL_ROOT)
			forget_node(mount, node);
		else
			sweep_names(node);
	}
}

static int mark_present(struct famfs_mount *mount, struct famfs_node *node,
			const struct famfs_sync_op *op)
{
	const struct famfs_sync_extent *ranges = (const void *)(op + 1);
	struct inode *inode;
	int err = 0;
	u32 i;

	if (!S_ISREG(node->attr.mode))
		return -EINVAL;
	inode = famfs_ilookup(mount, node);
	if (inode)
		down_write(&FAMFS_I(inode)->map_lock);
	for (i = 0; i < op->length / sizeof(*ranges) && !err; i++)
		err = famfs_present_mark(node, inode, ranges[i].offset, ranges[i].length);
	if (inode)
		up_write(&FAMFS_I(inode)->map_lock);
	iput(inode);
	return err;
}

static int apply_op(struct famfs_mount *mount, const struct famfs_sync_op *op)
{
	struct famfs_node *node = famfs_node_find(mount, op->id), *dir;

	switch (op->kind) {
	case FAMFS_SYNC_NODE:
		return update_node(mount, node, op);
	case FAMFS_SYNC_LINK:
	case FAMFS_SYNC_ALIAS:
		dir = famfs_node_find(mount, op->arg);
		if (!node || !dir)
			return -ENOENT;
		return famfs_node_link(mount, node, dir, (const char *)(op + 1), op->length,
				       op->kind == FAMFS_SYNC_LINK);
	case FAMFS_SYNC_UNNAME:
		if (node)
			unname(mount, node, op);
		break;
	case FAMFS_SYNC_XATTRS:
		return node ? update_xattrs(mount, node, op) : -ENOENT;
	case FAMFS_SYNC_EVENT:
		famfs_report(mount, op);
		break;
	case FAMFS_SYNC_UNLINK:
		if (node)
			famfs_node_unlink(node);
		break;
	case FAMFS_SYNC_FORGET:
		return node ? forget_node(mount, node) : 0;
	case FAMFS_SYNC_PROBE:
		return node ? famfs_retired_probe(mount, node) : 0;
	case FAMFS_SYNC_MARK:
		mount->epoch++;
		break;
	case FAMFS_SYNC_SWEEP:
		sweep(mount);
		break;
	case FAMFS_SYNC_PRESENT:
		return node ? mark_present(mount, node, op) : -ENOENT;
	case FAMFS_SYNC_USAGE:
		memcpy(&mount->usage, op + 1, sizeof(mount->usage));
		break;
	case FAMFS_SYNC_FAIL:
		WRITE_ONCE(mount->failed, true);
		famfs_mount_revoke(mount);
		break;
	}
	return 0;
}

long famfs_apply_batch(struct famfs_mount *mount, const struct famfs_ioc_sync *args)
{
	void __user *user = u64_to_user_ptr(args->ops);
	struct famfs_sync_op *op;
	void *batch, *end;
	long result;

	if (args->length > FAMFS_SYNC_MAX || !IS_ALIGNED(args->length, 8))
		return -EINVAL;
	batch = vmemdup_user(user, args->length);
	if (IS_ERR(batch))
		return PTR_ERR(batch);
	end = batch + args->length;
	result = check_batch(mount, batch, end);
	if (result)
		goto out;

	down_write(&mount->tree_lock);
	for (op = batch; (void *)op < end; op = next_op(op)) {
		op->result = apply_op(mount, op);
		cond_resched();
	}
	up_write(&mount->tree_lock);

	for (op = batch; (void *)op < end && result >= 0; op = next_op(op)) {
		struct famfs_sync_op __user *theirs = user + ((void *)op - batch);

		if (op->result)
			result = put_user(op->result, &theirs->result) ?: result + 1;
	}
out:
	kvfree(batch);
	return result;
}
