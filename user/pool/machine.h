/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the library takes from the machine that it runs on, beside the pool. */
#ifndef FAMFS_MACHINE_H
#define FAMFS_MACHINE_H

#include <signal.h>

#include "base/base.h"
#include "famfs.h"

struct identity {
	uint64_t key; /* stays over reboots and renames; never 0 */
	char name[FAMFS_HOST_NAME_MAX + 1];
};

/* From `name`, or else $FAMFS_HOST, or else the machine id. */
int machine_identity(const char *name, struct identity *identity);
int machine_boot_id(uint64_t *boot);
/* Equal for all nodes of one device, in any container, until the device goes. Or names a file. */
uint64_t machine_device_id(const char *path);

int64_t machine_clock(void); /* monotonic ns */
int64_t machine_time(void);  /* ns since 1970 */
void machine_sleep(int64_t ns);
uint64_t machine_random(void);

/* Puts off every signal that can wait, so that ^C never leaves a commit for others to finish. */
void machine_block_signals(sigset_t *saved);
void machine_restore_signals(const sigset_t *saved);

#endif
