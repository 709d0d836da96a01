// SPDX-License-Identifier: GPL-2.0
/*
 * Extended attributes and POSIX ACLs. They are read from the tree, and changed by the server, which
 * also keeps an ACL and the mode in step, and hands a directory's default down.
 */
#include <linux/fs.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>

#include "famfs.h"

struct famfs_xattr {
	const char *name;
	const u8 *value;
	u32 name_length, length;
};

/* Reads the one at `*at`, and moves that on. False at the end, or if it is malformed. */
static bool next_xattr(const u8 *xattrs, u32 length, u32 *at, struct famfs_xattr *xattr)
{
	u32 left = length - *at;

	if (!left)
		return false;
	xattr->name = (const char *)xattrs + *at;
	xattr->name_length = strnlen(xattr->name, left);
	if (!xattr->name_length || xattr->name_length > XATTR_NAME_MAX ||
	    xattr->name_length + 3 > left)
		return false;
	left -= xattr->name_length + 3;
	xattr->value = xattrs + length - left;
	xattr->length = xattr->value[-2] | xattr->value[-1] << 8;
	if (xattr->length > min_t(u32, left, FAMFS_KERNEL_XATTR_MAX))
		return false;
	*at = length - left + xattr->length;
	return true;
}

int famfs_xattrs_check(const u8 *xattrs, u32 length)
{
	struct famfs_xattr xattr;
	u32 at = 0;

	if (length > FAMFS_KERNEL_XATTRS_MAX)
		return -EINVAL;
	while (next_xattr(xattrs, length, &at, &xattr))
		;
	return at == length ? 0 : -EINVAL;
}

/* Under tree_lock, exclusive. `inode` is the node's, or NULL. */
int famfs_xattrs_replace(struct famfs_node *node, struct inode *inode, const u8 *xattrs, u32 length)
{
	struct famfs_rare *rare = length ? famfs_node_rare(node) : node->rare;
	u8 *copy = NULL;

	if (!rare)
		return length ? -ENOMEM : 0;
	if (length == rare->xattrs_length && (!length || !memcmp(xattrs, rare->xattrs, length)))
		return 0;
	if (length) {
		copy = kvmalloc(length, GFP_KERNEL);
		if (!copy)
			return -ENOMEM;
		memcpy(copy, xattrs, length);
	}
	kvfree(rare->xattrs);
	rare->xattrs = copy;
	rare->xattrs_length = length;
	if (inode) {
		forget_all_cached_acls(inode);
		/* It may have capabilities now, which a write must take away. */
		inode_set_flags(inode, 0, S_NOSEC);
	}
	return 0;
}

/* Under tree_lock, like the next. */
static bool next_of(const struct inode *inode, u32 *at, struct famfs_xattr *xattr)
{
	const struct famfs_rare *rare = FAMFS_I(inode)->node->rare;

	return rare && next_xattr(rare->xattrs, rare->xattrs_length, at, xattr);
}

static bool find_xattr(const struct inode *inode, const char *name, struct famfs_xattr *xattr)
{
	u32 at = 0;

	while (next_of(inode, &at, xattr))
		if (!strcmp(xattr->name, name))
			return true;
	return false;
}

ssize_t famfs_listxattr(struct dentry *dentry, char *names, size_t size)
{
	struct inode *inode = d_inode(dentry);
	struct famfs_xattr xattr;
	size_t length = 0;
	u32 at = 0;

	down_read(&FAMFS_M(inode)->tree_lock);
	while (next_of(inode, &at, &xattr)) {
		if (str_has_prefix(xattr.name, XATTR_TRUSTED_PREFIX) &&
		    !ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN))
			continue;
		if (length + xattr.name_length < size)
			memcpy(names + length, xattr.name, xattr.name_length + 1);
		length += xattr.name_length + 1;
	}
	up_read(&FAMFS_M(inode)->tree_lock);
	return size && length > size ? -ERANGE : (ssize_t)length;
}

static int famfs_get_xattr(const struct xattr_handler *handler, struct dentry *dentry,
			   struct inode *inode, const char *name, void *value, size_t size)
{
	struct famfs_xattr xattr;
	int result = -ENODATA;

	down_read(&FAMFS_M(inode)->tree_lock);
	if (find_xattr(inode, xattr_full_name(handler, name), &xattr))
		result = size && xattr.length > size ? -ERANGE : (int)xattr.length;
	if (result > 0 && size)
		memcpy(value, xattr.value, result);
	up_read(&FAMFS_M(inode)->tree_lock);
	return result;
}

/* The caller puts the value at `*value`. */
static struct famfs_call *xattr_call(struct inode *inode, const char *name, size_t size, u32 flags,
				     void **value)
{
	const size_t name_size = strlen(name) + 1;
	struct famfs_call *call;

	if (name_size > XATTR_NAME_MAX + 1)
		return ERR_PTR(-ERANGE);
	if (size > FAMFS_KERNEL_XATTR_MAX)
		return ERR_PTR(-E2BIG);
	call = famfs_call_new(FAMFS_OP_SET_XATTR, famfs_id(inode), name_size + size);
	if (!call)
		return ERR_PTR(-ENOMEM);
	call->request.flags = flags;
	memcpy(call->data, name, name_size);
	*value = call->data + name_size;
	return call;
}
static_assert(XATTR_NAME_MAX + 1 + FAMFS_KERNEL_XATTR_MAX <= FAMFS_REQUEST_DATA_MAX);

/* `dentry` may be NULL. */
static int send_xattr(struct inode *inode, struct dentry *dentry, struct famfs_call *call)
{
	const int err = famfs_call(FAMFS_M(inode), call);

	famfs_call_put(call);
	return err == -ESTALE && dentry ? famfs_path_gone(dentry) : err;
}

static int famfs_set_xattr(const struct xattr_handler *handler, famfs_idmap *idmap,
			   struct dentry *dentry, struct inode *inode, const char *name,
			   const void *value, size_t size, int how)
{
	const u32 flags = (how & XATTR_CREATE ? FAMFS_XATTR_CREATE : 0) |
			  (how & XATTR_REPLACE ? FAMFS_XATTR_REPLACE : 0);
	void *place;
	struct famfs_call *call = xattr_call(inode, xattr_full_name(handler, name), size,
					     value ? flags : FAMFS_XATTR_REMOVE, &place);

	if (IS_ERR(call))
		return PTR_ERR(call);
	if (value)
		memcpy(place, value, size);
	return send_xattr(inode, dentry, call);
}

static const char *acl_name(int type)
{
	return type == ACL_TYPE_ACCESS ? XATTR_NAME_POSIX_ACL_ACCESS : XATTR_NAME_POSIX_ACL_DEFAULT;
}

struct posix_acl *famfs_get_acl(struct inode *inode, int type, bool rcu)
{
	struct posix_acl *acl = NULL;
	struct famfs_xattr xattr;

	if (rcu)
		return ERR_PTR(-ECHILD);
	down_read(&FAMFS_M(inode)->tree_lock);
	if (find_xattr(inode, acl_name(type), &xattr))
		acl = posix_acl_from_xattr(&init_user_ns, xattr.value, xattr.length);
	up_read(&FAMFS_M(inode)->tree_lock);
	if (IS_ERR_OR_NULL(acl) || !posix_acl_valid(&init_user_ns, acl))
		return acl;
	posix_acl_release(acl);
	return ERR_PTR(-EIO);
}

/* As posix_acl_to_xattr(), whose arguments differ between kernels. */
static void encode_acl(const struct posix_acl *acl, struct posix_acl_xattr_header *header)
{
	struct posix_acl_xattr_entry *out = (void *)(header + 1);
	unsigned int i;

	header->a_version = cpu_to_le32(POSIX_ACL_XATTR_VERSION);
	for (i = 0; i < acl->a_count; i++) {
		const struct posix_acl_entry *entry = &acl->a_entries[i];
		u32 id = ACL_UNDEFINED_ID;

		if (entry->e_tag == ACL_USER)
			id = from_kuid(&init_user_ns, entry->e_uid);
		else if (entry->e_tag == ACL_GROUP)
			id = from_kgid(&init_user_ns, entry->e_gid);
		out[i].e_tag = cpu_to_le16(entry->e_tag);
		out[i].e_perm = cpu_to_le16(entry->e_perm);
		out[i].e_id = cpu_to_le32(id);
	}
}

int famfs_set_acl(famfs_idmap *idmap, famfs_acl_target *target, struct posix_acl *acl, int type)
{
	struct inode *inode = famfs_acl_inode(target);
	u32 flags = acl ? 0 : FAMFS_XATTR_REMOVE;
	struct famfs_call *call;
	void *place;

	if (acl && type == ACL_TYPE_ACCESS) {
		struct posix_acl *unless_plain = acl;
		umode_t mode;
		const int err = posix_acl_update_mode(famfs_no_idmap, inode, &mode, &unless_plain);

		if (err)
			return err;
		if (!(mode & S_ISGID))
			flags |= FAMFS_XATTR_DROP_SETGID;
	}
	call = xattr_call(inode, acl_name(type), acl ? posix_acl_xattr_size(acl->a_count) : 0,
			  flags, &place);
	if (IS_ERR(call))
		return PTR_ERR(call);
	if (acl)
		encode_acl(acl, place);
	return send_xattr(inode, famfs_acl_dentry(target), call);
}

#define HANDLER(name, text)                                                                        \
	static const struct xattr_handler name = { .prefix = text,                                 \
						   .get = famfs_get_xattr,                         \
						   .set = famfs_set_xattr }

HANDLER(user_handler, XATTR_USER_PREFIX);
HANDLER(trusted_handler, XATTR_TRUSTED_PREFIX);
HANDLER(security_handler, XATTR_SECURITY_PREFIX);

const struct xattr_handler *famfs_xattr_handlers[] = {
	&user_handler,
	&trusted_handler,
	&security_handler,
	FAMFS_ACL_HANDLERS NULL,
};
