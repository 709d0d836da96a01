/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Opening, mapping and locking a pool's file or device. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "famfs_kernel.h"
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

static void close_descriptors(struct pool *pool)
{
	close_descriptor(&pool->fd);
	close_descriptor(&pool->anchor);
	close_descriptor(&pool->aperture);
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
		close_descriptors(pool);
		pool->inherited = true;
	}
	unlock_list();
}

static void watch_forks(void)
{
	pthread_atfork(lock_list, unlock_list, after_fork_in_child);
}

/* Address space that is placed like `offset` within a huge page. */
static int reserve_addresses(uint64_t offset, size_t length, uint64_t alignment,
			     struct pool_view *view)
{
	const uint64_t unit = max_u64(alignment, CHUNK);
	uint8_t *area = mmap(NULL, length + unit, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t skip;

	if (area == MAP_FAILED)
		return fail_system("no address space for the mapping");
	skip = (offset - (uintptr_t)area) & (unit - 1);
	if (skip)
		munmap(area, skip);
	munmap(area + skip + length, unit - skip);
	*view = (struct pool_view){ .base = area + skip, .length = length };
	return 0;
}

/* Into address space that is ours already. */
static int fill_view(const struct pool *pool, int fd, const struct spans *spans, uint64_t length,
		     bool writable, const struct pool_view *view)
{
	const uint64_t unit = pool->facts.alignment;
	const uint64_t lead = (uint8_t *)view->address - (uint8_t *)view->base;

	for_each_span(span, spans, 0, length) {
		const uint64_t before = span.start ? 0 : lead;

		if ((span.offset - before) % unit || (lead + span.start - before) % unit)
			return fail(EOPNOTSUPP,
				    "the file lies in parts that this pool can't map as one range, "
				    "as it maps in units of %" PRIu64 " KiB",
				    unit / KIB);
		if (mmap((uint8_t *)view->address + span.start - before,
			 round_up(before + span.length, unit),
			 PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED | MAP_FIXED, fd,
			 (off_t)(span.offset - before)) == MAP_FAILED)
			return fail_system("can't map the pool");
	}
	return 0;
}

static int map_spans(const struct pool *pool, int fd, const struct spans *spans, uint64_t length,
		     bool writable, struct pool_view *view)
{
	const uint64_t unit = pool->facts.alignment, first = spans->list.at[0].offset;
	const uint64_t lead = first % unit;
	int err = reserve_addresses(first - lead, round_up(lead + length, unit), unit, view);

	if (err)
		return err;
	view->address = (uint8_t *)view->base + lead;
	err = fill_view(pool, fd, spans, length, writable, view);
	if (err)
		pool_unmap(view);
	return err;
}

/* A descriptor whose mappings hold the anchor. */
static int open_for_view(const struct pool *pool)
{
	return pool->aperture < 0 ? pool->anchor : device_aperture(pool->anchor);
}

static int close_for_view(const struct pool *pool, int fd, int err)
{
	if (fd != pool->anchor)
		close(fd);
	return err;
}

int pool_map(struct pool *pool, const struct spans *spans, uint64_t length, bool writable,
	     struct pool_view *view)
{
	const int fd = open_for_view(pool);

	return fd < 0 ? fd
		      : close_for_view(pool, fd,
				       map_spans(pool, fd, spans, length, writable, view));
}

int pool_remap(struct pool *pool, const struct spans *spans, bool writable,
	       const struct pool_view *view)
{
	const int fd = open_for_view(pool);

	return fd < 0 ? fd
		      : close_for_view(pool, fd,
				       fill_view(pool, fd, spans, spans->length, writable, view));
}

void pool_unmap(const struct pool_view *view)
{
	munmap(view->base, view->length);
}

/* Through a description of its own, as a mapping would keep that description's locks. */
static int map_whole(struct pool *pool, int flags)
{
	struct span all = { .length = pool->facts.size };
	const struct spans spans = { { &all, 1, 1 }, all.length };
	bool needs_aperture;
	int fd, err;

	if (!all.length)
		return 0;
	fd = open(pool->path, flags);
	if (fd < 0)
		return fail_system(NULL);
	needs_aperture = !device_maps_itself(fd, &pool->facts);
	/* Where a /dev/dax can do without, an aperture maps it by the page, and confines poison. */
	if (needs_aperture ||
	    (pool->facts.kind == FAMFS_POOL_DAX && !access(FAMFS_CONTROL_PATH, R_OK)))
		pool->aperture = device_aperture(fd);
	if (pool->aperture >= 0)
		pool->facts.alignment = (uint64_t)sysconf(_SC_PAGESIZE);
	if (needs_aperture && pool->aperture < 0)
		err = pool->aperture;
	else
		err = map_spans(pool, pool->aperture < 0 ? fd : pool->aperture, &spans, all.length,
				pool->facts.writable, &pool->whole);
	close(fd);
	if (err)
		return err;
	pool->memory = pool->whole.address;
	madvise(pool->memory, pool->whole.length, MADV_DONTFORK);
	madvise(pool->memory, pool->whole.length, MADV_DONTDUMP);
	return 0;
}

static int open_descriptors(struct pool *pool, enum pool_access access)
{
	int flags = (access == POOL_READ ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NOCTTY, err;
	struct stat st;

	if (stat(pool->path, &st))
		return fail_system(NULL);
	if (!S_ISREG(st.st_mode) && !S_ISBLK(st.st_mode) && !S_ISCHR(st.st_mode))
		return fail(S_ISDIR(st.st_mode) ? EISDIR : ENOTBLK,
			    "not a pool: a pool is a /dev/daxX.Y, a /dev/pmemN or a regular file");
	/* First, as a dax device in system-ram mode does not open, and can say why. */
	if (S_ISCHR(st.st_mode) && (err = device_describe(-1, &st, &pool->facts)))
		return err;
	pool->fd = open(pool->path, flags);
	if (pool->fd < 0 && access == POOL_WRITE_IF_ALLOWED &&
	    (errno == EACCES || errno == EPERM || errno == EROFS)) {
		flags = (flags & ~O_ACCMODE) | O_RDONLY;
		pool->fd = open(pool->path, flags);
	}
	if (pool->fd < 0 || (pool->anchor = open(pool->path, flags)) < 0 || fstat(pool->fd, &st))
		return fail_system(NULL);
	if (!S_ISCHR(st.st_mode) && (err = device_describe(pool->fd, &st, &pool->facts)))
		return err;
	pool->facts.writable = (flags & O_ACCMODE) == O_RDWR;
	pool->facts.node = mix64(st.st_dev) ^ st.st_ino;
	return access == POOL_LOCKS_ONLY ? 0 : map_whole(pool, flags);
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
	pool->fd = pool->anchor = pool->aperture = -1;
	/* libpmem's copies bypass the cache only on x86, and only if not told otherwise. */
#ifdef __x86_64__
	pool->flush_streams = getenv("PMEM_NO_MOVNT") != NULL;
#else
	pool->flush_streams = true;
#endif
	pool->path = strdup(path);
	lock_list();
	pool->next_open = open_pools;
	open_pools = pool;
	err = pool->path ? open_descriptors(pool, access) : refuse(ENOMEM);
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
	close_descriptors(pool);
	unlock_list();
	if (pool->memory)
		pool_unmap(&pool->whole);
	free(pool->path);
	free(pool);
}

const struct pool_facts *pool_facts(const struct pool *pool)
{
	return &pool->facts;
}

const char *pool_path(const struct pool *pool)
{
	return pool->path;
}

bool pool_is_inherited(const struct pool *pool)
{
	return pool->inherited;
}

bool pool_lock(struct pool *pool, enum pool_holder holder, uint64_t key, enum pool_lock lock)
{
	static const short types[] = {
		[POOL_UNLOCKED] = F_UNLCK, [POOL_SHARED] = F_RDLCK, [POOL_EXCLUSIVE] = F_WRLCK
	};
	struct flock range = { .l_type = types[lock], .l_start = (off_t)key, .l_len = 1 };

	return !fcntl(holder == POOL_ANCHOR ? pool->anchor : pool->fd, F_OFD_SETLK, &range);
}

bool pool_is_locked(struct pool *pool, uint64_t key, uint64_t count)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = (off_t)key, .l_len = (off_t)count };

	return fcntl(pool->fd, F_OFD_GETLK, &range) || range.l_type != F_UNLCK;
}

int pool_anchor(const struct pool *pool)
{
	return pool->anchor;
}

void pool_drop_anchor(struct pool *pool)
{
	lock_list();
	close_descriptor(&pool->anchor);
	unlock_list();
}
