/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Numbers that no other process or host will draw. Inline, as the programs use it too. */
#ifndef FAMFS_RANDOM_H
#define FAMFS_RANDOM_H

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

static inline uint64_t random_u64(void)
{
	uint64_t value;

	/* Only a sandbox can refuse this, and a number that repeats could damage a pool. */
	if (TEMP_FAILURE_RETRY(getrandom(&value, sizeof(value), 0)) != sizeof(value))
		abort();
	return value;
}

#endif
