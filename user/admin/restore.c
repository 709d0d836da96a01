/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A pool that has lost both superblocks. Its hosts took that for an erasure, and have stopped. */
#include "admin/check.h"
#include "pool/device.h"

static int check_abandoned(struct pool *pool)
{
	char type[32];
	const int err = device_signature(pool, type, sizeof(type));

	if (!err && type[0])
		return fail(EMEDIUMTYPE, "holds no famfs file system any more, but %s", type);
	return err;
}

/* The table lies between the superblocks and the spare, so it is not trusted. */
static int rewrite(const struct volume *volume)
{
	struct media_super media;
	int err = pool_read(volume->pool, spare_at(&volume->super), &media, sizeof(media));

	if (!err &&
	    pool_is_locked(volume->pool, lock_key_reach(0), UINT64_C(1) << OWNER_SEAT_ID_BITS))
		err = fail(EBUSY,
			   "both superblocks are gone; unmount the pool on every host first");
	if (!err && is_format1(&volume->super))
		err = fail(EPROTONOSUPPORT,
			   "both superblocks of a format 1 pool are gone; repair it "
			   "with the first release");
	/* The next read of a superblock fences all this. */
	err = err ?: hosts_format(volume);
	/* A desk counts only behind a door that has been used. */
	for (uint32_t slot = volume->super.slot_count, used = 0; !err && slot--;) {
		desk_damage(volume, slot);
		used |= desk_get(volume, slot, DESK_TURN, TURN_DONE) != 0;
		if (used)
			hosts_open_door(&(struct hosts){ .volume = volume }, slot);
	}
	for (uint32_t copy = 0; copy < COPIES && !err; copy++)
		err = pool_stream(volume->pool, SUPER_AT(copy), &media, sizeof(media));
	return err;
}

int restore_supers(const char *path, bool mend, int err, const struct reporter *to)
{
	const struct last_error cause = error_save(err);
	struct volume volume;
	struct pool *pool;

	err = pool_open(path, mend ? POOL_WRITE : POOL_READ, &pool);
	if (err)
		return err;
	err = volume_init_spare(&volume, pool) ? check_abandoned(pool) : error_restore(&cause);
	if (!err && mend)
		err = rewrite(&volume);
	pool_close(pool);
	if (!err && mend)
		report(to, (struct famfs_finding){ .kind = FAMFS_REPAIRED,
						   .what = "both superblocks were gone; took the "
							   "spare, and made a new host table" });
	else if (!err)
		report(to,
		       (struct famfs_finding){
			       .kind = FAMFS_DAMAGE,
			       .what = "both superblocks are gone, and a spare is left; unmount "
				       "the pool on every host, then run `famfs fsck --repair`" });
	return err;
}
