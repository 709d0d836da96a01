// SPDX-License-Identifier: LGPL-2.1-or-later
/* What only -p and -a keep: atime, ACLs and other extended attributes. */
#include "copy/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "lib/report.h"
#include "mount/times.h"

static const char *const acl_names[] = { "system.posix_acl_access", "system.posix_acl_default" };

struct xattr {
	struct xattr *next;
	char *name;
	size_t length;
	char value[];
};

static bool is_acl(const char *name)
{
	return !strcmp(name, acl_names[0]) || !strcmp(name, acl_names[1]);
}

/* The calls that take a descriptor refuse one of O_PATH, which is all that a symlink can have. */
static struct words path_of(const struct file *file)
{
	struct words path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", file->fd);
	return path;
}

static famfs_id id_of(const struct file *file)
{
	return file->handle ? famfs_file_id(file->handle) : file->st.id;
}

static int checked(ssize_t result)
{
	return result < 0 ? system_error() : (int)result;
}

static int list(const struct file *file, char *names, size_t size)
{
	return file->fs ? famfs_listxattr(file->fs, id_of(file), names, size)
			: checked(listxattr(path_of(file).text, names, size));
}

static int get(const struct file *file, const char *name, char *value, size_t size)
{
	return file->fs ? famfs_getxattr(file->fs, id_of(file), name, value, size)
			: checked(getxattr(path_of(file).text, name, value, size));
}

/* A `value` of NULL removes it. */
static int set(const struct file *file, const char *name, const char *value, size_t length)
{
	struct famfs_change change = { .kind = value ? FAMFS_SET_XATTR : FAMFS_REMOVE_XATTR,
				       .id = id_of(file),
				       .name = name,
				       .target = value,
				       .size = length };

	if (file->fs)
		return famfs_commit(file->fs, &change, 1, 0);
	return checked(value ? setxattr(path_of(file).text, name, value, length, 0)
			     : removexattr(path_of(file).text, name));
}

static int read_one(const struct file *source, const char *name, char *buffer, struct xattr **first)
{
	const int length = get(source, name, buffer, XATTR_SIZE_MAX);
	struct xattr *xattr;

	if (length < 0)
		return length == -ENODATA ? 0 : length;
	xattr = must(malloc(sizeof(*xattr) + length));
	*xattr = (struct xattr){ .name = must(strdup(name)), .length = length };
	memcpy(xattr->value, buffer, length);
	/* ACLs go last, as they may take away the right to set the others. */
	while (*first && (is_acl(name) || !is_acl((*first)->name)))
		first = &(*first)->next;
	xattr->next = *first;
	*first = xattr;
	return 0;
}

int extras_read(const struct copy *copy, const struct file *source, struct extras *extras)
{
	char *names;
	int length, err = 0;

	*extras = (struct extras){ .are_kept = copy->keep_owner && !source->stream,
				   .sets_atime = true,
				   .atime = source->st.atime };
	length = extras->are_kept ? list(source, NULL, 0) : 0;
	if (length <= 0)
		return length == -EOPNOTSUPP ? 0 : length;
	names = must(malloc(XATTR_LIST_MAX + XATTR_SIZE_MAX));
	length = list(source, names, XATTR_LIST_MAX);
	for (int at = 0; at < length && !err; at += (int)strlen(names + at) + 1)
		if (copy->archive || is_acl(names + at))
			err = read_one(source, names + at, names + XATTR_LIST_MAX, &extras->xattrs);
	free(names);
	return length < 0 ? length : err;
}

void extras_free(struct extras *extras)
{
	for (struct xattr *xattr = extras->xattrs, *next; xattr; xattr = next) {
		next = xattr->next;
		free(xattr->name);
		free(xattr);
	}
	extras->xattrs = NULL;
}

static int set_atime(const struct file *dest, int64_t atime)
{
	const struct timespec times[2] = { to_timespec(atime), { .tv_nsec = UTIME_OMIT } };
	struct famfs_change change = { .kind = FAMFS_SETATTR,
				       .id = id_of(dest),
				       .attr.set = FAMFS_SET_ATIME,
				       .atime = atime };

	return dest->fs ? famfs_commit(dest->fs, &change, 1, 0)
			: checked(utimensat(AT_FDCWD, path_of(dest).text, times, 0));
}

/* The kernel takes a file's capabilities away at any chown, so that must come before them. */
static int set_owner_early(const struct file *dest, struct famfs_attr *attr)
{
	if (dest->fs || !attr)
		return 0;
	attr->set &= ~(FAMFS_SET_UID | FAMFS_SET_GID);
	return checked(fchownat(dest->fd, "", attr->uid, attr->gid, AT_EMPTY_PATH));
}

/* As GNU cp, it passes over attributes that the destination or this user can't have, but ACLs. */
static int write_xattrs(const struct file *dest, const struct xattr *xattr)
{
	const struct xattr *failed = NULL;
	int first = 0;

	for (; xattr; xattr = xattr->next) {
		const int err = set(dest, xattr->name, xattr->value, xattr->length);

		if (err && !failed &&
		    (is_acl(xattr->name) ||
		     (err != -EOPNOTSUPP && err != -EPERM && err != -EACCES))) {
			failed = xattr;
			first = err;
		}
	}
	return failed ? because(first, "cannot keep the attribute %s: %s", failed->name,
				strerror(-first))
		      : 0;
}

int extras_write(const struct extras *extras, const struct file *dest, struct famfs_attr *attr)
{
	int err;

	if (!extras->are_kept)
		return 0;
	err = extras->sets_atime ? set_atime(dest, extras->atime) : 0;
	/* Those that it has inherited. */
	if (list(dest, NULL, 0) > 0)
		for (size_t i = 0; i < 2 && !err; i++)
			err = get(dest, acl_names[i], NULL, 0) > 0
				      ? set(dest, acl_names[i], NULL, 0)
				      : 0;
	if (err || !extras->xattrs)
		return err;
	return set_owner_early(dest, attr) ?: write_xattrs(dest, extras->xattrs);
}
