/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Records: one encoder, and one decoder for replay, fsck, the dump and fuzzing. */
#ifndef FAMFS_RECORD_H
#define FAMFS_RECORD_H

#include <sys/stat.h>

#include "format/frame.h"

/* A record of any type. Fields that its type lacks are 0. */
struct record {
	uint8_t type; /* enum record_type */
	uint8_t flags;
	uint64_t id, dir, other, owner;
	uint64_t size, offset, length;
	union {
		uint64_t died;
		int64_t atime; /* with NODE_HAS_ATIME */
	};
	union {
		uint64_t born, holder;
		int64_t filled_at; /* of an origin, whose layout calls the field `born` */
	};
	union {
		struct {
			int64_t mtime, ctime;
			uint64_t uid, gid;
		};
		struct {
			uint64_t first, last, pid, through;
		};
	};
	uint64_t mode, version, bits;
	struct famfs_extent extent; /* with NODE_HAS_EXTENT */
	uint64_t sum;		    /* with NODE_HAS_SUM */
	/* A name or other text, or a list in its media form. */
	const void *tail;
	size_t tail_length;
};

/* How many items an encoder puts in one record's list. */
#define RECORD_LIST_MAX 128U

#define ALL_CHUNKS UINT64_MAX

/* A bit for each chunk in a range of a file: that of the chunk's number, modulo 64. */
static inline uint64_t chunk_mask(uint64_t from, uint64_t to)
{
	const uint64_t first = from / CHUNK % 64;
	const uint64_t count = from < to ? (to - 1) / CHUNK - from / CHUNK + 1 : 0;
	const uint64_t run = count < 64 ? (UINT64_C(1) << count) - 1 : ALL_CHUNKS;

	return run << first | run >> (-first % 64);
}

int record_encode(const struct record *record, byte_array *out);
/*
 * Checks all that can be checked of one record alone, and returns its length or
 * -EUCLEAN; or -EPROTONOSUPPORT for an unknown type. The tail points into `bytes`.
 */
int record_decode(const uint8_t *bytes, size_t available, struct record *record);

const char *record_kind(const struct record *record);
/* All fields but id, dir and a text tail, as "key=value ...". */
void record_describe(const struct record *record, char *text, size_t size);
bool record_has_text(const struct record *record);

/* For the tails of sums and free records. */
static inline uint64_t record_u64(const struct record *record, size_t i)
{
	uint64_t value;

	memcpy(&value, (const uint8_t *)record->tail + i * sizeof(value), sizeof(value));
	return value;
}

static inline struct famfs_extent record_extent(const struct record *record, size_t i)
{
	return extent_decode((const uint8_t *)record->tail + i * sizeof(struct media_extent));
}

typedef int record_fn(void *context, const struct record *record);

/* As many records as it takes to hold the list. */
int records_of_extents(uint64_t id, uint64_t offset, const struct famfs_extent *extents,
		       size_t count, record_fn *sink, void *context);
int records_of_sums(uint64_t id, const uint64_t *sums, size_t count, record_fn *sink,
		    void *context);

static inline bool type_is_special(uint64_t mode)
{
	return S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode);
}

/* Of one extended attribute, as famfs_node has them. */
static inline size_t xattr_value(const uint8_t *xattr, const uint8_t **value)
{
	*value = xattr + strlen((const char *)xattr) + 3;
	return (*value)[-2] | (size_t)(*value)[-1] << 8;
}

static inline size_t xattr_size(const uint8_t *xattr)
{
	const uint8_t *value;
	const size_t length = xattr_value(xattr, &value);

	return (size_t)(value - xattr) + length;
}

bool name_is_valid(const char *name, size_t length);

#endif
