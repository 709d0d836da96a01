/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Looking at what might be another device of a pool, with no effect on it. */
#ifndef FAMFS_SEARCH_H
#define FAMFS_SEARCH_H

#include "pool/pool.h"

/* The identity is the same through any name. */
int device_look_up(const char *path, uint64_t *identity);
/* Reads from memory, past any cache. */
int device_peek(const char *path, uint64_t offset, void *buffer, size_t length);
/* The machine's devices of that kind; or the files beside it that its owner, or we, have made. */
int device_each_like(const struct pool_facts *like, void (*visit)(void *context, const char *path),
		     void *context);
/* In `buffer`, of PATH_MAX bytes; or `path` itself, if it leads nowhere. */
const char *device_real_path(const char *path, char *buffer);
/* Of $FAMFS_DEVICES, or NULL. */
const char *devices_named(void);

#endif
