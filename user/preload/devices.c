// SPDX-License-Identifier: LGPL-2.1-or-later
/* This process's mappings of a pool's devices. Each is made when a file first needs it. */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define HUGE_PAGE (UINT64_C(2) << 20)

const char no_access[] = "no access to the pool";

int device_open(const struct device *device, bool write, uint64_t key)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = key, .l_len = 1 };
	const int fd = NEXT(open)(device->is.path, (write ? O_RDWR : O_RDONLY) | O_CLOEXEC);
	struct stat st;

	if (fd < 0)
		return -1;
	if (!fstat(fd, &st) && st.st_dev == device->is.device && st.st_ino == device->is.inode &&
	    !NEXT(fcntl)(fd, F_OFD_SETLK, &lock))
		return fd;
	NEXT(close)(fd);
	errno = ENOENT;
	return -1;
}

/* On a boundary of huge pages, so that the pool's can be used. */
static char *map_whole(const struct mount *mount, int fd, uint64_t size)
{
	const uint64_t alignment = mount->alignment > HUGE_PAGE ? mount->alignment : HUGE_PAGE;
	const size_t length = size + alignment;
	char *room = NEXT(mmap)(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	     *memory;

	if (room == MAP_FAILED)
		return NULL;
	memory = NEXT(mmap)(room + -(uintptr_t)room % alignment, size,
			    PROT_READ | (mount->writable ? PROT_WRITE : 0), MAP_SHARED | MAP_FIXED,
			    fd, 0);
	if (memory == MAP_FAILED) {
		NEXT(munmap)(room, length);
		return NULL;
	}
	/* It holds everybody's files, and may be terabytes long. */
	NEXT(madvise)(memory, size, MADV_DONTDUMP);
	return memory;
}

const char *device_attach(struct mount *mount, int fd, uint32_t number)
{
	static struct call call;
	struct device found = { .older = mount->newest }, *device;
	int pool;

	call.first = number;
	if (call_server(fd, CALL_DEVICE, &call) || call.device.number >= FAMFS_DEVICE_NUMBERS)
		return "the mount's server lacks the device, or is of an earlier release";
	found.is = call.device;
	found.is.path[sizeof(found.is.path) - 1] = '\0';
	/* This lock keeps the server's pins past the server's death. */
	pool = device_open(&found, mount->writable || !found.older, mount->reach_key);
	if (!found.older)
		mount->writable = pool >= 0;
	if (pool < 0 && !found.older)
		pool = device_open(&found, false, mount->reach_key);
	if (pool < 0)
		return errno == ENOENT ? "the pool is not where the mount's server has it; give a "
					 "container its file or device"
				       : no_access;
	found.memory = map_whole(mount, pool, found.is.size);
	NEXT(close)(pool);
	device = found.memory ? preload_alloc(sizeof(*device)) : NULL;
	if (!device)
		return "the pool cannot be mapped";
	*device = found;
	mount->newest = device;
	mount->devices[device->is.number] = device;
	return NULL;
}

const struct device *device_of(const struct mount *mount, uint32_t number)
{
	const struct device *device = number < FAMFS_DEVICE_NUMBERS ? mount->devices[number] : NULL;

	return device && device->is.token == mount->shared->devices[number] ? device : NULL;
}

/* The addresses stay taken, as a thread may yet finish a copy that it will then throw away. */
void devices_let_go(const struct mount *mount)
{
	for (struct device *device = mount->newest; device; device = device->older)
		if (device->is.token != mount->shared->devices[device->is.number] &&
		    !atomic_exchange(&device->has_left, true))
			NEXT(mmap)
	(device->memory, device->is.size, PROT_READ | PROT_WRITE,
	 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}
