/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The module's private header.
 *
 * Locks, outermost first:
 *
 *   the VFS's i_rwsem, or famfs_inode.range_lock	held across requests
 *   famfs_inode.hold_lock				held across requests
 *   famfs_device.clients_lock
 *   famfs_mount.tree_lock
 *   famfs_inode.map_lock, then famfs_inode.chunk_lock
 *   famfs_mount.members_lock
 *
 * The last four lines are never held across a request or a fault on user memory,
 * so the server's SYNC, which takes only those, can't wait for its own reply.
 */
#ifndef FAMFS_PRIVATE_H
#define FAMFS_PRIVATE_H

#include <linux/completion.h>
#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/mm.h>
#include <linux/rbtree.h>
#include <linux/siphash.h>
#include <linux/slab.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "compat.h"
#include "uapi/famfs_chunks.h"
#include "uapi/famfs_kernel.h"

#define FAMFS_SIZE_MAX (1ULL << 46)
#define FAMFS_DEVICE_SIZE_MAX (1ULL << FAMFS_KERNEL_DEVICE_SHIFT)

/* ---- device.c: the memory behind a pool ---- */

struct famfs_range {
	u64 offset, length;
	phys_addr_t phys;
};

struct famfs_device {
	struct list_head link;
	unsigned int users; /* under the list's lock */
	dev_t number;
	bool is_pmem;
	enum famfs_page_kind page_kind;
	bool dead;    /* unbound, or failed as a whole */
	bool unbound; /* so `ranges` may be another's by now; under the device's lock */
	u64 size;     /* a partition may grow */
	unsigned int range_count;
	struct famfs_range *ranges;
	struct xarray poison;  /* by page */
	struct xarray claimed; /* bytes of each 2 MiB: see pages.c */
	struct mutex claim_lock;
	struct device *dev;
	struct dax_device *dax;
	u64 dax_offset;
	struct notifier_block unbind, machine_check;
	struct mutex clients_lock;
	struct list_head clients;
};

/* A user of a device. `revoke` waits for accesses under way, and zaps all mappings. */
struct famfs_client {
	struct list_head link;
	struct famfs_device *device;
	bool is_aperture;
	void (*revoke)(struct famfs_client *client);
};

bool famfs_pool_writable(struct file *pool);
int famfs_device_join(struct famfs_client *client, struct file *pool);
void famfs_device_leave(struct famfs_client *client);

/* ---- memory.c: touching that memory ---- */

u64 famfs_locate(struct famfs_device *device, u64 offset, u64 length, phys_addr_t *phys);
u64 famfs_span(struct famfs_device *device, u64 offset, u64 length, phys_addr_t *phys);
void famfs_poison(struct famfs_device *device, u64 offset);
void famfs_flush(struct famfs_device *device, u64 offset, u64 length, bool invalidate);
u64 famfs_probe(struct famfs_device *device, u64 offset, phys_addr_t phys, u64 length);
bool famfs_referenced(struct famfs_device *device, u64 offset, u64 length);
bool famfs_await_unreferenced(struct famfs_device *device, u64 offset, u64 length,
			      unsigned long deadline);
bool famfs_fault_range(struct vm_fault *vmf, unsigned int order, u64 *pos);
vm_fault_t famfs_insert(struct vm_fault *vmf, unsigned int order, struct famfs_device *device,
			u64 offset);
vm_fault_t famfs_insert_zeros(struct vm_fault *vmf);
void famfs_memory_init(void);

/* ---- pages.c: what page tables and futexes need of a page ---- */

int famfs_pages_init(void);
void famfs_pages_exit(void);
int famfs_pages_claim(struct famfs_device *device, u64 offset);
void famfs_pages_release(struct famfs_device *device);

/* ---- aperture.c ---- */

int famfs_aperture_open(int pool_fd);

/* ---- map.c: a checked extent list, which never changes ---- */

struct famfs_map {
	struct famfs_map *next; /* in a node's retired list */
	u64 lost_from;		/* once retired: the file keeps what lies below */
	u32 count;
	struct {
		u64 start;  /* in the file; one more entry ends the list */
		u64 offset; /* in the pool, or 0 */
	} extents[];
};

struct famfs_mount;

int famfs_map_check(const struct famfs_mount *mount, const struct famfs_sync_node *attr,
		    const struct famfs_sync_extent *extents, u32 count);
struct famfs_map *famfs_map_new(const struct famfs_sync_extent *extents, u32 count);
void famfs_map_free_list(struct famfs_map **list);
u64 famfs_map_find(const struct famfs_map *map, u64 pos, u64 *offset);
u64 famfs_map_differs(const struct famfs_map *old, const struct famfs_map *new, u64 *pos,
		      bool *lost);
u64 famfs_map_diverges(const struct famfs_map *old, const struct famfs_map *new);
bool famfs_map_referenced(struct famfs_mount *mount, const struct famfs_map *map, u64 pos, u64 end);
int famfs_map_flush(struct famfs_mount *mount, const struct famfs_map *map, u64 pos, u64 end,
		    bool invalidate);

static inline u64 famfs_map_bytes(const struct famfs_map *map)
{
	return map ? map->extents[map->count].start : 0;
}

/* ---- tree.c: every name and extent list, apart from the VFS's caches ---- */

/* What few nodes have. */
struct famfs_rare {
	struct hlist_head aliases;
	u8 *xattrs; /* as in FAMFS_SYNC_XATTRS */
	u32 xattrs_length;
};

/*
 * Under tree_lock, unless stated. Each further name of a file is an alias: a node with no id and
 * a mode of 0. The file's own name may go before those do.
 */
struct famfs_node {
	struct rb_node by_id, by_name;
	u64 id;
	u64 hash; /* of the name, and its position for readdir */
	struct famfs_node *parent;
	char *name;
	union {
		struct rb_root children;
		char *target; /* never changes */
		dev_t rdev;   /* likewise */
		struct {
			struct famfs_node *of;
			struct hlist_node next_alias;
		};
		struct {
			struct famfs_map *map; /* changing it also takes the inode's map_lock */
			struct famfs_map *retired;
			struct xarray *present; /* like the map */
		};
	};
	struct famfs_sync_node attr; /* as the server last said */
	s64 atime;		     /* read with no lock */
	u64 space;
	struct famfs_rare *rare;
	struct list_head retired_link;
	refcount_t refs; /* the tree's and the inode's */
	atomic_t opens;	 /* -1 once no open may follow */
	u32 moves;	 /* counts changes of name; read with no lock */
	u32 epoch;	 /* in which it was last sent */
	u8 name_length;
	u8 held;	   /* FAMFS_HOLD_*, as the server has confirmed; under hold_lock */
	bool removed;	   /* forgotten by the server */
	bool unconfirmed;  /* its name has yet to be sent in this epoch */
	bool has_holders;  /* of ranges; under range_lock */
	bool was_mapped;   /* so its pages may be pinned; set under map_lock */
	bool pinned_dirty; /* stores may have come after the last write-back; likewise */
};

/* What a name leads to. */
static inline struct famfs_node *famfs_node_behind(struct famfs_node *entry)
{
	return entry && !entry->attr.mode ? entry->of : entry;
}

int famfs_tree_init(void);
void famfs_tree_exit(void);
struct famfs_rare *famfs_node_rare(struct famfs_node *node);
struct famfs_node *famfs_name_next(struct famfs_node *node, struct famfs_node *entry);
void famfs_name_remove(struct famfs_node *entry);
struct famfs_node *famfs_node_new(struct famfs_mount *mount, u64 id, umode_t mode);
void famfs_node_put(struct famfs_node *node);
struct famfs_node *famfs_node_from(struct famfs_mount *mount, u64 id);
struct famfs_node *famfs_node_find(struct famfs_mount *mount, u64 id);
struct famfs_node *famfs_node_next(struct famfs_node *node);
struct famfs_node *famfs_child_from(struct famfs_node *dir, u64 hash);
struct famfs_node *famfs_child_next(struct famfs_node *node);
struct famfs_node *famfs_child_find(struct famfs_mount *mount, struct famfs_node *dir,
				    const char *name, u32 length);
int famfs_node_link(struct famfs_mount *mount, struct famfs_node *node, struct famfs_node *dir,
		    const char *name, u32 length, bool only);
void famfs_node_unlink(struct famfs_node *node);
void famfs_node_erase(struct famfs_mount *mount, struct famfs_node *node);
void famfs_tree_free(struct famfs_mount *mount);

/* ---- present.c ---- */

void famfs_present_forget(struct famfs_node *node);
int famfs_present_mark(struct famfs_node *node, struct inode *inode, u64 pos, u64 length);
u64 famfs_present_run(const struct famfs_node *node, u64 pos);

/* ---- channel.c: requests to the server ---- */

enum famfs_channel_state {
	FAMFS_NO_SERVER,
	FAMFS_STARTING, /* a server has no worker yet */
	FAMFS_SERVING,
	FAMFS_SHUT,
};

struct famfs_queue;

struct famfs_channel {
	enum famfs_channel_state state;
	struct mutex lock;	    /* for changes of state */
	struct famfs_queue *queues; /* one for each CPU */
	unsigned int spare;	    /* serves the CPUs that have no worker */
	atomic_t orphans;	    /* requests in the server that nobody waits for */
	atomic_t unread;	   /* replies that give a hold, whose callers have yet to note it */
	wait_queue_head_t changed; /* state, orphans or the lease */
};

struct famfs_call {
	struct list_head link;
	struct completion done;
	refcount_t refs;
	bool taken, finished, orphan; /* under the queue's lock */
	bool answered;		      /* the result is the server's, not the channel's */
	int error;
	u64 value;
	atomic_t *unread; /* counts it until its last reference goes */
	struct path root; /* of a FAMFS_OP_CALL's caller; only compared, so with no reference */
	struct famfs_request request;
	char data[];
};

int famfs_channel_init(struct famfs_channel *channel);
void famfs_channel_free(struct famfs_channel *channel);
int famfs_channel_connect(struct famfs_channel *channel);
void famfs_channel_close(struct famfs_channel *channel, enum famfs_channel_state state);
bool famfs_channel_connected(const struct famfs_channel *channel);
long famfs_channel_serve(struct famfs_channel *channel, struct famfs_ioc_serve __user *arg);
struct famfs_call *famfs_call_new(u32 op, u64 id, u32 length);
void famfs_call_put(struct famfs_call *call);
long famfs_patience(u64 bytes);
int famfs_call(struct famfs_mount *mount, struct famfs_call *call);
int famfs_ask(struct famfs_mount *mount, const struct famfs_request *request, u64 *value);

/* ---- mount.c: what a server and a superblock share ---- */

#define FAMFS_WALKER_BITS 8

/* For moves.c. */
struct famfs_moves {
	atomic_t count; /* of dentries that have followed their directories */
	atomic64_t walkers[1 << FAMFS_WALKER_BITS];
	struct task_struct *standing_back; /* only compared, so it has no reference */
	unsigned long first_clash, last_clash;
};

struct famfs_mount {
	struct kref refs;
	u64 data_start;
	/* A change of a member takes tree_lock and members_lock. */
	struct famfs_member *members[FAMFS_KERNEL_DEVICES];
	u64 sizes[FAMFS_KERNEL_DEVICES]; /* also of those that this host lacks */
	struct rw_semaphore members_lock;
	struct rcu_head rcu;
	bool coherent, read_only;
	enum famfs_page_kind page_kind;
	bool asks;   /* FAMFS_MOUNT_ASKS */
	bool ranges; /* FAMFS_MOUNT_RANGES */
	atomic64_t last_holder;
	struct famfs_moves moves;
	bool failed;   /* FAMFS_SYNC_FAIL */
	bool lost_hub; /* the anchor's device is dead */
	siphash_key_t name_key;
	struct famfs_channel channel;

	struct rw_semaphore tree_lock; /* for all down to the next gap */
	struct rb_root nodes;
	struct list_head retired_nodes; /* nodes whose space the server holds for us */
	struct famfs_sync_usage usage;
	struct super_block *sb; /* while inodes may be looked up */
	struct file *anchor;
	u64 cookie;
	u8 note[FAMFS_NOTE_SIZE];
	u32 epoch;	 /* counts FAMFS_SYNC_MARK */
	u32 move_cookie; /* of the last FAMFS_EVENT_MOVED_FROM */
	bool was_mounted, unmounted;

	struct mutex lease_lock;
	ktime_t renewed, lease_end;
	bool lapsed;
	struct delayed_work lapser;

	struct delayed_work reaper;
	bool lingering; /* unmounted with pages pinned: the reaper holds a reference */
	spinlock_t unsettled_lock;
	struct list_head unsettled; /* inodes, each with a reference */
	struct delayed_work settler;
};

extern struct workqueue_struct *famfs_workqueue;

struct famfs_mount *famfs_mount_new(const struct famfs_ioc_create *args);
void famfs_mount_put(struct famfs_mount *mount);
int famfs_mount_anchor(struct famfs_mount *mount, int anchor_fd, u64 cookie);
void famfs_mount_revoke(struct famfs_mount *mount);

static inline bool famfs_failed(const struct famfs_mount *mount)
{
	return READ_ONCE(mount->failed) || READ_ONCE(mount->lost_hub);
}

/* ---- members.c: a mount's devices ---- */

int famfs_members_init(struct famfs_mount *mount, int pool_fd, u64 size);
void famfs_members_free(struct famfs_mount *mount);
int famfs_members_set(struct famfs_mount *mount, const struct famfs_ioc_device *args);
int famfs_members_check_anchor(const struct famfs_mount *mount, const struct file *anchor);
bool famfs_members_cover(const struct famfs_mount *mount, u64 offset, u64 length);
struct famfs_device *famfs_member_at(const struct famfs_mount *mount, u64 *offset, u64 length);

/* ---- lease.c: how long the pool may be used with no word from a server ---- */

void famfs_lease_init(struct famfs_mount *mount);
int famfs_lease_renew(struct famfs_mount *mount, unsigned long ms);
long famfs_lease_left(struct famfs_mount *mount);
int famfs_lease_await(struct famfs_mount *mount);

/* ---- retired.c: space that is gone from the tree, and still reachable ---- */

int famfs_retire(struct famfs_mount *mount, struct famfs_node *node, struct famfs_map *map);
/* If it says no, the pages are fit to be given up. */
bool famfs_node_pinned(struct famfs_mount *mount, struct famfs_node *node);
int famfs_retired_probe(struct famfs_mount *mount, struct famfs_node *node);
int famfs_retired_release(struct famfs_mount *mount, u64 id);
void famfs_retired_unmounted(struct famfs_mount *mount);
void famfs_retired_reap(struct work_struct *work);

/* ---- batch.c ---- */

long famfs_apply_batch(struct famfs_mount *mount, const struct famfs_ioc_sync *args);

/* ---- events.c: other hosts' changes, for inotify ---- */

void famfs_report(struct famfs_mount *mount, const struct famfs_sync_op *op);

/* ---- xattr.c: extended attributes and ACLs ---- */

extern const struct xattr_handler *famfs_xattr_handlers[];

int famfs_xattrs_check(const u8 *xattrs, u32 length);
int famfs_xattrs_replace(struct famfs_node *node, struct inode *inode, const u8 *xattrs,
			 u32 length);
ssize_t famfs_listxattr(struct dentry *dentry, char *names, size_t size);
struct posix_acl *famfs_get_acl(struct inode *inode, int type, bool rcu);
int famfs_set_acl(famfs_idmap *idmap, famfs_acl_target *target, struct posix_acl *acl, int type);

/* What nodes of every type have. */
#define FAMFS_ATTRIBUTE_OPS                                                                        \
	.getattr = famfs_getattr, .setattr = famfs_setattr, .listxattr = famfs_listxattr,          \
	.FAMFS_GET_ACL = famfs_get_acl, .set_acl = famfs_set_acl

/* ---- inode.c ---- */

struct famfs_inode {
	struct famfs_node *node;

	/* Shared: an access to the file's memory. Exclusive: a change of what it may reach. */
	struct rw_semaphore map_lock;
	struct mutex chunk_lock; /* between sharers that change `chunks` */
	struct famfs_chunks chunks;
	u64 chunk_room;
	u8 few_chunks[8];
	u64 room;	 /* the size that writes may reach with no request */
	bool owns_size;	 /* i_size is ahead of the server's */
	bool wrote;	 /* since the last publication; so is mtime */
	bool publishing; /* and so they remain until the server has replied */
	u64 unfetched;	 /* the complement of where a fault's fetch failed, for its retry */

	struct mutex hold_lock; /* across each request about what this host holds */
	atomic_t writers, shared, exclusive;
	atomic_t users; /* the node's opens, less those that only await their release */
	u64 granted;	/* the room that the server believes us to have */
	bool in_doubt;	/* the server may hold other than node->held */
	bool wanted;	/* FAMFS_NODE_WANTED, until we have made way */
	struct list_head unsettled;

	struct mutex range_lock; /* keeps the kernel's locked ranges and the server's alike */
	struct list_head holders;

	atomic_t moving; /* lookups that may be moving a directory's dentry */
	u32 moved;	 /* the mount's count of moves, after this one's last */

	struct inode vfs;
};

static inline struct famfs_inode *FAMFS_I(const struct inode *inode)
{
	return container_of(inode, struct famfs_inode, vfs);
}

static inline struct famfs_mount *FAMFS_M(const struct inode *inode)
{
	return inode->i_sb->s_fs_info;
}

static inline u64 famfs_id(const struct inode *inode)
{
	return FAMFS_I(inode)->node->id;
}

extern const struct address_space_operations famfs_address_ops;

struct inode *famfs_iget(struct super_block *sb, struct famfs_node *node);
struct inode *famfs_ilookup(struct famfs_mount *mount, struct famfs_node *node);
void famfs_inode_refresh(struct inode *inode);
void famfs_inode_wrote(struct inode *inode);
int famfs_setattr(famfs_idmap *idmap, struct dentry *dentry, struct iattr *attr);
int famfs_getattr(famfs_idmap *idmap, const struct path *path, struct kstat *stat, u32 mask,
		  unsigned int flags);

/* ---- data.c: the cache rule and presence, for one file ---- */

/* From famfs_data_use(): the range begins in a hole. */
#define FAMFS_IN_HOLE (-ENXIO)

int famfs_data_reserve(struct inode *inode, u64 bytes);
void famfs_data_free(struct inode *inode);
void famfs_data_replace(struct inode *inode, struct famfs_map *map, bool expire);
s64 famfs_data_use(struct inode *inode, u64 pos, u64 length, bool write, u64 *offset);
int famfs_data_fetch(struct inode *inode, u64 pos, u64 length);
int famfs_data_fill(struct inode *inode, u64 pos, u64 length, u32 flags);
bool famfs_data_write_back(struct inode *inode);
void famfs_data_clean(struct inode *inode);

/* ---- hold.c: writers, locks and room, agreed with the server ---- */

#define FAMFS_SETTLE_PUBLISH 0x1U
#define FAMFS_SETTLE_YIELD 0x2U	   /* also stop using the room */
#define FAMFS_SETTLE_MAKE_WAY 0x4U /* and let another host have it; under i_rwsem */

int famfs_settle(struct inode *inode, unsigned int how);
void famfs_settle_later(struct inode *inode, unsigned long delay);
int famfs_publish_all(struct super_block *sb);
int famfs_hold_take(struct inode *inode, atomic_t *count);
void famfs_hold_given(struct inode *inode);
int famfs_hold_drop(struct inode *inode, atomic_t *count);
int famfs_grow(struct inode *inode, u64 pos, u64 end);
void famfs_settle_work(struct work_struct *work);
void famfs_settle_finish(struct famfs_mount *mount);
long famfs_list_held(struct famfs_mount *mount, struct famfs_ioc_held __user *arg);

/* ---- ranges.c: fcntl's locks ---- */

int famfs_lock(struct file *file, int command, struct file_lock *lock);
void famfs_ranges_close(struct inode *inode, fl_owner_t owner);
void famfs_ranges_settle(struct inode *inode);
void famfs_ranges_free(struct inode *inode);

/* ---- The VFS's side: super.c, namei.c, dir.c, file.c, io.c, mmap.c; control.c ---- */

int famfs_super_init(void);
void famfs_super_exit(void);
extern struct file_system_type famfs_type;
int famfs_begin_again(void);
int famfs_catch_up(struct inode *dir);
int famfs_path_gone(struct dentry *dentry);
int famfs_dir_permission(famfs_idmap *idmap, struct inode *dir, int mask);
struct dentry *famfs_splice(struct inode *inode, struct dentry *dentry);
u32 famfs_walk_began(struct famfs_mount *mount);
bool famfs_moved_since(struct inode *inode, u32 began);
extern const struct dentry_operations famfs_dentry_ops;
extern const struct inode_operations famfs_dir_inode_ops, famfs_file_inode_ops;
extern const struct file_operations famfs_dir_ops, famfs_file_ops;

int famfs_lock_pause(ktime_t *pause);
int famfs_flock(struct file *file, int command, struct file_lock *lock);
int famfs_unlock(struct file *file);
long famfs_ioctl(struct file *file, unsigned int command, unsigned long arg);
ssize_t famfs_read_iter(struct kiocb *iocb, struct iov_iter *to);
ssize_t famfs_write_iter(struct kiocb *iocb, struct iov_iter *from);
loff_t famfs_llseek(struct file *file, loff_t offset, int whence);
long famfs_fallocate(struct file *file, int mode, loff_t offset, loff_t length);
int famfs_mmap(struct file *file, struct vm_area_struct *vma);
struct famfs_mount *famfs_control_mount(int fd);

#endif
