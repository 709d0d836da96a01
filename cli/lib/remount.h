/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* `famfs mount -o remount`: new options for a mount, and a new server. */
#ifndef CLI_REMOUNT_H
#define CLI_REMOUNT_H

#include <sys/mount.h>

#include "mount/server.h"

/* Those that a mount takes, apart from MS_RDONLY. */
#define KERNEL_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME | MS_SYNCHRONOUS | MS_DIRSYNC)

/*
 * `given` has what was asked for, and else zeros and a negative timeout. `cleared` are the flags to
 * take away. Returns an exit status.
 */
int remount(const char *dir, const struct mount_options *given, unsigned long cleared, bool cto);

#endif
