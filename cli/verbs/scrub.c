// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/findings.h"
#include "lib/pools.h"
#include "lib/progress.h"

static void conclude(const char *pool, const struct famfs_verdict *verdict, json_object *json)
{
	progress_clear();
	if (json) {
		json_number(json, "checked", verdict->checked);
		json_number(json, "unchecked", verdict->unchecked);
		json_number(json, "bytes", verdict->bytes);
		json_number(json, "damaged", verdict->damaged);
		json_print(json);
		return;
	}
	print_name(pool);
	printf(": %" PRIu64 " files (%s) checked, %" PRIu64 " damaged ranges; %" PRIu64
	       " files not checked, as they have no checksums\n",
	       verdict->checked, size_words(verdict->bytes).text, verdict->damaged,
	       verdict->unchecked);
}

static int run(struct args *args)
{
	bool json = false;
	const struct flag flags[] = { JSON_FLAG(&json), { 0 } };
	struct famfs_verdict verdict = { 0 };
	struct famfs_usage usage;
	struct target target;
	json_object *report;
	struct famfs *fs;
	int err;

	parse_args(args, flags, 1, 1);
	err = target_find(args->operands[0], &target)
		      ?: target_open(&target, 0, &fs) ?: famfs_usage(fs, &usage);
	if (err)
		return fail(args->operands[0], err);
	progress_expect(usage.file_bytes);
	report = json ? json_new() : NULL;
	err = famfs_scrub(fs, report_finding, progress_add,
			  json ? json_list(report, "findings") : NULL, &verdict);
	if (err) {
		json_object_put(report);
		return fail(args->operands[0], err);
	}
	conclude(target.pool, &verdict, report);
	return verdict.damaged ? FSCK_DAMAGED : FSCK_CLEAN;
}

const struct verb verb_scrub = {
	.name = "scrub",
	.only_reads = true,
	.run = run,
	.synopsis = "[--json] POOL|DIR",
	.summary = "Check file data against its checksums. Exits 4 if any is damaged",
};
