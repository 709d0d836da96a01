// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

static int run(struct args *args)
{
	parse_args(args, NULL, 1, 1);
	return EXIT_SUCCESS;
}

const struct verb verb_mkmeta = {
	.name = "mkmeta",
	.run = run,
	.synopsis = "DEV",
	.summary = "Succeed, for scripts written for upstream famfs. There are no .meta files here",
};
