/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What only formatting asks of a pool's file or device. */
#ifndef FAMFS_DEVICE_H
#define FAMFS_DEVICE_H

#include "pool/pool.h"

/* How far from either end of a pool other file systems keep their signatures. */
#define SIGNATURE_REACH (4 * MIB + 256 * KIB)

/* -EBUSY if the kernel has a block device mounted. */
int device_check_unclaimed(const char *path);
/* Creates or resizes a pool file, sparse. */
int device_size_file(const char *path, uint64_t size, bool *created);
/* Names another file system or partition table that the pool holds, or gives "". */
int device_signature(struct pool *pool, char *type, size_t size);

#endif
