/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* fcntl's locks across hosts. The log alone has them, so they pass to a handle that adopts them. */
#include "file/file.h"

struct wish {
	struct range_lock lock;
	bool announces; /* atomics in a mapping: see famfs_lock_range() */
	bool only_asks; /* and may draw conclusions from exactly which bytes are locked */
};

static int parse(struct famfs_file *file, const struct famfs_range *range, struct range_lock *lock)
{
	static const uint32_t bits[] = { 0, CLAIM_SHARED, CLAIM_EXCLUSIVE };
	uint64_t none = 0;

	if (range->type > FAMFS_LOCK_EXCLUSIVE || range->reserved ||
	    (range->holder == FAMFS_ANY_HOLDER && range->type))
		return refuse(EINVAL);
	if (range->start > INT64_MAX ||
	    (range->length && range->length - 1 > INT64_MAX - range->start))
		return refuse(EOVERFLOW);
	if (!range->holder && !LOAD(file->holder))
		__atomic_compare_exchange_n(&file->holder, &none, machine_random() >> 1 | 1, false,
					    __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
	*lock = (struct range_lock){ .first = range->start,
				     .last = range->length ? range->start + (range->length - 1)
							   : INT64_MAX,
				     .holder = range->holder ?: LOAD(file->holder),
				     .bits = bits[range->type],
				     .pid = range->pid,
				     .through = range->through };
	return 0;
}

static bool overlap(const struct range_lock *a, const struct range_lock *b)
{
	return a->first <= b->last && b->first <= a->last;
}

static bool has_atomics(const struct node *node)
{
	return node_rare(node, traits) & TRAIT_ATOMICS;
}

/* Two hosts can't store to one line at once, nor to one page that FUSE maps. */
static bool share_a_page(const struct node *node, const struct range_lock *a,
			 const struct range_lock *b)
{
	return a->bits & b->bits & CLAIM_EXCLUSIVE && a->first < node->size &&
	       b->first < node->size && a->first / PAGE <= b->last / PAGE &&
	       b->first / PAGE <= a->last / PAGE;
}

/* A lock of the claim that excludes the wish, or NULL. */
static const struct range_lock *obstacle_in(const struct famfs *fs, const struct claim *claim,
					    const struct wish *wish)
{
	const bool is_ours = claim->owner == fs->hosts.owner;

	for (size_t i = 0; i < claim->locks.count; i++) {
		const struct range_lock *lock = &claim->locks.at[i];

		if (!is_ours && (wish->announces || has_atomics(claim->node)))
			return lock;
		if (!is_ours && !wish->only_asks && share_a_page(claim->node, lock, &wish->lock))
			return lock;
		if (!(is_ours && lock->holder == wish->lock.holder) && overlap(lock, &wish->lock) &&
		    (lock->bits | wish->lock.bits) & CLAIM_EXCLUSIVE)
			return lock;
	}
	return NULL;
}

/* With the mutex: the first living owner's claim that is in the way. Says if a dead one's is. */
static const struct claim *find_obstacle(struct famfs *fs, const struct node *node,
					 const struct wish *wish, bool *has_dead)
{
	*has_dead = false;
	for (const struct claim *claim = node->claims; claim; claim = claim->next) {
		if (!obstacle_in(fs, claim, wish))
			continue;
		if (claim->owner == fs->hosts.owner || hosts_read_seats(&fs->hosts, &fs->seats) ||
		    claim_is_live(&fs->seats, claim))
			return claim;
		*has_dead = true;
	}
	return NULL;
}

static int refuse_for(struct famfs *fs, const struct claim *claim, const struct wish *wish)
{
	struct slot host;
	const bool atomics = wish->announces || has_atomics(claim->node);

	if (claim->owner == fs->hosts.owner ||
	    (!atomics && overlap(obstacle_in(fs, claim, wish), &wish->lock)))
		return refuse(EAGAIN);
	hosts_read_slot(&fs->hosts, owner_slot(claim->owner), &host);
	if (!atomics)
		return fail(EAGAIN,
			    "host %s has other bytes of a page of \"%s\" locked for writing",
			    host.name, node_name(claim->node));
	return fail(
		EAGAIN,
		"\"%s\" is in use on host %s, and has atomics in a shared mapping, as SQLite's WAL "
		"and LMDB do; such a file is one host's at a time",
		node_name(claim->node), host.name);
}

static bool splits_a_lock(const struct claim *own, const struct range_lock *lock)
{
	for (size_t i = 0; own && i < own->locks.count; i++)
		if (own->locks.at[i].holder == lock->holder &&
		    own->locks.at[i].first < lock->first && own->locks.at[i].last > lock->last)
			return true;
	return false;
}

int ranges_note_sizing(struct txn *txn, const struct node *node)
{
	const struct claim *own = node_find_claim(node, txn->fs->hosts.owner);
	const struct range_lock *lock = own && own->locks.count == 1 ? own->locks.at : NULL;

	return lock && lock->bits == CLAIM_EXCLUSIVE && lock->first == lock->last
		       ? txn_put_traits(txn, node->id, node_rare(node, reserve),
					node_rare(node, traits) | TRAIT_ATOMICS)
		       : 0;
}

static int put_lock(struct txn *txn, struct open_node *n, const struct node *node,
		    const struct range_lock *lock)
{
	const uint64_t owner = n->fs->hosts.owner;
	const struct claim *own = node_find_claim(node, owner);
	int err = 0;

	if ((lock->bits || splits_a_lock(own, lock)) &&
	    ((own && own->locks.count + 2 > FAMFS_RANGES_MAX) ||
	     metadata_admit(txn, 3 * LINE, true)))
		return fail(ENOLCK, "the file has too many locks, or the pool is full");
	if (!own)
		err = txn_put_claim(txn, n->id, owner, opened_claim(n, node) | CLAIM_HOLD);
	err = err
		      ?: txn_put(txn, &(struct record){ .type = RECORD_LOCK,
							.id = n->id,
							.owner = owner,
							.holder = lock->holder,
							.first = lock->first,
							.last = lock->last,
							.bits = lock->bits,
							.pid = lock->pid,
							.through = lock->through });
	if (!err && !opened_claim(n, node))
		err = txn_put_claim(txn, n->id, owner, 0);
	return err;
}

/* Looks first without a turn, which waiters would otherwise keep taking. */
static int try_range(struct famfs_file *file, const void *what)
{
	const struct wish *wish = what;
	struct open_node *n = file->node;
	struct famfs *fs = n->fs;
	struct txn txn = { .records = wish->lock.bits ? 3 * LINE : 0 };
	const struct claim *obstacle;
	struct node *node;
	int err = fs_enter_current(fs), refusal = 0;
	bool has_dead;

	if (err)
		return err;
	err = fs_find(fs, n->id, &node);
	obstacle = err || !wish->lock.bits ? NULL : find_obstacle(fs, node, wish, &txn.sweep);
	if (obstacle && (!wish->announces || has_atomics(node)))
		err = refuse_for(fs, obstacle, wish);
	fs_leave(fs);
	err = err ?: txn_begin(fs, &txn);
	if (err)
		return err;
	err = fs_find(fs, n->id, &node);
	/* Even if it is refused, as the other host may be about to do the same. */
	if (!err && wish->announces && !has_atomics(node))
		err = txn_put_traits(&txn, n->id, node_rare(node, reserve),
				     node_rare(node, traits) | TRAIT_ATOMICS);
	if (!err && wish->lock.bits) {
		obstacle = find_obstacle(fs, node, wish, &has_dead);
		refusal = obstacle ? refuse_for(fs, obstacle, wish) : has_dead ? TURN_LOST : 0;
	}
	err = txn_commit(&txn, err || refusal ? err : put_lock(&txn, n, node, &wish->lock));
	txn_end(&txn);
	return err ?: refusal;
}

/* With a `holder` of 0, of any. */
static int held_bits(struct famfs_file *file, const struct range_lock *range)
{
	struct famfs *fs = file->node->fs;
	const struct claim *own;
	struct node *node;
	int bits = fs_enter_node(fs, file->node->id, &node);

	if (bits)
		return bits;
	own = node_find_claim(node, fs->hosts.owner);
	for (size_t i = 0; own && i < own->locks.count; i++) {
		const struct range_lock *lock = &own->locks.at[i];

		if (range->holder == FAMFS_ANY_HOLDER
			    ? lock->through == range->through
			    : (!range->holder || lock->holder == range->holder) &&
				      overlap(lock, range))
			bits |= (int)lock->bits;
	}
	/* Its readers store too. */
	if (bits && has_atomics(node))
		bits = CLAIM_EXCLUSIVE;
	fs_leave(fs);
	return bits;
}

int famfs_held_range(struct famfs_file *file, const struct famfs_range *range)
{
	struct famfs_range any = *range;
	struct range_lock lock;
	int bits;

	any.type = FAMFS_UNLOCK;
	any.holder = range->holder ?: 1;
	bits = parse(file, &any, &lock);
	lock.holder = range->holder;
	bits = bits ?: held_bits(file, &lock);
	return bits <= 0 ? bits
			 : (int)(bits & CLAIM_EXCLUSIVE ? FAMFS_LOCK_EXCLUSIVE : FAMFS_LOCK_SHARED);
}

int famfs_lock_range(struct famfs_file *file, const struct famfs_range *range, uint32_t flags)
{
	struct open_node *n = file->node;
	struct wish wish = { .announces = false };
	bool has_user;
	const int err = flags & ~(FAMFS_LOCK_TRY | FAMFS_LOCK_MAPPED)
			  ? refuse(EINVAL)
			  : fs_check_joined(n->fs) ?: parse(file, range, &wish.lock);
	const int held = err ?: held_bits(file, &wish.lock);

	if (held < 0 || (!held && !wish.lock.bits))
		return held;
	wish.announces = wish.lock.bits == CLAIM_SHARED && range->length == 1 &&
			 range->start < LOAD(n->size) &&
			 (flags & FAMFS_LOCK_MAPPED || LOAD(n->writable_maps));
	/* What it wrote goes first, so that the next holder finds it all. */
	if (held && wish.lock.bits != CLAIM_EXCLUSIVE &&
	    (held & CLAIM_EXCLUSIVE || !wish.lock.bits)) {
		pthread_mutex_lock(&n->change);
		pthread_mutex_lock(&n->fs->mutex);
		/* A server's user may be using the room for another range. */
		has_user = watches_pin(n->fs);
		fs_leave(n->fs);
		STEP(data_flush(n, !has_user));
		pthread_mutex_unlock(&n->change);
	}
	if (!wish.lock.bits)
		return txn_retry(try_range(file, &wish));
	return lock_when_free(file, flags, try_range, &wish);
}

static int test_range(struct famfs_file *file, struct famfs_range *range)
{
	struct famfs *fs = file->node->fs;
	struct wish wish = { .only_asks = true };
	const struct claim *claim = NULL;
	struct node *node;
	bool has_dead;
	int err = range->type ? parse(file, range, &wish.lock) : refuse(EINVAL);

	err = err ?: fs_enter_current(fs);
	if (err)
		return err;
	err = fs_find(fs, file->node->id, &node);
	claim = err ? NULL : find_obstacle(fs, node, &wish, &has_dead);
	if (claim) {
		const struct range_lock *lock = obstacle_in(fs, claim, &wish);
		const bool is_ours = claim->owner == fs->hosts.owner;

		if (!is_ours && has_atomics(node)) {
			refuse_for(fs, claim, &wish);
			*range = (struct famfs_range){ .type = FAMFS_LOCK_EXCLUSIVE };
		} else {
			refuse(EAGAIN);
			*range = (struct famfs_range){
				.start = lock->first,
				.length =
					lock->last == INT64_MAX ? 0 : lock->last - lock->first + 1,
				.type = lock->bits == CLAIM_SHARED ? FAMFS_LOCK_SHARED
								   : FAMFS_LOCK_EXCLUSIVE,
				.pid = is_ours ? lock->pid : 0,
				.holder = is_ours ? lock->holder : 0,
			};
		}
	} else if (!err) {
		range->type = FAMFS_UNLOCK;
	}
	fs_leave(fs);
	return err;
}

int famfs_test_range(struct famfs_file *file, struct famfs_range *range)
{
	const struct famfs_range asked = *range;
	const int err = test_range(file, range);

	if (err || !range->type || range->holder || !fs_has_joined(file->node->fs))
		return err;
	/* The holder may be a process of this host that has just died. */
	fs_reap(file->node->fs, true);
	*range = asked;
	return test_range(file, range);
}
