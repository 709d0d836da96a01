/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "hosts/volume.h"

int volume_read_super(struct pool *pool, uint32_t copy, struct super *super)
{
	struct media_super media;

	if (pool_facts(pool)->size < SUPER_AT(copy) + sizeof(media))
		return fail(EMEDIUMTYPE, "holds no famfs file system; `famfs mkfs` makes one");
	/* The line may be cached from before a reformat. */
	pool_refresh(pool, SUPER_AT(copy), sizeof(media));
	return pool_read(pool, SUPER_AT(copy), &media, sizeof(media))
		       ?: super_decode(&media, super);
}

static int read_either(struct pool *pool, struct super *super)
{
	const int first = volume_read_super(pool, 0, super);
	int second;

	if (!first || first == -EPROTONOSUPPORT)
		return first;
	second = volume_read_super(pool, 1, super);
	/* Of two failures, the one that says more; its message must be the last. */
	return second == -EMEDIUMTYPE ? volume_read_super(pool, 0, super) : second;
}

int volume_init(struct volume *volume, struct pool *pool)
{
	const int err = read_either(pool, &volume->super);

	if (err)
		return err;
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
	return 0;
}
