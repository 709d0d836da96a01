// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST (STDERR_FILENO + 1)

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

int send_descriptor(int socket, uint8_t byte, int fd)
{
	union control control = { .room = { 0 } };
	const struct msghdr message = {
		.msg_iov = &(struct iovec){ &byte, 1 },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = fd < 0 ? 0 : sizeof(control),
	};

	control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
					   .cmsg_level = SOL_SOCKET,
					   .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int receive_descriptor(int socket, int *fd)
{
	union control control;
	uint8_t byte;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &byte, 1 },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	const ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

	*fd = -1;
	if (got <= 0)
		return got ? -errno : -EPIPE;
	if (CMSG_FIRSTHDR(&message))
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return byte;
}

int keep_only(const int *fds, uint32_t count)
{
	int aside[DESCRIPTORS_MAX];

	for (uint32_t i = 0; i < count; i++) {
		aside[i] = fds[i] < 0 ? -1 : fcntl(fds[i], F_DUPFD, FIRST + count);
		if (aside[i] < 0 && fds[i] >= 0)
			return -errno;
	}
	for (uint32_t i = 0; i < count; i++)
		if (aside[i] < 0 || dup2(aside[i], FIRST + (int)i) < 0)
			close(FIRST + (int)i);
	syscall(SYS_close_range, FIRST + count, ~0U, 0);
	return 0;
}

int leave_caller(void)
{
	const int null = open("/dev/null", O_RDWR);

	if (null < 0 || setsid() < 0 || chdir("/"))
		return -errno;
	dup2(null, STDIN_FILENO);
	dup2(null, STDOUT_FILENO);
	if (null > STDERR_FILENO)
		close(null);
	return 0;
}
