// SPDX-License-Identifier: GPL-2.0
/*
 * Page tables point straight at the pool. A shared page is writable only after a
 * fault has opened its chunk to writing; a private store gets the core's copy.
 */
#include <linux/file.h>

#include "famfs.h"

/* Under map_lock: readies all that a fault covers, or gives 0 if it can't have all. */
static s64 use_range(struct vm_fault *vmf, u64 pos, u64 length, u64 *offset)
{
	const struct vm_area_struct *vma = vmf->vma;
	/* With no pfn_mkwrite, a store can follow any fault unannounced. */
	const bool write = (vma->vm_flags & VM_SHARED) &&
			   ((vmf->flags & FAULT_FLAG_WRITE) || !vma->vm_ops->pfn_mkwrite);
	struct inode *inode = file_inode(vmf->vma->vm_file);
	s64 usable;

	if (pos + length > PAGE_ALIGN(i_size_read(inode)))
		return 0;
	usable = famfs_data_use(inode, pos, length, write, offset);
	if (usable < (s64)length)
		return min_t(s64, usable, 0);
	if (write && (vma->vm_flags & VM_WRITE))
		famfs_inode_wrote(inode);
	return usable;
}

/* Lets go of the process's address space meanwhile, as a slow origin must stall no other thread. */
static vm_fault_t fetch_page(struct vm_fault *vmf)
{
	struct file *file = vmf->vma->vm_file;
	struct inode *inode = file_inode(file);
	const u64 pos = (u64)vmf->pgoff << PAGE_SHIFT;
	u64 *unfetched = &FAMFS_I(inode)->unfetched;

	if (!(vmf->flags & FAULT_FLAG_ALLOW_RETRY))
		return famfs_data_fetch(inode, pos, PAGE_SIZE) ? VM_FAULT_SIGBUS : VM_FAULT_NOPAGE;
	if (vmf->flags & FAULT_FLAG_RETRY_NOWAIT)
		return VM_FAULT_RETRY;
	/* Once the lock is gone the answer can only be "retry", so the retry reports a failure. */
	if ((vmf->flags & FAULT_FLAG_TRIED) && cmpxchg(unfetched, ~pos, 0) == ~pos)
		return VM_FAULT_SIGBUS;
	get_file(file);
	release_fault_lock(vmf);
	if (famfs_data_fetch(inode, pos, PAGE_SIZE))
		WRITE_ONCE(*unfetched, ~pos);
	fput(file);
	return VM_FAULT_RETRY | VM_FAULT_MAJOR;
}

static vm_fault_t fault_order(struct vm_fault *vmf, unsigned int order)
{
	struct inode *inode = file_inode(vmf->vma->vm_file);
	struct famfs_inode *fi = FAMFS_I(inode);
	vm_fault_t result = order ? VM_FAULT_FALLBACK : VM_FAULT_SIGBUS;
	u64 pos, offset;
	s64 usable;

	if (!famfs_fault_range(vmf, order, &pos))
		return VM_FAULT_FALLBACK;
	down_read(&fi->map_lock);
	usable = use_range(vmf, pos, PAGE_SIZE << order, &offset);
	if (usable > 0) {
		WRITE_ONCE(fi->node->was_mapped, true);
		result = famfs_insert(vmf, order, FAMFS_M(inode)->client.device, offset);
	} else if (order && usable == -ENODATA) {
		/* Fetch before falling back to small pages: read-ahead may bring the whole chunk.
		 */
		usable = use_range(vmf, (u64)vmf->pgoff << PAGE_SHIFT, PAGE_SIZE, &offset);
	}
	up_read(&fi->map_lock);
	return usable == -ENODATA ? fetch_page(vmf) : result;
}

static vm_fault_t famfs_fault(struct vm_fault *vmf)
{
	return fault_order(vmf, 0);
}

static vm_fault_t famfs_huge_fault(struct vm_fault *vmf, famfs_fault_size size)
{
	return fault_order(vmf, famfs_fault_order(size));
}

/* The core makes the entry writable afterwards, unless it was zapped meanwhile. */
static vm_fault_t famfs_pfn_mkwrite(struct vm_fault *vmf)
{
	struct famfs_inode *fi = FAMFS_I(file_inode(vmf->vma->vm_file));
	u64 offset;
	s64 usable;

	down_read(&fi->map_lock);
	usable = use_range(vmf, (u64)vmf->pgoff << PAGE_SHIFT, PAGE_SIZE, &offset);
	up_read(&fi->map_lock);
	return usable > 0 ? 0 : VM_FAULT_SIGBUS;
}

static const struct vm_operations_struct famfs_vm_ops = {
	.fault = famfs_fault,
	.huge_fault = famfs_huge_fault,
	.pfn_mkwrite = famfs_pfn_mkwrite,
};

static const struct vm_operations_struct famfs_pinnable_vm_ops = {
	.fault = famfs_fault,
	.huge_fault = famfs_huge_fault,
};

int famfs_mmap(struct file *file, struct vm_area_struct *vma)
{
	const struct famfs_mount *mount = FAMFS_M(file_inode(file));
	const bool pinnable = mount->client.device->pinnable;

	if (famfs_failed(mount))
		return -ENODEV;
	vm_flags_set(vma, famfs_vm_flags(vma, pinnable));
	vma->vm_ops = pinnable ? &famfs_pinnable_vm_ops : &famfs_vm_ops;
	return 0;
}
