/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finding famfs mounts, and asking their servers. Errors are for fail(). */
#ifndef CLI_MOUNTS_H
#define CLI_MOUNTS_H

#include <sys/types.h>

#include "mount/call.h"

struct mount {
	char *dir;
	char *source;
	char *options;
	dev_t device;
	uint64_t id;
	uid_t owner; /* who runs its server */
	bool fuse;
	char *overlay; /* where overlayfs shows some of its files, or NULL */
	struct mount *next;
};

/* These read the mount table once, and return NULL for anything but a famfs mount. */
const struct mount *mounts_all(void);
const struct mount *mount_of_device(dev_t device);
const struct mount *mount_of_fd(int fd);
/* Works on a mount whose server has died, too. */
const struct mount *mount_of_path(const char *path);
int not_in_a_mount(void);

/* `fd` is open in a mount, with O_PATH or without. `call` needs its inputs set. */
int mount_call(int fd, enum call_op op, struct call *call);
/* From a reply to CALL_POOL: a value for $FAMFS_DEVICES, to free(); or NULL. */
char *mount_devices_in(const struct mount *mount, const struct call *call);
/* Has the pools that are opened from now on found by that value; with NULL, by the user's own. */
void name_devices(const char *devices);
/* The whole of a list. free() it. */
int mount_list(int fd, enum call_op op, size_t item_size, void **items, size_t *count);

#endif
