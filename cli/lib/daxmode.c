// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/daxmode.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "lib/report.h"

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

static int to_devdax(struct daxctl_dev *device)
{
	struct daxctl_memory *memory = daxctl_dev_get_memory(device);
	int err = 0;

	if (!memory && daxctl_dev_is_enabled(device))
		return 0;
	if (memory && daxctl_memory_is_online(memory))
		err = daxctl_memory_offline(memory);
	if (err < 0)
		return because(err,
			       "cannot take its memory offline: %s; 'famfs doctor' says how to "
			       "keep it offline from boot",
			       strerror(-err));
	err = daxctl_dev_is_enabled(device) ? daxctl_dev_disable(device) : 0;
	if (!err)
		err = daxctl_dev_enable_devdax(device);
	return err ? because(err, "cannot set devdax mode: %s", strerror(-err)) : 0;
}

int dax_set_mode(const char *path)
{
	struct daxctl_ctx *context;
	struct daxctl_dev *device;
	int err = daxctl_new(&context);

	if (err)
		return because(err, "libdaxctl: %s", strerror(-err));
	device = dax_find(context, path);
	err = device ? to_devdax(device) : 0;
	daxctl_unref(context);
	return err;
}
