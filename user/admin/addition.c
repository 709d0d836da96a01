/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* More memory for a pool: another device, or more of one. The roster learns of it before the log.
 */
#include "admin/devices.h"

#include "pool/device.h"

static int check_room(const struct media_roster *roster, uint32_t number, uint64_t size)
{
	for (uint32_t i = 0; i < DEVICES; i++)
		size += i == number ? 0 : roster->members[i].size;
	return size > FAMFS_POOL_MAX ? fail(EFBIG, "too large: a pool has at most 64 TiB in all")
				     : 0;
}

/* NO_DEVICE if the pool has all that it may. */
static uint32_t free_number(const struct media_roster *roster)
{
	uint32_t count = 0, number = NO_DEVICE;

	for (uint32_t i = DEVICES; i--;) {
		count += roster->members[i].token != 0;
		number = i && !roster->members[i].token ? i : number;
	}
	return count < FAMFS_DEVICES_MAX ? number : NO_DEVICE;
}

int devices_enrol(struct famfs *fs, struct pool *pool, uint64_t size)
{
	struct super super = fs->volume.super;
	const uint64_t places[] = { spare_at(&super), SUPER_AT(1), SUPER_AT(0) };
	struct media_roster roster;
	uint32_t number;
	int err;

	devices_roster(fs, &roster);
	number = free_number(&roster);
	/* Its path comes first, for whoever cleans up if we are killed as we write there. */
	member_set_path(&roster.members[number], pool_facts(pool)->path);
	err = members_publish(fs->volume.members, &roster) ?: erase_supers(pool);
	roster.members[number].token = machine_random() | 1;
	roster.members[number].size = size;
	/* It can be found before any host looks for it, but is no news until the hub says so. */
	err = err ?: roster_write(pool, &super, 0, &roster, number, roster.members[number].token);
	err = err ?: members_publish(fs->volume.members, &roster);
	err = err ?: roster_write(pool, &super, 0, &roster, number, roster.members[number].token);
	for (uint32_t i = 0; i <= COPIES && !err; i++)
		err = volume_write_super(pool, &super, places[i]);
	/* Taking the turn fences those. */
	err = err ?: members_attach(fs->volume.members, number, pool_facts(pool)->path);
	return err ?: devices_commit(fs, number, DEVICE_ACTIVE, size, NULL);
}

struct addition {
	struct famfs *fs; /* NULL if it is only checked */
	uint32_t kind;
	uint64_t size;
};

static int plan_addition(void *context, const struct pool_facts *facts, uint64_t size)
{
	static const char *const kinds[] = { [FAMFS_POOL_FILE] = "a file",
					     [FAMFS_POOL_DAX] = "a dax device",
					     [FAMFS_POOL_PMEM] = "a pmem device" };
	struct addition *a = context;
	struct media_roster roster;

	if (a->kind && a->kind <= FAMFS_POOL_PMEM && facts->kind != a->kind)
		return fail(EMEDIUMTYPE, "it is %s, and the pool is on %s; all must be of one kind",
			    kinds[facts->kind], kinds[a->kind]);
	a->kind = facts->kind;
	a->size = round_down(size, PAGE);
	if (!a->fs)
		return refuse(ECANCELED);
	if (facts->alignment != pool_facts(a->fs->volume.pool)->alignment)
		return fail(EMEDIUMTYPE, "it maps in units of %" PRIu64 " KiB, unlike the pool",
			    facts->alignment / KIB);
	if (a->size < a->fs->volume.super.data_start + CHUNK)
		return fail(EINVAL,
			    "too small: each device of this pool keeps %" PRIu64 " MiB for itself",
			    a->fs->volume.super.data_start / MIB);
	devices_roster(a->fs, &roster);
	if (free_number(&roster) == NO_DEVICE)
		return fail(EMLINK, "the pool has its limit of %d devices", FAMFS_DEVICES_MAX);
	return check_room(&roster, NO_DEVICE, a->size);
}

static int write_addition(void *context, struct pool *pool)
{
	const struct addition *a = context;

	return devices_enrol(a->fs, pool, a->size);
}

static int format_addition(const char *path, uint64_t size, uint32_t flags, struct addition *a)
{
	/* A pool adds one device at a time. */
	const uint32_t holder = a->fs ? (uint32_t)a->fs->volume.super.seed | 1 : 0;

	if (flags & ~FAMFS_FORMAT_FORCE)
		return refuse(EINVAL);
	return format_device(path, &(struct famfs_format_options){ .size = size, .flags = flags },
			     &(struct formatter){ plan_addition, write_addition, a, holder });
}

int famfs_check_device(const char *path, uint64_t size, uint32_t flags, uint32_t kind)
{
	struct addition addition = { .kind = kind };
	const int err = format_addition(path, size, flags, &addition);

	return err == -ECANCELED ? (int)addition.kind : err;
}

static int keep_device(struct famfs *fs, uint32_t number)
{
	enum device_state state;
	const int err =
		members_check(fs->volume.members, number) ?: devices_state(fs, number, &state);

	if (err || state == DEVICE_DRAINING)
		return err ?: devices_commit(fs, number, DEVICE_ACTIVE, 0, NULL);
	return state == DEVICE_ACTIVE
		       ? fail(EEXIST, "it is device #%" PRIu32 " of this pool already", number)
		       : fail(EBUSY,
			      "its removal has gone too far to be called off; finish that first");
}

int famfs_add_device(struct famfs *fs, const char *path, uint64_t size, uint32_t flags)
{
	struct addition addition = { fs, pool_facts(fs->volume.pool)->kind, 0 };
	struct famfs_file *lock;
	uint32_t number;
	int err = devices_lock(fs, &lock);

	if (err)
		return err;
	err = devices_tidy(fs);
	if (!err)
		err = devices_find(fs, path, &number) && path[0] != '#'
			      ? format_addition(path, size, flags, &addition)
			      : devices_find(fs, path, &number) ?: keep_device(fs, number);
	return devices_unlock(lock, err ?: devices_renew_log(fs));
}

static int grow_device(struct famfs *fs, uint32_t number, uint64_t wanted)
{
	struct members *members = fs->volume.members;
	const struct pool_facts *facts = pool_device(fs->volume.pool, number);
	struct media_roster roster;
	enum device_state state;
	uint64_t size, known = 0;
	bool created;
	int err = members_check(members, number) ?: devices_state(fs, number, &state);

	devices_roster(fs, &roster);
	if (err || !facts)
		return err ?: refuse(ENXIO);
	if (wanted && wanted < roster.members[number].size)
		return fail(EINVAL, "a device can't shrink, and %s has %" PRIu64 " bytes",
			    facts->path, roster.members[number].size);
	err = check_room(&roster, number, wanted) ?: pool_attach(fs->volume.pool, number, NULL);
	if (!err && wanted > pool_device(fs->volume.pool, number)->size)
		err = facts->kind != FAMFS_POOL_FILE
			      ? fail(EINVAL, "%s has only %" PRIu64 " bytes", facts->path, facts->size)
			      : device_size_file(facts->path, wanted, &created)
					?: pool_attach(fs->volume.pool, number, NULL);
	size = round_down(wanted ?: pool_device(fs->volume.pool, number)->size, PAGE);
	if (!err && size > roster.members[number].size) {
		roster.members[number].size = size;
		err = check_room(&roster, number, size) ?: members_publish(members, &roster);
	}
	if (!err && !(err = fs_enter(fs))) {
		known = catalog_device_size(fs->catalog, number);
		fs_leave(fs);
	}
	return err || known >= size ? err : devices_commit(fs, number, state, size, NULL);
}

int famfs_grow(struct famfs *fs, const char *device, uint64_t size)
{
	struct media_roster roster;
	struct famfs_file *lock;
	uint32_t only = NO_DEVICE, count = 0;
	int err = size > FAMFS_POOL_MAX ? fail(EFBIG, "too large: the limit is 64 TiB")
					: devices_lock(fs, &lock);

	if (err)
		return err;
	err = devices_tidy(fs) ?: device ? devices_find(fs, device, &only) : 0;
	devices_roster(fs, &roster);
	for (uint32_t i = 0; i < DEVICES; i++)
		count += roster.members[i].token != 0;
	if (!err && size && !device && count > 1)
		err = fail(EINVAL,
			   "the pool has several devices; name the one that is to have that size");
	for (uint32_t i = 0; i < DEVICES && !err; i++)
		if (device ? i == only : roster.members[i].token)
			err = grow_device(fs, i, size);
	return devices_unlock(lock, err);
}
