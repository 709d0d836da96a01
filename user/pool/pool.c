/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Opening a pool's files or devices. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pool/internal.h"

/* A child that kept the descriptors would keep its parent's locks after the parent's death. */
static pthread_mutex_t open_pools_lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool *open_pools;

static void close_descriptor(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static void close_descriptors(struct device *device)
{
	close_descriptor(&device->fd);
	close_descriptor(&device->anchor);
	close_descriptor(&device->aperture);
}

static void lock_list(void)
{
	pthread_mutex_lock(&open_pools_lock);
}

static void unlock_list(void)
{
	pthread_mutex_unlock(&open_pools_lock);
}

static void after_fork_in_child(void)
{
	for (struct pool *pool = open_pools; pool; pool = pool->next_open) {
		for (struct device *device = pool->newest; device; device = device->older)
			close_descriptors(device);
		pool->inherited = true;
	}
	unlock_list();
}

static void watch_forks(void)
{
	pthread_atfork(lock_list, unlock_list, after_fork_in_child);
}

static int open_descriptors(struct device *device, enum pool_access access)
{
	int flags = (access == POOL_READ ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NOCTTY, err;
	struct stat st;

	if (stat(device->path, &st))
		return fail_system(NULL);
	if (!S_ISREG(st.st_mode) && !S_ISBLK(st.st_mode) && !S_ISCHR(st.st_mode))
		return fail(S_ISDIR(st.st_mode) ? EISDIR : ENOTBLK,
			    "not a pool: a pool is a /dev/daxX.Y, a /dev/pmemN or a regular file");
	/* First, as a dax device in system-ram mode does not open, and can say why. */
	if (S_ISCHR(st.st_mode) && (err = device_describe(-1, &st, &device->facts)))
		return err;
	device->fd = open(device->path, flags);
	if (device->fd < 0 && access == POOL_WRITE_IF_ALLOWED &&
	    (errno == EACCES || errno == EPERM || errno == EROFS)) {
		flags = (flags & ~O_ACCMODE) | O_RDONLY;
		device->fd = open(device->path, flags);
	}
	if (device->fd < 0 || (device->anchor = open(device->path, flags)) < 0 ||
	    fstat(device->fd, &st))
		return fail_system(NULL);
	if (!S_ISCHR(st.st_mode) && (err = device_describe(device->fd, &st, &device->facts)))
		return err;
	device->facts.writable = (flags & O_ACCMODE) == O_RDWR;
	device->facts.node = mix64(st.st_dev) ^ st.st_ino;
	return access == POOL_LOCKS_ONLY ? 0 : device_map_whole(device, flags);
}

/* With both locks. The path is made absolute, as a device is opened again when it grows. */
static int open_device(struct pool *pool, const char *path, enum pool_access access,
		       struct device **result)
{
	char here[PATH_MAX];
	const bool is_relative = path[0] && path[0] != '/' && getcwd(here, sizeof(here));
	const size_t size = (is_relative ? strlen(here) + 1 : 0) + strlen(path) + 1;
	struct device *device = malloc(sizeof(*device) + size);
	int err;

	if (!device)
		return refuse(ENOMEM);
	*device = (struct device){
		.facts.path = device->path, .fd = -1, .anchor = -1, .aperture = -1
	};
	snprintf(device->path, size, "%s%s%s", is_relative ? here : "",
		 is_relative && here[1] ? "/" : "", path);
	/* A process may have a directory to which it could not walk. */
	if (is_relative && faccessat(AT_FDCWD, device->path, F_OK, AT_EACCESS))
		snprintf(device->path, size, "%s", path);
	err = open_descriptors(device, access);
	if (err) {
		close_descriptors(device);
		free(device);
		return err;
	}
	device->older = pool->newest;
	*result = pool->newest = device;
	return 0;
}

/* With both locks, for one that no other thread has seen. */
static void drop_newest(struct pool *pool)
{
	struct device *device = pool->newest;

	pool->newest = device->older;
	close_descriptors(device);
	if (device->memory)
		pool_unmap(&device->whole);
	free(device);
}

int pool_open(const char *path, enum pool_access access, struct pool **result)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct pool *pool = calloc(1, sizeof(*pool));
	int err;

	if (!pool)
		return refuse(ENOMEM);
	pthread_once(&once, watch_forks);
	memory_catch_faults();
	pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	pool->old_hub = NO_DEVICE;
	/* libpmem's copies bypass the cache only on x86, and only if not told otherwise. */
#ifdef __x86_64__
	pool->flush_streams = getenv("PMEM_NO_MOVNT") != NULL;
#else
	pool->flush_streams = true;
#endif
	lock_list();
	pool->next_open = open_pools;
	open_pools = pool;
	err = open_device(pool, path, access, &pool->devices[0]);
	unlock_list();
	if (err)
		pool_close(pool);
	else
		*result = pool;
	return err;
}

void pool_close(struct pool *pool)
{
	struct pool **at = &open_pools;

	lock_list();
	while (*at != pool)
		at = &(*at)->next_open;
	*at = pool->next_open;
	while (pool->newest)
		drop_newest(pool);
	unlock_list();
	free(pool);
}

static void lock_both(struct pool *pool)
{
	lock_list();
	pthread_mutex_lock(&pool->lock);
}

static void unlock_both(struct pool *pool)
{
	pthread_mutex_unlock(&pool->lock);
	unlock_list();
}

void pool_arrange(struct pool *pool, uint32_t number, uint64_t head, pool_find_fn *find,
		  void *context)
{
	struct device *first = pool->devices[pool->hub];

	pool->devices[pool->hub] = NULL;
	pool->devices[number] = first;
	for (struct device *device = first; device; device = device->older)
		device->number = number;
	pool->hub = number;
	pool->head = head;
	pool->find = find;
	pool->context = context;
}

static int check_alike(const struct pool_facts *hub, const struct pool_facts *other)
{
	if (other->kind != hub->kind)
		return fail(EMEDIUMTYPE, "it is of another kind than the pool's other devices");
	if (other->alignment != hub->alignment)
		return fail(EMEDIUMTYPE,
			    "it maps in units of %" PRIu64 " KiB, and the pool in %" PRIu64 " KiB",
			    other->alignment / KIB, hub->alignment / KIB);
	return 0;
}

/* The locks are on the old descriptors. */
static void take_over(struct device *device, struct device *old)
{
	close_descriptor(&device->fd);
	close_descriptor(&device->anchor);
	device->fd = old->fd;
	device->anchor = old->anchor;
	old->fd = old->anchor = -1;
	close_descriptors(old);
}

static int attach(struct pool *pool, uint32_t number, const char *path)
{
	const struct pool_facts *hub = pool_facts(pool);
	struct device *old = pool->devices[number], *device;
	int err = open_device(pool, path ?: old->path, hub->writable ? POOL_WRITE : POOL_READ,
			      &device);

	if (err)
		return err;
	err = check_alike(hub, &device->facts);
	if (!err && old && device->facts.node != old->facts.node)
		err = fail(ESTALE, "another file has taken its name");
	if (err || (old && device->facts.size <= old->facts.size)) {
		drop_newest(pool);
		return err;
	}
	if (old)
		take_over(device, old);
	else if (pool->has_dropped_anchor)
		close_descriptor(&device->anchor);
	if (!old)
		device_take_locks(pool, device);
	device->number = number;
	__atomic_store_n(&pool->devices[number], device, __ATOMIC_RELEASE);
	return 0;
}

int pool_attach(struct pool *pool, uint32_t number, const char *path)
{
	int err;

	lock_both(pool);
	err = attach(pool, number, path);
	unlock_both(pool);
	return err;
}

void pool_detach(struct pool *pool, uint32_t number)
{
	lock_both(pool);
	__atomic_store_n(&pool->devices[number], NULL, __ATOMIC_RELEASE);
	for (struct device *device = pool->newest; device; device = device->older) {
		if (device->number != number)
			continue;
		close_descriptors(device);
		if (device->memory)
			(void)mmap(device->whole.base, device->whole.length, PROT_READ | PROT_WRITE,
				   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	}
	if (pool->old_hub == number)
		pool->old_hub = NO_DEVICE;
	unlock_both(pool);
}

void pool_set_hub(struct pool *pool, uint32_t hub, uint32_t old_hub)
{
	pthread_mutex_lock(&pool->lock);
	__atomic_store_n(&pool->hub, hub, __ATOMIC_RELEASE);
	pool->old_hub = old_hub;
	pthread_mutex_unlock(&pool->lock);
}

uint32_t pool_hub(const struct pool *pool)
{
	return __atomic_load_n(&pool->hub, __ATOMIC_ACQUIRE);
}

const struct pool_facts *pool_device(const struct pool *pool, uint32_t number)
{
	const struct device *device = device_at(pool, number);

	return device ? &device->facts : NULL;
}

const struct pool_facts *pool_facts(const struct pool *pool)
{
	const struct pool_facts *facts;

	/* The hub may move, and the old one go, between the two loads. */
	while (!(facts = pool_device(pool, pool_hub(pool))))
		;
	return facts;
}

bool pool_is_inherited(const struct pool *pool)
{
	return pool->inherited;
}

void pool_drop_anchor(struct pool *pool)
{
	lock_both(pool);
	pool->has_dropped_anchor = true;
	for (struct device *device = pool->newest; device; device = device->older)
		close_descriptor(&device->anchor);
	unlock_both(pool);
}
