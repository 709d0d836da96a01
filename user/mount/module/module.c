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

/* How long the module goes on using the pool with no word from a server. */
#define LEASE_SECONDS 5

/* What the module keeps for a server that has no ledger. */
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
 * An earlier release's module refuses the flags before it looks at the descriptor. That must be
 * known before the pool is opened, as opening converts it.
 */
static bool is_current(int channel)
{
	const struct famfs_ioc_create probe = { .abi = FAMFS_ABI_VERSION,
						.flags = FAMFS_MOUNT_ASKS | FAMFS_MOUNT_RANGES,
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
	else if (!is_current(channel))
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
	server->ledger.head->owner = args.cookie;
	server->ledger.head->has_lagged = true;
	return 0;
}

static int prepare(struct server *server)
{
	int err = server->origin == SERVER_MOUNTS ? check_pool(server->options.pool) : 0;
	const int channel = err ?: server->channel >= 0 ? server->channel : open_channel();
	struct module *module;

	if (channel < 0)
		return channel;
	module = malloc(sizeof(*module));
	err = !module ? -ENOMEM : server->origin == SERVER_ATTACHES ? attach(server, channel) : 0;
	if (err) {
		free(module);
		close(channel);
		return err;
	}
	*module = (struct module){
		.server = server,
		.channel = channel,
		.has_mount = server->origin != SERVER_MOUNTS,
		.in_use = server->origin != SERVER_MOUNTS,
		.behind = true,
		.workers_gone = -1,
		.has_moved = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.show_lock = PTHREAD_MUTEX_INITIALIZER,
		.fetched_lock = PTHREAD_MUTEX_INITIALIZER,
		.fetched = TAILQ_HEAD_INITIALIZER(module->fetched),
		.workers_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	server->state = module;
	server->channel = channel;
	return 0;
}

static void write_note(const struct server *server, __u8 *bytes)
{
	struct note note = { .read_only = server->read_only, .asks = !server->options.nocto };

	memcpy(note.host, server->options.host, sizeof(note.host));
	memcpy(note.pool, server->members.pool, sizeof(note.pool));
	memcpy(bytes, &note, sizeof(note));
}

static void renew(struct server *server)
{
	ioctl(server->channel, FAMFS_IOC_LEASE, LEASE_SECONDS * 1000UL);
}

static uint32_t option_flags(const struct server *server)
{
	return FAMFS_MOUNT_RANGES | (server->options.nocto ? 0 : FAMFS_MOUNT_ASKS);
}

/* Has the pool only ever had one device, of one size? Any module serves that. */
static bool is_plain(const struct server *server)
{
	return !famfs_devices_stamp(server->fs);
}

static int create(struct module *module)
{
	const struct server *server = module->server;
	const int hub = server->members.at[server->members.hub].anchor;
	struct famfs_ioc_create args = {
		.abi = FAMFS_ABI_VERSION,
		.flags = (server->info.flags & FAMFS_INFO_COHERENT ? FAMFS_MOUNT_COHERENT : 0) |
			 option_flags(server),
		.pool_fd = hub,
		.anchor_fd = hub,
		.data_start = server->info.data_start,
		/* If there is more to say, the hub only stands in for device 0 until that is said.
		 */
		.pool_size = is_plain(server) ? server->info.pool_size : server->info.data_start,
		.cookie = famfs_owner(server->fs),
	};

	write_note(server, args.note);
	if (ioctl(module->channel, FAMFS_IOC_CREATE, &args))
		return server_fail(-errno,
				   "the module cannot use the pool: %m; run `famfs doctor`");
	module->has_mount = module->has_note = true;
	return 0;
}

/* Last, as a module that does not ask needs a current tree, and all of it pinned. */
static int change_options(struct module *module)
{
	struct famfs_ioc_options args = { .flags = option_flags(module->server) };

	write_note(module->server, args.note);
	if (ioctl(module->channel, FAMFS_IOC_OPTIONS, &args))
		return server_fail(-errno, "cannot take the mount over: %m");
	module->has_note = true;
	return 0;
}

static int send_device(struct server *server, uint32_t number)
{
	const struct mount_member *member = &server->members.at[number];
	struct famfs_ioc_device args = { .number = number,
					 .fd = member->token && member->anchor >= 0 ? member->anchor
										    : -1,
					 .size = member->size,
					 .token = member->token };

	_Static_assert(FAMFS_DEVICE_NUMBERS == FAMFS_KERNEL_DEVICES &&
			       FAMFS_DEVICE_SHIFT == FAMFS_KERNEL_DEVICE_SHIFT,
		       "extents are sent as they are");
	if (!ioctl(server->channel, FAMFS_IOC_DEVICE, &args))
		return 0;
	if (errno == ENOTTY)
		return server_fail(
			-EPROTO,
			"the loaded famfs module is of an earlier release, whose pools have one "
			"device and can't grow; install the matching one and run `rmmod famfs`");
	if (args.fd >= 0 && errno != ENOMEM) {
		server_log(server, LOG_ERR,
			   "the module cannot use %s: %m; the files that lie there fail",
			   member->path);
		args.fd = -1;
		if (!ioctl(server->channel, FAMFS_IOC_DEVICE, &args))
			return 0;
	}
	return server_fail(-errno, "the module refused device #%u: %m", number);
}

static int take_members(struct server *server)
{
	const struct famfs_ioc_anchor anchor = {
		.anchor_fd = server->members.at[server->members.hub].anchor,
		.cookie = famfs_owner(server->fs),
	};
	struct module *module = server->state;
	int err = 0;

	if (!module->has_mount)
		return 0;
	for (uint32_t number = 0; number < FAMFS_DEVICE_NUMBERS && !err && !is_plain(server);
	     number++)
		err = send_device(server, number);
	if (!err && ioctl(module->channel, FAMFS_IOC_ANCHOR, &anchor))
		err = server_fail(-errno, "the module cannot use the pool: %m");
	return err || !module->has_note ? err : change_options(module);
}

static int mount_anew(struct module *module)
{
	struct server *server = module->server;
	const struct mount_options *options = &server->options;
	char data[32];
	int err = create(module) ?: take_members(server) ?: module_show_usage(module);

	if (err)
		return err;
	renew(module->server);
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

static struct famfs_file *creator_of(struct server *server, famfs_id id)
{
	struct module_file *record = served_find(server, id);
	struct famfs_file *file = record ? record->writer : NULL;

	/* The reference is the draft's. */
	if (file)
		record->is_draft = true;
	else
		served_put(server, record);
	return file;
}

/* Requests wait in the kernel until the workers start, so what it holds can only shrink. */
static int take_over(struct module *module)
{
	struct famfs *fs = module->server->fs;
	struct famfs_ioc_held list = { 0 };
	int err = module_adopt_requests(module);

	while (!err && !(err = module_list_held(module, &list)) && list.count)
		for (size_t i = 0; i < list.count; i++) {
			err = module_adopt(module, &list.held[i]);
			/* The dead server may have let go, and never replied. */
			if (err == -ESTALE || err == -EAGAIN || err == -EBUSY)
				server_log(module->server, LOG_DEBUG, "file %llu: %s",
					   list.held[i].id, server_why(err));
			else if (err)
				return err;
			err = 0;
		}
	err = err ?: drafts_adopt(module->server, creator_of) ?: module_show_usage(module);
	return err ?: change_options(module) ?: famfs_adopted(fs) ?: module_start_workers(module);
}

static int start(struct server *server)
{
	struct module *module = server->state;
	uint32_t pins;
	int err;

	if (server->info.flags & FAMFS_INFO_OBSERVER)
		return server_fail(-EACCES, "the module needs a pool that this host can write; "
					    "mount with --fuse");
	server->ledger.head->has_lagged |= server->options.nocto;
	pins = server->ledger.head->has_lagged ? FAMFS_WATCH_PIN : FAMFS_WATCH_PIN_OPEN;
	err = famfs_watch_open(server->fs, pins | FAMFS_WATCH_WRITERS, &module->watch)
		      ?: members_catch_up(server);
	if (err)
		return err;
	return server->origin == SERVER_MOUNTS ? mount_anew(module) : take_over(module);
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

static void finish(struct server *server, int err)
{
	struct module *module = server->state;

	if (module->in_use && err == -ENODEV)
		module_fail(module);
	/* Closing the handle would free space that the kernel still maps. A death does not. */
	if (module->in_use)
		_exit(err ? EXIT_FAILURE : EXIT_SUCCESS);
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
	.lease = LEASE_SECONDS,
	.prepare = prepare,
	.start = start,
	.take_members = take_members,
	.renew = renew,
	.serve = serve,
	.show = show,
	.finish = finish,
};
