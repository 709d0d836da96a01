/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The library that `famfs run` preloads. It serves reads, writes and mappings of
 * files on a famfs FUSE mount straight from the pool, and leaves all else, and
 * anything that it is unsure of, to the kernel. mount/fuse/lease.h has the protocol.
 *
 * It runs inside any program, so it keeps no descriptor open where the program could
 * meet it, takes no memory from malloc(), and takes a lock only off its fast path.
 */
#ifndef PRELOAD_H
#define PRELOAD_H

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "mount/call.h"
#include "mount/times.h"

#define EXPORT __attribute__((visibility("default")))
#define ALIAS(name, of) extern __typeof__(name) name EXPORT __attribute__((alias(#of)))

/* The function of this name that the program would have called. */
#define NEXT(name)                                                                                 \
	({                                                                                         \
		static void *_Atomic next;                                                         \
		if (!next)                                                                         \
			next = dlsym(RTLD_NEXT, #name);                                            \
		(__typeof__(&name))next;                                                           \
	})

/* ---- mounts.c ---- */

struct mount {
	struct mount *next;
	const struct direct_shared *shared;
	struct direct_stamps *stamps;
	/* For each file, this process's copies into the pool that are under way. */
	struct writing {
		_Alignas(64) _Atomic uint32_t count;
	} * writing;
	uint64_t token, reach_key, lease_keys, alignment;
	dev_t device;
	uint32_t kind; /* enum famfs_pool_kind */
	bool writable; /* the devices' mappings are */
	/* All that it has mapped, and the last with each number. These are read with no lock. */
	struct device *_Atomic newest, *_Atomic devices[FAMFS_DEVICE_NUMBERS];
	const char *refusal; /* why it is not mapped */
	/* The thread that heeds its recalls; under the asking lock. */
	bool is_watched;
	pthread_t watcher;
	_Atomic pid_t watcher_id;
	_Atomic uint64_t
		heeded_on[FAMFS_DEVICE_NUMBERS]; /* the tokens of those that have its lock */
	_Atomic uint32_t looks;			 /* that it has had at the devices */
};

extern struct mount *mounts; /* under the asking lock */

/* Is this the device of a famfs FUSE mount that this user can trust? */
bool is_famfs_device(dev_t device);
/* The mount that gave `reply` for `fd`; NULL if out of memory. */
struct mount *mount_of(int fd, dev_t device, const struct call_direct *reply);
int call_server(int fd, enum call_op op, struct call *call);

/* ---- devices.c ---- */

/* Never freed. One that has grown gets another. */
struct device {
	struct call_device is;
	char *memory; /* all of it */
	_Atomic bool has_left;
	struct device *older;
};

extern const char no_access[];

/* With the asking lock: maps it as it is now. `number` may be CALL_THE_HUB. NULL, or why not. */
const char *device_attach(struct mount *mount, int fd, uint32_t number);
/* NULL if it is not mapped, or has left the pool. */
const struct device *device_of(const struct mount *mount, uint32_t number);
/* A descriptor. It and its mappings hold a shared lock on `key`. */
int device_open(const struct device *device, bool write, uint64_t key);
/* Unmaps those that have left the pool. It needs no lock. */
void devices_let_go(const struct mount *mount);

/* ---- files.c ---- */

/* A run of a file in the pool. */
struct span {
	uint64_t end;	/* in the file; the next span starts here */
	uint64_t delta; /* offset in the device minus file offset */
	const struct device *device;
};

enum file_state {
	UNKNOWN,
	FOREIGN,
	OURS
};

/*
 * What is known of a descriptor. It changes under the lock, and is read without:
 * `sequence` is odd during a change, and no array is ever freed. So a reader loads
 * a count before its array, and trusts nothing until `sequence` proves unchanged.
 */
struct file {
	_Atomic uint32_t sequence;
	_Atomic uint32_t state;
	bool readable, writable;   /* directly */
	bool refused;		   /* by the server, in this epoch */
	bool in_page_cache;	   /* that is why, and asking again can cure it */
	_Atomic bool is_contended; /* its offset is */
	_Atomic int32_t
		detours; /* calls to leave to the kernel before its pages are dropped again */
	_Atomic uint64_t
		verified; /* the server's count of descriptors, when this one was checked */
	_Atomic uint64_t write_limit; /* RLIMIT_FSIZE */
	uint32_t told;		      /* the kinds of message that -v has given */
	int flags;
	dev_t device;
	famfs_id id;
	uint32_t index; /* in the server's segments */
	struct mount *mount;
	const _Atomic uint64_t *now; /* the file's epoch */
	uint64_t epoch;		     /* of all below */
	uint64_t recalls;
	_Atomic uint64_t size; /* the file is at least this long */
	_Atomic size_t span_count, chunk_count;
	struct span *_Atomic spans;
	uint8_t *_Atomic chunks; /* FAMFS_CHUNK_* that the server has granted */
	size_t span_room;
};

/* NULL unless `fd` is a regular file on a famfs FUSE mount, with access to the pool. */
struct file *file_of(int fd);
/* The descriptors from `first` to `last` may now mean something else. */
void files_forget(uint32_t first, uint32_t last);
/* In the child of fork(): forgets a descriptor that another thread was changing. */
void files_after_cut(void);
/* Call once the program is known to close descriptors unseen: each use then checks its own. */
void files_distrust(void);
/*
 * With the asking lock: asks the server for a range, and updates `file`. `flags` are
 * DIRECT_*. Gives NULL if the range may be used as far as it lies inside the file, or why not.
 */
const char *file_ask(struct file *file, int fd, uint64_t offset, uint64_t length, uint32_t flags);
/* Without it: has the server write back a range whose grant ended while it was written. */
bool file_stored(int fd, uint64_t offset, uint64_t length);
/* The span that holds `offset`, or NULL. */
const struct span *file_span(const struct file *file, uint64_t offset);

/* Call after a direct write. As in the kernel, once a tick is enough. */
static inline void stamp_write(const struct mount *mount, uint32_t index)
{
	_Atomic int64_t *stamp = &mount->stamps->files[index];

	if (clock_ns(CLOCK_REALTIME_COARSE) > atomic_load_explicit(stamp, memory_order_relaxed))
		*stamp = clock_ns(CLOCK_REALTIME);
}

/* ---- leases.c ---- */

/* A lease of this process, or a part of one. */
struct held {
	const struct mount *mount;
	enum lease lease;
	uint32_t index, spans;
	bool is_leaving;
	uint64_t recalls; /* the file's, at the grant */
	char *address;	  /* of a direct mapping; NULL once it is unmapped, and for LEASE_WRITES */
	char *shadow;	  /* see aside.c; for LEASE_WRITES, what holds the lock */
	size_t length;
};

/* In no order. Under the leases' lock, but for the test of whether there are any. */
extern struct held_leases {
	struct held *at;
	_Atomic size_t count, spans;
} leases;
extern _Atomic bool leases_given_up;

/* What a new lease reaches, by number. */
struct leased {
	const struct device *devices[FAMFS_DEVICE_NUMBERS];
	int fds[FAMFS_DEVICE_NUMBERS];
};

/*
 * With the asking lock, after a grant. `held` has its `lease` and `spans`, and `on` its devices.
 * Gives each a descriptor that has the lease, and returns 0 with the leases' lock held; -EAGAIN if
 * the grant is void.
 */
int lease_begin(const struct file *file, struct held *held, struct leased *on);
/* Closes them, and drops that lock. `held` is NULL if nothing was mapped. */
void lease_end(const struct leased *on, const struct held *held);
/* The same two steps, for LEASE_WRITES. */
int lease_writes(const struct file *file);
const char *lease_why(int error);
/* With the leases' lock. Removing moves the last entry. */
struct held *lease_add(const struct held *held);
void lease_remove(struct held *held);
void leases_after_fork(void);
/* For a child that runs no fork handler, and so gets no thread to heed recalls. */
void leases_before_clone(uint64_t flags);

/* ---- aside.c ---- */

typedef bool held_fn(const struct held *held, const void *context);

int open_maps(void);
/* With the leases' lock: has the kernel serve the wanted mappings. `maps` may be -1. */
bool step_aside(int maps, held_fn *is_wanted, const void *context);
/* Without it: copies what a private mapping has stored to its shadow. */
bool carry_private_pages(const struct held *held);
void held_cut_front(struct held *held, size_t length);

/* ---- sleepers.c: with the leases' lock ---- */

/* The range is about to step aside. */
void sleepers_note(const char *start, const char *end, const char *in_pool);
/* Wakes this process's threads that sleep on a noted range. Says if any range is noted. */
bool sleepers_wake(void);
void sleepers_forget(void);

/* ---- ranges.c ---- */

static inline size_t whole_pages(size_t length)
{
	return (length + getpagesize() - 1) & -(size_t)getpagesize();
}

/* Takes the leases' lock if there is a direct mapping in the range. */
bool lock_if_mapped(const void *start, size_t length);
/* Has the kernel serve the shared, writable mappings that the range meets. */
void leave_writable_to_kernel(const void *start, size_t length);
/* With the leases' lock: the range no longer shows what it did. Then, without it, drop_shadows().
 */
void note_unmapped(char *start, size_t length);
void drop_shadows(void);

/* ---- process.c ---- */

struct lock;
/* In this order. The first is held to ask the server something, and the second never is. */
extern struct lock asking_lock, leases_lock;

/* Fails in a signal handler that interrupted a holder, and in the child of vfork(). */
bool lock_take(struct lock *lock);
/* Gives errno back the value that it had, unless `failed`. */
void lock_drop_failing(struct lock *lock, bool failed);
#define lock_drop(lock) lock_drop_failing(lock, false)

struct lines {
	char text[4 * PATH_MAX];
};

/* Until `take` says so, which gives 1; -1 on an error. Not by stdio, which would call malloc(). */
int read_lines(int fd, struct lines *lines, bool (*take)(char *line, void *context), void *context);
/* Zeroed, and never freed. NULL if there is none. */
void *preload_alloc(size_t size);

enum message {
	SAY_DIRECT,
	SAY_IO,
	SAY_GROWTH,
	SAY_MAP,
	SAY_MAPPED,
	SAY_MOUNT /* is said without -v too */
};

/* For -v: once for each descriptor and kind. `why` may be NULL. */
void tell(struct file *file, int fd, enum message kind, const char *why);

#endif
