// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "status/status.h"

static int run(struct args *args)
{
	bool json = false, prometheus = false, has_problem;
	struct status status = { 0 };
	const struct flag flags[] = {
		JSON_FLAG(&json),
		{ 0, "prometheus", NULL, NULL, &prometheus, "report as metrics for Prometheus" },
		{ 'q', "quick", NULL, NULL, &status.quick, "don't check the metadata for damage" },
		{ 0 },
	};

	parse_args(args, flags, 0, MANY);
	if (json && prometheus)
		bad_usage(args, "give --json or --prometheus, not both");
	for (int i = 0; i < args->count; i++)
		gather_operand(&status, args->operands[i]);
	if (!args->count)
		gather_mounts(&status);
	has_problem = judge(&status);
	if (json)
		status_print_json(&status, args->count != 1);
	else if (prometheus)
		status_print_prometheus(&status);
	else
		status_print_text(&status, args->verbose);
	status_free(&status);
	return has_problem ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct verb verb_status = {
	.name = "status",
	.only_reads = true,
	.run = run,
	.synopsis = "[--json|--prometheus] [--quick] [POOL|DIR]...",
	.summary = "Show how pools, their hosts and mounts are doing.\n"
		   "With no operand, all mounts. Exits 1 if something needs a person",
};
