/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A pool of up to three device files, in a folder of their own. */
#ifndef UNIT_DEVICES_H
#define UNIT_DEVICES_H

#include "support.h"

#define DEVICE_SIZE (32 * MIB)

extern char devices_dir[];
const char *device(uint32_t index);
void name_pool_by(uint32_t index);
/* Returns the handle of the host "a", which made it. */
struct famfs *new_devices(uint32_t count);
/* Where no search finds it. */
void hide(uint32_t index);
void bring_back(uint32_t index);

/* `devices`, and the result of devices_of(), have a bit for each. */
famfs_id put_on(struct famfs *fs, const char *name, uint64_t size, uint32_t devices);
uint32_t devices_of(struct famfs *fs, const char *path);
/* Tries until every handle has followed. */
int remove_device(struct famfs *fs, const char *path, uint32_t flags);
/* Appends the finding's path and a blank to the string `said`. */
void note_path(void *said, const struct famfs_finding *finding);

#endif
