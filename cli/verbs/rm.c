// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <unistd.h>

#include "lib/pools.h"
#include "lib/walk.h"

#define BATCH 512

struct rm {
	bool recursive, force, empty_dirs, verbose;
	bool stopped; /* by a failure of the whole pool */
	int status;
};

/* Reports what became of one name. Says if it is gone. */
static bool settle(struct rm *rm, const struct trail *dir, const char *name, int err)
{
	if ((err && err != -ENOENT) || (!err && rm->verbose)) {
		char *path = trail_text(dir, name);

		if (err)
			rm->status = fail(path, err);
		else
			report_done("removed", path, NULL);
		free(path);
	}
	rm->stopped |= is_fatal(err);
	return !err || err == -ENOENT;
}

/* Many files to a commit. Says if all are gone. */
static bool unlink_batch(struct rm *rm, const struct dir *dir, const struct trail *path,
			 struct famfs_change *changes, size_t count)
{
	const int err = count ? famfs_commit(dir->fs, changes, count, FAMFS_EACH) : 0;
	bool all = true;

	if (err)
		return settle(rm, path, NULL, err);
	for (size_t i = 0; i < count; i++)
		all &= settle(rm, path, changes[i].name, changes[i].result);
	return all;
}

static bool unlink_files(struct rm *rm, const struct dir *dir, const struct trail *path,
			 const struct famfs_entry *entries, size_t count)
{
	struct famfs_change *changes = must(malloc(BATCH * sizeof(*changes)));
	size_t batched = 0;
	bool all = true;

	for (size_t i = 0; i < count && !rm->stopped; i++) {
		const char *name = entries[i].name;

		if (S_ISDIR(entries[i].st.mode))
			continue;
		if (!dir->fs) {
			all &= settle(rm, path, name, node_remove(dir, name, false));
			continue;
		}
		changes[batched++] =
			(struct famfs_change){ .kind = FAMFS_UNLINK, .dir = dir->id, .name = name };
		if (batched == BATCH) {
			all &= unlink_batch(rm, dir, path, changes, batched);
			batched = 0;
		}
	}
	all &= unlink_batch(rm, dir, path, changes, batched);
	free(changes);
	return all;
}

static bool empty_of_files(void *context, struct level *level, int err)
{
	const struct side *tree = &level->tree;
	struct rm *rm = context;

	if (rm->stopped)
		return false;
	level->incomplete =
		!(err ? settle(rm, tree->trail, NULL, err)
		      : unlink_files(rm, &tree->dir, tree->trail, level->entries, level->count));
	return !rm->stopped;
}

static void remove_directory(void *context, struct level *level)
{
	if (!level->incomplete)
		level->incomplete =
			!settle(context, level->tree.trail, NULL,
				node_remove(&level->above->tree.dir, level->tree.name, true));
}

static int remove_operand(struct rm *rm, struct place *place, const char *path)
{
	struct famfs_stat st;
	int err = node_stat(&place->dir, place->name, &st);

	if (err)
		return err;
	if (place->want_dir && !S_ISDIR(st.mode))
		return because(-ENOTDIR, "%s", strerror(ENOTDIR));
	if (S_ISDIR(st.mode) && !rm->recursive && !rm->empty_dirs)
		return because(-EISDIR, "Is a directory; use -r to remove it and all in it");
	if (is_dots(place->name) || mount_is_at(place))
		return because(-EINVAL, "refusing to remove a root, '.' or '..'");
	err = dir_for_changes(&place->dir);
	if (err)
		return err;
	if (S_ISDIR(st.mode) && rm->recursive)
		return walk_tree(&(struct walk){ empty_of_files, remove_directory, .context = rm },
				 &(struct top){ &place->dir, place->name, path }, NULL);
	err = node_remove(&place->dir, place->name, S_ISDIR(st.mode));
	if (!err && rm->verbose)
		report_done("removed", path, NULL);
	return err;
}

/* -f forgives a missing file, but not a mistyped pool. */
static bool pool_is_missing(const char *path)
{
	char *pool;
	const bool missing = split_pool_path(path, &pool) && access(pool, F_OK);

	free(pool);
	return missing;
}

static int run(struct args *args)
{
	struct rm rm = { 0 };
	const struct flag flags[] = {
		{ 'r', "recursive", NULL, NULL, &rm.recursive,
		  "remove directories and all in them" },
		{ 'R', "Recursive", NULL, NULL, &rm.recursive, NULL },
		{ 'f', "force", NULL, NULL, &rm.force, "a missing file is no error" },
		{ 'd', "dir", NULL, NULL, &rm.empty_dirs, "remove empty directories" },
		{ 0 },
	};

	parse_args(args, flags, 0, MANY);
	if (!args->count && !rm.force)
		bad_usage(args, "an operand is missing");
	rm.verbose = args->verbose;
	for (int i = 0; i < args->count && !rm.stopped; i++) {
		const char *path = args->operands[i];
		struct place place;
		const int err = place_open(path, &place) ?: remove_operand(&rm, &place, path);

		if (err &&
		    !(rm.force && (err == -ENOENT || err == -ENOTDIR) && !pool_is_missing(path)))
			rm.status = fail(path, err);
		rm.stopped |= err == -ETIMEDOUT;
		place_close(&place);
	}
	return rm.status;
}

const struct verb verb_rm = {
	.name = "rm",
	.run = run,
	.synopsis = "[-r] [-f] PATH...",
	.summary = "Remove files. Their space returns once no host can reach it",
};
