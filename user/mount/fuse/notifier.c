// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/fuse/notifier.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mount/descriptors.h"
#include "mount/keeper.h"
#include "mount/times.h"

#define PACKET_MAX 32768
#define STUCK_POLL_US 20
#define VISIT_TRIES 200
#define VISIT_PAUSE_US 100
#define VISIT_PATIENCE_NS 200000000

/* As ps has it, or 0 once the thread has ended. */
static char state_of(pid_t thread)
{
	char path[48], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", thread);
	file = fopen(path, "re");
	if (file) {
		(void)!fscanf(file, "%*s %*s %c", &state);
		fclose(file);
	}
	return state;
}

/* ---- In the server ---- */

/* The list holds the kernel's own messages, back to back. */
static int add(struct notices *notices, int32_t code, const void *body, size_t size,
	       const char *name)
{
	const size_t name_size = name ? strlen(name) + 1 : 0;
	const struct fuse_out_header header = { .len = sizeof(header) + size + name_size,
						.error = code };
	char *out;

	if (notices->length + header.len > notices->room) {
		const size_t room = 2 * notices->room + header.len;
		char *bytes = realloc(notices->bytes, room);

		if (!bytes)
			return -ENOMEM;
		notices->bytes = bytes;
		notices->room = room;
	}
	out = mempcpy(notices->bytes + notices->length, &header, sizeof(header));
	out = mempcpy(out, body, size);
	if (name)
		memcpy(out, name, name_size);
	notices->length += header.len;
	return 0;
}

int notice_node(struct notices *notices, uint64_t id)
{
	const struct fuse_notify_inval_inode_out body = { .ino = id };

	return add(notices, FUSE_NOTIFY_INVAL_INODE, &body, sizeof(body), NULL);
}

int notice_name(struct notices *notices, uint64_t dir, const char *name)
{
	const struct fuse_notify_inval_entry_out body = { .parent = dir, .namelen = strlen(name) };

	return add(notices, FUSE_NOTIFY_INVAL_ENTRY, &body, sizeof(body), name);
}

/* A notice about attributes alone, with the path behind it. */
int notice_path(struct notices *notices, uint64_t id, const char *path)
{
	const struct fuse_notify_inval_inode_out body = { .ino = id, .off = -1 };

	return strlen(path) < PATH_MAX
		       ? add(notices, FUSE_NOTIFY_INVAL_INODE, &body, sizeof(body), path)
		       : 0;
}

static size_t message_length(const char *message)
{
	struct fuse_out_header header;

	memcpy(&header, message, sizeof(header));
	return header.len;
}

/* Gives the notifier's answer. */
static int ask(struct notifier_line *line, const char *packet, size_t length)
{
	uint8_t answer;
	bool answered;

	pthread_mutex_lock(&line->lock);
	answered = send(line->socket, packet, length, 0) >= 0 &&
		   TEMP_FAILURE_RETRY(recv(line->socket, &answer, 1, 0)) == 1;
	pthread_mutex_unlock(&line->lock);
	return answered ? answer : -EIO;
}

static int send_all(struct notifier_line *line, struct notices *notices)
{
	int err = 0;

	for (size_t start = 0, end = 0; !err && start < notices->length; start = end) {
		while (end < notices->length &&
		       end + message_length(notices->bytes + end) - start <= PACKET_MAX)
			end += message_length(notices->bytes + end);
		err = ask(line, notices->bytes + start, end - start);
	}
	free(notices->bytes);
	*notices = (struct notices){ 0 };
	return err;
}

int notifier_send(struct notifier *notifier, struct notices *notices)
{
	return send_all(&notifier->general, notices);
}

void notifier_visit(struct notifier *notifier, struct notices *notices)
{
	send_all(&notifier->for_requests, notices);
}

bool notifier_has_thread(const struct notifier *notifier, pid_t thread)
{
	return !tgkill(notifier->pid, thread, 0);
}

bool notifier_awaits_lock(const struct notifier *notifier)
{
	return state_of(notifier->pid) == 'D';
}

struct page_notice {
	struct fuse_out_header header;
	struct fuse_notify_inval_inode_out body;
	uint64_t holds_page; /* not for the kernel */
};

int notifier_drop(struct notifier *notifier, uint64_t id, uint64_t offset, uint64_t length,
		  bool holds_page)
{
	const struct page_notice notice = {
		{ .len = offsetof(struct page_notice, holds_page),
		  .error = FUSE_NOTIFY_INVAL_INODE },
		{ .ino = id, .off = (int64_t)offset, .len = (int64_t)length },
		holds_page,
	};

	return ask(&notifier->for_requests, (const char *)&notice, sizeof(notice));
}

int notifier_connect(struct notifier *notifier, int connection)
{
	return send_descriptor(notifier->general.socket, 0, connection);
}

/* ---- In the notifier ---- */

static const int general_fd = STDERR_FILENO + 1, requests_fd = STDERR_FILENO + 2,
		 ledger_fd = STDERR_FILENO + 3;
static int fuse_fd;
static _Atomic uint32_t droppers;

/* A descriptor of its own, so that the requests of a server with no successor fail with it. */
static int join_connection(void)
{
	const int own = open("/dev/fuse", O_RDWR);
	int given;
	const bool joined = receive_descriptor(general_fd, &given) >= 0 &&
			    !ioctl(own, FUSE_DEV_IOC_CLONE, &(uint32_t){ given });

	close(given);
	return joined ? own : -1;
}

static void lock_ledger(enum ledger_lock which, short type)
{
	struct flock lock = { .l_type = type, .l_start = which, .l_len = 1 };

	TEMP_FAILURE_RETRY(fcntl(ledger_fd, F_SETLKW, &lock));
}

/* Most fail with ENOENT, as the kernel has not cached the thing. False once the mount is gone. */
static bool deliver_one(char *message)
{
	const size_t plain =
		sizeof(struct fuse_out_header) + sizeof(struct fuse_notify_inval_inode_out);
	struct fuse_out_header header;
	bool has_path;

	memcpy(&header, message, sizeof(header));
	has_path = header.error == FUSE_NOTIFY_INVAL_INODE && header.len > plain;
	header.len = has_path ? plain : header.len;
	memcpy(message, &header, sizeof(header));
	if (write(fuse_fd, message, header.len) < 0)
		return errno != ENODEV;
	/* The kernel can't move the entry while any rename is under way. */
	for (uint32_t tries = 0;
	     has_path && tries < VISIT_TRIES && access(message + plain, F_OK) && errno == ESTALE;
	     tries++)
		usleep(VISIT_PAUSE_US);
	return true;
}

struct packet {
	ssize_t length;
	char bytes[PACKET_MAX];
};

static bool receive(int socket, struct packet *packet)
{
	packet->length = TEMP_FAILURE_RETRY(recv(socket, packet->bytes, PACKET_MAX, 0));
	return packet->length > 0;
}

static void deliver(struct packet *packet)
{
	for (ssize_t at = 0, next; at < packet->length; at = next) {
		next = at + (ssize_t)message_length(packet->bytes + at);
		if (!deliver_one(packet->bytes + at))
			break;
	}
}

static void *visit(void *packet)
{
	deliver(packet);
	free(packet);
	droppers--;
	return NULL;
}

static void visit_for_request(const struct packet *packet)
{
	const struct timespec deadline = to_timespec(clock_ns(CLOCK_MONOTONIC) + VISIT_PATIENCE_NS);
	struct packet *copy = malloc(sizeof(*copy));
	pthread_t thread;

	droppers++;
	if (!copy || pthread_create(&thread, NULL, visit, memcpy(copy, packet, sizeof(*copy)))) {
		droppers--;
		free(copy);
	} else if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline)) {
		pthread_detach(thread);
	}
}

struct dropper {
	struct page_notice notice;
	_Atomic pid_t thread;
};

static void *drop(void *argument)
{
	struct dropper *dropper = argument;
	const struct page_notice notice = dropper->notice;

	dropper->thread = gettid();
	(void)!write(fuse_fd, &notice, notice.header.len);
	droppers--;
	return NULL;
}

/* A thread for each, so that it is this notice that is seen to wait in the kernel. */
static int drop_for_write(const struct packet *packet)
{
	struct dropper dropper = { .thread = 0 };
	pthread_t thread;
	char state;

	memcpy(&dropper.notice, packet->bytes, sizeof(dropper.notice));
	state = dropper.notice.holds_page ? 'R' : 0;
	droppers++;
	if (pthread_create(&thread, NULL, drop, &dropper)) {
		droppers--;
		return -1;
	}
	if (dropper.notice.holds_page)
		pthread_detach(thread);
	else
		pthread_join(thread, NULL);
	while (state && state != 'D') {
		usleep(STUCK_POLL_US);
		if (dropper.thread)
			state = state_of(dropper.thread);
	}
	return state == 'D';
}

static void serve_requests(void)
{
	static struct packet packet;

	while (receive(requests_fd, &packet)) {
		int answer = 0;

		if (message_length(packet.bytes) == offsetof(struct page_notice, holds_page))
			answer = drop_for_write(&packet);
		else
			visit_for_request(&packet);
		if (answer < 0)
			break;
		send(requests_fd, &(uint8_t){ answer }, 1, 0);
	}
	/* Which ends the server, if it is still there. */
	shutdown(requests_fd, SHUT_RDWR);
	shutdown(general_fd, SHUT_RDWR);
}

/* Once the server and its keeper have gone, it fails requests until the other threads are free. */
static void *help(void *unused)
{
	static uint64_t request[REQUEST_ROOM / sizeof(uint64_t)];

	(void)unused;
	serve_requests();
	lock_ledger(LOCKED_BY_KEEPER, F_RDLCK);
	while (read(fuse_fd, request, sizeof(request)) > 0 || errno == ENOENT || errno == EINTR) {
		const struct fuse_out_header reply = {
			.len = sizeof(reply),
			.error = -ENOTCONN,
			.unique = ((const struct fuse_in_header *)request)->unique,
		};

		/* ENOENT and EINVAL: it was of a kind that takes no reply. */
		if (write(fuse_fd, &reply, sizeof(reply)) < 0 && errno == ENODEV)
			break;
	}
	return NULL;
}

static _Noreturn void notify(int general, int requests)
{
	static struct packet packet;
	pthread_t thread;

	if (keep_only((int[]){ general, requests, LEDGER_FD }, 3))
		_exit(EXIT_FAILURE);
	dup2(STDOUT_FILENO, STDERR_FILENO);
	prctl(PR_SET_NAME, "fuse-notifier");
	fuse_fd = join_connection();
	if (fuse_fd < 0 || pthread_create(&thread, NULL, help, NULL))
		_exit(EXIT_FAILURE);
	pthread_detach(thread);
	lock_ledger(LOCKED_BY_NOTIFIER, F_WRLCK);
	while (receive(general_fd, &packet)) {
		deliver(&packet);
		send(general_fd, "", 1, 0);
	}
	while (droppers)
		usleep(1000);
	_exit(EXIT_SUCCESS);
}

int notifier_start(struct notifier *notifier)
{
	int general[2] = { -1, -1 }, requests[2] = { -1, -1 }, err;
	pid_t pid = -1;

	if (!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, general) &&
	    !socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, requests))
		pid = fork();
	if (!pid)
		notify(general[1], requests[1]);
	err = pid < 0 ? -errno : 0;
	*notifier = (struct notifier){ { PTHREAD_MUTEX_INITIALIZER, general[0] },
				       { PTHREAD_MUTEX_INITIALIZER, requests[0] },
				       pid };
	close(general[1]);
	close(requests[1]);
	if (err) {
		close(general[0]);
		close(requests[0]);
	}
	return err;
}

void notifier_stop(struct notifier *notifier)
{
	close(notifier->general.socket);
	close(notifier->for_requests.socket);
	waitpid(notifier->pid, NULL, 0);
}
