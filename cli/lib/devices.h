/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A pool's devices, as operands and in reports. Errors are for fail(). */
#ifndef CLI_DEVICES_H
#define CLI_DEVICES_H

#include "lib/args.h"
#include "lib/pools.h"
#include "lib/report.h"

parse_fn parse_pool_size; /* uint64_t, not 0 */

/* A mistyped device must not become a pool file that no other host can see. */
int check_not_mistyped(const char *path);

/* `flags` are famfs_open()'s. free() the list. */
int devices_of(const struct target *target, uint32_t flags, struct famfs_device **devices,
	       size_t *count);
/* `text` is a path, or a number with or without "#". */
int device_number(const struct famfs_device *devices, size_t count, const char *text,
		  uint32_t *number);
const char *device_role_word(const struct famfs_device *device);
const char *device_state_word(const struct famfs_device *device);
void device_json(const struct famfs_device *device, json_object *object);
/* Says why each that is missing is so. */
void devices_warn(const char *pool, const struct famfs_device *devices, size_t count);

#endif
