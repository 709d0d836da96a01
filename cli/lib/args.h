/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Options and operands. A verb's table of options is also its --help. */
#ifndef CLI_ARGS_H
#define CLI_ARGS_H

#include <famfs.h>
#include <stdbool.h>

#define EXIT_USAGE 2

struct args {
	const struct verb *verb;
	int count; /* of operands, once parsed */
	char **operands;
	bool verbose;
};

struct verb {
	const char *name;
	int (*run)(struct args *args); /* returns the exit status */
	const char *synopsis;
	const char *summary;
	int usage_status;   /* 0 stands for EXIT_USAGE */
	int failure_status; /* if only the output or closing fails; 0 stands for EXIT_FAILURE */
	bool has_command;   /* options end at the first operand, and no pool is opened */
	bool only_reads;    /* so it converts no pool */
};

/* Stores what `text` means in `value`. Returns NULL, or what is wrong with it. */
typedef const char *parse_fn(const char *text, void *value);

struct flag {
	char letter; /* or 0 */
	const char *name;
	const char *argument; /* NULL if it takes none */
	parse_fn *parse;      /* NULL: set the bool at `value`, if there is one */
	void *value;
	const char *help; /* NULL for a second spelling, which --help leaves out */
};

#define MANY INT32_MAX

/* `flags` ends with an entry of zeros, or is NULL. Exits after --help or bad usage. */
void parse_args(struct args *args, const struct flag *flags, int least, int most);
_Noreturn void bad_usage(const struct args *args, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

parse_fn parse_text;	/* const char * */
parse_fn parse_size;	/* uint64_t */
parse_fn parse_number;	/* uint64_t */
parse_fn parse_count;	/* uint32_t, not 0 */
parse_fn parse_threads; /* uint32_t */
parse_fn parse_seconds; /* double */
parse_fn parse_mode;	/* struct famfs_attr, as are the next two */
parse_fn parse_user;
parse_fn parse_group;

/* clang-format off */
#define JSON_FLAG(json) { 0, "json", NULL, NULL, json, "report as JSON, with sizes in bytes" }
#define THREADS_FLAG(n) { 't', "threadct", "N", parse_threads, n, "use N threads; 0 chooses" }
#define ATTR_FLAGS(attr) \
	{ 'm', "mode", "MODE", parse_mode, attr, "permissions, in octal" }, \
	{ 'u', "uid", "USER", parse_user, attr, "owner, by name or number" }, \
	{ 'g', "gid", "GROUP", parse_group, attr, "group, by name or number" }
#define IGNORED_FLAG(letter, name) { letter, name, NULL, NULL, NULL, "accepted, with no effect" }
/* clang-format on */

/* What 0 threads stands for. */
uint32_t default_threads(void);

#endif
