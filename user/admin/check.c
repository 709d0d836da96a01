/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * fsck. A survey reads both copies of everything and takes no lock, so it works on
 * a pool in use. A repair rewrites bad superblocks and slots, and leaves a bad log
 * behind by a checkpoint; what a later survey no longer finds was repaired.
 */
#include "admin/check.h"

#include <stdio.h>

#include "admin/remains.h"

#define SURVEY_TRIES 100
#define FLAWS_MAX 10000

struct flaw {
	char what[200];
	uint64_t offset, length;
};

struct survey {
	struct famfs *fs;
	bool mend;
	ARRAY(struct flaw) flaws;
	bool needs_checkpoint, needs_salvage;
	uint64_t generation, end, files, bytes;
	uint64_t idle_bytes; /* in files, past their size, with nobody growing into it */
	int err;
};

static void note_flaw(struct survey *s, uint64_t offset, uint64_t length, const char *what)
{
	struct flaw *last = s->flaws.count ? &s->flaws.at[s->flaws.count - 1] : NULL;
	struct flaw flaw = { .offset = offset, .length = length };

	snprintf(flaw.what, sizeof(flaw.what), "%s", what);
	if (s->flaws.count && last->offset + last->length == offset &&
	    !strcmp(last->what, flaw.what))
		last->length += length;
	else if (s->flaws.count < FLAWS_MAX)
		s->err = s->err ?: array_push(&s->flaws, flaw);
}

static void note_loss(struct survey *s, int err, uint64_t offset)
{
	if (err == -EUCLEAN)
		note_flaw(s, offset, 0, famfs_strerror(err));
	else
		s->err = s->err ?: err;
	s->needs_salvage = true;
}

static void copy_over(const struct survey *s, uint64_t to, uint64_t from, uint64_t length)
{
	struct pool *pool = s->fs->volume.pool;
	uint8_t line[LINE];

	for (uint64_t done = 0; s->mend && done < length; done += LINE)
		if (!pool_read(pool, from + done, line, LINE))
			pool_stream(pool, to + done, line, LINE);
}

static bool super_is_good(const struct volume *volume, uint64_t offset)
{
	struct super super;

	return !volume_read_super(volume->pool, offset, &super) && super.seed == volume->super.seed;
}

static void survey_supers(struct survey *s)
{
	const struct volume *volume = &s->fs->volume;
	const uint64_t places[] = { SUPER_AT(0), SUPER_AT(1), spare_at(&volume->super) };

	for (uint32_t copy = 0; copy <= COPIES; copy++) {
		if (super_is_good(volume, places[copy]))
			continue;
		note_flaw(s, places[copy], sizeof(struct media_super),
			  "one copy of the superblock is damaged");
		copy_over(s, places[copy], SUPER_AT(!super_is_good(volume, SUPER_AT(0))),
			  sizeof(struct media_super));
	}
}

/* The device is named once, for all that lies there. */
static bool is_out_of_reach(const struct survey *s, uint64_t offset)
{
	return offset >= s->fs->volume.super.data_start && FAMFS_DEVICE_OF(offset) < DEVICES &&
	       LOAD(s->fs->volume.members->missing) >> FAMFS_DEVICE_OF(offset) & 1;
}

static void survey_head(struct survey *s, uint32_t device)
{
	struct members *members = s->fs->volume.members;
	const uint64_t start = members_head(members, device);
	struct media_roster roster;

	members_roster(members, &roster);
	if (!roster.epoch || start == UINT64_MAX)
		return;
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		/* A change of devices has one copy torn for a moment. */
		if (!roster_epoch(members->pool, start, copy) &&
		    (machine_sleep(BEAT_PERIOD), !roster_epoch(members->pool, start, copy))) {
			note_flaw(s, start + ROSTER_AT(copy), sizeof(roster),
				  "one copy of the roster of devices is damaged");
			if (s->mend)
				roster_write(members->pool, members->super, start, &roster, device,
					     roster.members[device].token);
		}
		if (device == pool_hub(members->pool) ||
		    super_is_good(&s->fs->volume, start + SUPER_AT(copy)))
			continue;
		note_flaw(s, start + SUPER_AT(copy), sizeof(struct media_super),
			  "one copy of the superblock is damaged");
		copy_over(s, start + SUPER_AT(copy),
			  SUPER_AT(!super_is_good(&s->fs->volume, SUPER_AT(0))),
			  sizeof(struct media_super));
	}
}

static void survey_hosts(struct survey *s)
{
	struct famfs *fs = s->fs;

	for (uint32_t i = 0; i < fs->volume.super.slot_count; i++) {
		char what[sizeof(((struct flaw *)0)->what)];

		if (!is_format1(&fs->volume.super) && desk_damage(&fs->volume, i))
			note_flaw(s, desk_at(&fs->volume.super, i, 0), DESK_STAGES,
				  "a head of the log is damaged");
		if (!hosts_slot_is_damaged(&fs->hosts, i))
			continue;
		snprintf(what, sizeof(what),
			 "slot %" PRIu32 " of the host table is damaged; if its host is dead and a "
			 "repair leaves this, run `famfs hosts evict POOL '#%" PRIu32 "'`",
			 i, i);
		note_flaw(s, slot_word(&fs->hosts, i, 0), place_size(&fs->volume.super), what);
	}
}

static void survey_roots(struct survey *s, const struct log_end *end, const struct generation *g)
{
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		struct generation other;
		const int err = log_read_root(&s->fs->volume, end->root[copy], &other);

		if (!err)
			generation_free(&other);
		if (err == -ENOMEM)
			s->err = err;
		if (err == -ENOMEM || is_out_of_reach(s, end->root[copy]) ||
		    (!err && other.number == g->number && other.token == g->token))
			continue;
		note_flaw(s, end->root[copy], g->checkpoint_line * LINE,
			  "one copy of the log's root is damaged");
		s->needs_checkpoint = true;
	}
}

struct replay {
	struct survey *survey;
	struct log log, mirror;
};

/* The log has given us a good copy of this frame; both must equal it. */
static int survey_frame(struct log *log, uint64_t line, const struct media_frame *header)
{
	struct replay *r = container_of(log, struct replay, log);
	const uint64_t lines = frame_lines(header->length);

	r->mirror.generation = log->generation;
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		struct media_frame other;
		const int err = log_read_frame(&r->mirror, copy, line, line + lines, &other);

		if (err == -ENOMEM)
			return err;
		if ((!err && other.sum == header->sum) ||
		    is_out_of_reach(r->survey,
				    generation_pair(&log->generation, line).offset[copy]))
			continue;
		note_flaw(r->survey, generation_pair(&log->generation, line).offset[copy],
			  lines * LINE,
			  header->flags & FRAME_CHECKPOINT ? "one copy of the checkpoint is damaged"
							   : "one copy of the log is damaged");
		r->survey->needs_checkpoint = true;
	}
	return 0;
}

/* Both copies must lie in the log's own space, and apart. A device that is going has no other use.
 */
static int check_bounds(const struct super *super, const struct catalog *catalog,
			const struct generation *g)
{
	const struct node *const added[] = { catalog->metadata, catalog->mirror };
	struct famfs_extent first[FIRST_EXTENTS];
	struct space own;
	int err = space_init(&own, 0, LINE);

	for (uint32_t i = 0; i < DEVICES; i++)
		own.areas[i].end = device_start(i + 1);
	for (uint32_t i = 0; i < DEVICES && !err; i++)
		if (catalog->states[i] == DEVICE_RETIRING)
			err = space_give(&own, (struct famfs_extent){
						       catalog->space.areas[i].start,
						       space_size(&catalog->space, 1U << i) });
	super_first_space(super, first);
	for (uint32_t i = 0; i < FIRST_EXTENTS && !err; i++)
		err = first[i].length ? space_give(&own, first[i]) : 0;
	for (size_t n = 0; n < 2; n++)
		for (uint32_t i = 0; i < added[n]->extent_count && !err; i++)
			err = space_give(&own, node_extents(added[n])[i]);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		for_each_span(span, &g->copy[copy], 0, UINT64_MAX)
			err = err
				      ?: space_take(&own, (struct famfs_extent){ span.offset,
										 span.length });
	space_free(&own);
	return err == -EUCLEAN ? fail(EUCLEAN, "the log lies outside its own space") : err;
}

static void count_files(struct survey *s, const struct catalog *catalog)
{
	s->files = catalog->files;
	s->bytes = catalog->record_bytes;
	for (const struct node *node = catalog->root; node; node = node_walk(catalog->root, node))
		if (!node->claims)
			s->idle_bytes +=
				node_length(node) -
				min_u64(node_length(node), node_kept_length(node, node->size));
}

static void survey_log(struct survey *s)
{
	struct famfs *fs = s->fs;
	const struct volume *volume = &fs->volume;
	struct replay r = { .survey = s,
			    .log = { .hosts = &fs->hosts,
				     .pulse = fs_pulse,
				     .inspect = survey_frame,
				     .owner = fs },
			    .mirror = { .hosts = &fs->hosts } };
	struct catalog *catalog = NULL;
	struct log_end end = { 0 };
	int err = fs_find_end(fs, &end) ?: log_find_generation(volume, &end, &r.log.generation);

	s->generation = err ? 0 : r.log.generation.number;
	s->end = end.position;
	if (!err)
		survey_roots(s, &end, &r.log.generation);
	err = err ?: catalog_new(&volume->super, &catalog);
	err = err ?: log_load(&r.log, end.position, fs_apply_frame, catalog);
	err = err ?: catalog_check_whole(catalog);
	err = err ?: check_bounds(&volume->super, catalog, &r.log.generation);
	if (err)
		note_loss(s,
			  err == -ESTALE ? fail(EUCLEAN, "the log ends in the wrong place") : err,
			  0);
	else
		count_files(s, catalog);
	for (uint32_t i = 0; i < DEVICES && !err; i++)
		if (catalog->states[i] == DEVICE_ACTIVE)
			survey_head(s, i);
	catalog_free(catalog);
	log_free(&r.log);
	array_free(&r.mirror.frame);
}

/* Once writers have begun another generation, what was surveyed may have been overwritten. */
static bool log_has_moved(const struct survey *s)
{
	struct generation g = { 0 };
	struct log_end end = { 0 };

	if (log_find_end(&s->fs->hosts, &end) == HUB_MOVED)
		return true;
	if (log_find_end(&s->fs->hosts, &end) || log_find_generation(&s->fs->volume, &end, &g))
		return s->generation || end.position != s->end;
	generation_free(&g);
	return g.number != s->generation;
}

static int run_survey(struct famfs *fs, bool mend, struct survey *s)
{
	for (uint32_t tries = 0; tries < SURVEY_TRIES; tries++) {
		array_free(&s->flaws);
		*s = (struct survey){ .fs = fs, .mend = mend };
		survey_supers(s);
		survey_hosts(s);
		survey_log(s);
		if (s->err || !s->flaws.count || !log_has_moved(s))
			return s->err;
	}
	return fail(EAGAIN, "the pool changes faster than it can be checked");
}

/* Where a desk is gone: did its host commit past what the other desks show? */
static bool end_is_in_doubt(struct famfs *fs, const struct reporter *to)
{
	struct remains remains = { 0 };
	struct log_end end;
	bool doubt;

	if (!log_find_end(&fs->hosts, &end) || !end.lost)
		return !end.position;
	/* Any frame counts, as the one at the end may be gone too. */
	doubt = !end.position || members_check_search(fs->volume.members) ||
		remains_find(fs, &end, &remains) || remains.last > end.position;
	remains_free(&remains);
	if (!doubt)
		report(to,
		       (struct famfs_finding){
			       .kind = FAMFS_NOTE,
			       .what = "a head of the log is gone, and no commit lies past the "
				       "others; "
				       "one that was destroyed with it would have left no trace" });
	return doubt;
}

static void mend_desks(struct famfs *fs)
{
	for (uint32_t i = 0; i < fs->volume.super.slot_count; i++)
		if (desk_damage(&fs->volume, i))
			desk_mend(&fs->volume, i);
}

static int renew_log(struct famfs *fs, bool by_salvage, const struct reporter *to)
{
	struct txn txn = { 0 };
	/* What seems lost may be whole on a device that this process can't open. */
	int err = by_salvage ? members_check_search(fs->volume.members) : 0;

	if (err)
		return err;
	fs->turn.repairing = by_salvage;
	err = txn_lock(fs, &txn);
	if (!err) {
		err = by_salvage ? salvage(&txn, to)
				 : fs_follow(fs) ?: checkpoint_write(&txn, 0, 0);
		txn_end(&txn);
	}
	fs->turn.repairing = false;
	return err == HUB_MOVED ? TURN_LOST : err;
}

static int mend_pool(struct famfs *fs, const struct famfs_options *options,
		     const struct reporter *to)
{
	struct survey s = { 0 };
	struct last_error cause;
	int err = is_format1(&fs->volume.super) ? fs_convert(fs) : 0;

	/* First, as a damaged slot may stand in the way of joining. */
	for (uint32_t i = 0; i < fs->volume.super.slot_count && !err; i++)
		if (hosts_slot_is_damaged(&fs->hosts, i))
			err = hosts_rebuild_slot(&fs->hosts, i);
	err = err ?: fs_join(fs, options);
	if (err)
		return err;
	if (!end_is_in_doubt(fs, to))
		mend_desks(fs);
	err = run_survey(fs, true, &s);
	for (uint32_t tries = 0; !err && (s.needs_salvage || s.needs_checkpoint); tries++) {
		err = renew_log(fs, s.needs_salvage, to);
		if (err != TURN_LOST && err != -EAGAIN)
			break;
		machine_sleep(MILLISECOND);
		err = tries < SURVEY_TRIES ? run_survey(fs, true, &s)
					   : fail(ETIMEDOUT, "other hosts keep changing the pool");
	}
	array_free(&s.flaws);
	if (!err)
		mend_desks(fs);
	cause = error_save(err);
	if (!famfs_sync(fs))
		fs_reap(fs, true);
	return err ? error_restore(&cause) : 0;
}

static bool has_flaw(const struct survey *s, const struct flaw *flaw)
{
	for (size_t i = 0; i < s->flaws.count; i++)
		if (s->flaws.at[i].offset == flaw->offset &&
		    !strcmp(s->flaws.at[i].what, flaw->what))
			return true;
	return false;
}

static void report_flaws(const struct reporter *to, const struct survey *s,
			 const struct survey *but, enum famfs_finding_kind kind)
{
	for (size_t i = 0; i < s->flaws.count; i++) {
		const struct flaw *flaw = &s->flaws.at[i];

		if (!but || !has_flaw(but, flaw))
			report(to, (struct famfs_finding){ .kind = kind,
							   .what = flaw->what,
							   .offset = flaw->offset,
							   .length = flaw->length });
	}
}

static int repair(const char *path, const struct famfs_options *options, const struct reporter *to)
{
	struct famfs *fs;
	int err = fs_new(path, options, &fs);

	if (err)
		return err;
	if (pool_facts(fs->volume.pool)->writable)
		err = mend_pool(fs, options, to);
	else
		err = fail(EACCES, "a repair needs write access to the pool");
	/* What can't be mended is damage left, and the survey after this will name it. */
	if (err == -ETIMEDOUT || err == -EUCLEAN || err == -ENOSPC || err == -EIO) {
		char why[sizeof(fs->trouble) + 32];

		snprintf(why, sizeof(why), "the repair stopped: %.250s", famfs_strerror(err));
		report(to, (struct famfs_finding){ .kind = FAMFS_NOTE, .what = why });
		err = 0;
	}
	return fs_close_failing(fs, err);
}

int famfs_check(const char *path, const struct famfs_options *given, uint32_t flags,
		famfs_finding_fn *callback, void *context, struct famfs_verdict *verdict)
{
	const struct famfs_options options = { .host = given ? given->host : NULL };
	const struct reporter to = { callback, context, verdict };
	struct survey before = { 0 }, after = { 0 }, *last = &before;
	const struct famfs_options observe = { .flags = FAMFS_OBSERVE };
	struct famfs *fs;
	int err = flags & ~FAMFS_REPAIR ? refuse(EINVAL) : fs_new(path, &observe, &fs);

	*verdict = (struct famfs_verdict){ 0 };
	if (err == -EMEDIUMTYPE || err == -EUCLEAN) {
		err = restore_supers(path, flags & FAMFS_REPAIR, err, &to);
		if (!err && verdict->damaged)
			return 0;
		err = err ?: fs_new(path, &observe, &fs);
	}
	if (err)
		return err;
	err = run_survey(fs, false, &before);
	if (!err && before.flaws.count && (flags & FAMFS_REPAIR)) {
		last = &after;
		err = repair(path, &options, &to);
		/* It may be of another format now. */
		fs->hosts.slots_seen = 0;
		err = err ?: volume_init(&fs->volume, fs->volume.pool) ?: run_survey(fs, false, &after);
		/* A live host mends its own slot with its next heartbeat. */
		if (!err && after.flaws.count) {
			machine_sleep(3 * BEAT_PERIOD);
			err = run_survey(fs, false, &after);
		}
		if (!err)
			report_flaws(&to, &before, &after, FAMFS_REPAIRED);
	}
	if (!err) {
		report_flaws(&to, last, NULL, FAMFS_DAMAGE);
		err = report_missing(fs, &to);
		if (last->idle_bytes)
			report(&to,
			       (struct famfs_finding){ .kind = FAMFS_NOTE,
						       .what = "files keep space past their ends "
							       "until they next grow or go",
						       .length = last->idle_bytes });
		verdict->checked = last->files;
		verdict->bytes = last->bytes;
	}
	array_free(&before.flaws);
	array_free(&after.flaws);
	return fs_close_failing(fs, err);
}
