// SPDX-License-Identifier: LGPL-2.1-or-later
/* The status for a script. Where `df`, `hosts` or `fsck` has a key, this has the same. */
#include "status/status.h"

#include "lib/devices.h"
#include "lib/findings.h"

static void add_problems(json_object *list, const struct problems *problems)
{
	for (size_t i = 0; i < problems->count; i++) {
		json_object *item = json_item(list);

		json_text(item, "kind", problem_word(problems->at[i].kind));
		json_text(item, "what", problems->at[i].what);
		json_text(item, "next_step", problems->at[i].next_step);
	}
}

static void add_timing(json_object *object, const struct famfs_timing *timing)
{
	json_object *list;

	json_number(object, "count", timing->count);
	json_number(object, "total_ns", timing->total_ns);
	json_number(object, "longest_ns", timing->longest_ns);
	list = json_list(object, "buckets");
	for (uint32_t i = 0; i < FAMFS_TIMING_BUCKETS; i++) {
		json_object *item = json_item(list);

		json_number(item, "up_to_ns", FAMFS_TIMING_BOUND(i));
		json_number(item, "count", timing->buckets[i]);
	}
}

static void add_mount(json_object *report, const struct mount_status *mount)
{
	const struct call_server *server = &mount->server;

	json_text(report, "mount", mount->mount->dir);
	json_text(report, "front_end", mount->mount->fuse ? "fuse" : "module");
	if (mount->error) {
		json_null(report, "server_pid");
		return;
	}
	json_number(report, "server_pid", mount->facts.server_pid);
	json_text(report, "host", mount->facts.info.host);
	if (!mount->has_figures)
		return;
	json_text(report, "server_version", server->version);
	json_number(report, "keeper_pid", server->keeper_pid);
	json_truth(report, "read_only", server->read_only);
	json_truth(report, "nocto", server->nocto);
	json_number(report, "watchdog", server->watchdog);
	json_number(report, "restarts", server->restarts);
	json_number(report, "crashes", server->crashes);
	json_text(report, "last_crash", server->last_crash);
	json_number(report, "damage_met", server->damage);
	add_timing(json_group(report, "commits"), &server->commits);
	add_timing(json_group(report, "requests"), &server->requests);
}

static void add_users(json_object *list, const struct pool_status *pool)
{
	for (size_t i = 0; i < pool->user_count; i++) {
		json_object *item = json_item(list);

		json_number(item, "uid", pool->users[i].uid);
		json_number(item, "space", pool->users[i].space);
		json_number(item, "cached", pool->users[i].cached);
		json_number(item, "names", pool->users[i].names);
	}
}

static void add_holds(json_object *list, const struct pool_status *pool)
{
	for (size_t i = 0; i < pool->hold_count; i++) {
		json_object *item = json_item(list);

		json_text(item, "host", pool->holds[i].host);
		json_number(item, "slot", pool->holds[i].slot);
		json_text(item, "kind", hold_word(pool->holds[i].kind));
		json_text(item, "path", pool->holds[i].path);
		json_number(item, "id", pool->holds[i].id);
		if (pool->holds[i].kind >= FAMFS_HOLDS_SHARED_RANGE) {
			json_number(item, "start", pool->holds[i].start);
			json_number(item, "length", pool->holds[i].length);
		}
	}
}

static void add_facts(json_object *report, const struct pool_status *pool)
{
	const struct survey *survey = &pool->survey;
	json_object *list;

	survey_json_usage(survey, report);
	json_number(report, "cached", pool->cached);
	json_number(report, "available", pool_available(pool));
	json_number(report, "format_version", survey->info.format_version);
	list = json_list(report, "features");
	for (size_t i = 0; i < pool->feature_count; i++)
		json_text(json_item(list), "name", pool->features[i].name);
	list = json_list(report, "devices");
	for (size_t i = 0; i < pool->device_count; i++)
		device_json(&pool->devices[i], json_item(list));
	add_users(json_list(report, "users"), pool);
	list = json_list(report, "hosts");
	for (size_t i = 0; i < survey->host_count; i++)
		host_json(&survey->hosts[i], judged_state(pool, &survey->hosts[i]),
			  json_item(list));
	add_holds(json_list(report, "holds"), pool);
	survey_json_pins(survey, NULL, report);
}

static void add_subject(json_object *report, const struct subject *subject)
{
	const struct pool_status *pool = subject->pool;
	json_object *list;

	json_truth(report, "ok",
		   !pool->problems.count && !(subject->mount && subject->mount->problems.count));
	list = json_list(report, "problems");
	if (subject->mount) {
		add_problems(list, &subject->mount->problems);
		add_mount(report, subject->mount);
	}
	add_problems(list, &pool->problems);
	json_text(report, "pool", pool->path);
	json_truth(report, "readable", !pool->error);
	json_text(report, "read_from", pool->through_server ? "server" : "pool");
	if (!pool->error)
		add_facts(report, pool);
	json_truth(report, "checked", !pool->not_checked);
	if (pool->not_checked)
		json_text(report, "not_checked_because", pool->not_checked);
	list = json_list(report, "findings");
	for (size_t i = 0; i < pool->finding_count; i++)
		report_finding(list, &pool->findings[i]);
}

void status_print_json(const struct status *status, bool as_list)
{
	json_object *value = as_list ? json_new_list() : json_new();

	for (size_t i = 0; i < status->count; i++)
		add_subject(as_list ? json_item(value) : value, &status->subjects[i]);
	json_print(value);
}
