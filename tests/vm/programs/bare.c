// SPDX-License-Identifier: LGPL-2.1-or-later
#include "bare.h"

struct famfs_sync_op *add_op(struct batch *batch, uint32_t kind, uint64_t id, const void *payload,
			     size_t length)
{
	struct famfs_sync_op *op = (void *)(batch->bytes + batch->length);

	batch->length += sizeof(*op) + ((length + 7) & ~(size_t)7);
	CHECK(batch->length <= sizeof(batch->bytes));
	*op = (struct famfs_sync_op){ .kind = kind, .id = id, .length = length };
	if (payload)
		memcpy(op + 1, payload, length);
	return op;
}

struct famfs_sync_op *add_node(struct batch *batch, uint64_t id, const struct famfs_sync_node *attr,
			       const struct famfs_sync_extent *extents, size_t count)
{
	const size_t length = count * sizeof(*extents);
	struct famfs_sync_op *op = add_op(batch, FAMFS_SYNC_NODE, id, NULL, sizeof(*attr) + length);

	memcpy(op + 1, attr, sizeof(*attr));
	if (count)
		memcpy((char *)(op + 1) + sizeof(*attr), extents, length);
	return op;
}

void add_event(struct batch *batch, uint32_t kind, uint64_t id, uint64_t dir, const char *name)
{
	const struct famfs_sync_event event = { kind };
	struct famfs_sync_op *op =
		add_op(batch, FAMFS_SYNC_EVENT, id, NULL, sizeof(event) + strlen(name));

	op->arg = dir;
	memcpy(mempcpy(op + 1, &event, sizeof(event)), name, op->length - sizeof(event));
}

struct famfs_sync_op *add_link(struct batch *batch, uint64_t id, uint64_t dir, const char *name)
{
	struct famfs_sync_op *op = add_op(batch, FAMFS_SYNC_LINK, id, name, strlen(name));

	op->arg = dir;
	return op;
}

int send_batch(const struct bare *bare, struct batch *batch)
{
	const struct famfs_ioc_sync sync = { (uintptr_t)batch->bytes, batch->length };

	batch->length = 0;
	return ioctl(bare->channel, FAMFS_IOC_SYNC, &sync);
}

struct famfs_ioc_create create_arguments(int pool)
{
	return (struct famfs_ioc_create){
		.abi = FAMFS_ABI_VERSION,
		.flags = FAMFS_MOUNT_RANGES,
		.pool_fd = pool,
		.anchor_fd = pool,
		.data_start = DATA_START,
		.pool_size = POOL_SIZE,
	};
}

static void *work(void *context)
{
	struct famfs_ioc_serve serve = { 0 };
	struct bare *bare = context;

	for (;;) {
		if (!ioctl(bare->channel, FAMFS_IOC_SERVE, &serve)) {
			serve.unique = serve.request.unique;
			serve.error = 0;
			serve.value = 0;
			if (bare->answer)
				bare->answer(bare, &serve);
		} else if (errno == ESHUTDOWN) {
			return NULL;
		} else if (errno == EINVAL || errno == ENOENT) {
			/* `answer` made a bad reply; the caller is still owed one. */
			serve.unique = serve.request.unique;
			serve.error = -EIO;
		} else {
			CHECK(errno == EINTR || errno == ECANCELED);
		}
	}
}

void bare_mount(struct bare *bare, const char *pool, const char *dir, unsigned long flags)
{
	struct famfs_ioc_create create;
	struct batch batch = { 0 };
	char options[32];
	int aperture;

	bare->pool = open(pool, O_RDWR | O_CLOEXEC);
	bare->channel = open(FAMFS_CONTROL_PATH, O_RDWR | O_CLOEXEC);
	CHECK(bare->pool >= 0 && bare->channel >= 0);
	aperture = ioctl(bare->channel, FAMFS_IOC_WINDOW, bare->pool);
	bare->memory = mmap(NULL, POOL_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, aperture, 0);
	CHECK(bare->memory != MAP_FAILED && !close(aperture));

	create = create_arguments(bare->pool);
	CHECK(!ioctl(bare->channel, FAMFS_IOC_CREATE, &create));
	add_node(&batch, FAMFS_KERNEL_ROOT, &(struct famfs_sync_node){ .mode = S_IFDIR | 0755 },
		 NULL, 0);
	CHECK(!send_batch(bare, &batch));
	snprintf(options, sizeof(options), "fd=%d", bare->channel);
	CHECK(!mount(pool, dir, "famfs", flags, options));
	CHECK(!pthread_create(&bare->worker, NULL, work, bare));
	CHECK(!chdir(dir));
}

void bare_file(const struct bare *bare, uint64_t id, const char *name, uint64_t offset,
	       uint64_t size)
{
	const struct famfs_sync_extent extent = { offset, (size + PAGE - 1) & ~(PAGE - 1) };
	const struct famfs_sync_node attr = { .mode = S_IFREG | 0644, .size = size };
	struct batch batch = { 0 };

	add_node(&batch, id, &attr, &extent, 1);
	add_link(&batch, id, FAMFS_KERNEL_ROOT, name);
	CHECK(!send_batch(bare, &batch));
}

void bare_unmount(struct bare *bare, const char *dir)
{
	CHECK(!chdir("/") && !umount(dir));
	CHECK(!pthread_join(bare->worker, NULL));
	CHECK(!munmap(bare->memory, POOL_SIZE) && !close(bare->channel) && !close(bare->pool));
}
