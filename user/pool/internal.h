/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Shared by the files that implement pool.h on real memory. */
#ifndef FAMFS_POOL_INTERNAL_H
#define FAMFS_POOL_INTERNAL_H

#include <sys/stat.h>

#include "pool/pool.h"

struct pool {
	struct pool_facts facts;
	uint8_t *memory;
	struct pool_view whole;
	int fd;	      /* POOL_PROCESS; never mapped, so that it ends with the process */
	int anchor;   /* POOL_ANCHOR */
	int aperture; /* from the module, mapped in the device's place; or negative */
	bool coherent;
	bool flush_streams;
	bool inherited;
	char *path;
	struct pool *next_open;
};

/* Learns the kind, size and alignment. */
int device_describe(int fd, const struct stat *st, struct pool_facts *facts);
/* Does mmap of the descriptor reach the memory? If not, only an aperture does. */
bool device_maps_itself(int fd, const struct pool_facts *facts);
/* Returns a descriptor that maps a device directly, through the module. */
int device_aperture(int fd);

/* Makes a bus error in an access to the pool an -EIO. */
void memory_catch_faults(void);

#endif
