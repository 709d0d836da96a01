// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <limits.h>

#include "lib/cached.h"
#include "lib/multi.h"
#include "lib/pools.h"
#include "lib/progress.h"
#include "lib/walk.h"

#define FILL_THREADS 8 /* they wait for the origin, so the count of cores is no guide */
#define FILL_BATCH 512

struct cache;
struct found;
typedef int visit_fn(struct cache *cache, struct found *file);

struct cache {
	visit_fn *visit; /* NULL for add */
	bool lazy, as_name, verbose;
	uint32_t threads;
	size_t top_length; /* of the path of the origin that is being added */
	int status;
	bool stopped;
	struct items to_fill; /* each keeps its trail */
	json_object *json_files;
	uint64_t files, size, present;
};

/* A cached file that a walk has come to. */
struct found {
	const struct dir *dir;
	const char *name;
	struct trail *trail;
	struct famfs_origin origin;
	uint64_t present;
};

static void failed(struct cache *cache, const char *path, int error)
{
	cache->status = fail(path, error);
	/* ETIMEDOUT may be one origin's alone. */
	cache->stopped |= is_fatal(error) && error != -ETIMEDOUT;
}

static void failed_at(struct cache *cache, const struct trail *trail, int error)
{
	char *path = trail_text(trail, NULL);

	failed(cache, path, error);
	free(path);
}

static int fill_item(struct item *item, const void *context)
{
	const struct cache *cache = context;
	const int err = cached_fill(&item->place.dir, item->place.name, cache->threads);
	char *path = err || cache->verbose ? trail_text(item->trail, NULL) : NULL;
	const int status = err ? fail(path, err) : EXIT_SUCCESS;

	if (!err && cache->verbose)
		report_done("filled", path, NULL);
	free(path);
	trail_release(item->trail);
	return status;
}

static void fill_batch(struct cache *cache)
{
	cache->status |=
		items_run(&cache->to_fill, cache->threads ?: FILL_THREADS, fill_item, cache);
	cache->to_fill = (struct items){ 0 };
}

static int fill(struct cache *cache, struct found *file)
{
	struct place place = { 0 };
	struct item *item;
	int err;

	if (file->present >= file->origin.size)
		return 0;
	err = dir_copy(file->dir, &place.dir);
	if (err)
		return err;
	place.name = must(strdup(file->name));
	item = items_add(&cache->to_fill, NULL);
	item->place = place;
	item->trail = trail_keep(file->trail);
	progress_expect(file->origin.size - (file->dir->fs ? file->present : 0));
	if (cache->to_fill.count == FILL_BATCH)
		fill_batch(cache);
	return 0;
}

static int add_and_fill(struct cache *cache, struct found *file, const char *origin,
			const struct famfs_origin *old)
{
	const int err = cached_add(file->dir, file->name, origin, old);

	if (err || cache->lazy)
		return err;
	return cached_status(file->dir, file->name, &file->origin, &file->present)
		       ?: fill(cache, file);
}

static int refresh(struct cache *cache, struct found *file)
{
	const struct famfs_origin old = file->origin;
	const int err = cached_add(file->dir, file->name, old.path, &old);

	/* A file that was whole becomes whole again; any other stays as lazy as it was. */
	if (err || file->present < old.size)
		return err;
	return add_and_fill(cache, file, old.path, &old);
}

static int drop(struct cache *cache, struct found *file)
{
	(void)cache;
	return cached_drop(file->dir, file->name);
}

static int status(struct cache *cache, struct found *file)
{
	const uint64_t size = file->origin.size, present = file->present;
	char *path = trail_text(file->trail, NULL);

	cache->files++;
	cache->size += size;
	cache->present += present;
	if (cache->json_files) {
		json_object *item = json_item(cache->json_files);

		json_text(item, "path", path);
		json_text(item, "origin", file->origin.path);
		json_number(item, "size", size);
		json_number(item, "present", present);
	} else {
		printf("%10s of %10s %3d%%  ", size_words(present).text, size_words(size).text,
		       size ? (int)(100.0 * present / size) : 100);
		print_name(path);
		fputs(" <- ", stdout);
		print_name(file->origin.path);
		putchar('\n');
	}
	free(path);
	return 0;
}

/* Files that are not cached are passed over, unless they are operands. */
static void visit_file(struct cache *cache, const struct dir *dir, const char *name,
		       struct trail *above, const char *operand)
{
	struct found file = { dir, name, .trail = trail_new(above, operand ?: name) };
	const int err =
		cached_status(dir, name, &file.origin, &file.present) ?: cache->visit(cache, &file);

	if (err && (operand || err != -ENODATA))
		failed_at(cache, file.trail,
			  err == -ENODATA ? because(err, "not a cached file") : err);
	trail_release(file.trail);
}

static bool visit_directory(void *context, struct level *level, int err)
{
	struct cache *cache = context;

	if (err)
		failed_at(cache, level->tree.trail, err);
	for (size_t i = 0; i < level->count && !cache->stopped; i++)
		if (S_ISREG(level->entries[i].st.mode))
			visit_file(cache, &level->tree.dir, level->entries[i].name,
				   level->tree.trail, NULL);
	return !cache->stopped;
}

static void visit_operand(struct cache *cache, const char *path)
{
	struct dir dir = NO_DIR;
	struct famfs_stat st;
	struct place place;
	int err = place_find(path, &place, &st);

	if (!err)
		err = S_ISDIR(st.mode) ? dir_open(&place.dir, place.name, &dir)
				       : dir_copy(&place.dir, &dir);
	/* A read-only mount fills too. Through the kernel, a look at a file would count as a use.
	 */
	if (!err)
		err = cache->visit == fill || cache->visit == status ? dir_to_library(&dir)
								     : dir_for_changes(&dir);
	if (!err && S_ISDIR(st.mode))
		err = walk_tree(&(struct walk){ visit_directory, .context = cache },
				&(struct top){ &dir, ".", path }, NULL);
	else if (!err)
		visit_file(cache, &dir, place.name, NULL, path);
	if (err)
		failed(cache, path, err);
	dir_close(&dir);
	place_close(&place);
}

/* An origin and its place in famfs. */
struct addition {
	const struct dir *from, *to;
	const char *name, *to_name;
	struct trail *origin, *trail;
};

static void add_failed(struct cache *cache, const struct trail *origin, const struct trail *trail,
		       int error)
{
	char *from = trail_text(origin, NULL), *to = trail_text(trail, NULL);
	char *what = text_of("%s -> %s", from, to);

	failed(cache, what, error);
	free(what);
	free(from);
	free(to);
}

static int add_file(struct cache *cache, const struct addition *node, const char *origin)
{
	struct found file = { node->to, node->to_name, .trail = node->trail };

	return add_and_fill(cache, &file, origin, NULL);
}

/* Does a symlink at that path in the tree lead out of it, if only on its way? */
static bool leaves_tree(const char *path, const char *target)
{
	int depth = 0;

	while ((path = strchr(path + 1, '/')))
		depth++;
	for (const char *part = target; *part && depth >= 0; part += strspn(part, "/")) {
		const size_t length = strcspn(part, "/");

		depth += length > 2 || strncmp(part, "..", length) ? 1 : length == 2 ? -1 : 0;
		part += length;
	}
	return depth < 0 || target[0] == '/';
}

/* One that leaves the tree would dangle in the copy, as all of a model hub's snapshot would. */
static int add_symlink(struct cache *cache, const struct addition *node, const char *origin)
{
	char target[FAMFS_TARGET_MAX + 1], end[PATH_MAX];
	struct famfs_stat there;
	const bool exists = !node_stat(node->to, node->to_name, &there);
	const int err = node_readlink(node->from, node->name, target);
	struct stat st;
	const bool leaves = !err && leaves_tree(origin + cache->top_length, target) &&
			    realpath(origin, end) && !stat(end, &st);

	if (err)
		return err;
	if (leaves && S_ISREG(st.st_mode))
		return (exists && S_ISLNK(there.mode) ? node_remove(node->to, node->to_name, false)
						      : 0)
			       ?: add_file(cache, node, end);
	if (exists && !S_ISLNK(there.mode))
		return because(-EEXIST, "%s", strerror(EEXIST));
	return node_symlink(node->to, node->to_name, leaves && target[0] != '/' ? end : target,
			    &(struct famfs_attr){ 0 });
}

/* Adds anything but a directory, and returns the node's type. Releases the trails. */
static uint32_t add(struct cache *cache, const struct addition *node)
{
	char *origin = trail_text(node->origin, NULL);
	struct famfs_stat st;
	int err = node_stat(node->from, node->name, &st);

	if (!err && S_ISLNK(st.mode))
		err = add_symlink(cache, node, origin);
	else if (!err && S_ISREG(st.mode))
		err = add_file(cache, node, origin);
	else if (!err && !S_ISDIR(st.mode))
		err = because(-EPERM, "skipped: a special file");
	if (err)
		add_failed(cache, node->origin, node->trail, err);
	free(origin);
	trail_release(node->origin);
	trail_release(node->trail);
	return st.mode & S_IFMT;
}

static int make_twin(struct level *level)
{
	const struct dir *from = &level->tree.dir, *into = &level->above->twin.dir;
	struct famfs_stat st;
	int err = node_stat(from, ".", &st);

	if (!err && !from->fs && dir_is_famfs(from) && dir_volume(from) == dir_volume(into))
		err = because(-EINVAL, "the origin is in the same pool");
	if (!err && !is_dots(level->twin.name))
		err = node_mkdir(
			into, level->twin.name,
			&(struct famfs_attr){ FAMFS_SET_MODE, .mode = (st.mode & 0777) | S_IRWXU });
	return !err || err == -EEXIST ? level_open_twin(level) : err;
}

static bool add_directory(void *context, struct level *level, int err)
{
	const struct side *from = &level->tree, *to = &level->twin;
	struct cache *cache = context;

	if (err || (err = make_twin(level))) {
		add_failed(cache, from->trail, to->trail, err);
		level->count = 0;
	}
	for (size_t i = 0; i < level->count && !cache->stopped; i++) {
		const char *name = level->entries[i].name;

		level->entries[i].st.mode =
			add(cache, &(struct addition){ &from->dir, &to->dir, name, name,
						       trail_new(from->trail, name),
						       trail_new(to->trail, name) });
	}
	return !cache->stopped;
}

static void add_operand(struct cache *cache, const char *source, const char *dest)
{
	struct place from = { .dir = NO_DIR }, typed = from, to = from;
	char origin[PATH_MAX];
	struct famfs_stat st;
	int err = realpath(source, origin) ? place_open(origin, &from) ?: place_open(source, &typed)
					   : system_error();

	if (err) {
		failed(cache, source, err);
	} else if ((err = (cache->as_name ? place_open_name(dest, &to)
					  : place_open_dest(dest, 1, &to))
				  ?: dir_for_changes(&to.dir))) {
		failed(cache, dest, err);
	} else if (to.name && to.want_dir && !node_stat(&from.dir, from.name, &st) &&
		   !S_ISDIR(st.mode)) {
		failed(cache, dest, because(-ENOTDIR, "%s", strerror(ENOTDIR)));
	} else {
		const char *name = to.name ?: (is_dots(typed.name) ? "." : typed.name);
		char *path = to.name ? must(strdup(dest)) : join_path(dest, name);

		cache->top_length = strcmp(origin, "/") ? strlen(origin) : 0;
		if (S_ISDIR(add(cache, &(struct addition){ &from.dir, &to.dir, from.name, name,
							   trail_new(NULL, origin),
							   trail_new(NULL, path) })))
			err = walk_tree(&(struct walk){ add_directory, .context = cache },
					&(struct top){ &from.dir, from.name, origin },
					&(struct top){ &to.dir, name, path });
		if (err)
			failed(cache, source, err);
		free(path);
	}
	place_close(&from);
	place_close(&typed);
	place_close(&to);
}

static void print_totals(const struct cache *cache, json_object *report)
{
	if (report) {
		json_number(report, "size", cache->size);
		json_number(report, "present", cache->present);
		json_print(report);
	} else if (cache->files != 1 && (cache->files || !cache->status)) {
		printf("%10s of %10s       in %" PRIu64 " cached files\n",
		       size_words(cache->present).text, size_words(cache->size).text, cache->files);
	}
}

static visit_fn *action_of(const struct args *args, const char *word)
{
	if (!strcmp(word, "fill"))
		return fill;
	if (!strcmp(word, "status")) {
		pools_only_read();
		return status;
	}
	if (!strcmp(word, "refresh"))
		return refresh;
	if (!strcmp(word, "drop"))
		return drop;
	if (strcmp(word, "add"))
		bad_usage(args, "'%s' is not one of add, fill, status, refresh and drop", word);
	if (args->count != 3)
		bad_usage(args, "add takes SRC and DEST");
	return NULL;
}

static int run(struct args *args)
{
	struct cache cache = { 0 };
	bool json = false;
	const struct flag flags[] = {
		{ 'l', "lazy", NULL, NULL, &cache.lazy, "add, refresh: fetch only what is read" },
		{ 'T', "no-target-directory", NULL, NULL, &cache.as_name,
		  "add: DEST is the copy's own name" },
		THREADS_FLAG(&cache.threads),
		JSON_FLAG(&json),
		{ 0 },
	};
	json_object *report = NULL;

	parse_args(args, flags, 2, MANY);
	cache.visit = action_of(args, args->operands[0]);
	cache.verbose = args->verbose;
	if (cache.visit == status && json) {
		report = json_new();
		cache.json_files = json_list(report, "files");
	}
	if (!cache.visit)
		add_operand(&cache, args->operands[1], args->operands[2]);
	for (int i = 1; cache.visit && i < args->count && !cache.stopped; i++)
		visit_operand(&cache, args->operands[i]);
	fill_batch(&cache);
	if (cache.visit == status)
		print_totals(&cache, report);
	return cache.status;
}

const struct verb verb_cache = {
	.name = "cache",
	.run = run,
	.synopsis = "add [--lazy] SRC DEST\n   or: famfs cache fill|status|refresh|drop PATH...",
	.summary = "Cache slow files once for all hosts.\n"
		   "  add      makes a file or tree appear as read-only copies, and fills them\n"
		   "  fill     fetches what is absent\n"
		   "  status   shows what is present\n"
		   "  refresh  starts a new version of each file whose origin has changed\n"
		   "  drop     gives the space back, and keeps the names",
};
