// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/fuse/direct.h"

#include <errno.h>
#include <famfs_chunks.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "base/random.h"
#include "mount/handlers.h"
#include "mount/times.h"
#include "pool/locks.h"

struct direct_node {
	struct direct_node *next;
	famfs_id id;
	struct famfs_file *reader, *writer;
	struct famfs_chunks chunks; /* only for what is dirty: the library knows what is fresh */
	uint32_t users, writers, maps, writable_maps, page_cache_users;
};

void direct_start(struct direct *direct, struct server *server)
{
	void *shared;

	direct->server = server;
	pthread_mutex_init(&direct->lock, NULL);
	/* System V memory can be found by number with no name left behind, even by kill -9. */
	direct->segment = shmget(IPC_PRIVATE, sizeof(*direct->shared), 0644);
	shared = shmat(direct->segment, NULL, 0);
	if ((intptr_t)shared == -1) {
		server_log(server, LOG_NOTICE, "famfs run will go through the kernel: shmat: %m");
	} else {
		direct->shared = shared;
		direct->shared->token = random_u64();
	}
	shmctl(direct->segment, IPC_RMID, NULL);
}

void direct_changed(struct direct *direct, famfs_id id)
{
	if (direct->shared)
		direct->shared->epochs[id % DIRECT_EPOCHS]++;
}

void direct_fail(struct direct *direct)
{
	for (famfs_id id = 0; id < DIRECT_EPOCHS; id++)
		direct_changed(direct, id);
}

static struct direct_node **link_to(struct direct *direct, famfs_id id)
{
	struct direct_node **link = &direct->nodes[id % DIRECT_EPOCHS];

	while (*link && (*link)->id != id)
		link = &(*link)->next;
	return link;
}

/* Returns with the lock held, unless it returns NULL. */
static struct direct_node *lock_node(struct direct *direct, famfs_id id)
{
	struct direct_node *node;

	if (!direct->used)
		return NULL;
	pthread_mutex_lock(&direct->lock);
	node = *link_to(direct, id);
	if (!node)
		pthread_mutex_unlock(&direct->lock);
	return node;
}

bool direct_is_written(struct direct *direct, famfs_id id)
{
	const struct direct_node *node = lock_node(direct, id);
	const bool written = node && node->writers;

	if (node)
		pthread_mutex_unlock(&direct->lock);
	return written;
}

/* Reading a byte of a chunk makes the library invalidate it, if it is stale. */
static int freshen(const struct direct_node *node, uint64_t offset, uint64_t end)
{
	for (offset &= ~(FAMFS_CHUNK_SIZE - 1); offset < end; offset += FAMFS_CHUNK_SIZE) {
		char byte;
		const int64_t got = famfs_read(node->reader, &byte, 1, offset);

		if (got <= 0)
			return got;
	}
	return 0;
}

struct clipped {
	struct famfs_file *file;
	uint64_t size;
};

static int write_back(void *context, __u64 offset, __u64 length)
{
	const struct clipped *clipped = context;

	if (offset >= clipped->size)
		return 0;
	if (length > clipped->size - offset)
		length = clipped->size - offset;
	return famfs_write_back(clipped->file, offset, length);
}

static int publish(struct direct *direct, struct direct_node *node)
{
	struct famfs_stat st;
	int result = node->writer ? famfs_stat(direct->server->fs, node->id, &st) : 0;

	if (!node->writer || result)
		return result;
	/*
	 * The epoch moves first. A program reads it again after each store, so a store
	 * either is seen by the write-back below, or is announced and made again.
	 */
	direct_changed(direct, node->id);
	atomic_thread_fence(memory_order_seq_cst);
	result = famfs_chunks_write_back(&node->chunks, node->writable_maps, write_back,
					 &(struct clipped){ node->writer, st.size });
	if (result > 0)
		result = famfs_file_wrote(node->writer, st.size, st.mtime)
				 ?: famfs_fsync(node->writer);
	return result;
}

int direct_publish(struct direct *direct, famfs_id id)
{
	struct direct_node *node = lock_node(direct, id);
	const int err = node ? publish(direct, node) : 0;

	if (node)
		pthread_mutex_unlock(&direct->lock);
	return err;
}

int direct_refresh(struct direct *direct, famfs_id id)
{
	const struct direct_node *node = lock_node(direct, id);
	const int err = node && node->maps ? freshen(node, 0, UINT64_MAX) : 0;

	direct_changed(direct, id);
	if (node)
		pthread_mutex_unlock(&direct->lock);
	return err;
}

static int join(struct direct *direct, struct direct_user *user, famfs_id id)
{
	struct direct_node **link = link_to(direct, id), *node = *link;

	if (!node) {
		int err;

		node = calloc(1, sizeof(*node));
		err = node ? handle_open(direct->server, id, false, &node->reader) : -ENOMEM;
		if (err) {
			free(node);
			return err;
		}
		node->id = id;
		*link = node;
	}
	node->users++;
	user->node = node;
	return 0;
}

void direct_leave(struct direct *direct, struct direct_user *user)
{
	struct direct_node *node = user->node;

	if (!node)
		return;
	pthread_mutex_lock(&direct->lock);
	node->maps -= user->maps;
	node->writable_maps -= user->maps_writable;
	node->page_cache_users -= user->uses_page_cache;
	node->writers -= user->writes;
	if (user->uses_page_cache)
		direct_changed(direct, node->id);
	if (!node->writers && node->writer) {
		publish(direct, node);
		handle_close(direct->server, node->writer);
		node->writer = NULL;
	}
	if (!--node->users) {
		*link_to(direct, node->id) = node->next;
		handle_close(direct->server, node->reader);
		free(node->chunks.state);
		free(node);
	}
	pthread_mutex_unlock(&direct->lock);
}

/* Counts a user once. */
static void count(bool *counted, uint32_t *total)
{
	*total += !*counted;
	*counted = true;
}

static int mark_dirty(struct direct *direct, struct direct_user *user, const struct famfs_stat *st,
		      uint64_t offset, uint64_t end)
{
	struct direct_node *node = user->node;
	struct famfs_chunks *chunks = &node->chunks;
	const uint64_t needed = famfs_chunks_for(end);
	const int err =
		node->writer ? 0 : handle_open(direct->server, node->id, true, &node->writer);

	if (err)
		return err;
	count(&user->writes, &node->writers);
	if (needed > chunks->count) {
		__u8 *state = realloc(chunks->state, needed);

		if (!state)
			return -ENOMEM;
		memset(state + chunks->count, 0, needed - chunks->count);
		*chunks = (struct famfs_chunks){ state, needed };
	}
	for (uint64_t i = offset >> FAMFS_CHUNK_SHIFT; i < needed; i++)
		famfs_chunk_set(chunks, i, FAMFS_CHUNK_DIRTY);
	/* The mtime moves now, so that one set later stands. publish() reports the bytes. */
	return famfs_file_wrote(node->writer, st->size, clock_ns(CLOCK_REALTIME));
}

static int grant(struct direct *direct, struct direct_user *user, struct famfs_file *file,
		 struct call_direct *call)
{
	struct direct_node *node = user->node;
	const bool write = call->flags & DIRECT_WRITE;
	struct famfs_stat st;
	uint64_t end;
	int err = user->pinned ? 0 : famfs_file_pin(file);

	user->pinned = !err;
	if (!err)
		err = famfs_stat(direct->server->fs, node->id, &st);
	if (err)
		return err;
	call->size = st.size;
	if (call->offset >= st.size)
		return 0;
	end = call->length < st.size - call->offset ? call->offset + call->length : st.size;
	err = freshen(node, call->offset, end);
	if (!err && write) {
		call->first_writer = !node->writers;
		err = mark_dirty(direct, user, &st, call->offset, end);
	}
	if (!err && call->flags & DIRECT_MAP)
		count(&user->maps, &node->maps);
	if (!err && call->flags & DIRECT_MAP && write)
		count(&user->maps_writable, &node->writable_maps);
	return err;
}

static int answer(struct direct *direct, struct direct_user *user, struct famfs_file *file,
		  struct call_direct *call)
{
	struct famfs_stat st;
	int err = famfs_stat(direct->server->fs, famfs_file_id(file), &st);

	if (!err && !user->node && (call->length || call->flags))
		err = join(direct, user, st.id);
	if (err)
		return err;
	call->size = st.size;
	if (call->flags & DIRECT_PAGE_CACHE) {
		count(&user->uses_page_cache, &user->node->page_cache_users);
		direct_changed(direct, st.id);
	}
	if (direct->server->info.flags & FAMFS_INFO_OBSERVER)
		call->refusal = DIRECT_NOT_JOINED;
	else if (st.flags & FAMFS_STAT_PARTIAL)
		call->refusal = DIRECT_PARTIAL;
	else if (user->node && user->node->page_cache_users)
		call->refusal = DIRECT_MAPPED_BY_KERNEL;
	else if (call->flags & DIRECT_WRITE && st.mode & (S_ISUID | S_ISGID))
		call->refusal = DIRECT_SETUID;
	return call->refusal || !call->length ? 0 : grant(direct, user, file, call);
}

int direct_call(struct direct *direct, struct direct_user *user, struct famfs_file *file,
		bool writable, struct call_direct *call)
{
	int err;

	*call = (struct call_direct){
		.offset = call->offset,
		.length = call->length,
		.flags = call->flags,
		.segment = direct->segment,
		.reach_key = lock_key_reach(famfs_owner(direct->server->fs)),
	};
	if (!direct->shared)
		return -EOPNOTSUPP;
	if (call->flags & DIRECT_WRITE && !writable)
		return -EBADF;
	direct->used = true;
	pthread_mutex_lock(&direct->lock);
	/* Before anything that it vouches for is read. */
	call->epoch = direct->shared->epochs[famfs_file_id(file) % DIRECT_EPOCHS];
	call->token = direct->shared->token;
	err = answer(direct, user, file, call);
	pthread_mutex_unlock(&direct->lock);
	return err;
}
