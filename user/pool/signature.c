/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Other file systems' signatures, by libblkid. */
#include <blkid/blkid.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pool/device.h"

static int copy_out(struct pool *pool, int fd, uint64_t offset, uint64_t length)
{
	uint8_t page[PAGE];

	pool_refresh(pool, offset, length);
	for (uint64_t end = offset + length; offset < end; offset += PAGE) {
		const size_t part = min_u64(PAGE, end - offset);

		/* A poisoned page has no signature to lose. */
		if (!pool_read(pool, offset, page, part) &&
		    pwrite(fd, page, part, (off_t)offset) != (ssize_t)part)
			return fail_system("can't look for a file system");
	}
	return 0;
}

static int probe(int fd, char *type, size_t size)
{
	blkid_probe prober = blkid_new_probe();
	const char *found;

	if (!prober || blkid_probe_set_device(prober, fd, 0, 0)) {
		blkid_free_probe(prober);
		return refuse(ENOMEM);
	}
	blkid_probe_enable_partitions(prober, 1);
	if (blkid_do_fullprobe(prober) == 0 &&
	    (!blkid_probe_lookup_value(prober, "TYPE", &found, NULL) ||
	     !blkid_probe_lookup_value(prober, "PTTYPE", &found, NULL)))
		snprintf(type, size, "%s", found);
	blkid_free_probe(prober);
	return 0;
}

/* libblkid wants read(2), which /dev/dax lacks: it gets a sparse copy of the two ends. */
int device_signature(struct pool *pool, char *type, size_t size)
{
	const uint64_t total = pool_facts(pool)->size, reach = min_u64(total, SIGNATURE_REACH);
	const int fd = memfd_create("famfs-probe", MFD_CLOEXEC);
	int err;

	type[0] = '\0';
	if (fd < 0)
		return fail_system("can't look for a file system");
	err = ftruncate(fd, (off_t)total) ? fail_system("can't look for a file system") : 0;
	err = err ?: copy_out(pool, fd, 0, reach);
	err = err ?: copy_out(pool, fd, total - reach, reach);
	err = err ?: probe(fd, type, size);
	close(fd);
	return err;
}
