// SPDX-License-Identifier: GPL-2.0
/* A direct mapping of a whole device for user space; /dev/pmem's own mmap is page cache. */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/module.h>

#include "famfs.h"

struct famfs_aperture {
	struct famfs_client client;
	struct rw_semaphore fault_lock;
	struct inode *inode; /* of its own, so that its mappings can be found, and be huge */
};

static enum famfs_page_kind page_kind(const struct famfs_aperture *aperture)
{
	return famfs_aperture_kind(aperture->client.device->page_kind);
}

static void revoke_aperture(struct famfs_client *client)
{
	struct famfs_aperture *aperture = container_of(client, struct famfs_aperture, client);

	down_write(&aperture->fault_lock);
	unmap_mapping_range(aperture->inode->i_mapping, 0, 0, 0);
	up_write(&aperture->fault_lock);
}

static vm_fault_t aperture_fault_order(struct vm_fault *vmf, unsigned int order)
{
	struct famfs_aperture *aperture = vmf->vma->vm_file->private_data;
	vm_fault_t result;
	u64 pos;

	if (!famfs_fault_range(vmf, order, &pos))
		return VM_FAULT_FALLBACK;
	down_read(&aperture->fault_lock);
	result = famfs_insert(vmf, order, aperture->client.device, pos);
	up_read(&aperture->fault_lock);
	return result;
}

static vm_fault_t aperture_fault(struct vm_fault *vmf)
{
	return aperture_fault_order(vmf, 0);
}

static vm_fault_t aperture_huge_fault(struct vm_fault *vmf, famfs_fault_size size)
{
	return aperture_fault_order(vmf, famfs_fault_order(size));
}

static const struct vm_operations_struct aperture_vm_ops = {
	.fault = aperture_fault,
	.huge_fault = aperture_huge_fault,
};

static int aperture_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct famfs_aperture *aperture = file->private_data;
	const u64 pages = PHYS_PFN(aperture->client.device->size);

	if (!(vma->vm_flags & VM_MAYSHARE) || vma->vm_pgoff > pages ||
	    vma_pages(vma) > pages - vma->vm_pgoff)
		return -EINVAL;
	vm_flags_set(vma, famfs_vm_flags(vma, page_kind(aperture)) | VM_DONTDUMP);
	vma->vm_ops = &aperture_vm_ops;
	return 0;
}

static void free_aperture(struct famfs_aperture *aperture)
{
	famfs_device_leave(&aperture->client);
	iput(aperture->inode);
	kfree(aperture);
}

static int aperture_release(struct inode *inode, struct file *file)
{
	free_aperture(file->private_data);
	return 0;
}

static const struct file_operations aperture_ops = {
	.owner = THIS_MODULE,
	.mmap = aperture_mmap,
	.get_unmapped_area = thp_get_unmapped_area,
	.release = aperture_release,
};

static struct file *aperture_file(struct file *pool)
{
	const int access = famfs_pool_writable(pool) ? O_RDWR : O_RDONLY;
	struct famfs_aperture *aperture = kzalloc(sizeof(*aperture), GFP_KERNEL_ACCOUNT);
	struct inode *inode;
	struct file *file;
	int err;

	if (!aperture)
		return ERR_PTR(-ENOMEM);
	init_rwsem(&aperture->fault_lock);
	aperture->client.is_aperture = true;
	aperture->client.revoke = revoke_aperture;
	file = anon_inode_getfile("[famfs-aperture]", &aperture_ops, aperture, access);
	if (IS_ERR(file)) {
		kfree(aperture);
		return file;
	}
	inode = alloc_anon_inode(file_inode(file)->i_sb);
	err = PTR_ERR_OR_ZERO(inode);
	if (!err) {
		aperture->inode = inode;
		file->f_mapping = inode->i_mapping;
		err = famfs_device_join(&aperture->client, pool);
	}
	if (err) {
		fput(file);
		return ERR_PTR(err);
	}
	inode->i_flags |= famfs_inode_flags(page_kind(aperture));
	return file;
}

int famfs_aperture_open(int pool_fd)
{
	struct file *pool = fget(pool_fd), *file;
	int fd;

	if (!pool)
		return -EBADF;
	file = aperture_file(pool);
	fput(pool);
	if (IS_ERR(file))
		return PTR_ERR(file);
	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0)
		fput(file);
	else
		fd_install(fd, file);
	return fd;
}
