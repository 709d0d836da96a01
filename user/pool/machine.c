/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "pool/machine.h"

#include <ctype.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/random.h"

/* Below this, the kernel's timer slack would be most of the wait. */
#define SPIN_LIMIT (30 * MICROSECOND)

static bool read_line(const char *path, char *line, int size)
{
	FILE *file = fopen(path, "re");
	bool got;

	if (!file)
		return false;
	got = fgets(line, size, file) != NULL;
	fclose(file);
	if (got)
		line[strcspn(line, " \t\r\n")] = '\0';
	return got && line[0];
}

static int named_identity(const char *name, struct identity *identity)
{
	size_t length;

	while (isspace((unsigned char)*name))
		name++;
	for (length = strlen(name); length && isspace((unsigned char)name[length - 1]);)
		length--;
	if (!length || length > FAMFS_HOST_NAME_MAX || name[0] == '#')
		return fail(EINVAL, "a host's name has 1 to %d bytes, and does not begin with '#'",
			    FAMFS_HOST_NAME_MAX);
	memcpy(identity->name, name, length);
	identity->key = XXH3_64bits_withSeed(name, length, 1) | 1;
	return 0;
}

static int own_identity(struct identity *identity)
{
	char id[64], host[HOST_NAME_MAX + 1] = "";

	if (!read_line("/etc/machine-id", id, sizeof(id)))
		return fail(ENOENT, "this machine has no id in /etc/machine-id; "
				    "set FAMFS_HOST to a name that no other host has");
	identity->key = XXH3_64bits(id, strlen(id)) | 1;
	gethostname(host, sizeof(host) - 1);
	/* Host names repeat ("localhost"), so a part of the key tells them apart. */
	snprintf(identity->name, sizeof(identity->name), "%.56s-%06" PRIx64, host,
		 identity->key >> 40);
	return 0;
}

int machine_identity(const char *name, struct identity *identity)
{
	struct identity own = { 0 };
	const int err = own_identity(&own);

	*identity = (struct identity){ 0 };
	if (!name || !name[0])
		name = secure_getenv("FAMFS_HOST");
	/* The name that the machine goes by means the machine. */
	if (name && name[0] && (err || strcmp(name, own.name) != 0))
		return named_identity(name, identity);
	*identity = own;
	return err;
}

int machine_boot_id(uint64_t *boot)
{
	char id[64];

	if (!read_line("/proc/sys/kernel/random/boot_id", id, sizeof(id)))
		return fail(ENOENT, "can't read this machine's boot id; is /proc mounted?");
	*boot = XXH3_64bits(id, strlen(id));
	return 0;
}

uint64_t machine_device_id(const char *path)
{
	struct stat st = { 0 }, device;
	char entry[64];

	if (stat(path, &st) || S_ISREG(st.st_mode))
		return mix64(st.st_dev) ^ st.st_ino;
	/* A device that is made again may get the same number, but never the same sysfs inode. */
	snprintf(entry, sizeof(entry), "/sys/dev/%s/%u:%u", S_ISBLK(st.st_mode) ? "block" : "char",
		 major(st.st_rdev), minor(st.st_rdev));
	return mix64(st.st_rdev) ^ (stat(entry, &device) ? 0 : device.st_ino);
}

static int64_t read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t machine_clock(void)
{
	return read_clock(CLOCK_BOOTTIME);
}

int64_t machine_time(void)
{
	return read_clock(CLOCK_REALTIME);
}

void machine_sleep(int64_t ns)
{
	const struct timespec span = { ns / SECOND, ns % SECOND };
	const int64_t end = machine_clock() + ns;

	if (ns >= SPIN_LIMIT)
		nanosleep(&span, NULL);
	else
		while (machine_clock() < end)
			;
}

uint64_t machine_random(void)
{
	return random_u64();
}

void machine_block_signals(sigset_t *saved)
{
	sigset_t all;

	sigfillset(&all);
	/* A fault that is blocked kills the process, whatever its handler. */
	sigdelset(&all, SIGBUS);
	sigdelset(&all, SIGSEGV);
	pthread_sigmask(SIG_BLOCK, &all, saved);
}

void machine_restore_signals(const sigset_t *saved)
{
	pthread_sigmask(SIG_SETMASK, saved, NULL);
}
