/* SPDX-License-Identifier: LGPL-2.1-or-later OR GPL-2.0 */
/*
 * What famfs.ko and user space say to each other. docs/module.md has the reasons.
 *
 * A mount server opens FAMFS_CONTROL_PATH, and that descriptor is its channel:
 * CREATE a mount, SYNC the tree into it, mount(2) it with "fd=N", and SERVE.
 * Whoever has a copy of the descriptor can go on in its place. Once all are closed,
 * requests fail, and the next server comes by ATTACH.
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
#define FAMFS_KERNEL_XATTR_MAX 4096   /* of one value */
#define FAMFS_KERNEL_XATTRS_MAX 65536 /* of a FAMFS_SYNC_XATTRS */
#define FAMFS_KERNEL_BLOCK 4096	      /* extents are multiples of it */

/* An offset in the pool has its device's number on top. */
#define FAMFS_KERNEL_DEVICES 17
#define FAMFS_KERNEL_DEVICE_SHIFT 46

/* A file made under such a name is a draft: unlisted, and published by renaming it. */
#define FAMFS_DRAFT_PREFIX "\001famfs-draft\001"

/* ---- Mounts ---- */

#define FAMFS_MOUNT_COHERENT 0x1U
/* Each lookup and listing catches up, and a file is open only while FAMFS_HOLD_OPEN is held. */
#define FAMFS_MOUNT_ASKS 0x2U
/* The server knows of fcntl's locks. Without this they count only on this host. */
#define FAMFS_MOUNT_RANGES 0x4U
#define FAMFS_NOTE_SIZE 1024

struct famfs_ioc_create {
	__u32 abi; /* FAMFS_ABI_VERSION, or the result is EPROTO */
	__u32 flags;
	__s32 pool_fd;	  /* device 0; if read-only, so is the mount */
	__s32 anchor_fd;  /* held until nothing on this host can reach the pool through the mount */
	__u64 data_start; /* on any device, extents below it are refused */
	__u64 pool_size;  /* of device 0 */
	__u64 cookie;	  /* kept for the next server, like the note */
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

struct famfs_ioc_device {
	__u32 number;
	__s32 fd;    /* -1 if this host lacks it */
	__u64 size;  /* that the pool uses of it. With 0, no `fd` and no token, it has left */
	__u64 token; /* tells it from other devices that have had the number */
};

struct famfs_ioc_options {
	__u32 flags; /* FAMFS_MOUNT_ASKS and FAMFS_MOUNT_RANGES */
	__u32 reserved;
	__u8 note[FAMFS_NOTE_SIZE];
};

/* ---- Changing the tree ---- */

enum famfs_sync_kind {
	/* Makes or updates a node. EBUSY: done, but pages that it lost are still referenced. */
	FAMFS_SYNC_NODE = 1,
	/* Makes what follows the only name of `id`, in directory `arg`, displacing what has it. */
	FAMFS_SYNC_LINK,
	/* Takes all its names away. */
	FAMFS_SYNC_UNLINK,
	/* Unlinks and drops a node. EBUSY: it is in use, and FAMFS_OP_RELEASE will follow. */
	FAMFS_SYNC_FORGET,
	/* Repeats the question that NODE or FORGET answered with EBUSY. */
	FAMFS_SYNC_PROBE,
	/* Begins sending the whole tree again; SWEEP then forgets what was not sent. */
	FAMFS_SYNC_MARK,
	FAMFS_SYNC_SWEEP,
	/* The famfs_sync_extents that follow, with offsets in the file, are present. */
	FAMFS_SYNC_PRESENT,
	/* A famfs_sync_usage follows. */
	FAMFS_SYNC_USAGE,
	/* For good: calls fail with ENODEV and mappings with SIGBUS. */
	FAMFS_SYNC_FAIL,
	/* As LINK, but it keeps its other names. Not for a directory. */
	FAMFS_SYNC_ALIAS,
	/* Takes the name that follows out of directory `arg`, if it leads to `id`. */
	FAMFS_SYNC_UNNAME,
	/* Replaces all. For each: the name, a NUL, the value's length as __le16, and the value. */
	FAMFS_SYNC_XATTRS,
	/* Tells watchers of another's change to `id`. A famfs_sync_event follows. */
	FAMFS_SYNC_EVENT,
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
#define FAMFS_NODE_SPARSE 0x4U	/* it may have holes */
#define FAMFS_NODE_WANTED 0x8U	/* another host waits to change its size: see FAMFS_MAKE_WAY */
#define FAMFS_NODE_XATTRS 0x10U /* it keeps those from FAMFS_SYNC_XATTRS */
#define FAMFS_NODE_MORE 0x20U	/* a famfs_sync_more comes before the extents or the target */

/* Followed by a file's extents in order, or by a symlink's target of `size` bytes. */
struct famfs_sync_node {
	__u64 size;
	__s64 mtime, ctime;
	__u32 mode, uid, gid, nlink;
	__u32 version; /* of the contents: a new one invalidates this host's lines */
	__u32 flags;
};

struct famfs_sync_more {
	__s64 atime;
	__u64 space; /* bytes of the pool that it takes */
	__u32 rdev;  /* as mknod(2) takes it */
	__u32 reserved;
};

struct famfs_sync_extent {
	__u64 offset; /* in the pool; 0 for a hole, or where a partial file has no space yet */
	__u64 length;
};

struct famfs_sync_usage {
	__u64 size, free; /* bytes */
	__u64 files, files_max;
};

enum famfs_sync_event_kind {
	/* These are followed by a name in directory `arg`. */
	FAMFS_EVENT_CREATED = 1,
	FAMFS_EVENT_DELETED,
	FAMFS_EVENT_MOVED_FROM,
	FAMFS_EVENT_MOVED_TO, /* pairs with the MOVED_FROM before it */
	/* These by nothing. */
	FAMFS_EVENT_MODIFIED,
	FAMFS_EVENT_ATTRIBUTES,
	FAMFS_EVENT_CLOSED, /* by a writer */
	FAMFS_EVENT_GONE,   /* it has lost its last name */
};

struct famfs_sync_event {
	__u32 kind;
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

/*
 * For a new node, `flags` are the bits that the umask has taken from `mode`: a default ACL gives
 * them back. `own_size` is the file's size while that is ahead of the server's, or else 0.
 */
enum famfs_op {
	FAMFS_OP_CATCH_UP = 1, /* before a lookup in `dir`, or its listing */
	FAMFS_OP_STATFS,       /* id: send FAMFS_SYNC_USAGE -> a famfs_statfs as data */
	FAMFS_OP_CREATE,       /* dir, name, mode, uid, gid; `hold` may ask for WRITE -> id */
	FAMFS_OP_MKDIR,	       /* dir, name, mode, uid, gid -> id */
	FAMFS_OP_SYMLINK,      /* dir, name, uid, gid, the target as second name -> id */
	FAMFS_OP_UNLINK,       /* dir, name, id */
	FAMFS_OP_RMDIR,	       /* dir, name, id */
	FAMFS_OP_RENAME,       /* dir, name, id, to_dir, second name, to_id, renameat2's flags */
	FAMFS_OP_SETATTR,      /* id, and the fields that FAMFS_ATTR_* flags name */
	FAMFS_OP_HOLD,	       /* id: publish as the flags say, then hold exactly `hold` */
	FAMFS_OP_GROW,	     /* id, own_size, a write from offset up to size -> the room granted */
	FAMFS_OP_RELEASE,    /* id is worth a FAMFS_SYNC_PROBE */
	FAMFS_OP_FETCH,	     /* id, offset, size: make present */
	FAMFS_OP_CALL,	     /* id, uid, gid, FAMFS_CALLER_CONFINED, data -> data */
	FAMFS_OP_MKNOD,	     /* dir, name, mode with the type, uid, gid, rdev -> id */
	FAMFS_OP_TMPFILE,    /* as CREATE with WRITE, but with no name */
	FAMFS_OP_LINK,	     /* dir, name, id */
	FAMFS_OP_SET_XATTR,  /* id, name, FAMFS_XATTR_* flags; the rest of the data is the value */
	FAMFS_OP_FILL,	     /* id, offset, size, FAMFS_FILL_FAULT: give the holes there space */
	FAMFS_OP_ALLOCATE,   /* id, offset, size, fallocate's flags */
	FAMFS_OP_LOCK_RANGE, /* id, holder, offset, last, FAMFS_RANGE_* flags; `hold` 0 unlocks */
	FAMFS_OP_TEST_RANGE, /* id, holder, offset, last, hold -> a famfs_obstacle as data */
};

#define FAMFS_ATTR_MODE 0x1U
#define FAMFS_ATTR_UID 0x2U
#define FAMFS_ATTR_GID 0x4U
#define FAMFS_ATTR_MTIME 0x8U
#define FAMFS_ATTR_SIZE 0x10U
#define FAMFS_ATTR_ATIME 0x20U
/* The mode and owner seem to be so already, and a publication is due that will set the ctime. */
#define FAMFS_ATTR_IF_CHANGED 0x40U

#define FAMFS_XATTR_CREATE 0x1U
#define FAMFS_XATTR_REPLACE 0x2U
#define FAMFS_XATTR_REMOVE 0x4U
#define FAMFS_XATTR_DROP_SETGID 0x8U /* with an ACL: the mode loses that bit */

#define FAMFS_FILL_FAULT 0x1U /* it is for a mapping */

#define FAMFS_RANGE_MAPPED 0x1U /* the holder has the file mapped shared, for writing */
#define FAMFS_RANGE_WAITS 0x2U	/* after EAGAIN it asks again */

/* In bytes, for the tree that a node lies in. With a `size` of 0, FAMFS_SYNC_USAGE counts. */
struct famfs_statfs {
	__u64 size, free, available;
	__u64 files;
};

struct famfs_obstacle {
	__u64 first, last;
	__u32 hold; /* FAMFS_HOLD_SHARED or FAMFS_HOLD_EXCLUSIVE; 0 if nothing is in the way */
	__u32 reserved;
};

/* What the host as a whole holds of a file. A lock that is taken elsewhere is EAGAIN. */
#define FAMFS_HOLD_WRITE 0x1U
#define FAMFS_HOLD_SHARED 0x2U
#define FAMFS_HOLD_EXCLUSIVE 0x4U
#define FAMFS_HOLD_LOCKS (FAMFS_HOLD_SHARED | FAMFS_HOLD_EXCLUSIVE)
#define FAMFS_HOLD_SPACE 0x8U	  /* FAMFS_IOC_HELD only: NODE or FORGET answered EBUSY */
#define FAMFS_HOLD_OPEN 0x10U	  /* with FAMFS_MOUNT_ASKS: it is open, or its pages are pinned */
#define FAMFS_HOLD_RANGES 0x20U	  /* FAMFS_IOC_HELD only: ranges may be locked */
#define FAMFS_HOLD_NAMELESS 0x40U /* FAMFS_IOC_HELD only: from TMPFILE, and not linked yet */

#define FAMFS_PUBLISH_WROTE 0x1U /* the file was written and written back: size, mtime */
/* The room has ended, as it does with a close, unlock or truncate. Another host may have it. */
#define FAMFS_MAKE_WAY 0x2U

#define FAMFS_CALLER_CONFINED 0x1U /* its root directory is not the server's */

#define FAMFS_CALL_SIZE 4096
#define FAMFS_REQUEST_DATA_MAX 4352

/* Before replying, the server syncs whatever the request changed. */
struct famfs_request {
	__u64 unique;
	__u32 op;
	__u32 flags;
	__u64 id, dir;
	union {
		__u64 to_id;
		__u64 holder; /* never 0, nor used again in the mount's life */
	};
	union {
		__u64 to_dir;
		__u64 last; /* byte of a range */
		__u64 own_size;
		__u64 rdev;
		__s64 atime;
	};
	__u64 offset, size;
	__s64 mtime;
	__u32 mode, uid, gid;
	__u32 hold;
	__u32 reserved;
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
/* Replaces the anchor and the cookie. The mount fails as a whole with the anchor's device. */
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
/* Replaces those flags and the note. */
#define FAMFS_IOC_OPTIONS _IOW(FAMFS_IOC_TYPE, 0x49, struct famfs_ioc_options)
/*
 * The mount may use the pool until so many ms after the LEASE before this one. Then its mappings
 * are taken away, its lines written back, and accesses wait for the next. With none it has no
 * limit.
 */
#define FAMFS_IOC_LEASE _IO(FAMFS_IOC_TYPE, 0x4a)
/*
 * Says what a number means from now on; send that before any extent that needs it. A device that
 * has the token already stays, and gets the size. Where this host lacks the memory, accesses fail
 * with EIO or SIGBUS. EMEDIUMTYPE: it can't be mapped in the same way as the first.
 */
#define FAMFS_IOC_DEVICE _IOW(FAMFS_IOC_TYPE, 0x4b, struct famfs_ioc_device)

#endif
