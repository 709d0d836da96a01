// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * hand_over SIDE DIR REFERENCE SIGNAL COUNT
 *
 * Two hosts, sides 0 and 1, take turns at the same seeded calls, each in its DIR. One goes on the
 * moment that the other's call has returned, as a counter in the mapped file SIGNAL says. Each
 * makes all the calls in a local REFERENCE too, and stops at the first result that differs.
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"

#define LENGTH_MAX 20000
#define FAILED UINT64_MAX

struct step {
	char path[16], other[16];
	uint64_t kind, length, seed;
};

static uint64_t next(uint64_t *state)
{
	return mix64(++*state);
}

/* Few names, so that most calls meet what the other host has just done. */
static void choose_path(uint64_t *state, char *path)
{
	for (uint64_t depth = 1 + next(state) % 5 / 2; depth--;) {
		*path++ = (char)('a' + next(state) % 3);
		*path++ = depth ? '/' : '\0';
	}
}

static int64_t put(int dir, const struct step *step, int flags)
{
	static uint64_t words[LENGTH_MAX / 8];
	const int fd = openat(dir, step->path, O_WRONLY | flags, 0644);
	int64_t result = fd;

	for (uint64_t i = 0; i < LENGTH_MAX / 8; i++)
		words[i] = mix64(step->seed + i);
	if (fd >= 0 && (result = write(fd, words, step->length)) >= 0 && close(fd))
		result = -1;
	return result;
}

static int64_t get(int dir, const struct step *step, bool mapped)
{
	static uint8_t buffer[1 << 22];
	const int fd = openat(dir, step->path, O_RDONLY);
	const uint8_t *bytes = buffer;
	uint64_t digest = 0;
	struct stat st;
	int64_t length;

	if (fd < 0 || fstat(fd, &st))
		return -1;
	mapped &= S_ISREG(st.st_mode) && st.st_size;
	if (mapped)
		bytes = mmap(NULL, st.st_size, PROT_READ, MAP_SHARED, fd, 0);
	length = bytes == MAP_FAILED ? -1 : mapped ? st.st_size : read(fd, buffer, sizeof(buffer));
	for (int64_t i = 0; i < length; i++)
		digest = digest * 31 + bytes[i];
	if (mapped && length > 0)
		munmap((void *)bytes, st.st_size);
	close(fd);
	return length < 0 ? -1 : (int64_t)(mix64(digest + length + st.st_mode) >> 1);
}

static int64_t list(int dir, const char *path)
{
	const int fd = openat(dir, path, O_RDONLY | O_DIRECTORY);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);
	uint64_t digest = 0;

	if (!listing)
		return -1;
	for (const struct dirent *entry; (entry = readdir(listing));)
		digest += mix64((uint64_t)entry->d_name[0] << 8 | entry->d_type);
	closedir(listing);
	return (int64_t)(digest >> 1);
}

static int64_t call(int dir, const struct step *step)
{
	switch (step->kind) {
	case 0 ... 2:
		return put(dir, step, O_CREAT | O_TRUNC);
	case 3:
		return put(dir, step, O_CREAT | O_EXCL);
	case 4:
		return put(dir, step, step->seed % 2 ? O_APPEND : 0);
	case 5 ... 9:
		return get(dir, step, step->seed % 2);
	case 10:
		return list(dir, step->seed % 2 ? step->path : ".");
	case 11 ... 12:
		return mkdirat(dir, step->path, 0755);
	case 13:
		return unlinkat(dir, step->path, AT_REMOVEDIR);
	case 14:
		return unlinkat(dir, step->path, 0);
	case 15 ... 17:
		return renameat2(dir, step->path, dir, step->other,
				 step->seed % 4 ? 0 : RENAME_EXCHANGE);
	case 18:
		return fchmodat(dir, step->path, 0700 | step->seed % 0100, 0);
	default:
		return step->seed % 4 ? unlinkat(dir, step->path, 0)
				      : symlinkat(step->other, dir, step->path);
	}
}

static int64_t result_of(int dir, const struct step *step)
{
	const int64_t result = call(dir, step);

	return result < 0 ? -errno : result;
}

int main(int argc, char **argv)
{
	uint64_t state = 0, side, count, succeeded = 0;
	_Atomic uint64_t *turn;
	struct step step = { 0 };
	int dir, reference;

	if (argc != 6)
		errx(2, "usage: hand_over SIDE DIR REFERENCE SIGNAL COUNT");
	side = strtoull(argv[1], NULL, 0);
	count = strtoull(argv[5], NULL, 0);
	dir = open(argv[2], O_PATH);
	reference = open(argv[3], O_PATH);
	turn = mmap(NULL, sizeof(*turn), PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[4], O_RDWR),
		    0);
	if (dir < 0 || reference < 0 || turn == MAP_FAILED)
		err(2, "opening");
	for (uint64_t n = 0; n < count; n++) {
		int64_t expected, found;

		step.kind = next(&state) % 20;
		step.length = next(&state) % LENGTH_MAX;
		step.seed = next(&state);
		if (!n || next(&state) % 2)
			choose_path(&state, step.path);
		choose_path(&state, step.other);
		expected = result_of(reference, &step);
		succeeded += expected >= 0;
		if (n % 2 != side)
			continue;
		while (*turn < n)
			sched_yield();
		if (*turn == FAILED)
			return 1;
		found = result_of(dir, &step);
		*turn = found == expected ? n + 1 : FAILED;
		if (found != expected)
			errx(1,
			     "call %" PRIu64 ", of kind %" PRIu64 " on %s and %s, gave %" PRId64
			     " and not %" PRId64,
			     n, step.kind, step.path, step.other, found, expected);
	}
	printf("%" PRIu64 " hand-overs agree; %" PRIu64 " calls succeeded\n", count, succeeded);
	return succeeded < count / 5;
}
