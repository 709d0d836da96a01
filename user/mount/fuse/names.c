// SPDX-License-Identifier: LGPL-2.1-or-later
/* FUSE requests about names and attributes. A FUSE node id is the famfs id. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "mount/times.h"

#define BLOCK 4096

_Static_assert(FUSE_ROOT_ID == FAMFS_ROOT, "ids pass unchanged");

struct fuse_entry_param entry_of(struct fuse_mount *mount, const struct famfs_stat *st)
{
	const double timeout = mount->server->options.timeout;

	return (struct fuse_entry_param){
		.ino = st->id,
		.attr = {
			.st_ino = st->id,
			.st_mode = st->mode,
			.st_nlink = st->nlink,
			.st_uid = st->uid,
			.st_gid = st->gid,
			.st_size = st->size,
			/* Few blocks would make cp and tar take absent ranges for holes. */
			.st_blocks = ((st->space > st->size ? st->space : st->size) + 511) / 512,
			.st_blksize = S_ISREG(st->mode) ? 128 << 10 : BLOCK,
			.st_atim = to_timespec(st->mtime),
			.st_mtim = to_timespec(st->mtime),
			.st_ctim = to_timespec(st->ctime),
		},
		.attr_timeout = direct_is_written(&mount->direct, st->id) ? 0 : timeout,
		/* A draft's name goes at its close, without the kernel's knowing. */
		.entry_timeout = st->flags & FAMFS_STAT_REMOVED ? 0 : timeout,
	};
}

static void reply_entry(fuse_req_t req, int err, const struct famfs_stat *st)
{
	if (err) {
		fuse_reply_err(req, -err);
	} else {
		const struct fuse_entry_param entry = entry_of(mount_of(req), st);

		fuse_reply_entry(req, &entry);
	}
}

static void do_lookup(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	struct famfs_stat st;
	const int err = handle_lookup(mount_of(req)->server, dir, name, &st);

	reply_entry(req, err, &st);
}

static void do_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct fuse_mount *mount = mount_of(req);
	struct fuse_entry_param entry;
	struct famfs_stat st;
	const int err = famfs_stat(mount->server->fs, id, &st);

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	entry = entry_of(mount, &st);
	/*
	 * With a handle, the question comes from read(), which drops its cached pages
	 * if the mtime has moved. They can't be trusted while a program stores straight
	 * to the pool. stat() asks without a handle, and never sees this mtime.
	 */
	if (info && direct_is_written(&mount->direct, id)) {
		entry.attr.st_mtim = to_timespec(st.mtime - 1 - mount->ticks++ % (NS / 1000));
		entry.attr_timeout = 0;
	}
	fuse_reply_attr(req, &entry.attr, entry.attr_timeout);
}

static int set_size(struct fuse_mount *mount, famfs_id id, const struct opened *opened,
		    uint64_t size)
{
	struct famfs_file *file = opened && opened->writable ? opened->file : NULL;
	const bool borrowed = file;
	int err = file ? 0 : handle_open(mount->server, id, true, &file);

	if (err)
		return err;
	err = direct_publish(&mount->direct, id) ?: handle_truncate(mount->server, file, size);
	direct_changed(&mount->direct, id);
	if (!borrowed)
		handle_close(mount->server, file);
	return err;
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
	int err = 0;

	attr.set |= which & FUSE_SET_ATTR_MODE ? FAMFS_SET_MODE : 0;
	attr.set |= which & FUSE_SET_ATTR_UID ? FAMFS_SET_UID : 0;
	attr.set |= which & FUSE_SET_ATTR_GID ? FAMFS_SET_GID : 0;
	if (which & FUSE_SET_ATTR_MTIME_NOW)
		attr.set |= FAMFS_SET_MTIME_NOW;
	else if (which & FUSE_SET_ATTR_MTIME)
		attr.set |= FAMFS_SET_MTIME;

	if (which & FUSE_SET_ATTR_SIZE)
		err = set_size(mount, id, info ? opened_of(info) : NULL, to->st_size);
	if (!err)
		err = handle_setattr(mount->server, id, &attr);
	direct_changed(&mount->direct, id);
	if (err)
		fuse_reply_err(req, -err);
	else
		do_getattr(req, id, NULL);
}

static void do_readlink(fuse_req_t req, fuse_ino_t id)
{
	char target[FAMFS_TARGET_MAX + 1];
	const int length = famfs_readlink(mount_of(req)->server->fs, id, target);

	if (length < 0)
		fuse_reply_err(req, -length);
	else
		fuse_reply_readlink(req, target);
}

static void make(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode, const char *target)
{
	const struct new_node node = { dir, name, mode, target, caller_of(req) };
	struct famfs_stat st;
	const int err = handle_make(mount_of(req)->server, &node, &st, NULL);

	reply_entry(req, err, &st);
}

static void do_mknod(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode, dev_t device)
{
	(void)device;
	make(req, dir, name, mode, NULL);
}

static void do_mkdir(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode)
{
	make(req, dir, name, S_IFDIR | mode, NULL);
}

static void do_symlink(fuse_req_t req, const char *target, fuse_ino_t dir, const char *name)
{
	make(req, dir, name, S_IFLNK | 0777, target);
}

static void do_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t dir, const char *name)
{
	(void)id;
	(void)dir;
	(void)name;
	fuse_reply_err(req, EPERM);
}

static void do_unlink(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	const struct named_node node = { dir, name, ANY_NODE };

	fuse_reply_err(req, -handle_remove(mount_of(req)->server, &node, false));
}

static void do_rmdir(fuse_req_t req, fuse_ino_t dir, const char *name)
{
	const struct named_node node = { dir, name, ANY_NODE };

	fuse_reply_err(req, -handle_remove(mount_of(req)->server, &node, true));
}

static void do_rename(fuse_req_t req, fuse_ino_t dir, const char *name, fuse_ino_t to_dir,
		      const char *to_name, unsigned int flags)
{
	const struct named_node from = { dir, name, ANY_NODE }, to = { to_dir, to_name, ANY_NODE };
	struct fuse_mount *mount = mount_of(req);
	const famfs_id draft = drafts_find(&mount->server->drafts, dir, name);
	const int err = draft ? direct_publish(&mount->direct, draft) : 0;

	fuse_reply_err(req, -(err ?: handle_rename(mount->server, &from, &to, flags)));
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
	struct famfs *fs = mount_of(req)->server->fs;
	struct famfs_usage usage;
	const int err = famfs_sync(fs) ?: famfs_usage(fs, &usage);

	(void)id;
	if (err) {
		fuse_reply_err(req, -err);
		return;
	}
	st.f_blocks = usage.size / BLOCK;
	st.f_bfree = st.f_bavail = usage.free / BLOCK;
	st.f_files = FAMFS_FILES_MAX;
	st.f_ffree = st.f_favail =
		FAMFS_FILES_MAX - usage.files - usage.directories - usage.symlinks;
	fuse_reply_statfs(req, &st);
}

void fuse_name_operations(struct fuse_lowlevel_ops *ops)
{
	ops->lookup = do_lookup;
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
