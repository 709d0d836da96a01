// SPDX-License-Identifier: LGPL-2.1-or-later
/* Ways to use a file that a shell lacks. See `verbs` at the end. */
#include <famfs_kernel.h>
#include <fcntl.h>
#include <liburing.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "check.h"

struct target {
	int file;
	uint64_t size;
	char **arguments;
};

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 0);
}

static uint8_t *map(const struct target *target, int protection)
{
	uint8_t *address = mmap(NULL, target->size, protection, MAP_SHARED, target->file, 0);

	CHECK(address != MAP_FAILED);
	return address;
}

static uint64_t add_to_sum(uint64_t sum, const void *bytes, size_t length)
{
	const uint64_t *word = bytes;

	for (; length >= 8; length -= 8)
		sum = (sum << 1 | sum >> 63) * 31 + *word++;
	for (const uint8_t *byte = (const void *)word; length; length--)
		sum = sum * 31 + *byte++;
	return sum;
}

static uint64_t sum_by_read(int file, const struct target *source)
{
	static uint64_t buffer[MIB / 8];
	uint64_t sum = 0;
	ssize_t length;

	do {
		if (source)
			CHECK(!lseek(file, 0, SEEK_SET) &&
			      (length = sendfile(file, source->file, NULL, MIB)) >= 0 &&
			      pread(file, buffer, length, 0) == length);
		else
			CHECK((length = read(file, buffer, MIB)) >= 0);
		sum = add_to_sum(sum, buffer, length);
	} while (length);
	return sum;
}

/* Prints a checksum, if read, mmap and sendfile agree on it. */
static void sum(const struct target *target)
{
	const uint64_t by_read = sum_by_read(target->file, NULL);

	CHECK(add_to_sum(0, map(target, PROT_READ), target->size) == by_read);
	CHECK(!lseek(target->file, 0, SEEK_SET));
	CHECK(sum_by_read(memfd_create("piece", 0), target) == by_read);
	printf("%016llx\n", (unsigned long long)by_read);
}

/* Fills a file of whole words, through a mapping, and prints the checksum that it should have. */
static void fill(const struct target *target)
{
	uint64_t *words = (void *)map(target, PROT_WRITE), value = number(target->arguments[0]);
	uint64_t sum = 0;

	for (uint64_t i = 0; i < target->size / 8; i++) {
		words[i] = value += UINT64_C(0x9e3779b97f4a7c15);
		sum = add_to_sum(sum, &value, sizeof(value));
	}
	printf("%016llx\n", (unsigned long long)sum);
}

/* Copies 4 MiB of input over the start of a device. /dev/dax has no write(). */
static void overwrite(const struct target *device)
{
	const struct target start = { .file = device->file, .size = 4 * MIB };
	uint8_t *bytes = map(&start, PROT_READ | PROT_WRITE);

	CHECK(fread(bytes, start.size, 1, stdin) == 1);
	msync(bytes, start.size, MS_SYNC);
}

/* Prints how many faults it takes to touch every page. */
static void faults(const struct target *target)
{
	const volatile uint8_t *bytes = map(target, PROT_READ);
	struct rusage before, after;

	getrusage(RUSAGE_SELF, &before);
	for (uint64_t at = 0; at < target->size; at += PAGE)
		(void)bytes[at];
	getrusage(RUSAGE_SELF, &after);
	printf("%ld\n", after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt);
}

/* Maps, loads and unmaps, until it can't. */
static void churn(const struct target *target)
{
	for (;;) {
		uint8_t *bytes = map(target, PROT_READ);

		(void)*(volatile uint8_t *)bytes;
		munmap(bytes, target->size);
	}
}

/* Adds 1 to the decimal number in the file, so many times, each under the lock. */
static void count(const struct target *target)
{
	for (uint64_t left = number(target->arguments[0]); left; left--) {
		char text[32] = { 0 };
		int length;

		CHECK(!flock(target->file, LOCK_EX));
		CHECK(pread(target->file, text, sizeof(text) - 1, 0) >= 0);
		length = sprintf(text, "%llu\n", (unsigned long long)number(text) + 1);
		CHECK(pwrite(target->file, text, length, 0) == length);
		CHECK(!flock(target->file, LOCK_UN));
	}
}

/* Returns 0, or an errno. */
static int run_command(const struct target *target, uint8_t *bytes, const char *command,
		       uint64_t at, uint64_t value)
{
	static struct io_uring ring;
	const struct iovec whole = { bytes, target->size };
	uint8_t byte = value;

	if (!strcmp(command, "store"))
		bytes[at] = byte;
	else if (!strcmp(command, "read"))
		return pread(target->file, &byte, 1, at) == 1 ? 0 : errno;
	else if (!strcmp(command, "write"))
		return pwrite(target->file, &byte, 1, at) == 1 ? 0 : errno;
	else if (!strcmp(command, "sendfile"))
		return sendfile(memfd_create("byte", 0), target->file, &(off_t){ at }, 1) == 1
			       ? 0
			       : errno;
	else if (!strcmp(command, "fsync"))
		return fsync(target->file) ? errno : 0;
	else if (!strcmp(command, "lock"))
		return flock(target->file, LOCK_EX) ? errno : 0;
	else if (!strcmp(command, "poison"))
		return madvise(bytes + at, PAGE, MADV_HWPOISON) ? errno : 0;
	else if (!strcmp(command, "pin"))
		return -(io_uring_queue_init(1, &ring, 0)
				 ?: io_uring_register_buffers(&ring, &whole, 1));
	else if (!strcmp(command, "unpin"))
		return -io_uring_unregister_buffers(&ring);
	else if (!strcmp(command, "unmap"))
		return munmap(bytes, target->size) ? errno : 0;
	else if (!strcmp(command, "close"))
		return close(target->file) ? errno : 0;
	else
		errx(2, "no command '%s'", command);
	return 0;
}

static void answer(const struct target *target, uint8_t *bytes, char *line)
{
	const char *command = strtok(line, " \n") ?: "";
	const uint64_t at = number(strtok(NULL, " \n") ?: "0");
	const uint64_t value = number(strtok(NULL, " \n") ?: "0");
	int error;

	if (!strcmp(command, "load"))
		printf("%d\n", bytes[at]);
	else if (!strcmp(command, "sum"))
		printf("%016llx\n", (unsigned long long)add_to_sum(0, bytes, target->size));
	else if ((error = run_command(target, bytes, command, at, value)))
		puts(strerrorname_np(error));
	else
		puts("ok");
}

/* Keeps the file open and mapped, and answers each line of input: COMMAND [OFFSET [BYTE]]. */
static void hold(const struct target *target)
{
	const bool writer = (fcntl(target->file, F_GETFL) & O_ACCMODE) == O_RDWR;
	uint8_t *volatile bytes = map(target, writer ? PROT_READ | PROT_WRITE : PROT_READ);
	char line[80];

	signal(SIGBUS, on_bus_error);
	puts(sigsetjmp(bus_error, 1) ? "SIGBUS" : "ok");
	while (!fflush(stdout) && fgets(line, sizeof(line), stdin))
		answer(target, bytes, line);
}

/* The same, for the start of a device, as a tool that looks at it maps that. */
static void hold_aperture(const struct target *target)
{
	const int file = ioctl(open(FAMFS_CONTROL_PATH, O_RDWR), FAMFS_IOC_WINDOW, target->file);

	CHECK(file >= 0);
	hold(&(struct target){ .file = file, .size = PAGE });
}

/* In a directory: renames 0 to 1, 1 to 2 and so on, until there is a "stop". Prints the last. */
static void move_on(const struct target *target)
{
	char from[24], to[24] = "0";

	for (uint64_t n = 1; n % 64 || faccessat(target->file, "stop", F_OK, 0); n++) {
		memcpy(from, to, sizeof(from));
		snprintf(to, sizeof(to), "%ju", (uintmax_t)n);
		if (renameat2(target->file, from, target->file, to, RENAME_NOREPLACE))
			err(1, "renaming %s", from);
	}
	puts(to);
}

static const struct {
	const char *name;
	void (*run)(const struct target *target);
	int mode, arguments;
} verbs[] = {
	{ "overwrite", overwrite, O_RDWR, 0 }, { "sum", sum, O_RDONLY, 0 },
	{ "fill", fill, O_RDWR, 1 },	       { "faults", faults, O_RDONLY, 0 },
	{ "count", count, O_RDWR, 1 },	       { "hold", hold, O_RDONLY, 0 },
	{ "hold-rw", hold, O_RDWR, 0 },	       { "churn", churn, O_RDONLY, 0 },
	{ "move-on", move_on, O_RDONLY, 0 },   { "hold-aperture", hold_aperture, O_RDONLY, 0 },
};

int main(int argc, char **argv)
{
	for (size_t i = 0; argc >= 3 && i < COUNT(verbs); i++) {
		struct target target = { .arguments = argv + 3 };
		struct stat st;

		if (strcmp(argv[1], verbs[i].name) || argc != 3 + verbs[i].arguments)
			continue;
		target.file = open(argv[2], verbs[i].mode);
		if (target.file < 0 || fstat(target.file, &st))
			err(1, "%s", argv[2]);
		target.size = st.st_size;
		verbs[i].run(&target);
		return 0;
	}
	errx(2, "usage: use sum|faults|churn|hold|hold-rw|overwrite|move-on FILE, "
		"use fill|count FILE NUMBER, use hold-aperture DEVICE");
}
