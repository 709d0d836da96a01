/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What a handle does about the pool's devices: it follows the hub, and avoids those that it lacks.
 */
#include "file/view.h"

/* Far longer than from the copy of our slot to the end of a move. */
#define MOVE_WAIT (50 * MILLISECOND)

static int change_hub(struct famfs *fs)
{
	struct log_end end = { 0 };
	uint32_t hub;
	int err;

	if (log_find_end(&fs->hosts, &end) != HUB_MOVED)
		return 0;
	hub = members_true_hub(fs->volume.members);
	if (hub == pool_hub(fs->volume.pool) && !(hub = log_end_hub(&end)))
		return 0;
	/* A neighbour may not have written it back yet. The look at the roster below fences. */
	if (log_end_hub(&end))
		desk_write_back(&fs->volume, end.slot, DESK_TURN);
	err = hosts_change_hub(&fs->hosts, hub);
	fs->turn = (struct turn){ .hosts = &fs->hosts, .pulses = fs->turn.pulses };
	if (err == -EHOSTDOWN)
		err = fail(ENODEV, "%s", error_save(err).why);
	return fs_note(fs, err);
}

int fs_change_hub(struct famfs *fs)
{
	int err;

	fs_leave(fs);
	/*
	 * This thread may be in the middle of either. In a checkpoint it must not wait for
	 * `reaping`, whose holder may be here too, and waiting for the checkpoint.
	 */
	err = pthread_mutex_lock(&fs->checkpointing) ?: pthread_mutex_unlock(&fs->checkpointing);
	err = err ?: pthread_mutex_lock(&fs->reaping);
	if (err) {
		pthread_mutex_lock(&fs->mutex);
		return refuse(EAGAIN);
	}
	pthread_mutex_lock(&fs->checkpointing);
	pthread_mutex_lock(&fs->committing);
	pthread_mutex_lock(&fs->mutex);
	err = fs_check(fs) ?: change_hub(fs);
	pthread_mutex_unlock(&fs->committing);
	pthread_mutex_unlock(&fs->checkpointing);
	pthread_mutex_unlock(&fs->reaping);
	return err;
}

int fs_find_end(struct famfs *fs, struct log_end *end)
{
	int err;

	while ((err = log_find_end(&fs->hosts, end)) == HUB_MOVED) {
		pthread_mutex_lock(&fs->mutex);
		err = fs_change_hub(fs);
		fs_leave(fs);
		if (err)
			break;
	}
	return err;
}

/*
 * The mover says so in the roster and then copies the table; we take a seat and then read the
 * roster. So a copy that lacks us was begun in a turn before now, which a seal brings to nothing.
 */
int fs_hold_hub(struct famfs *fs)
{
	int err = members_hub_is_leaving(fs->volume.members) ? TURN_LOST : 0;

	while (err == TURN_LOST) {
		struct txn txn = { 0 };

		err = txn_lock(fs, &txn);
		if (err)
			break;
		err = turn_seal(&fs->turn);
		txn_end(&txn);
	}
	/* With damage in the way nobody can move the table, and a repair must get in. */
	return err == -EUCLEAN ? 0 : err;
}

/* If this comes too soon, the seat stays until its host comes back, and the mover names it. */
void fs_leave_hub(struct famfs *fs)
{
	const struct famfs_options options = { .host = fs->hosts.identity.name,
					       .flags = FAMFS_MANUAL };
	const struct pool_facts *hub;
	struct log_end end;
	struct famfs *again;

	if (!members_hub_is_leaving(fs->volume.members))
		return;
	machine_sleep(MOVE_WAIT);
	if (log_find_end(&fs->hosts, &end) != HUB_MOVED)
		return;
	hub = pool_device(fs->volume.pool, log_end_hub(&end));
	if (hub && !famfs_open(hub->path, &options, &again))
		famfs_close(again);
}

void fs_choose_devices(struct famfs *fs)
{
	struct members *members = fs->volume.members;

	if (!fs->catalog->has_grown)
		return;
	if (fs->devices_changed) {
		members_follow(members);
		views_follow_devices(fs);
		STORE(fs->device_changes, fs->device_changes + 1);
		/* So that others soon hear of what is missing. */
		STORE(fs->hosts.last_beat, 0);
	}
	fs->devices_changed = false;
	space_use(&fs->catalog->space,
		  catalog_devices(fs->catalog, DEVICE_ACTIVE) & ~LOAD(members->missing));
}

uint64_t fs_size(const struct famfs *fs)
{
	uint64_t size = 0;

	for (uint32_t i = 0; i < DEVICES; i++) {
		const struct pool_facts *facts = pool_device(fs->volume.pool, i);

		size += facts ? facts->size : 0;
	}
	return size;
}

int fs_check_reach(struct famfs *fs, const struct node *node)
{
	int err = 0;

	for (uint32_t i = 0; i < node->extent_count && LOAD(fs->volume.members->missing) && !err;
	     i++)
		if (node_extents(node)[i].offset)
			err = pool_check_reach(fs->volume.pool, node_extents(node)[i].offset,
					       node_extents(node)[i].length);
	return err;
}
