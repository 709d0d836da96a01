/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Getting space back: from dead processes, and from removed files. */
#include "file/file.h"

/* A close or unmap that is under way has this long to give its space back. */
#define RELEASE_WAIT (20 * MILLISECOND)
#define STILL_WAIT (8 * BEAT_PERIOD)
#define LAG_WAIT (3 * SECOND)

bool seat_reaches(const struct seat *seat, const struct node *node)
{
	const uint64_t born = node->flags & IS_PIECE ? node->born : node->id;
	const famfs_id file = node->flags & IS_PIECE ? node->extra->cut_from : node->id;

	return !node_is_draft(node) && born < seat->high && node->died >= seat->low &&
	       (file == USES_ID || pins_include(seat, file));
}

static bool is_reached(const seat_array *seats, const struct node *node)
{
	for (size_t i = 0; i < seats->count; i++)
		if (seat_reaches(&seats->at[i], node))
			return true;
	return false;
}

bool claim_is_live(const seat_array *seats, const struct claim *claim)
{
	return seats_include(seats, claim->owner);
}

static int drop_claim(struct txn *txn, const struct claim *claim)
{
	const struct node *node = claim->node;
	const uint64_t end = node_kept_length(node, node->size);
	int err = 0;

	/* What it wrote has landed or vanished; either way other hosts' lines are stale. */
	if ((claim->bits & CLAIM_WRITE) && !node_is_draft(node) && !(node->flags & IS_PIECE))
		err = txn_put(txn, &(struct record){ .type = RECORD_CONTENT,
						     .id = node->id,
						     .size = node->size,
						     .mtime = node->mtime });
	if (!err && (claim->bits & CLAIM_GROW) && node_length(node) > end &&
	    !metadata_admit(txn, 2 * LINE, true))
		err = txn_put_cut(txn, node->id, end, NEVER);
	return err ?: txn_put_claim(txn, node->id, claim->owner, 0);
}

static int drop_dead_owners(struct txn *txn)
{
	const struct famfs *fs = txn->fs;
	uint64_t dead = 0;
	int err;

	for (size_t i = 0; i < fs->catalog->owners.count; i++)
		if (!seats_include(&fs->seats, fs->catalog->owners.at[i].owner))
			dead += fs->catalog->owners.at[i].claims;
	if (!dead)
		return 0;
	err = txn_start(txn, dead * LINE);
	txn->stamp.own = false;
	for (const struct claim *claim = fs->catalog->claims, *older; claim && !err;
	     claim = older) {
		older = claim->older;
		if (!claim_is_live(&fs->seats, claim))
			err = drop_claim(txn, claim);
	}
	return txn_commit(txn, err);
}

static int list_unreached(struct famfs *fs, const struct node *first, u64_array *ids)
{
	uint64_t count = 0;

	for (const struct node *node = first; node; node = node->next) {
		if (++count % 256 == 0)
			turn_pulse(&fs->turn);
		if (!node->claims && !is_reached(&fs->seats, node) && array_push(ids, node->id))
			return -ENOMEM;
	}
	return 0;
}

static int free_unreached(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	u64_array ids = { 0 };
	int err = list_unreached(fs, fs->catalog->removed, &ids)
			  ?: list_unreached(fs, fs->catalog->drafts, &ids);

	/* A frame at a time, as one that outgrew the log would make every reader reload. */
	for (size_t i = 0; i < ids.count && !err; i += RECORD_LIST_MAX) {
		const size_t bytes = min_u64(ids.count - i, RECORD_LIST_MAX) * sizeof(uint64_t);

		err = txn_start(txn, bytes);
		err = txn_commit(txn,
				 err
					 ?: txn_put(txn, &(struct record){ .type = RECORD_FREE,
									   .tail = ids.at + i,
									   .tail_length = bytes }));
	}
	array_free(&ids);
	return err;
}

/*
 * A host commits its holds before it moves its window, and our commit follows
 * straight on what we know: whatever the seats have let go of, the catalog has the claims.
 */
int reclaim(struct txn *txn)
{
	struct famfs *fs = txn->fs;
	int err;

	fs_settle(fs);
	err = fs_read_seats(fs) ?: drop_dead_owners(txn);
	err = err ?: free_unreached(txn);
	fs->reclaim_at = max_u64(RECLAIM_BATCH, 2 * fs->catalog->nameless);
	return err;
}

static bool is_lagging(const struct famfs *fs, const struct seat *seat)
{
	for (const struct node *node = fs->catalog->removed; node; node = node->next)
		if (!node->claims && seat_reaches(seat, node))
			return true;
	return false;
}

bool reclaim_is_worth_waiting(struct famfs *fs, int64_t waited)
{
	bool worth = waited < RELEASE_WAIT && fs->catalog->nameless_bytes;

	for (size_t i = 0; i < fs->seats.count && waited < LAG_WAIT; i++) {
		const struct seat *seat = &fs->seats.at[i];
		struct lagger *host = &fs->lagging[seat->slot];
		struct slot slot;

		if (!is_lagging(fs, seat))
			continue;
		hosts_read_slot(&fs->hosts, seat->slot, &slot);
		if (slot.beat != host->beat || !host->since)
			*host = (struct lagger){ slot.beat, machine_clock(), false };
		host->given_up = machine_clock() - host->since > STILL_WAIT;
		worth |= !host->given_up;
	}
	return worth;
}

uint64_t reclaim_in_sight(const struct famfs *fs)
{
	uint64_t bytes = fs->catalog->space.free;

	for (const struct node *node = fs->catalog->removed; node; node = node->next) {
		bool coming = !node->claims;

		for (size_t i = 0; i < fs->seats.count && coming; i++)
			coming = !seat_reaches(&fs->seats.at[i], node) ||
				 !fs->lagging[fs->seats.at[i].slot].given_up;
		bytes += coming ? node_space(node) : 0;
	}
	return bytes;
}

static bool wrote(const struct node *node, uint64_t seat_id)
{
	for (const struct claim *claim = node ? node->claims : NULL; claim; claim = claim->next)
		if (OWNER_SEAT_ID(claim->owner) == seat_id &&
		    (claim->bits & (CLAIM_WRITE | CLAIM_FILL)))
			return true;
	return false;
}

static int add_extents(extent_array *list, const struct node *node)
{
	return extents_slice(list, node_extents(node), node->extent_count, 0, node_length(node));
}

/* A killed process's dirty lines land later, on whatever has the space by then (guarantee 4). */
int fs_write_back_for(void *context, uint64_t seat_id)
{
	struct famfs *fs = context;
	extent_array dirty = { 0 };
	int err = fs_enter_current(fs);

	if (err)
		return err;
	desk_clean_up(&fs->volume, owner_slot(seat_id));
	/* It was changing the devices, and any host may do that next. */
	for (const struct claim *claim = fs->catalog->root->claims; claim; claim = claim->next)
		if (!err && OWNER_SEAT_ID(claim->owner) == seat_id && claim->locks.count)
			err = members_write_heads_back(fs->volume.members);
	for (const struct claim *claim = fs->catalog->claims; claim && !err; claim = claim->older)
		if (OWNER_SEAT_ID(claim->owner) == seat_id && wrote(claim->node, seat_id))
			err = add_extents(&dirty, claim->node);
	for (const struct node *node = fs->catalog->removed; node && !err; node = node->next)
		if ((node->flags & IS_PIECE) &&
		    (node->extra->cut_from == USES_ID ||
		     wrote(catalog_find(fs->catalog, node->extra->cut_from), seat_id)))
			err = add_extents(&dirty, node);
	err = err ?: add_extents(&dirty, fs->catalog->uses);
	fs_leave(fs);
	for (size_t i = 0; i < dirty.count; i++)
		for (uint64_t done = 0; dirty.at[i].offset && done < dirty.at[i].length;
		     done += CHUNK) {
			pool_write_back(fs->volume.pool, dirty.at[i].offset + done,
					min_u64(CHUNK, dirty.at[i].length - done));
			hosts_beat(&fs->hosts);
		}
	pool_fence(fs->volume.pool);
	array_free(&dirty);
	return err;
}

void fs_reap(struct famfs *fs, bool now)
{
	if (pthread_mutex_trylock(&fs->reaping))
		return;
	if (now || machine_clock() - fs->reaped_at >= BEAT_PERIOD) {
		fs->reaped_at = machine_clock();
		if (!hosts_beat(&fs->hosts) &&
		    (hosts_reap(&fs->hosts, fs_write_back_for, fs) > 0 || fs_evict_dead(fs)))
			STORE(fs->sweep_owed, true);
	}
	pthread_mutex_unlock(&fs->reaping);
}
