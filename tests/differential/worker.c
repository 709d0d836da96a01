// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * One process of the differential tester, and the operations that it knows.
 *
 * Left out, as POSIX leaves them open: what a mapping shows past the end of its file, when a
 * store moves the mtime, and what a private mapping that can be written shows of later writes.
 */
#include "differential.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE UINT64_C(4096)
/* Fixed numbers, so that an exec keeps the slots, and a number is soon used again. */
#define FIRST_FD 20
#define FD (FIRST_FD + (int)step->slot)
#define MAP (&maps[step->map])
#define NAME ((const char[]){ (char)('a' + step->file), '\0' })
#define OP(name) static int64_t op_##name(const struct step *step)

static struct map {
	char *address;
	uint64_t offset, length;
	int path; /* of the file, with O_PATH, for the reference to find its size */
	bool shared;
} maps[MAPS];

static char noise[2 * DATA_MAX], buffer[DATA_MAX];
static struct outcome outcome;
static bool is_under_run;
static sigjmp_buf faulted;
static volatile bool may_fault;
/* The C library's own, which no preloaded library sees. It stands for io_uring and Go. */
static long (*unseen)(long number, ...);

static void see(uint64_t value)
{
	outcome.seen = (outcome.seen ^ value) * UINT64_C(0x100000001b3) + (outcome.seen >> 32);
}

static int64_t see_bytes(const char *bytes, int64_t length)
{
	for (int64_t at = 0; at < length; at += 8) {
		uint64_t word = 0;

		memcpy(&word, bytes + at, length - at < 8 ? length - at : 8);
		see(word);
	}
	return length;
}

static const char *data_of(const struct step *step)
{
	return noise + step->choice % DATA_MAX;
}

static int64_t put_in_slot(const struct step *step, int fd, bool seen)
{
	if (fd < 0)
		return -1;
	if (seen)
		dup2(fd, FD);
	else
		unseen(SYS_dup3, fd, FD, 0);
	return close(fd);
}

OP(open)
{
	static const int flags[] = {
		O_RDWR | O_CREAT, O_RDWR | O_CREAT, O_RDWR | O_CREAT,  O_RDWR | O_CREAT,
		O_RDWR,		  O_RDWR,	    O_RDONLY,	       O_RDONLY,
		O_RDONLY,	  O_WRONLY,	    O_RDWR | O_APPEND, O_WRONLY | O_CREAT | O_TRUNC,
	};

	return put_in_slot(step, open(NAME, flags[step->choice % COUNT_OF(flags)], 0644), true);
}

OP(open_unseen)
{
	return put_in_slot(step, step->choice & 1 ? open(NAME, O_RDWR) : memfd_create("", 0),
			   false);
}

OP(close)
{
	return step->choice % 4 ? close(FD) : unseen(SYS_close, FD);
}

OP(dup)
{
	return dup2(FIRST_FD + (int)step->other_slot, FD);
}

OP(write)
{
	return write(FD, data_of(step), step->length);
}

OP(pwrite)
{
	return pwrite(FD, data_of(step), step->length, step->offset);
}

OP(read)
{
	return see_bytes(buffer, read(FD, buffer, step->length));
}

OP(pread)
{
	return see_bytes(buffer, pread(FD, buffer, step->length, step->offset));
}

OP(io_unseen)
{
	if (step->choice & 1)
		return unseen(SYS_pwrite64, FD, data_of(step), step->length, step->offset);
	return see_bytes(buffer, unseen(SYS_pread64, FD, buffer, step->length, step->offset));
}

OP(sendfile)
{
	const int sink = memfd_create("sink", MFD_CLOEXEC);
	off_t offset = step->offset;
	const ssize_t sent = sendfile(sink, FD, &offset, step->length);
	const int error = errno;

	see_bytes(buffer, sent > 0 ? pread(sink, buffer, sent, 0) : 0);
	close(sink);
	errno = error;
	return sent;
}

OP(lseek)
{
	return lseek(FD, step->choice % 4 ? (off_t)step->offset : 0,
		     step->choice % 4 ? SEEK_SET : SEEK_END);
}

OP(truncate)
{
	return step->choice % 4 ? ftruncate(FD, step->offset * 3) : truncate(NAME, step->offset);
}

OP(fallocate)
{
	return fallocate(FD, 0, step->offset, step->length);
}

OP(fsync)
{
	return fsync(FD);
}

OP(fstat)
{
	struct stat st;

	return fstat(FD, &st) ?: st.st_size;
}

OP(rename)
{
	return step->choice & 1 ? unlink(NAME) : rename(NAME, "a");
}

OP(set_append)
{
	return fcntl(FD, F_SETFL, step->choice % 4 ? 0 : O_APPEND);
}

OP(lock)
{
	static const short types[] = { F_RDLCK, F_WRLCK, F_UNLCK, F_UNLCK };
	struct flock range = { .l_type = types[step->choice % 4],
			       .l_start = step->offset,
			       .l_len = step->length };

	return fcntl(FD, F_SETLK, &range);
}

OP(flock)
{
	return flock(FD, (step->choice % 8 ? LOCK_SH : LOCK_EX) | LOCK_NB) ?: flock(FD, LOCK_UN);
}

static int64_t ns_of(struct timespec time)
{
	return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Each write moves the mtime, if the kernel's clock has ticked since the last. */
OP(mtime)
{
	struct timespec now = { 0 };
	struct stat before, after;

	if (pwrite(FD, data_of(step), 1, 0) < 0 || fstat(FD, &before))
		return -1;
	while (!clock_gettime(CLOCK_REALTIME_COARSE, &now) && ns_of(now) <= ns_of(before.st_mtim))
		usleep(200);
	if (pwrite(FD, data_of(step) + 1, 1, 0) < 0 || fstat(FD, &after))
		return -1;
	return ns_of(after.st_mtim) > ns_of(before.st_mtim);
}

OP(size_limit)
{
	struct rlimit limit, lower;
	int64_t result;
	int error;

	getrlimit(RLIMIT_FSIZE, &limit);
	lower = (struct rlimit){ step->choice % 8192, limit.rlim_max };
	setrlimit(RLIMIT_FSIZE, &lower);
	result = op_pwrite(step);
	error = errno;
	setrlimit(RLIMIT_FSIZE, &limit);
	errno = error;
	return result;
}

/* ---- Mappings ---- */

static uint64_t size_of(const struct step *step, int fd)
{
	struct stat st;

	if (!step->is_reference)
		return step->size;
	return outcome.size = fstat(fd, &st) ? 0 : st.st_size;
}

static uint64_t whole_pages(uint64_t length)
{
	return (length + PAGE - 1) / PAGE * PAGE;
}

static int64_t no_mapping(void)
{
	errno = ENOMEM;
	return -1;
}

OP(munmap)
{
	struct map *map = MAP;
	const uint64_t part = step->choice % 3 || map->length <= PAGE ? map->length : PAGE;

	if (!map->length)
		return no_mapping();
	map->length -= part;
	if (!map->length)
		close(map->path);
	if (step->choice & 4)
		return munmap(map->address + map->length, part);
	map->address += part;
	map->offset += part;
	return munmap(map->address - part, part);
}

OP(mmap)
{
	const uint64_t size = size_of(step, FD);
	const uint32_t kind = step->choice % 8;
	struct map map = { .offset = step->choice & 8 ? 0 : step->offset / PAGE / 2 * PAGE,
			   .shared = kind };
	char path[32];

	/* One in sixteen reaches past the end. */
	map.length = whole_pages(size > map.offset ? size - map.offset : 0);
	map.length += step->choice / 16 % 16 ? 0 : 2 * PAGE;
	map.address = mmap(NULL, map.length, PROT_READ | (kind > 2 ? PROT_WRITE : 0),
			   map.shared ? MAP_SHARED : MAP_PRIVATE, FD, map.offset);
	if (map.address == MAP_FAILED)
		return -1;
	if (MAP->length) {
		munmap(MAP->address, MAP->length);
		close(MAP->path);
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", FD);
	map.path = step->is_reference ? open(path, O_PATH | O_CLOEXEC) : -1;
	*MAP = map;
	return 0;
}

OP(mprotect)
{
	if (!MAP->length || !MAP->shared)
		return no_mapping();
	return mprotect(MAP->address, MAP->length, PROT_READ | (step->choice % 4 ? PROT_WRITE : 0));
}

OP(mremap)
{
	const uint64_t length = whole_pages(step->length + 1);
	char *moved;

	if (!MAP->length)
		return no_mapping();
	moved = mremap(MAP->address, MAP->length, length, MREMAP_MAYMOVE);
	if (moved == MAP_FAILED)
		return -1;
	MAP->address = moved;
	MAP->length = length;
	return 0;
}

OP(msync)
{
	return MAP->length ? msync(MAP->address, MAP->length, MS_SYNC) : no_mapping();
}

/* Within the file, or else one byte of a page past its end. Gives the length. */
static uint64_t reach(const struct step *step, char **address)
{
	const struct map *map = MAP;
	const uint64_t at = step->offset % map->length, size = size_of(step, map->path);
	const uint64_t left = size > map->offset + at ? size - map->offset - at : 0;
	const uint64_t most = left < map->length - at ? left : map->length - at;

	*address = map->address + at;
	if (map->offset + at >= whole_pages(size))
		return 1;
	return step->length < most ? step->length : most;
}

OP(load)
{
	char *address;
	uint64_t length;

	if (!MAP->length)
		return no_mapping();
	length = reach(step, &address);
	return see_bytes(address, length);
}

OP(store)
{
	char *address;
	uint64_t length;

	if (!MAP->length)
		return no_mapping();
	length = reach(step, &address);
	memcpy(address, data_of(step), length);
	return length;
}

/* What a direct mapping stores past the end is never contents. Not every tmpfs sees to that. */
OP(store_past_end)
{
	const uint64_t size = size_of(step, FD), start = size / PAGE * PAGE;
	char *page = size % PAGE ? mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, FD, start) : MAP_FAILED;

	if (page == MAP_FAILED)
		return no_mapping();
	/* Only tmpfs has seals. The tested side has such files too, from memfd_create(). */
	if (fcntl(FD, F_GET_SEALS) < 0)
		memset(page + size % PAGE, 'x', PAGE - size % PAGE);
	munmap(page, PAGE);
	if (step->choice & 1 ? ftruncate(FD, start + PAGE)
			     : pwrite(FD, "", 1, start + PAGE - 1) < 0)
		return -1;
	return see_bytes(buffer, pread(FD, buffer, PAGE, start));
}

OP(private_copy)
{
	const uint64_t size = size_of(step, FD);
	char *page, *all;

	if (size <= PAGE || size > DATA_MAX)
		return no_mapping();
	page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, FD, 0);
	if (page == MAP_FAILED)
		return -1;
	page[step->offset % PAGE] ^= 1;
	all = mremap(page, PAGE, size, MREMAP_MAYMOVE);
	if (all == MAP_FAILED)
		return -1;
	see_bytes(all, size);
	return munmap(all, size);
}

/* ---- Processes ---- */

static void perform(uint32_t op, const struct step *step)
{
	const int signal = sigsetjmp(faulted, 0);

	if (signal) {
		outcome.result = -1000 - signal;
	} else {
		may_fault = op < op_count && (ops[op].run == op_load || ops[op].run == op_store);
		outcome.result = ops[op].run(step);
		outcome.result = outcome.result < 0 ? -errno : outcome.result;
	}
	may_fault = false;
}

static void answer(void)
{
	if (send(CHANNEL, &outcome, sizeof(outcome), MSG_NOSIGNAL) < 0)
		_exit(1);
}

/* The child does one call, with all that it has inherited. */
OP(fork)
{
	struct outcome *shared =
		mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	const pid_t child = fork();
	int status;

	if (!child) {
		perform(step->child_op, step);
		*shared = outcome;
		_exit(0);
	}
	waitpid(child, &status, 0);
	outcome = *shared;
	see(outcome.result);
	munmap(shared, PAGE);
	return status;
}

/* The child takes this worker's place, once the locks that don't pass to it are gone. */
OP(hand_over)
{
	const pid_t parent = getpid();

	(void)step;
	if (fork())
		_exit(0);
	while (getppid() == parent)
		usleep(100);
	return 0;
}

/* Descriptors pass between a plain program and one under famfs run. */
OP(exec)
{
	become_worker(!step->is_reference && (step->choice % 4 ? is_under_run : !is_under_run),
		      true);
}

#define ENTRY(name, weight, for_child)                                                             \
	{                                                                                          \
#name, op_##name, weight, for_child                                                \
	}

const struct op ops[] = {
	ENTRY(open, 70, false),	   ENTRY(open_unseen, 3, false),   ENTRY(close, 20, true),
	ENTRY(dup, 10, false),	   ENTRY(write, 50, true),	   ENTRY(pwrite, 110, true),
	ENTRY(read, 50, true),	   ENTRY(pread, 130, true),	   ENTRY(io_unseen, 10, true),
	ENTRY(sendfile, 5, true),  ENTRY(lseek, 40, true),	   ENTRY(truncate, 20, true),
	ENTRY(fallocate, 4, true), ENTRY(fsync, 3, true),	   ENTRY(fstat, 15, true),
	ENTRY(rename, 12, false),  ENTRY(set_append, 12, true),	   ENTRY(lock, 20, true),
	ENTRY(flock, 8, true),	   ENTRY(mtime, 2, true),	   ENTRY(size_limit, 5, true),
	ENTRY(mmap, 70, false),	   ENTRY(munmap, 30, false),	   ENTRY(mprotect, 6, false),
	ENTRY(mremap, 6, false),   ENTRY(msync, 4, true),	   ENTRY(load, 140, true),
	ENTRY(store, 120, true),   ENTRY(store_past_end, 4, true), ENTRY(private_copy, 4, true),
	ENTRY(fork, 10, false),	   ENTRY(hand_over, 2, false),	   ENTRY(exec, 1, false),
};
const size_t op_count = COUNT_OF(ops);

static void on_fault(int number)
{
	if (may_fault)
		siglongjmp(faulted, number);
	signal(number, SIG_DFL);
}

void become_worker(bool under_run, bool answers)
{
	char self[PATH_MAX] = "";
	char *words[] = {
		"famfs", "run", "--", self, "--work", under_run ? "1" : "0", answers ? "1" : "0",
		NULL
	};
	char **command = under_run ? words : words + 3;

	unsetenv("LD_PRELOAD");
	if (readlink("/proc/self/exe", self, sizeof(self) - 1) > 0)
		execvp(command[0], command);
	perror(command[0]);
	_exit(2);
}

void work(bool under_run, bool answers)
{
	const struct sigaction action = { .sa_handler = on_fault, .sa_flags = SA_NODEFER };
	struct step step;

	is_under_run = under_run;
	unseen = dlsym(dlopen("libc.so.6", RTLD_NOW), "syscall");
	for (uint64_t at = 0, state = 1; at < sizeof(noise); at += 4)
		memcpy(noise + at, &(uint32_t){ next_random(&state) }, 4);
	sigaction(SIGBUS, &action, NULL);
	sigaction(SIGSEGV, &action, NULL);
	signal(SIGXFSZ, SIG_IGN);
	if (answers)
		answer();
	while (recv(CHANNEL, &step, sizeof(step), 0) == sizeof(step)) {
		outcome = (struct outcome){ 0 };
		perform(step.op, &step);
		answer();
	}
	_exit(0);
}
