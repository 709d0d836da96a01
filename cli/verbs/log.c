// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <unistd.h>

#include "lib/pools.h"

#define FOLLOW_NAP_US 20000

static int print_text(void *context, const struct famfs_record *record)
{
	(void)context;
	printf("%" PRIu64 " %s ", record->position, time_words(record->time).text);
	print_escaped(stdout, record->host && record->host[0] ? record->host : "-");
	printf(" %s", record->kind);
	if (record->id)
		printf(" id=%" PRIu64, record->id);
	if (record->dir)
		printf(" dir=%" PRIu64, record->dir);
	if (record->detail && record->detail[0])
		printf(" %s", record->detail);
	/* Escaped in a pipe too, so that a record stays one line. */
	if (record->name) {
		fputs(" name=", stdout);
		print_escaped(stdout, record->name);
	}
	putchar('\n');
	return ferror(stdout);
}

static int print_json(void *context, const struct famfs_record *record)
{
	json_object *item = json_new();

	(void)context;
	json_number(item, "position", record->position);
	json_time(item, "time_ns", record->time);
	json_text(item, "host", record->host ?: "");
	json_text(item, "kind", record->kind);
	json_number(item, "id", record->id);
	json_number(item, "dir", record->dir);
	if (record->name)
		json_text(item, "name", record->name);
	json_text(item, "detail", record->detail ?: "");
	json_print(item);
	return ferror(stdout);
}

static int run(struct args *args)
{
	bool json = false, follow = false;
	const struct flag flags[] = {
		{ 'f', "follow", NULL, NULL, &follow, "go on, as records are added" },
		{ 0, "json", NULL, NULL, &json, "print a JSON object on each line" },
		{ 0 },
	};
	uint64_t position = 0;
	struct target target;
	struct famfs *fs;
	int err;

	parse_args(args, flags, 1, 1);
	err = target_find(args->operands[0], &target) ?: target_open(&target, FAMFS_OBSERVE, &fs);
	while (!err) {
		err = famfs_read_log(fs, &position, json ? print_json : print_text, NULL);
		if (err || !follow || fflush(stdout))
			break;
		usleep(FOLLOW_NAP_US);
	}
	return err < 0 ? fail(args->operands[0], err) : EXIT_SUCCESS;
}

const struct verb verb_log = {
	.name = "log",
	.run = run,
	.synopsis = "[--follow] [--json] POOL|DIR",
	.summary = "Print the log's records, from the last checkpoint on",
};
