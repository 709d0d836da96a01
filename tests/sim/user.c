/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A stand-in for the module. It keeps the extents that a server's watch gives it,
 * reads them under the module's cache rule, and goes on when the server dies.
 */
#include "model.h"

#include "famfs_chunks.h"
#include "fs/fs.h"

struct known_file {
	bool is_known, is_busy, is_named;
	uint64_t pages[FILE_ROOM / PAGE], size;
	uint32_t version;
	uint8_t chunks[FILE_ROOM / CHUNK];
	struct famfs_file *reader; /* the server's, while it is busy, if the mount asks */
	struct famfs_file *keeper; /* the server's, once it is removed and busy */
};

struct user {
	struct worker *server;
	struct famfs_watch *watch;
	uint64_t owner;
	struct pool *anchor;
	struct famfs_receipt receipt;
	const struct attempt *in_doubt; /* that it is for */
	struct known_file files[FILES];
	struct floors floors[FILES];
};

static struct user users[HOSTS];

uint64_t user_owner(const struct host *host)
{
	return host->user && !host->user->server ? host->user->owner : 0;
}

static int invalidate(void *context, __u64 offset, __u64 length)
{
	const struct known_file *file = context;

	for (uint64_t i = offset / PAGE; i < pages_for(min_u64(file->size, offset + length)); i++)
		if (file->pages[i])
			pool_invalidate(current->pools, file->pages[i], PAGE);
	pool_fence(current->pools);
	return 0;
}

/* In one step, as the module lets reads end before it takes an update. */
void user_read(void)
{
	struct user *user = current->host->user;
	uint64_t bytes[PAGE / 8];

	if (!user)
		return;
	calm = true;
	for (uint32_t i = 0; i < content_count; i++) {
		struct known_file *file = &user->files[i];

		if (!file->is_known || !file->size || (plan.asks && !file->is_busy))
			continue;
		famfs_chunks_use(&(struct famfs_chunks){ file->chunks, sizeof(file->chunks) }, 0,
				 file->size, false, invalidate, file);
		for (uint64_t at = 0; at < file->size; at += PAGE) {
			read_or_zero(current->pools, file->pages[at / PAGE], bytes, PAGE);
			content_check(&contents[i], &user->floors[i], bytes, at,
				      min_u64(PAGE, file->size - at), "a mount");
		}
	}
	calm = false;
}

static int take_event(void *context, const struct famfs_event *event)
{
	struct user *user = context;
	const struct famfs_node *node = event->node;
	struct known_file *file;
	uint32_t index = 0;
	uint64_t page = 0;

	while (index < content_count && contents[index].id != event->id)
		index++;
	if (index == content_count || contents[index].is_cached)
		return 0;
	file = &user->files[index];
	file->is_named = node && node->st.nlink;
	if (!file->is_named && !(node && file->is_known))
		return 0;
	/* Like the module, it is told of the server's own writes by other means. */
	if (!file->is_known || file->version != node->st.version || event->own)
		famfs_chunks_expire(&(struct famfs_chunks){ file->chunks, sizeof(file->chunks) });
	if (!file->is_known) {
		file->is_busy = plan.asks ? file->reader != NULL : one_in(2);
		user->floors[index] = (struct floors){ 0 };
	}
	file->is_known = true;
	file->size = node->st.size;
	file->version = node->st.version;
	for (size_t i = 0; i < node->extent_count; i++)
		for (uint64_t at = 0; at < node->extents[i].length && page < FILE_MAX / PAGE;
		     at += PAGE) {
			const uint64_t place =
				node->extents[i].offset ? node->extents[i].offset + at : 0;

			/* A hole is filled with no new version. */
			if (file->pages[page] != place)
				file->chunks[page * PAGE / CHUNK] = 0;
			file->pages[page++] = place;
		}
	return 0;
}

/* Keeps the removed files that are busy, and forgets the others. */
static void sort_out_removed(struct user *user, struct famfs *fs)
{
	for (uint32_t i = 0; i < content_count; i++) {
		struct known_file *file = &user->files[i];
		int err;

		if (!file->is_known || file->is_named || file->keeper)
			continue;
		err = file->is_busy
			      ? famfs_file_open(fs, contents[i].id, FAMFS_REMOVED, &file->keeper)
			      : 0;
		/* With the pin, whatever it has lost since we were last told of it stays as well.
		 */
		if (!err && file->is_busy)
			err = famfs_file_pin(file->keeper);
		EXPECT(err, "keeping a removed file");
		file->is_known = file->is_busy && !err;
		user->floors[i] = (struct floors){ 0 };
	}
}

static void release_some(struct user *user)
{
	for (struct known_file *file = user->files; file < user->files + content_count; file++)
		if ((file->keeper || file->reader) && one_in(3)) {
			file->is_known &= !file->keeper;
			file->is_busy = false;
			famfs_file_close(file->keeper);
			famfs_file_close(file->reader);
			file->keeper = file->reader = NULL;
		}
}

/* Where a mount asks, only this keeps a file's space. The kernel hears of it with the reply. */
static void open_some(struct user *user, struct famfs *fs)
{
	for (uint32_t tries = 0; tries < 3 && plan.asks; tries++) {
		const struct content *c = model.nodes[random_below(model.count)].content;
		struct known_file *file = c ? &user->files[c - contents] : NULL;
		int err;

		if (!file || c->is_cached || !file->is_known || file->is_busy)
			continue;
		err = famfs_file_open(fs, c->id, 0, &file->reader);
		if (err != -ESTALE)
			EXPECT(err, "opening for a mount");
	}
}

static void reply_to_opens(struct user *user)
{
	for (struct known_file *file = user->files; file < user->files + content_count; file++)
		file->is_busy |= file->reader != NULL;
}

static int reopen_busy(struct user *user, struct famfs *fs)
{
	int err = 0;

	for (uint32_t i = 0; i < content_count && plan.asks && !err; i++)
		if (user->files[i].is_known && user->files[i].is_busy)
			err = famfs_file_open(fs, contents[i].id, FAMFS_REMOVED,
					      &user->files[i].reader);
	return err;
}

static void start_serving(struct worker *w, struct user *user)
{
	int err = famfs_watch_open(w->fs, plan.asks ? FAMFS_WATCH_PIN_OPEN : FAMFS_WATCH_PIN,
				   &user->watch)
			  ?: reopen_busy(user, w->fs);

	for (uint32_t i = 0; i < FILES; i++)
		user->files[i].is_named = false;
	err = err ?: famfs_watch_all(user->watch, take_event, user);
	EXPECT(err, "serving");
	if (err) {
		user_unmount(w);
		return;
	}
	sort_out_removed(user, w->fs);
	famfs_watch_done(user->watch);
}

void user_serve(struct worker *w)
{
	struct host *host = current->host;
	struct user *user = host->user;
	struct floors floors[FILES];
	const uint32_t count = content_count;
	int err;

	if (!user) {
		user = host->user = &users[host->index];
		user->server = w;
		user->owner = famfs_owner(w->fs);
		user->anchor = anchor_keep();
		user->watch = NULL;
		user->in_doubt = NULL;
		memset(user->files, 0, sizeof(user->files));
		famfs_anchor(w->fs);
		start_serving(w, user);
	}
	if (!host->user || user->server != w)
		return;
	for (uint32_t i = 0; i < count; i++)
		floors[i] = contents[i].published;
	open_some(user, w->fs);
	err = famfs_sync(w->fs) ?: famfs_watch_drain(user->watch, take_event, user);
	EXPECT(err, "serving");
	if (err) {
		user_unmount(w);
		return;
	}
	for (uint32_t i = 0; i < count; i++)
		if (user->files[i].is_named && !user->files[i].keeper &&
		    tree_find(&model, contents[i].id))
			user->floors[i] = floors[i];
	reply_to_opens(user);
	sort_out_removed(user, w->fs);
	famfs_watch_done(user->watch);
	release_some(user);
	user_read();
}

int user_commit(struct worker *w, struct famfs_change *changes)
{
	struct user *user = current->host->user;
	int err;

	if (!user || user->server != w || user->in_doubt || w->attempt.count > 1 ||
	    changes->kind == FAMFS_DRAFT)
		return famfs_commit(w->fs, changes, w->attempt.count, 0);
	user->receipt = (struct famfs_receipt){ 0 };
	user->in_doubt = &w->attempt;
	err = famfs_commit_once(w->fs, changes, &user->receipt);
	user->in_doubt = NULL;
	return err;
}

/* Some commits, such as a rename of a name to itself, change nothing that the oracle sees. */
static void check_receipt(struct user *user, struct famfs *fs)
{
	const struct attempt *attempt = user->in_doubt;
	struct famfs_file *made;
	int err;

	if (!attempt)
		return;
	err = famfs_adopt_receipt(fs, &user->receipt, &made);
	EXPECT(err, "adopting a receipt");
	famfs_file_close(made);
	if (err)
		return;
	REQUIRE(receipt_state(&user->receipt) == RECEIPT_COMMITTED
			? attempt->applied || attempt->results & 1
			: !attempt->applied,
		"a receipt is wrong about a dead server's commit");
	user->in_doubt = NULL;
}

void user_adopt(struct worker *w)
{
	struct user *user = current->host->user;
	const struct famfs_options options = { .adopt = user->owner, .flags = FAMFS_MANUAL };
	struct famfs *fs;
	int err;

	user->server = w;
	user->watch = NULL;
	w->observes = false;
	err = famfs_open("", &options, &fs);
	EXPECT(err, "adopting");
	if (err) {
		user->server = NULL;
		return;
	}
	w->fs = fs;
	check_receipt(user, fs);
	start_serving(w, user);
	err = famfs_adopted(fs);
	EXPECT(err, "adopting");
}

void user_unmount(struct worker *w)
{
	struct user *user = current->host->user;

	if (!user || user->server != w)
		return;
	user_abandon(current->host);
	famfs_watch_close(user->watch);
}

/* With no worker, the host has crashed. */
void user_lose_server(struct host *host, const struct worker *w)
{
	if (!w)
		host->user = NULL;
	if (!host->user || host->user->server != w)
		return;
	host->user->server = NULL;
	for (uint32_t i = 0; i < FILES; i++)
		host->user->files[i].keeper = host->user->files[i].reader = NULL;
}

void user_abandon(struct host *host)
{
	if (host->user)
		anchor_release(host->user->anchor);
	host->user = NULL;
}
