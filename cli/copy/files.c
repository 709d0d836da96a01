// SPDX-License-Identifier: LGPL-2.1-or-later
/* Copying the files of one job: each whole or not at all. */
#include "copy/copy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "lib/magic.h"
#include "lib/progress.h"
#include "lib/report.h"

#define SMALL_MAX (UINT64_C(1) << 20) /* up to here, files share their commits */
#define HOLE_MIN (UINT64_C(64) << 10) /* a shorter gap takes space in a pool anyway */
#define BULK_MIN (UINT64_C(16) << 20) /* from here, a file is worth several threads */

struct transfer {
	struct copy *copy;
	const struct pair *pair;
	const struct dir *from, *to;
	const char *from_name, *to_name;
	struct file source;
	struct linked *linked; /* until it is settled */
};

static void source_failed(const struct transfer *t, int error)
{
	copy_fail(t->copy, t->pair->from_trail, t->pair->operands ? NULL : t->from_name, error);
}

static void dest_failed(const struct transfer *t, int error)
{
	if (error == -ENODATA)
		source_failed(t, because(error, "became shorter while it was being copied"));
	else if (error != -EEXIST || !t->copy->no_clobber)
		copy_fail(t->copy, t->pair->to_trail, t->pair->operands ? NULL : t->to_name, error);
}

static int compare(struct file *a, struct file *b)
{
	char *x = must(malloc(2 * BUFFER_SIZE)), *y = x + BUFFER_SIZE;
	int64_t got = 1, other = 0;
	int err = 0;

	for (uint64_t at = 0; !err && got; at += got) {
		int64_t same;

		got = file_read(a, x, BUFFER_SIZE, at);
		other = got < 0 ? got : file_read(b, y, BUFFER_SIZE, at);
		err = other < 0 ? other : 0;
		same = err ? 0 : first_difference(x, y, got < other ? got : other);
		if (!err && (same != got || same != other))
			err = because(-EBADMSG, "differs from its source at offset %" PRIu64,
				      at + same);
	}
	free(x);
	return err;
}

/* Says if there was a file to compare with. */
static bool compare_with_dest(struct transfer *t)
{
	struct file dest;
	const int err = file_open(t->to, t->to_name, 0, &dest) ?: compare(&t->source, &dest);

	if (err && err != -ENOENT)
		dest_failed(t, err);
	file_close(&dest);
	return err != -ENOENT;
}

/* `dest` is NULL unless it has its name. */
static void settle(struct transfer *t, const struct file *dest)
{
	struct original made = { .fs = t->to->fs };
	struct stat st;

	if (t->linked && dest && dest->fs) {
		made.id = famfs_file_id(dest->handle);
	} else if (t->linked && dest && !fstat(dest->fd, &st)) {
		made.id = st.st_ino;
		made.path = trail_text(t->pair->to_trail, t->pair->operands ? NULL : t->to_name);
	}
	links_settle(t->copy, t->linked, made.id ? &made : NULL);
	t->linked = NULL;
}

/* A failure is reported, and the file is still worth having. */
static void add_extras(struct transfer *t, const struct file *dest, struct famfs_attr *attr,
		       bool with_atime)
{
	struct extras extras;
	int err = extras_read(t->copy, &t->source, &extras);

	if (err)
		source_failed(t, err);
	extras.sets_atime = with_atime;
	err = extras_write(&extras, dest, attr);
	if (err)
		dest_failed(t, err);
	extras_free(&extras);
}

static void copied(struct transfer *t)
{
	const struct pair *pair = t->pair;

	if (t->copy->compare && !t->source.stream && !compare_with_dest(t))
		dest_failed(t, because(-ENOENT, "was removed before it could be compared"));
	if (t->copy->verbose) {
		char *from = trail_text(pair->from_trail, pair->operands ? NULL : t->from_name);
		char *to = trail_text(pair->to_trail, pair->operands ? NULL : t->to_name);

		report_done("copied", from, to);
		free(from);
		free(to);
	}
}

/* Through a buffer, to the source's end. Reports a failure, and says if there was none. */
static bool pump(struct transfer *t, struct file *dest, uint64_t least)
{
	char *buffer = must(malloc(BUFFER_SIZE));
	uint64_t at = 0;
	int64_t got;
	int err = 0;

	while (!err && (got = file_read(&t->source, buffer, BUFFER_SIZE, at)) > 0) {
		err = file_write(dest, buffer, got, at);
		progress_add(NULL, got);
		at += got;
	}
	free(buffer);
	if (got < 0)
		source_failed(t, got);
	else if (err || at < least)
		dest_failed(t, err ?: -ENODATA);
	return got >= 0 && !err && at >= least;
}

static bool has_holes(struct transfer *t)
{
	const struct famfs_stat *st = &t->source.st;
	int64_t hole;

	/* An interleaved file is there to have all its space. */
	if (t->copy->layout.strips || (!(st->flags & FAMFS_STAT_SPARSE) && st->space >= st->size))
		return false;
	hole = file_seek(&t->source, 0, true);
	return hole >= 0 && (uint64_t)hole < st->size &&
	       (t->source.fs || st->size - st->space >= HOLE_MIN || !dir_is_famfs(t->to));
}

/* As pump(), but only the data, and only up to the size that the source had. */
static bool pump_sparse(struct transfer *t, struct file *dest)
{
	const int64_t size = (int64_t)t->source.st.size;
	char *buffer = must(malloc(BUFFER_SIZE));
	int64_t at = 0, end = 0, got = 1;
	int err = 0;

	while (!err && at < size) {
		const int64_t from = at;

		if (at == end && ((at = file_seek(&t->source, at, false)) < 0 || at >= size ||
				  (end = file_seek(&t->source, at, true)) < 0)) {
			got = at >= size || at == -ENXIO ? 1 : at < 0 ? at : end;
			progress_add(NULL, size - from);
			break;
		}
		end = MIN(end, size);
		got = file_read(&t->source, buffer, MIN(end - at, BUFFER_SIZE), at);
		if (got <= 0)
			break;
		err = file_write(dest, buffer, got, at);
		at += got;
		progress_add(NULL, at - from);
	}
	/* The end of a source that has shrunk looks like a hole. */
	if (got > 0 && !err)
		got = file_read(&t->source, buffer, 1, size - 1);
	free(buffer);
	if (got < 0)
		source_failed(t, (int)got);
	else if ((err = err ?: got ? file_resize(dest, size) : -ENODATA))
		dest_failed(t, err);
	return got > 0 && !err;
}

static bool fill(struct transfer *t, struct famfs_file *draft, uint32_t threads)
{
	const struct famfs_fill_options options = { .threads = threads, .progress = progress_add };
	struct file *source = &t->source;
	uint64_t length;
	void *bytes;
	int err;

	if (!source->fs) {
		err = famfs_fill_from(draft, source->fd, &options);
	} else if (!famfs_map(source->handle, &bytes, &length)) {
		err = length < source->st.size ? -ENODATA : famfs_fill(draft, bytes, &options);
		if (bytes)
			famfs_unmap(source->fs, bytes);
	} else {
		/* Not every file can be mapped, nor by every user. */
		return pump(t, &(struct file){ .fs = t->to->fs, .handle = draft }, source->st.size);
	}
	if (err)
		dest_failed(t, err);
	return !err;
}

static bool fill_large(struct transfer *t, struct famfs_file *draft)
{
	bool filled;

	if (t->source.st.size < BULK_MIN)
		return fill(t, draft, 1);
	pthread_mutex_lock(&t->copy->bulk);
	filled = fill(t, draft, t->copy->threads);
	pthread_mutex_unlock(&t->copy->bulk);
	return filled;
}

/* Pipes have no size, and files in /proc and /sys give one that is not theirs. */
static bool size_is_known(struct file *source)
{
	char byte;

	if (source->stream)
		return false;
	if (source->fs || source->st.space)
		return true;
	return !file_read(source, &byte, 1, source->st.size) &&
	       (!source->st.size || file_read(source, &byte, 1, source->st.size - 1) == 1);
}

static uint32_t publish_flags(const struct copy *copy)
{
	return copy->no_clobber ? FAMFS_NOREPLACE : 0;
}

static void copy_one(struct transfer *t, bool sized)
{
	const bool sparse = sized && has_holes(t);
	const struct draft_shape shape = {
		.size = sized && !sparse ? t->source.st.size : 0,
		.layout = t->copy->layout,
	};
	struct famfs_attr attr = copy_attr(t->copy, t->pair, t->to, &t->source.st);
	struct draft draft;
	int err = draft_open(t->to, &shape, &draft);
	bool whole = !err;

	if (whole && sparse)
		whole = pump_sparse(t, &draft.file);
	else if (whole && draft.file.fs && sized)
		whole = fill_large(t, draft.file.handle);
	else if (whole)
		whole = pump(t, &draft.file, shape.size);
	if (whole) {
		add_extras(t, &draft.file, &attr, true);
		err = draft_publish(&draft, t->to_name, &attr, publish_flags(t->copy));
	}
	if (err)
		dest_failed(t, err);
	whole = whole && !err;
	settle(t, whole ? &draft.file : NULL);
	err = draft_close(&draft);
	if (whole && err)
		dest_failed(t, err);
	else if (whole)
		copied(t);
}

/* A device or a pipe, such as /dev/null, is written to and not replaced. Says if it is one. */
static bool copy_to_stream(struct transfer *t)
{
	struct file dest;
	struct stat st;
	int err;

	if (t->to->fs || fstatat(t->to->fd, t->to_name, &st, 0) || S_ISREG(st.st_mode) ||
	    S_ISDIR(st.st_mode))
		return false;
	err = file_open(t->to, t->to_name, OPEN_WRITE | OPEN_STREAM, &dest);
	if (err)
		dest_failed(t, err);
	else
		pump(t, &dest, 0);
	file_close(&dest);
	return true;
}

/* One commit reserves the space of all, and one publishes them. */
static void copy_small(struct copy *copy, const struct dir *to, struct transfer *small,
		       size_t count)
{
	struct famfs_change *drafts = must(calloc(2 * count, sizeof(*drafts)));
	struct famfs_change *publish = drafts + count;
	struct transfer *filled[JOB_FILES];
	size_t ready = 0;
	int err;

	for (size_t i = 0; i < count; i++) {
		drafts[i].kind = FAMFS_DRAFT;
		drafts[i].flags = FAMFS_INHERIT;
		drafts[i].dir = to->id;
		drafts[i].size = small[i].source.st.size;
		drafts[i].attr = copy_attr(copy, small[i].pair, to, &small[i].source.st);
	}
	err = famfs_commit(to->fs, drafts, count, FAMFS_EACH);
	for (size_t i = 0; i < count; i++) {
		if (drafts[i].result == -EDQUOT)
			continue;
		if (err || drafts[i].result) {
			dest_failed(&small[i], err ?: drafts[i].result);
		} else if (fill(&small[i], drafts[i].file, 1)) {
			add_extras(&small[i], &(struct file){ to->fs, drafts[i].file }, NULL,
				   false);
			drafts[i].attr.set |= copy->keep_owner ? FAMFS_SET_ATIME : 0;
			publish[ready] = (struct famfs_change){
				.kind = FAMFS_PUBLISH,
				.flags = publish_flags(copy),
				.file = drafts[i].file,
				.dir = to->id,
				.name = small[i].to_name,
				.attr = drafts[i].attr,
				.atime = small[i].source.st.atime,
			};
			filled[ready++] = &small[i];
		}
	}
	err = ready ? famfs_commit(to->fs, publish, ready, FAMFS_EACH) : 0;
	for (size_t i = 0; i < ready; i++) {
		if (err || publish[i].result) {
			dest_failed(filled[i], err ?: publish[i].result);
		} else {
			settle(filled[i], &(struct file){ to->fs, publish[i].file });
			copied(filled[i]);
		}
	}
	for (size_t i = 0; i < count; i++)
		famfs_file_close(drafts[i].file);
	for (size_t i = 0; i < count; i++) {
		/* By now the others can be evicted for it. */
		if (drafts[i].result == -EDQUOT)
			copy_one(&small[i], true);
		settle(&small[i], NULL);
		file_close(&small[i].source);
	}
	free(drafts);
}

/* As for a DEST that is a pool, so for the name that an operand gets in a directory. */
static bool would_replace_pool(struct transfer *t)
{
	char *path = trail_text(t->pair->to_trail, NULL);
	const bool is_pool = !dir_is_famfs(t->to) && holds_famfs(path) > 0;

	free(path);
	if (is_pool)
		dest_failed(t, because(-EEXIST, "this is a pool, which a copy would replace"));
	return is_pool;
}

/* Says if the file is still to be copied. */
static bool open_source(struct transfer *t)
{
	const struct pair *pair = t->pair;
	const int err =
		file_open(t->from, t->from_name, pair->operands ? OPEN_STREAM : 0, &t->source);
	struct famfs_stat st;

	if (err) {
		source_failed(t, err);
		return false;
	}
	if (t->source.stream) {
		t->source.st.mode = S_IFREG | 0644;
		t->source.st.size = 0;
	}
	if (t->copy->no_clobber && !node_stat(t->to, t->to_name, &st))
		return false;
	if (t->copy->compare && compare_with_dest(t))
		return false;
	return !pair->operands || pair->above || (!would_replace_pool(t) && !copy_to_stream(t));
}

/* For a file whose first name was met elsewhere. */
static void link_or_copy(struct transfer *t)
{
	int err;

	if (links_take(t->copy, t->linked, true) == LINK_FIRST) {
		copy_one(t, size_is_known(&t->source));
		return;
	}
	err = links_add_name(t->copy, t->linked, t->to, t->to_name);
	progress_add(NULL, t->source.st.size);
	if (err)
		dest_failed(t, err);
	else
		copied(t);
}

void copy_files(struct copy *copy, const struct job *job)
{
	struct transfer *small = must(malloc(2 * job->count * sizeof(*small)));
	struct transfer *links = small + job->count;
	size_t count = 0, link_count = 0;
	uint64_t batched = 0;

	for (size_t i = 0; i < job->count && !copy->stopped; i++) {
		struct transfer *t = &small[count];

		*t = (struct transfer){ copy,	  job->pair,	 &job->from,
					&job->to, job->names[i], job->to_name ?: job->names[i],
					NO_FILE };
		if (open_source(t)) {
			const bool sized = size_is_known(&t->source);

			t->linked = links_find(copy, &t->source);
			if (links_take(copy, t->linked, false) != LINK_FIRST) {
				links[link_count++] = *t;
				continue;
			}
			if (sized && job->to.fs && !copy->layout.strips &&
			    t->source.st.size <= SMALL_MAX && batched < BULK_MIN && !has_holes(t)) {
				batched += t->source.st.size;
				count++;
				continue;
			}
			copy_one(t, sized);
		}
		file_close(&t->source);
	}
	if (count)
		copy_small(copy, &job->to, small, count);
	/* Last, as they may wait for another job, which may be waiting for those above. */
	for (size_t i = 0; i < link_count; i++) {
		if (!copy->stopped)
			link_or_copy(&links[i]);
		file_close(&links[i].source);
	}
	free(small);
}
