// SPDX-License-Identifier: LGPL-2.1-or-later
/* Taking back what programs under `famfs run` were granted. */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xxhash.h>

#include "mount/times.h"
#include "pool/locks.h"

#define LONGEST_NAP_US 10000
/* For the other threads of a killed program to be interrupted too. */
#define DYING_GRACE (NS / 10)

void direct_expire(struct direct *direct, struct fuse_file *record)
{
	const uint32_t index = kept_of(record)->index;

	if (index)
		direct->shared->files[index].epoch++;
}

void direct_fail(struct direct *direct)
{
	for (uint32_t index = 0;
	     direct->server->ledger.head->is_used_directly && index < DIRECT_FILES; index++)
		if (direct->taken[index / 64] >> index % 64 & 1)
			direct->shared->files[index].epoch++;
}

static void wake_programs(struct direct *direct)
{
	direct->shared->recalls++;
	syscall(SYS_futex, &direct->shared->recalls, FUTEX_WAKE, INT_MAX);
}

void direct_take_members(struct direct *direct)
{
	bool any_left = false;

	for (uint32_t i = 0; direct->shared && i < FAMFS_DEVICE_NUMBERS; i++) {
		const uint64_t token = direct->server->members.at[i].token;
		const uint64_t before = atomic_exchange(&direct->shared->devices[i], token);

		any_left |= before && before != token;
	}
	if (!any_left)
		return;
	/* A program with no thread of ours finds out when it next has to ask. */
	direct_fail(direct);
	wake_programs(direct);
}

static uint64_t keys_of(struct direct *direct)
{
	return lock_key_leases(famfs_owner(direct->server->fs));
}

/* A program takes its lease and then looks at the epoch, so move that first. */
bool is_leased(struct direct *direct, const struct fuse_file *record, enum lease last)
{
	const uint64_t first = lease_key(keys_of(direct), kept_of(record)->index, 0);

	return record->direct.pin && members_are_locked(direct->server, first, first + last + 1);
}

static bool have_all_heeded(struct direct *direct)
{
	const uint32_t recalls = direct->shared->recalls;
	const uint64_t first = heeded_key(keys_of(direct), 0),
		       now = heeded_key(keys_of(direct), recalls);

	/* With a later recall, a thread could move to the part that has been looked at. */
	return !members_are_locked(direct->server, first, now) &&
	       !members_are_locked(direct->server, now + 1, first + HEEDED_KEYS) &&
	       recalls == direct->shared->recalls;
}

void recall(struct direct *direct, struct fuse_file *record)
{
	struct direct_file *file = &record->direct;

	if (!kept_of(record)->index || file->recalled_at)
		return;
	file->recalled_at = clock_ns(CLOCK_MONOTONIC);
	kept_of(record)->is_recalled = true;
	direct->untended++;
	file->granted = 0;
	direct_expire(direct, record);
	direct->shared->files[kept_of(record)->index].recalls++;
	if (!is_leased(direct, record, LEASE_WRITES))
		return;
	kept_of(record)->stepped_aside |= file->mappers && is_leased(direct, record, LEASE_MAP);
	wake_programs(direct);
}

/* The caller has a reference to the record. */
static void end_recall(struct direct *direct, struct fuse_file *record)
{
	struct direct_file *file = &record->direct;
	const uint32_t index = kept_of(record)->index;

	if (file->pin && (!file->users || !is_leased(direct, record, LEASE_PRIVATE_MAP))) {
		handle_close(direct->server, file->pin);
		file->pin = NULL;
	}
	kept_of(record)->layout = kept_of(record)->granted_size = 0;
	kept_of(record)->is_recalled = false;
	/* Those who were refused meanwhile may ask again. */
	direct_expire(direct, record);
	file->heeded_at = 0;
	file->recalled_at = 0;
	direct->untended--;
	if (file->users)
		return;
	kept_of(record)->index = 0;
	direct->taken[index / 64] &= ~(UINT64_C(1) << index % 64);
	served_put(direct->server, record);
}

int recall_await(struct direct *direct, struct fuse_file *record, enum lease last, int64_t patience)
{
	struct direct_file *file = &record->direct;

	if (!file->recalled_at)
		return 0;
	while (is_leased(direct, record, last)) {
		const int64_t waited = clock_ns(CLOCK_MONOTONIC) - file->recalled_at;

		/* The recall goes on, as the kernel may yet finish I/O to such a mapping. */
		if (patience && file->heeded_at &&
		    clock_ns(CLOCK_MONOTONIC) - file->heeded_at >= DYING_GRACE)
			return 0;
		if (!file->heeded_at && waited >= DYING_GRACE && have_all_heeded(direct))
			file->heeded_at = clock_ns(CLOCK_MONOTONIC);
		if (waited >= patience && !(patience && file->heeded_at)) {
			if (patience)
				direct->shared->files[kept_of(record)->index].overruns++;
			return -ETIMEDOUT;
		}
		usleep(waited / 4000 < LONGEST_NAP_US ? waited / 4000 : LONGEST_NAP_US);
	}
	if (last >= LEASE_WRITES || !is_leased(direct, record, LEASE_WRITES))
		end_recall(direct, record);
	return 0;
}

/* Where the first `size` bytes lie. Never 0. */
static uint64_t layout_of(const struct famfs_extent *extents, size_t count, uint64_t size)
{
	uint64_t hash = size;

	for (size_t i = 0; size && i < count; i++) {
		const struct famfs_extent part = { extents[i].offset, size < extents[i].length
									      ? size
									      : extents[i].length };

		hash = XXH3_64bits_withSeed(&part, sizeof(part), hash);
		size -= part.length;
	}
	return hash | 1;
}

int recall_if_moved(struct direct *direct, struct fuse_file *record)
{
	struct direct_file *file = &record->direct;
	struct ledger_file *kept = kept_of(record);
	struct famfs_extent *extents;
	struct famfs_stat st;
	size_t count;
	int err;

	if (atomic_exchange(&file->changed, false))
		direct->untended--;
	if (!file->granted)
		return 0;
	err = famfs_stat(direct->server->fs, record->served.id, &st)
		      ?: famfs_extents(direct->server->fs, st.id, &extents, &count);
	/* A cached file's bytes never change, so those that are pinned stay right. */
	if (err || (!(st.flags & FAMFS_STAT_CACHED) && kept->layout &&
		    (st.size < kept->granted_size ||
		     layout_of(extents, count, kept->granted_size) != kept->layout)))
		recall(direct, record);
	if (!err) {
		kept->layout = layout_of(extents, count, st.size);
		kept->granted_size = st.size;
		free(extents);
	}
	return err;
}

static void tend(struct direct *direct, struct fuse_file *record)
{
	struct direct_file *file = &record->direct;

	if ((!file->changed && !file->recalled_at) || pthread_mutex_trylock(&file->lock))
		return;
	recall_if_moved(direct, record);
	recall_await(direct, record, LEASE_WRITES, 0);
	pthread_mutex_unlock(&file->lock);
}

void direct_changed(struct direct *direct, struct fuse_file *record)
{
	if (!kept_of(record)->index)
		return;
	if (!atomic_exchange(&record->direct.changed, true))
		direct->untended++;
	record->direct.changes++;
	direct->changes++;
	direct_expire(direct, record);
	tend(direct, record);
}

void direct_tend(struct direct *direct)
{
	if (!direct->untended)
		return;
	for (struct fuse_file *record = NULL; (record = served_next(direct->server, record));)
		tend(direct, record);
}

/* Could a store to one copy pass the other by? */
static bool is_in_the_way(const struct fuse_file *record)
{
	const uint32_t granted = record->direct.granted;

	return granted & GRANTED_WRITES || (granted && record->dirtiers);
}

int give_way(struct direct *direct, struct fuse_file *record)
{
	int err;

	if (is_in_the_way(record))
		recall(direct, record);
	/* A write that is overrun is made again. */
	recall_await(direct, record, LEASE_WRITES, RECALL_COURTESY);
	err = recall_await(direct, record, record->dirtiers ? LEASE_MAP : LEASE_WRITABLE_MAP,
			   RECALL_PATIENCE);
	if (err)
		server_log(direct->server, LOG_WARNING,
			   "file %ju is mapped by a program under famfs run that does not answer; "
			   "continue it, or end it",
			   (uintmax_t)record->served.id);
	return err;
}

int direct_give_way(struct direct *direct, struct fuse_file *record)
{
	int err;

	/* In this order, as a recall is marked before the grants go. */
	if (!is_in_the_way(record) && !record->direct.recalled_at)
		return 0;
	pthread_mutex_lock(&record->direct.lock);
	err = give_way(direct, record);
	pthread_mutex_unlock(&record->direct.lock);
	return err;
}
