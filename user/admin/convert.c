/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * From format 1, in place. The new host table goes where the old one has seats that nobody
 * sits in, and the first checkpoint where the old log's next would. So the pool is whole in
 * format 1 until one superblock says otherwise.
 */
#include "admin/format_lock.h"
#include "format1/format1.h"
#include "fs/fs.h"

#define NEIGHBOUR_PATIENCE (60 * SECOND)

/* `has_dead`: processes of this host were killed, and may have left lines dirty. */
static int check_no_old_host(struct famfs *fs, bool *has_dead)
{
	const char *path = pool_facts(fs->volume.pool)->path;

	for (uint32_t i = 0, count = hosts_slot_count(&fs->hosts); i < count; i++) {
		struct slot slot;

		hosts_read_slot(&fs->hosts, i, &slot);
		if (!slot_is_occupied(&slot))
			continue;
		if (slot.key != fs->hosts.identity.key ||
		    pool_is_locked(fs->volume.pool, lock_key_reach(seat_id_of(i, 0)), SEATS_MAX) ||
		    hosts_is_beating(&fs->hosts, i))
			return fail(EBUSY,
				    "host %s uses the pool with the first release, so it can't be "
				    "converted to format 2; unmount it there, or if that host is "
				    "dead, run `famfs hosts evict %s '%s'`",
				    slot.name, path, slot.name);
		*has_dead = true;
	}
	return 0;
}

static int mark(struct famfs *fs, bool converting)
{
	int err;

	fs->volume.super.converting = converting;
	err = volume_write_super(fs->volume.pool, &fs->volume.super, SUPER_AT(0));
	pool_fence(fs->volume.pool);
	return err;
}

/* The first release takes a seat and then reads the superblock, so one of us sees the other. */
static int shut_old_hosts_out(struct famfs *fs, bool *has_dead)
{
	int err = check_no_old_host(fs, has_dead) ?: famfs_sync(fs);

	if (err == -EUCLEAN)
		return fail(err, "the log of this format 1 pool is damaged; run the first "
				 "release's `famfs fsck --repair`");
	err = err ?: mark(fs, true);
	if (!err && (err = check_no_old_host(fs, has_dead)))
		mark(fs, false);
	return err ?: famfs_sync(fs);
}

/* Opening the first door fences, before the superblock is written. */
static int write_all_back(struct famfs *fs)
{
	struct pool *pool = fs->volume.pool;
	extent_array list = { 0 };
	int err = metadata_extents(fs, &list);

	for (const struct claim *claim = fs->catalog->claims; claim && !err; claim = claim->older)
		err = extents_slice(&list, node_extents(claim->node), claim->node->extent_count, 0,
				    UINT64_MAX);
	for (const struct node *node = fs->catalog->removed; node && !err; node = node->next)
		err = extents_slice(&list, node_extents(node), node->extent_count, 0, UINT64_MAX);
	for (size_t i = 0; i < list.count; i++)
		if (list.at[i].offset)
			pool_write_back(pool, list.at[i].offset, list.at[i].length);
	pool_write_back(pool, 0, spare_at(&fs->volume.super));
	array_free(&list);
	return err;
}

/* Its claims have owners with no seat, and so are swept away like those of any dead process. */
static int write_format2(struct famfs *fs)
{
	struct volume *volume = &fs->volume;
	struct super *super = &volume->super;
	struct checkpoint checkpoint = { 0 };
	extent_array avoid = { 0 };
	pair_array pairs = { 0 };
	int err = 0;

	if (super->slot_count != ROWS * DESKS_MAX ||
	    (super->slot_size != SLOT_SIZE_SMALL && super->slot_size != SLOT_SIZE_LARGE))
		return fail(EUCLEAN, "the superblock has a host table that no mkfs made");
	super->version = FORMAT_VERSION;
	super->converting = false;
	super->slot_count = DESKS_MAX;
	super->inset = CONVERTED_INSET;
	super->far_rows = super->near_rows + 2 * row_size(super);
	for (uint32_t copy = 0; copy < COPIES && !err; copy++)
		err = array_push(&avoid, (struct famfs_extent){
						 FORMAT1_ROOT_AT(copy, fs->log.generation.number),
						 FORMAT1_ROOT_SIZE });
	err = err ?: layout_generation(fs, metadata_size(fs), UINT64_MAX, &avoid, &pairs);
	err = err ?: hosts_format(volume) ?: desks_format(volume);
	err = err ?: checkpoint_begin(&checkpoint, &fs->log, NULL, &pairs, 0);
	checkpoint.tail.pulse = NULL;
	err = err ?: catalog_snapshot(fs->catalog, checkpoint_add, &checkpoint);
	err = err ?: checkpoint_close(&checkpoint);
	if (!err) {
		desks_begin(volume, &checkpoint.generation);
		/* Unlocking fences it first. */
		err = volume_write_super(volume->pool, super, SUPER_AT(0));
	}
	checkpoint_free(&checkpoint);
	array_free(&avoid);
	array_free(&pairs);
	return err;
}

static int convert_alone(struct famfs *fs)
{
	struct pool *pool = fs->volume.pool;
	struct format_lock lock;
	bool has_dead = false;
	/* First without the lock, so that a refusal stores nothing. */
	int err = volume_init(&fs->volume, pool);

	if (err || !is_format1(&fs->volume.super) || (err = check_no_old_host(fs, &has_dead)))
		return err;
	/* Not the key, which a clone has too. */
	err = hosts_find_boot(&fs->hosts)
		      ?: format_lock(pool, false, (uint32_t)fs->hosts.boot, &lock);
	if (err == -EBUSY)
		return fail(EBUSY,
			    "another host is converting the pool to format 2. If it died at "
			    "that, run `famfs hosts evict %s '" CONVERTER "'`",
			    pool_facts(pool)->path);
	if (err)
		return err;
	err = volume_init(&fs->volume, pool);
	if (!err && is_format1(&fs->volume.super)) {
		err = shut_old_hosts_out(fs, &has_dead);
		err = err ?: has_dead ? write_all_back(fs) : 0;
		err = err ?: write_format2(fs);
	}
	format_unlock(&lock);
	return err;
}

int fs_convert(struct famfs *fs)
{
	struct pool *pool = fs->volume.pool;
	const int64_t end = machine_clock() + NEIGHBOUR_PATIENCE;
	int err;

	while (!pool_lock(pool, POOL_PROCESS, LOCK_KEY_FORMAT, POOL_EXCLUSIVE)) {
		if (machine_clock() > end)
			return fail(EBUSY, "another process is converting or formatting the pool");
		machine_sleep(MILLISECOND);
	}
	err = convert_alone(fs);
	pool_lock(pool, POOL_PROCESS, LOCK_KEY_FORMAT, POOL_UNLOCKED);
	catalog_free(fs->catalog);
	fs->catalog = NULL;
	fs->broken = 0;
	fs->hosts.slots_seen = 0;
	return err;
}

int fs_evict_converter(struct famfs *fs)
{
	struct format_lock lock;
	const int err = format_lock(fs->volume.pool, true, 0, &lock);

	if (!err)
		format_unlock(&lock);
	return err;
}

/* Without its heads, a reader of format 1 finds that out before any space is reused. */
void fs_finish_conversion(struct famfs *fs)
{
	struct volume *volume = &fs->volume;
	struct super super = volume->super;

	if (!format1_end(volume).position)
		return;
	volume_write_super(volume->pool, &super, SUPER_AT(1));
	volume_write_super(volume->pool, &super, spare_at(&super));
	pool_fence(volume->pool);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		pool_zero(volume->pool, FORMAT1_HEAD_AT(copy), LINE);
}
