// SPDX-License-Identifier: LGPL-2.1-or-later
/* A server's life: choose a front end, open the pool, mount or take over, report, serve. */
#include "mount/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "mount/descriptors.h"

static __thread struct {
	int error;
	char text[1024];
} cause;

int server_fail(int error, const char *format, ...)
{
	char text[sizeof(cause.text)]; /* an argument may be the last cause */
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	memcpy(cause.text, text, sizeof(text));
	cause.error = error;
	return error;
}

const char *server_why(int error)
{
	const bool ours = cause.error == error;

	cause.error = 0;
	return ours ? cause.text : famfs_strerror(error);
}

void server_log(const struct server *server, int priority, const char *format, ...)
{
	char raw[2048], safe[4 * sizeof(raw)], *out = safe;
	const int start = snprintf(raw, sizeof(raw), "%.512s: ", server->options.dir);
	va_list args;

	va_start(args, format);
	vsnprintf(raw + start, sizeof(raw) - start, format, args);
	va_end(args);
	for (const unsigned char *in = (unsigned char *)raw; *in; in++) {
		if (*in >= ' ' && *in <= '~')
			*out++ = *in;
		else
			out += sprintf(out, "\\%03o", *in);
	}
	*out = '\0';
	syslog(priority, "%s", safe);
}

void server_stop_signals(sigset_t *signals)
{
	sigemptyset(signals);
	sigaddset(signals, SIGTERM);
	sigaddset(signals, SIGINT);
	sigaddset(signals, SIGHUP);
}

void server_open_log(bool debug)
{
	openlog("famfs", LOG_PID | (debug ? LOG_PERROR : 0), LOG_DAEMON);
	setlogmask(LOG_UPTO(debug ? LOG_DEBUG : LOG_INFO));
}

void server_die(struct server *server, int error)
{
	struct ledger_head *head = server->ledger.head;

	if (head)
		snprintf(head->last_words, sizeof(head->last_words), "%s", server_why(error));
	_exit(EXIT_FAILURE);
}

/* The keeper has detached it, and blocked the signals. */
static int set_up(struct server *server)
{
	const int err = ledger_open(&server->ledger, LEDGER_FD);
	sigset_t stop;

	prctl(PR_SET_NAME, "famfs");
	if (err == -EPROTO)
		return server_fail(err, "this release cannot take over from the last; mount again");
	if (err)
		return server_fail(err, "cannot start the server: %s", strerror(-err));
	server->options = server->ledger.head->options;
	/* Their numbers stay taken, and no program that libfuse runs gets them. */
	for (int fd = KEEPER_FD; fd <= CHANNEL_FD; fd++)
		if (fcntl(fd, F_SETFD, FD_CLOEXEC))
			dup3(STDIN_FILENO, fd, O_CLOEXEC);
	server_open_log(server->options.debug);
	server_stop_signals(&stop);
	server->stop_fd = signalfd(-1, &stop, SFD_CLOEXEC);
	return server->stop_fd < 0 ? server_fail(-errno, "cannot start the server: %m") : 0;
}

static int prepare(struct server *server, const struct frontend *frontend)
{
	const int err = frontend->prepare(server);

	server->frontend = err ? NULL : frontend;
	return err;
}

static int choose_frontend(struct server *server, struct mount_outcome *outcome)
{
	if (server->options.way != MOUNT_FUSE) {
		const int err = prepare(server, &module_frontend);

		if (!err || server->options.way == MOUNT_MODULE)
			return err;
		snprintf(outcome->no_module, sizeof(outcome->no_module), "%s", server_why(err));
	}
	outcome->fuse = true;
	return prepare(server, &fuse_frontend);
}

/* By its present name if it has one, so that nothing here holds the device once it has left. */
static int join_again(struct server *server, const struct famfs_options *options)
{
	char path[PATH_MAX];
	int err;

	if (path_of_descriptor(POOL_FD, path, sizeof(path)))
		dup3(STDIN_FILENO, POOL_FD, O_CLOEXEC);
	else
		snprintf(path, sizeof(path), "/proc/self/fd/%d", POOL_FD);
	err = famfs_join(path, options, &server->fs);
	/* A device that was named for the mount, and is gone by now, must fail only its own files.
	 */
	if ((err == -ENOENT || err == -EMEDIUMTYPE) && getenv("FAMFS_DEVICES")) {
		server_log(server, LOG_WARNING, "%s", server_why(err));
		unsetenv("FAMFS_DEVICES");
		err = famfs_join(path, options, &server->fs);
	}
	return err;
}

static int join_pool(struct server *server)
{
	const struct mount_options *options = &server->options;
	struct ledger_head *head = server->ledger.head;
	const bool resumes = server->origin == SERVER_RESUMES;
	const struct famfs_options open = {
		.host = options->host[0] ? options->host : NULL,
		.adopt = head->owner,
		.flags = (options->nocto ? FAMFS_NOCTO : 0) |
			 (resumes && !head->owner ? FAMFS_OBSERVE : 0) |
			 (options->access == MOUNT_RO && server->frontend == &fuse_frontend
				  ? FAMFS_KEEP_FORMAT
				  : 0),
	};
	int err;

	unsetenv("FAMFS_HOST"); /* options->host has the last word */
	err = resumes ? join_again(server, &open) : famfs_join(options->pool, &open, &server->fs);
	if (err)
		return err;
	head->owner = famfs_owner(server->fs);
	if (!head->owner && options->watchdog[0])
		return server_fail(-EACCES,
				   "a mount that does not join the pool needs no watchdog");
	return head->owner ? promise_start(server) : 0;
}

static int open_pool(struct server *server)
{
	const struct mount_options *options = &server->options;
	const char *uuid = server->ledger.head->uuid;
	int err = join_pool(server);

	/* A neighbour that is stopped in a commit is no reason to give a mount up. */
	while (!err && (err = famfs_load(server->fs)) == -ETIMEDOUT &&
	       server->origin == SERVER_RESUMES) {
		server_log(server, LOG_WARNING, "waiting: %s", server_why(err));
		err = 0;
	}
	err = err ?: famfs_info(server->fs, &server->info);
	if (err)
		return err;
	if (uuid[0] && strcmp(uuid, server->info.uuid))
		return server_fail(-ENODEV, "the pool was reformatted while in use; unmount it");
	if (server->info.flags & FAMFS_INFO_OBSERVER) {
		server->read_only = true;
		if (options->access == MOUNT_RW)
			return server_fail(-EACCES, "you may only read the pool; mount with -o ro");
	} else if (options->access == MOUNT_RW_IF_FORMATTED_HERE) {
		server->read_only = !(server->info.flags & FAMFS_INFO_FORMATTED_HERE);
	} else {
		server->read_only = options->access == MOUNT_RO;
	}
	return 0;
}

/* From here on, the mount outlives this process. */
static void tell_keeper(struct server *server)
{
	struct ledger_head *head = server->ledger.head;

	if (server->origin != SERVER_RESUMES) {
		head->options = server->options;
		head->options.way = server->frontend == &fuse_frontend ? MOUNT_FUSE : MOUNT_MODULE;
		head->options.access = server->read_only ? MOUNT_RO : MOUNT_RW;
		memcpy(head->uuid, server->info.uuid, sizeof(head->uuid));
	}
	send_descriptor(KEEPER_FD, KEEP_CHANNEL, server->channel);
}

static void report(struct server *server, struct mount_outcome *outcome, int err)
{
	if (err)
		snprintf(outcome->why, sizeof(outcome->why), "%s", server_why(err));
	else if (!server->options.debug)
		dup2(STDOUT_FILENO, STDERR_FILENO);
	outcome->error = err;
	outcome->read_only = server->read_only;
	outcome->lacks_devices = server->members.lacks_any;
	if (write(CHANNEL_FD, outcome, sizeof(*outcome)) < 0)
		server_log(server, LOG_NOTICE, "the command that started this server has gone");
	close(CHANNEL_FD);
}

static void finish(struct server *server, int err)
{
	int none;

	promise_end(server);
	/* It has the anchor, which would keep our seat. */
	if (!send_descriptor(KEEPER_FD, KEEP_NOTHING, -1))
		receive_descriptor(KEEPER_FD, &none);
	if (server->frontend)
		server->frontend->finish(server, err);
	drafts_closing(server, NULL);
	served_free_all(server);
	members_let_go(server);
	famfs_close(server->fs);
	ledger_close(&server->ledger);
}

int server_run(enum server_origin origin)
{
	struct server server = { .origin = origin,
				 .channel = origin == SERVER_RESUMES ? CHANNEL_FD : -1,
				 .members.lock = PTHREAD_MUTEX_INITIALIZER,
				 .served.lock = PTHREAD_MUTEX_INITIALIZER,
				 .drafts.lock = PTHREAD_MUTEX_INITIALIZER };
	struct mount_outcome outcome = { 0 };
	int err = set_up(&server) ?: choose_frontend(&server, &outcome) ?: open_pool(&server);

	err = err ?: server.frontend->start(&server);
	if (!err)
		tell_keeper(&server);
	if (origin != SERVER_RESUMES)
		report(&server, &outcome, err);
	else if (err == -ENODEV)
		server_log(&server, LOG_CRIT, "giving up: %s", server_why(err));
	else if (err)
		server_die(&server, err);
	if (!err) {
		server_log(&server, LOG_INFO, "serving %s %s through %s, as host %s",
			   server.options.pool, server.read_only ? "read-only" : "read-write",
			   server.frontend->name, server.info.host);
		err = server.frontend->serve(&server);
		if (err)
			server_die(&server, err);
		server_log(&server, LOG_INFO, "stopped");
	}
	finish(&server, err);
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}

int server_resume(void)
{
	return server_run(SERVER_RESUMES);
}
