/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A pool that has lost its hub. The desks went with that, so the end of the log is looked for in
 * the mirror, and nothing says where that is: every line of the other devices is looked at for a
 * root.
 */
#include "admin/devices.h"
#include "admin/format_lock.h"

#define SCAN_STEP (64 * PAGE)

/* A generation, and what is left of its log. */
struct trace {
	uint64_t root[COPIES];
	uint64_t number, log_start;
	uint64_t end;	   /* of its last frame, past any gap; 0 if it has none */
	uint64_t leads_to; /* the second root that the last frame names, if that is another's */
};

typedef ARRAY(struct trace) trace_array;

static int read_trace(struct famfs *fs, uint64_t at, struct trace *trace)
{
	struct log log = { .hosts = &fs->hosts };
	const struct generation *g = &log.generation;
	int err = log_read_root(&fs->volume, at, &log.generation);

	if (!err)
		*trace = (struct trace){ { generation_pair(g, 0).offset[0],
					   generation_pair(g, 0).offset[1] },
					 g->number,
					 g->log_start,
					 0,
					 0 };
	for (uint64_t position = g->log_start; !err && position < g->end; position++) {
		struct media_frame header;
		struct media_switch to;

		for (uint32_t copy = COPIES; copy-- && trace->end <= position;) {
			const int result = log_read_frame(&log, copy, generation_line(g, position),
							  UINT64_MAX, &header);

			err = result == -ENOMEM ? result : err;
			if (result || header.position != position ||
			    header.flags & FRAME_CHECKPOINT)
				continue;
			memcpy(&to, log.frame.at + sizeof(header), sizeof(to));
			trace->end = position + frame_lines(header.length);
			trace->leads_to =
				header.flags & FRAME_SWITCH && to.root[1] != trace->root[1]
					? to.root[1]
					: 0;
		}
	}
	log_free(&log);
	return err;
}

static int scan_device(struct famfs *fs, uint32_t number, uint64_t size, trace_array *traces)
{
	struct pool *pool = fs->volume.pool;
	const uint64_t end = device_start(number) + size;
	int err = 0;

	for (uint64_t at = device_start(number) + fs->volume.super.data_start; at < end && !err;
	     at += LINE) {
		struct trace trace;
		uint64_t magic;

		if (at % SCAN_STEP == 0 || at == device_start(number) + fs->volume.super.data_start)
			pool_refresh(pool, at, min_u64(SCAN_STEP, end - at));
		magic = pool_load(pool, at + offsetof(struct media_root, magic));
		if (memcmp(&magic, ROOT_MAGIC, sizeof(magic)) != 0)
			continue;
		err = read_trace(fs, at, &trace);
		err = err == -EUCLEAN ? 0 : err ?: array_push(traces, trace);
	}
	return err;
}

/* One that was never switched to has no more than the one before it. */
static struct trace choose(const trace_array *traces, uint64_t *end)
{
	const struct trace *best = traces->at, *last = traces->at + traces->count;

	for (const struct trace *t = best; t < last; t++)
		if (t->end > best->end || (t->end == best->end && t->number < best->number))
			best = t;
	for (const struct trace *t = traces->at; t < last && best->leads_to; t++)
		if (t->root[1] == best->leads_to && t->number == best->number + 1)
			best = t;
	/* If the log went on elsewhere, it must show a gap, so that fsck doubts every file. */
	*end = best->leads_to ? best->end + 1 : max_u64(best->end, best->log_start);
	return *best;
}

static int find_end(struct famfs *fs, const struct media_roster *roster, struct trace *found,
		    uint64_t *end)
{
	trace_array traces = { 0 };
	struct trace again;
	int err = 0;

	for (uint32_t i = 0; i < DEVICES && !err; i++)
		if (pool_device(fs->volume.pool, i))
			err = scan_device(fs, i, roster->members[i].size, &traces);
	if (!err && !traces.count)
		err = fail(EUCLEAN, "no copy of the log is left on the other devices");
	if (!err) {
		*found = choose(&traces, end);
		machine_sleep(BEAT_WATCH);
		err = read_trace(fs, found->root[1], &again);
	}
	if (traces.count && (err == -EUCLEAN || (!err && again.end != found->end)))
		err = fail(EBUSY, "other hosts still reach the hub, and are changing the pool");
	array_free(&traces);
	return err;
}

/* The search is long, and the lock is only this device's. */
static int check_still_lost(struct members *members, const struct media_roster *roster)
{
	struct media_roster now;

	members_roster(members, &now);
	return now.epoch == roster->epoch
		       ? 0
		       : fail(EBUSY, "another command has just replaced the hub");
}

static int take_over(struct famfs *fs, struct media_roster *roster)
{
	const struct volume *volume = &fs->volume;
	struct trace trace;
	uint64_t end = 0;
	int err = find_end(fs, roster, &trace, &end) ?: check_still_lost(volume->members, roster) ?: hosts_format(volume) ?: desks_format(volume);

	if (err)
		return err;
	desk_set(volume, 0, DESK_TURN, TURN_DONE, end);
	desk_set_roots(volume, 0, end, trace.root);
	/* That fences the table, before the roster leads anyone there. */
	hosts_open_door(&fs->hosts, 0);
	roster->hub = (uint8_t)pool_hub(volume->pool);
	roster->leaving = 0;
	return members_publish(volume->members, roster);
}

int famfs_replace_hub(const char *path, const char *lost, const struct famfs_options *given)
{
	const struct famfs_options options = { .host = given ? given->host : NULL,
					       .flags = FAMFS_MANUAL };
	struct media_roster roster = { 0 };
	struct format_lock lock;
	struct famfs *fs;
	uint32_t old;
	int err = fs_new_without_hub(path, &options, &fs);

	if (err)
		return err;
	err = members_open(fs->volume.pool, &fs->volume.super, &fs->volume.members);
	if (err != -EHOSTDOWN)
		return fs_close_failing(fs, err ?: fail(EEXIST, "the pool's hub is not missing"));
	err = members_check_abandoned(fs->volume.members);
	if (err)
		return fs_close_failing(fs, err);
	members_roster(fs->volume.members, &roster);
	if (devices_find(fs, lost, &old) || old != roster.hub)
		return fs_close_failing(
			fs,
			fail(EHOSTDOWN,
			     "the pool's hub, device #%d, is missing, and %.200s does not name it; "
			     "bring the hub back, or give it up first",
			     roster.hub, lost));
	err = !pool_facts(fs->volume.pool)->writable
		      ? fail(EACCES, "this needs write access to the pool")
	      : roster.leaving == pool_hub(fs->volume.pool) + 1
		      ? fail(EBUSY, "this device is leaving the pool; name another")
		      : format_lock(fs->volume.pool, true, 0, &lock);
	if (!err) {
		err = take_over(fs, &roster);
		format_unlock(&lock);
	}
	return fs_close_failing(fs, err) ?: (int)old;
}
