// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * races RACE FILE
 *
 * Threads that meet inside one call, which the differential tester's turns never do. Each race
 * ends as it must on any local file system, however the threads are scheduled.
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : errx(1, "line %d: %s", __LINE__, #condition))
#define ROUNDS 20000
#define MIDDLE 6144 /* of a page: memcpy() itself may store the ends of a copy twice */

static const char *path;
static int fd;
static _Atomic bool ended;

static pthread_t start(void *(*work)(void *))
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, work, NULL));
	return thread;
}

static int64_t word_at(off_t offset)
{
	int64_t word;

	CHECK(pread(fd, &word, sizeof(word), offset) == sizeof(word));
	return word;
}

static _Atomic int64_t answered;

static void *answer(void *unused)
{
	for (int64_t round = 1; round <= ROUNDS; answered = round++) {
		while (word_at(MIDDLE) != round)
			sched_yield();
		CHECK(pwrite(fd, &(int64_t){ -round }, sizeof(round), MIDDLE) == sizeof(round));
	}
	return unused;
}

/* At most once a round, or a write could lose patience with the pool, and go to the kernel. */
static void *keep_syncing(void *unused)
{
	for (int64_t synced = 0; !ended; usleep(50)) {
		if (answered != synced) {
			CHECK(!fsync(fd));
			synced = answered;
		}
	}
	return unused;
}

/* A write that has been seen, and answered, is not made again over the answer. */
static void rewrite(void)
{
	static int64_t block[8192];
	const struct iovec parts[] = { { block, sizeof(block) / 2 },
				       { block + 4096, sizeof(block) / 2 } };
	pthread_t answerer, syncer;

	CHECK(!ftruncate(fd, sizeof(block)));
	answerer = start(answer);
	syncer = start(keep_syncing);
	for (int64_t round = 1; round <= ROUNDS; round++) {
		block[MIDDLE / sizeof(*block)] = round;
		CHECK(pwritev(fd, parts, 2, 0) == sizeof(block));
		while (answered != round)
			sched_yield();
		CHECK(word_at(MIDDLE) == -round);
	}
	ended = true;
	pthread_join(answerer, NULL);
	pthread_join(syncer, NULL);
}

static _Atomic uint8_t times_read[ROUNDS];

static void *take_records(void *unused)
{
	for (bool last = false; !last;) {
		const bool is_whole = ended;
		uint64_t records[8];
		const ssize_t got = read(fd, records, sizeof(records));

		CHECK(got >= 0);
		for (size_t i = 0; i < got / sizeof(*records); i++)
			times_read[records[i] % ROUNDS]++;
		last = is_whole && !got;
	}
	return unused;
}

/* Two readers share an offset at the end of a growing file. Each record goes to one of them. */
static void offset(void)
{
	const int writer = open(path, O_WRONLY | O_APPEND);
	pthread_t readers[2];

	CHECK(!close(fd) && open(path, O_RDONLY) == fd);
	for (size_t i = 0; i < 2; i++)
		readers[i] = start(take_records);
	for (uint64_t n = 0; n < ROUNDS; n += 5)
		CHECK(write(writer, ((uint64_t[]){ n, n + 1, n + 2, n + 3, n + 4 }), 40) == 40);
	ended = true;
	for (size_t i = 0; i < 2; i++)
		pthread_join(readers[i], NULL);
	take_records(NULL);
	for (size_t n = 0; n < ROUNDS; n++)
		CHECK(times_read[n] == 1);
}

static void *keep_seeking(void *unused)
{
	while (!ended) {
		lseek(fd, 0, SEEK_SET);
		lseek(fd, 0, SEEK_END);
	}
	return unused;
}

/* Nothing lies past the end, wherever another thread moves the offset during a read. */
static void end(void)
{
	char bytes[100];
	pthread_t seeker;

	CHECK(!ftruncate(fd, 1000) && !close(fd) && open(path, O_RDONLY) == fd && !word_at(0));
	seeker = start(keep_seeking);
	for (uint32_t round = 0; round < ROUNDS; round++)
		CHECK(read(fd, bytes, sizeof(bytes)) >= 0 && !pread(fd, bytes, 1, 1000));
	ended = true;
	pthread_join(seeker, NULL);
}

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_library(void)
{
	pthread_mutex_lock(&library_lock);
}

static void unlock_library(void)
{
	pthread_mutex_unlock(&library_lock);
}

/* As a library does whose constructor runs before that of a preloaded one. */
static void guard_forks(void)
{
	pthread_atfork(lock_library, unlock_library, unlock_library);
}

__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = guard_forks;

static void *keep_opening(void *unused)
{
	for (char byte; !ended; usleep(1)) {
		int other;

		lock_library();
		other = open(path, O_RDONLY);
		CHECK(read(other, &byte, 1) == 1 && !close(other));
		unlock_library();
	}
	return unused;
}

static void *keep_rewriting(void *unused)
{
	while (!ended)
		CHECK(pwrite(fd, "", 1, 0) == 1 && !fsync(fd));
	return unused;
}

/* A fork neither hangs, nor leaves its child a descriptor that can't be used. */
static void forks(void)
{
	pthread_t threads[2];
	int status;

	CHECK(!ftruncate(fd, 8));
	threads[0] = start(keep_opening);
	threads[1] = start(keep_rewriting);
	for (uint32_t round = 0; round < ROUNDS / 40; round++) {
		if (!fork())
			_exit(word_at(0) || pwrite(fd, "", 1, 0) != 1);
		CHECK(wait(&status) > 0 && !status);
	}
	ended = true;
	for (size_t i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} races[] = {
		{ "rewrite", rewrite }, { "offset", offset }, { "end", end }, { "fork", forks }
	};

	for (size_t i = 0; argc == 3 && i < sizeof(races) / sizeof(*races); i++) {
		if (strcmp(argv[1], races[i].name) != 0)
			continue;
		path = argv[2];
		fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0644);
		CHECK(fd >= 0);
		races[i].run();
		return 0;
	}
	errx(2, "usage: races rewrite|offset|end|fork FILE");
}
