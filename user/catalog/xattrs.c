/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A node's extended attributes, back to back in the order of their setting. */
#include "catalog/internal.h"

const uint8_t *node_xattr(const struct node *node, const char *name)
{
	for (size_t at = 0; at < node_rare(node, xattrs_length);
	     at += xattr_size(node->extra->xattrs + at))
		if (!strcmp((const char *)node->extra->xattrs + at, name))
			return node->extra->xattrs + at;
	return NULL;
}

int apply_xattr(struct catalog *catalog, struct node *node, const struct record *r,
		const struct stamp *stamp)
{
	const uint8_t *old = node_xattr(node, r->tail);
	const size_t removed = old ? xattr_size(old) : 0, before = node_rare(node, xattrs_length);
	const size_t at = old ? (size_t)(old - node->extra->xattrs) : before;
	const size_t added = r->tail_length > strlen(r->tail) + 1 ? r->tail_length : 0;
	struct extra *extra;
	uint8_t *all;

	if (node->flags & IS_PIECE || (!old && !added) ||
	    before - removed + added > FAMFS_XATTRS_MAX)
		return contradiction(r);
	extra = node_extra(node);
	all = extra ? realloc(extra->xattrs, before + added) : NULL;
	if (!all)
		return refuse(ENOMEM);
	memmove(all + at + added, all + at + removed, before - at - removed);
	memcpy(all + at, r->tail, added);
	extra->xattrs = all;
	extra->xattrs_length = (uint32_t)(before - removed + added);
	extra->xattr_count += (uint32_t)(!!added - !!old);
	if (!stamp->in_checkpoint)
		node->ctime = stamp->time;
	announce_change(catalog, node, FAMFS_OF_ATTRIBUTES, stamp->own);
	return 0;
}
