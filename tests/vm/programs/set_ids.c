// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * set_ids DIR
 *
 * Has each kind of user change a setuid or setgid file in each way, and prints the result and
 * the mode that is left. It leaves the files, for another host to look at.
 */
#include "check.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define OWNER 1000
#define OTHER 1001
#define GROUP 2000

static const mode_t modes[] = { 02666, 02676, 06666 };

static const struct user {
	const char *name;
	uid_t id; /* also of its first group */
	bool in_group;
} users[] = {
	{ "root", 0, false },	   { "owner", OWNER, false },	 { "owner-member", OWNER, true },
	{ "member", OTHER, true }, { "outsider", OTHER, false },
};

static const char *const ways[] = {
	"overwrite", "append", "sendfile", "truncate", "reopen", "fallocate", "chgrp", "chown",
};

static ssize_t change(const char *way, const char *name, int fd, int source)
{
	if (!strcmp(way, "overwrite"))
		return pwrite(fd, "x", 1, 0);
	if (!strcmp(way, "append"))
		return write(fd, "x", 1);
	if (!strcmp(way, "sendfile"))
		return sendfile(fd, source, &(off_t){ 0 }, 1);
	if (!strcmp(way, "truncate"))
		return ftruncate(fd, 1);
	if (!strcmp(way, "reopen"))
		return close(open(name, O_WRONLY | O_TRUNC));
	if (!strcmp(way, "fallocate"))
		return fallocate(fd, 0, 0, 2 * PAGE);
	return fchown(fd, -1, strcmp(way, "chgrp") ? (gid_t)-1 : OWNER);
}

static void try(mode_t mode, const struct user *user, const char *way, int source)
{
	char name[64];
	struct stat st;
	int fd, error;

	snprintf(name, sizeof(name), "%o-%s-%s", mode, user->name, way);
	fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0666);
	/* After this write the kernel remembers that there is no bit to take away. */
	CHECK(fd >= 0 && write(fd, "text", 4) == 4);
	CHECK(!fchown(fd, OWNER, GROUP) && !fchmod(fd, mode));

	CHECK(!setgroups(user->in_group, &(gid_t){ GROUP }));
	CHECK(!setegid(user->id) && !seteuid(user->id));
	error = change(way, name, fd, source) < 0 ? errno : 0;
	CHECK(!seteuid(0) && !setegid(0));

	CHECK(!fstat(fd, &st) && !close(fd));
	printf("%s: %s, %o\n", name, strerror(error), st.st_mode & 07777);
}

int main(int argc, char **argv)
{
	const int source = open("/proc/self/exe", O_RDONLY);

	CHECK(argc == 2 && source >= 0 && !chdir(argv[1]));
	for (size_t m = 0; m < COUNT(modes); m++)
		for (size_t u = 0; u < COUNT(users); u++)
			for (size_t w = 0; w < COUNT(ways); w++)
				try(modes[m], &users[u], ways[w], source);
	return 0;
}
