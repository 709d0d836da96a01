// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <search.h>

#include "lib/tree.h"

/* `taken` is a search tree of the names that earlier sources have got. */
static int move(const struct args *args, const char *source, const struct place *to,
		const char *to_text, uint32_t flags, void **taken)
{
	const char *name = to->name;
	struct famfs_stat st;
	struct place from;
	char *what = text_of("%s -> %s", source, to_text);
	int err = place_open(source, &from) ?: node_stat(&from.dir, from.name, &st);
	const char *blamed = err ? source : what;
	int status;

	if (!name)
		name = from.name;
	if (!err && (is_dots(from.name) || is_dots(name) || mount_is_at(&from)))
		err = because(-EBUSY, "cannot move or replace a root, '.' or '..'");
	if (!err && (from.want_dir || to->want_dir) && !S_ISDIR(st.mode))
		err = because(-ENOTDIR, "%s", strerror(ENOTDIR));
	if (!err && tfind(name, taken, (__compar_fn_t)strcmp))
		err = because(-EEXIST,
			      "File exists: an earlier source has just been moved to this name");
	if (!err && S_ISLNK(st.mode) && !(flags & FAMFS_EXCHANGE))
		err = check_not_own_target(&from.dir, from.name, &to->dir, name);
	if (!err)
		err = dir_for_changes(&from.dir)
			      ?: node_rename(&from.dir, from.name, &to->dir, name, flags);
	if (!err)
		must(tsearch(must(strdup(name)), taken, (__compar_fn_t)strcmp));
	if (err == -EINVAL)
		because(err, "cannot move a directory into itself");
	status = err ? fail(blamed, err) : EXIT_SUCCESS;
	if (!err && args->verbose)
		report_done(flags & FAMFS_EXCHANGE ? "exchanged" : "renamed", source, to_text);
	place_close(&from);
	free(what);
	return status;
}

static int run(struct args *args)
{
	bool exchange = false, no_clobber = false, as_name = false;
	const struct flag flags[] = {
		{ 0, "exchange", NULL, NULL, &exchange, "swap SRC and DEST in one step" },
		{ 'n', "no-clobber", NULL, NULL, &no_clobber, "fail if DEST exists" },
		{ 'T', "no-target-directory", NULL, NULL, &as_name, "DEST is the new name itself" },
		{ 'f', "force", NULL, NULL, NULL, "replace DEST, as is done anyway" },
		{ 0 },
	};
	int status = EXIT_SUCCESS, err;
	void *taken = NULL;
	const char *dest;
	struct place to;

	parse_args(args, flags, 2, MANY);
	if (exchange && no_clobber)
		bad_usage(args, "--exchange and --no-clobber exclude each other");
	if ((exchange || as_name) && args->count > 2)
		bad_usage(args, "extra operand '%s'", args->operands[2]);
	dest = args->operands[--args->count];

	err = exchange || as_name ? place_open(dest, &to) : place_open_dest(dest, args->count, &to);
	if (!err)
		err = dir_for_changes(&to.dir);
	if (err)
		status = fail(dest, err);
	for (int i = 0; !err && i < args->count; i++)
		status |= move(args, args->operands[i], &to, dest,
			       exchange ? FAMFS_EXCHANGE : (no_clobber ? FAMFS_NOREPLACE : 0),
			       &taken);
	tdestroy(taken, free);
	place_close(&to);
	return status;
}

const struct verb verb_mv = {
	.name = "mv",
	.run = run,
	.synopsis = "[--exchange] SRC... DEST",
	.summary = "Rename, or swap two names. Whoever has a replaced file open keeps its bytes",
};
