// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/pools.h"
#include "lib/tree.h"

/* Is there a directory here, or a symlink to one? */
static bool is_directory(const char *path)
{
	struct famfs_stat st = { 0 };
	struct place place;

	if (!place_open(path, &place) && !place_follow(&place))
		node_stat(&place.dir, place.name, &st);
	place_close(&place);
	return S_ISDIR(st.mode);
}

static int make(const struct args *args, const char *path, const struct famfs_attr *attr)
{
	struct famfs_stat st;
	struct place place;
	int err = place_open(path, &place);

	if (!err && !node_stat(&place.dir, place.name, &st))
		err = because(-EEXIST, "%s", strerror(EEXIST));
	if (!err)
		err = dir_for_changes(&place.dir) ?: node_mkdir(&place.dir, place.name, attr);
	place_close(&place);
	if (!err && args->verbose)
		report_done("created directory", path, NULL);
	return err;
}

static int make_parents(const struct args *args, char *path, const struct famfs_attr *attr)
{
	struct famfs_attr above = *attr;
	struct famfs_stat st;
	struct place place;
	char *pool, *at = (char *)(split_pool_path(path, &pool) ?: path);
	int err = 0;

	free(pool);
	above.set &= ~FAMFS_SET_MODE;
	attr_default_mode(&above, 0777);
	above.mode |= S_IWUSR | S_IXUSR;
	for (at += strspn(at, "/"); !err && *at; at += strspn(at, "/")) {
		char *end = strchrnul(at, '/'), saved = *end;
		const bool last = !end[strspn(end, "/")];

		*end = '\0';
		err = make(args, path, last ? attr : &above);
		if (err == -EEXIST && (!last || is_directory(path)))
			err = 0;
		*end = saved;
		at = end;
	}
	/* Even a directory that was there must be in famfs. */
	if (!err && !(err = place_find(path, &place, &st)))
		place_close(&place);
	return err;
}

static int run(struct args *args)
{
	struct famfs_attr attr = { 0 };
	bool parents = false;
	const struct flag flags[] = {
		{ 'p', "parents", NULL, NULL, &parents, "make parents as needed; it may exist" },
		ATTR_FLAGS(&attr),
		{ 0 },
	};
	int status = EXIT_SUCCESS, err = 0;

	parse_args(args, flags, 1, MANY);
	attr_default_mode(&attr, 0777);
	for (int i = 0; i < args->count && err != -ETIMEDOUT; i++) {
		char *path = args->operands[i];

		err = parents ? make_parents(args, path, &attr) : make(args, path, &attr);
		if (err)
			status = fail(path, err);
	}
	return status;
}

const struct verb verb_mkdir = {
	.name = "mkdir",
	.run = run,
	.synopsis = "[-p] [-m MODE] [-u UID] [-g GID] PATH...",
	.summary = "Make directories",
};
