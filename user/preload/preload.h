/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The library that `famfs run` preloads. It serves reads, writes and mappings of
 * files on a famfs FUSE mount straight from the pool, and leaves all else, and
 * anything that it is unsure of, to the kernel. mount/fuse/direct.h has the protocol.
 *
 * It runs inside any program, so it keeps no descriptor open, takes no memory
 * from malloc(), and takes its one lock only to ask the server something.
 */
#ifndef PRELOAD_H
#define PRELOAD_H

#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "mount/call.h"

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
	uint64_t token, reach_key, pool_size, alignment;
	dev_t device, pool_device;
	ino_t pool_inode;
	uint32_t kind;	     /* enum famfs_pool_kind */
	char *memory;	     /* the whole pool */
	bool writable;	     /* the mapping is */
	const char *refusal; /* why it is not mapped */
	char pool[CALL_PAYLOAD];
};

/* Is this the device of a famfs FUSE mount that this user can trust? */
bool is_famfs_device(dev_t device);
/* The mount that gave `reply` for `fd`; NULL if out of memory. */
const struct mount *mount_of(int fd, dev_t device, const struct call_direct *reply);
/* A descriptor of the pool. It and its mappings keep the server's pins past the server's death. */
int open_pool(const struct mount *mount, bool write);
int call_server(int fd, enum call_op op, struct call *call);

/* ---- files.c ---- */

/* A run of a file in the pool. */
struct span {
	uint64_t end;	/* in the file; the next span starts here */
	uint64_t delta; /* pool offset minus file offset */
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
	bool readable, writable; /* directly */
	bool refused;		 /* by the server, in this epoch */
	uint32_t told;		 /* the kinds of message that -v has given */
	int flags;
	dev_t device;
	famfs_id id;
	const struct mount *mount;
	const _Atomic uint64_t *now; /* the file's epoch */
	uint64_t epoch;		     /* of all below */
	_Atomic uint64_t size;	     /* the file is at least this long */
	_Atomic size_t span_count, chunk_count;
	struct span *_Atomic spans;
	uint8_t *_Atomic chunks; /* FAMFS_CHUNK_* that the server has granted */
	size_t span_room;
};

/* NULL unless `fd` is a regular file on a famfs FUSE mount, with access to the pool. */
struct file *file_of(int fd);
/* The descriptors from `first` to `last` may now mean something else. */
void files_forget(uint32_t first, uint32_t last);
/*
 * With the lock held: asks the server for a range, and updates `file`. `flags`
 * are DIRECT_*. Says if the range may be used, as far as it lies inside the file.
 */
bool file_ask(struct file *file, int fd, uint64_t offset, uint64_t length, uint32_t flags);
/* The span that holds `offset`, or NULL. */
const struct span *file_span(const struct file *file, uint64_t offset);

/* Fails in a signal handler that interrupted the holder, and in the child of vfork(). */
bool preload_lock(void);
void preload_unlock(void);
/* Zeroed, and never freed. NULL if there is none. */
void *preload_alloc(size_t size);

enum message {
	SAY_DIRECT,
	SAY_IO,
	SAY_GROWTH,
	SAY_MAP,
	SAY_MAPPED
};

/* For -v: once for each descriptor and kind. `why` may be NULL. */
void tell(struct file *file, int fd, enum message kind, const char *why);

#endif
