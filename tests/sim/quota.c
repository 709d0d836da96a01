/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Hosts put values in a tree that evicts, while they stall and die. */
#include <stdio.h>

#include "values.h"

#include "fs/fs.h"

/* Just enough for the kept page, and for two processes with an open value and a draft each. */
#define LIMIT_PAGES (1 + 2 * (2 + 2))
#define KEYS 12

static famfs_id tree, lineup_tree;

static const char *key(uint64_t number)
{
	static const char *const keys[KEYS] = { "a", "b", "c", "d", "e", "f",
						"g", "h", "i", "j", "k", "l" };

	return keys[number % KEYS];
}

static famfs_id make_tree(struct famfs *fs, const char *name, uint64_t pages)
{
	famfs_id dir;

	REQUIRE(!famfs_mkdir(fs, FAMFS_ROOT, name, NULL, &dir) &&
			!famfs_set_quota(fs, dir, pages * PAGE, FAMFS_QUOTA_EVICT),
		"setting a quota");
	return dir;
}

static void set_up(void)
{
	struct famfs *fs = open_pool(0);
	struct famfs_stat st;

	tree = make_tree(fs, "tree", LIMIT_PAGES);
	lineup_tree = make_tree(fs, "lineup", 3);
	REQUIRE(!value_put(fs, tree, "kept", PAGE, true) && !famfs_lookup(fs, tree, "kept", &st) &&
			!famfs_set_kept(fs, st.id, true),
		"keeping a value");
	famfs_close(fs);
}

static void check_tree(const struct famfs *oracle)
{
	const struct catalog *catalog = oracle->catalog;
	const struct node *dir = catalog_find(catalog, tree);
	uint64_t used = 0;

	for (const struct node *node = dir->dir.first; node; node = node->next)
		used += node_space(node);
	for (const struct claim *claim = catalog->claims; claim; claim = claim->older)
		if (claim->bits & CLAIM_WRITE && node_rare(claim->node, charged_to) == tree)
			used += node_space(claim->node);
	REQUIRE(used <= LIMIT_PAGES * PAGE, "a tree is over its quota");
	REQUIRE(used == node_quota(catalog, dir)->used, "a quota is miscounted");
	REQUIRE(catalog_lookup(catalog, dir, "kept", 4), "a value that is kept was evicted");
}

static void put_and_get(void)
{
	struct famfs *fs = open_pool(0);
	struct famfs_file *held = NULL;

	for (uint32_t round = 0; fs && round < plan.operations / plan.processes + 2; round++) {
		const int err = value_put(fs, tree, key(random_below(KEYS)),
					  random_below(2 * PAGE / 8) * 8, !one_in(4));

		/* Stopped hosts' drafts and open values can take it all. */
		if (err != -EDQUOT || (plan.processes < 3 && !plan.failing_allocation))
			EXPECT(err, "putting");
		if (held)
			value_check(held);
		if (one_in(2)) {
			famfs_file_close(held);
			held = value_open(fs, tree, key(random_below(KEYS)));
		}
		current->drowsiness = 0;
	}
	famfs_close(fs);
}

/* The hosts take turns, by this count. */
static uint32_t turn;
static uint64_t order[3]; /* the longest unused first */

static void await_turn(uint32_t mine)
{
	while (turn != mine) {
		sim_sleep(MILLISECOND);
		current->drowsiness = 0;
	}
}

static void move_to_back(uint64_t index, uint64_t number)
{
	memmove(order + index, order + index + 1, (2 - index) * sizeof(*order));
	order[2] = number;
}

static void use_in_turn(void)
{
	struct famfs *fs = open_pool(0);

	for (uint32_t round = current->host->index; round < KEYS; round += 2, turn++) {
		await_turn(round);
		REQUIRE(!value_put(fs, lineup_tree, key(round), PAGE, true), "a put failed");
		REQUIRE(round < 3 || famfs_lookup(fs, lineup_tree, key(order[0]), NULL) == -ENOENT,
			"the value that went was not the longest unused");
		move_to_back(0, round);
		for (uint32_t uses = 0; round >= 2 && uses < 2; uses++) {
			const uint64_t index = random_below(3);

			sim_sleep(2 * MILLISECOND);
			famfs_file_close(value_open(fs, lineup_tree, key(order[index])));
			move_to_back(index, order[index]);
		}
	}
	await_turn(KEYS);
	famfs_close(fs);
}

void story_quota(void)
{
	const uint64_t failing_allocation = plan.failing_allocation;

	plan.failing_allocation = 0;
	format_pool(1);
	calm = true;
	run_on(&hosts[0], set_up);
	values_watch(check_tree);
	turn = 0;
	for (uint32_t i = 0; i < 2; i++)
		spawn(&hosts[i], use_in_turn);
	run_all();
	calm = false;
	plan.failing_allocation = failing_allocation;
	for (uint32_t i = 0; i < plan.processes; i++)
		spawn(&hosts[i % plan.hosts], put_and_get);
	run_all();
}
