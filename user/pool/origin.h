/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading the files that cached files are copies of. The simulator has its own. */
#ifndef FAMFS_ORIGIN_H
#define FAMFS_ORIGIN_H

#include "base/base.h"
#include "famfs.h"

/*
 * Reads a range with the rights of the origin's user, and only then checks that
 * the file is still the one described: bytes of another version never come back.
 * Gives whole pages, zeros past the end; free() them.
 */
int origin_read(const struct famfs_origin *origin, uint64_t offset, uint64_t length,
		uint8_t **bytes);

#endif
