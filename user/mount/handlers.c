// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/handlers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mount/inherit.h"
#include "mount/times.h"

/*
 * The kernel tells a server of a last close after close() has returned. So the
 * right to grow a file, or a lock, can outlast its holder for a moment, and a
 * script that goes on at once on another host must not be refused for that.
 */
#define GROWTH_GRACE_US 500000
#define LOCK_GRACE_US 20000
#define LONGEST_NAP_US 4000

/* How long a wait has lasted. `*start` is 0 until the first call. */
static uint64_t waited_us(uint64_t *start)
{
	const uint64_t now = clock_ns(CLOCK_MONOTONIC) / 1000;

	*start = *start ?: now;
	return now - *start;
}

/* Sleeps for longer the longer the wait has been. */
static void nap(uint64_t waited)
{
	usleep(50 + (waited < 4 * LONGEST_NAP_US ? waited / 4 : LONGEST_NAP_US));
}

static bool growth_is_taken(int64_t result, uint64_t *start)
{
	if (result != -EBUSY || waited_us(start) >= GROWTH_GRACE_US)
		return false;
	nap(waited_us(start));
	return true;
}

/* A program sees only the errno, so a cause that needs an operator goes to the log. */
static int64_t noted(struct server *server, int64_t result)
{
	if (result == -ETIMEDOUT || result == -EUCLEAN || result == -EBUSY || result == -EIO)
		server_log(server, LOG_WARNING, "%s", server_why(result));
	return result;
}

static int commit(struct server *server, struct famfs_change *change)
{
	return noted(server, famfs_commit(server->fs, change, 1, 0));
}

int handle_lookup(struct server *server, famfs_id dir, const char *name, struct famfs_stat *st)
{
	const famfs_id draft = drafts_find(&server->drafts, dir, name);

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
		return -EPERM;
	if (file && S_ISREG(node->mode))
		change.flags = FAMFS_AND_OPEN;

	if (change.flags && is_draft_name(node->name))
		err = noted(server, drafts_create(&server->drafts, server->fs, &change));
	else
		err = commit(server, &change);
	if (!err)
		err = stat_new(server, node, &change, st);
	if (err && change.file)
		handle_close(server, change.file);
	else if (file)
		*file = change.file;
	return err;
}

int handle_remove(struct server *server, const struct named_node *node, bool directory)
{
	struct famfs_change change = {
		.kind = directory ? FAMFS_RMDIR : FAMFS_UNLINK,
		.dir = node->dir,
		.name = node->name,
	};

	if (!directory && drafts_unlink(&server->drafts, node->dir, node->name))
		return 0;
	if (node->id != ANY_NODE) {
		change.flags = FAMFS_EXPECT;
		change.id = node->id;
	}
	return commit(server, &change);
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
	if (drafts_find(&server->drafts, to->dir, to->name))
		return -EBUSY;
	if (drafts_find(&server->drafts, from->dir, from->name))
		return noted(server, drafts_publish(&server->drafts, server->fs, &change));
	return commit(server, &change);
}

int handle_setattr(struct server *server, famfs_id id, const struct famfs_attr *attr)
{
	return attr->set ? noted(server, famfs_setattr(server->fs, id, attr)) : 0;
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
	uint64_t start = 0;
	int64_t result;

	do
		result = famfs_write(file, bytes, length, offset);
	while (growth_is_taken(result, &start));
	return noted(server, result);
}

int handle_reserve(struct server *server, struct famfs_file *file, uint64_t size)
{
	uint64_t start = 0;
	int err;

	do
		err = famfs_reserve(file, size);
	while (growth_is_taken(err, &start));
	return noted(server, err);
}

int handle_truncate(struct server *server, struct famfs_file *file, uint64_t size)
{
	uint64_t start = 0;
	int err;

	do
		err = famfs_truncate(file, size);
	while (growth_is_taken(err, &start));
	return noted(server, err);
}

int handle_fallocate(struct server *server, struct famfs_file *file, uint32_t mode, uint64_t offset,
		     uint64_t length)
{
	const uint64_t end = offset + length;
	struct famfs_stat st;
	int err;

	if (mode & ~FALLOC_FL_KEEP_SIZE)
		return -EOPNOTSUPP;
	if (end < offset)
		return -EFBIG;
	err = famfs_stat(server->fs, famfs_file_id(file), &st);
	if (err || end <= st.size)
		return err;
	/* Only the holder of the right to grow knows that the size won't pass `end` meanwhile. */
	err = handle_reserve(server, file, end);
	if (err || mode & FALLOC_FL_KEEP_SIZE)
		return err;
	err = famfs_stat(server->fs, famfs_file_id(file), &st);
	return err || end <= st.size ? err : handle_truncate(server, file, end);
}

int handle_fsync(struct server *server, struct famfs_file *file)
{
	return noted(server, famfs_fsync(file));
}

int handle_close(struct server *server, struct famfs_file *file)
{
	drafts_closing(&server->drafts, file);
	return noted(server, famfs_file_close(file));
}

int handle_lock(struct server *server, struct famfs_file *file, uint32_t operation,
		given_up_fn *given_up, void *context)
{
	uint64_t start = 0;

	if (operation == FAMFS_UNLOCK)
		return noted(server, famfs_lock(file, operation));
	for (;;) {
		const int err = famfs_lock(file, operation | FAMFS_LOCK_TRY);

		if (err != -EAGAIN)
			return noted(server, err);
		if (operation & FAMFS_LOCK_TRY && waited_us(&start) >= LOCK_GRACE_US)
			return err;
		if (given_up && given_up(context))
			return -EINTR;
		nap(waited_us(&start));
	}
}
