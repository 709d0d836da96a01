// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include "lib/file.h"
#include "lib/mounts.h"

static bool is_cached(const struct file *file)
{
	struct call call = { 0 };

	return file->fs ? file->st.flags & FAMFS_STAT_CACHED
			: !mount_call(file->fd, CALL_CACHE_STATUS, &call);
}

static void print_text(const char *path, uint64_t size, const struct famfs_extent *extents,
		       size_t count, bool is_cached)
{
	uint64_t at = 0;

	print_name(path);
	printf(": %" PRIu64 " bytes in %zu extent%s\n", size, count, count == 1 ? "" : "s");
	if (count)
		printf("%16s %16s %16s\n", "FILE OFFSET", "POOL OFFSET", "LENGTH");
	for (size_t i = 0; i < count; at += extents[i++].length) {
		printf("%16" PRIu64 " %#16" PRIx64 " %16" PRIu64, at,
		       FAMFS_WITHIN_DEVICE(extents[i].offset), extents[i].length);
		if (FAMFS_DEVICE_OF(extents[i].offset))
			printf(" (on device #%" PRIu32 ")", FAMFS_DEVICE_OF(extents[i].offset));
		puts(extents[i].offset ? "" : is_cached ? " (no space yet)" : " (hole)");
	}
}

static void add_json(json_object *item, const char *path, uint64_t size,
		     const struct famfs_extent *extents, size_t count)
{
	json_object *list;
	uint64_t at = 0;

	json_text(item, "path", path);
	json_number(item, "size", size);
	list = json_list(item, "extents");
	for (size_t i = 0; i < count; at += extents[i++].length) {
		json_object *extent = json_item(list);

		json_number(extent, "file_offset", at);
		json_number(extent, "device", FAMFS_DEVICE_OF(extents[i].offset));
		json_number(extent, "offset", FAMFS_WITHIN_DEVICE(extents[i].offset));
		json_number(extent, "length", extents[i].length);
	}
}

static int run(struct args *args)
{
	bool json = false, quiet = false;
	const struct flag flags[] = {
		JSON_FLAG(&json),
		{ 'q', "quiet", NULL, NULL, &quiet, "print nothing; the exit status tells" },
		{ 0 },
	};
	int status = EXIT_SUCCESS;
	json_object *list;

	parse_args(args, flags, 1, MANY);
	list = json ? json_new_list() : NULL;
	for (int i = 0; i < args->count; i++) {
		const char *path = args->operands[i];
		struct famfs_extent *extents = NULL;
		struct file file;
		size_t count = 0;
		int err = file_find(path, &file);

		if (!err && file.fs)
			err = famfs_extents(file.fs, file.st.id, &extents, &count);
		else if (!err)
			err = mount_list(file.fd, CALL_EXTENTS, sizeof(*extents), (void **)&extents,
					 &count);
		if (err)
			status = quiet ? EXIT_FAILURE : fail(path, err);
		else if (json)
			add_json(json_item(list), path, file.st.size, extents, count);
		else if (!quiet)
			print_text(path, file.st.size, extents, count, is_cached(&file));
		free(extents);
		file_close(&file);
	}
	if (json)
		json_print(list);
	return status;
}

const struct verb verb_getmap = {
	.name = "getmap",
	.only_reads = true,
	.run = run,
	.synopsis = "[-q] [--json] PATH...",
	.summary = "Show files' extents",
};
