// SPDX-License-Identifier: LGPL-2.1-or-later
/* The keeper: it starts a mount's servers, one after another. It never touches the pool. */
#include "mount/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mount/descriptors.h"
#include "mount/times.h"
#include "mount/watchdog.h"

/* It gives up after so many failures in a row, each of a server that did not last. */
#define FAILURES_MAX 10
#define LASTING (10 * NS)
#define FIRST_PAUSE_US 5000

struct keeper {
	struct server log; /* has only the options and the ledger */
	int ledger, pool, watchdog, channel, anchor, signals;
	char installed[PATH_MAX]; /* where this program was when it mounted */
	int proven;		  /* the last program that served */
	bool falls_back;	  /* to that one */
	bool is_stopping, is_over;
	uint32_t failures;
	/* The present server. */
	pid_t pid;
	int socket;
	bool has_served;
};

static void replace(int *fd, int by)
{
	if (*fd >= 0)
		close(*fd);
	*fd = by;
}

/* Could no other user have put a program there? */
static bool is_trusted(const char *program)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s", program);
	for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
		struct stat st;

		if (lstat(path, &st) || S_ISLNK(st.st_mode) ||
		    (st.st_uid && st.st_uid != geteuid()) ||
		    (st.st_mode & (S_IWOTH | (st.st_gid == getegid() ? 0 : S_IWGRP)) &&
		     !(S_ISDIR(st.st_mode) && st.st_mode & S_ISVTX)))
			return false;
	}
	return true;
}

static _Noreturn void become_server(struct keeper *keeper, int socket, enum server_origin origin)
{
	const bool falls_back = keeper->falls_back || !is_trusted(keeper->installed);
	const int fds[] = { socket,	      keeper->ledger,  keeper->pool,
			    keeper->watchdog, keeper->channel, falls_back ? keeper->proven : -1 };
	struct ledger_head *head = keeper->log.ledger.head;
	char *argv[] = { "famfs", "mount", SERVER_RESUME, keeper->log.options.dir, NULL };
	char proven[32];

	closelog();
	if (keep_only(fds, sizeof(fds) / sizeof(*fds)))
		_exit(EXIT_FAILURE);
	if (origin != SERVER_RESUMES) {
		ledger_close(&keeper->log.ledger);
		exit(server_run(origin));
	}
	snprintf(proven, sizeof(proven), "/proc/self/fd/%d", CHANNEL_FD + 1);
	if (falls_back)
		fcntl(CHANNEL_FD + 1, F_SETFD, FD_CLOEXEC);
	execv(falls_back ? proven : keeper->installed, argv);
	snprintf(head->last_words, sizeof(head->last_words), "cannot run %.64s: %m",
		 keeper->installed);
	_exit(EXIT_FAILURE);
}

static void hold_segments(const struct ledger_head *head)
{
	for (uint32_t i = 0; i < sizeof(head->segments) / sizeof(*head->segments); i++)
		if (head->segments[i] >= 0)
			shmat(head->segments[i], NULL, SHM_RDONLY);
}

static void hear(struct keeper *keeper)
{
	char program[32];
	int fd;

	switch (receive_descriptor(keeper->socket, &fd)) {
	case KEEP_POOL:
		replace(&keeper->pool, fd);
		break;
	case KEEP_ANCHOR:
		replace(&keeper->anchor, fd);
		break;
	case KEEP_CHANNEL:
		if (keeper->channel < 0) {
			hold_segments(keeper->log.ledger.head);
			if (!keeper->log.options.debug)
				dup2(STDOUT_FILENO, STDERR_FILENO);
		}
		replace(&keeper->channel, fd);
		snprintf(program, sizeof(program), "/proc/%d/exe", keeper->pid);
		fd = open(program, O_PATH | O_CLOEXEC);
		if (fd >= 0)
			replace(&keeper->proven, fd);
		keeper->has_served = true;
		break;
	case KEEP_NOTHING:
		keeper->is_over = true;
		replace(&keeper->channel, -1);
		replace(&keeper->anchor, -1);
		replace(&keeper->pool, -1);
		replace(&keeper->ledger, -1);
		/* fall through */
	default:
		replace(&keeper->socket, -1);
	}
}

/* Runs one server. Returns its status as from wait(). */
static int keep_one(struct keeper *keeper, enum server_origin origin)
{
	int ends[2], status = W_EXITCODE(EXIT_FAILURE, 0);

	keeper->has_served = false;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return status;
	keeper->pid = fork();
	if (!keeper->pid)
		become_server(keeper, ends[1], origin);
	close(ends[1]);
	replace(&keeper->socket, ends[0]);
	if (origin != SERVER_RESUMES)
		replace(&keeper->channel, -1);
	if (keeper->pid > 0 && keeper->is_stopping)
		kill(keeper->pid, SIGTERM);
	while (keeper->pid > 0) {
		struct pollfd fds[] = { { .fd = keeper->socket, .events = POLLIN },
					{ .fd = keeper->signals, .events = POLLIN } };
		struct signalfd_siginfo signal;

		/* All that the server said comes before its death. */
		if (poll(fds, 2, -1) > 0 && fds[0].revents) {
			hear(keeper);
		} else if (fds[1].revents && read(keeper->signals, &signal, sizeof(signal)) > 0) {
			if (signal.ssi_signo != SIGCHLD)
				keeper->is_stopping = !kill(keeper->pid, SIGTERM);
			else if (waitpid(keeper->pid, &status, WNOHANG) > 0)
				break;
		}
	}
	return status;
}

static void note_crash(struct keeper *keeper, int status)
{
	struct ledger_head *head = keeper->log.ledger.head;

	if (WIFSIGNALED(status))
		snprintf(head->last_crash, sizeof(head->last_crash), "signal %d (%s)",
			 WTERMSIG(status), strsignal(WTERMSIG(status)));
	else if (head->last_words[0])
		memcpy(head->last_crash, head->last_words, sizeof(head->last_crash) - 1);
	else
		snprintf(head->last_crash, sizeof(head->last_crash), "exit status %d",
			 WEXITSTATUS(status));
	head->last_words[0] = '\0';
	head->crashes++;
}

/* Says if there is to be another server. One that was killed as it served is not at fault. */
static bool goes_on(struct keeper *keeper, int status, int64_t lifetime)
{
	const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
	struct ledger_head *head = keeper->log.ledger.head;

	if (keeper->is_over || keeper->channel < 0)
		return false;
	if (status == W_EXITCODE(EXIT_REPLACE_ME, 0)) {
		keeper->failures = 0;
		keeper->falls_back = false;
		return true;
	}
	note_crash(keeper, status);
	if (keeper->has_served && (was_killed || lifetime >= LASTING))
		keeper->failures = 0;
	else
		keeper->failures++;
	if (keeper->failures == FAILURES_MAX) {
		server_log(&keeper->log, LOG_CRIT,
			   "giving up: %d servers in a row have failed, the last by: %s",
			   FAILURES_MAX, head->last_crash);
		return false;
	}
	keeper->falls_back = !keeper->has_served && (keeper->falls_back || !was_killed);
	server_log(&keeper->log, LOG_ERR, "the server has died: %s; starting %s", head->last_crash,
		   keeper->falls_back ? "the last program that served" : "another");
	if (keeper->failures > 1)
		usleep(FIRST_PAUSE_US << (keeper->failures - 2));
	return true;
}

/* Keeps nothing of the caller's that could block an unmount or hold a pipe open. */
static int detach(struct keeper *keeper, int report)
{
	const int fds[] = { report, keeper->watchdog };
	struct rlimit files;
	sigset_t heard;

	if (keep_only(fds, 2) || leave_caller())
		return -errno;
	keeper->channel = STDERR_FILENO + 1;
	keeper->watchdog = keeper->watchdog < 0 ? -1 : STDERR_FILENO + 2;
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	server_stop_signals(&heard);
	sigaddset(&heard, SIGCHLD);
	sigprocmask(SIG_BLOCK, &heard, NULL);
	keeper->signals = signalfd(-1, &heard, SFD_CLOEXEC);
	keeper->proven = open("/proc/self/exe", O_PATH | O_CLOEXEC);
	if (keeper->signals < 0 ||
	    readlink("/proc/self/exe", keeper->installed, sizeof(keeper->installed) - 1) < 0)
		return -errno;
	keeper->ledger = ledger_create();
	if (keeper->ledger < 0)
		return keeper->ledger;
	if (fcntl(keeper->ledger, F_SETLK,
		  &(struct flock){ .l_type = F_WRLCK, .l_start = LOCKED_BY_KEEPER, .l_len = 1 }))
		return -errno;
	return ledger_open(&keeper->log.ledger, keeper->ledger);
}

static int keep(const struct mount_options *options, enum server_origin origin, int watchdog,
		int report)
{
	struct keeper keeper = { .log.options = *options,
				 .pool = -1,
				 .watchdog = watchdog,
				 .channel = report,
				 .anchor = -1,
				 .socket = -1,
				 .pid = -1 };
	struct mount_outcome outcome = { .error = detach(&keeper, report) };
	struct ledger_head *head = keeper.log.ledger.head;

	if (outcome.error) {
		snprintf(outcome.why, sizeof(outcome.why), "cannot start the server: %s",
			 strerror(-outcome.error));
		return write(keeper.channel, &outcome, sizeof(outcome)) < 0;
	}
	head->keeper_pid = getpid();
	head->segments[0] = head->segments[1] = -1;
	head->options = *options;
	prctl(PR_SET_NAME, "famfs-keeper");
	for (;; origin = SERVER_RESUMES, head->restarts++) {
		const int64_t began = clock_ns(CLOCK_MONOTONIC);
		int status;

		server_open_log(options->debug);
		status = keep_one(&keeper, origin);
		if (!goes_on(&keeper, status, clock_ns(CLOCK_MONOTONIC) - began))
			break;
	}
	return !keeper.is_over;
}

static void spawn(const struct mount_options *options, enum server_origin origin, int watchdog,
		  struct mount_outcome *outcome)
{
	int report[2] = { -1, -1 };
	pid_t pid;

	_Static_assert(sizeof(*outcome) <= PIPE_BUF, "the report is one atomic write");
	*outcome = (struct mount_outcome){ .error = -EIO, .why = "the server died as it started" };
	fflush(NULL);
	pid = pipe2(report, O_CLOEXEC) ? -1 : fork();
	if (!pid)
		_exit(keep(options, origin, watchdog, report[1]));
	if (pid < 0)
		snprintf(outcome->why, sizeof(outcome->why), "cannot start the server: %m");
	replace(&report[1], -1);
	if (pid > 0 && TEMP_FAILURE_RETRY(read(report[0], outcome, sizeof(*outcome))) < 0)
		snprintf(outcome->why, sizeof(outcome->why), "cannot hear the server: %m");
	replace(&report[0], -1);
	if (outcome->error && pid > 0)
		waitpid(pid, NULL, 0);
}

void server_start(const struct mount_options *given, struct mount_outcome *outcome)
{
	struct mount_options options = *given;
	int watchdog = -1;

	*outcome = (struct mount_outcome){ 0 };
	if (options.watchdog[0])
		outcome->error = watchdog_join(&options, &watchdog);
	if (outcome->error)
		snprintf(outcome->why, sizeof(outcome->why), "%s", server_why(outcome->error));
	else
		spawn(&options, SERVER_MOUNTS, watchdog, outcome);
	replace(&watchdog, -1);
}

void server_attach(const char *dir, struct mount_outcome *outcome)
{
	struct mount_options options = { .way = MOUNT_MODULE };

	snprintf(options.dir, sizeof(options.dir), "%s", dir);
	spawn(&options, SERVER_ATTACHES, -1, outcome);
}
