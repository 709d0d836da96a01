// SPDX-License-Identifier: LGPL-2.1-or-later
/* Is the kernel module there, and will this kernel take it? */
#include "doctor/doctor.h"

#include <errno.h>
#include <famfs_kernel.h>
#include <fcntl.h>
#include <libkmod.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#define REBUILD "apt install famfs-dkms linux-headers-$(uname -r)   # or: make install-module"
#define ENROL "mokutil --import /var/lib/dkms/mok.pub"

struct module_facts {
	struct setting vermagic, abi, signer;
};

static struct module_facts facts_of(struct kmod_module *module)
{
	struct kmod_list *list = NULL, *entry;
	struct module_facts facts = { 0 };

	kmod_module_get_info(module, &list);
	kmod_list_foreach(entry, list) {
		const char *key = kmod_module_info_get_key(entry);
		struct setting *fact = NULL;

		if (!strcmp(key, "vermagic"))
			fact = &facts.vermagic;
		else if (!strcmp(key, "famfs_abi"))
			fact = &facts.abi;
		else if (!strcmp(key, "sig_id"))
			fact = &facts.signer;
		if (fact)
			snprintf(fact->text, sizeof(fact->text), "%s",
				 kmod_module_info_get_value(entry));
	}
	kmod_module_info_free_list(list);
	facts.vermagic.text[strcspn(facts.vermagic.text, " ")] = '\0';
	return facts;
}

static bool needs_signature(void)
{
	const struct setting lockdown = setting_of("/sys/kernel/security/lockdown");

	return setting_of("/sys/module/module/parameters/sig_enforce").text[0] == 'Y' ||
	       (lockdown.text[0] && !strstr(lockdown.text, "[none]"));
}

/* Only by loading it: the kernel's list of keys doesn't say which of them signed what. */
static bool check_key(struct doctor *doctor, struct kmod_module *module, enum verdict bad)
{
	const int err = kmod_module_probe_insert_module(module, 0, NULL, NULL, NULL, NULL);
	const char *path = kmod_module_get_path(module);

	if (!err)
		diagnose(doctor, FINE, NULL,
			 "the kernel module is loaded, and its key is enrolled");
	else if (err == -EKEYREJECTED || err == -ENOKEY)
		diagnose(doctor, bad, ENROL "   # or whichever key signed it; then reboot",
			 "%s is signed with a key that is not enrolled", path);
	else
		diagnose(doctor, bad, "dmesg | tail", "%s is signed, but does not load: %s", path,
			 err < 0 ? strerror(-err) : "its install command failed");
	return !err;
}

static bool check_file(struct doctor *doctor, struct kmod_module *module, enum verdict bad)
{
	const struct module_facts facts = facts_of(module);
	const char *path = kmod_module_get_path(module);
	struct utsname kernel;

	uname(&kernel);
	if (strcmp(facts.vermagic.text, kernel.release))
		diagnose(doctor, bad, REBUILD, "%s was built for kernel %s, and this is %s", path,
			 facts.vermagic.text, kernel.release);
	else if (strtol(facts.abi.text, NULL, 10) != FAMFS_ABI_VERSION)
		diagnose(doctor, bad, REBUILD,
			 "%s has interface version %s, and this program needs %d", path,
			 facts.abi.text, FAMFS_ABI_VERSION);
	else if (needs_signature() && !facts.signer.text[0])
		diagnose(doctor, bad, "apt install famfs-dkms && " ENROL,
			 "%s is unsigned, and this kernel loads only signed modules", path);
	else if (geteuid() && doctor->needs_module)
		diagnose(doctor, PROBLEM, "sudo modprobe famfs",
			 "only the kernel module can map this memory, and only root can load it");
	else if (geteuid() && needs_signature())
		diagnose(doctor, ADVICE, "sudo famfs doctor",
			 "only root can tell if the key of %s is enrolled", path);
	else if (needs_signature())
		return check_key(doctor, module, bad);
	else {
		diagnose(doctor, FINE, NULL,
			 "the kernel module is installed; famfs mount loads it");
		return true;
	}
	return false;
}

static bool check_installed(struct doctor *doctor, enum verdict bad)
{
	struct kmod_ctx *context = must(kmod_new(NULL, NULL));
	struct kmod_module *module = NULL;
	bool usable = false;

	kmod_set_log_priority(context, 0);
	if (!kmod_module_new_from_name(context, "famfs", &module) && kmod_module_get_path(module))
		usable = check_file(doctor, module, bad);
	else
		diagnose(
			doctor, bad, REBUILD,
			"the kernel module is not installed; dax and pmem pools need it for direct "
			"mappings");
	kmod_module_unref(module);
	kmod_unref(context);
	return usable;
}

bool check_module(struct doctor *doctor)
{
	const enum verdict bad = doctor->has_devices ? PROBLEM : ADVICE;
	const int fd = open(FAMFS_CONTROL_PATH, O_RDONLY | O_CLOEXEC);
	const int version = fd < 0 ? -errno : ioctl(fd, FAMFS_IOC_VERSION);

	if (fd >= 0)
		close(fd);
	if (version == FAMFS_ABI_VERSION)
		diagnose(doctor, FINE, NULL, "the kernel module is loaded");
	else if (fd >= 0)
		diagnose(doctor, PROBLEM,
			 "rmmod famfs   # with nothing mounted; then install its new build",
			 "the loaded module has interface version %d, and this program needs %d",
			 version, FAMFS_ABI_VERSION);
	else if (!access("/sys/module/famfs", F_OK))
		diagnose(doctor, bad, "ls -l " FAMFS_CONTROL_PATH,
			 "a famfs module is loaded, but %s: %s", FAMFS_CONTROL_PATH,
			 strerror(-version));
	else
		return check_installed(doctor, bad);
	return version == FAMFS_ABI_VERSION;
}
