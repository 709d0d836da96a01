// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/placement.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "lib/devices.h"
#include "lib/report.h"

void placement_check(const struct args *args, struct placement *placement)
{
	struct famfs_layout *layout = &placement->layout;
	const bool is_on_devices = placement->stripe || placement->devices;

	if (is_on_devices && (layout->strips || layout->buckets))
		bad_usage(args, "give --stripe or --device, or --nstrips, not both");
	if (!layout->strips && (layout->buckets || (layout->chunk && !is_on_devices)))
		bad_usage(args, "--nbuckets and --chunksize need --nstrips");
	if (layout->chunk && (layout->chunk < 2 << 20 || layout->chunk & (layout->chunk - 1)))
		bad_usage(args, "the chunk size must be a power of two, from 2M");
	if (!layout->buckets)
		layout->buckets = layout->strips;
	if (layout->strips > layout->buckets)
		bad_usage(args, "%u strips need as many buckets, not %u", layout->strips,
			  layout->buckets);
}

int placement_apply(const struct placement *placement, const struct dir *dir,
		    struct famfs_layout *layout)
{
	struct famfs_device *devices = NULL;
	char *list, *rest, *name;
	size_t count = 0;
	int err;

	*layout = placement->layout;
	if (!placement->stripe && !placement->devices)
		return 0;
	if (!dir_is_famfs(dir))
		return because(-EINVAL, "--stripe and --device are for files in famfs");
	layout->strips = FAMFS_ON_DEVICES;
	if (!placement->devices)
		return 0;
	err = dir->fs ? famfs_devices(dir->fs, &devices, &count)
		      : mount_list(dir->fd, CALL_DEVICES, sizeof(*devices), (void **)&devices,
				   &count);
	rest = list = must(strdup(placement->devices));
	while (!err && (name = strsep(&rest, ","))) {
		uint32_t number = 0;

		err = device_number(devices, count, name, &number);
		layout->buckets |= 1U << number;
	}
	free(list);
	free(devices);
	return err;
}
