/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "format/super.h"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h>
#endif

#define SUMMED_FROM offsetof(struct media_super, version)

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
		.version = FORMAT_VERSION,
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

static bool sizes_make_sense(const struct super *s)
{
	return s->pool_size <= FAMFS_POOL_MAX && s->pool_size % PAGE == 0 && s->slot_count &&
	       s->slot_count <= SLOTS_MAX && s->slot_size > SLOT_SEATS &&
	       s->slot_size <= SLOT_SEATS + (uint64_t)SEATS_MAX * SEAT_SIZE &&
	       s->slot_size % LINE == 0 && s->data_start < s->pool_size &&
	       s->data_start % PAGE == 0 && s->log_size >= KIB && s->log_size <= s->pool_size &&
	       log_space_at(s) + 4 * round_up(s->log_size, PAGE) <= s->data_start;
}

int super_decode(const struct media_super *media, struct super *super)
{
	uint64_t first;

	memcpy(&first, media->magic, sizeof(first));
	if (first == UPSTREAM_MAGIC)
		return fail(EMEDIUMTYPE, "holds Micron's famfs, which has another format; copy the "
					 "files out with its tools, then run `famfs mkfs -f`");
	if (memcmp(media->magic, FORMAT_MAGIC, sizeof(media->magic)) != 0)
		return fail(EMEDIUMTYPE, "holds no famfs file system; `famfs mkfs` makes one");
	/* The magic, the version and the span of the sum stay the same in every version. */
	if (media->sum != sum_of(media) && media->version != FORMAT_VERSION)
		return fail(EUCLEAN,
			    "the superblock is damaged, or of an unknown format version "
			    "(it says %" PRIu32 "; this famfs reads version %d)",
			    media->version, FORMAT_VERSION);
	if (media->sum != sum_of(media))
		return fail(EUCLEAN, "both superblocks are damaged");
	if (media->version != FORMAT_VERSION)
		return fail(EPROTONOSUPPORT,
			    "unknown format version %" PRIu32 "; this famfs reads "
			    "version %d, so upgrade it",
			    media->version, FORMAT_VERSION);
	if (media->incompatible & ~INCOMPATIBLE_KNOWN)
		return fail(EPROTONOSUPPORT, "uses unknown features (0x%" PRIx32 "); upgrade famfs",
			    media->incompatible & ~INCOMPATIBLE_KNOWN);
	*super = (struct super){
		.seed = checksum(0, media->uuid, sizeof(media->uuid)),
		.pool_size = media->pool_size,
		.data_start = media->data_start,
		.slot_size = media->slot_size,
		.log_size = media->log_size,
		.formatter = media->formatter,
		.time = media->time,
		.slot_count = media->slot_count,
		.coherent = media->compatible & COMPATIBLE_COHERENT,
	};
	memcpy(super->uuid, media->uuid, sizeof(super->uuid));
	memcpy(super->label, media->label, FAMFS_LABEL_MAX);
	if (!sizes_make_sense(super))
		return fail(EUCLEAN, "the superblock claims sizes that no pool can have");
	return 0;
}
