/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Hard links, special files, atime, extended attributes and ACLs. */
#include <linux/posix_acl.h>
#include <sys/sysmacros.h>

#include "fs/fs.h"
#include "support.h"

#define ACCESS "system.posix_acl_access"
#define DEFAULT "system.posix_acl_default"

static struct famfs *a, *b;

/* `b` reads the log only when it is asked something. */
static void two_hosts(void)
{
	new_pool(32 * MIB);
	a = open_host("a", 0);
	b = open_host("b", FAMFS_MANUAL);
}

static int change(struct famfs_change one)
{
	one.dir = one.dir ?: FAMFS_ROOT;
	return famfs_commit(a, &one, 1, 0);
}

static int add_name(famfs_id id, const char *name)
{
	return change((struct famfs_change){ .kind = FAMFS_LINK, .id = id, .name = name });
}

static int move(const char *from, const char *to, uint32_t flags)
{
	return famfs_rename(a, FAMFS_ROOT, from, FAMFS_ROOT, to, flags);
}

/* Each letter is a name in the root, and the file has no other. */
static void expect_names(struct famfs *fs, famfs_id id, const char *letters)
{
	for (const char *letter = letters; *letter; letter++) {
		const struct famfs_stat st = stat_of(fs, text("%c", *letter));

		assert_int_equal(st.id, id);
		assert_int_equal(st.nlink, strlen(letters));
	}
}

TEST(a_file_lasts_as_long_as_any_of_its_names)
{
	struct famfs_entry *entries;
	size_t count;
	famfs_id id;

	two_hosts();
	id = put_file(a, "f", 5000, 1);
	OK(add_name(id, "g") ?: add_name(id, "h"));
	FAILS(add_name(id, "g"), EEXIST, "");
	FAILS(add_name(FAMFS_ROOT, "d"), EPERM, "");
	expect_names(b, id, "fgh");
	assert_int_equal(usage_of(b).used, 2 * PAGE);
	OK(famfs_list(b, FAMFS_ROOT, &entries, &count));
	assert_true(count == 3 && entries[2].st.id == id && entries[2].st.size == 5000);
	free(entries);
	OK(famfs_unlink(a, FAMFS_ROOT, "f"));
	pass_checkpoints(a);
	expect_names(b, id, "gh");
	assert_true(stat_of(b, "g").flags & FAMFS_STAT_SUMMED);
	OK(famfs_unlink(a, FAMFS_ROOT, "h"));
	EXPECT_FILE(b, "g", 5000, 1);
	expect_clean();
	open_file(a, "g", 0);
	OK(famfs_unlink(a, FAMFS_ROOT, "g"));
	FAILS(add_name(id, "back"), ENOENT, "");
	close_host(a);
	assert_int_equal(usage_of(b).used, 0);
}

TEST(renames_treat_each_link_as_a_name_of_its_own)
{
	famfs_id one, two;

	two_hosts();
	one = put_file(a, "a", 10, 1);
	two = put_file(a, "x", 20, 2);
	OK(add_name(one, "b") ?: add_name(one, "c") ?: add_name(two, "y") ?: add_name(two, "z"));
	OK(move("a", "b", 0));
	expect_names(b, one, "abc");
	OK(move("b", "x", 0));
	expect_names(b, one, "axc");
	expect_names(b, two, "yz");
	OK(move("c", "y", FAMFS_EXCHANGE));
	expect_names(b, one, "axy");
	OK(move("z", "a", 0));
	put_file(a, "c", 30, 3);
	pass_checkpoints(a);
	expect_names(b, one, "xy");
	expect_names(b, two, "a");
	EXPECT_FILE(b, "a", 20, 2);
	expect_clean();
}

TEST(a_link_gives_a_draft_its_first_name_and_a_file_has_a_limit_of_them)
{
	uint8_t *bytes = bytes_of(1, 9000);
	struct famfs_file *draft;

	new_pool(128 * MIB);
	a = open_host("a", 0);
	OK(famfs_draft(a, 0, NULL, &draft));
	OK(famfs_write(draft, bytes, 9000, 0));
	OK(add_name(famfs_file_id(draft), "f"));
	EXPECT_FILE(open_host("b", FAMFS_OBSERVE), "f", 9000, 1);
	for (uint32_t i = 1; i < FAMFS_LINKS_MAX; i++)
		OK(add_name(famfs_file_id(draft), text("%u", i)));
	FAILS(add_name(famfs_file_id(draft), "more"), EMLINK, "");
	expect_clean();
	free(bytes);
}

static int note_event(void *context, const struct famfs_event *event)
{
	if (event->name)
		sprintf(strchr(context, '\0'), "%c%s%u ", event->has_name ? '+' : '-', event->name,
			event->node ? event->node->st.nlink : 0);
	return 0;
}

static void expect_events(struct famfs_watch *watch, const char *wanted)
{
	char found[100] = "";

	OK(famfs_sync(b) ?: famfs_watch_drain(watch, note_event, found));
	assert_string_equal(found, wanted);
}

TEST(watchers_hear_of_the_name_that_came_or_went)
{
	struct famfs_watch *watch;
	famfs_id id;

	two_hosts();
	id = put_file(a, "f", 1, 1);
	OK(famfs_watch_open(b, 0, &watch));
	OK(add_name(id, "g"));
	expect_events(watch, "+g2 ");
	OK(famfs_unlink(a, FAMFS_ROOT, "f"));
	expect_events(watch, "-f1 ");
	OK(add_name(id, "h"));
	pass_checkpoints(a);
	expect_events(watch, "+h2 ");
	OK(famfs_unlink(a, FAMFS_ROOT, "h"));
	pass_checkpoints(a);
	expect_events(watch, "-h1 ");
}

TEST(a_salvage_keeps_links_together)
{
	famfs_id summed, plain, gone;
	uint64_t position;

	two_hosts();
	summed = put_file(a, "f", 5000, 1);
	gone = put_file(a, "x", 10, 2);
	OK(famfs_create(a, FAMFS_ROOT, "p", NULL, &plain));
	OK(add_name(summed, "g") ?: add_name(plain, "q") ?: add_name(gone, "y"));
	position = info_of(a).position;
	OK(famfs_unlink(a, FAMFS_ROOT, "y"));
	OK(famfs_unlink(a, FAMFS_ROOT, "x") ?: add_name(summed, "y"));
	close_host(a);
	close_host(b);
	lose_frame(position);
	assert_true(check_pool(FAMFS_REPAIR).lost);
	expect_clean();
	a = open_host("a", 0);
	expect_names(a, summed, "fgy");
	EXPECT_FILE(a, "y", 5000, 1);
	FAILS(famfs_lookup(a, FAMFS_ROOT, "x", NULL), ENOENT, "");
	assert_int_equal(stat_of(a, "lost+found/unverified/p").id, plain);
	assert_int_equal(stat_of(a, "lost+found/unverified/q").id, plain);
}

TEST(special_files_and_atimes_are_kept)
{
	static const uint32_t types[] = { S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK };
	struct famfs_file *file;

	two_hosts();
	FAILS(change((struct famfs_change){ .kind = FAMFS_MKNOD, .name = "d", .type = S_IFDIR }),
	      EINVAL, "special");
	for (uint32_t i = 0; i < COUNT(types); i++) {
		OK(change((struct famfs_change){ .kind = FAMFS_MKNOD,
						 .name = text("%u", i),
						 .type = types[i],
						 .size = makedev(4000, 1000000 + i) }));
		OK(change((struct famfs_change){ .kind = FAMFS_SETATTR,
						 .id = stat_of(a, text("%u", i)).id,
						 .attr.set = FAMFS_SET_ATIME,
						 .atime = -(int64_t)i }));
		OK(famfs_setattr(a, stat_of(a, text("%u", i)).id,
				 &(struct famfs_attr){ FAMFS_SET_MTIME, .mtime = 7 }));
	}
	pass_checkpoints(a);
	for (uint32_t i = 0; i < COUNT(types); i++) {
		const struct famfs_stat st = stat_of(b, text("%u", i));

		assert_int_equal(st.mode, types[i] | 0644);
		assert_int_equal(st.rdev, i < 2 ? 0 : makedev(4000, 1000000 + i));
		assert_true(st.atime == -(int64_t)i && st.mtime == 7);
		FAILS(famfs_file_open(b, st.id, FAMFS_WRITE, &file), ENXIO, "special");
	}
	expect_clean();
}

static int set(famfs_id id, const char *name, const void *value, size_t size, uint32_t flags)
{
	return change((struct famfs_change){ .kind = value ? FAMFS_SET_XATTR : FAMFS_REMOVE_XATTR,
					     .flags = flags,
					     .id = id,
					     .name = name,
					     .target = value,
					     .size = size });
}

static void expect_xattr(famfs_id id, const char *name, const void *value, size_t size)
{
	char found[FAMFS_XATTR_MAX];

	OK(famfs_sync(b));
	assert_int_equal(OK(famfs_getxattr(b, id, name, found, sizeof(found))), size);
	assert_memory_equal(found, value, size);
}

TEST(attributes_are_kept_within_their_limits)
{
	uint8_t *large = bytes_of(1, FAMFS_XATTR_MAX + 1);
	char names[32];
	famfs_id id;

	two_hosts();
	id = put_file(a, "f", 100, 1);
	OK(set(id, "user.a", "one", 3, 0) ?: set(id, "trusted.b", "", 0, 0));
	OK(set(id, "user.a", "t\0wo", 4, FAMFS_EXISTING));
	FAILS(set(id, "user.a", "", 0, FAMFS_NOREPLACE), EEXIST, "");
	FAILS(set(id, "user.c", "", 0, FAMFS_EXISTING), ENODATA, "");
	FAILS(set(id, "user.c", NULL, 0, 0), ENODATA, "");
	FAILS(set(id, "other.c", "", 0, 0), EOPNOTSUPP, "");
	FAILS(set(id, text("user.%0251u", 0), "", 0, 0), ERANGE, "255");
	FAILS(set(id, "user.c", large, FAMFS_XATTR_MAX + 1, 0), E2BIG, "4096");
	FAILS(famfs_getxattr(a, id, "user.a", names, 3), ERANGE, "");
	FAILS(famfs_listxattr(a, id, names, 16), ERANGE, "");
	assert_int_equal(famfs_listxattr(a, id, names, sizeof(names)), 17);
	assert_memory_equal(names, "user.a\0trusted.b", 17);
	for (uint32_t i = 0; i < 15; i++)
		OK(set(FAMFS_ROOT, text("user.%0250u", i), large, FAMFS_XATTR_MAX, 0));
	FAILS(set(FAMFS_ROOT, "user.more", large, FAMFS_XATTR_MAX, 0), ENOSPC, "65536");
	OK(set(FAMFS_ROOT, text("user.%0250u", 3), NULL, 0, 0));
	pass_checkpoints(a);
	expect_xattr(id, "user.a", "t\0wo", 4);
	expect_xattr(id, "trusted.b", "", 0);
	expect_xattr(FAMFS_ROOT, text("user.%0250u", 14), large, FAMFS_XATTR_MAX);
	assert_int_equal(famfs_listxattr(b, FAMFS_ROOT, NULL, 0), 14 * 256);
	EXPECT_FILE(b, "f", 100, 1);
	expect_clean();
	free(large);
}

/* One that names a user, and stands for these permissions. */
#define ACL(mode)                                                                                  \
	(const uint32_t[]){ 2,	  ACL_USER_OBJ | ((mode) >> 6) << 16,                              \
			    ~0U,  ACL_USER | 7 << 16,                                              \
			    1234, ACL_GROUP_OBJ,                                                   \
			    ~0U,  ACL_MASK | ((mode) >> 3 & 7) << 16,                              \
			    ~0U,  ACL_OTHER | ((mode)&7) << 16,                                    \
			    ~0U },                                                                 \
		44

TEST(acls_follow_the_mode_and_are_inherited)
{
	static const uint32_t plain[] = { 2,   ACL_USER_OBJ | 4 << 16, ~0U, ACL_GROUP_OBJ,
					  ~0U, ACL_OTHER | 1 << 16,    ~0U };
	famfs_id file, dir;

	two_hosts();
	OK(set(FAMFS_ROOT, DEFAULT, ACL(0750), 0));
	OK(famfs_create(a, FAMFS_ROOT, "f", &(struct famfs_attr){ FAMFS_SET_MODE, 0666 }, &file));
	OK(famfs_mkdir(a, FAMFS_ROOT, "d", NULL, &dir));
	assert_int_equal(stat_of(b, "f").mode, S_IFREG | 0640);
	expect_xattr(file, ACCESS, ACL(0640));
	expect_xattr(dir, DEFAULT, ACL(0750));
	OK(famfs_setattr(a, file, &(struct famfs_attr){ FAMFS_SET_MODE, 02604 }));
	expect_xattr(file, ACCESS, ACL(0604));
	OK(set(file, ACCESS, ACL(0571), 0));
	assert_int_equal(stat_of(b, "f").mode, S_IFREG | 02571);
	OK(set(file, ACCESS, plain, sizeof(plain), FAMFS_DROP_SETGID));
	assert_int_equal(stat_of(b, "f").mode, S_IFREG | 0401);
	assert_int_equal(famfs_listxattr(b, file, NULL, 0), 0);
	FAILS(set(file, ACCESS, plain, sizeof(plain) - 8, 0), EINVAL, "ACL");
	FAILS(set(file, DEFAULT, ACL(0700), 0), EACCES, "directory");
	expect_clean();
}

TEST(the_log_grows_for_inherited_acls)
{
	/* Here the log has a fixed length at first, so its space grows only at the last moment. */
	new_pool(256 * MIB);
	a = open_host("a", 0);
	OK(set(FAMFS_ROOT, DEFAULT, ACL(0750), 0));
	for (uint32_t i = 0; i < 5000; i++)
		OK(famfs_create(a, FAMFS_ROOT, text("%u", i), NULL, NULL));
}

RUN(CASE(a_file_lasts_as_long_as_any_of_its_names),
    CASE(renames_treat_each_link_as_a_name_of_its_own),
    CASE(a_link_gives_a_draft_its_first_name_and_a_file_has_a_limit_of_them),
    CASE(watchers_hear_of_the_name_that_came_or_went), CASE(a_salvage_keeps_links_together),
    CASE(special_files_and_atimes_are_kept), CASE(attributes_are_kept_within_their_limits),
    CASE(acls_follow_the_mode_and_are_inherited), CASE(the_log_grows_for_inherited_acls))
