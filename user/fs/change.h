/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* One change of famfs_commit(), inside its transaction. */
#ifndef FAMFS_CHANGE_H
#define FAMFS_CHANGE_H

#include "file/file.h"

/*
 * Checks the change, whose ids are real, and adds its records. It adds none if a
 * check fails, so that the other changes can go on without a reload.
 */
int change_put(struct txn *txn, struct famfs_change *change);
/* After the commit, still inside the transaction. */
void change_done(struct famfs *fs, const struct famfs_change *change);
/* About how many bytes of records it makes. */
uint64_t change_size(const struct famfs_change *change);

#endif
