/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The library stores the owner and mode that it is given, so its callers keep this rule. */
#ifndef MOUNT_INHERIT_H
#define MOUNT_INHERIT_H

#include <famfs.h>
#include <stdbool.h>
#include <sys/stat.h>

/* A setgid directory hands on its group, unless one was chosen, and to a directory its bit. */
static inline void attr_inherit(const struct famfs_stat *parent, bool directory,
				struct famfs_attr *attr)
{
	if (!(parent->mode & S_ISGID))
		return;
	if (!(attr->set & FAMFS_SET_GID))
		attr->gid = parent->gid;
	attr->set |= FAMFS_SET_GID;
	if (directory)
		attr->mode |= S_ISGID;
}

#endif
