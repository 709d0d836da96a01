// SPDX-License-Identifier: GPL-2.0
/*
 * What this host holds of a file: the right to write it, a lock, room to grow into.
 * Each request states all that should be held, so after a lost reply or a new server
 * it is enough to send it again. An inode for which that is due is "unsettled".
 */
#include <linux/delay.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "famfs.h"

#define UNREAD_PATIENCE (10 * HZ)

/* Pages can stay pinned past the last close. */
static bool needs_open(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);

	if (!FAMFS_M(inode)->asks || !S_ISREG(inode->i_mode))
		return false;
	return atomic_read(&fi->users) || atomic_read(&fi->writers) ||
	       ((fi->node->held & FAMFS_HOLD_OPEN) && famfs_node_pinned(FAMFS_M(inode), fi->node));
}

static u32 wanted(struct famfs_inode *fi)
{
	const u32 hold = (atomic_read(&fi->writers) ? FAMFS_HOLD_WRITE : 0) |
			 (needs_open(&fi->vfs) ? FAMFS_HOLD_OPEN : 0);

	if (atomic_read(&fi->exclusive))
		return hold | FAMFS_HOLD_EXCLUSIVE;
	return atomic_read(&fi->shared) ? hold | FAMFS_HOLD_SHARED : hold;
}

void famfs_settle_later(struct inode *inode, unsigned long delay)
{
	struct famfs_mount *mount = FAMFS_M(inode);
	struct famfs_inode *fi = FAMFS_I(inode);

	spin_lock(&mount->unsettled_lock);
	if (list_empty(&fi->unsettled)) {
		ihold(inode);
		list_add_tail(&fi->unsettled, &mount->unsettled);
	}
	spin_unlock(&mount->unsettled_lock);
	/* A new server starts the work itself. */
	if (!famfs_channel_connected(&mount->channel))
		return;
	if (delay <= 1)
		mod_delayed_work(famfs_workqueue, &mount->settler, delay);
	else
		queue_delayed_work(famfs_workqueue, &mount->settler, delay);
}

static void queue_unsettled(struct inode *inode, unsigned long delay)
{
	WRITE_ONCE(FAMFS_I(inode)->in_doubt, true);
	famfs_settle_later(inode, delay);
}

/* Notes what there is to publish, and then writes back: no size covers bytes not in memory. */
static void begin_publishing(struct inode *inode, bool yield, struct famfs_request *request)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	struct timespec64 mtime;
	bool wrote;

	down_write(&fi->map_lock);
	if (yield)
		fi->room = 0;
	wrote = fi->wrote;
	fi->wrote = false;
	fi->publishing = true;
	mtime = famfs_mtime(inode);
	request->mtime = timespec64_to_ns(&mtime);
	request->size = i_size_read(inode);
	up_write(&fi->map_lock);

	if (famfs_data_write_back(inode) || wrote)
		request->flags = FAMFS_PUBLISH_WROTE;
}

static void end_publishing(struct inode *inode, bool yield, bool still_due)
{
	struct famfs_mount *mount = FAMFS_M(inode);
	struct famfs_inode *fi = FAMFS_I(inode);

	down_read(&mount->tree_lock);
	down_write(&fi->map_lock);
	fi->publishing = false;
	fi->wrote |= still_due;
	if (yield && !still_due) {
		fi->owns_size = false;
		WRITE_ONCE(fi->granted, 0);
	}
	famfs_inode_refresh(inode);
	up_write(&fi->map_lock);
	up_read(&mount->tree_lock);
}

/* Under hold_lock. Giving anything up publishes, and ends the growth. */
static int settle_locked(struct inode *inode, unsigned int how)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	struct famfs_node *node = fi->node;
	const bool doubt = xchg(&fi->in_doubt, false);
	const u32 want = wanted(fi);
	const bool closing = node->held & ~want & FAMFS_HOLD_OPEN;
	const bool giving_up = doubt || (node->held & ~want & ~FAMFS_HOLD_OPEN);
	const bool making_way = (how & FAMFS_SETTLE_MAKE_WAY) && xchg(&fi->wanted, false);
	const bool yield = giving_up || making_way || (how & FAMFS_SETTLE_YIELD);
	const bool publish = (giving_up || how) && S_ISREG(inode->i_mode);
	struct famfs_request request = { .op = FAMFS_OP_HOLD, .id = node->id, .hold = want };
	struct famfs_call *call = NULL;
	bool answered = true, wrote;
	int err = 0;

	if (publish)
		begin_publishing(inode, yield, &request);
	wrote = request.flags;
	if (making_way)
		request.flags |= FAMFS_MAKE_WAY;
	/* The server may let go, and die before it answers. */
	if (closing)
		WRITE_ONCE(node->held, node->held & ~FAMFS_HOLD_OPEN);
	if (request.flags || doubt || closing || want != node->held) {
		call = famfs_call_new(request.op, request.id, 0);
		err = -ENOMEM;
		answered = false;
		if (call) {
			call->request = request;
			err = famfs_call(FAMFS_M(inode), call);
			answered = call->answered || famfs_failed(FAMFS_M(inode));
		}
	}

	if (making_way && !answered)
		WRITE_ONCE(fi->wanted, true);
	/* A server that fails has still given up what it was told to, and has taken nothing. */
	if (answered)
		WRITE_ONCE(node->held, err ? node->held & want : want);
	else if (giving_up || request.flags || err != -ENOTCONN)
		queue_unsettled(inode, err == -EINTR ? 0 : HZ);
	if (publish)
		end_publishing(inode, yield,
			       err && wrote && (!answered || (want & FAMFS_HOLD_WRITE)));
	if (call)
		famfs_call_put(call);
	/* Nothing announces the end of a pin. */
	if ((want & FAMFS_HOLD_OPEN) && !atomic_read(&fi->users) && !atomic_read(&fi->writers))
		famfs_settle_later(inode, HZ / 4);
	/* With nothing written and nothing to take, a later try is as good. */
	return answered || wrote || (want & ~node->held) ? err : 0;
}

int famfs_settle(struct inode *inode, unsigned int how)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	int err;

	if (mutex_lock_killable(&fi->hold_lock)) {
		queue_unsettled(inode, 0);
		return -EINTR;
	}
	err = settle_locked(inode, how);
	mutex_unlock(&fi->hold_lock);
	return err;
}

/* Publishes what open files have written. Holding an inode keeps its place in the list. */
int famfs_publish_all(struct super_block *sb)
{
	struct inode *inode, *previous = NULL;
	int err = 0;

	spin_lock(&sb->s_inode_list_lock);
	list_for_each_entry(inode, &sb->s_inodes, i_sb_list) {
		const struct famfs_inode *fi = FAMFS_I(inode);

		if (!(atomic_read(&fi->writers) || READ_ONCE(fi->wrote)) || !igrab(inode))
			continue;
		spin_unlock(&sb->s_inode_list_lock);
		iput(previous);
		previous = inode;
		err = famfs_settle(inode, FAMFS_SETTLE_PUBLISH) ?: err;
		spin_lock(&sb->s_inode_list_lock);
	}
	spin_unlock(&sb->s_inode_list_lock);
	iput(previous);
	return err;
}

/* Adds a writer or a lock holder; `count` is one of the inode's. */
int famfs_hold_take(struct inode *inode, atomic_t *count)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	int err;

	/* Even if the last server gave it to us, nobody would publish the writes. */
	if (!famfs_channel_connected(&FAMFS_M(inode)->channel))
		return -ENOTCONN;
	if (mutex_lock_killable(&fi->hold_lock))
		return -EINTR;
	atomic_inc(count);
	err = settle_locked(inode, 0);
	if (err)
		atomic_dec(count);
	mutex_unlock(&fi->hold_lock);
	return err;
}

/* Counts a writer for whom the server opened the file as it made it. */
void famfs_hold_given(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);

	mutex_lock(&fi->hold_lock);
	atomic_inc(&fi->writers);
	WRITE_ONCE(fi->node->held, fi->node->held | FAMFS_HOLD_WRITE |
					   (FAMFS_M(inode)->asks ? FAMFS_HOLD_OPEN : 0));
	mutex_unlock(&fi->hold_lock);
}

int famfs_hold_drop(struct inode *inode, atomic_t *count)
{
	atomic_dec(count);
	return famfs_settle(inode, FAMFS_SETTLE_PUBLISH);
}

/* Under i_rwsem: gets room for a write. The reply brings the file's size up to date. */
int famfs_grow(struct inode *inode, u64 pos, u64 end)
{
	struct famfs_call *call = famfs_call_new(FAMFS_OP_GROW, famfs_id(inode), 0);
	struct famfs_inode *fi = FAMFS_I(inode);
	int err;

	if (!call)
		return -ENOMEM;
	if (mutex_lock_killable(&fi->hold_lock)) {
		famfs_call_put(call);
		return -EINTR;
	}
	call->request.offset = pos;
	call->request.size = end;
	call->request.own_size = fi->owns_size ? i_size_read(inode) : 0;
	err = famfs_call(FAMFS_M(inode), call);
	down_write(&fi->map_lock);
	if (err) {
		/* The server may have replaced the room by space that is not zeroed yet. */
		const u64 used = round_up(i_size_read(inode), FAMFS_KERNEL_BLOCK);

		fi->room = min(fi->room, used);
		WRITE_ONCE(fi->granted, min(fi->granted, used));
	} else {
		fi->room = min(call->value, famfs_map_bytes(fi->node->map));
		fi->owns_size = true;
		WRITE_ONCE(fi->granted, fi->room);
		if (fi->room < end)
			err = -EIO;
	}
	up_write(&fi->map_lock);
	famfs_call_put(call);
	mutex_unlock(&fi->hold_lock);
	return err;
}

static struct inode *pop_unsettled(struct famfs_mount *mount, struct list_head *list)
{
	struct famfs_inode *fi;

	spin_lock(&mount->unsettled_lock);
	fi = list_first_entry_or_null(list, struct famfs_inode, unsettled);
	if (fi)
		list_del_init(&fi->unsettled);
	spin_unlock(&mount->unsettled_lock);
	return fi ? &fi->vfs : NULL;
}

/*
 * A lock that is taken may be held by a writer who waits for another host, and that host for us to
 * make way on another file. i_rwsem keeps a write from being cut in two.
 */
static bool try_to_settle(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	const bool is_wanted = READ_ONCE(fi->wanted);
	bool done;

	if (is_wanted && !inode_trylock(inode))
		return false;
	done = mutex_trylock(&fi->hold_lock);
	if (done) {
		settle_locked(inode, is_wanted ? FAMFS_SETTLE_MAKE_WAY : 0);
		mutex_unlock(&fi->hold_lock);
	}
	if (is_wanted)
		inode_unlock(inode);
	return done;
}

/* Tries each once. Those that fail are back on the list. */
static void settle_all(struct famfs_mount *mount)
{
	struct inode *inode;
	LIST_HEAD(due);

	spin_lock(&mount->unsettled_lock);
	list_splice_init(&mount->unsettled, &due);
	spin_unlock(&mount->unsettled_lock);
	while ((inode = pop_unsettled(mount, &due))) {
		if (try_to_settle(inode))
			famfs_ranges_settle(inode);
		else
			famfs_settle_later(inode, 1);
		iput(inode);
	}
}

void famfs_settle_work(struct work_struct *work)
{
	settle_all(container_of(work, struct famfs_mount, settler.work));
}

/* At unmount: a last try. With no server, sizes that were never published are lost. */
void famfs_settle_finish(struct famfs_mount *mount)
{
	struct inode *inode;

	cancel_delayed_work_sync(&mount->settler);
	settle_all(mount);
	cancel_delayed_work_sync(&mount->settler);
	while ((inode = pop_unsettled(mount, &mount->unsettled))) {
		famfs_data_write_back(inode);
		iput(inode);
	}
}

/* Under tree_lock. */
static u32 held_of(struct famfs_node *node)
{
	u32 hold = READ_ONCE(node->held);

	if ((hold & FAMFS_HOLD_WRITE) && !node->removed && !famfs_name_next(node, NULL))
		hold |= FAMFS_HOLD_NAMELESS;
	if (READ_ONCE(node->has_holders))
		hold |= FAMFS_HOLD_RANGES;
	return list_empty(&node->retired_link) ? hold : hold | FAMFS_HOLD_SPACE;
}

long famfs_list_held(struct famfs_mount *mount, struct famfs_ioc_held __user *arg)
{
	struct famfs_ioc_held *list = kzalloc(sizeof(*list), GFP_KERNEL);
	const unsigned long end = jiffies + UNREAD_PATIENCE;
	struct famfs_node *node;
	long err = -EFAULT;

	if (!list)
		return -ENOMEM;
	if (get_user(list->after, &arg->after))
		goto out;
	/* Or what the last server gave with its last replies would be missing. */
	while (!list->after && atomic_read(&mount->channel.unread) && time_before(jiffies, end) &&
	       !fatal_signal_pending(current))
		msleep(1);
	down_read(&mount->tree_lock);
	for (node = list->after < U64_MAX ? famfs_node_from(mount, list->after + 1) : NULL;
	     node && list->count < ARRAY_SIZE(list->held); node = famfs_node_next(node)) {
		const u32 hold = held_of(node);
		struct famfs_held *held = &list->held[list->count];
		struct inode *inode;

		if (!hold)
			continue;
		inode = famfs_ilookup(mount, node);
		held->id = node->id;
		held->hold = hold;
		held->room = inode ? READ_ONCE(FAMFS_I(inode)->granted) : 0;
		list->count++;
		iput(inode);
	}
	up_read(&mount->tree_lock);
	err = copy_to_user(arg, list, sizeof(*list)) ? -EFAULT : 0;
out:
	kfree(list);
	return err;
}
