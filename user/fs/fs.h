/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The inside of a handle. Locks are taken in this order:
 *
 *   open_node.change, famfs.reaping, famfs.committing, the host's lock and a turn,
 *   famfs.mutex, open_node.io, open_node.use
 *
 * famfs.checkpointing is only ever tried, but by a change of the hub, before famfs.committing.
 * With famfs.mutex held, nothing waits for another
 * host but a duel, for some milliseconds.
 */
#ifndef FAMFS_FS_H
#define FAMFS_FS_H

#include <pthread.h>

#include "catalog/catalog.h"
#include "famfs.h"
#include "hosts/hosts.h"
#include "log/checkpoint.h"

/* For work that a later poll will finish if this try does not. */
#define BRIEF (10 * MILLISECOND)

#define LOAD(x) __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
#define STORE(x, value) __atomic_store_n(&(x), (value), __ATOMIC_RELEASE)

struct open_node;

/* A host whose acknowledgement we have waited for, and since when its heartbeat has stood. */
struct lagger {
	uint64_t beat;
	int64_t since;
	bool given_up;
};

/* Since when a slot's heartbeat has stood. */
struct silence {
	uint64_t boot, beat;
	int64_t since;
};

/* When a file was last opened: the log's position, and then the time. */
struct use {
	uint64_t position;
	uint32_t time;
};

struct victim {
	famfs_id id;
	struct use use;
};

/* What could be evicted under a directory when we last looked, the longest unused first. */
struct lineup {
	famfs_id top;
	bool plain_too; /* and not only cached files */
	ARRAY(struct victim) victims;
	size_t next;
};

/* What a transaction is about to add under a quota. */
struct need {
	const struct quota *quota;
	const struct quota *evicting; /* the outermost that evicts, of it and those within */
	uint64_t bytes, least;	      /* less than `least` is of no use */
	uint32_t depth;
	bool is_hopeless; /* no eviction can give it `least` */
};

struct famfs {
	struct volume volume;
	struct hosts hosts;
	pthread_mutex_t reaping, committing, checkpointing, mutex;
	struct turn turn;     /* under `committing` */
	struct ticket ticket; /* under `checkpointing` */
	bool may_lag;	      /* FAMFS_NOCTO */
	bool is_manual;

	/* Under `mutex`. */
	struct log log;
	struct catalog *catalog;
	uint64_t whole_at; /* the position at which the catalog was last whole */
	int broken;	   /* why it can't be used until it is loaded again */
	int64_t broken_at;
	int failed; /* final; also read without the lock */
	char trouble[256];
	bool appending;	       /* this thread also has `committing`, and has taken a turn */
	uint64_t log_wanted;   /* bytes, by a transaction that found no room and will come again */
	int64_t blocked_since; /* such a transaction, by another process of this host */
	int64_t holder_worked_at; /* when a ticket's holder was last seen at work */
	uint64_t pins_all_since;  /* the position */
	bool pins_all_for_good;	  /* and not only while it is adopting */
	bool adopting;
	bool devices_changed;	 /* in the catalog, since the roster was read */
	uint64_t device_changes; /* counts those; read with no lock */
	struct table opened;
	struct open_node *stale, *pending;
	struct famfs_watch *watches;
	struct famfs_file *files;
	struct table mappings; /* by address */
	struct views *views;   /* from the first famfs_view() on */
	struct remembered *remembered;
	byte_array frame;
	seat_array seats;
	u64_array filters;   /* of `seats` */
	uint64_t reclaim_at; /* this many nameless nodes are worth a look at the seats */
	bool has_committed;
	uint64_t polled_to, idle_polls;
	struct famfs_timing commits;
	pthread_mutex_t gathering; /* after open_node.change, and before the rest */
	int64_t gather_at;
	int64_t tidy_at, tidy_pause; /* when to try next to shrink the log's space */
	int64_t shrink_at;	     /* not before, as the last try was in vain */
	int64_t mirror_at; /* the same, for a checkpoint that brings the mirror into use */
	struct lagger lagging[SLOTS_MAX];
	ARRAY(struct lineup) lineups;
	ARRAY(struct need) needs; /* of the present transaction */
	u64_array spared;	  /* by it, from eviction */

	/* Under `reaping`. */
	int64_t reaped_at, listened_at;
	struct silence silences[DESKS_MAX];

	pthread_mutex_t sharing; /* taken alone, for these: */
	struct sharer *sharers, **last_sharer;
	bool has_leader, had_company;

	bool sweep_owed;
	bool anchor_lent;

	pthread_t follower;
	pthread_mutex_t follower_mutex;
	pthread_cond_t follower_wake;
	bool has_follower, stopping;
};

static inline bool fs_has_joined(const struct famfs *fs)
{
	return fs->hosts.owner;
}

/* ---- open.c ---- */

/* A handle on the pool that has neither joined nor read the log. */
int fs_new(const char *path, const struct famfs_options *options, struct famfs **fs);
/* The same, with no look for the other devices. */
int fs_new_without_hub(const char *path, const struct famfs_options *options, struct famfs **fs);
int fs_join(struct famfs *fs, const struct famfs_options *options);
/* Closes the handle, and returns `err` with its message intact. */
int fs_close_failing(struct famfs *fs, int err);

/* Takes a turn, drops the claims of dead owners, and frees what can be. */
int fs_sweep(struct famfs *fs, int64_t patience);

/* ---- evict.c ---- */

/* With `reaping`: evicts the hosts that are provably dead. Says if there were any. */
bool fs_evict_dead(struct famfs *fs);

/* ---- admin/mkfs.c ---- */

/* `super` has its sizes, label and UUID. */
int fs_write_empty(struct pool *pool, struct super *super);

/* ---- admin/convert.c ---- */

/* From format 1, for a handle that has not joined. */
int fs_convert(struct famfs *fs);
/* For famfs_evict(): the host that was converting, which has no slot. */
#define CONVERTER "#converter"
int fs_evict_converter(struct famfs *fs);
/* Before the first commit to a converted pool. */
void fs_finish_conversion(struct famfs *fs);

/* ---- follow.c ---- */

/* -ECHILD after a fork, or the error that ended the handle. Takes no lock. */
int fs_check(const struct famfs *fs);
int fs_check_joined(const struct famfs *fs);
/* Takes the mutex, with a catalog that can be used; on an error it is not held. */
int fs_enter(struct famfs *fs);
int fs_enter_current(struct famfs *fs);
/* One of those two: guarantee 9, unless the handle may lag. */
int fs_enter_to_open(struct famfs *fs);
void fs_leave(struct famfs *fs);
/* The rest need the mutex. Records -ENODEV as final, and returns `err`. */
int fs_note(struct famfs *fs, int err);
int fs_follow(struct famfs *fs);
/* Loads the catalog again, as it is at the log's position, and tells nobody. */
void fs_roll_back(struct famfs *fs);
/* Widens the window, if need be, for a commit of our own that ends there. */
void fs_cover(struct famfs *fs, uint64_t position);
/* From now on the window pins all that it covers. Catch up before relying on that. */
void fs_pin_all(struct famfs *fs);
/* Sets fs->seats, with their filters. */
int fs_read_seats(struct famfs *fs);
void fs_pulse(void *fs);
/* After the catalog has changed: brings open files up to date, and moves the window. */
void fs_settle(struct famfs *fs);
frame_fn fs_apply_frame; /* to a catalog */

/* ---- hub.c ---- */

/*
 * With the mutex and no turn: goes where the host table has moved, if it has. It lets go of the
 * mutex meanwhile. -EAGAIN for a thread that has `reaping`.
 */
int fs_change_hub(struct famfs *fs);
/* Without the mutex: log_find_end(), wherever the table is. */
int fs_find_end(struct famfs *fs, struct log_end *end);
/* For a seat that is new: HUB_MOVED if it is in a table that counts no more. */
int fs_hold_hub(struct famfs *fs);
/* For one that has left: takes it out of the table's copy too, if that may have it. */
void fs_leave_hub(struct famfs *fs);
/* With the mutex: has the catalog look for room only where this handle may. */
void fs_choose_devices(struct famfs *fs);
/* Of the devices that are attached. */
uint64_t fs_size(const struct famfs *fs);
/* -EIO, with the cause, if it has space on a device that is missing. */
int fs_check_reach(struct famfs *fs, const struct node *node);

/* ---- txn.c ---- */

/* Which open cached files with gaps in their space may be dropped, when nothing else helps. */
enum lazy_files {
	LAZY_NONE,
	LAZY_IDLE, /* those that nobody is fetching into */
	LAZY_ALL,
};

struct txn {
	/* What the caller expects to need; txn_begin() tries to make room for it. */
	uint64_t space, records;
	/*
	 * Unless NULL, sets those two each time the catalog is current, before room is made, and
	 * says where the space goes with quota_expect().
	 */
	void (*reckon)(struct txn *txn);
	enum lazy_files lazy_files;
	bool any_space_helps; /* some of the changes can do with less */
	bool wants_uses;      /* it makes something that can be evicted */
	bool sweep;	      /* first drop the claims of dead owners, and free what can be */
	int64_t patience;     /* 0: as long as there is hope */

	struct famfs *fs;
	struct catalog *catalog;
	struct stamp stamp;
	uint64_t ids, puts;	/* made by this frame */
	uint64_t metadata_size; /* as committed */
	bool spared;		/* LAZY_ALL would have made more room */
	bool is_crowded;	/* so would files that are in use */
	bool has_turn;		/* and `committing` */
	int64_t began;		/* when it first asked for a turn */
	bool has_written;
	uint32_t checkpoints; /* that txn_begin() has written */
	sigset_t signals;
};

/*
 * Takes a turn and the mutex, catches up, and starts a frame. The turn can be lost at any time.
 * txn_commit() then undoes the changes, and the caller must begin again: see txn_retry().
 */
int txn_begin(struct famfs *fs, struct txn *txn);
/* Makes the call, which has a transaction from begin to end, until it keeps its turn. */
#define txn_retry(call)                                                                            \
	({                                                                                         \
		int result_;                                                                       \
		while ((result_ = (call)) == TURN_LOST)                                            \
			;                                                                          \
		result_;                                                                           \
	})
/* Adds a record to the frame, and applies it. `context` is the txn. */
int txn_put(void *context, const struct record *record);
int txn_put_claim(struct txn *txn, famfs_id id, uint64_t owner, uint32_t bits);
/* Moves the node's space from `offset` on to a new piece. */
int txn_put_cut(struct txn *txn, famfs_id id, uint64_t offset, uint64_t born);
/* Takes one name away. */
int txn_put_unlink(struct txn *txn, const struct node *entry);
int txn_put_traits(struct txn *txn, famfs_id id, uint64_t reserve, uint32_t traits);
famfs_id txn_new_id(struct txn *txn);
/* Starts a frame. TURN_LOST also if the log lacks room for about `bytes`. */
int txn_start(struct txn *txn, uint64_t bytes);
/* Commits the frame, or undoes it if `err`. Returns `err`, or its own error. */
int txn_commit(struct txn *txn, int err);
void txn_end(struct txn *txn);
/* The turn and the mutex alone, with no catalog. After an error, HUB_MOVED too, neither is held. */
int txn_lock(struct famfs *fs, struct txn *txn);
/* Gives up the turn, and keeps the mutex. */
void txn_step_out(struct txn *txn);
/* Takes a turn again, and has the mutex even if that fails. The catalog may have changed. */
int txn_step_in(struct txn *txn);
/* Finishes the commit or the checkpoint that a killed process of this host has left. */
void fs_mend_desk(struct famfs *fs);

/* ---- adopt.c ---- */

enum receipt_state {
	RECEIPT_BLANK,
	RECEIPT_MARKING, /* the commit was offered, and it sets our mark */
	RECEIPT_UNMARKING,
	RECEIPT_COMMITTED, /* `value` is the id that it made or changed */
	RECEIPT_EXTENDING, /* to the size `value`, which is no commit of its own */
};

#define receipt_state(receipt) ((receipt) ? (receipt)->opaque[0] : RECEIPT_BLANK)
#define receipt_value(receipt) ((receipt)->opaque[1])

static inline void receipt_set(struct famfs_receipt *receipt, uint64_t state, uint64_t value)
{
	if (receipt) {
		receipt_value(receipt) = value;
		STORE(receipt->opaque[0], state);
	}
}

/* Of one change that the transaction makes. */
struct signing {
	struct famfs_receipt *receipt; /* or NULL */
	famfs_id id;
};

/* txn_commit(), with receipts. */
int txn_commit_once(struct txn *txn, int err, const struct signing *signings, size_t count);

/* ---- feature.c ---- */

/* -EBUSY unless every joined process understands it. */
int fs_enable_feature(struct famfs *fs, uint32_t bit, const char *name);

/* ---- checkpoint.c: in a transaction ---- */

/* Is a checkpoint needed before a frame of about `bytes`? */
bool log_is_short(const struct famfs *fs, uint64_t bytes);
/* -EAGAIN if the log is short, and another process is at work on that. */
int checkpoint_if_due(struct txn *txn);
/*
 * The generation gets a quarter of `size` (0: all) for each copy, within the first `size` bytes if
 * it can. See checkpoint_begin() for `skipped`; without, this steps out meanwhile, and then catches
 * up. -EAGAIN if another process of this host is writing one.
 */
int checkpoint_write(struct txn *txn, uint64_t size, uint64_t skipped);
/* A step towards metadata of that size. TURN_LOST if there is another to take. */
int checkpoint_shrink(struct txn *txn, uint64_t size);
/* After this, a checkpoint that was begun before writes no further than its desk says now. */
int checkpoint_overtake(struct txn *txn);

/* ---- metadata.c: the space of checkpoints and logs ---- */

uint64_t metadata_size(const struct famfs *fs);
/* All of that space, the first part included. */
int metadata_extents(const struct famfs *fs, extent_array *list);
/* How much must be free, if anything, before the catalog may grow by `records` bytes. */
uint64_t metadata_shortfall(const struct famfs *fs, uint64_t records);
/* Might it shrink, if all nameless nodes were freed? */
bool metadata_could_shrink(const struct famfs *fs);
/* Grows or shrinks it to suit the catalog. */
int metadata_fit(struct txn *txn);
/* -ENOSPC unless the catalog may grow. What frees space, or keeps it safe, may use the reserve. */
int metadata_admit(const struct txn *txn, uint64_t bytes, bool use_reserve);
/* How much of the mirror goes with metadata of that size; 0 if it is in the wrong place. */
uint64_t mirror_size(const struct famfs *fs, uint64_t size);
/* Gives the metadata more space, on that device if it has room. */
int metadata_put_space(struct txn *txn, uint64_t length, uint32_t device);
/* The least that a copy of a generation of this catalog should have. */
uint64_t metadata_needed(const struct famfs *fs);

/* ---- layout.c: where in that space the next generation goes ---- */

/* Within the first `limit` bytes, and outside the present generation and `avoid`. */
int layout_generation(const struct famfs *fs, uint64_t size, uint64_t limit, extent_array *avoid,
		      pair_array *pairs);
/* Does any of the present generation, or of `avoid`, lie past the first `limit` bytes? */
int layout_reaches_past(const struct famfs *fs, uint64_t limit, extent_array *avoid, bool *does);

/* ---- reclaim.c ---- */

#define RECLAIM_BATCH 64 /* removals that may gather before a commit looks at the seats */
#define NEVER UINT64_MAX /* as `born`: no other process has seen this space */

bool seat_reaches(const struct seat *seat, const struct node *nameless);
bool claim_is_live(const seat_array *seats, const struct claim *claim);
/* Drops dead owners' claims and frees all that nobody reaches. Leaves fs->seats current. */
int reclaim(struct txn *txn);
/* Free space, with what only live hosts' acknowledgements keep from being so. */
uint64_t reclaim_in_sight(const struct famfs *fs);
/* Is more space about to be free? `waited` is for how long we have been asking. */
bool reclaim_is_worth_waiting(struct famfs *fs, int64_t waited);
/* Without the mutex: writes back all that a dead process in that seat may have left dirty. */
int fs_write_back_for(void *context, uint64_t seat_id);
/* Without the mutex: cleans up after this host's dead processes, and after dead hosts. */
void fs_reap(struct famfs *fs, bool now);

/* ---- uses.c: with the mutex ---- */

/* Has no effect on a file that nothing would evict. */
void uses_note(struct famfs *fs, const struct node *node);
/* It counts after a fence. */
void uses_invalidate(struct famfs *fs, famfs_id id);
struct use uses_get(struct famfs *fs, const struct node *node);
int use_compare(struct use a, struct use b);
/* Before the frame of a transaction: gives the table its space, if the pool can spare that. */
int uses_make_table(struct txn *txn);

/* ---- victims.c: before the frame of a transaction ---- */

struct eviction {
	const struct node *top;
	bool plain_too; /* removes plain files, beside dropping the data of cached ones */
	uint64_t bytes;
	uint64_t least; /* nothing goes unless so much can */
};

int victims_evict(struct txn *txn, const struct eviction *eviction);
/* Adds what victims_evict() would free to `*bytes`, and evicts nothing. */
int victims_weigh(struct txn *txn, const struct eviction *eviction, uint64_t *bytes);
/* From txn->reckon: nothing at or under `entry`, which may be NULL, goes for this transaction. */
void victims_spare(struct txn *txn, const struct node *entry);
void victims_forget(struct famfs *fs);

/* ---- quota.c: in a transaction ---- */

/* Space that comes to count where `place` does, or in it. It counted against `from` before. */
struct charge {
	const struct node *place;
	const struct quota *from;
	uint64_t bytes;
};

/*
 * From txn->reckon. With txn->any_space_helps, `least` of the bytes are worth having. False if that
 * is more than a quota could ever hold.
 */
bool quota_expect(struct txn *txn, struct charge charge, uint64_t least);
/* A name in `dir`, which may be NULL, counts against no quota, but may need the log to grow. */
void quota_expect_name(struct txn *txn, const struct node *dir);
/* Evicts what is in the way of those; and then, for `wanted` free bytes, in the whole pool. */
int quota_make_room(struct txn *txn);
int pool_make_room(struct txn *txn, uint64_t wanted);
int quota_admit(const struct txn *txn, struct charge charge);
/* How much a node could get without an eviction. */
uint64_t txn_room(const struct txn *txn, const struct node *node);

/* ---- lookup.c: with the mutex ---- */

void fs_stat(struct famfs *fs, const struct node *node, struct famfs_stat *st);
int fs_extents(struct famfs *fs, const struct node *node, extent_array *list);
/* Catches up before it gives -ESTALE. */
int fs_find(struct famfs *fs, famfs_id id, struct node **node);
/* Without the mutex, which it takes unless it fails. */
int fs_enter_node(struct famfs *fs, famfs_id id, struct node **node);
int fs_check_name(const char *name, size_t length);

/* ---- watch.c: with the mutex ---- */

/* What only FAMFS_WATCH_WRITERS asks for. */
#define OF_WRITERS (FAMFS_OF_CLOSE | FAMFS_OF_WANT)

void watches_add(struct famfs *fs, const struct catalog_event *event);
/* Marks where the queues stand, and goes back there. */
void watches_mark(struct famfs *fs);
void watches_undo(struct famfs *fs);
/* Where the catalog can't go back: what was queued since counts as another's doing. */
void watches_disown(struct famfs *fs, famfs_id first_new);
/* Wakes those with others' events queued, or with any. */
void watches_wake(struct famfs *fs, bool for_own);
bool watches_pin(const struct famfs *fs);
/* The position that pinning watches keep the window's low end at or below. */
uint64_t watches_gate(const struct famfs *fs);

#endif
