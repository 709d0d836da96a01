/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A user's own FUSE mount goes the way it came. */
#ifndef MOUNT_FUSERMOUNT_H
#define MOUNT_FUSERMOUNT_H

#include <spawn.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

/* A negative errno if fusermount3 does not run; 1 if it fails, and has said why. */
static inline int fusermount_unmount(const char *dir, bool lazy)
{
	char *argv[] = { "fusermount3", lazy ? "-uz" : "-u", "--", (char *)dir, NULL };
	int status;
	pid_t pid;
	const int err = posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ);

	return err ? -err : waitpid(pid, &status, 0) < 0 || status;
}

#endif
