/* SPDX-License-Identifier: LGPL-2.1-or-later */
#ifndef CLI_MAGIC_H
#define CLI_MAGIC_H

#include <stdbool.h>

/* Goes by the magic, as a pool that does not open just now is one all the same. */
bool holds_famfs(const char *path);

#endif
