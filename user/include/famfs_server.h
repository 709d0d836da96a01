/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* libfamfs: what only a mount server needs. Include famfs.h, which includes this. */
#ifndef FAMFS_SERVER_H
#define FAMFS_SERVER_H

/* ---- For mount servers ----
 *
 * These are for a program that hands extents to something that reaches the pool
 * by itself, such as the kernel module: the "user" below.
 *
 * A watch opened with FAMFS_WATCH_PIN keeps all space that its events and
 * famfs_extents() have shown from reuse, until you have drained the events that
 * take it away and called famfs_watch_done(). Between those two calls, tell the
 * user. For a removed file that the user still holds, famfs_file_open() with
 * FAMFS_REMOVED; if it holds pages that a file has lost, famfs_file_pin().
 *
 * The handle's place in the host table, with all that it pins, outlives the
 * process for as long as the open file description of famfs_anchor() does. A new
 * process takes the place over by giving famfs_owner()'s value as `adopt` (-EBUSY
 * while the old one lives). It then opens a pinning watch, opens and locks again
 * what the user holds, calls famfs_adopt_growth() for files that were growing,
 * and ends with famfs_adopted(), which lets go of the rest.
 */
void famfs_watch_done(struct famfs_watch *watch);
/* Gives the handle's watches a FAMFS_FILLED for the range, for a user who may have missed some. */
int famfs_announce(struct famfs_file *file, uint64_t offset, uint64_t length);
int famfs_anchor(struct famfs *fs);
/*
 * In `what`, for the root, to a pinning watch or with FAMFS_WATCH_DEVICES: the devices have
 * changed. Before famfs_watch_done(), tell the user of them, and hand famfs_anchor() on again,
 * which is the hub's.
 */
#define FAMFS_OF_DEVICES 0x10U
/* A new descriptor of the anchor on that device. It too keeps the handle's place. */
int famfs_device_anchor(struct famfs *fs, uint32_t number);
/*
 * Moves when famfs_devices() may have other members, sizes or flags to give, and before any extent
 * needs them. It is 0 for a pool that has never had another device or size. A callback may call it.
 */
uint64_t famfs_devices_stamp(struct famfs *fs);
uint64_t famfs_owner(const struct famfs *fs);
int famfs_adopted(struct famfs *fs);
/* The user had `room` bytes of this file's space, which must not be zeroed again. */
int famfs_adopt_growth(struct famfs_file *file, uint64_t room);
/* Until `file` is closed, its space is not moved, nor reused after a truncation. */
int famfs_file_pin(struct famfs_file *file);
/*
 * The user has written the file, and written it back. The next famfs_fsync(),
 * close or unlock publishes that, with this mtime, and with this size if it lies
 * in the room from famfs_reserve(). Take that room from the user before a close
 * or unlock, which give it back. If the user has not stored to the file, don't call this.
 */
int famfs_file_wrote(struct famfs_file *file, uint64_t size, int64_t mtime);
/*
 * famfs_reserve() for a write of the user's from `offset` to `end`, which leaves a hole before it
 * as famfs_write() would. `size` is the file's, as the user has it. Room that was given before may
 * go.
 */
int famfs_reserve_at(struct famfs_file *file, uint64_t size, uint64_t offset, uint64_t end);
/* Gives the holes in a range space, and perhaps more nearby: for a fault, the whole 2 MiB. */
int famfs_fill_holes(struct famfs_file *file, uint64_t offset, uint64_t length, int for_fault);
/*
 * Publishes, and gives up the right to change the size. A handle with a pinning watch never does
 * that by itself: take the room from the user first.
 */
int famfs_make_way(struct famfs_file *file);

/*
 * famfs_open() in two steps, as reading a large catalog takes long. Between and beside them
 * only famfs_promise() and famfs_anchor() may be called. Close the handle if the second fails.
 */
int famfs_join(const char *pool, const struct famfs_options *options, struct famfs **fs);
int famfs_load(struct famfs *fs);

#define FAMFS_RESET_MAX 4095
#define FAMFS_LEASE_MAX 7

/*
 * Checks that this host is not evicted, puts a heartbeat in memory, and says what follows if no
 * such call begins for so many seconds; 0 promises nothing. After `reset` the machine will have
 * been reset, and other hosts evict it by themselves. After `lease` the user will have let go of
 * the pool, and famfs_evict() waits for that. A promise passes to the handle that adopts this one.
 */
int famfs_promise(struct famfs *fs, uint32_t reset, uint32_t lease);

/*
 * Doing a thing once, though the process may die at it. The two structs below lie in memory that
 * outlives the process, and begin as zeros. The handle that adopts it first gives each receipt that
 * was in use to famfs_adopt_receipt(), and each file's struct to famfs_file_keep(). It then makes
 * the same calls again, which do only what was not done. A receipt may be NULL.
 */
struct famfs_receipt {
	uint64_t opaque[2];
};

/* What was written to a file, and may not be published yet. Zero `mtime` before setting one. */
struct famfs_unpublished {
	uint64_t size;
	int64_t mtime;
};

/* If it was for a file that was made and opened, `*file` keeps that until you close it. */
int famfs_adopt_receipt(struct famfs *fs, struct famfs_receipt *receipt, struct famfs_file **file);
/* Give the same struct to all the writers of a file, before they write. */
int famfs_file_keep(struct famfs_file *file, struct famfs_unpublished *kept);
/* For any change but FAMFS_DRAFT. */
int famfs_commit_once(struct famfs *fs, struct famfs_change *change, struct famfs_receipt *receipt);
/* Until these have been made again, the handle must not change the file's size otherwise. */
int famfs_truncate_once(struct famfs_file *file, uint64_t size, struct famfs_receipt *receipt);
/* It needs famfs_file_keep(). */
int64_t famfs_append_once(struct famfs_file *file, const void *buffer, size_t length,
			  struct famfs_receipt *receipt);

#endif
