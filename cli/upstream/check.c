// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/pools.h"
#include "lib/tree.h"

struct check {
	uint64_t names, differences;
};

struct listing {
	struct famfs_entry *entries;
	size_t count;
};

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct famfs_entry *)a)->name, ((const struct famfs_entry *)b)->name);
}

static int list_sorted(const struct dir *dir, struct listing *listing)
{
	const int err = dir_list(dir, true, &listing->entries, &listing->count);

	if (!err && listing->count)
		qsort(listing->entries, listing->count, sizeof(*listing->entries), by_name);
	return err;
}

static const char *difference(const struct famfs_stat *a, const struct famfs_stat *b)
{
	if (a->id != b->id)
		return "another file than in the log";
	if (a->mode != b->mode || a->uid != b->uid || a->gid != b->gid)
		return "another mode or owner than in the log";
	return !S_ISDIR(a->mode) && a->size != b->size ? "another size than in the log" : NULL;
}

static void compare(struct check *check, const struct dir *mounted, const struct dir *logged,
		    const char *path);

static void descend(struct check *check, const struct dir *mounted, const struct dir *logged,
		    const char *name, const char *path)
{
	struct dir a = NO_DIR, b = NO_DIR;
	const int err = dir_open(mounted, name, &a) ?: dir_open(logged, name, &b);

	if (err)
		check->differences += fail(path, err);
	else
		compare(check, &a, &b, path);
	dir_close(&a);
}

static void compare(struct check *check, const struct dir *mounted, const struct dir *logged,
		    const char *path)
{
	struct listing a = { 0 }, b = { 0 };
	const int err = list_sorted(mounted, &a) ?: list_sorted(logged, &b);

	if (err)
		check->differences += fail(path, err);
	for (size_t i = 0, j = 0; !err && (i < a.count || j < b.count); check->names++) {
		const int order =
			i == a.count ? 1
				     : (j == b.count ? -1 : by_name(a.entries + i, b.entries + j));
		const struct famfs_entry *entry = order > 0 ? &b.entries[j] : &a.entries[i];
		char *below = join_path(path, entry->name);
		const char *problem = order > 0 ? "in the log, but not in the mount"
						: "in the mount, but not in the log";

		if (!order)
			problem = difference(&entry->st, &b.entries[j].st);
		if (problem)
			check->differences += complain(below, "%s", problem);
		else if (S_ISDIR(entry->st.mode))
			descend(check, mounted, logged, entry->name, below);
		free(below);
		i += order <= 0;
		j += order >= 0;
	}
	free(a.entries);
	free(b.entries);
}

static int open_both(const char *path, struct dir *mounted, struct dir *logged)
{
	struct call call = { 0 };
	struct famfs_stat st;
	struct target target;
	struct place place;
	int err = target_find(path, &target);

	if (!err && !target.mount)
		err = because(-ENOTTY, "not in a famfs mount");
	if (!err)
		err = target_open(&target, FAMFS_OBSERVE, &logged->fs)
			      ?: mount_call(target.fd, CALL_LOGPLAY, &call);
	if (!err)
		err = famfs_sync(logged->fs) ?: place_find(path, &place, &st);
	if (err)
		return err;
	logged->id = st.id;
	err = dir_open(&place.dir, place.name, mounted);
	place_close(&place);
	return err;
}

static int run(struct args *args)
{
	struct dir mounted = NO_DIR, logged = NO_DIR;
	struct check check = { 0 };
	int err;

	parse_args(args, NULL, 1, 1);
	err = open_both(args->operands[0], &mounted, &logged);
	if (err)
		return fail(args->operands[0], err);
	compare(&check, &mounted, &logged, args->operands[0]);
	dir_close(&mounted);
	printf("%" PRIu64 " names checked, %" PRIu64 " differences\n", check.names,
	       check.differences);
	return check.differences ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct verb verb_check = {
	.name = "check",
	.run = run,
	.synopsis = "DIR",
	.summary = "Check that a mount agrees with the log. Changes made meanwhile show as "
		   "differences",
};
