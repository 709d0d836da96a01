// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The kernel knows a shared futex by its page. A thread that fell asleep on a mutex in a direct
 * mapping would never hear a wake-up that comes through the kernel's. So once the mapping has
 * stepped aside, such threads are woken by way of the pool, and go to sleep in the right place.
 */
#include "preload/preload.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

#define FORMER_MAX 65536 /* the kernel's default limit on mappings */
#define SYS_FUTEX_WAIT 455

/* All under the leases' lock. */
static struct former {
	const char *start, *end;
	const char *in_pool;
} * former;
static size_t former_count;

void sleepers_note(const char *start, const char *end, const char *in_pool)
{
	former = former ?: preload_alloc(FORMER_MAX * sizeof(*former));
	if (former && former_count < FORMER_MAX)
		former[former_count++] = (struct former){ start, end, in_pool };
}

void sleepers_forget(void)
{
	former_count = 0;
}

/* The file has the number of the system call that the thread is in, and its arguments. */
static void wake_thread(int tasks, const char *name)
{
	char path[NAME_MAX + sizeof("/syscall")], text[64] = "", *rest;
	const char *address;
	int64_t number;
	int fd;

	snprintf(path, sizeof(path), "%s/syscall", name);
	fd = NEXT(openat)(tasks, path, O_RDONLY | O_CLOEXEC);
	(void)!NEXT(read)(fd, text, sizeof(text) - 1);
	NEXT(close)(fd);
	number = strtoll(text, &rest, 10);
	if (number != SYS_futex && number != SYS_FUTEX_WAIT && number != SYS_restart_syscall)
		return;
	address = (const char *)(uintptr_t)strtoull(rest, NULL, 16);
	for (const struct former *at = former; at < former + former_count; at++)
		if (at->start <= address && address < at->end)
			NEXT(syscall)
	(SYS_futex, at->in_pool + (address - at->start), FUTEX_WAKE, INT_MAX);
}

bool sleepers_wake(void)
{
	static _Alignas(struct dirent64) char entries[4096];
	const int tasks =
		former_count ? NEXT(open)("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC)
			     : -1;
	ssize_t length;

	if (tasks < 0)
		return former_count;
	while ((length = getdents64(tasks, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < length;) {
			const struct dirent64 *entry = (const void *)(entries + at);

			if (entry->d_name[0] != '.')
				wake_thread(tasks, entry->d_name);
			at += entry->d_reclen;
		}
	}
	NEXT(close)(tasks);
	return true;
}
