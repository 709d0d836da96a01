/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * fsck. A survey reads both copies of everything and takes no lock, so it works on
 * a pool in use. A repair is a survey, under the append lock, that also rewrites
 * each bad copy; what a third survey no longer finds was repaired.
 */
#include "admin/check.h"

#include <stdio.h>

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
	bool needs_salvage;
	uint64_t generation, files, bytes;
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

static void survey_hosts(struct survey *s)
{
	struct famfs *fs = s->fs;

	for (uint32_t i = 0; i < fs->volume.super.slot_count; i++) {
		char what[sizeof(((struct flaw *)0)->what)];

		if (!hosts_slot_is_damaged(&fs->hosts, i))
			continue;
		snprintf(what, sizeof(what),
			 "slot %" PRIu32 " of the host table is damaged; if its host is dead and a "
			 "repair leaves this, run `famfs hosts evict POOL '#%" PRIu32 "'`",
			 i, i);
		note_flaw(s, slot_word(&fs->hosts, i, 0), fs->volume.super.slot_size, what);
	}
}

static void survey_roots(struct survey *s, const struct generation *g)
{
	const uint64_t length = root_length(
		&(struct media_root){ .extent_count = { (uint32_t)g->copy[0].list.count,
							(uint32_t)g->copy[1].list.count } });

	for (uint32_t copy = 0; copy < COPIES; copy++) {
		struct generation other;
		const int err = log_read_root(&s->fs->volume, copy, g->number, &other);

		if (!err)
			generation_free(&other);
		if (err == -ENOMEM)
			s->err = err;
		if (err == -ENOMEM || (!err && other.start == g->start && other.chain == g->chain))
			continue;
		note_flaw(s, ROOT_AT(copy, g->number), length,
			  "one copy of the log's root is damaged");
		copy_over(s, ROOT_AT(copy, g->number), ROOT_AT(!copy, g->number), length);
	}
}

struct replay {
	struct survey *survey;
	struct log log, mirror;
	struct catalog *catalog;
};

/* The log has given us a good copy of this frame; both must equal it. */
static int survey_frame(void *context, const struct media_frame *header, const uint8_t *records,
			size_t length)
{
	struct replay *r = context;
	const struct generation *g = &r->log.generation;
	const uint64_t lines = frame_lines(header->length);
	const struct stamp stamp = { .position = header->position,
				     .time = header->time,
				     .in_checkpoint = header->flags & FRAME_CHECKPOINT };

	r->mirror.generation = *g;
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		struct media_frame other;
		const int err = log_read_frame(&r->mirror, copy, header->position,
					       header->position + lines, &other);

		if (err == -ENOMEM)
			return err;
		if (!err && other.sum == header->sum)
			continue;
		note_flaw(
			r->survey,
			spans_find(&g->copy[copy], (header->position - g->start) * LINE, UINT64_MAX)
				.offset,
			lines * LINE,
			stamp.in_checkpoint ? "one copy of the checkpoint is damaged"
					    : "one copy of the log is damaged");
		if (r->survey->mend)
			log_write(r->log.volume, g, copy, header->position, &r->log.frame);
	}
	return catalog_apply_all(r->catalog, records, length, &stamp);
}

/* Both copies must lie in the log's own space, and apart. */
static int check_bounds(const struct super *super, const struct catalog *catalog,
			const struct generation *g)
{
	const struct node *added = catalog->metadata;
	struct space own;
	int err = space_init(&own, log_space_at(super), super->data_start);

	own.end = super->pool_size;
	for (uint32_t i = 0; i < added->extent_count && !err; i++)
		err = space_give(&own, node_extents(added)[i]);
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
			s->idle_bytes += node_length(node) -
					 min_u64(node_length(node), round_up(node->size, PAGE));
}

static void survey_log(struct survey *s)
{
	struct famfs *fs = s->fs;
	const struct volume *volume = &fs->volume;
	struct replay r = { .survey = s,
			    .log = { .volume = volume, .pulse = fs->log.pulse, .owner = fs },
			    .mirror = { .volume = volume } };
	bool bad_head = false;
	uint64_t end;
	int err = log_end(&r.log, s->mend, &end);

	for (uint32_t copy = 0; copy < COPIES && !err; copy++)
		if (word_get(volume, HEAD_AT(copy)) == WORD_BAD) {
			note_flaw(s, HEAD_AT(copy), LINE, "one of the log's two heads is damaged");
			bad_head = true;
		}
	err = err ?: catalog_new(&volume->super, &r.catalog);
	err = err ?: log_load(&r.log, end, survey_frame, &r);
	s->generation = r.log.generation.number;
	err = err ?: catalog_check_whole(r.catalog);
	err = err ?: check_bounds(&volume->super, r.catalog, &r.log.generation);
	if (err)
		note_loss(s, err, 0);
	else
		count_files(s, r.catalog);
	if (s->generation)
		survey_roots(s, &r.log.generation);
	if (!err && s->mend && bad_head)
		log_set_heads(volume, end);
	catalog_free(r.catalog);
	log_free(&r.log);
	array_free(&r.mirror.frame);
}

/* The generation that the log is in now, or 0. */
static uint64_t present_generation(const struct famfs *fs)
{
	struct log log = { .volume = &fs->volume };
	uint64_t end, number = 0;

	if (!log_end(&log, false, &end) && !log_find_generation(&fs->volume, end, &log.generation))
		number = log.generation.number;
	log_free(&log);
	return number;
}

static int run_survey(struct famfs *fs, bool mend, struct survey *s)
{
	for (uint32_t tries = 0; tries < SURVEY_TRIES; tries++) {
		array_free(&s->flaws);
		*s = (struct survey){ .fs = fs, .mend = mend };
		survey_supers(s);
		survey_hosts(s);
		survey_log(s);
		/* Once writers have begun another generation, ours may have been overwritten. */
		if (s->err || !s->flaws.count || present_generation(fs) == s->generation)
			return s->err;
	}
	return fail(EAGAIN, "the pool changes faster than it can be checked");
}

static int mend_pool(struct famfs *fs, const struct famfs_options *options,
		     const struct reporter *to)
{
	struct lock_wait wait = { 0 };
	struct survey s = { 0 };
	struct txn txn = { 0 };
	int err;

	/* First, as a damaged slot may stand in the way of joining, or of the lock. */
	for (uint32_t i = 0; i < fs->volume.super.slot_count; i++)
		if (hosts_slot_is_damaged(&fs->hosts, i))
			hosts_rebuild_slot(&fs->hosts, i);
	err = fs_join(fs, options) ?: txn_lock(fs, &txn, &wait);
	if (err)
		return err;
	err = run_survey(fs, true, &s);
	if (!err && s.needs_salvage)
		err = salvage(&txn, to);
	array_free(&s.flaws);
	/* Its fence completes the rewriting. */
	txn_end(&txn);
	if (!famfs_sync(fs))
		fs_reap(fs, true);
	return err;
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
		err = repair(path, &options, &to) ?: run_survey(fs, false, &after);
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
