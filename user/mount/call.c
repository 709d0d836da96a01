// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/call.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mount/cache_add.h"
#include "mount/handlers.h"

/* Replies with as many items as fit, and frees the list. */
static int give_list(struct call *call, void *items, size_t total, size_t item_size)
{
	const size_t fit = CALL_PAYLOAD / item_size;
	const size_t left = call->first < total ? total - call->first : 0;

	call->total = total;
	call->count = left < fit ? left : fit;
	if (call->count)
		memcpy(call->text, (char *)items + call->first * item_size,
		       call->count * item_size);
	free(items);
	return 0;
}

static int give_extents(struct server *server, famfs_id id, struct call *call)
{
	struct famfs_extent *extents;
	size_t count;
	const int err = famfs_extents(server->fs, id, &extents, &count);

	return err ? err : give_list(call, extents, count, sizeof(*extents));
}

static int give_hosts(struct server *server, struct call *call)
{
	struct famfs_host *hosts;
	size_t count;
	const int err = famfs_hosts(server->fs, &hosts, &count);

	return err ? err : give_list(call, hosts, count, sizeof(*hosts));
}

static int give_pins(struct server *server, const struct caller *caller, struct call *call)
{
	struct famfs_pin *pins;
	size_t count;
	const int err = famfs_pins(server->fs, &pins, &count);

	if (err)
		return err;
	/* A name may come from a directory that this user can't list. */
	for (size_t i = 0; caller->uid != geteuid() && i < count; i++)
		memset(pins[i].name, 0, sizeof(pins[i].name));
	return give_list(call, pins, count, sizeof(*pins));
}

static int give_mount(struct server *server, struct call *call)
{
	struct stat pool;

	if (!fstat(famfs_anchor(server->fs), &pool)) {
		call->mount.pool_device = pool.st_dev;
		call->mount.pool_inode = pool.st_ino;
	}
	memcpy(call->mount.host, server->options.host, strlen(server->options.host));
	call->mount.server_pid = getpid();
	return famfs_info(server->fs, &call->mount.info);
}

static int give_pool(struct server *server, struct call *call)
{
	const size_t length = strlen(server->options.pool);

	if (length >= sizeof(call->text))
		return server_fail(-ENAMETOOLONG, "the pool's path is too long");
	memcpy(call->text, server->options.pool, length);
	return 0;
}

static int flush(struct server *server, famfs_id id)
{
	struct famfs_file *file;
	struct famfs_stat st;
	int err = famfs_stat(server->fs, id, &st);

	if (err || !S_ISREG(st.mode) || !st.size)
		return err;
	err = handle_open(server, id, false, &file);
	if (err)
		return err;
	err = famfs_invalidate(file, 0, st.size);
	handle_close(server, file);
	return err;
}

static int give_cache_status(struct server *server, famfs_id id, struct call_cache *cache)
{
	struct famfs_origin origin;
	const int err = famfs_sync(server->fs)
				?: famfs_cache_status(server->fs, id, &origin, &cache->present);

	if (!err) {
		cache->size = origin.size;
		memcpy(cache->path, origin.path, strnlen(origin.path, sizeof(cache->path) - 1));
	}
	return err;
}

static int add_cached(struct server *server, famfs_id draft, const struct caller *caller,
		      struct call_cache *cache)
{
	const struct cache_request request = {
		.dir = drafts_dir(&server->drafts, draft, caller->uid),
		.name = cache->name,
		.path = cache->path,
		.uid = caller->uid,
		.gid = caller->gid,
	};
	int err;

	if (!request.dir)
		return server_fail(-EPERM, "not a draft of yours");
	/* Else a container that was given the mount could read any file of the machine. */
	if (caller->confined)
		return server_fail(-EPERM,
				   "from a container or a chroot, adding to the cache needs "
				   "access to the pool itself");
	cache->name[sizeof(cache->name) - 1] = cache->path[sizeof(cache->path) - 1] = '\0';
	err = cache_add(server->fs, &request);
	if (err)
		return server_fail(err, "%s", cache_add_why(err));
	return server->frontend->show(server);
}

static int fetch(struct server *server, famfs_id id, uint64_t offset, uint64_t length)
{
	struct famfs_file *file;
	int err = handle_open(server, id, false, &file);

	if (err)
		return err;
	err = famfs_cache_fetch(file, offset, length);
	if (err)
		server_fail(err, "%s", famfs_strerror(err));
	handle_close(server, file);
	return err;
}

static int drop_cached(struct server *server, famfs_id id, const struct caller *caller)
{
	struct famfs_origin origin;
	uint64_t present;
	const int err = famfs_cache_status(server->fs, id, &origin, &present);

	if (!err && caller->uid && caller->uid != origin.uid)
		return server_fail(-EPERM, "only root and the user who added it may drop it");
	return err ?: famfs_cache_drop(server->fs, id) ?: server->frontend->show(server);
}

static int dispatch(struct server *server, famfs_id id, const struct caller *caller,
		    struct call *request, struct call *call)
{
	int err;

	if (call->version != CALL_VERSION)
		return server_fail(-EPROTO, "this mount's server is famfs " FAMFS_VERSION
					    ", which differs; mount again to start a new one");
	switch (call->op) {
	case CALL_MOUNT:
		return give_mount(server, call);
	case CALL_POOL:
		return give_pool(server, call);
	case CALL_LOGPLAY:
		err = famfs_sync(server->fs);
		return err ? err : server->frontend->show(server);
	case CALL_USAGE:
		err = famfs_sync(server->fs);
		return err ? err : famfs_usage(server->fs, &call->usage);
	case CALL_FLUSH:
		return flush(server, id);
	case CALL_EXTENTS:
		return give_extents(server, id, call);
	case CALL_HOSTS:
		return give_hosts(server, call);
	case CALL_PINS:
		return give_pins(server, caller, call);
	case CALL_CACHE_STATUS:
		return give_cache_status(server, id, &call->cache);
	case CALL_CACHE_ADD:
		return add_cached(server, id, caller, &request->cache);
	case CALL_CACHE_FETCH:
		return fetch(server, id, call->first, call->count);
	case CALL_CACHE_DROP:
		return drop_cached(server, id, caller);
	default:
		return server_fail(-EOPNOTSUPP, "this mount's server does not know the request");
	}
}

void handle_call(struct server *server, famfs_id id, const struct caller *caller, void *buffer)
{
	struct call *call = buffer, request = *call;

	memset(call->text, 0, sizeof(call->text));
	call->error = dispatch(server, id, caller, &request, call);
	if (call->error)
		snprintf(call->text, sizeof(call->text), "%s", server_why(call->error));
}
