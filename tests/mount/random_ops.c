// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * random_ops DIR REFERENCE SEED COUNT
 *
 * Does the same seeded mix of file operations in two empty directories, one of
 * them on tmpfs, and stops at the first result, errno or byte that differs.
 *
 * Left out: hard links, special files, xattrs, holes (SEEK_HOLE, punching, st_blocks),
 * atime, and the size of a directory. With $APPENDERS_ONLY_WRITE set, what is opened with
 * O_APPEND can't be read, nor so mapped.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define SLOTS 12
#define DATA_MAX (3 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))

struct side {
	int root;
	int fds[SLOTS];
};

/* The arguments of one step; each operation takes what it needs. */
struct step {
	char path[320], other[320];
	uint32_t slot, other_slot, choice;
	uint64_t offset, length;
	const char *data;
};

static char noise[2 * DATA_MAX], buffer[DATA_MAX];
static uint64_t seen; /* a digest of what an operation has observed */

static uint64_t next_random(uint64_t *state)
{
	*state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return *state >> 33;
}

static void see(uint64_t value)
{
	seen = (seen ^ value) * UINT64_C(0x100000001b3) + (seen >> 32);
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

static int see_stat(int result, const struct stat *st)
{
	if (!result) {
		see(st->st_mode);
		see(st->st_nlink);
		see((uint64_t)st->st_uid << 32 | st->st_gid);
		see(S_ISDIR(st->st_mode) ? 0 : st->st_size);
		/* Only times that op_utimens() set can be the same. */
		see(st->st_mtim.tv_sec < 1000000 ? st->st_mtim.tv_sec + st->st_mtim.tv_nsec : 0);
	}
	return result;
}

#define OP(name) static int64_t op_##name(struct side *side, const struct step *step)
#define FD (side->fds[step->slot])

static int64_t put_in_slot(struct side *side, const struct step *step, int fd)
{
	if (fd < 0)
		return -1;
	if (FD >= 0)
		close(FD);
	FD = fd;
	return 0;
}

OP(open)
{
	static const int flags[] = {
		O_RDWR | O_CREAT,
		O_RDWR | O_CREAT,
		O_RDWR | O_CREAT,
		O_RDWR,
		O_RDONLY,
		O_RDWR | O_CREAT | O_EXCL,
		O_WRONLY | O_CREAT | O_TRUNC,
		O_RDWR | O_CREAT | O_APPEND,
		O_WRONLY | O_APPEND,
		O_RDWR | O_NOFOLLOW,
		O_RDWR | O_TRUNC,
	};
	int how = flags[step->choice % COUNT_OF(flags)], fd;
	struct stat st;

	if (how & O_APPEND && getenv("APPENDERS_ONLY_WRITE"))
		how = (how & ~O_ACCMODE) | O_WRONLY;
	fd = openat(side->root, step->path, how, 0664);
	if (fd >= 0 && !fstat(fd, &st) && S_ISDIR(st.st_mode))
		return close(fd);
	return put_in_slot(side, step, fd);
}

OP(close)
{
	const int fd = FD;

	FD = -1;
	return close(fd);
}

OP(dup)
{
	return put_in_slot(side, step, dup(side->fds[step->other_slot]));
}
OP(write)
{
	return write(FD, step->data, step->length);
}
OP(pwrite)
{
	return pwrite(FD, step->data, step->length, step->offset);
}
OP(read)
{
	return see_bytes(buffer, read(FD, buffer, step->length));
}
OP(pread)
{
	return see_bytes(buffer, pread(FD, buffer, step->length, step->offset));
}
OP(lseek)
{
	return lseek(FD, step->choice % 3 ? -(off_t)(step->offset / 4) : (off_t)step->offset,
		     step->choice % 3);
}
OP(ftruncate)
{
	return ftruncate(FD, step->offset);
}
OP(fsync)
{
	return fsync(FD);
}
OP(set_append)
{
	return fcntl(FD, F_SETFL, step->choice % 3 ? 0 : O_APPEND);
}
OP(mkdir)
{
	return mkdirat(side->root, step->path, step->choice & 1 ? 0755 : 01777);
}
OP(rmdir)
{
	return unlinkat(side->root, step->path, AT_REMOVEDIR);
}
OP(unlink)
{
	return unlinkat(side->root, step->path, 0);
}
OP(symlink)
{
	return symlinkat(step->other, side->root, step->path);
}
OP(readlink)
{
	return see_bytes(buffer, readlinkat(side->root, step->path, buffer, DATA_MAX));
}
OP(chmod)
{
	return fchmodat(side->root, step->path, 0700 | (step->choice & 02067), 0);
}

OP(writev)
{
	const size_t first = step->length / 3;
	const struct iovec parts[] = { { (void *)step->data, first },
				       { NULL, 0 },
				       { (void *)(step->data + 7), step->length - first } };

	return step->choice & 1 ? writev(FD, parts, 3) : pwritev(FD, parts, 3, step->offset);
}

OP(readv)
{
	const size_t first = step->length / 3;
	const struct iovec parts[] = { { buffer, first },
				       { buffer + first, step->length - first } };

	return see_bytes(buffer, step->choice & 1 ? readv(FD, parts, 2)
						  : preadv(FD, parts, 2, step->offset));
}

OP(fallocate)
{
	struct stat st;
	const int result = fallocate(FD, step->choice & 1 ? FALLOC_FL_KEEP_SIZE : 0, step->offset,
				     step->length);

	/* File systems differ on whether this moves the mtime. */
	if (!result && !fstat(FD, &st))
		futimens(FD, NULL);
	return result;
}

OP(sendfile)
{
	static int sink = -1;
	off_t offset = step->offset;
	ssize_t sent;

	if (sink < 0)
		sink = memfd_create("sink", 0);
	lseek(sink, 0, SEEK_SET);
	sent = sendfile(sink, FD, &offset, step->length);
	return sent < 0 ? sent : see_bytes(buffer, pread(sink, buffer, sent, 0));
}

OP(mmap)
{
	const uint64_t start = step->offset & -(uint64_t)getpagesize();
	const bool store = step->choice & 1, shared = step->choice & 6;
	uint64_t length = step->length;
	struct stat st;
	char *map;

	if (fstat(FD, &st) || start >= (uint64_t)st.st_size || !length)
		return 0;
	if (length > st.st_size - start)
		length = st.st_size - start;
	map = mmap(NULL, length, PROT_READ | (store ? PROT_WRITE : 0),
		   shared ? MAP_SHARED : MAP_PRIVATE, FD, start);
	if (map == MAP_FAILED)
		return -1;
	see_bytes(map, length);
	if (store)
		memcpy(map + length / 2, step->data, length - length / 2);
	see_bytes(buffer, pread(FD, buffer, length, start));
	munmap(map, length);
	/* File systems differ on when a mapping moves the mtime. */
	return futimens(FD, NULL);
}

OP(stat)
{
	struct stat st;

	return see_stat(
		fstatat(side->root, step->path, &st, step->choice & 1 ? AT_SYMLINK_NOFOLLOW : 0),
		&st);
}

OP(fstat)
{
	struct stat st;

	return see_stat(fstat(FD, &st), &st);
}

OP(rename)
{
	static const uint32_t flags[] = { 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE };

	return renameat2(side->root, step->path, side->root, step->other, flags[step->choice % 4]);
}

OP(chown)
{
	const uid_t owner = geteuid() ?: step->choice % 3;

	return fchownat(side->root, step->path, owner, geteuid() ? getegid() : owner + 1,
			AT_SYMLINK_NOFOLLOW);
}

OP(utimens)
{
	const struct timespec times[] = { { 0, UTIME_OMIT },
					  { step->choice % 1000000, step->offset } };

	if (step->choice & 1)
		return futimens(FD, times);
	return utimensat(side->root, step->path, times, AT_SYMLINK_NOFOLLOW);
}

OP(readdir)
{
	const int fd =
		openat(side->root, step->choice & 3 ? step->path : ".", O_RDONLY | O_DIRECTORY);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;
	uint64_t sum = 0;

	if (!dir)
		return -1;
	while ((entry = readdir(dir))) {
		seen = entry->d_type;
		see_bytes(entry->d_name, strlen(entry->d_name));
		sum += seen; /* the order is free */
	}
	seen = sum;
	return closedir(dir);
}

#define ENTRY(name, weight)                                                                        \
	{                                                                                          \
#name, op_##name, weight                                                           \
	}

static const struct op {
	const char *name;
	int64_t (*run)(struct side *side, const struct step *step);
	uint32_t weight; /* of 100 */
} ops[] = {
	ENTRY(open, 14),    ENTRY(close, 1),	  ENTRY(dup, 1),       ENTRY(write, 6),
	ENTRY(pwrite, 7),   ENTRY(writev, 2),	  ENTRY(read, 4),      ENTRY(pread, 7),
	ENTRY(readv, 2),    ENTRY(lseek, 3),	  ENTRY(ftruncate, 3), ENTRY(fallocate, 1),
	ENTRY(fsync, 1),    ENTRY(set_append, 1), ENTRY(mmap, 3),      ENTRY(sendfile, 1),
	ENTRY(mkdir, 5),    ENTRY(rmdir, 3),	  ENTRY(unlink, 7),    ENTRY(symlink, 1),
	ENTRY(readlink, 1), ENTRY(rename, 8),	  ENTRY(stat, 6),      ENTRY(fstat, 4),
	ENTRY(chmod, 2),    ENTRY(chown, 1),	  ENTRY(utimens, 3),   ENTRY(readdir, 2),
};

static void choose_path(uint64_t *state, char *path)
{
	static const uint32_t depths[] = { 1, 1, 1, 1, 2, 2, 2, 3 };

	for (uint32_t depth = depths[next_random(state) % COUNT_OF(depths)]; depth--;) {
		*path++ = 'a' + next_random(state) % 6;
		if (depth)
			*path++ = '/';
	}
	if (next_random(state) % 200 == 0) {
		const size_t more =
			254 + next_random(state) % 2; /* the longest name, or one more */

		path = (char *)memset(path, 'x', more) + more;
	}
	if (next_random(state) % 50 == 0)
		*path++ = '/';
	*path = '\0';
}

/* Mostly small, often at the edge of a page, and now and then past a huge one. */
static uint64_t choose_amount(uint64_t *state)
{
	const uint64_t kind = next_random(state) % 200, value = next_random(state);

	if (!kind)
		return value % DATA_MAX;
	if (kind < 40)
		return 4096 * (1 + value % 8) + value / 8 % 3 - 1;
	return value % (kind < 60 ? 100000 : (kind < 190 ? 5000 : 2));
}

static const struct op *choose(uint64_t *state, struct step *step)
{
	const struct op *op = ops;

	for (uint32_t pick = next_random(state) % 100; pick >= op->weight; op++)
		pick -= op->weight;
	choose_path(state, step->path);
	choose_path(state, step->other);
	step->slot = next_random(state) % SLOTS;
	step->other_slot = next_random(state) % SLOTS;
	step->choice = next_random(state);
	step->offset = choose_amount(state);
	step->length = choose_amount(state);
	step->data = noise + next_random(state) % (DATA_MAX - 8);
	return op;
}

struct outcome {
	int64_t result; /* or a negative errno */
	uint64_t seen;
};

static struct outcome run(const struct op *op, struct side *side, const struct step *step)
{
	int64_t result;

	seen = 0;
	result = op->run(side, step);
	return (struct outcome){ result < 0 ? -errno : result, seen };
}

int main(int argc, char **argv)
{
	uint64_t state, count, succeeded = 0;
	struct side sides[2];

	if (argc != 5) {
		fputs("usage: random_ops DIR REFERENCE SEED COUNT\n", stderr);
		return 2;
	}
	state = strtoull(argv[3], NULL, 0);
	count = strtoull(argv[4], NULL, 0);
	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = next_random(&state);
	for (int i = 0; i < 2; i++) {
		memset(sides[i].fds, -1, sizeof(sides[i].fds));
		sides[i].root = open(argv[1 + i], O_RDONLY | O_DIRECTORY);
		if (sides[i].root < 0) {
			perror(argv[1 + i]);
			return 2;
		}
	}
	for (uint64_t n = 0; n < count; n++) {
		struct step step;
		const struct op *op = choose(&state, &step);
		const struct outcome found = run(op, &sides[0], &step);
		const struct outcome expected = run(op, &sides[1], &step);

		succeeded += found.result >= 0;
		if (found.result == expected.result && found.seen == expected.seen)
			continue;
		fprintf(stderr,
			"seed %s, step %" PRIu64 ": %s(path %s, other %s, slot %u, choice %u, "
			"offset %" PRIu64 ", length %" PRIu64 ") gave %" PRId64
			", and the reference %" PRId64 "%s\n",
			argv[3], n, op->name, step.path, step.other, step.slot, step.choice,
			step.offset, step.length, found.result, expected.result,
			found.seen == expected.seen ? "" : ", with other data");
		return 1;
	}
	printf("%" PRIu64 " operations agree; %" PRIu64 " of them succeeded\n", count, succeeded);
	return 0;
}
