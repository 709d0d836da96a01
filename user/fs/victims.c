/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Evicting files, the longest unused first. A handle sorts a tree's files once, and works through
 * that lineup. Whatever has been used or made since is newer than all the rest of it, and waits for
 * the next one.
 */
#include "file/file.h"

#define LINEUPS_MAX 16
#define FRAME_VICTIMS 16

/* In the order in which they go. */
enum rank {
	UNUSED,
	PERHAPS_OPEN, /* it is in a filter that has too many files to mean much */
	LAZY,	      /* open, and cached with gaps: its readers fetch again what they need */
	IN_USE,
};

static bool is_kept(const struct node *node)
{
	return node_rare(node, traits) & TRAIT_KEPT;
}

static bool is_or_lies_in_kept(const struct node *node)
{
	while (node && !is_kept(node))
		node = node->parent;
	return node;
}

static bool is_candidate(const struct node *node, bool plain_too)
{
	return node && node->extent_count && node_space(node) &&
	       (plain_too || node->flags & IS_CACHED);
}

static bool may_go(const struct node *node, const struct eviction *e)
{
	if (!is_candidate(node, e->plain_too))
		return false;
	/* A reader may still be filling one that was removed. */
	if (!node_is_named(node))
		return !e->top->parent && node->flags & IS_CACHED && node->claims;
	for (const struct node *alias = node_rare(node, aliases); alias; alias = alias->alias.next)
		if (is_or_lies_in_kept(alias->parent))
			return false;
	return node_contains(e->top, node) && !is_or_lies_in_kept(node);
}

/* With no memory, it may go after all. */
void victims_spare(struct txn *txn, const struct node *entry)
{
	if (entry)
		(void)array_push(&txn->fs->spared, node_behind(entry)->id);
}

static bool is_spared(const struct famfs *fs, const struct node *node)
{
	for (; node; node = node_is_named(node) ? node->parent : NULL)
		for (size_t i = 0; i < fs->spared.count; i++)
			if (fs->spared.at[i] == node->id)
				return true;
	return false;
}

static enum rank rank_of(struct txn *txn, const struct node *node)
{
	const struct famfs *fs = txn->fs;
	const bool is_held = node->claims || opened_find(fs, node->id) || is_spared(fs, node);
	enum rank rank = is_held ? IN_USE : UNUSED;

	for (size_t i = 0; i < fs->seats.count && rank != IN_USE; i++)
		if (fs->seats.at[i].filter_words && pins_include(&fs->seats.at[i], node->id))
			rank = pins_are_crowded(&fs->seats.at[i], node->id) ? PERHAPS_OPEN : IN_USE;
	/* One that has all its space may be mapped, or on its way to being whole. */
	if (rank != IN_USE || !(node->flags & IS_CACHED) || txn->lazy_files == LAZY_NONE ||
	    node_space(node) == node_length(node))
		return rank;
	if (txn->lazy_files == LAZY_ALL || !node_other_claim(node, 0, CLAIM_FILL))
		return LAZY;
	txn->spared = true;
	return IN_USE;
}

static int by_use(const void *a, const void *b)
{
	const struct victim *x = a, *y = b;

	return use_compare(x->use, y->use) ?: (x->id > y->id) - (x->id < y->id);
}

/* As node_walk(), but past what lies under `node`. */
static const struct node *walk_past(const struct node *top, const struct node *node)
{
	while (node != top && !node->next)
		node = node->parent;
	return node == top ? NULL : node->next;
}

static int add_victim(struct famfs *fs, struct lineup *lineup, const struct node *node)
{
	if (!is_candidate(node, lineup->plain_too))
		return 0;
	uses_invalidate(fs, node->id);
	return array_push(&lineup->victims, (struct victim){ .id = node->id });
}

/* With no pulse: in a large tree, other hosts should rather take the turn than wait. */
static int line_up(struct famfs *fs, const struct node *top, struct lineup *lineup)
{
	int err = 0;

	lineup->victims.count = lineup->next = 0;
	for (const struct node *node = top; node && !err;
	     node = is_kept(node) ? walk_past(top, node) : node_walk(top, node))
		err = is_kept(node) ? 0 : add_victim(fs, lineup, node);
	for (const struct node *node = fs->catalog->removed; node && !top->parent && !err;
	     node = node->next)
		err = node->flags & IS_CACHED ? add_victim(fs, lineup, node) : 0;
	pool_fence(fs->volume.pool);
	lineup->victims.count = err ? 0 : lineup->victims.count;
	for (size_t i = 0; i < lineup->victims.count; i++)
		lineup->victims.at[i].use =
			uses_get(fs, catalog_find(fs->catalog, lineup->victims.at[i].id));
	if (lineup->victims.count)
		qsort(lineup->victims.at, lineup->victims.count, sizeof(struct victim), by_use);
	return err;
}

static struct lineup *find_lineup(struct famfs *fs, const struct eviction *e)
{
	const struct lineup fresh = { .top = e->top->id, .plain_too = e->plain_too };

	for (size_t i = 0; i < fs->lineups.count; i++)
		if (fs->lineups.at[i].top == fresh.top &&
		    fs->lineups.at[i].plain_too == fresh.plain_too)
			return &fs->lineups.at[i];
	if (fs->lineups.count == LINEUPS_MAX) {
		struct lineup *other = &fs->lineups.at[machine_random() % LINEUPS_MAX];

		array_free(&other->victims);
		*other = fresh;
		return other;
	}
	return array_push(&fs->lineups, fresh) ? NULL : &fs->lineups.at[fs->lineups.count - 1];
}

void victims_forget(struct famfs *fs)
{
	while (fs->lineups.count) {
		struct lineup *last = &fs->lineups.at[--fs->lineups.count];

		array_free(&last->victims);
	}
	array_free(&fs->lineups);
	array_free(&fs->spared);
}

struct choice {
	u64_array ids;
	uint64_t bytes;
	size_t next; /* of the lineup, once they have gone */
};

static int choose(struct choice *choice, const struct node *node)
{
	choice->bytes += node_space(node);
	return array_push(&choice->ids, node->id);
}

/* The chosen stay first in the lineup, and those passed over leave it, even if nothing goes. */
static int choose_from_old(struct txn *txn, const struct eviction *e, struct lineup *lineup,
			   struct choice *choice)
{
	struct famfs *fs = txn->fs;
	size_t chosen_end = lineup->next;
	int err = 0;

	for (choice->next = lineup->next;
	     choice->next < lineup->victims.count && choice->bytes < e->bytes && !err;) {
		const struct victim *victim = &lineup->victims.at[choice->next++];
		const struct node *node = catalog_find(fs->catalog, victim->id);

		if (!may_go(node, e) || rank_of(txn, node) != UNUSED)
			continue;
		uses_invalidate(fs, node->id);
		pool_fence(fs->volume.pool);
		if (use_compare(uses_get(fs, node), victim->use) > 0)
			continue;
		lineup->victims.at[chosen_end++] = *victim;
		err = choose(choice, node);
	}
	for (size_t to = choice->next; chosen_end > lineup->next;)
		lineup->victims.at[--to] = lineup->victims.at[--chosen_end];
	lineup->next = choice->next - choice->ids.count;
	return err;
}

static int choose_from_new(struct txn *txn, const struct eviction *e, const struct lineup *lineup,
			   struct choice *choice)
{
	int err = 0;

	choice->ids.count = choice->bytes = choice->next = 0;
	for (enum rank rank = UNUSED; rank < IN_USE; rank++)
		for (size_t i = 0; i < lineup->victims.count && choice->bytes < e->bytes && !err;
		     i++) {
			const struct node *node =
				catalog_find(txn->fs->catalog, lineup->victims.at[i].id);

			if (may_go(node, e) && rank_of(txn, node) == rank)
				err = choose(choice, node);
		}
	return err;
}

/* A name that it has outside the tree keeps it, and takes its space there. */
static int put_eviction(struct txn *txn, const struct node *top, const struct node *node)
{
	int err = 0;

	if (node->flags & IS_CACHED)
		return metadata_admit(txn, 2 * LINE, true)
			       ?: txn_put_cut(txn, node->id, 0, node->born);
	while (!err && node_is_named(node) && node_contains(top, node))
		err = txn_put_unlink(txn, node);
	return err;
}

static int evict_chosen(struct txn *txn, const struct node *top, const u64_array *ids)
{
	int err = 0;

	for (size_t i = 0; i < ids->count && !err;) {
		const size_t end = min_u64(ids->count, i + FRAME_VICTIMS);

		err = txn_start(txn, (end - i) * LINE);
		/* Or our own mount would take it that its kernel knows. */
		txn->stamp.own = false;
		for (; i < end && !err; i++)
			err = put_eviction(txn, top, catalog_find(txn->catalog, ids->at[i]));
		err = txn_commit(txn, err);
	}
	return err;
}

static int choose_all(struct txn *txn, const struct eviction *e, struct lineup *lineup,
		      struct choice *choice)
{
	struct famfs *fs = txn->fs;
	int err = lineup ? fs_read_seats(fs) ?: choose_from_old(txn, e, lineup, choice) : -ENOMEM;

	if (!err && choice->bytes < e->bytes)
		err = line_up(fs, e->top, lineup) ?: choose_from_new(txn, e, lineup, choice);
	if (!err && choice->bytes < e->least && e->plain_too)
		txn->is_crowded |= choice->ids.count < lineup->victims.count || fs->catalog->drafts;
	return err;
}

int victims_weigh(struct txn *txn, const struct eviction *e, uint64_t *bytes)
{
	struct choice choice = { 0 };
	const int err = choose_all(txn, e, find_lineup(txn->fs, e), &choice);

	*bytes += choice.bytes;
	array_free(&choice.ids);
	return err;
}

int victims_evict(struct txn *txn, const struct eviction *e)
{
	struct lineup *lineup = find_lineup(txn->fs, e);
	struct choice choice = { 0 };
	int err = choose_all(txn, e, lineup, &choice);

	if (!err && choice.bytes >= e->least) {
		err = evict_chosen(txn, e->top, &choice.ids);
		lineup->next = err ? lineup->next : choice.next;
	}
	array_free(&choice.ids);
	return err;
}
