// SPDX-License-Identifier: GPL-2.0
/* Finds the memory behind a pmem or dax device, and notices when it goes bad or away. */
#include <linux/blkdev.h>
#include <linux/cdev.h>
#include <linux/device.h>
#include <linux/memremap.h>
#include <asm/mce.h>

#include "famfs.h"

#define UNBIND_PATIENCE (60 * HZ)

/* A device has one holder for failure notices, so its apertures and mounts share an entry. */
static DEFINE_MUTEX(devices_lock);
static LIST_HEAD(devices);
static DEFINE_MUTEX(notice_lock);

static void revoke_clients(struct famfs_device *device)
{
	/* If it dies only later, a client that is revoked already may be in a new fault. */
	const bool dead = READ_ONCE(device->dead);
	struct famfs_client *client;

	mutex_lock(&device->clients_lock);
	list_for_each_entry(client, &device->clients, link)
		client->revoke(client);
	if (dead)
		famfs_pages_release(device);
	mutex_unlock(&device->clients_lock);
}

static void lose_device(struct famfs_device *device)
{
	if (!xchg(&device->dead, true))
		pr_notice("famfs: %s is gone; its files now fail\n", dev_name(device->dev));
	revoke_clients(device);
}

static void lose_range(struct famfs_device *device, u64 offset, u64 length)
{
	u64 at;

	/* More than this is no longer a bad cell, and not worth a record of each page. */
	if (length > SZ_1G || length >= device->size) {
		lose_device(device);
		return;
	}
	for (at = round_down(offset, PAGE_SIZE); at < offset + length; at += PAGE_SIZE)
		famfs_poison(device, at);
	revoke_clients(device);
}

static int on_memory_failure(struct dax_device *dax, u64 offset, u64 length, int flags)
{
	struct famfs_device *device;
	u64 start = 0, end = 0;

	mutex_lock(&notice_lock);
	device = dax_holder(dax);
	if (device) {
		start = max(offset, device->dax_offset);
		end = offset + min(length, U64_MAX - offset);
		end = min(end, device->dax_offset + device->size);
	}
	if (start < end)
		lose_range(device, start - device->dax_offset, end - start);
	mutex_unlock(&notice_lock);
	return start < end ? 0 : -EOPNOTSUPP;
}

static const struct dax_holder_operations holder_ops = {
	.notify_failure = on_memory_failure,
};

/* /dev/dax has no holder to tell, so listen to the machine checks themselves. */
static int on_machine_check(struct notifier_block *block, unsigned long unused, void *data)
{
	struct famfs_device *device = container_of(block, struct famfs_device, machine_check);
	struct mce *mce = data;
	phys_addr_t phys;
	unsigned int i;

	/* AMD reports poison as "deferred", and not every address is a physical one. */
	if (!mce || mce_is_correctable(mce) || !mce_usable_address(mce))
		return NOTIFY_DONE;
	/* The bits above may hold the number of an encryption key. */
	phys = mce->addr & (BIT_ULL(boot_cpu_data.x86_phys_bits) - 1);
	for (i = 0; i < device->range_count; i++) {
		const struct famfs_range *range = &device->ranges[i];

		if (phys - range->phys < range->length)
			lose_range(device, range->offset + phys - range->phys, 1);
	}
	return NOTIFY_DONE;
}

/*
 * The driver frees the page structures without waiting for their references. A process in the
 * middle of munmap has left its page tables, where we would find it, and has yet to drop its own.
 * A pin may never end, and its owner may be waiting for this notifier, so there is a limit.
 */
static void await_pages(struct famfs_device *device)
{
	if (!famfs_await_unreferenced(device, 0, device->size, jiffies + UNBIND_PATIENCE))
		pr_warn("famfs: %s is unbound with pages still pinned\n", dev_name(device->dev));
}

/* Runs before the driver takes the memory out of the kernel's address space. */
static int on_bus_event(struct notifier_block *block, unsigned long event, void *dev)
{
	struct famfs_device *device = container_of(block, struct famfs_device, unbind);
	bool used;

	if (event != BUS_NOTIFY_UNBIND_DRIVER || dev != device->dev || device->unbound)
		return NOTIFY_DONE;
	device->unbound = true;
	/* Before its first client, the device's ranges are still being read. */
	mutex_lock(&device->clients_lock);
	used = !list_empty(&device->clients);
	mutex_unlock(&device->clients_lock);
	lose_device(device);
	if (used)
		await_pages(device);
	return NOTIFY_DONE;
}

static int add_piece(struct famfs_device *device, u64 offset, phys_addr_t phys, u64 length)
{
	struct famfs_range *ranges;
	struct dev_pagemap *pagemap;

	if (!length || !PAGE_ALIGNED(phys | length))
		return -EINVAL;
	/* A raw namespace, or a dax device given to the page allocator, has no such pages. */
	pagemap = famfs_get_pagemap(PHYS_PFN(phys));
	if (!pagemap)
		return -EOPNOTSUPP;
	device->page_kind = famfs_page_kind_of(pagemap);
	put_dev_pagemap(pagemap);

	ranges = krealloc_array(device->ranges, device->range_count + 1, sizeof(*ranges),
				GFP_KERNEL);
	if (!ranges)
		return -ENOMEM;
	ranges[device->range_count++] = (struct famfs_range){ offset, length, phys };
	device->ranges = ranges;
	device->size += length;
	return 0;
}

static int find_pmem(struct famfs_device *device, struct block_device *bdev)
{
	famfs_pfn pfn;
	long count;
	int id;

	device->dax = fs_dax_get_by_bdev(bdev, &device->dax_offset, device, &holder_ops);
	/* Another partition's user may be the holder. Machine checks still reach us. */
	if (!device->dax)
		device->dax = fs_dax_get_by_bdev(bdev, &device->dax_offset, NULL, NULL);
	if (!device->dax)
		return -EOPNOTSUPP;
	id = dax_read_lock();
	/* This mode answers even if the first page is poisoned. */
	count = dax_direct_access(device->dax, PHYS_PFN(device->dax_offset), 1, DAX_RECOVERY_WRITE,
				  NULL, &pfn);
	dax_read_unlock(id);
	return count > 0 ? add_piece(device, 0, famfs_pfn_phys(pfn), bdev_nr_bytes(bdev)) : -EIO;
}

/* A dax device's layout is private to its driver, apart from these sysfs attributes. */
static int read_attribute(struct device *dev, const char *name, u64 *value)
{
	const struct attribute_group *group =
		dev->type && dev->type->groups ? dev->type->groups[0] : NULL;
	struct device_attribute *found = NULL;
	unsigned int i;
	char *page;
	int err;

	for (i = 0; group && group->attrs && group->attrs[i]; i++)
		if (!strcmp(group->attrs[i]->name, name))
			found = container_of(group->attrs[i], struct device_attribute, attr);
	if (!found || !found->show)
		return -EOPNOTSUPP;
	page = (char *)get_zeroed_page(GFP_KERNEL);
	if (!page)
		return -ENOMEM;
	err = found->show(dev, found, page) > 0 ? kstrtou64(page, 0, value) : -ENXIO;
	free_page((unsigned long)page);
	return err;
}

static int add_dax_mapping(struct device *mapping, void *device)
{
	u64 start, end, page;
	int err;

	if (!str_has_prefix(dev_name(mapping), "mapping"))
		return 0;
	err = read_attribute(mapping, "start", &start) ?:
		read_attribute(mapping, "end", &end) ?:
		read_attribute(mapping, "page_offset", &page);
	return err ?: add_piece(device, PFN_PHYS(page), start, end - start + 1);
}

static struct device *on_bus(struct device *dev, const char *bus)
{
	return dev && dev->bus && !strcmp(dev->bus->name, bus) ? dev : NULL;
}

/* The device that a driver is bound to, if the file is of a kind that can be a pool. */
static struct device *bound_device(struct file *pool)
{
	struct inode *inode = file_inode(pool);
	struct kobject *parent;

	if (S_ISBLK(inode->i_mode))
		return on_bus(disk_to_dev(I_BDEV(pool->f_mapping->host)->bd_disk)->parent, "nd");
	/* The dax drivers, device_dax and fsdev_dax, make their device the parent of its node. */
	parent = S_ISCHR(inode->i_mode) && inode->i_cdev ? inode->i_cdev->kobj.parent : NULL;
	if (!parent || !parent->kset || strcmp(kobject_name(&parent->kset->kobj), "devices"))
		return NULL;
	return on_bus(kobj_to_dev(parent), "dax");
}

/* A block device opens for writing even when it is read-only, and refuses each write. */
bool famfs_pool_writable(struct file *pool)
{
	return (pool->f_mode & FMODE_WRITE) && !(S_ISBLK(file_inode(pool)->i_mode) &&
						 bdev_read_only(I_BDEV(pool->f_mapping->host)));
}

static void free_device(struct famfs_device *device)
{
	if (device->machine_check.notifier_call)
		mce_unregister_decode_chain(&device->machine_check);
	bus_unregister_notifier(device->dev->bus, &device->unbind);
	fs_put_dax(device->dax, device);
	/* Wait for a failure notice that found us still the holder. */
	mutex_lock(&notice_lock);
	mutex_unlock(&notice_lock);
	put_device(device->dev);
	xa_destroy(&device->poison);
	kfree(device->ranges);
	kfree(device);
}

static struct famfs_device *new_device(struct file *pool, struct device *dev)
{
	struct famfs_device *device = kzalloc(sizeof(*device), GFP_KERNEL);
	int err;

	if (!device)
		return ERR_PTR(-ENOMEM);
	device->number = file_inode(pool)->i_rdev;
	device->is_pmem = S_ISBLK(file_inode(pool)->i_mode);
	device->dev = get_device(dev);
	device->unbind.notifier_call = on_bus_event;
	xa_init(&device->poison);
	xa_init(&device->claimed);
	mutex_init(&device->claim_lock);
	mutex_init(&device->clients_lock);
	INIT_LIST_HEAD(&device->clients);

	/* An unbind holds the device's lock: it is over before this check, or will notify us. */
	err = bus_register_notifier(dev->bus, &device->unbind);
	device_lock(dev);
	if (!err && !dev->driver)
		err = -ENXIO;
	device_unlock(dev);

	if (!err && device->is_pmem)
		err = find_pmem(device, I_BDEV(pool->f_mapping->host));
	else if (!err)
		err = device_for_each_child(dev, device, add_dax_mapping);
	if (!err && !device->size)
		err = -ENXIO;
	if (err) {
		free_device(device);
		return ERR_PTR(err);
	}
	device->machine_check.notifier_call = on_machine_check;
	device->machine_check.priority = MCE_PRIO_CEC;
	mce_register_decode_chain(&device->machine_check);
	list_add(&device->link, &devices);
	return device;
}

/* Of all devices, only a partition can grow while its driver is bound. */
static struct famfs_device *follow_partition(struct famfs_device *device, struct block_device *bdev)
{
	const u64 size = round_down(bdev_nr_bytes(bdev), PAGE_SIZE);

	if (size > device->size) {
		WRITE_ONCE(device->ranges[0].length, size);
		/* Who sees the size finds the memory. */
		smp_store_release(&device->size, size);
	}
	return device;
}

static struct famfs_device *get_pool_device(struct file *pool, struct device *dev)
{
	struct block_device *bdev =
		S_ISBLK(file_inode(pool)->i_mode) ? I_BDEV(pool->f_mapping->host) : NULL;
	struct famfs_device *device;

	list_for_each_entry(device, &devices, link) {
		if (device->dev != dev || device->number != file_inode(pool)->i_rdev ||
		    READ_ONCE(device->dead))
			continue;
		if (!bdev)
			return device;
		if (get_start_sect(bdev) * SECTOR_SIZE == device->dax_offset)
			return follow_partition(device, bdev);
	}
	return new_device(pool, dev);
}

/* Keeps no reference to `pool`, whose locks must be free to die with their process. */
int famfs_device_join(struct famfs_client *client, struct file *pool)
{
	struct device *dev = bound_device(pool);
	struct famfs_device *device;

	if (!(pool->f_mode & FMODE_READ))
		return -EACCES;
	if (!dev)
		return -ENODEV;
	mutex_lock(&devices_lock);
	device = get_pool_device(pool, dev);
	if (!IS_ERR(device))
		device->users++;
	mutex_unlock(&devices_lock);
	if (IS_ERR(device))
		return PTR_ERR(device);

	client->device = device;
	mutex_lock(&device->clients_lock);
	list_add(&client->link, &device->clients);
	mutex_unlock(&device->clients_lock);
	return 0;
}

/* Under clients_lock. */
static bool may_be_claimed(const struct famfs_device *device)
{
	const struct famfs_client *client;

	list_for_each_entry(client, &device->clients, link)
		if (!client->is_aperture ||
		    famfs_aperture_kind(device->page_kind) != FAMFS_BARE_FRAMES)
			return true;
	return false;
}

void famfs_device_leave(struct famfs_client *client)
{
	struct famfs_device *device = client->device;

	if (!device)
		return;
	mutex_lock(&device->clients_lock);
	list_del(&client->link);
	if (!may_be_claimed(device))
		famfs_pages_release(device);
	mutex_unlock(&device->clients_lock);

	mutex_lock(&devices_lock);
	if (!--device->users) {
		list_del(&device->link);
		free_device(device);
	}
	mutex_unlock(&devices_lock);
}
