/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Each verb is defined in the file of its name. */
#ifndef CLI_VERBS_H
#define CLI_VERBS_H

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/args.h"
#include "lib/report.h"

extern const struct verb verb_cache, verb_cat, verb_doctor, verb_pcq, verb_check, verb_chkread,
	verb_cp, verb_creat, verb_df, verb_flush, verb_fsck, verb_getmap, verb_hosts, verb_device,
	verb_grow, verb_defrag, verb_keep, verb_quota, verb_log, verb_logplay, verb_ls, verb_mkdir,
	verb_mkfs, verb_mkmeta, verb_mount, verb_mv, verb_rm, verb_run, verb_scrub, verb_status,
	verb_umount, verb_verify;

#endif
