/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Cached files: their origin, and a bit for each page, so that fragmentation costs nothing. */
#include "catalog/internal.h"

static bool bit_at(const uint8_t *bits, uint64_t page)
{
	return bits[page / 8] >> (page % 8) & 1;
}

uint64_t presence_run(const uint8_t *bits, uint64_t offset, uint64_t end, bool *present)
{
	const uint64_t last = pages_for(end);
	uint64_t page = offset / PAGE;
	uint8_t same;

	*present = bits && bit_at(bits, page);
	if (!bits)
		return end;
	same = *present ? 0xff : 0;
	while (page < last && bit_at(bits, page) == *present)
		page += page % 8 == 0 && bits[page / 8] == same ? 8 : 1;
	return min_u64(page * PAGE, end);
}

uint64_t node_presence_run(const struct node *node, uint64_t offset, uint64_t end, bool *present)
{
	*present = true;
	return node_is_partial(node) ? presence_run(node->extra->present, offset, end, present)
				     : end;
}

int apply_origin(struct catalog *catalog, struct node *node, const struct record *r,
		 const struct stamp *stamp)
{
	struct extra *extra;

	(void)stamp;
	if (!S_ISREG(node->mode) || node->extent_count || (node->flags & HAS_EXTRA) ||
	    node->size > catalog_cached_max(catalog))
		return contradiction(r);
	extra = node_extra(node);
	if (!extra || !(extra->text = strndup(r->tail, r->tail_length)) || node_make_absent(node))
		return refuse(ENOMEM);
	extra->origin_mtime = r->mtime;
	extra->origin_ctime = r->ctime;
	extra->origin_uid = (uint32_t)r->uid;
	extra->origin_gid = (uint32_t)r->gid;
	extra->filled_at = r->filled_at;
	node->flags |= IS_CACHED;
	return 0;
}

static bool all_have_space(const struct node *node, const struct record *r)
{
	bool present = true;

	for (uint64_t at = 0, end = r->length; at < r->length; at = end) {
		if (r->tail_length)
			end = presence_run(r->tail, at, r->length, &present);
		if (present && node_has_hole(node, r->offset + at, end - at))
			return false;
	}
	return r->offset + r->length <= node_length(node);
}

int apply_present(struct catalog *catalog, struct node *node, const struct record *r,
		  const struct stamp *stamp)
{
	const uint64_t first = r->offset / PAGE, count = r->length / PAGE;
	struct extra *extra;

	if (!(node->flags & IS_CACHED) || !count || !all_have_space(node, r))
		return contradiction(r);
	extra = node->extra;
	if (!r->tail_length && r->length == node_length(node))
		extra->absent = 0;
	if (extra->absent && !extra->present &&
	    !(extra->present = calloc(pages_for(node->size) / 8 + 1, 1)))
		return refuse(ENOMEM);
	for (uint64_t i = 0; i < count && extra->absent; i++) {
		const uint64_t page = first + i;

		if ((r->tail_length && !bit_at(r->tail, i)) || bit_at(extra->present, page))
			continue;
		extra->present[page / 8] |= (uint8_t)(1U << page % 8);
		extra->absent--;
	}
	if (!extra->absent) {
		free(extra->present);
		extra->present = NULL;
	}
	if (stamp->in_checkpoint)
		return 0;
	extra->filled_at = stamp->time;
	for (uint32_t i = 0; i < min_u64(catalog->hint_count, FETCH_HINTS); i++)
		if (catalog->hints[i].id == node->id && catalog->hints[i].offset == r->offset)
			catalog->hints[i].id = 0;
	if (catalog->observe)
		catalog->observe(catalog->context, &(struct catalog_event){ .kind = FAMFS_FILLED,
									    .node = node,
									    .offset = r->offset,
									    .length = r->length,
									    .own = stamp->own });
	return 0;
}

/* A length of 0 takes a hint back. */
int apply_fetching(struct catalog *catalog, struct node *node, const struct record *r,
		   const struct stamp *stamp)
{
	if (!(node->flags & IS_CACHED))
		return contradiction(r);
	for (uint32_t i = 0; i < min_u64(catalog->hint_count, FETCH_HINTS); i++)
		if (catalog->hints[i].id == node->id && catalog->hints[i].offset == r->offset)
			catalog->hints[i].id = 0;
	if (r->length)
		catalog->hints[catalog->hint_count++ % FETCH_HINTS] =
			(struct fetch_hint){ node->id, r->offset, r->length, stamp->time };
	return 0;
}
