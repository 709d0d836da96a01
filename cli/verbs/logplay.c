// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <fcntl.h>
#include <unistd.h>

#include "lib/pools.h"

static int ask(const struct mount *mount, enum call_op op, struct call *call)
{
	const int fd = open(mount->dir, O_PATH | O_CLOEXEC);
	const int err = fd < 0 ? system_error() : mount_call(fd, op, call);

	if (fd >= 0)
		close(fd);
	return err;
}

static int restart(const struct mount *mount)
{
	struct mount_outcome outcome;

	if (mount->fuse)
		return because(-ENOTCONN,
			       "the mount's server has died for good, as the system log explains; "
			       "run 'famfs umount' on it, and mount again");
	if (geteuid())
		return because(-EPERM,
			       "the mount's server has died; run this as root to start one");
	server_attach(mount->dir, &outcome);
	/* Another logplay may have been quicker. */
	if (outcome.error && outcome.error != -EBUSY)
		return because(outcome.error, "cannot start a new server: %s", outcome.why);
	if (!outcome.error)
		report_done("started a new server for", mount->dir, NULL);
	return 0;
}

static int play(const char *text, bool dry_run, struct famfs_info *info)
{
	const struct mount *mount = mount_of_path(text);
	struct call call = { 0 };
	struct target target;
	struct famfs *fs;
	int err;

	/* With no mount, opening the pool is all the playing there is. */
	if (!mount)
		return target_find(text, &target) ?: target_open(&target, 0, &fs) ?: famfs_info(fs, info);
	err = dry_run ? 0 : ask(mount, CALL_LOGPLAY, &call);
	if (err == -ENOTCONN)
		err = restart(mount) ?: ask(mount, CALL_LOGPLAY, &call);
	if (!err)
		err = ask(mount, CALL_MOUNT, &call);
	*info = call.mount.info;
	return err;
}

static int run(struct args *args)
{
	bool dry_run = false;
	const struct flag flags[] = {
		{ 'n', "dryrun", NULL, NULL, &dry_run, "only say how far the mount has come" },
		IGNORED_FLAG('m', "mmap"),
		IGNORED_FLAG('r', "read"),
		{ 0 },
	};
	struct famfs_info info;
	int err;

	parse_args(args, flags, 1, 1);
	err = play(args->operands[0], dry_run, &info);
	if (err)
		return fail(args->operands[0], err);
	if (dry_run || args->verbose)
		printf("at position %" PRIu64 " of the log, in generation %" PRIu64 "\n",
		       info.position, info.generation);
	return EXIT_SUCCESS;
}

const struct verb verb_logplay = {
	.name = "logplay",
	.only_reads = true,
	.run = run,
	.synopsis = "[-n] DIR",
	.summary = "Wait until a mount shows everything committed so far.\n"
		   "Starts a new server for a mount of the module that has lost its keeper",
};
