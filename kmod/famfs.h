/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The module's private header.
 *
 * Locks, outermost first:
 *
 *   the VFS's i_rwsem, then famfs_inode.hold_lock	held across requests
 *   famfs_device.clients_lock
 *   famfs_mount.tree_lock
 *   famfs_inode.map_lock, then famfs_inode.chunk_lock
 *
 * The last three lines are never held across a request or a fault on user memory,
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
	bool pinnable; /* see compat.h */
	bool dead;     /* unbound, or failed as a whole */
	bool unbound;  /* so `ranges` may be another's by now; under the device's lock */
	u64 size;
	unsigned int range_count;
	struct famfs_range *ranges;
	struct xarray poison; /* by page of the pool */
	struct xarray owned;  /* by 2 MiB of the pool: see futex.c */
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
bool famfs_fault_range(struct vm_fault *vmf, unsigned int order, u64 *pos);
vm_fault_t famfs_insert(struct vm_fault *vmf, unsigned int order, struct famfs_device *device,
			u64 offset);
void famfs_memory_init(void);

/* ---- futex.c: what a shared futex needs of a page ---- */

int famfs_futex_init(void);
void famfs_futex_exit(void);
void famfs_futex_allow(struct famfs_device *device, u64 offset);
void famfs_futex_forget(struct famfs_device *device);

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
u64 famfs_map_diverges(const struct famfs_map *old, const struct famfs_map *new);
bool famfs_map_referenced(const struct famfs_mount *mount, const struct famfs_map *map, u64 pos,
			  u64 end);
void famfs_map_flush(const struct famfs_mount *mount, const struct famfs_map *map, u64 pos, u64 end,
		     bool invalidate);

static inline u64 famfs_map_bytes(const struct famfs_map *map)
{
	return map ? map->extents[map->count].start : 0;
}

/* ---- tree.c: every name and extent list, apart from the VFS's caches ---- */

/* Under tree_lock, unless stated. */
struct famfs_node {
	struct rb_node by_id, by_name;
	u64 id;
	u64 hash; /* of the name, and its position for readdir */
	struct famfs_node *parent;
	char *name;
	union {
		struct rb_root children;
		char *target; /* never changes */
		struct {
			struct famfs_map *map; /* changing it also takes the inode's map_lock */
			struct famfs_map *retired;
			struct xarray *present; /* like the map */
		};
	};
	struct famfs_sync_node attr; /* as the server last said */
	struct list_head retired_link;
	refcount_t refs; /* the tree's and the inode's */
	atomic_t opens;	 /* -1 once no open may follow */
	u32 moves;	 /* counts changes of name; read with no lock */
	u32 epoch;	 /* in which it was last sent */
	u8 name_length;
	u8 held;	   /* FAMFS_HOLD_*, as the server has confirmed; under hold_lock */
	bool removed;	   /* forgotten by the server */
	bool was_mapped;   /* so its pages may be pinned; set under map_lock */
	bool pinned_dirty; /* stores may have come after the last write-back; likewise */
};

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
		    const char *name, u32 length);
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
	wait_queue_head_t changed;  /* state or orphans */
};

struct famfs_call {
	struct list_head link;
	struct completion done;
	refcount_t refs;
	bool taken, finished, orphan; /* under the queue's lock */
	bool answered;		      /* the result is the server's, not the channel's */
	int error;
	u64 value;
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
	struct famfs_client client;
	u64 data_start, pool_size;
	struct rcu_head rcu;
	bool coherent, read_only;
	bool asks; /* FAMFS_MOUNT_ASKS */
	struct famfs_moves moves;
	bool failed;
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
	u32 epoch; /* counts FAMFS_SYNC_MARK */
	bool was_mounted, unmounted;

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
	return READ_ONCE(mount->failed) || READ_ONCE(mount->client.device->dead);
}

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
	u64 granted;   /* the room that the server believes us to have */
	bool in_doubt; /* the server may hold other than node->held */
	struct list_head unsettled;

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

int famfs_data_reserve(struct inode *inode, u64 bytes);
void famfs_data_free(struct inode *inode);
void famfs_data_replace(struct inode *inode, struct famfs_map *map, u64 lost_from, bool expire);
s64 famfs_data_use(struct inode *inode, u64 pos, u64 length, bool write, u64 *offset);
int famfs_data_fetch(struct inode *inode, u64 pos, u64 length);
bool famfs_data_write_back(struct inode *inode);

/* ---- hold.c: writers, locks and room, agreed with the server ---- */

#define FAMFS_SETTLE_PUBLISH 0x1U
#define FAMFS_SETTLE_YIELD 0x2U /* also stop using the room */

int famfs_settle(struct inode *inode, unsigned int how);
int famfs_hold_take(struct inode *inode, atomic_t *count);
void famfs_hold_given(struct inode *inode);
int famfs_hold_drop(struct inode *inode, atomic_t *count);
int famfs_grow(struct inode *inode, u64 size);
void famfs_settle_work(struct work_struct *work);
void famfs_settle_finish(struct famfs_mount *mount);
long famfs_list_held(struct famfs_mount *mount, struct famfs_ioc_held __user *arg);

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

int famfs_flock(struct file *file, int command, struct file_lock *lock);
int famfs_unlock(struct file *file);
long famfs_ioctl(struct file *file, unsigned int command, unsigned long arg);
ssize_t famfs_read_iter(struct kiocb *iocb, struct iov_iter *to);
ssize_t famfs_write_iter(struct kiocb *iocb, struct iov_iter *from);
long famfs_fallocate(struct file *file, int mode, loff_t offset, loff_t length);
int famfs_mmap(struct file *file, struct vm_area_struct *vma);
struct famfs_mount *famfs_control_mount(int fd);

#endif
