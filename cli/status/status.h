/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What `famfs status` finds out, and the steps that gather, judge and print it. */
#ifndef CLI_STATUS_H
#define CLI_STATUS_H

#include "lib/survey.h"

/* A joined host is silent if its heartbeat stands still for so long. */
#define SILENT_SECONDS 2
/* A pool is nearly full with less than so many percent available. */
#define FULL_PERCENT 10

enum problem_kind {
	/* Of a pool. */
	PROBLEM_UNREADABLE,
	PROBLEM_SILENT_HOST,
	PROBLEM_DAMAGED_HOST,
	PROBLEM_DAMAGE,
	PROBLEM_MISSING_DEVICE,
	PROBLEM_LEAVING_DEVICE,
	PROBLEM_FULL,
	/* Of a mount. */
	PROBLEM_NO_ANSWER,
	PROBLEM_FAILED,
	PROBLEM_NO_KEEPER,
	PROBLEM_DAMAGE_MET,
	PROBLEM_KINDS
};

struct problem {
	enum problem_kind kind;
	char *what, *next_step;
};

struct problems {
	struct problem *at;
	size_t count;
};

struct pool_status {
	struct pool_status *next;
	char *path;
	bool through_server;
	int error; /* unless 0, only `why`, the findings and perhaps the UUID are known */
	char *why;
	struct survey survey;
	uint64_t silent; /* a bit for each slot */
	uint64_t cached; /* bytes, of all users */
	struct famfs_user *users;
	struct famfs_hold *holds;
	struct famfs_feature *features;
	struct famfs_finding *findings; /* of damage */
	struct famfs_device *devices;
	size_t device_count, user_count, hold_count, feature_count, finding_count;
	char *not_checked; /* why the metadata was not, or NULL */
	struct problems problems;
};

struct mount_status {
	const struct mount *mount;
	char *pool;    /* names it now, which the mount table's source may not */
	char *devices; /* for name_devices() */
	int error;     /* unless 0, only `why` and `pool` are known */
	char *why;
	struct call_mount facts;
	bool has_figures; /* a server of an earlier release has none */
	struct call_server server;
	struct problems problems;
};

/* What one operand names. Subjects may share a pool. */
struct subject {
	struct pool_status *pool;
	struct mount_status *mount; /* or NULL */
};

struct status {
	bool quick; /* check no metadata */
	struct subject *subjects;
	size_t count;
	struct pool_status *pools; /* all that were tried, so that none is read twice */
};

/* ---- gather.c: a failure is one more fact, so these have no result ---- */

void gather_operand(struct status *status, const char *operand);
void gather_mounts(struct status *status);
void status_free(struct status *status);

/* ---- pool.c ---- */

void pool_read_directly(struct pool_status *pool, bool quick);
/* `dir` is in a mount of it. */
void pool_read_through(struct pool_status *pool, const char *dir);
void pool_status_free(struct pool_status *pool);

/* ---- judge.c ---- */

/* Fills in the problems. Returns whether there is any. */
bool judge(struct status *status);
void problems_free(struct problems *problems);
const char *problem_word(enum problem_kind kind);
const char *hold_word(uint32_t kind);
/* As host_state_word(), or "silent". */
const char *judged_state(const struct pool_status *pool, const struct famfs_host *host);
/* Bytes that are free, or that cached files would give up. */
uint64_t pool_available(const struct pool_status *pool);

/* ---- text.c, json.c and prometheus.c ---- */

void status_print_text(const struct status *status, bool verbose);
void status_print_json(const struct status *status, bool as_list);
void status_print_prometheus(const struct status *status);

#endif
