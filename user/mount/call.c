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
#include "mount/keeper.h"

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

/* The arguments are those of a call of the library that makes a list of `type`. */
#define give_list_of(call, type, list, ...)                                                        \
	({                                                                                         \
		type *items_;                                                                      \
		size_t count_;                                                                     \
		list(__VA_ARGS__, &items_, &count_)                                                \
			?: give_list(call, items_, count_, sizeof(type));                          \
	})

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

static int give_holds(struct server *server, const struct caller *caller, struct call *call)
{
	struct famfs_hold *holds;
	size_t count;
	const int err = famfs_holds(server->fs, &holds, &count);

	if (err)
		return err;
	for (size_t i = 0; caller->uid != geteuid() && i < count; i++)
		memset(holds[i].path, 0, sizeof(holds[i].path));
	return give_list(call, holds, count, sizeof(*holds));
}

static int give_server(struct server *server, struct call_server *reply)
{
	const struct ledger_head *head = server->ledger.head;

	*reply = (struct call_server){
		.restarts = head->restarts,
		.crashes = head->crashes,
		.damage = head->damage,
		.server_pid = getpid(),
		.keeper_pid = getppid() == (pid_t)head->keeper_pid ? head->keeper_pid : 0,
		.watchdog = server->options.watchdog_timeout,
		.read_only = server->read_only,
		.nocto = server->options.nocto,
		.version = FAMFS_VERSION,
	};
	memcpy(reply->last_crash, head->last_crash, sizeof(reply->last_crash) - 1);
	request_times(server, &reply->requests);
	return famfs_commit_times(server->fs, &reply->commits);
}

static bool differs(const char *given, const char *present, size_t size)
{
	return given[0] && strncmp(given, present, size) != 0;
}

static int check_remount(struct server *server, const struct caller *caller,
			 const struct call_remount *wanted)
{
	const struct ledger_head *head = server->ledger.head;
	const struct mount_options *options = &head->options;

	if ((caller->uid && caller->uid != geteuid()) || caller->confined)
		return server_fail(-EPERM,
				   "only the user who mounted it may, and from no container");
	if ((differs(wanted->host, options->host, sizeof(options->host)) &&
	     differs(wanted->host, server->info.host, sizeof(server->info.host))) ||
	    differs(wanted->watchdog, options->watchdog, sizeof(options->watchdog)) ||
	    (wanted->watchdog_timeout && wanted->watchdog_timeout != options->watchdog_timeout) ||
	    (wanted->way && wanted->way != options->way))
		return server_fail(-EINVAL,
				   "another host, front end or watchdog needs a new mount");
	if (wanted->access == MOUNT_RW && !head->owner)
		return server_fail(-EACCES, "this mount has not joined the pool; mount it again");
	if (getppid() != (pid_t)head->keeper_pid)
		return server_fail(-ECHILD, "the mount has lost its keeper; mount it again");
	/* No new server could start on a pool that this one can't read. */
	return famfs_sync(server->fs);
}

/* The next server finds this very request, and answers it. */
static int remount(struct server *server, const struct caller *caller,
		   const struct call_remount *wanted)
{
	struct mount_options *options = &server->ledger.head->options;
	const int err = this_request->is_over ? 0 : check_remount(server, caller, wanted);

	if (err || this_request->is_over || wanted->only_checks)
		return err;
	if (wanted->access)
		options->access = wanted->access == MOUNT_RO ? MOUNT_RO : MOUNT_RW;
	if (wanted->cto || wanted->nocto)
		options->nocto = wanted->nocto;
	if (wanted->timeout >= 0)
		options->timeout = wanted->timeout;
	server->ledger.head->damage = 0;
	this_request->is_over = true;
	server_log(server, LOG_INFO, "remounting, with a new server");
	_exit(EXIT_REPLACE_ME);
}

static int give_mount(struct server *server, struct call *call)
{
	struct call_device first;

	if (!members_describe(server, 0, &first)) {
		call->mount.pool_device = first.device;
		call->mount.pool_inode = first.inode;
	}
	memcpy(call->mount.host, server->options.host, strlen(server->options.host));
	call->mount.server_pid = getpid();
	return famfs_info(server->fs, &call->mount.info);
}

/* Whoever gets them may ask for their devices next. */
static int give_extents(struct server *server, famfs_id id, struct call *call)
{
	return give_list_of(call, struct famfs_extent, famfs_extents, server->fs, id)
		       ?: members_catch_up(server);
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
		.dir = drafts_dir(server, draft, caller->uid),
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

static int keep(struct server *server, famfs_id id, const struct caller *caller, bool kept)
{
	struct famfs_stat st;
	const int err = server->read_only ? -EROFS : famfs_stat(server->fs, id, &st);

	if (!err && caller->uid && caller->uid != st.uid)
		return server_fail(-EPERM, "only root and its owner may");
	return err ?: famfs_set_kept(server->fs, id, kept);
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
		return members_name_pool(server, call->text, sizeof(call->text));
	case CALL_DEVICE:
		return members_describe(server, call->first, &call->device);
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
		return give_list_of(call, struct famfs_host, famfs_hosts, server->fs);
	case CALL_USERS:
		return give_list_of(call, struct famfs_user, famfs_users, server->fs);
	case CALL_FEATURES:
		return give_list_of(call, struct famfs_feature, famfs_features, server->fs);
	case CALL_HOLDS:
		return give_holds(server, caller, call);
	case CALL_REMOUNT:
		return remount(server, caller, &request->remount);
	case CALL_SERVER:
		return give_server(server, &call->server);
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
	case CALL_DEVICES:
		return give_list_of(call, struct famfs_device, famfs_devices, server->fs);
	case CALL_QUOTA:
		return famfs_quota(server->fs, id, &call->quota);
	case CALL_KEEP:
		return keep(server, id, caller, call->first);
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
