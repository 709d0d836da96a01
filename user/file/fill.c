/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Filling a draft in bulk. Each step is summed and streamed while it is in the cache. */
#include <sys/mman.h>
#include <unistd.h>

#include "file/file.h"

/* From a file, each job maps its stretch. From memory, one chunk is worth a thread. */
#define CHUNKS_PER_JOB(f) ((f)->ends ? 1 : 4)

struct filler {
	struct open_node *node;
	const struct famfs_part *parts;
	uint64_t *ends; /* of the parts, in the file */
	size_t part_count;
	int fd; /* if there are no `ends` */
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

/* The bytes where they lie, if they are whole pages of one part; or else copied to the buffer. */
static const uint8_t *gather(const struct filler *f, uint8_t *buffer, uint64_t length,
			     uint64_t offset)
{
	size_t i = 0;

	for (size_t last = f->part_count - 1; i < last;)
		if (f->ends[(i + last) / 2] > offset)
			last = (i + last) / 2;
		else
			i = (i + last) / 2 + 1;
	for (uint64_t done = 0; done < length; i++) {
		const uint64_t left = f->ends[i] - (offset + done);
		const uint64_t some = min_u64(left, length - done);
		const uint8_t *from;

		if (!some)
			continue;
		from = (const uint8_t *)f->parts[i].bytes + (f->parts[i].length - left);
		if (some == round_up(length, PAGE))
			return from;
		memcpy(buffer + done, from, some);
		done += some;
	}
	return buffer;
}

struct stretch {
	const struct filler *filler;
	uint64_t start, end;
	const uint8_t *bytes; /* a mapping of the source from `start` on, or NULL */
	uint8_t *buffer;
};

static int fill_step(const struct stretch *stretch, uint64_t offset)
{
	const struct filler *f = stretch->filler;
	const uint64_t length = min_u64(DATA_SUM_STEP, f->size - offset);
	const uint64_t padded = round_up(length, PAGE);
	const uint8_t *from = stretch->buffer;
	uint64_t *sum = &f->sums[offset / CHUNK];
	int err = 0;

	if (f->ends)
		from = gather(f, stretch->buffer, length, offset);
	else if (!stretch->bytes)
		err = read_step(f, stretch->buffer, length, offset);
	else if (padded == length)
		from = stretch->bytes + (offset - stretch->start);
	else
		memcpy(stretch->buffer, stretch->bytes + (offset - stretch->start), length);
	/* The tail of the last page too (guarantee 4). */
	memset(stretch->buffer + length, 0, padded - length);
	err = err ?: data_stream(f->node, from, padded, offset);
	if (!err)
		*sum = checksum(offset % CHUNK ? *sum : 0, from, length);
	return err;
}

/* The source may be a file of this pool, so `io` is not held while it is read. */
static int fill_stretch(void *context)
{
	const struct stretch *stretch = context;
	int err = 0;

	for (uint64_t at = stretch->start; at < stretch->end && !err; at += DATA_SUM_STEP)
		err = fill_step(stretch, at);
	return err;
}

/* Saves the copy that read(2) makes. If it fails, reading says why. */
static bool fill_by_mapping(struct stretch stretch)
{
	const size_t length = stretch.end - stretch.start;
	void *source =
		mmap(NULL, length, PROT_READ, MAP_SHARED, stretch.filler->fd, (off_t)stretch.start);
	bool done;

	if (source == MAP_FAILED)
		return false;
	stretch.bytes = source;
	madvise(source, length, MADV_SEQUENTIAL);
	done = !madvise(source, length, MADV_POPULATE_READ) && !pool_guard(fill_stretch, &stretch);
	munmap(source, length);
	return done;
}

static int fill_job(void *context, uint64_t job)
{
	const struct filler *f = context;
	const uint64_t start = job * CHUNKS_PER_JOB(f) * CHUNK;
	const uint64_t end = min_u64(f->size, start + CHUNKS_PER_JOB(f) * CHUNK);
	uint8_t *buffer = malloc(min_u64(DATA_SUM_STEP, round_up(end - start, PAGE)));
	struct stretch stretch = { f, start, end, NULL, buffer };
	int err = buffer ? fs_check(f->node->fs) : refuse(ENOMEM);

	if (!err && !(f->may_map && fill_by_mapping(stretch)))
		err = fill_stretch(&stretch);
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
	if (!node || !node_is_draft(node) || node->flags & IS_SPARSE || !file->is_writer ||
	    n->growing || n->pins)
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
	if (!err && f->ends && (f->part_count ? f->ends[f->part_count - 1] : 0) != f->size)
		err = fail(EINVAL, "the parts do not add up to the draft's size");
	if (!err && !(f->sums = calloc(chunks_for(f->size) + 1, sizeof(uint64_t))))
		err = refuse(ENOMEM);
	if (!err) {
		err = run_jobs_for(f->options, f->options ? f->options->threads : 0,
				   (chunks_for(f->size) + CHUNKS_PER_JOB(f) - 1) /
					   CHUNKS_PER_JOB(f),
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

int famfs_fill_parts(struct famfs_file *draft, const struct famfs_part *parts, size_t count,
		     const struct famfs_fill_options *options)
{
	uint64_t one, end = 0;
	struct filler f = { .parts = parts, .part_count = count, .fd = -1, .options = options };
	int err;

	f.ends = count > 1 ? calloc(count, sizeof(*f.ends)) : &one;
	if (!f.ends)
		return refuse(ENOMEM);
	/* A sum that is too large stays so. */
	for (size_t i = 0; i < count; i++)
		f.ends[i] = end += min_u64(parts[i].length, UINT64_MAX - end);
	err = fill(draft, &f);
	if (f.ends != &one)
		free(f.ends);
	return err;
}

int famfs_fill(struct famfs_file *draft, const void *bytes,
	       const struct famfs_fill_options *options)
{
	return famfs_fill_parts(draft, &(struct famfs_part){ bytes, LOAD(draft->node->size) }, 1,
				options);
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
