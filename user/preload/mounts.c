// SPDX-License-Identifier: LGPL-2.1-or-later
/* Which devices are famfs FUSE mounts, and what this process shares with each one's server. */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define DEVICES_MAX 64

/* All under the asking lock. */
struct mount *mounts;
static dev_t foreign[DEVICES_MAX];
static size_t foreign_count;

int call_server(int fd, enum call_op op, struct call *call)
{
	call->version = CALL_VERSION;
	call->op = op;
	return ioctl(fd, FAMFS_IOC_CALL, call) ? -errno : call->error;
}

/* A server is believed about its pool, so it has to be root's or this user's. */
static bool is_trusted(char *line, void *wanted)
{
	const dev_t device = *(dev_t *)wanted;
	const char *type = strstr(line, " - fuse.famfs "), *owner = NULL;
	char numbers[32];
	const int length =
		snprintf(numbers, sizeof(numbers), " %u:%u ", major(device), minor(device));
	const char *second = strchr(line, ' '), *third = second ? strchr(second + 1, ' ') : NULL;
	uint64_t uid;

	if (type && third && !strncmp(third, numbers, length))
		owner = strstr(strrchr(type, ' '), ",user_id=");
	if (!owner)
		return false;
	uid = strtoull(owner + strlen(",user_id="), NULL, 10);
	return !uid || uid == geteuid();
}

/* Not by libmount, which would call malloc(). */
static bool is_in_mount_table(dev_t device)
{
	static struct lines lines;
	const int fd = NEXT(open)("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
	const bool found = read_lines(fd, &lines, is_trusted, &device) > 0;

	NEXT(close)(fd);
	return found;
}

bool is_famfs_device(dev_t device)
{
	if (major(device))
		return false;
	for (const struct mount *mount = mounts; mount; mount = mount->next)
		if (mount->device == device)
			return true;
	for (size_t i = 0; i < foreign_count && i < DEVICES_MAX; i++)
		if (foreign[i] == device)
			return false;
	if (is_in_mount_table(device))
		return true;
	foreign[foreign_count++ % DEVICES_MAX] = device;
	return false;
}

/* Returns NULL, or why the kernel has to serve this mount. */
static const char *connect_to(struct mount *mount, int fd, const struct call_direct *reply)
{
	const struct direct_shared *shared = shmat(reply->segment, NULL, SHM_RDONLY);
	static struct call call;

	if ((intptr_t)shared == -1 || shared->token != reply->token ||
	    (intptr_t)(mount->stamps = shmat(reply->stamps_segment, NULL, 0)) == -1)
		return "the mount's server is in another IPC namespace; give a container "
		       "--ipc=host";
	mount->shared = shared;
	if (!is_in_mount_table(mount->device) || call_server(fd, CALL_MOUNT, &call))
		return "the mount's server does not describe its pool";
	mount->reach_key = reply->reach_key;
	mount->lease_keys = reply->lease_keys;
	mount->kind = call.mount.info.kind;
	mount->alignment = call.mount.info.alignment;
	if (mount->kind == FAMFS_POOL_PMEM)
		return "a pmem device can be mapped directly only through the kernel module";
	mount->writing = preload_alloc(DIRECT_FILES * sizeof(*mount->writing));
	if (!mount->writing)
		return "out of memory";
	(void)NEXT(madvise)(mount->writing, DIRECT_FILES * sizeof(*mount->writing),
			    MADV_WIPEONFORK);
	return device_attach(mount, fd, CALL_THE_HUB);
}

struct mount *mount_of(int fd, dev_t device, const struct call_direct *reply)
{
	struct mount *mount = mounts;

	while (mount && (mount->token != reply->token || mount->device != device))
		mount = mount->next;
	if (mount || !(mount = preload_alloc(sizeof(*mount))))
		return mount;
	mount->device = device;
	mount->token = reply->token;
	mount->refusal = connect_to(mount, fd, reply);
	/* Most users have no access, by design. Any other cause is a surprise. */
	if (mount->refusal && mount->refusal != no_access)
		tell(&(struct file){ 0 }, fd, SAY_MOUNT, mount->refusal);
	mount->next = mounts;
	mounts = mount;
	return mount;
}
