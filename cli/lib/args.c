// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/args.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/report.h"

#define FLAGS_MAX 32
#define FIRST_LONG 256 /* getopt_long() returns this plus the flag's index */

void bad_usage(const struct args *args, const char *format, ...)
{
	char text[1024];
	va_list list;

	va_start(list, format);
	vsnprintf(text, sizeof(text), format, list);
	va_end(list);
	complain(NULL, "%s", text);
	fprintf(stderr, "usage: famfs %s %s\nTry 'famfs %s --help'.\n", args->verb->name,
		args->verb->synopsis, args->verb->name);
	exit(args->verb->usage_status ?: EXIT_USAGE);
}

static _Noreturn void help(const struct verb *verb, const struct flag *flags)
{
	printf("usage: famfs %s %s\n\n%s.\n\n", verb->name, verb->synopsis, verb->summary);
	for (const struct flag *flag = flags; flag->name; flag++) {
		int width;

		if (!flag->help)
			continue;
		width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
		width += printf("--%s %s", flag->name, flag->argument ?: "");
		printf("%*s %s\n", width < 28 ? 28 - width : 0, "", flag->help);
	}
	exit(EXIT_SUCCESS);
}

static const struct flag *by_letter(const struct flag *flags, int letter)
{
	for (; flags->name; flags++)
		if (flags->letter == letter)
			return flags;
	return NULL;
}

static void apply(const struct args *args, const struct flag *flag)
{
	if (flag->parse) {
		const char *problem = flag->parse(optarg, flag->value);

		if (problem)
			bad_usage(args, "--%s '%s': %s", flag->name, optarg ?: "", problem);
	} else if (flag->value) {
		*(bool *)flag->value = true;
	}
}

static void describe(const struct flag *flags, struct option *options, char *letters)
{
	for (int i = 0; flags[i].name; i++) {
		options[i] = (struct option){
			.name = flags[i].name,
			.has_arg = flags[i].argument ? required_argument : no_argument,
			.val = FIRST_LONG + i,
		};
		if (flags[i].letter && flags[i].letter != '?') {
			*letters++ = flags[i].letter;
			if (flags[i].argument)
				*letters++ = ':';
		}
	}
}

void parse_args(struct args *args, const struct flag *own, int least, int most)
{
	struct flag flags[FLAGS_MAX] = { 0 };
	struct option options[FLAGS_MAX] = { 0 };
	char letters[2 * FLAGS_MAX] = "+:", **argv = args->operands;
	bool version = false, wants_help = false;
	int n = 0, key;

	for (; own && own[n].name; n++)
		flags[n] = own[n];
	flags[n++] = (struct flag){ 'v', "verbose", NULL, NULL, &args->verbose, "say more" };
	flags[n++] = (struct flag){ '?', "help", NULL, NULL, &wants_help, "show this help" };
	flags[n] = (struct flag){ 0, "version", NULL, NULL, &version, "show the version" };
	describe(flags, options, letters + 2);

	while ((key = getopt_long(args->count, argv, letters + !args->verb->has_command, options,
				  NULL)) != -1) {
		if (key == ':')
			bad_usage(args, "option '%s' needs a value", argv[optind - 1]);
		else if (key == '?' && (optopt == '?' || optopt == 'h'))
			wants_help = true;
		else if (key == '?' && optopt && optopt < FIRST_LONG)
			bad_usage(args, "unknown option '-%c'", optopt);
		else if (key == '?')
			bad_usage(args, "unknown option '%s'", argv[optind - 1]);
		else
			apply(args,
			      key >= FIRST_LONG ? &flags[key - FIRST_LONG] : by_letter(flags, key));
		if (wants_help)
			help(args->verb, flags);
		if (version)
			exit(puts("famfs " FAMFS_VERSION) < 0);
	}
	args->count -= optind;
	args->operands += optind;
	if (args->count < least)
		bad_usage(args, "an operand is missing");
	if (args->count > most)
		bad_usage(args, "extra operand '%s'", args->operands[most]);
}
