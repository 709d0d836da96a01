/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Between the library's times, in ns since 1970, and the kernel's. */
#ifndef MOUNT_TIMES_H
#define MOUNT_TIMES_H

#include <stdint.h>
#include <time.h>

#define NS INT64_C(1000000000)

static inline struct timespec to_timespec(int64_t ns)
{
	const int64_t rest = ns % NS;

	return (struct timespec){ ns / NS - (rest < 0), rest < 0 ? rest + NS : rest };
}

/* A time out of range becomes the nearest that there is. */
static inline int64_t to_ns(struct timespec time)
{
	if (time.tv_sec >= INT64_MAX / NS)
		return INT64_MAX;
	return time.tv_sec <= INT64_MIN / NS ? INT64_MIN : time.tv_sec * NS + time.tv_nsec;
}

static inline int64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return to_ns(now);
}

#endif
