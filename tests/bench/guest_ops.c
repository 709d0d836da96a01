// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Usage: guest_ops WORK PATH [JOBS]
 * Times one kind of work on any file system, and prints the nanoseconds that one operation takes.
 */
#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define RUN_NS 500000000
#define BATCH 64
#define PATHS_MAX 4096
#define JOBS_MAX 8

struct job {
	pthread_t thread;
	int file;
	uint64_t pages, random, done;
	_Alignas(PAGE) char buffer[PAGE];
};

static const char *path;
static char *paths[PATHS_MAX];
static size_t path_count;
static bool (*operation)(struct job *job);

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static uint64_t below(struct job *job, uint64_t limit)
{
	job->random = job->random * UINT64_C(6364136223846793005) + 1;
	return (job->random >> 24) % limit;
}

static bool read_page(struct job *job)
{
	return pread(job->file, job->buffer, PAGE, below(job, job->pages) * PAGE) == PAGE;
}

static bool write_page(struct job *job)
{
	return pwrite(job->file, job->buffer, PAGE, below(job, job->pages) * PAGE) == PAGE;
}

static bool open_stat_close(struct job *job)
{
	const int file = open(paths[below(job, path_count)], O_RDONLY);
	struct stat st;

	return file >= 0 && !fstat(file, &st) && !close(file);
}

/* On either front end of famfs, this is one request and nothing else. */
static bool miss(struct job *job)
{
	return faccessat(job->file, "absent", F_OK, 0);
}

/* The least that any request costs: to another process on this CPU, and back. */
static int there[2], back[2];

static bool ping(struct job *job)
{
	return write(there[1], job->buffer, 1) == 1 && read(back[0], job->buffer, 1) == 1;
}

static bool start_echo(void)
{
	cpu_set_t one;
	char byte;
	pid_t child;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	if (sched_setaffinity(0, sizeof(one), &one) || pipe(there) || pipe(back))
		return false;
	child = fork();
	if (child)
		return child > 0;
	close(there[1]);
	while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
		;
	_exit(0);
}

static int add_path(const char *name, const struct stat *st, int type)
{
	if (type == FTW_F && S_ISREG(st->st_mode) && path_count < PATHS_MAX)
		paths[path_count++] = strdup(name);
	return 0;
}

static void *run_job(void *context)
{
	struct job *job = context;

	for (const int64_t end = now() + RUN_NS; now() < end; job->done += BATCH)
		for (int i = 0; i < BATCH; i++)
			if (!operation(job))
				err(1, "%s", path);
	return NULL;
}

static double time_jobs(int flags, int count)
{
	static struct job jobs[JOBS_MAX];
	uint64_t done = 0;
	int64_t start;

	for (int i = 0; i < count; i++) {
		struct stat st;

		jobs[i].file = open(path, flags);
		if (jobs[i].file < 0 || fstat(jobs[i].file, &st))
			err(1, "%s", path);
		jobs[i].pages = st.st_size / PAGE;
		jobs[i].random = i;
	}
	start = now();
	for (int i = 0; i < count; i++)
		if (pthread_create(&jobs[i].thread, NULL, run_job, &jobs[i]))
			errx(1, "cannot start a thread");
	for (int i = 0; i < count; i++) {
		pthread_join(jobs[i].thread, NULL);
		done += jobs[i].done;
	}
	return (double)(now() - start) / (double)done;
}

/* One load from each 2 MiB, so that the time is that of the faults. Gives the time for all. */
static double time_first_touch(void)
{
	const int file = open(path, O_RDONLY);
	const volatile char *bytes;
	struct stat st;
	int64_t start;

	if (file < 0 || fstat(file, &st))
		err(1, "%s", path);
	bytes = mmap(NULL, st.st_size, PROT_READ, MAP_SHARED, file, 0);
	if (bytes == MAP_FAILED)
		err(1, "%s", path);
	start = now();
	for (off_t at = 0; at < st.st_size; at += 2 << 20)
		(void)bytes[at];
	return (double)(now() - start);
}

int main(int argc, char **argv)
{
	const char *work = argc >= 3 ? argv[1] : "";
	const int jobs = argc == 4 ? (int)strtol(argv[3], NULL, 10) : 1;

	path = argv[argc >= 3 ? 2 : 0];
	if (!strcmp(work, "touch"))
		return printf("%.0f\n", time_first_touch()) < 0;
	if (!strcmp(work, "pread"))
		operation = read_page;
	else if (!strcmp(work, "pwrite"))
		operation = write_page;
	else if (!strcmp(work, "miss"))
		operation = miss;
	else if (!strcmp(work, "ping") && start_echo())
		operation = ping;
	else if (!strcmp(work, "open") && !ftw(path, add_path, 16) && path_count)
		operation = open_stat_close;
	if (!operation || jobs < 1 || jobs > JOBS_MAX)
		errx(2, "usage: guest_ops touch|pread|pwrite FILE [JOBS], guest_ops open|miss|ping "
			"DIR");
	return printf("%.0f\n", time_jobs(operation == write_page ? O_RDWR : O_RDONLY, jobs)) < 0;
}
