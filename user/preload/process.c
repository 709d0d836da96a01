// SPDX-License-Identifier: LGPL-2.1-or-later
/* The lock, memory and messages, made safe for any program, and across fork(). */
#include "preload/preload.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARENA_SIZE (256U << 10)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread __attribute__((tls_model("initial-exec"))) volatile bool holding, held_for_fork;
static int saved_errno, saved_cancel_state;
static pid_t self; /* 0 until the library has started */
static bool verbose;

bool preload_lock(void)
{
	/* The child of vfork() has its own descriptors, but its parent's memory. */
	if (holding || getpid() != self)
		return false;
	holding = true;
	pthread_mutex_lock(&lock);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_cancel_state);
	saved_errno = errno;
	return true;
}

void preload_unlock(void)
{
	const int cancel_state = saved_cancel_state;

	errno = saved_errno;
	pthread_mutex_unlock(&lock);
	holding = false;
	pthread_setcancelstate(cancel_state, NULL);
}

static void before_fork(void)
{
	held_for_fork = preload_lock();
}

static void after_fork(void)
{
	self = getpid();
	if (held_for_fork)
		preload_unlock();
}

__attribute__((constructor)) static void start(void)
{
	verbose = getenv("FAMFS_RUN_VERBOSE");
	pthread_atfork(before_fork, after_fork, after_fork);
	self = getpid();
}

static void *fresh_pages(size_t size)
{
	void *pages =
		NEXT(mmap)(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return pages == MAP_FAILED ? NULL : pages;
}

void *preload_alloc(size_t size)
{
	static char *arena;
	static size_t left;

	size = (size + 63) & ~(size_t)63;
	if (size > ARENA_SIZE / 4)
		return fresh_pages(size);
	if (size > left) {
		arena = fresh_pages(ARENA_SIZE);
		left = arena ? ARENA_SIZE : 0;
	}
	if (!arena)
		return NULL;
	left -= size;
	return arena + left;
}

void tell(struct file *file, int fd, enum message kind, const char *why)
{
	static const char *const texts[] = {
		[SAY_DIRECT] = "served straight from the pool",
		[SAY_IO] = "reads or writes go to the kernel",
		[SAY_GROWTH] = "a write goes to the kernel",
		[SAY_MAP] = "a mapping goes to the kernel",
		[SAY_MAPPED] = "mapped straight from the pool",
	};
	char link[32], path[256] = "", line[512];
	const int saved = errno;
	int length;

	if (!verbose || file->told & 1U << kind)
		return;
	file->told |= 1U << kind;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	for (ssize_t i = readlink(link, path, sizeof(path) - 1); i-- > 0;)
		if (path[i] < ' ' || path[i] > '~')
			path[i] = '?';
	length = snprintf(line, sizeof(line), "famfs run: %s: %s%s%s\n", path, texts[kind],
			  why ? ": " : "", why ?: "");
	(void)!NEXT(write)(STDERR_FILENO, line, length);
	errno = saved;
}
