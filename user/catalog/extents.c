/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The records that move space: to a file, from a file to a piece, and back to the pool. */
#include "catalog/internal.h"

/* Takes the list over. */
static void adopt_list(struct node *node, extent_array *list, uint64_t length)
{
	if (node->extent_count > 1)
		free(node->many.list);
	node->extent_count = (uint32_t)list->count;
	if (list->count > 1) {
		node->many.list = list->at;
		node->many.length = length;
		*list = (extent_array){ 0 };
	} else {
		node->one = list->count ? list->at[0] : (struct famfs_extent){ 0 };
		array_free(list);
	}
}

static int slice(extent_array *list, const struct node *node, uint64_t start, uint64_t length)
{
	return extents_slice(list, node_extents(node), node->extent_count, start, length);
}

/* Puts `added` bytes of extents in the place of [start, start + removed). */
static int splice(struct node *node, uint64_t start, uint64_t removed,
		  const struct famfs_extent *extents, size_t count, uint64_t added)
{
	const uint64_t length = node_length(node);
	extent_array list = { 0 };
	int err;

	if (start == length && node->extent_count > 1) {
		/* In place, or building a long list would be quadratic. */
		list = (extent_array){ node->many.list, node->extent_count, node->extent_count };
		if (array_reserve(&list, 2 * count))
			return -ENOMEM;
		node->extent_count = 0;
		err = extents_slice(&list, extents, count, 0, added);
	} else {
		err = slice(&list, node, 0, start);
		err = err ?: extents_slice(&list, extents, count, 0, added);
		err = err ?: slice(&list, node, start + removed, length - start - removed);
	}
	if (err)
		array_free(&list);
	else
		adopt_list(node, &list, length - removed + added);
	return err;
}

/* After its extents have changed. With holes, it must have its extra. */
static void set_space(struct node *node, uint64_t space)
{
	const bool is_sparse = space < node_length(node) && !(node->flags & IS_CACHED);

	node->flags = (uint8_t)(is_sparse ? node->flags | IS_SPARSE : node->flags & ~IS_SPARSE);
	if (node->flags & HAS_EXTRA)
		node->extra->space = node->flags & (IS_SPARSE | IS_CACHED) ? space : 0;
}

/* Returns the bytes that are left. */
static uint64_t drop_holes(extent_array *list)
{
	uint64_t bytes = 0;
	size_t kept = 0;

	for (size_t i = 0; i < list->count; i++)
		if (list->at[i].offset) {
			bytes += list->at[i].length;
			list->at[kept++] = list->at[i];
		}
	list->count = kept;
	return bytes;
}

bool node_is_hole(const struct node *node, uint64_t start, uint64_t length)
{
	const struct famfs_extent *extents = node_extents(node);
	uint64_t at = 0;

	for (uint32_t i = 0; i < node->extent_count; at += extents[i++].length)
		if (extents[i].offset && at < start + length && start < at + extents[i].length)
			return false;
	return start + length <= at;
}

bool node_has_hole(const struct node *node, uint64_t start, uint64_t length)
{
	const struct famfs_extent *extents = node_extents(node);
	uint64_t at = 0;

	for (uint32_t i = 0; i < node->extent_count && at < start + length;
	     at += extents[i++].length)
		if (!extents[i].offset && start < at + extents[i].length)
			return true;
	return start + length > at;
}

int apply_extents(struct catalog *catalog, struct node *node, uint64_t offset,
		  const struct famfs_extent *extents, size_t count)
{
	const bool cached = node->flags & IS_CACHED;
	uint64_t length = 0, taken = 0;
	const uint64_t had = node_space(node);
	size_t done = 0;
	int err = 0;

	for (size_t i = 0; i < count; i++) {
		length += extents[i].length;
		taken += extents[i].offset ? extents[i].length : 0;
	}
	if (!S_ISREG(node->mode) || offset + length > FAMFS_POOL_MAX ||
	    (taken < length && (node_is_internal(node) || node->flags & (IS_PIECE | IS_SUMMED))) ||
	    (cached ? !node_is_hole(node, offset, length) : offset != node_length(node)))
		return fail(EUCLEAN, "id %" PRIu64 " gets space where it can't", node->id);
	if (taken < length && !node_extra(node))
		return -ENOMEM;
	while (done < count && !err) {
		err = extents[done].offset ? space_take(&catalog->space, extents[done]) : 0;
		done += !err;
	}
	if (!err && count == 1 && !node->extent_count) {
		node->one = extents[0];
		node->extent_count = 1;
	} else if (!err) {
		err = splice(node, offset, cached ? length : 0, extents, count, length);
	}
	while (err && done--)
		if (extents[done].offset)
			space_give(&catalog->space, extents[done]);
	if (!err)
		set_space(node, had + taken);
	return err;
}

int apply_extend(struct catalog *catalog, struct node *node, const struct record *r,
		 const struct stamp *stamp)
{
	const size_t count = r->tail_length / sizeof(struct media_extent);
	const bool had_none = !node_space(node);
	struct famfs_extent extents[RECORD_LIST_MAX];
	int err;

	if (count > RECORD_LIST_MAX)
		return contradiction(r);
	for (size_t i = 0; i < count; i++)
		extents[i] = record_extent(r, i);
	err = apply_extents(catalog, node, r->offset, extents, count);
	if (err)
		return err;
	if (had_none && !stamp->in_checkpoint)
		node->born = stamp->position;
	announce(catalog, FAMFS_CHANGED, node, stamp->own);
	return 0;
}

static int make_piece(struct node *piece, famfs_id from, uint64_t born)
{
	if (!node_extra(piece))
		return -ENOMEM;
	piece->extra->cut_from = from;
	piece->extra->charged_to = 0;
	piece->flags = (uint8_t)((piece->flags | IS_PIECE) & ~IS_SPARSE);
	piece->mode = S_IFREG;
	piece->size = 0;
	piece->born = born;
	return 0;
}

static int new_piece(struct catalog *catalog, famfs_id id, famfs_id from, uint64_t born,
		     struct node **piece)
{
	if (id <= FAMFS_ROOT || catalog_find(catalog, id))
		return fail(EUCLEAN, "id %" PRIu64 " is made twice", id);
	*piece = node_new(id, S_IFREG, "", 0);
	if (*piece && !make_piece(*piece, from, born))
		return 0;
	free(*piece);
	return -ENOMEM;
}

static void add_piece(struct catalog *catalog, struct node *piece, uint64_t died)
{
	node_add(catalog, piece);
	node_retire(catalog, piece, died);
	node_count(catalog, piece, 1);
}

int apply_piece(struct catalog *catalog, const struct record *r, const struct stamp *stamp)
{
	struct node *piece;
	int err;

	if (!r->died || !death_is_in_order(catalog, r->died, stamp))
		return contradiction(r);
	err = new_piece(catalog, r->id, r->other, r->born, &piece);
	if (!err)
		add_piece(catalog, piece, r->died);
	return err;
}

int node_make_absent(struct node *node)
{
	const struct famfs_extent hole = { 0, round_up(node->size, PAGE) };
	const int err = splice(node, 0, node_length(node), &hole, 1, hole.length);

	if (err)
		return err;
	free(node->extra->present);
	node->extra->present = NULL;
	node->extra->absent = pages_for(node->size);
	node->extra->space = 0;
	node_drop_sums(node);
	return 0;
}

/* The same bytes are now elsewhere, or gone: every handle must look again. */
static void moved(struct catalog *catalog, struct node *node, const struct stamp *stamp)
{
	node->seen = ++node->version;
	announce(catalog, FAMFS_CHANGED, node, stamp->own);
}

int apply_cut(struct catalog *catalog, struct node *node, const struct record *r,
	      const struct stamp *stamp)
{
	const bool cached = node->flags & IS_CACHED;
	const uint64_t length = r->length ?: node_length(node) - r->offset, had = node_space(node);
	/* The pool's own space closes up. */
	const struct famfs_extent hole = { 0, node_is_internal(node) ? 0 : r->length };
	extent_array lost = { 0 };
	struct node *piece;
	uint64_t bytes;
	int err;

	if (r->offset >= node_length(node) || r->offset + length > node_length(node) ||
	    (node->flags & IS_PIECE) ||
	    (r->length ? cached || node->flags & IS_SUMMED
	     : cached  ? r->offset != 0
		       : r->offset < node->size))
		return contradiction(r);
	err = new_piece(catalog, r->other, node->id, r->born, &piece);
	if (err)
		return err;
	err = hole.length && !node_extra(node) ? -ENOMEM : slice(&lost, node, r->offset, length);
	if (!err)
		err = cached ? node_make_absent(node)
			     : splice(node, r->offset, length, &hole, !!hole.length, hole.length);
	if (err) {
		array_free(&lost);
		node_delete(piece);
		return err;
	}
	bytes = drop_holes(&lost);
	adopt_list(piece, &lost, bytes);
	set_space(node, had - bytes);
	add_piece(catalog, piece, stamp->position);
	if (cached)
		moved(catalog, node, stamp);
	else
		announce(catalog, FAMFS_CHANGED, node, stamp->own);
	return 0;
}

int apply_swap(struct catalog *catalog, struct node *node, const struct record *r,
	       const struct stamp *stamp)
{
	struct node *draft = catalog_find(catalog, r->other);
	const uint64_t length = draft ? node_length(draft) : 0, had = node_space(node);
	extent_array lost = { 0 };
	int err;

	if (!length || draft == node || !node_is_draft(draft) ||
	    (draft->flags & (IS_CACHED | IS_SPARSE)) || (node->flags & IS_PIECE) ||
	    r->offset + length > node_length(node) || node_rare(draft, xattrs_length) ||
	    node_rare(draft, reserve) || node_rare(draft, traits))
		return contradiction(r);
	node_count(catalog, draft, -1);
	err = node_extra(draft) ? slice(&lost, node, r->offset, length) : -ENOMEM;
	err = err
		      ?: splice(node, r->offset, length, node_extents(draft), draft->extent_count,
				length);
	if (!err) {
		const uint64_t bytes = drop_holes(&lost);

		make_piece(draft, node->id, node->born);
		adopt_list(draft, &lost, bytes);
		set_space(node, had - bytes + length);
		node_drop_sums(draft);
		node_detach(catalog, draft);
		node_retire(catalog, draft, stamp->position);
		/* Filling a hole with zeros moves nothing. */
		if (bytes)
			moved(catalog, node, stamp);
		else
			announce(catalog, FAMFS_CHANGED, node, stamp->own);
	}
	array_free(&lost);
	node_count(catalog, draft, 1);
	return err;
}

int apply_free(struct catalog *catalog, const struct record *r, const struct stamp *stamp)
{
	int err = 0;

	for (size_t i = 0; i < r->tail_length / sizeof(uint64_t) && !err; i++) {
		struct node *node = catalog_find(catalog, record_u64(r, i));

		if (!node || node_is_named(node) || node->claims)
			return contradiction(r);
		announce(catalog, EVENT_GONE, node, stamp->own);
		node_count(catalog, node, -1);
		node_detach(catalog, node);
		table_remove(&catalog->by_id, &node->by_id);
		for (uint32_t j = 0; j < node->extent_count && !err; j++)
			if (node_extents(node)[j].offset)
				err = space_give(&catalog->space, node_extents(node)[j]);
		node_delete(node);
	}
	return err;
}
