// SPDX-License-Identifier: GPL-2.0
/* The server's batches of changes to the tree: checked whole, then applied under one lock. */
#include <linux/uaccess.h>

#include "famfs.h"

static struct famfs_sync_op *next_op(struct famfs_sync_op *op)
{
	return (void *)(op + 1) + ALIGN((size_t)op->length, 8);
}

static int check_node(const struct famfs_mount *mount, const struct famfs_sync_op *op)
{
	const struct famfs_sync_node *attr = (const void *)(op + 1);
	u32 rest;

	if (op->length < sizeof(*attr))
		return -EINVAL;
	rest = op->length - sizeof(*attr);
	if ((attr->mode & ~(S_IFMT | S_IALLUGO)) || attr->size > FAMFS_SIZE_MAX ||
	    (attr->flags & ~(FAMFS_NODE_PARTIAL | FAMFS_NODE_CACHED)) ||
	    attr->flags == FAMFS_NODE_PARTIAL)
		return -EINVAL;
	switch (attr->mode & S_IFMT) {
	case S_IFREG:
		if (rest % sizeof(struct famfs_sync_extent))
			return -EINVAL;
		return famfs_map_check(mount, attr, (const void *)(attr + 1),
				       rest / sizeof(struct famfs_sync_extent));
	case S_IFLNK:
		if (!rest || rest > FAMFS_KERNEL_TARGET_MAX || rest != attr->size)
			return -EINVAL;
		return memchr(attr + 1, 0, rest) ? -EINVAL : 0;
	case S_IFDIR:
		return rest ? -EINVAL : 0;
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

static int check_op(const struct famfs_mount *mount, const struct famfs_sync_op *op)
{
	switch (op->kind) {
	case FAMFS_SYNC_NODE:
		return op->id ? check_node(mount, op) : -EINVAL;
	case FAMFS_SYNC_LINK:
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

/* Under the map_lock of `inode`, if the node has one. */
static int replace_map(struct famfs_mount *mount, struct famfs_node *node, struct inode *inode,
		       const struct famfs_sync_node *attr, struct famfs_map *map)
{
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
	node->attr = *attr;
	if (inode) {
		famfs_data_replace(inode, map, lost_from, expire || flipped);
		famfs_inode_refresh(inode);
	} else {
		node->map = map;
	}
	return 0;
}

static int update_file(struct famfs_mount *mount, struct famfs_node *node, struct inode *inode,
		       const struct famfs_sync_op *op)
{
	const struct famfs_sync_node *attr = (const void *)(op + 1);
	const u32 count = (op->length - sizeof(*attr)) / sizeof(struct famfs_sync_extent);
	struct famfs_map *old = node->map, *map = famfs_map_new((const void *)(attr + 1), count);
	int err;

	if (IS_ERR(map))
		return PTR_ERR(map);
	if (inode)
		down_write(&FAMFS_I(inode)->map_lock);
	err = replace_map(mount, node, inode, attr, map);
	if (inode)
		up_write(&FAMFS_I(inode)->map_lock);
	if (err)
		kvfree(map);
	return err ?: famfs_retire(mount, node, old);
}

static struct famfs_node *add_node(struct famfs_mount *mount, u64 id,
				   const struct famfs_sync_node *attr)
{
	struct famfs_node *node = famfs_node_new(mount, id, attr->mode);

	if (!node || !S_ISLNK(attr->mode))
		return node;
	node->attr.size = attr->size;
	node->target = kmemdup_nul((const char *)(attr + 1), attr->size, GFP_KERNEL);
	if (node->target)
		return node;
	famfs_node_erase(mount, node);
	return NULL;
}

static int update_node(struct famfs_mount *mount, struct famfs_node *node,
		       const struct famfs_sync_op *op)
{
	const struct famfs_sync_node *attr = (const void *)(op + 1);
	struct inode *inode = node ? famfs_ilookup(mount, node) : NULL;
	int err = 0;

	node = node ?: add_node(mount, op->id, attr);
	if (!node)
		return -ENOMEM;
	if (((node->attr.mode ^ attr->mode) & S_IFMT) ||
	    (S_ISLNK(attr->mode) && node->attr.size != attr->size)) {
		err = -EEXIST;
	} else if (S_ISREG(attr->mode)) {
		err = update_file(mount, node, inode, op);
	} else {
		node->attr = *attr;
		if (inode)
			famfs_inode_refresh(inode);
	}
	node->epoch = mount->epoch;
	iput(inode);
	return err;
}

static int forget_node(struct famfs_mount *mount, struct famfs_node *node)
{
	struct inode *inode = famfs_ilookup(mount, node);

	famfs_node_unlink(node);
	WRITE_ONCE(node->removed, true);
	if (inode)
		clear_nlink(inode);
	iput(inode);
	return famfs_retired_probe(mount, node);
}

static void sweep(struct famfs_mount *mount)
{
	struct famfs_node *node, *next;

	for (node = famfs_node_from(mount, 0); node; node = next) {
		next = famfs_node_next(node);
		if (node->epoch != mount->epoch && node->id != FAMFS_KERNEL_ROOT)
			forget_node(mount, node);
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
		dir = famfs_node_find(mount, op->arg);
		if (!node || !dir)
			return -ENOENT;
		return famfs_node_link(mount, node, dir, (const char *)(op + 1), op->length);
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
