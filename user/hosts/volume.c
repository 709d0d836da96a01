/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "hosts/volume.h"

int volume_read_super(struct pool *pool, uint64_t offset, struct super *super)
{
	struct media_super media;

	if (pool_facts(pool)->size < FAMFS_WITHIN_DEVICE(offset) + sizeof(media))
		return fail(EMEDIUMTYPE, "holds no famfs file system; `famfs mkfs` makes one");
	/* The line may be cached from before a reformat. */
	pool_refresh(pool, offset, sizeof(media));
	return pool_read(pool, offset, &media, sizeof(media)) ?: super_decode(&media, super);
}

static int read_either(struct pool *pool, struct super *super)
{
	const int first = volume_read_super(pool, SUPER_AT(0), super);
	int second;

	if (!first || first == -EPROTONOSUPPORT)
		return first;
	second = volume_read_super(pool, SUPER_AT(1), super);
	/* Of two failures, the one that says more; its message must be the last. */
	return second == -EMEDIUMTYPE ? volume_read_super(pool, SUPER_AT(0), super) : second;
}

/* Of the file system on this one device. */
static uint64_t size_here(struct pool *pool, const struct super *super)
{
	struct media_roster roster;

	return roster_read_own(pool, super, &roster) ? roster.members[roster.self].size
						     : super->pool_size;
}

static bool read_spare(struct pool *pool, struct super *super)
{
	for (uint32_t i = 0; i < SPARE_PLACES; i++) {
		const uint64_t at = spare_places[i];

		if (!volume_read_super(pool, at, super) && spare_at(super) == at)
			return size_here(pool, super) <= pool_facts(pool)->size;
	}
	return false;
}

bool volume_init_spare(struct volume *volume, struct pool *pool)
{
	const int err = read_either(pool, &volume->super);

	volume->pool = pool;
	return (err == -EMEDIUMTYPE || err == -EUCLEAN) && read_spare(pool, &volume->super) &&
	       pool_load(pool, 0) != UPSTREAM_MAGIC;
}

int volume_init(struct volume *volume, struct pool *pool)
{
	int err = read_either(pool, &volume->super);
	uint64_t size;

	if (err) {
		const struct last_error cause = error_save(err);
		struct media_roster roster;

		if (roster_read(pool, 0, &roster) &&
		    roster.members[roster.self].token != roster.token)
			return fail(EMEDIUMTYPE, "has been removed from its pool, which is on %s",
				    roster.members[roster.hub].path);
		if (!volume_init_spare(volume, pool))
			return error_restore(&cause);
		return fail(-err, "%s",
			    err == -EUCLEAN ? cause.why
					    : "holds no famfs file system, but the remains of one; "
					      "`famfs fsck` says whether it can be saved");
	}
	size = size_here(pool, &volume->super);
	/* It may have grown since it was opened. */
	if (size > pool_facts(pool)->size && (err = pool_attach(pool, pool_hub(pool), NULL)))
		return err;
	if (size > pool_facts(pool)->size)
		return fail(EUCLEAN,
			    "the pool was cut short: it has %" PRIu64 " bytes, and its file system "
			    "%" PRIu64,
			    pool_facts(pool)->size, size);
	volume->pool = pool;
	pool_set_coherent(pool, volume->super.coherent);
	return 0;
}

int volume_verify(const struct volume *volume)
{
	struct super now;
	const int err = read_either(volume->pool, &now);

	if (volume->members)
		members_follow(volume->members);
	/* The device may have been erased since it was the hub. A seat would have held that up. */
	if (volume_hub_has_moved(volume))
		return 0;
	if (err || now.seed != volume->super.seed)
		return fail(ENODEV, "the pool was reformatted or erased while in use; unmount it");
	if (now.version != volume->super.version)
		return fail(ENODEV, "the pool was converted to a new format; open it again");
	return 0;
}

int volume_write_super(struct pool *pool, struct super *super, uint64_t offset)
{
	struct media_super media;

	super_encode(super, &media);
	return pool_stream(pool, offset, &media, sizeof(media));
}
