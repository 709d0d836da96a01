// SPDX-License-Identifier: GPL-2.0
/*
 * read, write, seek and fallocate. The copy runs under map_lock with page faults off,
 * as the user's buffer may be a mapping of this very file; faults are taken in between.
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

/* From write_piece(): the file needs more room. */
#define NEEDS_ROOM (-ERANGE)

/* Under map_lock: the kernel's address of the start of a range, and how much lies there. */
static s64 reach(struct inode *inode, u64 pos, u64 length, bool write, void **address)
{
	struct famfs_device *device;
	phys_addr_t phys;
	u64 offset;
	s64 usable = famfs_data_use(inode, pos, length, write, &offset);

	if (usable < 0)
		return usable;
	device = famfs_member_at(FAMFS_M(inode), &offset, usable);
	usable = device ? famfs_span(device, offset, usable, &phys) : 0;
	if (usable)
		usable = famfs_probe(device, offset, phys, usable);
	if (!usable)
		return -EIO;
	*address = __va(phys);
	return usable;
}

/* Under map_lock. */
static s64 read_hole(struct inode *inode, u64 pos, u64 size, struct iov_iter *to)
{
	u64 offset;
	const u64 hole = famfs_map_find(FAMFS_I(inode)->node->map, pos, &offset);
	size_t done;

	pagefault_disable();
	done = iov_iter_zero(min3(hole, size - pos, FAMFS_CHUNK_SIZE), to);
	pagefault_enable();
	return (s64)done ?: -EFAULT;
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
	} else if (result == FAMFS_IN_HOLE) {
		result = read_hole(inode, pos, size, to);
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
		return length == FAMFS_IN_HOLE ? 0 : length;
	memset(address, 0, length);
	return 0;
}

/* `may_extend`: the caller holds i_rwsem. */
static s64 write_piece(struct kiocb *iocb, struct iov_iter *from, bool may_extend)
{
	struct inode *inode = file_inode(iocb->ki_filp);
	struct famfs_inode *fi = FAMFS_I(inode);
	const u64 length = iov_iter_count(from);
	void *address;
	s64 result = 0;
	u64 size, pos;

	down_read(&fi->map_lock);
	size = i_size_read(inode);
	/* Until we have room, other hosts may append. */
	if (iocb->ki_flags & IOCB_APPEND)
		iocb->ki_pos = size;
	pos = iocb->ki_pos;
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

		result = write_piece(iocb, from, locked);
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
			result = famfs_grow(inode, iocb->ki_pos,
					    iocb->ki_pos + iov_iter_count(from));
		} else if ((result == -ENODATA || result == FAMFS_IN_HOLE) &&
			   (iocb->ki_flags & IOCB_NOWAIT)) {
			result = -EAGAIN;
		} else if (result == -ENODATA) {
			result = famfs_lease_await(FAMFS_M(inode));
		} else if ((result == -EFAULT || result == FAMFS_IN_HOLE) &&
			   ++stalls > STALLS_MAX) {
			result = -EIO;
		} else if (result == FAMFS_IN_HOLE) {
			result = famfs_data_fill(inode, iocb->ki_pos, iov_iter_count(from), 0);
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
		/* A busy writer would keep the settler from i_rwsem. */
		if (READ_ONCE(FAMFS_I(inode)->wanted))
			famfs_settle(inode, FAMFS_SETTLE_MAKE_WAY);
		inode_unlock(inode);
	}
	return result > 0 ? generic_write_sync(iocb, result) : result;
}

/* Under map_lock. A cached file is all data. */
static loff_t find_data_or_hole(struct inode *inode, u64 pos, bool hole)
{
	const struct famfs_node *node = FAMFS_I(inode)->node;
	const u64 size = i_size_read(inode);
	u64 length, offset;

	if (pos >= size)
		return -ENXIO;
	for (; pos < size && (length = famfs_map_find(node->map, pos, &offset)); pos += length)
		if (hole == (!offset && !(node->attr.flags & FAMFS_NODE_PARTIAL)))
			return pos;
	return hole ? (loff_t)size : -ENXIO;
}

loff_t famfs_llseek(struct file *file, loff_t offset, int whence)
{
	struct inode *inode = file_inode(file);

	if (whence != SEEK_DATA && whence != SEEK_HOLE)
		return generic_file_llseek(file, offset, whence);
	down_read(&FAMFS_I(inode)->map_lock);
	offset = find_data_or_hole(inode, offset, whence == SEEK_HOLE);
	up_read(&FAMFS_I(inode)->map_lock);
	return offset < 0 ? offset : vfs_setpos(file, offset, inode->i_sb->s_maxbytes);
}

long famfs_fallocate(struct file *file, int mode, loff_t offset, loff_t length)
{
	struct inode *inode = file_inode(file);
	const struct famfs_request request = {
		.op = FAMFS_OP_ALLOCATE,
		.flags = mode,
		.id = famfs_id(inode),
		.offset = offset,
		.size = length,
	};
	int err;

	if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		return -EOPNOTSUPP;
	if (down_write_killable(&inode->i_rwsem))
		return -EINTR;
	err = mode & FALLOC_FL_PUNCH_HOLE ? 0 : inode_newsize_ok(inode, offset + length);
	err = err ?: file_remove_privs(file);
	/* As for a truncation, the size is the server's until the file next grows. */
	err = err ?: famfs_settle(inode, FAMFS_SETTLE_PUBLISH | FAMFS_SETTLE_YIELD);
	err = err ?: famfs_ask(FAMFS_M(inode), &request, NULL);
	inode_unlock(inode);
	return err;
}
