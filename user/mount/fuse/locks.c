// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * FUSE requests for locks. The kernel does not say which of fcntl's are an open file's own. So a
 * close ends those of its caller, and a release all that were taken through that open file.
 */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/file.h>

static bool given_up(void *req)
{
	return fuse_req_interrupted(req) || mount_of(req)->workers.are_ending;
}

/* Each request that waits takes a worker. Half are kept for other requests. */
#define WAITERS_MAX (REQUESTS_MAX / 2)

/* What a lock guards may be other files too, so show all that came before it. */
static int refresh(struct fuse_mount *mount, struct fuse_file *record)
{
	return mount->server->frontend->show(mount->server)
		       ?: direct_refresh(&mount->direct, record);
}

static int take_lock(fuse_req_t req, struct opened *opened, uint32_t lock, bool waits)
{
	struct fuse_mount *mount = mount_of(req);
	int err = -ENOLCK;

	if (mount->lock_waiters++ < WAITERS_MAX)
		err = handle_lock(mount->server, opened->file, lock | (waits ? 0 : FAMFS_LOCK_TRY),
				  given_up, req);
	mount->lock_waiters--;
	if (err)
		return err;
	pthread_mutex_lock(&opened->unlocking);
	opened->kept->lock = lock;
	pthread_mutex_unlock(&opened->unlocking);
	return refresh(mount, opened->record);
}

int opened_flock(fuse_req_t req, struct opened *opened, int how)
{
	const uint32_t lock = how & LOCK_UN   ? FAMFS_UNLOCK
			      : how & LOCK_EX ? FAMFS_LOCK_EXCLUSIVE
					      : FAMFS_LOCK_SHARED;
	struct fuse_mount *mount = mount_of(req);
	struct ledger_open *kept = opened->kept;
	int err = 0;

	pthread_mutex_lock(&opened->unlocking);
	/* A lock may go here, and with it must go the pages that a mapping has dirtied. */
	if (kept->lock)
		err = pages_drop(mount, opened->record)
			      ?: direct_publish(&mount->direct, opened->record);
	if (!err && kept->lock && kept->lock != lock) {
		kept->is_leaving = true;
		err = handle_lock(mount->server, opened->file, FAMFS_UNLOCK, NULL, NULL);
		kept->lock = FAMFS_UNLOCK;
	}
	kept->is_leaving = false;
	pthread_mutex_unlock(&opened->unlocking);
	if (!err && lock)
		err = take_lock(req, opened, lock, !(how & LOCK_NB));
	return err;
}

static void do_flock(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, int how)
{
	(void)id;
	fuse_reply_err(req, -opened_flock(req, opened_of(mount_of(req), info), how));
}

static uint32_t label_of(struct fuse_mount *mount, const struct opened *opened)
{
	return ledger_index(&mount->server->ledger, SHELF_OPENS, opened->kept) + 1;
}

static struct famfs_range range_of(fuse_req_t req, const struct fuse_file_info *info,
				   const struct flock *lock)
{
	return (struct famfs_range){
		.start = lock->l_start,
		.length = lock->l_len,
		.type = lock->l_type == F_UNLCK	  ? FAMFS_UNLOCK
			: lock->l_type == F_RDLCK ? FAMFS_LOCK_SHARED
						  : FAMFS_LOCK_EXCLUSIVE,
		.pid = lock->l_pid,
		.holder = info->lock_owner,
		.through = label_of(mount_of(req), opened_of(mount_of(req), info)),
	};
}

static void do_getlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, struct flock *lock)
{
	struct fuse_mount *mount = mount_of(req);
	struct famfs_range range = range_of(req, info, lock);
	const int err = handle_test_range(mount->server, opened_of(mount, info)->file, &range);

	(void)id;
	*lock = (struct flock){ .l_type = !range.type			    ? F_UNLCK
					  : range.type == FAMFS_LOCK_SHARED ? F_RDLCK
									    : F_WRLCK,
				.l_start = (off_t)range.start,
				.l_len = (off_t)range.length,
				.l_pid = (pid_t)range.pid };
	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_lock(req, lock);
}

static bool holds_elsewhere(const struct opened *opened, const struct famfs_range *range)
{
	const struct famfs_range before = { .length = range->start, .holder = range->holder },
				 after = { .start = range->start + range->length,
					   .holder = range->holder };

	return (range->start && famfs_held_range(opened->file, &before) > 0) ||
	       (range->length && famfs_held_range(opened->file, &after) > 0);
}

/* Could another host come to read what was stored under the lock that goes here? */
static bool lets_others_in(const struct opened *opened, const struct famfs_range *range)
{
	return range->type != FAMFS_LOCK_EXCLUSIVE &&
	       famfs_held_range(opened->file, range) == FAMFS_LOCK_EXCLUSIVE &&
	       !(opened->record->has_atomics && (range->type || holds_elsewhere(opened, range)));
}

/* See famfs_lock_range(). Looking is slow, so only where the answer counts. */
static bool announces_atomics(fuse_req_t req, const struct opened *opened,
			      const struct famfs_range *range)
{
	struct fuse_file *record = opened->record;
	struct famfs_stat st;

	return range->type == FAMFS_LOCK_SHARED && range->length == 1 && record->dirtiers &&
	       !record->has_atomics &&
	       !famfs_stat(mount_of(req)->server->fs, record->served.id, &st) &&
	       range->start < st.size &&
	       (direct_maps_for_writing(record) || may_have_mapped(req, st.id));
}

static int set_range(fuse_req_t req, struct opened *opened, const struct famfs_range *range,
		     bool waits)
{
	struct fuse_mount *mount = mount_of(req);
	struct fuse_file *record = opened->record;
	const bool announces = announces_atomics(req, opened, range);
	int err = 0;

	record->has_ranges = true;
	if (lets_others_in(opened, range))
		err = (record->dirtiers && pages_exist(record) ? pages_drop(mount, record) : 0)
			      ?: direct_publish(&mount->direct, record);
	if (err)
		return err;
	err = mount->lock_waiters++ >= WAITERS_MAX && range->type
		      ? -ENOLCK
		      : handle_lock_range(mount->server, opened->file, range,
					  (waits ? 0 : FAMFS_LOCK_TRY) |
						  (announces ? FAMFS_LOCK_MAPPED : 0),
					  given_up, req);
	mount->lock_waiters--;
	if (!err && announces)
		record->has_atomics = true;
	return err || !range->type ? err : refresh(mount, record);
}

static void do_setlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, struct flock *lock,
		     int waits)
{
	struct opened *opened = opened_of(mount_of(req), info);
	const struct famfs_range range = range_of(req, info, lock);

	(void)id;
	fuse_reply_err(req, opened->file ? -set_range(req, opened, &range, waits) : ESTALE);
}

/* A dying program closes its database before its journal, which the next holder must find. */
static void publish_all(struct fuse_mount *mount)
{
	for (struct fuse_file *record = NULL; (record = served_next(mount->server, record));) {
		struct famfs_file *file;
		bool is_written = false;

		/* The watch takes this lock inside the library's, so no call may be made under it.
		 */
		pthread_mutex_lock(&record->served.lock);
		for (const struct opened *opened = record->opened; opened; opened = opened->next)
			is_written |= opened->kept->writable;
		pthread_mutex_unlock(&record->served.lock);
		if (!is_written || famfs_file_open(mount->server->fs, record->served.id, 0, &file))
			continue;
		direct_publish(&mount->direct, record);
		handle_fsync(mount->server, file);
		famfs_file_close(file);
	}
}

/* The kernel has sent the file's dirty pages. */
static int drop_ranges(struct fuse_mount *mount, const struct opened *opened,
		       const struct famfs_range *all)
{
	const int held = famfs_held_range(opened->file, all);

	if (held == FAMFS_LOCK_EXCLUSIVE)
		publish_all(mount);
	return held <= 0 ? held
			 : handle_lock_range(mount->server, opened->file, all, 0, NULL, NULL);
}

int ranges_flush(struct fuse_mount *mount, struct opened *opened, uint64_t holder)
{
	const struct famfs_range own = { .holder = FAMFS_ANY_HOLDER,
					 .through = label_of(mount, opened) };
	int err;

	if (!opened->record->has_ranges || !opened->file)
		return 0;
	err = drop_ranges(mount, opened, &(struct famfs_range){ .holder = holder });
	if (famfs_held_range(opened->file, &own) > 0 && !atomic_exchange(&opened->is_closing, true))
		mount->server->closing_ranges++;
	return err;
}

void ranges_release(struct fuse_mount *mount, struct opened *opened)
{
	if (opened->record->has_ranges && opened->file)
		drop_ranges(mount, opened,
			    &(struct famfs_range){ .holder = FAMFS_ANY_HOLDER,
						   .through = label_of(mount, opened) });
	mount->server->closing_ranges -= opened->is_closing;
}

void fuse_lock_operations(struct fuse_lowlevel_ops *ops)
{
	ops->flock = do_flock;
	ops->getlk = do_getlk;
	ops->setlk = do_setlk;
}
