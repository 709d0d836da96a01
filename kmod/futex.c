// SPDX-License-Identifier: GPL-2.0
/*
 * The kernel knows a shared futex by its page's address space and index, and refuses a page
 * that has none: a process-shared mutex would abort its program. So memory that is mapped
 * for sharing gets an address space of ours, 2 MiB at a time, until the device is let go.
 */
#include <linux/mount.h>
#include <linux/pseudo_fs.h>

#include "famfs.h"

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

int famfs_futex_init(void)
{
	pseudo_mount = kern_mount(&pseudo_type);
	if (IS_ERR(pseudo_mount))
		return PTR_ERR(pseudo_mount);
	owner = d_inode(pseudo_mount->mnt_root);
	owner->i_mapping->a_ops = &famfs_address_ops;
	return 0;
}

void famfs_futex_exit(void)
{
	kern_unmount(pseudo_mount);
}

/* Pages that the device's own driver has given an address space keep it. */
static void change_owner(struct famfs_device *device, u64 block, struct address_space *from,
			 struct address_space *to)
{
	const u64 end = (block + 1) << PMD_SHIFT;
	u64 offset = block << PMD_SHIFT, length;
	phys_addr_t phys;

	for (; (length = famfs_locate(device, offset, end - offset, &phys)); offset += length) {
		unsigned long pfn = PHYS_PFN(phys);

		while (pfn < PHYS_PFN(phys + length)) {
			struct folio *folio = page_folio(pfn_to_page(pfn));

			if (READ_ONCE(folio->mapping) == from) {
				folio->index = to ? folio_pfn(folio) : 0;
				/* The index first: another thread may have the page mapped. */
				smp_store_release(&folio->mapping, to);
			}
			pfn = folio_pfn(folio) + folio_nr_pages(folio);
		}
	}
}

/* While the caller holds off its client's `revoke`. With no memory, futexes there fail. */
void famfs_futex_allow(struct famfs_device *device, u64 offset)
{
	const u64 block = offset >> PMD_SHIFT;

	if (xa_load(&device->owned, block) || xa_reserve(&device->owned, block, GFP_KERNEL))
		return;
	change_owner(device, block, NULL, owner->i_mapping);
	xa_store(&device->owned, block, xa_mk_value(1), GFP_KERNEL);
}

/* Under clients_lock, once nothing can fault: a later DAX file system expects bare pages. */
void famfs_futex_forget(struct famfs_device *device)
{
	unsigned long block;
	void *entry;

	xa_for_each(&device->owned, block, entry) {
		change_owner(device, block, owner->i_mapping, NULL);
		cond_resched();
	}
	xa_destroy(&device->owned);
}
