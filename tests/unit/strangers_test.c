/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Processes that see none of each other's locks: other hosts, and containers with their own node.
 */
#include "fs/fs.h"
#include "support.h"

/* Which device node this process has the pool by, and which boot it is in. 0 is the real one. */
static uint64_t node, boot;
/* Runs once, in the middle of the next format. */
static void (*while_formatting)(void);

__typeof__(pool_lock) __real_pool_lock;
__typeof__(pool_facts) __real_pool_facts;
__typeof__(hosts_format) __real_hosts_format;
__typeof__(machine_boot_id) __real_machine_boot_id;

bool __wrap_pool_lock(struct pool *p, enum pool_holder holder, uint64_t key, enum pool_lock lock)
{
	return __real_pool_lock(p, holder, key + node * LOCK_KEY_COUNT, lock);
}

const struct pool_facts *__wrap_pool_facts(const struct pool *p)
{
	static struct pool_facts facts;

	facts = *__real_pool_facts(p);
	facts.node ^= node;
	return &facts;
}

int __wrap_machine_boot_id(uint64_t *id)
{
	const int err = __real_machine_boot_id(id);

	*id ^= mix64(boot);
	return err;
}

int __wrap_hosts_format(const struct volume *volume)
{
	void (*run)(void) = while_formatting;

	while_formatting = NULL;
	if (run)
		run();
	return __real_hosts_format(volume);
}

static int format(const char *label, uint32_t flags)
{
	return famfs_format(pool, &(struct famfs_format_options){
					  .label = label, .host = "a", .flags = flags });
}

static void expect_pool_of(const char *label)
{
	assert_string_equal(info_of(open_host("a", FAMFS_OBSERVE | FAMFS_MANUAL)).label, label);
	expect_clean();
}

static void be_refused(void)
{
	FAILS(format("second", FAMFS_FORMAT_FORCE), EBUSY, "another mkfs");
	node = 1;
	FAILS(format("second", 0), EBUSY, "another host");
	node = 0;
}

TEST(a_format_that_is_under_way_keeps_others_out)
{
	blank_pool(32 * MIB);
	while_formatting = be_refused;
	OK(format("first", 0));
	assert_null(while_formatting);
	expect_pool_of("first");
}

static void stop(void)
{
	raise(SIGSTOP);
}

static void stall_and_be_overtaken(uint64_t unused)
{
	(void)unused;
	node = 1;
	while_formatting = stop;
	FAILS(format("stalled", 0), EBUSY, "broke in");
}

TEST(only_force_overtakes_a_format_that_has_stopped_and_that_one_then_fails)
{
	for (uint32_t killed = 0; killed < 2; killed++) {
		pid_t child;

		blank_pool(32 * MIB);
		await_stop(child = start_child(stall_and_be_overtaken, 0));
		if (killed)
			kill_child(child);
		FAILS(format("second", 0), EBUSY, "-f");
		OK(format("second", FAMFS_FORMAT_FORCE));
		expect_pool_of("second");
		if (!killed) {
			kill(child, SIGCONT);
			expect_child_ok(child);
		}
	}
}

static int try_open(uint64_t by_node, uint64_t in_boot)
{
	struct famfs *fs;
	int err;

	node = by_node;
	boot = in_boot;
	err = famfs_open(pool, &(struct famfs_options){ .host = "a", .flags = FAMFS_MANUAL }, &fs);
	if (!err)
		famfs_close(fs);
	node = boot = 0;
	return err;
}

/* A handle that nobody polls has no heartbeat, like a stopped process. */
TEST(a_container_with_its_own_node_is_no_reboot)
{
	struct famfs *host;

	new_pool(32 * MIB);
	OK(try_open(1, 0));
	host = open_host("a", FAMFS_MANUAL);
	FAILS(try_open(1, 0), EADDRINUSE, "another device node");
	put_file(host, "f", MIB, 1);
	OK(evict("b", "a"));
	OK(try_open(1, 0));
}

TEST(a_reboot_and_a_slot_of_the_first_release_are_taken_over_as_ever)
{
	struct famfs *host;

	new_pool(32 * MIB);
	open_host("a", FAMFS_MANUAL);
	OK(try_open(1, 1));

	new_pool(32 * MIB);
	host = open_host("a", FAMFS_MANUAL);
	OK(pool_store(host->volume.pool, slot_word(&host->hosts, 0, SLOT_KERNEL), 0));
	expect_clean();
	OK(try_open(1, 0));
}

RUN(CASE(a_format_that_is_under_way_keeps_others_out),
    CASE(only_force_overtakes_a_format_that_has_stopped_and_that_one_then_fails),
    CASE(a_container_with_its_own_node_is_no_reboot),
    CASE(a_reboot_and_a_slot_of_the_first_release_are_taken_over_as_ever))
