// SPDX-License-Identifier: LGPL-2.1-or-later
/* The facts of one pool, from an observer's handle or from a mount's server. */
#include "status/status.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "status/ask.h"

#define LOOK_MICROSECONDS 50000

/* One of the two is set. */
struct source {
	struct famfs *fs;
	const char *dir;
};

#define read_list(source, function, op, items, count)                                              \
	((source)->fs ? function((source)->fs, items, count)                                       \
		      : ask_list((source)->dir, op, sizeof(**(items)), (void **)(items), count))

/* A server of an earlier release lacks some lists. */
static int if_known(int err)
{
	return err == -EOPNOTSUPP ? 0 : err;
}

static uint64_t slot_bit(const struct famfs_host *host)
{
	_Static_assert(FAMFS_HOSTS_MAX <= 64, "a word has a bit for each slot");
	return UINT64_C(1) << host->slot % FAMFS_HOSTS_MAX;
}

static int read_hosts(const struct source *source, struct survey *survey)
{
	free(survey->hosts);
	survey->hosts = NULL;
	survey->host_count = 0;
	return read_list(source, famfs_hosts, CALL_HOSTS, &survey->hosts, &survey->host_count);
}

/*
 * A heartbeat is a time by its host's clock, so only its moving means anything here. A host that
 * comes or goes meanwhile is not silent.
 */
static int watch_hosts(const struct source *source, struct pool_status *pool)
{
	struct survey *survey = &pool->survey;
	int64_t first[FAMFS_HOSTS_MAX] = { 0 };
	int err = read_hosts(source, survey);
	const double deadline = seconds_now() + SILENT_SECONDS;

	for (size_t i = 0; !err && i < survey->host_count; i++) {
		const struct famfs_host *host = &survey->hosts[i];

		first[host->slot % FAMFS_HOSTS_MAX] = host->heartbeat;
		pool->silent |= host->state == FAMFS_HOST_JOINED ? slot_bit(host) : 0;
	}
	/* The last look begins after the deadline, however long this process was held up. */
	for (bool last = false; !err && pool->silent && !last;) {
		uint64_t still = 0;

		usleep(LOOK_MICROSECONDS);
		last = seconds_now() >= deadline;
		err = read_hosts(source, survey);
		for (size_t i = 0; !err && i < survey->host_count; i++) {
			const struct famfs_host *host = &survey->hosts[i];

			if (host->state == FAMFS_HOST_JOINED &&
			    host->heartbeat == first[host->slot % FAMFS_HOSTS_MAX])
				still |= slot_bit(host);
		}
		pool->silent &= still;
	}
	return err;
}

static int read_usage(const struct source *source, struct survey *survey)
{
	struct call call = { 0 };
	int err;

	if (source->fs)
		return famfs_usage(source->fs, &survey->usage)
			       ?: famfs_info(source->fs, &survey->info);
	err = ask_call(source->dir, CALL_USAGE, &call);
	survey->usage = call.usage;
	return err;
}

static void terminate_names(struct pool_status *pool)
{
	for (size_t i = 0; i < pool->survey.host_count; i++)
		terminate(pool->survey.hosts[i].name);
	for (size_t i = 0; i < pool->survey.pin_count; i++) {
		terminate(pool->survey.pins[i].host);
		terminate(pool->survey.pins[i].name);
	}
	for (size_t i = 0; i < pool->hold_count; i++) {
		terminate(pool->holds[i].host);
		terminate(pool->holds[i].path);
	}
	for (size_t i = 0; i < pool->feature_count; i++)
		terminate(pool->features[i].name);
	for (size_t i = 0; i < pool->device_count; i++) {
		terminate(pool->devices[i].path);
		terminate(pool->devices[i].trouble);
	}
}

static int read_facts(const struct source *source, struct pool_status *pool)
{
	struct survey *survey = &pool->survey;
	/* First, as it may take a while, and the rest should be fresh. */
	int err = watch_hosts(source, pool) ?: read_usage(source, survey);

	if (!err)
		err = if_known(read_list(source, famfs_users, CALL_USERS, &pool->users,
					 &pool->user_count));
	if (!err)
		err = read_list(source, famfs_pins, CALL_PINS, &survey->pins, &survey->pin_count);
	if (!err)
		err = if_known(read_list(source, famfs_holds, CALL_HOLDS, &pool->holds,
					 &pool->hold_count));
	if (!err)
		err = if_known(read_list(source, famfs_features, CALL_FEATURES, &pool->features,
					 &pool->feature_count));
	if (!err)
		err = if_known(read_list(source, famfs_devices, CALL_DEVICES, &pool->devices,
					 &pool->device_count));
	if (err)
		return err;
	terminate_names(pool);
	for (size_t i = 0; i < pool->user_count; i++)
		pool->cached += pool->users[i].cached;
	return 0;
}

static void note_result(struct pool_status *pool, int err)
{
	pool->error = err;
	pool->why = err ? must(strdup(why(err))) : NULL;
}

static void note_finding(void *context, const struct famfs_finding *finding)
{
	struct pool_status *pool = context;

	if (finding->kind != FAMFS_DAMAGE)
		return;
	pool->findings =
		must(reallocarray(pool->findings, pool->finding_count + 1, sizeof(*finding)));
	pool->findings[pool->finding_count++] = (struct famfs_finding){
		.kind = finding->kind,
		.what = must(strdup(finding->what)),
		.offset = finding->offset,
		.length = finding->length,
	};
}

void pool_read_directly(struct pool_status *pool, bool quick)
{
	const struct famfs_options observe = { .flags = FAMFS_OBSERVE | FAMFS_MANUAL };
	struct source source = { 0 };
	struct famfs_verdict verdict;
	int err = famfs_open(pool->path, &observe, &source.fs);

	note_result(pool, err ?: read_facts(&source, pool));
	if (!err)
		famfs_close(source.fs);
	if (quick) {
		pool->not_checked = must(strdup("--quick was given"));
		return;
	}
	/* The check would call it damage, which no repair mends. */
	for (size_t i = 0; i < pool->device_count; i++)
		if (pool->devices[i].flags & FAMFS_DEVICE_MISSING) {
			pool->not_checked = must(strdup("a device is missing"));
			return;
		}
	/* Of a pool that does not open too, as damage may be why. */
	err = famfs_check(pool->path, NULL, 0, note_finding, pool, &verdict);
	if (err)
		pool->not_checked = must(strdup(why(err)));
}

void pool_read_through(struct pool_status *pool, const char *dir)
{
	pool->through_server = true;
	pool->not_checked = must(strdup("that needs access to the pool itself"));
	note_result(pool, read_facts(&(struct source){ .dir = dir }, pool));
}

void pool_status_free(struct pool_status *pool)
{
	for (size_t i = 0; i < pool->finding_count; i++)
		free((char *)pool->findings[i].what);
	free(pool->findings);
	survey_free(&pool->survey);
	problems_free(&pool->problems);
	free(pool->devices);
	free(pool->users);
	free(pool->holds);
	free(pool->features);
	free(pool->not_checked);
	free(pool->why);
	free(pool->path);
	free(pool);
}
