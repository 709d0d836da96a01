// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <libmount.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "doctor/doctor.h"
#include "lib/devices.h"
#include "lib/pools.h"

#define HUGE_PAGES "/sys/kernel/mm/transparent_hugepage/enabled"
#define NEW_IDENTITY "rm -f /etc/machine-id && systemd-machine-id-setup   # or set FAMFS_HOST"

void diagnose(struct doctor *doctor, enum verdict verdict, const char *mend, const char *format,
	      ...)
{
	static const char *const words[] = { "ok", "advice", "problem" };
	char text[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	doctor->problems += verdict == PROBLEM;
	if (doctor->json) {
		json_object *item = json_item(doctor->json);

		json_text(item, "verdict", words[verdict]);
		json_text(item, "what", text);
		if (mend)
			json_text(item, "mend", mend);
		return;
	}
	printf("%-8s", words[verdict]);
	print_name(text);
	if (mend) {
		fputs("\n          ", stdout);
		print_name(mend);
	}
	putchar('\n');
}

/* The command, with a path that a shell takes as one word. free() it. */
static char *command_on(const char *command, const char *path)
{
	char *text = must(malloc(strlen(command) + 4 * strlen(path) + 4)),
	     *out = stpcpy(text, command);

	for (out = stpcpy(out, " '"); *path; path++)
		out = *path == '\'' ? stpcpy(out, "'\\''") : mempcpy(out, path, 1);
	stpcpy(out, "'");
	return text;
}

static void diagnose_path(struct doctor *doctor, enum verdict verdict, const char *command,
			  const char *path, const char *trouble)
{
	char *mend = command_on(command, path);

	diagnose(doctor, verdict, mend, "%s: %s", path, trouble);
	free(mend);
}

static void check_huge_pages(struct doctor *doctor)
{
	const struct setting policy = setting_of(HUGE_PAGES);

	if (strstr(policy.text, "[never]"))
		diagnose(doctor, doctor->has_devices ? PROBLEM : ADVICE,
			 "echo madvise >" HUGE_PAGES,
			 "huge pages are off, so mapped files fault by 4 KiB");
	else if (!policy.text[0])
		diagnose(doctor, ADVICE, NULL, "this kernel has no transparent huge pages");
	else
		diagnose(doctor, FINE, NULL, "huge pages are on");
}

static void check_fuse(struct doctor *doctor, bool has_module)
{
	const enum verdict bad = has_module && doctor->has_devices ? ADVICE : PROBLEM;

	if (access("/dev/fuse", F_OK))
		diagnose(doctor, bad, "modprobe fuse   # in a container, pass it /dev/fuse",
			 "no FUSE, so only the kernel module can mount");
	else if (eaccess("/dev/fuse", R_OK | W_OK))
		diagnose(doctor, bad, "chmod 666 /dev/fuse", "you may not use /dev/fuse");
	else if (geteuid() && access("/bin/fusermount3", X_OK) &&
		 access("/usr/bin/fusermount3", X_OK))
		diagnose(doctor, bad, "apt install fuse3",
			 "no fusermount3, so only root can mount");
	else
		diagnose(doctor, FINE, NULL, "FUSE is available");
}

static void check_identity(struct doctor *doctor)
{
	const char *name = getenv("FAMFS_HOST");

	if (name && *name)
		diagnose(doctor, FINE, NULL, "this host is '%s', by FAMFS_HOST", name);
	else if (strlen(setting_of("/etc/machine-id").text) != 32)
		diagnose(doctor, PROBLEM, NEW_IDENTITY,
			 "this machine has no id in /etc/machine-id");
	else
		diagnose(doctor, FINE, NULL, "this host has a machine id");
}

static void check_backing(struct doctor *doctor)
{
	struct libmnt_table *table = mnt_new_table_from_file("/proc/self/mountinfo");
	char *path = realpath(doctor->pool, NULL);
	struct libmnt_fs *fs =
		table && path ? mnt_table_find_mountpoint(table, path, MNT_ITER_BACKWARD) : NULL;

	if (fs && mnt_fs_match_fstype(fs, "tmpfs") && mnt_fs_get_option(fs, "huge", NULL, NULL))
		diagnose_path(
			doctor, ADVICE, "mount -o remount,huge=always", mnt_fs_get_target(fs),
			"a tmpfs without huge pages, where copies spend their time on faults");
	else if (fs && !mnt_fs_match_fstype(fs, "tmpfs,hugetlbfs"))
		diagnose(doctor, ADVICE, NULL,
			 "%s: on %s; a pool file is fastest on tmpfs or hugetlbfs", doctor->pool,
			 mnt_fs_get_fstype(fs));
	free(path);
	mnt_unref_table(table);
}

/* Joining is what finds another machine that has this one's identity. */
static bool check_joining(struct doctor *doctor, const struct target *target)
{
	struct famfs_info info;
	struct famfs *fs;
	const int err = target_open(target, 0, &fs) ?: famfs_info(fs, &info);

	if (!err)
		diagnose(doctor, FINE, NULL, "%s: holds famfs %s, and opens as host %s",
			 doctor->pool, info.uuid, info.host);
	else if (err == -EADDRINUSE)
		diagnose(doctor, PROBLEM, NEW_IDENTITY, "%s: %s", doctor->pool, why(err));
	else if (err == -EUCLEAN)
		diagnose_path(doctor, PROBLEM, "famfs fsck --repair", doctor->pool, why(err));
	else
		diagnose(doctor, PROBLEM, NULL, "%s: %s", doctor->pool, why(err));
	return !err;
}

static void check_members(struct doctor *doctor, const struct target *target)
{
	struct famfs_device *devices;
	uint32_t named;
	struct famfs *fs;
	size_t count;

	if (target_open(target, 0, &fs) || famfs_devices(fs, &devices, &count))
		return;
	if (device_number(devices, count, doctor->pool, &named))
		named = UINT32_MAX;
	for (const struct famfs_device *device = devices; count > 1 && device < devices + count;
	     device++) {
		if (device->flags & FAMFS_DEVICE_MISSING) {
			diagnose(doctor, PROBLEM,
				 "famfs doctor   # shows the state of every device here", "%s: %s",
				 doctor->pool, device->trouble);
			continue;
		}
		diagnose(doctor, device->flags & FAMFS_DEVICE_LEAVING ? ADVICE : FINE, NULL,
			 "%s: device #%u of the pool, %s, %s", device->path, device->number,
			 size_words(device->size).text, device_state_word(device));
		if (device->number != named)
			check_member(doctor, device->path);
	}
	free(devices);
}

static void check_pool(struct doctor *doctor, const struct target *target)
{
	const char *grant = "setfacl -m \"u:$USER:rw\"";
	struct stat st;

	if (!stat(doctor->pool, &st) && S_ISREG(st.st_mode))
		check_backing(doctor);
	if (eaccess(doctor->pool, R_OK)) {
		diagnose_path(doctor, PROBLEM, grant, doctor->pool,
			      "you have no access to the pool, so you can only use a mount of it");
		return;
	}
	if (eaccess(doctor->pool, W_OK))
		diagnose_path(doctor, ADVICE, grant, doctor->pool, "you may only read the pool");
	if (check_joining(doctor, target))
		check_members(doctor, target);
}

static int run(struct args *args)
{
	bool json = false;
	const struct flag flags[] = { JSON_FLAG(&json), { 0 } };
	struct doctor doctor = { 0 };
	struct target target = { 0 };
	bool has_module;
	char *missing = NULL;

	parse_args(args, flags, 0, 1);
	doctor.json = json ? json_new_list() : NULL;
	if (args->count) {
		const int err = target_find(args->operands[0], &target);

		/* A dax device in system-ram mode has no node, and is still worth a look. */
		missing = err ? must(strdup(why(err))) : NULL;
		doctor.pool = err ? args->operands[0] : target.pool;
	}
	check_devices(&doctor);
	check_huge_pages(&doctor);
	has_module = check_module(&doctor);
	check_fuse(&doctor, has_module);
	check_identity(&doctor);
	if (missing)
		diagnose(&doctor, PROBLEM, NULL, "%s: %s", doctor.pool, missing);
	else if (doctor.pool)
		check_pool(&doctor, &target);
	free(missing);
	if (json)
		json_print(doctor.json);
	return doctor.problems ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct verb verb_doctor = {
	.name = "doctor",
	.only_reads = true,
	.run = run,
	.synopsis = "[--json] [POOL]",
	.summary = "Check this machine's set-up, and say how to mend it. Exits 1 if it finds a "
		   "problem",
};
