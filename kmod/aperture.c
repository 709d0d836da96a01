// SPDX-License-Identifier: GPL-2.0
/* A direct mapping of a whole device for user space; /dev/pmem's own mmap is page cache. */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/module.h>

#include "famfs.h"

struct famfs_window {
	struct famfs_client client;
	struct rw_semaphore fault_lock;
	struct inode *inode; /* of its own, so that its mappings can be found, and be huge */
};

static void revoke_window(struct famfs_client *client)
{
	struct famfs_window *window = container_of(client, struct famfs_window, client);

	down_write(&window->fault_lock);
	unmap_mapping_range(window->inode->i_mapping, 0, 0, 0);
	up_write(&window->fault_lock);
}

static vm_fault_t window_fault_order(struct vm_fault *vmf, unsigned int order)
{
	struct famfs_window *window = vmf->vma->vm_file->private_data;
	vm_fault_t result;
	u64 pos;

	if (!famfs_fault_range(vmf, order, &pos))
		return VM_FAULT_FALLBACK;
	down_read(&window->fault_lock);
	result = famfs_insert(vmf, order, window->client.device, pos);
	up_read(&window->fault_lock);
	return result;
}

static vm_fault_t window_fault(struct vm_fault *vmf)
{
	return window_fault_order(vmf, 0);
}

static vm_fault_t window_huge_fault(struct vm_fault *vmf, famfs_fault_size size)
{
	return window_fault_order(vmf, famfs_fault_order(size));
}

static const struct vm_operations_struct window_vm_ops = {
	.fault = window_fault,
	.huge_fault = window_huge_fault,
};

static int window_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct famfs_window *window = file->private_data;
	const u64 pages = PHYS_PFN(window->client.device->size);

	if (!(vma->vm_flags & VM_MAYSHARE) || vma->vm_pgoff > pages ||
	    vma_pages(vma) > pages - vma->vm_pgoff)
		return -EINVAL;
	vm_flags_set(vma, famfs_vm_flags(vma, window->client.device->pinnable) | VM_DONTDUMP);
	vma->vm_ops = &window_vm_ops;
	return 0;
}

static void free_window(struct famfs_window *window)
{
	famfs_device_leave(&window->client);
	iput(window->inode);
	kfree(window);
}

static int window_release(struct inode *inode, struct file *file)
{
	free_window(file->private_data);
	return 0;
}

static const struct file_operations window_ops = {
	.owner = THIS_MODULE,
	.mmap = window_mmap,
	.get_unmapped_area = thp_get_unmapped_area,
	.release = window_release,
};

static struct file *window_file(struct file *pool)
{
	const int access = famfs_pool_writable(pool) ? O_RDWR : O_RDONLY;
	struct famfs_window *window = kzalloc(sizeof(*window), GFP_KERNEL_ACCOUNT);
	struct inode *inode;
	struct file *file;
	int err;

	if (!window)
		return ERR_PTR(-ENOMEM);
	init_rwsem(&window->fault_lock);
	window->client.revoke = revoke_window;
	file = anon_inode_getfile("[famfs-window]", &window_ops, window, access);
	if (IS_ERR(file)) {
		kfree(window);
		return file;
	}
	inode = alloc_anon_inode(file_inode(file)->i_sb);
	err = PTR_ERR_OR_ZERO(inode);
	if (!err) {
		window->inode = inode;
		file->f_mapping = inode->i_mapping;
		err = famfs_device_join(&window->client, pool);
	}
	if (err) {
		fput(file);
		return ERR_PTR(err);
	}
	inode->i_flags |= famfs_inode_flags(window->client.device->pinnable);
	return file;
}

int famfs_window_open(int pool_fd)
{
	struct file *pool = fget(pool_fd), *file;
	int fd;

	if (!pool)
		return -EBADF;
	file = window_file(pool);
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
