/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A contender wins a cell through Lamport's splitter, raises its flag there, and has the lock if no
 * other is raised. The memory may hold anything at first, so only marked values count.
 */
#include "admin/format_lock.h"

#include "pool/machine.h"

/* A format takes milliseconds. */
#define PATIENCE (3 * SECOND)
#define PAUSE_MAX (50 * MILLISECOND)

static uint64_t cell_at(uint64_t index)
{
	return FORMAT_CELLS_AT + index * CELL_SIZE;
}

/* Each store must be in memory before the load after it is made. */
static int put_word(struct pool *pool, uint64_t offset, uint64_t value)
{
	const int err = pool_store(pool, offset, value);

	pool_persist(pool, offset, sizeof(value));
	return err;
}

static uint64_t get_word(struct pool *pool, uint64_t offset)
{
	pool_refresh(pool, offset, sizeof(uint64_t));
	return pool_load(pool, offset);
}

static bool is_marked(uint64_t word)
{
	return word >> 32 == CELL_MARK;
}

static void vacate(struct pool *pool, uint64_t cell)
{
	put_word(pool, cell + CELL_FLAG, 0);
	put_word(pool, cell + CELL_DOOR, 0);
}

static int try_lock(struct pool *pool, uint32_t holder, struct format_lock *lock)
{
	const uint64_t ticket = machine_random(), cell = cell_at(machine_random() % FORMAT_CELLS);
	int err = put_word(pool, cell + CELL_RACE, ticket);

	*lock = (struct format_lock){ pool, cell, CELL_MARK << 32 | (holder ?: (uint32_t)ticket) };
	if (err || is_marked(get_word(pool, cell + CELL_DOOR)))
		return err ?: -EAGAIN;
	err = put_word(pool, cell + CELL_DOOR, lock->flag);
	if (err || get_word(pool, cell + CELL_RACE) != ticket)
		return err ?: -EAGAIN;
	err = put_word(pool, cell + CELL_FLAG, lock->flag);
	for (uint64_t i = 0; i < FORMAT_CELLS && !err; i++)
		if (cell_at(i) != cell && is_marked(get_word(pool, cell_at(i) + CELL_FLAG)))
			err = -EAGAIN;
	if (err)
		vacate(pool, cell);
	return err;
}

static int await_lock(struct pool *pool, uint32_t holder, struct format_lock *lock)
{
	const int64_t end = machine_clock() + PATIENCE;
	int err;

	while ((err = try_lock(pool, holder, lock)) == -EAGAIN && machine_clock() < end)
		machine_sleep((int64_t)(machine_random() % PAUSE_MAX));
	if (err != -EAGAIN)
		return err;
	return fail(EBUSY, "another host is formatting the pool, or a mkfs was cut short; if you "
			   "are sure that none is running, -f goes ahead");
}

int format_lock(struct pool *pool, bool force, uint32_t holder, struct format_lock *lock)
{
	int err;

	for (uint64_t i = 0; holder && i < FORMAT_CELLS; i++)
		if (get_word(pool, cell_at(i) + CELL_FLAG) == (CELL_MARK << 32 | holder))
			vacate(pool, cell_at(i));
	err = await_lock(pool, holder, lock);
	if (err != -EBUSY || !force)
		return err;
	for (uint64_t i = 0; i < FORMAT_CELLS; i++)
		vacate(pool, cell_at(i));
	return await_lock(pool, holder, lock);
}

bool format_unlock(const struct format_lock *lock)
{
	if (get_word(lock->pool, lock->cell + CELL_FLAG) != lock->flag)
		return false;
	vacate(lock->pool, lock->cell);
	return true;
}
