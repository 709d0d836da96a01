// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/major.h>
#include <linux/watchdog.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include "mount/descriptors.h"
#include "mount/frontend.h"

#define RUN_DIR "/run/famfs"
#define FIRST_WATCHDOG makedev(MISC_MAJOR, 130) /* /dev/watchdog is watchdog0 too */
#define MOUNTS_MAX 256
#define REMIND_MS 250
#define JOIN_TRIES 10
/* In place of a round. */
#define GOODBYE 0
#define ARM (-1)
#define UNARMED (-2)

/* A mount's first message, and the answer. A feeder outlives upgrades, so this never changes. */
struct terms {
	uint32_t timeout; /* 0 asks for the device's own */
	uint32_t is_trusted;
	int32_t error;
	char why[256];
};

/* ---- The feeder ---- */

struct feeder {
	const char *path, *address;
	int device;
	uint32_t timeout;
	bool is_proof;
	int64_t round;
	uint32_t count;
	struct pollfd fds[1 + MOUNTS_MAX]; /* the listener first */
	int64_t answered[1 + MOUNTS_MAX];
};

static int open_device(struct feeder *feeder)
{
	struct watchdog_info info = { 0 };

	feeder->device = open(feeder->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
	if (feeder->device < 0 && errno == EBUSY)
		return server_fail(-EBUSY, "another program uses it, such as systemd or sbd");
	if (feeder->device < 0 || ioctl(feeder->device, WDIOC_GETSUPPORT, &info))
		return server_fail(-errno, "%m");
	/* Without MAGICCLOSE it would stop when the feeder is killed. */
	feeder->is_proof =
		(info.options & (WDIOF_ALARMONLY | WDIOF_MAGICCLOSE)) == WDIOF_MAGICCLOSE &&
		strcmp((char *)info.identity, "Software Watchdog") != 0;
	return 0;
}

static int agree(struct feeder *feeder, struct terms *terms)
{
	const int err = feeder->device < 0 ? open_device(feeder) : 0;
	int seconds = (int)terms->timeout;

	if (err)
		return err;
	if (!feeder->is_proof && !terms->is_trusted)
		return server_fail(
			-EPERM, "it might not reset a frozen machine, so it is no proof of death; "
				"use a hardware watchdog, or insist with -o watchdog_force");
	if (feeder->count == MOUNTS_MAX)
		return server_fail(-EUSERS, "it has its limit of %d mounts", MOUNTS_MAX);
	if (!feeder->count) {
		if (ioctl(feeder->device, seconds ? WDIOC_SETTIMEOUT : WDIOC_GETTIMEOUT, &seconds))
			return server_fail(-errno, "cannot set its timeout: %m");
		feeder->timeout = seconds;
	} else if (terms->timeout && terms->timeout != feeder->timeout) {
		return server_fail(-EBUSY, "another mount uses it with a timeout of %u s",
				   feeder->timeout);
	}
	terms->timeout = feeder->timeout;
	if (terms->timeout < WATCHDOG_TIMEOUT_MIN || terms->timeout > WATCHDOG_TIMEOUT_MAX)
		return server_fail(-ERANGE, "its timeout is %u s; set watchdog_timeout to %d to %d",
				   terms->timeout, WATCHDOG_TIMEOUT_MIN, WATCHDOG_TIMEOUT_MAX);
	return 0;
}

/* Before the last mount hears back. A driver with `nowayout` has to be fed for good. */
static void end_if_unused(struct feeder *feeder)
{
	if (feeder->count || (feeder->device >= 0 &&
			      ioctl(feeder->device, WDIOC_SETOPTIONS, &(int){ WDIOS_DISABLECARD })))
		return;
	if (feeder->device >= 0 && write(feeder->device, "V", 1) == 1)
		close(feeder->device);
	unlink(feeder->address);
	close(feeder->fds[0].fd);
	feeder->fds[0].fd = -1;
}

static void admit(struct feeder *feeder)
{
	const int socket = accept4(feeder->fds[0].fd, NULL, NULL, SOCK_CLOEXEC);
	struct terms terms = { .error = -EPROTO };

	/* The other mounts must not starve for one that is stopped just now. */
	if (poll(&(struct pollfd){ .fd = socket, .events = POLLIN }, 1, REMIND_MS) > 0 &&
	    recv(socket, &terms, sizeof(terms), 0) == sizeof(terms))
		terms.error = agree(feeder, &terms);
	else
		terms.error = -EAGAIN;
	if (terms.error) {
		snprintf(terms.why, sizeof(terms.why), "%s", server_why(terms.error));
		end_if_unused(feeder);
	} else {
		feeder->fds[++feeder->count] = (struct pollfd){ .fd = socket, .events = POLLIN };
		feeder->answered[feeder->count] = UNARMED;
	}
	send(socket, &terms, sizeof(terms), MSG_NOSIGNAL);
	if (terms.error)
		close(socket);
}

static void hear(struct feeder *feeder, uint32_t i)
{
	const int socket = feeder->fds[i].fd;
	int64_t round = GOODBYE;

	if (recv(socket, &round, sizeof(round), 0) != sizeof(round) &&
	    feeder->answered[i] != UNARMED) {
		/* Its promise stands, so it goes on counting, and never answers. */
		syslog(LOG_CRIT, "a mount has lost its keeper, so %s will reset this machine",
		       feeder->path);
		feeder->fds[i].fd = -1;
		feeder->answered[i] = 0;
	} else if (round != GOODBYE) {
		feeder->answered[i] = round;
		return;
	} else {
		feeder->fds[i] = feeder->fds[feeder->count];
		feeder->answered[i] = feeder->answered[feeder->count--];
		end_if_unused(feeder);
	}
	close(socket);
}

/* A round is sent again and again, as a server may die with it. */
static void feed_or_remind(struct feeder *feeder)
{
	bool all = true;

	for (uint32_t i = 1; i <= feeder->count; i++)
		all &= feeder->answered[i] == feeder->round || feeder->answered[i] == UNARMED;
	if (all) {
		ioctl(feeder->device, WDIOC_KEEPALIVE, NULL);
		feeder->round++;
	}
	for (uint32_t i = 1; i <= feeder->count; i++)
		if (feeder->answered[i] != feeder->round && feeder->answered[i] != UNARMED)
			send(feeder->fds[i].fd, &feeder->round, sizeof(feeder->round),
			     MSG_DONTWAIT | MSG_NOSIGNAL);
}

static _Noreturn void feed(const char *path, const char *address, int listener)
{
	static struct feeder feeder = { .device = -1, .round = 1 };
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	if (keep_only(&listener, 1) || leave_caller())
		_exit(EXIT_FAILURE);
	dup2(STDOUT_FILENO, STDERR_FILENO);
	prctl(PR_SET_NAME, "famfs-watchdog");
	server_open_log(false);
	mlockall(MCL_CURRENT | MCL_FUTURE);
	feeder.path = path;
	feeder.address = address;
	feeder.fds[0] = (struct pollfd){ .fd = STDERR_FILENO + 1, .events = POLLIN };
	for (admit(&feeder); feeder.fds[0].fd >= 0;) {
		feed_or_remind(&feeder);
		poll(feeder.fds, 1 + feeder.count, REMIND_MS);
		for (uint32_t i = feeder.count; i; i--)
			if (feeder.fds[i].revents)
				hear(&feeder, i);
		if (feeder.fds[0].revents && feeder.fds[0].fd >= 0)
			admit(&feeder);
	}
	_exit(EXIT_SUCCESS);
}

/* ---- A mount ---- */

/* By sysfs, as opening the wrong kind of device, or closing the right kind, has effects. */
static int name_socket(const char *path, struct sockaddr_un *address)
{
	char entry[64], real[PATH_MAX] = "/watchdog/watchdog0";
	struct stat st;

	if (stat(path, &st))
		return server_fail(-errno, "%m");
	snprintf(entry, sizeof(entry), "/sys/dev/char/%u:%u", major(st.st_rdev), minor(st.st_rdev));
	if (!S_ISCHR(st.st_mode) || (st.st_rdev != FIRST_WATCHDOG && !realpath(entry, real)) ||
	    !strstr(real, "/watchdog/watchdog"))
		return server_fail(-ENOTTY, "not a watchdog device");
	snprintf(address->sun_path, sizeof(address->sun_path), RUN_DIR "%.64s", strrchr(real, '/'));
	return 0;
}

/* With the directory locked. */
static int start_feeder(const char *path, const struct sockaddr_un *address, int mount)
{
	const int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	pid_t pid = -1;
	int err;

	if (listener >= 0 && !bind(listener, address, sizeof(*address)) &&
	    !chmod(address->sun_path, 0600) && !listen(listener, MOUNTS_MAX) &&
	    !connect(mount, address, sizeof(*address)))
		pid = fork();
	if (!pid)
		feed(path, address->sun_path, listener);
	err = pid < 0 ? server_fail(-errno, "cannot start its feeder: %m") : 0;
	if (listener >= 0)
		close(listener);
	return err;
}

/* -EAGAIN if the feeder was just ending. */
static int ask_feeder(const struct mount_options *options, const struct sockaddr_un *address,
		      int mount, struct terms *terms)
{
	const int dir = mkdir(RUN_DIR, 0755) && errno != EEXIST
				? -1
				: open(RUN_DIR "/lock", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	int err = mount < 0 || dir < 0 || flock(dir, LOCK_EX)
			  ? server_fail(-errno, "cannot use " RUN_DIR ": %m")
			  : 0;

	/* A new feeder would keep alive a machine whose frozen mounts have promised a reset. */
	if (!err && connect(mount, address, sizeof(*address)))
		err = errno == ENOENT ? start_feeder(options->watchdog, address, mount)
				      : server_fail(-EOWNERDEAD, "its feeder has died, so it is "
								 "about to reset this machine");
	if (dir >= 0)
		close(dir);
	if (err)
		return err;
	*terms = (struct terms){ options->watchdog_timeout, options->watchdog_force };
	if (send(mount, terms, sizeof(*terms), MSG_NOSIGNAL) < 0 ||
	    recv(mount, terms, sizeof(*terms), 0) != sizeof(*terms))
		return server_fail(-EAGAIN, "its feeder does not answer");
	return terms->error ? server_fail(terms->error, "%.255s", terms->why) : 0;
}

int watchdog_join(struct mount_options *options, int *result)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct terms terms = { 0 };
	int err = name_socket(options->watchdog, &address) ?: -EAGAIN;

	for (uint32_t tries = 0; err == -EAGAIN && tries < JOIN_TRIES; tries++) {
		const int mount = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

		err = ask_feeder(options, &address, mount, &terms);
		if (!err)
			*result = mount;
		else if (mount >= 0)
			close(mount);
	}
	options->watchdog_timeout = terms.timeout;
	return err ? server_fail(err, "watchdog %s: %s", options->watchdog, server_why(err)) : 0;
}

int64_t watchdog_arm(int socket)
{
	watchdog_answer(socket, ARM);
	TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = socket, .events = POLLIN }, 1, -1));
	return watchdog_round(socket);
}

int64_t watchdog_round(int socket)
{
	int64_t round = 0;
	ssize_t got;

	while ((got = recv(socket, &round, sizeof(round), MSG_DONTWAIT)) > 0)
		;
	return got && errno == EAGAIN ? round : -EPIPE;
}

void watchdog_answer(int socket, int64_t round)
{
	send(socket, &round, sizeof(round), MSG_NOSIGNAL);
}

void watchdog_leave(int socket)
{
	int64_t round;

	watchdog_answer(socket, GOODBYE);
	while (TEMP_FAILURE_RETRY(recv(socket, &round, sizeof(round), 0)) > 0)
		;
}
