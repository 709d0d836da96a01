// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <libmount.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/report.h"

static struct mount *mounts;

static void add(struct libmnt_fs *fs, bool fuse)
{
	struct mount *mount = must(malloc(sizeof(*mount)));
	char *owner;
	size_t length;

	*mount = (struct mount){
		.dir = must(strdup(mnt_fs_get_target(fs))),
		.source = must(strdup(mnt_fs_get_source(fs) ?: "")),
		.options = must(strdup(mnt_fs_get_options(fs) ?: "")),
		.device = mnt_fs_get_devno(fs),
		.id = mnt_fs_get_id(fs),
		.fuse = fuse,
		.next = mounts,
	};
	if (fuse && !mnt_fs_get_option(fs, "user_id", &owner, &length))
		mount->owner = strtoul(owner, NULL, 10);
	mounts = mount;
}

/* In options such as "lowerdir=/one:/two,upperdir=/three". */
static bool has_layer_in(const char *options, const char *dir)
{
	for (const char *at = options; *dir && (at = strstr(at, dir)); at++)
		if (at > options && strchr("=:", at[-1]) && strchr("/:,", at[strlen(dir)]))
			return true;
	return false;
}

static void note_overlay(struct libmnt_fs *fs)
{
	for (struct mount *mount = mounts; mount; mount = mount->next)
		if (!mount->overlay && has_layer_in(mnt_fs_get_fs_options(fs) ?: "", mount->dir))
			mount->overlay = must(strdup(mnt_fs_get_target(fs)));
}

static void read_table(void)
{
	struct libmnt_table *table = must(mnt_new_table());
	struct libmnt_iter *iter = must(mnt_new_iter(MNT_ITER_BACKWARD));
	struct libmnt_fs *fs;

	mnt_table_parse_file(table, "/proc/self/mountinfo");
	while (!mnt_table_next_fs(table, iter, &fs))
		if (mnt_fs_match_fstype(fs, "famfs,fuse.famfs"))
			add(fs, mnt_fs_match_fstype(fs, "fuse.famfs"));
	mnt_reset_iter(iter, MNT_ITER_BACKWARD);
	while (!mnt_table_next_fs(table, iter, &fs))
		if (mnt_fs_match_fstype(fs, "overlay"))
			note_overlay(fs);
	mnt_free_iter(iter);
	mnt_unref_table(table);
}

const struct mount *mounts_all(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_table);
	return mounts;
}

const struct mount *mount_of_device(dev_t device)
{
	const struct mount *mount = mounts_all();

	while (mount && mount->device != device)
		mount = mount->next;
	return mount;
}

const struct mount *mount_of_fd(int fd)
{
	struct stat st;

	return fstat(fd, &st) ? NULL : mount_of_device(st.st_dev);
}

const struct mount *mount_of_path(const char *path)
{
	const struct mount *mount = mounts_all();
	struct statx st;

	/* Asked for nothing, the kernel answers without the mount's server. */
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &st))
		return NULL;
	while (mount && mount->id != st.stx_mnt_id)
		mount = mount->next;
	return mount;
}

int not_in_a_mount(void)
{
	return because(-ENOTTY, "not in a famfs mount, and not of the form POOL:/path");
}

int mount_call(int fd, enum call_op op, struct call *call)
{
	const bool reopen = fcntl(fd, F_GETFL) & O_PATH;
	int err = 0;

	if (reopen) {
		char *link = text_of("/proc/self/fd/%d", fd);

		fd = open(link, O_RDONLY | O_CLOEXEC);
		err = fd < 0 ? system_error() : 0;
		free(link);
		if (err)
			return err;
	}
	call->version = CALL_VERSION;
	call->op = op;
	if (ioctl(fd, FAMFS_IOC_CALL, call))
		err = system_error();
	else if (call->error)
		err = because(call->error, "%.*s", CALL_PAYLOAD, call->text);
	if (reopen)
		close(fd);
	return err;
}

char *mount_devices_in(const struct mount *mount, const struct call *call)
{
	const size_t at = strnlen(call->text, CALL_PAYLOAD) + 1;

	/* Another user's server could name any path. */
	if (at >= CALL_PAYLOAD || !call->text[at] || (mount->owner && mount->owner != geteuid()))
		return NULL;
	return must(strndup(call->text + at, CALL_PAYLOAD - at));
}

void name_devices(const char *devices)
{
	static char *own;
	const char *now = getenv("FAMFS_DEVICES") ?: "";

	own = own ?: must(strdup(now));
	if (strcmp(now, devices ?: own) != 0)
		setenv("FAMFS_DEVICES", devices ?: own, 1);
}

int mount_list(int fd, enum call_op op, size_t item_size, void **items, size_t *count)
{
	struct call call = { 0 };
	char *list = NULL;

	do {
		const size_t have = call.first;
		const int err = mount_call(fd, op, &call);

		if (err || call.count > CALL_PAYLOAD / item_size) {
			free(list);
			return err ?: because(-EPROTO, "the mount's server gave a bad reply");
		}
		list = must(reallocarray(list, have + call.count + 1, item_size));
		memcpy(list + have * item_size, call.text, call.count * item_size);
		call.first = have + call.count;
	} while (call.count && call.first < call.total);
	*items = list;
	*count = call.first;
	return 0;
}
