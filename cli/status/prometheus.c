// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The status in Prometheus's text format. That wants all samples of a metric together, so each
 * metric collects its own while the pools and mounts go by.
 */
#include "status/status.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/devices.h"
#include "mount/times.h"

struct metric {
	struct metric *next;
	const char *name;
	FILE *stream;
	char *text;
	size_t length;
};

/* Where samples go, and the labels that they get. */
struct sink {
	struct metric **metrics;
	char *labels;
};

static FILE *stream_of(const struct sink *sink, const char *name, const char *type,
		       const char *help)
{
	struct metric **at = sink->metrics, *metric;

	while (*at && strcmp((*at)->name, name))
		at = &(*at)->next;
	if (*at)
		return (*at)->stream;
	metric = *at = must(calloc(1, sizeof(*metric)));
	metric->name = name;
	metric->stream = must(open_memstream(&metric->text, &metric->length));
	fprintf(metric->stream, "# HELP famfs_%s %s.\n# TYPE famfs_%s %s\n", name, help, name,
		type);
	return metric->stream;
}

/*
 * A value must be UTF-8, and two names must not become one series. So a byte that is not text is
 * spelled in octal as on a terminal, and a backslash is doubled, before the format's own escapes.
 */
static void print_value(FILE *stream, const char *text)
{
	for (const uint8_t *in = (const uint8_t *)text; *in;) {
		const size_t length = *in < ' ' || *in == 0x7f ? 0 : utf8_length(in);

		if (!length)
			fprintf(stream, "\\\\%03o", *in);
		else if (*in == '\\')
			fputs("\\\\\\\\", stream);
		else if (*in == '"')
			fputs("\\\"", stream);
		else
			fwrite(in, 1, length, stream);
		in += length ?: 1;
	}
}

static void add_label(struct sink *sink, const char *key, const char *value)
{
	char *before = sink->labels;
	size_t length;
	FILE *stream = must(open_memstream(&sink->labels, &length));

	fprintf(stream, "%s%s%s=\"", before ?: "", before ? "," : "", key);
	print_value(stream, value);
	fputc('"', stream);
	must(fclose(stream) ? NULL : sink->labels);
	free(before);
}

static void add_number_label(struct sink *sink, const char *key, uint32_t number)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", number);
	add_label(sink, key, text);
}

/* A sink with one more label. free() its labels. */
static struct sink with(const struct sink *sink, const char *key, const char *value)
{
	struct sink more = { sink->metrics, sink->labels ? must(strdup(sink->labels)) : NULL };

	add_label(&more, key, value);
	return more;
}

static void sample(const struct sink *sink, const char *name, const char *type, uint64_t value,
		   const char *help)
{
	fprintf(stream_of(sink, name, type, help), "famfs_%s{%s} %" PRIu64 "\n", name, sink->labels,
		value);
}

static void gauge(const struct sink *sink, const char *name, uint64_t value, const char *help)
{
	sample(sink, name, "gauge", value, help);
}

static void counter(const struct sink *sink, const char *name, uint64_t value, const char *help)
{
	sample(sink, name, "counter", value, help);
}

static void gauge_by(const struct sink *sink, const char *name, const char *key, const char *word,
		     uint64_t value, const char *help)
{
	const struct sink more = with(sink, key, word);

	gauge(&more, name, value, help);
	free(more.labels);
}

static void histogram(const struct sink *sink, const char *name, const struct famfs_timing *timing,
		      const char *help)
{
	FILE *stream = stream_of(sink, name, "histogram", help);
	uint64_t count = 0;

	for (uint32_t i = 0; i < FAMFS_TIMING_BUCKETS; i++) {
		count += timing->buckets[i];
		fprintf(stream, "famfs_%s_bucket{%s,le=\"%.7g\"} %" PRIu64 "\n", name, sink->labels,
			(double)FAMFS_TIMING_BOUND(i) / NS, count);
	}
	/* The server counts on while it is asked, and the buckets must not exceed the whole. */
	count = timing->count > count ? timing->count : count;
	fprintf(stream, "famfs_%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, sink->labels, count);
	fprintf(stream, "famfs_%s_sum{%s} %.9f\n", name, sink->labels,
		(double)timing->total_ns / NS);
	fprintf(stream, "famfs_%s_count{%s} %" PRIu64 "\n", name, sink->labels, count);
}

/* Every kind from `first` to `last`, so that a series is there before its problem is. */
static void put_problems(const struct sink *sink, const char *name, const struct problems *problems,
			 enum problem_kind first, enum problem_kind last)
{
	for (enum problem_kind kind = first; kind <= last; kind++) {
		uint64_t count = 0;

		for (size_t i = 0; i < problems->count; i++)
			count += problems->at[i].kind == kind;
		gauge_by(sink, name, "kind", problem_word(kind), count,
			 "Problems that need a person");
	}
}

static void put_host(const struct sink *of_pool, const struct pool_status *pool,
		     const struct famfs_host *host)
{
	static const char *const states[] = { "idle", "joined", "silent", "evicted", "damaged" };
	struct sink sink = with(of_pool, "host", host->name);

	add_number_label(&sink, "slot", host->slot);
	for (size_t i = 0; i < sizeof(states) / sizeof(*states); i++)
		gauge_by(&sink, "host_state", "state", states[i],
			 !strcmp(states[i], judged_state(pool, host)),
			 "1 for the state that the host is in");
	gauge(&sink, "host_processes", host->processes, "Handles that the host has open");
	gauge(&sink, "host_pinned_bytes", host->pinned, "Space that the host keeps from reuse");
	gauge(&sink, "host_lag_bytes", host->lag, "Log that the host has yet to acknowledge");
	gauge(&sink, "host_watchdog_seconds", host->watchdog,
	      "Silence after which the host is evicted, or 0");
	for (uint32_t kind = FAMFS_HOLDS_SHARED; kind <= FAMFS_HOLDS_EXCLUSIVE_RANGE; kind++) {
		uint64_t count = 0;

		for (size_t i = 0; i < pool->hold_count; i++)
			count += pool->holds[i].slot == host->slot && pool->holds[i].kind == kind;
		gauge_by(&sink, "host_holds", "kind", hold_word(kind), count,
			 "Locks and file sizes that the host holds");
	}
	free(sink.labels);
}

static void put_user(const struct sink *of_pool, const struct famfs_user *user)
{
	struct sink sink = { of_pool->metrics, must(strdup(of_pool->labels)) };

	add_number_label(&sink, "uid", user->uid);
	gauge(&sink, "user_bytes", user->space, "Space of the user's files");
	gauge(&sink, "user_cached_bytes", user->cached, "Space of the user's cached files");
	gauge(&sink, "user_names", user->names, "The user's files, directories and symlinks");
	free(sink.labels);
}

static void put_device(const struct sink *of_pool, const struct famfs_device *device)
{
	static const char *const states[] = { "active", "leaving", "missing" };
	struct sink sink = { of_pool->metrics, must(strdup(of_pool->labels)) };

	add_number_label(&sink, "device", device->number);
	for (size_t i = 0; i < sizeof(states) / sizeof(*states); i++)
		gauge_by(&sink, "device_state", "state", states[i],
			 !strcmp(states[i], device_state_word(device)),
			 "1 for the state that the device is in, seen from this host");
	gauge(&sink, "device_size_bytes", device->size, "Space of the device");
	gauge(&sink, "device_free_bytes", device->free, "Space of the device that is free");
	free(sink.labels);
}

static void put_facts(const struct sink *sink, const struct pool_status *pool)
{
	const struct famfs_usage *usage = &pool->survey.usage;
	const struct famfs_info *info = &pool->survey.info;
	struct sink described = with(sink, "label", info->label);

	add_number_label(&described, "format", info->format_version);
	gauge(&described, "pool_info", 1, "The pool's label and format version");
	free(described.labels);
	for (size_t i = 0; i < pool->feature_count; i++)
		gauge_by(sink, "pool_feature", "feature", pool->features[i].name, 1,
			 "A feature of the format that is turned on");
	gauge(sink, "pool_size_bytes", usage->size, "Space in all");
	gauge(sink, "pool_used_bytes", usage->used, "Space of files, metadata and pins");
	gauge(sink, "pool_available_bytes", pool_available(pool), "Space that is free or cached");
	gauge(sink, "pool_cached_bytes", pool->cached, "Space of cached files");
	gauge(sink, "pool_metadata_bytes", usage->metadata, "Space of the log and checkpoints");
	gauge(sink, "pool_pinned_bytes", usage->pinned, "Space with no name that hosts hold");
	gauge(sink, "pool_files", usage->files, "Regular files");
	gauge(sink, "pool_directories", usage->directories, "Directories");
	gauge(sink, "pool_symlinks", usage->symlinks, "Symlinks");
	counter(sink, "pool_checkpoints_total", info->generation, "Generations of the log");
	for (size_t i = 0; i < pool->device_count; i++)
		put_device(sink, &pool->devices[i]);
	for (size_t i = 0; i < pool->user_count; i++)
		put_user(sink, &pool->users[i]);
	for (size_t i = 0; i < pool->survey.host_count; i++)
		put_host(sink, pool, &pool->survey.hosts[i]);
}

static void put_pool(const struct sink *top, const struct pool_status *pool)
{
	struct sink sink = with(top, "pool", pool->path);

	add_label(&sink, "uuid", pool->survey.info.uuid);
	gauge(&sink, "pool_up", !pool->error, "1 if the pool could be read");
	put_problems(&sink, "pool_problems", &pool->problems, PROBLEM_UNREADABLE, PROBLEM_FULL);
	gauge(&sink, "pool_checked", !pool->not_checked, "1 if all metadata was checked");
	if (!pool->not_checked)
		gauge(&sink, "pool_damaged_places", pool->finding_count,
		      "Places where the check found damage");
	if (!pool->error)
		put_facts(&sink, pool);
	free(sink.labels);
}

static void put_server(const struct sink *sink, const struct mount_status *mount)
{
	const struct call_server *server = &mount->server;
	struct sink described = with(sink, "host", mount->facts.info.host);

	add_label(&described, "front_end", mount->mount->fuse ? "fuse" : "module");
	add_label(&described, "version", server->version);
	gauge(&described, "mount_info", 1, "The mount's host, front end and release");
	free(described.labels);
	if (!mount->has_figures)
		return;
	gauge(sink, "mount_read_only", server->read_only, "1 if the mount is read-only");
	counter(sink, "mount_restarts_total", server->restarts, "New servers, for any cause");
	counter(sink, "mount_crashes_total", server->crashes, "New servers that nobody asked for");
	counter(sink, "mount_damage_met_total", server->damage,
		"Requests that met damaged metadata or poisoned memory");
	histogram(sink, "mount_commit_duration_seconds", &server->commits,
		  "Commits since the server started");
	histogram(sink, "mount_request_duration_seconds", &server->requests,
		  "Requests since the mount was made");
}

static void put_mount(const struct sink *top, const struct mount_status *mount)
{
	struct sink sink = with(top, "mountpoint", mount->mount->dir);

	add_label(&sink, "pool", mount->pool);
	gauge(&sink, "mount_up", !mount->error, "1 if the mount works and its server answers");
	put_problems(&sink, "mount_problems", &mount->problems, PROBLEM_NO_ANSWER,
		     PROBLEM_DAMAGE_MET);
	if (!mount->error)
		put_server(&sink, mount);
	free(sink.labels);
}

/* A series that comes twice makes a collector refuse it. */
static bool has_same_labels(const struct status *status, size_t index)
{
	const struct pool_status *pool = status->subjects[index].pool;

	for (size_t i = 0; i < index; i++) {
		const struct pool_status *other = status->subjects[i].pool;

		if (!strcmp(other->path, pool->path) &&
		    !strcmp(other->survey.info.uuid, pool->survey.info.uuid))
			return true;
	}
	return false;
}

void status_print_prometheus(const struct status *status)
{
	struct metric *metrics = NULL;
	const struct sink top = { &metrics };

	for (size_t i = 0; i < status->count; i++) {
		if (!has_same_labels(status, i))
			put_pool(&top, status->subjects[i].pool);
		if (status->subjects[i].mount)
			put_mount(&top, status->subjects[i].mount);
	}
	for (struct metric *metric; (metric = metrics); free(metric)) {
		metrics = metric->next;
		fputs(must(ferror(metric->stream) || fclose(metric->stream) ? NULL : metric->text),
		      stdout);
		free(metric->text);
	}
	/* The exit status is about the pools, so this is how a script knows that it has all. */
	puts("# EOF");
}
