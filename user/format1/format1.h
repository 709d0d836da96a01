/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reading a pool of the first release. Its records, frames and slots are today's. But its log
 * ends at two shared heads, its roots lie at fixed places, and its checkpoint takes positions.
 */
#ifndef FAMFS_FORMAT1_H
#define FAMFS_FORMAT1_H

#include "log/log.h"

#define FORMAT1_HEAD_AT(copy) (SUPER_AT(copy) + PAGE)
#define FORMAT1_ROOT_SIZE (124 * KIB)
#define FORMAT1_ROOT_AT(copy, generation)                                                          \
	(FORMAT1_ROOTS_AT(copy) + ((generation)&1) * FORMAT1_ROOT_SIZE)

/* The position is 0 if both heads are damaged. */
struct log_end format1_end(const struct volume *volume);
int format1_read_root(const struct volume *volume, uint64_t offset, struct generation *generation);
/* Sets the `chain` and `position` that the checkpoint's next frame, at `line`, must have. */
void format1_expect(const struct log *log, uint64_t line, struct media_frame *header);

#endif
