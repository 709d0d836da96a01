// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/file.h"
#include "lib/multi.h"
#include "lib/progress.h"
#include "upstream/seeded.h"

/* FILE,SEED, cut up in place. */
static const char *parse_multi(const char *text, void *value)
{
	char *comma = strrchr(text, ',');

	if (!comma)
		return "not of the form FILE,SEED";
	*comma = '\0';
	return parse_seed(comma + 1, items_add(value, text));
}

static int compare(struct file *file, const struct item *item, uint8_t *found, uint8_t *expected)
{
	struct seeded seeded = seeded_start(item->seed);
	int64_t got;

	for (uint64_t at = 0; (got = file_read(file, found, BUFFER_SIZE, at)) > 0; at += got) {
		int64_t same;

		seeded_fill(&seeded, expected, got);
		same = first_difference(found, expected, got);
		if (same < got)
			return because(-EBADMSG, "wrong at offset %" PRIu64 ": 0x%02x, not 0x%02x",
				       at + same, found[same], expected[same]);
		progress_add(NULL, got);
	}
	return got;
}

static int verify(struct item *item, const void *quiet)
{
	uint8_t *buffers = must(malloc(2 * BUFFER_SIZE));
	struct file file;
	const int err = file_open(&item->place.dir, item->place.name, 0, &file)
				?: compare(&file, item, buffers, buffers + BUFFER_SIZE);
	const int status = err ? fail(item->path, err) : EXIT_SUCCESS;

	if (!err && !*(const bool *)quiet)
		report_done("verified", item->path, NULL);
	file_close(&file);
	free(buffers);
	return status;
}

static int run(struct args *args)
{
	struct items items = { 0 };
	struct item common = { 0 };
	uint32_t threads = 0;
	bool quiet = false;
	const struct flag flags[] = {
		{ 'f', "filename", "PATH", parse_text, &common.path, "the file to check" },
		{ 'S', "seed", "N", parse_seed, &common, "the seed that it was made with" },
		{ 'm', "multi", "FILE,SEED", parse_multi, &items, "a file; may be repeated" },
		THREADS_FLAG(&threads),
		{ 'q', "quiet", NULL, NULL, &quiet, "print nothing but errors" },
		{ 0 },
	};

	parse_args(args, flags, 0, MANY);
	if ((common.path || args->count) && !common.seeded)
		bad_usage(args, "the seed is missing: give -S N");
	if (common.path)
		items_add(&items, common.path)->seed = common.seed;
	for (int i = 0; i < args->count; i++)
		items_add(&items, args->operands[i])->seed = common.seed;
	if (!items.count)
		bad_usage(args, "no file to check: give -f PATH");

	for (struct item *item = items.list; item < items.list + items.count; item++) {
		struct famfs_stat st;
		const int err = place_find(item->path, &item->place, &st);

		if (err)
			fail(item->path, err);
		else
			progress_expect(st.size);
	}
	return items_run(&items, threads, verify, &quiet);
}

const struct verb verb_verify = {
	.name = "verify",
	.only_reads = true,
	.run = run,
	.synopsis = "-S SEED -f PATH | -m FILE,SEED...",
	.summary = "Check files made by 'famfs creat -r -S SEED'. Names the first wrong offset",
};
