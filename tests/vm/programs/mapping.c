// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Usage: mapping POOL DIR. What the module promises its server about space and
 * requests, seen through the ioctls. Overwrites the pool.
 */
#include <linux/fiemap.h>
#include <linux/futex.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "bare.h"

#ifndef FS_IOC_FIEMAP
#define FS_IOC_FIEMAP _IOWR('f', 11, struct fiemap)
#endif

static uint8_t *map(int file, uint64_t length, int flags)
{
	uint8_t *address = mmap(NULL, length, PROT_READ | PROT_WRITE, flags, file, 0);

	CHECK(address != MAP_FAILED);
	return address;
}

static int result_of(struct bare *bare, uint32_t kind, uint64_t id)
{
	struct batch batch = { 0 };
	const struct famfs_sync_op *op = add_op(&batch, kind, id, NULL, 0);

	CHECK(send_batch(bare, &batch) >= 0);
	return op->result;
}

/* A huge piece, a small one below it, and a huge one that is not aligned in the file. */
static void scattered_file(struct bare *bare)
{
	static const struct famfs_sync_extent extents[] = { { 8 * MIB, 2 * MIB },
							    { 3 * MIB, PAGE },
							    { 12 * MIB, 4 * MIB } };
	const struct famfs_sync_node attr = { .mode = S_IFREG | 0644, .size = 6 * MIB + 100 };
	struct fiemap *list = calloc(1, sizeof(*list) + 4 * sizeof(list->fm_extents[0]));
	struct batch batch = { 0 };
	uint8_t *shared, *private;
	char text[4];
	int file;

	add_node(&batch, 2, &attr, extents, COUNT(extents));
	add_link(&batch, 2, FAMFS_KERNEL_ROOT, "scattered");
	CHECK(!send_batch(bare, &batch));
	file = open("scattered", O_RDWR);
	shared = map(file, 8 * MIB, MAP_SHARED);
	CHECK(pwrite(file, "abcd", 4, 2 * MIB - 2) == 4);
	CHECK(!memcmp(bare->memory + 10 * MIB - 2, "ab", 2));
	CHECK(!memcmp(bare->memory + 3 * MIB, "cd", 2) && !memcmp(shared + 2 * MIB - 2, "abcd", 4));
	shared[5 * MIB] = 'e';
	CHECK(bare->memory[15 * MIB - PAGE] == 'e');
	CHECK(pread(file, text, 4, attr.size - 1) == 1 && !pread(file, text, 4, attr.size));
	CHECK(load(shared + 6 * MIB + PAGE - 1) >= 0 && load(shared + 6 * MIB + PAGE) == -1);
	CHECK(lseek(file, 0, SEEK_HOLE) == (off_t)attr.size);

	/* The file's own mappings as buffers, not yet faulted in. */
	private = map(file, 8 * MIB, MAP_PRIVATE);
	CHECK(pread(file, private + 100, 4, 2 * MIB - 2) == 4 && !memcmp(private + 100, "abcd", 4));
	CHECK(pwrite(file, private + 5 * MIB, 1, 100) == 1 && shared[100] == 'e');
	CHECK(private[100] == 'a');

	*list = (struct fiemap){ .fm_length = FIEMAP_MAX_OFFSET, .fm_extent_count = 4 };
	CHECK(!ioctl(file, FS_IOC_FIEMAP, list) && list->fm_mapped_extents == 3);
	for (size_t i = 0; i < COUNT(extents); i++)
		CHECK(list->fm_extents[i].fe_physical == extents[i].offset &&
		      list->fm_extents[i].fe_length == extents[i].length &&
		      list->fm_extents[i].fe_flags == (i == 2 ? FIEMAP_EXTENT_LAST : 0));
	free(list);
	CHECK(!munmap(shared, 8 * MIB) && !munmap(private, 8 * MIB) && !close(file));
}

static void space_taken_away(struct bare *bare)
{
	uint8_t *shared;
	int file;

	bare->memory[22 * MIB] = 'o';
	bare->memory[26 * MIB] = 'n';
	bare_file(bare, 3, "moving", 20 * MIB, 4 * MIB);
	file = open("moving", O_RDWR);
	shared = map(file, 4 * MIB, MAP_SHARED);
	CHECK(load(shared + 2 * MIB) == 'o');
	bare_file(bare, 3, "moving", 24 * MIB, 4 * MIB);
	CHECK(load(shared + 2 * MIB) == 'n' && load(shared + PAGE) >= 0);
	bare_file(bare, 3, "moving", 24 * MIB, 1);
	CHECK(load(shared + 2 * MIB) == -1 && load(shared + PAGE) == -1 && load(shared) >= 0);

	CHECK(!close(file) && result_of(bare, FAMFS_SYNC_FORGET, 3) == -EBUSY);
	FAILS(access("moving", F_OK), ENOENT);
	CHECK(load(shared) >= 0 && result_of(bare, FAMFS_SYNC_PROBE, 3) == -EBUSY);
	CHECK(!munmap(shared, 4 * MIB) && !result_of(bare, FAMFS_SYNC_PROBE, 3));
}

/* The worker writes these while the main thread is inside a system call. */
static volatile struct famfs_request last;
static volatile unsigned int requests;

static void record(struct bare *bare, struct famfs_ioc_serve *serve)
{
	(void)bare;
	last = serve->request;
	requests++;
}

/* I/O inside a file's space asks nothing; what was written is published, and only that. */
static void publishing(struct bare *bare)
{
	uint8_t *shared, byte;
	int file;

	bare_file(bare, 4, "written", 30 * MIB, PAGE);
	file = open("written", O_RDWR);
	bare->answer = record;
	CHECK(pread(file, &byte, 1, 0) == 1 && !fsync(file) && !requests);
	CHECK(pwrite(file, "w", 1, 0) == 1 && !requests);
	CHECK(!fsync(file) && requests == 1 && last.flags == FAMFS_PUBLISH_WROTE);
	shared = map(file, PAGE, MAP_SHARED);
	CHECK(!fsync(file) && requests == 1 && load(shared) == 'w');
	*shared = 's';
	CHECK(!syncfs(file) && requests == 2 && last.flags == FAMFS_PUBLISH_WROTE);
	*shared = 'm';
	CHECK(!close(file) && requests == 3 && last.hold == FAMFS_HOLD_WRITE);
	*shared = 'n';
	CHECK(!munmap(shared, PAGE) && requests == 4);
	CHECK(!last.hold && last.flags == FAMFS_PUBLISH_WROTE && last.size == PAGE);
	bare->answer = NULL;
}

static void confined_caller(struct bare *bare)
{
	const int file = open("written", O_RDONLY);
	static struct famfs_ioc_call call;
	int status;

	bare->answer = record;
	CHECK(!ioctl(file, FAMFS_IOC_CALL, &call) && last.op == FAMFS_OP_CALL && !last.flags);
	if (!fork())
		_exit(chroot("/proc") || ioctl(file, FAMFS_IOC_CALL, &call));
	CHECK(wait(&status) > 0 && !status && last.flags == FAMFS_CALLER_CONFINED);
	bare->answer = NULL;
	CHECK(!close(file));
}

static sem_t asked, may_answer;

static void stall(struct bare *bare, struct famfs_ioc_serve *serve)
{
	(void)serve;
	bare->answer = NULL;
	sem_post(&asked);
	sem_wait(&may_answer);
}

static void set_timeout(const char *seconds)
{
	const int file = open("/sys/module/famfs/parameters/request_timeout", O_WRONLY);

	CHECK(write(file, seconds, strlen(seconds)) > 0 && !close(file));
}

static void waits_end(struct bare *bare)
{
	int status;
	pid_t child;

	CHECK(!sem_init(&asked, 0, 0) && !sem_init(&may_answer, 0, 0));
	bare->answer = stall;
	child = fork();
	if (!child)
		_exit(mkdir("killed", 0755));
	CHECK(!sem_wait(&asked) && !kill(child, SIGKILL));
	CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status));

	set_timeout("1");
	FAILS(mkdir("late", 0755), ETIMEDOUT);
	set_timeout("60");
	CHECK(!access("written", R_OK) && !sem_post(&may_answer));
	FAILS(access("killed", F_OK), ENOENT);
}

static uint8_t *spare_page;

static void fetch_one_page(struct bare *bare, struct famfs_ioc_serve *serve)
{
	const struct famfs_sync_extent page = { serve->request.offset & ~(PAGE - 1), PAGE };
	struct batch batch = { 0 };

	if (serve->request.op != FAMFS_OP_FETCH)
		return;
	requests++;
	/* The faulting thread must have let go of the address space, or this waits for ever. */
	CHECK(!mprotect(spare_page, PAGE, requests % 2 ? PROT_READ : PROT_NONE));
	if (page.offset >= 2 * MIB) {
		serve->error = -ESTALE;
		return;
	}
	memset(bare->memory + 32 * MIB + page.offset, 'f', PAGE);
	add_op(&batch, FAMFS_SYNC_PRESENT, serve->request.id, &page, sizeof(page));
	CHECK(!send_batch(bare, &batch));
}

static void absent_ranges(struct bare *bare)
{
	static const struct famfs_sync_extent extents[] = { { 32 * MIB, 2 * MIB }, { 0, 2 * MIB } };
	const struct famfs_sync_node attr = {
		.mode = S_IFREG | 0444,
		.size = 4 * MIB,
		.flags = FAMFS_NODE_CACHED | FAMFS_NODE_PARTIAL,
	};
	struct batch batch = { 0 };
	uint8_t *private;
	char text[2];
	int file;

	memset(bare->memory + 32 * MIB, 0, 2 * MIB);
	add_node(&batch, 5, &attr, extents, COUNT(extents));
	add_link(&batch, 5, FAMFS_KERNEL_ROOT, "lazy");
	CHECK(!send_batch(bare, &batch));
	FAILS(open("lazy", O_RDWR), EPERM);
	file = open("lazy", O_RDONLY);
	spare_page = map(file, PAGE, MAP_PRIVATE);
	requests = 0;
	bare->answer = fetch_one_page;
	CHECK(pread(file, text, 2, PAGE - 1) == 2 && !memcmp(text, "ff", 2) && requests == 2);
	private = map(file, 4 * MIB, MAP_PRIVATE);
	CHECK(load(private + PAGE) == 'f' && requests == 2);
	CHECK(load(private + MIB) == 'f' && requests == 3);
	FAILS(pread(file, text, 1, 3 * MIB), ESTALE);
	CHECK(load(private + 3 * MIB) == -1 && requests == 5);
	CHECK(lseek(file, 0, SEEK_HOLE) == 4 * MIB);
	bare->answer = NULL;
	CHECK(!munmap(private, 4 * MIB) && !munmap(spare_page, PAGE) && !close(file));
}

static long futex(uint8_t *word, int operation, uint32_t value)
{
	return syscall(SYS_futex, word, operation, value, NULL, NULL, 0);
}

/* A waiter on a huge page is woken through a small one, and by no other word. */
static void shared_futex(struct bare *bare)
{
	uint8_t *huge, *small;
	int file, status;
	long woken;

	memset(bare->memory + 36 * MIB, 0, 2 * PAGE);
	bare_file(bare, 6, "futexes", 36 * MIB, 2 * MIB);
	file = open("futexes", O_RDWR);
	huge = map(file, 2 * MIB, MAP_SHARED);
	small = map(file, 2 * PAGE, MAP_SHARED);
	if (!fork())
		_exit(futex(huge + PAGE, FUTEX_WAIT, 0));
	do
		CHECK(!futex(small, FUTEX_WAKE, 1));
	while (!(woken = futex(small + PAGE, FUTEX_WAKE, 1)));
	CHECK(woken == 1 && wait(&status) > 0 && !status);
	CHECK(!munmap(huge, 2 * MIB) && !munmap(small, 2 * PAGE) && !close(file));
}

/* What the kernel refuses on a driver's mapping, which has no pages. */
static void real_pages(void)
{
	const int file = open("futexes", O_RDWR);
	uint8_t *huge = map(file, 2 * MIB, MAP_SHARED), *small = map(file, PAGE, MAP_SHARED), byte;
	const struct iovec buffer = { huge + PAGE, 1 };
	int ends[2];

	huge[PAGE] = 'p';
	CHECK(!pipe(ends) && vmsplice(ends[1], &buffer, 1, 0) == 1);
	CHECK(read(ends[0], &byte, 1) == 1 && byte == 'p' && !close(ends[0]) && !close(ends[1]));
	CHECK(!madvise(huge + PAGE, PAGE, MADV_DONTNEED) && load(huge + PAGE) == 'p');
	small = mremap(small, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
	CHECK(small != MAP_FAILED && load(small + PAGE) == 'p');
	CHECK(!munmap(huge, 2 * MIB) && !munmap(small, 2 * PAGE) && !close(file));
}

static long faults_so_far(void)
{
	struct rusage usage;

	CHECK(!getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_minflt;
}

/* A chunk's first store must be seen, though a dirty page of its neighbour is in the same folio. */
static void store_after_mprotect(struct bare *bare)
{
	uint8_t *window, *place = map(-1, 4 * PAGE, MAP_PRIVATE | MAP_ANONYMOUS);
	long before;
	int file;

	bare_file(bare, 7, "astride", 41 * MIB, 4 * MIB);
	file = open("astride", O_RDWR);
	window = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 2 * MIB - PAGE);
	CHECK(window != MAP_FAILED);
	window[0] = 'a';
	CHECK(load(window + PAGE) >= 0);
	/* A move makes the two entries alike. They must stay in one page table. */
	window = mremap(window, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
			place + (uintptr_t)place % (2 * PAGE));
	CHECK(window != MAP_FAILED && !mprotect(window, 2 * PAGE, PROT_READ));
	CHECK(!mprotect(window, 2 * PAGE, PROT_READ | PROT_WRITE));
	before = faults_so_far();
	*(volatile uint8_t *)(window + PAGE) = 'b';
	CHECK(faults_so_far() > before);
	CHECK(!munmap(place, 4 * PAGE) && !close(file));
}

static void failed_mount(struct bare *bare)
{
	const int file = open("written", O_RDWR);
	uint8_t *shared = map(file, PAGE, MAP_SHARED), byte;

	CHECK(load(shared) == 'n' && !result_of(bare, FAMFS_SYNC_FAIL, 0));
	CHECK(load(shared) == -1);
	FAILS(read(file, &byte, 1), ENODEV);
	FAILS(write(file, "x", 1), ENODEV);
	FAILS(open("written", O_RDONLY), ENODEV);
	CHECK(!munmap(shared, PAGE));
	close(file);
}

int main(int argc, char **argv)
{
	struct bare bare = { 0 };

	if (argc != 3)
		errx(2, "usage: mapping POOL DIR");
	bare_mount(&bare, argv[1], argv[2], 0);
	scattered_file(&bare);
	space_taken_away(&bare);
	publishing(&bare);
	confined_caller(&bare);
	waits_end(&bare);
	absent_ranges(&bare);
	shared_futex(&bare);
	real_pages();
	/* Where pins are allowed, any fault counts as a store. */
	if (strstr(argv[1], "pmem"))
		store_after_mprotect(&bare);
	failed_mount(&bare);
	bare_unmount(&bare, argv[2]);
	return 0;
}
