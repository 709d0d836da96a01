/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What makes famfs_view() cheap. */
#ifndef FAMFS_VIEW_H
#define FAMFS_VIEW_H

#include "file/file.h"

struct window;

/* Without any lock, and before the others: does the cache rule's work for a range, with threads. */
int views_prepare(struct open_node *n, uint64_t offset, uint64_t length,
		  const struct famfs_fill_options *options);
/* Where the span lies in the handle's read-only mapping of the pool; NULL if it does not. */
void *views_borrow(struct famfs *fs, struct span span, struct window **lender);
void views_give_back(struct window *lender);
/* With the mutex: lets go of the devices that have left. */
void views_follow_devices(struct famfs *fs);
void views_end(struct famfs *fs);

#endif
