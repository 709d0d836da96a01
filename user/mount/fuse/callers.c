// SPDX-License-Identifier: LGPL-2.1-or-later
/* What FUSE leaves the server to find out about a caller, and to do for it. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static bool is_in_group(fuse_req_t req, gid_t group)
{
	const int room = fuse_req_getgroups(req, 0, NULL);
	gid_t *groups = room > 0 ? calloc(room, sizeof(*groups)) : NULL;
	const int count = groups ? fuse_req_getgroups(req, room, groups) : 0;
	bool found = fuse_req_ctx(req)->gid == group;

	for (int i = 0; i < count && i < room; i++)
		found |= groups[i] == group;
	free(groups);
	return found;
}

/* Anyone has all capabilities in a user namespace of their own. */
static bool shares_users(pid_t pid)
{
	struct stat theirs, ours;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
	return !stat(path, &theirs) && !stat("/proc/self/ns/user", &ours) &&
	       theirs.st_ino == ours.st_ino;
}

static bool is_capable(fuse_req_t req, int capability)
{
	struct __user_cap_header_struct who = { _LINUX_CAPABILITY_VERSION_3,
						fuse_req_ctx(req)->pid };
	struct __user_cap_data_struct has[_LINUX_CAPABILITY_U32S_3];

	/* The pid is 0 if the caller is out of the server's sight. */
	if (!shares_users(who.pid) || syscall(SYS_capget, &who, has))
		return !fuse_req_ctx(req)->uid;
	return has[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

int check_access(fuse_req_t req, const struct famfs_stat *st, int flags)
{
	const uint32_t wanted = ((flags & O_ACCMODE) != O_WRONLY ? S_IROTH : 0) |
				((flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC ? S_IWOTH : 0);
	const uint32_t granted = fuse_req_ctx(req)->uid == st->uid ? st->mode >> 6
				 : is_in_group(req, st->gid)	   ? st->mode >> 3
								   : st->mode;

	return !(wanted & ~granted) || mount_of(req)->server->options.no_permissions ||
			       is_capable(req, CAP_DAC_OVERRIDE)
		       ? 0
		       : -EACCES;
}

/* Has this process, which is 0 if out of the server's sight, another root than the server? */
bool is_confined(uint32_t pid)
{
	const unsigned int wanted = STATX_INO | STATX_MNT_ID;
	struct statx theirs, ours;
	char root[32];

	/* Each mount namespace has its own mount ids. */
	snprintf(root, sizeof(root), "/proc/%u/root", pid);
	return statx(AT_FDCWD, root, AT_STATX_DONT_SYNC, wanted, &theirs) ||
	       statx(AT_FDCWD, "/", AT_STATX_DONT_SYNC, wanted, &ours) ||
	       theirs.stx_mnt_id != ours.stx_mnt_id || theirs.stx_ino != ours.stx_ino;
}

bool may_have_mapped(fuse_req_t req, famfs_id id)
{
	char path[32], *line = NULL, access[5];
	uint32_t high, low;
	bool found = false;
	size_t room = 0;
	uintmax_t inode;
	FILE *maps;

	snprintf(path, sizeof(path), "/proc/%u/maps", fuse_req_ctx(req)->pid);
	maps = fopen(path, "re");
	if (!maps)
		return true;
	while (!found && getline(&line, &room, maps) > 0)
		/* NOLINTNEXTLINE(cert-err34-c): the kernel wrote the numbers */
		found = sscanf(line, "%*s %4s %*s %x:%x %ju", access, &high, &low, &inode) == 4 &&
			inode == id && access[1] == 'w' && access[3] == 's' &&
			makedev(high, low) == mount_of(req)->server->ledger.head->device;
	free(line);
	fclose(maps);
	return found;
}

bool keeps_setgid(fuse_req_t req, const struct famfs_stat *st)
{
	return is_in_group(req, st->gid) || is_capable(req, CAP_FSETID);
}

bool may_chmod(fuse_req_t req, const struct famfs_stat *st)
{
	return fuse_req_ctx(req)->uid == st->uid || !fuse_req_ctx(req)->uid;
}

void drop_set_ids(fuse_req_t req, const struct famfs_stat *st, struct famfs_attr *attr)
{
	if (S_ISDIR(st->mode) || !(st->mode & (S_ISUID | S_ISGID)))
		return;
	attr->mode = st->mode & 07777 & ~S_ISUID;
	if (st->mode & S_ISGID && (st->mode & S_IXGRP || !keeps_setgid(req, st)))
		attr->mode &= ~S_ISGID;
	if (attr->mode != (st->mode & 07777))
		attr->set |= FAMFS_SET_MODE;
}

bool has_capabilities(struct famfs *fs, const struct famfs_stat *st)
{
	return st->flags & FAMFS_STAT_XATTRS &&
	       famfs_getxattr(fs, st->id, CAPABILITIES_XATTR, NULL, 0) >= 0;
}

/* With no receipt, as it does no harm twice. */
int drop_privileges(fuse_req_t req, famfs_id id, bool set_ids)
{
	struct fuse_mount *mount = mount_of(req);
	struct famfs *fs = mount->server->fs;
	struct famfs_attr attr = { 0 };
	struct famfs_stat st;
	int err = famfs_stat(fs, id, &st);

	if (!err && has_capabilities(fs, &st))
		err = famfs_commit(fs,
				   &(struct famfs_change){ .kind = FAMFS_REMOVE_XATTR,
							   .id = id,
							   .name = CAPABILITIES_XATTR },
				   1, 0);
	if (err && err != -ENODATA)
		return err;
	if (set_ids)
		drop_set_ids(req, &st, &attr);
	if (!attr.set)
		return 0;
	err = famfs_setattr(fs, id, &attr);
	fuse_lowlevel_notify_inval_inode(mount->session, id, -1, 0);
	return err;
}
