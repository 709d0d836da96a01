/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Checks for the programs that run in guests. The first that fails ends the program. */
#ifndef VM_CHECK_H
#define VM_CHECK_H

#include <err.h>
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define PAGE (4 * KIB)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline void check_at(bool good, const char *file, int line, const char *text)
{
	if (!good)
		errx(1, "%s:%d: %s does not hold (errno: %s)", file, line, text, strerror(errno));
}

#define CHECK(condition) check_at(condition, __FILE__, __LINE__, #condition)
#define FAILS(call, error)                                                                         \
	check_at((intptr_t)(call) == -1 && errno == (error), __FILE__, __LINE__,                   \
		 #call " -> " #error)

static sigjmp_buf bus_error __attribute__((unused));

static inline void on_bus_error(int signal)
{
	siglongjmp(bus_error, signal);
}

/* The byte at `address`, or -1 for SIGBUS. For one thread only. */
static inline int load(const void *address)
{
	signal(SIGBUS, on_bus_error);
	if (sigsetjmp(bus_error, 1))
		return -1;
	return *(const volatile uint8_t *)address;
}

#endif
