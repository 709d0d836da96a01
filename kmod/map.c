// SPDX-License-Identifier: GPL-2.0
/* A file's extent list. Whatever passes famfs_map_check() is safe to map. */
#include "famfs.h"

int famfs_map_check(const struct famfs_mount *mount, const struct famfs_sync_node *attr,
		    const struct famfs_sync_extent *extents, u32 count)
{
	u64 total = 0;
	u32 i;

	for (i = 0; i < count; i++) {
		const u64 offset = extents[i].offset, length = extents[i].length;

		if (!length || !IS_ALIGNED(offset | length, FAMFS_KERNEL_BLOCK))
			return -EINVAL;
		if (length > FAMFS_SIZE_MAX - total)
			return -EINVAL;
		total += length;
		if (!offset && (attr->flags & (FAMFS_NODE_PARTIAL | FAMFS_NODE_SPARSE)))
			continue;
		if (!famfs_members_cover(mount, offset, length))
			return -EINVAL;
	}
	return total < attr->size ? -EINVAL : 0;
}

/* Joins neighbours, so that a huge page can span them. An empty list is NULL. */
struct famfs_map *famfs_map_new(const struct famfs_sync_extent *extents, u32 count)
{
	struct famfs_map *map;
	u64 start = 0, follows = U64_MAX;
	u32 i;

	if (!count)
		return NULL;
	map = kvzalloc(struct_size(map, extents, count + 1), GFP_KERNEL);
	if (!map)
		return ERR_PTR(-ENOMEM);
	for (i = 0; i < count; i++) {
		if (extents[i].offset != follows) {
			map->extents[map->count].start = start;
			map->extents[map->count++].offset = extents[i].offset;
		}
		follows = extents[i].offset ? extents[i].offset + extents[i].length : 0;
		start += extents[i].length;
	}
	map->extents[map->count].start = start;
	return map;
}

void famfs_map_free_list(struct famfs_map **list)
{
	while (*list) {
		struct famfs_map *map = *list;

		*list = map->next;
		kvfree(map);
	}
}

/* Returns the bytes from `pos` to the end of its extent, or 0 past the last. */
u64 famfs_map_find(const struct famfs_map *map, u64 pos, u64 *offset)
{
	u32 low = 0, high;

	*offset = 0;
	if (pos >= famfs_map_bytes(map))
		return 0;
	for (high = map->count; high - low > 1;) {
		const u32 middle = low + (high - low) / 2;

		if (map->extents[middle].start <= pos)
			low = middle;
		else
			high = middle;
	}
	if (map->extents[low].offset)
		*offset = map->extents[low].offset + (pos - map->extents[low].start);
	return map->extents[low + 1].start - pos;
}

/*
 * Moves `*pos` on to the next range whose space is not the same in both, and returns its length,
 * or 0. `*lost` says whether it has space in `old`.
 */
u64 famfs_map_differs(const struct famfs_map *old, const struct famfs_map *new, u64 *pos,
		      bool *lost)
{
	for (;;) {
		u64 was, is;
		const u64 length = min_not_zero(famfs_map_find(old, *pos, &was),
						famfs_map_find(new, *pos, &is));

		*lost = was;
		if (!length || was != is)
			return length;
		*pos += length;
	}
}

/* The first position that loses its space in going from `old` to `new`, or U64_MAX. */
u64 famfs_map_diverges(const struct famfs_map *old, const struct famfs_map *new)
{
	u64 pos, length;
	bool lost;

	for (pos = 0; (length = famfs_map_differs(old, new, &pos, &lost)); pos += length)
		if (lost)
			return pos;
	return U64_MAX;
}

/* Is a page between two positions in the file under direct I/O, or pinned? */
bool famfs_map_referenced(struct famfs_mount *mount, const struct famfs_map *map, u64 pos, u64 end)
{
	bool referenced = false;
	u64 length, offset;

	/* An unbind waits for this lock before the pages go. */
	down_read(&mount->members_lock);
	for (; !referenced && pos < end && (length = famfs_map_find(map, pos, &offset));
	     pos += length) {
		struct famfs_device *device;

		length = min(length, end - pos);
		device = famfs_member_at(mount, &offset, length);
		referenced = device && famfs_referenced(device, offset, length);
	}
	up_read(&mount->members_lock);
	return referenced;
}

/*
 * Writes back what lies between two positions, and perhaps drops it from the CPU's caches. -EIO if
 * a part is out of reach.
 */
int famfs_map_flush(struct famfs_mount *mount, const struct famfs_map *map, u64 pos, u64 end,
		    bool invalidate)
{
	u64 length, offset;
	int err = 0;

	if (mount->coherent || READ_ONCE(mount->failed))
		return 0;
	down_read(&mount->members_lock);
	/* The commit that called for this was read before any line is dropped. */
	mb();
	for (; pos < end && (length = famfs_map_find(map, pos, &offset)); pos += length) {
		struct famfs_device *device;

		if (!offset)
			continue;
		length = min(length, end - pos);
		device = famfs_member_at(mount, &offset, length);
		if (device)
			famfs_flush(device, offset, length, invalidate);
		else
			err = -EIO;
	}
	/* Before the commit that publishes the bytes, or the loads that follow: sfence won't do. */
	mb();
	up_read(&mount->members_lock);
	return err;
}
