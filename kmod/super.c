// SPDX-License-Identifier: GPL-2.0
/* The superblock. mount(2) names a server's channel, whose tree is already filled. */
#include <linux/fs_context.h>
#include <linux/fs_parser.h>
#include <linux/module.h>
#include <linux/statfs.h>

#include "famfs.h"

static struct kmem_cache *inode_cache;

static struct inode *famfs_alloc_inode(struct super_block *sb)
{
	struct famfs_inode *fi = alloc_inode_sb(sb, inode_cache, GFP_KERNEL);

	if (!fi)
		return NULL;
	memset(fi, 0, offsetof(struct famfs_inode, vfs));
	init_rwsem(&fi->map_lock);
	mutex_init(&fi->chunk_lock);
	mutex_init(&fi->hold_lock);
	mutex_init(&fi->range_lock);
	INIT_LIST_HEAD(&fi->unsettled);
	INIT_LIST_HEAD(&fi->holders);
	fi->chunks.state = fi->few_chunks;
	fi->chunk_room = sizeof(fi->few_chunks);
	return &fi->vfs;
}

/* Nothing is dirty by now: a writer or the unsettled list would hold the inode. */
static void famfs_evict_inode(struct inode *inode)
{
	truncate_inode_pages_final(inode->i_mapping);
	clear_inode(inode);
	famfs_data_free(inode);
	famfs_ranges_free(inode);
}

/* After a grace period, as a path walk reads the node with no reference. */
static void famfs_free_inode(struct inode *inode)
{
	if (FAMFS_I(inode)->node)
		famfs_node_put(FAMFS_I(inode)->node);
	kmem_cache_free(inode_cache, FAMFS_I(inode));
}

static int famfs_statfs(struct dentry *dentry, struct kstatfs *stat)
{
	struct famfs_mount *mount = dentry->d_sb->s_fs_info;
	struct famfs_statfs tree = { 0 };
	struct famfs_call *call =
		famfs_call_new(FAMFS_OP_STATFS, famfs_id(d_inode(dentry)), sizeof(tree));

	if (!call)
		return -ENOMEM;
	memset(call->data, 0, sizeof(tree));
	/* With no server, the pool's last figures will do. */
	if (!famfs_call(mount, call))
		memcpy(&tree, call->data, sizeof(tree));
	famfs_call_put(call);
	stat->f_type = FAMFS_STATFS_MAGIC;
	stat->f_fsid = u64_to_fsid(huge_encode_dev(dentry->d_sb->s_dev));
	stat->f_namelen = FAMFS_KERNEL_NAME_MAX;
	stat->f_bsize = FAMFS_KERNEL_BLOCK;
	down_read(&mount->tree_lock);
	stat->f_blocks = mount->usage.size / FAMFS_KERNEL_BLOCK;
	stat->f_bfree = stat->f_bavail = mount->usage.free / FAMFS_KERNEL_BLOCK;
	stat->f_files = mount->usage.files_max;
	stat->f_ffree = mount->usage.files_max - min(mount->usage.files, mount->usage.files_max);
	up_read(&mount->tree_lock);
	if (tree.size) {
		stat->f_blocks = tree.size / FAMFS_KERNEL_BLOCK;
		stat->f_bfree = tree.free / FAMFS_KERNEL_BLOCK;
		stat->f_bavail = tree.available / FAMFS_KERNEL_BLOCK;
	}
	return 0;
}

/* Not for the unmount, which has made its last try: another failure would keep the inode. */
static int famfs_sync_fs(struct super_block *sb, int wait)
{
	const struct famfs_mount *mount = sb->s_fs_info;

	return wait && READ_ONCE(mount->sb) ? famfs_publish_all(sb) : 0;
}

static const struct super_operations famfs_super_ops = {
	.alloc_inode = famfs_alloc_inode,
	.evict_inode = famfs_evict_inode,
	.free_inode = famfs_free_inode,
	.statfs = famfs_statfs,
	.sync_fs = famfs_sync_fs,
};

/* Under tree_lock. */
static int claim_mount(struct super_block *sb, struct famfs_mount *mount)
{
	struct inode *root;

	if (mount->was_mounted)
		return -EBUSY;
	if (mount->read_only && !sb_rdonly(sb))
		return -EACCES;
	mount->was_mounted = true;
	mount->sb = sb;
	kref_get(&mount->refs);
	sb->s_fs_info = mount;

	root = famfs_iget(sb, famfs_node_find(mount, FAMFS_KERNEL_ROOT));
	if (IS_ERR(root))
		return PTR_ERR(root);
	sb->s_root = d_make_root(root);
	return sb->s_root ? 0 : -ENOMEM;
}

static int famfs_fill_super(struct super_block *sb, struct fs_context *context)
{
	struct famfs_mount *mount = context->fs_private;
	int err;

	sb->s_magic = FAMFS_STATFS_MAGIC;
	sb->s_op = &famfs_super_ops;
	set_default_d_op(sb, &famfs_dentry_ops);
	sb->s_xattr = famfs_xattr_handlers;
	sb->s_flags |= SB_NOATIME | SB_NOSEC | SB_POSIXACL;
	sb->s_blocksize = PAGE_SIZE;
	sb->s_blocksize_bits = PAGE_SHIFT;
	sb->s_maxbytes = FAMFS_SIZE_MAX;
	sb->s_time_gran = 1;
	sb->s_time_min = S64_MIN / NSEC_PER_SEC + 1;
	sb->s_time_max = S64_MAX / NSEC_PER_SEC - 1;

	down_write(&mount->tree_lock);
	err = claim_mount(sb, mount);
	up_write(&mount->tree_lock);
	return err;
}

static void famfs_kill_sb(struct super_block *sb)
{
	struct famfs_mount *mount = sb->s_fs_info;

	if (mount) {
		famfs_settle_finish(mount);
		down_write(&mount->tree_lock);
		WRITE_ONCE(mount->sb, NULL);
		up_write(&mount->tree_lock);
	}
	kill_anon_super(sb);
	if (mount)
		famfs_retired_unmounted(mount);
}

static const struct fs_parameter_spec famfs_parameters[] = { fsparam_u32("fd", 0), {} };

static int famfs_parse_param(struct fs_context *context, struct fs_parameter *parameter)
{
	struct fs_parse_result result;
	struct famfs_mount *mount;
	const int option = fs_parse(context, famfs_parameters, parameter, &result);

	if (option < 0)
		return option;
	if (context->fs_private || context->purpose == FS_CONTEXT_FOR_RECONFIGURE)
		return invalfc(context, "fd can be given only once");
	mount = famfs_control_mount(result.uint_32);
	if (!mount)
		return invalfc(context, "fd is not a mount server's channel");
	context->fs_private = mount;
	return 0;
}

static int famfs_get_tree(struct fs_context *context)
{
	if (!context->fs_private)
		return invalfc(context, "a mount needs its server: use `famfs mount`");
	return get_tree_nodev(context, famfs_fill_super);
}

static int famfs_reconfigure(struct fs_context *context)
{
	const struct famfs_mount *mount = context->root->d_sb->s_fs_info;
	const bool to_write = context->sb_flags_mask & ~context->sb_flags & SB_RDONLY;

	return to_write && mount->read_only ? -EACCES : 0;
}

static void famfs_free_context(struct fs_context *context)
{
	if (context->fs_private)
		famfs_mount_put(context->fs_private);
}

static const struct fs_context_operations famfs_context_ops = {
	.parse_param = famfs_parse_param,
	.get_tree = famfs_get_tree,
	.reconfigure = famfs_reconfigure,
	.free = famfs_free_context,
};

static int famfs_init_context(struct fs_context *context)
{
	context->ops = &famfs_context_ops;
	return 0;
}

struct file_system_type famfs_type = {
	.owner = THIS_MODULE,
	.name = "famfs",
	.init_fs_context = famfs_init_context,
	.parameters = famfs_parameters,
	.kill_sb = famfs_kill_sb,
};
MODULE_ALIAS_FS("famfs");

static void init_inode_once(void *object)
{
	inode_init_once(&((struct famfs_inode *)object)->vfs);
}

int famfs_super_init(void)
{
	int err;

	inode_cache = kmem_cache_create("famfs_inode", sizeof(struct famfs_inode), 0,
					SLAB_RECLAIM_ACCOUNT | SLAB_ACCOUNT, init_inode_once);
	if (!inode_cache)
		return -ENOMEM;
	err = famfs_tree_init() ?: register_filesystem(&famfs_type);
	if (err) {
		famfs_tree_exit();
		kmem_cache_destroy(inode_cache);
	}
	return err;
}

void famfs_super_exit(void)
{
	unregister_filesystem(&famfs_type);
	rcu_barrier();
	famfs_tree_exit();
	kmem_cache_destroy(inode_cache);
}
