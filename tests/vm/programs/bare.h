/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Drives the module by its ioctls, with no library and no file system in the pool. */
#ifndef VM_BARE_H
#define VM_BARE_H

#include <famfs_kernel.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "check.h"

#define DATA_START (2 * MIB)
#define POOL_SIZE (64 * MIB)

struct batch {
	size_t length;
	_Alignas(8) char bytes[16 * KIB];
};

struct bare {
	int pool, channel;
	uint8_t *memory; /* the pool, through an aperture */
	pthread_t worker;
	/* Fills in the reply. If NULL, every request succeeds. */
	void (*answer)(struct bare *bare, struct famfs_ioc_serve *serve);
};

struct famfs_sync_op *add_op(struct batch *batch, uint32_t kind, uint64_t id, const void *payload,
			     size_t length);
struct famfs_sync_op *add_node(struct batch *batch, uint64_t id, const struct famfs_sync_node *attr,
			       const struct famfs_sync_extent *extents, size_t count);
struct famfs_sync_op *add_link(struct batch *batch, uint64_t id, uint64_t dir, const char *name);
void add_event(struct batch *batch, uint32_t kind, uint64_t id, uint64_t dir, const char *name);
/* Empties the batch, whose ops then hold their results. Returns as the ioctl does. */
int send_batch(const struct bare *bare, struct batch *batch);

struct famfs_ioc_create create_arguments(int pool);
/* Mounts an empty tree on `dir`, with one worker, and makes it the current directory. */
void bare_mount(struct bare *bare, const char *pool, const char *dir, unsigned long flags);
/* Puts a file of one extent in the root. */
void bare_file(const struct bare *bare, uint64_t id, const char *name, uint64_t offset,
	       uint64_t size);
void bare_unmount(struct bare *bare, const char *dir);

#endif
