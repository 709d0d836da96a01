// SPDX-License-Identifier: LGPL-2.1-or-later
/* The verbs quota and keep. */
#include "verbs.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "lib/pools.h"
#include "lib/tree.h"

/* An operand: in the library if this user may, and else open in its mount. */
struct subject {
	struct famfs *fs;
	famfs_id id;
	int fd;
};

static int subject_find(const char *text, bool for_changes, struct subject *subject)
{
	struct famfs_stat st;
	struct statvfs mount;
	struct place place;
	int err = place_find(text, &place, &st);

	*subject = (struct subject){ .fd = -1 };
	if (err)
		return err;
	subject->fs = place.dir.fs;
	subject->id = st.id;
	if (!subject->fs) {
		subject->fd = openat(place.dir.fd, place.name, O_PATH | O_CLOEXEC);
		if (subject->fd < 0 || fstatvfs(subject->fd, &mount))
			err = system_error();
		else if (for_changes && mount.f_flag & ST_RDONLY)
			err = because(-EROFS, "Read-only file system; mount it with -o rw");
		else if (!S_ISDIR(st.mode) && !S_ISREG(st.mode))
			err = because(-EINVAL, "neither a file nor a directory");
		else
			subject->fs = pool_behind(subject->fd);
	}
	place_close(&place);
	return err;
}

static int subject_end(const char *text, const struct subject *subject, int err)
{
	if (subject->fd >= 0)
		close(subject->fd);
	return err ? fail(text, err) : EXIT_SUCCESS;
}

static int set(const char *text, uint64_t limit, bool evict)
{
	struct subject subject;
	int err = subject_find(text, true, &subject);

	if (!err && !subject.fs)
		err = because(-EPERM, "a quota is for users with access to the pool itself to set");
	err = err ?: famfs_set_quota(subject.fs, subject.id, limit, evict ? FAMFS_QUOTA_EVICT : 0);
	return subject_end(text, &subject, err);
}

struct row {
	char *path;
	struct famfs_quota quota;
};

struct rows {
	struct row *at;
	size_t count;
};

static bool is_within(const char *path, const char *top)
{
	const size_t length = strlen(top);

	return length == 1 ||
	       (!strncmp(path, top, length) && (!path[length] || path[length] == '/'));
}

static int by_path(const void *a, const void *b)
{
	return strcmp(((const struct row *)a)->path, ((const struct row *)b)->path);
}

/* Those that the subject is under, and those under it. */
static int ask_pool(const struct subject *subject, struct rows *rows)
{
	struct famfs_quota *all = NULL;
	char *own = NULL, *path;
	size_t count = 0;
	const int err = famfs_path(subject->fs, subject->id, &own)
				?: famfs_quotas(subject->fs, &all, &count);

	rows->at = must(calloc(count + 1, sizeof(*rows->at)));
	for (size_t i = 0; i < count; i++) {
		/* It may have been removed meanwhile. */
		if (famfs_path(subject->fs, all[i].dir, &path))
			continue;
		if (is_within(path, own) || is_within(own, path))
			rows->at[rows->count++] = (struct row){ path, all[i] };
		else
			free(path);
	}
	qsort(rows->at, rows->count, sizeof(*rows->at), by_path);
	free(all);
	free(own);
	return err;
}

/* Only the nearest, as the paths of others may not be this user's to see. */
static int ask_server(const char *text, const struct subject *subject, struct rows *rows)
{
	struct call call = { 0 };
	const int err = mount_call(subject->fd, CALL_QUOTA, &call);

	rows->at = must(malloc(sizeof(*rows->at)));
	if (!err)
		rows->at[rows->count++] = (struct row){ must(strdup(text)), call.quota };
	return err == -ENODATA ? 0 : err;
}

static void print_text(const struct rows *rows)
{
	printf("%10s %10s %10s %4s  %-7s  %s\n", "LIMIT", "USED", "FREE", "USE", "IF FULL",
	       "DIRECTORY");
	for (const struct row *row = rows->at; row < rows->at + rows->count; row++) {
		const struct famfs_quota *quota = &row->quota;

		printf("%10s %10s %10s %3.0f%%  %-7s  ", size_words(quota->limit).text,
		       size_words(quota->used).text, size_words(quota->free).text,
		       100.0 * (double)quota->used / (double)quota->limit,
		       quota->flags & FAMFS_QUOTA_EVICT ? "evict" : "refuse");
		print_name(row->path);
		putchar('\n');
	}
}

static void print_json(const struct rows *rows)
{
	json_object *list = json_new_list();

	for (const struct row *row = rows->at; row < rows->at + rows->count; row++) {
		json_object *item = json_item(list);

		json_text(item, "path", row->path);
		json_number(item, "limit", row->quota.limit);
		json_number(item, "used", row->quota.used);
		json_number(item, "free", row->quota.free);
		json_truth(item, "evict", row->quota.flags & FAMFS_QUOTA_EVICT);
	}
	json_print(list);
}

static int show(const char *text, bool json)
{
	struct subject subject = { .id = FAMFS_ROOT, .fd = -1 };
	struct rows rows = { 0 };
	struct target target;
	char *pool;
	int err;

	pools_only_read();
	if (split_pool_path(text, &pool) || mount_of_path(text))
		err = subject_find(text, false, &subject);
	else
		err = target_find(text, &target) ?: target_open(&target, 0, &subject.fs);
	free(pool);
	if (!err)
		err = subject.fs ? ask_pool(&subject, &rows) : ask_server(text, &subject, &rows);
	if (!err)
		(json ? print_json : print_text)(&rows);
	while (rows.count)
		free(rows.at[--rows.count].path);
	free(rows.at);
	return subject_end(text, &subject, err);
}

static uint64_t limit_of(const struct args *args, const char *text)
{
	uint64_t limit;
	const char *wrong = parse_size(text, &limit);

	if (wrong)
		bad_usage(args, "'%s': %s", text, wrong);
	if (limit < 4096)
		bad_usage(args,
			  "a quota of %" PRIu64 " bytes holds no file; give a unit, as in 10G, "
			  "or use 'famfs quota clear'",
			  limit);
	return limit;
}

static int run_quota(struct args *args)
{
	bool json = false, evict = false, sets;
	const struct flag flags[] = {
		{ 0, "evict", NULL, NULL, &evict,
		  "set: remove the longest unused files to make room" },
		JSON_FLAG(&json),
		{ 0 },
	};
	int status = EXIT_SUCCESS;
	uint64_t limit;

	parse_args(args, flags, 1, MANY);
	sets = !strcmp(args->operands[0], "set");
	if (evict && !sets)
		bad_usage(args, "--evict goes with set");
	if (!sets && strcmp(args->operands[0], "clear")) {
		if (args->count > 1)
			bad_usage(args, "'%s' is neither set nor clear", args->operands[0]);
		return show(args->operands[0], json);
	}
	if (args->count < 2 + sets)
		bad_usage(args, sets ? "set takes SIZE and DIR" : "clear takes DIR");
	limit = sets ? limit_of(args, args->operands[1]) : 0;
	for (int i = 1 + sets; i < args->count; i++)
		status |= set(args->operands[i], limit, evict);
	return status;
}

static int run_keep(struct args *args)
{
	bool clear = false;
	const struct flag flags[] = {
		{ 0, "clear", NULL, NULL, &clear, "take the mark away" },
		{ 0 },
	};
	int status = EXIT_SUCCESS;

	parse_args(args, flags, 1, MANY);
	for (int i = 0; i < args->count; i++) {
		struct call call = { .first = !clear };
		struct subject subject;
		int err = subject_find(args->operands[i], true, &subject);

		if (!err)
			err = subject.fs ? famfs_set_kept(subject.fs, subject.id, !clear)
					 : mount_call(subject.fd, CALL_KEEP, &call);
		status |= subject_end(args->operands[i], &subject, err);
	}
	return status;
}

const struct verb verb_quota = {
	.name = "quota",
	.run = run_quota,
	.synopsis = "[--json] POOL|DIR\n   or: famfs quota set [--evict] SIZE DIR...\n"
		    "   or: famfs quota clear DIR...",
	.summary = "Show, set or clear the limits on directory trees",
};

const struct verb verb_keep = {
	.name = "keep",
	.run = run_keep,
	.synopsis = "[--clear] PATH...",
	.summary = "Mark files or trees never to be evicted.\n"
		   "Neither a quota nor a full pool then takes them, or their cached data",
};
