/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "hosts/volume.h"

int volume_read_super(struct pool *pool, uint64_t offset, struct super *super)
{
	struct media_super media;

	if (pool_facts(pool)->size < offset + sizeof(media))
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

static bool read_spare(struct pool *pool, struct super *super)
{
	for (uint32_t i = 0; i < SPARE_PLACES; i++) {
		const uint64_t at = spare_places[i];

		if (!volume_read_super(pool, at, super) && spare_at(super) == at)
			return super->pool_size <= pool_facts(pool)->size;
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
	const int err = read_either(pool, &volume->super);

	if (err) {
		const struct last_error cause = error_save(err);

		if (!volume_init_spare(volume, pool))
			return error_restore(&cause);
		return fail(-err, "%s",
			    err == -EUCLEAN ? cause.why
					    : "holds no famfs file system, but the remains of one; "
					      "`famfs fsck` says whether it can be saved");
	}
	if (volume->super.pool_size > pool_facts(pool)->size)
		return fail(EUCLEAN,
			    "the pool was cut short: it has %" PRIu64 " bytes, and its file system "
			    "%" PRIu64,
			    pool_facts(pool)->size, volume->super.pool_size);
	volume->pool = pool;
	pool_set_coherent(pool, volume->super.coherent);
	return 0;
}

int volume_verify(const struct volume *volume)
{
	struct super now;

	if (read_either(volume->pool, &now) || now.seed != volume->super.seed)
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
