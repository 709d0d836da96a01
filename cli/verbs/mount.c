// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <libmount.h>
#include <sys/stat.h>

#include "lib/daxmode.h"
#include "lib/mounts.h"

#define KERNEL_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME | MS_SYNCHRONOUS | MS_DIRSYNC)

struct request {
	struct mount_options options;
	const char *unknown; /* an option that is refused, unless sloppy */
	bool remount;
};

static const char *set_host(struct mount_options *options, const char *host)
{
	const size_t length = strlen(host);

	if (length >= sizeof(options->host))
		return "the host's name is too long";
	memcpy(options->host, host, length + 1);
	return NULL;
}

/* An option that any file system takes, such as noexec; or one for mount(8), such as nofail. */
static bool take_generic(struct request *request, const char *option)
{
	const struct libmnt_optmap *kernel = mnt_get_builtin_optmap(MNT_LINUX_MAP);
	char *rest = NULL;
	bool known;

	if (mnt_split_optstr(option, NULL, NULL, &rest, 0, 0))
		return false;
	known = !rest;
	free(rest);
	mnt_optstr_get_flags(option, &request->options.flags, kernel);
	request->remount |= !!(request->options.flags & MS_REMOUNT);
	request->options.flags &= KERNEL_FLAGS;
	return known;
}

static const char *take_option(struct request *request, const char *option)
{
	struct mount_options *options = &request->options;

	if (!strcmp(option, "ro") || !strcmp(option, "rw"))
		options->access = option[1] == 'o' ? MOUNT_RO : MOUNT_RW;
	else if (!strcmp(option, "fuse") || !strcmp(option, "nofuse"))
		options->way = option[0] == 'f' ? MOUNT_FUSE : MOUNT_MODULE;
	else if (!strcmp(option, "cto") || !strcmp(option, "nocto"))
		options->nocto = option[0] == 'n';
	else if (!strcmp(option, "allow_other"))
		options->allow_other = true;
	else if (!strncmp(option, "host=", 5))
		return set_host(options, option + 5);
	else if (!strncmp(option, "timeout=", 8))
		return parse_seconds(option + 8, &options->timeout);
	else if (!take_generic(request, option))
		request->unknown = option;
	return NULL;
}

static const char *parse_options(const char *text, void *value)
{
	const char *problem = NULL;

	/* In place: the text is one of this program's arguments. */
	for (char *rest = (char *)text, *option; !problem && (option = strsep(&rest, ","));)
		if (*option)
			problem = take_option(value, option);
	return problem;
}

static int find_paths(const char *pool, const char *dir, struct mount_options *options)
{
	const struct mount *mount;
	struct stat st;

	if (!realpath(pool, options->pool))
		return fail(pool, system_error());
	mount = mount_of_path(dir);
	if (!realpath(dir, options->dir) || stat(dir, &st)) {
		const int err = system_error();

		if (mount && err == -ENOTCONN)
			return complain(dir,
					"a mount whose server has died; run 'famfs umount' on it");
		return fail(dir, err);
	}
	if (!S_ISDIR(st.st_mode))
		return complain(dir, "%s", strerror(ENOTDIR));
	if (mount && !strcmp(mount->dir, options->dir))
		return complain(dir, "%s is mounted here already", mount->source);
	return EXIT_SUCCESS;
}

static void announce(const struct mount_options *options, const struct mount_outcome *outcome)
{
	print_name(options->pool);
	fputs(" is mounted on ", stdout);
	print_name(options->dir);
	printf(", %s, through %s", outcome->read_only ? "read-only" : "read-write",
	       outcome->fuse ? "FUSE" : "the kernel module");
	if (outcome->no_module[0]) {
		fputs(" (no module: ", stdout);
		print_name(outcome->no_module);
		putchar(')');
	}
	putchar('\n');
	if (outcome->read_only && options->access == MOUNT_RW_IF_FORMATTED_HERE)
		puts("To write from this host, mount with -o rw.");
}

static int run(struct args *args)
{
	struct request request = { .options = { .flags = MS_NOSUID | MS_NODEV, .timeout = 1 } };
	struct mount_options *options = &request.options;
	bool fuse = false, module = false, set_mode = false, sloppy = false;
	const char *shadow, *host = getenv("FAMFS_HOST");
	const struct flag flags[] = {
		{ 'o', "options", "OPTS", parse_options, &request,
		  "ro, rw, fuse, nofuse, host=NAME, nocto, allow_other, noexec, ..." },
		{ 'f', "fuse", NULL, NULL, &fuse, "use FUSE" },
		{ 'F', "nofuse", NULL, NULL, &module, "use the kernel module, or fail" },
		{ 't', "timeout", "S", parse_seconds, &options->timeout,
		  "FUSE: cache attributes for S seconds" },
		{ 'u', "nouseraccess", NULL, NULL, &options->owner_only,
		  "FUSE: keep other users out" },
		{ 'p', "nodefaultperm", NULL, NULL, &options->no_permissions,
		  "FUSE: check no permissions" },
		{ 'd', "debug", NULL, NULL, &options->debug, "the server logs to stderr too" },
		{ 'M', "set-daxmode", NULL, NULL, &set_mode,
		  "set devdax mode even if the memory is online" },
		{ 's', "sloppy", NULL, NULL, &sloppy, "ignore unknown OPTS" },
		{ 'L', "load-module", NULL, NULL, NULL, "load the module, as is done anyway" },
		{ 'S', "shadow", "DIR", parse_text, &shadow, "accepted, with no effect" },
		IGNORED_FLAG('m', "mmap"),
		IGNORED_FLAG('r', "read"),
		IGNORED_FLAG('n', "no-mtab"),
		{ 0 },
	};
	struct mount_outcome outcome;
	int err;

	if (host && set_host(options, host))
		return complain("FAMFS_HOST", "the name is too long");
	parse_args(args, flags, 2, 2);
	if (request.unknown && !sloppy)
		bad_usage(args, "unknown mount option '%s'", request.unknown);
	if (request.remount)
		bad_usage(args, "cannot remount; unmount, and mount with the new options");
	if (fuse && module)
		bad_usage(args, "--fuse and --nofuse exclude each other");
	if (fuse || module)
		options->way = fuse ? MOUNT_FUSE : MOUNT_MODULE;

	/* A CXL region comes up in system-ram mode at every boot, and fstab can run no command. */
	err = dax_set_mode(args->operands[0], set_mode ? ONLINE_TAKE_OFFLINE : ONLINE_REFUSE);
	if (err)
		return fail(args->operands[0], err);
	if (find_paths(args->operands[0], args->operands[1], options))
		return EXIT_FAILURE;
	server_start(options, &outcome);
	if (outcome.error && outcome.no_module[0] && args->verbose)
		complain("no module", "%s", outcome.no_module);
	if (outcome.error)
		return complain(options->pool, "%s", outcome.why);
	/* mount(8) is silent, unless something is other than expected. */
	if (strcmp(program_invocation_short_name, "mount.famfs") || args->verbose ||
	    outcome.no_module[0])
		announce(options, &outcome);
	return EXIT_SUCCESS;
}

const struct verb verb_mount = {
	.name = "mount",
	.run = run,
	.synopsis = "[--fuse|--nofuse] [-o OPTS] POOL DIR",
	.summary = "Mount a pool. It is read-write on the host that formatted it, and elsewhere\n"
		   "read-only unless -o rw. The kernel module serves if it can, and else FUSE",
};
