/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Claims that exclude each other: flock across hosts, and who stands in the way. */
#include "file/file.h"

#define FIRST_PAUSE (50 * MICROSECOND)
#define LONGEST_PAUSE (2 * MILLISECOND)

bool other_claimant_lives(struct famfs *fs, const struct node *node, uint32_t bits,
			  struct slot *host)
{
	const struct claim *claim = node_other_claim(node, fs->hosts.owner, bits);
	const int err = claim ? hosts_read_seats(&fs->hosts, &fs->seats) : 0;

	for (; claim; claim = claim->next)
		if (claim->owner != fs->hosts.owner && (claim->bits & bits) &&
		    (err || claim_is_live(&fs->seats, claim))) {
			if (host && owner_slot(claim->owner) < fs->volume.super.slot_count)
				hosts_read_slot(&fs->hosts, owner_slot(claim->owner), host);
			return true;
		}
	return false;
}

static uint32_t *counter(struct open_node *n, uint32_t lock)
{
	return lock == FAMFS_LOCK_SHARED ? &n->shared_locks : &n->exclusive_locks;
}

static int unlock(struct famfs_file *file)
{
	struct open_node *n = file->node;
	int err;

	/* One commit publishes and unlocks, so the next holder finds all that we wrote. */
	pthread_mutex_lock(&n->change);
	data_flush(n, true);
	pthread_mutex_lock(&n->fs->mutex);
	/* Another thread may have come first. */
	if (file->lock)
		--*counter(n, file->lock);
	STORE(file->lock, FAMFS_UNLOCK);
	opened_review(n);
	fs_leave(n->fs);
	err = opened_publish(n->fs, n, 0);
	pthread_mutex_unlock(&n->change);
	return err;
}

static uint32_t excluded_by(uint32_t lock)
{
	return lock == FAMFS_LOCK_SHARED ? CLAIM_EXCLUSIVE : CLAIM_EXCLUSIVE | CLAIM_SHARED;
}

static bool is_taken_here(const struct open_node *n, uint32_t lock)
{
	return n->exclusive_locks || (lock == FAMFS_LOCK_EXCLUSIVE && n->shared_locks);
}

/* With the mutex. If another thread has just locked this open file, the try begins again. */
static int find_unlocked(const struct famfs_file *file, struct node **node)
{
	return file->lock ? TURN_LOST : fs_find(file->node->fs, file->node->id, node);
}

/* Looks first without a turn, which waiters would otherwise keep taking. */
static int try_lock(struct famfs_file *file, const void *what)
{
	const uint32_t lock = *(const uint32_t *)what, held = LOAD(file->lock);
	struct open_node *n = file->node;
	struct famfs *fs = n->fs;
	struct txn txn = { 0 };
	struct node *node;
	int err;

	if (held == lock)
		return 0;
	err = (held ? unlock(file) : 0) ?: fs_enter_current(fs);
	if (err)
		return err;
	err = find_unlocked(file, &node);
	if (!err &&
	    (is_taken_here(n, lock) || other_claimant_lives(fs, node, excluded_by(lock), NULL)))
		err = refuse(EAGAIN);
	txn.sweep = !err && node_other_claim(node, fs->hosts.owner, excluded_by(lock));
	fs_leave(fs);
	err = err ?: txn_begin(fs, &txn);
	if (err)
		return err;
	err = find_unlocked(file, &node);
	if (!err &&
	    (is_taken_here(n, lock) || node_other_claim(node, fs->hosts.owner, excluded_by(lock))))
		err = refuse(EAGAIN);
	if (!err && !node_claim(node, fs->hosts.owner))
		err = metadata_admit(&txn, sizeof(struct media_claim), true);
	if (!err) {
		++*counter(n, lock);
		err = txn_commit(
			&txn, txn_put_claim(&txn, n->id, fs->hosts.owner, opened_claim(n, node)));
		if (err)
			--*counter(n, lock);
		else
			STORE(file->lock, lock);
	}
	txn_end(&txn);
	return err;
}

int lock_when_free(struct famfs_file *file, uint32_t flags,
		   int (*try)(struct famfs_file *, const void *), const void *what)
{
	struct famfs *fs = file->node->fs;
	int64_t pause = FIRST_PAUSE;
	int err = txn_retry(try(file, what));

	/* The holder may be a process of this host that has just died. */
	if (err == -EAGAIN) {
		fs_reap(fs, true);
		err = txn_retry(try(file, what));
	}
	while (err == -EAGAIN && !(flags & FAMFS_LOCK_TRY)) {
		machine_sleep(pause);
		pause = (int64_t)min_u64(2 * (uint64_t)pause, LONGEST_PAUSE);
		fs_reap(fs, false);
		err = txn_retry(try(file, what));
	}
	return err ?: mappings_refresh(file->node);
}

int famfs_lock(struct famfs_file *file, uint32_t operation)
{
	const uint32_t lock = operation & ~FAMFS_LOCK_TRY;
	struct famfs *fs = file->node->fs;

	if (lock > FAMFS_LOCK_EXCLUSIVE)
		return refuse(EINVAL);
	if (pool_is_inherited(fs->volume.pool) || lock == LOAD(file->lock))
		return fs_check(fs);
	if (lock == FAMFS_UNLOCK)
		return unlock(file);
	return fs_check_joined(fs) ?: lock_when_free(file, operation, try_lock, &lock);
}
