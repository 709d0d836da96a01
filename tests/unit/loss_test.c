/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A device fails, is lost, or comes back. */
#include "devices.h"
#include "fs/fs.h"

static struct famfs *a;

static void lose(uint32_t lost)
{
	const uint32_t kept = !lost;
	struct famfs_verdict verdict;
	char said[100] = "";

	a = new_devices(2);
	put_on(a, "lost", MIB, 1U << lost);
	put_on(a, "kept", MIB, 1U << kept);
	close_all(NULL);
	unlink(device(lost));
	name_pool_by(kept);
	if (!lost) {
		FAILS(famfs_open(pool, NULL, &a), EHOSTDOWN, device(0));
		FAILS(famfs_replace_hub(pool, "#1", NULL), EHOSTDOWN, "does not name it");
		assert_int_equal(
			famfs_replace_hub(pool, device(0), &(struct famfs_options){ .host = "a" }),
			0);
	}
	a = open_host("a", 0);
	FAILS(path_holds(a, "lost", MIB, MIB), EIO, device(lost));
	put_file(a, "new", 5 * MIB, 1);
	pass_checkpoints(a);
	OK(famfs_check(pool, &(struct famfs_options){ .host = "a" }, 0, note_path, said, &verdict));
	assert_string_equal(said, "/lost ");
	FAILS(remove_device(a, device(lost), 0), EIO, "--lost");
	OK(remove_device(a, device(lost), FAMFS_DEVICE_LOST));
	FAILS(path_holds(a, "lost", MIB, MIB), ENOENT, "");
	EXPECT_FILE(a, "kept", MIB, MIB);
	EXPECT_FILE(a, "new", 5 * MIB, 1);
	expect_clean();
}

static void replace_hub_by(uint64_t index)
{
	_exit(!famfs_replace_hub(device((uint32_t)index), "#0", NULL));
}

/* Runs first: cmocka takes SIGBUS back from the library after each case. */
TEST(a_device_that_fails_in_use_gets_nothing_new)
{
	struct famfs_device *devices;
	size_t count;

	a = new_devices(2);
	put_on(a, "there", MIB, 1U << 1);
	put_file(a, "ballast", 8 * MIB, 1);
	assert_return_code(truncate(device(1), 0), errno);
	FAILS(path_holds(a, "there", MIB, MIB), EIO, "");
	OK(famfs_devices(a, &devices, &count));
	assert_non_null(strstr(devices[1].trouble, "has failed"));
	free(devices);
	put_file(a, "new", 4 * MIB, 1);
	assert_int_equal(devices_of(a, "new"), 1);
	close_all(NULL);
}

TEST(only_the_files_on_a_lost_device_go)
{
	lose(1);
}

TEST(all_names_survive_the_loss_of_the_hub)
{
	lose(0);
}

TEST(a_hub_that_comes_back_is_one_no_more)
{
	a = new_devices(2);
	put_on(a, "back", MIB, 1U << 0);
	close_all(NULL);
	hide(0);
	name_pool_by(1);
	OK(famfs_replace_hub(pool, "#0", NULL));
	bring_back(0);
	a = open_host("a", 0);
	FAILS(remove_device(a, device(1), 0), EINVAL, "add another");
	OK(famfs_add_device(a, device(2), DEVICE_SIZE, 0) ?: remove_device(a, device(1), 0));
	name_pool_by(2);
	EXPECT_FILE(open_host("b", 0), "back", MIB, MIB);
	expect_clean();
}

TEST(a_mirror_that_comes_back_is_used_again)
{
	a = new_devices(2);
	close_all(NULL);
	hide(1);
	pass_checkpoints(open_host("a", 0));
	close_all(NULL);
	bring_back(1);
	put_on(open_host("a", 0), "late", MIB, 1U << 1);
	close_all(NULL);
	unlink(device(0));
	name_pool_by(1);
	OK(famfs_replace_hub(pool, "#0", NULL));
	EXPECT_FILE(open_host("a", 0), "late", MIB, MIB);
}

TEST(a_lost_hub_is_replaced_once)
{
	int first, second;
	pid_t child;

	a = new_devices(3);
	close_all(NULL);
	unlink(device(0));
	child = start_child(replace_hub_by, 1);
	usleep(500000);
	waitpid(start_child(replace_hub_by, 2), &second, 0);
	waitpid(child, &first, 0);
	assert_int_equal(WEXITSTATUS(first) + WEXITSTATUS(second), 1);
}

TEST(a_hub_that_no_roster_names_is_damage)
{
	a = new_devices(1);
	assert_int_equal(members_set_hub(a->volume.members, 3), -EUCLEAN);
}

RUN(CASE(a_device_that_fails_in_use_gets_nothing_new), CASE(only_the_files_on_a_lost_device_go),
    CASE(all_names_survive_the_loss_of_the_hub), CASE(a_hub_that_comes_back_is_one_no_more),
    CASE(a_mirror_that_comes_back_is_used_again), CASE(a_lost_hub_is_replaced_once),
    CASE(a_hub_that_no_roster_names_is_damage))
