// SPDX-License-Identifier: LGPL-2.1-or-later
/* The status for a person. The problems come last, where they stay on the screen. */
#include "status/status.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>

#include "lib/devices.h"
#include "lib/findings.h"

#define ROWS_SHOWN 10

static void heading(const char *word)
{
	printf("%-10s", word);
}

/* Ends a list that has grown too long for one screen. */
static bool is_cut(size_t i, size_t count, bool verbose)
{
	if (verbose || i < ROWS_SHOWN)
		return false;
	printf("and %zu more, which -v shows\n", count - i);
	return true;
}

static struct words latency_words(double ns)
{
	struct words words;

	if (ns < 1e6)
		snprintf(words.text, sizeof(words.text), "%.0f us", ns / 1e3);
	else if (ns < 1e9)
		snprintf(words.text, sizeof(words.text), "%.1f ms", ns / 1e6);
	else
		words = duration_words(ns / 1e9);
	return words;
}

/* A time that 99 in 100 kept within. */
static uint64_t percentile_99(const struct famfs_timing *timing)
{
	uint64_t seen = 0;

	for (uint32_t i = 0; i < FAMFS_TIMING_BUCKETS; i++) {
		seen += timing->buckets[i];
		if (seen >= timing->count - timing->count / 100 &&
		    FAMFS_TIMING_BOUND(i) < timing->longest_ns)
			return FAMFS_TIMING_BOUND(i);
	}
	return timing->longest_ns;
}

static void print_timing(const char *word, const struct famfs_timing *timing)
{
	heading(word);
	printf("%" PRIu64, timing->count);
	if (timing->count)
		printf(": mean %s, 99%% within %s, longest %s",
		       latency_words((double)timing->total_ns / timing->count).text,
		       latency_words(percentile_99(timing)).text,
		       latency_words(timing->longest_ns).text);
	putchar('\n');
}

static void print_server(const struct call_server *server)
{
	fputs(", famfs ", stdout);
	print_name(server->version);
	if (server->keeper_pid)
		printf(", keeper %u", server->keeper_pid);
	if (server->watchdog)
		printf(", watchdog %u s", server->watchdog);
	putchar('\n');
	heading("Restarts");
	printf("%" PRIu64, server->restarts);
	if (server->crashes)
		printf(", %" PRIu64 " after a crash", server->crashes);
	if (server->last_crash[0]) {
		fputs("; the last: ", stdout);
		print_name(server->last_crash);
	}
	putchar('\n');
	print_timing("Commits", &server->commits);
	print_timing("Requests", &server->requests);
}

static void print_mount(const struct mount_status *mount)
{
	heading("Mount");
	print_name(mount->mount->dir);
	printf(", through %s", mount->mount->fuse ? "FUSE" : "the module");
	if (mount->has_figures)
		printf(", %s%s", mount->server.read_only ? "read-only" : "read-write",
		       mount->server.nocto ? ", nocto" : "");
	if (mount->error) {
		putchar('\n');
		return;
	}
	fputs(", as host ", stdout);
	print_name(mount->facts.info.host);
	putchar('\n');
	heading("Server");
	printf("pid %u", mount->facts.server_pid);
	if (mount->has_figures)
		print_server(&mount->server);
	else
		puts(", of an earlier release, which keeps no figures");
}

static void print_summary(const struct pool_status *pool)
{
	const struct famfs_usage *usage = &pool->survey.usage;
	const struct famfs_info *info = &pool->survey.info;
	const uint64_t available = pool_available(pool);

	heading("Format");
	printf("%u%s, ", info->format_version,
	       info->flags & FAMFS_INFO_COHERENT ? ", coherent" : "");
	fputs(pool->feature_count ? "features:" : "no features", stdout);
	for (size_t i = 0; i < pool->feature_count; i++) {
		putchar(' ');
		print_name(pool->features[i].name);
	}
	fputs(", UUID ", stdout);
	print_name(info->uuid);
	putchar('\n');
	heading("Space");
	printf("%s: %s used, %s free, %s (%.0f%%) available\n", size_words(usage->size).text,
	       size_words(usage->used).text, size_words(usage->free).text,
	       size_words(available).text, 100.0 * available / (usage->size ?: 1));
	heading("Used");
	printf("%s by files, %s of it cached; %s by metadata; %s pinned\n",
	       size_words(usage->used - usage->metadata - usage->pinned).text,
	       size_words(pool->cached).text, size_words(usage->metadata).text,
	       size_words(usage->pinned).text);
	heading("Names");
	printf("%" PRIu64 " files, %" PRIu64 " directories, %" PRIu64 " symlinks\n", usage->files,
	       usage->directories, usage->symlinks);
}

static void print_damage(const struct pool_status *pool, bool verbose)
{
	heading("Metadata");
	if (pool->not_checked) {
		fputs("not checked: ", stdout);
		print_name(pool->not_checked);
		putchar('\n');
	} else {
		puts(pool->finding_count ? "damaged" : "clean");
	}
	for (size_t i = 0; i < pool->finding_count && !is_cut(i, pool->finding_count, verbose); i++)
		report_finding(NULL, &pool->findings[i]);
}

static void print_devices(const struct pool_status *pool)
{
	if (pool->device_count < 2)
		return;
	printf("\n%3s %10s %10s  %-7s  %s\n", "#", "SIZE", "FREE", "STATE", "DEVICE");
	for (size_t i = 0; i < pool->device_count; i++) {
		const struct famfs_device *device = &pool->devices[i];

		printf("%3u %10s %10s  %-7s  ", device->number, size_words(device->size).text,
		       size_words(device->free).text, device_state_word(device));
		print_name(device->path);
		putchar('\n');
	}
}

static int largest_first(const void *a, const void *b)
{
	const struct famfs_user *x = a, *y = b;

	return (x->space < y->space) - (x->space > y->space)
		       ?: (x->uid > y->uid) - (x->uid < y->uid);
}

static void print_users(struct pool_status *pool, bool verbose)
{
	if (!pool->user_count)
		return;
	qsort(pool->users, pool->user_count, sizeof(*pool->users), largest_first);
	printf("\n%10s %10s %9s  %s\n", "SPACE", "CACHED", "NAMES", "USER");
	for (size_t i = 0; i < pool->user_count && !is_cut(i, pool->user_count, verbose); i++) {
		const struct famfs_user *user = &pool->users[i];
		const struct passwd *entry = getpwuid(user->uid);

		printf("%10s %10s %9" PRIu64 "  ", size_words(user->space).text,
		       size_words(user->cached).text, user->names);
		if (entry)
			print_name(entry->pw_name);
		else
			printf("%u", user->uid);
		putchar('\n');
	}
}

static void print_hosts(const struct pool_status *pool)
{
	if (!pool->survey.host_count)
		return;
	printf("\n%4s  %-8s %9s %8s %10s %10s  %s\n", "SLOT", "STATE", "PROCESSES", "WATCHDOG",
	       "LAG", "PINNED", "HOST");
	for (size_t i = 0; i < pool->survey.host_count; i++) {
		const struct famfs_host *host = &pool->survey.hosts[i];
		struct words watchdog = { "-" };

		if (host->watchdog)
			snprintf(watchdog.text, sizeof(watchdog.text), "%u s", host->watchdog);
		printf("%4u  %-8s %9u %8s %10s %10s  ", host->slot, judged_state(pool, host),
		       host->processes, watchdog.text, size_words(host->lag).text,
		       size_words(host->pinned).text);
		print_name(host->name);
		puts(host->is_self ? " (this host)" : "");
	}
}

static void print_holds(const struct pool_status *pool, bool verbose)
{
	if (pool->hold_count)
		putchar('\n');
	for (size_t i = 0; i < pool->hold_count && !is_cut(i, pool->hold_count, verbose); i++) {
		const struct famfs_hold *hold = &pool->holds[i];

		print_name(hold->host);
		if (hold->kind == FAMFS_HOLDS_SIZE)
			fputs(" holds the size of ", stdout);
		else
			printf(" holds %s lock on ",
			       hold->kind == FAMFS_HOLDS_SHARED ||
					       hold->kind == FAMFS_HOLDS_SHARED_RANGE
				       ? "a shared"
				       : "an exclusive");
		if (hold->kind >= FAMFS_HOLDS_SHARED_RANGE && hold->length)
			printf("bytes %" PRIu64 " to %" PRIu64 " of ", hold->start,
			       hold->start + hold->length - 1);
		else if (hold->kind >= FAMFS_HOLDS_SHARED_RANGE)
			printf("bytes %" PRIu64 " to the end of ", hold->start);
		print_name(hold->path[0] ? hold->path : "a file");
		printf(" (id %" PRIu64 ")\n", hold->id);
	}
}

static void print_pool(struct pool_status *pool, bool verbose)
{
	heading("Pool");
	print_name(pool->path);
	if (pool->survey.info.label[0]) {
		fputs(" (", stdout);
		print_name(pool->survey.info.label);
		putchar(')');
	}
	puts(pool->through_server ? ", as the mount's server sees it" : "");
	if (!pool->error)
		print_summary(pool);
	if (!pool->error || pool->finding_count)
		print_damage(pool, verbose);
	if (pool->error)
		return;
	print_devices(pool);
	print_users(pool, verbose);
	print_hosts(pool);
	print_holds(pool, verbose);
	survey_print_pins(&pool->survey, verbose);
}

static size_t print_problems(const char *path, const struct problems *problems)
{
	for (size_t i = 0; i < problems->count; i++) {
		fputs("PROBLEM   ", stdout);
		print_name(path);
		fputs(": ", stdout);
		print_name(problems->at[i].what);
		fputs(".\n          ", stdout);
		print_name(problems->at[i].next_step);
		putchar('\n');
	}
	return problems->count;
}

static bool is_first_of_pool(const struct status *status, size_t index)
{
	for (size_t i = 0; i < index; i++)
		if (status->subjects[i].pool == status->subjects[index].pool)
			return false;
	return true;
}

void status_print_text(const struct status *status, bool verbose)
{
	size_t problems = 0;

	for (size_t i = 0; i < status->count; i++) {
		if (!is_first_of_pool(status, i))
			continue;
		print_pool(status->subjects[i].pool, verbose);
		putchar('\n');
		for (size_t j = i; j < status->count; j++) {
			const struct subject *subject = &status->subjects[j];

			if (subject->pool != status->subjects[i].pool || !subject->mount)
				continue;
			print_mount(subject->mount);
			putchar('\n');
		}
	}
	for (size_t i = 0; i < status->count; i++) {
		const struct mount_status *mount = status->subjects[i].mount;
		const struct pool_status *pool = status->subjects[i].pool;

		if (mount)
			problems += print_problems(mount->mount->dir, &mount->problems);
		if (is_first_of_pool(status, i))
			problems += print_problems(pool->path, &pool->problems);
	}
	if (!problems)
		puts(status->count ? "No problems." : "No famfs is mounted here.");
}
