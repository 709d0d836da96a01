// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * steady DIR NAME STOP
 *
 * Until the file STOP exists, makes the calls that would show if they were lost or made twice, and
 * keeps what a server could forget: a lock, unpublished appends, a removed file and a mapping.
 * Copies with other NAMEs may run in the same DIR, on any host. Prints how often it had the lock.
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))
#define MAPPED (3 << 20)
#define APPENDS_MAX 20000

static int shared, own;
static _Atomic bool stop;
static _Atomic uint64_t locked;

static void put(const char *name, uint64_t value)
{
	const struct timespec times[] = { { 5 }, { (time_t)value } };
	const int fd = openat(own, name, O_WRONLY | O_CREAT | O_EXCL, 0644);

	CHECK(fd >= 0 && write(fd, &value, sizeof(value)) == sizeof(value));
	CHECK(!futimens(fd, times) && !fchmod(fd, 0600) && !close(fd));
}

static void expect(const char *name, uint64_t value)
{
	const int fd = openat(own, name, O_RDONLY);
	uint64_t found[2];
	struct stat st;

	CHECK(fd >= 0 && read(fd, found, sizeof(found)) == sizeof(value) && *found == value);
	CHECK(!fstat(fd, &st) && st.st_mtime == (time_t)value && !close(fd));
}

/* Makes "t" from a file with no name, and gives it another. */
static void link_twice(uint64_t value)
{
	const int fd = openat(own, ".", O_TMPFILE | O_RDWR, 0644);
	char path[32];
	struct stat st;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	CHECK(fd >= 0 && pwrite(fd, &value, 8, 1 << 20) == 8);
	CHECK(!fsetxattr(fd, "user.a", "", 0, XATTR_CREATE) && !fremovexattr(fd, "user.a"));
	CHECK(!linkat(AT_FDCWD, path, own, "t", AT_SYMLINK_FOLLOW) &&
	      !linkat(own, "t", own, "u", 0));
	CHECK(!close(fd) && !fstatat(own, "u", &st, 0) && st.st_nlink == 2);
	CHECK(st.st_size == (1 << 20) + 8 && !unlinkat(own, "t", 0) && !unlinkat(own, "u", 0));
}

static void *change_names(void *unused)
{
	for (uint64_t round = 1; !stop; round++) {
		CHECK(!mkdirat(own, "d", 0755) && !symlinkat("d", own, "l"));
		put("d/a", round);
		put("d/b", round + 1);
		CHECK(!renameat2(own, "d/a", own, "l/b", RENAME_EXCHANGE));
		CHECK(!renameat2(own, "d/a", own, "c", RENAME_NOREPLACE));
		expect("d/b", round);
		expect("c", round + 1);
		CHECK(!unlinkat(own, "c", 0) && !unlinkat(own, "d/b", 0) && !unlinkat(own, "l", 0));
		CHECK(!unlinkat(own, "d", AT_REMOVEDIR));
		link_twice(round);
	}
	return unused;
}

/* The file is cut now and then, and never closed or synced. */
static void *append(void *unused)
{
	const int fd = openat(own, "log", O_WRONLY | O_CREAT | O_APPEND, 0644);
	const int reader = openat(own, "log", O_RDONLY);
	static uint64_t found[APPENDS_MAX + 1];

	for (uint64_t first = 0, count; !stop; first += count) {
		CHECK(!ftruncate(fd, 0));
		for (count = 0; count < 1 + first * 7919 % APPENDS_MAX && !stop; count++)
			CHECK(write(fd, &(uint64_t){ first + count }, 8) == 8);
		CHECK(pread(reader, found, sizeof(found), 0) == (ssize_t)count * 8);
		for (uint64_t i = 0; i < count; i++)
			CHECK(found[i] == first + i);
	}
	CHECK(!close(fd) && !close(reader));
	return unused;
}

static void *count_under_lock(void *unused)
{
	const int fd = openat(shared, "count", O_RDWR | O_CREAT, 0644);

	for (; !stop; locked++) {
		uint64_t count = 0;

		CHECK(!flock(fd, LOCK_SH) && !flock(fd, LOCK_EX));
		CHECK(!mkdirat(shared, "alone", 0755) && pread(fd, &count, 8, 0) >= 0);
		CHECK(pwrite(fd, &(uint64_t){ count + 1 }, 8, 0) == 8);
		CHECK(!unlinkat(shared, "alone", AT_REMOVEDIR) && !flock(fd, LOCK_UN));
		usleep(500);
	}
	CHECK(!close(fd));
	return unused;
}

/* Every host adds to one log, with no lock. Its own lines must be there once each, in order. */
static void *share_log(void *unused)
{
	const int fd = openat(shared, "log", O_WRONLY | O_CREAT | O_APPEND, 0644);
	uint64_t line[2], lines = 0, found = 0;
	struct stat self;
	FILE *log;

	CHECK(!fstat(own, &self));
	for (; !stop; lines++, usleep(20000))
		CHECK(write(fd, (uint64_t[]){ self.st_ino, lines }, sizeof(line)) == sizeof(line));
	CHECK(!close(fd) && (log = fdopen(openat(shared, "log", O_RDONLY), "r")));
	while (fread(line, sizeof(line), 1, log))
		CHECK(line[0] != self.st_ino || line[1] == found++);
	CHECK(found == lines && !fclose(log));
	return unused;
}

static void *take_range(void *unused)
{
	const int fd = openat(shared, "ranges", O_RDWR | O_CREAT, 0644);

	for (; !stop; usleep(5000)) {
		CHECK(!fcntl(fd, F_OFD_SETLKW, &(struct flock){ .l_type = F_WRLCK, .l_len = 9 }));
		CHECK(!mkfifoat(shared, "ranged", 0644) && !unlinkat(shared, "ranged", 0));
		CHECK(!fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK }));
	}
	CHECK(!close(fd));
	return unused;
}

static void *use_removed(void *unused)
{
	const int fd = openat(own, "removed", O_RDWR | O_CREAT, 0644);
	uint64_t *words, round = 0, word;

	CHECK(!unlinkat(own, "removed", 0) && !ftruncate(fd, MAPPED));
	words = mmap(NULL, MAPPED, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(words != MAP_FAILED);
	for (; !stop; round++) {
		for (size_t i = 0; i < MAPPED / 8; i += 8191)
			CHECK(words[i]++ == round);
		CHECK(!msync(words, MAPPED, MS_SYNC));
		CHECK(pread(fd, &word, 8, 0) == 8 && word == round + 1);
		usleep(5000);
	}
	CHECK(!munmap(words, MAPPED) && !close(fd));
	return unused;
}

int main(int argc, char **argv)
{
	void *(*const jobs[])(void *) = { change_names,	    append,    count_under_lock,
					  count_under_lock, share_log, take_range,
					  use_removed };
	pthread_t threads[sizeof(jobs) / sizeof(*jobs)];

	if (argc != 4)
		errx(2, "usage: steady DIR NAME STOP");
	shared = open(argv[1], O_RDONLY);
	CHECK(!mkdirat(shared, argv[2], 0755));
	own = openat(shared, argv[2], O_RDONLY);
	for (size_t i = 0; i < sizeof(jobs) / sizeof(*jobs); i++)
		CHECK(!pthread_create(&threads[i], NULL, jobs[i], NULL));
	while (access(argv[3], F_OK))
		usleep(50000);
	stop = true;
	for (size_t i = 0; i < sizeof(jobs) / sizeof(*jobs); i++)
		pthread_join(threads[i], NULL);
	printf("%ju\n", (uintmax_t)locked);
	return 0;
}
