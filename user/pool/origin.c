/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Each visit to an origin has a thread of its own, which can take another user's
 * rights without touching the caller's, and can be left behind if the origin hangs.
 */
#include "pool/origin.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pool/machine.h"

#define PATIENCE_SECONDS 20
#define GROUPS_MAX 1024

struct visit {
	struct famfs_origin origin;
	uint64_t offset, length; /* nothing to read: just describe it */
	uint8_t *bytes;
	struct statx found;
	struct last_error outcome;
	uint32_t users;
};

static void release(struct visit *visit)
{
	if (__atomic_sub_fetch(&visit->users, 1, __ATOMIC_ACQ_REL))
		return;
	free(visit->bytes);
	free(visit);
}

/*
 * We know only the ids of a program that asks for a file to be added. It may have dropped its
 * user's other groups, so those count only for `fetching` a file that has been let in.
 */
static int take_rights(uint32_t uid, uint32_t gid, bool fetching)
{
	struct __user_cap_header_struct thread = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct passwd entry, *user = NULL;
	gid_t groups[GROUPS_MAX];
	int count = GROUPS_MAX;
	char strings[4096];

	if (uid == geteuid())
		return 0;
	if (fetching)
		getpwuid_r(uid, &entry, strings, sizeof(strings), &user);
	if (!user || getgrouplist(user->pw_name, gid, groups, &count) < 0)
		count = 0;
	/* Not setgroups(), which glibc applies to every thread. */
	if (!syscall(SYS_setgroups, count, groups)) {
		setfsgid(gid);
		setfsuid(uid);
	}
	if ((uint32_t)setfsuid((uid_t)-1) != uid || (uint32_t)setfsgid((gid_t)-1) != gid)
		return fail(EACCES,
			    "only root or user %" PRIu32 ", who added it, can fetch this file",
			    uid);
	/* setfsuid() drops only the capabilities that override modes. */
	return syscall(SYS_capset, &thread, none) ? fail_system("can't drop privileges") : 0;
}

static int open_origin(const struct famfs_origin *origin)
{
	/* The name may have become a FIFO or a symlink since. */
	const struct open_how how = { .flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK |
					       O_NOFOLLOW,
				      .resolve = RESOLVE_NO_MAGICLINKS };

	if (origin->uid == geteuid())
		return open(origin->path, (int)how.flags);
	/* /proc/self/fd would lead that user to whatever this process has open. */
	return (int)syscall(SYS_openat2, AT_FDCWD, origin->path, &how, sizeof(how));
}

static int fail_on(const struct visit *visit)
{
	const int code = errno > 0 ? errno : EIO;

	return fail(code, "the origin %s: %s", visit->origin.path, strerror(code));
}

static int64_t nanoseconds(struct statx_timestamp time)
{
	const int64_t limit = INT64_MAX / SECOND - 1;
	const int64_t seconds = time.tv_sec > limit ? limit : time.tv_sec;

	return (seconds < -limit ? -limit : seconds) * SECOND + time.tv_nsec;
}

/* Past NFS's attribute cache. */
static int examine(struct visit *visit, int fd)
{
	const struct famfs_origin *origin = &visit->origin;
	const struct statx *st = &visit->found;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &visit->found))
		return fail_on(visit);
	if (visit->length && (!S_ISREG(st->stx_mode) || st->stx_size != origin->size ||
			      nanoseconds(st->stx_mtime) != origin->mtime ||
			      nanoseconds(st->stx_ctime) != origin->ctime))
		return fail(ESTALE, "the origin %s has changed; run `famfs cache refresh`",
			    origin->path);
	if (!S_ISREG(st->stx_mode))
		return fail(EINVAL, "the origin %s: only regular files can be cached",
			    origin->path);
	return 0;
}

static int read_range(struct visit *visit, int fd)
{
	const uint64_t wanted = min_u64(visit->length, visit->origin.size - visit->offset);
	uint64_t done = 0;
	ssize_t got = 1;
	int err;

	visit->bytes = malloc(visit->length);
	if (!visit->bytes)
		return refuse(ENOMEM);
	/* The kernel's read-ahead would fetch what nobody asked for, and its cache keep it twice.
	 */
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	while (done < wanted && (got = pread(fd, visit->bytes + done, wanted - done,
					     (off_t)(visit->offset + done))) > 0)
		done += (uint64_t)got;
	if (got < 0) {
		const struct last_error failure = error_save(fail_on(visit));

		return examine(visit, fd) ?: error_restore(&failure);
	}
	posix_fadvise(fd, (off_t)visit->offset, (off_t)visit->length, POSIX_FADV_DONTNEED);
	memset(visit->bytes + done, 0, visit->length - done);
	err = examine(visit, fd);
	if (!err && done < wanted)
		err = fail(EIO, "the origin %s ends before its size", visit->origin.path);
	return err;
}

static int open_and_read(struct visit *visit)
{
	char *real;
	int fd, err;

	if (!visit->length) {
		real = realpath(visit->origin.path, NULL);
		if (!real)
			return fail_on(visit);
		snprintf(visit->origin.path, sizeof(visit->origin.path), "%s", real);
		free(real);
	}
	fd = open_origin(&visit->origin);
	if (fd < 0)
		return fail_on(visit);
	err = visit->length ? read_range(visit, fd) : examine(visit, fd);
	close(fd);
	return err;
}

static void *run_visit(void *argument)
{
	struct visit *visit = argument;
	const int err = take_rights(visit->origin.uid, visit->origin.gid, visit->length)
				?: open_and_read(visit);

	if (err)
		visit->outcome = error_save(err);
	release(visit);
	return NULL;
}

/* The caller releases the visit, whatever the result. */
static int pay_visit(struct visit *visit, const char *path)
{
	struct timespec deadline;
	pthread_t thread;
	sigset_t signals;
	int err;

	visit->users = 2;
	machine_block_signals(&signals);
	err = pthread_create(&thread, NULL, run_visit, visit);
	machine_restore_signals(&signals);
	if (err) {
		visit->users = 1;
		return fail(ENOMEM, "can't start a thread: %s", strerror(err));
	}
	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += PATIENCE_SECONDS;
	if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline)) {
		pthread_detach(thread);
		return fail(ETIMEDOUT, "the origin %s did not answer in %d s", path,
			    PATIENCE_SECONDS);
	}
	return visit->outcome.err ? error_restore(&visit->outcome) : 0;
}

int origin_read(const struct famfs_origin *origin, uint64_t offset, uint64_t length,
		uint8_t **bytes)
{
	struct visit *visit = malloc(sizeof(*visit));
	int err;

	if (!visit)
		return refuse(ENOMEM);
	*visit = (struct visit){ .origin = *origin, .offset = offset, .length = length };
	err = pay_visit(visit, origin->path);
	if (!err) {
		*bytes = visit->bytes;
		visit->bytes = NULL;
	}
	release(visit);
	return err;
}

int famfs_origin_describe(const char *path, uint32_t uid, uint32_t gid, struct famfs_origin *origin,
			  struct famfs_attr *attr)
{
	struct visit *visit;
	int err;

	if (strlen(path) > FAMFS_TARGET_MAX)
		return refuse(ENAMETOOLONG);
	visit = calloc(1, sizeof(*visit));
	if (!visit)
		return refuse(ENOMEM);
	memcpy(visit->origin.path, path, strlen(path) + 1);
	visit->origin.uid = uid;
	visit->origin.gid = gid;
	err = pay_visit(visit, path);
	if (!err) {
		*origin = visit->origin;
		origin->size = visit->found.stx_size;
		origin->mtime = nanoseconds(visit->found.stx_mtime);
		origin->ctime = nanoseconds(visit->found.stx_ctime);
	}
	if (!err && attr)
		*attr = (struct famfs_attr){
			.set = FAMFS_SET_MODE | FAMFS_SET_UID | FAMFS_SET_GID | FAMFS_SET_MTIME,
			.mode = visit->found.stx_mode & 0555U,
			.uid = visit->found.stx_uid,
			.gid = visit->found.stx_gid,
			.mtime = origin->mtime,
		};
	release(visit);
	return err;
}
