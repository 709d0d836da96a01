// SPDX-License-Identifier: LGPL-2.1-or-later
/* The FUSE front end: mounting, and carrying other hosts' changes to the kernel. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define DRAIN_MS 500 /* this handle's own changes queue up without waking anyone */
#define IDLE_THREADS 16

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

static struct fuse_session *new_session(struct fuse_mount *mount)
{
	struct fuse_lowlevel_ops ops = { .init = init_negotiate };
	char *argv[] = { "famfs", "-o", NULL, NULL };
	struct fuse_args args = FUSE_ARGS_INIT(3, argv);
	struct fuse_session *session = NULL;

	fuse_name_operations(&ops);
	fuse_file_operations(&ops);
	if (!kernel_options(mount->server, &argv[2]))
		session = fuse_session_new(&args, &ops, sizeof(ops), mount);
	fuse_opt_free_args(&args);
	free(argv[2]);
	return session;
}

/* Asks no server. 0 if there is nothing there. */
static dev_t device_at(const char *path)
{
	struct statx st;

	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &st))
		return 0;
	return makedev(st.stx_dev_major, st.stx_dev_minor);
}

static int start(struct server *server)
{
	struct fuse_mount *mount = server->state;
	int err = famfs_watch_open(server->fs, 0, &mount->watch)
			  ?: moves_start(&mount->moves, server);

	if (err)
		return err;
	direct_start(&mount->direct, server);
	mount->done_fd = eventfd(0, EFD_CLOEXEC);
	if (mount->done_fd < 0)
		return server_fail(-errno, "cannot start the server: %m");
	fuse_set_log_func(log_libfuse);
	mount->session = new_session(mount);
	mount->mounted = mount->session && !fuse_session_mount(mount->session, server->options.dir);
	if (!mount->mounted)
		return server_fail(-EPERM, "cannot mount through FUSE: %s; try 'famfs doctor'",
				   libfuse_said[0] ? libfuse_said : "fusermount3 refused");
	mount->device = device_at(server->options.dir);
	err = init_answer(mount)
		      ?: notifier_connect(&mount->notifier, fuse_session_fd(mount->session));
	return err ? server_fail(err, "cannot start the server: %s", strerror(-err)) : 0;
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
	/* The kernel caches no misses, so a new name is news only to its directory. */
	if (event->kind == FAMFS_UNLINKED || event->own)
		err = notice_name(&changes->notices, event->dir, event->name);
	if (!err && event->kind != FAMFS_LINKED)
		err = note_file(changes, event)
			      ?: note_node(changes, event->id,
					   event->node ? &event->node->st : NULL);
	if (!err && event->kind != FAMFS_CHANGED && event->dir != changes->last_dir) {
		changes->last_dir = event->dir;
		err = note_node(changes, event->dir, event->dir_stat);
	}
	return err;
}

static int show(struct server *server)
{
	struct fuse_mount *mount = server->state;
	struct changes changes = { .mount = mount };
	int err, sent;

	pthread_mutex_lock(&mount->showing);
	moves_begin_showing(&mount->moves);
	err = famfs_watch_drain(mount->watch, note_change, &changes);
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
	pthread_mutex_unlock(&mount->showing);
	return err || !sent ? err : server_fail(sent, "the notifier has died; mount again");
}

static void interrupted(int signal)
{
	(void)signal;
}

/* libfuse's loop looks at its flag only when a signal breaks its wait. */
static void end_session(struct fuse_mount *mount)
{
	struct pollfd done = { .fd = mount->done_fd, .events = POLLIN };

	do {
		fuse_session_exit(mount->session);
		pthread_kill(mount->main_thread, SIGUSR1);
	} while (poll(&done, 1, 10) <= 0);
}

static void *follow(void *context)
{
	struct fuse_mount *mount = context;
	struct pollfd fds[] = {
		{ .fd = mount->done_fd, .events = POLLIN },
		{ .fd = mount->server->stop_fd, .events = POLLIN },
		{ .fd = mount->notifier.general.socket, .events = POLLRDHUP },
		{ .fd = famfs_watch_fd(mount->watch), .events = POLLIN },
	};

	while (poll(fds, 4, DRAIN_MS) < 0 || !(fds[0].revents | fds[1].revents | fds[2].revents)) {
		const int err = fds[3].fd < 0 ? 0 : show(mount->server) ?: famfs_sync(mount->server->fs);

		if (err)
			server_log(mount->server, LOG_ERR, "%s", server_why(err));
		direct_tend(&mount->direct);
		walkers_tend(&mount->walkers);
		/* Final: every request now fails by itself, and the kernel's caches time out. */
		if (err == -ENODEV || err == -EUCLEAN) {
			direct_fail(&mount->direct);
			fds[3].fd = -1;
		}
	}
	if (fds[2].revents)
		server_log(mount->server, LOG_ERR, "the notifier has died");
	if (!fds[0].revents)
		end_session(mount);
	return NULL;
}

/* libfuse has no limit on threads before 3.12. From then on, the old call has a limit of ten. */
static int loop(struct fuse_session *session)
{
#if FUSE_VERSION < FUSE_MAKE_VERSION(3, 12)
	struct fuse_loop_config config = { .clone_fd = 1, .max_idle_threads = IDLE_THREADS };

	return fuse_session_loop_mt(session, &config);
#else
	struct fuse_loop_config *config = fuse_loop_cfg_create();
	int err;

	if (!config)
		return -ENOMEM;
	fuse_loop_cfg_set_clone_fd(config, 1);
	fuse_loop_cfg_set_max_threads(config, FUSE_THREADS_MAX);
	fuse_loop_cfg_set_idle_threads(config, IDLE_THREADS);
	err = fuse_session_loop_mt(session, config);
	fuse_loop_cfg_destroy(config);
	return err;
#endif
}

static int serve(struct server *server)
{
	struct fuse_mount *mount = server->state;
	int err;

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = interrupted }, NULL);
	mount->main_thread = pthread_self();
	err = -pthread_create(&mount->follower, NULL, follow, mount);
	if (!err) {
		mount->following = true;
		err = loop(mount->session);
		eventfd_write(mount->done_fd, 1);
	}
	return err < 0 ? server_fail(err, "FUSE: %s", strerror(-err)) : 0;
}

/*
 * libfuse unmounts by path, where there may be another mount by now. It leaves the
 * path alone if its descriptor has no connection, and a new descriptor has none.
 */
static void unmount(struct fuse_mount *mount)
{
	if (device_at(mount->server->options.dir) != mount->device) {
		const int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

		if (fd < 0)
			return;
		dup2(fd, fuse_session_fd(mount->session));
		close(fd);
	}
	fuse_session_unmount(mount->session);
}

static void finish(struct server *server)
{
	struct fuse_mount *mount = server->state;

	/* First, so that a follower that waits for the notifier comes free. */
	shutdown(mount->notifier.general.socket, SHUT_RDWR);
	shutdown(mount->notifier.for_requests.socket, SHUT_RDWR);
	if (mount->following)
		pthread_join(mount->follower, NULL);
	if (mount->mounted)
		unmount(mount);
	if (mount->session)
		fuse_session_destroy(mount->session);
	notifier_stop(&mount->notifier);
	walkers_end(&mount->walkers);
	moves_end(&mount->moves);
	direct_fail(&mount->direct);
	for (struct fuse_file *record = NULL; (record = served_next(server, record));) {
		while (record->opened)
			opened_close(mount, record->opened);
		free(record->direct.extents);
	}
	if (mount->watch)
		famfs_watch_close(mount->watch);
	if (mount->done_fd >= 0)
		close(mount->done_fd);
	free(mount);
}

const struct frontend fuse_frontend = {
	.name = "FUSE",
	.record_size = sizeof(struct fuse_file),
	.prepare = prepare,
	.start = start,
	.serve = serve,
	.show = show,
	.finish = finish,
};
