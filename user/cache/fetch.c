/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Fetching a range of a cached file: say so in the log, read the origin, stream
 * the bytes in, and commit that they are present. What is said first is only a
 * hint. Two hosts that fetch one range anyway write the same bytes.
 */
#include "file/file.h"
#include "pool/origin.h"

#define HINT_LIFE (10 * SECOND)
#define HINT_POLL (500 * MICROSECOND)
/* Space comes in at most this many segments, which keeps a file's extents few. */
#define SEGMENTS 1024

/* A run of absent pages within one chunk. */
struct run {
	uint64_t offset, length;
	uint32_t version;
	bool is_taken; /* someone else is at it */
};

/* One try at taking a run. */
struct attempt {
	struct txn txn;
	const struct fetch *fetch;
	bool heed_hints;
};

static bool someone_is_filling(struct open_node *n, const struct node *node)
{
	return n->fillers || other_claimant_lives(n->fs, node, CLAIM_FILL, NULL);
}

/* The first absent run that begins in [f->offset, f->end). Its length is 0 if there is none. */
static struct run find_run(const struct fetch *f, const struct node *node, bool heed_hints)
{
	const struct catalog *catalog = f->node->fs->catalog;
	const uint64_t end = min_u64(f->end, node_length(node));
	struct run run = { .offset = f->offset, .version = node->version };
	uint64_t stop = run.offset;
	bool present = true, hinted = false;

	if (run.offset < end)
		stop = node_presence_run(node, run.offset, end, &present);
	if (present)
		run.offset = stop;
	if (run.offset >= end)
		return run;
	stop = min_u64(min_u64(end + f->ahead, node_length(node)),
		       round_down(run.offset, CHUNK) + CHUNK);
	stop = node_presence_run(node, run.offset, stop, &present);
	for (uint32_t i = 0; heed_hints && i < min_u64(catalog->hint_count, FETCH_HINTS); i++) {
		const struct fetch_hint *hint = &catalog->hints[i];

		if (hint->id != node->id || hint->offset >= stop ||
		    hint->offset + hint->length <= run.offset ||
		    hint->time < machine_time() - HINT_LIFE)
			continue;
		hinted |= hint->offset <= run.offset;
		stop = hint->offset > run.offset ? hint->offset
						 : min_u64(stop, hint->offset + hint->length);
	}
	run.length = stop - run.offset;
	run.is_taken = hinted && someone_is_filling(f->node, node);
	return run;
}

/* The part of the hole at `offset` that should get space now, if there is a hole. */
static struct request_for_space space_for(const struct node *node, uint64_t offset, bool whole,
					  uint64_t room)
{
	const uint64_t segment = round_up(node_length(node) / SEGMENTS + 1, CHUNK);
	const struct famfs_extent *extent = node_extents(node);
	uint64_t start = 0, end;

	for (; start + extent->length <= offset; extent++)
		start += extent->length;
	end = extent->offset ? start : start + extent->length;
	if (!whole && !extent->offset) {
		start = max_u64(start, offset - offset % segment);
		end = min_u64(end, offset - offset % segment + segment);
	}
	/* Never a part of a chunk: every host takes it that a run has all its space, or none. */
	if (!whole && end - start > room) {
		start = round_down(offset, CHUNK);
		end = min_u64(end, start + max_u64(round_down(room, CHUNK), CHUNK));
	}
	return (struct request_for_space){ .length = end - start, .file_offset = start };
}

static uint64_t records_for(uint64_t space)
{
	return space ? chunks_for(space) * 2 * LINE + 2 * LINE : 0;
}

static int put_range(struct txn *txn, enum record_type type, famfs_id id, uint64_t offset,
		     uint64_t length)
{
	return txn_put(
		txn, &(struct record){
			     .type = (uint8_t)type, .id = id, .offset = offset, .length = length });
}

/* While we wait for room, another thread or host may give the file the space that it lacked. */
static void reckon(struct txn *txn)
{
	const struct attempt *attempt = container_of(txn, struct attempt, txn);
	const struct fetch *f = attempt->fetch;
	const struct node *node = catalog_find(txn->fs->catalog, f->node->id);
	const struct run run = node ? find_run(f, node, attempt->heed_hints) : (struct run){ 0 };

	txn->space = run.length && !run.is_taken
			     ? space_for(node, run.offset, f->whole, UINT64_MAX).length
			     : 0;
	txn->records = records_for(txn->space);
	txn->any_space_helps = run.offset < f->needed_to;
	txn->lazy_files = !txn->any_space_helps ? LAZY_NONE
			  : attempt->heed_hints ? LAZY_IDLE
						: LAZY_ALL;
	txn->spared = false;
	if (txn->space)
		quota_expect(txn, (struct charge){ node, NULL, txn->space }, CHUNK);
}

/* On success the run is ours, unless it is empty or taken by now. */
static int announce_fetch(const struct fetch *f, bool heed_hints, struct run *run,
			  struct famfs_origin *origin)
{
	struct attempt attempt = { .txn.reckon = reckon, .fetch = f, .heed_hints = heed_hints };
	struct txn *txn = &attempt.txn;
	struct open_node *n = f->node;
	struct request_for_space space = { 0 };
	struct node *node;
	int err = txn_begin(n->fs, txn);

	if (err)
		return err;
	err = fs_find(n->fs, n->id, &node);
	if (!err)
		*run = find_run(f, node, heed_hints);
	if (!err && run->length && !run->is_taken) {
		space = space_for(node, run->offset, f->whole, txn_room(txn, node));
		/* Readers that dropped each other's fetches under way would never get a byte. */
		run->is_taken = txn->spared && space.length > txn_room(txn, node);
	}
	if (!err && run->length && !run->is_taken) {
		origin_of(node, origin);
		n->fillers++;
		err = metadata_admit(txn, records_for(space.length) + LINE, true);
		if (!err && space.length)
			err = txn_put_space(txn, n->id, &space);
		/* The claim says whose dirty lines to clean up, should we be killed. */
		err = err ?: txn_put_claim(txn, n->id, n->fs->hosts.owner, opened_claim(n, node));
		err = txn_commit(
			txn,
			err ?: put_range(txn, RECORD_FETCHING, n->id, run->offset, run->length));
		n->fillers -= err != 0;
	}
	txn_end(txn);
	return err;
}

static int store(struct open_node *n, const struct run *run, const uint8_t *bytes)
{
	int err;

	/* While this is held, our window keeps the space, even if the file is dropped. */
	pthread_rwlock_rdlock(&n->io);
	err = data_use(n, 0, 0, false);
	if (!err && n->seen == run->version)
		err = data_stream(n, bytes, run->length, run->offset);
	pool_fence(n->fs->volume.pool);
	pthread_rwlock_unlock(&n->io);
	return err;
}

static int conclude(struct open_node *n, const struct run *run, bool stored)
{
	struct famfs *fs = n->fs;
	struct txn txn = { 0 };
	struct node *node;
	int err = txn_begin(fs, &txn);

	if (err) {
		pthread_mutex_lock(&fs->mutex);
		n->fillers--;
		opened_review(n);
		fs_leave(fs);
		return err;
	}
	n->fillers--;
	err = fs_find(fs, n->id, &node);
	if (!err && stored && node->version == run->version)
		err = put_range(&txn, RECORD_PRESENT, n->id, run->offset, run->length);
	else if (!err)
		err = put_range(&txn, RECORD_FETCHING, n->id, run->offset, 0);
	err = txn_commit(&txn,
			 err ?: txn_put_claim(&txn, n->id, fs->hosts.owner, opened_claim(n, node)));
	n->fillers += err == TURN_LOST;
	opened_review(n);
	txn_end(&txn);
	return err;
}

static int fetch_run(struct fetch *f, bool heed_hints, struct run *run)
{
	struct famfs_origin origin;
	uint8_t *bytes = NULL;
	int err = txn_retry(announce_fetch(f, heed_hints, run, &origin));

	if (err || !run->length || run->is_taken)
		return err;
	err = origin_read(&origin, run->offset, run->length, &bytes);
	err = err ?: store(f->node, run, bytes);
	free(bytes);
	if (err) {
		const struct last_error cause = error_save(err);

		txn_retry(conclude(f->node, run, false));
		return error_restore(&cause);
	}
	f->fetched += run->length;
	f->fetched_to = run->offset + run->length;
	return txn_retry(conclude(f->node, run, true));
}

int fetch_range(struct fetch *f)
{
	struct famfs *fs = f->node->fs;
	int64_t waiting_since = 0;
	int err = 0;

	while (!err) {
		/* Clocks differ, so a hint's age is not all that ends our wait. */
		const bool heed_hints =
			!waiting_since || machine_clock() - waiting_since < HINT_LIFE;
		struct run run;
		struct node *node;

		err = fs_enter_current(fs);
		if (err)
			break;
		err = fs_find(fs, f->node->id, &node);
		if (!err)
			run = find_run(f, node, heed_hints);
		fs_leave(fs);
		if (err || !run.length)
			break;
		if (run.offset != f->offset)
			waiting_since = 0;
		f->offset = run.offset;
		if (!run.is_taken)
			err = fs_check_joined(fs) ?: fetch_run(f, heed_hints, &run);
		if (err || !run.is_taken)
			continue;
		if (f->skip_taken) {
			f->offset = run.offset + run.length;
			continue;
		}
		waiting_since = waiting_since ?: machine_clock();
		machine_sleep(HINT_POLL);
	}
	return err;
}
