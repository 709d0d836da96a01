/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Locks among the processes of one machine. */
#include "pool/locks.h"

#include <fcntl.h>

#include "pool/internal.h"

static bool set_lock(const struct device *device, struct held_lock lock)
{
	static const short types[] = {
		[POOL_UNLOCKED] = F_UNLCK, [POOL_SHARED] = F_RDLCK, [POOL_EXCLUSIVE] = F_WRLCK
	};
	struct flock range = { .l_type = types[lock.lock], .l_start = (off_t)lock.key, .l_len = 1 };

	return !fcntl(lock.holder == POOL_ANCHOR ? device->anchor : device->fd, F_OFD_SETLK,
		      &range);
}

/* NULL unless the key is taken there. */
static const struct device *site(const struct pool *pool, uint32_t number, uint64_t key)
{
	return number == pool->hub || number == pool->old_hub || lock_key_is_a_seats(key)
		       ? pool->devices[number]
		       : NULL;
}

static void remember(struct pool *pool, struct held_lock lock)
{
	struct held_lock *place = NULL;

	for (struct held_lock *at = pool->held; at < pool->held + sizeof(pool->held) / sizeof(*at);
	     at++)
		if (at->lock ? at->key == lock.key && at->holder == lock.holder : !place)
			place = at;
	if (place)
		*place = lock;
}

bool pool_lock(struct pool *pool, enum pool_holder holder, uint64_t key, enum pool_lock type)
{
	const struct held_lock lock = { key, holder, type };
	uint32_t number = 0;
	bool has_all;

	pthread_mutex_lock(&pool->lock);
	while (number < DEVICES &&
	       (!site(pool, number, key) || set_lock(pool->devices[number], lock)))
		number++;
	has_all = number == DEVICES;
	while (!has_all && number--)
		if (site(pool, number, key))
			set_lock(pool->devices[number],
				 (struct held_lock){ key, holder, POOL_UNLOCKED });
	if (has_all && lock_key_is_a_seats(key))
		remember(pool, lock);
	pthread_mutex_unlock(&pool->lock);
	return has_all;
}

void device_take_locks(const struct pool *pool, const struct device *device)
{
	for (size_t i = 0; i < sizeof(pool->held) / sizeof(*pool->held); i++)
		if (pool->held[i].lock)
			set_lock(device, pool->held[i]);
}

bool pool_is_locked(struct pool *pool, uint64_t key, uint64_t count)
{
	bool is_locked = false;

	pthread_mutex_lock(&pool->lock);
	for (uint32_t number = 0; number < DEVICES && !is_locked; number++) {
		struct flock range = { .l_type = F_WRLCK,
				       .l_start = (off_t)key,
				       .l_len = (off_t)count };

		is_locked = site(pool, number, key) &&
			    (fcntl(pool->devices[number]->fd, F_OFD_GETLK, &range) ||
			     range.l_type != F_UNLCK);
	}
	pthread_mutex_unlock(&pool->lock);
	return is_locked;
}

int pool_anchor(struct pool *pool)
{
	int anchor;

	pthread_mutex_lock(&pool->lock);
	anchor = pool->devices[pool->hub]->anchor;
	pthread_mutex_unlock(&pool->lock);
	return anchor;
}

int pool_copy_anchor(struct pool *pool, uint32_t number)
{
	const struct device *device;
	int fd;

	pthread_mutex_lock(&pool->lock);
	device = device_at(pool, number);
	fd = device ? fcntl(device->anchor, F_DUPFD_CLOEXEC, 0) : -1;
	pthread_mutex_unlock(&pool->lock);
	if (!device)
		return fail(ENXIO, "device #%" PRIu32 " of the pool can't be reached", number);
	return fd < 0 ? fail_system(NULL) : fd;
}
