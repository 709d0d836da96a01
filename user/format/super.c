/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "format/super.h"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h>
#endif

#define SUMMED_FROM offsetof(struct media_super, version)

const uint64_t spare_places[SPARE_PLACES] = {
	FORMAT1_SLOTS_START + SLOTS_MAX * SLOT_SIZE_SMALL,
	CHUNK + SLOT_SIZE_SMALL * 2 * DESKS_MAX,
	SLOTS_START + SLOT_SIZE_LARGE *ROWS *DESKS_MAX,
	FORMAT1_SLOTS_START + SLOTS_MAX *SLOT_SIZE_LARGE,
};

void super_place_rows(struct super *super)
{
	super->version = FORMAT_VERSION;
	super->slot_count = DESKS_MAX;
	super->near_rows = SLOTS_START;
	/* The kernel can poison a whole chunk, which must not hold both copies of a desk. */
	super->far_rows = max_u64(SLOTS_START + 2 * row_size(super), CHUNK);
}

void super_first_space(const struct super *super, struct famfs_extent extents[FIRST_EXTENTS])
{
	const uint64_t gap = super->near_rows + 2 * row_size(super);
	const uint64_t rest = round_up(spare_at(super) + sizeof(struct media_super), PAGE);

	for (uint32_t copy = 0; copy < COPIES; copy++)
		extents[copy] =
			(struct famfs_extent){ FORMAT1_ROOTS_AT(copy),
					       super->inset ? SIDE_SIZE - FORMAT1_ROOTS_AT(0) : 0 };
	extents[2] = (struct famfs_extent){ gap, is_format1(super) ? 0 : super->far_rows - gap };
	extents[3] = (struct famfs_extent){ rest, super->data_start - rest };
}

uint64_t super_first_size(const struct super *super)
{
	struct famfs_extent extents[FIRST_EXTENTS];
	uint64_t size = 0;

	super_first_space(super, extents);
	for (uint32_t i = 0; i < FIRST_EXTENTS; i++)
		size += extents[i].length;
	return size;
}

uint64_t checksum(uint64_t seed, const void *bytes, size_t length)
{
	return XXH3_64bits_withSeed(bytes, length, seed);
}

static uint64_t sum_of(const struct media_super *media)
{
	return checksum(0, (const uint8_t *)media + SUMMED_FROM, sizeof(*media) - SUMMED_FROM);
}

void super_encode(struct super *super, struct media_super *media)
{
	*media = (struct media_super){
		.version = super->version,
		.incompatible = super->converting ? INCOMPATIBLE_CONVERTING : 0,
		.inset = (uint16_t)super->inset,
		.near_rows = is_format1(super) ? 0 : super->near_rows,
		.far_rows = super->far_rows,
		.compatible = super->coherent ? COMPATIBLE_COHERENT : 0,
		.slot_count = (uint16_t)super->slot_count,
		.pool_size = super->pool_size,
		.data_start = super->data_start,
		.slot_size = super->slot_size,
		.log_size = super->log_size,
		.time = super->time,
		.formatter = super->formatter,
	};
	memcpy(media->magic, FORMAT_MAGIC, sizeof(media->magic));
	memcpy(media->uuid, super->uuid, sizeof(media->uuid));
	memcpy(media->label, super->label, strlen(super->label));
	media->sum = sum_of(media);
	super->seed = checksum(0, super->uuid, sizeof(super->uuid));
}

static bool rows_make_sense(const struct super *s)
{
	if (is_format1(s))
		return s->slot_count <= SLOTS_MAX && !s->inset && !s->far_rows;
	return s->slot_count <= DESKS_MAX && s->slot_size <= SLOT_SIZE_LARGE &&
	       place_size(s) >= 12 * LINE && s->near_rows % PAGE == 0 && s->far_rows % PAGE == 0 &&
	       row_size(s) % (PAGE / 2) == 0 && s->far_rows < s->data_start &&
	       s->near_rows < s->far_rows && s->near_rows + 2 * row_size(s) <= s->far_rows &&
	       (s->inset ? s->inset == CONVERTED_INSET && s->near_rows == FORMAT1_SLOTS_START
			 : s->near_rows >= SLOTS_START);
}

static bool sizes_make_sense(const struct super *s)
{
	return s->pool_size <= FAMFS_POOL_MAX && s->pool_size % PAGE == 0 && s->slot_count &&
	       s->slot_size > SLOT_SEATS + s->inset &&
	       s->slot_size <= SLOT_SEATS + (uint64_t)SEATS_MAX * SEAT_SIZE &&
	       s->slot_size % LINE == 0 && s->data_start < s->pool_size &&
	       s->data_start % PAGE == 0 && s->log_size >= KIB && s->log_size <= s->pool_size &&
	       rows_make_sense(s) && spare_at(s) + PAGE <= s->data_start &&
	       super_first_size(s) >= 4 * round_up(s->log_size, PAGE);
}

int super_decode(const struct media_super *media, struct super *super)
{
	const bool is_known = media->version && media->version <= FORMAT_VERSION;
	const uint32_t unknown =
		media->incompatible & ~(media->version == 1 ? INCOMPATIBLE_CONVERTING : 0);
	uint64_t first;

	memcpy(&first, media->magic, sizeof(first));
	if (first == UPSTREAM_MAGIC)
		return fail(EMEDIUMTYPE, "holds Micron's famfs, which has another format; copy the "
					 "files out with its tools, then run `famfs mkfs -f`");
	if (memcmp(media->magic, FORMAT_MAGIC, sizeof(media->magic)) != 0)
		return fail(EMEDIUMTYPE, "holds no famfs file system; `famfs mkfs` makes one");
	/* The magic, the version and the span of the sum stay the same in every version. */
	if (media->sum != sum_of(media) && !is_known)
		return fail(EUCLEAN,
			    "the superblock is damaged, or of an unknown format version "
			    "(it says %" PRIu32 "; this famfs reads up to version %d)",
			    media->version, FORMAT_VERSION);
	if (media->sum != sum_of(media))
		return fail(EUCLEAN, "both superblocks are damaged");
	if (!is_known)
		return fail(EPROTONOSUPPORT,
			    "unknown format version %" PRIu32 "; this famfs reads "
			    "up to version %d, so upgrade it",
			    media->version, FORMAT_VERSION);
	if (unknown || !is_zero(media->reserved, sizeof(media->reserved)))
		return fail(EPROTONOSUPPORT, "uses unknown features (0x%" PRIx32 "); upgrade famfs",
			    unknown);
	*super = (struct super){
		.seed = checksum(0, media->uuid, sizeof(media->uuid)),
		.pool_size = media->pool_size,
		.data_start = media->data_start,
		.slot_size = media->slot_size,
		.log_size = media->log_size,
		.formatter = media->formatter,
		.time = media->time,
		.near_rows = media->version == 1 ? FORMAT1_SLOTS_START : media->near_rows,
		.far_rows = media->far_rows,
		.version = media->version,
		.slot_count = media->slot_count,
		.inset = media->inset,
		.converting = media->incompatible & INCOMPATIBLE_CONVERTING,
		.coherent = media->compatible & COMPATIBLE_COHERENT,
	};
	memcpy(super->uuid, media->uuid, sizeof(super->uuid));
	memcpy(super->label, media->label, FAMFS_LABEL_MAX);
	if (!sizes_make_sense(super))
		return fail(EUCLEAN, "the superblock claims sizes that no pool can have");
	return 0;
}
