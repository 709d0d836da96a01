/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Finding a pool's devices on this host, and saying why one was not found. */
#include "hosts/find.h"

#include <stdio.h>

#include "pool/machine.h"
#include "pool/search.h"

/* The best claimant to each number so far. A search allocates nothing, so it misses none. */
struct search {
	struct members *members;
	struct claimant {
		const char *path;
		char rival[100]; /* enough for a message */
		uint64_t identity;
		uint32_t rank;
		bool is_doubtful;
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

/* Of the errors that leave a device unused, those that lie with this process or this host. */
static bool is_obstacle(int err)
{
	return is_shortage(err) || err == -EACCES || err == -EPERM || err == -EROFS ||
	       err == -ENOPKG || err == -EPROTO || err == -ENOTUNIQ;
}

static void note_obstacle(struct members *m, const char *path, int err)
{
	if (!is_obstacle(err) || is_shortage(m->obstacle.err))
		return;
	m->obstacle.err = err;
	snprintf(m->obstacle.why, sizeof(m->obstacle.why), "%.100s: %.150s", path,
		 famfs_strerror(err));
}

static void consider(void *context, const char *path)
{
	struct search *s = context;
	struct members *m = s->members;
	struct media_roster seen;
	struct claimant *best;
	uint64_t identity = 0;
	const bool is_beside =
		s->rank == RANK_NEARBY && pool_facts(m->pool)->kind == FAMFS_POOL_FILE;
	const int err = device_look_up(path, &identity) ?: roster_peek(path, &seen);
	/* It may be the device of an original, whose named file has gone away. */
	const bool is_doubtful = s->rank == RANK_AS_ADDED && m->is_displaced;
	const uint32_t rank = is_doubtful ? RANK_NEARBY : s->rank;

	note_obstacle(m, path, err);
	if (err || seen.seed != m->roster.seed ||
	    (m->is_a_copy && s->rank != RANK_NAMED && is_where_added(m, seen.self, identity)))
		return;
	/* A backup that lies beside the pool has a member's token, and not its bytes. */
	if (is_beside && m->is_original && seen.node != identity &&
	    !is_where_added(m, seen.self, identity))
		return;
	/* The device that names the pool was out of reach while the hub changed. */
	if (seen.epoch > m->roster.epoch && !m->tokens[m->roster.hub])
		m->roster = seen;
	best = &s->found[seen.self];
	if (!is_member(m, &seen) || rank < best->rank)
		return;
	if (best->rank && identity == best->identity) {
		best->is_doubtful &= is_doubtful;
		return;
	}
	if (rank == best->rank) {
		snprintf(best->rival, sizeof(best->rival), "%s", path);
		return;
	}
	*best = (struct claimant){ m->found_at[seen.self], "", identity, rank, is_doubtful };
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

int member_check_size(const struct members *m, uint32_t number)
{
	const uint64_t size = pool_device(m->pool, number)->size;

	if (size >= m->roster.members[number].size)
		return 0;
	return fail(EUCLEAN, "it was cut short, from %" PRIu64 " bytes to %" PRIu64,
		    m->roster.members[number].size, size);
}

int member_attach(struct members *m, uint32_t number, const char *path)
{
	int err = pool_attach(m->pool, number, path);

	if (!err && (err = member_check_size(m, number)))
		pool_detach(m->pool, number);
	if (!err)
		m->tokens[number] = m->roster.members[number].token;
	return err;
}

static int attach(struct members *m, uint32_t number, const struct claimant *found)
{
	if (!found->path)
		return fail(ENOENT, "it was not found; name it with -o device= or FAMFS_DEVICES");
	if (found->rival[0])
		return fail(ENOTUNIQ,
			    "%s claims to be it too; name one with -o device= or FAMFS_DEVICES",
			    found->rival);
	if (found->is_doubtful)
		return fail(ENOTUNIQ, "it may belong to a pool of which this is a copy; if not, "
				      "name it with -o device= or FAMFS_DEVICES");
	return member_attach(m, number, found->path);
}

bool member_is_missing(const struct members *m, uint32_t number)
{
	return m->roster.members[number].token &&
	       m->tokens[number] != m->roster.members[number].token;
}

/* With no cause, it may be the one that could not be looked at. */
static void note_trouble(struct members *m, uint32_t number, const char *path, const char *cause)
{
	const size_t size = sizeof(m->trouble[number]);

	if (cause)
		snprintf(m->trouble[number], size, "%.100s: %.150s", path, cause);
	else if (!strncmp(m->obstacle.why, path, strlen(path)))
		snprintf(m->trouble[number], size, "%.250s", m->obstacle.why);
	else
		snprintf(m->trouble[number], size, "%.80s: not found; and %.150s", path,
			 m->obstacle.why);
}

void find_members(struct members *m)
{
	const struct pool_facts *hub = pool_facts(m->pool);
	struct search s = { .members = m, .rank = RANK_NAMED };

	m->obstacle.err = 0;
	each_named(m, consider_named, &s);
	s.rank = RANK_AS_ADDED;
	/* A device has other names on other hosts, so the rest of them are looked at in any case.
	 */
	for (uint32_t i = 0; i < DEVICES && hub->kind == FAMFS_POOL_FILE; i++)
		if (member_is_missing(m, i))
			consider(&s, m->roster.members[i].path);
	s.rank = RANK_NEARBY;
	note_obstacle(m, "the listing of devices", device_each_like(hub, consider, &s));
	for (uint32_t i = 0; i < DEVICES; i++) {
		const struct claimant *found = &s.found[i];
		const char *path = found->path ?: m->roster.members[i].path;
		const int err = member_is_missing(m, i) && !m->tokens[i] ? attach(m, i, found) : 0;

		note_obstacle(m, path, err);
		if (err)
			note_trouble(m, i, path,
				     found->path || !m->obstacle.err ? famfs_strerror(err) : NULL);
	}
	m->searched_at = machine_clock();
}

int member_explain_missing(const struct members *m, uint32_t number, int code, const char *role)
{
	if (!member_is_missing(m, number) && !member_check_size(m, number))
		return fail(code, "%s #%" PRIu32 ", %s, has failed or was unbound while in use",
			    role, number, pool_device(m->pool, number)->path);
	if (!member_is_missing(m, number))
		return fail(code, "%s #%" PRIu32 ", %s, has grown, but not on this host", role,
			    number, m->roster.members[number].path);
	return fail(code, "%s #%" PRIu32 " is missing on this host (%s)", role, number,
		    m->trouble[number]);
}

int find_check_search(const struct members *m)
{
	for (uint32_t i = 0; i < DEVICES && m->obstacle.err; i++)
		if (member_is_missing(m, i))
			return fail(-m->obstacle.err, "can't tell if a device is gone (%s)",
				    m->obstacle.why);
	return 0;
}

static int check_named(void *context, const char *path)
{
	const struct members *m = context;
	uint64_t identity = 0, own = 1;
	struct media_roster seen;
	int err = device_look_up(path, &identity);

	if (err)
		return fail(-err, "%s: %s", path, strerror(-err));
	device_look_up(pool_facts(m->pool)->path, &own);
	if (identity == own)
		return 0;
	err = roster_peek(path, &seen);
	if (is_obstacle(err))
		return fail(-err, "%s: %s", path, error_save(err).why);
	if (err || seen.seed != m->roster.seed)
		return fail(EMEDIUMTYPE, "%s is no device of this pool", path);
	/* One that has been removed since it was named does no harm. */
	return is_member(m, &seen) && member_is_missing(m, seen.self)
		       ? member_explain_missing(m, seen.self, EIO, "the pool's device")
		       : 0;
}

int members_check_named(struct members *m, int err)
{
	const struct last_error saved = error_save(err);
	int wrong;

	/* They may be meant for another pool, so a wrong one matters only if one is lacking. */
	if ((err && err != -EHOSTDOWN) || !m->missing)
		return err;
	pthread_mutex_lock(&m->lock);
	wrong = each_named(m, check_named, m);
	pthread_mutex_unlock(&m->lock);
	return wrong ?: err ? error_restore(&saved) : 0;
}

/* An original that can't be read is taken to be there, as a copy must never write to it. */
int find_if_a_copy(struct members *m, const struct pool_facts *first)
{
	const uint32_t self = m->roster.self;
	struct media_roster seen;
	uint64_t identity;
	int err;

	m->is_original = m->roster.node == first->node;
	if (first->kind != FAMFS_POOL_FILE || device_look_up(first->path, &identity) ||
	    is_where_added(m, self, identity))
		return 0;
	m->is_displaced = !m->is_original;
	err = roster_peek(m->roster.members[self].path, &seen);
	m->is_a_copy = err ? m->is_displaced && is_obstacle(err)
			   : is_member(m, &seen) && seen.self == self;
	return is_shortage(err) ? err : 0;
}
