// SPDX-License-Identifier: LGPL-2.1-or-later
/* The front end for famfs.ko: loading it, mounting, and taking over from a dead server. */
#include "mount/module/module.h"

#include <errno.h>
#include <fcntl.h>
#include <libkmod.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

/* The watch announces only other handles' changes; the library also makes some of its own. */
#define SHOW_INTERVAL_MS 250
/* A stop signal often comes right on the heels of the unmount. */
#define STOP_GRACE_MS 200

/* What the module keeps for the next server. */
struct note {
	char host[MOUNT_HOST_SIZE];
	char pool[FAMFS_NOTE_SIZE - MOUNT_HOST_SIZE - 1];
	uint8_t read_only : 1, asks : 1;
};

_Static_assert(sizeof(struct note) == FAMFS_NOTE_SIZE, "the note fills its room");

static int load_module(void)
{
	struct kmod_ctx *context = kmod_new(NULL, NULL);
	struct kmod_module *module = NULL;
	int err = context ? kmod_module_new_from_name(context, "famfs", &module) : -ENOMEM;

	if (!err) {
		kmod_set_log_priority(context, LOG_CRIT);
		err = kmod_module_probe_insert_module(module, 0, NULL, NULL, NULL, NULL);
	}
	kmod_module_unref(module);
	kmod_unref(context);
	if (err == -ENOENT)
		return server_fail(-ENODEV, "the famfs module is not installed for this kernel; "
					    "install famfs-dkms, or see `make module`");
	if (err)
		return server_fail(-ENODEV,
				   "the famfs module does not load: %s; run `famfs doctor`",
				   err < 0 ? strerror(-err) : "its install command failed");
	return 0;
}

/*
 * The first release's module refuses the flag before it looks at the descriptor. That must be
 * known before the pool is opened, as opening converts it.
 */
static bool can_ask(int channel)
{
	const struct famfs_ioc_create probe = { .abi = FAMFS_ABI_VERSION,
						.flags = FAMFS_MOUNT_ASKS,
						.pool_fd = -1,
						.data_start = FAMFS_KERNEL_BLOCK,
						.pool_size = FAMFS_KERNEL_BLOCK };

	return !ioctl(channel, FAMFS_IOC_CREATE, &probe) || errno != EINVAL;
}

/* Returns a descriptor. */
static int open_channel(void)
{
	int channel = open(FAMFS_CONTROL_PATH, O_RDWR | O_CLOEXEC), version, err;

	if (channel < 0 && (errno == ENOENT || errno == ENODEV || errno == ENXIO)) {
		err = load_module();
		if (err)
			return err;
		channel = open(FAMFS_CONTROL_PATH, O_RDWR | O_CLOEXEC);
	}
	if (channel < 0)
		return server_fail(-errno, "cannot open " FAMFS_CONTROL_PATH ": %m");
	version = ioctl(channel, FAMFS_IOC_VERSION);
	if (version != FAMFS_ABI_VERSION)
		err = server_fail(
			-EPROTO,
			"the loaded famfs module has interface %d, and this program needs "
			"%d; install the matching module and run `rmmod famfs`",
			version, FAMFS_ABI_VERSION);
	else if (ioctl(channel, FAMFS_IOC_SYNC, NULL) && errno == EPERM)
		err = server_fail(-EPERM, "mounting through the module needs root");
	else if (!can_ask(channel))
		err = server_fail(-EPROTO, "the loaded famfs module is of an earlier release; "
					   "install the matching one and run `rmmod famfs`");
	else
		return channel;
	close(channel);
	return err;
}

static int check_pool(const char *pool)
{
	struct stat st;

	if (stat(pool, &st))
		return server_fail(-errno, "%m");
	if (!S_ISBLK(st.st_mode) && !S_ISCHR(st.st_mode))
		return server_fail(-ENODEV, "the module serves only /dev/dax and /dev/pmem pools");
	if (strlen(pool) >= sizeof(((struct note *)NULL)->pool))
		return server_fail(-ENAMETOOLONG, "the pool's path is too long for the module");
	return 0;
}

static int attach(struct server *server, int channel)
{
	struct famfs_ioc_attach args = { .abi = FAMFS_ABI_VERSION };
	struct mount_options *options = &server->options;
	struct note note;
	int err;

	args.mount_fd = open(options->dir, O_RDONLY | O_CLOEXEC);
	if (args.mount_fd < 0)
		return server_fail(-errno, "%m");
	err = ioctl(channel, FAMFS_IOC_ATTACH, &args) ? -errno : 0;
	close(args.mount_fd);
	if (err == -EBUSY)
		return server_fail(err, "the mount has a server");
	if (err == -ENODEV)
		return server_fail(err, "the mount has lost its pool; unmount it");
	if (err)
		return server_fail(err, "cannot take the mount over: %s", strerror(-err));

	memcpy(&note, args.note, sizeof(note));
	snprintf(options->host, sizeof(options->host), "%.*s", MOUNT_HOST_SIZE - 1, note.host);
	snprintf(options->pool, sizeof(options->pool), "%.*s", (int)sizeof(note.pool), note.pool);
	options->access = note.read_only ? MOUNT_RO : MOUNT_RW;
	options->nocto = !note.asks;
	server->adopt = args.cookie;
	return 0;
}

static int prepare(struct server *server)
{
	int err = server->restart ? 0 : check_pool(server->options.pool);
	const int channel = err ?: open_channel();
	struct module *module;

	if (channel < 0)
		return channel;
	module = malloc(sizeof(*module));
	err = !module ? -ENOMEM : server->restart ? attach(server, channel) : 0;
	if (err) {
		free(module);
		close(channel);
		return err;
	}
	*module = (struct module){
		.server = server,
		.channel = channel,
		.in_use = server->restart,
		.behind = true,
		.workers_gone = -1,
		.has_moved = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.show_lock = PTHREAD_MUTEX_INITIALIZER,
		.fetched_lock = PTHREAD_MUTEX_INITIALIZER,
		.fetched = TAILQ_HEAD_INITIALIZER(module->fetched),
		.workers_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	server->state = module;
	return 0;
}

static int create(struct module *module)
{
	const struct server *server = module->server;
	struct note note = { .read_only = server->read_only, .asks = !server->options.nocto };
	struct famfs_ioc_create args = {
		.abi = FAMFS_ABI_VERSION,
		.flags = (server->info.flags & FAMFS_INFO_COHERENT ? FAMFS_MOUNT_COHERENT : 0) |
			 (note.asks ? FAMFS_MOUNT_ASKS : 0),
		.pool_fd = famfs_anchor(server->fs),
		.anchor_fd = famfs_anchor(server->fs),
		.data_start = server->info.data_start,
		.pool_size = server->info.pool_size,
		.cookie = famfs_owner(server->fs),
	};

	memcpy(note.host, server->options.host, sizeof(note.host));
	memcpy(note.pool, server->options.pool, sizeof(note.pool));
	memcpy(args.note, &note, sizeof(note));
	if (ioctl(module->channel, FAMFS_IOC_CREATE, &args))
		return server_fail(-errno,
				   "the module cannot use the pool: %m; run `famfs doctor`");
	return 0;
}

static int mount_anew(struct module *module)
{
	const struct server *server = module->server;
	const struct mount_options *options = &server->options;
	char data[32];
	int err = create(module);

	if (!err)
		err = module_show_usage(module);
	if (err)
		return err;
	snprintf(data, sizeof(data), "fd=%d", module->channel);
	if (mount(options->pool, options->dir, "famfs",
		  options->flags | (server->read_only ? MS_RDONLY : 0), data))
		return server_fail(-errno, "cannot mount on %s: %m", options->dir);
	module->in_use = true;
	err = module_start_workers(module);
	if (err)
		umount2(options->dir, MNT_DETACH);
	return err;
}

/* Requests wait in the kernel until the workers start, so what it holds can only shrink. */
static int take_over(struct module *module)
{
	struct famfs *fs = module->server->fs;
	const struct famfs_ioc_anchor anchor = {
		.anchor_fd = famfs_anchor(fs),
		.cookie = famfs_owner(fs),
	};
	struct famfs_ioc_held list = { 0 };
	int err;

	if (ioctl(module->channel, FAMFS_IOC_ANCHOR, &anchor))
		return server_fail(-errno, "cannot take the mount over: %m");
	while (!(err = module_list_held(module, &list)) && list.count)
		for (size_t i = 0; i < list.count; i++) {
			err = module_adopt(module, &list.held[i]);
			/* The dead server may have let go, and never replied. */
			if (err == -ESTALE || err == -EAGAIN || err == -EBUSY)
				server_log(module->server, LOG_NOTICE, "file %llu: %s",
					   list.held[i].id, server_why(err));
			else if (err)
				return err;
		}
	return err ?: module_show_usage(module) ?: famfs_adopted(fs) ?: module_start_workers(module);
}

static int start(struct server *server)
{
	struct module *module = server->state;
	int err;

	if (server->info.flags & FAMFS_INFO_OBSERVER)
		return server_fail(-EACCES, "the module needs a pool that this host can write; "
					    "mount with --fuse");
	err = famfs_watch_open(server->fs,
			       server->options.nocto ? FAMFS_WATCH_PIN : FAMFS_WATCH_PIN_OPEN,
			       &module->watch);
	if (err)
		return err;
	return server->restart ? take_over(module) : mount_anew(module);
}

static int serve(struct server *server)
{
	struct module *module = server->state;
	struct pollfd events[] = {
		{ .fd = module->workers_gone, .events = POLLIN },
		{ .fd = server->stop_fd, .events = POLLIN },
		{ .fd = module->has_moved, .events = POLLIN },
		{ .fd = famfs_watch_fd(module->watch), .events = POLLIN },
	};
	bool shown = true;

	/* After a failure the watch stays readable, so only the timeout brings another try. */
	while (poll(events, shown ? 4 : 3, SHOW_INTERVAL_MS) < 0 ||
	       !(events[0].revents | events[1].revents)) {
		shown = !module_show(module);
		module_close_fetched(module);
		module_visit_moved(module);
	}

	if (poll(events, 1, STOP_GRACE_MS) != 1) {
		server_log(server, LOG_NOTICE,
			   "the mount stays; `famfs logplay` starts a new server");
		return 0;
	}
	pthread_mutex_lock(&module->workers_lock);
	module->in_use = !module->shut;
	pthread_mutex_unlock(&module->workers_lock);
	return module->in_use ? server_fail(-EIO, "no worker is left") : 0;
}

static int show(struct server *server)
{
	return module_show(server->state);
}

static void finish(struct server *server)
{
	struct module *module = server->state;

	/* Closing the handle would free space that the kernel still maps. A death does not. */
	if (module->in_use)
		_exit(EXIT_FAILURE);
	close(module->channel);
	close(module->has_moved);
	if (module->workers_gone >= 0)
		close(module->workers_gone);
	module_tree_free(module);
	free(module->queues);
	free(module);
}

const struct frontend module_frontend = {
	.name = "the module",
	.record_size = sizeof(struct module_file),
	.prepare = prepare,
	.start = start,
	.serve = serve,
	.show = show,
	.finish = finish,
};
