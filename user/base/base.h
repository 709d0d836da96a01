/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What every layer of the library uses: units, errors and growing arrays. */
#ifndef FAMFS_BASE_H
#define FAMFS_BASE_H

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define LINE UINT64_C(64)
#define PAGE (4 * KIB)

/* The simulator has its own of both: small chunks, and a way to leave a step of a protocol out. */
#ifndef CHUNK
#define CHUNK (2 * MIB)
#define STEP(call) (call)
#endif

#define MICROSECOND INT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* `unit` is a power of two. */
static inline uint64_t round_down(uint64_t value, uint64_t unit)
{
	return value & ~(unit - 1);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
	return round_down(value + unit - 1, unit);
}

static inline bool is_zero(const void *bytes, size_t length)
{
	const uint8_t *first = bytes;

	return !length || (!*first && !memcmp(first, first + 1, length - 1));
}

/* Scrambles the bits, one to one. */
static inline uint64_t mix64(uint64_t x)
{
	x = (x ^ (x >> 32)) * UINT64_C(0xd6e8feb86659fd93);
	x = (x ^ (x >> 32)) * UINT64_C(0xd6e8feb86659fd93);
	return x ^ (x >> 32);
}

/* Sets this thread's message for famfs_strerror(). NULL leaves the errno to speak. */
void explain(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Every failure starts at one of these, so that no old message outlives its cause. */
#define fail(code, ...) (explain((code), __VA_ARGS__), -(code))

/* It says nothing of what was asked for, and may pass. */
static inline bool is_shortage(int err)
{
	return err == -ENOMEM || err == -EMFILE || err == -ENFILE;
}

static inline int refuse(int code)
{
	explain(code, NULL);
	return -code;
}

/* For the `reserved` of a struct that a caller has passed in. */
#define check_reserved(given)                                                                      \
	((given) && !is_zero((given)->reserved, sizeof((given)->reserved))                         \
		 ? fail(EINVAL, "a reserved field is not zero")                                    \
		 : 0)

/* After a failed system call: "what: why". */
static inline int fail_system(const char *what)
{
	const int code = errno > 0 ? errno : EIO;

	return what ? fail(code, "%s: %s", what, strerror(code)) : refuse(code);
}

/* For clean-up that may fail in turn, and must not change the story. */
struct last_error {
	int err;
	char why[512];
};

extern __thread struct last_error thread_error;

struct last_error error_save(int err);

static inline int error_restore(const struct last_error *saved)
{
	return fail(-saved->err, "%s", saved->why);
}

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define ARRAY(type)                                                                                \
	struct {                                                                                   \
		type *at;                                                                          \
		size_t count, capacity;                                                            \
	}

int array_make_room(void *items, size_t *capacity, size_t wanted, size_t size);

#define array_reserve(a, more)                                                                     \
	((a)->count + (more) <= (a)->capacity                                                      \
		 ? 0                                                                               \
		 : array_make_room(&(a)->at, &(a)->capacity, (a)->count + (more),                  \
				   sizeof(__typeof__(*(a)->at))))
#define array_push(a, ...)                                                                         \
	(array_reserve(a, 1) ? -ENOMEM : ((a)->at[(a)->count++] = (__VA_ARGS__), 0))
#define array_free(a) (free((a)->at), (a)->at = NULL, (a)->count = (a)->capacity = 0)

typedef ARRAY(uint8_t) byte_array;
typedef ARRAY(uint64_t) u64_array;

#endif
