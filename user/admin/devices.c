/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Listing a pool's devices, and the steps that every change of them takes. */
#include "admin/devices.h"

#include <stdio.h>

#include "pool/search.h"

#define LOCK_PATIENCE (2 * SECOND)
#define RENEW_PATIENCE (30 * SECOND)

static int refuse_for_holder(struct famfs *fs)
{
	struct slot slot = { .name = "?" };
	const int err = fs_enter(fs);

	if (err)
		return err;
	for (const struct claim *claim = fs->catalog->root->claims; claim; claim = claim->next)
		if (claim->locks.count)
			hosts_read_slot(&fs->hosts, owner_slot(claim->owner), &slot);
	fs_leave(fs);
	return fail(EBUSY,
		    "host %s is changing the pool's devices; if that command was killed, run it "
		    "again there, or evict the host",
		    slot.name);
}

/* The last holder may have died with a copy torn, or before it came to all devices. */
static int finish_publishing(struct members *members)
{
	struct media_roster roster;

	members_roster(members, &roster);
	for (uint32_t i = 0; i < DEVICES; i++) {
		const uint64_t start = members_head(members, i);

		if (!roster.members[i].token || start == UINT64_MAX ||
		    LOAD(members->missing) >> i & 1)
			continue;
		for (uint32_t copy = 0; copy < COPIES; copy++)
			if (roster_epoch(members->pool, start, copy) < roster.epoch)
				return members_publish(members, &roster);
	}
	return 0;
}

/* No program can have it, as none can open a directory for writing. */
int devices_lock(struct famfs *fs, struct famfs_file **lock)
{
	const struct famfs_range all = { .type = FAMFS_LOCK_EXCLUSIVE };
	const int64_t end = machine_clock() + LOCK_PATIENCE;
	int err = fs_check_joined(fs) ?: famfs_file_open(fs, FAMFS_ROOT, 0, lock);

	if (err)
		return err;
	while ((err = famfs_lock_range(*lock, &all, FAMFS_LOCK_TRY)) == -EAGAIN &&
	       machine_clock() < end)
		machine_sleep(BEAT_PERIOD);
	err = err == -EAGAIN ? refuse_for_holder(fs) : err ?: finish_publishing(fs->volume.members);
	return err ? devices_unlock(*lock, err) : 0;
}

int devices_unlock(struct famfs_file *lock, int err)
{
	const struct last_error saved = error_save(err);

	famfs_file_close(lock);
	return err ? error_restore(&saved) : 0;
}

static int find_by_number(const struct media_roster *roster, const char *text, uint32_t *number)
{
	char *end;
	const uint64_t given = strtoul(text + 1, &end, 10);

	*number = (uint32_t)given;
	if (end > text + 1 && !*end && given < DEVICES &&
	    (roster->epoch ? roster->members[given].token : !given))
		return 0;
	return fail(ENXIO, "the pool has no such device; `famfs device list` shows them");
}

int devices_find(struct famfs *fs, const char *text, uint32_t *number)
{
	struct media_roster roster;
	uint64_t identity, other;
	char buffer[PATH_MAX];
	const char *real;
	int err;

	members_roster(fs->volume.members, &roster);
	if (text[0] == '#')
		return find_by_number(&roster, text, number);
	err = device_look_up(text, &identity);
	for (*number = 0; *number < DEVICES && !err; ++*number) {
		const struct pool_facts *facts = pool_device(fs->volume.pool, *number);

		if (facts && !device_look_up(facts->path, &other) && other == identity)
			return 0;
	}
	/* One that is missing goes by the path that it had. */
	real = device_real_path(text, buffer);
	for (*number = 0; *number < DEVICES; ++*number)
		if (roster.members[*number].token && !pool_device(fs->volume.pool, *number) &&
		    pool_facts(fs->volume.pool)->kind == FAMFS_POOL_FILE &&
		    !strcmp(real, roster.members[*number].path))
			return 0;
	return fail(ENXIO, "it is no device of this pool; `famfs device list` shows them");
}

int devices_state(struct famfs *fs, uint32_t number, enum device_state *state)
{
	const int err = fs_enter_current(fs);

	if (err)
		return err;
	*state = fs->catalog->states[number];
	fs_leave(fs);
	return 0;
}

static int commit_state(struct famfs *fs, uint32_t number, enum device_state state, uint64_t size,
			uint64_t *position)
{
	struct txn txn = { .sweep = true };
	struct record record;
	int err = txn_begin(fs, &txn);

	if (err)
		return err;
	record =
		catalog_device_record(txn.catalog, number, state,
				      state ? size ?: catalog_device_size(txn.catalog, number) : 0);
	if (!state &&
	    txn.catalog->space.areas[number].free < space_size(&txn.catalog->space, 1U << number))
		err = refuse(EAGAIN);
	err = txn_commit(&txn, err ?: txn_put(&txn, &record));
	if (position)
		*position = fs->log.position;
	txn_end(&txn);
	return err;
}

int devices_commit(struct famfs *fs, uint32_t number, enum device_state state, uint64_t size,
		   uint64_t *position)
{
	return txn_retry(commit_state(fs, number, state, size, position));
}

static int renew_log(struct famfs *fs)
{
	struct txn txn = { .sweep = true };
	int err = txn_begin(fs, &txn);

	if (err)
		return err;
	err = checkpoint_write(&txn, 0, 0);
	txn_end(&txn);
	return err;
}

int devices_renew_log(struct famfs *fs)
{
	const int64_t end = machine_clock() + RENEW_PATIENCE;
	int err;

	while ((err = txn_retry(renew_log(fs))) == -EAGAIN && machine_clock() < end)
		machine_sleep(MILLISECOND);
	return err == -EAGAIN ? fail(ETIMEDOUT, "another process on this host is writing a "
						"checkpoint, and does not go on; is it stopped?")
			      : err;
}

void member_set_path(struct media_member *member, const char *path)
{
	char buffer[PATH_MAX];
	const char *real = device_real_path(path, buffer);

	memset(member->path, 0, sizeof(member->path));
	if (strlen(real) < sizeof(member->path))
		memcpy(member->path, real, strlen(real));
}

/* Files may have been moved since they were added. */
void devices_roster(struct famfs *fs, struct media_roster *roster)
{
	members_roster(fs->volume.members, roster);
	if (!roster->epoch)
		roster->members[0] = (struct media_member){ .token = machine_random() | 1,
							    .size = fs->volume.super.pool_size };
	for (uint32_t i = 0; i < DEVICES; i++)
		if (roster->members[i].token && pool_device(fs->volume.pool, i))
			member_set_path(&roster->members[i], pool_device(fs->volume.pool, i)->path);
}

/* Its superblocks go first, so that a removal that is cut short can still find it by its roster. */
static int dismiss(struct famfs *fs, struct media_roster *roster, uint32_t number)
{
	const struct pool_facts *facts = pool_device(fs->volume.pool, number);
	const uint64_t places[] = { SUPER_AT(0), SUPER_AT(1), spare_at(&fs->volume.super) };
	const uint64_t token = roster->members[number].token;
	struct media_roster own;
	struct pool *pool = NULL;
	int err = facts ? pool_open(facts->path, POOL_WRITE, &pool) : 0;

	if (is_shortage(err))
		return err;
	if (pool && !(roster_read(pool, 0, &own) && own.token == token)) {
		pool_close(pool);
		pool = NULL;
	}
	for (uint32_t i = 0; i <= COPIES && pool; i++)
		pool_zero(pool, places[i], sizeof(struct media_super));
	roster->members[number] = (struct media_member){ 0 };
	if (pool)
		member_set_path(&roster->members[number], facts->path);
	if (roster->leaving == number + 1)
		roster->leaving = 0;
	err = members_publish(fs->volume.members, roster);
	if (pool && !err)
		roster_write(pool, &fs->volume.super, 0, roster, number, token);
	if (pool)
		pool_close(pool);
	return err;
}

int devices_tidy(struct famfs *fs)
{
	struct media_roster roster;
	int err = 0;

	members_roster(fs->volume.members, &roster);
	/* A mover was killed between the table's move and this. */
	if (roster.epoch && roster.hub != pool_hub(fs->volume.pool)) {
		roster.hub = (uint8_t)pool_hub(fs->volume.pool);
		err = members_publish(fs->volume.members, &roster);
	}
	for (uint32_t i = 0; i < DEVICES && !err; i++) {
		enum device_state state;

		if (!roster.members[i].token || (err = devices_state(fs, i, &state)) || state)
			continue;
		/* One whose addition was cut short can still have replaced a lost hub. */
		err = i == pool_hub(fs->volume.pool)
			      ? devices_commit(fs, i, DEVICE_ACTIVE, roster.members[i].size, NULL)
			      : dismiss(fs, &roster, i);
	}
	return err;
}

static void describe(struct famfs *fs, const struct media_roster *roster, uint32_t number,
		     struct famfs_device *device)
{
	const struct catalog *catalog = fs->catalog;
	const bool is_missing = members_check(fs->volume.members, number);
	const struct pool_facts *facts = pool_device(fs->volume.pool, number);

	*device = (struct famfs_device){
		.size = catalog_device_size(catalog, number),
		.free = catalog->space.areas[number].free,
		.token = roster->members[number].token,
		.number = number,
		.flags = (number == pool_hub(fs->volume.pool) ? FAMFS_DEVICE_HUB : 0) |
			 (node_devices(catalog->mirror) >> number & 1 ? FAMFS_DEVICE_MIRROR : 0) |
			 (catalog->states[number] != DEVICE_ACTIVE ? FAMFS_DEVICE_LEAVING : 0) |
			 (is_missing ? FAMFS_DEVICE_MISSING : 0),
	};
	if (is_missing)
		snprintf(device->trouble, sizeof(device->trouble), "%s", famfs_strerror(-EIO));
	snprintf(device->path, sizeof(device->path), "%s",
		 facts ? facts->path : roster->members[number].path);
	for (const struct node *node = catalog->removed; node; node = node->next)
		for (uint32_t i = 0; i < node->extent_count && !node->claims; i++)
			if (node_extents(node)[i].offset &&
			    FAMFS_DEVICE_OF(node_extents(node)[i].offset) == number)
				device->free += node_extents(node)[i].length;
	device->used = space_size(&catalog->space, 1U << number) - device->free;
}

int famfs_devices(struct famfs *fs, struct famfs_device **devices, size_t *count)
{
	struct media_roster roster;
	const int err = fs_enter_current(fs);

	if (err)
		return err;
	members_roster(fs->volume.members, &roster);
	*devices = calloc(DEVICES, sizeof(**devices));
	*count = 0;
	for (uint32_t i = 0; i < DEVICES && *devices; i++)
		if (fs->catalog->states[i])
			describe(fs, &roster, i, &(*devices)[(*count)++]);
	fs_leave(fs);
	return *devices ? 0 : refuse(ENOMEM);
}

int report_missing(struct famfs *fs, const struct reporter *to)
{
	const struct catalog *catalog;
	uint32_t missing = LOAD(fs->volume.members->missing);
	int err = 0;

	/* Whatever keeps the catalog from loading has been reported. */
	if (!missing || fs_enter_current(fs))
		return 0;
	catalog = fs->catalog;
	missing &= ~catalog_devices(catalog, DEVICE_GONE);
	for (uint32_t i = 0; i < DEVICES; i++)
		if (missing >> i & 1 && members_check(fs->volume.members, i))
			report(to, (struct famfs_finding){ .kind = FAMFS_DAMAGE,
							   .what = famfs_strerror(-EIO) });
	for (const struct node *node = catalog->root; node && !err;
	     node = node_walk(catalog->root, node)) {
		const uint32_t there = node_devices(node_behind(node)) & missing;
		char what[80], *path = there ? node_path(node) : NULL;

		err = there && !path ? -ENOMEM : 0;
		if (!path)
			continue;
		snprintf(what, sizeof(what), "has data on device #%d, which is missing",
			 __builtin_ctz(there));
		report(to,
		       (struct famfs_finding){ .kind = FAMFS_DAMAGE, .what = what, .path = path });
		free(path);
	}
	fs_leave(fs);
	return err;
}
