// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/survey.h"

static void print_text(struct survey *survey, bool verbose)
{
	printf("%4s  %-8s %9s %10s %10s %10s  %s\n", "SLOT", "STATE", "PROCESSES", "HEARTBEAT",
	       "LAG", "PINNED", "HOST");
	for (size_t i = 0; i < survey->host_count; i++) {
		const struct famfs_host *host = &survey->hosts[i];

		printf("%4u  %-8s %9u %10s %10s %10s  ", host->slot, host_state_word(host),
		       host->processes,
		       host->state == FAMFS_HOST_JOINED
			       ? duration_words(host_heartbeat_age(host) / 1e9).text
			       : "-",
		       size_words(host->lag).text, size_words(host->pinned).text);
		print_name(host->name);
		printf("%s%s\n", host->is_self ? " (this host)" : "",
		       host->holds_lock ? " (committing)" : "");
	}
	survey_print_pins(survey, verbose);
}

static void print_json(const struct survey *survey)
{
	json_object *list = json_new_list();

	for (size_t i = 0; i < survey->host_count; i++) {
		const struct famfs_host *host = &survey->hosts[i];
		json_object *item = json_item(list);

		host_json(host, host_state_word(host), item);
		survey_json_pins(survey, host->name, item);
	}
	json_print(list);
}

static int evict(const char *text, const char *host)
{
	struct target target;
	int err = target_find(text, &target) ?: target_check_access(&target);

	if (!err && target.mount)
		unsetenv("FAMFS_HOST");
	err = err ?: famfs_evict(target.pool, &(struct famfs_options){ .host = target.host }, host);
	if (err)
		return fail(text, err);
	fputs("Evicted ", stdout);
	print_name(host);
	puts(strcmp(host, "#converter")
		     ? ". Its heartbeat was still, but a still heartbeat is no proof of death."
		     : ".");
	puts("Evicting asserts that the host can no longer reach the memory: if it has only\n"
	     "stalled, it may damage the pool when it goes on. Make sure that it is off.");
	return EXIT_SUCCESS;
}

static int run(struct args *args)
{
	bool json = false;
	const struct flag flags[] = { JSON_FLAG(&json), { 0 } };
	struct survey survey = { 0 };
	struct target target;
	int err;

	parse_args(args, flags, 1, 3);
	if (!strcmp(args->operands[0], "evict")) {
		if (args->count < 3)
			bad_usage(args, "evict needs a pool and a host's name");
		return evict(args->operands[1], args->operands[2]);
	}
	if (args->count > 1)
		bad_usage(args, "extra operand '%s'", args->operands[1]);

	/* Looking must not change the table, and must work when joining would not. */
	err = target_find(args->operands[0], &target)
		      ?: survey_take(&target, FAMFS_OBSERVE, &survey);
	if (!err && json)
		print_json(&survey);
	else if (!err)
		print_text(&survey, args->verbose);
	survey_free(&survey);
	return err ? fail(args->operands[0], err) : EXIT_SUCCESS;
}

const struct verb verb_hosts = {
	.name = "hosts",
	.run = run,
	.synopsis = "[--json] POOL|DIR\n   or: famfs hosts evict POOL|DIR NAME",
	.summary = "Show the hosts and what each pins, or evict a dead one.\n"
		   "Evicting asserts that the host can no longer reach the memory. It is refused\n"
		   "while the heartbeat moves, but a still heartbeat is no proof of death",
};
