/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Taking a device out of a pool that is in use. Each step is one that the log or the roster shows
 * as done, so a removal that is cut short anywhere goes on from there.
 */
#include <stdio.h>

#include "admin/devices.h"

#define STEP_MAX (32 * CHUNK)
#define FOLLOW_WAIT SECOND
/* The first device may come back after it was replaced. Its head has no offset then. */
#define CAN_BE_HUB (ALL_DEVICES & ~1U)

struct removal {
	struct mover mover;
	uint32_t number;
	bool is_lost;
};

static uint64_t space_on(const struct node *node, uint32_t device)
{
	uint64_t bytes = 0;

	for (const struct famfs_extent *e = node_extents(node);
	     e < node_extents(node) + node->extent_count; e++)
		bytes += e->offset && FAMFS_DEVICE_OF(e->offset) == device ? e->length : 0;
	return bytes;
}

static int check_hosts(struct famfs *fs, uint32_t others)
{
	for (uint32_t i = 0, count = hosts_slot_count(&fs->hosts); i < count; i++) {
		struct slot slot;
		uint32_t lacks;

		hosts_read_slot(&fs->hosts, i, &slot);
		lacks = hosts_missing_devices(&fs->hosts, i) & others;
		if (lacks && slot_is_occupied(&slot) && i != fs->hosts.slot)
			return fail(EBUSY,
				    "host %s can't reach device #%d, to which all may go; mend "
				    "that, or unmount the pool there",
				    slot.name, __builtin_ctz(lacks));
	}
	return 0;
}

static int check_removal(const struct removal *r)
{
	struct famfs *fs = r->mover.fs;
	const struct catalog *catalog;
	uint64_t needed, room;
	uint32_t others;
	int err = members_check(fs->volume.members, r->number), doubt;

	if (err && (doubt = members_check_search(fs->volume.members)))
		return doubt;
	if (err && !r->is_lost)
		return fail(EIO, "%s; if it is gone for good, --lost gives its files up",
			    error_save(err).why);
	if (!err && r->is_lost)
		return fail(EINVAL,
			    "it is not missing, so its files can be moved: leave --lost out");
	err = fs_sweep(fs, 0) ?: fs_enter_current(fs);
	if (err)
		return err;
	catalog = fs->catalog;
	others = catalog->space.usable & catalog_devices(catalog, DEVICE_ACTIVE) &
		 ~(1U << r->number);
	needed = space_size(&catalog->space, 1U << r->number) -
		 catalog->space.areas[r->number].free - space_on(catalog->mirror, r->number) -
		 space_on(catalog->uses, r->number);
	room = space_free_on(&catalog->space, others) + catalog->nameless_bytes +
	       catalog->cached_bytes;
	if (!others)
		err = fail(EINVAL, "the pool would be left with no device; add one first");
	else if (r->number == pool_hub(fs->volume.pool) && !(others & CAN_BE_HUB))
		err = fail(EINVAL, "device #0 can't be the hub again; add another first");
	else if (!r->is_lost && needed > room && catalog->states[r->number] == DEVICE_ACTIVE)
		err = fail(ENOSPC,
			   "No space left on device (the others lack %" PRIu64
			   " bytes for what lies there; add a device or remove files first)",
			   needed - room);
	else if (!r->is_lost)
		err = check_hosts(fs, others);
	fs_leave(fs);
	return err;
}

static int plan_anywhere(void *context, struct space *space, uint64_t length, extent_array *plan)
{
	const struct move *move = context;

	return space_plan(
		space, &(struct request_for_space){ .length = length, .file_offset = move->offset },
		plan);
}

/* The next run on the device, from move->offset on. Its length is 0 if there is none. */
static void find_run(struct open_node *n, uint32_t device, struct move *move)
{
	move->length = 0;
	pthread_rwlock_rdlock(&n->io);
	for_each_span(span, &n->spans, move->offset, UINT64_MAX) {
		const bool is_there = span.offset && FAMFS_DEVICE_OF(span.offset) == device;

		if (move->length >= STEP_MAX || (move->length && !is_there))
			break;
		move->offset = move->length ? move->offset : span.start;
		move->length += is_there ? span.length : 0;
	}
	pthread_rwlock_unlock(&n->io);
	move->length = min_u64(move->length, STEP_MAX - move->offset % CHUNK);
}

static int move_file(const struct removal *r, famfs_id id)
{
	struct move move = {
		.plan = plan_anywhere, .context = &move, .minds_readers = true, .drops_cached = true
	};
	struct famfs_file *file;
	struct last_error result;
	int err = file_open_unnoted(r->mover.fs, id, &file);

	if (err)
		return err;
	while (!err && (find_run(file->node, r->number, &move), move.length)) {
		err = file_move(file->node, &move);
		mover_count(&r->mover, err ? 0 : move.length);
		move.offset += move.length;
	}
	result = error_save(err);
	famfs_file_close(file);
	return err ? error_restore(&result) : 0;
}

static int give_up_file(struct famfs *fs, famfs_id id)
{
	struct txn txn = { 0 };
	struct node *node;
	int err = txn_begin(fs, &txn);

	if (err)
		return err;
	err = fs_find(fs, id, &node);
	if (!err && node->flags & IS_CACHED)
		err = metadata_admit(&txn, 2 * LINE, true) ?: txn_put_cut(&txn, id, 0, node->born);
	while (!err && !(node->flags & IS_CACHED) && node_is_named(node))
		err = txn_put_unlink(&txn, node);
	err = txn_commit(&txn, err);
	txn_end(&txn);
	return err;
}

static bool lies_on(const struct node *node, uint32_t device)
{
	return node_devices(node) >> device & 1;
}

static int clear_files(const struct removal *r)
{
	u64_array ids = { 0 };
	int err = mover_list(&r->mover, lies_on, r->number, &ids), outcome = 0;

	for (size_t i = 0; i < ids.count && !err; i++) {
		if (r->is_lost)
			mover_report(&r->mover, ids.at[i], FAMFS_LOST, "had data on the device");
		err = r->is_lost ? txn_retry(give_up_file(r->mover.fs, ids.at[i]))
				 : move_file(r, ids.at[i]);
		if (err == -EBUSY || err == -EAGAIN) {
			mover_report(&r->mover, ids.at[i], FAMFS_NOTE, "is in use");
			outcome = outcome ?: -EAGAIN;
		} else if (err == -EIO) {
			mover_report(&r->mover, ids.at[i], FAMFS_DAMAGE, error_save(err).why);
			outcome = -EIO;
		} else if (err != -ESTALE) {
			continue;
		}
		err = 0;
	}
	array_free(&ids);
	if (err == -ENOSPC)
		return fail(ENOSPC,
			    "No space left on device (on the others; make room and go on, or "
			    "call the removal off by adding the device again)");
	if (!err && outcome == -EIO)
		return fail(EIO, "some files can't be read; remove or replace them, and go on");
	return err ?: outcome ? fail(EAGAIN, "files on it are in use") : 0;
}

/* Not the mirror's, if there is a choice, so that the log's copies stay apart. */
static uint32_t next_hub(const struct famfs *fs, uint32_t leaving)
{
	const struct catalog *catalog = fs->catalog;
	const uint32_t all =
		catalog->space.usable & catalog_devices(catalog, DEVICE_ACTIVE) & CAN_BE_HUB;

	if (leaving != pool_hub(fs->volume.pool))
		return pool_hub(fs->volume.pool);
	return all ? (uint32_t)__builtin_ctz(all & ~node_devices(catalog->mirror) ?: all)
		   : NO_DEVICE;
}

static int put_metadata_cuts(struct txn *txn, uint32_t device)
{
	const struct node *node = txn->catalog->metadata;
	uint64_t end = node_length(node);
	int err = 0;

	/* From the end, as the list closes up. Two neighbours that join then are both off the
	 * device. */
	while (end && !err) {
		const struct famfs_extent *extent = node_extents(node);
		uint64_t start = 0;

		for (; start + extent->length < end; extent++)
			start += extent->length;
		if (FAMFS_DEVICE_OF(extent->offset) == device)
			err = txn_put(txn, &(struct record){ .type = RECORD_CUT,
							     .id = METADATA_ID,
							     .other = txn_new_id(txn),
							     .offset = start,
							     .length = end - start,
							     .born = NEVER });
		end = start;
	}
	return err;
}

/* The log may go on using what it loses here, as nothing else ever gets that space. */
static int retire(struct famfs *fs, uint32_t number)
{
	struct txn txn = { .sweep = true, .records = 8 * LINE };
	const struct catalog *catalog;
	struct record record;
	uint64_t stray;
	int err = txn_begin(fs, &txn);

	if (err)
		return err;
	catalog = txn.catalog;
	stray = space_on(catalog->metadata, number);
	record = catalog_device_record(catalog, number, DEVICE_RETIRING,
				       catalog_device_size(catalog, number));
	err = next_hub(fs, number) == NO_DEVICE
		      ? refuse(ENOSPC)
		      : txn_start(&txn, (2 * catalog->metadata->extent_count + 8) * LINE);
	if (!err && stray)
		err = metadata_put_space(&txn, stray, next_hub(fs, number))
			      ?: put_metadata_cuts(&txn, number);
	if (!err && lies_on(catalog->mirror, number))
		err = txn_put_cut(&txn, MIRROR_ID, 0, NEVER);
	if (!err && lies_on(catalog->uses, number))
		err = txn_put_cut(&txn, USES_ID, 0, 0);
	err = txn_commit(&txn, err ?: txn_put(&txn, &record));
	txn_end(&txn);
	return err;
}

/* Also if the log lies elsewhere, as a checkpoint that was begun before may be on its way there. */
static int move_log(struct famfs *fs)
{
	struct txn txn = { 0 };
	int err = devices_renew_log(fs);

	if (err || (err = fs_enter(fs)))
		return err;
	txn.wants_uses = fs->catalog->quotas.count || fs->catalog->cached_bytes;
	fs_leave(fs);
	if (txn.wants_uses && !(err = txn_begin(fs, &txn)))
		txn_end(&txn);
	return err;
}

/*
 * Others wait while the head is copied, but may take the turn; it is then copied again. The holder
 * of the ticket must lose it first, as it would go on to reach for space in the old table alone.
 */
static int try_move_table(struct famfs *fs, uint32_t number)
{
	struct txn txn = { 0 };
	uint32_t target;
	int err = txn_begin(fs, &txn);

	if (err)
		return err;
	target = next_hub(fs, number);
	if (target == NO_DEVICE)
		err = fail(ENXIO, "no other device is left to be the hub");
	else if (pool_hub(fs->volume.pool) == number)
		err = checkpoint_overtake(&txn) ?: hosts_copy_head(&fs->hosts, target, fs->log.position, fs_pulse, fs)
			      ?: log_move_to(&fs->log, &fs->turn, target) ?: TURN_LOST;
	txn_end(&txn);
	return err;
}

static int move_table(struct famfs *fs, uint32_t number)
{
	struct media_roster roster;
	int err = 0;

	devices_roster(fs, &roster);
	if (pool_hub(fs->volume.pool) == number && roster.leaving != number + 1) {
		if (roster.leaving)
			return fail(EBUSY, "device #%d has yet to be removed; finish that first",
				    roster.leaving - 1);
		roster.leaving = (uint8_t)(number + 1);
		err = members_publish(fs->volume.members, &roster);
	}
	return err ?: txn_retry(try_move_table(fs, number)) ?: devices_tidy(fs);
}

/* -EAGAIN if another handle has not passed `position`. */
static int look_for_lagger(const struct removal *r, uint64_t position, bool to_name)
{
	struct famfs *fs = r->mover.fs;
	uint32_t named = UINT32_MAX;
	int err = fs_enter_current(fs), outcome = 0;

	if (err)
		return err;
	err = hosts_read_seats(&fs->hosts, &fs->seats);
	for (const struct seat *seat = fs->seats.at; !err && seat < fs->seats.at + fs->seats.count;
	     seat++) {
		char what[200];
		struct slot slot;

		if (seat->owner == fs->hosts.owner || seat->low >= position)
			continue;
		outcome = -EAGAIN;
		if (!to_name || named == seat->slot)
			continue;
		hosts_read_slot(&fs->hosts, named = seat->slot, &slot);
		snprintf(what, sizeof(what), "host %s has yet to follow; if it is dead, evict it",
			 slot.name);
		report(&r->mover.to, (struct famfs_finding){ .kind = FAMFS_NOTE, .what = what });
	}
	fs_leave(fs);
	return err ?: outcome ? fail(EAGAIN, "other hosts have yet to follow") : 0;
}

/* A handle that has passed a record of ours uses neither the old table nor an earlier log. */
static int await_hosts(const struct removal *r, uint64_t position, bool to_name)
{
	const int64_t end = machine_clock() + FOLLOW_WAIT;
	int err;

	while ((err = look_for_lagger(r, position, false)) == -EAGAIN && machine_clock() < end) {
		fs_reap(r->mover.fs, false);
		machine_sleep(2 * MILLISECOND);
	}
	return err == -EAGAIN ? look_for_lagger(r, position, to_name) : err;
}

static int name_nameless(const struct removal *r)
{
	struct famfs *fs = r->mover.fs;
	struct famfs_pin *pins;
	size_t count;
	int err = famfs_pins(fs, &pins, &count);

	if (err)
		return err;
	for (size_t i = 0; i < count; i++) {
		char what[500];

		snprintf(what, sizeof(what), "host %s still uses %s%s", pins[i].host,
			 pins[i].reason == FAMFS_PIN_DRAFT ? "a file that it is filling"
			 : pins[i].name[0]		   ? "the removed or moved file "
							   : "a removed file",
			 pins[i].name);
		report(&r->mover.to, (struct famfs_finding){ .kind = FAMFS_NOTE, .what = what });
	}
	free(pins);
	return fail(EAGAIN, "files on it are in use");
}

static int remove_device(const struct removal *r)
{
	struct famfs *fs = r->mover.fs;
	enum device_state state;
	uint64_t position;
	int err = devices_state(fs, r->number, &state);

	if (err || !state)
		return err;
	err = check_removal(r);
	if (!err && state == DEVICE_ACTIVE)
		err = devices_commit(fs, r->number, DEVICE_DRAINING, 0, NULL);
	err = err ?: clear_files(r);
	if (!err && state != DEVICE_RETIRING)
		err = txn_retry(retire(fs, r->number));
	err = err ?: move_log(fs) ?: move_table(fs, r->number);
	err = err ?: devices_commit(fs, r->number, DEVICE_RETIRING, 0, &position) ?: await_hosts(r, position, true);
	if (!err && (err = devices_commit(fs, r->number, DEVICE_GONE, 0, &position)) == -EAGAIN)
		return name_nameless(r);
	err = err ?: devices_tidy(fs) ?: devices_renew_log(fs);
	/* So that it is likely to be unmapped everywhere by the return. */
	if (!err && await_hosts(r, position, false) != -ENODEV)
		machine_sleep(2 * BEAT_PERIOD);
	return err;
}

int famfs_remove_device(struct famfs *fs, const char *device, uint32_t flags,
			famfs_finding_fn *callback, famfs_progress_fn *progress, void *context)
{
	struct famfs_verdict verdict = { 0 };
	struct removal r = { { fs, { callback, context, &verdict }, progress },
			     0,
			     flags & FAMFS_DEVICE_LOST };
	struct famfs_file *lock;
	int err = flags & ~FAMFS_DEVICE_LOST ? refuse(EINVAL) : 0;

	/* Before the lock too, as taking that is a commit, which might lack its mirror. */
	err = err ?: members_check_search(fs->volume.members) ?: devices_lock(fs, &lock);
	if (err)
		return err;
	return devices_unlock(lock, devices_find(fs, device, &r.number) ?: devices_tidy(fs) ?: remove_device(&r));
}
