/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A file that grew from nothing begins in packed space. When its last writer has
 * closed, such chunks are copied to aligned space, so that huge pages can map them.
 */
#include "file/file.h"

#define ALIGN_MAX 64 /* chunks at one close */

/* The first whole chunk from `*offset` on that is not one aligned span. */
static bool find_unaligned(struct open_node *n, uint64_t *offset)
{
	bool found = false;

	pthread_rwlock_rdlock(&n->io);
	while (!found && *offset + CHUNK <= LOAD(n->size)) {
		const struct span span = spans_find(&n->spans, *offset, UINT64_MAX);

		found = span.offset % CHUNK || span.length < CHUNK;
		if (!found)
			*offset += round_down(span.length, CHUNK);
	}
	pthread_rwlock_unlock(&n->io);
	return found;
}

/* Whoever else has the file, or its very pages, would be left with the old copy. */
static bool is_ours_alone(const struct open_node *n, const struct node *node)
{
	return node && node_is_named(node) && !n->pins &&
	       !node_other_claim(node, n->fs->hosts.owner, CLAIM_ALL);
}

static int copy_chunk(struct open_node *n, struct open_node *to, uint64_t offset)
{
	uint8_t *buffer = malloc(DATA_SUM_STEP);
	int err = buffer ? 0 : refuse(ENOMEM);

	for (uint64_t done = 0; done < CHUNK && !err; done += DATA_SUM_STEP) {
		pthread_rwlock_rdlock(&n->io);
		err = offset + CHUNK <= LOAD(n->size)
			      ? data_read(n, buffer, DATA_SUM_STEP, offset + done)
			      : -EAGAIN;
		pthread_rwlock_unlock(&n->io);
		err = err ?: data_stream(to, buffer, DATA_SUM_STEP, done);
	}
	free(buffer);
	return err;
}

/* Taking the turn fences this thread's copy, before the record that makes it the file's. */
static int swap(struct open_node *n, famfs_id draft, uint64_t offset, uint32_t version)
{
	struct txn txn = { .patience = SECOND };
	const struct node *node;
	int err = txn_begin(n->fs, &txn);

	if (err)
		return err;
	node = catalog_find(txn.catalog, n->id);
	if (is_ours_alone(n, node) && node->version == version)
		err = txn_put(&txn, &(struct record){ .type = RECORD_SWAP,
						      .id = n->id,
						      .other = draft,
						      .offset = offset });
	else
		err = -EAGAIN;
	err = txn_commit(&txn, err);
	txn_end(&txn);
	return err;
}

static int move_chunk(struct open_node *n, uint64_t offset)
{
	struct famfs *fs = n->fs;
	struct famfs_file *draft;
	const struct node *node;
	uint32_t version = 0;
	int err = fs_enter(fs);

	if (err)
		return err;
	node = catalog_find(fs->catalog, n->id);
	if (is_ours_alone(n, node) && space_largest(&fs->catalog->space, FIT_ALIGNED))
		version = node->version;
	else
		err = -EAGAIN;
	fs_leave(fs);
	err = err ?: famfs_draft(fs, CHUNK, NULL, &draft);
	if (err)
		return err;
	err = copy_chunk(n, draft->node, offset)
		      ?: txn_retry(swap(n, draft->node->id, offset, version));
	famfs_file_close(draft);
	return err;
}

void align_chunks(struct open_node *n)
{
	uint64_t offset = 0;

	for (uint32_t moved = 0; moved < ALIGN_MAX && find_unaligned(n, &offset); moved++) {
		if (move_chunk(n, offset))
			return;
		offset += CHUNK;
	}
}
