// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "lib/pools.h"
#include "lib/progress.h"

static const struct verb *const verbs[] = {
	&verb_mkfs,  &verb_mount,   &verb_umount, &verb_creat,	&verb_mkdir,  &verb_cp,
	&verb_mv,    &verb_rm,	    &verb_cat,	  &verb_ls,	&verb_df,     &verb_getmap,
	&verb_log,   &verb_logplay, &verb_flush,  &verb_hosts,	&verb_status, &verb_fsck,
	&verb_scrub, &verb_doctor,  &verb_cache,  &verb_quota,	&verb_keep,   &verb_device,
	&verb_grow,  &verb_defrag,  &verb_run,	  &verb_verify, &verb_check,  &verb_chkread,
	&verb_pcq,   &verb_mkmeta,  NULL,
};

static int help(FILE *stream, int status)
{
	fputs("usage: famfs VERB [OPTION]... [OPERAND]...\n\n", stream);
	for (const struct verb *const *verb = verbs; *verb; verb++)
		fprintf(stream, "  %-8s %.*s\n", (*verb)->name,
			(int)strcspn((*verb)->summary, ".\n"), (*verb)->summary);
	fputs("\nA PATH is in a famfs mount, or is POOL:/dir/file, which needs no mount.\n"
	      "'famfs VERB --help' lists a verb's options.\n",
	      stream);
	return status;
}

static const struct verb *find_verb(const char *name, size_t length)
{
	for (const struct verb *const *verb = verbs; *verb; verb++)
		if (strlen((*verb)->name) == length && !memcmp((*verb)->name, name, length))
			return *verb;
	return NULL;
}

static int finish_output(void)
{
	struct pollfd out = { .fd = STDOUT_FILENO };
	const int error = fflush(stdout) ? errno : EIO;

	/* A reader that has had enough is no failure. */
	if (!ferror(stdout) || (poll(&out, 1, 0) > 0 && out.revents & POLLERR))
		return EXIT_SUCCESS;
	return complain("standard output", "%s", strerror(error));
}

static int run(const struct verb *verb, int argc, char **argv)
{
	struct args args = { .verb = verb, .count = argc, .operands = argv };
	int status, output, closing;

	report_as(verb->name);
	/* A closed pipe must not kill a process that has joined a pool. */
	if (!verb->has_command)
		signal(SIGPIPE, SIG_IGN);
	if (verb->only_reads)
		pools_only_read();
	status = verb->run(&args);
	progress_clear();
	output = finish_output();
	closing = pools_close();
	if (!status && (output || closing))
		return verb->failure_status ?: EXIT_FAILURE;
	return status;
}

int main(int argc, char **argv)
{
	const char *program = program_invocation_short_name, *dot = strrchr(program, '.');
	const struct verb *verb;

	setlocale(LC_CTYPE, "");
	setlocale(LC_COLLATE, "");
	setvbuf(stderr, NULL, _IOLBF, 0); /* so that the lines of several commands don't mix */
	if (dot && !strcmp(dot, ".famfs") && (verb = find_verb(program, strcspn(program, "."))))
		return run(verb, argc, argv);
	if (argc > 2 && !strcmp(argv[1], "mount") && !strcmp(argv[2], SERVER_RESUME))
		return server_resume();
	if (argc < 2)
		return help(stderr, EXIT_USAGE);
	if (!strcmp(argv[1], "--version"))
		return puts("famfs " FAMFS_VERSION) < 0;
	if (!strcmp(argv[1], "help") && argc > 2 && (verb = find_verb(argv[2], strlen(argv[2]))))
		return run(verb, 2, (char *[]){ argv[2], "--help", NULL });
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "help") || !strcmp(argv[1], "-h") ||
	    !strcmp(argv[1], "-?"))
		return help(stdout, EXIT_SUCCESS);
	verb = find_verb(argv[1], strlen(argv[1]));
	if (verb)
		return run(verb, argc - 1, argv + 1);
	complain(argv[1], "no such %s; 'famfs --help' lists the verbs",
		 argv[1][0] == '-' ? "option" : "verb");
	return EXIT_USAGE;
}
