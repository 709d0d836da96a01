/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Facts about a POOL|DIR, from its mount's server or from the pool. Errors are for fail(). */
#ifndef CLI_SURVEY_H
#define CLI_SURVEY_H

#include "lib/pools.h"
#include "lib/report.h"

struct survey {
	struct famfs_info info;
	struct famfs_usage usage;
	struct famfs_host *hosts;
	struct famfs_pin *pins;
	size_t host_count, pin_count;
};

/* `flags` are famfs_open()'s. Call survey_free() whatever the result. */
int survey_take(const struct target *target, uint32_t flags, struct survey *survey);
void survey_free(struct survey *survey);

/* Who pins what. Unless `all`, only the largest. */
void survey_print_pins(struct survey *survey, bool all);
/* Adds "pins": those of one host, or all if `host` is NULL. */
void survey_json_pins(const struct survey *survey, const char *host, json_object *object);
void survey_json_usage(const struct survey *survey, json_object *object);

const char *host_state_word(const struct famfs_host *host);
/* In ns. It is only as right as the two hosts' clocks agree. */
int64_t host_heartbeat_age(const struct famfs_host *host);
void host_json(const struct famfs_host *host, const char *state, json_object *object);

#endif
