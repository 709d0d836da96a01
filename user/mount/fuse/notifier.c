// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/fuse/notifier.h"

#include <errno.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PACKET_MAX 32768
#define REQUEST_MAX                                                                                \
	(2 * NOTIFIER_WRITE_MAX) /* the kernel won't hand a request to a smaller buffer */
#define SOCKET_FD 3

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

static size_t message_length(const char *message)
{
	struct fuse_out_header header;

	memcpy(&header, message, sizeof(header));
	return header.len;
}

int notifier_send(struct notifier *notifier, struct notices *notices)
{
	int err = 0;

	pthread_mutex_lock(&notifier->lock);
	for (size_t start = 0, end = 0; !err && start < notices->length; start = end) {
		char done;

		while (end < notices->length &&
		       end + message_length(notices->bytes + end) - start <= PACKET_MAX)
			end += message_length(notices->bytes + end);
		if (send(notifier->socket, notices->bytes + start, end - start, 0) < 0 ||
		    TEMP_FAILURE_RETRY(recv(notifier->socket, &done, 1, 0)) != 1)
			err = -EIO;
	}
	pthread_mutex_unlock(&notifier->lock);
	free(notices->bytes);
	*notices = (struct notices){ 0 };
	return err;
}

union descriptor_control {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

int notifier_connect(struct notifier *notifier, int fuse_fd)
{
	union descriptor_control control = { .room = { 0 } };
	const struct msghdr message = {
		.msg_iov = &(struct iovec){ "", 1 },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};

	control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
					   .cmsg_level = SOL_SOCKET,
					   .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(&control.header), &fuse_fd, sizeof(int));
	return sendmsg(notifier->socket, &message, 0) < 0 ? -errno : 0;
}

static int receive_descriptor(void)
{
	union descriptor_control control;
	char byte;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &byte, 1 },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	int fd = -1;

	if (recvmsg(SOCKET_FD, &message, 0) > 0 && CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}

/* Once the server has gone. The process ends when the main thread is free again. */
static void *fail_requests(void *argument)
{
	static uint64_t request[REQUEST_MAX / sizeof(uint64_t)];
	struct pollfd server = { .fd = SOCKET_FD, .events = POLLRDHUP };
	const int fuse_fd = *(int *)argument;

	TEMP_FAILURE_RETRY(poll(&server, 1, -1));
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

static _Noreturn void notify(int socket)
{
	static char packet[PACKET_MAX];
	pthread_t thread;
	ssize_t length;
	int fuse_fd;

	dup2(socket, SOCKET_FD);
	syscall(SYS_close_range, SOCKET_FD + 1, ~0U, 0);
	dup2(STDOUT_FILENO, STDERR_FILENO);
	prctl(PR_SET_NAME, "fuse-notifier");
	fuse_fd = receive_descriptor();
	if (fuse_fd < 0 || pthread_create(&thread, NULL, fail_requests, &fuse_fd))
		_exit(EXIT_FAILURE);
	while ((length = TEMP_FAILURE_RETRY(recv(SOCKET_FD, packet, sizeof(packet), 0))) > 0) {
		/* Most fail with ENOENT, as the kernel has not cached the thing. */
		for (ssize_t at = 0; at < length; at += message_length(packet + at))
			if (write(fuse_fd, packet + at, message_length(packet + at)) < 0 &&
			    errno == ENODEV)
				break;
		send(SOCKET_FD, "", 1, 0);
	}
	_exit(EXIT_SUCCESS);
}

int notifier_start(struct notifier *notifier)
{
	int ends[2], err;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;
	*notifier = (struct notifier){ PTHREAD_MUTEX_INITIALIZER, ends[0], fork() };
	if (!notifier->pid)
		notify(ends[1]);
	err = notifier->pid < 0 ? -errno : 0;
	close(ends[1]);
	if (err)
		close(ends[0]);
	return err;
}

void notifier_stop(struct notifier *notifier)
{
	close(notifier->socket);
	waitpid(notifier->pid, NULL, 0);
}
