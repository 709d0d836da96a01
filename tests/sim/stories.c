/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Short histories about one thing each, which mixed ones reach too seldom. */
#include <stdio.h>

#include "model.h"

#include "admin/format_lock.h"
#include "fs/fs.h"

static uint32_t users_of[SLOTS][HOSTS]; /* processes that have a seat there */
static uint32_t *joined_by[PROCESSES];
static uint64_t made;

static void forget_seat(struct process *process, enum fault fault)
{
	(void)fault;
	if (joined_by[process - processes])
		--*joined_by[process - processes];
	joined_by[process - processes] = NULL;
}

/* Under a new name each time, if it is alone on its host, so that slots change hands. */
static void come_and_go(void)
{
	struct host *host = current->host;

	for (uint32_t round = 0; round < 6; round++) {
		struct famfs *fs;
		char name[16];
		int err;

		if (plan.processes == plan.hosts)
			host->identity += HOSTS;
		fs = open_pool(0);
		if (!fs)
			return;
		for (uint32_t i = 0; i < HOSTS; i++)
			REQUIRE(i == host->index || !users_of[fs->hosts.slot][i],
				"hosts %u and %u both have slot %u", host->index, i,
				fs->hosts.slot);
		++*(joined_by[current - processes] = &users_of[fs->hosts.slot][host->index]);
		snprintf(name, sizeof(name), "%u.%u", (uint32_t)(current - processes), round);
		err = famfs_mkdir(fs, FAMFS_ROOT, name, NULL, NULL);
		EXPECT(err, "making a directory");
		made += !err;
		forget_seat(current, NO_FAULT);
		famfs_close(fs);
		current->drowsiness = 0;
	}
}

/* By a name that will not be used again, while others take its slot and evict it too. */
static void evict_the_gone(void)
{
	struct famfs *fs;

	if (fs_new("", &(struct famfs_options){ .flags = FAMFS_MANUAL }, &fs))
		return;
	for (uint32_t round = 0; round < 30; round++, current->drowsiness = 0) {
		const struct host *host = &hosts[random_below(plan.hosts)];
		char name[] = { 'h', (char)('0' + host->index), 'a', 0 };

		sim_sleep((int64_t)random_below(300) * MICROSECOND);
		if (host->identity < 2 * HOSTS)
			continue;
		name[2] = (char)('a' + host->identity / HOSTS - !host->is_down);
		hosts_evict(&fs->hosts, name, &(uint32_t){ 0 });
	}
	famfs_close(fs);
}

static void count_directories(void)
{
	struct famfs *fs = open_pool(FAMFS_OBSERVE);

	REQUIRE(fs->catalog->directories > made, "an acknowledged directory is missing");
	famfs_close(fs);
}

static void watch_names(void)
{
	struct famfs *fs;

	if (fs_new("", &(struct famfs_options){ .flags = FAMFS_OBSERVE }, &fs))
		return;
	for (uint32_t i = 0, index = 0; i < 60 && index < SLOTS; i++) {
		struct slot slot;

		hosts_read_slot(&fs->hosts, index, &slot);
		REQUIRE(!slot.key || slot.name_is_whole, "a slot has a key and no name");
		index += slot.key != 0;
	}
	famfs_close(fs);
}

/* All hosts claim a slot at once, and fight for their turns. */
void story_joining(void)
{
	plan.switch_rate = min_u64(plan.switch_rate, 20);
	memset(users_of, 0, sizeof(users_of));
	memset(joined_by, 0, sizeof(joined_by));
	made = 0;
	on_death = forget_seat;
	format_pool(1);
	for (uint32_t i = 0; i < plan.processes; i++)
		spawn(&hosts[i % plan.hosts], come_and_go);
	spawn(&hosts[plan.hosts - 1], watch_names);
	for (uint32_t i = 0; i < 2 && plan.processes == plan.hosts; i++)
		spawn(&hosts[i], evict_the_gone);
	run_all();
	as_oracle(count_directories);
}

static bool is_reformatted;

static void reformat(void)
{
	format_pool(2);
	is_reformatted = true;
}

static void make_a_directory(void)
{
	struct famfs *fs = open_pool(0);

	REQUIRE(!famfs_mkdir(fs, FAMFS_ROOT, "old", NULL, NULL), "mkdir failed");
	famfs_close(fs);
}

static void watch_the_reformat(void)
{
	struct famfs *fs;

	if (famfs_open("", &(struct famfs_options){ .flags = FAMFS_OBSERVE | FAMFS_MANUAL }, &fs))
		return;
	for (uint32_t i = 0; i < 8 && !is_reformatted; i++)
		sim_sleep(BEAT_PERIOD);
	if (is_reformatted && fs->volume.super.uuid[0] == 1) {
		sim_sleep(BEAT_PERIOD);
		REQUIRE(famfs_poll(fs) == -ENODEV, "a reformat went unnoticed");
	}
	famfs_close(fs);
}

static void check_either(void)
{
	struct famfs_verdict verdict;
	struct famfs *fs;
	int err = famfs_open("", &(struct famfs_options){ .flags = FAMFS_MANUAL }, &fs);

	/* A torn superblock is no file system either. */
	if (!is_reformatted &&
	    (err == -EMEDIUMTYPE || (err == -EUCLEAN && strstr(famfs_strerror(err), "superblock"))))
		return;
	REQUIRE(!err, "a mix of two file systems: %s", famfs_strerror(err));
	err = famfs_lookup(fs, FAMFS_ROOT, "old", NULL);
	REQUIRE(fs->volume.super.uuid[0] == 2 ? err == -ENOENT : !err && !is_reformatted,
		"a mix of two file systems");
	famfs_close(fs);
	REQUIRE(!is_reformatted ||
			(!famfs_check("", NULL, 0, NULL, NULL, &verdict) && !verdict.damaged),
		"a new file system is damaged");
}

/* A pool that mkfs was at is the old file system, or none, or the new one. */
void story_reformat(void)
{
	plan.fault_rate /= 10;
	plan.failing_allocation = 0;
	is_reformatted = false;
	format_pool(1);
	calm = true;
	run_on(&hosts[1], make_a_directory);
	calm = false;
	spawn(&hosts[0], reformat);
	spawn(&hosts[1], watch_the_reformat);
	run_all();
	calm = true;
	run_on(&hosts[1], check_either);
}

static uint32_t formatting;

static void lock_to_format(void)
{
	struct pool *pool;

	pool_open("", POOL_WRITE, &pool);
	for (uint32_t round = 0; round < 3; round++) {
		struct format_lock lock;

		if (format_lock(pool, false, 0, &lock))
			continue;
		REQUIRE(!formatting++, "two hosts format at once");
		sim_sleep(MILLISECOND);
		formatting--;
		REQUIRE(format_unlock(&lock), "the lock of mkfs was lost");
	}
	pool_close(pool);
}

/* However hosts stall or die, no two hold the lock of mkfs. */
void story_formatters(void)
{
	formatting = 0;
	plan.fault_rate *= 4;
	format_pool(1);
	for (uint32_t i = 0; i < plan.hosts; i++)
		spawn(&hosts[i], lock_to_format);
	run_all();
}

static struct worker workers[3];
static bool churn_is_over;

static void make_or_look(void)
{
	struct worker *w = current->worker;

	/* One that has joined reads the heads twice, and the second time writes them back. */
	w->observes = w != workers && plan.lingers && !(plan.seed & 64);
	w->fs = open_pool(w->observes ? FAMFS_OBSERVE : 0);
	for (uint32_t round = 0; w->fs && round < (w == workers ? 12 : 200) && !churn_is_over;
	     round++) {
		const uint64_t since = committed;

		/* From then on, its window alone keeps what it shows. */
		if (w != workers && !w->observes && one_in(8))
			fs_pin_all(w->fs);
		if (w == &workers[0])
			files_put(w);
		else if (!(plan.seed & 64 && round < 12 ? famfs_setattr(w->fs, FAMFS_ROOT, NULL)
							: famfs_sync(w->fs)))
			check_view(w->fs, since);
		sim_sleep((int64_t)random_below(w == &workers[0] || current->host == hosts ? 20
											   : 400) *
			  MICROSECOND);
		current->drowsiness = 0;
	}
	churn_is_over |= w == &workers[0];
	famfs_close(w->fs);
}

static void remove_and_free(void)
{
	struct worker *w = current->worker;

	w->fs = open_pool(0);
	for (uint32_t round = 0; w->fs && !churn_is_over && round < 100; round++) {
		struct txn txn = { .sweep = true };

		current->drowsiness = 0;
		sim_sleep((int64_t)random_below(200) * MICROSECOND);
		if (model.count == 1)
			continue;
		remove_node(w, &model.nodes[1]);
		if (!txn_begin(w->fs, &txn))
			txn_end(&txn);
	}
	famfs_close(w->fs);
}

/* One host makes files, one looks, and one frees each as soon as it can: a race with the windows.
 */
void story_churn(void)
{
	const bool side_by_side = one_in(4);

	plan.hosts = max_u64(plan.hosts, 3);
	plan.fault_rate = 0;
	plan.fault_at[0] = plan.fault_at[1] = 0;
	plan.stall_rate = side_by_side ? 30 : 0;
	plan.lingers = side_by_side;
	plan.switch_rate = 3;
	plan.fence_stall_rate = 6;
	plan.early_rate = 2;
	plan.prefetch_rate = 1;
	churn_is_over = false;
	format_pool(1);
	oracle_start();
	for (uint32_t i = 0; i < 3; i++) {
		workers[i] = (struct worker){ 0 };
		spawn(&hosts[i == 1 && side_by_side ? 0 : i],
		      i < 2 ? make_or_look : remove_and_free)
			->worker = &workers[i];
	}
	run_all();
}

static void fill_again_and_again(void)
{
	struct worker *w = current->worker;
	struct famfs_origin origin;
	struct famfs_file *file;

	w->fs = open_pool(0);
	w->attempt = (struct attempt){ .count = 1, .made = { content_cached(&origin) } };
	w->attempt.changes[0] = (struct famfs_change){ .kind = FAMFS_CACHE,
						       .dir = FAMFS_ROOT,
						       .name = "a",
						       .attr = { FAMFS_SET_MODE, 0444 },
						       .origin = &origin };
	REQUIRE(!commit_attempt(w) && !famfs_file_open(w->fs, contents[0].id, 0, &file),
		"adding a cached file");
	for (uint32_t round = 0; round < 8; round++) {
		const int err = famfs_cache_fetch(file, 0, FILE_MAX);

		EXPECT(err, "fetching");
		sim_sleep(20 * MICROSECOND);
		current->drowsiness = 0;
	}
	churn_is_over = true;
	famfs_close(w->fs);
}

static void drop_and_free(void)
{
	struct worker *w = current->worker;

	w->fs = open_pool(0);
	for (uint32_t round = 0; !churn_is_over && round < 40; round++) {
		struct txn txn = { .sweep = true };

		if (contents[0].id && content_count)
			famfs_cache_drop(w->fs, contents[0].id);
		if (!txn_begin(w->fs, &txn))
			txn_end(&txn);
		sim_sleep(200 * MICROSECOND);
		current->drowsiness = 0;
	}
	famfs_close(w->fs);
}

/* One host fills a cached file while its follower runs beside it, and another drops the file. */
void story_dropping(void)
{
	plan.fault_rate = plan.stall_rate = 0;
	plan.fault_at[0] = plan.fault_at[1] = plan.failing_allocation = 0;
	plan.follower_rate = 2;
	churn_is_over = false;
	format_pool(1);
	oracle_start();
	for (uint32_t i = 0; i < 2; i++) {
		workers[i] = (struct worker){ 0 };
		spawn(&hosts[i], i ? drop_and_free : fill_again_and_again)->worker = &workers[i];
	}
	run_all();
}

static bool may_lose_files;

static void put_some_files(void)
{
	struct worker *w = current->worker = &workers[0];

	*w = (struct worker){ 0 };
	w->fs = open_pool(0);
	for (uint64_t n = 1 + random_below(12); n--;)
		files_put(w);
	famfs_close(w->fs);
}

static void try_to_repair(void)
{
	struct famfs_verdict verdict;
	const int err = famfs_check("", NULL, FAMFS_REPAIR, NULL, NULL, &verdict);

	EXPECT(err, "repairing");
	REQUIRE(!calm || !verdict.damaged, "a repair left damage");
}

/* What has its old place has its old bytes, and with no frame lost, every file is somewhere. */
static void check_salvaged(void)
{
	struct famfs *fs = open_pool(0);
	uint64_t bytes[FILE_ROOM / 8];

	for (struct content *c = contents; c < contents + content_count; c++) {
		struct famfs_file *file;
		struct famfs_stat st;
		int64_t got;

		if (!c->id || famfs_stat(fs, c->id, &st) || !st.nlink) {
			REQUIRE(may_lose_files || !c->id || !tree_find(&model, c->id),
				"a file is lost");
			continue;
		}
		if (st.parent != FAMFS_ROOT && may_lose_files)
			continue;
		REQUIRE(!famfs_file_open(fs, c->id, 0, &file), "a salvaged file does not open");
		got = famfs_read(file, bytes, sizeof(bytes), 0);
		REQUIRE(got == (int64_t)c->size, "a salvaged file has the wrong size");
		content_check(c, &c->published, bytes, 0, c->size, "a salvaged file");
	}
	famfs_close(fs);
}

/* Both copies of something are gone, and the repair may die at any point. */
void story_salvage(void)
{
	uint64_t places[COPIES] = { SLOTS_START + ROW_DESK * ROW_SIZE,
				    SLOTS_START + ROW_DESK_AGAIN * ROW_SIZE };

	plan.fault_rate /= 2;
	format_pool(1);
	oracle_start();
	calm = true;
	run_on(&hosts[0], put_some_files);
	if (!one_in(4))
		oracle_pick_lines(places);
	may_lose_files = places[0] >= LOG_AT;
	on_commit = NULL;
	on_stream = NULL;
	on_word = NULL;
	on_landing = NULL;
	for (uint32_t copy = 0; copy < COPIES; copy++)
		memory_damage(places[copy]);
	calm = false;
	run_on(&hosts[1], try_to_repair);
	calm = true;
	run_on(&hosts[1], try_to_repair);
	run_on(&hosts[0], check_salvaged);
}
