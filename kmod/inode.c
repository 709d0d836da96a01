// SPDX-License-Identifier: GPL-2.0
/* VFS inodes: made from nodes on lookup, and their attributes. */
#include <linux/blk_types.h>
#include <linux/pagemap.h>
#include <linux/posix_acl.h>

#include "famfs.h"

static const struct inode_operations famfs_symlink_inode_ops = {
	.get_link = simple_get_link,
	FAMFS_ATTRIBUTE_OPS,
};

static const struct inode_operations famfs_special_inode_ops = {
	FAMFS_ATTRIBUTE_OPS,
};

/* There is no page cache. With no read_folio, read-ahead leaves the file alone. */
const struct address_space_operations famfs_address_ops = {
	.dirty_folio = noop_dirty_folio,
};

static void refresh_size(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	const u64 space = famfs_map_bytes(fi->node->map), old = i_size_read(inode);
	const u64 size = max(fi->owns_size ? min(old, space) : 0, fi->node->attr.size);

	fi->room = min(fi->room, space);
	i_size_write(inode, size);
	if (size < old)
		unmap_mapping_range(inode->i_mapping, PAGE_ALIGN(size), 0, 1);
	/* Absent ranges count too, or `cp` would take the file for a sparse one. */
	inode->i_blocks = (fi->node->attr.flags & FAMFS_NODE_CACHED ? space : fi->node->space) >>
			  SECTOR_SHIFT;
}

/* To the server a draft has no name. */
static unsigned int links_of(const struct famfs_node *node)
{
	return node->removed ? 0 : node->attr.nlink ?: node->parent || S_ISDIR(node->attr.mode);
}

/* Takes over what the server last said. Under tree_lock and, for a file, map_lock. */
void famfs_inode_refresh(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	const struct famfs_sync_node *attr = &fi->node->attr;

	WRITE_ONCE(inode->i_mode, attr->mode);
	if (is_sxid(attr->mode))
		inode_set_flags(inode, 0, S_NOSEC);
	i_uid_write(inode, attr->uid);
	i_gid_write(inode, attr->gid);
	set_nlink(inode, links_of(fi->node));
	if (!fi->wrote && !fi->publishing)
		famfs_set_mtime(inode, ns_to_timespec64(attr->mtime));
	famfs_set_ctime(inode, ns_to_timespec64(attr->ctime));
	if (S_ISREG(attr->mode))
		refresh_size(inode);
	else
		i_size_write(inode, attr->size);
}

/* The server stamps with the precise clock; the coarse one would put a write before that. */
static struct timespec64 precise_time(void)
{
	struct timespec64 now;

	ktime_get_real_ts64(&now);
	return now;
}

/* Under map_lock, shared at least. */
void famfs_inode_wrote(struct inode *inode)
{
	struct timespec64 now, mtime = famfs_mtime(inode);

	/* Once a tick is enough, and lets writers on other CPUs keep their copies of the inode. */
	ktime_get_coarse_real_ts64(&now);
	if (READ_ONCE(FAMFS_I(inode)->wrote) && timespec64_compare(&mtime, &now) >= 0 &&
	    timespec64_to_ns(&mtime) - timespec64_to_ns(&now) < 2 * TICK_NSEC)
		return;
	now = precise_time();
	famfs_set_mtime(inode, now);
	famfs_set_ctime(inode, now);
	WRITE_ONCE(FAMFS_I(inode)->wrote, true);
}

static int is_node(struct inode *inode, void *node)
{
	return FAMFS_I(inode)->node == node;
}

static int set_node(struct inode *inode, void *data)
{
	struct famfs_node *node = data;

	refcount_inc(&node->refs);
	FAMFS_I(inode)->node = node;
	inode->i_ino = node->id;
	return 0;
}

static int init_file(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	const u64 space = famfs_map_bytes(fi->node->map);
	const int err = famfs_data_reserve(inode, space);

	if (err)
		return err;
	fi->chunks.count = famfs_chunks_for(space);
	inode->i_op = &famfs_file_inode_ops;
	inode->i_fop = &famfs_file_ops;
	inode->i_mapping->a_ops = &famfs_address_ops;
	inode->i_flags |= famfs_inode_flags(FAMFS_M(inode)->page_kind);
	return 0;
}

/* Under tree_lock. */
struct inode *famfs_iget(struct super_block *sb, struct famfs_node *node)
{
	struct inode *inode = iget5_locked(sb, node->id, is_node, set_node, node);

	if (!inode)
		return ERR_PTR(-ENOMEM);
	if (!famfs_inode_is_new(inode))
		return inode;
	if (S_ISDIR(node->attr.mode)) {
		inode->i_op = &famfs_dir_inode_ops;
		inode->i_fop = &famfs_dir_ops;
	} else if (S_ISLNK(node->attr.mode)) {
		inode->i_op = &famfs_symlink_inode_ops;
		inode->i_link = node->target;
	} else if (!S_ISREG(node->attr.mode)) {
		inode->i_op = &famfs_special_inode_ops;
		/* What passes through it is this host's alone. */
		inode->i_flags |= S_NOCMTIME;
		init_special_inode(inode, node->attr.mode, node->rdev);
	} else if (init_file(inode)) {
		iget_failed(inode);
		return ERR_PTR(-ENOMEM);
	}
	if (!node->rare)
		cache_no_acl(inode);
	famfs_inode_refresh(inode);
	unlock_new_inode(inode);
	return inode;
}

/* Under tree_lock, until after the iput(): unmount waits for that lock. */
struct inode *famfs_ilookup(struct famfs_mount *mount, struct famfs_node *node)
{
	if (!mount->sb || refcount_read(&node->refs) == 1)
		return NULL;
	return ilookup5(mount->sb, node->id, is_node, node);
}

int famfs_getattr(famfs_idmap *idmap, const struct path *path, struct kstat *stat, u32 mask,
		  unsigned int flags)
{
	struct inode *inode = d_inode(path->dentry);

	/* umount(8) looks at the root. */
	if (famfs_failed(FAMFS_M(inode)) && famfs_id(inode) != FAMFS_KERNEL_ROOT)
		return -ENODEV;
	famfs_fillattr(famfs_no_idmap, mask, inode, stat);
	stat->atime = ns_to_timespec64(READ_ONCE(FAMFS_I(inode)->node->atime));
	stat->attributes_mask |= STATX_ATTR_DAX;
	if (S_ISREG(inode->i_mode))
		stat->attributes |= STATX_ATTR_DAX;
	return 0;
}

/* While the module owns mtime, a new one goes out with the writes. Returns whether it does. */
static bool set_own_mtime(struct inode *inode, struct timespec64 mtime)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	bool owned;

	down_write(&fi->map_lock);
	owned = fi->wrote || fi->publishing;
	if (owned) {
		fi->wrote = true;
		famfs_set_mtime(inode, mtime);
		famfs_set_ctime(inode, precise_time());
	}
	up_write(&fi->map_lock);
	return owned;
}

/*
 * Does it change only the ctime, which can go out with the writes? The server has the last word, as
 * another host's change may not have come here yet (guarantee 9).
 */
static bool set_own_ctime(struct inode *inode, const struct famfs_request *request)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	const struct famfs_sync_node *attr = &fi->node->attr;
	u32 same = 0;
	bool owned;

	if (!request->flags || !READ_ONCE(fi->wrote))
		return false;
	down_write(&fi->map_lock);
	same |= request->mode == (attr->mode & S_IALLUGO) ? FAMFS_ATTR_MODE : 0;
	same |= request->uid == attr->uid ? FAMFS_ATTR_UID : 0;
	same |= request->gid == attr->gid ? FAMFS_ATTR_GID : 0;
	owned = fi->wrote && !(request->flags & ~same);
	if (owned)
		famfs_set_ctime(inode, precise_time());
	up_write(&fi->map_lock);
	return owned;
}

static void describe(const struct iattr *attr, struct famfs_request *request)
{
	if (attr->ia_valid & ATTR_MODE) {
		request->flags |= FAMFS_ATTR_MODE;
		request->mode = attr->ia_mode & S_IALLUGO;
	}
	if (attr->ia_valid & ATTR_UID) {
		request->flags |= FAMFS_ATTR_UID;
		request->uid = from_kuid(&init_user_ns, attr->ia_uid);
	}
	if (attr->ia_valid & ATTR_GID) {
		request->flags |= FAMFS_ATTR_GID;
		request->gid = from_kgid(&init_user_ns, attr->ia_gid);
	}
	if (attr->ia_valid & ATTR_MTIME) {
		request->flags |= FAMFS_ATTR_MTIME;
		request->mtime = timespec64_to_ns(&attr->ia_mtime);
	}
	if (attr->ia_valid & ATTR_ATIME) {
		request->flags |= FAMFS_ATTR_ATIME;
		request->atime = timespec64_to_ns(&attr->ia_atime);
	}
	if (attr->ia_valid & ATTR_SIZE) {
		request->flags |= FAMFS_ATTR_SIZE;
		request->size = attr->ia_size;
	}
}

int famfs_setattr(famfs_idmap *idmap, struct dentry *dentry, struct iattr *attr)
{
	struct inode *inode = d_inode(dentry);
	struct famfs_request request = { .op = FAMFS_OP_SETATTR, .id = famfs_id(inode) };
	const struct timespec64 now = precise_time();
	int err = setattr_prepare(famfs_no_idmap, dentry, attr);

	if (err)
		return err;
	if (!(attr->ia_valid & ATTR_MTIME_SET))
		attr->ia_mtime = now;
	if (!(attr->ia_valid & ATTR_ATIME_SET))
		attr->ia_atime = now;
	describe(attr, &request);
	if (request.flags & FAMFS_ATTR_SIZE) {
		/* i_rwsem keeps the file from growing again before the server has cut it. */
		err = famfs_settle(inode, FAMFS_SETTLE_PUBLISH | FAMFS_SETTLE_YIELD);
		if (err)
			return err;
	} else if ((request.flags & FAMFS_ATTR_MTIME) && set_own_mtime(inode, attr->ia_mtime)) {
		request.flags &= ~FAMFS_ATTR_MTIME;
	}
	if (set_own_ctime(inode, &request))
		request.flags |= FAMFS_ATTR_IF_CHANGED;
	err = request.flags ? famfs_ask(FAMFS_M(inode), &request, NULL) : 0;
	return err == -ESTALE ? famfs_path_gone(dentry) : err;
}
