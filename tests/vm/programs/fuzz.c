// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * Usage: fuzz POOL DIR SEED STEPS. A server that sends the module random batches and
 * random replies, while threads use the mount. The kernel's log is the verdict, and
 * the metadata, which nothing may touch. Overwrites the pool.
 */
#include <dirent.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#include "bare.h"

#define IDS 12
#define USERS 2
#define MAP_SIZE (4 * MIB)

static atomic_bool finished;
static atomic_ulong batches_taken, copies, replies;
static int watcher;
static __thread uint64_t state;

static uint64_t below(uint64_t limit)
{
	state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return (state >> 24) % limit;
}

static const char *some_name(void)
{
	static const char *const names[] = { "a", "b", "c", "d", "e", "f" };

	return names[below(COUNT(names))];
}

static uint64_t some_size(void)
{
	return below(3) ? below(4 * PAGE) : below(MAP_SIZE);
}

static struct famfs_sync_extent some_extent(void)
{
	if (below(2))
		return (struct famfs_sync_extent){ 2 * MIB * (1 + below(28)),
						   2 * MIB * (1 + below(2)) };
	return (struct famfs_sync_extent){ DATA_START + PAGE * below(999), PAGE * (1 + below(9)) };
}

static void add_some_node(struct batch *batch, uint64_t id)
{
	struct famfs_sync_node attr = { .mode = S_IFREG | 0666,
					.version = below(2),
					.nlink = below(3) };
	struct famfs_sync_extent extents[4];
	size_t count = below(COUNT(extents) + 1);

	if (!below(8))
		attr.flags = FAMFS_NODE_CACHED | FAMFS_NODE_PARTIAL;
	else if (!below(3))
		attr.flags = FAMFS_NODE_SPARSE | (below(2) ? FAMFS_NODE_WANTED : FAMFS_NODE_XATTRS);
	for (size_t i = 0; i < count; i++) {
		extents[i] = some_extent();
		if (attr.flags && below(2))
			extents[i].offset = 0;
		attr.size += extents[i].length;
	}
	attr.size = below(2) ? attr.size : below(attr.size + 1);
	if (id % 4 == 1) {
		attr = (struct famfs_sync_node){ .mode = S_IFDIR | 0777, .nlink = below(4) };
		count = 0;
	} else if (id == IDS - 1) {
		/* The zeros stand for a famfs_sync_more. Opening a socket never waits. */
		attr = (struct famfs_sync_node){ .mode = S_IFSOCK | 0777,
						 .flags = FAMFS_NODE_MORE };
		memset(extents, 0, sizeof(extents));
		add_node(batch, id, &attr, extents, 2)->length -= 8;
		batch->length -= 8;
		return;
	} else if (id == IDS) {
		attr = (struct famfs_sync_node){ .mode = S_IFLNK | 0777,
						 .size = sizeof(extents[0]) };
		memcpy(extents, "a/././././././/b", sizeof(extents[0]));
		count = 1;
	}
	add_node(batch, id, &attr, extents, count);
}

static void add_some_detail(struct batch *batch, uint64_t id)
{
	static const char xattrs[] = "user.a\0\1\0bsystem.posix_acl_access\0\4\0\2\0\0";
	const uint64_t dir = below(4) ? FAMFS_KERNEL_ROOT : 1 + below(IDS);
	const uint32_t kind = 1 + below(FAMFS_EVENT_GONE);

	if (below(2))
		add_link(batch, id, dir, some_name())->kind =
			below(4) ? FAMFS_SYNC_ALIAS : FAMFS_SYNC_UNNAME;
	else if (below(2))
		add_event(batch, kind, id, dir, kind <= FAMFS_EVENT_MOVED_TO ? some_name() : "");
	else
		add_op(batch, FAMFS_SYNC_XATTRS, id, xattrs, below(2) ? sizeof(xattrs) : 10);
}

static void send_some_batch(const struct bare *bare)
{
	static const uint32_t plain[] = { FAMFS_SYNC_UNLINK, FAMFS_SYNC_FORGET, FAMFS_SYNC_PROBE,
					  FAMFS_SYNC_MARK, FAMFS_SYNC_SWEEP };
	struct batch batch = { 0 };

	for (uint64_t ops = 1 + below(4); ops; ops--) {
		const struct famfs_sync_extent range = { PAGE * below(4), PAGE * below(999) };
		const uint64_t id = 2 + below(IDS - 1), choice = below(14);

		if (choice < 4)
			add_some_node(&batch, id);
		else if (choice < 8)
			add_link(&batch, id, below(4) ? FAMFS_KERNEL_ROOT : 1 + below(IDS),
				 some_name());
		else if (choice < 9)
			add_op(&batch, FAMFS_SYNC_PRESENT, id, &range, sizeof(range));
		else if (choice < 13)
			add_some_detail(&batch, id);
		else
			add_op(&batch, plain[below(COUNT(plain))], id, NULL, 0);
	}
	while (!below(4))
		batch.bytes[below(batch.length)] ^= (char)(1 << below(8));
	/* That would end the run. */
	for (size_t at = 0; at < batch.length; at += 8)
		if (*(uint32_t *)(batch.bytes + at) == FAMFS_SYNC_FAIL)
			return;
	if (send_batch(bare, &batch) >= 0)
		batches_taken++;
}

static void answer(struct bare *bare, struct famfs_ioc_serve *serve)
{
	static const int errors[] = {
		-ESTALE, -EEXIST, -EAGAIN, -ENOSPC, -ERANGE, -ENODATA, -512, 1
	};

	state += serve->unique;
	if (below(2))
		send_some_batch(bare);
	serve->value = below(2) ? below(IDS + 2) : UINT64_C(1) << below(64);
	if (serve->request.op == FAMFS_OP_TEST_RANGE)
		memcpy(serve->data, &(struct famfs_obstacle){ below(9), serve->value, below(5), 0 },
		       sizeof(struct famfs_obstacle));
	if (!below(4))
		serve->error = errors[below(COUNT(errors))];
	if (!below(50))
		serve->unique += 1000;
	replies++;
}

/* Whatever makes the core walk, split or copy the page tables. */
static void reshape(char *address)
{
	/* Not MADV_COLD or MADV_PAGEOUT: on any huge DAX mapping, 6.1 itself reports a bad pmd. */
	static const int advice[] = { MADV_DONTNEED, MADV_WILLNEED, MADV_HUGEPAGE,
				      MADV_POPULATE_WRITE };
	char *start = address + PAGE * (below(2) ? 0 : below(MAP_SIZE / PAGE / 2)), byte;
	const size_t length = below(2) ? MAP_SIZE / 2 : PAGE;
	const struct iovec here = { &byte, 1 }, there = { start, 1 };
	pid_t child;

	madvise(address, MAP_SIZE, MADV_POPULATE_READ);
	switch (below(8)) {
	case 0:
		mprotect(start, length, PROT_READ);
		break;
	case 1:
		mlock(start, length);
		break;
	case 2:
		process_vm_readv(getpid(), &here, 1, &there, 1, 0);
		break;
	case 3:
		msync(start, length, MS_SYNC);
		break;
	case 4:
		child = below(8) ? -1 : fork();
		if (!child)
			_exit(0);
		if (child > 0)
			waitpid(child, NULL, 0);
		break;
	default:
		madvise(start, length, advice[below(COUNT(advice))]);
	}
}

/* The kernel takes the faults, so that SIGBUS is only an error. */
static void use_mapping(int file, int other)
{
	const int flags = below(2) ? MAP_SHARED : MAP_PRIVATE;
	char *address = mmap(NULL, MAP_SIZE, PROT_READ | PROT_WRITE, flags, file, 0);

	if (address == MAP_FAILED)
		return;
	for (int i = 0; i < 4; i++) {
		copies += pread(other, address + some_size(), 1, some_size()) > 0;
		copies += pwrite(other, address + some_size(), 1, some_size()) > 0;
	}
	reshape(address);
	munmap(address, MAP_SIZE);
}

static void list(const char *path)
{
	DIR *dir = opendir(path);

	while (dir && readdir(dir))
		;
	if (dir)
		closedir(dir);
}

static long use_the_rest(int file, const char *path, char *buffer)
{
	static const int commands[] = { F_SETLK, F_GETLK, F_OFD_SETLK, F_OFD_GETLK };
	struct flock range = { .l_type = (short)below(3), .l_start = below(9), .l_len = below(3) };

	switch (below(8)) {
	case 0 ... 2:
		return fcntl(file, commands[below(COUNT(commands))], &range);
	case 3:
		return below(2) ? link(path, some_name()) : mknod(path, S_IFSOCK | 0644, 0);
	case 4:
		return below(2) ? fsetxattr(file, "user.a", buffer, below(9), 0)
				: close(open(".", O_TMPFILE | O_RDWR, 0644));
	case 5:
		return listxattr(path, buffer, below(40)) +
		       fgetxattr(file, below(2) ? "user.a" : "system.posix_acl_access", buffer, 9);
	case 6:
		return lseek(file, some_size(), below(2) ? SEEK_DATA : SEEK_HOLE);
	default:
		return inotify_add_watch(watcher, below(2) ? "." : path, IN_ALL_EVENTS);
	}
}

/* Any result will do. */
static long step(int files[2])
{
	static const int modes[] = { O_RDWR, O_RDWR | O_CREAT, O_RDONLY, O_WRONLY | O_APPEND };
	static __thread char buffer[2 * PAGE];
	int *file = &files[below(2)];
	char path[8];

	snprintf(path, sizeof(path), below(4) ? "%s" : "%s/%s", some_name(), some_name());
	switch (below(20)) {
	case 0 ... 2:
		close(*file);
		return *file = open(path, modes[below(COUNT(modes))], 0644);
	case 3 ... 4:
		copies += pread(*file, buffer, below(sizeof(buffer)), some_size()) > 0;
		return 0;
	case 5 ... 6:
		copies += pwrite(*file, buffer, below(sizeof(buffer)), some_size()) > 0;
		return 0;
	case 7 ... 8:
		use_mapping(*file, files[below(2)]);
		return 0;
	case 9:
		return below(2) ? ftruncate(*file, some_size())
				: fallocate(*file, below(4), 0, some_size());
	case 10:
		return flock(*file, below(2) ? LOCK_UN : (below(2) ? LOCK_SH : LOCK_EX) | LOCK_NB);
	case 11:
		return below(2) ? fsync(*file) : ioctl(*file, FAMFS_IOC_CALL, buffer);
	case 12:
		return renameat2(AT_FDCWD, path, AT_FDCWD, some_name(), below(3));
	case 13:
		return below(2) ? mkdir(path, 0755) : symlink("a", path);
	case 14:
		return remove(path);
	case 15 ... 18:
		return use_the_rest(*file, path, buffer);
	default:
		list(below(2) ? "." : path);
		return 0;
	}
}

static void *use_mount(void *seed)
{
	int files[2] = { open(".", O_RDONLY), open(".", O_RDONLY) };

	state = *(uint64_t *)seed;
	while (!finished)
		step(files);
	close(files[0]);
	close(files[1]);
	return NULL;
}

int main(int argc, char **argv)
{
	struct bare bare = { .answer = answer };
	pthread_t users[USERS];
	uint64_t seeds[USERS];

	if (argc != 5)
		errx(2, "usage: fuzz POOL DIR SEED STEPS");
	state = strtoull(argv[3], NULL, 0);
	bare_mount(&bare, argv[1], argv[2], 0);
	watcher = inotify_init1(IN_CLOEXEC);
	memset(bare.memory, 'm', DATA_START);
	for (size_t i = 0; i < USERS; i++) {
		seeds[i] = below(UINT32_MAX);
		CHECK(!pthread_create(&users[i], NULL, use_mount, &seeds[i]));
	}
	for (const uint64_t steps = strtoull(argv[4], NULL, 0); replies < steps; usleep(500))
		send_some_batch(&bare);
	finished = true;
	for (size_t i = 0; i < USERS; i++)
		CHECK(!pthread_join(users[i], NULL));

	for (size_t at = 0; at < DATA_START; at++)
		CHECK(bare.memory[at] == 'm');
	printf("seed %s: %lu replies, %lu batches taken, %lu copies\n", argv[3], replies,
	       batches_taken, copies);
	CHECK(batches_taken && copies);
	bare.answer = NULL;
	bare_unmount(&bare, argv[2]);
	return 0;
}
