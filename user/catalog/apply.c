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
	node_behind(node)->ctime = stamp->time;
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
		return S_ISDIR(r->mode) && !(r->flags & ~NODE_HAS_ATIME) && !r->dir &&
		       !r->tail_length;
	if (r->flags & NODE_NAMELESS)
		return r->dir ? death_is_in_order(catalog, r->dir, stamp) : S_ISREG(r->mode);
	return dir && !catalog_lookup(catalog, dir, r->tail, r->tail_length);
}

static int apply_node(struct catalog *catalog, const struct record *r, const struct stamp *stamp)
{
	struct node *dir = r->flags & NODE_NAMELESS ? NULL : find_directory(catalog, r->dir), *node;
	int err = 0;

	if (id_is_internal(r->id) || catalog_find(catalog, r->id) ||
	    !place_is_valid(catalog, r, dir, stamp) ||
	    ((r->flags & NODE_HAS_SUM) &&
	     (chunks_for(r->size) != 1 || (r->flags & NODE_HAS_EXTENT && !r->extent.offset))))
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
	node->atime = r->atime;
	node->born = r->born;
	node->uid = (uint32_t)r->uid;
	node->gid = (uint32_t)r->gid;
	node->seen = node->version = (uint32_t)r->version;
	if (r->flags & NODE_HAS_SUM) {
		node->sum = r->sum;
		node->flags = IS_SUMMED;
	}
	if (dir && S_ISDIR(node->mode))
		node->dir.quota = dir->dir.quota;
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
	bool crosses;
	int err;

	if (!dir || !(node_is_named(node) || node_is_draft(node)) || node == catalog->root ||
	    node_contains(node, dir) || catalog_lookup(catalog, dir, r->tail, r->tail_length))
		return contradiction(r);
	crosses = quotas_depart(catalog, node, dir);
	take_name_away(catalog, node, stamp);
	err = node_set_name(node, r->tail, r->tail_length);
	if (err) {
		node_retire(catalog, node, stamp->position);
		return err;
	}
	give_name(catalog, node, dir, stamp);
	if (crosses)
		quotas_arrive(catalog, node);
	if (node_rare(node, charged_to)) {
		node->extra->charged_to = 0;
		node_trim_extra(node);
	}
	return 0;
}

static int apply_unlink(struct catalog *catalog, struct node *node, const struct record *r,
			const struct stamp *stamp)
{
	const struct quota *quota = node_quota(catalog, node);

	if (!node_is_named(node) || node == catalog->root ||
	    (S_ISDIR(node->mode) && node->dir.first) || node_rare(node, aliases))
		return contradiction(r);
	if (quota && quota->dir == node) {
		quota_set(catalog, node, 0);
		node->extra->traits &= ~TRAIT_EVICTS;
	} else if (quota && S_ISREG(node->mode) && node_other_claim(node, 0, CLAIM_WRITE) &&
		   node_charge(node, quota->dir->id)) {
		return -ENOMEM;
	}
	take_name_away(catalog, node, stamp);
	node_retire(catalog, node, stamp->position);
	return 0;
}

static int apply_alias(struct catalog *catalog, const struct record *r, const struct stamp *stamp)
{
	struct node *dir = find_directory(catalog, r->dir), *file = catalog_find(catalog, r->other);
	struct node *alias;

	if (!dir || !file || !node_is_named(file) || S_ISDIR(file->mode) ||
	    file->flags & IS_ALIAS || r->id <= FAMFS_ROOT || catalog_find(catalog, r->id) ||
	    catalog_lookup(catalog, dir, r->tail, r->tail_length))
		return contradiction(r);
	node_count(catalog, file, -1);
	alias = node_extra(file) ? node_new(r->id, 0, r->tail, r->tail_length) : NULL;
	node_count(catalog, file, 1);
	if (!alias)
		return -ENOMEM;
	alias->flags = IS_ALIAS;
	alias->alias.of = file;
	alias->alias.next = file->extra->aliases;
	alias->alias_back = &file->extra->aliases;
	if (alias->alias.next)
		alias->alias.next->alias_back = &alias->alias.next;
	file->extra->aliases = alias;
	file->extra->alias_count++;
	if (!stamp->in_checkpoint)
		file->ctime = stamp->time;
	node_add(catalog, alias);
	give_name(catalog, alias, dir, stamp);
	node_count(catalog, alias, 1);
	announce_change(catalog, file, FAMFS_OF_ATTRIBUTES, stamp->own);
	return 0;
}

/* It is in no directory by now. */
static void end_alias(struct catalog *catalog, struct node *alias, const struct stamp *stamp)
{
	struct node *file = alias->alias.of;

	*alias->alias_back = alias->alias.next;
	if (alias->alias.next)
		alias->alias.next->alias_back = alias->alias_back;
	file->extra->alias_count--;
	node_count(catalog, alias, -1);
	table_remove(&catalog->by_id, &alias->by_id);
	node_delete(alias);
	announce_change(catalog, file, FAMFS_OF_ATTRIBUTES, stamp->own);
}

/* Nobody outside can tell that the alias's name has passed to the file itself. */
static int apply_hand_over(struct catalog *catalog, struct node *node, const struct record *r,
			   const struct stamp *stamp)
{
	struct node *alias = catalog_find(catalog, r->other);
	int err;

	if (!alias || alias == node || node_behind(alias) != node)
		return contradiction(r);
	take_name_away(catalog, node, stamp);
	err = node_set_name(node, node_name(alias), alias->name_length);
	node_detach(catalog, alias);
	node_attach(catalog, node, alias->parent);
	end_alias(catalog, alias, stamp);
	return err;
}

static int apply_exchange(struct catalog *catalog, struct node *a, const struct record *r,
			  const struct stamp *stamp)
{
	struct node *b = catalog_find(catalog, r->other), *a_dir, *b_dir;
	char a_name[FAMFS_NAME_MAX + 1];
	bool a_crosses, b_crosses;
	int err;

	if (!b || !node_is_named(a) || !node_is_named(b) || node_contains(a, b) ||
	    node_contains(b, a))
		return contradiction(r);
	a_dir = a->parent;
	b_dir = b->parent;
	memcpy(a_name, node_name(a), a->name_length + 1U);
	node_count(catalog, b, -1);
	a_crosses = quotas_depart(catalog, a, b_dir);
	b_crosses = quotas_depart(catalog, b, a_dir);
	take_name_away(catalog, a, stamp);
	take_name_away(catalog, b, stamp);
	err = node_set_name(a, node_name(b), b->name_length)
		      ?: node_set_name(b, a_name, strlen(a_name));
	give_name(catalog, a, b_dir, stamp);
	give_name(catalog, b, a_dir, stamp);
	if (a_crosses)
		quotas_arrive(catalog, a);
	if (b_crosses)
		quotas_arrive(catalog, b);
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
	if (r->flags & NODE_HAS_ATIME)
		node->atime = r->atime;
	announce_change(catalog, node, FAMFS_OF_ATTRIBUTES, stamp->own);
	return 0;
}

static int apply_traits(struct catalog *catalog, struct node *node, const struct record *r,
			const struct stamp *stamp)
{
	const bool is_dir = S_ISDIR(node->mode) && (node_is_named(node) || !r->size);
	const uint64_t known = TRAIT_KEPT | (!is_dir ? TRAIT_ATOMICS : r->size ? TRAIT_EVICTS : 0);

	(void)stamp;
	if (!(is_dir || S_ISREG(node->mode)) || node->flags & IS_PIECE || r->bits & ~known)
		return contradiction(r);
	if (!node_extra(node) || (is_dir && quota_set(catalog, node, r->size)))
		return -ENOMEM;
	node->extra->reserve = r->size;
	node->extra->traits = (uint32_t)r->bits;
	return 0;
}

static int apply_content(struct catalog *catalog, struct node *node, const struct record *r,
			 const struct stamp *stamp)
{
	struct catalog_event event = { .kind = FAMFS_CHANGED,
				       .node = node,
				       .own = stamp->own,
				       .what = FAMFS_OF_CONTENTS,
				       .chunks = ALL_CHUNKS,
				       .seen_before = node->seen };

	if (!S_ISREG(node->mode) || (node->flags & (IS_CACHED | IS_PIECE)) ||
	    r->size > node_length(node))
		return contradiction(r);
	if (r->tail_length)
		memcpy(&event.chunks, r->tail, sizeof(event.chunks));
	/* Zeros there were never dirty. */
	event.chunks = stamp->own ? 0 : event.chunks | chunk_mask(node->size, r->size);
	node_drop_sums(node);
	node->size = r->size;
	node->mtime = r->mtime;
	node->ctime = stamp->time;
	node->version++;
	if (!stamp->own)
		node->seen = node->version;
	if (catalog->observe)
		catalog->observe(catalog->context, &event);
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
	if (!S_ISREG(node->mode) || node->size > node_space(node) || node->flags & IS_SPARSE ||
	    r->offset % CHUNK || first + count > total || node_other_claim(node, 0, CLAIM_WRITE))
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
	const uint32_t had = node_claim(node, r->owner);
	const uint32_t what = (had & ~r->bits & CLAIM_WRITE ? FAMFS_OF_CLOSE : 0) |
			      (r->bits & ~had & CLAIM_WANT ? FAMFS_OF_WANT : 0);

	if (!r->owner)
		return contradiction(r);
	if (r->bits & CLAIM_WRITE)
		node_drop_sums(node);
	if (what && !stamp->own && !(node->flags & IS_PIECE))
		announce_change(catalog, node, what, false);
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
	[RECORD_LINK] = apply_link,
	[RECORD_UNLINK] = apply_unlink,
	[RECORD_EXCHANGE] = apply_exchange,
	[RECORD_ATTR] = apply_attr,
	[RECORD_CONTENT] = apply_content,
	[RECORD_EXTEND] = apply_extend,
	[RECORD_CUT] = apply_cut,
	[RECORD_SWAP] = apply_swap,
	[RECORD_TARGET] = apply_target,
	[RECORD_SUMS] = apply_sums,
	[RECORD_CLAIM] = apply_claim,
	[RECORD_ORIGIN] = apply_origin,
	[RECORD_PRESENT] = apply_present,
	[RECORD_FETCHING] = apply_fetching,
	[RECORD_HAND_OVER] = apply_hand_over,
	[RECORD_XATTR] = apply_xattr,
	[RECORD_TRAITS] = apply_traits,
	[RECORD_LOCK] = apply_lock,
	[RECORD_CHARGE] = apply_charge,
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
	if (r->type == RECORD_DEVICE)
		return apply_device(catalog, r, stamp);
	if (r->type == RECORD_ALIAS)
		return apply_alias(catalog, r, stamp);
	if (r->type == RECORD_FREE)
		return apply_free(catalog, r, stamp);
	if (id_is_internal(r->id) && (r->type == RECORD_EXTEND || r->type == RECORD_CUT))
		node = r->id == USES_ID	    ? catalog->uses
		       : r->id == MIRROR_ID ? catalog->mirror
					    : catalog->metadata;
	else
		node = catalog_find(catalog, r->id);
	if (node && node->flags & IS_ALIAS && r->type == RECORD_UNLINK) {
		take_name_away(catalog, node, stamp);
		end_alias(catalog, node, stamp);
		return 0;
	}
	if (!node ||
	    (node->flags & IS_ALIAS && r->type != RECORD_LINK && r->type != RECORD_EXCHANGE))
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
