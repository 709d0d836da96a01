/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Processes that do one random thing after another, and those that take over when they die. */
#include "model.h"

#include "fs/fs.h"

#define WORKERS 64

/* Never reused, as a dead worker's last commit may land at any time. */
static struct worker workers[WORKERS];
static uint32_t worker_count;
static bool has_damaged;

bool is_excusable(int err)
{
	/* Guarantee 7: only a process of the same host can make a change time out. */
	note_blame();
	return err == -ENOSPC || (!calm && err == -ETIMEDOUT && current->blames_neighbour) ||
	       (err == -ENOMEM && plan.failing_allocation);
}

famfs_id pick_directory(void)
{
	const struct model_node *node = &model.nodes[random_below(model.count)];

	return S_ISDIR(node->mode) ? node->id : node->parent;
}

const char *pick_name(void)
{
	static const char *const names[] = { "a", "b", "c", "d" };

	return names[random_below(4)];
}

int commit_attempt(struct worker *w)
{
	struct famfs_change changes[CHANGES_MAX];
	int err;

	memcpy(changes, w->attempt.changes, sizeof(changes));
	attempt_begin(&w->attempt);
	err = user_commit(w, changes);
	attempt_end(&w->attempt, err);
	if (!w->fs->broken)
		check_view(w->fs, 0);
	w->attempt.count = 0;
	return err;
}

int remove_node(struct worker *w, const struct model_node *node)
{
	const char name[] = { node->name, '\0' };

	w->attempt = (struct attempt){ .count = 1 };
	w->attempt.changes[0] =
		(struct famfs_change){ .kind = S_ISDIR(node->mode) ? FAMFS_RMDIR : FAMFS_UNLINK,
				       .dir = node->parent,
				       .name = name };
	return commit_attempt(w);
}

static void choose_change(struct attempt *attempt, struct famfs_origin *origin)
{
	static const uint8_t kinds[] = { FAMFS_UNLINK, FAMFS_UNLINK,   FAMFS_UNLINK, FAMFS_RMDIR,
					 FAMFS_RENAME, FAMFS_RENAME,   FAMFS_CREATE, FAMFS_CREATE,
					 FAMFS_MKDIR,  FAMFS_SYMLINK,  FAMFS_CACHE,  FAMFS_LINK,
					 FAMFS_LINK,   FAMFS_SET_XATTR };
	static const uint8_t rename_flags[] = { 0, 0, FAMFS_NOREPLACE, FAMFS_EXCHANGE };
	static char long_target[1500];
	const uint32_t index = attempt->count++;
	const struct model_node *some = &model.nodes[random_below(model.count)];
	const bool may_add = model.count < NODES && content_count < FILES;
	struct famfs_change *c = &attempt->changes[index];

	*c = (struct famfs_change){
		.kind = kinds[random_below(may_add ? sizeof(kinds) : 6)],
		.dir = pick_directory(),
		.name = pick_name(),
		.to_dir = pick_directory(),
		.to_name = pick_name(),
		.attr = { FAMFS_SET_MODE | FAMFS_SET_UID | FAMFS_SET_GID,
			  (uint32_t)random_below(01000) },
		.target = "t",
	};
	attempt->made[index] = NULL;
	if (c->kind >= FAMFS_UNLINK && c->kind <= FAMFS_RENAME && some->parent && !one_in(4)) {
		c->dir = some->parent;
		c->name = (const char *[]){ "a", "b", "c", "d" }[some->name - 'a'];
	} else if (index && c[-1].kind == FAMFS_MKDIR) {
		c->dir = FAMFS_RESULT_OF(index - 1);
	}
	if (c->kind == FAMFS_LINK && S_ISDIR(some->mode)) {
		c->kind = FAMFS_MKNOD;
		c->type = S_IFCHR;
		c->size = random_below(1000);
	} else if (c->kind == FAMFS_LINK) {
		c->id = some->id;
	}
	if (c->kind == FAMFS_SET_XATTR) {
		c->id = some->id;
		c->name = XATTR_NAME;
		c->target = long_target;
		c->size = random_below(one_in(4) ? sizeof(long_target) : 20);
	}
	if (c->kind == FAMFS_RENAME)
		c->flags = rename_flags[random_below(4)];
	/* These outgrow the log, and make the metadata grow and shrink. */
	if (c->kind == FAMFS_SYMLINK && one_in(2))
		c->target = memset(long_target, 'x', sizeof(long_target) - 1);
	if (c->kind == FAMFS_CREATE) {
		c->flags = one_in(2) ? FAMFS_REPLACE : 0;
		attempt->made[index] = content_new(0);
		attempt->made[index]->is_wild = plan.dwells || one_in(3);
	}
	if (c->kind == FAMFS_CACHE) {
		attempt->made[index] = content_cached(origin);
		c->origin = origin;
	}
}

static void change_names(struct worker *w)
{
	struct famfs_origin origins[CHANGES_MAX];

	for (uint64_t n = one_in(4) ? 1 + random_below(CHANGES_MAX) : 1; n--;)
		choose_change(&w->attempt, &origins[n]);
	commit_attempt(w);
}

static void look(struct worker *w)
{
	const uint64_t since = committed;
	const int err = one_in(2) && !w->fs->may_lag ? famfs_resolve(w->fs, "/", 0, NULL)
			: one_in(2)		     ? famfs_sync(w->fs)
						     : famfs_poll(w->fs);

	EXPECT(err, "catching up");
	if (!err && !w->fs->broken)
		check_view(w->fs, since);
}

/* Only a host that is down, which then stays down until the eviction is over. */
static void evict(struct worker *w)
{
	struct host *host = &hosts[random_below(plan.hosts)];
	const char name[] = { 'h', (char)('0' + host->index), '\0' };
	int err;

	if (!host->is_down || host->being_evicted)
		return;
	host->being_evicted = true;
	w->evicting = host;
	err = famfs_evict("", NULL, name);
	w->evicting = NULL;
	host->being_evicted = false;
	host->was_evicted = !err;
	if (err != -ENOENT)
		EXPECT(err, "evicting");
}

static void note_finding(void *context, const struct famfs_finding *finding)
{
	(void)context;
	REQUIRE(finding->kind == FAMFS_NOTE ||
			((plan.damages || plan.blinds) && finding->kind != FAMFS_LOST),
		"fsck: %s, at %" PRIu64, finding->what, finding->offset);
}

/* One line, of one copy or of the host table. */
static void damage(void)
{
	const uint32_t copy = (uint32_t)random_below(COPIES);
	uint64_t lines[COPIES];

	has_damaged = true;
	oracle_pick_lines(lines);
	/* Each turn heals a ballot, so the same desk can take damage again and again. */
	if (plan.seed % 3 == 0)
		memory_damage(SLOTS_START + (plan.seed & 1 ? ROW_DESK : ROW_DESK_AGAIN) * ROW_SIZE +
			      random_below((uint64_t)plan.hosts * SLOT_SIZE / LINE) * LINE);
	else if (one_in(2))
		memory_damage(SLOTS_START + (one_in(3) ? ROW_PINS * ROW_SIZE : 0) +
			      random_below((plan.hosts + 1ULL) * SLOT_SIZE / LINE) * LINE);
	else
		memory_damage(one_in(6) ? SUPER_AT(copy) : lines[copy]);
}

static void run_fsck(void)
{
	struct famfs_verdict verdict;
	const int err =
		famfs_check("", NULL, has_damaged ? FAMFS_REPAIR : 0, note_finding, NULL, &verdict);

	EXPECT(err, "fsck");
}

static void close_pool(struct worker *w)
{
	user_unmount(w);
	files_close_all(w);
	famfs_close(w->fs);
	w->fs = NULL;
}

static void operate(struct worker *w)
{
	const uint64_t dice = random_below(100);

	if (dice < 35 || (plan.dwells && model.count > 1 && !one_in(4)))
		files_use(w);
	else if (dice < 47)
		look(w);
	else if (dice < 50)
		close_pool(w);
	else if (dice < 51)
		run_fsck();
	else if (dice < 55)
		user_read();
	else if (w->observes)
		files_use(w);
	else if (dice < 75)
		change_names(w);
	else if (dice < 89)
		files_put(w);
	else if (dice < 95)
		user_serve(w);
	else
		evict(w);
}

static void work(void)
{
	struct worker *w = current->worker;
	struct host *host = current->host;

	while (host->being_evicted)
		sim_sleep(MILLISECOND);
	host->boot += host->is_down;
	host->is_down = false;
	while (w->operations) {
		w->operations--;
		current->drowsiness = 0;
		if (plan.damages && (plan.seed % 3 ? !has_damaged && one_in(20) : one_in(2)))
			damage();
		if (!w->fs && user_owner(host)) {
			user_adopt(w);
		} else if (!w->fs) {
			w->observes = one_in(10);
			w->fs = open_pool(w->observes ? FAMFS_OBSERVE
					  : one_in(8) ? FAMFS_NOCTO
						      : 0);
		}
		if (w->fs)
			operate(w);
		if (one_in(30))
			sim_sleep(BEAT_PERIOD);
	}
	if (w->fs)
		close_pool(w);
}

static struct process *start_worker(struct host *host, uint32_t operations)
{
	struct process *process = spawn(host, work);

	REQUIRE(worker_count < WORKERS, "too many workers");
	process->worker = &workers[worker_count++];
	*process->worker = (struct worker){ .operations = operations };
	return process;
}

static void worker_died(struct process *process, enum fault fault)
{
	struct worker *w = process->worker;

	outcome.crash_in_turn |= w->fs && w->fs->appending;
	/* The worst moment to lose the words that say whose turn and dirty lines these are. */
	if (plan.damages && plan.seed % 3 && !has_damaged && w->fs && w->fs->appending) {
		has_damaged = true;
		memory_damage(slot_word(&w->fs->hosts, w->fs->hosts.slot, SLOT_BOOT));
	}
	files_forget(w);
	user_lose_server(process->host, fault == CRASH ? NULL : w);
	if (w->evicting)
		w->evicting->being_evicted = false;
	/* A successor, at once or much later, which on a host that is down is its reboot. */
	if (w->operations && !one_in(4))
		start_worker(process->host, w->operations)->wakes_at =
			sim_now() + (MICROSECOND << random_below(24));
}

void work_start(void)
{
	worker_count = 0;
	has_damaged = false;
	on_death = worker_died;
	for (uint32_t i = 0; i < plan.processes; i++)
		start_worker(&hosts[i < plan.hosts ? i : random_below(plan.hosts)],
			     plan.operations / plan.processes + 1);
}
