/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What each record means. Nothing in a record is trusted before it is checked here. */
#include "catalog/internal.h"

static struct node *find_directory(const struct catalog *catalog, famfs_id id)
{
	struct node *dir = catalog_find(catalog, id);

	return dir && S_ISDIR(dir->mode) && node_is_named(dir) ? dir : NULL;
}

static void touch(struct node *dir, const struct stamp *stamp)
{
	if (!stamp->in_checkpoint)
		dir->mtime = dir->ctime = stamp->time;
}

static void take_name_away(struct catalog *catalog, struct node *node, const struct stamp *stamp)
{
	if (node_is_named(node)) {
		announce(catalog, FAMFS_UNLINKED, node, stamp->own);
		touch(node->parent, stamp);
	}
	node_detach(catalog, node);
	node->ctime = stamp->time;
}

static void give_name(struct catalog *catalog, struct node *node, struct node *dir,
		      const struct stamp *stamp)
{
	node_attach(catalog, node, dir);
	touch(dir, stamp);
	announce(catalog, FAMFS_LINKED, node, stamp->own);
}

static bool place_is_valid(const struct catalog *catalog, const struct record *r,
			   const struct node *dir, const struct stamp *stamp)
{
	if (r->id == FAMFS_ROOT)
		return S_ISDIR(r->mode) && !r->flags && !r->dir && !r->tail_length;
	if (r->flags & NODE_NAMELESS)
		return r->dir ? death_is_in_order(catalog, r->dir, stamp) : S_ISREG(r->mode);
	return dir && !catalog_lookup(catalog, dir, r->tail, r->tail_length);
}

static int apply_node(struct catalog *catalog, const struct record *r, const struct stamp *stamp)
{
	struct node *dir = r->flags & NODE_NAMELESS ? NULL : find_directory(catalog, r->dir), *node;
	int err = 0;

	if (r->id == METADATA_ID || catalog_find(catalog, r->id) ||
	    !place_is_valid(catalog, r, dir, stamp) ||
	    ((r->flags & NODE_HAS_SUM) && chunks_for(r->size) != 1))
		return contradiction(r);
	node = node_new(r->id, (uint16_t)r->mode, r->tail, r->tail_length);
	if (!node)
		return -ENOMEM;
	if (r->flags & NODE_HAS_EXTENT)
		err = apply_extents(catalog, node, 0, &r->extent, 1);
	if (err) {
		node_delete(node);
		return err;
	}
	node->size = r->size;
	node->mtime = r->mtime;
	node->ctime = r->ctime;
	node->born = r->born;
	node->uid = (uint32_t)r->uid;
	node->gid = (uint32_t)r->gid;
	node->seen = node->version = (uint32_t)r->version;
	if (r->flags & NODE_HAS_SUM) {
		node->sum = r->sum;
		node->flags = IS_SUMMED;
	}
	node_add(catalog, node);
	if (r->id == FAMFS_ROOT)
		catalog->root = node;
	else if (dir)
		give_name(catalog, node, dir, stamp);
	else
		node_retire(catalog, node, r->dir);
	node_count(catalog, node, 1);
	return 0;
}

static int apply_link(struct catalog *catalog, struct node *node, const struct record *r,
		      const struct stamp *stamp)
{
	struct node *dir = find_directory(catalog, r->dir);
	int err;

	if (!dir || !(node_is_named(node) || node_is_draft(node)) || node == catalog->root ||
	    node_contains(node, dir) || catalog_lookup(catalog, dir, r->tail, r->tail_length))
		return contradiction(r);
	take_name_away(catalog, node, stamp);
	err = node_set_name(node, r->tail, r->tail_length);
	if (err)
		node_retire(catalog, node, stamp->position);
	else
		give_name(catalog, node, dir, stamp);
	return err;
}

static int apply_unlink(struct catalog *catalog, struct node *node, const struct record *r,
			const struct stamp *stamp)
{
	if (!node_is_named(node) || node == catalog->root ||
	    (S_ISDIR(node->mode) && node->dir.first))
		return contradiction(r);
	take_name_away(catalog, node, stamp);
	node_retire(catalog, node, stamp->position);
	return 0;
}

static int apply_exchange(struct catalog *catalog, struct node *a, const struct record *r,
			  const struct stamp *stamp)
{
	struct node *b = catalog_find(catalog, r->other), *a_dir, *b_dir;
	char a_name[FAMFS_NAME_MAX + 1];
	int err;

	if (!b || !node_is_named(a) || !node_is_named(b) || node_contains(a, b) ||
	    node_contains(b, a))
		return contradiction(r);
	a_dir = a->parent;
	b_dir = b->parent;
	memcpy(a_name, node_name(a), a->name_length + 1U);
	node_count(catalog, b, -1);
	take_name_away(catalog, a, stamp);
	take_name_away(catalog, b, stamp);
	err = node_set_name(a, node_name(b), b->name_length)
		      ?: node_set_name(b, a_name, strlen(a_name));
	give_name(catalog, a, b_dir, stamp);
	give_name(catalog, b, a_dir, stamp);
	node_count(catalog, b, 1);
	return err;
}

static int apply_attr(struct catalog *catalog, struct node *node, const struct record *r,
		      const struct stamp *stamp)
{
	node->mode = (uint16_t)((node->mode & S_IFMT) | r->mode);
	node->uid = (uint32_t)r->uid;
	node->gid = (uint32_t)r->gid;
	node->mtime = r->mtime;
	node->ctime = stamp->time;
	announce(catalog, FAMFS_CHANGED, node, stamp->own);
	return 0;
}

static int apply_content(struct catalog *catalog, struct node *node, const struct record *r,
			 const struct stamp *stamp)
{
	if (!S_ISREG(node->mode) || (node->flags & (IS_CACHED | IS_PIECE)) ||
	    r->size > node_length(node))
		return contradiction(r);
	node_drop_sums(node);
	node->size = r->size;
	node->mtime = r->mtime;
	node->ctime = stamp->time;
	node->version++;
	if (!stamp->own)
		node->seen = node->version;
	announce(catalog, FAMFS_CHANGED, node, stamp->own);
	return 0;
}

static int apply_target(struct catalog *catalog, struct node *node, const struct record *r,
			const struct stamp *stamp)
{
	(void)catalog;
	(void)stamp;
	if (!S_ISLNK(node->mode) || node->size)
		return contradiction(r);
	if (!node_extra(node) || !(node->extra->text = strndup(r->tail, r->tail_length)))
		return refuse(ENOMEM);
	node->size = r->tail_length;
	return 0;
}

static int apply_sums(struct catalog *catalog, struct node *node, const struct record *r,
		      const struct stamp *stamp)
{
	const uint64_t first = r->offset / CHUNK, count = r->tail_length / sizeof(uint64_t);
	const uint64_t total = chunks_for(node->size);

	(void)catalog;
	(void)stamp;
	if (!S_ISREG(node->mode) || node->size > node_space(node) || r->offset % CHUNK ||
	    first + count > total || node_other_claim(node, 0, CLAIM_WRITE))
		return contradiction(r);
	if (total == 1 && !(node->flags & HAS_EXTRA)) {
		node->sum = record_u64(r, 0);
	} else {
		if (!node_extra(node))
			return -ENOMEM;
		if (!node->extra->sums && !(node->extra->sums = calloc(total, sizeof(uint64_t))))
			return refuse(ENOMEM);
		memcpy(node->extra->sums + first, r->tail, r->tail_length);
	}
	if (first + count == total)
		node->flags |= IS_SUMMED;
	return 0;
}

static int apply_claim(struct catalog *catalog, struct node *node, const struct record *r,
		       const struct stamp *stamp)
{
	(void)stamp;
	if (!r->owner)
		return contradiction(r);
	if (r->bits & CLAIM_WRITE)
		node_drop_sums(node);
	return node_set_claim(catalog, node, r->owner, (uint32_t)r->bits);
}

static int apply_feature(struct catalog *catalog, const struct record *r)
{
	char **name = &catalog->features[__builtin_ctzll(r->bits)];

	if (!(r->bits & catalog->understood))
		return fail(EPROTONOSUPPORT, "the pool uses the feature \"%.*s\"; upgrade famfs",
			    (int)min_u64(r->tail_length, 64), (const char *)r->tail);
	if (*name)
		return contradiction(r);
	*name = strndup(r->tail, r->tail_length);
	catalog->record_bytes += *name ? sizeof(struct media_feature) + r->tail_length : 0;
	return *name ? 0 : refuse(ENOMEM);
}

typedef int change_fn(struct catalog *catalog, struct node *node, const struct record *record,
		      const struct stamp *stamp);

static change_fn *const changes[RECORD_TYPES] = {
	[RECORD_LINK] = apply_link,	    [RECORD_UNLINK] = apply_unlink,
	[RECORD_EXCHANGE] = apply_exchange, [RECORD_ATTR] = apply_attr,
	[RECORD_CONTENT] = apply_content,   [RECORD_EXTEND] = apply_extend,
	[RECORD_CUT] = apply_cut,	    [RECORD_SWAP] = apply_swap,
	[RECORD_TARGET] = apply_target,	    [RECORD_SUMS] = apply_sums,
	[RECORD_CLAIM] = apply_claim,	    [RECORD_ORIGIN] = apply_origin,
	[RECORD_PRESENT] = apply_present,   [RECORD_FETCHING] = apply_fetching,
};

int catalog_apply(struct catalog *catalog, const struct record *r, const struct stamp *stamp)
{
	struct node *node;
	int err;

	if (r->type == RECORD_NODE)
		return apply_node(catalog, r, stamp);
	if (r->type == RECORD_PIECE)
		return apply_piece(catalog, r, stamp);
	if (r->type == RECORD_FEATURE)
		return apply_feature(catalog, r);
	if (r->type == RECORD_FREE)
		return apply_free(catalog, r, stamp);
	if (r->id == METADATA_ID && (r->type == RECORD_EXTEND || r->type == RECORD_CUT))
		node = catalog->metadata;
	else
		node = catalog_find(catalog, r->id);
	if (!node)
		return contradiction(r);
	node_count(catalog, node, -1);
	err = changes[r->type](catalog, node, r, stamp);
	node_count(catalog, node, 1);
	return err;
}

int catalog_apply_all(struct catalog *catalog, const uint8_t *records, size_t length,
		      const struct stamp *stamp)
{
	while (length) {
		struct record record;
		const int used = record_decode(records, length, &record);
		const int err = used < 0 ? used : catalog_apply(catalog, &record, stamp);

		if (err)
			return err;
		records += used;
		length -= (size_t)used;
	}
	return 0;
}

int catalog_check_whole(const struct catalog *catalog)
{
	if (!catalog->root)
		return fail(EUCLEAN, "the catalog has no root directory");
	if (catalog->unfinished)
		return fail(EUCLEAN, "a file is larger than its space, or a symlink has no target");
	return 0;
}
