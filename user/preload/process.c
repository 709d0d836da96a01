// SPDX-License-Identifier: LGPL-2.1-or-later
/* The locks, memory and messages, made safe for any program, and across fork(). */
#include "preload/preload.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARENA_SIZE (256U << 10)

struct lock {
	pthread_mutex_t mutex;
	uint32_t rank; /* a bit */
	int saved_errno, saved_cancel_state;
};

struct lock asking_lock = { .mutex = PTHREAD_MUTEX_INITIALIZER, .rank = 1 };
struct lock leases_lock = { .mutex = PTHREAD_MUTEX_INITIALIZER, .rank = 2 };

static __thread __attribute__((tls_model("initial-exec"))) volatile uint32_t holding, held_for_fork;
static pid_t self; /* 0 until the library has started */
static bool verbose;
static char *arena; /* under the asking lock */
static size_t arena_left;

bool lock_take(struct lock *lock)
{
	/* The child of vfork() has its own descriptors, but its parent's memory. */
	if (holding >= lock->rank || getpid() != self)
		return false;
	holding |= lock->rank;
	pthread_mutex_lock(&lock->mutex);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &lock->saved_cancel_state);
	lock->saved_errno = errno;
	return true;
}

void lock_drop_failing(struct lock *lock, bool failed)
{
	const int cancel_state = lock->saved_cancel_state;

	if (!failed)
		errno = lock->saved_errno;
	pthread_mutex_unlock(&lock->mutex);
	holding &= ~lock->rank;
	pthread_setcancelstate(cancel_state, NULL);
}

/*
 * Any other lock of the program may be held around a call into this library. So fork() takes
 * only the leases' lock, whose holder waits for nothing, and takes it after all others.
 */
static void before_fork(void)
{
	held_for_fork = lock_take(&leases_lock);
}

static void after_fork_in_parent(void)
{
	if (held_for_fork)
		lock_drop(&leases_lock);
}

static void after_fork_in_child(void)
{
	self = getpid();
	if (held_for_fork)
		lock_drop(&leases_lock);
	if (holding)
		return;
	/* A thread that this process does not have may have been in the middle of a change. */
	if (pthread_mutex_trylock(&asking_lock.mutex)) {
		arena_left = 0;
		files_after_cut();
	}
	asking_lock.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	lock_take(&asking_lock);
	leases_after_fork();
	lock_drop(&asking_lock);
}

/* What pthread_atfork() calls. Of the handlers that prepare, the first to come runs last. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
		      void *object);

EXPORT int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
			     void *object)
{
	static _Atomic bool registered;

	if (!atomic_exchange(&registered, true))
		NEXT(__register_atfork)(before_fork, after_fork_in_parent, NULL, NULL);
	return NEXT(__register_atfork)(prepare, parent, child, object);
}

pid_t _Fork(void);

EXPORT pid_t _Fork(void)
{
	leases_before_clone(0);
	return NEXT(_Fork)();
}

EXPORT int clone(int (*run)(void *), void *stack, int flags, void *argument, ...)
{
	void *more[3];
	va_list args;

	va_start(args, argument);
	for (size_t i = 0; i < 3; i++)
		more[i] = va_arg(args, void *);
	va_end(args);
	leases_before_clone(flags);
	return NEXT(clone)(run, stack, flags, argument, more[0], more[1], more[2]);
}

__attribute__((constructor)) static void start(void)
{
	verbose = getenv("FAMFS_RUN_VERBOSE");
	/* After an allocator's handler, as it may start a thread. */
	__register_atfork(NULL, NULL, after_fork_in_child, NULL);
	self = getpid();
}

static void *fresh_pages(size_t size)
{
	void *pages = NEXT(mmap)(NULL, size, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	return pages == MAP_FAILED ? NULL : pages;
}

void *preload_alloc(size_t size)
{
	size = (size + 63) & ~(size_t)63;
	if (size > ARENA_SIZE / 4)
		return fresh_pages(size);
	if (size > arena_left) {
		arena = fresh_pages(ARENA_SIZE);
		arena_left = arena ? ARENA_SIZE : 0;
	}
	if (!arena)
		return NULL;
	arena_left -= size;
	return arena + arena_left;
}

int read_lines(int fd, struct lines *lines, bool (*take)(char *line, void *context), void *context)
{
	char *const text = lines->text;
	size_t kept = 0;
	ssize_t got;

	while ((got = NEXT(read)(fd, text + kept, sizeof(lines->text) - 1 - kept)) > 0) {
		char *line = text, *end;

		text[kept + got] = '\0';
		for (; (end = strchr(line, '\n')); line = end + 1) {
			*end = '\0';
			if (take(line, context))
				return 1;
		}
		kept = strlen(line) < sizeof(lines->text) - 1 ? strlen(line) : 0;
		memmove(text, line, kept);
	}
	return got;
}

void tell(struct file *file, int fd, enum message kind, const char *why)
{
	static const char *const texts[] = {
		[SAY_DIRECT] = "served straight from the pool",
		[SAY_IO] = "reads or writes go to the kernel",
		[SAY_GROWTH] = "a write goes to the kernel",
		[SAY_MAP] = "a mapping goes to the kernel",
		[SAY_MAPPED] = "mapped straight from the pool",
		[SAY_MOUNT] = "this and the mount's other files are not zero-copy",
	};
	char link[32], path[256] = "", line[512];
	const int saved = errno;
	int length;

	if ((!verbose && kind != SAY_MOUNT) || file->told & 1U << kind)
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
