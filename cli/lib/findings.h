/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What fsck and scrub find, and their exit statuses, which are those of fsck(8). */
#ifndef CLI_FINDINGS_H
#define CLI_FINDINGS_H

#include <famfs.h>

enum {
	FSCK_CLEAN = 0,
	FSCK_REPAIRED = 1,
	FSCK_DAMAGED = 4,
	FSCK_FAILED = 8,
	FSCK_USAGE = 16
};

/* `context` is a JSON list to add the finding to, or NULL to print it. */
famfs_finding_fn report_finding;

#endif
