// SPDX-License-Identifier: LGPL-2.1-or-later
/* flock() on a directory, which FUSE keeps to one host. It gets the pool's lock as well. */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

static bool is_famfs_directory(int fd)
{
	struct statx st;
	bool is;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &st) ||
	    !S_ISDIR(st.stx_mode) || !lock_take(&asking_lock))
		return false;
	is = is_famfs_device(makedev(st.stx_dev_major, st.stx_dev_minor));
	lock_drop(&asking_lock);
	return is;
}

EXPORT int flock(int fd, int how)
{
	struct call call = { .first = how };
	int err;

	if (!is_famfs_directory(fd))
		return NEXT(flock)(fd, how);
	/* As the kernel does, the old lock goes before any wait for the new. */
	err = NEXT(flock)(fd, how | LOCK_NB) ? -errno : 0;
	if (err == -EAGAIN) {
		call_server(fd, CALL_FLOCK, &(struct call){ .first = LOCK_UN });
		err = NEXT(flock)(fd, how) ? -errno : 0;
	}
	if (!err && (err = call_server(fd, CALL_FLOCK, &call)))
		NEXT(flock)(fd, LOCK_UN);
	errno = err ? -err : errno;
	return err ? -1 : 0;
}
