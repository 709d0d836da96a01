// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/cached.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "lib/file.h"
#include "mount/cache_add.h"
#include "lib/mounts.h"
#include "lib/progress.h"
#include "lib/report.h"

#define FETCH_STEP (UINT64_C(8) << 20) /* a request to a server has to end in bounded time */

static int call_on(const struct dir *dir, const char *name, enum call_op op, struct call *call)
{
	struct file file;
	const int err = file_open(dir, name, 0, &file) ?: mount_call(file.fd, op, call);

	file_close(&file);
	return err;
}

int cached_status(const struct dir *dir, const char *name, struct famfs_origin *origin,
		  uint64_t *present)
{
	struct call call = { 0 };
	struct famfs_stat st;
	int err;

	if (dir->fs)
		return node_stat(dir, name, &st)
			       ?: famfs_cache_status(dir->fs, st.id, origin, present);
	err = call_on(dir, name, CALL_CACHE_STATUS, &call);
	*origin = (struct famfs_origin){ .size = call.cache.size };
	memcpy(origin->path, call.cache.path, sizeof(call.cache.path) - 1);
	*present = call.cache.present;
	return err;
}

/* A draft shows the server that the kernel lets this user make files in the directory. */
static int add_by_server(const struct dir *dir, const char *name, const char *path)
{
	struct call call = { 0 };
	struct draft draft;
	int err;

	if (strlen(path) >= sizeof(call.cache.path))
		return because(-ENAMETOOLONG, "the origin's path is too long");
	memcpy(call.cache.name, name, strlen(name));
	memcpy(call.cache.path, path, strlen(path));
	err = draft_open(dir, &(struct draft_shape){ 0 }, &draft)
		      ?: mount_call(draft.file.fd, CALL_CACHE_ADD, &call);
	draft_close(&draft);
	return err;
}

int cached_add(const struct dir *dir, const char *name, const char *path,
	       const struct famfs_origin *old)
{
	const struct cache_request request = {
		.dir = dir->id,
		.name = name,
		.path = path,
		.uid = old ? old->uid : geteuid(),
		.gid = old ? old->gid : getegid(),
		.trusted = true,
	};
	int err;

	if (!dir->fs)
		return add_by_server(dir, name, path);
	err = cache_add(dir->fs, &request);
	return err ? because(err, "%s", cache_add_why(err)) : 0;
}

static int fill_by_server(struct file *file)
{
	int err = 0;

	for (uint64_t at = 0; !err && at < file->st.size; at += FETCH_STEP) {
		struct call call = { .first = at, .count = FETCH_STEP }, status = { 0 };
		uint64_t done;

		if (call.count > file->st.size - at)
			call.count = file->st.size - at;
		err = mount_call(file->fd, CALL_CACHE_FETCH, &call);
		progress_add(NULL, call.count);
		done = at + call.count;
		/* The server makes room for a fetch as for a read, at the cost of the file's start.
		 */
		if (!err)
			err = mount_call(file->fd, CALL_CACHE_STATUS, &status);
		if (!err && status.cache.present < done)
			err = because(-ENOSPC, "No space left on device (what was fetched has been "
					       "dropped again)");
	}
	return err;
}

int cached_fill(const struct dir *dir, const char *name, uint32_t threads)
{
	const struct famfs_fill_options options = { .threads = threads, .progress = progress_add };
	struct file file;
	int err = file_open(dir, name, 0, &file);

	if (!err)
		err = dir->fs ? famfs_cache_fill(file.handle, &options) : fill_by_server(&file);
	file_close(&file);
	return err;
}

int cached_drop(const struct dir *dir, const char *name)
{
	struct call call = { 0 };
	struct famfs_stat st;

	if (!dir->fs)
		return call_on(dir, name, CALL_CACHE_DROP, &call);
	return node_stat(dir, name, &st) ?: famfs_cache_drop(dir->fs, st.id);
}
