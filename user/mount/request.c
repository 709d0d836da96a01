// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/request.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/timing.h"
#include "mount/times.h"

__thread struct request *this_request;

struct request *request_take(struct server *server, size_t length)
{
	struct request *request = ledger_take(&server->ledger, SHELF_REQUESTS);

	if (request) {
		memset(request->bytes, 0, length);
		request->is_repeat = false;
		request->made = NULL;
		request->is_taken = true;
	}
	return request;
}

void request_fault_in(struct request *request, size_t length)
{
	for (volatile char *byte = request->bytes; byte < request->bytes + length; byte += 4096)
		*byte = *byte;
}

void request_trim(struct request *request, size_t length)
{
	const uintptr_t page = getpagesize(), bytes = (uintptr_t)request->bytes;
	const uintptr_t from = (bytes + length + page - 1) & -page;

	madvise((void *)from, ((bytes + REQUEST_ROOM) & -page) - from, MADV_REMOVE);
}

static void dedicate(struct request *request, uint64_t unique)
{
	if (request->unique == unique)
		return;
	request->change = request->resize = (struct famfs_receipt){ 0 };
	atomic_store_explicit(&request->is_over, false, memory_order_relaxed);
	atomic_store_explicit(&request->unique, unique, memory_order_release);
}

int request_adopt(struct server *server, struct request *request, uint64_t unique)
{
	struct famfs_file *cut = NULL;
	int err;

	dedicate(request, unique);
	request->is_repeat = true;
	request->made = NULL;
	err = famfs_adopt_receipt(server->fs, &request->resize, &cut)
		      ?: famfs_adopt_receipt(server->fs, &request->change, &request->made);
	famfs_file_close(cut);
	return err;
}

int64_t request_begin(struct request *request, uint64_t unique)
{
	dedicate(request, unique);
	this_request = request;
	return clock_ns(CLOCK_MONOTONIC);
}

void request_end(struct request *request, int64_t began)
{
	timing_add(&request->times, clock_ns(CLOCK_MONOTONIC) - began);
	famfs_file_close(request->made);
	request->made = NULL;
	request->is_repeat = false;
}

/* The workers go on counting meanwhile, so the count is made to agree with the buckets. */
__attribute__((no_sanitize("thread"))) void request_times(struct server *server,
							  struct famfs_timing *all)
{
	uint64_t counted = 0;

	*all = (struct famfs_timing){ 0 };
	for (uint32_t i = 0; i < server->ledger.head->used[SHELF_REQUESTS]; i++) {
		const struct request *request = ledger_entry(&server->ledger, SHELF_REQUESTS, i);

		for (uint32_t bucket = 0; bucket < FAMFS_TIMING_BUCKETS; bucket++)
			all->buckets[bucket] += request->times.buckets[bucket];
		all->count += request->times.count;
		all->total_ns += request->times.total_ns;
		if (request->times.longest_ns > all->longest_ns)
			all->longest_ns = request->times.longest_ns;
	}
	for (uint32_t bucket = 0; bucket < FAMFS_TIMING_BUCKETS; bucket++)
		counted += all->buckets[bucket];
	if (counted > all->count)
		all->count = counted;
}
