// SPDX-License-Identifier: LGPL-2.1-or-later
/* The traps in the set-up of dax and pmem devices. */
#include "doctor/doctor.h"

#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "lib/daxmode.h"

#define HUGE_PAGE (UINT64_C(2) << 20)

static void diagnose_namespace(struct doctor *doctor, const char *device, const char *namespace,
			       const char *mode, const char *trouble)
{
	char *mend = text_of("ndctl create-namespace -f -e %s -m %s -M mem -a 2M   # erases it",
			     namespace, mode);

	diagnose(doctor, PROBLEM, mend, "%s: %s", device, trouble);
	free(mend);
}

/* `parent` is the sysfs directory of an NVDIMM device's personality, or of something else. */
static bool maps_in_device(struct doctor *doctor, const char *device, const char *parent,
			   const char *mode)
{
	const bool trapped = !strcmp(setting_of("%s/mode", parent).text, "pmem");

	if (trapped)
		diagnose_namespace(doctor, device, setting_of("%s/namespace", parent).text, mode,
				   "a map=dev namespace, which puts each host's page structures in "
				   "the shared memory");
	return trapped;
}

static void check_dax(struct doctor *doctor, struct daxctl_dev *device)
{
	const char *name = daxctl_dev_get_devname(device);
	const uint64_t alignment = daxctl_dev_get_align(device);
	const struct setting driver = dax_driver(device);
	const bool ram = !strcmp(driver.text, "kmem"), fsdev = !strcmp(driver.text, "fsdev_dax");
	const bool online = ram && dax_is_online(device);
	char *parent = text_of("/sys/bus/dax/devices/%s/..", name);
	char *to_devdax = text_of("daxctl reconfigure-device --mode=devdax %s%s",
				  online ? "--force " : "", name);
	/* `daxctl reconfigure-device --align` does set it, but then reports a failure. */
	char *realign = text_of("daxctl disable-device %s && echo %" PRIu64
				" >/sys/bus/dax/devices/%s/align; daxctl enable-device %s",
				name, HUGE_PAGE, name, name);
	const struct setting namespace = setting_of("%s/namespace", parent);

	doctor->has_devices = true;
	doctor->needs_module |= fsdev;
	if (online)
		diagnose(doctor, PROBLEM, to_devdax,
			 "%s: in system-ram mode, where this host takes the memory for its own",
			 name);
	else if (ram || !driver.text[0])
		diagnose(doctor, PROBLEM, to_devdax, "%s: %s; famfs mount mends that, too", name,
			 ram ? "in system-ram mode, and offline" : "disabled");
	else if (alignment != HUGE_PAGE && namespace.text[0])
		diagnose_namespace(doctor, name, namespace.text, "devdax", "not aligned to 2 MiB");
	else if (alignment != HUGE_PAGE)
		diagnose(doctor, PROBLEM, realign, "%s: aligned to %s, and famfs maps by 2 MiB",
			 name, size_words(alignment).text);
	else if (!maps_in_device(doctor, name, parent, "devdax"))
		diagnose(doctor, FINE, NULL, "%s: %s, %s, aligned to 2 MiB", name,
			 fsdev ? driver.text : "devdax",
			 size_words(daxctl_dev_get_size(device)).text);
	free(parent);
	free(to_devdax);
	free(realign);
}

static void check_auto_online(struct doctor *doctor)
{
	if (dax_goes_online())
		diagnose(doctor, PROBLEM,
			 "echo offline >" AUTO_ONLINE
			 "   # and boot with memhp_default_state=offline",
			 "new memory is put online by itself (%s), which wipes a shared dax device "
			 "that comes up in system-ram mode",
			 setting_of(AUTO_ONLINE).text);
}

static void check_all_dax(struct doctor *doctor, const char *path)
{
	struct daxctl_region *region;
	struct daxctl_ctx *context;
	struct daxctl_dev *device;

	if (daxctl_new(&context))
		return;
	if (!path) {
		daxctl_region_foreach(context, region)
			daxctl_dev_foreach(region, device)
				if (daxctl_dev_get_size(device))
					check_dax(doctor, device);
	} else if ((device = dax_find(context, path))) {
		check_dax(doctor, device);
	}
	daxctl_unref(context);
}

static void check_pmem(struct doctor *doctor, const char *block)
{
	const char *name = strrchr(block, '/') + 1;
	char *link = join_path(block, "device"), *parent = realpath(link, NULL);
	const char *own = parent ? strrchr(parent, '/') + 1 : "";
	const struct setting claimed = setting_of("%s/namespace", link);
	const char *namespace = claimed.text[0] ? claimed.text : own;

	doctor->has_devices = doctor->needs_module = true;
	if (!strncmp(own, "btt", 3) || !strcmp(setting_of("%s/mode", link).text, "raw"))
		diagnose_namespace(doctor, name, namespace, "fsdax",
				   "a raw or sector namespace, which cannot be mapped directly");
	else if (!maps_in_device(doctor, name, link, "fsdax"))
		diagnose(doctor, FINE, NULL, "%s: fsdax", name);
	free(link);
	free(parent);
}

static bool is_wanted(const char *path, const char *block)
{
	char numbers[32];
	struct stat st;

	if (!path)
		return true;
	if (stat(path, &st) || !S_ISBLK(st.st_mode))
		return false;
	snprintf(numbers, sizeof(numbers), "%u:%u", major(st.st_rdev), minor(st.st_rdev));
	return !strcmp(numbers, setting_of("%s/dev", block).text);
}

static void check_all_pmem(struct doctor *doctor, const char *path)
{
	glob_t blocks;

	if (glob("/sys/block/pmem*", 0, NULL, &blocks))
		return;
	for (size_t i = 0; i < blocks.gl_pathc; i++)
		if (is_wanted(path, blocks.gl_pathv[i]))
			check_pmem(doctor, blocks.gl_pathv[i]);
	globfree(&blocks);
}

void check_devices(struct doctor *doctor)
{
	check_all_dax(doctor, doctor->pool);
	if (doctor->has_devices)
		check_auto_online(doctor);
	check_all_pmem(doctor, doctor->pool);
}

void check_member(struct doctor *doctor, const char *path)
{
	check_all_dax(doctor, path);
	check_all_pmem(doctor, path);
}
