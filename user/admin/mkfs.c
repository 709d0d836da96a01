/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Making a file system. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "admin/devices.h"
#include "admin/format_lock.h"
#include "pool/device.h"

#define LOG_SIZE_MIN (16 * KIB)
/* What the catalog may grow to before the log needs more than its first space. */
#define FIRST_CATALOG (64 * KIB)

static int write_first_generation(const struct volume *volume)
{
	const struct super *super = &volume->super;
	const struct record root = { .type = RECORD_NODE,
				     .id = FAMFS_ROOT,
				     .mode = S_IFDIR | 0755,
				     .uid = geteuid(),
				     .gid = getegid(),
				     .mtime = super->time,
				     .ctime = super->time,
				     .tail = "" };
	const struct famfs fs = { .volume = *volume };
	struct hosts hosts = { .volume = volume };
	const struct log log = { .hosts = &hosts, .position = FIRST_POSITION };
	struct checkpoint checkpoint = { 0 };
	extent_array avoid = { 0 };
	pair_array pairs = { 0 };
	int err = layout_generation(&fs, super_first_size(super), UINT64_MAX, &avoid, &pairs);

	err = err ?: checkpoint_begin(&checkpoint, &log, NULL, &pairs, 0);
	err = err ?: checkpoint_add(&checkpoint, &root) ?: checkpoint_close(&checkpoint);
	if (!err)
		desks_begin(volume, &checkpoint.generation);
	checkpoint_free(&checkpoint);
	array_free(&avoid);
	array_free(&pairs);
	return err;
}

int erase_supers(struct pool *pool)
{
	int err = 0;

	for (uint32_t i = 0; i < SPARE_PLACES + COPIES && !err; i++) {
		const uint64_t at = i < SPARE_PLACES ? spare_places[i] : SUPER_AT(i - SPARE_PLACES);

		if (at < pool_facts(pool)->size)
			err = pool_zero(pool, at, PAGE);
	}
	/* A crash from here on leaves no file system, never a mix of two. */
	pool_fence(pool);
	return err;
}

int fs_write_empty(struct pool *pool, struct super *super)
{
	struct volume volume = { .pool = pool };
	struct media_super media;
	int err = erase_supers(pool);

	super_encode(super, &media);
	volume.super = *super;
	/* Opening the first door fences all of it. */
	err = err ?: hosts_format(&volume) ?: desks_format(&volume) ?: write_first_generation(&volume);
	for (uint32_t copy = 0; copy < COPIES && !err; copy++)
		err = pool_stream(pool, SUPER_AT(copy), &media, sizeof(media));
	err = err ?: pool_stream(pool, spare_at(super), &media, sizeof(media));
	pool_fence(pool);
	return err;
}

struct making {
	const struct famfs_format_options *options;
	struct super super;
};

static int write_new_pool(void *context, struct pool *pool)
{
	struct making *making = context;

	return making->options->flags & FAMFS_FORMAT_ERASE ? erase_supers(pool)
							   : fs_write_empty(pool, &making->super);
}

static int plan_layout(void *context, const struct pool_facts *facts, uint64_t size)
{
	const struct famfs_format_options *options = ((struct making *)context)->options;
	struct super *super = &((struct making *)context)->super;
	const char *label = options->label ?: "";
	struct identity identity;
	int err;

	(void)facts;
	if (strlen(label) > FAMFS_LABEL_MAX)
		return fail(EINVAL, "a label has at most %d bytes", FAMFS_LABEL_MAX);
	if (options->log_size > size / 8)
		return fail(EINVAL,
			    "the log is too long for this pool, which keeps it four times; "
			    "the limit is %" PRIu64 " bytes",
			    size / 8);
	err = machine_identity(options->host, &identity);
	if (err)
		return err;
	*super = (struct super){
		.pool_size = round_down(size, PAGE),
		.slot_size = size < 1024 * MIB ? SLOT_SIZE_SMALL : SLOT_SIZE_LARGE,
		.log_size = round_up(options->log_size ? max_u64(options->log_size, LOG_SIZE_MIN)
						       : min_u64(size / 512, 16 * MIB),
				     PAGE),
		.formatter = identity.key & WORD_MAX,
		.time = machine_time(),
		.coherent = options->flags & FAMFS_FORMAT_COHERENT,
	};
	super_place_rows(super);
	super->data_start = round_up(spare_at(super) + PAGE, CHUNK);
	while (super_first_size(super) < 4 * (super->log_size + FIRST_CATALOG))
		super->data_start += CHUNK;
	snprintf(super->label, sizeof(super->label), "%s", label);
	uuid_generate_random(super->uuid);
	return 0;
}

/* All heartbeats are watched at once, so that the wait does not grow with the hosts. */
static int check_no_live_host(const struct volume *volume)
{
	struct hosts hosts = { .volume = volume };
	const uint32_t count = hosts_slot_count(&hosts);
	const int64_t end = machine_clock() + BEAT_WATCH;
	uint64_t beats[SLOTS_MAX] = { 0 };

	for (bool first = true, any = true; any && machine_clock() < end; first = false) {
		any = false;
		for (uint32_t i = 0; i < count; i++) {
			struct slot slot;

			hosts_read_slot(&hosts, i, &slot);
			if (!slot.evicted && slot.seats_used &&
			    ((!first && slot.beat != beats[i]) ||
			     pool_is_locked(volume->pool, lock_key_reach(seat_id_of(i, 0)),
					    SEATS_MAX)))
				return fail(EBUSY,
					    "host %s is using the pool; unmount it there first",
					    slot.name);
			any |= !slot.evicted && slot.seats_used;
			beats[i] = slot.beat;
		}
		if (any)
			machine_sleep(BEAT_PERIOD / 4);
	}
	return 0;
}

/* Its host table may be on another device. If that is gone, only this machine's locks can tell. */
static int check_pool_idle(const struct volume *alone)
{
	struct volume whole = { .super = alone->super };
	int err = pool_open(pool_facts(alone->pool)->path, POOL_READ, &whole.pool);

	if (err)
		return err;
	err = members_open(whole.pool, &whole.super, &whole.members);
	if (!err)
		err = check_no_live_host(&whole);
	else if (!is_shortage(err))
		err = err == -EMEDIUMTYPE ? 0 : members_check_abandoned(whole.members);
	pool_close(whole.pool);
	members_close(whole.members);
	return err;
}

/* `foreign` is set if another file system's signatures need erasing. */
static int check_contents(struct pool *pool, bool force, bool *foreign)
{
	struct media_roster roster;
	struct volume volume = { 0 };
	uint64_t magic = 0;
	char type[32] = "famfs";
	int err = volume_init(&volume, pool);

	*foreign = err == -EMEDIUMTYPE;
	if (!err &&
	    (err = (roster_read(pool, 0, &roster) ? check_pool_idle : check_no_live_host)(&volume)))
		return err;
	pool_set_coherent(pool, false);
	if (*foreign) {
		if (pool_facts(pool)->size >= sizeof(magic))
			magic = pool_load(pool, 0);
		if (magic == UPSTREAM_MAGIC)
			snprintf(type, sizeof(type), "Micron's famfs");
		else if ((err = device_signature(pool, type, sizeof(type))))
			return err;
		*foreign = type[0];
	}
	if (type[0] && !force)
		return fail(EEXIST, "already holds a file system (%s); -f overwrites it", type);
	return 0;
}

/* All but the lock's cells, where no file system has a signature. */
static int erase_signatures(struct pool *pool)
{
	const uint64_t size = round_down(pool_facts(pool)->size, LINE);
	const uint64_t cells_end = FORMAT_CELLS_AT + FORMAT_CELLS * CELL_SIZE;

	return pool_zero(pool, 0, FORMAT_CELLS_AT)
		       ?: pool_zero(pool, cells_end, SIGNATURE_REACH - cells_end)
				  ?: pool_zero(pool, size - SIGNATURE_REACH, SIGNATURE_REACH);
}

static int write_locked(struct pool *pool, uint32_t flags, bool foreign,
			const struct formatter *formatter)
{
	const bool force = flags & FAMFS_FORMAT_FORCE;
	struct format_lock lock;
	bool foreign_now = false;
	int err = format_lock(pool, force, formatter->holder, &lock);

	if (err)
		return err;
	/* Another host may have made a file system since our first look. */
	err = check_contents(pool, force, &foreign_now);
	if (!err && (foreign || foreign_now))
		err = erase_signatures(pool);
	err = err ?: formatter->write(formatter->context, pool);
	if (!format_unlock(&lock) && !err)
		return fail(EBUSY, "a mkfs -f on another host broke in while this one had stalled, "
				   "so the pool may be damaged; format it again");
	return err;
}

/* With the machine's lock. Stores nothing before all that can refuse has agreed. */
static int format_alone(const char *path, const struct famfs_format_options *options,
			const struct formatter *formatter)
{
	bool foreign = false, created;
	struct pool_facts facts;
	struct pool *pool;
	uint64_t size;
	int err = pool_open(path, POOL_WRITE, &pool);

	if (err)
		return err;
	facts = *pool_facts(pool);
	if (options->size > facts.size &&
	    (facts.kind != FAMFS_POOL_FILE || (options->flags & FAMFS_FORMAT_ERASE)))
		err = fail(EINVAL, "the device has only %" PRIu64 " bytes", facts.size);
	err = err ?: check_contents(pool, options->flags & FAMFS_FORMAT_FORCE, &foreign);
	pool_close(pool);
	size = options->size ?: facts.size;
	if (!err && size < FAMFS_POOL_MIN)
		err = fail(EINVAL, "too small: a pool needs 32 MiB, and this has %" PRIu64 " bytes",
			   size);
	if (!err && size > FAMFS_POOL_MAX)
		err = fail(EFBIG, "too large: the limit is 64 TiB");
	facts.path = path;
	err = err ?: formatter->plan(formatter->context, &facts, size);
	if (!err && options->size && facts.kind == FAMFS_POOL_FILE &&
	    !(options->flags & FAMFS_FORMAT_ERASE))
		err = device_size_file(path, options->size, &created);
	if (err || (err = pool_open(path, POOL_WRITE, &pool)))
		return err;
	err = write_locked(pool, options->flags, foreign, formatter);
	pool_close(pool);
	return err;
}

/* Empty, so that there is something to lock. Private, as its readers can read every file. */
static int make_file(const char *path, const struct famfs_format_options *options, bool *created)
{
	int fd;

	if (!options->size || (options->flags & FAMFS_FORMAT_ERASE) || !access(path, F_OK))
		return 0;
	fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return errno == EEXIST ? 0 : fail_system(NULL);
	close(fd);
	*created = true;
	return 0;
}

int famfs_format(const char *path, const struct famfs_format_options *options)
{
	static const struct famfs_format_options defaults;
	struct making making = { .options = options ?: &defaults };

	options = making.options;
	if (options->flags & ~(FAMFS_FORMAT_FORCE | FAMFS_FORMAT_COHERENT | FAMFS_FORMAT_ERASE))
		return refuse(EINVAL);
	if (check_reserved(options))
		return -EINVAL;
	if ((options->flags & FAMFS_FORMAT_ERASE) && !(options->flags & FAMFS_FORMAT_FORCE))
		return fail(EINVAL, "erasing a file system needs -f");
	return format_device(path, options,
			     &(struct formatter){ plan_layout, write_new_pool, &making, 0 });
}

int format_device(const char *path, const struct famfs_format_options *options,
		  const struct formatter *formatter)
{
	struct pool *guard;
	bool created = false;
	int err = device_check_unclaimed(path) ?: make_file(path, options, &created);

	if (!err)
		err = pool_open(path, POOL_LOCKS_ONLY, &guard);
	if (err == -ENOENT && !options->size)
		return fail(ENOENT, "No such file or directory; -s SIZE creates a pool file");
	if (err)
		return err;
	/* The lock in the pool can't cover the sizing of a file, and outlives a killed holder. */
	if (pool_lock(guard, POOL_PROCESS, LOCK_KEY_FORMAT, POOL_EXCLUSIVE)) {
		struct stat st;

		/* Unless another mkfs has been quicker with the file that we made. */
		created = created && !stat(path, &st) && !st.st_size;
		err = format_alone(path, options, formatter);
		if (err && created)
			unlink(path);
	} else {
		err = fail(EBUSY, "another mkfs is formatting the pool");
	}
	pool_close(guard);
	return err;
}
