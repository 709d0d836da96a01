/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The input is a run of records, past all checksums. Whatever the catalog accepts
 * must account for all space, and must come back the same from its own checkpoint.
 */
#include <stdio.h>

#include "catalog/catalog.h"

#define REQUIRE(condition)                                                                         \
	((condition)                                                                               \
		 ? (void)0                                                                         \
		 : (fprintf(stderr, "%s: %s\n", #condition, famfs_strerror(EUCLEAN)), abort()))

static const struct super super = { .pool_size = 16 * MIB, .data_start = 2 * MIB };

static int collect(void *context, const struct record *record)
{
	return record_encode(record, context);
}

static void check_space(const struct catalog *catalog)
{
	const uint64_t devices =
		DEVICES - __builtin_popcount(catalog_devices(catalog, DEVICE_GONE));
	uint64_t owned = node_space(catalog->metadata) + node_space(catalog->uses) +
			 node_space(catalog->mirror);

	for (struct link *at = NULL; (at = table_next(&catalog->by_id, at));)
		owned += node_space(container_of(at, struct node, by_id));
	REQUIRE(owned + space_free_on(&catalog->space, UINT32_MAX) ==
		catalog_size(catalog) - devices * super.data_start);
}

static void check_snapshot(const struct catalog *catalog)
{
	byte_array first = { 0 }, second = { 0 };
	struct catalog *copy;

	REQUIRE(!catalog_snapshot(catalog, collect, &first) &&
		first.count <= catalog->record_bytes);
	REQUIRE(!catalog_new(&super, &copy));
	REQUIRE(!catalog_apply_all(copy, first.at, first.count,
				   &(struct stamp){ .position = WORD_MAX, .in_checkpoint = true }));
	REQUIRE(!catalog_check_whole(copy) && !catalog_snapshot(copy, collect, &second));
	REQUIRE(first.count == second.count && !memcmp(first.at, second.at, first.count));
	REQUIRE(copy->space.free == catalog->space.free &&
		copy->record_bytes == catalog->record_bytes);
	catalog_compare(catalog, copy);
	catalog_free(copy);
	array_free(&first);
	array_free(&second);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	struct stamp stamp = { .position = 1000 };
	struct catalog *catalog;
	struct record record = {
		.type = RECORD_NODE, .id = FAMFS_ROOT, .mode = S_IFDIR, .tail = ""
	};
	char text[256];

	REQUIRE(!catalog_new(&super, &catalog) && !catalog_apply(catalog, &record, &stamp));
	/* As in a salvage, a record that is refused does not end the run. */
	for (int used; length && (used = record_decode(bytes, length, &record)) > 0;
	     stamp.position++) {
		record_describe(&record, text, sizeof(text));
		catalog_apply(catalog, &record, &stamp);
		bytes += used;
		length -= (size_t)used;
	}
	check_space(catalog);
	if (!catalog_check_whole(catalog))
		check_snapshot(catalog);
	catalog_free(catalog);
	return 0;
}
