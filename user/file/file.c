/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Opening, publishing and closing files. */
#include "file/file.h"

int file_new(struct famfs *fs, const struct node *node, bool writable, struct famfs_file **result)
{
	struct famfs_file *file = calloc(1, sizeof(*file));
	const int err = file ? opened_get(fs, node, &file->node) : refuse(ENOMEM);

	if (err) {
		free(file);
		return err;
	}
	file->writable = writable;
	file->older = fs->files;
	if (file->older)
		file->older->newer = file;
	*result = fs->files = file;
	return 0;
}

void file_delete(struct famfs_file *file)
{
	struct open_node *n = file->node;

	*(file->newer ? &file->newer->older : &n->fs->files) = file->older;
	if (file->older)
		file->older->newer = file->newer;
	n->writers -= file->is_writer;
	n->pins -= file->pinned;
	opened_put(n);
	free(file);
}

static int check_open(struct famfs *fs, const struct node *node, uint32_t flags)
{
	const struct open_node *n = opened_find(fs, node->id);

	/* Otherwise nothing says that its space is still its own. */
	if ((node->flags & IS_PIECE) ||
	    (!node_is_named(node) && !(n && n->users) &&
	     !((flags & FAMFS_REMOVED) && fs_has_joined(fs) &&
	       ((fs->hosts.pins_all && node->died >= max_u64(fs->hosts.low, fs->pins_all_since)) ||
		node_claim(node, fs->hosts.owner)))))
		return fail(ESTALE, "the file has been removed");
	if (S_ISLNK(node->mode))
		return refuse(ELOOP);
	if (!(flags & FAMFS_REMOVED) && fs_check_reach(fs, node))
		return -EIO;
	if (!(flags & FAMFS_WRITE))
		return 0;
	if (S_ISDIR(node->mode))
		return refuse(EISDIR);
	if (type_is_special(node->mode))
		return fail(ENXIO, "a special file has no contents in the pool");
	if (node->flags & IS_CACHED)
		return fail(EPERM, "a cached file is read-only");
	return fs_check_joined(fs);
}

static int open_file(struct famfs *fs, famfs_id id, uint32_t flags, bool is_use,
		     struct famfs_file **result)
{
	struct famfs_file *file;
	struct node *node;
	int err = flags & ~(FAMFS_WRITE | FAMFS_REMOVED) ? refuse(EINVAL) : fs_enter(fs);

	if (err)
		return err;
	/* Either we see its removal, or whoever would free it sees our pin (guarantees 8 and 9). */
	STEP(pins_add(&fs->hosts, id));
	if (!fs->may_lag && !(flags & FAMFS_REMOVED && fs->hosts.pins_all)) {
		pool_fence(fs->volume.pool);
		err = fs_follow(fs);
	}
	err = err ?: fs_find(fs, id, &node) ?: check_open(fs, node, flags);
	err = err ?: file_new(fs, node, flags & FAMFS_WRITE, &file);
	pins_remove(&fs->hosts, id);
	if (!err) {
		opened_refresh(fs);
		opened_review(file->node);
	}
	if (!err && is_use) {
		uses_note(fs, node);
		file->node->used_at = fs->log.position;
	}
	fs_leave(fs);
	if (err)
		return err;
	err = file->writable ? file_become_writer(file) : 0;
	if (err) {
		pthread_mutex_lock(&fs->mutex);
		file_delete(file);
		fs_leave(fs);
		return err;
	}
	*result = file;
	return 0;
}

int file_open_unnoted(struct famfs *fs, famfs_id id, struct famfs_file **file)
{
	return open_file(fs, id, 0, false, file);
}

int famfs_file_open(struct famfs *fs, famfs_id id, uint32_t flags, struct famfs_file **file)
{
	return open_file(fs, id, flags, true, file);
}

static void count_writer(struct open_node *n, int sign)
{
	pthread_mutex_lock(&n->fs->mutex);
	n->writers += (uint32_t)sign;
	opened_review(n);
	fs_leave(n->fs);
}

int file_become_writer(struct famfs_file *file)
{
	struct open_node *n = file->node;
	int err =
		file->writable ? fs_check(n->fs) : fail(EBADF, "the file is not open for writing");

	if (err || (LOAD(file->is_writer) && !LOAD(n->unzeroed) && !LOAD(n->sums)))
		return err;
	pthread_mutex_lock(&n->change);
	free(n->sums);
	STORE(n->sums, NULL);
	if (!file->is_writer) {
		/* The claim drops the checksums, and says whose dirty lines to clean up. */
		count_writer(n, 1);
		err = opened_publish(n->fs, n, 0);
		if (err)
			count_writer(n, -1);
		STORE(file->is_writer, !err);
	}
	err = err ?: data_zero_draft(n);
	pthread_mutex_unlock(&n->change);
	return err;
}

int file_publish(struct open_node *n, bool end_growth)
{
	data_flush(n, end_growth);
	return opened_publish(n->fs, n, 0);
}

int file_end_writer(struct open_node *n)
{
	bool last;
	int err;

	pthread_mutex_lock(&n->fs->mutex);
	last = n->writers == 1;
	fs_leave(n->fs);
	/* The claim goes only after the last line has (guarantee 4). */
	data_flush(n, last);
	count_writer(n, -1);
	err = opened_publish(n->fs, n, 0);
	if (!err && last && n->has_grown) {
		n->has_grown = false;
		align_chunks(n);
	}
	return err;
}

int famfs_fsync(struct famfs_file *file)
{
	struct open_node *n = file->node;
	int err = fs_check(n->fs);
	bool has_writers;
	int64_t mtime;

	if (err)
		return err;
	pthread_mutex_lock(&n->fs->mutex);
	has_writers = n->writers || n->unpublished;
	fs_leave(n->fs);
	if (!has_writers)
		return 0;
	pthread_mutex_lock(&n->change);
	mtime = file->kept ? LOAD(file->kept->mtime) : 0;
	err = file_publish(n, false);
	/* Or a successor would bring it back, over a time that another host has set since. */
	if (!err && mtime)
		__atomic_compare_exchange_n(&file->kept->mtime, &mtime, 0, false, __ATOMIC_ACQ_REL,
					    __ATOMIC_ACQUIRE);
	pthread_mutex_unlock(&n->change);
	return err;
}

/* The pin's user may have left lines dirty in space that is the file's no more (guarantee 4). */
static void write_pieces_back(struct open_node *n)
{
	struct famfs *fs = n->fs;
	const struct node *first;

	pthread_mutex_lock(&fs->mutex);
	/* Not by `pieces`, which lacks those that our window still pins. */
	first = fs->catalog->removed;
	for (const struct node *node = first ? first->previous : NULL;
	     node && node->died >= n->pinned_at; node = node == first ? NULL : node->previous) {
		const bool is_ours = node->flags & IS_PIECE && node->extra->cut_from == n->id;

		for (uint32_t e = 0; is_ours && e < node->extent_count; e++)
			pool_write_back(fs->volume.pool, node_extents(node)[e].offset,
					node_extents(node)[e].length);
	}
	pool_fence(fs->volume.pool);
	fs_leave(fs);
}

int famfs_file_close(struct famfs_file *file)
{
	struct open_node *n;
	struct famfs *fs;
	bool queued;
	int err = 0;

	if (!file)
		return 0;
	n = file->node;
	fs = n->fs;
	if (pool_is_inherited(fs->volume.pool))
		return fs_check(fs);
	if (file->pinned && LOAD(n->user_wrote))
		write_pieces_back(n);
	if (file->is_writer) {
		pthread_mutex_lock(&n->change);
		err = file_end_writer(n);
		file->is_writer = false;
		pthread_mutex_unlock(&n->change);
	}
	if (file->holder && fs_has_joined(fs)) {
		const int unlocked = famfs_lock_range(file, &(struct famfs_range){ 0 }, 0);

		pthread_mutex_lock(&fs->mutex);
		if (unlocked && !array_push(&n->closed, file->holder))
			opened_review(n);
		fs_leave(fs);
		err = err ?: unlocked;
	}
	if (file->lock) {
		const int unlocked = famfs_lock(file, FAMFS_UNLOCK);

		err = err ?: unlocked;
	}
	pthread_mutex_lock(&fs->mutex);
	file_delete(file);
	queued = fs->pending;
	fs_leave(fs);
	/* Giving up a hold is no reason for a reader to wait. */
	if (queued && !err)
		opened_publish(fs, NULL, BRIEF);
	return err;
}

famfs_id famfs_file_id(const struct famfs_file *file)
{
	return file->node->id;
}

int famfs_file_pin(struct famfs_file *file)
{
	struct famfs *fs = file->node->fs;
	int err = fs_check_joined(fs);

	if (err)
		return err;
	/* Not in the middle of align_chunks(). */
	pthread_mutex_lock(&file->node->change);
	err = fs_enter(fs);
	if (!err) {
		if (!file->pinned)
			opened_pin(file->node);
		file->pinned = true;
		fs_leave(fs);
	}
	pthread_mutex_unlock(&file->node->change);
	return err;
}

int famfs_file_wrote(struct famfs_file *file, uint64_t size, int64_t mtime)
{
	struct open_node *n = file->node;
	const int err = file_become_writer(file);

	if (err)
		return err;
	pthread_mutex_lock(&n->change);
	if (size > LOAD(n->size) && size <= LOAD(n->room))
		STORE(n->size, size);
	STORE(n->mtime, mtime);
	STORE(n->changed, ALL_CHUNKS);
	STORE(n->dirty, true);
	STORE(n->user_wrote, true);
	if (file->kept)
		STORE(file->kept->mtime, mtime);
	pthread_mutex_unlock(&n->change);
	return 0;
}
