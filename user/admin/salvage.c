/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The repair of last resort, when both copies of something are gone. It replays
 * every frame that can be found, sets aside the files that it can't vouch for, and
 * commits the result as a new generation. Until then it writes nothing that counts,
 * so a crash leaves the pool as it was.
 */
#include <stdio.h>

#include "admin/check.h"

/* Further than any position that the lost records can have reached. */
#define LEAP (UINT64_C(1) << 32)

struct salvage {
	struct famfs *fs;
	struct reconciler reconciler;
	uint64_t end;	      /* of the log; 0 if the heads are lost */
	uint64_t doubt_until; /* files made before this position may have changed unseen */
};

/* A frame of either kind, from either copy. It checks out alone, without its neighbours. */
static int read_any(struct log *log, uint64_t position, struct media_frame *header)
{
	struct generation *g = &log->generation;
	const uint64_t log_start = g->log_start;
	int err = -EUCLEAN;

	for (uint32_t i = 0; i < 2 * COPIES && err == -EUCLEAN; i++) {
		g->log_start = i < COPIES ? g->start : g->end;
		err = log_read_frame(log, i % COPIES, position, g->end, header);
		/* Left by a checkpoint that was never committed. */
		if (!err && log_start &&
		    (header->flags == FRAME_CHECKPOINT) != (position < log_start))
			err = -EUCLEAN;
	}
	g->log_start = log_start;
	return err;
}

/* While the log has only its first space, a generation is one of that space's halves. */
static int guess_generation(const struct volume *volume, uint32_t half, struct generation *g)
{
	const struct super *super = &volume->super;
	const uint64_t quarter = round_down((super->data_start - log_space_at(super)) / 4, PAGE);
	struct log log = { .volume = volume };
	int err = 0;

	for (uint32_t copy = 0; copy < COPIES && !err; copy++)
		err = spans_set(&log.generation.copy[copy],
				&(struct famfs_extent){ log_space_at(super) +
								(half * COPIES + copy) * quarter,
							quarter },
				1, quarter);
	for (uint32_t copy = 0; copy < COPIES && !err; copy++) {
		const uint64_t at = log.generation.copy[copy].list.at[0].offset;
		struct media_frame header;

		pool_refresh(volume->pool, at, LINE);
		log.generation.number = half + 1;
		log.generation.start =
			pool_load(volume->pool, at + offsetof(struct media_frame, position));
		log.generation.end = log.generation.start + quarter / LINE;
		if (log.generation.start < FIRST_POSITION ||
		    log.generation.start > POSITION_MAX / 2)
			continue;
		err = read_any(&log, log.generation.start, &header);
		if (!err && header.flags == FRAME_CHECKPOINT) {
			*g = log.generation;
			array_free(&log.frame);
			return 0;
		}
		err = err == -ENOMEM ? err : 0;
	}
	log_free(&log);
	return err ?: refuse(EUCLEAN);
}

/* The latest generation that we can find, short of the heads. A root beats a guess. */
static int choose_generation(struct salvage *s)
{
	const struct volume *volume = &s->fs->volume;
	struct generation *best = &s->fs->log.generation;

	for (uint32_t i = 0; i < 3 * COPIES; i++) {
		struct generation g;
		const int err = i < 2 * COPIES ? log_read_root(volume, i / 2, i, &g)
					       : guess_generation(volume, i % 2, &g);

		if (err == -ENOMEM)
			return err;
		if (err)
			continue;
		if (g.start > best->start && (!s->end || g.start < s->end)) {
			/* The new root must not take the place of the one that we have. */
			g.number = g.log_start || !best->number ? g.number : best->number + 1;
			generation_free(best);
			*best = g;
		} else {
			generation_free(&g);
		}
	}
	return best->number ? 0 : fail(EUCLEAN, "no trace of the log is left");
}

static void report_gap(struct salvage *s, uint64_t from, uint64_t to, bool in_checkpoint)
{
	char what[160];

	snprintf(what, sizeof(what),
		 in_checkpoint ? "%" PRIu64
				 " bytes of the checkpoint are gone, with the files in them"
		 : to > from ? "%" PRIu64 " bytes of the log are gone, with the changes in them"
			     : "the end of the log is not known; its last changes may be gone",
		 (to - from) * LINE);
	report(s->reconciler.to, (struct famfs_finding){ .kind = FAMFS_LOST, .what = what });
	if (!in_checkpoint)
		s->doubt_until = to;
}

static int reconcile_frame(struct salvage *s, const struct media_frame *header)
{
	const uint8_t *bytes = s->fs->log.frame.at;
	int err = 0;

	s->reconciler.stamp = (struct stamp){ .position = header->position,
					      .time = header->time,
					      .in_checkpoint = header->flags & FRAME_CHECKPOINT };
	for (size_t at = sizeof(*header); at < header->length && !err;) {
		struct record record;
		const int used = record_decode(bytes + at, header->length - at, &record);

		if (used < 0) {
			report_gap(s, header->position,
				   header->position + frame_lines(header->length),
				   s->reconciler.stamp.in_checkpoint);
			break;
		}
		err = reconcile_apply(&s->reconciler, &record);
		at += (size_t)used;
	}
	return err;
}

static int replay_all(struct salvage *s)
{
	struct log *log = &s->fs->log;
	const struct generation *g = &log->generation;
	const uint64_t limit = s->end ? min_u64(s->end, g->end) : g->end;
	uint64_t reached = g->start;
	int err = 0;

	for (uint64_t position = g->start; position < limit && !err;) {
		struct media_frame header;

		hosts_beat(&s->fs->hosts);
		err = read_any(log, position, &header);
		if (err) {
			err = err == -EUCLEAN ? 0 : err;
			position++;
			continue;
		}
		if (position > reached)
			report_gap(s, reached, position,
				   header.flags == FRAME_CHECKPOINT || position == g->log_start);
		err = reconcile_frame(s, &header);
		reached = position += frame_lines(header.length);
	}
	if (reached != s->end)
		report_gap(s, reached, s->end ?: reached, s->end && s->end == g->log_start);
	log->position = max_u64(s->end, g->end);
	s->reconciler.stamp = (struct stamp){ .position = log->position, .time = machine_time() };
	return err ?: reconcile_root(&s->reconciler);
}

static int judge(struct salvage *s, const struct node *node)
{
	const bool doubted = node->id < s->doubt_until;
	int err = 0;

	if (S_ISLNK(node->mode) ? !node->size : node->size > node_length(node))
		return reconcile_discard(&s->reconciler, node, "the record of its data was lost");
	if (!S_ISREG(node->mode) || !node_is_named(node) || !doubted)
		return 0;
	if (node->flags & IS_SUMMED)
		err = scrub_node(s->fs, node);
	if (err == -ENOMEM || (!err && (node->flags & IS_SUMMED)))
		return err;
	if (node->flags & IS_CACHED)
		return !node_space(node)
			       ? 0
			       : reconcile_apply(
					 &s->reconciler,
					 &(struct record){ .type = RECORD_CUT,
							   .id = node->id,
							   .other = s->reconciler.next_id++ });
	if (err)
		return reconcile_set_aside(
			&s->reconciler, node, "damaged",
			"its data fails its checksum; now in /lost+found/damaged");
	/* An empty one too: what it was given may be what is lost. */
	return reconcile_set_aside(
		&s->reconciler, node, "unverified",
		"it has no checksum to vouch for it; now in /lost+found/unverified");
}

static int judge_all(struct salvage *s)
{
	const struct table *nodes = &s->reconciler.catalog->by_id;
	u64_array ids = { 0 };
	int err = 0;

	for (struct link *at = NULL; !err && (at = table_next(nodes, at));)
		err = array_push(&ids, container_of(at, struct node, by_id)->id);
	for (size_t i = 0; i < ids.count && !err; i++) {
		hosts_beat(&s->fs->hosts);
		err = judge(s, catalog_find(s->reconciler.catalog, ids.at[i]));
	}
	array_free(&ids);
	return err;
}

static int reconcile_sink(void *context, const struct record *record)
{
	return reconcile_apply(context, record);
}

static int list_free(const struct space *space, uint64_t from, uint64_t to, extent_array *list)
{
	for (struct famfs_extent gap;
	     from < to && (gap = space_after(space, from)).length && gap.offset < to;) {
		const uint64_t start = max_u64(gap.offset, from);

		from = min_u64(gap.offset + gap.length, to);
		if (extents_add(list, start, from - start))
			return -ENOMEM;
	}
	return 0;
}

/* The record that gave the log some of its space may be among the lost. */
static int keep_log_space(struct salvage *s)
{
	const struct catalog *catalog = s->reconciler.catalog;
	extent_array list = { 0 };
	int err = 0;

	for (uint32_t copy = 0; copy < COPIES; copy++)
		for_each_span(span, &s->fs->log.generation.copy[copy], 0, UINT64_MAX)
			err = err
				      ?: list_free(&catalog->space, span.offset,
						   span.offset + span.length, &list);
	err = err
		      ?: records_of_extents(METADATA_ID, node_length(catalog->metadata), list.at,
					    list.count, reconcile_sink, &s->reconciler);
	array_free(&list);
	return err;
}

/* Any of the space that looks free may hold a lost file, which a host may still have mapped. */
static int quarantine(struct salvage *s)
{
	const struct space *space = &s->reconciler.catalog->space;
	struct record file = { .type = RECORD_NODE,
			       .size = space->free,
			       .mode = S_IFREG | 0400,
			       .mtime = s->reconciler.stamp.time,
			       .ctime = s->reconciler.stamp.time };
	extent_array list = { 0 };
	char path[64];
	struct node *dir;
	int err = space->free ? reconcile_lost_and_found(&s->reconciler, NULL, &dir) : 0;

	if (err || !space->free)
		return err;
	file.id = s->reconciler.next_id++;
	file.dir = dir->id;
	snprintf(path, sizeof(path), "/lost+found/unclaimed.%" PRIu64, file.id);
	file.tail = strrchr(path, '/') + 1;
	file.tail_length = strlen(file.tail);
	err = list_free(space, 0, space->end, &list) ?: reconcile_apply(&s->reconciler, &file);
	err = err
		      ?: records_of_extents(file.id, 0, list.at, list.count, reconcile_sink,
					    &s->reconciler);
	array_free(&list);
	if (!err)
		report(s->reconciler.to,
		       (struct famfs_finding){
			       .kind = FAMFS_NOTE,
			       .what = "holds all space whose owner is not known; remove it once "
				       "every "
				       "host has unmounted and nothing more is wanted from it",
			       .path = path,
			       .length = file.size });
	return err;
}

int salvage(struct txn *txn, const struct reporter *to)
{
	struct famfs *fs = txn->fs;
	struct salvage s = { .fs = fs, .reconciler.to = to };
	int err = log_end(&fs->log, true, &s.end);

	if (err && err != -EUCLEAN)
		return err;
	catalog_free(fs->catalog);
	fs->catalog = NULL;
	fs->broken = -ENOMEM;
	generation_free(&fs->log.generation);
	fs->log.generation = (struct generation){ 0 };
	err = choose_generation(&s) ?: catalog_new(&fs->volume.super, &fs->catalog);
	s.reconciler.catalog = txn->catalog = fs->catalog;
	s.reconciler.next_id = max_u64(s.end, fs->log.generation.end) + LEAP / 2;
	err = err ?: replay_all(&s) ?: keep_log_space(&s) ?: judge_all(&s) ?: quarantine(&s);
	err = err ?: catalog_check_whole(fs->catalog);
	if (!err) {
		txn->stamp.time = machine_time();
		txn->metadata_size = metadata_size(fs);
		err = metadata_checkpoint(txn, txn->metadata_size, LEAP);
	}
	/* The handle loads what was committed, like any other. */
	catalog_free(fs->catalog);
	fs->catalog = NULL;
	return err;
}
