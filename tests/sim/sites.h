/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Included ahead of each library source in the simulator's build. It gives every
 * write-back, invalidate, fence and STEP() a name, so that one can be left out, and takes
 * over allocation, so that a killed process leaks nothing and any call can fail.
 */
#ifndef SIM_SITES_H
#define SIM_SITES_H

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The least that has a whole byte of a cached file's bitmap. */
#define FAMFS_CHUNK_SHIFT 15
#define CHUNK (UINT64_C(1) << FAMFS_CHUNK_SHIFT)
#define STEP(call) (IS_KEPT("step") ? (call) : (__typeof__(call))0)

#include "pool/pool.h"

struct site {
	const char *file, *function, *kind;
	int64_t line;
};

bool site_is_kept(const struct site *site);
void *sim_realloc(void *block, size_t size);
void *sim_calloc(size_t count, size_t size);
char *sim_strndup(const char *text, size_t length);
void sim_free(void *block);

#ifndef SIM_ITSELF
#define IS_KEPT(kind)                                                                              \
	({                                                                                         \
		static const struct site here                                                      \
			__attribute__((section("sim_sites"), used,                                 \
				       aligned(8))) = { __FILE__, __func__, kind, __LINE__ };      \
		site_is_kept(&here);                                                               \
	})
#define AT_SITE(kind, call) (IS_KEPT(kind) ? (call) : (void)0)

#define pool_write_back(...) AT_SITE("write-back", pool_write_back(__VA_ARGS__))
#define pool_invalidate(...) AT_SITE("invalidate", pool_invalidate(__VA_ARGS__))
#define pool_invalidate_lines(...) AT_SITE("invalidate", pool_invalidate_lines(__VA_ARGS__))
#define pool_fence(pool) AT_SITE("fence", pool_fence(pool))
#define pool_persist(pool, ...) (pool_write_back(pool, __VA_ARGS__), pool_fence(pool))
#define pool_refresh(pool, ...) (pool_invalidate(pool, __VA_ARGS__), pool_fence(pool))
#ifdef SIM_ABOVE_LIBRARY
#define famfs_write_back(...) (IS_KEPT("write-back") ? famfs_write_back(__VA_ARGS__) : 0)
#define famfs_invalidate(...) (IS_KEPT("invalidate") ? famfs_invalidate(__VA_ARGS__) : 0)
#undef LINE
#endif

#define malloc(size) sim_realloc(NULL, size)
#define calloc sim_calloc
#define realloc sim_realloc
#define reallocarray(block, count, size) sim_realloc(block, (count) * (size))
#define strdup(text) sim_strndup(text, SIZE_MAX)
#define strndup sim_strndup
#define free(block) sim_free(block)

/* Every process has one thread. */
#define pthread_create(thread, attr, run, argument) ((void)(thread), (void)(run), EAGAIN)

/* Nobody polls a watch here, and a killed process would leak its descriptor. */
#define eventfd(...) 0
#define eventfd_read(fd, count) ((void)(count))
#define eventfd_write(...) ((void)0)
#define close(fd) ((void)0)
#endif

#endif
