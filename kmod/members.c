// SPDX-License-Identifier: GPL-2.0
/* A mount's devices, by the numbers that its extents give them. They come and go while it is in
 * use. */
#include <linux/file.h>

#include "famfs.h"

struct famfs_member {
	struct famfs_client client;
	struct famfs_mount *mount;
	u64 token;
};

static bool is_open_on(const struct file *file, const struct famfs_device *device)
{
	const struct inode *inode = file_inode(file);

	return inode->i_rdev == device->number &&
	       (device->is_pmem ? S_ISBLK(inode->i_mode) : S_ISCHR(inode->i_mode));
}

static void revoke_member(struct famfs_client *client)
{
	struct famfs_mount *mount = container_of(client, struct famfs_member, client)->mount;

	down_write(&mount->tree_lock);
	if (READ_ONCE(client->device->dead) && mount->anchor &&
	    is_open_on(mount->anchor, client->device))
		WRITE_ONCE(mount->lost_hub, true);
	famfs_mount_revoke(mount);
	up_write(&mount->tree_lock);
	/* Waits for those who look at the pages of files that are closed. */
	down_write(&mount->members_lock);
	up_write(&mount->members_lock);
}

static void leave(struct famfs_member *member)
{
	if (member)
		famfs_device_leave(&member->client);
	kfree(member);
}

static struct famfs_member *join(struct famfs_mount *mount, struct file *file, u64 token)
{
	struct famfs_member *member = kzalloc(sizeof(*member), GFP_KERNEL);
	int err;

	if (!member)
		return ERR_PTR(-ENOMEM);
	member->client.revoke = revoke_member;
	member->mount = mount;
	member->token = token;
	err = famfs_device_join(&member->client, file);
	if (!err)
		return member;
	kfree(member);
	return ERR_PTR(err);
}

/* It is device 0, and decides how all files are mapped. Nothing else has the mount yet. */
int famfs_members_init(struct famfs_mount *mount, int pool_fd, u64 size)
{
	struct file *file = fget(pool_fd);
	struct famfs_member *member;

	if (!file)
		return -EBADF;
	mount->read_only = !famfs_pool_writable(file);
	member = join(mount, file, 0);
	fput(file);
	if (IS_ERR(member))
		return PTR_ERR(member);
	mount->members[0] = member;
	mount->sizes[0] = size;
	mount->page_kind = member->client.device->page_kind;
	return size > min(member->client.device->size, FAMFS_DEVICE_SIZE_MAX) ? -EINVAL : 0;
}

void famfs_members_free(struct famfs_mount *mount)
{
	unsigned int i;

	for (i = 0; i < FAMFS_KERNEL_DEVICES; i++) {
		struct famfs_member *member = mount->members[i];

		/* A device that fails meanwhile has the mount look at the others. */
		down_write(&mount->members_lock);
		mount->members[i] = NULL;
		up_write(&mount->members_lock);
		leave(member);
	}
}

static struct famfs_member *join_another(struct famfs_mount *mount, int fd, u64 token)
{
	struct file *file = fget(fd);
	struct famfs_member *member;

	if (!file)
		return ERR_PTR(-EBADF);
	member = mount->read_only || famfs_pool_writable(file) ? join(mount, file, token)
							       : ERR_PTR(-EACCES);
	fput(file);
	if (IS_ERR(member) || member->client.device->page_kind == mount->page_kind)
		return member;
	leave(member);
	return ERR_PTR(-EMEDIUMTYPE);
}

int famfs_members_set(struct famfs_mount *mount, const struct famfs_ioc_device *args)
{
	struct famfs_member *member = NULL, *old;

	if (args->number >= FAMFS_KERNEL_DEVICES || args->size > FAMFS_DEVICE_SIZE_MAX ||
	    !IS_ALIGNED(args->size, FAMFS_KERNEL_BLOCK) || args->fd < -1 ||
	    (args->size ? args->size <= mount->data_start || !args->token
			: args->fd != -1 || args->token))
		return -EINVAL;
	/* Of a device that is a member already, this takes in what it has gained. */
	if (args->fd >= 0)
		member = join_another(mount, args->fd, args->token);
	if (IS_ERR(member))
		return PTR_ERR(member);

	down_write(&mount->tree_lock);
	old = mount->members[args->number];
	/* Even a dead one stays: after an unbind, its name may have come to mean other memory. */
	if (old && args->size && old->token == args->token) {
		old = member;
	} else if (old || member) {
		down_write(&mount->members_lock);
		/* Pairs with famfs_member_at(). */
		smp_store_release(&mount->members[args->number], member);
		up_write(&mount->members_lock);
		if (old)
			famfs_mount_revoke(mount);
	}
	WRITE_ONCE(mount->sizes[args->number], args->size);
	up_write(&mount->tree_lock);
	leave(old);
	return 0;
}

/* Under tree_lock. Any other file could refer back to the mount, and keep it for ever. */
int famfs_members_check_anchor(const struct famfs_mount *mount, const struct file *anchor)
{
	unsigned int i;

	for (i = 0; i < FAMFS_KERNEL_DEVICES; i++) {
		const struct famfs_member *member = mount->members[i];

		if (member && is_open_on(anchor, member->client.device))
			return READ_ONCE(member->client.device->dead) ? -ENODEV : 0;
	}
	return -EINVAL;
}

/* Does a range of the pool lie where files may, on a device that the pool has? */
bool famfs_members_cover(const struct famfs_mount *mount, u64 offset, u64 length)
{
	const u64 number = offset >> FAMFS_KERNEL_DEVICE_SHIFT;
	const u64 size = number < FAMFS_KERNEL_DEVICES ? READ_ONCE(mount->sizes[number]) : 0;

	offset &= FAMFS_DEVICE_SIZE_MAX - 1;
	return offset >= mount->data_start && offset <= size && length <= size - offset;
}

/*
 * The device of a range of the pool, or NULL if this host can't reach it all. Makes `*offset` one
 * in that device. Under members_lock, or the map_lock of a file that is open.
 */
struct famfs_device *famfs_member_at(const struct famfs_mount *mount, u64 *offset, u64 length)
{
	const struct famfs_member *member;
	struct famfs_device *device;

	if (!famfs_members_cover(mount, *offset, length))
		return NULL;
	/* Pairs with famfs_members_set(). */
	member = smp_load_acquire(&mount->members[*offset >> FAMFS_KERNEL_DEVICE_SHIFT]);
	device = member ? member->client.device : NULL;
	*offset &= FAMFS_DEVICE_SIZE_MAX - 1;
	return device && !READ_ONCE(device->dead) && *offset + length <= READ_ONCE(device->size)
		       ? device
		       : NULL;
}
