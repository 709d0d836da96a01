/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Keeping a pool's devices attached as the roster changes. */
#include "hosts/find.h"
#include "pool/locks.h"
#include "pool/machine.h"
#include "pool/search.h"

#define SEARCH_PERIOD SECOND

uint64_t members_head(const struct members *m, uint32_t number)
{
	/* Offset 0 is the hub's, whichever that is. */
	return !pool_device(m->pool, number) || (!number && pool_hub(m->pool))
		       ? UINT64_MAX
		       : device_start(number);
}

/* A look at one line of each copy says if there is anything to read. */
static bool read_if_newer(struct members *m, uint64_t start)
{
	struct media_roster seen;
	bool may_be_newer = false;

	for (uint32_t copy = 0; copy < COPIES; copy++)
		pool_invalidate(m->pool, start + ROSTER_AT(copy), LINE);
	pool_fence(m->pool);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		may_be_newer |= pool_load(m->pool, start + ROSTER_AT(copy) +
							   offsetof(struct media_roster, epoch)) >
				m->roster.epoch;
	if (!may_be_newer || !roster_read(m->pool, start, &seen) || seen.seed != m->roster.seed ||
	    seen.epoch <= m->roster.epoch)
		return false;
	m->roster = seen;
	return true;
}

/* Says if any is left that a search might find. */
static bool fit_attached(struct members *m)
{
	bool lacks = false;

	for (uint32_t i = 0; i < DEVICES; i++) {
		const struct media_member *member = &m->roster.members[i];

		/* A pool gets its first roster while it has one device. */
		if (!m->tokens[i] && !i && pool_device(m->pool, i))
			m->tokens[i] = member->token;
		if (pool_device(m->pool, i) && (!member->token || m->tokens[i] != member->token) &&
		    i != pool_hub(m->pool)) {
			pool_detach(m->pool, i);
			m->tokens[i] = 0;
		}
		if (member->token && m->tokens[i] == member->token && member_check_size(m, i))
			pool_attach(m->pool, i, NULL);
		lacks |= member_is_missing(m, i);
	}
	return lacks;
}

/* The desks tell of a move before the roster does. */
static uint32_t true_hub(const struct members *m)
{
	const uint32_t ours = pool_hub(m->pool);

	return m->roster.leaving == m->roster.hub + 1 && m->tokens[ours] &&
			       m->tokens[ours] == m->roster.members[ours].token
		       ? ours
		       : m->roster.hub;
}

/* As when it is unbound. It stays attached, as a thread that is reading there must not get zeros.
 */
static bool has_failed(const struct members *m, uint32_t number)
{
	const uint64_t start = members_head(m, number);
	uint64_t word;

	return number != pool_hub(m->pool) && start != UINT64_MAX &&
	       pool_read(m->pool, start + ROSTER_AT(0), &word, sizeof(word)) &&
	       pool_read(m->pool, start + spare_at(m->super), &word, sizeof(word));
}

static void follow(struct members *m)
{
	uint32_t missing = 0;

	for (bool is_new = true; is_new;) {
		is_new = false;
		for (uint32_t i = 0; i < DEVICES; i++)
			is_new |= members_head(m, i) != UINT64_MAX &&
				  read_if_newer(m, members_head(m, i));
		if (m->roster.epoch && fit_attached(m) &&
		    (is_new || !m->searched_at ||
		     machine_clock() - m->searched_at > SEARCH_PERIOD)) {
			is_new |= !m->searched_at;
			find_members(m);
		}
	}
	for (uint32_t i = 0; i < DEVICES; i++)
		if (m->roster.members[i].token &&
		    (member_is_missing(m, i) || member_check_size(m, i) || has_failed(m, i)))
			missing |= 1U << i;
	__atomic_store_n(&m->missing, missing, __ATOMIC_RELAXED);
	__atomic_store_n(&m->hub_has_moved, m->roster.epoch && (true_hub(m) != pool_hub(m->pool)),
			 __ATOMIC_RELEASE);
}

/* It keeps the thread's message, as it may run beside any failure. */
void members_follow(struct members *m)
{
	const struct last_error saved = thread_error;

	pthread_mutex_lock(&m->lock);
	follow(m);
	pthread_mutex_unlock(&m->lock);
	thread_error = saved;
}

int members_check(struct members *m, uint32_t number)
{
	int err = 0;

	/* Following the roster touches the pool too. */
	if (pthread_mutex_lock(&m->lock))
		return 0;
	follow(m);
	if (m->missing >> number & 1)
		err = member_explain_missing(m, number, EIO, "the pool's device");
	pthread_mutex_unlock(&m->lock);
	return err;
}

int members_check_search(struct members *m)
{
	int err;

	pthread_mutex_lock(&m->lock);
	err = find_check_search(m);
	pthread_mutex_unlock(&m->lock);
	return err;
}

int members_check_abandoned(struct members *m)
{
	return pool_is_locked(m->pool, lock_key_reach(0), UINT64_C(1) << OWNER_SEAT_ID_BITS)
		       ? fail(EBUSY, "this machine is using the pool; unmount it first")
		       : members_check_search(m);
}

static int find_for_pool(void *members, uint32_t number)
{
	return members_check(members, number);
}

static uint32_t old_hub(const struct members *m, uint32_t hub)
{
	return m->roster.leaving && m->roster.leaving - 1U != hub ? m->roster.leaving - 1U
								  : NO_DEVICE;
}

static int set_hub(struct members *m, uint32_t hub)
{
	if (!pool_device(m->pool, hub) && !m->roster.members[hub].token)
		return fail(EUCLEAN,
			    "the hub has moved to device #%" PRIu32 ", which the pool lacks", hub);
	if (!pool_device(m->pool, hub) || member_is_missing(m, hub))
		return member_explain_missing(m, hub, EHOSTDOWN, "the pool's hub, device");
	pool_set_hub(m->pool, hub, old_hub(m, hub));
	follow(m);
	return 0;
}

static int find_hub(struct members *m, uint32_t self, uint64_t token)
{
	follow(m);
	if (m->roster.epoch && m->roster.members[self].token != token)
		return fail(EMEDIUMTYPE, "has been removed from its pool, which is on %s",
			    m->roster.members[m->roster.hub].path);
	/* Without a device that is there, commits would quietly lack their mirror. */
	return (is_shortage(m->obstacle.err) ? find_check_search(m) : 0)
		       ?: set_hub(m, m->roster.hub);
}

int members_open(struct pool *pool, const struct super *super, struct members **result)
{
	struct members *m = *result = calloc(1, sizeof(*m));
	const char *named = devices_named();
	int err;

	if (!m || (named && !(m->named = strdup(named))))
		return refuse(ENOMEM);
	m->pool = pool;
	m->super = super;
	m->lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
	if (!roster_read_own(pool, super, &m->roster))
		m->roster = (struct media_roster){ .seed = super->seed };
	m->tokens[m->roster.self] = m->roster.token;
	if (m->roster.epoch && (err = find_if_a_copy(m, pool_facts(pool))))
		return err;
	pool_arrange(pool, m->roster.self, super->data_start, find_for_pool, m);
	pthread_mutex_lock(&m->lock);
	err = m->roster.epoch ? find_hub(m, m->roster.self, m->roster.token) : 0;
	pthread_mutex_unlock(&m->lock);
	return err;
}

void members_close(struct members *m)
{
	if (m)
		free(m->named);
	free(m);
}

void members_roster(struct members *m, struct media_roster *roster)
{
	pthread_mutex_lock(&m->lock);
	follow(m);
	*roster = m->roster;
	pthread_mutex_unlock(&m->lock);
}

int members_publish(struct members *m, struct media_roster *roster)
{
	const uint32_t hub = pool_hub(m->pool);
	int err;

	pthread_mutex_lock(&m->lock);
	roster->epoch++;
	err = roster_write(m->pool, m->super, 0, roster, hub, roster->members[hub].token);
	/* One that has just left gets it too, and so knows that. */
	for (uint32_t i = 1; i < DEVICES && !err; i++)
		if (i != hub && m->tokens[i])
			roster_write(m->pool, m->super, device_start(i), roster, i, m->tokens[i]);
	follow(m);
	pthread_mutex_unlock(&m->lock);
	return err;
}

static int write_head_back(const char *path, uint64_t length)
{
	struct pool *pool;
	const int err = path[0] ? pool_open(path, POOL_READ, &pool) : -ENOENT;

	/* A device that is gone is not waited for. */
	if (err)
		return is_shortage(err) ? err : 0;
	pool_write_back(pool, 0, min_u64(length, pool_facts(pool)->size));
	for (uint32_t i = 0; i < SPARE_PLACES; i++)
		if (spare_places[i] + PAGE <= pool_facts(pool)->size)
			pool_write_back(pool, spare_places[i], PAGE);
	pool_fence(pool);
	pool_close(pool);
	return 0;
}

int members_write_heads_back(struct members *m)
{
	int err = 0;

	pthread_mutex_lock(&m->lock);
	follow(m);
	for (uint32_t i = 0; i < DEVICES && !err; i++) {
		const struct pool_facts *facts = pool_device(m->pool, i);

		err = write_head_back(facts ? facts->path : m->roster.members[i].path,
				      m->super->data_start);
	}
	pthread_mutex_unlock(&m->lock);
	return err;
}

bool members_hub_is_leaving(struct members *m)
{
	bool is_leaving;

	pthread_mutex_lock(&m->lock);
	follow(m);
	is_leaving = m->roster.leaving == pool_hub(m->pool) + 1 || m->hub_has_moved;
	pthread_mutex_unlock(&m->lock);
	return is_leaving;
}

uint32_t members_old_hub(struct members *m)
{
	uint32_t number;

	pthread_mutex_lock(&m->lock);
	number = old_hub(m, pool_hub(m->pool));
	pthread_mutex_unlock(&m->lock);
	return number;
}

uint32_t members_true_hub(struct members *m)
{
	uint32_t number;

	pthread_mutex_lock(&m->lock);
	follow(m);
	number = m->hub_has_moved ? true_hub(m) : pool_hub(m->pool);
	pthread_mutex_unlock(&m->lock);
	return number;
}

int members_set_hub(struct members *m, uint32_t hub)
{
	int err;

	pthread_mutex_lock(&m->lock);
	m->searched_at = 0;
	follow(m);
	err = set_hub(m, hub);
	pthread_mutex_unlock(&m->lock);
	return err;
}

int members_attach(struct members *m, uint32_t number, const char *path)
{
	int err;

	pthread_mutex_lock(&m->lock);
	err = m->tokens[number] ? pool_attach(m->pool, number, NULL)
				: member_attach(m, number, path);
	follow(m);
	pthread_mutex_unlock(&m->lock);
	return err;
}
