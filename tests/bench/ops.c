// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * ops WORK OPERAND...
 * The native benchmarks' inner loops. A work that measures prints its figures on one line.
 */
#include <dirent.h>
#include <err.h>
#include <famfs.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libpmem.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PAGE UINT64_C(4096)
#define STEP (UINT64_C(8) << 20)
#define BATCH 1000 /* files in a directory */
#define THREADS_MAX 256

struct name {
	char text[16];
};

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int64_t check(int64_t result)
{
	if (result < 0)
		errx(1, "%s", famfs_strerror((int)result));
	return result;
}

static int64_t check_system(int64_t result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 10);
}

static struct name name_of(uint64_t n)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "file-%07" PRIu32, (uint32_t)n);
	return name;
}

static struct famfs *open_pool(const char *path)
{
	struct famfs *fs;

	check(famfs_open(path, NULL, &fs));
	return fs;
}

static struct famfs_file *open_file(struct famfs *fs, const char *path, struct famfs_stat *st)
{
	struct famfs_file *file;

	check(famfs_resolve(fs, path, 0, st));
	check(famfs_file_open(fs, st->id, 0, &file));
	return file;
}

/* Says that it is ready, and waits for the end of its input. */
static void await_start(void)
{
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		;
}

struct bare_copy {
	char *from, *to;
	uint64_t size;
	_Atomic uint64_t next;
};

static void *copy_steps(void *context)
{
	struct bare_copy *copy = context;

	for (uint64_t at; (at = (copy->next += STEP) - STEP) < copy->size;)
		pmem_memcpy(copy->to + at, copy->from + at,
			    copy->size - at < STEP ? copy->size - at : STEP,
			    PMEM_F_MEM_NONTEMPORAL);
	return NULL;
}

static char *map_whole(const char *path, bool writable, uint64_t *size)
{
	const int fd = check_system(open(path, writable ? O_RDWR : O_RDONLY), path);
	char *bytes;

	*size = check_system(lseek(fd, 0, SEEK_END), path);
	bytes = mmap(NULL, *size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED)
		err(1, "%s", path);
	return bytes;
}

/* Prints the ns to map a file, read a byte of each 64 KiB, and unmap it. */
static void touch(char **operands)
{
	const int64_t start = now();
	uint64_t size;
	char *bytes = map_whole(operands[0], false, &size);

	for (uint64_t at = 0; at < size; at += 16 * PAGE)
		(void)*(volatile char *)(bytes + at);
	munmap(bytes, size);
	printf("%" PRId64 "\n", now() - start);
}

static void bare_copy(char **operands)
{
	const uint64_t count = number(operands[2]);
	pthread_t threads[THREADS_MAX];
	struct bare_copy copy = { 0 };
	uint64_t room;

	copy.from = map_whole(operands[0], false, &copy.size);
	copy.to = map_whole(operands[1], true, &room);
	if (room < copy.size || count > THREADS_MAX)
		errx(1, "too little room, or too many threads");
	for (uint64_t i = 1; i < count; i++)
		if (pthread_create(&threads[i], NULL, copy_steps, &copy))
			errx(1, "cannot start a thread");
	copy_steps(&copy);
	for (uint64_t i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
}

/* Files of 1 to `largest` bytes, or empty ones. */
static void make_tree(char **operands)
{
	const uint64_t count = number(operands[1]), largest = number(operands[2]);
	char *bytes = calloc(largest + 1, 1);

	check_system(mkdir(operands[0], 0755) ?: chdir(operands[0]), operands[0]);
	for (uint64_t first = 0; first < count; first += BATCH) {
		check_system(mkdir(name_of(first).text, 0755) ?: chdir(name_of(first).text),
			     "mkdir");
		for (uint64_t n = first; n < first + BATCH; n++) {
			const int fd = check_system(creat(name_of(n).text, 0644), "creat");

			if (largest)
				check_system(write(fd, bytes, 1 + random() % largest), "write");
			close(fd);
		}
		check_system(chdir(".."), "..");
	}
	free(bytes);
}

/* The same names in a pool, of which one in `every` has a page, and the rest are empty. */
static void populate(char **operands)
{
	static struct famfs_change changes[BATCH];
	static struct name names[BATCH];
	struct famfs *fs = open_pool(operands[0]);
	const uint64_t every = number(operands[2]);

	for (uint64_t first = 0; first < number(operands[1]); first += BATCH) {
		famfs_id dir;

		check(famfs_mkdir(fs, FAMFS_ROOT, name_of(first).text, NULL, &dir));
		for (int i = 0; i < BATCH; i++)
			changes[i] = (struct famfs_change){ FAMFS_DRAFT, FAMFS_NO_ZERO,
							    .size = i % every ? 0 : PAGE };
		check(famfs_commit(fs, changes, BATCH, 0));
		for (int i = 0; i < BATCH; i++) {
			names[i] = name_of(first + i);
			changes[i] = (struct famfs_change){ FAMFS_PUBLISH, .file = changes[i].file,
							    .dir = dir, .name = names[i].text };
		}
		check(famfs_commit(fs, changes, BATCH, 0));
		for (int i = 0; i < BATCH; i++)
			check(famfs_file_close(changes[i].file));
	}
	famfs_close(fs);
}

/* Makes and removes BATCH files at a time, or makes them all. Prints the ns of one create. */
static void time_creates(struct famfs *fs, famfs_id dir, uint64_t count, uint64_t at_a_time)
{
	struct name *names = malloc(at_a_time * sizeof(*names));
	int64_t spent = 0;

	for (uint64_t i = 0; i < at_a_time; i++)
		names[i] = name_of(i);
	for (uint64_t done = 0; done < count; done += at_a_time) {
		spent -= now();
		for (uint64_t i = 0; i < at_a_time; i++)
			if (fs)
				check(famfs_create(fs, dir, names[i].text, NULL, NULL));
			else
				close(check_system(open(names[i].text, O_CREAT | O_WRONLY, 0644),
						   "open"));
		spent += now();
		for (uint64_t i = 0; i < at_a_time && at_a_time < count; i++)
			if (fs)
				check(famfs_unlink(fs, dir, names[i].text));
			else
				check_system(unlink(names[i].text), "unlink");
	}
	printf("%.1f\n", (double)spent / (double)count);
	free(names);
}

static void create_in_pool(char **operands, bool together)
{
	const uint64_t count = number(operands[1]);
	struct famfs *fs = open_pool(operands[0]);
	char name[32];
	famfs_id dir;

	snprintf(name, sizeof(name), "creates-%d", getpid());
	check(famfs_mkdir(fs, FAMFS_ROOT, name, NULL, &dir));
	if (together)
		await_start();
	time_creates(fs, dir, count, together ? count : BATCH);
	famfs_close(fs);
}

static void create(char **operands)
{
	create_in_pool(operands, false);
}

static void create_together(char **operands)
{
	create_in_pool(operands, true);
}

struct creator {
	pthread_t thread;
	struct famfs *fs;
	famfs_id dir;
	uint64_t count;
};

static void *create_own(void *context)
{
	const struct creator *creator = context;

	for (uint64_t i = 0; i < creator->count; i++)
		check(famfs_create(creator->fs, creator->dir, name_of(i).text, NULL, NULL));
	return NULL;
}

/* Prints the ns for each file, of all threads together. */
static void create_in_threads(char **operands)
{
	const uint64_t files = number(operands[1]), count = number(operands[2]);
	struct creator *creators = calloc(count, sizeof(*creators));
	struct famfs *fs = open_pool(operands[0]);
	const int64_t start = now();

	for (uint64_t i = 0; i < count; i++) {
		creators[i] = (struct creator){ .fs = fs, .count = files / count };
		check(famfs_mkdir(fs, FAMFS_ROOT, name_of(i).text, NULL, &creators[i].dir));
		if (pthread_create(&creators[i].thread, NULL, create_own, &creators[i]))
			errx(1, "cannot start a thread");
	}
	for (uint64_t i = 0; i < count; i++)
		pthread_join(creators[i].thread, NULL);
	printf("%.1f\n", (double)(now() - start) / (double)files);
	famfs_close(fs);
	free(creators);
}

static void create_in_kernel(char **operands)
{
	check_system(chdir(operands[0]), operands[0]);
	time_creates(NULL, 0, number(operands[1]), BATCH);
}

static void join(char **operands)
{
	struct famfs *fs = open_pool(operands[0]);

	await_start();
	famfs_close(fs);
}

/* Prints the ns of an open and its close. */
static void open_and_close(char **operands)
{
	struct famfs *fs = open_pool(operands[0]);
	const uint64_t count = number(operands[1]);
	struct famfs_file *file;
	int64_t start;
	famfs_id id;

	check(famfs_create(fs, FAMFS_ROOT, name_of(getpid()).text, NULL, &id));
	start = now();
	for (uint64_t i = 0; i < count; i++)
		check(famfs_file_open(fs, id, 0, &file) ?: famfs_file_close(file));
	printf("%.1f\n", (double)(now() - start) / (double)count);
	famfs_close(fs);
}

/*
 * Commits, with a pause after each, until the pool has had so many checkpoints. Prints the ns of
 * the longest commit. A host that pauses leaves the checkpoints to one that does not.
 */
static void commit_through(char **operands)
{
	struct famfs *fs = open_pool(operands[0]);
	struct famfs_info info;
	int64_t longest = 0;
	uint64_t last;

	check(famfs_info(fs, &info));
	last = info.generation + number(operands[1]);
	await_start();
	while (info.generation < last) {
		const int64_t start = now();
		int64_t spent;

		check(famfs_setattr(fs, FAMFS_ROOT, NULL));
		spent = now() - start;
		longest = spent > longest ? spent : longest;
		if (number(operands[2]))
			usleep(1000 * number(operands[2]));
		check(famfs_info(fs, &info));
	}
	printf("%" PRId64 "\n", longest);
	famfs_close(fs);
}

static uint64_t private_memory(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	uint64_t kib = 0;
	char line[256];

	while (status && fgets(line, sizeof(line), status))
		if (!strncmp(line, "RssAnon:", 8))
			kib = number(line + 8);
	if (!status || fclose(status))
		err(1, "/proc/self/status");
	return kib << 10;
}

/* Prints the ns, and the bytes of memory that a file takes beyond its name. */
static void time_open(char **operands)
{
	const uint64_t before = private_memory();
	const int64_t start = now();
	struct famfs *fs = open_pool(operands[0]);
	const int64_t spent = now() - start;
	struct famfs_usage usage;

	check(famfs_usage(fs, &usage));
	printf("%" PRId64 " %.1f\n", spent,
	       (double)(private_memory() - before) / (double)(usage.files ?: 1) -
		       (double)strlen(name_of(0).text));
	famfs_close(fs);
}

/* Fetches each page of a cached file by itself, in random order, but for the last few. */
static void scatter(char **operands)
{
	struct famfs *fs = open_pool(operands[0]);
	struct famfs_stat st;
	struct famfs_file *file = open_file(fs, operands[1], &st);
	const uint64_t pages = st.size / PAGE - number(operands[2]);
	uint64_t *order = calloc(pages, sizeof(*order));

	for (uint64_t i = 0; i < pages; i++) {
		const uint64_t other = random() % (i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	for (uint64_t i = 0; i < pages; i++)
		check(famfs_cache_fetch(file, order[i] * PAGE, PAGE));
	free(order);
	famfs_close(fs);
}

static void time_reads(struct famfs_file *file, int fd, uint64_t length)
{
	static char buffer[1 << 20];
	const int64_t start = now();

	for (uint64_t at = 0; at + sizeof(buffer) <= length; at += sizeof(buffer))
		if ((file ? check(famfs_read(file, buffer, sizeof(buffer), at))
			  : pread(fd, buffer, sizeof(buffer), at)) != sizeof(buffer))
			err(1, "read");
	printf("%" PRId64 "\n", now() - start);
}

static void read_in_pool(char **operands)
{
	struct famfs *fs = open_pool(operands[0]);
	struct famfs_stat st;

	time_reads(open_file(fs, operands[1], &st), -1, number(operands[2]));
	famfs_close(fs);
}

static void read_in_kernel(char **operands)
{
	const int fd = check_system(open(operands[0], O_RDONLY), operands[0]);

	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	time_reads(NULL, fd, number(operands[1]));
}

static void seek_hole(char **operands)
{
	const int fd = check_system(open(operands[0], O_RDONLY), operands[0]);
	const int64_t start = now();
	int64_t count = 0;

	for (; now() - start < 100000000; count += BATCH)
		for (int i = 0; i < BATCH; i++)
			check_system(lseek(fd, 0, SEEK_HOLE), "SEEK_HOLE");
	printf("%.1f\n", (double)(now() - start) / (double)count);
}

/* A listing, as a lookup that misses would catch up with the log by itself. */
static bool is_listed(const char *path, const char *name)
{
	DIR *dir = opendir(path);
	const struct dirent *entry;
	bool found = false;

	if (!dir)
		err(1, "%s", path);
	while ((entry = readdir(dir)))
		found |= !strcmp(entry->d_name, name);
	closedir(dir);
	return found;
}

/* Prints each file's ns. The pauses put the commits at any moment of the server's polling. */
static void visibility(char **operands)
{
	struct famfs *fs = open_pool(operands[0]);

	for (uint64_t n = 0; n < number(operands[2]); n++) {
		const struct name name = name_of(n);
		int64_t start;

		usleep(random() % 10000);
		start = now();
		check(famfs_create(fs, FAMFS_ROOT, name.text, NULL, NULL));
		while (!is_listed(operands[1], name.text))
			usleep(50);
		printf("%" PRId64 " ", now() - start);
		check(famfs_unlink(fs, FAMFS_ROOT, name.text));
	}
	famfs_close(fs);
}

static const struct {
	const char *name, *operands;
	int count;
	void (*run)(char **operands);
} works[] = {
	{ "bare-copy", "FROM TO THREADS", 3, bare_copy },
	{ "touch", "FILE", 1, touch },
	{ "make-tree", "DIR FILES LARGEST", 3, make_tree },
	{ "populate", "POOL FILES EVERY", 3, populate },
	{ "create", "POOL FILES", 2, create },
	{ "create-together", "POOL FILES", 2, create_together },
	{ "create-in-threads", "POOL FILES THREADS", 3, create_in_threads },
	{ "create-in-kernel", "DIR FILES", 2, create_in_kernel },
	{ "join", "POOL", 1, join },
	{ "open-file", "POOL COUNT", 2, open_and_close },
	{ "commit-through", "POOL CHECKPOINTS PAUSE_MS", 3, commit_through },
	{ "open", "POOL", 1, time_open },
	{ "scatter", "POOL PATH PAGES_LEFT_OUT", 3, scatter },
	{ "read", "POOL PATH BYTES", 3, read_in_pool },
	{ "read-in-kernel", "FILE BYTES", 2, read_in_kernel },
	{ "seek-hole", "FILE", 1, seek_hole },
	{ "visibility", "POOL DIR FILES", 3, visibility },
};

int main(int argc, char **argv)
{
	const size_t count = sizeof(works) / sizeof(works[0]);

	for (size_t i = 0; i < count; i++) {
		if (argc == works[i].count + 2 && !strcmp(argv[1], works[i].name)) {
			works[i].run(argv + 2);
			return 0;
		}
	}
	for (size_t i = 0; i < count; i++)
		fprintf(stderr, "usage: ops %s %s\n", works[i].name, works[i].operands);
	return 2;
}
