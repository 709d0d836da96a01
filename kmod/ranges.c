// SPDX-License-Identifier: GPL-2.0
/*
 * fcntl's locks. The kernel arbitrates within the host, so waits and deadlocks there are its own.
 * A change that it would allow goes to the server, and is noted here once that has agreed. After a
 * lost reply the server may have more than we know of, so each holder ends by unlocking everything.
 */
#include "famfs.h"

/* An owner for whom the server may have locks. Under range_lock. */
struct famfs_holder {
	struct list_head link;
	fl_owner_t owner; /* NULL once it has closed the file */
	u64 id;
	bool writes;   /* it may have an exclusive lock */
	bool has_byte; /* or one on a single byte within the file */
};

static struct famfs_holder *find_holder(struct inode *inode, fl_owner_t owner)
{
	struct famfs_holder *holder;

	list_for_each_entry(holder, &FAMFS_I(inode)->holders, link)
		if (holder->owner == owner)
			return holder;
	return NULL;
}

static struct famfs_holder *add_holder(struct inode *inode, fl_owner_t owner)
{
	struct famfs_holder *holder = kzalloc(sizeof(*holder), GFP_KERNEL_ACCOUNT);

	if (!holder)
		return NULL;
	holder->owner = owner;
	holder->id = atomic64_inc_return(&FAMFS_M(inode)->last_holder);
	list_add(&holder->link, &FAMFS_I(inode)->holders);
	WRITE_ONCE(FAMFS_I(inode)->node->has_holders, true);
	return holder;
}

static void remove_holder(struct inode *inode, struct famfs_holder *holder)
{
	list_del(&holder->link);
	kfree(holder);
	WRITE_ONCE(FAMFS_I(inode)->node->has_holders, !list_empty(&FAMFS_I(inode)->holders));
}

/* A publication that the server refused must not keep a lock for ever; one that is still due does.
 */
static int if_still_due(int err)
{
	return err == -ENOTCONN || err == -EINTR || err == -ETIMEDOUT || err == -ENOMEM ? err : 0;
}

/*
 * A writer that dies has its files closed in no useful order, and the next holder must find its
 * journal as well as its database.
 */
static int release(struct inode *inode, const struct famfs_holder *holder)
{
	const struct famfs_request request = {
		.op = FAMFS_OP_LOCK_RANGE,
		.id = famfs_id(inode),
		.holder = holder->id,
		.last = OFFSET_MAX,
	};
	int err = if_still_due(famfs_settle(inode, FAMFS_SETTLE_PUBLISH));

	/* With atomics in a mapping, a writer may have only a read lock. */
	if (!err && (holder->writes || holder->has_byte))
		err = if_still_due(famfs_publish_all(inode->i_sb));
	err = err ?: famfs_ask(FAMFS_M(inode), &request, NULL);
	return err == -ESTALE || famfs_failed(FAMFS_M(inode)) ? 0 : err;
}

/* Under range_lock. What fails is left to the settler. */
static int release_closed(struct inode *inode)
{
	struct famfs_holder *holder;
	int err = 0;

	while (!err && (holder = find_holder(inode, NULL))) {
		err = release(inode, holder);
		if (err)
			famfs_settle_later(inode, err == -EINTR ? 0 : HZ);
		else
			remove_holder(inode, holder);
	}
	return err;
}

void famfs_ranges_close(struct inode *inode, fl_owner_t owner)
{
	struct famfs_inode *fi = FAMFS_I(inode);
	struct famfs_holder *holder;

	if (!READ_ONCE(fi->node->has_holders) || !owner)
		return;
	mutex_lock(&fi->range_lock);
	holder = find_holder(inode, owner);
	if (holder) {
		holder->owner = NULL;
		release_closed(inode);
	}
	mutex_unlock(&fi->range_lock);
}

void famfs_ranges_settle(struct inode *inode)
{
	struct famfs_inode *fi = FAMFS_I(inode);

	if (!READ_ONCE(fi->node->has_holders))
		return;
	if (!mutex_trylock(&fi->range_lock)) {
		famfs_settle_later(inode, 1);
		return;
	}
	release_closed(inode);
	mutex_unlock(&fi->range_lock);
}

/* For an inode that nothing else can reach. */
void famfs_ranges_free(struct inode *inode)
{
	struct famfs_holder *holder, *next;

	list_for_each_entry_safe(holder, next, &FAMFS_I(inode)->holders, link)
		remove_holder(inode, holder);
}

static struct famfs_request describe(u32 op, struct inode *inode, const struct file_lock *lock)
{
	const unsigned char type = famfs_lock_type(lock);

	return (struct famfs_request){
		.op = op,
		.id = famfs_id(inode),
		.offset = lock->fl_start,
		.last = lock->fl_end,
		.hold = type == F_WRLCK	  ? FAMFS_HOLD_EXCLUSIVE
			: type == F_RDLCK ? FAMFS_HOLD_SHARED
					  : 0,
	};
}

static bool caller_maps_for_writing(struct file *file)
{
	struct mm_struct *mm = current->mm;
	struct vm_area_struct *vma;

	if (!mm || !mapping_writably_mapped(file->f_mapping))
		return false;
	mmap_read_lock(mm);
	for (vma = find_vma(mm, 0); vma; vma = find_vma(mm, vma->vm_end))
		if (vma->vm_file && vma->vm_file->f_mapping == file->f_mapping &&
		    (vma->vm_flags & VM_SHARED) && (vma->vm_flags & VM_WRITE))
			break;
	mmap_read_unlock(mm);
	return vma;
}

/* Says whether this host's other holders allow a lock, and takes nothing. */
static int check_here(struct file *file, struct file_lock *lock, bool wait)
{
	const unsigned int flags = famfs_lock_flags(lock);
	int err;

	famfs_lock_flags(lock) = (wait ? flags : flags & ~FL_SLEEP) | FL_ACCESS;
	err = locks_lock_file_wait(file, lock);
	famfs_lock_flags(lock) = flags;
	return err;
}

/* Under range_lock. By the reply to a grant, the tree has all that the last holder published. */
static int change_at_server(struct inode *inode, struct file_lock *lock, u32 flags)
{
	struct famfs_request request = describe(FAMFS_OP_LOCK_RANGE, inode, lock);
	struct famfs_holder *holder = find_holder(inode, famfs_lock_owner(lock));
	const bool exclusive = request.hold == FAMFS_HOLD_EXCLUSIVE;
	int err = 0;

	if (!holder && !request.hold)
		return 0;
	holder = holder ?: add_holder(inode, famfs_lock_owner(lock));
	if (!holder)
		return -ENOLCK;
	/* The next holder must find all that was written. With a mapping, the size counts too. */
	if (!request.hold || (!exclusive && holder->writes) || (flags & FAMFS_RANGE_MAPPED))
		err = if_still_due(famfs_settle(inode, FAMFS_SETTLE_PUBLISH));
	request.holder = holder->id;
	request.flags = flags;
	err = err ?: famfs_ask(FAMFS_M(inode), &request, NULL);
	if (err)
		return err;
	if (exclusive || (!request.offset && request.last == OFFSET_MAX))
		holder->writes = exclusive;
	holder->has_byte |= request.offset == request.last && request.offset < i_size_read(inode);
	if (!request.hold && !request.offset && request.last == OFFSET_MAX)
		remove_holder(inode, holder);
	return 0;
}

static int try_change(struct file *file, struct file_lock *lock, u32 flags)
{
	const unsigned int lock_flags = famfs_lock_flags(lock);
	struct inode *inode = file_inode(file);
	int err;

	if (mutex_lock_killable(&FAMFS_I(inode)->range_lock))
		return -EINTR;
	err = release_closed(inode) ?: check_here(file, lock, false);
	err = err ?: change_at_server(inode, lock, flags);
	famfs_lock_flags(lock) &= ~FL_SLEEP;
	err = err ?: locks_lock_file_wait(file, lock);
	famfs_lock_flags(lock) = lock_flags;
	mutex_unlock(&FAMFS_I(inode)->range_lock);
	return err;
}

static int set_lock(struct file *file, struct file_lock *lock, bool wait)
{
	u32 flags = wait ? FAMFS_RANGE_WAITS : 0;
	ktime_t pause = 0;
	int err;

	/* Only for such a lock does it matter: see famfs_lock_range() in the library. */
	if (famfs_lock_type(lock) == F_RDLCK && lock->fl_start == lock->fl_end &&
	    caller_maps_for_writing(file))
		flags |= FAMFS_RANGE_MAPPED;
	do {
		err = check_here(file, lock, wait) ?: try_change(file, lock, flags);
	} while (err == -EAGAIN && wait && !(err = famfs_lock_pause(&pause)));
	return err;
}

static int take_obstacle(struct file_lock *lock, const struct famfs_obstacle *found)
{
	if (!found->hold)
		return 0;
	if (found->first > found->last || found->last > OFFSET_MAX)
		return -EIO;
	famfs_lock_type(lock) = found->hold == FAMFS_HOLD_SHARED ? F_RDLCK : F_WRLCK;
	famfs_lock_pid(lock) = 0;
	lock->fl_start = found->first;
	lock->fl_end = found->last;
	return 0;
}

static int test_lock(struct file *file, struct file_lock *lock)
{
	struct inode *inode = file_inode(file);
	struct famfs_request request = describe(FAMFS_OP_TEST_RANGE, inode, lock);
	const struct famfs_holder *holder;
	struct famfs_call *call;
	int err = -ENOMEM;

	if (mutex_lock_killable(&FAMFS_I(inode)->range_lock))
		return -EINTR;
	holder = find_holder(inode, famfs_lock_owner(lock));
	request.holder = holder ? holder->id : atomic64_inc_return(&FAMFS_M(inode)->last_holder);
	request.length = sizeof(struct famfs_obstacle);
	posix_test_lock(file, lock);
	if (famfs_lock_type(lock) != F_UNLCK || !request.hold) {
		err = 0;
	} else if ((call = famfs_call_new(request.op, request.id, request.length))) {
		call->request = request;
		err = famfs_call(FAMFS_M(inode), call) ?: take_obstacle(lock, (void *)call->data);
		famfs_call_put(call);
	}
	mutex_unlock(&FAMFS_I(inode)->range_lock);
	return err;
}

/* The kernel forgets the owner's locks whatever the server says. */
static int close_owner(struct file *file, struct file_lock *lock)
{
	const int err = locks_lock_file_wait(file, lock);

	famfs_ranges_close(file_inode(file), famfs_lock_owner(lock));
	return err;
}

int famfs_lock(struct file *file, int command, struct file_lock *lock)
{
	const bool is_shared = READ_ONCE(FAMFS_M(file_inode(file))->ranges);

	if (IS_GETLK(command) && is_shared)
		return test_lock(file, lock);
	if (IS_GETLK(command)) {
		posix_test_lock(file, lock);
		return 0;
	}
	if (famfs_lock_flags(lock) & FL_CLOSE)
		return close_owner(file, lock);
	return is_shared ? set_lock(file, lock, IS_SETLKW(command))
			 : locks_lock_file_wait(file, lock);
}
