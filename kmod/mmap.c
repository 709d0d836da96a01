// SPDX-License-Identifier: GPL-2.0
/*
 * Page tables point straight at the pool. A shared page is writable only after a
 * fault has opened its chunk to writing; a private store gets the core's copy.
 * In a mapping that could store to it, a hole gets space at any fault, as on tmpfs.
 */
#include <linux/file.h>

#include "famfs.h"

/* How many more huge pages a load's fault may map. */
#define CHUNKS_AHEAD 15

/* With no pfn_mkwrite, a store can follow any fault unannounced. */
static bool lets_store(const struct vm_fault *vmf)
{
	return (vmf->vma->vm_flags & VM_SHARED) &&
	       ((vmf->flags & FAULT_FLAG_WRITE) || !vmf->vma->vm_ops->pfn_mkwrite);
}

/* Under map_lock: readies all that a fault covers, or gives 0 if it can't have all. */
static s64 use_range(struct vm_fault *vmf, u64 pos, u64 length, u64 *offset)
{
	const struct vm_area_struct *vma = vmf->vma;
	const bool write = lets_store(vmf);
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

/* `why` is what famfs_data_use() said. */
static int get_page_for(struct inode *inode, u64 pos, int why)
{
	if (why == FAMFS_IN_HOLE)
		return famfs_data_fill(inode, pos, PAGE_SIZE, FAMFS_FILL_FAULT);
	return famfs_data_fetch(inode, pos, PAGE_SIZE);
}

/* Lets go of the process's address space meanwhile, as a slow origin must stall no other thread. */
static vm_fault_t fetch_page(struct vm_fault *vmf, int why)
{
	struct file *file = vmf->vma->vm_file;
	struct inode *inode = file_inode(file);
	const u64 pos = (u64)vmf->pgoff << PAGE_SHIFT;
	u64 *unfetched = &FAMFS_I(inode)->unfetched;

	if (!(vmf->flags & FAULT_FLAG_ALLOW_RETRY))
		return get_page_for(inode, pos, why) ? VM_FAULT_SIGBUS : VM_FAULT_NOPAGE;
	if (vmf->flags & FAULT_FLAG_RETRY_NOWAIT)
		return VM_FAULT_RETRY;
	/* Once the lock is gone the answer can only be "retry", so the retry reports a failure. */
	if ((vmf->flags & FAULT_FLAG_TRIED) && cmpxchg(unfetched, ~pos, 0) == ~pos)
		return VM_FAULT_SIGBUS;
	get_file(file);
	release_fault_lock(vmf);
	if (get_page_for(inode, pos, why))
		WRITE_ONCE(*unfetched, ~pos);
	fput(file);
	return VM_FAULT_RETRY | VM_FAULT_MAJOR;
}

static bool needs_server(const struct vm_fault *vmf, s64 usable)
{
	return usable == -ENODATA || (usable == FAMFS_IN_HOLE && (vmf->vma->vm_flags & VM_SHARED));
}

/* Under map_lock: maps the chunk that lies so many after a fault's, if that takes no flush. */
static bool map_ahead(const struct vm_fault *vmf, unsigned int chunks)
{
	struct inode *inode = file_inode(vmf->vma->vm_file);
	struct vm_fault ahead = {
		.vma = vmf->vma,
		.address = vmf->address + chunks * PMD_SIZE,
		.flags = vmf->flags,
		.pmd = vmf->pmd + chunks,
	};
	struct famfs_device *device;
	u64 pos, offset;

	/* The fault has made sure of its own table only. */
	if (pmd_index(vmf->address) + chunks >= PTRS_PER_PMD ||
	    !famfs_fault_range(&ahead, FAMFS_HUGE_ORDER, &pos) ||
	    !pmd_none(READ_ONCE(*ahead.pmd)) || pos + PMD_SIZE > PAGE_ALIGN(i_size_read(inode)))
		return false;
	if (!FAMFS_M(inode)->coherent &&
	    !famfs_chunks_ready(&FAMFS_I(inode)->chunks, pos, PMD_SIZE, false))
		return false;
	if (use_range(&ahead, pos, PMD_SIZE, &offset) <= 0)
		return false;
	device = famfs_member_at(FAMFS_M(inode), &offset, PMD_SIZE);
	return device && famfs_insert(&ahead, FAMFS_HUGE_ORDER, device, offset) == VM_FAULT_NOPAGE;
}

static vm_fault_t fault_order(struct vm_fault *vmf, unsigned int order)
{
	struct inode *inode = file_inode(vmf->vma->vm_file);
	struct famfs_inode *fi = FAMFS_I(inode);
	vm_fault_t result = order ? VM_FAULT_FALLBACK : VM_FAULT_SIGBUS;
	unsigned int chunks = 1;
	u64 pos, offset;
	s64 usable;

	if (!famfs_fault_range(vmf, order, &pos))
		return VM_FAULT_FALLBACK;
	down_read(&fi->map_lock);
	usable = use_range(vmf, pos, PAGE_SIZE << order, &offset);
	if (usable > 0) {
		struct famfs_device *device = famfs_member_at(FAMFS_M(inode), &offset, usable);

		WRITE_ONCE(fi->node->was_mapped, true);
		if (device)
			result = famfs_insert(vmf, order, device, offset);
		if (order && result == VM_FAULT_NOPAGE && !lets_store(vmf))
			while (chunks <= CHUNKS_AHEAD && map_ahead(vmf, chunks))
				chunks++;
	} else if (order && needs_server(vmf, usable)) {
		/* Ask before falling back to small pages, as the whole chunk may come. */
		usable = use_range(vmf, (u64)vmf->pgoff << PAGE_SHIFT, PAGE_SIZE, &offset);
	} else if (!order && usable == FAMFS_IN_HOLE && !needs_server(vmf, usable)) {
		result = famfs_insert_zeros(vmf);
	}
	up_read(&fi->map_lock);
	return needs_server(vmf, usable) ? fetch_page(vmf, usable) : result;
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
	/* With the lease lapsed, or a hole punched, the entry is gone or about to go. */
	return usable > 0 ? 0 : needs_server(vmf, usable) ? VM_FAULT_NOPAGE : VM_FAULT_SIGBUS;
}

/*
 * The core may make a folio's entries writable together if one of them is dirty. A folio can lie
 * in two chunks, so a store to the other would never be written back.
 */
static int famfs_mprotect(struct vm_area_struct *vma, unsigned long start, unsigned long end,
			  unsigned long flags)
{
	if ((flags & VM_SHARED) && (flags & VM_WRITE) && flags != vma->vm_flags)
		unmap_mapping_range(vma->vm_file->f_mapping,
				    (loff_t)linear_page_index(vma, start) << PAGE_SHIFT,
				    end - start, 0);
	return 0;
}

static const struct vm_operations_struct famfs_vm_ops = {
	.fault = famfs_fault,
	.huge_fault = famfs_huge_fault,
	.pfn_mkwrite = famfs_pfn_mkwrite,
	.mprotect = famfs_mprotect,
};

static const struct vm_operations_struct famfs_pinnable_vm_ops = {
	.fault = famfs_fault,
	.huge_fault = famfs_huge_fault,
};

int famfs_mmap(struct file *file, struct vm_area_struct *vma)
{
	const struct famfs_mount *mount = FAMFS_M(file_inode(file));

	if (famfs_failed(mount))
		return -ENODEV;
	vm_flags_set(vma, famfs_vm_flags(vma, mount->page_kind));
	vma->vm_ops = mount->page_kind == FAMFS_PINNABLE ? &famfs_pinnable_vm_ops : &famfs_vm_ops;
	return 0;
}
