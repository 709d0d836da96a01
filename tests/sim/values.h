/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Files that are written once, and whose bytes follow from their ids: they need no model. */
#ifndef SIM_VALUES_H
#define SIM_VALUES_H

#include "model.h"

#define VALUE_MAX (3 * CHUNK)

/* Unless `is_charged`, the draft is not told of `dir`. Returns an error that is not excusable too.
 */
int value_put(struct famfs *fs, famfs_id dir, const char *name, uint64_t size, bool is_charged);
/* NULL if it is not there, or for an excusable error. */
struct famfs_file *value_open(struct famfs *fs, famfs_id dir, const char *name);
void value_check(struct famfs_file *file);
void value_check_mapping(struct famfs *fs, famfs_id id, const void *address, uint64_t length);
/* Calls `check` on the catalog after each commit. No host may have a dirty line in free space. */
void values_watch(void (*check)(const struct famfs *oracle));

#endif
