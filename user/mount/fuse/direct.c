// SPDX-License-Identifier: LGPL-2.1-or-later
/* Granting programs under `famfs run` the use of a file, and publishing what they stored. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "base/random.h"
#include "mount/times.h"
#include "pool/locks.h"

enum {
	SEGMENT_SHARED,
	SEGMENT_STAMPS
};

/*
 * System V memory can be found by number with no name left behind, even by kill -9. The keeper
 * holds it from one server to the next.
 */
static void *share(struct server *server, uint32_t which, size_t size, int mode)
{
	int32_t *segment = &server->ledger.head->segments[which];
	void *memory;

	if (server->origin != SERVER_RESUMES)
		*segment = shmget(IPC_PRIVATE, size, mode);
	memory = shmat(*segment, NULL, 0);
	if ((intptr_t)memory == -1)
		return NULL;
	shmctl(*segment, IPC_RMID, NULL);
	return memory;
}

int direct_start(struct direct *direct, struct server *server)
{
	direct->server = server;
	direct->taken[0] = 1;
	direct->stamps = share(server, SEGMENT_STAMPS, sizeof(*direct->stamps), 0666);
	if (direct->stamps)
		direct->shared = share(server, SEGMENT_SHARED, sizeof(*direct->shared), 0644);
	if (!direct->shared && server->ledger.head->is_used_directly)
		return server_fail(-errno, "cannot reach the programs under famfs run: %m");
	if (!direct->shared)
		server_log(server, LOG_NOTICE, "famfs run will go through the kernel: shmat: %m");
	else if (server->origin != SERVER_RESUMES)
		direct->shared->token = random_u64();
	return 0;
}

/* Reading a byte of a chunk makes the library invalidate it, if it is stale. */
static int freshen(const struct direct_file *file, uint64_t offset, uint64_t end)
{
	for (offset &= ~(FAMFS_CHUNK_SIZE - 1); offset < end; offset += FAMFS_CHUNK_SIZE) {
		char byte;
		const int64_t got = famfs_read(file->pin, &byte, 1, offset);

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

/* Gives the file as it is with the time of its last direct write. */
static int take_stamp(struct direct *direct, struct fuse_file *record, struct famfs_stat *st)
{
	const struct direct_file *file = &record->direct;
	const int64_t stamp = atomic_exchange(&direct->stamps->files[kept_of(record)->index], 0);
	const int err = famfs_stat(direct->server->fs, record->served.id, st);

	if (err || stamp <= st->mtime || stamp < file->first_written ||
	    stamp > clock_ns(CLOCK_REALTIME))
		return err;
	st->mtime = stamp;
	return famfs_file_wrote(file->writer, 0, stamp);
}

bool direct_stamp(struct direct *direct, struct fuse_file *record, struct famfs_stat *st)
{
	struct direct_file *file = &record->direct;

	if (!file->writers)
		return false;
	pthread_mutex_lock(&file->lock);
	if (file->writer)
		take_stamp(direct, record, st);
	pthread_mutex_unlock(&file->lock);
	return true;
}

static int publish(struct direct *direct, struct fuse_file *record)
{
	struct direct_file *file = &record->direct;
	struct famfs_stat st;
	int result;

	if (!file->writer)
		return 0;
	/*
	 * The epoch moves first. A program reads it again after each store, so a store
	 * either is seen by the write-back below, or is announced again.
	 */
	direct_expire(direct, record);
	result = take_stamp(direct, record, &st)
			 ?: famfs_chunks_write_back(
				    &file->chunks, is_leased(direct, record, LEASE_WRITABLE_MAP),
				    write_back, &(struct clipped){ file->writer, st.size });
	return result > 0 ? famfs_file_wrote(file->writer, 0, st.mtime) : result;
}

int direct_publish(struct direct *direct, struct fuse_file *record)
{
	int err;

	if (!record->direct.writers)
		return 0;
	pthread_mutex_lock(&record->direct.lock);
	err = publish(direct, record);
	pthread_mutex_unlock(&record->direct.lock);
	return err;
}

/* Only the kernel's mappings fault where space has gone. The lock keeps new grants out. */
int direct_begin_cut(struct direct *direct, struct fuse_file *record, uint64_t offset)
{
	struct direct_file *file = &record->direct;
	struct famfs_stat st;
	int err;

	pthread_mutex_lock(&file->lock);
	err = famfs_stat(direct->server->fs, record->served.id, &st);
	if (!err && file->granted && (offset < st.size || offset < kept_of(record)->granted_size))
		recall(direct, record);
	if (!err && recall_await(direct, record, LEASE_WRITES, RECALL_COURTESY))
		err = give_way(direct, record);
	return err ?: publish(direct, record);
}

void direct_end_cut(struct direct *direct, struct fuse_file *record)
{
	direct_expire(direct, record);
	pthread_mutex_unlock(&record->direct.lock);
}

bool direct_maps_for_writing(struct fuse_file *record)
{
	bool maps;

	pthread_mutex_lock(&record->direct.lock);
	maps = record->direct.mappers && record->direct.writers;
	pthread_mutex_unlock(&record->direct.lock);
	return maps;
}

/* A program that is stopped fails only the locks of the file that it has mapped. */
static int refresh(struct direct *direct, struct fuse_file *record, bool is_locked)
{
	struct direct_file *file = &record->direct;
	const uint64_t changes = file->changes;
	int err;

	if (!kept_of(record)->index || (!is_locked && changes == file->refreshed))
		return 0;
	pthread_mutex_lock(&file->lock);
	err = recall_if_moved(direct, record);
	if (!err && recall_await(direct, record, LEASE_MAP, RECALL_PATIENCE) && is_locked)
		err = -ETIMEDOUT;
	if (!err && file->mappers && file->pin)
		err = freshen(file, 0, UINT64_MAX);
	if (!err)
		file->refreshed = changes;
	direct_expire(direct, record);
	pthread_mutex_unlock(&file->lock);
	return err;
}

int direct_refresh(struct direct *direct, struct fuse_file *locked)
{
	const uint64_t changes = direct->changes;
	const int err = refresh(direct, locked, true);
	bool is_done = true;

	if (err || changes == direct->refreshed)
		return err;
	/* One that can't be read, as on a missing device, does not fail the lock either. */
	for (struct fuse_file *record = NULL; (record = served_next(direct->server, record));)
		is_done &= !refresh(direct, record, false);
	if (is_done)
		direct->refreshed = changes;
	return 0;
}

/* Counts a user once. */
static void count(bool *counted, uint32_t *total)
{
	*total += !*counted;
	*counted = true;
}

static int join(struct direct *direct, struct opened *opened)
{
	struct fuse_file *record = opened->record;
	struct direct_file *file = &record->direct;

	for (uint32_t word = 0; !kept_of(record)->index && word < DIRECT_FILES / 64; word++) {
		for (uint64_t taken = direct->taken[word]; !kept_of(record)->index && ~taken;) {
			const uint32_t bit = __builtin_ctzll(~taken);

			taken = atomic_fetch_or(&direct->taken[word], UINT64_C(1) << bit);
			if (taken >> bit & 1)
				continue;
			kept_of(record)->index = word * 64 + bit;
			served_hold(direct->server, opened->record);
		}
	}
	if (!kept_of(record)->index)
		return -ENFILE;
	count(&opened->kept->joined, &file->users);
	return 0;
}

void direct_leave(struct direct *direct, struct opened *opened)
{
	struct ledger_open *user = opened->kept;
	struct fuse_file *record = opened->record;
	struct direct_file *file = &record->direct;
	struct famfs_file *writer = NULL;

	if (!kept_of(record)->index)
		return;
	pthread_mutex_lock(&file->lock);
	if (user->writes && file->writers == 1) {
		publish(direct, opened->record);
		writer = file->writer;
		file->writer = NULL;
		free(file->chunks.state);
		file->chunks = (struct famfs_chunks){ 0 };
		file->granted &= ~GRANTED_WRITES;
	}
	file->writers -= user->writes;
	user->writes = false;
	file->mappers -= user->maps;
	file->kernel_mappers -= user->kernel_maps;
	/* Those who were refused for its mappings may ask again. */
	if (user->kernel_maps || (user->maps && kept_of(record)->stepped_aside))
		direct_expire(direct, opened->record);
	kept_of(record)->stepped_aside &= file->mappers > 0;
	user->maps = user->kernel_maps = false;
	if (user->joined && !--file->users) {
		recall(direct, opened->record);
		recall_await(direct, opened->record, LEASE_WRITES, 0);
	}
	pthread_mutex_unlock(&file->lock);
	if (writer)
		handle_close(direct->server, writer);
}

static int cover_chunks(struct famfs_chunks *chunks, uint64_t offset, uint64_t end)
{
	const uint64_t needed = famfs_chunks_for(end);

	if (needed > chunks->count) {
		__u8 *state = realloc(chunks->state, needed);

		if (!state)
			return -ENOMEM;
		memset(state + chunks->count, 0, needed - chunks->count);
		*chunks = (struct famfs_chunks){ state, needed };
	}
	for (uint64_t i = offset >> FAMFS_CHUNK_SHIFT; i < needed; i++)
		famfs_chunk_set(chunks, i, FAMFS_CHUNK_DIRTY);
	return 0;
}

static int mark_dirty(struct direct *direct, struct opened *opened, uint64_t offset, uint64_t end)
{
	struct direct_file *file = &opened->record->direct;
	const int64_t now = clock_ns(CLOCK_REALTIME);

	if (!file->writer) {
		const int err = open_writer(direct->server, opened->record, &file->writer);

		if (err)
			return err;
		file->first_written = now;
	}
	if (!opened->kept->writes)
		file->writers++;
	opened->kept->writes = true;
	/* Also where an mtime that was set lies in the future, which no stamp would pass. */
	return cover_chunks(&file->chunks, offset, end) ?: famfs_file_wrote(file->writer, 0, now);
}

static int pin(struct direct *direct, struct fuse_file *record)
{
	struct direct_file *file = &record->direct;
	const int err =
		file->pin ? 0 : handle_open(direct->server, record->served.id, false, &file->pin);

	return err ?: famfs_file_pin(file->pin);
}

int direct_adopt(struct direct *direct, struct fuse_file *record)
{
	const struct ledger_file *kept = kept_of(record);
	struct direct_file *file = &record->direct;
	struct famfs *fs = direct->server->fs;
	struct famfs_stat st;
	int err = 0;

	if (!kept->index)
		return 0;
	direct->taken[kept->index / 64] |= UINT64_C(1) << kept->index % 64;
	served_hold(direct->server, record);
	for (const struct opened *opened = record->opened; opened; opened = opened->next) {
		file->users += opened->kept->joined;
		file->writers += opened->kept->writes;
		file->mappers += opened->kept->maps;
		file->kernel_mappers += opened->kept->kernel_maps;
	}
	if (famfs_owner(fs))
		err = famfs_file_open(fs, kept->id, FAMFS_REMOVED, &file->pin)
			      ?: famfs_file_pin(file->pin);
	/* Which chunks were granted for writing is not known. */
	if (!err && file->writers)
		err = open_writer(direct->server, record, &file->writer)
			      ?: famfs_stat(fs, kept->id, &st)
			      ?: cover_chunks(&file->chunks, 0, st.size);
	if (kept->layout)
		file->granted = GRANTED_READS | (file->writers ? GRANTED_WRITES : 0);
	if (kept->is_recalled || !file->users)
		recall(direct, record);
	direct_changed(direct, record);
	direct_note_descriptor(direct);
	return err == -ESTALE ? 0 : err;
}

static uint64_t end_within(const struct call_direct *call, uint64_t size)
{
	return call->offset < size && call->length < size - call->offset
		       ? call->offset + call->length
		       : size;
}

static int grant(struct direct *direct, struct opened *opened, struct call_direct *call)
{
	struct fuse_file *record = opened->record;
	struct direct_file *file = &record->direct;
	struct famfs_stat st;
	uint64_t end;
	int err = kept_of(record)->layout ? 0 : pin(direct, opened->record);

	err = err ?: famfs_stat(direct->server->fs, opened->record->served.id, &st);
	if (!err && (!kept_of(record)->layout || st.size != kept_of(record)->granted_size))
		err = recall_if_moved(direct, opened->record);
	call->size = kept_of(record)->granted_size;
	if (file->recalled_at)
		call->refusal = DIRECT_IN_RECALL;
	if (err || call->refusal || call->offset >= kept_of(record)->granted_size)
		return err;
	end = end_within(call, kept_of(record)->granted_size);
	if (call->flags & DIRECT_MAP)
		count(&opened->kept->maps, &file->mappers);
	err = freshen(file, call->offset, end);
	return err || !(call->flags & DIRECT_WRITE) ? err
						    : mark_dirty(direct, opened, call->offset, end);
}

/* Marks the grant, unless there would be two copies of which one can change. */
static uint32_t admit(struct opened *opened, uint32_t flags)
{
	struct fuse_file *record = opened->record;
	struct direct_file *file = &record->direct;
	const uint32_t before = atomic_fetch_or(
		&file->granted, GRANTED_READS | (flags & DIRECT_WRITE ? GRANTED_WRITES : 0));
	const uint64_t fills = record->fills;
	uint32_t refusal = 0;

	if (flags & DIRECT_SYNCED && opened->dropped == fills)
		record->dropped = fills;
	if (!(flags & DIRECT_WRITE) && !record->dirtiers)
		return 0;
	if (file->kernel_mappers || kept_of(record)->stepped_aside)
		refusal = DIRECT_MAPPED_BY_KERNEL;
	else if (fills != record->dropped)
		refusal = DIRECT_IN_PAGE_CACHE;
	if (refusal)
		file->granted = before;
	return refusal;
}

/*
 * A direct mapping can't fault, so it needs all its space at once. That must leave room in the
 * pool and under its quotas, and so evict nothing.
 */
static void fill_for_mapping(struct direct *direct, const struct opened *opened,
			     struct famfs_stat *st)
{
	const uint64_t needed = st->size > st->space ? st->size - st->space : 0;
	struct famfs_statfs tree;
	struct famfs_usage usage;

	if (!famfs_usage(direct->server->fs, &usage) && needed <= usage.free / 2 &&
	    !handle_statfs(direct->server, st->id, &tree) && needed <= tree.free / 2 &&
	    needed <= tree.available / 2 && !famfs_fill_holes(opened->file, 0, st->size, false))
		famfs_stat(direct->server->fs, st->id, st);
}

static int answer(struct direct *direct, struct opened *opened, struct call_direct *call)
{
	struct fuse_file *record = opened->record;
	struct direct_file *file = &record->direct;
	struct famfs_stat st;
	int err = join(direct, opened);

	if (!err && call->flags & DIRECT_PAGE_CACHE) {
		count(&opened->kept->kernel_maps, &file->kernel_mappers);
		err = give_way(direct, record);
	}
	if (!err && file->changed)
		err = recall_if_moved(direct, record);
	if (err)
		return err;
	recall_await(direct, record, LEASE_WRITES, RECALL_COURTESY);
	/* Before anything that they vouch for is read. */
	call->index = kept_of(record)->index;
	call->epoch = direct->shared->files[kept_of(record)->index].epoch;
	call->recalls = direct->shared->files[kept_of(record)->index].recalls;
	err = famfs_stat(direct->server->fs, record->served.id, &st);
	if (err)
		return err;
	if (st.flags & FAMFS_STAT_SPARSE && call->flags & DIRECT_MAP && call->flags & DIRECT_WRITE)
		fill_for_mapping(direct, opened, &st);
	call->size = st.size;
	if (call->flags & DIRECT_STORED)
		return mark_dirty(direct, opened, call->offset, end_within(call, st.size));
	if (direct->server->info.flags & FAMFS_INFO_OBSERVER)
		call->refusal = DIRECT_NOT_JOINED;
	else if (st.flags & FAMFS_STAT_PARTIAL)
		call->refusal = DIRECT_PARTIAL;
	else if (call->length && st.flags & FAMFS_STAT_SPARSE)
		call->refusal = DIRECT_SPARSE;
	else if (call->flags & DIRECT_WRITE &&
		 (st.mode & (S_ISUID | S_ISGID) || has_capabilities(direct->server->fs, &st)))
		call->refusal = DIRECT_SETUID;
	else if (file->recalled_at)
		call->refusal = DIRECT_IN_RECALL;
	else if (call->length)
		call->refusal = admit(opened, call->flags);
	return call->refusal || !call->length ? 0 : grant(direct, opened, call);
}

int direct_call(struct fuse_mount *mount, struct opened *opened, struct call_direct *call)
{
	struct direct *direct = &mount->direct;
	struct fuse_file *record = opened->record;
	const uint64_t owner = famfs_owner(direct->server->fs), fills = record->fills;
	bool is_first_writer;
	int err;

	if (!direct->shared)
		return -EOPNOTSUPP;
	if (call->flags & (DIRECT_WRITE | DIRECT_STORED) && !opened->kept->writable)
		return -EBADF;
	*call = (struct call_direct){
		.offset = call->offset,
		.length = call->length,
		.flags = call->flags,
		.token = direct->shared->token,
		.reach_key = lock_key_reach(owner),
		.lease_keys = lock_key_leases(owner),
		.segment = direct->server->ledger.head->segments[SEGMENT_SHARED],
		.stamps_segment = direct->server->ledger.head->segments[SEGMENT_STAMPS],
	};
	direct->server->ledger.head->is_used_directly = true;
	if (call->flags & DIRECT_NEW_FLAGS)
		direct_note_descriptor(direct);
	pthread_mutex_lock(&record->direct.lock);
	is_first_writer = !record->direct.writers;
	err = answer(direct, opened, call);
	is_first_writer &= record->direct.writers > 0;
	pthread_mutex_unlock(&record->direct.lock);

	/* With no lock, as the kernel waits for the requests that have its pages locked. */
	if (!err && call->refusal == DIRECT_IN_PAGE_CACHE && call->flags & DIRECT_DROP) {
		err = pages_drop(mount, record);
		if (!err)
			opened->dropped = fills;
	}
	/* From now on the mtime moves with no word to the kernel, which must not cache it. */
	return is_first_writer ? err ?: pages_drop(mount, record) : err;
}
