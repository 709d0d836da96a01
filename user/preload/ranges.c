// SPDX-License-Identifier: LGPL-2.1-or-later
/* The calls on a range of addresses. Whatever a direct mapping can't do, it steps aside for. */
#include "preload/preload.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

struct range {
	const char *start;
	size_t length;
	uint32_t leases; /* a bit for each kind that counts */
};

#define ANY_LEASE UINT32_MAX

static bool overlaps(const struct held *held, const void *context)
{
	const struct range *range = context;

	return held->address && range->leases >> held->lease & 1 &&
	       range->start < held->address + held->length &&
	       held->address < range->start + range->length;
}

/* The lowest direct mapping in the range. */
static struct held *first_in(const struct range *range)
{
	struct held *first = NULL;

	for (struct held *held = leases.at; held < leases.at + leases.count; held++)
		if (overlaps(held, range) && (!first || held->address < first->address))
			first = held;
	return first;
}

bool lock_if_mapped(const void *start, size_t length)
{
	if (!leases.count || !lock_take(&leases_lock))
		return false;
	if (first_in(&(struct range){ start, length, ANY_LEASE }))
		return true;
	lock_drop(&leases_lock);
	return false;
}

void leave_writable_to_kernel(const void *start, size_t length)
{
	if (!lock_if_mapped(start, length))
		return;
	step_aside(-1, overlaps, &(struct range){ start, length, 1U << LEASE_WRITABLE_MAP });
	lock_drop(&leases_lock);
}

/* Gives a copy of the range's first mapping, and moves the range past it. */
static bool take_next(struct range *range, struct held *copy)
{
	const char *const end = range->start + range->length;
	const struct held *held;

	if (!leases.count || !range->length || !lock_take(&leases_lock))
		return false;
	held = first_in(range);
	if (held) {
		*copy = *held;
		range->start = held->address + held->length;
		range->length = range->start < end ? end - range->start : 0;
	}
	lock_drop(&leases_lock);
	return held;
}

/* Leaves the first `length` bytes in `held`, and gives the rest an entry of its own. */
static struct held *split(struct held *held, size_t length)
{
	struct held rest = *held, *added;

	held_cut_front(&rest, length);
	rest.spans = 0;
	added = lease_add(&rest);
	if (added)
		held->length = length;
	return added;
}

void note_unmapped(char *start, size_t length)
{
	const struct range range = { start, whole_pages(length), ANY_LEASE };
	const char *const end = start + range.length;

	/* The parts that this adds come up in their turn. */
	for (struct held *held = leases.at; held < leases.at + leases.count; held++) {
		if (!overlaps(held, &range))
			continue;
		if (held->address < start)
			split(held, start - held->address);
		else if (held->address + held->length <= end || split(held, end - held->address))
			held->address = NULL;
	}
}

static bool take_unmapped(struct held *gone)
{
	bool found = false;

	if (!lock_take(&leases_lock))
		return false;
	for (size_t i = leases.count; !found && i--;) {
		found = !leases.at[i].address && leases.at[i].lease != LEASE_WRITES;
		if (found) {
			*gone = leases.at[i];
			lease_remove(&leases.at[i]);
		}
	}
	lock_drop(&leases_lock);
	return found;
}

void drop_shadows(void)
{
	const int saved = errno;

	for (struct held gone; take_unmapped(&gone);) {
		/* An unmap publishes. The kernel would report the file's close only later. */
		if (gone.lease == LEASE_WRITABLE_MAP)
			NEXT(msync)(gone.shadow, 1, MS_SYNC);
		NEXT(munmap)(gone.shadow, gone.length);
	}
	errno = saved;
}

EXPORT int munmap(void *address, size_t length)
{
	int result;

	if (!lock_if_mapped(address, length))
		return NEXT(munmap)(address, length);
	result = NEXT(munmap)(address, length);
	if (!result)
		note_unmapped(address, length);
	lock_drop_failing(&leases_lock, result);
	drop_shadows();
	return result;
}

EXPORT int msync(void *address, size_t length, int flags)
{
	struct range range = { address, length, 1U << LEASE_WRITABLE_MAP };
	int error = 0;

	/* To the kernel, this is an fsync of the file. One that steps aside meanwhile comes last.
	 */
	for (struct held held; flags & MS_SYNC && take_next(&range, &held);) {
		stamp_write(held.mount, held.index);
		if (NEXT(msync)(held.shadow, 1, MS_SYNC) && errno != ENOMEM)
			error = errno;
	}
	if (NEXT(msync)(address, length, flags))
		return -1;
	errno = error ?: errno;
	return error ? -1 : 0;
}

/* With the lock held. Sets errno if it fails. */
static bool clear(const struct range *range)
{
	if (step_aside(-1, overlaps, range))
		return true;
	errno = ENOMEM;
	return false;
}

EXPORT int mprotect(void *address, size_t length, int protection)
{
	const struct range range = { address, length,
				     (protection & (PROT_WRITE | PROT_EXEC) ? 1U << LEASE_MAP : 0) |
					     (protection & PROT_EXEC ? 1U << LEASE_WRITABLE_MAP
								     : 0) };
	int result;

	if (!lock_if_mapped(address, length))
		return NEXT(mprotect)(address, length, protection);
	result = clear(&range) ? NEXT(mprotect)(address, length, protection) : -1;
	lock_drop_failing(&leases_lock, result);
	return result;
}

EXPORT int madvise(void *address, size_t length, int advice)
{
	/* It would punch a hole in the pool. */
	if (advice == MADV_REMOVE && lock_if_mapped(address, length)) {
		const bool cleared =
			clear(&(struct range){ address, length, 1U << LEASE_WRITABLE_MAP });

		lock_drop_failing(&leases_lock, !cleared);
		if (!cleared)
			return -1;
	}
	return NEXT(madvise)(address, length, advice);
}

/* A private mapping's own pages can be copied only while no thread may store to it. */
static bool carry_over(const void *address, size_t length, int flags)
{
	struct range range = { address, length, 1U << LEASE_PRIVATE_MAP };
	struct held *first;

	if (lock_if_mapped(address, length)) {
		first = first_in(&range);
		if (first && first->address < range.start)
			first = split(first, range.start - first->address);
		if (first && first->length > length)
			split(first, length);
		lock_drop(&leases_lock);
	}
	for (struct held held; take_next(&range, &held);) {
		if (!(flags & MREMAP_MAYMOVE) || !carry_private_pages(&held)) {
			errno = ENOMEM;
			return false;
		}
	}
	return true;
}

/* The kernel would grow a direct mapping into whatever follows in the pool. */
EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
	const struct range range = { address, whole_pages(length ?: 1), ANY_LEASE };
	void *to = NULL, *moved;
	bool cleared = true;
	va_list args;

	va_start(args, flags);
	if (flags & MREMAP_FIXED)
		to = va_arg(args, void *);
	va_end(args);
	if (new_length && new_length <= range.length && length && !(flags & ~MREMAP_MAYMOVE) &&
	    lock_if_mapped(address, length)) {
		const size_t kept = whole_pages(new_length);

		lock_drop(&leases_lock);
		return kept < range.length && munmap((char *)address + kept, range.length - kept)
			       ? MAP_FAILED
			       : address;
	}
	if (!carry_over(address, range.length, flags))
		return MAP_FAILED;
	if (lock_if_mapped(address, range.length)) {
		cleared = clear(&range);
		lock_drop_failing(&leases_lock, !cleared);
	}
	if (!cleared)
		return MAP_FAILED;
	if (!to || !lock_if_mapped(to, new_length))
		return NEXT(mremap)(address, length, new_length, flags, to);
	moved = NEXT(mremap)(address, length, new_length, flags, to);
	if (moved != MAP_FAILED)
		note_unmapped(to, new_length);
	lock_drop_failing(&leases_lock, moved == MAP_FAILED);
	drop_shadows();
	return moved;
}
