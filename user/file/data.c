/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading and writing file data, under the cache rule of famfs_chunks.h. */
#include "file/file.h"

int data_invalidate(void *file, __u64 offset, __u64 length)
{
	const struct open_node *n = file;

	for_each_span(span, &n->spans, offset, offset + length) {
		/* It must not count as fresh when the device comes back. */
		if (span.offset && pool_check_reach(n->fs->volume.pool, span.offset, span.length))
			return -EIO;
		if (span.offset)
			pool_invalidate(n->fs->volume.pool, span.offset, span.length);
	}
	pool_fence(n->fs->volume.pool);
	return 0;
}

static int write_back_chunk(void *file, __u64 offset, __u64 length)
{
	struct open_node *n = file;

	__atomic_fetch_or(&n->changed, chunk_mask(offset, offset + length), __ATOMIC_RELAXED);
	for_each_span(span, &n->spans, offset, offset + length)
		if (span.offset)
			pool_write_back(n->fs->volume.pool, span.offset, span.length);
	pool_fence(n->fs->volume.pool);
	return 0;
}

int data_use(struct open_node *n, uint64_t offset, uint64_t length, bool write)
{
	int err;

	if (n->error)
		return n->error == -ESTALE ? fail(ESTALE, "the file has been removed")
					   : refuse(-n->error);
	if (!length || famfs_chunks_ready(&n->chunks, offset, length, write))
		return 0;
	pthread_mutex_lock(&n->use);
	err = famfs_chunks_use(&n->chunks, offset, length, write, data_invalidate, n);
	pthread_mutex_unlock(&n->use);
	return err;
}

bool data_write_back(struct open_node *n)
{
	return famfs_chunks_write_back(&n->chunks, LOAD(n->writable_maps), write_back_chunk, n);
}

void data_flush(struct open_node *n, bool end_growth)
{
	uint64_t changed;
	bool wrote;

	pthread_rwlock_wrlock(&n->io);
	wrote = data_write_back(n);
	if (wrote && !LOAD(n->dirty) && n->writable_maps)
		STORE(n->mtime, machine_time());
	wrote = __atomic_exchange_n(&n->dirty, false, __ATOMIC_ACQ_REL) ||
		(wrote && n->writable_maps);
	changed = wrote ? __atomic_exchange_n(&n->changed, 0, __ATOMIC_ACQ_REL) : 0;
	if (end_growth) {
		STORE(n->room, 0);
		n->promised = n->used_to = 0;
	}
	pthread_rwlock_unlock(&n->io);

	pthread_mutex_lock(&n->fs->mutex);
	if (wrote) {
		/* With `change` held the size stands, and all below it is in memory (guarantee 2).
		 */
		n->unpublished = true;
		n->flushed_chunks |= changed;
		n->flushed_size = LOAD(n->size);
		n->flushed_mtime = LOAD(n->mtime);
	}
	n->growing &= !end_growth;
	opened_review(n);
	fs_leave(n->fs);
}

/* -ENODATA, with nothing written, if the range has a hole. */
static int copy_in(struct open_node *n, const void *buffer, uint64_t length, uint64_t offset)
{
	int err = n->sparse && holes_find(n, offset, offset + length, true).length
			  ? -ENODATA
			  : data_use(n, offset, length, true);

	for_each_span(span, &n->spans, offset, offset + length)
		err = err
			      ?: pool_write(n->fs->volume.pool, span.offset,
					    (const uint8_t *)buffer + (span.start - offset),
					    span.length);
	return err;
}

int data_zero(struct open_node *n, uint64_t from, uint64_t to)
{
	static const uint8_t zeros[LINE];
	const uint64_t whole = round_up(from, LINE);
	int err = 0;

	for (uint64_t at = whole, end; at < to && !err; at = end) {
		end = min_u64(to, at + 8 * CHUNK);
		pthread_rwlock_rdlock(&n->io);
		err = data_use(n, 0, 0, false);
		for_each_span(span, &n->spans, at, end)
			if (!err && span.offset)
				err = pool_zero(n->fs->volume.pool, span.offset, span.length);
		if (n->sparse)
			end = max_u64(end, holes_find(n, end, to, false).start);
		pthread_rwlock_unlock(&n->io);
	}
	/* Streaming stores are unordered, and another thread may commit the size that covers them.
	 */
	pool_fence(n->fs->volume.pool);
	if (!err && from < whole) {
		pthread_rwlock_rdlock(&n->io);
		err = copy_in(n, zeros, whole - from, from);
		pthread_rwlock_unlock(&n->io);
	}
	return err == -ENODATA ? 0 : err;
}

int data_zero_tail(struct open_node *n)
{
	return data_zero(n, LOAD(n->size), round_up(LOAD(n->size), PAGE));
}

int data_zero_draft(struct open_node *n)
{
	const int err = n->unzeroed ? data_zero(n, 0, round_up(LOAD(n->size), PAGE)) : 0;

	if (!err)
		STORE(n->unzeroed, false);
	return err;
}

int data_stream(struct open_node *n, const void *buffer, uint64_t length, uint64_t offset)
{
	int err = 0;

	for_each_span(span, &n->spans, offset, offset + length)
		err = err
			      ?: pool_stream(n->fs->volume.pool, span.offset,
					     (const uint8_t *)buffer + (span.start - offset),
					     span.length);
	return err;
}

int data_read(struct open_node *n, void *buffer, uint64_t length, uint64_t offset)
{
	int err = data_use(n, offset, length, false);

	for_each_span(span, &n->spans, offset, offset + length) {
		uint8_t *to = (uint8_t *)buffer + (span.start - offset);

		if (span.offset)
			err = err ?: pool_read(n->fs->volume.pool, span.offset, to, span.length);
		else
			memset(to, 0, span.length);
	}
	return err;
}

int data_sum_chunk(struct open_node *n, uint64_t chunk, uint64_t *sum)
{
	const uint64_t end = min_u64(LOAD(n->size), (chunk + 1) * CHUNK);
	uint8_t *buffer = malloc(DATA_SUM_STEP);
	int err = buffer ? 0 : refuse(ENOMEM);

	*sum = 0;
	for (uint64_t at = chunk * CHUNK; at < end && !err; at += DATA_SUM_STEP) {
		err = data_read(n, buffer, min_u64(DATA_SUM_STEP, end - at), at);
		if (!err)
			*sum = checksum(*sum, buffer, min_u64(DATA_SUM_STEP, end - at));
	}
	free(buffer);
	return err;
}

/* How much of the range is present, from its start. */
static uint64_t present_length(const struct open_node *n, uint64_t offset, uint64_t length)
{
	bool present;
	uint64_t end;

	if (!n->partial || !length)
		return length;
	end = presence_run(n->present, offset, offset + length, &present);
	return present ? end - offset : 0;
}

/* Nobody waits for an observer, but space is reused only after a commit that it can look for. */
static int check_unchanged(struct open_node *n, uint64_t epoch)
{
	/* Its first fence keeps our loads of the data before those of the heads. */
	int err = fs_enter_current(n->fs);

	if (err)
		return err;
	err = n->epoch == epoch ? 0 : -EAGAIN;
	fs_leave(n->fs);
	return err;
}

int64_t famfs_read(struct famfs_file *file, void *buffer, size_t wanted, uint64_t offset)
{
	struct open_node *n = file->node;
	int err =
		n->type == S_IFREG ? fs_check(n->fs) : refuse(n->type == S_IFDIR ? EISDIR : ENXIO);
	uint64_t done = 0;

	if (!err && LOAD(n->unzeroed))
		err = file_become_writer(file);
	/* A cached file may never be present all at once, but each version has the same bytes. */
	while (!err) {
		const uint64_t at = offset + done;
		uint64_t epoch, size, left, ready;

		pthread_rwlock_rdlock(&n->io);
		epoch = n->epoch;
		size = LOAD(n->size);
		left = at < size ? min_u64(wanted - done, size - at) : 0;
		ready = present_length(n, at, left);
		err = data_read(n, (uint8_t *)buffer + done, ready, at);
		pthread_rwlock_unlock(&n->io);
		if (!err && !fs_has_joined(n->fs))
			err = check_unchanged(n, epoch);
		if (err == -EAGAIN) {
			err = 0;
			continue;
		}
		done += ready;
		if (err || ready == left)
			break;
		if (!ready)
			err = famfs_cache_fetch(file, at, min_u64(left, CHUNK - at % CHUNK));
	}
	return err ?: (int64_t)done;
}

/* The limit is read under the lock. */
int data_write_within(struct famfs_file *file, const void *buffer, uint64_t length, uint64_t offset,
		      const uint64_t *limit)
{
	struct open_node *n = file->node;
	int err = -EFBIG;

	pthread_rwlock_rdlock(&n->io);
	if (offset + length <= LOAD(*limit) &&
	    (err = copy_in(n, buffer, length, offset)) != -ENODATA) {
		STORE(n->mtime, machine_time());
		STORE(n->dirty, true);
		if (file->kept)
			STORE(file->kept->mtime, LOAD(n->mtime));
	}
	pthread_rwlock_unlock(&n->io);
	return err;
}

static int64_t write_once(struct famfs_file *file, const void *buffer, size_t length,
			  uint64_t offset, struct famfs_receipt *receipt)
{
	struct open_node *n = file->node;
	const bool append = offset == FAMFS_APPEND;
	int err = file_become_writer(file);

	if (err || !length)
		return err;
	if (length > FAMFS_POOL_MAX || (!append && offset > FAMFS_POOL_MAX - length))
		return refuse(EFBIG);
	err = append ? -EFBIG : data_write_within(file, buffer, length, offset, &n->size);
	if (err != -EFBIG && err != -ENODATA)
		return err ?: (int64_t)length;

	pthread_mutex_lock(&n->change);
	/* Another host may cut the file, or punch it, until we have the right to its size. */
	do {
		const bool grows = append || offset + length > LOAD(n->size);

		err = !grows ? 0
			     : grow(file, (struct growth){ .start = append ? 0 : offset,
							   .end = append ? length : offset + length,
							   .append = append,
							   .in_steps = true });
		if (append)
			offset = LOAD(n->size);
		if (!err && offset > LOAD(n->size))
			err = data_zero_tail(n);
		err = err ?: holes_fill(n, offset, offset + length, FILL_FOR_WRITE);
		if (err)
			break;
		err = data_write_within(file, buffer, length, offset,
					offset + length > LOAD(n->size) ? &n->room : &n->size);
	} while (err == -EFBIG || err == -ENODATA);
	if (!err && offset + length > LOAD(n->size)) {
		/* The write is made with the second of these, before any reader can have seen it.
		 */
		receipt_set(receipt, RECEIPT_EXTENDING, offset + length);
		if (file->kept)
			STORE(file->kept->size, offset + length);
		STORE(n->size, offset + length);
	}
	grower_yield(n);
	pthread_mutex_unlock(&n->change);
	return err ?: (int64_t)length;
}

int64_t famfs_write(struct famfs_file *file, const void *buffer, size_t length, uint64_t offset)
{
	return write_once(file, buffer, length, offset, NULL);
}

int64_t famfs_append_once(struct famfs_file *file, const void *buffer, size_t length,
			  struct famfs_receipt *receipt)
{
	if (receipt && !file->kept)
		return refuse(EINVAL);
	if (receipt_state(receipt) == RECEIPT_EXTENDING &&
	    receipt_value(receipt) == file->kept->size)
		return (int64_t)length;
	return write_once(file, buffer, length, FAMFS_APPEND, receipt);
}

static int maintain(struct famfs_file *file, uint64_t offset, uint64_t length, famfs_chunk_fn *act)
{
	struct open_node *n = file->node;
	int err = fs_check(n->fs);

	if (err)
		return err;
	pthread_rwlock_rdlock(&n->io);
	err = data_use(n, 0, 0, false) ?: act(n, offset, min_u64(length, UINT64_MAX - offset));
	pthread_rwlock_unlock(&n->io);
	return err;
}

int famfs_write_back(struct famfs_file *file, uint64_t offset, uint64_t length)
{
	return maintain(file, offset, length, write_back_chunk);
}

int famfs_invalidate(struct famfs_file *file, uint64_t offset, uint64_t length)
{
	struct open_node *n = file->node;
	/* Where a mapping shows a hole, the news is in the log. */
	int err = LOAD(n->maps_holes) ? famfs_sync(n->fs) : 0;

	/* A mover can't see every reader, and one that polls its mapping takes no lock. */
	if (!err && (LOAD(n->maps_holes) || LOAD(n->has_moved))) {
		STORE(n->has_moved, false);
		err = mappings_refresh(n);
		if (err)
			STORE(n->has_moved, true);
	}
	return err ?: maintain(file, offset, length, data_invalidate);
}
