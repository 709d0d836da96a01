/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The rest of user/pool/pool.h, and search.h: open pools, their devices, and a host's locks. */
#include <limits.h>
#include <stdio.h>

#include "model.h"

#include "pool/locks.h"
#include "pool/search.h"

#define POOLS 64

struct pool {
	struct pool_facts devices[DEVICES]; /* `node` is the module's index and 1, or 0 for none */
	uint32_t hub, old_hub;
	uint64_t head;
	pool_find_fn *find;
	void *context;
	struct process *process;
	struct pool *next;
	bool in_use, anchor_is_kept;
	char holders[2]; /* their addresses stand for enum pool_holder */
};

uint64_t module_sizes[MODULES];

static const char *const paths[MODULES] = { "0", "1", "2" };
static struct pool pools[POOLS];

uint64_t memory_size(void)
{
	return plan.story == REPLACING ? MODULES * MODULE_STRIDE
				       : DATA_START + plan.data_pages * PAGE;
}

void modules_reset(void)
{
	memset(pools, 0, sizeof(pools));
	memset(module_sizes, 0, sizeof(module_sizes));
}

static uint32_t module_at(const char *path)
{
	return path[0] ? (uint32_t)(path[0] - '0') : 0;
}

static struct pool_facts facts_of(uint32_t module, bool writable)
{
	return (struct pool_facts){ module_sizes[module] ?: DATA_START + plan.data_pages * PAGE,
				    PAGE,
				    module + 1,
				    FAMFS_POOL_FILE,
				    writable,
				    paths[module] };
}

static uint32_t number_of(const struct pool *pool, uint64_t offset)
{
	return offset < pool->head ? pool->hub : FAMFS_DEVICE_OF(offset) % DEVICES;
}

static bool is_in_reach(const struct pool *pool, uint64_t offset, uint64_t length)
{
	const uint64_t size = pool->devices[number_of(pool, offset)].size;

	return length <= size && FAMFS_WITHIN_DEVICE(offset) <= size - length;
}

int pool_check_reach(struct pool *pool, uint64_t offset, uint64_t length)
{
	const int err = length && pool->find && !is_in_reach(pool, offset, length)
				? pool->find(pool->context, number_of(pool, offset))
				: 0;

	return err ?: !length || is_in_reach(pool, offset, length) ? 0 : refuse(EIO);
}

uint64_t address_of(struct pool *pool, uint64_t offset, uint64_t length)
{
	const int err = pool_check_reach(pool, offset, length);

	REQUIRE(!err || plan.story == REPLACING, "an access outside the pool, at %" PRIu64, offset);
	return err ? UINT64_MAX
		   : (pool->devices[number_of(pool, offset)].node - 1) * MODULE_STRIDE +
			       FAMFS_WITHIN_DEVICE(offset);
}

int pool_open(const char *path, enum pool_access access, struct pool **result)
{
	struct pool *pool = pools;

	while (pool < pools + POOLS && (pool->in_use || pool->anchor_is_kept))
		pool++;
	REQUIRE(pool < pools + POOLS, "too many open pools");
	*pool = (struct pool){
		.devices = { facts_of(module_at(path), access != POOL_READ) },
		.old_hub = NO_DEVICE,
		.process = current,
		.next = current->pools,
		.in_use = true,
	};
	*result = current->pools = pool;
	return 0;
}

static void locks_drop(struct host *host, const void *holder, uint32_t modules)
{
	for (uint32_t i = 0; host && i < host->lock_count;)
		if (host->locks[i].holder == holder && !(host->locks[i].modules &= ~modules))
			host->locks[i] = host->locks[--host->lock_count];
		else
			i++;
}

void pool_drop_anchor(struct pool *pool)
{
	if (!pool->anchor_is_kept)
		locks_drop(pool->process->host, &pool->holders[POOL_ANCHOR], UINT32_MAX);
}

void pool_close(struct pool *pool)
{
	struct pool **at = &pool->process->pools;

	while (*at != pool)
		at = &(*at)->next;
	*at = pool->next;
	pool_drop_anchor(pool);
	locks_drop(pool->process->host, &pool->holders[POOL_PROCESS], UINT32_MAX);
	pool->in_use = false;
}

void pools_drop(struct process *process)
{
	while (process->pools)
		pool_close(process->pools);
}

void pool_arrange(struct pool *pool, uint32_t number, uint64_t head, pool_find_fn *find,
		  void *context)
{
	const struct pool_facts first = pool->devices[pool->hub];

	pool->devices[pool->hub] = (struct pool_facts){ 0 };
	pool->devices[pool->hub = number] = first;
	pool->head = head;
	pool->find = find;
	pool->context = context;
}

int pool_attach(struct pool *pool, uint32_t number, const char *path)
{
	struct host *host = current->host;

	pool->devices[number] =
		facts_of(module_at(path ?: pool->devices[number].path), pool_facts(pool)->writable);
	for (uint32_t i = 0; host && i < host->lock_count; i++)
		if (lock_key_is_a_seats(host->locks[i].key) &&
		    (host->locks[i].holder == pool->holders ||
		     host->locks[i].holder == pool->holders + 1))
			host->locks[i].modules |= 1U << pool->devices[number].node;
	return 0;
}

void pool_detach(struct pool *pool, uint32_t number)
{
	for (size_t i = 0; i < sizeof(pool->holders); i++)
		locks_drop(current->host, &pool->holders[i], 1U << pool->devices[number].node);
	pool->devices[number] = (struct pool_facts){ 0 };
	if (pool->old_hub == number)
		pool->old_hub = NO_DEVICE;
}

void pool_set_hub(struct pool *pool, uint32_t hub, uint32_t old_hub)
{
	pool->hub = hub;
	pool->old_hub = old_hub;
}

uint32_t pool_hub(const struct pool *pool)
{
	return pool->hub;
}

const struct pool_facts *pool_device(const struct pool *pool, uint32_t number)
{
	return number < DEVICES && pool->devices[number].node ? &pool->devices[number] : NULL;
}

const struct pool_facts *pool_facts(const struct pool *pool)
{
	return &pool->devices[pool->hub];
}

bool pool_is_inherited(const struct pool *pool)
{
	(void)pool;
	return false;
}

void pool_set_coherent(struct pool *pool, bool coherent)
{
	(void)pool;
	REQUIRE(!coherent, "this memory is not coherent");
}

int pool_anchor(struct pool *pool)
{
	return (int)(pool - pools);
}

int pool_copy_anchor(struct pool *pool, uint32_t number)
{
	(void)number;
	return pool_anchor(pool);
}

struct pool *anchor_keep(void)
{
	current->pools->anchor_is_kept = true;
	return current->pools;
}

void anchor_release(struct pool *pool)
{
	pool->anchor_is_kept = false;
	if (!pool->in_use)
		locks_drop(current->host, &pool->holders[POOL_ANCHOR], UINT32_MAX);
}

/* The modules on which a key is taken. */
static uint32_t sites_of(const struct pool *pool, uint64_t key)
{
	uint32_t modules = 0;

	for (uint32_t i = 0; i < DEVICES; i++)
		if (pool->devices[i].node &&
		    (i == pool->hub || i == pool->old_hub || lock_key_is_a_seats(key)))
			modules |= 1U << pool->devices[i].node;
	return modules;
}

bool pool_lock(struct pool *pool, enum pool_holder which, uint64_t key, enum pool_lock type)
{
	const uint32_t modules = sites_of(pool, key);
	struct host *host = current->host;
	const void *holder = &pool->holders[which];
	struct lock *own = NULL;
	uint32_t held = 0;

	step();
	for (struct lock *lock = host->locks; lock < host->locks + host->lock_count; lock++)
		if (lock->key == key && lock->holder == holder)
			own = lock;
		else if (lock->key == key && lock->modules & modules && type &&
			 (type == POOL_EXCLUSIVE || lock->type == POOL_EXCLUSIVE))
			return false;
	if (own) {
		held = own->modules & ~modules;
		*own = host->locks[--host->lock_count];
	}
	if (type || held)
		host->locks[host->lock_count++] =
			(struct lock){ key, holder, type ?: POOL_EXCLUSIVE,
				       held | (type ? modules : 0) };
	return true;
}

bool pool_is_locked(struct pool *pool, uint64_t key, uint64_t count)
{
	const struct host *host = current->host;

	for (uint32_t i = 0; i < host->lock_count; i++)
		if (host->locks[i].key - key < count &&
		    host->locks[i].modules & sites_of(pool, key) &&
		    host->locks[i].holder != &pool->holders[POOL_PROCESS])
			return true;
	return false;
}

int device_look_up(const char *path, uint64_t *identity)
{
	const uint32_t module = module_at(path);

	if (module >= MODULES || !module_sizes[module])
		return -ENOENT;
	*identity = facts_of(module, false).node;
	return 0;
}

int device_peek(const char *path, uint64_t offset, void *buffer, size_t length)
{
	memory_peek(module_at(path) * MODULE_STRIDE + offset, buffer, length);
	return 0;
}

int device_each_like(const struct pool_facts *like, void (*visit)(void *context, const char *path),
		     void *context)
{
	(void)like;
	for (uint32_t i = 0; i < MODULES; i++)
		if (module_sizes[i])
			visit(context, paths[i]);
	return 0;
}

const char *device_real_path(const char *path, char *buffer)
{
	snprintf(buffer, PATH_MAX, "%s", path);
	return buffer;
}

const char *devices_named(void)
{
	return NULL;
}
