// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/daxmode.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "lib/report.h"

#define MEMORY "/sys/devices/system/memory"

static bool is_device(struct daxctl_dev *device, const char *path)
{
	struct stat st;

	if (stat(path, &st))
		return !strncmp(path, "/dev/", 5) &&
		       !strcmp(path + 5, daxctl_dev_get_devname(device));
	return S_ISCHR(st.st_mode) &&
	       st.st_rdev == makedev(daxctl_dev_get_major(device), daxctl_dev_get_minor(device));
}

struct daxctl_dev *dax_find(struct daxctl_ctx *context, const char *path)
{
	struct daxctl_region *region;
	struct daxctl_dev *device;

	daxctl_region_foreach(context, region)
		daxctl_dev_foreach(region, device)
			if (is_device(device, path))
				return device;
	return NULL;
}

struct setting dax_driver(struct daxctl_dev *device)
{
	char *link = text_of("/sys/bus/dax/devices/%s/driver", daxctl_dev_get_devname(device));
	char *path = realpath(link, NULL);
	struct setting driver = { "" };

	if (path)
		snprintf(driver.text, sizeof(driver.text), "%s", strrchr(path, '/') + 1);
	free(path);
	free(link);
	return driver;
}

/* Not by daxctl_memory_is_online(), which takes every device for one range of addresses. */
bool dax_is_online(struct daxctl_dev *device)
{
	const uint64_t size = strtoull(setting_of(MEMORY "/block_size_bytes").text, NULL, 16);
	struct daxctl_mapping *range;

	/* Only root may read the ranges. */
	if (!size || !daxctl_mapping_get_first(device))
		return true;
	daxctl_mapping_foreach(device, range) {
		const uint64_t start = daxctl_mapping_get_start(range);
		const uint64_t end = daxctl_mapping_get_end(range) + 1;

		/* The kernel takes whole blocks, and no more. */
		for (uint64_t block = (start + size - 1) / size; block < end / size; block++) {
			const struct setting state =
				setting_of(MEMORY "/memory%" PRIu64 "/state", block);

			if (state.text[0] && strcmp(state.text, "offline"))
				return true;
		}
	}
	return false;
}

bool dax_goes_online(void)
{
	const struct setting policy = setting_of(AUTO_ONLINE);

	return policy.text[0] && strcmp(policy.text, "offline");
}

static int see_offline(struct daxctl_dev *device, enum if_online if_online)
{
	struct daxctl_memory *memory = daxctl_dev_get_memory(device);
	int err;

	/* The blocks of a device that has only just come up would go online under our hands. */
	if (if_online == ONLINE_REFUSE && dax_goes_online())
		return because(-EBUSY, "the device is in system-ram mode, and this host puts such "
				       "memory online by itself; see 'famfs doctor'");
	if (if_online == ONLINE_TAKE_OFFLINE && memory && dax_is_online(device) &&
	    (err = daxctl_memory_offline(memory)) < 0)
		return because(err,
			       "cannot take its memory offline: %s; 'famfs doctor' says how to "
			       "keep it offline from boot",
			       strerror(-err));
	if (dax_is_online(device))
		return because(-EBUSY, "the device is in system-ram mode, and its memory is "
				       "online; see 'famfs doctor'");
	return 0;
}

/*
 * By the driver's name, so that a device that another mount has just taken stays with it. If
 * memory went online since we looked, the kernel keeps it as RAM, and refuses the next driver.
 */
static int leave_kmem(struct daxctl_dev *device, enum if_online if_online)
{
	const char *name = daxctl_dev_get_devname(device);
	const int fd = open("/sys/bus/dax/drivers/kmem/unbind", O_WRONLY | O_CLOEXEC);
	int err;

	if (fd < 0)
		return because(-errno, "cannot take the device out of system-ram mode: %m");
	err = see_offline(device, if_online);
	if (!err && write(fd, name, strlen(name)) < 0 && errno != ENODEV)
		err = because(-errno, "cannot take the device out of system-ram mode: %m");
	close(fd);
	return err;
}

static int to_devdax(struct daxctl_dev *device, enum if_online if_online)
{
	int err;

	/* At boot, kmem may get to a new device first, but only once. */
	for (int round = 0; round < 2; round++) {
		if (!strcmp(dax_driver(device).text, "kmem") &&
		    (err = leave_kmem(device, if_online)))
			return err;
		err = daxctl_dev_enable_devdax(device);
		if (err)
			return because(err, "cannot set devdax mode: %s", strerror(-err));
	}
	return 0;
}

int dax_set_mode(const char *path, enum if_online if_online)
{
	struct daxctl_ctx *context;
	struct daxctl_dev *device;
	int err = daxctl_new(&context);

	if (err)
		return because(err, "libdaxctl: %s", strerror(-err));
	daxctl_set_log_priority(context, 0);
	device = dax_find(context, path);
	err = device ? to_devdax(device, if_online) : 0;
	daxctl_unref(context);
	return err;
}
