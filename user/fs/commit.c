/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* famfs_commit(): many changes as one transaction, and its one-change forms. */
#include "fs/change.h"

#define RESULT_BIT FAMFS_RESULT_OF(0)
#define KNOWN_FLAGS                                                                                \
	(FAMFS_NOREPLACE | FAMFS_EXCHANGE | FAMFS_REPLACE | FAMFS_AND_OPEN | FAMFS_NO_ZERO |       \
	 FAMFS_EXPECT | FAMFS_INHERIT | FAMFS_EXISTING | FAMFS_DROP_SETGID)

static bool opens_file(const struct famfs_change *c)
{
	return c->kind == FAMFS_DRAFT || (c->kind == FAMFS_CREATE && (c->flags & FAMFS_AND_OPEN));
}

/* Before the turn: a draft is whole in memory before it has a name (guarantee 2). */
static int write_draft_back(struct open_node *n)
{
	int err;

	pthread_mutex_lock(&n->change);
	err = data_zero_draft(n);
	if (!err && !n->sums)
		data_flush(n, false);
	pthread_mutex_unlock(&n->change);
	return err;
}

static int write_back_if_draft(struct famfs *fs, famfs_id id)
{
	const struct node *node;
	struct open_node *n = NULL;
	int err = fs_enter(fs);

	if (err)
		return err;
	node = catalog_find(fs->catalog, id);
	if (node && node_is_draft(node) && opened_find(fs, id))
		opened_get(fs, node, &n);
	fs_leave(fs);
	if (!n)
		return 0;
	err = write_draft_back(n);
	pthread_mutex_lock(&fs->mutex);
	opened_put(n);
	fs_leave(fs);
	return err;
}

static int prepare(struct famfs *fs, struct famfs_change *c, struct txn *txn)
{
	if (opens_file(c))
		c->file = NULL;
	if (c->flags & ~KNOWN_FLAGS)
		return fail(EINVAL, "unknown flags in a change");
	if (check_reserved(c) || (c->kind == FAMFS_CACHE && check_reserved(c->origin)))
		return -EINVAL;
	if (c->kind == FAMFS_DRAFT && c->size > fs_size(fs) &&
	    (famfs_sync(fs) || c->size > fs_size(fs)))
		return fail(ENOSPC, "No space left on device (the file is larger than the pool)");
	txn->records += change_size(c);
	txn->wants_uses |= c->kind == FAMFS_CACHE;
	if (c->kind == FAMFS_DRAFT)
		txn->space = min_u64(txn->space + round_up(c->size, PAGE), fs_size(fs));
	if (c->kind != FAMFS_PUBLISH)
		return c->kind == FAMFS_LINK ? write_back_if_draft(fs, c->id) : 0;
	return c->file && c->file->node->fs == fs
		       ? write_draft_back(c->file->node)
		       : fail(EINVAL, "the file is not a draft of this pool");
}

static int make_real(const struct famfs_change *changes, size_t index, famfs_id *id)
{
	const famfs_id earlier = *id & ~RESULT_BIT;

	if (!(*id & RESULT_BIT))
		return 0;
	if (earlier >= index)
		return fail(EINVAL, "a change can use only the result of one before it");
	*id = changes[earlier].id;
	return changes[earlier].result ? refuse(ENOENT) : 0;
}

static int put_one(struct txn *txn, struct famfs_change *changes, size_t index)
{
	struct famfs_change real = changes[index];
	int err = make_real(changes, index, &real.dir) ?: make_real(changes, index, &real.to_dir);

	if (!err && (real.kind == FAMFS_SETATTR || real.kind == FAMFS_LINK ||
		     real.kind == FAMFS_SET_XATTR || real.kind == FAMFS_REMOVE_XATTR ||
		     (real.flags & FAMFS_EXPECT)))
		err = make_real(changes, index, &real.id);
	err = err ?: change_put(txn, &real);
	changes[index].file = real.file;
	if (!err)
		changes[index].id = real.id;
	return err;
}

struct batch {
	struct txn txn;
	const struct famfs_change *changes;
	size_t count;
	bool is_shared;	  /* by threads, so that no change builds on another */
	uint64_t records; /* without inherited ACLs */
	uint64_t space;	  /* with that of drafts that are too large for their quotas */
	/* Of the first change that has failed, as each failure replaces the thread's message. */
	size_t failed_at;
	struct last_error cause;
};

static void note_result(struct batch *batch, size_t index, int err)
{
	if (!err || (batch->cause.err && index > batch->failed_at))
		return;
	batch->failed_at = index;
	batch->cause = error_save(err);
}

static int put_all(struct txn *txn, struct famfs_change *changes, size_t count, bool each)
{
	for (size_t i = 0; i < count; i++) {
		const size_t before = txn->fs->frame.count;

		if (changes[i].result)
			continue;
		changes[i].result = put_one(txn, changes, i);
		note_result(container_of(txn, struct batch, txn), i, changes[i].result);
		if (changes[i].result && (!each || txn->fs->frame.count != before))
			return changes[i].result;
	}
	return 0;
}

/* A directory that the commit makes has the quotas and default ACL of the one that it is in. */
static famfs_id nearest_real(const struct famfs_change *changes, size_t index, famfs_id dir)
{
	while (dir & RESULT_BIT && (dir & ~RESULT_BIT) < index) {
		index = dir & ~RESULT_BIT;
		dir = changes[index].dir;
	}
	return dir;
}

static bool inherits_acl(const struct famfs_change *c)
{
	return c->kind == FAMFS_CREATE || c->kind == FAMFS_MKDIR || c->kind == FAMFS_MKNOD ||
	       (c->kind == FAMFS_DRAFT && c->flags & FAMFS_INHERIT);
}

static bool makes_node(const struct famfs_change *c)
{
	return inherits_acl(c) || c->kind == FAMFS_DRAFT || c->kind == FAMFS_SYMLINK ||
	       c->kind == FAMFS_LINK;
}

static void reckon(struct txn *txn)
{
	const struct batch *batch = container_of(txn, struct batch, txn);
	const struct catalog *catalog = txn->fs->catalog;

	txn->records = batch->records;
	txn->space = catalog->quotas.count ? 0 : batch->space;
	for (size_t i = 0; i < batch->count; i++) {
		struct famfs_change real = batch->changes[i];
		struct charge charge;

		if (real.result)
			continue;
		real.dir = nearest_real(batch->changes, i, real.dir);
		/* The log's space grows for no more than is said here. */
		if (inherits_acl(&real))
			txn->records += acl_inherited_size(catalog_find(catalog, real.dir));
		if (!catalog->quotas.count)
			continue;
		real.to_dir = nearest_real(batch->changes, i, real.to_dir);
		charge = charge_of(catalog, &real);
		if (!charge.bytes && makes_node(&real) && !batch->space)
			quota_expect_name(txn, catalog_find(catalog, real.dir));
		if (charge.bytes && (!i || batch->is_shared) && change_is_misplaced(txn, &real))
			continue;
		victims_spare(txn, charge_spares(catalog, &real));
		if (charge.bytes && quota_expect(txn, charge, charge.bytes) &&
		    real.kind == FAMFS_DRAFT)
			txn->space = min_u64(txn->space + charge.bytes, batch->space);
	}
}

/* The fields that an attempt both reads and writes. */
struct given {
	famfs_id id;
	int32_t result;
};

static int attempt(struct famfs *fs, struct txn *txn, struct famfs_change *changes,
		   const struct given *given, size_t count, bool each,
		   struct famfs_receipt *const *receipts)
{
	struct signing signings[SHARERS_MAX];
	int err = txn_begin(fs, txn);

	if (err)
		return err;
	err = put_all(txn, changes, count, each);
	for (size_t i = 0; receipts && i < count; i++)
		signings[i] =
			(struct signing){ changes[i].result ? NULL : receipts[i], changes[i].id };
	err = txn_commit_once(txn, err, signings, receipts ? count : 0);
	for (size_t i = 0; i < count; i++) {
		if (!err && !changes[i].result) {
			change_done(fs, &changes[i]);
		} else if (opens_file(&changes[i]) && changes[i].file) {
			file_delete(changes[i].file);
			changes[i].file = NULL;
		}
		if (err == TURN_LOST) {
			changes[i].id = given[i].id;
			changes[i].result = given[i].result;
		}
	}
	txn_end(txn);
	return err;
}

int commit_changes(struct famfs *fs, struct famfs_change *changes, size_t count, uint32_t flags,
		   struct famfs_receipt *const *receipts)
{
	const bool each = flags & FAMFS_EACH;
	struct batch batch = {
		{ .any_space_helps = each && count > 1, .reckon = reckon }, changes, count, receipts
	};
	struct given one, *given = count > 1 ? calloc(count, sizeof(*given)) : &one;
	int err = flags & ~FAMFS_EACH ? refuse(EINVAL)
		  : given	      ? fs_check_joined(fs)
				      : refuse(ENOMEM);

	for (size_t i = 0; i < count; i++) {
		changes[i].result = err ?: prepare(fs, &changes[i], &batch.txn);
		note_result(&batch, i, changes[i].result);
		err = each ? err : changes[i].result;
		if (given)
			given[i] = (struct given){ changes[i].id, changes[i].result };
	}
	batch.records = batch.txn.records;
	batch.space = batch.txn.space;
	if (!err && count == 1)
		gather_for(fs, batch.txn.space);
	if (!err && count)
		err = txn_retry(attempt(fs, &batch.txn, changes, given, count, each, receipts));
	if (!err && batch.cause.err)
		error_restore(&batch.cause);
	if (given != &one)
		free(given);
	for (size_t i = 0; i < count && err; i++)
		changes[i].result = changes[i].result ?: err;
	return err;
}

int famfs_commit(struct famfs *fs, struct famfs_change *changes, size_t count, uint32_t flags)
{
	return count == 1 && !flags ? commit_shared(fs, changes, NULL)
				    : commit_changes(fs, changes, count, flags, NULL);
}

int famfs_commit_once(struct famfs *fs, struct famfs_change *change, struct famfs_receipt *receipt)
{
	if (receipt && change->kind == FAMFS_DRAFT)
		return refuse(EINVAL);
	if (receipt_state(receipt) != RECEIPT_COMMITTED)
		return commit_shared(fs, change, receipt);
	change->id = receipt_value(receipt);
	change->result = opens_file(change)
				 ? famfs_file_open(fs, change->id, FAMFS_WRITE | FAMFS_REMOVED,
						   &change->file)
				 : 0;
	return change->result;
}

static int commit_one(struct famfs *fs, struct famfs_change *change, const struct famfs_attr *attr,
		      famfs_id *id)
{
	int err;

	if (attr)
		change->attr = *attr;
	err = famfs_commit(fs, change, 1, 0);
	if (!err && id)
		*id = change->id;
	return err;
}

int famfs_create(struct famfs *fs, famfs_id dir, const char *name, const struct famfs_attr *attr,
		 famfs_id *id)
{
	struct famfs_change change = { .kind = FAMFS_CREATE, .dir = dir, .name = name };

	return commit_one(fs, &change, attr, id);
}

int famfs_mkdir(struct famfs *fs, famfs_id dir, const char *name, const struct famfs_attr *attr,
		famfs_id *id)
{
	struct famfs_change change = { .kind = FAMFS_MKDIR, .dir = dir, .name = name };

	return commit_one(fs, &change, attr, id);
}

int famfs_draft(struct famfs *fs, uint64_t size, const struct famfs_attr *attr,
		struct famfs_file **file)
{
	struct famfs_change change = { .kind = FAMFS_DRAFT, .size = size };
	const int err = commit_one(fs, &change, attr, NULL);

	*file = change.file;
	return err;
}

int famfs_publish(struct famfs_file *file, famfs_id dir, const char *name, uint32_t flags)
{
	struct famfs_change change = {
		.kind = FAMFS_PUBLISH, .flags = flags, .dir = dir, .name = name, .file = file
	};

	return commit_one(file->node->fs, &change, NULL, NULL);
}

int famfs_unlink(struct famfs *fs, famfs_id dir, const char *name)
{
	struct famfs_change change = { .kind = FAMFS_UNLINK, .dir = dir, .name = name };

	return commit_one(fs, &change, NULL, NULL);
}

int famfs_rmdir(struct famfs *fs, famfs_id dir, const char *name)
{
	struct famfs_change change = { .kind = FAMFS_RMDIR, .dir = dir, .name = name };

	return commit_one(fs, &change, NULL, NULL);
}

int famfs_rename(struct famfs *fs, famfs_id dir, const char *name, famfs_id to_dir,
		 const char *to_name, uint32_t flags)
{
	struct famfs_change change = { .kind = FAMFS_RENAME,
				       .flags = flags,
				       .dir = dir,
				       .name = name,
				       .to_dir = to_dir,
				       .to_name = to_name };

	return commit_one(fs, &change, NULL, NULL);
}

int famfs_setattr(struct famfs *fs, famfs_id id, const struct famfs_attr *attr)
{
	struct famfs_change change = { .kind = FAMFS_SETATTR, .id = id };

	return commit_one(fs, &change, attr, NULL);
}
