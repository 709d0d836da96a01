// SPDX-License-Identifier: LGPL-2.1-or-later
/* The server's life: fork, choose a front end, open the pool, mount, report, serve. */
#include "mount/frontend.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define REPORT_FD 3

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

/* Keeps nothing of the caller's that could block an unmount or hold a pipe open. */
static int detach(struct server *server, int report)
{
	struct rlimit files;
	sigset_t stop;
	int null;

	if (dup2(report, REPORT_FD) < 0 || fcntl(REPORT_FD, F_SETFD, FD_CLOEXEC))
		return server_fail(-errno, "cannot start the server: %m");
	syscall(SYS_close_range, REPORT_FD + 1, ~0U, 0);
	null = open("/dev/null", O_RDWR);
	if (null < 0 || setsid() < 0 || chdir("/"))
		return server_fail(-errno, "cannot start the server: %m");
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	if (null > REPORT_FD)
		close(null);
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&stop);
	sigaddset(&stop, SIGTERM);
	sigaddset(&stop, SIGINT);
	sigaddset(&stop, SIGHUP);
	sigprocmask(SIG_BLOCK, &stop, NULL);
	server->stop_fd = signalfd(-1, &stop, SFD_CLOEXEC);
	if (server->stop_fd < 0)
		return server_fail(-errno, "cannot start the server: %m");

	openlog("famfs", LOG_PID | (server->options.debug ? LOG_PERROR : 0), LOG_DAEMON);
	setlogmask(LOG_UPTO(server->options.debug ? LOG_DEBUG : LOG_INFO));
	return 0;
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

static int open_pool(struct server *server)
{
	const struct mount_options *options = &server->options;
	const struct famfs_options open = {
		.host = options->host[0] ? options->host : NULL,
		.adopt = server->adopt,
		.flags = (options->nocto ? FAMFS_NOCTO : 0) |
			 (options->access == MOUNT_RO && server->frontend == &fuse_frontend
				  ? FAMFS_KEEP_FORMAT
				  : 0),
	};
	struct famfs *fs;
	int err;

	unsetenv("FAMFS_HOST"); /* options->host has the last word */
	err = famfs_open(options->pool, &open, &fs);
	if (err)
		return err;
	server->fs = fs;
	err = famfs_info(fs, &server->info);
	if (err)
		return err;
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

static void finish(struct server *server)
{
	if (server->frontend)
		server->frontend->finish(server);
	drafts_closing(&server->drafts, NULL);
	served_free_all(server);
	if (server->fs)
		famfs_close(server->fs);
}

static int run(struct server *server, int report)
{
	struct mount_outcome outcome = { 0 };
	int err = detach(server, report);

	if (!err)
		err = choose_frontend(server, &outcome);
	if (!err)
		err = open_pool(server);
	if (!err)
		err = server->frontend->start(server);
	if (err)
		snprintf(outcome.why, sizeof(outcome.why), "%s", server_why(err));
	else if (!server->options.debug)
		dup2(STDOUT_FILENO, STDERR_FILENO);
	outcome.error = err;
	outcome.read_only = server->read_only;
	if (write(REPORT_FD, &outcome, sizeof(outcome)) < 0)
		server_log(server, LOG_NOTICE, "the command that started this server has gone");
	close(REPORT_FD);

	if (!err) {
		server_log(server, LOG_INFO, "serving %s %s through %s, as host %s",
			   server->options.pool, server->read_only ? "read-only" : "read-write",
			   server->frontend->name, server->info.host);
		err = server->frontend->serve(server);
		server_log(server, err ? LOG_ERR : LOG_INFO, "stopped%s%s", err ? ": " : "",
			   err ? server_why(err) : "");
	}
	finish(server);
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void spawn(struct server *server, struct mount_outcome *outcome)
{
	int report[2];
	pid_t pid = -1;

	_Static_assert(sizeof(*outcome) <= PIPE_BUF, "the report is one atomic write");
	*outcome = (struct mount_outcome){ .error = -EIO, .why = "the server died as it started" };
	fflush(NULL);
	if (pipe2(report, O_CLOEXEC)) {
		snprintf(outcome->why, sizeof(outcome->why), "cannot start the server: %m");
		return;
	}
	pid = fork();
	if (!pid)
		exit(run(server, report[1]));
	if (pid < 0)
		snprintf(outcome->why, sizeof(outcome->why), "cannot start the server: %m");
	close(report[1]);
	if (TEMP_FAILURE_RETRY(read(report[0], outcome, sizeof(*outcome))) < 0)
		snprintf(outcome->why, sizeof(outcome->why), "cannot hear the server: %m");
	close(report[0]);
	if (outcome->error && pid > 0)
		waitpid(pid, NULL, 0);
}

void server_start(const struct mount_options *options, struct mount_outcome *outcome)
{
	struct server server = { .options = *options,
				 .served.lock = PTHREAD_MUTEX_INITIALIZER,
				 .drafts.lock = PTHREAD_MUTEX_INITIALIZER };

	spawn(&server, outcome);
}

void server_restart(const char *dir, struct mount_outcome *outcome)
{
	struct server server = {
		.options.way = MOUNT_MODULE,
		.restart = true,
		.served.lock = PTHREAD_MUTEX_INITIALIZER,
		.drafts.lock = PTHREAD_MUTEX_INITIALIZER,
	};

	snprintf(server.options.dir, sizeof(server.options.dir), "%s", dir);
	spawn(&server, outcome);
}
