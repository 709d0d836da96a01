/* SPDX-License-Identifier: LGPL-2.1-or-later OR GPL-2.0 */
/*
 * What famfs.ko and user space say to each other. docs/module.md has the reasons.
 *
 * A mount server opens FAMFS_CONTROL_PATH, and that descriptor is its channel:
 * CREATE a mount, SYNC the tree into it, mount(2) it with "fd=N", and SERVE.
 * Closing the descriptor is the server's death; the next one comes by ATTACH.
 * Only VERSION, WINDOW and CALL work without CAP_SYS_ADMIN.
 *
 * Times are in ns since 1970. Reserved fields and unknown flags must be zero.
 */
#ifndef FAMFS_KERNEL_H
#define FAMFS_KERNEL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FAMFS_ABI_VERSION 1
#define FAMFS_CONTROL_PATH "/dev/famfs"
#define FAMFS_STATFS_MAGIC 0xfa3f5d4aU

#define FAMFS_KERNEL_ROOT 1
#define FAMFS_KERNEL_NAME_MAX 255
#define FAMFS_KERNEL_TARGET_MAX 4095
#define FAMFS_KERNEL_BLOCK 4096 /* extents are multiples of it */

/* A file made under such a name is a draft: unlisted, and published by renaming it. */
#define FAMFS_DRAFT_PREFIX "\001famfs-draft\001"

/* ---- Mounts ---- */

#define FAMFS_MOUNT_COHERENT 0x1U
/* Each lookup and listing catches up, and a file is open only while FAMFS_HOLD_OPEN is held. */
#define FAMFS_MOUNT_ASKS 0x2U
#define FAMFS_NOTE_SIZE 1024

struct famfs_ioc_create {
	__u32 abi; /* FAMFS_ABI_VERSION, or the result is EPROTO */
	__u32 flags;
	__s32 pool_fd;	  /* if read-only, so is the mount */
	__s32 anchor_fd;  /* held until nothing on this host can reach the pool through the mount */
	__u64 data_start; /* extents below it are refused */
	__u64 pool_size;
	__u64 cookie; /* kept for the next server, like the note */
	__u8 note[FAMFS_NOTE_SIZE];
};

struct famfs_ioc_attach {
	__u32 abi;
	__s32 mount_fd; /* any file or directory of the mount */
	__u64 cookie;	/* out, like the note */
	__u8 note[FAMFS_NOTE_SIZE];
};

struct famfs_ioc_anchor {
	__s32 anchor_fd;
	__u32 reserved;
	__u64 cookie;
};

/* ---- Changing the tree ---- */

enum famfs_sync_kind {
	/* Makes or updates a node. EBUSY: done, but pages that it lost are still referenced. */
	FAMFS_SYNC_NODE = 1,
	/* Gives `id` the name that follows, in directory `arg`, displacing what has it. */
	FAMFS_SYNC_LINK,
	FAMFS_SYNC_UNLINK,
	/* Unlinks and drops a node. EBUSY: it is in use, and FAMFS_OP_RELEASE will follow. */
	FAMFS_SYNC_FORGET,
	/* Repeats the question that NODE or FORGET answered with EBUSY. */
	FAMFS_SYNC_PROBE,
	/* Begins sending the whole tree again; SWEEP then forgets each node that was not sent. */
	FAMFS_SYNC_MARK,
	FAMFS_SYNC_SWEEP,
	/* The famfs_sync_extents that follow, with offsets in the file, are present. */
	FAMFS_SYNC_PRESENT,
	/* A famfs_sync_usage follows. */
	FAMFS_SYNC_USAGE,
	/* For good: calls fail with ENODEV and mappings with SIGBUS. */
	FAMFS_SYNC_FAIL,
};

/* Each op starts on a multiple of 8 bytes. */
struct famfs_sync_op {
	__u32 kind;
	__u32 length; /* of what follows, without padding */
	__u64 id;
	__u64 arg;
	__s32 result; /* out: 0 or a negative errno */
	__u32 reserved;
};

#define FAMFS_NODE_PARTIAL 0x1U /* ranges are absent until FAMFS_SYNC_PRESENT says otherwise */
#define FAMFS_NODE_CACHED 0x2U	/* the contents can't be written */

/* Followed by a file's extents in order, or by a symlink's target of `size` bytes. */
struct famfs_sync_node {
	__u64 size;
	__s64 mtime, ctime;
	__u32 mode, uid, gid, nlink;
	__u32 version; /* of the contents: a new one invalidates this host's lines */
	__u32 flags;
};

struct famfs_sync_extent {
	__u64 offset; /* in the pool; 0 where a partial file has no space yet */
	__u64 length;
};

struct famfs_sync_usage {
	__u64 size, free; /* bytes */
	__u64 files, files_max;
};

#define FAMFS_SYNC_MAX (1U << 30)

/*
 * Lookups see all of a batch or none. A malformed op fails the call and changes
 * nothing; one that does not fit the tree gets its own result and is skipped.
 * By the return, nothing reaches space that the batch took away, except as EBUSY
 * says. The call returns how many results are not 0; only those are written.
 */
struct famfs_ioc_sync {
	__u64 ops; /* address */
	__u64 length;
};

/* ---- Requests ---- */

enum famfs_op {
	FAMFS_OP_CATCH_UP = 1, /* before a lookup in `dir`, or its listing */
	FAMFS_OP_STATFS,       /* send FAMFS_SYNC_USAGE */
	FAMFS_OP_CREATE,       /* dir, name, mode, uid, gid; `hold` may ask for WRITE -> id */
	FAMFS_OP_MKDIR,	       /* dir, name, mode, uid, gid -> id */
	FAMFS_OP_SYMLINK,      /* dir, name, uid, gid, the target as second name -> id */
	FAMFS_OP_UNLINK,       /* dir, name, id */
	FAMFS_OP_RMDIR,	       /* dir, name, id */
	FAMFS_OP_RENAME,       /* dir, name, id, to_dir, second name, to_id, renameat2's flags */
	FAMFS_OP_SETATTR,      /* id, and the fields that FAMFS_ATTR_* flags name */
	FAMFS_OP_HOLD,	       /* id: publish as the flags say, then hold exactly `hold` */
	FAMFS_OP_GROW,	       /* id, size -> the room granted, until a close, unlock or truncate */
	FAMFS_OP_RELEASE,      /* id is worth a FAMFS_SYNC_PROBE */
	FAMFS_OP_FETCH,	       /* id, offset, size: make present */
	FAMFS_OP_CALL,	       /* id, uid, gid, FAMFS_CALLER_CONFINED, data -> data */
};

#define FAMFS_ATTR_MODE 0x1U
#define FAMFS_ATTR_UID 0x2U
#define FAMFS_ATTR_GID 0x4U
#define FAMFS_ATTR_MTIME 0x8U
#define FAMFS_ATTR_SIZE 0x10U

/* What the host as a whole holds of a file. A lock that is taken elsewhere is EAGAIN. */
#define FAMFS_HOLD_WRITE 0x1U
#define FAMFS_HOLD_SHARED 0x2U
#define FAMFS_HOLD_EXCLUSIVE 0x4U
#define FAMFS_HOLD_LOCKS (FAMFS_HOLD_SHARED | FAMFS_HOLD_EXCLUSIVE)
#define FAMFS_HOLD_SPACE 0x8U /* FAMFS_IOC_HELD only: NODE or FORGET answered EBUSY */
#define FAMFS_HOLD_OPEN 0x10U /* with FAMFS_MOUNT_ASKS: it is open, or its pages are pinned */

#define FAMFS_PUBLISH_WROTE 0x1U /* the file was written and written back: size, mtime */

#define FAMFS_CALLER_CONFINED 0x1U /* its root directory is not the server's */

#define FAMFS_CALL_SIZE 4096
#define FAMFS_REQUEST_DATA_MAX 4352

/* Before replying, the server syncs whatever the request changed. */
struct famfs_request {
	__u64 unique;
	__u32 op;
	__u32 flags;
	__u64 id, dir;
	__u64 to_id, to_dir;
	__u64 offset, size;
	__s64 mtime;
	__u32 mode, uid, gid;
	__u32 hold;
	__u32 idle;   /* workers still waiting on this queue */
	__u32 length; /* of the data: up to two names, each ended by NUL, or a call's bytes */
};

/* Replies to the last request, and waits for the next. */
struct famfs_ioc_serve {
	__u64 unique; /* of the request being answered, or 0; the module zeroes it once taken */
	__u64 value;
	__s32 error; /* 0 or a negative errno */
	__u32 queue; /* the CPU that this worker is bound to */
	struct famfs_request request;
	char data[FAMFS_REQUEST_DATA_MAX];
};

struct famfs_held {
	__u64 id;
	__u64 room; /* granted by an earlier server */
	__u32 hold;
	__u32 reserved;
};

struct famfs_ioc_held {
	__u64 after; /* lists ids above this one, in order */
	__u32 count; /* out; 0 at the end */
	__u32 reserved;
	struct famfs_held held[128];
};

struct famfs_ioc_call {
	__u8 data[FAMFS_CALL_SIZE];
};

#define FAMFS_IOC_TYPE 0xfa

/* Returns FAMFS_ABI_VERSION. */
#define FAMFS_IOC_VERSION _IO(FAMFS_IOC_TYPE, 0x40)
/*
 * The argument is a descriptor of a pmem or dax device. Returns a new one, close-on-exec,
 * that maps any 4 KiB-aligned part of it shared and directly, with the same access.
 */
#define FAMFS_IOC_WINDOW _IO(FAMFS_IOC_TYPE, 0x41)
#define FAMFS_IOC_CREATE _IOW(FAMFS_IOC_TYPE, 0x42, struct famfs_ioc_create)
/* EBUSY while the mount has a server. From here on requests wait for this one. */
#define FAMFS_IOC_ATTACH _IOWR(FAMFS_IOC_TYPE, 0x43, struct famfs_ioc_attach)
/* Replaces the anchor and the cookie. */
#define FAMFS_IOC_ANCHOR _IOW(FAMFS_IOC_TYPE, 0x44, struct famfs_ioc_anchor)
#define FAMFS_IOC_SYNC _IOW(FAMFS_IOC_TYPE, 0x45, struct famfs_ioc_sync)
/*
 * ECANCELED: nobody was waiting for the reply any more, and no request was taken.
 * ESHUTDOWN: the mount is gone, and nothing reaches the pool through it.
 */
#define FAMFS_IOC_SERVE _IOWR(FAMFS_IOC_TYPE, 0x46, struct famfs_ioc_serve)
/* What a new server must hold again. */
#define FAMFS_IOC_HELD _IOWR(FAMFS_IOC_TYPE, 0x47, struct famfs_ioc_held)
/* On any file or directory of a mount: opaque to the module. ENOTCONN with no server. */
#define FAMFS_IOC_CALL _IOWR(FAMFS_IOC_TYPE, 0x48, struct famfs_ioc_call)

#endif
