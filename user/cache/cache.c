/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What users ask of cached files. */
#include <stdio.h>

#include "file/file.h"

#define READ_AHEAD_FIRST (64 * KIB)
/* Origins are slow, not busy: more requests in flight than there are processors. */
#define FILL_THREADS 8

void origin_of(const struct node *node, struct famfs_origin *origin)
{
	const struct extra *extra = node->extra;

	*origin = (struct famfs_origin){ .size = node->size,
					 .mtime = extra->origin_mtime,
					 .ctime = extra->origin_ctime,
					 .uid = extra->origin_uid,
					 .gid = extra->origin_gid };
	snprintf(origin->path, sizeof(origin->path), "%s", extra->text);
}

static int refuse_uncached(void)
{
	return fail(ENODATA, "not a cached file");
}

int famfs_cache_status(struct famfs *fs, famfs_id id, struct famfs_origin *origin,
		       uint64_t *present)
{
	struct node *node;
	int err = famfs_sync(fs) ?: fs_enter_node(fs, id, &node);

	if (err)
		return err;
	if (node->flags & IS_CACHED) {
		bool has_last = true;

		if (node->size)
			node_presence_run(node, node->size - 1, node->size, &has_last);
		*present = node_length(node) - node->extra->absent * PAGE -
			   (has_last ? node_length(node) - node->size : 0);
		if (origin)
			origin_of(node, origin);
	} else {
		err = refuse_uncached();
	}
	fs_leave(fs);
	return err;
}

int famfs_cache_fetch(struct famfs_file *file, uint64_t offset, uint64_t length)
{
	struct open_node *n = file->node;
	const uint64_t size = LOAD(n->size);
	struct fetch fetch = { .node = n, .offset = round_down(offset, PAGE) };
	int err = fs_check(n->fs);

	if (err || !n->cached || offset >= size || !length)
		return err;
	fetch.end = round_up(offset + min_u64(length, size - offset), PAGE);
	/* No further, or making room for the end of the range could drop its start. */
	fetch.needed_to = round_down(offset, CHUNK) + CHUNK;
	pthread_mutex_lock(&n->use);
	if (n->fetched_to && fetch.offset <= n->fetched_to && n->fetched_to < fetch.end)
		fetch.ahead = min_u64(max_u64(2 * n->read_ahead, READ_AHEAD_FIRST), CHUNK);
	pthread_mutex_unlock(&n->use);
	err = fetch_range(&fetch);
	pthread_mutex_lock(&n->use);
	if (fetch.fetched) {
		n->fetched_to = fetch.fetched_to;
		n->read_ahead = fetch.ahead;
	}
	pthread_mutex_unlock(&n->use);
	return err;
}

struct cache_fill {
	struct open_node *node;
	const struct famfs_fill_options *options;
	bool skip_taken;
	uint64_t *sums;
};

static int fill_chunk(void *context, uint64_t chunk)
{
	const struct cache_fill *fill = context;
	struct fetch fetch = { .node = fill->node,
			       .offset = chunk * CHUNK,
			       .end = (chunk + 1) * CHUNK,
			       .whole = true,
			       .skip_taken = fill->skip_taken };
	const int err = fetch_range(&fetch);

	if (fetch.fetched && fill->options && fill->options->progress)
		fill->options->progress(fill->options->context, fetch.fetched);
	return err;
}

static int sum_chunk(void *context, uint64_t chunk)
{
	const struct cache_fill *fill = context;
	struct open_node *n = fill->node;
	int err;

	pthread_rwlock_rdlock(&n->io);
	err = n->partial ? -EAGAIN : data_sum_chunk(n, chunk, &fill->sums[chunk]);
	pthread_rwlock_unlock(&n->io);
	return err;
}

static int put_sums(const struct cache_fill *fill, uint64_t chunks, uint32_t version)
{
	struct open_node *n = fill->node;
	struct txn txn = { .records = chunks * 9 + LINE };
	struct node *node;
	int err = txn_begin(n->fs, &txn);

	if (err)
		return err;
	err = fs_find(n->fs, n->id, &node);
	if (!err && node->version != version)
		err = -EAGAIN;
	/* The data is there, so a pool too full for its checksums is no failure. */
	if (!err && !metadata_admit(&txn, txn.records, false))
		err = records_of_sums(n->id, fill->sums, chunks, txn_put, &txn);
	err = txn_commit(&txn, err);
	txn_end(&txn);
	return err;
}

/* From the pool, as several hosts may each have fetched a part. -EAGAIN if it was dropped. */
static int record_sums(struct cache_fill *fill, uint32_t threads)
{
	struct open_node *n = fill->node;
	const uint64_t chunks = chunks_for(LOAD(n->size));
	struct node *node;
	uint32_t version;
	bool done;
	int err = fs_enter_node(n->fs, n->id, &node);

	if (err)
		return err;
	version = node->version;
	done = (node->flags & IS_SUMMED) || !chunks;
	fs_leave(n->fs);
	if (done)
		return 0;
	fill->sums = calloc(chunks, sizeof(uint64_t));
	err = fill->sums ? run_jobs(threads, chunks, sum_chunk, fill) : refuse(ENOMEM);
	err = err ?: txn_retry(put_sums(fill, chunks, version));
	free(fill->sums);
	return err;
}

int famfs_cache_fill(struct famfs_file *file, const struct famfs_fill_options *options)
{
	struct cache_fill fill = { .node = file->node, .options = options };
	const uint64_t chunks = chunks_for(LOAD(fill.node->size));
	const uint32_t threads = options && options->threads ? options->threads : FILL_THREADS;
	int err = check_reserved(options)
			  ?: fill.node->cached ? fs_check_joined(fill.node->fs)
					       : refuse_uncached();

	for (bool again = !err; again; again = err == -EAGAIN) {
		/* First all that no other host is at, and then whatever they have left. */
		fill.skip_taken = true;
		err = run_jobs_for(options, threads, chunks, fill_chunk, &fill);
		fill.skip_taken = false;
		err = err ?: run_jobs_for(options, threads, chunks, fill_chunk, &fill);
		err = err ?: record_sums(&fill, threads);
	}
	return err;
}

static int drop(struct famfs *fs, famfs_id id)
{
	struct txn txn = { 0 };
	struct node *node;
	int err = txn_begin(fs, &txn);

	if (err)
		return err;
	err = fs_find(fs, id, &node);
	if (!err && !(node->flags & IS_CACHED))
		err = refuse_uncached();
	if (!err && node_space(node))
		err = metadata_admit(&txn, 2 * LINE, true) ?: txn_put_cut(&txn, id, 0, node->born);
	err = txn_commit(&txn, err);
	txn_end(&txn);
	return err;
}

int famfs_cache_drop(struct famfs *fs, famfs_id id)
{
	return txn_retry(drop(fs, id));
}
