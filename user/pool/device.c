/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What kind of pool a path is, and whether it is set up so that we can use it. */
#include <daxctl/libdaxctl.h>
#include <fcntl.h>
#include <libkmod.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "famfs_kernel.h"
#include "pool/device.h"
#include "pool/internal.h"

static int describe_dax_device(struct daxctl_dev *dev, struct pool_facts *facts)
{
	const char *name = daxctl_dev_get_devname(dev);

	if (daxctl_dev_get_memory(dev))
		return fail(EBUSY,
			    "the device is in system-ram mode; run `daxctl reconfigure-device "
			    "--mode=devdax --force %s`",
			    name);
	if (!daxctl_dev_is_enabled(dev))
		return fail(ENXIO, "the device is disabled; run `daxctl enable-device %s`", name);
	facts->kind = FAMFS_POOL_DAX;
	facts->size = daxctl_dev_get_size(dev);
	/* 0 where sysfs does not say, and the kernel's default then holds. */
	facts->alignment = daxctl_dev_get_align(dev) ?: CHUNK;
	return 0;
}

static int describe_dax(dev_t number, struct pool_facts *facts)
{
	struct daxctl_region *region;
	struct daxctl_dev *dev, *found = NULL;
	struct daxctl_ctx *context;
	int err;

	if (daxctl_new(&context))
		return refuse(ENOMEM);
	daxctl_set_log_priority(context, 0);
	/* A listing that fails is merely short. */
	errno = 0;
	daxctl_region_foreach(context, region)
		daxctl_dev_foreach(region, dev)
			if (makedev(daxctl_dev_get_major(dev), daxctl_dev_get_minor(dev)) == number)
				found = dev;
	if (found)
		err = describe_dax_device(found, facts);
	else if (is_shortage(-errno))
		err = fail_system(NULL);
	else
		err = fail(ENOTBLK, "not a pool: this character device is not a /dev/daxX.Y, or is "
				    "not in /dev under its own name");
	daxctl_unref(context);
	return err;
}

static bool queue_has_dax(dev_t number, const char *queue)
{
	char path[96];
	FILE *file;
	bool dax;

	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s/dax", major(number), minor(number),
		 queue);
	file = fopen(path, "re");
	if (!file)
		return false;
	dax = fgetc(file) == '1';
	fclose(file);
	return dax;
}

static int describe_pmem(int fd, dev_t number, struct pool_facts *facts)
{
	errno = 0;
	/* A partition has its disk's queue. */
	if (!queue_has_dax(number, "queue") && !queue_has_dax(number, "../queue"))
		return is_shortage(-errno)
			       ? fail_system(NULL)
			       : fail(ENOTBLK,
				      "this block device has no DAX; a /dev/pmemN needs `ndctl "
				      "create-namespace -f -e NAMESPACE -m fsdax -M mem`");
	facts->kind = FAMFS_POOL_PMEM;
	return ioctl(fd, BLKGETSIZE64, &facts->size) ? fail_system("can't get the size") : 0;
}

int device_describe(int fd, const struct stat *st, struct pool_facts *facts)
{
	struct statfs under;

	facts->alignment = (uint64_t)sysconf(_SC_PAGESIZE);
	if (S_ISCHR(st->st_mode))
		return describe_dax(st->st_rdev, facts);
	if (S_ISBLK(st->st_mode))
		return describe_pmem(fd, st->st_rdev, facts);
	if (fstatfs(fd, &under))
		return fail_system(NULL);
	if (under.f_type == HUGETLBFS_MAGIC)
		facts->alignment = (uint64_t)under.f_bsize;
	facts->kind = FAMFS_POOL_FILE;
	facts->size = (uint64_t)st->st_size;
	return 0;
}

bool device_maps_itself(int fd, const struct pool_facts *facts)
{
	void *probe;

	/* mmap of a block device is page cache, which other hosts don't see. */
	if (facts->kind != FAMFS_POOL_DAX)
		return facts->kind == FAMFS_POOL_FILE;
	/* Under fsdev_dax there is no mmap. */
	probe = mmap(NULL, facts->alignment, PROT_NONE, MAP_SHARED, fd, 0);
	if (probe == MAP_FAILED)
		return errno != ENODEV;
	munmap(probe, facts->alignment);
	return true;
}

static void load_module(void)
{
	struct kmod_ctx *context = kmod_new(NULL, NULL);
	struct kmod_module *module;

	if (!context)
		return;
	kmod_set_log_priority(context, 0);
	if (!kmod_module_new_from_name(context, "famfs", &module)) {
		kmod_module_probe_insert_module(module, KMOD_PROBE_APPLY_BLACKLIST, NULL, NULL,
						NULL, NULL);
		kmod_module_unref(module);
	}
	kmod_unref(context);
}

int device_aperture(int fd)
{
	int control = open(FAMFS_CONTROL_PATH, O_RDONLY | O_CLOEXEC), aperture;

	if (control < 0) {
		load_module();
		control = open(FAMFS_CONTROL_PATH, O_RDONLY | O_CLOEXEC);
	}
	if (control < 0 && is_shortage(-errno))
		return fail_system(NULL);
	if (control < 0)
		return fail(ENOPKG, "this device needs the famfs module, which is not loaded; "
				    "run `modprobe famfs` as root to see why");
	aperture = ioctl(control, FAMFS_IOC_WINDOW, fd);
	if (aperture < 0 && errno == ENOTTY)
		aperture =
			fail(EPROTO, "the loaded famfs module does not match these tools; install "
				     "the two from one release");
	else if (aperture < 0)
		aperture = fail_system("the famfs module can't map the device");
	close(control);
	return aperture;
}

int device_check_unclaimed(const char *path)
{
	struct stat st;
	int fd;

	if (stat(path, &st) || !S_ISBLK(st.st_mode))
		return 0;
	fd = open(path, O_RDONLY | O_EXCL | O_CLOEXEC);
	if (fd < 0)
		return errno == EBUSY ? fail(EBUSY, "the device is mounted or in use") : 0;
	close(fd);
	return 0;
}

int device_size_file(const char *path, uint64_t size, bool *created)
{
	/* Private, as whoever can read the pool can read every file in it. */
	int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600), err = 0;

	*created = fd >= 0;
	if (fd < 0 && errno == EEXIST)
		fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return fail_system(NULL);
	if (ftruncate(fd, (off_t)size))
		err = errno == EINVAL ? fail(EINVAL, "on hugetlbfs the size is in whole huge pages")
				      : fail_system("can't set the pool file's size");
	close(fd);
	if (err && *created)
		unlink(path);
	return err;
}
