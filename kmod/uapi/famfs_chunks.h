/* SPDX-License-Identifier: LGPL-2.1-or-later OR GPL-2.0 */
/*
 * The cache rule for file data, on memory with no coherence between hosts.
 *
 * A file is cut into 2 MiB chunks. A host invalidates a chunk on its first use
 * after another host published a new version, and writes back only the chunks
 * that it opened to writing. So open, mount and fsync don't cost the bytes stored.
 *
 * This file is pure, and is compiled into the module, the library and the
 * simulator. The caller owns the memory and the locking: famfs_chunks_ready()
 * may run beside anything; the other calls exclude each other, and
 * famfs_chunks_write_back() must not run beside a store to a chunk that it cleans.
 */
#ifndef FAMFS_CHUNKS_H
#define FAMFS_CHUNKS_H

#include <linux/types.h>
#ifndef __KERNEL__
#include <stdbool.h>
#endif

#ifndef FAMFS_CHUNK_SHIFT /* the simulator's is less */
#define FAMFS_CHUNK_SHIFT 21
#endif
#define FAMFS_CHUNK_SIZE (1ULL << FAMFS_CHUNK_SHIFT)

#define FAMFS_CHUNK_FRESH 1U /* no line here is older than the file's version */
#define FAMFS_CHUNK_DIRTY 2U /* this host may hold lines that memory has not seen */

struct famfs_chunks {
	__u8 *state; /* a byte for each chunk; zeros to begin with */
	__u64 count;
};

/*
 * Acts on the pool memory behind a range of the file, clipped to the file's
 * space, and fences. Invalidating writes a dirty line back before it drops it.
 * Returns 0 or a negative errno.
 */
typedef int famfs_chunk_fn(void *file, __u64 offset, __u64 length);

static inline __u64 famfs_chunks_for(__u64 bytes)
{
	return (bytes + FAMFS_CHUNK_SIZE - 1) >> FAMFS_CHUNK_SHIFT;
}

static inline __u8 famfs_chunk_get(const struct famfs_chunks *c, __u64 i)
{
	return __atomic_load_n(&c->state[i], __ATOMIC_ACQUIRE);
}

static inline void famfs_chunk_set(struct famfs_chunks *c, __u64 i, __u8 state)
{
	__atomic_store_n(&c->state[i], state, __ATOMIC_RELEASE);
}

static inline __u8 famfs_chunk_need(bool write)
{
	return write ? FAMFS_CHUNK_FRESH | FAMFS_CHUNK_DIRTY : FAMFS_CHUNK_FRESH;
}

/* The fast path: can this range, which is not empty, be used with no further work? */
static inline bool famfs_chunks_ready(const struct famfs_chunks *c, __u64 offset, __u64 length,
				      bool write)
{
	const __u8 need = famfs_chunk_need(write);
	const __u64 end = famfs_chunks_for(offset + length);
	__u64 i;

	for (i = offset >> FAMFS_CHUNK_SHIFT; i < end; i++)
		if ((famfs_chunk_get(c, i) & need) != need)
			return false;
	return true;
}

/*
 * Call before touching a range. A store needs a fresh line as much as a load
 * does: the line is written back whole, stale neighbours included.
 */
static inline int famfs_chunks_use(struct famfs_chunks *c, __u64 offset, __u64 length, bool write,
				   famfs_chunk_fn *invalidate, void *file)
{
	const __u64 end = famfs_chunks_for(offset + length);
	__u64 i;

	for (i = offset >> FAMFS_CHUNK_SHIFT; i < end; i++) {
		const __u8 state = famfs_chunk_get(c, i);

		if (!(state & FAMFS_CHUNK_FRESH)) {
			const int err = invalidate(file, i << FAMFS_CHUNK_SHIFT, FAMFS_CHUNK_SIZE);

			if (err)
				return err;
		}
		famfs_chunk_set(c, i, state | famfs_chunk_need(write));
	}
	return 0;
}

/* Call after seeing that a range of a cached file has become present. */
static inline void famfs_chunks_expire_range(struct famfs_chunks *c, __u64 offset, __u64 length)
{
	const __u64 end = famfs_chunks_for(offset + length);
	__u64 i;

	for (i = offset >> FAMFS_CHUNK_SHIFT; i < end && i < c->count; i++)
		famfs_chunk_set(c, i, famfs_chunk_get(c, i) & FAMFS_CHUNK_DIRTY);
}

/* Call after seeing another host's commit of a new version, or new extents. */
static inline void famfs_chunks_expire(struct famfs_chunks *c)
{
	famfs_chunks_expire_range(c, 0, c->count << FAMFS_CHUNK_SHIFT);
}

/*
 * Call before publishing a version, and before letting go of the file's space.
 * While a writable mapping remains, stores go on unannounced: `still_mapped`
 * keeps the chunks dirty. Returns 1 if there was a dirty chunk, 0 if not, or a
 * negative errno.
 */
static inline int famfs_chunks_write_back(struct famfs_chunks *c, bool still_mapped,
					  famfs_chunk_fn *write_back, void *file)
{
	int wrote = 0;
	__u64 i;

	for (i = 0; i < c->count; i++) {
		const __u8 state = famfs_chunk_get(c, i);
		int err;

		if (!(state & FAMFS_CHUNK_DIRTY))
			continue;
		err = write_back(file, i << FAMFS_CHUNK_SHIFT, FAMFS_CHUNK_SIZE);
		if (err)
			return err;
		if (!still_mapped)
			famfs_chunk_set(c, i, state & FAMFS_CHUNK_FRESH);
		wrote = 1;
	}
	return wrote;
}

#endif
