// SPDX-License-Identifier: LGPL-2.1-or-later
/* FUSE requests about names and attributes. A FUSE node id is the famfs id. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "mount/times.h"

#define BLOCK 4096
#define KILLS_SET_IDS (UINT32_C(1) << 11) /* of protocol 7.33 */

_Static_assert(FUSE_ROOT_ID == FAMFS_ROOT, "ids pass unchanged");

/* Makes `st` what the kernel is to be told. Says if it may cache that. */
static bool adjust(struct fuse_mount *mount, struct famfs_stat *st)
{
	struct fuse_file *record = S_ISREG(st->mode) ? served_find(mount->server, st->id) : NULL;
	const bool written = record && direct_stamp(&mount->direct, record, st);
	const bool held_back = record && pages_hold_size_back(mount, record, st);

	/* Few blocks would make cp and tar take absent ranges, or dirty pages, for holes. */
	if (!(st->flags & FAMFS_STAT_SPARSE) && st->space < st->size)
		st->space = st->size;
	else if (st->flags & FAMFS_STAT_SPARSE && !st->space && record && record->dirtiers &&
		 pages_exist(record))
		st->space = BLOCK;
	served_put(mount->server, record);
	endpoints_note(&mount->endpoints, st);
	return !written && !held_back && !(S_ISDIR(st->mode) && moves_exist(&mount->moves));
}

struct fuse_entry_param entry_of(struct fuse_mount *mount, const struct famfs_stat *found)
{
	const double timeout = mount->server->options.timeout;
	struct famfs_stat shown = *found, *st = &shown;
	const bool lasts = adjust(mount, st);

	return (struct fuse_entry_param){
		.ino = st->id,
		.attr = {
			.st_ino = st->id,
			.st_mode = st->mode,
			.st_nlink = st->nlink,
			.st_uid = st->uid,
			.st_gid = st->gid,
			.st_size = st->size,
			.st_blocks = (st->space + 511) / 512,
			.st_rdev = st->rdev,
			.st_blksize = S_ISREG(st->mode) ? 128 << 10 : BLOCK,
			.st_atim = to_timespec(st->atime),
			.st_mtim = to_timespec(st->mtime),
			.st_ctim = to_timespec(st->ctime),
		},
		.attr_timeout = lasts ? timeout : 0,
		/*
		 * Each name in a path is asked for, as only we can catch up (guarantee 9).
		 * And a draft's name goes at its close, without the kernel's knowing.
		 */
		.entry_timeout = mount->server->options.nocto && !(st->flags & FAMFS_STAT_REMOVED) ? timeout : 0,
	};
}

void reply_error(fuse_req_t req, int err, int instead)
{
	if (err == -ESTALE && !walkers_stale(&mount_of(req)->walkers, fuse_req_ctx(req)->pid))
		err = instead;
	fuse_reply_err(req, -err);
}

static void reply_entry(fuse_req_t req, int err, const struct famfs_stat *st)
{
	if (err) {
		reply_error(req, err, -ENOENT);
	} else {
		const struct fuse_entry_param entry = entry_of(mount_of(req), st);

		fuse_reply_entry(req, &entry);
	}
}

static void do_lookup(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	struct fuse_mount *mount = mount_of(req);
	const pid_t thread = fuse_req_ctx(req)->pid;
	struct famfs_stat st;
	const int err = walkers_look_up(&mount->walkers, thread, dir, name, &st);

	if (!err && S_ISDIR(st.mode) && !notifier_has_thread(&mount->notifier, thread)) {
		moves_pass(&mount->moves, &mount->notifier, thread, st.id);
		/* So that a walk which begins at the parent asks about it too. */
		if (moves_meet(&mount->moves, &mount->notifier, thread, &st))
			fuse_lowlevel_notify_inval_inode(mount->session, dir, -1, 0);
	}
	reply_entry(req, err, &st);
}

static void do_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	struct fuse_entry_param entry;
	struct famfs_stat st;
	int err;

	(void)info;
	moves_pass(&mount->moves, &mount->notifier, fuse_req_ctx(req)->pid, id);
	err = famfs_stat(mount->server->fs, id, &st);
	if (err && !(err == -ESTALE && endpoints_find(&mount->endpoints, id, &st))) {
		reply_error(req, err, -ENOENT);
		return;
	}
	entry = entry_of(mount, &st);
	fuse_reply_attr(req, &entry.attr, entry.attr_timeout);
}

static void do_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups)
{
	(void)lookups;
	endpoints_forget(&mount_of(req)->endpoints, id);
	closed_take(&mount_of(req)->closed, id, NULL);
	fuse_reply_none(req);
}

int set_size(struct fuse_mount *mount, struct fuse_file *record, const struct opened *opened,
	     uint64_t size)
{
	struct famfs_file *file = opened && opened->kept->writable ? opened->file : NULL;
	const bool borrowed = file;
	int err = file ? 0 : open_writer(mount->server, record, &file);

	if (err)
		return err;
	err = direct_begin_cut(&mount->direct, record, size)
		      ?: handle_truncate(mount->server, file, size);
	direct_end_cut(&mount->direct, record);
	if (!err)
		pages_resized(record, size, false);
	if (!borrowed)
		handle_close(mount->server, file);
	return err;
}

/* A change of nothing is a chown to -1, or comes before a write that takes the bits away too. */
static void drop_set_ids_for(fuse_req_t req, famfs_id id, int which, struct famfs_attr *attr)
{
	const struct fuse_setattr_in *in = request_body();
	const int causes = FUSE_SET_ATTR_SIZE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID;
	struct famfs_stat st;

	if ((which && !(which & causes)) || which & FUSE_SET_ATTR_MODE ||
	    famfs_stat(mount_of(req)->server->fs, id, &st))
		return;
	/* Before Linux 5.11 the kernel sends the mode, but for setgid without group execute. */
	if (!which ? may_chmod(req, &st)
		   : in->valid & KILLS_SET_IDS || (st.mode & S_ISGID && !keeps_setgid(req, &st)))
		drop_set_ids(req, &st, attr);
}

static void do_setattr(fuse_req_t req, fuse_ino_t id, struct stat *to, int which,
		       struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	struct famfs_attr attr = {
		.mode = to->st_mode & 07777,
		.uid = to->st_uid,
		.gid = to->st_gid,
		.mtime = to_ns(to->st_mtim),
	};
	struct fuse_file *record = served_get(mount->server, id);
	int err = record ? 0 : -ENOMEM;

	attr.set |= which & FUSE_SET_ATTR_MODE ? FAMFS_SET_MODE : 0;
	attr.set |= which & FUSE_SET_ATTR_UID ? FAMFS_SET_UID : 0;
	attr.set |= which & FUSE_SET_ATTR_GID ? FAMFS_SET_GID : 0;
	if (which & FUSE_SET_ATTR_MTIME_NOW)
		attr.set |= FAMFS_SET_MTIME_NOW;
	else if (which & FUSE_SET_ATTR_MTIME)
		attr.set |= FAMFS_SET_MTIME;
	if (which & FUSE_SET_ATTR_ATIME_NOW)
		attr.set |= FAMFS_SET_ATIME_NOW;
	else if (which & FUSE_SET_ATTR_ATIME)
		attr.set |= FAMFS_SET_ATIME;
	drop_set_ids_for(req, id, which, &attr);

	if (record && which & FUSE_SET_ATTR_SIZE)
		err = set_size(mount, record, info ? opened_of(mount, info) : NULL, to->st_size);
	if (record && !err && attr.set) {
		/* Or the time of an earlier write would come after this one. */
		direct_stamp(&mount->direct, record, &(struct famfs_stat){ 0 });
		if (attr.set & (FAMFS_SET_MTIME | FAMFS_SET_MTIME_NOW))
			__atomic_store_n(&kept_of(record)->unpublished.mtime, 0, __ATOMIC_RELEASE);
		err = handle_setattr(mount->server, id, &attr, to_ns(to->st_atim));
		direct_expire(&mount->direct, record);
	}
	served_put(mount->server, record);
	if (err)
		reply_error(req, err, -ENOENT);
	else
		do_getattr(req, id, NULL);
}

static void do_readlink(fuse_req_t req, fuse_ino_t id)
{
	char target[FAMFS_TARGET_MAX + 1];
	const int length = famfs_readlink(mount_of(req)->server->fs, id, target);

	if (length < 0)
		reply_error(req, length, -ENOENT);
	else
		fuse_reply_readlink(req, target);
}

static void make(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode, const char *target,
		 dev_t device)
{
	const struct new_node node = {
		dir,   name, mode, target, caller_of(req), target ? 0 : fuse_req_ctx(req)->umask,
		device
	};
	struct famfs_stat st;
	const int err = handle_make(mount_of(req)->server, &node, &st, NULL);

	reply_entry(req, err, &st);
}

static void do_mknod(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode, dev_t device)
{
	make(req, dir, name, mode, NULL, device);
}

static void do_mkdir(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode)
{
	make(req, dir, name, S_IFDIR | mode, NULL, 0);
}

static void do_symlink(fuse_req_t req, const char *target, fuse_ino_t dir, const char *name)
{
	make(req, dir, name, S_IFLNK | 0777, target, 0);
}

/* So that it appears whole, as a file from O_TMPFILE does too. */
static int finish_draft(struct fuse_mount *mount, struct fuse_file *record)
{
	return pages_flush(mount, record) ?: direct_publish(&mount->direct, record);
}

static void do_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t dir, const char *name)
{
	struct fuse_mount *mount = mount_of(req);
	struct fuse_file *record = served_find(mount->server, id);
	struct famfs_stat st;
	int err = famfs_stat(mount->server->fs, id, &st);

	if (!err && record && !st.nlink)
		err = finish_draft(mount, record);
	served_put(mount->server, record);
	reply_entry(req, err ?: handle_link(mount->server, id, dir, name, &st), &st);
}

static void do_unlink(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	const struct named_node node = { dir, name, ANY_NODE };

	fuse_reply_err(req, -handle_remove(mount_of(req)->server, &node, false));
}

/* The kernel takes the directory that it looked up for dead, whichever we remove. */
static famfs_id directory_seen(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	return walkers_directory(&mount_of(req)->walkers, fuse_req_ctx(req)->pid, dir, name)
		       ?: ANY_NODE;
}

static void do_rmdir(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	const struct named_node node = { dir, name, directory_seen(req, dir, name) };

	reply_error(req, handle_remove(mount_of(req)->server, &node, true), -ENOENT);
}

static void do_rename(fuse_req_t req, fuse_ino_t dir, const char *name, fuse_ino_t to_dir,
		      const char *to_name, unsigned int flags)
{
	const struct named_node to = { to_dir, to_name, directory_seen(req, to_dir, to_name) };
	/* Only a directory replaces one. */
	const struct named_node from = { dir, name,
					 to.id == ANY_NODE ? ANY_NODE
							   : directory_seen(req, dir, name) };
	struct fuse_mount *mount = mount_of(req);
	const famfs_id draft = drafts_find(mount->server, dir, name);
	struct fuse_file *record = draft ? served_find(mount->server, draft) : NULL;
	const int err = record ? finish_draft(mount, record) : 0;

	served_put(mount->server, record);
	reply_error(req, err ?: handle_rename(mount->server, &from, &to, flags), -EBUSY);
}

struct listing {
	fuse_req_t req;
	char *buffer;
	size_t size, used;
};

#define DOTS 2 /* the offsets before the library's cursors */

/* Returns 1 if there is no room for it. */
static int list_name(struct listing *listing, const char *name, const struct stat *st, off_t next)
{
	const size_t room = listing->size - listing->used;
	const size_t length = fuse_add_direntry(listing->req, listing->buffer + listing->used, room,
						name, st, next);

	listing->used += length > room ? 0 : length;
	return length > room;
}

static int list_entry(void *listing, const struct famfs_entry *entry, uint64_t next)
{
	const struct stat st = { .st_ino = entry->st.id, .st_mode = entry->st.mode };

	return list_name(listing, entry->name, &st, (off_t)next + DOTS);
}

static void do_readdir(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		       struct fuse_file_info *info)
{
	struct famfs *fs = mount_of(req)->server->fs;
	struct listing listing = { req, malloc(size), size, 0 };
	struct famfs_stat self;
	int result = listing.buffer ? famfs_stat(fs, id, &self) : -ENOMEM;

	(void)info;
	for (; !result && offset < DOTS; offset++)
		result = list_name(
			&listing, offset ? ".." : ".",
			&(struct stat){ .st_ino = offset && self.parent ? self.parent : id,
					.st_mode = S_IFDIR },
			offset + 1);
	result = result ?: famfs_list_from(fs, id, offset - DOTS, list_entry, &listing);
	if (result < 0)
		fuse_reply_err(req, result == -ESTALE ? ENOENT : -result);
	else
		fuse_reply_buf(req, listing.buffer, listing.used);
	free(listing.buffer);
}

static void do_statfs(fuse_req_t req, fuse_ino_t id)
{
	struct statvfs st = { .f_bsize = BLOCK, .f_frsize = BLOCK, .f_namemax = FAMFS_NAME_MAX };
	struct famfs_statfs figures;
	const int err = handle_statfs(mount_of(req)->server, id, &figures);

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	st.f_blocks = figures.size / BLOCK;
	st.f_bfree = figures.free / BLOCK;
	st.f_bavail = figures.available / BLOCK;
	st.f_files = FAMFS_FILES_MAX;
	st.f_ffree = st.f_favail = FAMFS_FILES_MAX - figures.files;
	fuse_reply_statfs(req, &st);
}

void fuse_name_operations(struct fuse_lowlevel_ops *ops)
{
	ops->lookup = do_lookup;
	ops->forget = do_forget;
	ops->getattr = do_getattr;
	ops->setattr = do_setattr;
	ops->readlink = do_readlink;
	ops->mknod = do_mknod;
	ops->mkdir = do_mkdir;
	ops->symlink = do_symlink;
	ops->link = do_link;
	ops->unlink = do_unlink;
	ops->rmdir = do_rmdir;
	ops->rename = do_rename;
	ops->readdir = do_readdir;
	ops->statfs = do_statfs;
}
