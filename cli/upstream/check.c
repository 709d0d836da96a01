// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/pools.h"
#include "lib/walk.h"

struct check {
	uint64_t names, differences;
};

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct famfs_entry *)a)->name, ((const struct famfs_entry *)b)->name);
}

static void sort(struct famfs_entry *entries, size_t count)
{
	if (count)
		qsort(entries, count, sizeof(*entries), by_name);
}

static const char *difference(const struct famfs_stat *a, const struct famfs_stat *b)
{
	if (a->id != b->id)
		return "another file than in the log";
	if (a->mode != b->mode || a->uid != b->uid || a->gid != b->gid)
		return "another mode or owner than in the log";
	return !S_ISDIR(a->mode) && a->size != b->size ? "another size than in the log" : NULL;
}

/* The tree is the mount, and its twin the log. */
static bool compare(void *context, struct level *level, int err)
{
	struct famfs_entry *mounted = level->entries, *logged = NULL;
	const size_t in_mount = level->count;
	struct check *check = context;
	size_t in_log = 0;

	level->count = 0;
	err = err ?: level_open_twin(level) ?: dir_list(&level->twin.dir, true, &logged, &in_log);
	if (err) {
		check->differences += trail_fail(level->tree.trail, NULL, err);
		return true;
	}
	sort(mounted, in_mount);
	sort(logged, in_log);
	for (size_t i = 0, j = 0; i < in_mount || j < in_log; check->names++) {
		const int order =
			i == in_mount ? 1 : (j == in_log ? -1 : by_name(mounted + i, logged + j));
		const struct famfs_entry entry = order > 0 ? logged[j] : mounted[i];
		const char *problem = order > 0 ? "in the log, but not in the mount"
						: "in the mount, but not in the log";

		if (!order)
			problem = difference(&entry.st, &logged[j].st);
		if (problem)
			check->differences += trail_fail(level->tree.trail, entry.name,
							 because(-EBADMSG, "%s", problem));
		else
			mounted[level->count++] = entry;
		i += order <= 0;
		j += order >= 0;
	}
	free(logged);
	return true;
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
	if (!err)
		err = walk_tree(&(struct walk){ compare, .context = &check, .full = true },
				&(struct top){ &mounted, ".", args->operands[0] },
				&(struct top){ &logged, ".", args->operands[0] });
	dir_close(&mounted);
	if (err)
		return fail(args->operands[0], err);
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
