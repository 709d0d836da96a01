/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Cache maintenance by the processor's own instructions. `famfs run` uses it too. */
#ifndef FAMFS_CPU_H
#define FAMFS_CPU_H

#include <stddef.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

__attribute__((target("clflushopt"))) static inline void cpu_invalidate(const void *address,
									size_t length)
{
	/* CPUID traps under a hypervisor, so ask once. */
	static int has_clflushopt = -1;
	char *line = (char *)address - (uintptr_t)address % 64;
	const char *end = (const char *)address + length;
	int fast = __atomic_load_n(&has_clflushopt, __ATOMIC_RELAXED);

	if (fast < 0) {
		unsigned int a, b = 0, c, d;

		fast = __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_CLFLUSHOPT);
		__atomic_store_n(&has_clflushopt, fast, __ATOMIC_RELAXED);
	}
	for (; line < end; line += 64)
		if (fast)
			_mm_clflushopt(line);
		else
			_mm_clflush(line);
}

/* SFENCE would not hold back later loads. */
static inline void cpu_fence(void)
{
	_mm_mfence();
}

#elif defined(__aarch64__)

static inline void cpu_invalidate(const void *address, size_t length)
{
	const uintptr_t end = (uintptr_t)address + length;
	uint64_t cache_type;
	uintptr_t step;

	__asm__("mrs %0, ctr_el0" : "=r"(cache_type));
	step = (uintptr_t)4 << ((cache_type >> 16) & 15); /* the smallest data cache line */
	for (uintptr_t line = (uintptr_t)address & ~(step - 1); line < end; line += step)
		__asm__ volatile("dc civac, %0" : : "r"(line) : "memory");
}

/* Only DSB waits for cache maintenance, and only SY reaches beyond this host. */
static inline void cpu_fence(void)
{
	__asm__ volatile("dsb sy" : : : "memory");
}

#else
#error "famfs knows the cache maintenance of x86-64 and arm64 only"
#endif

#endif
