// SPDX-License-Identifier: GPL-2.0
/*
 * Directories that another host has moved. Such a directory keeps its dentry, which follows only
 * when someone looks the new path up, and so may move under a walk that found it by the old one.
 */
#include <linux/delay.h>
#include <linux/hash.h>
#include <linux/namei.h>

#include "famfs.h"

/* A word holds a walker's pid, and the count of moves before it looked for its latest name. */
static atomic64_t *word_of_walker(struct famfs_moves *moves)
{
	return &moves->walkers[hash_32(current->pid, FAMFS_WALKER_BITS)];
}

static void note_walker(struct famfs_moves *moves)
{
	atomic64_set(word_of_walker(moves),
		     (u64)current->pid << 32 | (u32)atomic_read_acquire(&moves->count));
}

/* For famfs_moved_since(). If another task has taken the word, every move counts. */
u32 famfs_walk_began(struct famfs_mount *mount)
{
	const u64 word = atomic64_read(word_of_walker(&mount->moves));

	return word >> 32 == current->pid ? (u32)word : 0;
}

bool famfs_moved_since(struct inode *inode, u32 began)
{
	struct famfs_moves *moves = &FAMFS_M(inode)->moves;
	struct famfs_inode *fi = FAMFS_I(inode);
	u32 last;

	/* After the caller's look at the dentry. Pairs with famfs_splice(). */
	smp_rmb();
	if (atomic_read_acquire(&fi->moving))
		return true;
	last = smp_load_acquire(&fi->moved);
	return last && last - began - 1 < (u32)atomic_read(&moves->count) - began;
}

/*
 * The dentry can't follow while a rename is under way, not even our own. The server looks the
 * new path up, so stand back for that, for a while.
 */
static int await_move(struct famfs_moves *moves)
{
	const unsigned long now = jiffies;

	if (!time_in_range(xchg(&moves->last_clash, now), now - HZ / 2, now))
		WRITE_ONCE(moves->first_clash, now);
	if (time_after(now, READ_ONCE(moves->first_clash) + 2 * HZ))
		return -ESTALE;
	WRITE_ONCE(moves->standing_back, current);
	return famfs_begin_again();
}

/* The VFS calls this before it looks for each name, and for a path's first with no lock held. */
int famfs_dir_permission(famfs_idmap *idmap, struct inode *dir, int mask)
{
	struct famfs_mount *mount = FAMFS_M(dir);

	if (READ_ONCE(mount->moves.standing_back) == current) {
		if (mask & MAY_NOT_BLOCK)
			return -ECHILD;
		WRITE_ONCE(mount->moves.standing_back, NULL);
		msleep(1 + jiffies % 8);
	}
	if (mount->asks)
		note_walker(&mount->moves);
	return generic_permission(famfs_no_idmap, dir, mask);
}

/* As d_splice_alias(), for a lookup. */
struct dentry *famfs_splice(struct inode *inode, struct dentry *dentry)
{
	struct famfs_moves *moves;
	struct dentry *found;

	if (IS_ERR_OR_NULL(inode) || !S_ISDIR(inode->i_mode))
		return d_splice_alias(inode, dentry);
	moves = &FAMFS_M(inode)->moves;
	ihold(inode);
	atomic_inc_return(&FAMFS_I(inode)->moving);
	found = d_splice_alias(inode, dentry);
	if (!IS_ERR_OR_NULL(found)) {
		smp_store_release(&FAMFS_I(inode)->moved, atomic_inc_return(&moves->count));
		WRITE_ONCE(moves->first_clash, jiffies);
	}
	atomic_dec_return(&FAMFS_I(inode)->moving);
	iput(inode);
	/* ELOOP: it is still above its new parent, whose own dentry has not followed yet. */
	if (found == ERR_PTR(-ESTALE) || found == ERR_PTR(-ELOOP))
		return ERR_PTR(await_move(moves));
	return found;
}
