// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "base/random.h"
#include "lib/file.h"
#include "lib/multi.h"
#include "lib/placement.h"
#include "lib/progress.h"
#include "upstream/seeded.h"

#define NO_SIZE UINT64_MAX

struct creat {
	struct famfs_attr attr;
	struct draft_shape shape;
	struct placement placement;
	bool verbose;
};

/* NAME,SIZE[,SEED], cut up in place. It is read from the right, as NAME may have commas. */
static const char *parse_multi(const char *text, void *value)
{
	struct item *item = items_add(value, text);
	char *last = strrchr(text, ','), *before;

	if (!last)
		return "not of the form NAME,SIZE[,SEED]";
	*last = '\0';
	before = strrchr(text, ',');
	if (!before || parse_size(before + 1, &item->size))
		return parse_size(last + 1, &item->size);
	*before = '\0';
	return parse_seed(last + 1, item);
}

static int write_seeded(struct file *file, const struct item *item)
{
	struct seeded seeded = seeded_start(item->seed);
	char *buffer = must(malloc(BUFFER_SIZE));
	int err = 0;

	for (uint64_t at = 0; !err && at < item->size; at += BUFFER_SIZE) {
		const size_t length = item->size - at < BUFFER_SIZE ? item->size - at : BUFFER_SIZE;

		seeded_fill(&seeded, buffer, length);
		err = file_write(file, buffer, length, at);
		progress_add(NULL, length);
	}
	free(buffer);
	return err;
}

static int reuse(const struct item *item, const struct famfs_stat *st)
{
	struct file file;
	int err, closing;

	if (!S_ISREG(st->mode))
		return because(-EEXIST, "File exists, and is not a regular file");
	if (st->size != item->size)
		return because(-EEXIST, "File exists, with another size: %" PRIu64 " bytes",
			       st->size);
	if (!item->seeded)
		return 0;
	err = file_open(&item->place.dir, item->place.name, OPEN_WRITE, &file)
		      ?: write_seeded(&file, item);
	closing = file_close(&file);
	return err ?: closing;
}

static int create(struct item *item, const void *context)
{
	const struct creat *creat = context;
	const struct place *place = &item->place;
	struct draft_shape shape = creat->shape;
	struct famfs_stat st;
	struct draft draft;
	int err = node_stat(&place->dir, place->name, &st), status;

	if (err != -ENOENT) {
		err = err ?: reuse(item, &st);
		return err ? fail(item->path, err) : EXIT_SUCCESS;
	}
	shape.size = item->size;
	err = placement_apply(&creat->placement, &place->dir, &shape.layout);
	if (err)
		return fail(item->path, err);
	err = draft_open(&place->dir, &shape, &draft);
	if (!err && item->seeded)
		err = write_seeded(&draft.file, item);
	if (!err)
		err = draft_publish(&draft, place->name, &creat->attr, FAMFS_NOREPLACE);
	status = err ? fail(item->path, err) : EXIT_SUCCESS;
	err = draft_close(&draft);
	if (!status && !err && creat->verbose)
		report_done("created", item->path, NULL);
	return status ?: (err ? fail(item->path, err) : EXIT_SUCCESS);
}

static void open_item(struct item *item)
{
	int err = place_open(item->path, &item->place) ?: dir_for_changes(&item->place.dir);

	if (!err && item->place.want_dir)
		err = because(-EISDIR, "a file's name cannot end in a slash");
	if (err) {
		fail(item->path, err);
		place_close(&item->place);
	} else if (item->seeded) {
		progress_expect(item->size);
	}
}

static int run(struct args *args)
{
	struct item common = { .size = NO_SIZE };
	struct creat creat = { 0 };
	struct items items = { 0 };
	bool randomize = false;
	uint32_t threads = 0;
	const struct flag flags[] = {
		{ 's', "size", "SIZE", parse_size, &common.size, "such as 4096, 2M or 1.5G" },
		ATTR_FLAGS(&creat.attr),
		{ 0, "no-zero", NULL, NULL, &creat.shape.no_zero, "keep what the space held" },
		{ 'r', "randomize", NULL, NULL, &randomize, "fill with pseudo-random data" },
		{ 'S', "seed", "N", parse_seed, &common, "the data's seed, for famfs verify" },
		{ 'M', "multi", "NAME,SIZE[,SEED]", parse_multi, &items,
		  "a file; may be repeated" },
		THREADS_FLAG(&threads),
		PLACEMENT_FLAGS(&creat.placement),
		{ 0 },
	};

	parse_args(args, flags, 0, MANY);
	placement_check(args, &creat.placement);
	if (!args->count && !items.count)
		bad_usage(args, "an operand is missing");
	if (args->count && common.size == NO_SIZE)
		bad_usage(args, "the size is missing: give -s SIZE");
	attr_default_mode(&creat.attr, 0666);
	creat.verbose = args->verbose;

	for (int i = 0; i < args->count; i++)
		items_add(&items, args->operands[i])->size = common.size;
	for (struct item *item = items.list; item < items.list + items.count; item++) {
		if (!item->seeded && (randomize || common.seeded)) {
			item->seed = common.seeded ? common.seed : (uint32_t)random_u64();
			item->seeded = true;
		}
		open_item(item);
	}
	return items_run(&items, threads, create, &creat);
}

const struct verb verb_creat = {
	.name = "creat",
	.run = run,
	.synopsis = "-s SIZE [-m MODE] [-u UID] [-g GID] [--no-zero] PATH...",
	.summary = "Allocate a file of zeros. An existing file of the same size is a success",
};
