/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Evicting hosts: on an operator's word, or where their death can be proved. */
#include "fs/fs.h"

#define LISTEN_PERIOD (500 * MILLISECOND)

static int evict_once(const char *path, const struct famfs_options *given, const char *host)
{
	const struct famfs_options options = { .host = given ? given->host : NULL,
					       .flags = FAMFS_MANUAL };
	struct famfs *fs;
	uint32_t index, hub;
	int err = fs_new(path, &options, &fs);

	if (err)
		return err;
	hub = pool_hub(fs->volume.pool);
	/* With no seat and no catalog, as a full table or a damaged log may be why it is needed. */
	if (!pool_facts(fs->volume.pool)->writable)
		err = fail(EACCES, "evicting needs write access to the pool");
	if (!err && !strcmp(host, CONVERTER))
		return fs_close_failing(fs, fs_evict_converter(fs));
	err = err ?: hosts_evict(&fs->hosts, host, &index);
	/* A slot that was evicted before can have been won since, by a host that then died. */
	if (!err && host[0] == '#' && !is_format1(&fs->volume.super))
		hosts_open_door(&fs->hosts, index);
	/* If this fails, whoever needs the space will sweep. */
	if (!err && !is_format1(&fs->volume.super) && !hosts_is_own(&fs->hosts, index) &&
	    !fs_join(fs, &options))
		fs_sweep(fs, SECOND);
	/* The table's copy may be older than the eviction. */
	return fs_close_failing(fs, err ?: hub != pool_hub(fs->volume.pool) ? HUB_MOVED : 0);
}

int famfs_evict(const char *path, const struct famfs_options *options, const char *host)
{
	const int err = evict_once(path, options, host);

	return err == HUB_MOVED ? evict_once(path, options, host) : err;
}

int famfs_promise(struct famfs *fs, uint32_t reset, uint32_t lease)
{
	if (reset > FAMFS_RESET_MAX || lease > FAMFS_LEASE_MAX)
		return refuse(EINVAL);
	return fs_check_joined(fs) ?: hosts_promise(&fs->hosts, (struct promise){ reset, lease });
}

static bool is_still_silent(const struct famfs *fs, uint32_t index)
{
	struct slot slot;

	hosts_read_slot(&fs->hosts, index, &slot);
	return slot_is_occupied(&slot) && slot.boot == fs->silences[index].boot &&
	       slot.beat == fs->silences[index].beat;
}

/* The clock first, then the promise, and last the heartbeat: a stall in between proves nothing. */
static bool has_been_reset(const struct famfs *fs, uint32_t index)
{
	const int64_t silent = machine_clock() - fs->silences[index].since;
	const int64_t reset = silent > BEAT_WATCH ? hosts_read_promise(&fs->hosts, index).reset : 0;

	/* The margin is for clocks that run at different rates, and for the reset to take hold. */
	return reset && silent > reset * (SECOND + SECOND / 8) + BEAT_WATCH &&
	       is_still_silent(fs, index);
}

static bool is_reached_from_here(const struct famfs *fs, uint32_t index)
{
	return pool_is_locked(fs->volume.pool, lock_key_reach(seat_id_of(index, 0)), SEATS_MAX);
}

/*
 * A host that shares our kernel and our node of the pool, so that we see its locks, and can write
 * its dirty lines back (guarantee 4). Guests that were cloned from one snapshot would pass for that
 * too, so its heartbeat must be old as well.
 */
static bool evict_neighbour(struct famfs *fs, uint32_t index, const struct slot *slot)
{
	struct pool *pool = fs->volume.pool;
	const int64_t age = machine_time() - (int64_t)slot->beat * MILLISECOND;
	bool evicted;

	if (slot->seats_used == WORD_BAD ||
	    (age <= BEAT_WATCH && machine_clock() - fs->silences[index].since <= BEAT_WATCH) ||
	    is_reached_from_here(fs, index))
		return false;
	hosts_write_slot_back(&fs->hosts, index);
	for (uint32_t seat = 0; seat < slot->seats_used; seat++)
		if (word_get(&fs->volume,
			     seat_word(&fs->hosts, seat_id_of(index, seat), SEAT_OWNER)) &&
		    fs_write_back_for(fs, seat_id_of(index, seat)))
			return false;
	/* It comes back as the same boot, which must not be the one that is evicted. */
	if (!pool_lock(pool, POOL_PROCESS, lock_key_join(slot->key), POOL_EXCLUSIVE))
		return false;
	hosts_write_slot_back(&fs->hosts, index);
	evicted = !is_reached_from_here(fs, index) && is_still_silent(fs, index) &&
		  !hosts_oust(&fs->hosts, index, slot->boot);
	pool_lock(pool, POOL_PROCESS, lock_key_join(slot->key), POOL_UNLOCKED);
	return evicted;
}

bool fs_evict_dead(struct famfs *fs)
{
	bool evicted = false;

	if (fs->listened_at && machine_clock() - fs->listened_at < LISTEN_PERIOD)
		return false;
	fs->listened_at = machine_clock();
	for (uint32_t i = 0, count = hosts_slot_count(&fs->hosts); i < count; i++) {
		struct silence *silence = &fs->silences[i];
		struct slot slot;

		if (i == fs->hosts.slot)
			continue;
		hosts_read_slot(&fs->hosts, i, &slot);
		if (!slot_is_occupied(&slot) || !slot.boot || slot.boot == WORD_BAD ||
		    slot.beat > (uint64_t)(INT64_MAX / MILLISECOND))
			continue;
		if (slot.boot != silence->boot || slot.beat != silence->beat)
			*silence = (struct silence){ slot.boot, slot.beat, machine_clock() };
		if (hosts_is_from_here(&fs->hosts, &slot))
			evicted |= evict_neighbour(fs, i, &slot);
		else if (slot.kernel != fs->hosts.kernel && has_been_reset(fs, i))
			evicted |= !hosts_oust(&fs->hosts, i, slot.boot);
	}
	return evicted;
}
