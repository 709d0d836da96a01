// SPDX-License-Identifier: GPL-2.0
/*
 * Names. Lookups are answered from the tree, once the server has caught up. A change is a
 * request that carries the ids on which the VFS checked permissions; if another host got
 * there first, the server says ESTALE, and the call begins again.
 */
#include <linux/fs_struct.h>
#include <linux/namei.h>
#include <linux/sched/signal.h>

#include "famfs.h"

/* The VFS tries again only once after ESTALE, and another host can be quicker twice. */
int famfs_begin_again(void)
{
	return current->flags & (PF_KTHREAD | PF_IO_WORKER) ? -ESTALE : restart_syscall();
}

#define CREDITS_MAX 64

/* d_fsdata counts lookups, each of which is good for one new beginning. */
static bool add_credit(struct dentry *dentry, long change)
{
	void *old = READ_ONCE(dentry->d_fsdata);

	do {
		if ((unsigned long)old + change > CREDITS_MAX)
			return false;
	} while (!try_cmpxchg(&dentry->d_fsdata, &old, old + change));
	return true;
}

/* For a file that has gone since its lookup. One that no lookup led to stays gone. */
int famfs_path_gone(struct dentry *dentry)
{
	return add_credit(dentry, -1) ? famfs_begin_again() : -ESTALE;
}

/* With no server, the tree is all that is known. */
int famfs_catch_up(struct inode *dir)
{
	const struct famfs_request request = { .op = FAMFS_OP_CATCH_UP, .dir = famfs_id(dir) };
	const int err = famfs_ask(FAMFS_M(dir), &request, NULL);

	return err == -ENOTCONN ? 0 : err;
}

/* A dentry's d_time is its node's count of moves when the two last agreed. */
static int is_in_place(struct dentry *dentry, struct inode *inode, unsigned int flags)
{
	struct famfs_node *node = FAMFS_I(inode)->node, *entry;
	struct famfs_mount *mount = FAMFS_M(inode);
	bool valid;

	if (READ_ONCE(dentry->d_time) == READ_ONCE(node->moves))
		return 1;
	if (flags & LOOKUP_RCU)
		return -ECHILD;

	down_read(&mount->tree_lock);
	spin_lock(&dentry->d_lock);
	entry = famfs_child_find(mount, FAMFS_I(d_inode(dentry->d_parent))->node,
				 dentry->d_name.name, dentry->d_name.len);
	valid = famfs_node_behind(entry) == node;
	if (valid)
		WRITE_ONCE(dentry->d_time, node->moves);
	spin_unlock(&dentry->d_lock);
	up_read(&mount->tree_lock);
	return valid;
}

static int famfs_revalidate(FAMFS_REVALIDATE_ARGS)
{
	struct inode *inode = d_inode_rcu(dentry);
	int result;
	u32 began;

	/* Another host may have made the name since. */
	if (!inode)
		return 0;
	if (!FAMFS_M(inode)->asks)
		return is_in_place(dentry, inode, flags);
	if (flags & LOOKUP_RCU)
		return -ECHILD;
	began = famfs_walk_began(FAMFS_M(inode));
	/* Nothing says which name is a path's first, so each asks. */
	result = famfs_catch_up(inode);
	/* A change finds other errors for itself, and they must not keep umount out. */
	if (result == -EINTR || (result && (flags & LOOKUP_OPEN)))
		return result;
	add_credit(dentry, 1);
	result = is_in_place(dentry, inode, flags);
	/* Its place may be right by now, and yet not the one that this walk was looking for. */
	return famfs_moved_since(inode, began) ? famfs_begin_again() : result;
}

static int famfs_dentry_delete(const struct dentry *dentry)
{
	return d_really_is_negative(dentry);
}

const struct dentry_operations famfs_dentry_ops = {
	.d_revalidate = famfs_revalidate,
	.d_delete = famfs_dentry_delete,
};

static struct inode *find_inode(struct inode *dir, struct dentry *dentry)
{
	struct famfs_mount *mount = FAMFS_M(dir);
	struct inode *inode = NULL;
	struct famfs_node *node;

	down_read(&mount->tree_lock);
	node = famfs_child_find(mount, FAMFS_I(dir)->node, dentry->d_name.name, dentry->d_name.len);
	node = famfs_node_behind(node);
	if (node) {
		inode = famfs_iget(dir->i_sb, node);
		dentry->d_time = node->moves;
		add_credit(dentry, 1);
	}
	up_read(&mount->tree_lock);
	return inode;
}

static struct dentry *look_up(struct inode *dir, struct dentry *dentry, bool catch_up)
{
	struct inode *inode;

	if (famfs_failed(FAMFS_M(dir)))
		return ERR_PTR(-ENODEV);
	if (dentry->d_name.len > FAMFS_KERNEL_NAME_MAX)
		return ERR_PTR(-ENAMETOOLONG);
	inode = find_inode(dir, dentry);
	if (inode ? FAMFS_M(dir)->asks : catch_up) {
		int err;

		if (!IS_ERR(inode))
			iput(inode);
		err = famfs_catch_up(dir);
		if (err)
			return ERR_PTR(err);
		inode = find_inode(dir, dentry);
	}
	return famfs_splice(inode, dentry);
}

static struct dentry *famfs_lookup(struct inode *dir, struct dentry *dentry, unsigned int flags)
{
	/* The request that follows finds out for itself, if the VFS lets it be made. */
	const bool creating = (flags & LOOKUP_EXCL) &&
			      !inode_permission(famfs_no_idmap, dir, MAY_WRITE | MAY_EXEC);

	return look_up(dir, dentry, !creating);
}

static struct famfs_call *name_call(u32 op, struct inode *dir, struct dentry *dentry,
				    const char *second)
{
	const u32 length = dentry->d_name.len + 1, extra = second ? strlen(second) + 1 : 0;
	const u64 id = d_really_is_positive(dentry) ? famfs_id(d_inode(dentry)) : 0;
	struct famfs_call *call;

	if (length + extra > FAMFS_REQUEST_DATA_MAX)
		return ERR_PTR(-ENAMETOOLONG);
	call = famfs_call_new(op, id, length + extra);
	if (!call)
		return ERR_PTR(-ENOMEM);
	call->request.dir = famfs_id(dir);
	memcpy(call->data, dentry->d_name.name, length - 1);
	if (second)
		memcpy(call->data + length, second, extra);
	return call;
}

/* Consumes the call. `hold`: what the server is to hold of the new file, for an open that follows.
 */
static struct inode *make_node(struct inode *dir, struct famfs_call *call, umode_t mode, u32 hold)
{
	const umode_t masked = S_ISLNK(mode) ? 0 : mode & current_umask();
	struct famfs_mount *mount = FAMFS_M(dir);
	struct famfs_node *node;
	struct inode *inode;
	u64 id;
	int err;

	if (IS_ERR(call))
		return ERR_CAST(call);
	call->request.mode |= mode & S_IALLUGO & ~masked;
	call->request.flags = masked;
	call->request.uid = from_kuid(&init_user_ns, current_fsuid());
	call->request.gid = from_kgid(&init_user_ns, current_fsgid());
	call->request.hold = hold;
	err = famfs_call(mount, call);
	id = call->value;
	if (err) {
		famfs_call_put(call);
		return ERR_PTR(err == -ESTALE ? famfs_begin_again() : err);
	}

	down_read(&mount->tree_lock);
	node = famfs_node_find(mount, id);
	if (node && !((node->attr.mode ^ mode) & S_IFMT))
		inode = famfs_iget(dir->i_sb, node);
	else
		inode = ERR_PTR(-ESTALE);
	up_read(&mount->tree_lock);
	if (hold && !IS_ERR(inode))
		famfs_hold_given(inode);
	famfs_call_put(call);
	/* No file will ever close it. */
	if (IS_ERR(inode) && hold)
		famfs_ask(mount, &(struct famfs_request){ .op = FAMFS_OP_HOLD, .id = id }, NULL);
	if (inode != ERR_PTR(-ESTALE))
		return inode;
	/* Made, and removed by another host since. Only a regular file's caller needs an inode. */
	return S_ISREG(mode) ? ERR_PTR(famfs_begin_again()) : NULL;
}

/* Consumes the inode. The dentry is checked against the tree at its first use. */
static int instantiate(struct dentry *dentry, struct inode *inode)
{
	struct dentry *alias;

	if (IS_ERR(inode))
		return PTR_ERR(inode);
	d_drop(dentry);
	if (!inode)
		return 0;
	dentry->d_time = 0;
	add_credit(dentry, 1);
	/* This fails only for a directory that has been moved already, and so was made. */
	alias = d_splice_alias(inode, dentry);
	if (!IS_ERR(alias))
		dput(alias);
	return 0;
}

static int famfs_create(famfs_idmap *idmap, struct inode *dir, struct dentry *dentry,
			FAMFS_CREATE_TAIL)
{
	struct famfs_call *call = name_call(FAMFS_OP_CREATE, dir, dentry, NULL);

	return instantiate(dentry, make_node(dir, call, mode | S_IFREG, 0));
}

static int famfs_mknod(famfs_idmap *idmap, struct inode *dir, struct dentry *dentry, umode_t mode,
		       dev_t rdev)
{
	struct famfs_call *call = name_call(FAMFS_OP_MKNOD, dir, dentry, NULL);

	if (IS_ERR(call))
		return PTR_ERR(call);
	call->request.mode = mode & S_IFMT;
	call->request.rdev = new_encode_dev(rdev);
	return instantiate(dentry, make_node(dir, call, mode, 0));
}

static famfs_mkdir_type famfs_mkdir(famfs_idmap *idmap, struct inode *dir, struct dentry *dentry,
				    umode_t mode)
{
	struct famfs_call *call = name_call(FAMFS_OP_MKDIR, dir, dentry, NULL);

	return famfs_mkdir_result(instantiate(dentry, make_node(dir, call, mode | S_IFDIR, 0)));
}

static int famfs_symlink(famfs_idmap *idmap, struct inode *dir, struct dentry *dentry,
			 const char *target)
{
	struct famfs_call *call = name_call(FAMFS_OP_SYMLINK, dir, dentry, target);

	return instantiate(dentry, make_node(dir, call, S_IFLNK | 0777, 0));
}

/* The writer that make_node() counted has become the open file's, unless that failed. */
static void pass_hold_on(struct inode *inode, int err)
{
	atomic_dec(&FAMFS_I(inode)->writers);
	if (err)
		famfs_settle(inode, 0);
}

static int famfs_tmpfile(famfs_idmap *idmap, struct inode *dir, struct file *file, umode_t mode)
{
	struct famfs_call *call = famfs_call_new(FAMFS_OP_TMPFILE, 0, 0);
	struct inode *inode;
	int err;

	if (!call)
		return -ENOMEM;
	call->request.dir = famfs_id(dir);
	inode = make_node(dir, call, mode | S_IFREG, FAMFS_HOLD_WRITE);
	if (IS_ERR(inode))
		return PTR_ERR(inode);
	/* Not d_tmpfile(), which marks the inode dirty: nothing here would clean it. */
	d_instantiate(file->f_path.dentry, inode);
	err = finish_open_simple(file, 0);
	pass_hold_on(inode, err);
	return err;
}

static int famfs_link(struct dentry *from, struct inode *dir, struct dentry *dentry)
{
	struct inode *inode = d_inode(from);
	struct famfs_call *call;
	/* A file from O_TMPFILE is whole when it gets its name. */
	int err = inode->i_nlink ? 0 : famfs_settle(inode, FAMFS_SETTLE_PUBLISH);

	if (err)
		return err;
	call = name_call(FAMFS_OP_LINK, dir, dentry, NULL);
	if (IS_ERR(call))
		return PTR_ERR(call);
	call->request.id = famfs_id(inode);
	err = famfs_call(FAMFS_M(dir), call);
	famfs_call_put(call);
	if (err == -ESTALE)
		err = famfs_path_gone(from);
	if (err)
		return err == -ESTALE ? -ENOENT : err;
	ihold(inode);
	return instantiate(dentry, inode);
}

/* One request both makes the file and opens it for writing. */
static int create_and_open(struct inode *dir, struct dentry *dentry, struct file *file,
			   umode_t mode)
{
	const u32 hold = file->f_mode & FMODE_WRITE ? FAMFS_HOLD_WRITE : 0;
	struct famfs_call *call = name_call(FAMFS_OP_CREATE, dir, dentry, NULL);
	struct inode *inode = make_node(dir, call, mode | S_IFREG, hold);
	int err;

	if (IS_ERR(inode))
		return PTR_ERR(inode);
	ihold(inode);
	err = instantiate(dentry, inode);
	if (!err) {
		file->f_mode |= FMODE_CREATED;
		err = finish_open(file, dentry, NULL);
	}
	if (hold)
		pass_hold_on(inode, err);
	iput(inode);
	return err;
}

static int famfs_atomic_open(struct inode *dir, struct dentry *dentry, struct file *file,
			     unsigned int flags, umode_t mode)
{
	struct dentry *found = NULL;
	int err;

	if (d_in_lookup(dentry))
		found = look_up(dir, dentry, !(flags & O_CREAT));
	if (!found && (flags & O_CREAT) && d_really_is_negative(dentry)) {
		err = create_and_open(dir, dentry, file, mode);
		if (err != -EEXIST || (flags & O_EXCL) || d_really_is_positive(dentry))
			return err;
		/* Another host made it, and the reply has brought it into the tree. */
		d_drop(dentry);
		found = look_up(dir, dentry, false);
		if (!found && d_really_is_negative(dentry))
			return famfs_begin_again();
	}
	return IS_ERR(found) ? PTR_ERR(found) : finish_no_open(file, found);
}

static int send(struct inode *dir, struct famfs_call *call)
{
	int err;

	if (IS_ERR(call))
		return PTR_ERR(call);
	err = famfs_call(FAMFS_M(dir), call);
	famfs_call_put(call);
	return err == -ESTALE ? famfs_begin_again() : err;
}

static int famfs_unlink(struct inode *dir, struct dentry *dentry)
{
	return send(dir, name_call(FAMFS_OP_UNLINK, dir, dentry, NULL));
}

static int famfs_rmdir(struct inode *dir, struct dentry *dentry)
{
	return send(dir, name_call(FAMFS_OP_RMDIR, dir, dentry, NULL));
}

static int famfs_rename(famfs_idmap *idmap, struct inode *dir, struct dentry *from,
			struct inode *to_dir, struct dentry *to, unsigned int flags)
{
	struct famfs_call *call;
	int err = 0;

	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	/* A draft is whole when it gets its name. */
	if (d_is_reg(from) && str_has_prefix(from->d_name.name, FAMFS_DRAFT_PREFIX))
		err = famfs_settle(d_inode(from), FAMFS_SETTLE_PUBLISH | FAMFS_SETTLE_YIELD);
	if (err)
		return err;
	call = name_call(FAMFS_OP_RENAME, dir, from, to->d_name.name);
	if (!IS_ERR(call)) {
		call->request.flags = flags;
		call->request.to_dir = famfs_id(to_dir);
		call->request.to_id = d_really_is_positive(to) ? famfs_id(d_inode(to)) : 0;
	}
	return send(dir, call);
}

const struct inode_operations famfs_dir_inode_ops = {
	.lookup = famfs_lookup,
	.permission = famfs_dir_permission,
	.atomic_open = famfs_atomic_open,
	.create = famfs_create,
	.mkdir = famfs_mkdir,
	.symlink = famfs_symlink,
	.mknod = famfs_mknod,
	.tmpfile = famfs_tmpfile,
	.link = famfs_link,
	.unlink = famfs_unlink,
	.rmdir = famfs_rmdir,
	.rename = famfs_rename,
	FAMFS_ATTRIBUTE_OPS,
};
