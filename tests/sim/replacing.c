/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A pool grows, gains devices and loses its hub, while hosts use it, stall and die. */
#include "values.h"

#include "admin/devices.h"

#define KEYS 6
#define PAGES 48

static const char *const keys[KEYS] = { "a", "b", "c", "d", "e", "f" };
/* The oldest value that each key may have, as ids only rise; 0 if it may have none. */
static famfs_id floors[KEYS];
static uint32_t module_count, leavers, stage;
static struct process *admin;
static bool is_over, is_moving;

static void check_catalog(const struct famfs *oracle)
{
	const struct catalog *catalog = oracle->catalog;

	for (uint32_t i = 0; i < KEYS; i++) {
		const struct node *node = catalog_lookup(catalog, catalog->root, keys[i], 1);

		REQUIRE(node ? node->id >= floors[i] : !floors[i], "a commit was undone");
		REQUIRE(!node || !(node_devices(node) & catalog_devices(catalog, DEVICE_GONE)),
			"a file lies on a device that has left");
	}
}

static void put(struct famfs *fs, uint32_t key)
{
	const int err = value_put(fs, FAMFS_ROOT, keys[key], random_below(3 * PAGE / 8) * 8, false);
	struct famfs_stat st;

	EXPECT(err, "putting");
	if (!err && !famfs_lookup(fs, FAMFS_ROOT, keys[key], &st))
		floors[key] = st.id;
}

/* NULL too if the device that names the pool leaves meanwhile. */
static struct famfs *open_by_name(uint32_t flags)
{
	const char *name = pool_name;
	struct famfs *fs = NULL;
	const int err =
		famfs_open(name, &(struct famfs_options){ .flags = flags | FAMFS_MANUAL }, &fs);

	if (err != -EMEDIUMTYPE || name == pool_name)
		EXPECT(err, "opening the pool");
	return fs;
}

/* Not for a mover that is frozen, which wakes only when all others have finished. */
static bool awaits_move(void)
{
	return is_moving && admin->host->thaws_at <= sim_now();
}

/* Each key has one writer. */
static void work(void)
{
	const uint32_t index = (uint32_t)(current - processes);
	struct famfs_file *held = NULL;
	struct famfs *fs = NULL;

	for (uint32_t round = 0; round < 60 && !is_over; round += !awaits_move()) {
		const uint32_t key = (uint32_t)random_below(KEYS);
		const famfs_id floor = floors[key];

		fs = fs ?: open_by_name(one_in(8) ? FAMFS_OBSERVE : 0);
		if (!fs)
			continue;
		/* What an observer has open may go. */
		if (held && fs_has_joined(fs))
			value_check(held);
		famfs_file_close(held);
		held = value_open(fs, FAMFS_ROOT, keys[key]);
		REQUIRE(!held || famfs_file_id(held) >= floor, "an open found an old value");
		if (index < KEYS && fs_has_joined(fs) && !is_moving && one_in(2))
			put(fs, index);
		if (one_in(2)) {
			famfs_file_close(held);
			held = NULL;
		}
		current->drowsiness = 0;
		sim_sleep(MICROSECOND << random_below(12));
		if (one_in(is_moving ? 2 : 6)) {
			famfs_close(fs);
			fs = NULL;
			held = NULL;
		}
	}
	famfs_close(fs);
}

/* What famfs_add_device() does once it has looked at the device. */
static int add(struct famfs *fs, const char *path)
{
	struct famfs_file *lock;
	struct pool *pool;
	uint32_t number;
	int err = devices_lock(fs, &lock);

	if (err)
		return err;
	err = devices_tidy(fs);
	if (!err && devices_find(fs, path, &number)) {
		pool_open(path, POOL_WRITE, &pool);
		err = devices_enrol(fs, pool, pool_facts(pool)->size);
		pool_close(pool);
	}
	return devices_unlock(lock, err);
}

static int take_step(struct famfs *fs)
{
	static const char *const paths[] = { "0", "1", "2" };
	struct famfs_verdict verdict;
	int err;

	if (!stage) {
		module_sizes[0] = DATA_START + PAGES * PAGE;
		return famfs_grow(fs, NULL, 0);
	}
	if (stage < module_count) {
		module_sizes[stage] = DATA_START + PAGES * PAGE;
		return add(fs, paths[stage]);
	}
	if (stage == module_count + leavers)
		return famfs_defrag(fs, NULL, NULL, NULL, &verdict);
	/* The name of the last module lasts. */
	pool_name = paths[module_count - 1];
	err = famfs_remove_device(fs, paths[stage - module_count], 0, NULL, NULL, NULL);
	return err == -ENXIO ? 0 : err;
}

static bool is_done(void)
{
	return stage > module_count + leavers;
}

static void administer(void)
{
	struct famfs *fs = open_pool(0);

	for (uint32_t tries = 0; fs && !is_done() && tries < 12; current->drowsiness = 0) {
		/* There is no follower to give up a lock that a call could not. */
		const int err = famfs_poll(fs) ?: fs->pending ? -EAGAIN : take_step(fs);

		if (err != -EAGAIN && err != -EBUSY)
			EXPECT(err, "changing the devices");
		REQUIRE(!err || !calm || tries < 3, "it does not end: %s", famfs_strerror(err));
		stage += !err;
		tries += err != 0;
		sim_sleep(MICROSECOND << random_below(12));
	}
	is_over = true;
	famfs_close(fs);
}

/* The command is run again. */
static void note_death(struct process *process, enum fault fault)
{
	struct host *host = &hosts[random_below(plan.hosts)];

	is_moving &= process != admin;
	if (process == admin && fault == KILL)
		admin = spawn(host->is_down ? process->host : host, administer);
}

/* Hosts come and go, and commit nothing, between the copy of the table and the move. */
static void linger_in_move(uint64_t offset, const void *bytes)
{
	(void)bytes;
	if (calm || !FAMFS_DEVICE_OF(offset) || FAMFS_WITHIN_DEVICE(offset) != SLOTS_START ||
	    one_in(2))
		return;
	is_moving = true;
	sim_sleep(MICROSECOND << (6 + random_below(10)));
	is_moving = false;
}

static void fill(void)
{
	struct famfs *fs = open_pool(0);

	for (uint32_t i = 0; i < KEYS; i++)
		put(fs, i);
	famfs_close(fs);
}

static void come_by(void)
{
	famfs_close(open_pool(0));
}

static void refuse_findings(void *context, const struct famfs_finding *finding)
{
	(void)context;
	REQUIRE(finding->kind == FAMFS_NOTE, "fsck: %s, at %#" PRIx64, finding->what,
		finding->offset);
}

static void verify(void)
{
	struct famfs *fs = open_pool(0);
	struct famfs_verdict verdict;
	struct famfs_device *devices;
	struct famfs_usage usage;
	size_t count;

	REQUIRE(!famfs_devices(fs, &devices, &count) && count == module_count - leavers,
		"a device has not left");
	sim_free(devices);
	for (uint32_t i = 0; i < KEYS; i++) {
		struct famfs_file *file = value_open(fs, FAMFS_ROOT, keys[i]);

		REQUIRE(file ? floors[i] && famfs_file_id(file) >= floors[i] : !floors[i],
			"a value is lost, or is back");
		if (file)
			value_check(file);
		famfs_file_close(file);
	}
	REQUIRE(!famfs_usage(fs, &usage) && !usage.pinned, "space has leaked");
	famfs_close(fs);
	REQUIRE(!famfs_check(pool_name, NULL, 0, refuse_findings, NULL, &verdict), "fsck failed");
}

static uint32_t lost, kept; /* modules */
static bool lay_on_lost[KEYS];

static void choose_loss(void)
{
	struct famfs *fs = open_pool(0);
	const struct catalog *catalog;
	const uint32_t hub = pool_hub(fs->volume.pool);
	const uint32_t other = hub == 1 ? 2 : 1;

	REQUIRE(!fs_sweep(fs, 0) && !devices_renew_log(fs), "giving the log its mirror");
	put(fs, 0);
	lost = one_in(4) ? other : hub;
	kept = 3 - lost;
	catalog = fs->catalog;
	for (uint32_t i = 0; i < KEYS; i++)
		lay_on_lost[i] =
			node_devices(catalog_lookup(catalog, catalog->root, keys[i], 1)) >> lost &
			1;
	famfs_close(fs);
}

static void give_up_loss(void)
{
	const char number[] = { '#', (char)('0' + lost), 0 };
	const int hub = famfs_replace_hub(pool_name, number, NULL);
	struct famfs *fs = open_pool(0);
	int err;

	REQUIRE(hub < 0 || (uint32_t)hub == lost, "another hub was replaced");
	err = famfs_remove_device(fs, number, FAMFS_DEVICE_LOST, NULL, NULL, NULL);
	REQUIRE(!err, "removing a lost device: %s", famfs_strerror(err));
	for (uint32_t i = 0; i < KEYS; i++)
		floors[i] = lay_on_lost[i] ? 0 : floors[i];
	leavers++;
	famfs_close(fs);
}

/* Exactly the files that lay there go with it. */
static void lose_a_module(void)
{
	run_on(&hosts[0], choose_loss);
	on_commit = NULL;
	module_sizes[0] = module_sizes[lost] = 0;
	plan.has_lost_module = true;
	pool_name = kept == 1 ? "1" : "2";
	run_on(&hosts[1], give_up_loss);
	run_on(&hosts[0], verify);
}

void story_replacing(void)
{
	const uint64_t failing_allocation = plan.failing_allocation;

	module_count = 2 + one_in(2);
	leavers = 1 + (module_count > 2 && one_in(2));
	plan.data_pages = PAGES / 2;
	plan.hosts = min_u64(plan.hosts, 4);
	plan.processes = min_u64(plan.processes, KEYS);
	plan.fault_rate *= 8;
	plan.failing_allocation = stage = 0;
	is_over = is_moving = false;
	memset(floors, 0, sizeof(floors));
	format_pool(1);
	calm = true;
	run_on(&hosts[0], fill);
	values_watch(check_catalog);
	calm = false;
	plan.failing_allocation = failing_allocation;
	on_death = note_death;
	on_stream = linger_in_move;
	for (uint32_t i = 0; i < plan.processes; i++)
		spawn(&hosts[i % plan.hosts], work);
	admin = spawn(&hosts[0], administer);
	run_all();

	calm = true;
	on_death = NULL;
	for (struct host *host = hosts; host < hosts + plan.hosts; host++)
		run_on(host, come_by);
	run_on(&hosts[1], administer);
	/* Whatever comes to have the modules that left may write anything there. */
	memory_land_all();
	for (uint32_t i = 0; i < leavers; i++) {
		memset(memory[i * MODULE_STRIDE / LINE], 0xdd, MODULE_STRIDE);
		for (struct host *host = hosts; host < hosts + plan.hosts; host++)
			memset(host->state + i * MODULE_STRIDE / LINE, UNCACHED,
			       MODULE_STRIDE / LINE);
	}
	run_on(&hosts[0], verify);
	if (module_count - leavers > 1)
		lose_a_module();
}
