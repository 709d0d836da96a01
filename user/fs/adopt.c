/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Taking a dead process's seat over, with what it held and what it was in the middle of.
 *
 * A handle commits one transaction at a time, so only its last can be in doubt. Each commit that
 * has a receipt therefore flips one bit of the owner's claim on the root, and the receipt says
 * which way. That stays true however far other hosts have gone on, and through their checkpoints.
 */
#include "file/file.h"

int famfs_anchor(struct famfs *fs)
{
	const int err = fs_check_joined(fs);

	STORE(fs->anchor_lent, true);
	return err ?: pool_anchor(fs->volume.pool);
}

int famfs_device_anchor(struct famfs *fs, uint32_t number)
{
	return fs_check(fs) ?: pool_copy_anchor(fs->volume.pool, number);
}

uint64_t famfs_devices_stamp(struct famfs *fs)
{
	return (LOAD(fs->device_changes) * DEVICES + pool_hub(fs->volume.pool)) << DEVICES |
	       LOAD(fs->volume.members->missing);
}

uint64_t famfs_owner(const struct famfs *fs)
{
	return fs->hosts.owner;
}

/* Gives an inherited claim an open node, whose state then decides what becomes of it. */
static int take_over(struct famfs *fs, const struct claim *claim)
{
	const struct node *node = claim->node;
	const bool is_piece = node->flags & IS_PIECE;
	const struct node *file =
		is_piece ? catalog_find(fs->catalog, node->extra->cut_from) : node;
	struct open_node *n;
	int err = opened_get(fs, file ?: node, &n);

	if (err)
		return err;
	if (is_piece && file)
		err = array_push(&n->pieces, node->id);
	/* The predecessor may have died between the last write-back and its commit. */
	if (!is_piece && (claim->bits & CLAIM_WRITE) && !n->unpublished) {
		n->unpublished = true;
		n->flushed_chunks = ALL_CHUNKS;
		n->flushed_mtime = node->mtime;
	}
	opened_put(n);
	return err;
}

int famfs_adopted(struct famfs *fs)
{
	int err = fs_enter_current(fs);

	if (err)
		return err;
	STORE(fs->adopting, false);
	for (const struct claim *claim = fs->catalog->claims; claim && !err; claim = claim->older)
		if (claim->owner == fs->hosts.owner)
			err = take_over(fs, claim);
	if (!err && fs_has_joined(fs) && !fs->pins_all_for_good)
		pins_remove_all(&fs->hosts);
	fs_settle(fs);
	fs_leave(fs);
	if (!err)
		opened_publish(fs, NULL, BRIEF);
	return err;
}

static uint32_t claim_on_root(const struct famfs *fs)
{
	return node_claim(fs->catalog->root, fs->hosts.owner);
}

int txn_commit_once(struct txn *txn, int err, const struct signing *signings, size_t count)
{
	const struct signing *end = signings + count;
	uint32_t bits;

	while (signings < end && !signings->receipt)
		signings++;
	if (signings == end || err)
		return txn_commit(txn, err);
	bits = claim_on_root(txn->fs) ^ CLAIM_MARK;
	for (const struct signing *s = signings; s < end; s++)
		receipt_set(s->receipt, bits & CLAIM_MARK ? RECEIPT_MARKING : RECEIPT_UNMARKING,
			    s->id);
	err = txn_commit(txn, txn_put_claim(txn, FAMFS_ROOT, txn->fs->hosts.owner, bits));
	for (const struct signing *s = signings; s < end; s++)
		receipt_set(s->receipt, err ? RECEIPT_BLANK : RECEIPT_COMMITTED, s->id);
	return err;
}

int famfs_adopt_receipt(struct famfs *fs, struct famfs_receipt *receipt, struct famfs_file **file)
{
	const uint64_t state = receipt_state(receipt), id = receipt_value(receipt);
	const int err = fs_enter_current(fs);
	const struct node *node;
	bool is_open;

	*file = NULL;
	if (err)
		return err;
	if (state == RECEIPT_MARKING || state == RECEIPT_UNMARKING)
		receipt_set(receipt,
			    !(claim_on_root(fs) & CLAIM_MARK) == (state == RECEIPT_UNMARKING)
				    ? RECEIPT_COMMITTED
				    : RECEIPT_BLANK,
			    id);
	node = receipt_state(receipt) == RECEIPT_COMMITTED ? catalog_find(fs->catalog, id) : NULL;
	is_open = node && node_claim(node, fs->hosts.owner) & CLAIM_WRITE;
	fs_leave(fs);
	return is_open ? famfs_file_open(fs, id, FAMFS_WRITE | FAMFS_REMOVED, file) : 0;
}

int famfs_adopt_growth(struct famfs_file *file, uint64_t room)
{
	struct open_node *n = file->node;
	struct node *node;
	int err = file_become_writer(file) ?: fs_enter(n->fs);

	if (err)
		return err;
	err = fs_find(n->fs, n->id, &node);
	if (!err && !(node_claim(node, n->fs->hosts.owner) & CLAIM_GROW))
		err = fail(EBUSY, "the file was not growing under this handle's predecessor");
	if (!err) {
		n->growing = n->has_grown = true;
		STORE(n->room, min_u64(round_down(room, PAGE), node_length(node)));
	}
	fs_leave(n->fs);
	return err;
}

int famfs_file_keep(struct famfs_file *file, struct famfs_unpublished *kept)
{
	struct famfs *fs = file->node->fs;
	struct famfs_stat st;
	int err;

	file->kept = kept;
	if (!LOAD(fs->adopting))
		return 0;
	/* Past the size, a write may have been cut short. Growing on zeroes that again. */
	err = famfs_adopt_growth(file, round_up(kept->size, PAGE));
	if (err && err != -EBUSY)
		return err;
	return famfs_stat(fs, file->node->id, &st)
		       ?: famfs_file_wrote(file, kept->size,
					   kept->mtime && kept->mtime >= st.mtime ? kept->mtime
										  : SAME_MTIME);
}
