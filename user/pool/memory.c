/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Loads, stores and cache maintenance on the mapped pool, safe against poison. */
#include <endian.h>
#include <libpmem.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "pool/cpu.h"
#include "pool/internal.h"

/* Set while this thread touches the pool. */
static __thread sigjmp_buf *volatile landing __attribute__((tls_model("initial-exec")));
static struct sigaction earlier_action;

static void on_bus_error(int signal_number, siginfo_t *info, void *context)
{
	const bool by_access = info->si_code > 0 && info->si_code != BUS_MCEERR_AO;

	if (landing && by_access)
		siglongjmp(*landing, 1);
	if (earlier_action.sa_flags & SA_SIGINFO) {
		earlier_action.sa_sigaction(signal_number, info, context);
	} else if (earlier_action.sa_handler != SIG_DFL && earlier_action.sa_handler != SIG_IGN) {
		earlier_action.sa_handler(signal_number);
	} else if (by_access ||
		   (earlier_action.sa_handler == SIG_DFL && info->si_code != BUS_MCEERR_AO)) {
		signal(SIGBUS, SIG_DFL);
		raise(SIGBUS);
	}
}

static void install_handler(void)
{
	/* SA_NODEFER, since the jump does not restore the signal mask. */
	const struct sigaction action = { .sa_sigaction = on_bus_error,
					  .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK };

	sigaction(SIGBUS, &action, &earlier_action);
}

void memory_catch_faults(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install_handler);
}

enum access {
	READ,
	WRITE,
	LOAD,
	STORE,
	STREAM,
	ZERO,
	WRITE_BACK,
	INVALIDATE,
	INVALIDATE_LINES, /* `from` has the offsets, and `length` counts them */
	LOAD_LINES
};

struct request {
	enum access access;
	uint64_t offset, length;
	void *to;
	const void *from;
};

__attribute__((noinline)) static void perform(const struct pool *pool, uint8_t *memory,
					      const struct request *r)
{
	const unsigned int streaming = PMEM_F_MEM_NONTEMPORAL | PMEM_F_MEM_NODRAIN;
	const uint64_t *offsets = r->from;

	switch (r->access) {
	case READ:
		memcpy(r->to, memory, r->length);
		return;
	case WRITE:
		memcpy(memory, r->from, r->length);
		return;
	case LOAD:
		*(uint64_t *)r->to = __atomic_load_n((uint64_t *)memory, __ATOMIC_ACQUIRE);
		return;
	case STORE:
		__atomic_store_n((uint64_t *)memory, *(const uint64_t *)r->from, __ATOMIC_RELEASE);
		return;
	case STREAM:
		pmem_memcpy(memory, r->from, r->length, streaming);
		break;
	case ZERO:
		pmem_memset(memory, 0, r->length, streaming);
		break;
	case WRITE_BACK:
		/* pmem_flush() does nothing where caches are durable, which no other host sees. */
		pmem_deep_flush(memory, r->length);
		return;
	case INVALIDATE:
		cpu_invalidate(memory, r->length);
		return;
	case INVALIDATE_LINES:
		for (size_t i = 0; i < r->length; i++)
			cpu_invalidate(memory + offsets[i], LINE);
		return;
	case LOAD_LINES:
		for (size_t i = 0; i < r->length; i++)
			__builtin_prefetch(memory + offsets[i]);
		for (size_t i = 0; i < r->length * LINE / 8; i++)
			((uint64_t *)r->to)[i] = __atomic_load_n(
				(uint64_t *)(memory + offsets[i / 8]) + i % 8, __ATOMIC_ACQUIRE);
		return;
	}
	if (pool->flush_streams && !pool->coherent)
		pmem_deep_flush(memory, r->length);
}

int pool_guard(int (*run)(void *context), void *context)
{
	sigjmp_buf here;
	int err;

	if (sigsetjmp(here, 0)) {
		landing = NULL;
		return refuse(EIO);
	}
	landing = &here;
	err = run(context);
	landing = NULL;
	return err;
}

static uint32_t number_of(const struct pool *pool, uint64_t offset)
{
	return offset < pool->head ? pool_hub(pool) : FAMFS_DEVICE_OF(offset);
}

static uint8_t *address_of(const struct pool *pool, uint64_t offset, uint64_t length)
{
	const struct device *device = device_at(pool, number_of(pool, offset));
	const uint64_t within = FAMFS_WITHIN_DEVICE(offset);

	return device && length <= device->facts.size && within <= device->facts.size - length
		       ? device->memory + within
		       : NULL;
}

int pool_check_reach(struct pool *pool, uint64_t offset, uint64_t length)
{
	int err;

	if (!length || address_of(pool, offset, length))
		return 0;
	err = pool->find && range_is_possible(offset, length)
		      ? pool->find(pool->context, number_of(pool, offset))
		      : 0;
	return err
		       ?: address_of(pool, offset, length)
			  ? 0
			  : fail(EIO, "offset %#" PRIx64 " lies outside the pool", offset);
}

static int touch_at(const struct pool *pool, uint8_t *memory, const struct request *request)
{
	sigjmp_buf here, *const outer = landing;

	if (sigsetjmp(here, 0)) {
		landing = outer;
		return fail(EIO,
			    "the pool's memory at offset %" PRIu64 " can't be reached: it is "
			    "poisoned or gone, or the file system under a pool file is full",
			    request->offset);
	}
	landing = &here;
	perform(pool, memory, request);
	landing = outer;
	return 0;
}

static int touch(struct pool *pool, const struct request *request)
{
	uint8_t *memory;
	int err = 0;

	while (!(memory = address_of(pool, request->offset, request->length)) && request->length &&
	       !(err = pool_check_reach(pool, request->offset, request->length)))
		;
	return memory ? touch_at(pool, memory, request) : err;
}

int pool_read(struct pool *pool, uint64_t offset, void *buffer, size_t length)
{
	return touch(pool, &(struct request){ READ, offset, length, .to = buffer });
}

int pool_write(struct pool *pool, uint64_t offset, const void *buffer, size_t length)
{
	return touch(pool, &(struct request){ WRITE, offset, length, .from = buffer });
}

uint64_t pool_load(struct pool *pool, uint64_t offset)
{
	uint64_t word = 0;

	touch(pool, &(struct request){ LOAD, offset, sizeof(word), .to = &word });
	return le64toh(word);
}

int pool_store(struct pool *pool, uint64_t offset, uint64_t value)
{
	const uint64_t word = htole64(value);

	return touch(pool, &(struct request){ STORE, offset, sizeof(word), .from = &word });
}

int pool_stream(struct pool *pool, uint64_t offset, const void *buffer, size_t length)
{
	return touch(pool, &(struct request){ STREAM, offset, length, .from = buffer });
}

int pool_zero(struct pool *pool, uint64_t offset, uint64_t length)
{
	return touch(pool, &(struct request){ ZERO, offset, length, NULL, NULL });
}

/* A page that can't be reached has no line to keep, but those after it do. */
static void maintain(struct pool *pool, enum access access, uint64_t offset, uint64_t length)
{
	const uint64_t end = offset + length;

	if (pool->coherent ||
	    !touch(pool, &(struct request){ access, offset, length, NULL, NULL }) ||
	    !address_of(pool, offset, length))
		return;
	for (; offset < end; offset += length) {
		length = min_u64(end, round_down(offset, PAGE) + PAGE) - offset;
		touch(pool, &(struct request){ access, offset, length, NULL, NULL });
	}
}

void pool_write_back(struct pool *pool, uint64_t offset, uint64_t length)
{
	maintain(pool, WRITE_BACK, offset, length);
}

void pool_invalidate(struct pool *pool, uint64_t offset, uint64_t length)
{
	maintain(pool, INVALIDATE, offset, length);
}

void pool_invalidate_lines(struct pool *pool, const uint64_t *offsets, size_t count)
{
	if (pool->coherent ||
	    !touch(pool, &(struct request){ INVALIDATE_LINES, 0, count, .from = offsets }))
		return;
	for (size_t i = 0; i < count; i++)
		pool_invalidate(pool, offsets[i], LINE);
}

void pool_load_lines(struct pool *pool, const uint64_t *offsets, size_t count,
		     uint64_t (*lines)[LINE / 8])
{
	if (!touch(pool, &(struct request){ LOAD_LINES, 0, count, lines, offsets }))
		return;
	for (size_t i = 0; i < count; i++)
		if (touch(pool, &(struct request){ LOAD_LINES, 0, 1, lines[i], offsets + i }))
			memset(lines[i], 0, LINE);
}

void pool_fence(struct pool *pool)
{
	(void)pool;
	cpu_fence();
}

void pool_set_coherent(struct pool *pool, bool coherent)
{
	pool->coherent = coherent;
}
