/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Filling a draft in bulk. Each step is summed and streamed while it is in the cache. */
#include <sys/mman.h>
#include <unistd.h>

#include "file/file.h"

#define CHUNKS_PER_JOB 4

struct filler {
	struct open_node *node;
	const uint8_t *bytes; /* or else: */
	int fd;
	bool may_map;
	uint64_t size;
	uint64_t *sums;
	const struct famfs_fill_options *options;
};

static int read_step(const struct filler *f, uint8_t *buffer, uint64_t length, uint64_t offset)
{
	for (uint64_t done = 0; done < length;) {
		const ssize_t got =
			pread(f->fd, buffer + done, length - done, (off_t)(offset + done));

		if (got < 0 && errno != EINTR)
			return fail_system(NULL);
		if (!got)
			return fail(ENODATA, "the source became shorter while it was copied");
		done += got > 0 ? (uint64_t)got : 0;
	}
	return 0;
}

struct part {
	const struct filler *filler;
	uint64_t start, end;
	const uint8_t *bytes; /* from `start` on; NULL to read them */
	uint8_t *buffer;
};

static int fill_step(const struct part *part, uint64_t offset)
{
	const struct filler *f = part->filler;
	const uint64_t length = min_u64(DATA_SUM_STEP, f->size - offset);
	const uint64_t padded = round_up(length, PAGE);
	const uint8_t *from = part->buffer;
	uint64_t *sum = &f->sums[offset / CHUNK];
	int err = 0;

	if (!part->bytes)
		err = read_step(f, part->buffer, length, offset);
	else if (padded == length)
		from = part->bytes + (offset - part->start);
	else
		memcpy(part->buffer, part->bytes + (offset - part->start), length);
	/* The tail of the last page too (guarantee 4). */
	memset(part->buffer + length, 0, padded - length);
	err = err ?: data_stream(f->node, from, padded, offset);
	if (!err)
		*sum = checksum(offset % CHUNK ? *sum : 0, from, length);
	return err;
}

/* The source may be a file of this pool, so `io` is not held while it is read. */
static int fill_part(void *context)
{
	const struct part *part = context;
	int err = 0;

	for (uint64_t at = part->start; at < part->end && !err; at += DATA_SUM_STEP)
		err = fill_step(part, at);
	return err;
}

/* Saves the copy that read(2) makes. If it fails, reading says why. */
static bool fill_by_mapping(struct part part)
{
	const size_t length = part.end - part.start;
	void *source =
		mmap(NULL, length, PROT_READ, MAP_SHARED, part.filler->fd, (off_t)part.start);
	bool done;

	if (source == MAP_FAILED)
		return false;
	part.bytes = source;
	madvise(source, length, MADV_SEQUENTIAL);
	done = !madvise(source, length, MADV_POPULATE_READ) && !pool_guard(fill_part, &part);
	munmap(source, length);
	return done;
}

static int fill_job(void *context, uint64_t job)
{
	const struct filler *f = context;
	const uint64_t start = job * CHUNKS_PER_JOB * CHUNK;
	const uint64_t end = min_u64(f->size, start + CHUNKS_PER_JOB * CHUNK);
	uint8_t *buffer = malloc(min_u64(DATA_SUM_STEP, round_up(end - start, PAGE)));
	struct part part = { f, start, end, f->bytes ? f->bytes + start : NULL, buffer };
	int err = buffer ? fs_check(f->node->fs) : refuse(ENOMEM);

	if (!err && !(f->may_map && fill_by_mapping(part)))
		err = fill_part(&part);
	/* A fence covers only the thread that makes it, and another one commits. */
	pool_fence(f->node->fs->volume.pool);
	free(buffer);
	if (!err && f->options && f->options->progress)
		f->options->progress(f->options->context, end - start);
	return err;
}

static int check_draft(const struct famfs_file *file)
{
	struct open_node *n = file->node;
	const struct node *node;
	int err = fs_enter(n->fs);

	if (err)
		return err;
	node = catalog_find(n->fs->catalog, n->id);
	if (!node || !node_is_draft(node) || !file->is_writer || n->growing || n->pins)
		err = fail(EINVAL, "only a new draft can be filled");
	else if (n->error)
		err = refuse(-n->error);
	fs_leave(n->fs);
	return err;
}

static int fill(struct famfs_file *file, struct filler *f)
{
	struct open_node *n = f->node = file->node;
	int err = check_reserved(f->options) ?: fs_check(n->fs);

	if (err)
		return err;
	/* With this held, nothing changes a draft's extents. */
	pthread_mutex_lock(&n->change);
	f->size = LOAD(n->size);
	err = check_draft(file);
	if (!err && !(f->sums = calloc(chunks_for(f->size) + 1, sizeof(uint64_t))))
		err = refuse(ENOMEM);
	if (!err) {
		err = run_jobs(f->options ? f->options->threads : 0,
			       (chunks_for(f->size) + CHUNKS_PER_JOB - 1) / CHUNKS_PER_JOB,
			       fill_job, f);
		free(n->sums);
		STORE(n->sums, err ? NULL : f->sums);
		STORE(n->unzeroed, err != 0);
	}
	if (err)
		free(f->sums);
	pthread_mutex_unlock(&n->change);
	return err;
}

int famfs_fill(struct famfs_file *draft, const void *bytes,
	       const struct famfs_fill_options *options)
{
	return fill(draft, &(struct filler){ .bytes = bytes, .fd = -1, .options = options });
}

int famfs_fill_from(struct famfs_file *draft, int fd, const struct famfs_fill_options *options)
{
	const uint64_t size = LOAD(draft->node->size);
	struct filler f = { .fd = fd, .options = options };
	struct stat before = { 0 }, after;
	int err;

	f.may_map = size >= CHUNK && !fstat(fd, &before) && (uint64_t)before.st_size >= size;
	err = fill(draft, &f);
	if (err || !f.may_map ||
	    (!fstat(fd, &after) && after.st_size == before.st_size &&
	     !memcmp(&after.st_ctim, &before.st_ctim, sizeof(after.st_ctim))))
		return err;
	/* A mapping that changed may have been summed and copied as different bytes. */
	return fill(draft, &(struct filler){ .fd = fd,
					     .options = &(struct famfs_fill_options){
						     .threads = options ? options->threads : 0 } });
}
