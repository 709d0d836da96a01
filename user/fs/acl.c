/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* POSIX ACLs, in the form that Linux gives them as extended attributes. See acl(5). */
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include "fs/change.h"

#define ENTRIES_MAX (FAMFS_XATTR_MAX / sizeof(struct posix_acl_xattr_entry))
#define PLAIN_ENTRIES 3 /* say no more than a mode does */

struct acl {
	struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry at[ENTRIES_MAX];
	} media;
	size_t length, count;
	/* The entries that stand for the mode's owner, group and others. */
	struct posix_acl_xattr_entry *classes[3];
};

/* The kinds come in order, and only named users and groups more than once. */
static bool parse(struct acl *acl, const void *value, size_t length)
{
	const uint32_t needed = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER,
		       named = ACL_USER | ACL_GROUP;
	uint32_t seen = 0;

	if (length % sizeof(*acl->media.at) != sizeof(acl->media.header) ||
	    length > FAMFS_XATTR_MAX)
		return false;
	memcpy(&acl->media, value, length);
	acl->length = length;
	acl->count = length / sizeof(*acl->media.at);
	for (size_t i = 0; i < acl->count; i++) {
		struct posix_acl_xattr_entry *entry = &acl->media.at[i];
		const uint32_t tag = entry->e_tag;

		if (!tag || tag & (tag - 1) || tag > ACL_OTHER || entry->e_perm > 7 ||
		    (tag & named ? seen >= 2 * tag : seen >= tag))
			return false;
		seen |= tag;
		if (!(tag & named))
			acl->classes[tag == ACL_USER_OBJ ? 0 : tag == ACL_OTHER ? 2 : 1] = entry;
	}
	return acl->media.header.a_version == POSIX_ACL_XATTR_VERSION &&
	       (seen & needed) == needed && (seen & ACL_MASK || !(seen & named));
}

static bool find(const struct node *node, const char *name, struct acl *acl)
{
	const uint8_t *xattr = node ? node_xattr(node, name) : NULL, *value;
	const size_t length = xattr ? xattr_value(xattr, &value) : 0;

	return xattr && parse(acl, value, length);
}

static uint32_t permissions_of(const struct acl *acl)
{
	return (uint32_t)(acl->classes[0]->e_perm << 6 | acl->classes[1]->e_perm << 3 |
			  acl->classes[2]->e_perm);
}

static int put_with_mode(struct txn *txn, const struct node *node, struct acl *acl)
{
	for (uint32_t i = 0; i < 3; i++)
		acl->classes[i]->e_perm = node->mode >> (6 - 3 * i) & 7;
	return xattr_put(txn, node->id, ACL_ACCESS, &acl->media, acl->length);
}

uint32_t acl_inherited_mode(const struct node *dir, uint32_t mode)
{
	struct acl acl;

	return find(dir, ACL_DEFAULT, &acl) ? mode & (~(uint32_t)ACCESSPERMS | permissions_of(&acl))
					    : mode;
}

uint64_t acl_inherited_size(const struct node *dir)
{
	const uint8_t *xattr = dir ? node_xattr(dir, ACL_DEFAULT) : NULL;

	return xattr ? 2 * (LINE + xattr_size(xattr)) : 0;
}

int acl_put_inherited(struct txn *txn, famfs_id id, const struct node *dir)
{
	const struct node *node;
	struct acl acl;
	int err = 0;

	if (!find(dir, ACL_DEFAULT, &acl))
		return 0;
	node = catalog_find(txn->catalog, id);
	if (S_ISDIR(node->mode))
		err = xattr_put(txn, id, ACL_DEFAULT, &acl.media, acl.length);
	return err || acl.count == PLAIN_ENTRIES ? err : put_with_mode(txn, node, &acl);
}

int acl_follow_mode(struct txn *txn, const struct node *node)
{
	struct acl acl;

	return find(node, ACL_ACCESS, &acl) && permissions_of(&acl) != (node->mode & ACCESSPERMS)
		       ? put_with_mode(txn, node, &acl)
		       : 0;
}

int acl_put_change(struct txn *txn, const struct node *node, const struct famfs_change *c)
{
	const bool is_default = !strcmp(c->name, ACL_DEFAULT);
	const bool is_empty = c->size <= sizeof(struct posix_acl_xattr_header);
	struct famfs_change mode = { .attr.set = FAMFS_SET_MODE };
	struct acl acl;
	int err = 0;

	if (S_ISLNK(node->mode))
		return refuse(EOPNOTSUPP);
	if (!is_empty && !parse(&acl, c->target, c->size))
		return fail(EINVAL, "not a valid ACL");
	if (!is_empty && is_default && !S_ISDIR(node->mode))
		return fail(EACCES, "only a directory has a default ACL");
	if (!is_empty && (is_default || acl.count > PLAIN_ENTRIES))
		err = xattr_put(txn, node->id, c->name, c->target, c->size);
	else if (node_xattr(node, c->name))
		err = xattr_put(txn, node->id, c->name, NULL, 0);
	if (err || is_default || is_empty)
		return err;
	mode.attr.mode =
		(node->mode & (S_ISUID | S_ISVTX | (c->flags & FAMFS_DROP_SETGID ? 0 : S_ISGID))) |
		permissions_of(&acl);
	return change_put_attr(txn, node, &mode);
}
