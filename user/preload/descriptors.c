// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The calls that change what a descriptor means. Each only makes the table forget
 * it, to be examined at its next use: so dup, fork, exec and passing need no more.
 * Forgetting comes last, as another thread may examine the descriptor meanwhile.
 */
#undef _FORTIFY_SOURCE
#include "preload/preload.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static int forgotten(int fd)
{
	if (fd >= 0)
		files_forget(fd, fd);
	return fd;
}

/* Before too: once it is closed, another thread's open can take the number at once. */
#define CLOSING(first, last, call)                                                                 \
	({                                                                                         \
		files_forget(first, last);                                                         \
		const __auto_type result = call;                                                   \
		files_forget(first, last);                                                         \
		result;                                                                            \
	})

EXPORT int close(int fd)
{
	return CLOSING(fd, fd, NEXT(close)(fd));
}

EXPORT int close_range(unsigned int first, unsigned int last, int flags)
{
	return CLOSING(first, last, NEXT(close_range)(first, last, flags));
}

EXPORT void closefrom(int first)
{
	CLOSING(first < 0 ? 0 : first, UINT32_MAX, (NEXT(closefrom)(first), 0));
}

EXPORT int dup2(int fd, int to)
{
	return CLOSING(to, to, NEXT(dup2)(fd, to));
}

EXPORT int dup3(int fd, int to, int flags)
{
	return CLOSING(to, to, NEXT(dup3)(fd, to, flags));
}

EXPORT int dup(int fd)
{
	return forgotten(NEXT(dup)(fd));
}

/* Not by fileno(), which sets errno for a stream in memory. */
EXPORT int fclose(FILE *stream)
{
	const int fd = stream->_fileno;

	return CLOSING(fd, fd, NEXT(fclose)(stream));
}

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
	const int fd = stream->_fileno;

	return CLOSING(fd, fd, NEXT(freopen)(path, mode, stream));
}

/* Its duplicates change with it, in other processes too. */
static void announce_flags(int fd)
{
	struct file *file = file_of(fd);

	if (!file)
		return;
	if (lock_take(&asking_lock)) {
		file_ask(file, fd, 0, 0, DIRECT_NEW_FLAGS);
		lock_drop(&asking_lock);
	}
	files_forget(0, UINT32_MAX);
}

/* It may set O_APPEND. */
EXPORT FILE *fdopen(int fd, const char *mode)
{
	FILE *stream = NEXT(fdopen)(fd, mode);

	if (stream && mode[0] == 'a')
		announce_flags(fd);
	return stream;
}

/* Each descriptor has a copy of the limit on a file's size. */
static int forget_limit(int result, int resource)
{
	if (resource == RLIMIT_FSIZE)
		files_forget(0, UINT32_MAX);
	return result;
}

EXPORT int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
	return forget_limit(NEXT(setrlimit)(resource, limit), resource);
}

EXPORT int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit)
{
	return forget_limit(NEXT(setrlimit64)(resource, limit), resource);
}

EXPORT int prlimit(pid_t pid, __rlimit_resource_t resource, const struct rlimit *limit,
		   struct rlimit *old)
{
	return forget_limit(NEXT(prlimit)(pid, resource, limit, old), resource);
}

EXPORT int prlimit64(pid_t pid, __rlimit_resource_t resource, const struct rlimit64 *limit,
		     struct rlimit64 *old)
{
	return forget_limit(NEXT(prlimit64)(pid, resource, limit, old), resource);
}

/* It replaces the standard descriptors. */
EXPORT int daemon(int no_chdir, int no_close)
{
	return CLOSING(0, 2, NEXT(daemon)(no_chdir, no_close));
}

EXPORT int fcntl(int fd, int command, ...)
{
	va_list args;
	void *argument;
	int result;

	va_start(args, command);
	argument = va_arg(args, void *);
	va_end(args);
	result = NEXT(fcntl)(fd, command, argument);
	if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
		forgotten(result);
	else if (command == F_SETFL && !result)
		announce_flags(fd);
	return result;
}

/* Event loops such as libuv close this way. */
EXPORT long syscall(long number, ...)
{
	va_list args;
	long a[6];

	va_start(args, number);
	for (size_t i = 0; i < 6; i++)
		a[i] = va_arg(args, long);
	va_end(args);
	if (number == SYS_close || number == SYS_close_range)
		return CLOSING(a[0], a[number != SYS_close],
			       NEXT(syscall)(number, a[0], a[1], a[2]));
	if (number == SYS_clone || (number == SYS_clone3 && a[0] && a[1]))
		leases_before_clone(number == SYS_clone ? (uint64_t)a[0] : *(const uint64_t *)a[0]);
#ifdef SYS_fork
	if (number == SYS_fork)
		leases_before_clone(0);
#endif
	if (number == SYS_io_uring_setup)
		files_distrust();
	if (number == SYS_dup3)
		return CLOSING(a[1], a[1], NEXT(syscall)(number, a[0], a[1], a[2]));
	return NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

/* Opening forgets too, for the sake of closes that pass unseen inside the C library. */
#define MODE_AFTER(flags)                                                                          \
	({                                                                                         \
		mode_t mode = 0;                                                                   \
		va_list args;                                                                      \
		va_start(args, flags);                                                             \
		if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE)                           \
			mode = va_arg(args, mode_t);                                               \
		va_end(args);                                                                      \
		mode;                                                                              \
	})

EXPORT int open(const char *path, int flags, ...)
{
	return forgotten(NEXT(open)(path, flags, MODE_AFTER(flags)));
}

EXPORT int openat(int dir, const char *path, int flags, ...)
{
	return forgotten(NEXT(openat)(dir, path, flags, MODE_AFTER(flags)));
}

ALIAS(freopen64, freopen);
ALIAS(fcntl64, fcntl);
ALIAS(open64, open);
ALIAS(openat64, openat);
