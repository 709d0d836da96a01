/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The right to set a file's size is one owner's at a time. Another says in its claim that it wants
 * it, and the holder publishes and lets go as soon as it sees that.
 */
#include "file/file.h"

/* For one holder, who is stopped if it takes this long. */
#define PATIENCE (15 * SECOND)
/* For those that were waiting before us, to take it once it is free. */
#define COURTESY (20 * MILLISECOND)
#define SHORTEST_PAUSE (100 * MICROSECOND)
#define LONGEST_PAUSE (COURTESY / 4)

struct queuing {
	int64_t since;	 /* the holder last changed, or made way */
	uint64_t holder; /* the last that was seen */
	struct slot host;
};

/* They ask again if they are alive. */
static int pass_waiters(struct txn *txn, const struct node *node)
{
	const struct claim *claim;
	int err = 0;

	while (!err && (claim = node_other_claim(node, txn->fs->hosts.owner, CLAIM_WANT)))
		err = txn_put_claim(txn, node->id, claim->owner, claim->bits & ~CLAIM_WANT);
	return txn_commit(txn, err);
}

/* In a transaction. Returns 0 if the right is ours to take, and -EAGAIN to go on waiting. */
static int queue(struct open_node *n, struct txn *txn, const struct node *node, struct queuing *q)
{
	struct famfs *fs = n->fs;
	const struct claim *holder = node_other_claim(node, fs->hosts.owner, CLAIM_GROW);
	const uint32_t ours = node_claim(node, fs->hosts.owner);

	if (!holder && (q->holder || ours & CLAIM_GROW ||
			!node_other_claim(node, fs->hosts.owner, CLAIM_WANT)))
		return 0;
	/* A holder that has passed us over did make way, and we were too slow. */
	if (!q->since || (holder && (holder->owner != q->holder || !(ours & CLAIM_WANT))))
		q->since = machine_clock();
	if (!holder && machine_clock() - q->since > COURTESY)
		return pass_waiters(txn, node) ?: -EAGAIN;
	q->holder = holder ? holder->owner : 0;
	txn->sweep = holder && !other_claimant_lives(fs, node, CLAIM_GROW, &q->host);
	if (holder && !txn->sweep && machine_clock() - q->since > PATIENCE)
		return fail(EBUSY,
			    "host %s is changing the file's size, and does not make way; is it "
			    "stopped?",
			    q->host.name);
	n->wanting = true;
	if (ours & CLAIM_WANT)
		return -EAGAIN;
	return txn_commit(txn, txn_put_claim(txn, n->id, fs->hosts.owner, opened_claim(n, node)))
		       ?: -EAGAIN;
}

static void stop_wanting(struct open_node *n)
{
	if (n->wanting) {
		n->wanting = false;
		opened_review(n);
	}
}

int grower_begin(struct open_node *n, struct txn *txn, struct node **node)
{
	struct famfs *fs = n->fs;
	struct queuing q = { 0 };
	int err;

	while (!(err = txn_begin(fs, txn))) {
		txn->sweep = false;
		err = fs_find(fs, n->id, node) ?: queue(n, txn, *node, &q);
		if (!err) {
			stop_wanting(n);
			return 0;
		}
		txn_end(txn);
		if (err != -EAGAIN && err != TURN_LOST)
			break;
		if (txn->sweep || !q.since)
			continue;
		fs_reap(fs, false);
		machine_sleep((int64_t)min_u64(SHORTEST_PAUSE + (machine_clock() - q.since) / 8,
					       LONGEST_PAUSE));
	}
	pthread_mutex_lock(&fs->mutex);
	stop_wanting(n);
	fs_leave(fs);
	return err;
}

int grower_claim(struct txn *txn, const struct famfs_file *file, const struct node *node)
{
	const struct open_node *n = file->node;
	const uint64_t owner = n->fs->hosts.owner;

	if (node_claim(node, owner) & CLAIM_GROW)
		return 0;
	/* The log has all that was flushed. */
	if (file->kept)
		STORE(file->kept->size, 0);
	return txn_put_claim(txn, n->id, owner, opened_claim(n, node) | CLAIM_GROW);
}

void grower_start(struct open_node *n, const struct txn *txn)
{
	if (!n->growing) {
		n->growing_since = txn->stamp.position;
		n->grown_from = LOAD(n->size);
	}
	n->growing = true;
}

int famfs_make_way(struct famfs_file *file)
{
	struct open_node *n = file->node;
	int err = fs_check(n->fs);

	if (err)
		return err;
	pthread_mutex_lock(&n->change);
	err = file_publish(n, true);
	pthread_mutex_unlock(&n->change);
	return err;
}

/* With the mutex. Each gets a user. */
static void list_wanted(struct famfs *fs, struct open_node **list, size_t room, size_t *count)
{
	for (const struct claim *claim = fs->catalog->claims; claim && *count < room;
	     claim = claim->older) {
		struct open_node *n = claim->bits & CLAIM_WANT && claim->owner != fs->hosts.owner
					      ? opened_find(fs, claim->node->id)
					      : NULL;

		if (n && n->growing) {
			n->users++;
			list[(*count)++] = n;
		}
	}
}

void growers_make_way(struct famfs *fs)
{
	/* The next poll finds the rest. */
	struct open_node *wanted[64];
	size_t count = 0;

	if (fs_enter(fs))
		return;
	if (!fs->adopting && !watches_pin(fs))
		list_wanted(fs, wanted, sizeof(wanted) / sizeof(wanted[0]), &count);
	fs_leave(fs);
	while (count--) {
		struct open_node *n = wanted[count];

		/* A busy writer looks for itself, after each write. */
		STORE(n->is_wanted, true);
		if (!pthread_mutex_trylock(&n->change)) {
			grower_yield(n);
			pthread_mutex_unlock(&n->change);
		}
		pthread_mutex_lock(&fs->mutex);
		opened_put(n);
		fs_leave(fs);
	}
}

void grower_yield(struct open_node *n)
{
	if (!LOAD(n->is_wanted))
		return;
	STORE(n->is_wanted, false);
	data_flush(n, true);
	opened_publish(n->fs, n, BRIEF);
}
