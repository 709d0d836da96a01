/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* File data against its checksums. */
#include "file/file.h"

struct scrub {
	struct open_node *node;
	uint64_t *sums; /* each is replaced by 0, or by why its chunk is bad */
	famfs_progress_fn *progress;
	void *context;
};

static int check_chunk(void *context, uint64_t chunk)
{
	const struct scrub *scrub = context;
	struct open_node *n = scrub->node;
	uint64_t sum;
	int err;

	pthread_rwlock_rdlock(&n->io);
	err = n->partial ? refuse(ESTALE) : data_sum_chunk(n, chunk, &sum);
	pthread_rwlock_unlock(&n->io);
	if (err && err != -EIO)
		return err;
	scrub->sums[chunk] = err ? EIO : sum != scrub->sums[chunk] ? EBADMSG : 0;
	if (scrub->progress)
		scrub->progress(scrub->context, min_u64(CHUNK, LOAD(n->size) - chunk * CHUNK));
	return 0;
}

/* With the mutex. */
static int copy_sums(const struct node *node, uint64_t **sums)
{
	const size_t bytes = chunks_for(node->size) * sizeof(uint64_t);

	*sums = malloc(bytes);
	if (!*sums)
		return refuse(ENOMEM);
	memcpy(*sums, node_sums(node), bytes);
	return 0;
}

static void report_ranges(const uint64_t *faults, uint64_t size, const char *path,
			  famfs_finding_fn *callback, void *context, struct famfs_verdict *verdict)
{
	for (uint64_t first = 0, end; first < chunks_for(size); first = end) {
		for (end = first + 1; end < chunks_for(size) && faults[end] == faults[first];)
			end++;
		if (!faults[first])
			continue;
		verdict->damaged++;
		if (callback)
			callback(context,
				 &(struct famfs_finding){
					 .kind = FAMFS_DAMAGE,
					 .what = faults[first] == EIO
							 ? "the memory can't be read"
							 : "the data does not match its checksum",
					 .path = path,
					 .offset = first * CHUNK,
					 .length = min_u64(size, end * CHUNK) - first * CHUNK,
				 });
	}
}

/* After check_chunk() has been through the sums. */
static bool any_is_wrong(const uint64_t *sums, uint64_t size)
{
	for (uint64_t i = 0; i < chunks_for(size); i++)
		if (sums[i])
			return true;
	return false;
}

/* -ESTALE if the file has no checksums, or has changed or gone meanwhile. */
static int scrub_file(struct famfs *fs, famfs_id id, struct scrub *scrub,
		      famfs_finding_fn *callback, struct famfs_verdict *verdict)
{
	struct famfs_file *file;
	struct node *node;
	char *path = NULL;
	uint64_t size = 0;
	uint32_t version = 0;
	int err = file_open_unnoted(fs, id, &file);

	if (err)
		return err;
	scrub->node = file->node;
	scrub->sums = NULL;
	if (!(err = fs_enter_node(fs, id, &node))) {
		size = node->size;
		version = node->version;
		err = node->flags & IS_SUMMED ? copy_sums(node, &scrub->sums) : refuse(ESTALE);
		fs_leave(fs);
	}
	/* It is the memory that is checked, not what this host has cached of it. */
	pthread_rwlock_wrlock(&file->node->io);
	famfs_chunks_expire(&file->node->chunks);
	pthread_rwlock_unlock(&file->node->io);
	err = err ?: run_jobs(0, chunks_for(size), check_chunk, scrub) ?: famfs_sync(fs);
	if (!err && !(err = fs_enter_node(fs, id, &node))) {
		if (!(node->flags & IS_SUMMED) || node->version != version || !node_is_named(node))
			err = refuse(ESTALE);
		else if (any_is_wrong(scrub->sums, size) && !(path = node_path(node)))
			err = -ENOMEM;
		fs_leave(fs);
	}
	if (!err) {
		report_ranges(scrub->sums, size, path, callback, scrub->context, verdict);
		verdict->bytes += size;
	}
	free(path);
	free(scrub->sums);
	famfs_file_close(file);
	return err;
}

int famfs_scrub(struct famfs *fs, famfs_finding_fn *callback, famfs_progress_fn *progress,
		void *context, struct famfs_verdict *verdict)
{
	struct scrub scrub = { .progress = progress, .context = context };
	u64_array ids = { 0 };
	int err = fs_enter_current(fs);

	*verdict = (struct famfs_verdict){ 0 };
	if (err)
		return err;
	for (const struct node *node = fs->catalog->root; node && !err;
	     node = node_walk(fs->catalog->root, node))
		if (node->flags & IS_SUMMED)
			err = array_push(&ids, node->id);
		else if (S_ISREG(node->mode))
			++*(node->size ? &verdict->unchecked : &verdict->checked);
	fs_leave(fs);
	for (size_t i = 0; i < ids.count && !err; i++) {
		err = scrub_file(fs, ids.at[i], &scrub, callback, verdict);
		++*(err ? &verdict->unchecked : &verdict->checked);
		err = err == -ESTALE ? 0 : err;
	}
	array_free(&ids);
	return err;
}

int scrub_node(struct famfs *fs, const struct node *node)
{
	struct scrub scrub = { 0 };
	int err = opened_get(fs, node, &scrub.node);

	if (err)
		return err;
	opened_refresh(fs);
	err = copy_sums(node, &scrub.sums)
		      ?: run_jobs(0, chunks_for(node->size), check_chunk, &scrub);
	if (!err && any_is_wrong(scrub.sums, node->size))
		err = refuse(EBADMSG);
	free(scrub.sums);
	opened_put(scrub.node);
	return err;
}
