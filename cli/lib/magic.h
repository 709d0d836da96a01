/* SPDX-License-Identifier: LGPL-2.1-or-later */
#ifndef CLI_MAGIC_H
#define CLI_MAGIC_H

/*
 * 1 or 0, by the magic, as a pool that does not open just now is one all the same. A negative errno
 * if it might be one, and can't be read.
 */
int holds_famfs(const char *path);

#endif
