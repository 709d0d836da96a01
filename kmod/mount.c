// SPDX-License-Identifier: GPL-2.0
/* What a superblock and its servers share. It is made before the one, and outlives the others. */
#include <linux/file.h>
#include <linux/random.h>

#include "famfs.h"

/* Under tree_lock. Only an open file can be mapped, or be in the middle of a copy. */
void famfs_mount_revoke(struct famfs_mount *mount)
{
	struct famfs_node *node;

	for (node = famfs_node_from(mount, 0); node; node = famfs_node_next(node)) {
		struct inode *inode;

		inode = atomic_read(&node->opens) > 0 ? famfs_ilookup(mount, node) : NULL;
		if (!inode)
			continue;
		down_write(&FAMFS_I(inode)->map_lock);
		unmap_mapping_range(inode->i_mapping, 0, 0, 0);
		up_write(&FAMFS_I(inode)->map_lock);
		/* No dirty line may land later, when the space may be another host's. */
		if (!READ_ONCE(mount->failed))
			famfs_data_clean(inode);
		iput(inode);
	}
	wake_up_all(&mount->channel.changed);
}

int famfs_mount_anchor(struct famfs_mount *mount, int anchor_fd, u64 cookie)
{
	struct file *anchor = fget(anchor_fd);
	int err;

	if (!anchor)
		return -EBADF;
	down_write(&mount->tree_lock);
	err = famfs_members_check_anchor(mount, anchor);
	if (!err) {
		swap(mount->anchor, anchor);
		mount->cookie = cookie;
	}
	up_write(&mount->tree_lock);
	if (anchor)
		fput(anchor);
	return err;
}

static void free_mount(struct kref *refs)
{
	struct famfs_mount *mount = container_of(refs, struct famfs_mount, refs);

	/* The reaper of an unmounted file system drops the last reference itself. */
	if (current_work() != &mount->reaper.work)
		cancel_delayed_work_sync(&mount->reaper);
	cancel_delayed_work_sync(&mount->settler);
	cancel_delayed_work_sync(&mount->lapser);
	famfs_members_free(mount);
	famfs_tree_free(mount);
	famfs_channel_free(&mount->channel);
	if (mount->anchor)
		fput(mount->anchor);
	/* A path walk may be looking at it. */
	kfree_rcu(mount, rcu);
}

void famfs_mount_put(struct famfs_mount *mount)
{
	kref_put(&mount->refs, free_mount);
}

struct famfs_mount *famfs_mount_new(const struct famfs_ioc_create *args)
{
	struct famfs_mount *mount;
	int err;

	if ((args->flags & ~(FAMFS_MOUNT_COHERENT | FAMFS_MOUNT_ASKS | FAMFS_MOUNT_RANGES)) ||
	    !args->data_start || args->data_start > args->pool_size ||
	    !IS_ALIGNED(args->data_start, FAMFS_KERNEL_BLOCK))
		return ERR_PTR(-EINVAL);
	mount = kzalloc(sizeof(*mount), GFP_KERNEL);
	if (!mount)
		return ERR_PTR(-ENOMEM);
	kref_init(&mount->refs);
	mount->data_start = args->data_start;
	mount->coherent = args->flags & FAMFS_MOUNT_COHERENT;
	mount->asks = args->flags & FAMFS_MOUNT_ASKS;
	mount->ranges = args->flags & FAMFS_MOUNT_RANGES;
	memcpy(mount->note, args->note, sizeof(mount->note));
	get_random_bytes(&mount->name_key, sizeof(mount->name_key));
	init_rwsem(&mount->members_lock);
	init_rwsem(&mount->tree_lock);
	INIT_LIST_HEAD(&mount->retired_nodes);
	INIT_DELAYED_WORK(&mount->reaper, famfs_retired_reap);
	spin_lock_init(&mount->unsettled_lock);
	INIT_LIST_HEAD(&mount->unsettled);
	INIT_DELAYED_WORK(&mount->settler, famfs_settle_work);
	famfs_lease_init(mount);

	err = famfs_channel_init(&mount->channel);
	if (!err && !famfs_node_new(mount, FAMFS_KERNEL_ROOT, S_IFDIR))
		err = -ENOMEM;
	err = err ?: famfs_members_init(mount, args->pool_fd, args->pool_size);
	err = err ?: famfs_mount_anchor(mount, args->anchor_fd, args->cookie);
	err = err ?: famfs_channel_connect(&mount->channel);
	if (err) {
		famfs_mount_put(mount);
		return ERR_PTR(err);
	}
	return mount;
}
