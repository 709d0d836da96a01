// SPDX-License-Identifier: GPL-2.0
/* Open directories. A position is a name's hash, so it stays good as names come and go. */
#include "famfs.h"

struct famfs_dirent {
	u64 id, hash;
	u8 type, length;
	char name[];
};

static size_t dirent_size(u32 length)
{
	return ALIGN(offsetof(struct famfs_dirent, name) + length, 8);
}

static bool is_draft(const struct famfs_node *node)
{
	const size_t length = sizeof(FAMFS_DRAFT_PREFIX) - 1;

	return node->name_length >= length && !memcmp(node->name, FAMFS_DRAFT_PREFIX, length);
}

/* Copies out a page of entries, as emitting them can fault. Returns the bytes used. */
static size_t collect(struct inode *dir, u64 pos, void *page)
{
	struct famfs_mount *mount = FAMFS_M(dir);
	struct famfs_node *node;
	size_t used = 0;

	down_read(&mount->tree_lock);
	for (node = famfs_child_from(FAMFS_I(dir)->node, pos);
	     node && used + dirent_size(node->name_length) <= PAGE_SIZE;
	     node = famfs_child_next(node)) {
		struct famfs_dirent *entry = page + used;

		if (is_draft(node))
			continue;
		entry->id = famfs_node_behind(node)->id;
		entry->hash = node->hash;
		entry->type = fs_umode_to_dtype(famfs_node_behind(node)->attr.mode);
		entry->length = node->name_length;
		memcpy(entry->name, node->name, node->name_length);
		used += dirent_size(node->name_length);
	}
	up_read(&mount->tree_lock);
	return used;
}

static bool emit(struct dir_context *context, const void *page, size_t used)
{
	const struct famfs_dirent *entry;
	size_t at;

	for (at = 0; at < used; at += dirent_size(entry->length)) {
		entry = page + at;
		context->pos = entry->hash;
		if (!dir_emit(context, entry->name, entry->length, entry->id, entry->type))
			return false;
		context->pos++;
	}
	return used;
}

static int famfs_readdir(struct file *file, struct dir_context *context)
{
	struct inode *dir = file_inode(file);
	void *page;
	int err;

	if (famfs_failed(FAMFS_M(dir)))
		return -ENODEV;
	err = FAMFS_M(dir)->asks && !context->pos ? famfs_catch_up(dir) : 0;
	if (err)
		return err;
	if (!dir_emit_dots(file, context))
		return 0;
	page = kmalloc(PAGE_SIZE, GFP_KERNEL);
	if (!page)
		return -ENOMEM;
	while (emit(context, page, collect(dir, context->pos, page)))
		cond_resched();
	kfree(page);
	return 0;
}

static loff_t famfs_dir_llseek(struct file *file, loff_t offset, int whence)
{
	return generic_file_llseek_size(file, offset, whence, LLONG_MAX, LLONG_MAX);
}

static int famfs_dir_release(struct inode *inode, struct file *file)
{
	famfs_unlock(file);
	return 0;
}

const struct file_operations famfs_dir_ops = {
	.llseek = famfs_dir_llseek,
	.read = generic_read_dir,
	.iterate_shared = famfs_readdir,
	.release = famfs_dir_release,
	/* A change to a directory is committed before its call returns. */
	.fsync = noop_fsync,
	.flock = famfs_flock,
	.unlocked_ioctl = famfs_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};
