// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/remount.h"

#include <errno.h>
#include <fcntl.h>
#include <libmount.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/mounts.h"
#include "lib/report.h"

static int change_flags(const struct mount *found, const struct mount_options *given,
			unsigned long cleared)
{
	unsigned long before = 0, after;

	mnt_optstr_get_flags(found->options, &before, mnt_get_builtin_optmap(MNT_LINUX_MAP));
	before &= KERNEL_FLAGS | MS_RDONLY;
	after = (before & ~(cleared & KERNEL_FLAGS)) | given->flags;
	if (given->access)
		after = given->access == MOUNT_RO ? after | MS_RDONLY : after & ~MS_RDONLY;
	if (after == before || !mount(NULL, found->dir, NULL, MS_REMOUNT | after, NULL))
		return 0;
	if (errno == EBUSY)
		return because(-EBUSY,
			       "a file is open for writing; 'fuser -vm' on it shows by whom");
	return errno == EPERM ? because(-EPERM, "only root can change ro, rw or noexec")
			      : system_error();
}

static int ask(int fd, const struct mount_options *given, bool cto, bool only_checks)
{
	struct call call = { .remount = { .timeout = given->timeout,
					  .access = given->access,
					  .cto = cto,
					  .nocto = given->nocto,
					  .only_checks = only_checks,
					  .way = given->way,
					  .watchdog_timeout = given->watchdog_timeout } };

	memcpy(call.remount.host, given->host, sizeof(given->host));
	memcpy(call.remount.watchdog, given->watchdog, sizeof(given->watchdog));
	return mount_call(fd, CALL_REMOUNT, &call);
}

int remount(const char *dir, const struct mount_options *given, unsigned long cleared, bool cto)
{
	const struct mount *found = mount_of_path(dir);
	struct call before = { 0 }, after = { 0 };
	char real[PATH_MAX];
	int fd, err;

	if (!realpath(dir, real))
		return fail(dir, system_error());
	if (!found || strcmp(found->dir, real) != 0)
		return complain(dir, "not the directory of a famfs mount");
	fd = open(found->dir, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return fail(dir, system_error());
	err = mount_call(fd, CALL_SERVER, &before) ?: ask(fd, given, cto, true);
	err = err ?: change_flags(found, given, cleared) ?: ask(fd, given, cto, false);
	err = err ?: mount_call(fd, CALL_SERVER, &after);
	close(fd);
	if (err)
		return fail(dir, err);
	if (after.server.crashes != before.server.crashes)
		return complain(dir,
				"remounted, but the installed famfs failed (%.127s), so the "
				"earlier one serves",
				after.server.last_crash);
	return EXIT_SUCCESS;
}
