// SPDX-License-Identifier: GPL-2.0
/*
 * read, write and fallocate. The copy runs under map_lock with page faults off, as
 * the user's buffer may be a mapping of this very file; faults are taken in between.
 */
#include <linux/fs.h>
#include <linux/falloc.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>
#include <linux/uio.h>

#include "famfs.h"

/* Tries with no progress, each after a successful fault or fetch, before giving up. */
#define STALLS_MAX 4
/* How much of a user's buffer is faulted in at a time. */
#define FAULT_IN_SIZE SZ_256K

/* From the *_piece() functions: the file needs more room. */
#define NEEDS_ROOM (-ERANGE)

/* Under map_lock: the kernel's address of the start of a range, and how much lies there. */
static s64 reach(struct inode *inode, u64 pos, u64 length, bool write, void **address)
{
	struct famfs_device *device = FAMFS_M(inode)->client.device;
	phys_addr_t phys;
	u64 offset;
	s64 usable = famfs_data_use(inode, pos, length, write, &offset);

	if (usable < 0)
		return usable;
	usable = famfs_span(device, offset, usable, &phys);
	if (usable)
		usable = famfs_probe(device, offset, phys, usable);
	if (!usable)
		return -EIO;
	*address = __va(phys);
	return usable;
}

/* Returns the bytes copied, 0 at the end of the file, or -EFAULT if the copy got nowhere. */
static s64 read_piece(struct inode *inode, u64 pos, struct iov_iter *to)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	void *address;
	s64 result = 0;
	u64 size;

	down_read(&fi->map_lock);
	size = i_size_read(inode);
	if (pos < size)
		result = reach(inode, pos, min_t(u64, iov_iter_count(to), size - pos), false,
			       &address);
	if (result > 0) {
		pagefault_disable();
		result = (s64)_copy_mc_to_iter(address, result, to) ?: -EFAULT;
		pagefault_enable();
	}
	up_read(&fi->map_lock);
	return result;
}

/* Mends what stopped a read, if it can. Poison looks like a fault that faulting doesn't cure. */
static int unblock_read(struct kiocb *iocb, struct iov_iter *to, int err, unsigned int stalls)
{
	const size_t step = min_t(size_t, iov_iter_count(to), FAULT_IN_SIZE);

	if (err != -ENODATA && err != -EFAULT)
		return err;
	if (stalls > STALLS_MAX)
		return -EIO;
	if (err == -ENODATA && (iocb->ki_flags & IOCB_NOWAIT))
		return -EAGAIN;
	if (err == -ENODATA)
		return famfs_data_fetch(file_inode(iocb->ki_filp), iocb->ki_pos,
					iov_iter_count(to));
	if (!user_backed_iter(to))
		return famfs_iter_is_pipe(to) ? -EFAULT : -EIO;
	return fault_in_iov_iter_writeable(to, step) == step ? -EFAULT : 0;
}

ssize_t famfs_read_iter(struct kiocb *iocb, struct iov_iter *to)
{
	struct inode *inode = file_inode(iocb->ki_filp);
	unsigned int stalls = 0;
	ssize_t done = 0;
	s64 result = 0;

	if (famfs_failed(FAMFS_M(inode)))
		return -ENODEV;
	while (iov_iter_count(to) && (result = read_piece(inode, iocb->ki_pos, to))) {
		if (result > 0) {
			iocb->ki_pos += result;
			done += result;
			stalls = 0;
			if (!iov_iter_count(to))
				break;
		} else if ((result = unblock_read(iocb, to, result, ++stalls))) {
			break;
		}
		if (fatal_signal_pending(current))
			return done ?: -EINTR;
		cond_resched();
	}
	return done ?: result;
}

/* Under map_lock and i_rwsem: a mapping may have stored past the end, in the last page. */
static int zero_tail(struct inode *inode)
{
	const u64 size = i_size_read(inode);
	void *address;
	s64 length;

	if (PAGE_ALIGNED(size))
		return 0;
	length = reach(inode, size, PAGE_ALIGN(size) - size, true, &address);
	if (length < 0)
		return length;
	memset(address, 0, length);
	return 0;
}

/* `may_extend`: the caller holds i_rwsem. */
static s64 write_piece(struct inode *inode, u64 pos, struct iov_iter *from, bool may_extend)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	const u64 length = iov_iter_count(from);
	void *address;
	s64 result = 0;
	u64 size;

	down_read(&fi->map_lock);
	size = i_size_read(inode);
	if (pos + length > size && (!may_extend || pos + length > fi->room))
		result = NEEDS_ROOM;
	else if (pos > size)
		result = zero_tail(inode);
	result = result ?: reach(inode, pos, length, true, &address);
	if (result > 0) {
		pagefault_disable();
		result = (s64)_copy_from_iter_flushcache(address, result, from) ?: -EFAULT;
		pagefault_enable();
		/* Streaming stores are not ordered before the new size, or the unlock. */
		wmb();
	}
	if (result > 0) {
		famfs_inode_wrote(inode);
		if (pos + result > size)
			i_size_write(inode, pos + result);
	}
	up_read(&fi->map_lock);
	return result;
}

/* Returns -EAGAIN, with nothing written, if it needs i_rwsem and `locked` is false. */
static ssize_t write_all(struct kiocb *iocb, struct iov_iter *from, bool locked)
{
	struct inode *inode = file_inode(iocb->ki_filp);
	unsigned int stalls = 0;
	ssize_t done = 0;
	s64 result = 0;

	while (iov_iter_count(from)) {
		const size_t step = min_t(size_t, iov_iter_count(from), FAULT_IN_SIZE);

		result = write_piece(inode, iocb->ki_pos, from, locked);
		if (result > 0) {
			iocb->ki_pos += result;
			done += result;
			stalls = 0;
			if (!iov_iter_count(from))
				break;
			result = 0;
		} else if (result == NEEDS_ROOM && !locked) {
			result = -EAGAIN;
		} else if (result == NEEDS_ROOM) {
			result = famfs_grow(inode, iocb->ki_pos + iov_iter_count(from));
			/* Another host may have appended before we got the right to. */
			if (!result && !done && (iocb->ki_flags & IOCB_APPEND))
				iocb->ki_pos = i_size_read(inode);
		} else if (result == -EFAULT && ++stalls > STALLS_MAX) {
			result = -EIO;
		} else if (result == -EFAULT && fault_in_iov_iter_readable(from, step) < step) {
			result = 0;
		}
		if (!result && fatal_signal_pending(current))
			result = -EINTR;
		if (result)
			break;
		cond_resched();
	}
	return done ?: result;
}

ssize_t famfs_write_iter(struct kiocb *iocb, struct iov_iter *from)
{
	struct inode *inode = file_inode(iocb->ki_filp);
	ssize_t result = -EAGAIN;

	/* A write in place needs no lock against other writes. */
	if (!(iocb->ki_flags & IOCB_APPEND) && IS_NOSEC(inode)) {
		result = generic_write_checks(iocb, from);
		if (result > 0)
			result = write_all(iocb, from, false);
	}
	if (result == -EAGAIN && !(iocb->ki_flags & IOCB_NOWAIT)) {
		if (down_write_killable(&inode->i_rwsem))
			return -EINTR;
		result = generic_write_checks(iocb, from);
		if (result > 0)
			result = file_remove_privs(iocb->ki_filp) ?: write_all(iocb, from, true);
		inode_unlock(inode);
	}
	return result > 0 ? generic_write_sync(iocb, result) : result;
}

/* Under i_rwsem. */
static int extend_piece(struct inode *inode, u64 size, bool keep_size)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	int err = 0;

	down_read(&fi->map_lock);
	if (size > i_size_read(inode)) {
		if (size > fi->room)
			err = NEEDS_ROOM;
		else if (!keep_size)
			err = zero_tail(inode);
		if (!err && !keep_size) {
			i_size_write(inode, size);
			famfs_inode_wrote(inode);
		}
	}
	up_read(&fi->map_lock);
	return err;
}

long famfs_fallocate(struct file *file, int mode, loff_t offset, loff_t length)
{
	struct inode *inode = file_inode(file);
	const u64 size = offset + length;
	int err;

	if (mode & ~FALLOC_FL_KEEP_SIZE)
		return -EOPNOTSUPP;
	if (down_write_killable(&inode->i_rwsem))
		return -EINTR;
	err = inode_newsize_ok(inode, size) ?: file_remove_privs(file);
	while (!err && (err = extend_piece(inode, size, mode)) == NEEDS_ROOM)
		err = famfs_grow(inode, size);
	inode_unlock(inode);
	return err;
}
