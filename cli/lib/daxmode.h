/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A dax device's driver: devdax, which famfs needs, or system-ram. Errors are for fail(). */
#ifndef CLI_DAXMODE_H
#define CLI_DAXMODE_H

#include <daxctl/libdaxctl.h>
#include <stdbool.h>

#include "lib/setting.h"

#define AUTO_ONLINE "/sys/devices/system/memory/auto_online_blocks"

/* NULL if `path` is no dax device. It goes by the name where there is no node. */
struct daxctl_dev *dax_find(struct daxctl_ctx *context, const char *path);
/* "device_dax", "fsdev_dax" or "kmem"; empty if it is disabled. */
struct setting dax_driver(struct daxctl_dev *device);
/* Does this host use any of it as RAM? True if that can't be told. */
bool dax_is_online(struct daxctl_dev *device);
/* Will the kernel use as RAM whatever comes up in system-ram mode? */
bool dax_goes_online(void);

enum if_online {
	ONLINE_REFUSE,
	ONLINE_TAKE_OFFLINE /* only on the user's word */
};

/* Puts a disabled or system-ram device in devdax mode. Does nothing to any other pool. */
int dax_set_mode(const char *path, enum if_online if_online);

#endif
