// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/findings.h"

#include <inttypes.h>

#include "lib/progress.h"
#include "lib/report.h"

static const char *kind_word(uint32_t kind)
{
	switch (kind) {
	case FAMFS_NOTE:
		return "note";
	case FAMFS_REPAIRED:
		return "repaired";
	case FAMFS_LOST:
		return "lost";
	default:
		return "damaged";
	}
}

static void add_json(json_object *item, const struct famfs_finding *finding)
{
	json_text(item, "kind", kind_word(finding->kind));
	json_text(item, "what", finding->what);
	if (finding->path)
		json_text(item, "path", finding->path);
	json_number(item, "offset", finding->offset);
	json_number(item, "length", finding->length);
}

static void print_text(const struct famfs_finding *finding)
{
	progress_clear();
	printf("%s: ", kind_word(finding->kind));
	if (finding->path) {
		print_escaped(stdout, finding->path);
		fputs(": ", stdout);
	}
	print_escaped(stdout, finding->what);
	if (finding->length)
		printf(" (%" PRIu64 " bytes at offset %" PRIu64 " of the %s)", finding->length,
		       finding->offset, finding->path ? "file" : "pool");
	putchar('\n');
}

void report_finding(void *context, const struct famfs_finding *finding)
{
	flockfile(stdout);
	if (context)
		add_json(json_item(context), finding);
	else
		print_text(finding);
	funlockfile(stdout);
}
