// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <limits.h>
#include <unistd.h>

#include "lib/mounts.h"

#define PRELOAD "libfamfs-preload.so"

/* As the shell has them. */
enum {
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127
};

/* Beside this program in a build directory, and in ../lib/famfs once installed. */
static bool find_preload(char found[PATH_MAX])
{
	static const char *const places[] = { PRELOAD, "../lib/famfs/" PRELOAD };
	char self[PATH_MAX];
	bool exists = false;

	if (!realpath("/proc/self/exe", self))
		return false;
	strrchr(self, '/')[1] = '\0';
	for (size_t i = 0; !exists && i < sizeof(places) / sizeof(*places); i++) {
		char *path = join_path(self, places[i]);

		exists = realpath(path, found);
		free(path);
	}
	return exists;
}

/* The preloaded library can't tell such files from those of any other file system. */
static void warn_of_hidden_files(void)
{
	if (!mounts_all())
		complain("warning", "no famfs mount is in sight, so nothing is zero-copy; give a "
				    "container the mount as a volume, not as a layer");
	for (const struct mount *mount = mounts_all(); mount; mount = mount->next)
		if (mount->fuse && mount->overlay)
			complain(
				mount->overlay,
				"warning: files are not zero-copy through overlayfs; use the famfs "
				"mount itself, or a bind mount of it");
}

static int run(struct args *args)
{
	const char *others = getenv("LD_PRELOAD");
	char preload[PATH_MAX], *list;
	int error;

	parse_args(args, NULL, 1, MANY);
	if (!find_preload(preload))
		return complain(PRELOAD, "not found beside this program, nor in ../lib/famfs");
	if (strpbrk(preload, " :"))
		return complain(preload, "the dynamic linker cannot preload from a path with a "
					 "space or a colon; install famfs elsewhere");
	/* Last, as a sanitizer's runtime has to be first. */
	list = others && *others ? text_of("%s:%s", others, preload) : text_of("%s", preload);
	if (!others || !strstr(others, PRELOAD))
		setenv("LD_PRELOAD", list, 1);
	free(list);
	if (args->verbose)
		setenv("FAMFS_RUN_VERBOSE", "1", 1);
	warn_of_hidden_files();
	execvp(args->operands[0], args->operands);
	error = errno;
	complain(args->operands[0], "%s", strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

const struct verb verb_run = {
	.name = "run",
	.run = run,
	.synopsis = "[-v] -- COMMAND...",
	.summary = "Run a command with zero-copy access to the files of FUSE mounts.\n"
		   "It needs your own access to the pool. -v says what goes to the kernel, and why",
	.has_command = true,
};
