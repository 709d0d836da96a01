// SPDX-License-Identifier: GPL-2.0
/*
 * What must be true before a file's memory is touched: the cache rule of
 * famfs_chunks.h and, for a partial file, presence. Callers hold map_lock,
 * exclusively unless stated.
 */
#include <linux/pagemap.h>

#include "famfs.h"

/* Chunks written back for each hold of the lock. */
#define WRITE_BACK_SLICE 16

/* The `file` of famfs_chunks.h, for a run of chunks that begins at `base`. */
struct famfs_slice {
	struct inode *inode;
	u64 base;
};

/* A chunk that is partly out of reach stays stale, as its device may yet come. */
static int invalidate_chunk(void *file, u64 offset, u64 length)
{
	return famfs_map_flush(FAMFS_M(file), FAMFS_I(file)->node->map, offset, offset + length,
			       true);
}

static int write_back_chunk(void *file, u64 offset, u64 length)
{
	const struct famfs_slice *slice = file;
	const u64 pos = slice->base + offset;

	/* No later try would do better, so the next fsync reports it. */
	mapping_set_error(slice->inode->i_mapping,
			  famfs_map_flush(FAMFS_M(slice->inode), FAMFS_I(slice->inode)->node->map,
					  pos, pos + length, false));
	return 0;
}

/* A pin takes stores unannounced, as a mapping does, and may outlive the inode too. */
static bool open_to_stores(struct inode *inode, u64 pos)
{
	struct famfs_node *node = FAMFS_I(inode)->node;
	/* Asked first, as only a mapping leads to new pins. */
	const bool mapped = mapping_writably_mapped(inode->i_mapping);

	if (!node->was_mapped ||
	    !famfs_map_referenced(FAMFS_M(inode), node->map, pos, pos + FAMFS_CHUNK_SIZE))
		return mapped;
	WRITE_ONCE(node->pinned_dirty, true);
	return true;
}

static bool write_back_from(struct inode *inode, u64 first, u64 end)
{
	struct famfs_chunks *all = &FAMFS_I(inode)->chunks;
	bool dirty = false;
	u64 i;

	for (i = first; i < min(end, all->count); i++) {
		struct famfs_slice slice = { inode, i << FAMFS_CHUNK_SHIFT };
		struct famfs_chunks one = { all->state + i, 1 };

		if (famfs_chunk_get(all, i) & FAMFS_CHUNK_DIRTY)
			dirty |= famfs_chunks_write_back(&one, open_to_stores(inode, slice.base),
							 write_back_chunk, &slice) > 0;
	}
	return dirty;
}

/* Takes map_lock itself. Returns whether anything was dirty. */
bool famfs_data_write_back(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	bool dirty = false;
	u64 first;

	for (first = 0; first < READ_ONCE(fi->chunks.count); first += WRITE_BACK_SLICE) {
		down_write(&fi->map_lock);
		dirty |= write_back_from(inode, first, first + WRITE_BACK_SLICE);
		up_write(&fi->map_lock);
		cond_resched();
	}
	return dirty;
}

/* The same at one go, and the next publication is still due. */
void famfs_data_clean(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);

	down_write(&fi->map_lock);
	fi->wrote |= write_back_from(inode, 0, U64_MAX);
	up_write(&fi->map_lock);
}

/* Makes room for the chunks of a map of this size. */
int famfs_data_reserve(struct inode *inode, u64 bytes)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	const u64 count = famfs_chunks_for(bytes);
	u8 *state;

	if (count <= fi->chunk_room)
		return 0;
	state = kvzalloc(count, GFP_KERNEL);
	if (!state)
		return -ENOMEM;
	memcpy(state, fi->chunks.state, fi->chunks.count);
	if (fi->chunks.state != fi->few_chunks)
		kvfree(fi->chunks.state);
	fi->chunks.state = state;
	fi->chunk_room = count;
	return 0;
}

/* For an inode that nothing else can reach. */
void famfs_data_free(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);

	if (fi->chunks.state != fi->few_chunks)
		kvfree(fi->chunks.state);
}

/* Gives the file a new map, for which there is room. `expire`: its contents are new too. */
void famfs_data_replace(struct inode *inode, struct famfs_map *map, bool expire)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	const struct famfs_map *old = fi->node->map;
	const u64 had = famfs_map_bytes(old), count = famfs_chunks_for(famfs_map_bytes(map));
	u64 pos, length;
	bool lost;

	if (expire)
		unmap_mapping_range(inode->i_mapping, 0, 0, 0);
	for (pos = 0; (length = famfs_map_differs(old, map, &pos, &lost)); pos += length) {
		/* A hole too, which may be mapped to the page of zeros. */
		if (!expire && pos < had)
			unmap_mapping_range(inode->i_mapping, pos, length, 0);
		/* No dirty line may land in space that has a new owner. */
		if (lost && write_back_from(inode, pos >> FAMFS_CHUNK_SHIFT,
					    famfs_chunks_for(pos + length)))
			fi->wrote = true;
		famfs_chunks_expire_range(&fi->chunks, pos, length);
		cond_resched();
	}

	fi->node->map = map;
	if (count > fi->chunks.count)
		memset(fi->chunks.state + fi->chunks.count, 0, count - fi->chunks.count);
	WRITE_ONCE(fi->chunks.count, count);
	if (expire)
		famfs_chunks_expire(&fi->chunks);
}

/*
 * Under map_lock, shared: readies the start of a range for use. Returns how many
 * bytes lie at `*offset` in the pool, at most to the end of the chunk; -ENODATA if
 * the first is absent, or the lease has lapsed; FAMFS_IN_HOLE; or another error.
 */
s64 famfs_data_use(struct inode *inode, u64 pos, u64 length, bool write, u64 *offset)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	int err = 0;

	if (famfs_failed(FAMFS_M(inode)))
		return -ENODEV;
	if (unlikely(READ_ONCE(FAMFS_M(inode)->lapsed)))
		return -ENODATA;
	length = min3(length, famfs_map_find(fi->node->map, pos, offset),
		      FAMFS_CHUNK_SIZE - (pos & (FAMFS_CHUNK_SIZE - 1)));
	if (!length)
		return -EIO;
	if (unlikely(fi->node->attr.flags & FAMFS_NODE_PARTIAL)) {
		if (write)
			return -EPERM;
		length = *offset ? min(length, famfs_present_run(fi->node, pos)) : 0;
		if (!length)
			return -ENODATA;
	} else if (unlikely(!*offset)) {
		return FAMFS_IN_HOLE;
	}
	if (!famfs_chunks_ready(&fi->chunks, pos, length, write)) {
		mutex_lock(&fi->chunk_lock);
		err = famfs_chunks_use(&fi->chunks, pos, length, write, invalidate_chunk, inode);
		mutex_unlock(&fi->chunk_lock);
	}
	return err ?: (s64)length;
}

/*
 * With no lock held: mends -ENODATA. The server makes the start of a range present, and finds
 * room for one chunk, if need be by dropping the rest of the file.
 */
int famfs_data_fetch(struct inode *inode, u64 pos, u64 length)
{
	const struct famfs_request request = {
		.op = FAMFS_OP_FETCH,
		.id = famfs_id(inode),
		.offset = pos,
		.size = min_t(u64, length, FAMFS_CHUNK_SIZE - (pos & (FAMFS_CHUNK_SIZE - 1))),
	};

	if (READ_ONCE(FAMFS_M(inode)->lapsed))
		return famfs_lease_await(FAMFS_M(inode));
	if (!(READ_ONCE(FAMFS_I(inode)->node->attr.flags) & FAMFS_NODE_PARTIAL))
		return 0;
	return famfs_ask(FAMFS_M(inode), &request, NULL);
}

/* With no lock held but i_rwsem: mends FAMFS_IN_HOLE, for a writer. */
int famfs_data_fill(struct inode *inode, u64 pos, u64 length, u32 flags)
{
	const struct famfs_request request = {
		.op = FAMFS_OP_FILL,
		.flags = flags,
		.id = famfs_id(inode),
		.offset = pos,
		.size = length,
	};
	const u64 size = i_size_read(inode);
	int err = 0;

	/* The server fills ahead only up to the size that it knows. */
	if (pos < size && size > READ_ONCE(FAMFS_I(inode)->node->attr.size))
		err = famfs_settle(inode, FAMFS_SETTLE_PUBLISH);
	return err ?: famfs_ask(FAMFS_M(inode), &request, NULL);
}
