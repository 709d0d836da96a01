/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the unit tests share: a pool in memory, hosts on it, and files of known bytes. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/base.h"
#include "famfs.h"

/* cmocka has a fail() of its own. */
#undef fail
#include <cmocka.h>

/* The analyser can't see that a failed check does not return. */
#ifdef __clang_analyzer__
#undef assert_int_equal
#define assert_int_equal(a, b) ((uint64_t)(a) == (uint64_t)(b) ? (void)0 : abort())
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TEST(name) static void name(__attribute__((unused)) void **state)
#define RUN(...)                                                                                   \
	int main(void)                                                                             \
	{                                                                                          \
		const struct CMUnitTest tests[] = { __VA_ARGS__ };                                 \
                                                                                                   \
		return cmocka_run_group_tests(tests, NULL, NULL);                                  \
	}
#define CASE(name) cmocka_unit_test_teardown(name, close_all)

/* The call must not fail; or must fail with that errno, and a message that has `words`. */
#define OK(call) expect_result(call, 0, "", #call, __FILE__, __LINE__)
#define FAILS(call, code, words) expect_result(call, code, words, #call, __FILE__, __LINE__)
int64_t expect_result(int64_t result, int code, const char *words, const char *call,
		      const char *file, int line);

/* `quick` in `make test`, and `full` in `make soak`. */
uint64_t scaled(uint64_t quick, uint64_t full);
/* The same numbers in every run. */
uint64_t random_below(uint64_t limit);
void random_seed(uint64_t seed);
/* Good until the fourth call after it. */
__attribute__((format(printf, 1, 2))) const char *text(const char *format, ...);

extern char pool[];
extern int pool_fd;
void blank_pool(uint64_t size);
void new_pool(uint64_t size);
/* With every byte of its free space set, so that none can pass for a zero. */
void used_pool(uint64_t size);
void flip_bits(uint64_t offset, uint8_t bits);
/* Destroys both copies of the frame at that position. */
void lose_frame(uint64_t position);
struct famfs *open_host(const char *name, uint32_t flags);
void close_host(struct famfs *fs);
int evict(const char *by, const char *host);
int close_all(void **state);

/* Skips a test that needs what qemu-user 7.2 lacks. */
void need_real_kernel(const char *for_what);
#define THREADS_AFTER_FORK "threads in the child of a process with threads"

/* Runs `run` in a child process, where a failed check is an abort. */
pid_t start_child(void (*run)(uint64_t argument), uint64_t argument);
void expect_child_ok(pid_t child);
void kill_child(pid_t child);
/* Returns once the child has called raise(SIGSTOP). */
void await_stop(pid_t child);

/* free() them. No two seeds give the same bytes, and none gives zeros. */
uint8_t *bytes_of(uint64_t seed, uint64_t size);
int try_put_file(struct famfs *fs, famfs_id dir, const char *name, uint64_t size, uint64_t seed);
famfs_id put_file(struct famfs *fs, const char *name, uint64_t size, uint64_t seed);
/* 1 if it holds just those bytes, 0 if others, or a negative errno. */
int file_holds(struct famfs_file *file, uint64_t size, uint64_t seed);
int path_holds(struct famfs *fs, const char *path, uint64_t size, uint64_t seed);
#define EXPECT_FILE(...) assert_int_equal(OK(path_holds(__VA_ARGS__)), 1)

struct famfs_stat stat_of(struct famfs *fs, const char *path);
struct famfs_file *open_file(struct famfs *fs, const char *path, uint32_t flags);
struct famfs_file *create_file(struct famfs *fs, const char *name);
struct famfs_usage usage_of(struct famfs *fs);
struct famfs_info info_of(struct famfs *fs);
/* Commits until the log is two generations on, so that a handle that slept must load it. */
void pass_checkpoints(struct famfs *fs);
struct famfs_verdict check_pool(uint32_t flags);
void expect_clean(void);

#endif
