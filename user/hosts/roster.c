/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The roster's copies on one device. */
#include "hosts/roster.h"

#include "pool/search.h"

static uint64_t sum_of(const struct media_roster *roster)
{
	return checksum(0, roster->magic, sizeof(*roster) - sizeof(roster->sum));
}

static bool is_valid(const struct media_roster *r)
{
	bool valid = !memcmp(r->magic, ROSTER_MAGIC, sizeof(r->magic)) && r->sum == sum_of(r) &&
		     r->epoch && r->self < DEVICES && r->hub < DEVICES && r->leaving <= DEVICES &&
		     r->members[r->hub].token;

	for (uint32_t i = 0; i < DEVICES && valid; i++)
		valid = r->members[i].size <= FAMFS_POOL_MAX &&
			!r->members[i].path[sizeof(r->members[i].path) - 1];
	return valid;
}

static bool read_copy(struct pool *pool, uint64_t at, struct media_roster *roster)
{
	pool_refresh(pool, at, LINE);
	if (pool_read(pool, at, roster, LINE) ||
	    memcmp(roster->magic, ROSTER_MAGIC, sizeof(roster->magic)) != 0)
		return false;
	pool_refresh(pool, at, sizeof(*roster));
	return !pool_read(pool, at, roster, sizeof(*roster)) && is_valid(roster);
}

uint64_t roster_epoch(struct pool *pool, uint64_t start, uint32_t copy)
{
	struct media_roster roster;

	return read_copy(pool, start + ROSTER_AT(copy), &roster) ? roster.epoch : 0;
}

/* A writer has one copy torn at a time, but may get from one to the other between our reads. */
bool roster_read(struct pool *pool, uint64_t start, struct media_roster *roster)
{
	struct media_roster second;
	const bool has_first = read_copy(pool, start + ROSTER_AT(0), roster);

	if (!read_copy(pool, start + ROSTER_AT(1), &second))
		return has_first || read_copy(pool, start + ROSTER_AT(0), roster);
	if (!has_first || second.epoch > roster->epoch)
		*roster = second;
	return true;
}

bool roster_read_own(struct pool *pool, const struct super *super, struct media_roster *roster)
{
	return (roster_read(pool, 0, roster) ||
		(!is_format1(super) && read_copy(pool, ROSTER_BEHIND(spare_at(super)), roster))) &&
	       roster->seed == super->seed;
}

int roster_peek(const char *path, struct media_roster *roster)
{
	int err = 0;

	for (uint32_t i = 0; i <= COPIES; i++) {
		const int failed =
			device_peek(path, ROSTER_AT(i % COPIES), roster, sizeof(*roster));

		if (!failed && is_valid(roster))
			return 0;
		err = failed ?: err;
	}
	return err ?: refuse(EMEDIUMTYPE);
}

int roster_write(struct pool *pool, const struct super *super, uint64_t start,
		 const struct media_roster *roster, uint32_t self, uint64_t token)
{
	struct media_roster own = *roster;
	/* If a writer was killed, one copy is torn already. */
	const uint32_t first = !roster_epoch(pool, start, 1);
	int failed[COPIES];

	memcpy(own.magic, ROSTER_MAGIC, sizeof(own.magic));
	own.self = (uint8_t)self;
	own.token = token;
	own.node = (start ? pool_device(pool, self) : pool_facts(pool))->node;
	own.sum = sum_of(&own);
	for (uint32_t i = 0; i < COPIES; i++) {
		failed[i] = pool_stream(pool, start + ROSTER_AT(i ^ first), &own, sizeof(own));
		if (i)
			pool_stream(pool, start + ROSTER_BEHIND(spare_at(super)), &own,
				    sizeof(own));
		pool_fence(pool);
	}
	return failed[0] ? failed[1] : 0;
}
