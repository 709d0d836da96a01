/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Which devices give out space. */
#include "catalog/internal.h"

uint32_t catalog_devices(const struct catalog *catalog, enum device_state state)
{
	uint32_t devices = 0;

	for (uint32_t i = 0; i < DEVICES; i++)
		devices |= (uint32_t)(catalog->states[i] == state) << i;
	return devices;
}

uint64_t catalog_device_size(const struct catalog *catalog, uint32_t device)
{
	return catalog->states[device] ? catalog->space.areas[device].end - device_start(device)
				       : 0;
}

uint64_t catalog_size(const struct catalog *catalog)
{
	uint64_t size = 0;

	for (uint32_t i = 0; i < DEVICES; i++)
		size += catalog_device_size(catalog, i);
	return size;
}

struct record catalog_device_record(const struct catalog *catalog, uint32_t device,
				    enum device_state state, uint64_t size)
{
	return (struct record){
		.type = RECORD_DEVICE,
		.other = device,
		.bits = state,
		.size = size,
		.length = min_u64(
			max_u64(catalog->peak_size, catalog_size(catalog) + size -
							    catalog_device_size(catalog, device)),
			FAMFS_POOL_MAX),
	};
}

uint32_t node_devices(const struct node *node)
{
	uint32_t devices = 0;

	for (uint32_t i = 0; i < node->extent_count; i++)
		if (node_extents(node)[i].offset)
			devices |= 1U << FAMFS_DEVICE_OF(node_extents(node)[i].offset);
	return devices;
}

int apply_device(struct catalog *catalog, const struct record *r, const struct stamp *stamp)
{
	const uint32_t device = (uint32_t)r->other;
	int err;

	if (device >= DEVICES || r->bits > DEVICE_RETIRING || r->size % PAGE ||
	    (r->bits ? r->size <= catalog->data_start ||
			       r->size < catalog_device_size(catalog, device)
		     : !catalog->states[device]))
		return contradiction(r);
	err = r->bits ? space_grow(&catalog->space, device_start(device) + catalog->data_start,
				   device_start(device) + r->size)
		      : space_drop(&catalog->space, device);
	if (err)
		return err;
	catalog->record_bytes += catalog->has_grown ? 0 : DEVICES * sizeof(struct media_device);
	catalog->has_grown = true;
	catalog->states[device] = (uint8_t)r->bits;
	catalog->peak_size = max_u64(catalog->peak_size, r->length);
	if (catalog->root)
		announce_change(catalog, catalog->root, FAMFS_OF_DEVICES, stamp->own);
	return 0;
}

int snapshot_devices(const struct catalog *catalog, record_fn *sink, void *context)
{
	int err = 0;

	/* The first is there from the start, so its going needs a record too. */
	for (uint32_t i = 0; i < DEVICES && catalog->has_grown && !err; i++)
		if (catalog->states[i] || !i) {
			const struct record record = catalog_device_record(
				catalog, i, catalog->states[i], catalog_device_size(catalog, i));

			err = sink(context, &record);
		}
	return err;
}
