// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <fcntl.h>
#include <libmount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/daxmode.h"
#include "lib/devices.h"
#include "lib/mounts.h"
#include "lib/remount.h"
#include "mount/watchdog.h"

struct request {
	struct mount_options options;
	const char *unknown;   /* an option that is refused, unless sloppy */
	const char *reported;  /* one that the kernel shows, and mount(8) hands back to remount */
	unsigned long cleared; /* the flags that options such as exec take away */
	bool remount, cto;
	const char *devices[FAMFS_DEVICES_MAX];
	size_t device_count;
};

static const char *set_host(struct mount_options *options, const char *host)
{
	const size_t length = strlen(host);

	if (length >= sizeof(options->host))
		return "the host's name is too long";
	memcpy(options->host, host, length + 1);
	return NULL;
}

static const char *set_watchdog(struct mount_options *options, const char *device)
{
	char real[PATH_MAX];

	if (!realpath(device, real))
		return "there is no such watchdog device";
	if (strlen(real) >= sizeof(options->watchdog))
		return "the watchdog's path is too long";
	memcpy(options->watchdog, real, strlen(real) + 1);
	return NULL;
}

static const char *set_watchdog_timeout(struct mount_options *options, const char *text)
{
	const uint32_t longest = WATCHDOG_TIMEOUT_MAX;
	double seconds = 0;
	const char *problem = parse_seconds(text, &seconds);

	if (problem || seconds < WATCHDOG_TIMEOUT_MIN || seconds > longest ||
	    seconds != (uint32_t)seconds)
		return problem ?: "a watchdog's timeout is from 2 to 1365 whole seconds";
	options->watchdog_timeout = (uint32_t)seconds;
	return NULL;
}

static const char *add_device(struct request *request, const char *path)
{
	if (!*path)
		return "device= needs a path";
	if (request->device_count == FAMFS_DEVICES_MAX)
		return "a pool has at most 16 devices";
	request->devices[request->device_count++] = path;
	return NULL;
}

/* An option that any file system takes, such as noexec; or one for mount(8), such as nofail. */
static bool take_generic(struct request *request, const char *option)
{
	const struct libmnt_optmap *kernel = mnt_get_builtin_optmap(MNT_LINUX_MAP);
	unsigned long left = KERNEL_FLAGS;
	char *rest = NULL;
	bool known;

	if (mnt_split_optstr(option, NULL, NULL, &rest, 0, 0))
		return false;
	known = !rest;
	free(rest);
	mnt_optstr_get_flags(option, &request->options.flags, kernel);
	mnt_optstr_get_flags(option, &left, kernel);
	request->cleared |= ~left;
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
		request->cto = !(options->nocto = option[0] == 'n');
	else if (!strcmp(option, "allow_other"))
		options->allow_other = true;
	else if (!strncmp(option, "host=", 5))
		return set_host(options, option + 5);
	else if (!strncmp(option, "device=", 7))
		return add_device(request, option + 7);
	else if (!strncmp(option, "timeout=", 8))
		return parse_seconds(option + 8, &options->timeout);
	else if (!strncmp(option, "watchdog=", 9))
		return set_watchdog(options, option + 9);
	else if (!strncmp(option, "watchdog_timeout=", 17))
		return set_watchdog_timeout(options, option + 17);
	else if (!strcmp(option, "watchdog_force"))
		options->watchdog_force = true;
	else if (!strncmp(option, "user_id=", 8) || !strncmp(option, "group_id=", 9) ||
		 !strcmp(option, "default_permissions"))
		request->reported = option;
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

/* Takes `list` over. */
static char *with_path(char *list, const char *path)
{
	char *longer = text_of("%s%s:", list ?: "", path);

	free(list);
	return longer;
}

/* Servers get the devices from their environment, and have another directory. */
static int export_devices(const struct request *request)
{
	char *own = must(strdup(getenv("FAMFS_DEVICES") ?: "")), *list = NULL, real[PATH_MAX];
	int status = EXIT_SUCCESS;

	for (char *rest = own, *path; (path = strsep(&rest, ":"));)
		if (*path)
			list = with_path(list, realpath(path, real) ?: path);
	for (size_t i = 0; i < request->device_count && !status; i++) {
		if (!realpath(request->devices[i], real))
			status = fail(request->devices[i], system_error());
		else if (strchr(real, ':'))
			status = complain(real, "a device's path can't have a colon in it");
		else
			list = with_path(list, real);
	}
	name_devices(list);
	free(list);
	free(own);
	return status;
}

static int list_mounted(const char *dir, struct famfs_device **devices, size_t *count)
{
	const int fd = open(dir, O_RDONLY | O_CLOEXEC);
	const int err =
		fd < 0 ? system_error()
		       : mount_list(fd, CALL_DEVICES, sizeof(**devices), (void **)devices, count);

	if (fd >= 0)
		close(fd);
	return err;
}

static int list_unmounted(const char *pool, struct famfs_device **devices, size_t *count)
{
	const struct famfs_options look = { .flags = FAMFS_OBSERVE | FAMFS_MANUAL };
	struct famfs *fs;
	int err = famfs_open(pool, &look, &fs);

	if (err)
		return err;
	err = famfs_devices(fs, devices, count);
	famfs_close(fs);
	return err;
}

/* `where` is the pool, or for a remount the directory. */
static int check_named(const struct request *request, const char *where)
{
	struct famfs_device *devices = NULL;
	size_t count = 0;
	uint32_t number;
	int err;

	if (!request->device_count)
		return EXIT_SUCCESS;
	err = (request->remount ? list_mounted : list_unmounted)(where, &devices, &count);
	for (size_t i = 0; i < request->device_count && !err; i++)
		if (device_number(devices, count, request->devices[i], &number))
			err = because(-ENXIO,
				      request->remount ? "%s is no device of this mount; naming "
							 "another needs a new mount"
						       : "%s is no device of this pool",
				      request->devices[i]);
	free(devices);
	return err ? fail(where, err) : EXIT_SUCCESS;
}

static void warn_of_missing(const struct mount_options *options)
{
	struct famfs_device *devices = NULL;
	size_t count = 0;

	if (list_mounted(options->dir, &devices, &count))
		complain(options->pool, "a device is missing; the system log says which");
	devices_warn(options->pool, devices, count);
	free(devices);
}

/* A CXL region comes up in system-ram mode at every boot, and fstab can run no command. */
static int set_modes(const struct request *request, const char *pool, enum if_online if_online)
{
	for (size_t i = 0; i <= request->device_count; i++) {
		const char *path = i ? request->devices[i - 1] : pool;
		const int err = dax_set_mode(path, if_online);

		if (err)
			return fail(path, err);
	}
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
	struct request request = { .options.timeout = -1 };
	struct mount_options *options = &request.options;
	bool fuse = false, module = false, set_mode = false, sloppy = false;
	const char *shadow, *host = getenv("FAMFS_HOST");
	const struct flag flags[] = {
		{ 'o', "options", "OPTS", parse_options, &request,
		  "ro, rw, fuse, nofuse, device=PATH, host=NAME, nocto, remount, ..." },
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

	parse_args(args, flags, 1, 2);
	if (!request.remount && request.reported)
		request.unknown = request.reported;
	if (request.unknown && !sloppy)
		bad_usage(args, "unknown mount option '%s'", request.unknown);
	if (fuse && module)
		bad_usage(args, "--fuse and --nofuse exclude each other");
	if (fuse || module)
		options->way = fuse ? MOUNT_FUSE : MOUNT_MODULE;
	if (request.remount)
		return check_named(&request, args->operands[args->count - 1])
			       ?: remount(args->operands[args->count - 1], options, request.cleared,
					  request.cto);
	if (args->count < 2)
		bad_usage(args, "missing operand");
	if (!options->watchdog[0] && (options->watchdog_timeout || options->watchdog_force))
		bad_usage(args, "watchdog_timeout and watchdog_force need watchdog=DEVICE");
	if (host && !options->host[0] && set_host(options, host))
		return complain("FAMFS_HOST", "the name is too long");
	options->flags |= (MS_NOSUID | MS_NODEV) & ~request.cleared;
	if (options->timeout < 0)
		options->timeout = 1;

	if (set_modes(&request, args->operands[0],
		      set_mode ? ONLINE_TAKE_OFFLINE : ONLINE_REFUSE) ||
	    find_paths(args->operands[0], args->operands[1], options) || export_devices(&request) ||
	    check_named(&request, options->pool))
		return EXIT_FAILURE;
	server_start(options, &outcome);
	if (outcome.error && outcome.no_module[0] && args->verbose)
		complain("no module", "%s", outcome.no_module);
	if (outcome.error)
		return complain(options->pool, "%s", outcome.why);
	if (outcome.lacks_devices)
		warn_of_missing(options);
	/* mount(8) is silent, unless something is other than expected. */
	if (strcmp(program_invocation_short_name, "mount.famfs") || args->verbose ||
	    outcome.no_module[0])
		announce(options, &outcome);
	return EXIT_SUCCESS;
}

const struct verb verb_mount = {
	.name = "mount",
	.run = run,
	.synopsis =
		"[--fuse|--nofuse] [-o OPTS] POOL DIR\n   or: famfs mount -o remount[,OPTS] DIR",
	.summary = "Mount a pool. It is read-write on the host that formatted it, and elsewhere\n"
		   "read-only unless -o rw. The kernel module serves if it can, and else FUSE",
};
