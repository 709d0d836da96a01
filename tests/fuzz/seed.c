/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Prints a first input for the records fuzzer: one of every kind of record, all of them valid. */
#include <stdio.h>
#include <sys/stat.h>

#include "format/record.h"

#define NAMED(text) .tail = (text), .tail_length = sizeof(text) - 1
#define LIST(list) .tail = (list), .tail_length = sizeof(list)

int main(void)
{
	static const struct media_extent some[] = { { 4 * MIB, 512, 0, 0 }, { 8 * MIB, 2, 0, 0 } };
	static const struct media_extent more[] = { { 10 * MIB, 513, 0, 0 } },
					 own[] = { { 3 * MIB, 4, 0, 0 } },
					 part[] = { { 14 * MIB, 1, 0, 0 } };
	static const struct media_extent gap[] = { { 0, 4, 0, 0 }, { 13 * MIB, 3, 0, 0 } };
	static const struct media_extent mirror[] = { { 3 * MIB, 4, 1, 0 } },
					 uses[] = { { 4 * MIB, 1, 1, 0 } };
	static const uint64_t sums[] = { 1, 2 }, ids[] = { 8 };
	static const uint8_t bits[] = { 5 };
	static const struct record records[] = {
		{ RECORD_NODE, 0, .id = 2, .dir = 1, .mode = S_IFDIR, NAMED("d") },
		{ RECORD_NODE, 0, .id = 3, .dir = 2, .mode = S_IFREG, NAMED("f") },
		{ RECORD_NODE, 0, .id = 4, .dir = 1, .mode = S_IFLNK, NAMED("l") },
		{ RECORD_TARGET, 0, .id = 4, NAMED("d/f") },
		{ RECORD_NODE, NODE_NAMELESS | NODE_HAS_EXTENT | NODE_HAS_SUM, .id = 5, .size = 9,
		  .mode = S_IFREG, .extent = { 2 * MIB, PAGE }, NAMED("") },
		{ RECORD_EXTEND, 0, .id = 3, LIST(some) },
		{ RECORD_EXTEND, 0, .id = METADATA_ID, LIST(own) },
		{ RECORD_CONTENT, 0, .id = 3, .size = CHUNK + 1 },
		{ RECORD_SUMS, 0, .id = 3, LIST(sums) },
		{ RECORD_CLAIM, 0, .id = 3, .owner = 7, .bits = CLAIM_SHARED },
		{ RECORD_CUT, 0, .id = 3, .other = 8, .offset = CHUNK + PAGE },
		{ RECORD_SWAP, 0, .id = 3, .other = 5 },
		{ RECORD_LINK, 0, .id = 3, .dir = 1, NAMED("longer") },
		{ RECORD_EXCHANGE, 0, .id = 3, .other = 2 },
		{ RECORD_ATTR, 0, .id = 2, .mode = 0700 },
		{ RECORD_NODE, 0, .id = 6, .dir = 2, .size = CHUNK + 1, .mode = S_IFREG,
		  NAMED("c") },
		{ RECORD_ORIGIN, 0, .id = 6, NAMED("/o") },
		{ RECORD_EXTEND, 0, .id = 6, LIST(more) },
		{ RECORD_FETCHING, 0, .id = 6, .length = PAGE },
		{ RECORD_PRESENT, 0, .id = 6, .length = 3 * PAGE, LIST(bits) },
		{ RECORD_UNLINK, 0, .id = 4 },
		{ RECORD_PIECE, 0, .id = 9, .other = 3, .died = 1021 },
		{ RECORD_FREE, 0, LIST(ids) },
		/* A file that had several checksums, and now has one. */
		{ RECORD_CONTENT, 0, .id = 3, .size = 1 },
		{ RECORD_SUMS, 0, .id = 3, LIST(ids) },
		/* Checksums under a writer, which must be refused. */
		{ RECORD_NODE, NODE_HAS_EXTENT, .id = 11, .dir = 1, .size = 1, .mode = S_IFREG,
		  .extent = { 15 * MIB, PAGE }, NAMED("w") },
		{ RECORD_CLAIM, 0, .id = 11, .owner = 7, .bits = CLAIM_WRITE },
		{ RECORD_SUMS, 0, .id = 11, LIST(ids) },
		/* A chunk with space for only a part of it. */
		{ RECORD_NODE, 0, .id = 10, .dir = 1, .size = CHUNK, .mode = S_IFREG, NAMED("p") },
		{ RECORD_ORIGIN, 0, .id = 10, NAMED("/o") },
		{ RECORD_EXTEND, 0, .id = 10, LIST(part) },
		{ RECORD_PRESENT, 0, .id = 10, .length = PAGE },
		/* A file with holes, other names, attributes and locks. */
		{ RECORD_NODE, NODE_HAS_ATIME, .id = 12, .dir = 1, .atime = 5, .mode = S_IFREG,
		  NAMED("h") },
		{ RECORD_EXTEND, 0, .id = 12, LIST(gap) },
		{ RECORD_CUT, 0, .id = 12, .other = 13, .offset = 5 * PAGE, .length = PAGE },
		{ RECORD_NODE, NODE_NAMELESS | NODE_HAS_EXTENT, .id = 14, .mode = S_IFREG,
		  .extent = { 2 * MIB + PAGE, PAGE }, NAMED("") },
		{ RECORD_SWAP, 0, .id = 12, .other = 14, .offset = PAGE },
		{ RECORD_TRAITS, 0, .id = 12, .size = PAGE, .bits = TRAIT_ATOMICS },
		{ RECORD_ALIAS, 0, .id = 15, .dir = 2, .other = 12, NAMED("second") },
		{ RECORD_ALIAS, 0, .id = 16, .dir = 1, .other = 12, NAMED("i") },
		{ RECORD_HAND_OVER, 0, .id = 12, .other = 15 },
		{ RECORD_XATTR, 0, .id = 12, NAMED("user.a\0\1\0v") },
		{ RECORD_XATTR, 0, .id = 2, NAMED("user.a\0\0\0") },
		{ RECORD_XATTR, 0, .id = 2, NAMED("user.a\0") },
		{ RECORD_CLAIM, 0, .id = 12, .owner = 7, .bits = CLAIM_WANT },
		{ RECORD_LOCK, 0, .id = 12, .owner = 7, .last = 9, .bits = CLAIM_SHARED },
		{ RECORD_LOCK, 0, .id = 12, .owner = 7, .first = 3, .last = 4,
		  .bits = CLAIM_EXCLUSIVE },
		{ RECORD_NODE, 0, .id = 17, .dir = 1, .born = 259, .mode = S_IFCHR, NAMED("n") },
		/* More devices, the pool's own files on one, and a quota. */
		{ RECORD_DEVICE, 0, .other = 1, .bits = DEVICE_ACTIVE, .size = 8 * MIB,
		  .length = 24 * MIB },
		{ RECORD_DEVICE, 0, .other = 2, .bits = DEVICE_RETIRING, .size = 4 * MIB,
		  .length = 28 * MIB },
		{ RECORD_EXTEND, 0, .id = MIRROR_ID, LIST(mirror) },
		{ RECORD_EXTEND, 0, .id = USES_ID, LIST(uses) },
		{ RECORD_DEVICE, 0, .other = 2, .length = 28 * MIB },
		/* Not whole pages, which must be refused. */
		{ RECORD_DEVICE, 0, .other = 3, .bits = DEVICE_ACTIVE, .size = 9 * MIB + 1 },
		{ RECORD_TRAITS, 0, .id = 2, .size = 4 * MIB, .bits = TRAIT_EVICTS },
		{ RECORD_NODE, NODE_NAMELESS, .id = 18, .mode = S_IFREG, NAMED("") },
		{ RECORD_CHARGE, 0, .id = 18, .other = 2 },
	};
	byte_array bytes = { 0 };
	int err = 0;

	for (size_t i = 0; i < sizeof(records) / sizeof(records[0]); i++)
		err = err ?: record_encode(&records[i], &bytes);
	err = err ?: fwrite(bytes.at, bytes.count, 1, stdout) != 1;
	array_free(&bytes);
	return err != 0;
}
