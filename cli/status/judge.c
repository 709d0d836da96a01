// SPDX-License-Identifier: LGPL-2.1-or-later
/* Which facts need a person, and what that person should do. */
#include "status/status.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"

const char *problem_word(enum problem_kind kind)
{
	static const char *const words[PROBLEM_KINDS] = {
		[PROBLEM_UNREADABLE] = "unreadable",
		[PROBLEM_SILENT_HOST] = "silent_host",
		[PROBLEM_DAMAGED_HOST] = "damaged_host",
		[PROBLEM_DAMAGE] = "damage",
		[PROBLEM_MISSING_DEVICE] = "missing_device",
		[PROBLEM_LEAVING_DEVICE] = "leaving_device",
		[PROBLEM_FULL] = "full",
		[PROBLEM_NO_ANSWER] = "no_answer",
		[PROBLEM_FAILED] = "failed",
		[PROBLEM_NO_KEEPER] = "no_keeper",
		[PROBLEM_DAMAGE_MET] = "damage_met",
	};

	return words[kind];
}

const char *hold_word(uint32_t kind)
{
	static const char *const words[] = { "unknown", "shared",	"exclusive",
					     "size",	"shared range", "exclusive range" };

	return words[kind <= FAMFS_HOLDS_EXCLUSIVE_RANGE ? kind : 0];
}

static bool is_silent(const struct pool_status *pool, const struct famfs_host *host)
{
	return pool->silent >> host->slot % FAMFS_HOSTS_MAX & 1;
}

const char *judged_state(const struct pool_status *pool, const struct famfs_host *host)
{
	return is_silent(pool, host) ? "silent" : host_state_word(host);
}

uint64_t pool_available(const struct pool_status *pool)
{
	const struct famfs_usage *usage = &pool->survey.usage;

	/* The two were read at different moments. */
	return usage->free + (pool->cached < usage->used ? pool->cached : usage->used);
}

/* Takes both texts over. */
static void add(struct problems *problems, enum problem_kind kind, char *what, char *next_step)
{
	problems->at = must(reallocarray(problems->at, problems->count + 1, sizeof(*problems->at)));
	problems->at[problems->count++] = (struct problem){ kind, what, next_step };
}

void problems_free(struct problems *problems)
{
	for (size_t i = 0; i < problems->count; i++) {
		free(problems->at[i].what);
		free(problems->at[i].next_step);
	}
	free(problems->at);
}

static bool is_plain(const char *word)
{
	return word[0] && word[0] != '-' && !word[strspn(word, PLAIN)];
}

/* People paste the next step into a shell. free() the result. */
static char *shell_word(const char *word)
{
	char *quoted, *out;

	if (is_plain(word))
		return must(strdup(word));
	out = quoted = must(malloc(5 * strlen(word) + 3));
	*out++ = '\'';
	for (; *word; word++)
		out = *word == '\'' ? mempcpy(out, "'\"'\"'", 5) : mempcpy(out, word, 1);
	memcpy(out, "'", 2);
	return quoted;
}

/* Its name if that will do, as a slot may have gone to another host by the time it is typed. */
static char *evict_word(const struct survey *survey, const struct famfs_host *host)
{
	bool by_name = is_plain(host->name);

	for (size_t i = 0; i < survey->host_count; i++)
		if (&survey->hosts[i] != host && !strcmp(survey->hosts[i].name, host->name))
			by_name = false;
	return by_name ? must(strdup(host->name)) : text_of("'#%u'", host->slot);
}

static void add_silent(struct pool_status *pool, const struct famfs_host *host, const char *path)
{
	char *name = evict_word(&pool->survey, host);
	char *wait =
		text_of("Its watchdog has it evicted after %u s. If that does not happen, make",
			host->watchdog);

	add(&pool->problems, PROBLEM_SILENT_HOST,
	    text_of("Host %s, in slot %u, is silent: its heartbeat did not move in %d s",
		    host->name, host->slot, SILENT_SECONDS),
	    text_of("%s it go on; or make sure that it is off, and run: famfs hosts evict %s %s",
		    host->watchdog ? wait : "Make", path, name));
	free(wait);
	free(name);
}

static void judge_hosts(struct pool_status *pool, const char *path)
{
	for (size_t i = 0; i < pool->survey.host_count; i++) {
		const struct famfs_host *host = &pool->survey.hosts[i];

		if (is_silent(pool, host))
			add_silent(pool, host, path);
		else if (host->state == FAMFS_HOST_DAMAGED)
			add(&pool->problems, PROBLEM_DAMAGED_HOST,
			    text_of("The slot of host %s, number %u, is damaged", host->name,
				    host->slot),
			    text_of("Run: famfs fsck --repair %s", path));
	}
}

static void judge_devices(struct pool_status *pool, const char *path)
{
	for (size_t i = 0; i < pool->device_count; i++) {
		const struct famfs_device *device = &pool->devices[i];

		if (device->flags & FAMFS_DEVICE_MISSING)
			add(&pool->problems, PROBLEM_MISSING_DEVICE,
			    text_of("Files fail, as %s", device->trouble),
			    text_of("Bring it back, or mount with -o device=. To see which files, "
				    "run: famfs fsck %s",
				    path));
		if (device->flags & FAMFS_DEVICE_LEAVING)
			add(&pool->problems, PROBLEM_LEAVING_DEVICE,
			    text_of("The removal of device #%u, %s, is not finished",
				    device->number, device->path),
			    text_of("Unless it is under way, run: famfs device remove %s '#%u'",
				    path, device->number));
	}
}

static void judge_space(struct pool_status *pool)
{
	const struct famfs_usage *usage = &pool->survey.usage;
	const uint64_t available = pool_available(pool);

	if (available * 100 >= usage->size * FULL_PERCENT)
		return;
	add(&pool->problems, PROBLEM_FULL,
	    text_of("The pool is full or nearly so: %s of %s is available",
		    size_words(available).text, size_words(usage->size).text),
	    usage->pinned
		    ? text_of("Remove files, or have the hosts let go of the %s that they pin",
			      size_words(usage->pinned).text)
		    : text_of("Remove files"));
}

static void judge_pool(struct pool_status *pool)
{
	const bool is_damaged = pool->finding_count || pool->error == -EUCLEAN;
	char *path = shell_word(pool->path);

	if (pool->error)
		add(&pool->problems, PROBLEM_UNREADABLE,
		    text_of("The pool can't be read: %s", pool->why),
		    is_damaged ? text_of("Unmount it on all hosts, and repair it")
			       : text_of("Check the path and your access, or run: famfs doctor %s",
					 path));
	if (is_damaged)
		add(&pool->problems, PROBLEM_DAMAGE,
		    pool->finding_count
			    ? text_of("Metadata is damaged in %zu place%s", pool->finding_count,
				      pool->finding_count == 1 ? "" : "s")
			    : text_of("Metadata is damaged"),
		    text_of("Run: famfs fsck --repair %s", path));
	if (!pool->error) {
		judge_hosts(pool, path);
		judge_devices(pool, path);
		judge_space(pool);
	}
	free(path);
}

static void judge_error(struct mount_status *mount, const char *dir)
{
	char *what, *next_step;

	if (mount->error == -ENODEV || mount->error == -EUCLEAN) {
		add(&mount->problems, PROBLEM_FAILED,
		    text_of("The mount has failed: %s", mount->why),
		    text_of("The system log has the cause. Mount again, after: famfs umount %s",
			    dir));
		return;
	}
	what = text_of("The mount's server does not answer: %s", mount->why);
	if (mount->error == -ETIMEDOUT)
		next_step = text_of("If it is stopped, let it go on or kill it. To find it, run: "
				    "ps -o pid,stat,args -C famfs,mount.famfs");
	else if (mount->error != -ENOTCONN)
		next_step = text_of("Ask as the user who mounted it");
	else if (mount->mount->fuse)
		next_step = text_of("The system log has the cause. Mount again, after: "
				    "famfs umount -l %s",
				    dir);
	else
		next_step = text_of("The system log has the cause. Run: famfs logplay %s", dir);
	add(&mount->problems, PROBLEM_NO_ANSWER, what, next_step);
}

static void judge_mount(struct mount_status *mount)
{
	char *dir = shell_word(mount->mount->dir);

	if (mount->error)
		judge_error(mount, dir);
	if (mount->has_figures && !mount->server.keeper_pid)
		add(&mount->problems, PROBLEM_NO_KEEPER,
		    text_of("The mount's keeper has gone, so nothing would restart its server"),
		    text_of("Mount again when you can, after: famfs umount %s", dir));
	if (mount->server.damage)
		add(&mount->problems, PROBLEM_DAMAGE_MET,
		    text_of("Damaged metadata or poisoned memory has failed %" PRIu64
			    " of this mount's requests",
			    mount->server.damage),
		    text_of("Run: famfs fsck %s; famfs scrub %s. A remount then clears the "
			    "count",
			    dir, dir));
	free(dir);
}

bool judge(struct status *status)
{
	bool any = false;

	for (struct pool_status *pool = status->pools; pool; pool = pool->next)
		judge_pool(pool);
	for (size_t i = 0; i < status->count; i++) {
		const struct subject *subject = &status->subjects[i];

		if (subject->mount)
			judge_mount(subject->mount);
		any |= subject->pool->problems.count ||
		       (subject->mount && subject->mount->problems.count);
	}
	return any;
}
