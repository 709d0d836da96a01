// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/survey.h"

static void print_text(const char *pool, struct survey *survey, bool verbose)
{
	const struct famfs_usage *usage = &survey->usage;

	printf("%10s %10s %10s %10s %4s %9s  %s\n", "SIZE", "USED", "FREE", "PINNED", "USE",
	       "FILES", "POOL");
	printf("%10s %10s %10s %10s %3.0f%% %9" PRIu64 "  ", size_words(usage->size).text,
	       size_words(usage->used).text, size_words(usage->free).text,
	       size_words(usage->pinned).text, 100.0 * usage->used / usage->size, usage->files);
	print_name(pool);
	if (survey->info.label[0]) {
		fputs(" (", stdout);
		print_name(survey->info.label);
		putchar(')');
	}
	putchar('\n');
	survey_print_pins(survey, verbose);
}

static int run(struct args *args)
{
	bool json = false;
	const struct flag flags[] = {
		JSON_FLAG(&json),
		{ 'h', "human-readable", NULL, NULL, NULL,
		  "sizes such as 1.5 GiB, as is done anyway" },
		{ 0 },
	};
	struct survey survey = { 0 };
	struct target target;
	int err;

	parse_args(args, flags, 1, 1);
	err = target_find(args->operands[0], &target) ?: survey_take(&target, 0, &survey);
	if (!err && json) {
		json_object *report = json_new();

		json_text(report, "pool", target.pool);
		survey_json_usage(&survey, report);
		survey_json_pins(&survey, NULL, report);
		json_print(report);
	} else if (!err) {
		print_text(target.pool, &survey, args->verbose);
	}
	survey_free(&survey);
	return err ? fail(args->operands[0], err) : EXIT_SUCCESS;
}

const struct verb verb_df = {
	.name = "df",
	.only_reads = true,
	.run = run,
	.synopsis = "[--json] POOL|DIR",
	.summary = "Show used, free and pinned space",
};
