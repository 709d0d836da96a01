/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* One line of progress on stderr, if that is a terminal. Any thread may report. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

bool progress_is_shown(void);
/* Adds to the bytes that the work will take. The first call starts the clock. */
void progress_expect(uint64_t bytes);
/* A famfs_progress_fn; `context` is not used. */
void progress_add(void *context, uint64_t bytes);
void progress_clear(void);

#endif
