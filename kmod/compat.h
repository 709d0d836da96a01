/* SPDX-License-Identifier: GPL-2.0 */
/* Every difference between kernels. Kbuild finds each HAVE_* in the kernel's headers. */
#ifndef FAMFS_COMPAT_H
#define FAMFS_COMPAT_H

#include <linux/dax.h>
#include <linux/fs.h>
#include <linux/huge_mm.h>
#include <linux/memremap.h>
#include <linux/mm.h>
#include <linux/pagemap.h>
#ifdef HAVE_FILELOCK_H
#include <linux/filelock.h>
#endif
#ifdef HAVE_PFN_T
#include <linux/pfn_t.h>
#endif

#ifndef CONFIG_X86_64
#error "famfs.ko maintains CPU caches on x86-64 only; elsewhere, mount through FUSE"
#endif
#if !defined(CONFIG_FS_DAX) || !defined(CONFIG_TRANSPARENT_HUGEPAGE)
#error "famfs.ko needs CONFIG_FS_DAX and CONFIG_TRANSPARENT_HUGEPAGE"
#endif
#if !defined(CONFIG_FS_POSIX_ACL) || !defined(CONFIG_FSNOTIFY)
#error "famfs.ko needs CONFIG_FS_POSIX_ACL and CONFIG_FSNOTIFY"
#endif

#define FAMFS_HUGE_ORDER (PMD_SHIFT - PAGE_SHIFT)

#ifdef HAVE_MNT_IDMAP
#define famfs_idmap struct mnt_idmap
#define famfs_no_idmap (&nop_mnt_idmap)
#else
#define famfs_idmap struct user_namespace
#define famfs_no_idmap (&init_user_ns)
#endif

#ifdef HAVE_FILLATTR_MASK
#define famfs_fillattr generic_fillattr
#else
#define famfs_fillattr(idmap, mask, inode, stat) generic_fillattr(idmap, inode, stat)
#endif

#ifdef HAVE_MTIME_ACCESSORS
#define famfs_mtime inode_get_mtime
#define famfs_set_mtime inode_set_mtime_to_ts
#else
#define famfs_mtime(inode) ((inode)->i_mtime)
#define famfs_set_mtime(inode, time) ((inode)->i_mtime = (time))
#endif

#ifdef HAVE_CTIME_ACCESSORS
#define famfs_set_ctime inode_set_ctime_to_ts
#else
#define famfs_set_ctime(inode, time) ((inode)->i_ctime = (time))
#endif

#ifdef HAVE_INODE_STATE_READ
#define famfs_inode_is_new(inode) (inode_state_read_once(inode) & I_NEW)
#else
#define famfs_inode_is_new(inode) ((inode)->i_state & I_NEW)
#endif

#ifdef HAVE_FILE_LOCK_CORE
#define famfs_lock_type(lock) ((lock)->c.flc_type)
#define famfs_lock_flags(lock) ((lock)->c.flc_flags)
#define famfs_lock_owner(lock) ((lock)->c.flc_owner)
#define famfs_lock_pid(lock) ((lock)->c.flc_pid)
#else
#define famfs_lock_type(lock) ((lock)->fl_type)
#define famfs_lock_flags(lock) ((lock)->fl_flags)
#define famfs_lock_owner(lock) ((lock)->fl_owner)
#define famfs_lock_pid(lock) ((lock)->fl_pid)
#endif

#ifdef HAVE_GET_INODE_ACL
#define FAMFS_GET_ACL get_inode_acl
#define FAMFS_ACL_HANDLERS
#else
#define FAMFS_GET_ACL get_acl
#define FAMFS_ACL_HANDLERS &posix_acl_access_xattr_handler, &posix_acl_default_xattr_handler,
#endif

#ifdef HAVE_SET_ACL_DENTRY
#define famfs_acl_target struct dentry
#define famfs_acl_inode d_inode
#define famfs_acl_dentry(target) (target)
#else
#define famfs_acl_target struct inode
#define famfs_acl_inode(target) (target)
#define famfs_acl_dentry(target) NULL
#endif

#ifdef HAVE_COPY_SPLICE_READ
#define famfs_splice_read copy_splice_read
#define famfs_iter_is_pipe(iter) false
#else
#define famfs_splice_read generic_file_splice_read
#define famfs_iter_is_pipe iov_iter_is_pipe
#endif

#ifdef HAVE_REVALIDATE_NAME
#define FAMFS_REVALIDATE_ARGS                                                                      \
	struct inode *dir, const struct qstr *name, struct dentry *dentry, unsigned int flags
#else
#define FAMFS_REVALIDATE_ARGS struct dentry *dentry, unsigned int flags
#endif

#ifdef HAVE_MKDIR_DENTRY
#define famfs_mkdir_type struct dentry *
#define famfs_mkdir_result(err) ERR_PTR(err)
#else
#define famfs_mkdir_type int
#define famfs_mkdir_result(err) (err)
#endif

#ifdef HAVE_CREATE_EXCL
#define FAMFS_CREATE_TAIL umode_t mode, bool exclusive
#else
#define FAMFS_CREATE_TAIL umode_t mode
#endif

#ifndef HAVE_SET_DEFAULT_D_OP
#define set_default_d_op(sb, ops) ((sb)->s_d_op = (ops))
#endif

#ifndef HAVE_VM_FLAGS_SET
#define vm_flags_set(vma, flags) ((vma)->vm_flags |= (flags))
#endif

#ifndef HAVE_RELEASE_FAULT_LOCK
#define release_fault_lock(vmf) mmap_read_unlock((vmf)->vma->vm_mm)
#endif

#ifdef HAVE_FAULT_ORDER
#define famfs_fault_size unsigned int
#define famfs_fault_order(size) (size)
#else
#define famfs_fault_size enum page_entry_size
#define famfs_fault_order(size) ((unsigned int)(size)*FAMFS_HUGE_ORDER)
#endif

#ifdef HAVE_PAGEMAP_BY_PFN
#define famfs_get_pagemap get_dev_pagemap
#else
#define famfs_get_pagemap(pfn) get_dev_pagemap(pfn, NULL)
#endif

#ifdef HAVE_PFN_T
#define famfs_pfn pfn_t
#define famfs_pfn_phys pfn_t_to_phys
#else
#define famfs_pfn unsigned long
#define famfs_pfn_phys PFN_PHYS
#endif

/*
 * How device memory gets into page tables. The kernel refuses long-term pins of an S_DAX file,
 * and of a mapping that asks to be told of its first store.
 */
enum famfs_page_kind {
	FAMFS_PINNABLE,	  /* its files do without both */
	FAMFS_DAX_PAGES,  /* they have both */
	FAMFS_BARE_FRAMES /* as in a driver's mapping: nothing can refer to them */
};

#define famfs_inode_flags(kind) ((kind) == FAMFS_DAX_PAGES ? S_DAX : 0)

#ifdef HAVE_DAX_FOLIO_RESET

/* Gives idle pages the form that /dev/dax's have: one reference, and huge if they can be. */
static inline void famfs_make_folios(unsigned long pfn, unsigned long end)
{
	unsigned int order = end - pfn == BIT(FAMFS_HUGE_ORDER) ? FAMFS_HUGE_ORDER : 0;
	unsigned long at;

	/* A huge folio would hide the mark of a poisoned page. */
	for (at = pfn; at < end && order; at++)
		if (folio_ref_count(pfn_folio(at)) || PageHWPoison(pfn_to_page(at)))
			order = 0;
	for (; pfn < end; pfn += BIT(order)) {
		struct page *page = pfn_to_page(pfn);
		struct dev_pagemap *pagemap = page_pgmap(page);

		if (folio_ref_count(page_folio(page)))
			continue;
		zone_device_page_init(page, pagemap, order);
		/* It leaves a lock and references to the pagemap, for a driver that frees pages. */
		folio_unlock(page_folio(page));
		percpu_ref_put_many(&pagemap->ref, BIT(order));
	}
}

/* One that is still referred to has to stay, until it is claimed and released again. */
static inline void famfs_unmake_folio(struct folio *folio)
{
	if (folio_ref_freeze(folio, 1))
		dax_folio_reset_order(folio);
}

#else

static inline void famfs_make_folios(unsigned long pfn, unsigned long end)
{
}

static inline void famfs_unmake_folio(struct folio *folio)
{
}

#endif

#ifdef HAVE_DAX_FOLIOS

/* Page tables count as references, and a huge entry needs a folio of just its size. */
static inline enum famfs_page_kind famfs_page_kind_of(const struct dev_pagemap *pagemap)
{
	if (pagemap->type == MEMORY_DEVICE_GENERIC && pagemap->vmemmap_shift <= FAMFS_HUGE_ORDER)
		return FAMFS_PINNABLE;
#ifdef HAVE_DAX_FOLIO_RESET
	if (pagemap->type == MEMORY_DEVICE_FS_DAX && !pagemap->vmemmap_shift)
		return FAMFS_DAX_PAGES;
#endif
	return FAMFS_BARE_FRAMES;
}

/* Any device may be looked at, even one whose pages another file system is making folios of. */
#define famfs_aperture_kind(kind) ((kind) == FAMFS_DAX_PAGES ? FAMFS_BARE_FRAMES : (kind))
#define famfs_needs_claim(vma) (!((vma)->vm_flags & (VM_PFNMAP | VM_MIXEDMAP)))

/* A private mapping can't be VM_PFNMAP, and only that keeps pins off huge bare frames. */
static inline vm_flags_t famfs_vm_flags(const struct vm_area_struct *vma, enum famfs_page_kind kind)
{
	if (kind != FAMFS_BARE_FRAMES)
		return VM_HUGEPAGE;
	return VM_HUGEPAGE | (vma->vm_flags & VM_MAYSHARE ? VM_PFNMAP : VM_MIXEDMAP);
}

#ifdef HAVE_PFN_T
#define famfs_frame(phys) phys_to_pfn_t(phys, PFN_DEV)
#else
#define famfs_frame PHYS_PFN
#endif

static inline vm_fault_t famfs_insert_pte(struct vm_fault *vmf, phys_addr_t phys, bool write)
{
	if (vmf->vma->vm_flags & VM_PFNMAP)
		return vmf_insert_pfn(vmf->vma, vmf->address, PHYS_PFN(phys));
	if (vmf->vma->vm_flags & VM_MIXEDMAP)
		return vmf_insert_mixed(vmf->vma, vmf->address, famfs_frame(phys));
	return vmf_insert_page_mkwrite(vmf, pfn_to_page(PHYS_PFN(phys)), write);
}

static inline vm_fault_t famfs_insert_zero_pte(struct vm_fault *vmf)
{
	return famfs_insert_pte(vmf, PFN_PHYS(page_to_pfn(ZERO_PAGE(0))), false);
}

static inline vm_fault_t famfs_insert_pmd(struct vm_fault *vmf, phys_addr_t phys, bool write)
{
	struct folio *folio = pfn_folio(PHYS_PFN(phys));

	if (vmf->vma->vm_flags & VM_PFNMAP)
		return vmf_insert_pfn_pmd(vmf, famfs_frame(phys), write);
	if ((vmf->vma->vm_flags & VM_MIXEDMAP) || folio_order(folio) != FAMFS_HUGE_ORDER)
		return VM_FAULT_FALLBACK;
	return vmf_insert_folio_pmd(vmf, folio, write);
}

/* A neighbour in the folio may be mapped or unmapped between two reads. */
static inline bool famfs_folio_pinned(struct folio *folio)
{
	const int mapped_before = folio_mapcount(folio);
	const int references = folio_ref_count(folio);

	return folio_maybe_dma_pinned(folio) ||
	       references - min(mapped_before, folio_mapcount(folio)) > 1;
}

#else

/* Page tables take no references, and an idle page has one. */
#ifdef HAVE_HUGE_FAULT_WITHOUT_DAX
#define famfs_page_kind_of(pagemap)                                                                \
	((pagemap)->type == MEMORY_DEVICE_GENERIC ? FAMFS_PINNABLE : FAMFS_DAX_PAGES)
#else
#define famfs_page_kind_of(pagemap) FAMFS_DAX_PAGES
#endif
#define famfs_aperture_kind(kind) (kind)
#define famfs_needs_claim(vma) ((vma)->vm_flags & VM_SHARED)
/* Without S_DAX, only VM_MIXEDMAP tells the core that these are no ordinary pages. */
#define famfs_vm_flags(vma, kind) (VM_HUGEPAGE | ((kind) == FAMFS_PINNABLE ? VM_MIXEDMAP : 0))

static inline vm_fault_t famfs_insert_pte(struct vm_fault *vmf, phys_addr_t phys, bool write)
{
	/* If this is read-only, a store faults once more, into pfn_mkwrite or the core's copy. */
	return vmf_insert_mixed(vmf->vma, vmf->address, phys_to_pfn_t(phys, PFN_DEV | PFN_MAP));
}

static inline vm_fault_t famfs_insert_zero_pte(struct vm_fault *vmf)
{
	return vmf_insert_mixed(vmf->vma, vmf->address, page_to_pfn_t(ZERO_PAGE(0)));
}

static inline vm_fault_t famfs_insert_pmd(struct vm_fault *vmf, phys_addr_t phys, bool write)
{
	return vmf_insert_pfn_pmd(vmf, phys_to_pfn_t(phys, PFN_DEV | PFN_MAP), write);
}

static inline bool famfs_folio_pinned(struct folio *folio)
{
	return folio_ref_count(folio) > 1;
}

#endif

#endif
