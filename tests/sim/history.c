/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* One history: a plan from the seed, the work, and then a recovery after which all must be well. */
#include <stdio.h>

#include "model.h"

#include "fs/fs.h"

static uint32_t choose(const uint32_t *values, size_t count)
{
	return values[random_below(count)];
}

#define CHOOSE(...)                                                                                \
	choose((const uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }) / 4)

void plan_pages(uint32_t pages)
{
	static const uint32_t needed[STORIES] = { [CONVERSION] = DATA_PAGES_MAX,
						  [JOURNAL] = DATA_PAGES_MAX / SCALE_MAX,
						  [APPENDING] = DATA_PAGES_MAX / SCALE_MAX,
						  [QUOTA] = DATA_PAGES_MAX / SCALE_MAX,
						  [PATCHING] = DATA_PAGES_MAX / 2 };

	plan.data_pages = needed[plan.story] ?: pages;
}

void plan_from_seed(uint64_t seed)
{
	static const uint8_t others[] = { MIXED,     REFORMAT,	 QUEUE,	     JOINING,	SLOT,
					  CHURN,     SALVAGE,	 JOINING,    CHURN,	SLOT,
					  DROPPING,  FORMATTERS, CONVERSION, PROOF,	JOURNAL,
					  APPENDING, QUOTA,	 REPLACING,  REPLACING, PATCHING };

	plan = (struct plan){ .seed = ~seed };
	schedule_reset();
	plan.seed = seed;
	plan.story = seed % 40 < sizeof(others) ? others[seed % 40] : MIXED;
	plan.hosts = CHOOSE(2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8);
	plan.processes = plan.hosts + (uint32_t)random_below(3);
	plan.operations = CHOOSE(20, 40, 40, 60, 100);
	plan.data_pages = CHOOSE(8, 12, 16, 24, DATA_PAGES_MAX / SCALE_MAX);
	plan.switch_rate = CHOOSE(3, 20, 100, 500, 2000);
	plan.stall_rate = CHOOSE(0, 100, 500, 2000);
	plan.evict_rate = CHOOSE(0, 0, 10, 100);
	plan.early_rate = CHOOSE(0, 2, 8);
	plan.prefetch_rate = CHOOSE(0, 1, 1, 1, 4);
	plan.fence_stall_rate = CHOOSE(0, 0, 10, 100);
	plan.follower_rate = CHOOSE(0, 0, 4);
	plan.fault_rate = CHOOSE(300, 1000, 3000);
	plan.faults = CHOOSE(0, 1, 2, 4);
	plan.damages = one_in(6) && plan.story == MIXED;
	plan.blinds = seed % 8 == 7 && plan.story == MIXED && !plan.damages;
	plan.freezes = one_in(3);
	plan.dwells = one_in(6) && plan.story == MIXED;
	plan.asks = !one_in(3);
	plan.scale = one_in(10) && plan.story == MIXED ? SCALE_MAX : 1;
	plan_pages(plan.data_pages * plan.scale);
	if (one_in(3))
		plan.focus = __start_sim_sites + random_below(__stop_sim_sites - __start_sim_sites);
}

const char *pool_name;
static uint8_t uuid_byte;

static void write_empty(void)
{
	struct super super = { .uuid = { uuid_byte },
			       .pool_size = DATA_START + plan.data_pages * PAGE,
			       .data_start = DATA_START,
			       .slot_size = SLOT_SIZE,
			       .log_size = 2 * KIB,
			       .near_rows = SLOTS_START,
			       .far_rows = SLOTS_START + 2 * ROW_SIZE,
			       .version = FORMAT_VERSION,
			       .slot_count = SLOTS };
	struct pool *pool;

	memcpy(super.uuid + 1, &plan.seed, sizeof(plan.seed));
	pool_open("", POOL_WRITE, &pool);
	REQUIRE(!fs_write_empty(pool, &super), "mkfs failed");
	pool_close(pool);
}

/* In the present process, or if there is none, straight into memory. */
void format_pool(uint8_t uuid)
{
	uuid_byte = uuid;
	if (current)
		write_empty();
	else
		as_oracle(write_empty);
}

struct famfs *open_pool(uint32_t flags)
{
	struct famfs *fs = NULL;
	const int err = famfs_open(pool_name,
				   &(struct famfs_options){ .flags = flags | FAMFS_MANUAL }, &fs);

	EXPECT(err, "opening the pool");
	return fs;
}

void run_on(struct host *host, void (*run)(void))
{
	host->boot += host->is_down;
	host->is_down = false;
	spawn(host, run);
	run_all();
}

static void run_a_command(void)
{
	user_abandon(current->host);
	famfs_close(open_pool(0));
}

static void refuse_findings(void *context, const struct famfs_finding *finding)
{
	REQUIRE(finding->kind == FAMFS_NOTE || (context && finding->kind != FAMFS_LOST),
		"fsck at the end: %s, at %" PRIu64, finding->what, finding->offset);
}

static void check_pool(uint32_t flags)
{
	struct famfs_verdict verdict;
	const int err =
		famfs_check("", NULL, flags, refuse_findings, flags ? &verdict : NULL, &verdict);

	REQUIRE(!err, "fsck at the end: %s", famfs_strerror(err));
}

static void repair(void)
{
	check_pool(FAMFS_REPAIR);
}

static void check(void)
{
	check_pool(0);
}

static void evict_slot(uint32_t slot)
{
	char name[16];
	int err;

	snprintf(name, sizeof(name), "#%" PRIu32, slot);
	err = famfs_evict("", NULL, name);
	REQUIRE(!err || err == -ENOENT, "evicting at the end: %s", famfs_strerror(err));
}

/* Hosts that stay down, and slots that damage has left without a name. */
static void evict_the_rest(void)
{
	struct famfs *fs = open_pool(0);
	struct famfs_host *list;
	size_t count;

	REQUIRE(!famfs_hosts(fs, &list, &count), "listing the hosts");
	for (const struct famfs_host *h = list; h < list + count; h++) {
		const struct host *host = h->name[0] == 'h' ? &hosts[h->name[1] - '0'] : NULL;

		REQUIRE(host || plan.damages, "a host has no name");
		if (h->is_self || h->state == FAMFS_HOST_EVICTED)
			continue;
		REQUIRE(!host || !host->is_down || !host->was_evicted || plan.damages ||
				h->state == FAMFS_HOST_IDLE,
			"host %s was evicted, and others don't see it", h->name);
		if (host && !host->is_down && !plan.damages)
			REQUIRE(h->state == FAMFS_HOST_IDLE && !h->holds_lock,
				"host %s has left, and others don't see it", h->name);
		else
			evict_slot(h->slot);
	}
	/* One that crashed as it joined has left no name to be listed by. */
	for (uint32_t slot = 0; slot < SLOTS && plan.damages; slot++)
		if (slot != fs->hosts.slot && hosts_slot_is_damaged(&fs->hosts, slot))
			evict_slot(slot);
	sim_free(list);
	famfs_close(fs);
}

static void verify_and_empty(void)
{
	static struct worker w;
	struct famfs_usage usage;

	w = (struct worker){ .fs = open_pool(0) };
	current->worker = &w;
	check_view(w.fs, committed);
	files_check_all(w.fs);
	while (model.count > 1)
		REQUIRE(remove_node(&w, &model.nodes[1 + random_below(model.count - 1)]) != -ENOSPC,
			"a full pool can't remove a file");
	REQUIRE(!famfs_usage(w.fs, &usage) && !usage.pinned && usage.used == usage.metadata,
		"%" PRIu64 " bytes have leaked", usage.used - usage.metadata);
	famfs_close(w.fs);
}

static void story_mixed(void)
{
	struct host *last = &hosts[random_below(plan.hosts)];

	format_pool(1);
	oracle_start();
	work_start();
	run_all();

	calm = true;
	on_death = NULL;
	for (struct host *host = hosts; host < hosts + plan.hosts; host++)
		if (!host->is_down || host == last || one_in(2))
			run_on(host, run_a_command);
	run_on(last, evict_the_rest);
	memory_land_all();
	if (plan.damages)
		run_on(last, repair);
	run_on(last, check);
	run_on(last, verify_and_empty);
}

bool run_history(void)
{
	static void (*const stories[])(void) = { [MIXED] = story_mixed,
						 [JOINING] = story_joining,
						 [REFORMAT] = story_reformat,
						 [QUEUE] = story_queue,
						 [SLOT] = story_slot,
						 [CHURN] = story_churn,
						 [DROPPING] = story_dropping,
						 [SALVAGE] = story_salvage,
						 [FORMATTERS] = story_formatters,
						 [CONVERSION] = story_conversion,
						 [PROOF] = story_proof,
						 [JOURNAL] = story_journal,
						 [APPENDING] = story_appending,
						 [QUOTA] = story_quota,
						 [REPLACING] = story_replacing,
						 [PATCHING] = story_patching };
	const uint64_t size = memory_size();

	schedule_reset();
	memory_reset();
	modules_reset();
	pool_name = "";
	current = NULL;
	run_guarded(stories[plan.story]);
	/* What the reset left out would hold an earlier history's lines. */
	if (memory_size() != size)
		snprintf(outcome.violation, sizeof(outcome.violation), "the story resized memory");
	return !outcome.violation[0];
}
