// SPDX-License-Identifier: LGPL-2.1-or-later
/* FUSE requests about extended attributes, which include ACLs. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

static void reply(fuse_req_t req, int length, const char *bytes, size_t size)
{
	if (length < 0)
		reply_error(req, length, -ENODATA);
	else if (!size)
		fuse_reply_xattr(req, length);
	else if ((size_t)length > size)
		fuse_reply_err(req, ERANGE);
	else
		fuse_reply_buf(req, bytes, length);
}

static void do_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t size)
{
	char value[FAMFS_XATTR_MAX];

	reply(req, famfs_getxattr(mount_of(req)->server->fs, id, name, value, sizeof(value)), value,
	      size);
}

static int hide_trusted(char *names, int length)
{
	char *out = names;

	for (const char *name = names, *next; name < names + length; name = next) {
		next = name + strlen(name) + 1;
		if (strncmp(name, "trusted.", strlen("trusted.")))
			out = (char *)memmove(out, name, next - name) + (next - name);
	}
	return (int)(out - names);
}

static void do_listxattr(fuse_req_t req, fuse_ino_t id, size_t size)
{
	char *names = malloc(FAMFS_XATTRS_MAX);
	const int length =
		names ? famfs_listxattr(mount_of(req)->server->fs, id, names, FAMFS_XATTRS_MAX)
		      : -ENOMEM;

	reply(req, length > 0 && fuse_req_ctx(req)->uid ? hide_trusted(names, length) : length,
	      names, size);
	free(names);
}

static void change(fuse_req_t req, famfs_id id, const char *name, const char *value, size_t size,
		   uint32_t flags)
{
	struct fuse_mount *mount = mount_of(req);
	struct fuse_file *record = served_find(mount->server, id);
	const int err = handle_setxattr(mount->server, id, name, value, size, flags);

	if (record)
		direct_expire(&mount->direct, record);
	served_put(mount->server, record);
	reply_error(req, err, -ENOENT);
}

static void do_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value,
			size_t size, int flags)
{
	struct famfs_stat st;
	const bool drops_setgid = !famfs_stat(mount_of(req)->server->fs, id, &st) &&
				  st.mode & S_ISGID && !keeps_setgid(req, &st);

	change(req, id, name, value, size,
	       (flags & XATTR_CREATE ? FAMFS_NOREPLACE : 0) |
		       (flags & XATTR_REPLACE ? FAMFS_EXISTING : 0) |
		       (drops_setgid ? FAMFS_DROP_SETGID : 0));
}

static void do_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
	change(req, id, name, NULL, 0, 0);
}

void fuse_xattr_operations(struct fuse_lowlevel_ops *ops)
{
	ops->getxattr = do_getxattr;
	ops->listxattr = do_listxattr;
	ops->setxattr = do_setxattr;
	ops->removexattr = do_removexattr;
}
