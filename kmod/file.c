// SPDX-License-Identifier: GPL-2.0
/* Open files: their life, flock, FIEMAP, and the control call. */
#include <linux/fiemap.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "famfs.h"

/* What an open file has added to its inode's counts, as bits of private_data. */
enum {
	FILE_USER,
	FILE_WRITER,
	FILE_SHARED,
	FILE_EXCLUSIVE
};

/* Between tries for a lock that another host has. */
#define LOCK_PAUSE_MIN_NS (200 * NSEC_PER_USEC)
#define LOCK_PAUSE_MAX_NS (20 * NSEC_PER_MSEC)

static unsigned long *file_bits(struct file *file)
{
	return (unsigned long *)&file->private_data;
}

static atomic_t *count_of(struct file *file, unsigned int bit)
{
	struct famfs_inode *fi = FAMFS_I(file_inode(file));

	return bit == FILE_WRITER   ? &fi->writers
	       : bit == FILE_SHARED ? &fi->shared
				    : &fi->exclusive;
}

static int take(struct file *file, unsigned int bit)
{
	const int err = famfs_hold_take(file_inode(file), count_of(file, bit));

	/* Two threads may lock through one file at once. */
	if (!err && test_and_set_bit(bit, file_bits(file)))
		famfs_hold_drop(file_inode(file), count_of(file, bit));
	return err;
}

static int drop(struct file *file, unsigned int bit)
{
	if (!test_bit(bit, file_bits(file)) || !test_and_clear_bit(bit, file_bits(file)))
		return 0;
	return famfs_hold_drop(file_inode(file), count_of(file, bit));
}

/* With the only reference to the file. Returns whether it was the last user. */
static bool end_use(struct file *file)
{
	return __test_and_clear_bit(FILE_USER, file_bits(file)) &&
	       atomic_dec_and_test(&FAMFS_I(file_inode(file))->users);
}

static void put_open(struct inode *inode, struct file *file)
{
	struct famfs_node *node = FAMFS_I(inode)->node;
	const bool is_last = atomic_dec_and_test(&node->opens);

	if (end_use(file) && (FAMFS_M(inode)->asks || (READ_ONCE(node->held) & FAMFS_HOLD_OPEN)))
		famfs_settle(inode, 0);
	if (is_last && READ_ONCE(node->removed))
		famfs_retired_release(FAMFS_M(inode), node->id);
}

static int famfs_open(struct inode *inode, struct file *file)
{
	struct famfs_node *node = FAMFS_I(inode)->node;
	int err = 0;

	/* Counted first: pairs with famfs_retired_probe(), and with famfs_mount_revoke(). */
	if (!atomic_inc_unless_negative(&node->opens))
		return famfs_path_gone(file->f_path.dentry);
	atomic_inc(&FAMFS_I(inode)->users);
	__set_bit(FILE_USER, file_bits(file));
	file->f_mode |= FMODE_CAN_ODIRECT | FMODE_NOWAIT;
	if (famfs_failed(FAMFS_M(inode)))
		err = -ENODEV;
	else if ((file->f_mode & FMODE_WRITE) && (READ_ONCE(node->attr.flags) & FAMFS_NODE_CACHED))
		err = -EPERM;
	else if (file->f_mode & FMODE_WRITE)
		err = take(file, FILE_WRITER);
	else if (FAMFS_M(inode)->asks)
		err = famfs_settle(inode, 0);
	/* A writer's size may be waiting for a server. A reader needs only the hold. */
	if (err == -ENOTCONN && !(file->f_mode & FMODE_WRITE) &&
	    (READ_ONCE(node->held) & FAMFS_HOLD_OPEN))
		err = 0;
	if (err)
		put_open(inode, file);
	return err == -ESTALE ? famfs_path_gone(file->f_path.dentry) : err;
}

/*
 * Each close publishes. The last does all of release's work too, in the same request, while it can
 * report an error. A mapping or I/O under way would have a reference to the file.
 */
static int famfs_close(struct file *file, fl_owner_t owner)
{
	int err = 0;

	if (test_bit(FILE_WRITER, file_bits(file)) && file_count(file) == 1) {
		end_use(file);
		err = drop(file, FILE_WRITER);
	} else if (test_bit(FILE_WRITER, file_bits(file))) {
		err = famfs_settle(file_inode(file), FAMFS_SETTLE_PUBLISH);
	}
	famfs_ranges_close(file_inode(file), owner);
	return err;
}

static int famfs_release(struct inode *inode, struct file *file)
{
	drop(file, FILE_WRITER);
	famfs_unlock(file);
	famfs_ranges_close(inode, file);
	put_open(inode, file);
	return 0;
}

static int famfs_fsync(struct file *file, loff_t start, loff_t end, int data_only)
{
	if (famfs_failed(FAMFS_M(file_inode(file))))
		return -ENODEV;
	return famfs_settle(file_inode(file), FAMFS_SETTLE_PUBLISH)
		       ?: file_check_and_advance_wb_err(file);
}

/* Gives up the file's share in this host's lock. */
int famfs_unlock(struct file *file)
{
	const int err = drop(file, FILE_EXCLUSIVE);

	return drop(file, FILE_SHARED) ?: err;
}

/*
 * The server never waits for another host's lock, so the caller polls, and stays interruptible.
 * `*pause` begins as 0.
 */
int famfs_lock_pause(ktime_t *pause)
{
	*pause = clamp_t(ktime_t, *pause * 2, LOCK_PAUSE_MIN_NS, LOCK_PAUSE_MAX_NS);
	set_current_state(TASK_INTERRUPTIBLE);
	schedule_hrtimeout_range(pause, *pause / 4, HRTIMER_MODE_REL);
	return signal_pending(current) ? -ERESTARTSYS : 0;
}

static int lock_host(struct file *file, unsigned int bit, bool wait)
{
	ktime_t pause = 0;
	int err;

	do {
		err = take(file, bit);
	} while (err == -EAGAIN && wait && !(err = famfs_lock_pause(&pause)));
	return err;
}

/* The kernel arbitrates within the host, and then the server between hosts. */
int famfs_flock(struct file *file, int command, struct file_lock *lock)
{
	const unsigned char type = famfs_lock_type(lock);
	const unsigned int bit = type == F_WRLCK ? FILE_EXCLUSIVE : FILE_SHARED;
	int err;

	if (type != F_UNLCK && test_bit(bit, file_bits(file)))
		return 0;
	/* As everywhere, a conversion gives up the old lock first. */
	err = famfs_unlock(file);
	if (type != F_UNLCK && !err) {
		err = locks_lock_file_wait(file, lock);
		err = err ?: lock_host(file, bit, IS_SETLKW(command));
		if (!err)
			return 0;
	}
	famfs_lock_type(lock) = F_UNLCK;
	locks_lock_file_wait(file, lock);
	return err;
}

long famfs_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	struct inode *inode = file_inode(file);
	void __user *data = (void __user *)arg;
	struct famfs_call *call;
	int err = -EFAULT;

	if (command != FAMFS_IOC_CALL)
		return -ENOTTY;
	call = famfs_call_new(FAMFS_OP_CALL, famfs_id(inode), FAMFS_CALL_SIZE);
	if (!call)
		return -ENOMEM;
	call->request.uid = from_kuid(&init_user_ns, current_fsuid());
	call->request.gid = from_kgid(&init_user_ns, current_fsgid());
	if (!copy_from_user(call->data, data, FAMFS_CALL_SIZE))
		err = famfs_call(FAMFS_M(inode), call);
	if (!err && copy_to_user(data, call->data, FAMFS_CALL_SIZE))
		err = -EFAULT;
	famfs_call_put(call);
	return err;
}

static int famfs_fiemap(struct inode *inode, struct fiemap_extent_info *info, u64 pos, u64 count)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	int err = fiemap_prep(inode, info, pos, &count, 0);
	const u64 end = pos + count;

	for (pos = round_down(pos, PAGE_SIZE); !err && pos < end;) {
		u64 length, offset, next, next_offset;
		bool has_holes;
		u32 flags = 0;

		down_read(&fi->map_lock);
		/* An absent range is data that lies elsewhere, never a hole. */
		has_holes = !(fi->node->attr.flags & FAMFS_NODE_PARTIAL);
		length = famfs_map_find(fi->node->map, pos, &offset);
		next = famfs_map_find(fi->node->map, pos + length, &next_offset);
		if (pos + length + (has_holes && !next_offset ? next : 0) ==
		    famfs_map_bytes(fi->node->map))
			flags |= FIEMAP_EXTENT_LAST;
		up_read(&fi->map_lock);
		if (!length)
			break;
		if (!offset)
			flags |= FIEMAP_EXTENT_UNKNOWN;
		if (offset || !has_holes)
			err = fiemap_fill_next_extent(info, pos, offset, length, flags);
		pos += length;
	}
	return min(err, 0);
}

const struct inode_operations famfs_file_inode_ops = {
	FAMFS_ATTRIBUTE_OPS,
	.fiemap = famfs_fiemap,
};

const struct file_operations famfs_file_ops = {
	.open = famfs_open,
	.flush = famfs_close,
	.release = famfs_release,
	.llseek = famfs_llseek,
	.read_iter = famfs_read_iter,
	.write_iter = famfs_write_iter,
	.splice_read = famfs_splice_read,
	.splice_write = iter_file_splice_write,
	.fallocate = famfs_fallocate,
	.fsync = famfs_fsync,
	.mmap = famfs_mmap,
	.get_unmapped_area = thp_get_unmapped_area,
	.flock = famfs_flock,
	.lock = famfs_lock,
	.unlocked_ioctl = famfs_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};
