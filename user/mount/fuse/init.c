// SPDX-License-Identifier: LGPL-2.1-or-later
/* Agreeing on features with the kernel. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <linux/fuse.h>
#include <string.h>
#include <unistd.h>

/* Of protocol 7.39, which is newer than our oldest headers: `flags2` follows `flags` in the
 * request, and `map_alignment` in the reply. */
#define SERVER_KILLS_SET_IDS (UINT32_C(1) << 28)
#define HAS_FLAGS2 (UINT32_C(1) << 30)
#define ALLOW_UNCACHED_MMAP (UINT32_C(1) << 4)
#define REQUEST_FLAGS 3
#define REQUEST_FLAGS2 4
#define REPLY_FLAGS 3
#define REPLY_FLAGS2 8

void init_negotiate(void *mount, struct fuse_conn_info *connection)
{
	/* ACLs would turn the kernel's checks on. */
	if (!((struct fuse_mount *)mount)->server->options.no_permissions)
		connection->want |= connection->capable & (FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK);
	/* The kernel then sends the truncation as setattr. */
	connection->want &= ~(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV);
	/* The parts of a large direct write would come side by side, and an append out of order. */
	connection->want &= ~FUSE_CAP_ASYNC_DIO;
	/* See pages.c. */
	connection->want &= ~FUSE_CAP_AUTO_INVAL_DATA;
	connection->want |=
		connection->capable & (FUSE_CAP_EXPLICIT_INVAL_DATA | FUSE_CAP_CACHE_SYMLINKS);
	/* Read-ahead that waits for a slow origin must not use up the places of other files. */
	connection->max_background = 1024;
	/* libfuse allows 256 pages, which is more where pages are large. */
	if (connection->max_write > REQUEST_DATA_MAX)
		connection->max_write = REQUEST_DATA_MAX;
}

struct init_reply {
	struct fuse_out_header header;
	uint32_t words[16];
};

/* Lets libfuse answer into a pipe. Returns the length of the reply. */
static ssize_t catch_reply(struct fuse_session *session, const struct fuse_buf *request,
			   struct init_reply *reply)
{
	const int fd = fuse_session_fd(session), kept = dup(fd);
	ssize_t length = -1;
	int ends[2];

	if (kept >= 0 && !pipe2(ends, O_CLOEXEC | O_NONBLOCK)) {
		dup3(ends[1], fd, O_CLOEXEC);
		fuse_session_process_buf(session, request);
		dup3(kept, fd, O_CLOEXEC);
		length = read(ends[0], reply, sizeof(*reply));
		close(ends[0]);
		close(ends[1]);
	}
	if (kept >= 0)
		close(kept);
	return length;
}

/*
 * libfuse before 3.16 can't ask for FUSE_DIRECT_IO_ALLOW_MMAP or FUSE_HANDLE_KILLPRIV_V2, so we
 * add them to the reply. A later server shows libfuse the same request again, and drops the reply.
 */
int init_answer(struct fuse_mount *mount)
{
	static uint64_t first[REQUEST_ROOM / sizeof(uint64_t)];
	const bool resumes = mount->server->origin == SERVER_RESUMES;
	struct ledger_head *head = mount->server->ledger.head;
	const struct fuse_in_header *header = (void *)head->init;
	const uint32_t *offer = (const uint32_t *)(header + 1);
	struct init_reply reply = { 0 };
	ssize_t length;

	if (!resumes && read(mount->server->channel, first, sizeof(first)) > 0)
		memcpy(head->init, first, sizeof(head->init));
	if (!header->len || header->len > sizeof(head->init))
		return -EIO;
	mount->maps_uncached =
		offer[REQUEST_FLAGS] & HAS_FLAGS2 && offer[REQUEST_FLAGS2] & ALLOW_UNCACHED_MMAP;
	length = catch_reply(mount->session,
			     &(struct fuse_buf){ .size = header->len, .mem = head->init }, &reply);
	/* Or the kernel would ask for the file's capabilities before each write. */
	reply.words[REPLY_FLAGS] |= offer[REQUEST_FLAGS] & SERVER_KILLS_SET_IDS;
	if (mount->maps_uncached) {
		reply.words[REPLY_FLAGS] |= HAS_FLAGS2;
		reply.words[REPLY_FLAGS2] |= ALLOW_UNCACHED_MMAP;
	}
	return length > 0 && (resumes || write(mount->server->channel, &reply, length) > 0) ? 0
											    : -EIO;
}
