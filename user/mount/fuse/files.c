// SPDX-License-Identifier: LGPL-2.1-or-later
/* FUSE requests on open files. The kernel's page cache is write-through, but for mapped pages. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "mount/call.h"

static bool has_company(struct famfs *fs)
{
	struct famfs_host *hosts;
	size_t count;
	bool found = famfs_hosts(fs, &hosts, &count);

	if (found)
		return true;
	for (size_t i = 0; i < count; i++)
		found |= !hosts[i].is_self && hosts[i].processes;
	free(hosts);
	return found;
}

/*
 * The kernel would copy an append to where it takes the end to be, and a reader could find it
 * there, in place of another host's bytes. Before Linux 6.6 this way out refuses MAP_SHARED.
 */
static bool must_pass_pages_by(struct fuse_mount *mount, int flags)
{
	return flags & O_APPEND && (flags & O_ACCMODE) != O_RDONLY &&
	       ((flags & O_ACCMODE) == O_WRONLY || mount->maps_uncached ||
		has_company(mount->server->fs));
}

/* The open has caught up, but others here may have pages, or a size, from before (guarantee 9). */
static void show_version(struct fuse_mount *mount, const struct opened *opened)
{
	struct fuse_file *record = opened->record;
	struct famfs_stat st;

	if (famfs_stat(mount->server->fs, record->served.id, &st) ||
	    st.version == record->shown_version)
		return;
	if ((opened->is_shared || pages_exist(record)))
		mount->server->frontend->show(mount->server);
	record->shown_version = st.version;
}

/* Takes `file`, even if it fails. A create holds its directory's lock, which a notice needs. */
static int opened_add(struct fuse_mount *mount, struct famfs_file *file, bool is_create,
		      struct fuse_file_info *info)
{
	struct opened *opened = calloc(1, sizeof(*opened));
	struct fuse_file *record = opened ? served_get(mount->server, famfs_file_id(file)) : NULL;

	if (!record) {
		free(opened);
		handle_close(mount->server, file);
		return -ENOMEM;
	}
	opened->record = record;
	opened->file = file;
	opened->writable = (info->flags & O_ACCMODE) != O_RDONLY;
	opened->may_dirty = (info->flags & O_ACCMODE) == O_RDWR;
	record->dirtiers += opened->may_dirty;
	info->direct_io = opened->uncached = must_pass_pages_by(mount, info->flags);
	opened->flushes = opened->writable || mount->direct.used;
	info->fh = (uintptr_t)opened;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 11)
	info->noflush = !opened->flushes;
#endif
	direct_note_descriptor(&mount->direct);

	pthread_mutex_lock(&record->served.lock);
	opened->next = record->opened;
	opened->back = &record->opened;
	if (opened->next)
		opened->next->back = &opened->next;
	opened->is_shared = opened->next;
	record->opened = opened;
	pthread_mutex_unlock(&record->served.lock);
	if (!is_create)
		show_version(mount, opened);
	info->keep_cache = pages_stay(mount, opened);
	return 0;
}

void opened_close(struct fuse_mount *mount, struct opened *opened)
{
	struct fuse_file *record = opened->record;

	pthread_mutex_lock(&record->served.lock);
	*opened->back = opened->next;
	if (opened->next)
		opened->next->back = opened->back;
	pthread_mutex_unlock(&record->served.lock);
	record->dirtiers -= opened->may_dirty;

	/* This may give up a lock, which publishes what any descriptor has written. */
	if (opened->writable || opened->locked)
		direct_publish(&mount->direct, record);
	direct_leave(&mount->direct, opened);
	handle_close(mount->server, opened->file);
	served_put(mount->server, record);
	free(opened);
}

/* Directories too: one that is open can be examined after its removal. */
static void do_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	struct famfs_file *file;
	const int err = handle_open(mount->server, id, (info->flags & O_ACCMODE) != O_RDONLY, &file)
				?: opened_add(mount, file, false, info);

	if (!err)
		walkers_arrived(&mount->walkers, fuse_req_ctx(req)->pid);
	if (err)
		reply_error(req, err, -ENOENT);
	else if (fuse_reply_open(req, info))
		opened_close(mount, opened_of(info));
}

/*
 * Another host has made the name since the kernel looked. The kernel will take the file for
 * a new one, so it neither checks permissions nor truncates.
 */
static int open_instead(fuse_req_t req, const struct new_node *node, int flags,
			struct famfs_stat *st, struct famfs_file **file)
{
	struct fuse_mount *mount = mount_of(req);
	struct fuse_file *record;
	int err = handle_lookup(mount->server, node->dir, node->name, st);

	if (err)
		return err == -ENOENT ? -ESTALE : err;
	if (!S_ISREG(st->mode))
		return S_ISDIR(st->mode) ? -EISDIR : -EEXIST;
	err = check_access(req, st, flags)
		      ?: handle_open(mount->server, st->id, (flags & O_ACCMODE) != O_RDONLY, file);
	if (err || !(flags & O_TRUNC))
		return err;
	record = served_get(mount->server, st->id);
	err = record ? set_size(mount, record, NULL, 0) : -ENOMEM;
	served_put(mount->server, record);
	err = err ?: famfs_stat(mount->server->fs, st->id, st);
	if (err)
		handle_close(mount->server, *file);
	return err;
}

/* While it is open, it can be opened again, whatever other hosts have done to its name. */
static int reopen_to_read(struct server *server, struct famfs_file **file)
{
	struct famfs_file *writer = *file;
	const int err = handle_open(server, famfs_file_id(writer), false, file);

	handle_close(server, writer);
	return err;
}

static void do_create(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode,
		      struct fuse_file_info *info)
{
	const struct new_node node = { dir, name, mode, NULL, caller_of(req) };
	struct fuse_mount *mount = mount_of(req);
	struct fuse_entry_param entry;
	/* A reader must not count as a writer, or other hosts could never grow the file. */
	const bool writes = (info->flags & O_ACCMODE) != O_RDONLY || is_draft_name(name);
	struct famfs_file *file;
	struct famfs_stat st;
	int err;

	do {
		err = handle_make(mount->server, &node, &st, &file);
		if (!err && !writes)
			err = reopen_to_read(mount->server, &file);
		else if (err == -EEXIST && !(info->flags & O_EXCL))
			err = open_instead(req, &node, info->flags, &st, &file);
	} while (err == -ESTALE);
	err = err ?: opened_add(mount, file, true, info);
	if (err) {
		/* A symlink is for the kernel to follow. */
		reply_error(req, err == -EEXIST && !(info->flags & O_EXCL) ? -ESTALE : err,
			    -EEXIST);
		return;
	}
	walkers_arrived(&mount->walkers, fuse_req_ctx(req)->pid);
	entry = entry_of(mount, &st);
	if (fuse_reply_create(req, &entry, info))
		opened_close(mount, opened_of(info));
}

static void do_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	(void)id;
	opened_close(mount_of(req), opened_of(info));
	fuse_reply_err(req, 0);
}

static void do_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	const struct opened *opened = opened_of(info);
	struct fuse_file *record = opened->record;
	char *buffer = malloc(size ?: 1);
	int64_t got = !buffer ? -ENOMEM : is_for_pages(info) ? pages_fill(mount, record, true) : 0;

	/* A release may follow the reply at once. */
	served_hold(mount->server, record);
	pthread_rwlock_rdlock(&record->reading);
	got = got ?: famfs_read(opened->file, buffer, size, offset);
	if (got < 0) {
		server_log(mount->server, LOG_WARNING, "reading file %ju: %s", (uintmax_t)id,
			   server_why(got));
		fuse_reply_err(req, -got);
	} else {
		fuse_reply_buf(req, buffer, got);
	}
	pthread_rwlock_unlock(&record->reading);
	served_put(mount->server, record);
	free(buffer);
}

/* A mapped page may reach past an end that another host has set. It must not move the end. */
static int64_t write_page(struct server *server, struct famfs_file *file, const char *bytes,
			  size_t size, uint64_t offset)
{
	struct famfs_stat st;
	int64_t result = famfs_stat(server->fs, famfs_file_id(file), &st);

	if (!result && offset < st.size)
		result = handle_write(server, file, bytes,
				      size < st.size - offset ? size : st.size - offset, offset);
	return result < 0 ? result : (int64_t)size;
}

static void do_write(fuse_req_t req, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	const struct opened *opened = opened_of(info);
	/* The kernel's idea of the end may be from before another host's append. */
	const bool append = !info->writepage && info->flags & O_APPEND;
	const uint64_t page = getpagesize(), end = offset + size;
	int64_t put = 0;

	if (opened->uncached && !info->writepage)
		put = drop_set_ids(req, id);
	/* The kernel keeps the pages that it has written whole. */
	else if (!info->writepage && is_for_pages(info) && end / page > (offset + page - 1) / page)
		put = pages_fill(mount, opened->record, false);
	if (info->writepage)
		put = write_page(mount->server, opened->file, bytes, size, offset);
	else if (!put)
		put = handle_write(mount->server, opened->file, bytes, size,
				   append ? FAMFS_APPEND : (uint64_t)offset);
	if (put > 0 && !info->writepage)
		put = pages_written(mount, info, offset, put) ?: put;
	if (put < 0)
		fuse_reply_err(req, -put);
	else
		fuse_reply_write(req, put);
}

static void do_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	const struct opened *opened = opened_of(info);
	const int err = handle_fallocate(mount_of(req)->server, opened->file, mode, offset, length);

	(void)id;
	if (!err && !mode)
		pages_resized(opened->record, offset + length, true);
	fuse_reply_err(req, -err);
}

static int publish(struct fuse_mount *mount, const struct opened *opened)
{
	return direct_publish(&mount->direct, opened->record)
		       ?: handle_fsync(mount->server, opened->file);
}

/* For each close of a descriptor, by whatever means, and before that returns. */
static void do_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	const struct opened *opened = opened_of(info);

	(void)id;
	if (opened->record->direct.index)
		direct_note_descriptor(&mount->direct);
	fuse_reply_err(req, opened->writable ? -publish(mount, opened) : 0);
}

static void do_fsync(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	(void)id;
	(void)data_only;
	fuse_reply_err(req, -publish(mount_of(req), opened_of(info)));
}

static bool given_up(void *req)
{
	return fuse_req_interrupted(req) || fuse_session_exited(mount_of(req)->session);
}

static int take_lock(fuse_req_t req, struct opened *opened, int how)
{
	const uint32_t operation = (how & LOCK_EX ? FAMFS_LOCK_EXCLUSIVE : FAMFS_LOCK_SHARED) |
				   (how & LOCK_NB ? FAMFS_LOCK_TRY : 0);
	struct fuse_mount *mount = mount_of(req);
	int err = -ENOLCK;

	if (mount->lock_waiters++ < FUSE_THREADS_MAX / 2)
		err = handle_lock(mount->server, opened->file, operation, given_up, req);
	mount->lock_waiters--;
	if (err)
		return err;
	opened->locked = true;
	/* What the lock guards may be other files too, so show all that came before it. */
	return mount->server->frontend->show(mount->server)
		       ?: direct_refresh(&mount->direct, opened->record);
}

static void do_flock(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, int how)
{
	struct fuse_mount *mount = mount_of(req);
	struct opened *opened = opened_of(info);
	int err = 0;

	(void)id;
	/* A lock may go here, and with it must go the pages that a mapping has dirtied. */
	if (opened->locked)
		err = pages_drop(mount, opened->record)
			      ?: direct_publish(&mount->direct, opened->record);
	if (!err && how & LOCK_UN) {
		err = handle_lock(mount->server, opened->file, FAMFS_UNLOCK, NULL, NULL);
		opened->locked = err;
	} else if (!err) {
		err = take_lock(req, opened, how);
	}
	fuse_reply_err(req, -err);
}

/* Has this process, which is 0 if out of the server's sight, another root than the server? */
static bool is_confined(uint32_t pid)
{
	const unsigned int wanted = STATX_INO | STATX_MNT_ID;
	struct statx theirs, ours;
	char root[32];

	/* Each mount namespace has its own mount ids. */
	snprintf(root, sizeof(root), "/proc/%u/root", pid);
	return statx(AT_FDCWD, root, AT_STATX_DONT_SYNC, wanted, &theirs) ||
	       statx(AT_FDCWD, "/", AT_STATX_DONT_SYNC, wanted, &ours) ||
	       theirs.stx_mnt_id != ours.stx_mnt_id || theirs.stx_ino != ours.stx_ino;
}

static void do_ioctl(fuse_req_t req, fuse_ino_t id, unsigned int command, void *argument,
		     struct fuse_file_info *info, unsigned int flags, const void *in,
		     size_t in_size, size_t out_size)
{
	struct caller caller = caller_of(req);
	struct fuse_mount *mount = mount_of(req);
	struct opened *opened = opened_of(info);
	struct call call;

	(void)argument;
	if (command != FAMFS_IOC_CALL || in_size != sizeof(call) || out_size != sizeof(call)) {
		fuse_reply_err(req, ENOTTY);
		return;
	}
	memcpy(&call, in, sizeof(call));
	if (call.version == CALL_VERSION && call.op == CALL_DIRECT && !(flags & FUSE_IOCTL_DIR)) {
		call.error = direct_call(mount, opened, &call.direct);
	} else {
		/* A mapping that the kernel serves is one more cache on the way to the pool. */
		if (call.op == CALL_FLUSH)
			pages_drop(mount, opened->record);
		caller.confined = call.op == CALL_CACHE_ADD && is_confined(fuse_req_ctx(req)->pid);
		handle_call(mount->server, id, &caller, &call);
	}
	fuse_reply_ioctl(req, 0, &call, sizeof(call));
}

void fuse_file_operations(struct fuse_lowlevel_ops *ops)
{
	ops->open = ops->opendir = do_open;
	ops->release = ops->releasedir = do_release;
	ops->create = do_create;
	ops->read = do_read;
	ops->write = do_write;
	ops->fallocate = do_fallocate;
	ops->flush = do_flush;
	ops->fsync = do_fsync;
	ops->flock = do_flock;
	ops->ioctl = do_ioctl;
}
