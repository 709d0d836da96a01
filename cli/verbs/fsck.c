// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/findings.h"
#include "lib/survey.h"

#define BUCKETS_MAX 65536

struct fsck {
	bool repair, human;
	uint32_t buckets;
	json_object *json;
};

/* Bytes of file data in each of `count` equal parts of the pool, its devices laid end to end. */
struct buckets {
	uint64_t *used, size;
	uint32_t count;
	uint64_t starts[FAMFS_DEVICE_NUMBERS];
};

static void add_extent(struct buckets *buckets, struct famfs_extent extent)
{
	extent.offset = buckets->starts[FAMFS_DEVICE_OF(extent.offset) % FAMFS_DEVICE_NUMBERS] +
			FAMFS_WITHIN_DEVICE(extent.offset);
	while (extent.offset && extent.length && extent.offset / buckets->size < buckets->count) {
		const uint64_t room = buckets->size - extent.offset % buckets->size;
		const uint64_t part = extent.length < room ? extent.length : room;

		buckets->used[extent.offset / buckets->size] += part;
		extent.offset += part;
		extent.length -= part;
	}
}

static int add_node(void *buckets, const struct famfs_event *event)
{
	for (size_t i = 0; event->node && i < event->node->extent_count; i++)
		add_extent(buckets, event->node->extents[i]);
	return 0;
}

static struct words amount(const struct fsck *fsck, uint64_t bytes)
{
	struct words words = size_words(bytes);

	if (!fsck->human)
		snprintf(words.text, sizeof(words.text), "%" PRIu64, bytes);
	return words;
}

static int report_buckets(const struct fsck *fsck, struct famfs *fs)
{
	struct buckets buckets = { .count = fsck->buckets };
	json_object *list = fsck->json ? json_list(fsck->json, "buckets") : NULL;
	struct famfs_watch *watch;
	struct famfs_device *devices = NULL;
	uint64_t pool_size = 0;
	size_t count = 0;
	int err = famfs_devices(fs, &devices, &count) ?: famfs_watch_open(fs, 0, &watch);

	for (size_t i = 0; i < count; pool_size += devices[i++].size)
		buckets.starts[devices[i].number] = pool_size;
	free(devices);
	if (err)
		return err;
	buckets.size = (pool_size + buckets.count - 1) / buckets.count;
	buckets.used = must(calloc(buckets.count, sizeof(*buckets.used)));
	err = famfs_watch_all(watch, add_node, &buckets);
	famfs_watch_close(watch);
	for (uint32_t i = 0; !err && i < buckets.count; i++) {
		json_object *item = list ? json_item(list) : NULL;

		if (item) {
			json_number(item, "size", buckets.size);
			json_number(item, "used", buckets.used[i]);
		} else {
			printf("Bucket %-14u %s of %s\n", i, amount(fsck, buckets.used[i]).text,
			       amount(fsck, buckets.size).text);
		}
	}
	free(buckets.used);
	return err;
}

static void print_summary(const struct fsck *fsck, const struct survey *survey)
{
	const struct famfs_usage *usage = &survey->usage;
	const uint64_t data = usage->used - usage->metadata - usage->pinned;

	printf("UUID                  %s\n", survey->info.uuid);
	if (survey->info.label[0]) {
		fputs("Label                 ", stdout);
		print_name(survey->info.label);
		putchar('\n');
	}
	printf("Log use               %s of %s, in generation %" PRIu64 "\n",
	       amount(fsck, survey->info.log_used).text, amount(fsck, survey->info.log_size).text,
	       survey->info.generation);
	printf("Capacity              %s\n", amount(fsck, usage->size).text);
	printf("Sum of file sizes     %s\n", amount(fsck, usage->file_bytes).text);
	printf("Allocated space       %s for files, %s for metadata, %s pinned\n",
	       amount(fsck, data).text, amount(fsck, usage->metadata).text,
	       amount(fsck, usage->pinned).text);
	printf("Free space            %s\n", amount(fsck, usage->free).text);
	if (usage->file_bytes)
		printf("Space amplification   %.2f\n", (double)data / usage->file_bytes);
	printf("Counts                %" PRIu64 " files, %" PRIu64 " directories, %" PRIu64
	       " symlinks\n",
	       usage->files, usage->directories, usage->symlinks);
}

static int summarize(const struct fsck *fsck, const struct target *target)
{
	struct survey survey = { 0 };
	struct famfs *fs;
	int err = target_open(target, FAMFS_OBSERVE, &fs);

	if (!err)
		err = famfs_info(fs, &survey.info) ?: famfs_usage(fs, &survey.usage);
	if (err)
		return err;
	if (fsck->json)
		survey_json_usage(&survey, fsck->json);
	else
		print_summary(fsck, &survey);
	return fsck->buckets ? report_buckets(fsck, fs) : 0;
}

static int conclude(const struct fsck *fsck, const char *pool, const struct famfs_verdict *verdict)
{
	const int status = verdict->damaged ? FSCK_DAMAGED
					    : (verdict->repaired || verdict->lost ? FSCK_REPAIRED
										  : FSCK_CLEAN);

	if (fsck->json) {
		json_truth(fsck->json, "clean", status == FSCK_CLEAN);
		json_number(fsck->json, "damaged", verdict->damaged);
		json_number(fsck->json, "repaired", verdict->repaired);
		json_number(fsck->json, "lost", verdict->lost);
		return status;
	}
	print_name(pool);
	if (status == FSCK_CLEAN)
		puts(": clean");
	else
		printf(": %" PRIu64 " damaged, %" PRIu64 " repaired, %" PRIu64 " lost%s\n",
		       verdict->damaged, verdict->repaired, verdict->lost,
		       fsck->repair ? "" : "; run 'famfs fsck --repair'");
	return status;
}

static int check(const struct fsck *fsck, const char *text)
{
	json_object *findings = fsck->json ? json_list(fsck->json, "findings") : NULL;
	struct famfs_options options = { 0 };
	struct famfs_verdict verdict = { 0 };
	struct target target;
	int err = target_find(text, &target) ?: target_check_access(&target);

	if (!err) {
		if (target.mount)
			unsetenv("FAMFS_HOST");
		options.host = target.host;
		err = famfs_check(target.pool, &options, fsck->repair ? FAMFS_REPAIR : 0,
				  report_finding, findings, &verdict);
	}
	if (err) {
		fail(text, err);
		return FSCK_FAILED;
	}
	/* A damaged pool may not open, and its findings have said why. */
	err = summarize(fsck, &target);
	if (err && !verdict.damaged) {
		fail(text, err);
		return FSCK_FAILED;
	}
	return conclude(fsck, target.pool, &verdict);
}

static int run(struct args *args)
{
	bool json = false, never = false;
	struct fsck fsck = { 0 };
	const struct flag flags[] = {
		{ 'y', "repair", NULL, NULL, &fsck.repair, "mend what can be mended" },
		{ 'n', "no-repair", NULL, NULL, &never, "change nothing, whatever else is given" },
		{ 'h', "human", NULL, NULL, &fsck.human, "sizes such as 1.5 GiB" },
		{ 'B', "nbuckets", "N", parse_count, &fsck.buckets,
		  "show the use of N equal parts of the pool" },
		JSON_FLAG(&json),
		{ 'a', "auto", NULL, NULL, NULL,
		  "at boot: only check, as other hosts may be at work" },
		{ 'p', "preen", NULL, NULL, NULL, "the same" },
		IGNORED_FLAG('f', "force"),
		IGNORED_FLAG('m', "mmap"),
		IGNORED_FLAG('r', "read"),
		{ 0 },
	};
	int status;

	parse_args(args, flags, 1, 1);
	if (fsck.buckets > BUCKETS_MAX)
		bad_usage(args, "at most %d buckets", BUCKETS_MAX);
	fsck.repair &= !never;
	fsck.json = json ? json_new() : NULL;
	status = check(&fsck, args->operands[0]);
	if (json && status != FSCK_FAILED)
		json_print(fsck.json);
	else
		json_object_put(fsck.json);
	return status;
}

const struct verb verb_fsck = {
	.name = "fsck",
	.run = run,
	.synopsis = "[--repair] POOL|DIR",
	.summary = "Check a pool's metadata, in use or not.\n"
		   "Exits 0 if clean, 1 if repaired, 4 if damage is left, 8 if it could not check",
	.usage_status = FSCK_USAGE,
	.failure_status = FSCK_FAILED,
};
