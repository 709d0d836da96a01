// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/pools.h"
#include "lib/tree.h"

/* `path` is for the message. */
static int make_at(const struct args *args, const struct place *place, const char *path,
		   const struct famfs_attr *attr)
{
	struct dir dir = NO_DIR;
	struct famfs_stat st;
	int err;

	if (!node_stat(&place->dir, place->name, &st))
		return because(-EEXIST, "%s", strerror(EEXIST));
	/* A copy, so that symlinks further down still mean what they do in the mount. */
	err = dir_copy(&place->dir, &dir) ?: dir_for_changes(&dir);
	if (!err)
		err = node_mkdir(&dir, place->name, attr);
	dir_close(&dir);
	if (!err && args->verbose)
		report_done("created directory", path, NULL);
	return err;
}

static int make(const struct args *args, const char *path, const struct famfs_attr *attr)
{
	struct place place;
	const int err = place_open(path, &place) ?: make_at(args, &place, path, attr);

	place_close(&place);
	return err;
}

/* Moves the place to `name` in the directory that it names, or leads to. */
static int descend(struct place *place, const char *name)
{
	struct dir inside;
	const int err = place_follow(place) ?: dir_open(&place->dir, place->name, &inside);

	place_close(place);
	if (!err)
		*place = (struct place){ .dir = inside, .name = must(strdup(name)) };
	return err;
}

static int make_parents(const struct args *args, char *path, const struct famfs_attr *attr)
{
	struct place place = { .dir = NO_DIR };
	struct famfs_attr above = *attr;
	char *pool, *at = (char *)(split_pool_path(path, &pool) ?: path);
	int err = at[strspn(at, "/")] ? 0 : place_open(path, &place);

	free(pool);
	above.set &= ~FAMFS_SET_MODE;
	attr_default_mode(&above, 0777);
	above.mode |= S_IWUSR | S_IXUSR;
	for (at += strspn(at, "/"); !err && *at; at += strspn(at, "/")) {
		char *end = strchrnul(at, '/'), saved = *end;
		const bool last = !end[strspn(end, "/")];

		*end = '\0';
		err = place.name ? descend(&place, at) : place_open(path, &place);
		if (!err)
			err = make_at(args, &place, path, last ? attr : &above);
		if (err == -EEXIST)
			err = 0;
		*end = saved;
		at = end;
	}
	if (!err && (err = descend(&place, ".")) && (err == -ENOTDIR || err == -ENOENT))
		err = because(-EEXIST, "%s", strerror(EEXIST));
	/* Even a directory that was there must be in famfs. */
	if (!err && !dir_is_famfs(&place.dir))
		err = not_in_a_mount();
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
