// SPDX-License-Identifier: LGPL-2.1-or-later
/* Usage: refusals POOL DIR. What the module must refuse. Overwrites the pool. */
#include <sys/wait.h>
#include <sys/xattr.h>

#include "bare.h"

#define NOBODY 65534

static const char *pool, *dir;

static void bad_extent_lists(struct bare *bare)
{
	static const struct {
		const char *what;
		uint64_t size;
		struct famfs_sync_extent extent;
	} cases[] = {
		{ "an unaligned offset", 1, { DATA_START + 512, PAGE } },
		{ "an unaligned length", 1, { DATA_START, PAGE + 1 } },
		{ "an empty extent", 0, { DATA_START, 0 } },
		{ "an overflowing offset", 1, { -PAGE, 2 * PAGE } },
		{ "an overflowing length", 1, { DATA_START, -PAGE } },
		{ "an extent past the pool", 1, { POOL_SIZE, PAGE } },
		{ "an extent across the end", 1, { POOL_SIZE - PAGE, 2 * PAGE } },
		{ "an extent at the superblock", 1, { 0, PAGE } },
		{ "an extent across the metadata's end", 1, { DATA_START - PAGE, 2 * PAGE } },
		{ "a list shorter than the file", PAGE + 1, { DATA_START, PAGE } },
	};
	const struct famfs_sync_node good = { .mode = S_IFREG | 0644 };
	struct batch batch = { 0 };

	for (size_t i = 0; i < COUNT(cases); i++) {
		const struct famfs_sync_node attr = { .mode = good.mode, .size = cases[i].size };

		add_node(&batch, 10, &good, NULL, 0);
		add_link(&batch, 10, FAMFS_KERNEL_ROOT, "earlier");
		add_node(&batch, 11, &attr, &cases[i].extent, 1);
		if (send_batch(bare, &batch) != -1 || errno != EINVAL)
			errx(1, "the module took %s", cases[i].what);
		FAILS(access("earlier", F_OK), ENOENT);
	}
	bare_file(bare, 12, "first-page", DATA_START, PAGE);
	bare_file(bare, 13, "last-page", POOL_SIZE - PAGE, PAGE);
}

/* Device 3 is the pool's own under another number, so that there is something to reach. */
static void bad_devices(struct bare *bare)
{
	const uint64_t third = UINT64_C(3) << FAMFS_KERNEL_DEVICE_SHIFT;
	const struct famfs_sync_node attr = { .mode = S_IFREG | 0644, .size = 1 };
	const struct {
		struct famfs_ioc_device device;
		int error;
	} cases[] = {
		{ { FAMFS_KERNEL_DEVICES, bare->pool, POOL_SIZE, 1 }, EINVAL },
		{ { 3, bare->pool, POOL_SIZE + 1, 1 }, EINVAL },
		{ { 3, bare->pool, DATA_START, 1 }, EINVAL },
		{ { 3, bare->pool, third, 1 }, EINVAL },
		{ { 3, bare->pool, POOL_SIZE, 0 }, EINVAL },
		{ { 3, bare->pool, 0, 0 }, EINVAL },
		{ { 3, INT32_MAX, POOL_SIZE, 1 }, EBADF },
		{ { 3, bare->channel, POOL_SIZE, 1 }, ENODEV },
	};
	const uint64_t outside[] = { third, third + POOL_SIZE, 2 * third + DATA_START,
				     8 * third + DATA_START };
	struct famfs_ioc_device device = { 3, -1, POOL_SIZE, 7 };
	struct batch batch = { 0 };
	uint8_t byte;
	int file;

	for (size_t i = 0; i < COUNT(cases); i++)
		FAILS(ioctl(bare->channel, FAMFS_IOC_DEVICE, &cases[i].device), cases[i].error);
	CHECK(!ioctl(bare->channel, FAMFS_IOC_DEVICE, &device));
	for (size_t i = 0; i < COUNT(outside); i++) {
		add_node(&batch, 14, &attr, &(struct famfs_sync_extent){ outside[i], PAGE }, 1);
		FAILS(send_batch(bare, &batch), EINVAL);
	}
	bare_file(bare, 14, "elsewhere", third + DATA_START, 1);
	bare->memory[DATA_START] = 42;
	file = open("elsewhere", O_RDONLY);
	FAILS(pread(file, &byte, 1, 0), EIO);
	device.fd = bare->pool;
	CHECK(!ioctl(bare->channel, FAMFS_IOC_DEVICE, &device));
	CHECK(pread(file, &byte, 1, 0) == 1 && byte == 42);
	/* Another that has got its number, and is missing here. */
	CHECK(!ioctl(bare->channel, FAMFS_IOC_DEVICE,
		     &(struct famfs_ioc_device){ 3, -1, POOL_SIZE, 9 }));
	FAILS(pread(file, &byte, 1, 0), EIO);
	CHECK(!close(file));
}

static void bad_trees(struct bare *bare)
{
	static const char *const names[] = { "", ".", "..", "a/b" };
	const struct famfs_sync_node folder = { .mode = S_IFDIR | 0755 };
	struct famfs_sync_op *loop, *under_file, *retyped;
	char long_name[FAMFS_KERNEL_NAME_MAX + 2] = { 0 };
	struct batch batch = { 0 };

	for (size_t i = 0; i < COUNT(names); i++) {
		add_link(&batch, 12, FAMFS_KERNEL_ROOT, names[i]);
		FAILS(send_batch(bare, &batch), EINVAL);
	}
	add_link(&batch, 12, FAMFS_KERNEL_ROOT, memset(long_name, 'n', sizeof(long_name) - 1));
	FAILS(send_batch(bare, &batch), ENAMETOOLONG);
	add_node(&batch, 20, &(struct famfs_sync_node){ .mode = S_IFCHR | 0666 }, NULL, 0);
	FAILS(send_batch(bare, &batch), EINVAL);
	add_op(&batch, FAMFS_SYNC_FORGET, FAMFS_KERNEL_ROOT, NULL, 0);
	FAILS(send_batch(bare, &batch), EINVAL);
	add_op(&batch, FAMFS_SYNC_LINK, 12, "x", 1)->length = 4096;
	FAILS(send_batch(bare, &batch), EINVAL);

	add_node(&batch, 20, &folder, NULL, 0);
	add_node(&batch, 21, &folder, NULL, 0);
	add_link(&batch, 20, FAMFS_KERNEL_ROOT, "outer");
	add_link(&batch, 21, 20, "inner");
	loop = add_link(&batch, 20, 21, "outer");
	under_file = add_link(&batch, 21, 12, "inner");
	retyped = add_node(&batch, 12, &folder, NULL, 0);
	CHECK(send_batch(bare, &batch) == 3);
	CHECK(loop->result == -ELOOP && under_file->result == -ENOTDIR);
	CHECK(retyped->result == -EEXIST && !access("outer/inner", F_OK));
}

static void bad_details(struct bare *bare)
{
	static const struct {
		const char *bytes;
		size_t length;
	} xattrs[] = {
		{ "user.a", 6 }, { "user.a\0\0", 8 }, { "user.a\0\2\0x", 10 }, { "\0\0", 3 }
	};
	static const char bad_acl[] = "system.posix_acl_access\0\14\0\2\0\0\0\1\0\7\0\0\0\0";
	const struct famfs_sync_node cut_short = { .mode = S_IFIFO, .flags = FAMFS_NODE_MORE };
	struct famfs_sync_op *second_name;
	struct batch batch = { 0 };

	for (size_t i = 0; i < COUNT(xattrs); i++) {
		add_op(&batch, FAMFS_SYNC_XATTRS, 13, xattrs[i].bytes, xattrs[i].length);
		FAILS(send_batch(bare, &batch), EINVAL);
	}
	add_node(&batch, 30, &cut_short, NULL, 0);
	FAILS(send_batch(bare, &batch), EINVAL);
	add_event(&batch, FAMFS_EVENT_GONE + 1, 13, 0, "");
	FAILS(send_batch(bare, &batch), EINVAL);
	add_event(&batch, FAMFS_EVENT_CREATED, 13, FAMFS_KERNEL_ROOT, "../a");
	FAILS(send_batch(bare, &batch), EINVAL);

	second_name = add_link(&batch, 21, FAMFS_KERNEL_ROOT, "again");
	second_name->kind = FAMFS_SYNC_ALIAS;
	add_op(&batch, FAMFS_SYNC_XATTRS, 13, bad_acl, sizeof(bad_acl));
	CHECK(send_batch(bare, &batch) == 1 && second_name->result == -EPERM);
	FAILS(getxattr("last-page", "system.posix_acl_access", NULL, 0), EIO);
}

/* A name that a new server does not send again has gone meanwhile. */
static void swept_names(struct bare *bare)
{
	const struct famfs_sync_node file = { .mode = S_IFREG | 0644, .nlink = 2 };
	struct batch batch = { 0 };

	for (const char *const *names = (const char *[]){ "x", "y", "z", "y", NULL }; *names;) {
		add_op(&batch, FAMFS_SYNC_MARK, 0, NULL, 0);
		add_node(&batch, 40, &file, NULL, 0);
		add_link(&batch, 40, FAMFS_KERNEL_ROOT, *names++)->kind = FAMFS_SYNC_ALIAS;
		add_link(&batch, 40, FAMFS_KERNEL_ROOT, *names++)->kind = FAMFS_SYNC_ALIAS;
		add_op(&batch, FAMFS_SYNC_SWEEP, 0, NULL, 0);
		CHECK(!send_batch(bare, &batch) && !access(names[-2], F_OK) && !access("y", F_OK));
	}
	FAILS(access("x", F_OK), ENOENT);
}

static void bad_mounts(const struct bare *bare)
{
	const int channel = open(FAMFS_CONTROL_PATH, O_RDWR), null = open("/dev/null", O_RDWR);
	struct famfs_ioc_attach attach = { FAMFS_ABI_VERSION, open(".", O_RDONLY), 0, { 0 } };
	struct famfs_ioc_create create = create_arguments(bare->pool);
	char options[32];

	create.abi++;
	FAILS(ioctl(channel, FAMFS_IOC_CREATE, &create), EPROTO);
	create = create_arguments(bare->pool);
	create.pool_size = UINT64_C(1) << 45;
	FAILS(ioctl(channel, FAMFS_IOC_CREATE, &create), EINVAL);
	create = create_arguments(null);
	FAILS(ioctl(channel, FAMFS_IOC_CREATE, &create), ENODEV);
	FAILS(ioctl(channel, FAMFS_IOC_ATTACH, &attach), EBUSY);

	FAILS(mount(pool, "outer", "famfs", 0, NULL), EINVAL);
	snprintf(options, sizeof(options), "fd=%d", channel);
	FAILS(mount(pool, "outer", "famfs", 0, options), EINVAL);
	snprintf(options, sizeof(options), "fd=%d", bare->channel);
	FAILS(mount(pool, "outer", "famfs", 0, options), EBUSY);
	CHECK(!close(channel) && !close(null) && !close(attach.mount_fd));
}

/* Even with root's descriptors, a user gets no control, and an aperture no more than they allow. */
static void as_user(const struct bare *bare)
{
	static const unsigned long commands[] = { FAMFS_IOC_CREATE, FAMFS_IOC_ATTACH,
						  FAMFS_IOC_ANCHOR, FAMFS_IOC_SYNC,
						  FAMFS_IOC_SERVE,  FAMFS_IOC_HELD };
	const int reader = open(pool, O_RDONLY), path = open(pool, O_PATH);
	static struct famfs_ioc_serve zeros;
	int control, aperture;
	uint8_t *page;

	CHECK(!setgid(NOBODY) && !setuid(NOBODY));
	control = open(FAMFS_CONTROL_PATH, O_RDWR);
	for (size_t i = 0; i < COUNT(commands); i++) {
		FAILS(ioctl(control, commands[i], &zeros), EPERM);
		FAILS(ioctl(bare->channel, commands[i], &zeros), EPERM);
	}
	FAILS(open("first-page", O_WRONLY), EACCES);
	FAILS(ioctl(control, FAMFS_IOC_WINDOW, path), EBADF);
	FAILS(ioctl(control, FAMFS_IOC_WINDOW, control), ENODEV);

	aperture = ioctl(control, FAMFS_IOC_WINDOW, reader);
	CHECK(fcntl(aperture, F_GETFD) == FD_CLOEXEC);
	FAILS(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, aperture, 0), EACCES);
	FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, aperture, 0), EINVAL);
	FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, aperture, INT64_C(1) << 45), EINVAL);
	page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, aperture, 3 * PAGE);
	bare->memory[3 * PAGE] = 77;
	CHECK(page != MAP_FAILED && *page == 77);
	FAILS(mprotect(page, PAGE, PROT_WRITE), EACCES);
	_exit(0);
}

static void read_only_by_every_route(struct bare *bare)
{
	const int memory = open("/proc/self/mem", O_RDWR);
	uint8_t *shared, *copy;
	char path[32];
	int file;

	bare_file(bare, 2, "file", DATA_START, 2 * MIB);
	bare->memory[DATA_START] = 'a';
	FAILS(open("file", O_WRONLY), EROFS);
	FAILS(open("file", O_RDONLY | O_TRUNC), EROFS);
	FAILS(open("new", O_RDONLY | O_CREAT, 0644), EROFS);
	FAILS(truncate("file", 0), EROFS);
	FAILS(chmod("file", 0), EROFS);
	FAILS(utimensat(AT_FDCWD, "file", NULL, 0), EROFS);
	FAILS(rename("file", "other"), EROFS);
	FAILS(unlink("file"), EROFS);
	FAILS(mkdir("new", 0755), EROFS);

	file = open("file", O_RDONLY);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	FAILS(open(path, O_RDWR), EROFS);
	FAILS(write(file, "b", 1), EBADF);
	FAILS(fallocate(file, 0, 0, 4 * MIB), EBADF);
	FAILS(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, 0), EACCES);
	shared = mmap(NULL, 2 * MIB, PROT_READ, MAP_SHARED, file, 0);
	copy = mmap(NULL, 2 * MIB, PROT_READ, MAP_PRIVATE, file, 0);
	CHECK(load(shared) == 'a' && load(copy) == 'a');
	FAILS(mprotect(shared, PAGE, PROT_READ | PROT_WRITE), EACCES);
	FAILS(pread(file, shared, 1, 1), EFAULT);
	/* A debugger's write goes through to a private copy, or not at all. */
	CHECK(pwrite(memory, "b", 1, (intptr_t)shared) == -1);
	CHECK(pwrite(memory, "b", 1, (intptr_t)copy) == -1 || *copy == 'b');
	CHECK(!mprotect(copy, 2 * MIB, PROT_READ | PROT_WRITE));
	copy[PAGE] = ~bare->memory[DATA_START + PAGE];
	CHECK(copy[PAGE] != shared[PAGE] && *shared == 'a' && bare->memory[DATA_START] == 'a');
	CHECK(!munmap(shared, 2 * MIB) && !munmap(copy, 2 * MIB) && !close(file));
}

/* Such a device still opens for writing. */
static void read_only_device(void)
{
	const int device = open(pool, O_RDWR), control = open(FAMFS_CONTROL_PATH, O_RDWR);
	int aperture;

	if (!ioctl(device, BLKROSET, &(int){ 1 })) {
		aperture = ioctl(control, FAMFS_IOC_WINDOW, device);
		CHECK(!ioctl(device, BLKROSET, &(int){ 0 }));
		FAILS(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, aperture, 0), EACCES);
	} else {
		CHECK(errno == ENOTTY); /* not a block device */
	}
}

int main(int argc, char **argv)
{
	struct bare bare = { 0 };
	int status;

	if (argc != 3)
		errx(2, "usage: refusals POOL DIR");
	pool = argv[1];
	dir = argv[2];
	bare_mount(&bare, pool, dir, 0);
	bad_extent_lists(&bare);
	bad_devices(&bare);
	bad_trees(&bare);
	bad_details(&bare);
	bad_mounts(&bare);
	if (!fork())
		as_user(&bare);
	CHECK(wait(&status) > 0 && !status);
	swept_names(&bare);
	bare_unmount(&bare, dir);

	bare_mount(&bare, pool, dir, MS_RDONLY);
	read_only_by_every_route(&bare);
	bare_unmount(&bare, dir);
	read_only_device();
	return 0;
}
