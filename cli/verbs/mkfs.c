// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <libgen.h>
#include <unistd.h>

#include "lib/daxmode.h"
#include "lib/pools.h"

static const char *parse_pool_size(const char *text, void *value)
{
	/* The library takes 0 for no size at all. */
	return parse_size(text, value) ?: (*(uint64_t *)value ? NULL : "a pool needs at least 32M");
}

static int describe(const char *pool)
{
	struct famfs_usage usage;
	struct famfs_info info;
	struct famfs *fs;
	const int err =
		pool_get(pool, FAMFS_OBSERVE, &fs) ?: famfs_info(fs, &info) ?: famfs_usage(fs, &usage);

	if (err)
		return fail(pool, err);
	print_name(pool);
	printf(": famfs %s, %s, of which %s free\n", info.uuid, size_words(info.pool_size).text,
	       size_words(usage.free).text);
	return EXIT_SUCCESS;
}

/* A mistyped device must not become a pool file that no other host can see. */
static bool is_missing_device(const char *pool)
{
	char *copy = must(strdup(pool)), dir[PATH_MAX];
	const bool missing = access(pool, F_OK) && errno == ENOENT &&
			     realpath(dirname(copy), dir) && !strcmp(dir, "/dev");

	free(copy);
	return missing;
}

static int run(struct args *args)
{
	struct famfs_format_options options = { 0 };
	bool force = false, erase = false, coherent = false, set_mode = false, quiet = false;
	const struct flag flags[] = {
		{ 'f', "force", NULL, NULL, &force, "overwrite a file system" },
		{ 's', "size", "SIZE", parse_pool_size, &options.size, "create a pool file" },
		{ 'L', "label", "LABEL", parse_text, &options.label, "name the file system" },
		{ 'l', "loglen", "SIZE", parse_size, &options.log_size,
		  "least room for records between checkpoints" },
		{ 0, "coherent", NULL, NULL, &coherent,
		  "hardware keeps the hosts' caches coherent" },
		{ 'k', "kill", NULL, NULL, &erase, "with -f: erase the superblocks and stop" },
		{ 'M', "set-daxmode", NULL, NULL, &set_mode,
		  "first put the device in devdax mode" },
		{ 'q', "quiet", NULL, NULL, &quiet, "print nothing but errors" },
		{ 0 },
	};
	const char *pool;
	int err;

	parse_args(args, flags, 1, 1);
	if (erase && !force)
		bad_usage(args, "--kill destroys the file system, so it needs --force");
	pool = args->operands[0];
	if (is_missing_device(pool))
		return complain(pool, "no such device; 'famfs doctor' lists those that there are");
	options.flags = (force ? FAMFS_FORMAT_FORCE : 0) | (erase ? FAMFS_FORMAT_ERASE : 0) |
			(coherent ? FAMFS_FORMAT_COHERENT : 0);
	err = (set_mode ? dax_set_mode(pool, ONLINE_TAKE_OFFLINE) : 0)
		      ?: famfs_format(pool, &options);
	if (err)
		return fail(pool, err);
	return erase || quiet ? EXIT_SUCCESS : describe(pool);
}

const struct verb verb_mkfs = {
	.name = "mkfs",
	.run = run,
	.synopsis = "[-f] [-s SIZE] [-L LABEL] [-l LOGLEN] [--coherent] POOL",
	.summary = "Format a pool. POOL is a /dev/daxX.Y, a /dev/pmemN or a file",
};
