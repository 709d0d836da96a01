// SPDX-License-Identifier: GPL-2.0
/* /dev/famfs: the module's way in. An open file becomes a server's channel, once. */
#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "famfs.h"

struct workqueue_struct *famfs_workqueue;

static const struct file_operations control_ops;

/* Returns a reference to the mount of which `fd` is the channel, or NULL. */
struct famfs_mount *famfs_control_mount(int fd)
{
	struct famfs_mount *mount = NULL;
	struct file *file = fget(fd);

	if (!file)
		return NULL;
	if (file->f_op == &control_ops)
		mount = smp_load_acquire(&file->private_data);
	if (mount)
		kref_get(&mount->refs);
	fput(file);
	return mount;
}

static void disconnect(struct famfs_mount *mount)
{
	famfs_channel_close(&mount->channel, FAMFS_NO_SERVER);
	famfs_mount_put(mount);
}

/* Consumes a reference to a connected mount. */
static int bind_channel(struct file *file, struct famfs_mount *mount)
{
	if (!cmpxchg(&file->private_data, NULL, mount))
		return 0;
	disconnect(mount);
	return -EBUSY;
}

static long create(struct file *file, void __user *arg)
{
	struct famfs_ioc_create *args = memdup_user(arg, sizeof(*args));
	struct famfs_mount *mount;

	if (IS_ERR(args))
		return PTR_ERR(args);
	mount = args->abi == FAMFS_ABI_VERSION ? famfs_mount_new(args) : ERR_PTR(-EPROTO);
	kfree(args);
	return IS_ERR(mount) ? PTR_ERR(mount) : bind_channel(file, mount);
}

static int take_over(struct file *file, struct famfs_mount *mount,
		     struct famfs_ioc_attach __user *arg)
{
	int err = famfs_failed(mount) ? -ENODEV : famfs_channel_connect(&mount->channel);

	if (err)
		return err;
	kref_get(&mount->refs);
	err = bind_channel(file, mount);
	if (err)
		return err;
	mod_delayed_work(famfs_workqueue, &mount->settler, 0);
	if (copy_to_user(arg->note, mount->note, sizeof(mount->note)))
		return -EFAULT;
	return put_user(READ_ONCE(mount->cookie), &arg->cookie);
}

static long attach(struct file *file, struct famfs_ioc_attach __user *arg)
{
	struct super_block *sb;
	struct file *inside;
	int err, fd;
	u32 abi;

	if (get_user(abi, &arg->abi) || get_user(fd, &arg->mount_fd))
		return -EFAULT;
	if (abi != FAMFS_ABI_VERSION)
		return -EPROTO;
	inside = fget(fd);
	if (!inside)
		return -EBADF;
	sb = file_inode(inside)->i_sb;
	err = sb->s_type == &famfs_type ? take_over(file, sb->s_fs_info, arg) : -EINVAL;
	fput(inside);
	return err;
}

static long set_options(struct famfs_mount *mount, void __user *arg)
{
	struct famfs_ioc_options *args = memdup_user(arg, sizeof(*args));
	long err = 0;

	if (IS_ERR(args))
		return PTR_ERR(args);
	if ((args->flags & ~(FAMFS_MOUNT_ASKS | FAMFS_MOUNT_RANGES)) || args->reserved) {
		err = -EINVAL;
	} else {
		down_write(&mount->tree_lock);
		WRITE_ONCE(mount->asks, args->flags & FAMFS_MOUNT_ASKS);
		WRITE_ONCE(mount->ranges, args->flags & FAMFS_MOUNT_RANGES);
		memcpy(mount->note, args->note, sizeof(mount->note));
		up_write(&mount->tree_lock);
	}
	kfree(args);
	return err;
}

static long channel_ioctl(struct famfs_mount *mount, unsigned int command, void __user *arg)
{
	struct famfs_ioc_anchor anchor;
	struct famfs_ioc_device device;
	struct famfs_ioc_sync sync;

	if (!mount)
		return -ENOTCONN;
	switch (command) {
	case FAMFS_IOC_SERVE:
		return famfs_channel_serve(&mount->channel, arg);
	case FAMFS_IOC_SYNC:
		return copy_from_user(&sync, arg, sizeof(sync)) ? -EFAULT
								: famfs_apply_batch(mount, &sync);
	case FAMFS_IOC_HELD:
		return famfs_list_held(mount, arg);
	case FAMFS_IOC_OPTIONS:
		return set_options(mount, arg);
	case FAMFS_IOC_LEASE:
		return famfs_lease_renew(mount, (unsigned long)arg);
	case FAMFS_IOC_DEVICE:
		return copy_from_user(&device, arg, sizeof(device))
			       ? -EFAULT
			       : famfs_members_set(mount, &device);
	case FAMFS_IOC_ANCHOR:
		if (copy_from_user(&anchor, arg, sizeof(anchor)))
			return -EFAULT;
		if (anchor.reserved)
			return -EINVAL;
		return famfs_mount_anchor(mount, anchor.anchor_fd, anchor.cookie);
	}
	return -ENOTTY;
}

static long control_ioctl(struct file *file, unsigned int command, unsigned long arg)
{
	if (command == FAMFS_IOC_VERSION)
		return FAMFS_ABI_VERSION;
	if (command == FAMFS_IOC_WINDOW)
		return famfs_aperture_open(arg);
	if (_IOC_TYPE(command) != FAMFS_IOC_TYPE)
		return -ENOTTY;
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	if (command == FAMFS_IOC_CREATE)
		return create(file, (void __user *)arg);
	if (command == FAMFS_IOC_ATTACH)
		return attach(file, (void __user *)arg);
	return channel_ioctl(smp_load_acquire(&file->private_data), command, (void __user *)arg);
}

static int control_open(struct inode *inode, struct file *file)
{
	file->private_data = NULL;
	return nonseekable_open(inode, file);
}

static int control_release(struct inode *inode, struct file *file)
{
	if (file->private_data)
		disconnect(file->private_data);
	return 0;
}

static const struct file_operations control_ops = {
	.owner = THIS_MODULE,
	.open = control_open,
	.release = control_release,
	.unlocked_ioctl = control_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice control_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "famfs",
	.fops = &control_ops,
	.mode = 0666,
};

static int __init famfs_init(void)
{
	int err;

	famfs_memory_init();
	err = famfs_pages_init();
	if (err)
		return err;
	famfs_workqueue = alloc_workqueue("famfs", WQ_UNBOUND, 0);
	err = famfs_workqueue ? famfs_super_init() : -ENOMEM;
	if (err)
		goto no_super;
	err = misc_register(&control_device);
	if (!err)
		return 0;
	famfs_super_exit();
no_super:
	if (famfs_workqueue)
		destroy_workqueue(famfs_workqueue);
	famfs_pages_exit();
	return err;
}

static void __exit famfs_exit(void)
{
	misc_deregister(&control_device);
	destroy_workqueue(famfs_workqueue);
	famfs_super_exit();
	famfs_pages_exit();
}

module_init(famfs_init);
module_exit(famfs_exit);
MODULE_DESCRIPTION("Files in memory that several hosts share");
MODULE_LICENSE("GPL");
MODULE_INFO(famfs_abi, __stringify(FAMFS_ABI_VERSION));
