// SPDX-License-Identifier: LGPL-2.1-or-later
/* The FUSE front end: mounting, and carrying other hosts' changes to the kernel. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <fuse.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "mount/fuse/fusermount.h"

#define DRAIN_MS 500 /* this handle's own changes queue up without waking anyone */

/* libfuse's logger takes no context. */
static __thread char libfuse_said[256];

static void log_libfuse(enum fuse_log_level level, const char *format, va_list args)
{
	vsnprintf(libfuse_said, sizeof(libfuse_said), format, args);
	libfuse_said[strcspn(libfuse_said, "\n")] = '\0';
	syslog(level, "%s", libfuse_said);
}

static int prepare(struct server *server)
{
	struct fuse_mount *mount = calloc(1, sizeof(*mount));
	const int err = mount ? notifier_start(&mount->notifier) : -ENOMEM;

	if (err) {
		free(mount);
		return server_fail(err, "cannot start the server: %s", strerror(-err));
	}
	mount->server = server;
	mount->done_fd = -1;
	pthread_mutex_init(&mount->showing, NULL);
	pthread_mutex_init(&mount->workers.lock, NULL);
	pthread_cond_init(&mount->workers.call, NULL);
	pthread_cond_init(&mount->workers.needs_overseer, NULL);
	walkers_init(&mount->walkers, server);
	server->state = mount;
	return 0;
}

static int kernel_options(const struct server *server, char **list)
{
	const struct mount_options *options = &server->options;
	const struct {
		bool wanted;
		const char *text;
	} choices[] = {
		{ true, "subtype=famfs" },
		{ true, server->read_only ? "ro" : "rw" },
		{ true, options->flags & MS_NOSUID ? "nosuid" : "suid" },
		{ true, options->flags & MS_NODEV ? "nodev" : "dev" },
		{ options->flags & MS_NOEXEC, "noexec" },
		{ options->flags & MS_SYNCHRONOUS, "sync" },
		{ true, "noatime" },
		{ !options->no_permissions, "default_permissions" },
		{ !options->owner_only && (options->allow_other || !geteuid()), "allow_other" },
	};
	char source[sizeof("fsname=") + sizeof(options->pool)];

	for (size_t i = 0; i < sizeof(choices) / sizeof(*choices); i++)
		if (choices[i].wanted && fuse_opt_add_opt(list, choices[i].text))
			return -1;
	snprintf(source, sizeof(source), "fsname=%s", options->pool);
	return fuse_opt_add_opt_escaped(list, source);
}

/* Asks no server. 0 if there is nothing there. */
static dev_t device_at(const char *path)
{
	struct statx st;

	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &st))
		return 0;
	return makedev(st.stx_dev_major, st.stx_dev_minor);
}

static int mount_anew(struct server *server)
{
	char *options = NULL;

	if (!kernel_options(server, &options))
		server->channel = fuse_open_channel(server->options.dir, options);
	free(options);
	if (server->channel < 0)
		return server_fail(-EPERM, "cannot mount through FUSE: %s; try 'famfs doctor'",
				   libfuse_said[0] ? libfuse_said : "fusermount3 refused");
	server->ledger.head->device = device_at(server->options.dir);
	return 0;
}

/* The session owns the channel from here on, and never unmounts. */
static int open_session(struct fuse_mount *mount)
{
	struct fuse_lowlevel_ops ops = { .init = init_negotiate };
	struct fuse_args args = FUSE_ARGS_INIT(1, (char *[]){ "famfs" });
	char channel[32];
	int err = -EIO;

	fuse_name_operations(&ops);
	fuse_file_operations(&ops);
	fuse_lock_operations(&ops);
	fuse_xattr_operations(&ops);
	mount->session = fuse_session_new(&args, &ops, sizeof(ops), mount);
	fuse_opt_free_args(&args);
	snprintf(channel, sizeof(channel), "/dev/fd/%d", mount->server->channel);
	if (mount->session && !fuse_session_mount(mount->session, channel))
		err = init_answer(mount)
			      ?: notifier_connect(&mount->notifier, mount->server->channel);
	return err ? server_fail(err, "cannot start the server: %s", strerror(-err)) : 0;
}

static int start(struct server *server)
{
	struct fuse_mount *mount = server->state;
	const bool resumes = server->origin == SERVER_RESUMES;
	int err = famfs_watch_open(server->fs, FAMFS_WATCH_DEVICES, &mount->watch)
			  ?: moves_start(&mount->moves, server);

	err = err ?: direct_start(&mount->direct, server) ?: members_catch_up(server);
	if (err)
		return err;
	mount->done_fd = eventfd(0, EFD_CLOEXEC);
	if (mount->done_fd < 0)
		return server_fail(-errno, "cannot start the server: %m");
	fuse_set_log_func(log_libfuse);
	err = resumes ? 0 : mount_anew(server);
	err = err ?: open_session(mount);
	return err || !resumes ? err : fuse_adopt(mount);
}

static int take_members(struct server *server)
{
	direct_take_members(&((struct fuse_mount *)server->state)->direct);
	return 0;
}

/* A file in use that another handle has changed. */
struct changed_file {
	struct changed_file *next;
	struct fuse_file *record;
	struct famfs_stat st;
};

struct changes {
	struct fuse_mount *mount;
	struct notices notices;
	struct changed_file *files;
	famfs_id last_dir, last_parent;
};

/* For later, as a callback must not call the library. */
static int note_file(struct changes *changes, const struct famfs_event *event)
{
	struct fuse_file *record = event->node && S_ISREG(event->node->st.mode)
					   ? served_find(changes->mount->server, event->id)
					   : NULL;
	struct changed_file *file = record ? malloc(sizeof(*file)) : NULL;

	if (!file) {
		served_put(changes->mount->server, record);
		return record ? -ENOMEM : 0;
	}
	*file = (struct changed_file){ changes->files, record, event->node->st };
	changes->files = file;
	pages_begin_drop(record, &file->st);
	return 0;
}

/*
 * The reply to a node's first lookup may be on its way, with the old attributes, and
 * the kernel would ignore a notice about a node that it does not know yet. A lookup
 * holds the parent's lock, so first send a notice that takes that lock and no more.
 */
static int note_node(struct changes *changes, famfs_id id, const struct famfs_stat *st)
{
	int err = 0;

	if (st && st->parent && st->parent != changes->last_parent) {
		changes->last_parent = st->parent;
		err = notice_name(&changes->notices, st->parent, ".");
	}
	return err ?: notice_node(&changes->notices, id);
}

static int note_change(void *context, const struct famfs_event *event)
{
	struct changes *changes = context;
	int err = 0;

	/* The kernel knows what was done through it. Cached files come and go by other ways. */
	if (event->kind == FAMFS_FILLED ||
	    (event->own && !(event->node && event->node->st.flags & FAMFS_STAT_CACHED)))
		return 0;
	if (event->own && event->kind == FAMFS_CHANGED)
		return note_file(changes, event);
	/* The kernel caches no misses, so a first name is news only to its directory. */
	if (event->kind == FAMFS_UNLINKED || event->own)
		err = notice_name(&changes->notices, event->dir, event->name);
	if (!err && (event->kind != FAMFS_LINKED ||
		     (event->node && !S_ISDIR(event->node->st.mode) && event->node->st.nlink > 1)))
		err = note_file(changes, event)
			      ?: note_node(changes, event->id,
					   event->node ? &event->node->st : NULL);
	if (!err && event->kind != FAMFS_CHANGED && event->dir != changes->last_dir) {
		changes->last_dir = event->dir;
		err = note_node(changes, event->dir, event->dir_stat);
	}
	return err;
}

/* Any file that is open may have changed. */
static int note_all_files(struct changes *changes)
{
	struct server *server = changes->mount->server;
	int err = 0;

	for (struct fuse_file *record = NULL; (record = served_next(server, record));) {
		struct famfs_node node = { 0 };

		if (!err && !famfs_stat(server->fs, record->served.id, &node.st))
			err = note_file(changes,
					&(struct famfs_event){ .id = node.st.id, .node = &node })
				      ?: notice_node(&changes->notices, node.st.id);
	}
	changes->mount->has_missed_changes = err;
	return err;
}

static int show(struct server *server)
{
	struct fuse_mount *mount = server->state;
	struct changes changes = { .mount = mount };
	int err, sent;

	pthread_mutex_lock(&mount->showing);
	mount->is_showing = true;
	moves_begin_showing(&mount->moves);
	err = famfs_watch_drain(mount->watch, note_change, &changes) ?: members_catch_up(server);
	if (!err)
		famfs_watch_done(mount->watch);
	if (!err && mount->has_missed_changes)
		err = note_all_files(&changes);
	for (const struct changed_file *file = changes.files; file; file = file->next)
		direct_changed(&mount->direct, file->record);
	moves_notice(&mount->moves, &changes.notices);
	sent = notifier_send(&mount->notifier, &changes.notices);
	for (struct changed_file *file; (file = changes.files); free(file)) {
		changes.files = file->next;
		pages_end_drop(file->record, &file->st);
		file->record->shown_version = file->st.version;
		served_put(server, file->record);
	}
	moves_end_showing(&mount->moves);
	mount->is_showing = false;
	pthread_mutex_unlock(&mount->showing);
	return err || !sent ? err : server_fail(sent, "the notifier has died");
}

static int serve(struct server *server)
{
	struct fuse_mount *mount = server->state;
	struct pollfd fds[] = {
		{ .fd = mount->done_fd, .events = POLLIN },
		{ .fd = server->stop_fd, .events = POLLIN },
		{ .fd = mount->notifier.general.socket, .events = POLLRDHUP },
		{ .fd = famfs_watch_fd(mount->watch), .events = POLLIN },
	};
	int err = workers_start(mount);

	if (err)
		return err;
	do {
		err = fds[3].fd < 0 ? 0 : show(server) ?: famfs_sync(server->fs);
		if (err)
			server_log(server, LOG_ERR, "%s", server_why(err));
		direct_tend(&mount->direct);
		walkers_tend(&mount->walkers);
		/* Final: every request now fails by itself, and the kernel's caches time out. */
		if (err == -ENODEV || err == -EUCLEAN) {
			direct_fail(&mount->direct);
			fds[3].fd = -1;
		}
	} while (poll(fds, 4, DRAIN_MS) < 0 || !(fds[0].revents | fds[1].revents | fds[2].revents));
	return fds[0].revents | fds[1].revents ? 0 : server_fail(-EIO, "the notifier has died");
}

/* By path, unless that has another mount by now, or ours has gone. */
static void unmount(const struct server *server)
{
	struct pollfd channel = { .fd = server->channel };

	if (device_at(server->options.dir) == server->ledger.head->device &&
	    !poll(&channel, 1, 0) && umount2(server->options.dir, MNT_DETACH | UMOUNT_NOFOLLOW) &&
	    errno == EPERM)
		fusermount_unmount(server->options.dir, true);
}

static void finish(struct server *server, int err)
{
	struct fuse_mount *mount = server->state;

	/* First, so that workers that wait for the notifier come free. */
	shutdown(mount->notifier.general.socket, SHUT_RDWR);
	shutdown(mount->notifier.for_requests.socket, SHUT_RDWR);
	workers_end(mount);
	/* A mount that has lost its pool stays, or programs would write to what lies under it. */
	if (server->channel >= 0 && !(err && server->origin == SERVER_RESUMES))
		unmount(server);
	if (mount->session)
		fuse_session_destroy(mount->session);
	else if (server->channel >= 0)
		close(server->channel);
	notifier_stop(&mount->notifier);
	walkers_end(&mount->walkers);
	moves_end(&mount->moves);
	endpoints_end(&mount->endpoints);
	if (mount->direct.shared)
		direct_fail(&mount->direct);
	for (struct fuse_file *record = NULL; (record = served_next(server, record));)
		while (record->opened)
			opened_close(mount, record->opened);
	closed_end(&mount->closed);
	if (mount->watch)
		famfs_watch_close(mount->watch);
	if (mount->done_fd >= 0)
		close(mount->done_fd);
	free(mount);
}

const struct frontend fuse_frontend = {
	.name = "FUSE",
	.record_size = sizeof(struct fuse_file),
	.keeps_records = true,
	.prepare = prepare,
	.start = start,
	.take_members = take_members,
	.serve = serve,
	.show = show,
	.finish = finish,
};
