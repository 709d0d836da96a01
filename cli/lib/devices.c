// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/devices.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *parse_pool_size(const char *text, void *value)
{
	/* The library takes 0 for no size at all. */
	return parse_size(text, value) ?: (*(uint64_t *)value ? NULL : "a pool needs at least 32M");
}

int check_not_mistyped(const char *path)
{
	char *copy = must(strdup(path)), dir[PATH_MAX];
	const bool missing = access(path, F_OK) && errno == ENOENT &&
			     realpath(dirname(copy), dir) && !strcmp(dir, "/dev");

	free(copy);
	return missing ? because(-ENOENT,
				 "no such device; 'famfs doctor' lists those that there are")
		       : 0;
}

int devices_of(const struct target *target, uint32_t flags, struct famfs_device **devices,
	       size_t *count)
{
	struct famfs *fs;

	if (target->mount)
		return mount_list(target->fd, CALL_DEVICES, sizeof(**devices), (void **)devices,
				  count);
	return target_open(target, flags, &fs) ?: famfs_devices(fs, devices, count);
}

static bool is_same_device(const char *a, const char *b)
{
	struct stat x, y;

	if (stat(a, &x) || stat(b, &y))
		return !strcmp(a, b);
	return S_ISREG(x.st_mode)
		       ? x.st_dev == y.st_dev && x.st_ino == y.st_ino
		       : x.st_rdev == y.st_rdev && x.st_rdev && !((x.st_mode ^ y.st_mode) & S_IFMT);
}

int device_number(const struct famfs_device *devices, size_t count, const char *text,
		  uint32_t *number)
{
	const char *digits = text + (text[0] == '#');
	const bool is_number = digits[0] && !digits[strspn(digits, "0123456789")];

	for (size_t i = 0; count && i < 2 * count; i++) {
		*number = devices[i % count].number;
		if (i < count ? is_same_device(devices[i].path, text)
			      : is_number && strtoull(digits, NULL, 10) == *number)
			return 0;
	}
	return because(-ENXIO, "%s is no device of this pool; 'famfs device list' shows them",
		       text);
}

const char *device_role_word(const struct famfs_device *device)
{
	return device->flags & FAMFS_DEVICE_HUB	     ? "hub"
	       : device->flags & FAMFS_DEVICE_MIRROR ? "mirror"
						     : "data";
}

const char *device_state_word(const struct famfs_device *device)
{
	return device->flags & FAMFS_DEVICE_MISSING   ? "missing"
	       : device->flags & FAMFS_DEVICE_LEAVING ? "leaving"
						      : "active";
}

void device_json(const struct famfs_device *device, json_object *object)
{
	json_number(object, "number", device->number);
	json_text(object, "path", device->path);
	json_number(object, "size", device->size);
	json_number(object, "used", device->used);
	json_number(object, "free", device->free);
	json_text(object, "role", device_role_word(device));
	json_text(object, "state", device_state_word(device));
	if (device->trouble[0])
		json_text(object, "trouble", device->trouble);
}

void devices_warn(const char *pool, const struct famfs_device *devices, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (devices[i].flags & FAMFS_DEVICE_MISSING)
			complain(pool, "%s", devices[i].trouble);
}
