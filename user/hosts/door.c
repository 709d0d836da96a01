/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Awarding slots, with loads and stores alone, each store in memory before the next load. Of hosts
 * that race through Lamport's splitter at most one wins, and perhaps none; a loser can't tell
 * which. So there are two. The second, of entrant and tenant, decides, and opens again only when
 * its winner leaves or is named as evicted. The first, of race word and door, keeps races away from
 * it, and anyone may open that.
 */
#include "hosts/hosts.h"

/* Until this many slots are used, an idle host keeps its place, and so its name in the log. */
#define SLOTS_KEPT 16U
#define NO_SLOT UINT32_MAX
/* With no slot left, a joiner looks so many times for a host that is just leaving. */
#define LAST_LOOKS 4

static uint64_t load(const struct hosts *hosts, uint64_t at)
{
	pool_refresh(hosts->volume->pool, at, LINE);
	return word_get(hosts->volume, at);
}

static void store(const struct hosts *hosts, uint64_t at, uint64_t value)
{
	word_set(hosts->volume, at, value);
	pool_persist(hosts->volume->pool, at, LINE);
}

void hosts_open_door(const struct hosts *hosts, uint32_t slot)
{
	store(hosts, entrant_at(&hosts->volume->super, slot), 0);
	store(hosts, tenant_at(&hosts->volume->super, slot), 0);
	store(hosts, slot_word(hosts, slot, SLOT_DOOR), DOOR_VACANT);
}

void hosts_write_slot_back(const struct hosts *hosts, uint32_t slot)
{
	const struct volume *volume = hosts->volume;

	for (enum row row = 0; row < ROWS; row++)
		pool_write_back(volume->pool, place_at(&volume->super, row, slot),
				place_size(&volume->super));
	pool_fence(volume->pool);
}

void hosts_give_up_slot(const struct hosts *hosts, uint32_t slot)
{
	/* No line of ours may land on the slot's next host. */
	hosts_write_slot_back(hosts, slot);
	hosts_open_door(hosts, slot);
}

static bool is_open(uint64_t door)
{
	return door == DOOR_UNUSED || door == DOOR_VACANT;
}

static bool has_tenant(const struct hosts *hosts, uint32_t slot)
{
	const struct super *super = &hosts->volume->super;
	uint64_t tenant = load(hosts, tenant_at(super, slot));

	/* The last entrant may have won, and have no seat to show it yet. */
	if (tenant == WORD_BAD && (tenant = load(hosts, entrant_at(super, slot))) == hosts->boot)
		return false;
	return tenant && tenant != WORD_BAD && tenant != load(hosts, eviction_at(super, slot));
}

/* Until the slot is made afresh, its eviction word may name this very boot. */
static uint64_t entering(const struct hosts *hosts)
{
	return hosts->boot ^ 1;
}

void hosts_settle_in(const struct hosts *hosts)
{
	store(hosts, tenant_at(&hosts->volume->super, hosts->slot), hosts->boot);
}

int hosts_oust(const struct hosts *hosts, uint32_t slot, uint64_t boot)
{
	const struct volume *volume = hosts->volume;
	const bool is_known = boot && boot != WORD_BAD;
	const int err = word_set(volume, eviction_at(&volume->super, slot), is_known ? boot : 1);

	pool_persist(volume->pool, eviction_at(&volume->super, slot), LINE);
	if (is_format1(&volume->super))
		return err;
	if (is_known)
		store(hosts, slot_word(hosts, slot, SLOT_DOOR), DOOR_VACANT);
	else
		hosts_open_door(hosts, slot);
	return err;
}

static bool pass_door(const struct hosts *hosts, uint32_t slot)
{
	const uint64_t race = slot_word(hosts, slot, SLOT_RACE);
	const uint64_t door = slot_word(hosts, slot, SLOT_DOOR);
	const uint64_t ticket = machine_random() & WORD_MAX;

	store(hosts, race, ticket);
	if (!is_open(load(hosts, door)))
		return false;
	store(hosts, door, DOOR_SHUT);
	return !has_tenant(hosts, slot) && load(hosts, race) == ticket;
}

static bool has_rival(const struct hosts *hosts, uint32_t slot)
{
	return load(hosts, entrant_at(&hosts->volume->super, slot)) != hosts->boot;
}

static bool win(const struct hosts *hosts, uint32_t slot)
{
	if (!pass_door(hosts, slot))
		return false;
	store(hosts, entrant_at(&hosts->volume->super, slot), hosts->boot);
	if (has_tenant(hosts, slot) || has_rival(hosts, slot))
		return false;
	store(hosts, tenant_at(&hosts->volume->super, slot), entering(hosts));
	return !STEP(has_rival(hosts, slot));
}

/* Stops those at the door who have not passed it yet. */
static void reopen(const struct hosts *hosts, uint32_t slot)
{
	store(hosts, slot_word(hosts, slot, SLOT_RACE), 0);
	if (!has_tenant(hosts, slot))
		store(hosts, slot_word(hosts, slot, SLOT_DOOR), DOOR_VACANT);
}

/* A process of ours was killed as it came or went. */
static bool was_left_by_us(const struct hosts *hosts, uint32_t slot)
{
	const uint64_t tenant = load(hosts, tenant_at(&hosts->volume->super, slot));

	return (tenant == hosts->boot || (tenant == entering(hosts) && !has_rival(hosts, slot))) &&
	       has_tenant(hosts, slot);
}

bool hosts_borrow_slot(const struct hosts *hosts, uint32_t slot)
{
	if (was_left_by_us(hosts, slot))
		return true;
	if (has_tenant(hosts, slot))
		return false;
	reopen(hosts, slot);
	return win(hosts, slot);
}

struct vacancies {
	uint32_t own;	/* has our key and our seats */
	uint32_t best;	/* to try for */
	uint32_t burnt; /* shut, with no tenant */
	uint32_t stuck; /* has a tenant, and no seats */
	bool saw_all;	/* or else the next slot was just being taken */
};

/* At random among equals, or newcomers would burn slot after slot in step. */
static uint64_t rank_of(const struct hosts *hosts, const struct slot *slot, bool is_used,
			uint32_t count)
{
	const uint64_t rank = slot->key == hosts->identity.key ? 5
			      : is_used			       ? (slot->key ? 2 : 4)
			      : count < SLOTS_KEPT	       ? 3
							       : 1;

	return rank << 32 | (uint32_t)machine_random();
}

static struct vacancies find_vacancies(struct hosts *hosts)
{
	const struct super *super = &hosts->volume->super;
	const uint32_t count = hosts_slot_count(hosts);
	struct vacancies found = { NO_SLOT, NO_SLOT, NO_SLOT, NO_SLOT, false };
	uint64_t best = 0;

	for (uint32_t i = 0; i < min_u64(count + 1, super->slot_count); i++) {
		const bool open = is_open(load(hosts, slot_word(hosts, i, SLOT_DOOR)));
		struct slot slot;
		uint64_t rank;

		hosts_read_slot(hosts, i, &slot);
		if (slot_is_occupied(&slot) && !(open && slot.seats_used == WORD_BAD)) {
			if (slot.key == hosts->identity.key &&
			    (found.own == NO_SLOT || slot.boot == hosts->boot))
				found.own = i;
			continue;
		}
		if (was_left_by_us(hosts, i)) {
			hosts_give_up_slot(hosts, i);
		} else if (has_tenant(hosts, i)) {
			found.stuck = i;
			continue;
		} else if (!open) {
			found.burnt = i;
			continue;
		}
		rank = rank_of(hosts, &slot, i < count, count);
		found.best = rank > best ? i : found.best;
		best = max_u64(best, rank);
	}
	found.saw_all = hosts_slot_count(hosts) == count;
	return found;
}

static int refuse_full(const struct hosts *hosts, uint32_t stuck)
{
	const uint32_t limit = hosts->volume->super.slot_count;

	if (stuck != NO_SLOT)
		return fail(EUSERS,
			    "the pool has its limit of %" PRIu32
			    " hosts at once. One stopped as it "
			    "joined; if it is dead, `famfs hosts evict` '#%" PRIu32 "'",
			    limit, stuck);
	return fail(EUSERS,
		    "the pool has its limit of %" PRIu32
		    " hosts at once; `famfs hosts evict` one that is dead",
		    limit);
}

int hosts_find_slot(struct hosts *hosts, struct slot *slot)
{
	for (uint32_t looks = 0;;) {
		const struct vacancies found = find_vacancies(hosts);

		hosts->slot = found.own != NO_SLOT ? found.own : found.best;
		if (hosts->slot == NO_SLOT) {
			hosts->slot = 0;
			if (found.burnt != NO_SLOT)
				reopen(hosts, found.burnt);
			else if (found.saw_all && ++looks == LAST_LOOKS)
				return refuse_full(hosts, found.stuck);
		} else if (found.own != NO_SLOT || win(hosts, hosts->slot)) {
			hosts_read_slot(hosts, hosts->slot, slot);
			if (found.own == NO_SLOT && slot->seats_used == WORD_BAD)
				slot->seats_used = 0;
			/* It may have changed hands, or a stray store have opened its door. */
			if (slot_is_occupied(slot) ? slot->key == hosts->identity.key
						   : found.own == NO_SLOT)
				return 0;
		}
		machine_sleep((int64_t)(machine_random() % (uint64_t)(2 * MILLISECOND)));
	}
}
