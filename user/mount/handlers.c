// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/handlers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "mount/inherit.h"

int64_t noted(struct server *server, int64_t result)
{
	/* A missing device is a problem of its own, which ends when it comes back. */
	if (result == -EUCLEAN || (result == -EIO && !server->members.lacks_any))
		server->ledger.head->damage++;
	if (result == -ETIMEDOUT || result == -EUCLEAN || result == -EBUSY || result == -EIO)
		server_log(server, LOG_WARNING, "%s", server_why(result));
	return result;
}

static int commit(struct server *server, struct famfs_change *change)
{
	return noted(server, famfs_commit_once(server->fs, change, &this_request->change));
}

int handle_lookup(struct server *server, famfs_id dir, const char *name, struct famfs_stat *st)
{
	const famfs_id draft = drafts_find(server, dir, name);

	if (draft)
		return famfs_stat(server->fs, draft, st);
	return famfs_lookup(server->fs, dir, name, st);
}

static int new_attr(struct server *server, const struct new_node *node, struct famfs_attr *attr)
{
	struct famfs_stat dir;
	const int err = famfs_stat(server->fs, node->dir, &dir);

	if (err || dir.flags & FAMFS_STAT_REMOVED)
		return !err || err == -ESTALE ? -ENOENT : err;
	*attr = (struct famfs_attr){
		.set = FAMFS_SET_MODE | FAMFS_SET_UID,
		.mode = node->mode & 07777,
		.uid = node->caller.uid,
		.gid = node->caller.gid,
	};
	if (!(dir.flags & FAMFS_STAT_XATTRS) ||
	    famfs_getxattr(server->fs, dir.id, "system.posix_acl_default", NULL, 0) <= 0)
		attr->mode &= ~node->umask;
	attr_inherit(&dir, S_ISDIR(node->mode), attr);
	attr->set |= FAMFS_SET_GID;
	return 0;
}

/* Another host may have removed it already. On ESTALE, the kernel would make it a second time. */
static int stat_new(struct server *server, const struct new_node *node,
		    const struct famfs_change *change, struct famfs_stat *st)
{
	const int err = famfs_stat(server->fs, change->id, st);

	if (err != -ESTALE)
		return err;
	*st = (struct famfs_stat){ .id = change->id,
				   .mode = (node->mode & S_IFMT) | change->attr.mode,
				   .uid = change->attr.uid,
				   .gid = change->attr.gid,
				   .flags = FAMFS_STAT_REMOVED };
	return 0;
}

int handle_make(struct server *server, const struct new_node *node, struct famfs_stat *st,
		struct famfs_file **file)
{
	struct famfs_change change = {
		.dir = node->dir,
		.name = node->name,
		.target = node->target,
	};
	int err = new_attr(server, node, &change.attr);

	if (err)
		return err;
	if (S_ISREG(node->mode))
		change.kind = FAMFS_CREATE;
	else if (S_ISDIR(node->mode))
		change.kind = FAMFS_MKDIR;
	else if (S_ISLNK(node->mode))
		change.kind = FAMFS_SYMLINK;
	else
		change.kind = FAMFS_MKNOD;
	if (change.kind == FAMFS_MKNOD) {
		change.type = node->mode & S_IFMT;
		change.size = node->device;
	}
	if (file && S_ISREG(node->mode))
		change.flags = FAMFS_AND_OPEN;

	if (change.flags && (!node->name || is_draft_name(node->name)))
		err = noted(server, drafts_create(server, &change));
	else
		err = commit(server, &change);
	/* The last server made it, and another host has removed it since. It is made again. */
	if (err == -ESTALE)
		this_request->change = (struct famfs_receipt){ 0 };
	if (!err)
		err = stat_new(server, node, &change, st);
	if (err && change.file)
		handle_close(server, change.file);
	else if (file)
		*file = change.file;
	return err;
}

int handle_link(struct server *server, famfs_id id, famfs_id dir, const char *name,
		struct famfs_stat *st)
{
	struct famfs_change change = { .kind = FAMFS_LINK, .id = id, .dir = dir, .name = name };
	struct famfs_file *file;
	int err = famfs_stat(server->fs, id, st);

	if (!err && !st->nlink && !(err = famfs_file_open(server->fs, id, FAMFS_REMOVED, &file))) {
		err = famfs_fsync(file);
		famfs_file_close(file);
	}
	err = err ?: commit(server, &change);
	/* As in stat_new(). */
	if (!err)
		famfs_stat(server->fs, id, st);
	return err;
}

int handle_remove(struct server *server, const struct named_node *node, bool directory)
{
	struct famfs_change change = {
		.kind = directory ? FAMFS_RMDIR : FAMFS_UNLINK,
		.dir = node->dir,
		.name = node->name,
	};
	int err;

	if (!directory && drafts_unlink(server, node->dir, node->name))
		return 0;
	if (node->id != ANY_NODE) {
		change.flags = FAMFS_EXPECT;
		change.id = node->id;
	}
	err = commit(server, &change);
	/* The last server has taken a draft's name away. */
	return err == -ENOENT && this_request->is_repeat && is_draft_name(node->name) ? 0 : err;
}

int handle_rename(struct server *server, const struct named_node *from, const struct named_node *to,
		  uint32_t flags)
{
	struct famfs_change change = {
		.kind = FAMFS_RENAME,
		.dir = from->dir,
		.name = from->name,
		.to_dir = to->dir,
		.to_name = to->name,
	};

	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	if (flags & RENAME_NOREPLACE)
		change.flags |= FAMFS_NOREPLACE;
	if (flags & RENAME_EXCHANGE)
		change.flags |= FAMFS_EXCHANGE;
	if (from->id != ANY_NODE) {
		change.flags |= FAMFS_EXPECT;
		change.id = from->id;
		change.to_id = to->id;
	}
	if (drafts_find(server, to->dir, to->name))
		return -EBUSY;
	if (drafts_find(server, from->dir, from->name))
		return noted(server, drafts_publish(server, &change));
	return commit(server, &change);
}

int handle_setattr(struct server *server, famfs_id id, const struct famfs_attr *attr, int64_t atime)
{
	struct famfs_change change = {
		.kind = FAMFS_SETATTR, .id = id, .attr = *attr, .atime = atime
	};

	return attr->set ? commit(server, &change) : 0;
}

int handle_setxattr(struct server *server, famfs_id id, const char *name, const void *value,
		    size_t size, uint32_t flags)
{
	struct famfs_change change = { .kind = value ? FAMFS_SET_XATTR : FAMFS_REMOVE_XATTR,
				       .flags = flags,
				       .id = id,
				       .name = name,
				       .target = value,
				       .size = size };

	return commit(server, &change);
}

int handle_statfs(struct server *server, famfs_id id, struct famfs_statfs *figures)
{
	struct famfs_quota quota;
	struct famfs_usage usage;
	const int err = famfs_usage(server->fs, &usage);

	if (err)
		return err;
	*figures = (struct famfs_statfs){
		.size = usage.size,
		.free = usage.free,
		.available = usage.free,
		.files = usage.files + usage.directories + usage.symlinks,
	};
	if (!famfs_quota(server->fs, id, &quota)) {
		figures->size = quota.limit;
		figures->free = quota.used < quota.limit ? quota.limit - quota.used : 0;
		figures->available = quota.free;
	}
	return 0;
}

int handle_open(struct server *server, famfs_id id, bool write, struct famfs_file **file)
{
	/* Writes to a file that another host has just removed would be lost without a word. */
	const int err = write && server->options.nocto ? famfs_sync(server->fs) : 0;

	return noted(server, err ?: famfs_file_open(server->fs, id, write ? FAMFS_WRITE : 0, file));
}

int64_t handle_write(struct server *server, struct famfs_file *file, const void *bytes,
		     size_t length, uint64_t offset)
{
	if (!file)
		return -ESTALE;
	return noted(server, offset == FAMFS_APPEND
				     ? famfs_append_once(file, bytes, length, &this_request->resize)
				     : famfs_write(file, bytes, length, offset));
}

int handle_reserve(struct server *server, struct famfs_file *file, uint64_t size, uint64_t offset,
		   uint64_t end)
{
	return noted(server, famfs_reserve_at(file, size, offset, end));
}

int handle_truncate(struct server *server, struct famfs_file *file, uint64_t size)
{
	return noted(server, famfs_truncate_once(file, size, &this_request->resize));
}

int handle_fallocate(struct server *server, struct famfs_file *file, uint32_t mode, uint64_t offset,
		     uint64_t length)
{
	return file ? noted(server, famfs_allocate(file, mode, offset, length)) : -ESTALE;
}

int handle_fsync(struct server *server, struct famfs_file *file)
{
	return file ? noted(server, famfs_fsync(file)) : -ESTALE;
}

int handle_close(struct server *server, struct famfs_file *file)
{
	if (!file)
		return 0;
	drafts_closing(server, file);
	return noted(server, famfs_file_close(file));
}
