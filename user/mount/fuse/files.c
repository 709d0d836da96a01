// SPDX-License-Identifier: LGPL-2.1-or-later
/* FUSE requests on open files. The kernel's page cache is write-through, but for mapped pages. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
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

int open_writer(struct server *server, struct fuse_file *record, struct famfs_file **file)
{
	int err = handle_open(server, record->served.id, true, file);

	if (!err && (err = famfs_file_keep(*file, &kept_of(record)->unpublished))) {
		handle_close(server, *file);
		*file = NULL;
	}
	return err;
}

int opened_new(struct fuse_mount *mount, struct ledger_open *kept, famfs_id id,
	       struct famfs_file *file)
{
	struct opened *opened = kept ? calloc(1, sizeof(*opened)) : NULL;
	struct fuse_file *record = opened ? served_get(mount->server, id) : NULL;
	const int err = !record ? -ENOMEM
			: file && (kept->writable || kept->is_creator)
				? famfs_file_keep(file, &kept_of(record)->unpublished)
				: 0;

	if (err) {
		handle_close(mount->server, file);
		served_put(mount->server, record);
		free(opened);
		return err;
	}
	*opened = (struct opened){
		.record = record, .file = file, .kept = kept, .unlocking = PTHREAD_MUTEX_INITIALIZER
	};
	record->dirtiers += kept->may_dirty;
	pthread_mutex_lock(&record->served.lock);
	opened->next = record->opened;
	opened->back = &record->opened;
	if (opened->next)
		opened->next->back = &opened->next;
	opened->is_shared = opened->next;
	record->opened = opened;
	pthread_mutex_unlock(&record->served.lock);
	kept->opened = opened;
	kept->id = id;
	return 0;
}

/* Takes `file`, even if it fails. A create holds its directory's lock, which a notice needs. */
static int opened_add(struct fuse_mount *mount, struct famfs_file *file, bool is_create,
		      bool is_draft, struct fuse_file_info *info)
{
	struct ledger *ledger = &mount->server->ledger;
	struct ledger_open *kept = ledger_take(ledger, SHELF_OPENS);
	int err;

	if (kept) {
		kept->unique = this_request->unique;
		kept->is_creator = is_draft;
		kept->writable = (info->flags & O_ACCMODE) != O_RDONLY;
		kept->may_dirty = (info->flags & O_ACCMODE) == O_RDWR;
		kept->uncached = must_pass_pages_by(mount, info->flags);
	}
	err = opened_new(mount, kept, famfs_file_id(file), file);
	if (err || !kept) {
		if (kept)
			ledger_give_back(ledger, SHELF_OPENS, kept);
		return err;
	}
	kept->uncached |= !kept->writable && pages_overshoot(mount, kept->opened->record);
	info->direct_io = kept->uncached;
	info->fh = handle_of(ledger, kept);
	direct_note_descriptor(&mount->direct);
	if (!is_create)
		show_version(mount, kept->opened);
	info->keep_cache = pages_stay(mount, kept->opened, is_create);
	return 0;
}

void opened_close(struct fuse_mount *mount, struct opened *opened)
{
	struct fuse_file *record = opened->record;
	struct ledger_open *kept = opened->kept;

	pthread_mutex_lock(&record->served.lock);
	*opened->back = opened->next;
	if (opened->next)
		opened->next->back = opened->back;
	if (!record->opened)
		pages_leave(mount, record);
	pthread_mutex_unlock(&record->served.lock);
	record->dirtiers -= kept->may_dirty;

	ranges_release(mount, opened);
	/* This may give up a lock, which publishes what any descriptor has written. */
	if (kept->writable || kept->lock)
		direct_publish(&mount->direct, record);
	kept->is_leaving = true;
	direct_leave(&mount->direct, opened);
	handle_close(mount->server, opened->file);
	ledger_give_back(&mount->server->ledger, SHELF_OPENS, kept);
	served_put(mount->server, record);
	free(opened);
}

/* Directories too: one that is open can be examined after its removal. */
static void do_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	struct famfs_file *file;
	const int err = handle_open(mount->server, id, (info->flags & O_ACCMODE) != O_RDONLY, &file)
				?: opened_add(mount, file, false, false, info);

	if (!err)
		walkers_arrived(&mount->walkers, fuse_req_ctx(req)->pid);
	if (err)
		reply_error(req, err, -ENOENT);
	else if (fuse_reply_open(req, info))
		opened_close(mount, opened_of(mount, info));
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
	if (st->flags & FAMFS_STAT_XATTRS)
		return -EEXIST;
	err = check_access(req, st, flags)
		      ?: handle_open(mount->server, st->id, (flags & O_ACCMODE) != O_RDONLY, file);
	if (err || !(flags & O_TRUNC))
		return err;
	record = served_get(mount->server, st->id);
	err = !record ? -ENOMEM
		      : drop_privileges(req, st->id, fuse_req_ctx(req)->uid)
				?: set_size(mount, record, NULL, 0);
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

/* O_TMPFILE has the name "/". */
static void do_create(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode,
		      struct fuse_file_info *info)
{
	const struct new_node node = { dir,
				       strcmp(name, "/") ? name : NULL,
				       mode,
				       NULL,
				       caller_of(req),
				       fuse_req_ctx(req)->umask,
				       0 };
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
	err = err ?: opened_add(mount, file, true, is_draft_name(name), info);
	if (err) {
		/* A symlink is for the kernel to follow, and an ACL for it to judge. */
		reply_error(req, err == -EEXIST && !(info->flags & O_EXCL) ? -ESTALE : err,
			    -EEXIST);
		return;
	}
	walkers_arrived(&mount->walkers, fuse_req_ctx(req)->pid);
	entry = entry_of(mount, &st);
	if (fuse_reply_create(req, &entry, info))
		opened_close(mount, opened_of(mount, info));
}

static void do_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct opened *opened = opened_of(mount_of(req), info);

	(void)id;
	if (opened)
		opened_close(mount_of(req), opened);
	fuse_reply_err(req, 0);
}

/*
 * The kernel asks nobody before a store to a page that it has. So a hole gets its space as it is
 * read for a mapping, where a failure is SIGBUS.
 */
static int back_holes(fuse_req_t req, struct opened *opened, uint64_t offset, size_t size)
{
	const int64_t hole = opened->file ? famfs_seek(opened->file, offset, true) : -ESTALE;

	if (hole < 0 || (uint64_t)hole >= offset + size)
		return 0;
	if (!opened->is_mapped) {
		struct famfs_stat st;

		if (famfs_stat(mount_of(req)->server->fs, opened->kept->id, &st) ||
		    (uint64_t)hole >= st.size || !may_have_mapped(req, st.id))
			return 0;
		opened->is_mapped = true;
	}
	return famfs_fill_holes(opened->file, offset, size, false);
}

static void do_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	struct opened *opened = opened_of(mount, info);
	struct fuse_file *record = opened->record;
	char *buffer = malloc(size ?: 1);
	int64_t got = !buffer ? -ENOMEM : is_for_pages(info) ? pages_fill(mount, record, true) : 0;

	if (!got && opened->kept->may_dirty && is_for_pages(info))
		got = back_holes(req, opened, offset, size);
	/* A release may follow the reply at once. */
	served_hold(mount->server, record);
	pthread_rwlock_rdlock(&record->reading);
	got = got ?: opened->file ? famfs_read(opened->file, buffer, size, offset) : -ESTALE;
	if (got < 0) {
		mount->server->ledger.head->damage += got == -EIO || got == -EUCLEAN;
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
	int64_t result = file ? famfs_stat(server->fs, famfs_file_id(file), &st) : -ESTALE;

	if (!result && offset < st.size)
		result = handle_write(server, file, bytes,
				      size < st.size - offset ? size : st.size - offset, offset);
	return result < 0 ? result : (int64_t)size;
}

static void do_write(fuse_req_t req, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	const struct opened *opened = opened_of(mount, info);
	/* The kernel's idea of the end may be from before another host's append. */
	const bool append = !info->writepage && info->flags & O_APPEND;
	const struct fuse_write_in *in = request_body();
	const uint64_t page = getpagesize(), end = offset + size;
	int64_t put = 0;

	if (!info->writepage)
		put = drop_privileges(req, id, in->write_flags & FUSE_WRITE_KILL_PRIV);
	/* The kernel keeps the pages that it has written whole. */
	if (!put && !info->writepage && is_for_pages(info) &&
	    end / page > (offset + page - 1) / page)
		put = pages_fill(mount, opened->record, false);
	if (info->writepage)
		put = write_page(mount->server, opened->file, bytes, size, offset);
	else if (!put)
		put = handle_write(mount->server, opened->file, bytes, size,
				   append ? FAMFS_APPEND : (uint64_t)offset);
	if (put > 0 && !info->writepage)
		put = pages_written(mount, info, offset, put) ?: put;
	/* The kernel keeps what a mapping stored past the end, or what the pool has refused. */
	if (info->writepage || put != (int64_t)size)
		opened->record->may_differ = true;
	if (put < 0)
		fuse_reply_err(req, -put);
	else
		fuse_reply_write(req, put);
}

static void do_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	const struct opened *opened = opened_of(mount, info);
	int err = drop_privileges(req, id, fuse_req_ctx(req)->uid);

	if (!err) {
		err = direct_begin_cut(&mount->direct, opened->record,
				       mode & FAMFS_PUNCH_HOLE ? (uint64_t)offset : UINT64_MAX)
			      ?: handle_fallocate(mount->server, opened->file, mode, offset,
						  length);
		direct_end_cut(&mount->direct, opened->record);
	}
	/* It may have zeroed a part, and the kernel then drops nothing. */
	if (err)
		opened->record->may_differ = true;
	else if (!(mode & FAMFS_KEEP_SIZE))
		pages_resized(opened->record, offset + length, true);
	fuse_reply_err(req, -err);
}

static void do_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence,
		     struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	const struct opened *opened = opened_of(mount, info);
	struct famfs_stat st;
	int64_t result = opened->file ? famfs_stat(mount->server->fs, id, &st) : -ESTALE;

	if (!result && st.flags & FAMFS_STAT_SPARSE)
		result = pages_flush(mount, opened->record);
	result = result ?: famfs_seek(opened->file, offset, whence == SEEK_HOLE);
	if (result < 0)
		fuse_reply_err(req, -result);
	else
		fuse_reply_lseek(req, result);
}

static int publish_opened(struct fuse_mount *mount, const struct opened *opened)
{
	return direct_publish(&mount->direct, opened->record)
		       ?: handle_fsync(mount->server, opened->file);
}

/* For each close of a descriptor, by whatever means, and before that returns. */
static void do_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	struct opened *opened = opened_of(mount, info);
	const int err = opened->kept->writable ? publish_opened(mount, opened) : 0;
	const int unlocked = ranges_flush(mount, opened, info->lock_owner);

	(void)id;
	if (kept_of(opened->record)->index)
		direct_note_descriptor(&mount->direct);
	fuse_reply_err(req, -(err ?: unlocked));
}

static void do_fsync(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	(void)id;
	(void)data_only;
	fuse_reply_err(req, -publish_opened(mount_of(req), opened_of(mount_of(req), info)));
}

static void do_ioctl(fuse_req_t req, fuse_ino_t id, unsigned int command, void *argument,
		     struct fuse_file_info *info, unsigned int flags, const void *in,
		     size_t in_size, size_t out_size)
{
	struct caller caller = caller_of(req);
	struct fuse_mount *mount = mount_of(req);
	struct opened *opened = opened_of(mount, info);
	struct call call;

	(void)argument;
	if (command != FAMFS_IOC_CALL || in_size != sizeof(call) || out_size != sizeof(call)) {
		fuse_reply_err(req, ENOTTY);
		return;
	}
	memcpy(&call, in, sizeof(call));
	if (call.version == CALL_VERSION && call.op == CALL_DIRECT && !(flags & FUSE_IOCTL_DIR)) {
		call.error = direct_call(mount, opened, &call.direct);
	} else if (call.version == CALL_VERSION && call.op == CALL_FLOCK) {
		call.error = opened_flock(req, opened, (int)call.first);
	} else {
		/* A mapping that the kernel serves is one more cache on the way to the pool. */
		if (call.op == CALL_FLUSH)
			pages_drop(mount, opened->record);
		caller.confined = (call.op == CALL_CACHE_ADD || call.op == CALL_REMOUNT) &&
				  is_confined(fuse_req_ctx(req)->pid);
		handle_call(mount->server, id, &caller, &call);
		if (call.op == CALL_LOGPLAY && !call.error)
			call.error = direct_refresh(&mount->direct, opened->record);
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
	ops->lseek = do_lseek;
	ops->ioctl = do_ioctl;
}
