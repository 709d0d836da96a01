/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * All that could wait for a mount's server, with a time limit. Errors are for why(), and no
 * answer in time is -ETIMEDOUT. These fork, so have no other thread.
 */
#ifndef CLI_STATUS_ASK_H
#define CLI_STATUS_ASK_H

#include "lib/mounts.h"

/* What a path names: a place in a mount, or else a pool. */
struct named {
	const struct mount *mount;
	char path[PATH_MAX]; /* a directory in that mount; or the pool, with no symlinks */
};

int ask_what_is(const char *operand, struct named *named);
/* As mount_call() with no inputs, and mount_list(). */
int ask_call(const char *dir, enum call_op op, struct call *call);
int ask_list(const char *dir, enum call_op op, size_t item_size, void **items, size_t *count);

/* A mount's server may be another user's program, so its texts are not taken on trust. */
#define terminate(text) ((text)[sizeof(text) - 1] = '\0')

#endif
