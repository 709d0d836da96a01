/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What a handle can say about the pool: its figures, its hosts, and who pins what. */
#include <stdio.h>
#include <uuid/uuid.h>

#include "fs/fs.h"

int famfs_info(struct famfs *fs, struct famfs_info *info)
{
	const struct super *super = &fs->volume.super;
	const struct pool_facts *facts = pool_facts(fs->volume.pool);
	const struct generation *g = &fs->log.generation;
	const int err = fs_enter(fs);

	if (err)
		return err;
	*info = (struct famfs_info){
		.pool_size = catalog_size(fs->catalog),
		.data_start = super->data_start,
		.alignment = facts->alignment,
		.position = fs->log.position,
		.generation = g->number,
		.log_size = (g->end - g->log_start) * LINE,
		.log_used = (fs->log.position - g->log_start) * LINE,
		.format_version = super->version,
		.kind = facts->kind,
		.flags = (super->coherent ? FAMFS_INFO_COHERENT : 0) |
			 (fs_has_joined(fs) ? 0 : FAMFS_INFO_OBSERVER) |
			 (super->formatter == fs->hosts.identity.key ? FAMFS_INFO_FORMATTED_HERE
								     : 0),
	};
	fs_leave(fs);
	uuid_unparse_lower(super->uuid, info->uuid);
	memcpy(info->label, super->label, sizeof(info->label));
	memcpy(info->host, fs->hosts.identity.name, sizeof(info->host));
	return 0;
}

int famfs_commit_times(struct famfs *fs, struct famfs_timing *timing)
{
	const int err = fs_enter(fs);

	if (err)
		return err;
	*timing = fs->commits;
	fs_leave(fs);
	return 0;
}

/* Leaves the handle, and gives the caller the list, or after an error none. */
#define hand_over(fs, found, list, length, err)                                                    \
	(fs_leave(fs), (err) ? array_free(found) : 0, *(list) = (found)->at,                       \
	 *(length) = (found)->count, (err))

int famfs_features(struct famfs *fs, struct famfs_feature **features, size_t *count)
{
	ARRAY(struct famfs_feature) found = { 0 };
	int err = fs_enter_current(fs);

	if (err)
		return err;
	for (uint32_t i = 0; i < FEATURES_MAX && !err; i++) {
		struct famfs_feature feature = { "" };

		if (!fs->catalog->features[i])
			continue;
		snprintf(feature.name, sizeof(feature.name), "%s", fs->catalog->features[i]);
		err = array_push(&found, feature);
	}
	return hand_over(fs, &found, features, count, err);
}

typedef ARRAY(struct famfs_user) user_array;

/* NULL for lack of memory. */
static struct famfs_user *find_user(user_array *users, uint32_t uid)
{
	size_t low = 0, high = users->count;

	while (low < high) {
		const size_t middle = (low + high) / 2;

		if (users->at[middle].uid == uid)
			return &users->at[middle];
		if (users->at[middle].uid < uid)
			low = middle + 1;
		else
			high = middle;
	}
	if (array_reserve(users, 1))
		return NULL;
	memmove(users->at + low + 1, users->at + low, (users->count++ - low) * sizeof(*users->at));
	users->at[low] = (struct famfs_user){ .uid = uid };
	return &users->at[low];
}

int famfs_users(struct famfs *fs, struct famfs_user **users, size_t *count)
{
	user_array found = { 0 };
	int err = fs_enter_current(fs);

	if (err)
		return err;
	for (const struct node *root = fs->catalog->root, *node = root; node;
	     node = node_walk(root, node)) {
		struct famfs_user *user = find_user(&found, node_behind(node)->uid);

		if (!user) {
			err = -ENOMEM;
			break;
		}
		user->names++;
		user->space += node_space(node);
		user->cached += node->flags & IS_CACHED ? node_space(node) : 0;
	}
	return hand_over(fs, &found, users, count, err);
}

/* With the mutex, which is not held after an error. */
static int enter_with_seats(struct famfs *fs)
{
	int err = fs_enter_current(fs);

	if (!err && (err = fs_read_seats(fs)))
		fs_leave(fs);
	return err;
}

/* Why the seat keeps a nameless node's space from reuse, or 0. */
static uint32_t pin_reason(const struct seat *seat, const struct node *node)
{
	if (seat->owner != WORD_BAD ? node_claim(node, seat->owner) != 0 : node->claims != NULL)
		return node_is_draft(node) ? FAMFS_PIN_DRAFT : FAMFS_PIN_OPEN;
	return !seat_reaches(seat, node) ? 0 : seat->filter_words ? FAMFS_PIN_OPEN : FAMFS_PIN_LAG;
}

static const struct node *next_nameless(const struct catalog *catalog, const struct node *node)
{
	if (!node)
		return catalog->removed ?: catalog->drafts;
	return node->next ?: node_is_draft(node) ? NULL : catalog->drafts;
}

int famfs_usage(struct famfs *fs, struct famfs_usage *usage)
{
	const int err = enter_with_seats(fs);
	const struct catalog *catalog;
	uint64_t pinned = 0;

	if (err)
		return err;
	catalog = fs->catalog;
	fs_choose_devices(fs);
	for (const struct node *node = NULL; (node = next_nameless(catalog, node));)
		for (size_t i = 0; i < fs->seats.count; i++)
			if (pin_reason(&fs->seats.at[i], node)) {
				pinned += node_space(node);
				break;
			}
	/* What nobody pins is freed by the first commit that needs it. */
	*usage = (struct famfs_usage){
		.size = space_size(&catalog->space, ALL_DEVICES) -
			space_free_on(&catalog->space, ~catalog->space.usable),
		.free = catalog->space.free + catalog->nameless_bytes - pinned,
		.metadata = node_length(catalog->metadata) + node_length(catalog->uses) +
			    node_length(catalog->mirror),
		.pinned = pinned,
		.file_bytes = catalog->file_bytes,
		.files = catalog->files,
		.directories = catalog->directories,
		.symlinks = catalog->symlinks,
	};
	usage->used = usage->size - usage->free;
	fs_leave(fs);
	return 0;
}

/* The strongest reason among a host's seats, which begin at `*seat`; moves that past them. */
static uint32_t host_reason(const seat_array *seats, size_t *seat, const struct node *node)
{
	const uint32_t slot = seats->at[*seat].slot;
	uint32_t reason = 0;

	for (; *seat < seats->count && seats->at[*seat].slot == slot; ++*seat)
		if (!reason || reason == FAMFS_PIN_LAG)
			reason = pin_reason(&seats->at[*seat], node) ?: reason;
	return reason;
}

int famfs_pins(struct famfs *fs, struct famfs_pin **pins, size_t *count)
{
	ARRAY(struct famfs_pin) found = { 0 };
	int err = enter_with_seats(fs);

	if (err)
		return err;
	for (const struct node *node = NULL; !err && (node = next_nameless(fs->catalog, node));)
		for (size_t i = 0; i < fs->seats.count && node_space(node) && !err;) {
			const uint32_t index = fs->seats.at[i].slot;
			const struct node *file =
				node->flags & IS_PIECE
					? catalog_find(fs->catalog, node->extra->cut_from)
					: node;
			struct famfs_pin pin = { .id = file ? file->id : node->id,
						 .bytes = node_space(node),
						 .reason = host_reason(&fs->seats, &i, node) };
			struct slot slot;

			if (!pin.reason)
				continue;
			hosts_read_slot(&fs->hosts, index, &slot);
			memcpy(pin.host, slot.name, sizeof(pin.host));
			snprintf(pin.name, sizeof(pin.name), "%s", file ? node_name(file) : "");
			err = array_push(&found, pin);
		}
	return hand_over(fs, &found, pins, count, err);
}

static int describe_hold(struct famfs *fs, const struct claim *claim, struct famfs_hold *hold)
{
	const size_t room = sizeof(hold->path) - 1;
	char *path = node_is_named(claim->node) ? node_path(claim->node)
						: strdup(node_name(claim->node));
	struct slot slot;
	size_t length;

	if (!path)
		return refuse(ENOMEM);
	*hold = (struct famfs_hold){ .id = claim->node->id, .slot = owner_slot(claim->owner) };
	length = strlen(path);
	memcpy(hold->path, path + length - min_u64(length, room), min_u64(length, room));
	if (length > room)
		memset(hold->path, '.', 3);
	free(path);
	hosts_read_slot(&fs->hosts, hold->slot, &slot);
	memcpy(hold->host, slot.name, sizeof(hold->host));
	return 0;
}

int famfs_holds(struct famfs *fs, struct famfs_hold **holds, size_t *count)
{
	static const uint32_t bits[] = { [FAMFS_HOLDS_SHARED] = CLAIM_SHARED,
					 [FAMFS_HOLDS_EXCLUSIVE] = CLAIM_EXCLUSIVE,
					 [FAMFS_HOLDS_SIZE] = CLAIM_GROW };
	ARRAY(struct famfs_hold) found = { 0 };
	int err = enter_with_seats(fs);

	if (err)
		return err;
	for (const struct claim *claim = fs->catalog->claims; claim && !err; claim = claim->older) {
		struct famfs_hold hold;

		if (!(claim->locks.count ||
		      claim->bits & (CLAIM_SHARED | CLAIM_EXCLUSIVE | CLAIM_GROW)) ||
		    !claim_is_live(&fs->seats, claim))
			continue;
		err = describe_hold(fs, claim, &hold);
		for (hold.kind = FAMFS_HOLDS_SHARED; hold.kind <= FAMFS_HOLDS_SIZE && !err;
		     hold.kind++)
			err = claim->bits & bits[hold.kind] ? array_push(&found, hold) : 0;
		for (size_t i = 0; i < claim->locks.count && !err; i++) {
			const struct range_lock *lock = &claim->locks.at[i];

			hold.kind = lock->bits == CLAIM_SHARED ? FAMFS_HOLDS_SHARED_RANGE
							       : FAMFS_HOLDS_EXCLUSIVE_RANGE;
			hold.start = lock->first;
			hold.length = lock->last == INT64_MAX ? 0 : lock->last - lock->first + 1;
			err = array_push(&found, hold);
		}
	}
	return hand_over(fs, &found, holds, count, err);
}

static void describe_host(const struct famfs *fs, const struct slot *slot,
			  const struct desks *desks, struct famfs_host *host)
{
	bool damaged = slot->seats_used == WORD_BAD;
	size_t first = fs->seats.count;

	for (size_t i = 0; i < fs->seats.count; i++) {
		const struct seat *seat = &fs->seats.at[i];

		if (seat->slot != host->slot)
			continue;
		first = min_u64(first, i);
		damaged |= seat->high == WORD_BAD;
		host->processes++;
		if (seat->low && seat->low < fs->log.position)
			host->lag = max_u64(host->lag, (fs->log.position - seat->low) * LINE);
	}
	for (const struct node *node = NULL;
	     host->processes && (node = next_nameless(fs->catalog, node));) {
		size_t i = first;

		host->pinned += host_reason(&fs->seats, &i, node) ? node_space(node) : 0;
	}
	memcpy(host->name, slot->name, sizeof(host->name));
	host->heartbeat =
		slot->beat <= INT64_MAX / MILLISECOND ? (int64_t)slot->beat * MILLISECOND : 0;
	host->holds_lock = host->processes && host->slot < desks->count &&
			   desks_highest(desks, host->slot, TURN_BALLOT) != WORD_BAD &&
			   desks_highest(desks, host->slot, TURN_BALLOT) & TURN_BUSY;
	host->watchdog = hosts_read_promise(&fs->hosts, host->slot).reset;
	host->is_self = slot->key == fs->hosts.identity.key;
	host->state = slot->evicted	? FAMFS_HOST_EVICTED
		      : damaged		? FAMFS_HOST_DAMAGED
		      : host->processes ? FAMFS_HOST_JOINED
					: FAMFS_HOST_IDLE;
}

/* A host that lost the race for its old slot has left its name there. */
static bool has_moved_on(const struct hosts *hosts, uint32_t index, const struct slot *old)
{
	for (uint32_t i = 0; i < hosts->slots_seen && !slot_is_occupied(old); i++) {
		struct slot slot;

		hosts_read_slot(hosts, i, &slot);
		if (slot.key == old->key &&
		    (slot_is_occupied(&slot) || slot.evicted > old->evicted ||
		     (slot.evicted == old->evicted && i < index)))
			return true;
	}
	return false;
}

int famfs_hosts(struct famfs *fs, struct famfs_host **hosts, size_t *count)
{
	ARRAY(struct famfs_host) found = { 0 };
	struct desks desks = { 0 };
	int err = enter_with_seats(fs);

	if (err)
		return err;
	if (!is_format1(&fs->volume.super))
		desks_read(&fs->hosts, DESK_TURN, SCAN_ALL, &desks);
	for (uint32_t i = 0, slots = hosts_slot_count(&fs->hosts); i < slots && !err; i++) {
		struct famfs_host host = { .slot = i };
		struct slot slot;

		hosts_read_slot(&fs->hosts, i, &slot);
		describe_host(fs, &slot, &desks, &host);
		/* A burnt slot is no host. */
		if ((slot.key && !has_moved_on(&fs->hosts, i, &slot)) ||
		    host.state == FAMFS_HOST_DAMAGED)
			err = array_push(&found, host);
	}
	return hand_over(fs, &found, hosts, count, err);
}
