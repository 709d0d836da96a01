/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A dax device's driver: devdax, which famfs needs, or system-ram. Errors are for fail(). */
#ifndef CLI_DAXMODE_H
#define CLI_DAXMODE_H

#include <daxctl/libdaxctl.h>

/* NULL if `path` is no dax device. A device in system-ram mode has a name but no node. */
struct daxctl_dev *dax_find(struct daxctl_ctx *context, const char *path);
/* Puts a dax device in devdax mode. Does nothing to any other pool. */
int dax_set_mode(const char *path);

#endif
