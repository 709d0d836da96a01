// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Once a FUSE server has read a request, not even SIGKILL ends the caller's wait. A thread that is
 * caught so would keep this process from exiting, so each question is put by a child.
 */
#include "status/ask.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/pools.h"
#include "lib/report.h"

#define CALL_SECONDS 3
/* For a list, the server may have to visit every file. */
#define LIST_SECONDS 10

struct question {
	/* In the child. Gives memory, which the child never frees. */
	int (*put)(const struct question *question, void **bytes, size_t *size);
	const char *path;
	enum call_op op;
	size_t item_size;
	uint32_t seconds;
};

/* The bytes follow; after an error they are its cause. */
struct answer {
	int64_t error;
	uint64_t size;
};

static _Noreturn void answer_in_child(const struct question *question, int fd)
{
	struct answer answer = { 0 };
	void *bytes = NULL;
	size_t size = 0;
	FILE *out;

	/* If this process is left behind, it must not keep a reader of our output waiting. */
	if (dup2(fd, STDIN_FILENO) < 0)
		_exit(EXIT_FAILURE);
	syscall(SYS_close_range, STDOUT_FILENO, ~0U, 0);
	out = must(fdopen(STDIN_FILENO, "w"));
	answer.error = question->put(question, &bytes, &size);
	if (answer.error) {
		/* The advice that system_error() adds to this one is for the judge to give. */
		bytes = (void *)(answer.error == -ENOTCONN ? "it has died" : why(answer.error));
		size = strlen(bytes);
	}
	answer.size = size;
	fwrite(&answer, sizeof(answer), 1, out);
	if (size)
		fwrite(bytes, 1, size, out);
	_exit(fflush(out) ? EXIT_FAILURE : EXIT_SUCCESS);
}

static int read_until(int fd, void *buffer, size_t size, double deadline)
{
	for (size_t have = 0; have < size;) {
		const double left = deadline - seconds_now();
		struct pollfd in = { .fd = fd, .events = POLLIN };
		ssize_t got;

		if (!TEMP_FAILURE_RETRY(poll(&in, 1, left > 0 ? (int)(left * 1000) : 0)))
			return -ETIMEDOUT;
		got = read(fd, (char *)buffer + have, size - have);
		if (got <= 0)
			return because(-EIO, "the process that asked the mount has died");
		have += got;
	}
	return 0;
}

static int hear(int fd, uint32_t seconds, char **bytes, size_t *size)
{
	const double deadline = seconds_now() + seconds;
	struct answer answer;
	int err = read_until(fd, &answer, sizeof(answer), deadline);

	if (!err) {
		*size = answer.size;
		*bytes = must(calloc(1, answer.size + 1));
		err = read_until(fd, *bytes, answer.size, deadline);
	}
	if (err == -ETIMEDOUT)
		return because(err, "no answer in %u s", seconds);
	return err ?: answer.error ? because(answer.error, "%s", *bytes) : 0;
}

/* free() the bytes, whatever the result. */
static int ask(const struct question *question, char **bytes, size_t *size)
{
	int ends[2], err;
	pid_t child;

	*bytes = NULL;
	*size = 0;
	/* Read here, the table is at the same addresses in the child. */
	mounts_all();
	if (pipe2(ends, O_CLOEXEC))
		return system_error();
	child = fork();
	if (!child)
		answer_in_child(question, ends[1]);
	err = child < 0 ? system_error() : 0;
	close(ends[1]);
	if (child > 0) {
		err = hear(ends[0], question->seconds, bytes, size);
		kill(child, SIGKILL);
		waitpid(child, NULL, err == -ETIMEDOUT ? WNOHANG : 0);
	}
	close(ends[0]);
	return err;
}

static int ask_into(const struct question *question, void *result, size_t room)
{
	char *bytes;
	size_t size;
	const int err = ask(question, &bytes, &size);

	if (!err && bytes)
		memcpy(result, bytes, size < room ? size : room);
	free(bytes);
	return err;
}

static int put_path(const struct question *question, void **bytes, size_t *size)
{
	static struct named named;
	struct statx st;
	char *pool;
	const char *path;

	split_pool_path(question->path, &pool);
	path = pool ?: question->path;
	*bytes = &named;
	*size = sizeof(named);
	named.mount = pool ? NULL : mount_of_path(path);
	if (named.mount) {
		/* To open a file would be to pin it. */
		if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &st) ||
		    !S_ISDIR(st.stx_mode))
			path = named.mount->dir;
		snprintf(named.path, sizeof(named.path), "%s", path);
		return 0;
	}
	if (statx(AT_FDCWD, path, 0, STATX_TYPE, &st) || !realpath(path, named.path))
		return system_error();
	return S_ISDIR(st.stx_mode) ? because(-ENOTTY, "a directory, but not in a famfs mount") : 0;
}

static int put_call(const struct question *question, void **bytes, size_t *size)
{
	static struct call call;
	const int fd = open(question->path, O_RDONLY | O_CLOEXEC);
	int err;

	if (fd < 0)
		return system_error();
	if (question->item_size) {
		err = mount_list(fd, question->op, question->item_size, bytes, size);
		*size *= question->item_size;
	} else {
		err = mount_call(fd, question->op, &call);
		*bytes = &call;
		*size = sizeof(call);
	}
	/* This too can wait for the server, so it comes before the answer and not at the exit. */
	close(fd);
	return err;
}

int ask_what_is(const char *operand, struct named *named)
{
	const struct question question = { put_path, operand, .seconds = CALL_SECONDS };

	return ask_into(&question, named, sizeof(*named));
}

int ask_call(const char *dir, enum call_op op, struct call *call)
{
	const struct question question = { put_call, dir, op, .seconds = CALL_SECONDS };

	return ask_into(&question, call, sizeof(*call));
}

int ask_list(const char *dir, enum call_op op, size_t item_size, void **items, size_t *count)
{
	const struct question question = { put_call, dir, op, item_size, LIST_SECONDS };
	char *bytes;
	size_t size;
	const int err = ask(&question, &bytes, &size);

	if (err)
		free(bytes);
	*items = err ? NULL : bytes;
	*count = err ? 0 : size / item_size;
	return err;
}
