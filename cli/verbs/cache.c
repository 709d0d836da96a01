// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <limits.h>

#include "lib/cached.h"
#include "lib/multi.h"
#include "lib/progress.h"

#define FILL_THREADS 8 /* they wait for the origin, so the count of cores is no guide */
#define FILL_BATCH 512

struct cache {
	bool lazy, as_name, verbose;
	uint32_t threads;
	int status;
	bool stopped;
	struct items to_fill; /* each owns its path */
	json_object *json_files;
	uint64_t files, size, present;
};

/* A cached file that a walk has come to. */
struct found {
	const struct dir *dir;
	const char *name, *path;
	struct famfs_origin origin;
	uint64_t present;
};

typedef int visit_fn(struct cache *cache, struct found *file);

static void failed(struct cache *cache, const char *path, int error)
{
	cache->status = fail(path, error);
	/* ETIMEDOUT may be one origin's alone. */
	cache->stopped |= is_fatal(error) && error != -ETIMEDOUT;
}

static int fill_item(struct item *item, const void *context)
{
	const struct cache *cache = context;
	const int err = cached_fill(&item->place.dir, item->place.name, cache->threads);
	const int status = err ? fail(item->path, err) : EXIT_SUCCESS;

	if (!err && cache->verbose)
		report_done("filled", item->path, NULL);
	free((char *)item->path);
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
	int err;

	if (file->present >= file->origin.size)
		return 0;
	err = dir_copy(file->dir, &place.dir);
	if (err)
		return err;
	place.name = must(strdup(file->name));
	items_add(&cache->to_fill, must(strdup(file->path)))->place = place;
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

	cache->files++;
	cache->size += size;
	cache->present += present;
	if (cache->json_files) {
		json_object *item = json_item(cache->json_files);

		json_text(item, "path", file->path);
		json_text(item, "origin", file->origin.path);
		json_number(item, "size", size);
		json_number(item, "present", present);
		return 0;
	}
	printf("%10s of %10s %3d%%  ", size_words(present).text, size_words(size).text,
	       size ? (int)(100.0 * present / size) : 100);
	print_name(file->path);
	fputs(" <- ", stdout);
	print_name(file->origin.path);
	putchar('\n');
	return 0;
}

static int visit_file(struct cache *cache, const struct dir *dir, const char *name,
		      const char *path, visit_fn *visit)
{
	struct found *file = must(malloc(sizeof(*file)));
	int err;

	*file = (struct found){ .dir = dir, .name = name, .path = path };
	err = cached_status(dir, name, &file->origin, &file->present) ?: visit(cache, file);
	free(file);
	return err;
}

/* Files that are not cached are passed over. */
static void walk(struct cache *cache, const struct dir *dir, const char *path, visit_fn *visit)
{
	struct famfs_entry *entries = NULL;
	size_t count = 0;
	int err = dir_list(dir, false, &entries, &count);

	if (err)
		failed(cache, path, err);
	for (size_t i = 0; i < count && !cache->stopped; i++) {
		char *below = join_path(path, entries[i].name);
		struct dir child = NO_DIR;

		err = 0;
		if (S_ISREG(entries[i].st.mode))
			err = visit_file(cache, dir, entries[i].name, below, visit);
		else if (S_ISDIR(entries[i].st.mode) &&
			 !(err = dir_open(dir, entries[i].name, &child)))
			walk(cache, &child, below, visit);
		if (err && err != -ENODATA)
			failed(cache, below, err);
		dir_close(&child);
		free(below);
	}
	free(entries);
}

static void visit_operand(struct cache *cache, const char *path, visit_fn *visit)
{
	struct dir dir = NO_DIR;
	struct famfs_stat st;
	struct place place;
	int err = place_find(path, &place, &st);

	if (!err)
		err = S_ISDIR(st.mode) ? dir_open(&place.dir, place.name, &dir)
				       : dir_copy(&place.dir, &dir);
	/* A read-only mount fills too. */
	if (!err && visit != status)
		err = visit == fill ? dir_to_library(&dir) : dir_for_changes(&dir);
	if (!err && S_ISDIR(st.mode))
		walk(cache, &dir, path, visit);
	else if (!err)
		err = visit_file(cache, &dir, place.name, path, visit);
	if (err)
		failed(cache, path, err == -ENODATA ? because(err, "not a cached file") : err);
	dir_close(&dir);
	place_close(&place);
}

/* An origin and its place in famfs. */
struct addition {
	const struct dir *from, *to;
	const char *name, *to_name;
	const char *origin, *path;
};

static void add(struct cache *cache, const struct addition *node);

static int add_entries(struct cache *cache, const struct addition *node, const struct dir *from,
		       const struct dir *to)
{
	struct famfs_entry *entries = NULL;
	size_t count = 0;
	const int err = dir_list(from, false, &entries, &count);

	for (size_t i = 0; i < count && !cache->stopped; i++) {
		const char *name = entries[i].name;
		char *origin = join_path(node->origin, name), *path = join_path(node->path, name);

		add(cache, &(struct addition){ from, to, name, name, origin, path });
		free(origin);
		free(path);
	}
	free(entries);
	return err;
}

static int add_directory(struct cache *cache, const struct addition *node, uint32_t mode)
{
	const struct famfs_attr attr = { FAMFS_SET_MODE, .mode = (mode & 0777) | S_IRWXU };
	struct dir from, to = NO_DIR;
	int err = dir_open(node->from, node->name, &from);

	if (!err && !from.fs && dir_is_famfs(&from) && dir_volume(&from) == dir_volume(node->to))
		err = because(-EINVAL, "the origin is in the same pool");
	if (!err && !is_dots(node->to_name))
		err = node_mkdir(node->to, node->to_name, &attr);
	if (!err || err == -EEXIST)
		err = dir_open(node->to, node->to_name, &to)
			      ?: add_entries(cache, node, &from, &to);
	dir_close(&from);
	dir_close(&to);
	return err;
}

static int add_symlink(const struct addition *node)
{
	char target[FAMFS_TARGET_MAX + 1];
	struct famfs_stat there;

	if (!node_stat(node->to, node->to_name, &there) && !S_ISLNK(there.mode))
		return because(-EEXIST, "%s", strerror(EEXIST));
	return node_readlink(node->from, node->name, target)
		       ?: node_symlink(node->to, node->to_name, target, &(struct famfs_attr){ 0 });
}

static int add_file(struct cache *cache, const struct addition *node)
{
	struct found *file = must(malloc(sizeof(*file)));
	int err;

	*file = (struct found){ .dir = node->to, .name = node->to_name, .path = node->path };
	err = add_and_fill(cache, file, node->origin, NULL);
	free(file);
	return err;
}

static void add(struct cache *cache, const struct addition *node)
{
	struct famfs_stat st;
	int err = node_stat(node->from, node->name, &st);

	if (!err && S_ISDIR(st.mode))
		err = add_directory(cache, node, st.mode);
	else if (!err && S_ISLNK(st.mode))
		err = add_symlink(node);
	else if (!err)
		err = S_ISREG(st.mode) ? add_file(cache, node)
				       : because(-EPERM, "skipped: a special file");
	if (err) {
		char *what = text_of("%s -> %s", node->origin, node->path);

		failed(cache, what, err);
		free(what);
	}
}

static void add_operand(struct cache *cache, const char *source, const char *dest)
{
	struct place from = { .dir = NO_DIR }, typed = from, to = from;
	char origin[PATH_MAX];
	int err = realpath(source, origin) ? place_open(origin, &from) ?: place_open(source, &typed)
					   : system_error();

	if (err) {
		failed(cache, source, err);
	} else if ((err = (cache->as_name ? place_open_name(dest, &to)
					  : place_open_dest(dest, 1, &to))
				  ?: dir_for_changes(&to.dir))) {
		failed(cache, dest, err);
	} else {
		const char *name = to.name ?: (is_dots(typed.name) ? "." : typed.name);
		char *path = to.name ? must(strdup(dest)) : join_path(dest, name);

		add(cache, &(struct addition){ &from.dir, &to.dir, from.name, name, origin, path });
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
	if (!strcmp(word, "status"))
		return status;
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
	visit_fn *visit;

	parse_args(args, flags, 2, MANY);
	visit = action_of(args, args->operands[0]);
	cache.verbose = args->verbose;
	if (visit == status && json) {
		report = json_new();
		cache.json_files = json_list(report, "files");
	}
	if (!visit)
		add_operand(&cache, args->operands[1], args->operands[2]);
	for (int i = 1; visit && i < args->count && !cache.stopped; i++)
		visit_operand(&cache, args->operands[i], visit);
	fill_batch(&cache);
	if (visit == status)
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
