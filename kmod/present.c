// SPDX-License-Identifier: GPL-2.0
/*
 * Which pages of a partial file are present: a bitmap for each chunk, found by its
 * number, so that a lookup costs the same however scattered the pages are. Changes
 * are under tree_lock and, if the node has an inode, its map_lock.
 */
#include <linux/bitmap.h>

#include "famfs.h"

#define CHUNK_PAGES (FAMFS_CHUNK_SIZE >> PAGE_SHIFT)
#define WHOLLY_PRESENT xa_mk_value(1)

void famfs_present_forget(struct famfs_node *node)
{
	unsigned long index;
	void *entry;

	if (!node->present)
		return;
	xa_for_each(node->present, index, entry)
		if (entry != WHOLLY_PRESENT)
			bitmap_free(entry);
	xa_destroy(node->present);
	kfree(node->present);
	node->present = NULL;
}

static int mark_chunk(struct xarray *present, u64 chunk, unsigned int first, unsigned int count)
{
	unsigned long *bits = xa_load(present, chunk);

	if (bits == WHOLLY_PRESENT)
		return 0;
	if (!bits) {
		bits = bitmap_zalloc(CHUNK_PAGES, GFP_KERNEL);
		if (!bits || xa_is_err(xa_store(present, chunk, bits, GFP_KERNEL))) {
			bitmap_free(bits);
			return -ENOMEM;
		}
	}
	bitmap_set(bits, first, count);
	if (bitmap_full(bits, CHUNK_PAGES)) {
		xa_store(present, chunk, WHOLLY_PRESENT, GFP_KERNEL);
		bitmap_free(bits);
	}
	return 0;
}

/* `inode` is the node's, or NULL. */
int famfs_present_mark(struct famfs_node *node, struct inode *inode, u64 pos, u64 length)
{
	const u64 end = min(pos + length, famfs_map_bytes(node->map));
	int err = 0;

	if (!(node->attr.flags & FAMFS_NODE_PARTIAL))
		return 0;
	if (!node->present) {
		node->present = kmalloc(sizeof(*node->present), GFP_KERNEL);
		if (!node->present)
			return -ENOMEM;
		xa_init(node->present);
	}
	for (; pos < end && !err; pos += length) {
		const u64 skip = pos & (FAMFS_CHUNK_SIZE - 1);

		length = min(end - pos, FAMFS_CHUNK_SIZE - skip);
		if (inode && famfs_present_run(node, pos) < length)
			famfs_chunks_expire_range(&FAMFS_I(inode)->chunks, pos, length);
		err = mark_chunk(node->present, pos >> FAMFS_CHUNK_SHIFT, PHYS_PFN(skip),
				 PHYS_PFN(length));
		cond_resched();
	}
	return err;
}

/* How many bytes from `pos` are present, up to the end of its chunk. */
u64 famfs_present_run(const struct famfs_node *node, u64 pos)
{
	const unsigned long *bits =
		node->present ? xa_load(node->present, pos >> FAMFS_CHUNK_SHIFT) : NULL;
	const u64 skip = pos & (FAMFS_CHUNK_SIZE - 1);
	u64 end = bits ? FAMFS_CHUNK_SIZE : 0;

	if (bits && bits != WHOLLY_PRESENT)
		end = PFN_PHYS(find_next_zero_bit(bits, CHUNK_PAGES, PHYS_PFN(skip)));
	return max(end, skip) - skip;
}
