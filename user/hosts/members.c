/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finding a pool's devices on this host, and keeping them attached as the roster changes. */
#include <stdio.h>

#include "hosts/roster.h"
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

/* The best claimant to each number so far. A search allocates nothing, so it misses none. */
struct search {
	struct members *members;
	struct claimant {
		const char *path;
		char rival[100]; /* enough for a message */
		uint64_t identity;
		uint32_t rank;
	} found[DEVICES];
	uint32_t rank; /* of the paths that are being visited */
};

enum {
	RANK_NEARBY = 1,
	RANK_AS_ADDED,
	RANK_NAMED
};

static bool is_member(const struct members *m, const struct media_roster *seen)
{
	return seen->seed == m->roster.seed && seen->token &&
	       seen->token == m->roster.members[seen->self].token;
}

static bool is_where_added(const struct members *m, uint32_t number, uint64_t identity)
{
	uint64_t original;

	return !device_look_up(m->roster.members[number].path, &original) && original == identity;
}

static void consider(void *context, const char *path)
{
	struct search *s = context;
	struct members *m = s->members;
	struct media_roster seen;
	struct claimant *best;
	uint64_t identity, size;

	if (device_look_up(path, &identity) || !roster_peek(path, &seen, &size) ||
	    seen.seed != m->roster.seed ||
	    (m->is_a_copy && s->rank != RANK_NAMED && is_where_added(m, seen.self, identity)))
		return;
	/* A backup that lies beside the pool has a member's token, and not its bytes. */
	if (s->rank == RANK_NEARBY && pool_facts(m->pool)->kind == FAMFS_POOL_FILE &&
	    m->is_original && seen.node != identity && !is_where_added(m, seen.self, identity))
		return;
	/* The device that names the pool was out of reach while the hub changed. */
	if (seen.epoch > m->roster.epoch && !m->tokens[m->roster.hub])
		m->roster = seen;
	best = &s->found[seen.self];
	if (!is_member(m, &seen) || s->rank < best->rank ||
	    (best->rank && identity == best->identity))
		return;
	if (s->rank == best->rank) {
		snprintf(best->rival, sizeof(best->rival), "%s", path);
		return;
	}
	*best = (struct claimant){ m->found_at[seen.self], "", identity, s->rank };
	snprintf(m->found_at[seen.self], PATH_MAX, "%s", path);
}

static int each_named(const struct members *m, int (*visit)(void *context, const char *path),
		      void *context)
{
	int err = 0;

	for (const char *at = m->named; at && *(at += strspn(at, ":")) && !err;
	     at += strcspn(at, ":")) {
		char path[PATH_MAX];

		err = snprintf(path, sizeof(path), "%.*s", (int)strcspn(at, ":"), at) < PATH_MAX
			      ? visit(context, path)
			      : fail(ENAMETOOLONG, "a device's path is too long");
	}
	return err;
}

static int consider_named(void *search, const char *path)
{
	consider(search, path);
	return 0;
}

static int check_size(const struct members *m, uint32_t number)
{
	const uint64_t size = pool_device(m->pool, number)->size;

	if (size >= m->roster.members[number].size)
		return 0;
	return fail(EUCLEAN, "it was cut short, from %" PRIu64 " bytes to %" PRIu64,
		    m->roster.members[number].size, size);
}

static int attach(struct members *m, uint32_t number, const struct claimant *found)
{
	int err;

	if (!found->path)
		return fail(ENOENT, "it was not found; name it with -o device= or FAMFS_DEVICES");
	if (found->rival[0])
		return fail(ENOTUNIQ,
			    "%s claims to be it too; name one with -o device= or FAMFS_DEVICES",
			    found->rival);
	err = pool_attach(m->pool, number, found->path);
	if (!err && (err = check_size(m, number)))
		pool_detach(m->pool, number);
	if (!err)
		m->tokens[number] = m->roster.members[number].token;
	return err;
}

static bool is_missing(const struct members *m, uint32_t number)
{
	return m->roster.members[number].token &&
	       m->tokens[number] != m->roster.members[number].token;
}

static void search(struct members *m)
{
	const struct pool_facts *hub = pool_facts(m->pool);
	struct search s = { .members = m, .rank = RANK_NAMED };

	each_named(m, consider_named, &s);
	s.rank = RANK_AS_ADDED;
	/* A device has other names on other hosts, so the rest of them are looked at in any case.
	 */
	for (uint32_t i = 0; i < DEVICES && hub->kind == FAMFS_POOL_FILE; i++)
		if (is_missing(m, i))
			consider(&s, m->roster.members[i].path);
	s.rank = RANK_NEARBY;
	device_each_like(hub, consider, &s);
	for (uint32_t i = 0; i < DEVICES; i++) {
		const struct claimant *found = &s.found[i];
		const int err = is_missing(m, i) && !m->tokens[i] ? attach(m, i, found) : 0;

		if (err)
			snprintf(m->trouble[i], sizeof(m->trouble[i]), "%.100s: %.150s",
				 found->path ?: m->roster.members[i].path, famfs_strerror(err));
	}
	m->searched_at = machine_clock();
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
		if (member->token && m->tokens[i] == member->token && check_size(m, i))
			pool_attach(m->pool, i, NULL);
		lacks |= is_missing(m, i);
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
			search(m);
		}
	}
	for (uint32_t i = 0; i < DEVICES; i++)
		if (m->roster.members[i].token &&
		    (is_missing(m, i) || check_size(m, i) || has_failed(m, i)))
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

static int explain_missing(const struct members *m, uint32_t number, int code, const char *role)
{
	if (!is_missing(m, number) && !check_size(m, number))
		return fail(code, "%s #%" PRIu32 ", %s, has failed or was unbound while in use",
			    role, number, pool_device(m->pool, number)->path);
	if (!is_missing(m, number))
		return fail(code, "%s #%" PRIu32 ", %s, has grown, but not on this host", role,
			    number, m->roster.members[number].path);
	return fail(code, "%s #%" PRIu32 " is missing on this host (%s)", role, number,
		    m->trouble[number]);
}

int members_check(struct members *m, uint32_t number)
{
	int err = 0;

	/* Following the roster touches the pool too. */
	if (pthread_mutex_lock(&m->lock))
		return 0;
	follow(m);
	if (m->missing >> number & 1)
		err = explain_missing(m, number, EIO, "the pool's device");
	pthread_mutex_unlock(&m->lock);
	return err;
}

static int find_for_pool(void *members, uint32_t number)
{
	return members_check(members, number);
}

static int check_named(void *context, const char *path)
{
	const struct members *m = context;
	uint64_t identity = 0, own = 1, size;
	struct media_roster seen;
	const int err = device_look_up(path, &identity);

	if (err)
		return fail(-err, "%s: %s", path, strerror(-err));
	device_look_up(pool_facts(m->pool)->path, &own);
	if (identity == own)
		return 0;
	if (!roster_peek(path, &seen, &size) || seen.seed != m->roster.seed)
		return fail(EMEDIUMTYPE, "%s is no device of this pool", path);
	/* One that has been removed since it was named does no harm. */
	return is_member(m, &seen) && is_missing(m, seen.self)
		       ? explain_missing(m, seen.self, EIO, "the pool's device")
		       : 0;
}

static bool is_a_copy(const struct members *m, const struct pool_facts *first)
{
	const char *original = m->roster.members[m->roster.self].path;
	struct media_roster seen;
	uint64_t identity, size;

	return first->kind == FAMFS_POOL_FILE && !device_look_up(first->path, &identity) &&
	       !is_where_added(m, m->roster.self, identity) &&
	       roster_peek(original, &seen, &size) && is_member(m, &seen) &&
	       seen.self == m->roster.self;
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
	if (!pool_device(m->pool, hub) || is_missing(m, hub))
		return explain_missing(m, hub, EHOSTDOWN, "the pool's hub, device");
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
	/* They may be meant for another pool, so a wrong one matters only if one is lacking. */
	return (m->missing ? each_named(m, check_named, m) : 0) ?: set_hub(m, m->roster.hub);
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
	m->is_a_copy = m->roster.epoch && is_a_copy(m, pool_facts(pool));
	m->is_original = m->roster.node == pool_facts(pool)->node;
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

	/* A device that is gone is not waited for. A shortage passes. */
	if (err)
		return err == -ENOMEM || err == -EMFILE || err == -ENFILE ? err : 0;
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
				: attach(m, number, &(struct claimant){ .path = path });
	follow(m);
	pthread_mutex_unlock(&m->lock);
	return err;
}
