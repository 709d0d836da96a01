// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/daxmode.h"
#include "lib/devices.h"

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

/* Before any is written, so that a wrong one changes nothing. */
static int check_all(const struct args *args, const struct famfs_format_options *options)
{
	int kind = 0;

	for (int i = 0; i < args->count; i++) {
		const char *path = args->operands[i];
		struct famfs_device earlier = { 0 };

		for (int j = 0; j < i; j++) {
			snprintf(earlier.path, sizeof(earlier.path), "%s", args->operands[j]);
			earlier.number = UINT32_MAX;
			if (!device_number(&earlier, 1, path, &(uint32_t){ 0 }))
				return complain(path, "is named twice");
		}
		kind = famfs_check_device(path, options->size, options->flags & FAMFS_FORMAT_FORCE,
					  kind);
		if (kind < 0)
			return fail(path, kind);
	}
	return EXIT_SUCCESS;
}

static int add_the_rest(const struct args *args, const struct famfs_format_options *options)
{
	struct famfs *fs;
	int err = pool_get(args->operands[0], 0, &fs), i = 0;

	while (!err && ++i < args->count)
		err = famfs_add_device(fs, args->operands[i], options->size,
				       options->flags & FAMFS_FORMAT_FORCE);
	return err ? fail(args->operands[i], err) : EXIT_SUCCESS;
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

	parse_args(args, flags, 1, MANY);
	if (args->count > FAMFS_DEVICES_MAX)
		bad_usage(args, "a pool has at most %d devices", FAMFS_DEVICES_MAX);
	if (erase && !force)
		bad_usage(args, "--kill destroys the file system, so it needs --force");
	pool = args->operands[0];
	options.flags = (force ? FAMFS_FORMAT_FORCE : 0) | (erase ? FAMFS_FORMAT_ERASE : 0) |
			(coherent ? FAMFS_FORMAT_COHERENT : 0);
	for (int i = 0; i < args->count; i++) {
		err = check_not_mistyped(args->operands[i])
			      ?: set_mode ? dax_set_mode(args->operands[i], ONLINE_TAKE_OFFLINE)
					  : 0;
		if (err)
			return fail(args->operands[i], err);
	}
	if (args->count > 1 && check_all(args, &options))
		return EXIT_FAILURE;
	for (int i = 0; i < (erase ? args->count : 1); i++)
		if ((err = famfs_format(args->operands[i], &options)))
			return fail(args->operands[i], err);
	if (!erase && args->count > 1 && add_the_rest(args, &options))
		return EXIT_FAILURE;
	return erase || quiet ? EXIT_SUCCESS : describe(pool);
}

const struct verb verb_mkfs = {
	.name = "mkfs",
	.run = run,
	.synopsis = "[-f] [-s SIZE] [-L LABEL] [-l LOGLEN] [--coherent] DEVICE...",
	.summary = "Format a pool. Each DEVICE is a /dev/daxX.Y, a /dev/pmemN or a file",
};
