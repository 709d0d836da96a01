// SPDX-License-Identifier: GPL-2.0
/*
 * Claims a device's page structures, 2 MiB at a time, from their first mapping until the device
 * is let go. They get an address space of ours: the kernel knows a shared futex by that and an
 * index, and refuses a page that has none. Where page tables need folios, they become those too.
 */
#include <linux/device.h>
#include <linux/mount.h>
#include <linux/pseudo_fs.h>

#include "famfs.h"

#define RELEASE_PATIENCE (5 * HZ)

static struct vfsmount *pseudo_mount;
static struct inode *owner;

static int init_pseudo_context(struct fs_context *context)
{
	return init_pseudo(context, FAMFS_STATFS_MAGIC) ? 0 : -ENOMEM;
}

static struct file_system_type pseudo_type = {
	.name = "famfs_pages",
	.init_fs_context = init_pseudo_context,
	.kill_sb = kill_anon_super,
};

int famfs_pages_init(void)
{
	pseudo_mount = kern_mount(&pseudo_type);
	if (IS_ERR(pseudo_mount))
		return PTR_ERR(pseudo_mount);
	owner = d_inode(pseudo_mount->mnt_root);
	owner->i_mapping->a_ops = &famfs_address_ops;
	return 0;
}

void famfs_pages_exit(void)
{
	kern_unmount(pseudo_mount);
}

typedef void span_fn(const struct famfs_device *device, unsigned long pfn, unsigned long end);

/* Returns how many bytes of the block the device has. */
static u64 visit_spans(struct famfs_device *device, u64 block, span_fn *visit)
{
	const u64 start = block << PMD_SHIFT;
	u64 done = 0, length;
	phys_addr_t phys;

	for (; (length = famfs_locate(device, start + done, PMD_SIZE - done, &phys));
	     done += length)
		visit(device, PHYS_PFN(phys), PHYS_PFN(phys + length));
	return done;
}

/* Pages that the device's own driver has given an address space keep it. */
static void claim_span(const struct famfs_device *device, unsigned long pfn, unsigned long end)
{
	if (device->page_kind == FAMFS_DAX_PAGES)
		famfs_make_folios(pfn, end);
	while (pfn < end) {
		struct folio *folio = page_folio(pfn_to_page(pfn));

		if (!READ_ONCE(folio->mapping)) {
			folio->index = folio_pfn(folio);
			/* The index first: another thread may have the page mapped. */
			smp_store_release(&folio->mapping, owner->i_mapping);
		}
		pfn = folio_pfn(folio) + folio_nr_pages(folio);
	}
}

static void release_span(const struct famfs_device *device, unsigned long pfn, unsigned long end)
{
	while (pfn < end) {
		struct folio *folio = page_folio(pfn_to_page(pfn));

		pfn = folio_pfn(folio) + folio_nr_pages(folio);
		if (READ_ONCE(folio->mapping) != owner->i_mapping)
			continue;
		folio->index = 0;
		WRITE_ONCE(folio->mapping, NULL);
		if (device->page_kind == FAMFS_DAX_PAGES)
			famfs_unmake_folio(folio);
	}
}

/* A partition's last block may have grown since it was claimed. */
static bool is_claimed(struct famfs_device *device, u64 offset)
{
	return xa_to_value(xa_load(&device->claimed, offset >> PMD_SHIFT)) > (offset & ~PMD_MASK);
}

/* While the caller holds off its client's `revoke`. */
int famfs_pages_claim(struct famfs_device *device, u64 offset)
{
	const u64 block = offset >> PMD_SHIFT;
	int err;

	if (is_claimed(device, offset))
		return 0;
	err = xa_reserve(&device->claimed, block, GFP_KERNEL);
	if (err)
		return err;
	mutex_lock(&device->claim_lock);
	if (!is_claimed(device, offset))
		xa_store(&device->claimed, block,
			 xa_mk_value(visit_spans(device, block, claim_span)), GFP_NOWAIT);
	mutex_unlock(&device->claim_lock);
	return 0;
}

/* Under clients_lock, once nothing can fault: a later DAX file system expects unused pages. */
void famfs_pages_release(struct famfs_device *device)
{
	const unsigned long deadline = jiffies + RELEASE_PATIENCE;
	bool any_left = false;
	unsigned long block;
	void *entry;

	xa_for_each(&device->claimed, block, entry) {
		any_left |= device->page_kind == FAMFS_DAX_PAGES &&
			    !famfs_await_unreferenced(device, (u64)block << PMD_SHIFT, PMD_SIZE,
						      deadline);
		visit_spans(device, block, release_span);
		cond_resched();
	}
	xa_destroy(&device->claimed);
	if (any_left && !device->unbound)
		pr_warn("famfs: pages of %s are still in use; rebind it before other use\n",
			dev_name(device->dev));
}
