// SPDX-License-Identifier: LGPL-2.1-or-later
/* From operands to mounts and pools, each of which is looked at once. */
#include "status/status.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "status/ask.h"

static struct pool_status *new_pool(struct status *status, const char *path)
{
	struct pool_status *pool = must(calloc(1, sizeof(*pool)));

	pool->path = must(strdup(path));
	pool->next = status->pools;
	status->pools = pool;
	return pool;
}

static struct pool_status *unreadable_pool(struct status *status, const char *path, int err)
{
	struct pool_status *pool = new_pool(status, path);

	pool->error = err;
	pool->why = must(strdup(why(err)));
	pool->not_checked = must(strdup(pool->why));
	return pool;
}

static struct pool_status *direct_pool(struct status *status, const char *path)
{
	struct pool_status *pool;

	for (pool = status->pools; pool; pool = pool->next)
		if (!pool->through_server && !strcmp(pool->path, path))
			return pool;
	pool = new_pool(status, path);
	pool_read_directly(pool, status->quick);
	return pool;
}

static struct pool_status *served_pool(struct status *status, const struct mount_status *mount,
				       const char *dir)
{
	struct pool_status *pool;

	for (pool = status->pools; pool; pool = pool->next)
		if (!pool->error && !strcmp(pool->path, mount->pool) &&
		    !strcmp(pool->survey.info.uuid, mount->facts.info.uuid))
			return pool;
	pool = new_pool(status, mount->pool);
	pool->survey.info = mount->facts.info;
	pool_read_through(pool, dir);
	return pool;
}

/* Such a mount could name any pool, and say anything about it. */
static bool is_strangers(const struct mount *mount)
{
	return mount->owner && mount->owner != geteuid();
}

static struct pool_status *pool_of(struct status *status, const struct mount_status *mount,
				   const char *dir)
{
	const char *source = mount->pool;
	struct pool_status *pool;

	if (is_strangers(mount->mount) && mount->error)
		return unreadable_pool(
			status, source,
			because(-EPERM, "another user's mount; name its pool instead"));
	if (is_strangers(mount->mount))
		return served_pool(status, mount, dir);
	name_devices(mount->devices);
	pool = direct_pool(status, source);
	name_devices(NULL);
	if (mount->error)
		return pool;
	/* In a container, or after a rename, the path may lead to another pool or to none. */
	if (pool->error ? pool->finding_count || pool->error == -EUCLEAN
			: !strcmp(pool->survey.info.uuid, mount->facts.info.uuid))
		return pool;
	return served_pool(status, mount, dir);
}

static int ask_server(struct mount_status *mount, const char *dir)
{
	struct call call = { 0 };
	int err = ask_call(dir, CALL_MOUNT, &call);

	if (err)
		return err;
	mount->facts = call.mount;
	terminate(mount->facts.info.uuid);
	terminate(mount->facts.info.label);
	terminate(mount->facts.info.host);
	if (!is_strangers(mount->mount) && !ask_call(dir, CALL_POOL, &call)) {
		mount->pool = must(strndup(call.text, sizeof(call.text)));
		mount->devices = mount_devices_in(mount->mount, &call);
	}
	err = ask_call(dir, CALL_SERVER, &call);
	if (err)
		return err == -EOPNOTSUPP ? 0 : err;
	mount->has_figures = true;
	mount->server = call.server;
	terminate(mount->server.version);
	terminate(mount->server.last_crash);
	return 0;
}

static void add_subject(struct status *status, struct subject subject)
{
	status->subjects = must(reallocarray(status->subjects, status->count + 1, sizeof(subject)));
	status->subjects[status->count++] = subject;
}

/* A bind mount is the same mount again. */
static bool has_mount(const struct status *status, const struct mount *mount)
{
	for (size_t i = 0; i < status->count; i++) {
		const struct mount_status *known = status->subjects[i].mount;

		if (known && (known->mount->device == mount->device ||
			      !strcmp(known->mount->dir, mount->dir)))
			return true;
	}
	return false;
}

/* `err`, unless 0, is how the mount has failed already. */
static void add_mount(struct status *status, const struct mount *found, const char *dir, int err)
{
	struct mount_status *mount;

	if (has_mount(status, found))
		return;
	mount = must(calloc(1, sizeof(*mount)));
	mount->mount = found;
	mount->error = err ?: ask_server(mount, dir);
	mount->pool = mount->pool ?: must(strdup(found->source));
	if (mount->error)
		mount->why = must(strdup(why(mount->error)));
	add_subject(status, (struct subject){ pool_of(status, mount, dir), mount });
}

/* For a path that can't be walked: the mount that it lies in, by its spelling alone. */
static const struct mount *mount_by_spelling(const char *operand)
{
	char *cwd = operand[0] == '/' ? NULL : getcwd(NULL, 0);
	char *path = join_path(cwd ?: "", operand + (strncmp(operand, "./", 2) ? 0 : 2));
	const struct mount *best = NULL;

	for (const struct mount *mount = mounts_all(); mount; mount = mount->next) {
		const size_t length = strlen(mount->dir);

		if (!strncmp(path, mount->dir, length) && (!path[length] || path[length] == '/') &&
		    (!best || length >= strlen(best->dir)))
			best = mount;
	}
	free(path);
	free(cwd);
	return best;
}

static bool is_mounts_fault(int err)
{
	return err == -ETIMEDOUT || err == -ENOTCONN || err == -ENODEV || err == -EUCLEAN;
}

void gather_operand(struct status *status, const char *operand)
{
	struct named named = { 0 };
	const int err = ask_what_is(operand, &named);

	if (is_mounts_fault(err))
		named.mount = mount_by_spelling(operand);
	if (named.mount)
		add_mount(status, named.mount, named.path, err);
	else if (err)
		add_subject(status, (struct subject){ unreadable_pool(status, operand, err) });
	else
		add_subject(status, (struct subject){ direct_pool(status, named.path) });
}

void gather_mounts(struct status *status)
{
	for (const struct mount *mount = mounts_all(); mount; mount = mount->next) {
		struct named named = { 0 };
		int err;

		if (is_strangers(mount) || has_mount(status, mount))
			continue;
		/* One that is covered, out of this user's reach or just unmounted is left out. */
		err = ask_what_is(mount->dir, &named);
		if (err ? is_mounts_fault(err) : named.mount == mount)
			add_mount(status, mount, mount->dir, err);
	}
}

void status_free(struct status *status)
{
	for (size_t i = 0; i < status->count; i++) {
		struct mount_status *mount = status->subjects[i].mount;

		if (!mount)
			continue;
		problems_free(&mount->problems);
		free(mount->why);
		free(mount->pool);
		free(mount->devices);
		free(mount);
	}
	free(status->subjects);
	for (struct pool_status *pool; (pool = status->pools); pool_status_free(pool))
		status->pools = pool->next;
}
