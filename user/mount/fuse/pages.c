// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The kernel's cached pages of a file. It drops them only when told, as a drop has two traps.
 *
 * It would raise a file's size before it drops them, and a reader in between would take the
 * rest of the last page for contents. So a size that another host has raised reaches the
 * kernel only once the pages from before are gone.
 *
 * And a write copies to its pages before it asks the server. If one is dropped and read again
 * in between, it lacks the write for good. So such a write drops them once more.
 *
 * They outlast the last close. The next open catches up, and keeps them if the version is still
 * theirs. This mount's own changes leave the version alone, as they pass through the pages.
 */
#include "mount/fuse/fuse.h"

#include <stdatomic.h>

/* Are the pages no older than `st`? */
static bool are_of(struct fuse_file *record, const struct famfs_stat *st)
{
	return pages_exist(record) && (int32_t)(st->version - record->safe_version) <= 0;
}

/* No page is from before `st`. The kernel may have made the file longer since. */
static void begin_with_locked(struct fuse_file *record, const struct famfs_stat *st)
{
	if (!are_of(record, st))
		record->safe_version = st->version;
	if (st->size > kept_of(record)->safe_size)
		kept_of(record)->safe_size = st->size;
}

static void begin_with(struct fuse_file *record, const struct famfs_stat *st)
{
	pthread_mutex_lock(&record->served.lock);
	begin_with_locked(record, st);
	pthread_mutex_unlock(&record->served.lock);
}

void pages_adopt(struct fuse_mount *mount, struct fuse_file *record)
{
	struct famfs_stat st;

	record->fills = kept_of(record)->had_pages;
	record->exposed = record->refilled = record->may_differ = true;
	if (!famfs_stat(mount->server->fs, record->served.id, &st))
		record->safe_version = record->shown_version = st.version - 1;
}

static void count_fill(struct fuse_file *record)
{
	if (!kept_of(record)->had_pages)
		kept_of(record)->had_pages = true;
	record->fills++;
}

void pages_leave(struct fuse_mount *mount, struct fuse_file *record)
{
	if (pages_exist(record) && !record->may_differ && !record->direct.writers)
		closed_add(&mount->closed, record->served.id, record->safe_version);
}

/*
 * Counts those that the last close left, if they are still right. Not once there is a second
 * open, which has had them dropped, and may be in direct use by now.
 */
static void take_over(struct fuse_mount *mount, const struct opened *opened, bool is_create)
{
	struct fuse_file *record = opened->record;
	struct famfs_stat st;
	uint32_t version;

	/* A create may have truncated the file, and a cached file is dropped with no new version.
	 */
	if (!closed_take(&mount->closed, record->served.id, &version) || is_create ||
	    famfs_stat(mount->server->fs, record->served.id, &st) || st.version != version ||
	    st.flags & FAMFS_STAT_PARTIAL)
		return;
	pthread_mutex_lock(&record->served.lock);
	if (record->opened == opened && !opened->next && !pages_exist(record)) {
		begin_with_locked(record, &st);
		count_fill(record);
	}
	pthread_mutex_unlock(&record->served.lock);
}

bool pages_stay(struct fuse_mount *mount, const struct opened *opened, bool is_create)
{
	struct fuse_file *record = opened->record;
	struct famfs_stat st;

	take_over(mount, opened, is_create);
	/* A drop that began before the file had a record could undo a write unseen. */
	if (opened->kept->writable && mount->is_showing)
		record->may_differ = true;
	/* The version is read again: only from here on is a larger size held back. */
	/* A page that could be stored to beside a direct user, or in a hole, is asked for again. */
	if (pages_exist(record) && !famfs_stat(mount->server->fs, record->served.id, &st) &&
	    are_of(record, &st) &&
	    !(opened->kept->may_dirty && (record->direct.granted || st.flags & FAMFS_STAT_SPARSE)))
		return true;
	/* The kernel drops them as the open ends, which only another open file can race with. */
	if (opened->is_shared)
		record->exposed = true;
	return false;
}

int pages_fill(struct fuse_mount *mount, struct fuse_file *record, bool by_read)
{
	struct famfs_stat st;

	if (!pages_exist(record) && !famfs_stat(mount->server->fs, record->served.id, &st))
		begin_with(record, &st);
	if (by_read && record->exposed)
		record->refilled = true;
	/* Counted first: pairs with the grant, which is marked before it looks at this. */
	count_fill(record);
	return direct_give_way(&mount->direct, record);
}

void pages_begin_drop(struct fuse_file *record, const struct famfs_stat *st)
{
	pthread_mutex_lock(&record->served.lock);
	if (st && st->size < kept_of(record)->safe_size)
		kept_of(record)->safe_size = st->size;
	pthread_mutex_unlock(&record->served.lock);
	record->dropping++;
	record->exposed = true;
}

void pages_end_drop(struct fuse_file *record, const struct famfs_stat *st)
{
	if (st)
		begin_with(record, st);
	record->dropping--;
}

int pages_drop(struct fuse_mount *mount, struct fuse_file *record)
{
	struct notices notices = { 0 };
	int err;

	pages_begin_drop(record, NULL);
	err = notice_node(&notices, record->served.id) ?: notifier_send(&mount->notifier, &notices);
	pages_end_drop(record, NULL);
	return err;
}

int pages_flush(struct fuse_mount *mount, struct fuse_file *record)
{
	int err;

	if (!record->dirtiers || !pages_exist(record))
		return 0;
	pages_begin_drop(record, NULL);
	err = notifier_drop(&mount->notifier, record->served.id, 0, 0, false);
	pages_end_drop(record, NULL);
	return err;
}

void pages_resized(struct fuse_file *record, uint64_t size, bool at_least)
{
	if (!at_least)
		record->appended_to = 0;
	pthread_mutex_lock(&record->served.lock);
	if (!at_least || size > kept_of(record)->safe_size)
		kept_of(record)->safe_size = size;
	pthread_mutex_unlock(&record->served.lock);
}

bool pages_hold_size_back(struct fuse_mount *mount, struct fuse_file *record, struct famfs_stat *st)
{
	bool held;

	pthread_mutex_lock(&record->served.lock);
	held = pages_exist(record) && st->size > kept_of(record)->safe_size;
	if (held)
		st->size = kept_of(record)->safe_size;
	pthread_mutex_unlock(&record->served.lock);
	/*
	 * The kernel zeroes its last page past any new size, even that one. This has it ignore the
	 * reply, and takes no lock of a page or an inode.
	 */
	if (held)
		fuse_lowlevel_notify_inval_inode(mount->session, record->served.id, -1, 0);
	return held;
}

/*
 * The kernel ignores a size that races with a write. So beside a busy appender it never learns of
 * another host's truncation, and would give zeros up to the end that it believes in.
 */
bool pages_overshoot(struct fuse_mount *mount, struct fuse_file *record)
{
	const uint64_t end = record->appended_to;
	const struct opened *writer;
	struct famfs_stat st;

	if (!end || famfs_stat(mount->server->fs, record->served.id, &st) || st.size >= end)
		return false;
	pthread_mutex_lock(&record->served.lock);
	for (writer = record->opened; writer && !writer->kept->writable;)
		writer = writer->next;
	pthread_mutex_unlock(&record->served.lock);
	return writer;
}

/*
 * The pages are wrong too if another host has appended or truncated meanwhile, as the kernel has
 * then put the bytes at the wrong place. The reply would make them visible, so they go first. A
 * page that is locked needs no drop: the write holds only its last, and only if that is not valid,
 * and a read that holds one will find what was written.
 */
int pages_written(struct fuse_mount *mount, const struct fuse_file_info *info, uint64_t offset,
		  size_t size)
{
	const struct opened *opened = opened_of(mount, info);
	struct fuse_file *record = opened->record;
	const bool refilled = atomic_exchange(&record->refilled, false);
	struct famfs_stat st;
	const bool misplaced = info->flags & O_APPEND && pages_exist(record) &&
			       !famfs_stat(mount->server->fs, record->served.id, &st) &&
			       st.size != offset + size;
	const uint64_t landed = !misplaced ? offset : st.size > size ? st.size - size : 0;
	int unfinished = 0;

	if (info->flags & O_APPEND)
		record->appended_to = offset + size;
	if (refilled || misplaced || (opened->kept->uncached && pages_exist(record))) {
		pthread_rwlock_wrlock(&record->reading);
		pthread_rwlock_unlock(&record->reading);
		unfinished = notifier_drop(&mount->notifier, record->served.id,
					   landed < offset ? landed : offset, misplaced ? 0 : size,
					   !opened->kept->uncached);
	}
	if (unfinished < 0)
		return unfinished;
	pages_resized(record, misplaced ? st.size : offset + size, true);
	record->exposed = unfinished;
	if (record->dropping)
		record->exposed = true;
	return 0;
}
