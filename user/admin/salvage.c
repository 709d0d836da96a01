/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The repair of last resort, when both copies of something are gone. It replays
 * every frame that can be found, sets aside the files that it can't vouch for, and
 * commits the result as a new generation. Until then it writes nothing that counts,
 * so a crash leaves the pool as it was.
 */
#include <stdio.h>

#include "admin/check.h"
#include "admin/remains.h"

/* Further than any position that the lost records can have reached. */
#define LEAP (UINT64_C(1) << 32)

struct salvage {
	struct famfs *fs;
	struct reconciler reconciler;
	struct remains remains;
	uint64_t doubt_until; /* files made before this position may have changed unseen */
};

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

static int reconcile_frame(void *context, const struct media_frame *header, const uint8_t *bytes,
			   size_t length)
{
	struct salvage *s = context;
	int err = 0;

	s->reconciler.stamp = (struct stamp){ .position = header->position,
					      .time = header->time,
					      .in_checkpoint = header->flags & FRAME_CHECKPOINT };
	for (size_t at = 0; at < length && !err;) {
		struct record record;
		const int used = record_decode(bytes + at, length - at, &record);

		if (used == -EUCLEAN)
			report_gap(s, header->position, header->position + frame_lines(length),
				   s->reconciler.stamp.in_checkpoint);
		if (used < 0)
			return used == -EUCLEAN ? 0 : used;
		/* Its space may have gone to a file in the lost records. */
		if (record.id != USES_ID && record.id != MIRROR_ID)
			err = reconcile_apply(&s->reconciler, &record);
		at += (size_t)used;
	}
	return err;
}

static int replay_checkpoint(struct salvage *s)
{
	const struct remains *r = &s->remains;
	uint32_t next = 0;
	bool has_more = true;
	int err = 0;

	for (size_t i = 0; i < r->checkpoint.count && !err; i++) {
		struct media_frame header;

		err = remains_read(r, &r->checkpoint.at[i], &s->fs->log, &header);
		if (err)
			break;
		if ((uint32_t)header.chain > next)
			report_gap(s, 0, ((uint32_t)header.chain - next) * PAGE / LINE, true);
		next = (uint32_t)header.chain + 1;
		has_more = header.flags & FRAME_MORE;
		err = reconcile_frame(s, &header, s->fs->log.frame.at + sizeof(header),
				      header.length - sizeof(header));
	}
	if (!err && has_more)
		report_gap(s, 0, PAGE / LINE, true);
	return err;
}

static int replay_all(struct salvage *s)
{
	const struct remains *r = &s->remains;
	struct log *log = &s->fs->log;
	uint64_t reached = r->log_start;
	int err = replay_checkpoint(s);

	log->begun.length = 0;
	for (size_t i = 0; i < r->log.count && !err; i++) {
		struct media_frame header;

		err = remains_read(r, &r->log.at[i], log, &header);
		if (err)
			break;
		if (header.position > reached) {
			report_gap(s, reached, header.position, false);
			log->begun.length = 0;
		}
		reached = header.position + frame_lines(header.length);
		if (log->begun.length || !(header.flags & FRAME_REST))
			err = log_take_frame(log, &header, reconcile_frame, s);
	}
	if (reached < r->end || !r->end)
		report_gap(s, reached, r->end ?: reached, false);
	log->position = max_u64(r->end, reached);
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
	if (err && node_devices(node) & LOAD(s->fs->volume.members->missing))
		return reconcile_set_aside(
			&s->reconciler, node, "unverified",
			"it lies on a missing device; now in /lost+found/unverified");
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
		const struct node *node = catalog_find(s->reconciler.catalog, ids.at[i]);

		fs_pulse(s->fs);
		err = node ? judge(s, node) : 0;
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
		for_each_span(span, &s->fs->log.generation.copy[copy], 0, UINT64_MAX) {
			list.count = 0;
			if (catalog->states[FAMFS_DEVICE_OF(span.offset)] != DEVICE_ACTIVE)
				continue;
			err = err
				      ?: list_free(&catalog->space, round_down(span.offset, PAGE),
						   round_up(span.offset + span.length, PAGE),
						   &list);
			err = err
				      ?: records_of_extents(METADATA_ID,
							    node_length(catalog->metadata), list.at,
							    list.count, reconcile_sink,
							    &s->reconciler);
		}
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
	err = list_free(space, 0, UINT64_MAX, &list) ?: reconcile_apply(&s->reconciler, &file);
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

/* The records of their coming may be among the lost. */
static int add_devices(struct salvage *s)
{
	struct media_roster roster;
	int err = 0;

	members_roster(s->fs->volume.members, &roster);
	for (uint32_t i = 0; i < DEVICES && !err; i++)
		if (roster.members[i].token) {
			const struct record record = catalog_device_record(
				s->fs->catalog, i, DEVICE_ACTIVE, roster.members[i].size);

			err = reconcile_apply(&s->reconciler, &record);
		}
	return err;
}

int salvage(struct txn *txn, const struct reporter *to)
{
	struct famfs *fs = txn->fs;
	struct salvage s = { .fs = fs, .reconciler.to = to };
	int err = remains_find(fs, &fs->turn.end, &s.remains);

	catalog_free(fs->catalog);
	fs->catalog = NULL;
	fs->broken = -ENOMEM;
	err = err ?: catalog_new(&fs->volume.super, &fs->catalog);
	s.reconciler.catalog = txn->catalog = fs->catalog;
	s.reconciler.next_id = s.remains.last + LEAP / 2;
	err = err ?: add_devices(&s) ?: replay_all(&s);
	/* What the new generation must leave alone. */
	generation_free(&fs->log.generation);
	err = err ?: remains_place(&s.remains, &fs->log.generation);
	err = err ?: keep_log_space(&s) ?: judge_all(&s) ?: quarantine(&s);
	err = err ?: catalog_check_whole(fs->catalog);
	if (!err) {
		txn->metadata_size = metadata_size(fs);
		err = checkpoint_write(txn, 0, LEAP);
	}
	remains_free(&s.remains);
	/* The handle loads what was committed, like any other. */
	catalog_free(fs->catalog);
	fs->catalog = NULL;
	return err;
}
