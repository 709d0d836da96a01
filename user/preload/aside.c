// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Stepping aside. With each direct mapping goes its shadow: the kernel's mapping of the same
 * range of the file, at another address, never touched. It keeps the file open through close
 * and fork, which a descriptor could not, as closing one drops fcntl locks. And mremap() can
 * put it in the direct mapping's place in one step, under the feet of any thread.
 */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_OF_FILE (UINT64_C(1) << 61)

/* Neighbouring mappings of one file, with one protection. */
struct stretch {
	char *start, *end;
	int protection;
	uint64_t inode;
};

struct walk {
	struct stretch stretch;
	bool failed;
};

int open_maps(void)
{
	return NEXT(open)("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
}

void held_cut_front(struct held *held, size_t length)
{
	held->address += length;
	held->shadow += length;
	held->length -= length;
}

static bool is_on(const struct stretch *stretch, const struct device *device)
{
	return device && stretch->inode == device->is.inode;
}

/* The kernel's list is the truth: the program may have changed its mappings unseen. */
static bool is_leaving(const struct held *held, const struct stretch *stretch)
{
	if (!held->is_leaving || !held->length || held->address >= stretch->end ||
	    stretch->start >= held->address + held->length)
		return false;
	for (const struct device *device = held->mount->newest; device; device = device->older)
		if (is_on(stretch, device))
			return true;
	return false;
}

/* Devices on two file systems may have one inode number. To wake too many does no harm. */
static void note_for_sleepers(const struct stretch *stretch, uint64_t offset)
{
	for (const struct held *held = leases.at; held < leases.at + leases.count; held++) {
		for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS && is_leaving(held, stretch); i++) {
			const struct device *device = device_of(held->mount, i);

			if (is_on(stretch, device) && offset < device->is.size)
				sleepers_note(stretch->start, stretch->end,
					      device->memory + offset);
		}
	}
}

static bool replace(const struct stretch *stretch)
{
	for (struct held *held = leases.at; held < leases.at + leases.count; held++) {
		char *const start = held->address > stretch->start ? held->address : stretch->start;
		char *const last = held->address + held->length;
		char *const end = last < stretch->end ? last : stretch->end;
		char *shadow;

		if (!is_leaving(held, stretch))
			continue;
		shadow = held->shadow + (start - held->address);
		if (NEXT(mprotect)(shadow, end - start, stretch->protection) ||
		    NEXT(mremap)(shadow, end - start, end - start, MREMAP_MAYMOVE | MREMAP_FIXED,
				 start) == MAP_FAILED)
			return false;
		if (shadow > held->shadow)
			NEXT(munmap)(held->shadow, shadow - held->shadow);
		held_cut_front(held, end - held->address);
	}
	return true;
}

/* "start-end rwxp offset major:minor inode path" */
static bool take_line(char *line, void *context)
{
	struct walk *walk = context;
	struct stretch next;
	uint64_t offset;

	next.start = (char *)(uintptr_t)strtoull(line, &line, 16);
	next.end = (char *)(uintptr_t)strtoull(line + 1, &line, 16);
	if (strlen(line) < sizeof(" rwxp 0 0:0 0"))
		return false;
	next.protection = (line[1] == 'r' ? PROT_READ : 0) | (line[2] == 'w' ? PROT_WRITE : 0) |
			  (line[3] == 'x' ? PROT_EXEC : 0);
	offset = strtoull(line + sizeof(" rwxp"), &line, 16);
	line = strchr(line, ':');
	line = line ? strchr(line, ' ') : NULL;
	next.inode = line ? strtoull(line, NULL, 10) : 0;
	if (next.inode)
		note_for_sleepers(&next, offset);
	if (next.start == walk->stretch.end && next.inode == walk->stretch.inode &&
	    next.protection == walk->stretch.protection) {
		walk->stretch.end = next.end;
		return false;
	}
	walk->failed |= walk->stretch.inode && !replace(&walk->stretch);
	walk->stretch = next;
	return false;
}

/* With no list from the kernel, as after chroot(). To stay direct unheeded would lose stores. */
static bool replace_as_recorded(void)
{
	bool ok = true;

	for (const struct held *held = leases.at; held < leases.at + leases.count; held++)
		if (held->is_leaving)
			ok &= replace(&(struct stretch){
				held->address, held->address + held->length,
				PROT_READ | (held->lease == LEASE_MAP ? 0 : PROT_WRITE),
				held->mount->newest->is.inode });
	return ok;
}

bool step_aside(int maps, held_fn *is_wanted, const void *context)
{
	static struct lines lines;
	struct walk walk = { 0 };
	bool any = false;
	int fd;

	for (struct held *held = leases.at; held < leases.at + leases.count; held++) {
		held->is_leaving = held->address && is_wanted(held, context);
		any |= held->is_leaving;
	}
	if (!any)
		return true;
	fd = maps < 0 ? open_maps() : maps;
	if (fd < 0) {
		walk.failed = !replace_as_recorded();
	} else {
		walk.failed |=
			lseek(fd, 0, SEEK_SET) || read_lines(fd, &lines, take_line, &walk) < 0;
		walk.failed |= !replace(&walk.stretch);
	}
	if (fd != maps)
		NEXT(close)(fd);
	sleepers_wake();
	for (size_t i = leases.count; !walk.failed && i--;) {
		struct held *held = &leases.at[i];

		if (held->is_leaving && held->length)
			NEXT(munmap)(held->shadow, held->length);
		if (held->is_leaving)
			lease_remove(held);
	}
	return !walk.failed;
}

/* The copy is the kernel's, as the file may end before the shadow does. */
bool carry_private_pages(const struct held *held)
{
	const size_t page = getpagesize();
	const int map = NEXT(open)("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	const int memory = NEXT(open)("/proc/thread-self/mem", O_RDONLY | O_CLOEXEC);
	bool ok =
		memory >= 0 && !NEXT(mprotect)(held->shadow, held->length, PROT_READ | PROT_WRITE);

	for (size_t at = 0; ok && at < held->length; at += page) {
		const uintptr_t address = (uintptr_t)held->address + at;
		uint64_t bits;

		ok = NEXT(pread)(map, &bits, sizeof(bits), (off_t)(address / page * sizeof(bits))) >
		     0;
		if (ok && bits & (PAGE_PRESENT | PAGE_SWAPPED) && !(bits & PAGE_OF_FILE))
			ok = NEXT(pread)(memory, held->shadow + at, page, (off_t)address) > 0 ||
			     errno == EFAULT;
	}
	NEXT(close)(map);
	NEXT(close)(memory);
	return ok;
}
