/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* libfamfs: quotas, devices, hosts, checks and repairs. Include famfs.h, which includes this. */
#ifndef FAMFS_ADMIN_H
#define FAMFS_ADMIN_H

/* ---- Quotas ----
 *
 * A quota limits the space of the files under a directory, on all hosts together; past it, what
 * needs space gives -EDQUOT. A draft counts from the start if FAMFS_DRAFT was given a `dir`, and
 * otherwise once it is published. A file counts no more when it has neither a name nor a writer.
 * Quotas may lie within each other. One file's names can't be under different ones (-EXDEV).
 */

/* Make room by removing the files that were opened longest ago, but none that is in use or kept. */
#define FAMFS_QUOTA_EVICT 0x1U

struct famfs_quota {
	famfs_id dir;
	uint64_t limit, used; /* in bytes */
	uint64_t free;	      /* no more than the quotas around it, and the pool, leave */
	uint32_t flags;
	uint32_t reserved[7];
};

/* A `limit` of 0 clears it. One below what is used evicts at once, or else stops growth. */
int famfs_set_quota(struct famfs *fs, famfs_id dir, uint64_t limit, uint32_t flags);
/* The nearest quota at or above `id`; -ENODATA if there is none. */
int famfs_quota(struct famfs *fs, famfs_id id, struct famfs_quota *quota);
/* free() the list. */
int famfs_quotas(struct famfs *fs, struct famfs_quota **quotas, size_t *count);
/* Neither a quota nor the cache evicts a file that is kept, or is under a directory that is. */
int famfs_set_kept(struct famfs *fs, famfs_id id, int kept);

/* ---- Hosts ---- */

enum famfs_host_state {
	FAMFS_HOST_IDLE = 1, /* has no process in the pool, and pins nothing */
	FAMFS_HOST_JOINED,
	FAMFS_HOST_EVICTED,
	FAMFS_HOST_DAMAGED, /* its slot is; it pins everything until rebuilt or evicted */
};

struct famfs_host {
	char name[FAMFS_HOST_NAME_MAX + 1];
	int64_t heartbeat; /* ns since 1970, by that host's clock */
	uint64_t lag;	   /* bytes of log that it has yet to acknowledge */
	uint64_t pinned;   /* bytes */
	uint32_t slot;
	uint32_t state; /* enum famfs_host_state */
	uint32_t processes;
	uint32_t holds_lock; /* 1 if it is in a commit, which holds up no other host */
	uint32_t is_self;
	uint32_t watchdog; /* unless 0, it is evicted after so many seconds with no heartbeat */
	uint32_t reserved[4];
};

/* free() the list. */
int famfs_hosts(struct famfs *fs, struct famfs_host **hosts, size_t *count);

enum famfs_pin_reason {
	FAMFS_PIN_OPEN = 1, /* open or mapped there */
	FAMFS_PIN_DRAFT,    /* being filled there */
	FAMFS_PIN_LAG,	    /* the host has not acknowledged the removal */
};

struct famfs_pin {
	char host[FAMFS_HOST_NAME_MAX + 1];
	char name[FAMFS_NAME_MAX + 1]; /* the last that it had, if any */
	famfs_id id;
	uint64_t bytes;
	uint32_t reason; /* enum famfs_pin_reason */
	uint32_t reserved[3];
};

/* Who keeps what space from reuse: an entry for each host and file. free() the list. */
int famfs_pins(struct famfs *fs, struct famfs_pin **pins, size_t *count);

enum famfs_hold_kind {
	FAMFS_HOLDS_SHARED = 1, /* flock */
	FAMFS_HOLDS_EXCLUSIVE,
	FAMFS_HOLDS_SIZE, /* the right to change it */
	FAMFS_HOLDS_SHARED_RANGE,
	FAMFS_HOLDS_EXCLUSIVE_RANGE,
};

struct famfs_hold {
	char host[FAMFS_HOST_NAME_MAX + 1];
	char path[FAMFS_NAME_MAX + 1]; /* "..." and its end if longer; a bare name if removed */
	famfs_id id;
	uint32_t kind;		/* enum famfs_hold_kind */
	uint32_t slot;		/* the host's */
	uint64_t start, length; /* of a range */
};

/* Who holds what can make another host wait. free() the list. */
int famfs_holds(struct famfs *fs, struct famfs_hold **holds, size_t *count);

/*
 * Asserts that a host can no longer reach the memory, and frees its locks and
 * all that it holds. If it can after all, it may damage the pool. Watches its
 * heartbeat for a second and gives -EBUSY if that moves, but a still heartbeat
 * is no proof of death. It watches for longer where the host's module has a lease
 * to run out; see famfs_promise(). `host` is a name, or "#" and a slot's number. It works on
 * a pool that can't be opened too. `options` gives the caller's host, and may be NULL.
 */
int famfs_evict(const char *pool, const struct famfs_options *options, const char *host);

/* ---- Inspecting and mending ---- */

/* Fields that a kind of record lacks are 0 or NULL. */
struct famfs_record {
	uint64_t position; /* of its transaction */
	int64_t time;
	const char *host;
	const char *kind;   /* "node", "link", "unlink", ...: see docs/format.md */
	const char *name;   /* raw bytes */
	const char *detail; /* the other fields, as ASCII "key=value ..." */
	famfs_id id, dir;
};

typedef int famfs_record_fn(void *context, const struct famfs_record *record);

/*
 * Hands over the records from `*position` to the end of the log, and moves
 * `*position` there. From 0, or from before the last checkpoint, they begin with
 * that checkpoint's.
 */
int famfs_read_log(struct famfs *fs, uint64_t *position, famfs_record_fn *callback, void *context);

enum famfs_finding_kind {
	FAMFS_NOTE = 1, /* worth knowing, and no damage */
	FAMFS_DAMAGE,	/* left as it is */
	FAMFS_REPAIRED,
	FAMFS_LOST, /* a repair had to give this up */
};

struct famfs_finding {
	uint32_t kind; /* enum famfs_finding_kind */
	uint32_t reserved;
	const char *what;	 /* ASCII */
	const char *path;	 /* of the file concerned, or NULL */
	uint64_t offset, length; /* in that file, or else in the pool */
};

typedef void famfs_finding_fn(void *context, const struct famfs_finding *finding);

struct famfs_verdict {
	uint64_t damaged, repaired, lost; /* findings of each kind */
	uint64_t checked, unchecked;	  /* files */
	uint64_t bytes;			  /* that were checked */
	uint64_t reserved[2];
};

#define FAMFS_REPAIR 0x1U

/*
 * Checks all metadata, of a pool in use too. Returns 0 if it could check, with
 * the outcome in `verdict`. `options` gives the host, for a repair, and may be NULL.
 */
int famfs_check(const char *pool, const struct famfs_options *options, uint32_t flags,
		famfs_finding_fn *callback, void *context, struct famfs_verdict *verdict);
/* Checks file data against its checksums. `progress` may be NULL. */
int famfs_scrub(struct famfs *fs, famfs_finding_fn *callback, famfs_progress_fn *progress,
		void *context, struct famfs_verdict *verdict);

/* ---- Devices ----
 *
 * A pool has up to 16 devices of one kind, and any of them names it. The others are looked for
 * among the machine's devices, or beside a pool file and where they were added. $FAMFS_DEVICES, a
 * list with colons between, names some by hand. Without the hub, which has the host table, the pool
 * does not open. Without any other, the files that lie there give -EIO.
 *
 * The calls that change devices can be killed and made again. One runs at a time: another gives
 * -EBUSY.
 */

#define FAMFS_DEVICES_MAX 16
/* Numbers are below this one. Only the first device of all has 0. */
#define FAMFS_DEVICE_NUMBERS 17

/* An offset in the pool has its device's number on top. */
#define FAMFS_DEVICE_SHIFT 46
#define FAMFS_DEVICE_OF(offset) ((uint32_t)((offset) >> FAMFS_DEVICE_SHIFT))
#define FAMFS_WITHIN_DEVICE(offset) ((offset) & ((UINT64_C(1) << FAMFS_DEVICE_SHIFT) - 1))

/* As `strips`: chunks go in turn to the devices whose bits are in `buckets`; 0 is all. */
#define FAMFS_ON_DEVICES UINT32_MAX

#define FAMFS_DEVICE_HUB 0x1U
#define FAMFS_DEVICE_MIRROR 0x2U  /* has the log's second copy */
#define FAMFS_DEVICE_LEAVING 0x4U /* its removal has begun */
#define FAMFS_DEVICE_MISSING 0x8U /* this handle can't reach it */

struct famfs_device {
	char path[1024];   /* here; or if it is missing, where it was added */
	char trouble[384]; /* why it is missing */
	uint64_t size;
	uint64_t used, free; /* of what files can have */
	uint64_t token;	     /* a later device that gets its number has another */
	uint32_t number;
	uint32_t flags;
	uint32_t reserved[6];
};

/* By number. free() the list. */
int famfs_devices(struct famfs *fs, struct famfs_device **devices, size_t *count);

/*
 * Takes in what `device` has gained, or with NULL what all have. A `size` first makes a pool file
 * so large, or says how much of a device to use. Here and below, a device is a path, or "#" and
 * its number.
 */
int famfs_grow(struct famfs *fs, const char *device, uint64_t size);
/*
 * `size` is as for famfs_format(), and the only flag is FAMFS_FORMAT_FORCE. For a device whose
 * files are being moved off, it calls that off.
 */
int famfs_add_device(struct famfs *fs, const char *path, uint64_t size, uint32_t flags);
/* Would a pool of `kind`, or with 0 of any, take it? Changes nothing. Returns its kind. */
int famfs_check_device(const char *path, uint64_t size, uint32_t flags, uint32_t kind);

#define FAMFS_DEVICE_LOST 0x1U /* it is gone for all hosts: remove the files that lie there */

/*
 * Moves all off a device, and takes it out of the pool. -EAGAIN if files there are in use, or hosts
 * have yet to follow: each is a FAMFS_NOTE, and the call is to be made again. The callbacks may be
 * NULL.
 */
int famfs_remove_device(struct famfs *fs, const char *device, uint32_t flags,
			famfs_finding_fn *callback, famfs_progress_fn *progress, void *context);
/*
 * Asserts that the hub, `lost`, is gone for all hosts, and makes the device at `path` the hub, with
 * the copy of the log that it has. Reads all of it. Every host then has to open the pool again.
 * Returns the old hub's number, for famfs_remove_device().
 */
int famfs_replace_hub(const char *path, const char *lost, const struct famfs_options *options);

/*
 * Moves data, so that each whole 2 MiB of every file can be a huge page. Each file that it has to
 * leave is a FAMFS_NOTE. `verdict` gets the files that are well as checked, those others as
 * unchecked, and the bytes moved.
 */
int famfs_defrag(struct famfs *fs, famfs_finding_fn *callback, famfs_progress_fn *progress,
		 void *context, struct famfs_verdict *verdict);

#endif
