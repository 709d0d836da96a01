/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Undoing age: whole chunks are gathered, and files' scattered chunks move there. */
#include "admin/devices.h"

/* For other hosts to let go of what was moved. */
#define ACKNOWLEDGEMENT (30 * MILLISECOND)
/* In which no file is aligned. Writers could keep it going for ever. */
#define ROUNDS_MAX 64

int mover_list(const struct mover *mover, bool (*wanted)(const struct node *node, uint32_t device),
	       uint32_t device, u64_array *ids)
{
	struct famfs *fs = mover->fs;
	int err = fs_enter_current(fs);

	if (err)
		return err;
	for (const struct node *root = fs->catalog->root, *node = root; node && !err;
	     node = node_walk(root, node))
		if (node->extent_count && wanted(node, device))
			err = array_push(ids, node->id);
	fs_leave(fs);
	return err;
}

void mover_report(const struct mover *mover, famfs_id id, enum famfs_finding_kind kind,
		  const char *what)
{
	char *path;

	if (famfs_path(mover->fs, id, &path))
		return;
	report(&mover->to, (struct famfs_finding){ .kind = kind, .what = what, .path = path });
	free(path);
}

void mover_count(const struct mover *mover, uint64_t bytes)
{
	mover->to.verdict->bytes += bytes;
	if (mover->progress && bytes)
		mover->progress(mover->to.context, bytes);
}

static bool is_unaligned(const struct node *node, uint32_t device)
{
	uint64_t offset = 0;

	(void)device;
	return find_unaligned(node, &offset);
}

static int align_file(const struct mover *mover, famfs_id id)
{
	struct move move = { .minds_readers = true, .sweeps = true };
	struct famfs_file *file;
	int err = file_open_unnoted(mover->fs, id, &file);

	if (err)
		return err;
	for (; !(err = align_next_chunk(file->node, &move)); move.offset += CHUNK)
		mover_count(mover, CHUNK);
	famfs_file_close(file);
	return err == -ENODATA ? 0 : err;
}

static int align_files(const struct mover *mover, bool is_last)
{
	u64_array ids = { 0 };
	int err = mover_list(mover, is_unaligned, 0, &ids);

	for (size_t i = 0; i < ids.count && !err; i++) {
		err = align_file(mover, ids.at[i]);
		if (is_last && move_is_refused(err) && err != -ESTALE) {
			mover->to.verdict->unchecked++;
			mover_report(mover, ids.at[i], FAMFS_NOTE,
				     err == -ENOSPC
					     ? "is still scattered, as no whole 2 MiB can be freed"
				     : err == -EIO ? "is still scattered, as it can't be read"
						   : "is still scattered, as it is in use");
		}
		if (err == -ENOSPC && !is_last)
			break;
		err = move_is_refused(err) ? 0 : err;
	}
	array_free(&ids);
	return err == -ENOSPC ? 0 : err;
}

int famfs_defrag(struct famfs *fs, famfs_finding_fn *callback, famfs_progress_fn *progress,
		 void *context, struct famfs_verdict *verdict)
{
	const struct mover mover = { fs, { callback, context, verdict }, progress };
	struct famfs_usage usage;
	int64_t cleared = 1;
	int err = fs_check_joined(fs);

	*verdict = (struct famfs_verdict){ 0 };
	for (uint64_t rounds = 0; !err && cleared && rounds < ROUNDS_MAX;) {
		const uint64_t before = verdict->bytes;

		err = align_files(&mover, false);
		rounds += verdict->bytes == before;
		machine_sleep(ACKNOWLEDGEMENT);
		cleared = err ?: gather_chunks(fs, UINT64_MAX, &verdict->bytes);
		err = cleared < 0 ? (int)cleared : 0;
		machine_sleep(cleared > 0 ? ACKNOWLEDGEMENT : 0);
	}
	err = err ?: align_files(&mover, true) ?: famfs_usage(fs, &usage);
	verdict->checked = err ? 0 : usage.files - min_u64(usage.files, verdict->unchecked);
	return err;
}
