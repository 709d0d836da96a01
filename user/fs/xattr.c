/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading and changing extended attributes. */
#include "fs/change.h"

static bool is_acl(const char *name)
{
	return !strcmp(name, ACL_ACCESS) || !strcmp(name, ACL_DEFAULT);
}

static int check_name(const char *name)
{
	static const char *const spaces[] = { "user.", "trusted.", "security." };

	if (!name || !name[0] || strnlen(name, FAMFS_NAME_MAX + 1) > FAMFS_NAME_MAX)
		return fail(ERANGE, "an attribute's name has 1 to %d bytes", FAMFS_NAME_MAX);
	for (size_t i = 0; i < sizeof(spaces) / sizeof(*spaces); i++)
		if (!strncmp(name, spaces[i], strlen(spaces[i])))
			return name[strlen(spaces[i])] ? 0 : refuse(EINVAL);
	return is_acl(name) ? 0 : refuse(EOPNOTSUPP);
}

int xattr_put(struct txn *txn, famfs_id id, const char *name, const void *value, size_t length)
{
	uint8_t tail[FAMFS_NAME_MAX + 3 + FAMFS_XATTR_MAX];
	uint8_t *end = mempcpy(tail, name, strlen(name) + 1);

	if (value) {
		*end++ = (uint8_t)length;
		*end++ = (uint8_t)(length >> 8);
		end = mempcpy(end, value, length);
	}
	return txn_put(txn, &(struct record){ .type = RECORD_XATTR,
					      .id = id,
					      .tail = tail,
					      .tail_length = (size_t)(end - tail) });
}

int xattr_put_change(struct txn *txn, const struct node *node, const struct famfs_change *c)
{
	int err = check_name(c->name);
	const uint8_t *old = err ? NULL : node_xattr(node, c->name);

	if (err)
		return err;
	if (!old && (c->kind == FAMFS_REMOVE_XATTR || c->flags & FAMFS_EXISTING))
		return is_acl(c->name) && c->kind == FAMFS_REMOVE_XATTR ? 0 : refuse(ENODATA);
	if (c->kind == FAMFS_REMOVE_XATTR)
		return xattr_put(txn, node->id, c->name, NULL, 0);
	if (old && c->flags & FAMFS_NOREPLACE)
		return refuse(EEXIST);
	if (c->size > FAMFS_XATTR_MAX)
		return fail(E2BIG, "an attribute's value has at most %d bytes", FAMFS_XATTR_MAX);
	if (c->size && !c->target)
		return refuse(EINVAL);
	if (node_rare(node, xattrs_length) - (old ? xattr_size(old) : 0) + strlen(c->name) + 3 +
		    c->size >
	    FAMFS_XATTRS_MAX)
		return fail(ENOSPC, "a file's attributes have at most %d bytes", FAMFS_XATTRS_MAX);
	err = metadata_admit(txn, change_size(c), false);
	if (err || is_acl(c->name))
		return err ?: acl_put_change(txn, node, c);
	return xattr_put(txn, node->id, c->name, c->target ?: "", c->size);
}

int famfs_getxattr(struct famfs *fs, famfs_id id, const char *name, void *value, size_t size)
{
	const uint8_t *xattr, *found;
	struct node *node;
	int result = check_name(name) ?: fs_enter_node(fs, id, &node);

	if (result)
		return result;
	xattr = node_xattr(node, name);
	result = xattr ? (int)xattr_value(xattr, &found) : refuse(ENODATA);
	if (xattr && size && (size_t)result > size)
		result = refuse(ERANGE);
	else if (xattr && size)
		memcpy(value, found, (size_t)result);
	fs_leave(fs);
	return result;
}

int famfs_listxattr(struct famfs *fs, famfs_id id, char *names, size_t size)
{
	struct node *node;
	const int err = fs_enter_node(fs, id, &node);
	size_t length = 0;

	if (err)
		return err;
	for (size_t at = 0; at < node_rare(node, xattrs_length);
	     at += xattr_size(node->extra->xattrs + at)) {
		const char *name = (const char *)node->extra->xattrs + at;
		const size_t more = strlen(name) + 1;

		if (length + more <= size)
			memcpy(names + length, name, more);
		length += more;
	}
	fs_leave(fs);
	return size && length > size ? refuse(ERANGE) : (int)length;
}
