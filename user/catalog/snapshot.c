/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The catalog as a whole: as records, as totals, and against another one. */
#include "catalog/internal.h"

static uint64_t list_bytes(uint64_t count, uint64_t item)
{
	return count * item +
	       (count + RECORD_LIST_MAX - 1) / RECORD_LIST_MAX * sizeof(struct media_list);
}

static bool has_inline_extent(const struct node *node)
{
	return node->extent_count == 1 && !node_is_internal(node) &&
	       !(node->flags & (IS_CACHED | IS_PIECE));
}

static bool has_inline_sum(const struct node *node)
{
	return (node->flags & (IS_SUMMED | IS_CACHED)) == IS_SUMMED && chunks_for(node->size) == 1;
}

/* At least what snapshot_node() gives. */
static uint64_t node_bytes(const struct node *node)
{
	uint64_t bytes = sizeof(struct media_node) + node->name_length;

	/* Whether or not it differs by now, as a directory's mtime moves with no count. */
	bytes += sizeof(node->atime);
	if (node->flags & HAS_EXTRA)
		bytes += (node->extra->reserve || node->extra->traits ? sizeof(struct media_traits)
								      : 0) +
			 node->extra->xattrs_length +
			 node->extra->xattr_count * sizeof(struct media_id);
	bytes += has_inline_extent(node)
			 ? sizeof(struct media_extent)
			 : list_bytes(node->extent_count, sizeof(struct media_extent));
	if (node->flags & IS_SUMMED)
		bytes += has_inline_sum(node)
				 ? sizeof(uint64_t)
				 : list_bytes(chunks_for(node->size), sizeof(uint64_t));
	if (S_ISLNK(node->mode))
		bytes += sizeof(struct media_id) + node->size;
	if (node->flags & IS_CACHED)
		bytes += sizeof(struct media_origin) + strlen(node->extra->text) +
			 (node->extra->absent ? chunks_for(node->extra->space) + 1 : 1) *
				 (sizeof(struct media_range) + CHUNK / PAGE / 8);
	/* With any claim, so that no removal adds to it. */
	if (node->claims || node_rare(node, charged_to))
		bytes += sizeof(struct media_exchange);
	for (const struct claim *claim = node->claims; claim; claim = claim->next)
		bytes +=
			sizeof(struct media_claim) + claim->locks.count * sizeof(struct media_lock);
	return bytes;
}

void node_count(struct catalog *catalog, const struct node *node, int sign)
{
	const uint64_t one = (uint64_t)sign, bytes = node_bytes(node);

	catalog->record_bytes += one * bytes;
	quotas_count(catalog, node, sign);
	if (S_ISLNK(node->mode) ? !node->size : node->size > node_length(node))
		catalog->unfinished += one;
	if (!node_is_named(node)) {
		catalog->nameless += one;
		catalog->nameless_record_bytes += one * bytes;
		catalog->nameless_bytes += one * node_space(node);
	} else if (node->flags & IS_ALIAS) {
		catalog->aliases += one;
	} else if (S_ISDIR(node->mode)) {
		catalog->directories += one;
	} else if (S_ISLNK(node->mode)) {
		catalog->symlinks += one;
	} else if (!node_is_internal(node)) {
		catalog->files += one;
		catalog->file_bytes += one * node->size;
		catalog->cached_bytes += node->flags & IS_CACHED ? one * node_space(node) : 0;
	}
}

static struct record first_record(const struct node *node)
{
	if (node->flags & IS_PIECE)
		return (struct record){ .type = RECORD_PIECE,
					.id = node->id,
					.other = node->extra->cut_from,
					.born = node->born,
					.died = node->died };
	return (struct record){
		.type = RECORD_NODE,
		.flags = (node_is_named(node) ? 0 : NODE_NAMELESS) |
			 (has_inline_extent(node) ? NODE_HAS_EXTENT : 0) |
			 (has_inline_sum(node) ? NODE_HAS_SUM : 0) |
			 (node->atime != node->mtime ? NODE_HAS_ATIME : 0),
		.id = node->id,
		.dir = !node_is_named(node) ? node->died
		       : node->parent	    ? node->parent->id
					    : 0,
		.size = S_ISREG(node->mode) ? node->size : 0,
		.born = node->born,
		.mtime = node->mtime,
		.ctime = node->ctime,
		.atime = node->atime,
		.mode = node->mode,
		.uid = node->uid,
		.gid = node->gid,
		.version = node->version,
		.extent = node->one,
		.sum = has_inline_sum(node) ? *node_sums(node) : 0,
		.tail = node_name(node),
		.tail_length = node->name_length,
	};
}

static struct record text_record(const struct node *node)
{
	const struct extra *extra = node->extra;

	return (struct record){ .type = S_ISLNK(node->mode) ? RECORD_TARGET : RECORD_ORIGIN,
				.id = node->id,
				.mtime = extra->origin_mtime,
				.ctime = extra->origin_ctime,
				.filled_at = extra->filled_at,
				.uid = extra->origin_uid,
				.gid = extra->origin_gid,
				.tail = extra->text,
				.tail_length = strlen(extra->text) };
}

/* A record for each run of whole chunks, and a bitmap for each chunk that is present in part. */
static int snapshot_presence(const struct node *node, record_fn *sink, void *context)
{
	const uint64_t end = node_length(node);
	int err = 0;

	for (uint64_t at = 0; at < end && !err;) {
		struct record record = { .type = RECORD_PRESENT, .id = node->id, .offset = at };
		bool present;
		uint64_t run = node_presence_run(node, at, end, &present);

		if (run < end)
			run = round_down(run, CHUNK);
		if (run == at) {
			run = min_u64(at + CHUNK, end);
			record.tail = node->extra->present + at / PAGE / 8;
			record.tail_length = ((run - at) / PAGE + 7) / 8;
		}
		record.length = run - at;
		if (present || record.tail)
			err = sink(context, &record);
		at = run;
	}
	return err;
}

static int snapshot_extra(const struct node *node, record_fn *sink, void *context)
{
	const struct extra *extra = node->extra;
	int err = 0;

	for (size_t at = 0; at < extra->xattrs_length && !err; at += xattr_size(extra->xattrs + at))
		err = sink(context,
			   &(struct record){ .type = RECORD_XATTR,
					     .id = node->id,
					     .tail = extra->xattrs + at,
					     .tail_length = xattr_size(extra->xattrs + at) });
	if (!err && (extra->reserve || extra->traits))
		err = sink(context, &(struct record){ .type = RECORD_TRAITS,
						      .id = node->id,
						      .size = extra->reserve,
						      .bits = extra->traits });
	if (!err && extra->charged_to)
		err = sink(context, &(struct record){ .type = RECORD_CHARGE,
						      .id = node->id,
						      .other = extra->charged_to });
	return err;
}

static int snapshot_claim(const struct claim *claim, record_fn *sink, void *context)
{
	struct record record = { .type = RECORD_CLAIM,
				 .id = claim->node->id,
				 .owner = claim->owner,
				 .bits = claim->bits };
	int err = sink(context, &record);

	record.type = RECORD_LOCK;
	for (size_t i = 0; i < claim->locks.count && !err; i++) {
		const struct range_lock *lock = &claim->locks.at[i];

		record.holder = lock->holder;
		record.first = lock->first;
		record.last = lock->last;
		record.bits = lock->bits;
		record.pid = lock->pid;
		record.through = lock->through;
		err = sink(context, &record);
	}
	return err;
}

static int snapshot_node(const struct node *node, record_fn *sink, void *context)
{
	struct record record = first_record(node);
	int err = sink(context, &record);

	if (!err && (S_ISLNK(node->mode) || (node->flags & IS_CACHED))) {
		record = text_record(node);
		err = sink(context, &record);
	}
	if (!err && !has_inline_extent(node) && (node_space(node) || node->flags & IS_SPARSE))
		err = records_of_extents(node->id, 0, node_extents(node), node->extent_count, sink,
					 context);
	if (!err && (node->flags & IS_CACHED))
		err = snapshot_presence(node, sink, context);
	if (!err && (node->flags & IS_SUMMED) && !has_inline_sum(node))
		err = records_of_sums(node->id, node_sums(node), chunks_for(node->size), sink,
				      context);
	if (!err && (node->flags & HAS_EXTRA))
		err = snapshot_extra(node, sink, context);
	for (const struct claim *claim = node->claims; claim && !err; claim = claim->next)
		err = snapshot_claim(claim, sink, context);
	return err;
}

static int snapshot_aliases(const struct node *dir, record_fn *sink, void *context)
{
	int err = 0;

	for (const struct node *node = dir->dir.first; node && !err; node = node->next)
		if (node->flags & IS_ALIAS)
			err = sink(context, &(struct record){ .type = RECORD_ALIAS,
							      .id = node->id,
							      .dir = dir->id,
							      .other = node->alias.of->id,
							      .tail = node_name(node),
							      .tail_length = node->name_length });
	return err;
}

int catalog_snapshot(const struct catalog *catalog, record_fn *sink, void *context)
{
	const struct node *const internal[] = { catalog->metadata, catalog->uses, catalog->mirror },
				 *node;
	int err = 0;

	/* First, so that a reader stops at a feature's name, and not at one of its records. */
	for (uint32_t i = 0; i < FEATURES_MAX && !err; i++)
		if (catalog->features[i])
			err = sink(context,
				   &(struct record){ .type = RECORD_FEATURE,
						     .bits = UINT64_C(1) << i,
						     .tail = catalog->features[i],
						     .tail_length = strlen(catalog->features[i]) });
	err = err ?: snapshot_devices(catalog, sink, context);
	for (size_t i = 0; i < sizeof(internal) / sizeof(internal[0]) && !err; i++)
		err = records_of_extents(internal[i]->id, 0, node_extents(internal[i]),
					 internal[i]->extent_count, sink, context);
	for (node = catalog->root; node && !err; node = node_walk(catalog->root, node))
		err = node->flags & IS_ALIAS ? 0 : snapshot_node(node, sink, context);
	/* Once their files are there. */
	for (node = catalog->root; node && catalog->aliases && !err;
	     node = node_walk(catalog->root, node))
		err = S_ISDIR(node->mode) ? snapshot_aliases(node, sink, context) : 0;
	for (node = catalog->removed; node && !err; node = node->next)
		err = snapshot_node(node, sink, context);
	for (node = catalog->drafts; node && !err; node = node->next)
		err = snapshot_node(node, sink, context);
	return err;
}

static bool same_place(const struct node *a, const struct node *b)
{
	return a && b && node_is_named(a) && node_is_named(b) && a->parent->id == b->parent->id &&
	       !strcmp(node_name(a), node_name(b));
}

static bool same_state(const struct node *a, const struct node *b)
{
	return a->version == b->version && a->ctime == b->ctime && a->mtime == b->mtime &&
	       a->mode == b->mode && a->uid == b->uid && a->gid == b->gid && a->size == b->size &&
	       a->extent_count == b->extent_count &&
	       !memcmp(node_extents(a), node_extents(b),
		       a->extent_count * sizeof(struct famfs_extent));
}

static const struct node *find_committed(const struct catalog *catalog, famfs_id id)
{
	return catalog->doubted_from && id >= catalog->doubted_from ? NULL
								    : catalog_find(catalog, id);
}

static void compare_node(const struct catalog *before, struct catalog *now, struct node *node)
{
	const struct node *old = find_committed(before, node->id);

	if (!old || node->flags & IS_ALIAS)
		return;
	if (node_other_claim(node, 0, CLAIM_WANT))
		announce_change(now, node, FAMFS_OF_WANT, false);
	if (old->version == node->version && !before->doubted_from)
		node->seen = old->seen;
	if (!same_state(old, node))
		announce_change(now, node,
				old->version != node->version ? FAMFS_OF_CONTENTS
							      : FAMFS_OF_ATTRIBUTES,
				false);
	/* Which pages came is not known, so all count as new. */
	if (node_is_partial(old) && (node->flags & IS_CACHED) && now->observe &&
	    old->extra->absent != node->extra->absent)
		now->observe(now->context, &(struct catalog_event){ .kind = FAMFS_FILLED,
								    .node = node,
								    .length = node_length(node) });
}

void catalog_compare(const struct catalog *before, struct catalog *now)
{
	const struct node *old;
	struct node *node;

	/* One may have gone, and another have its number and size. */
	if (now->has_grown)
		announce_change(now, now->root, FAMFS_OF_DEVICES, false);
	for (old = before->root; (old = node_walk(before->root, old));)
		if (!same_place(old, catalog_find(now, old->id)) &&
		    find_committed(before, node_behind(old)->id))
			announce(now, FAMFS_UNLINKED, old, false);
	for (node = now->root; node; node = node_walk(now->root, node)) {
		old = find_committed(before, node->id);
		if (node != now->root && !same_place(old, node))
			announce(now, FAMFS_LINKED, node, false);
		compare_node(before, now, node);
	}
	for (node = now->removed; node; node = node->next)
		compare_node(before, now, node);
	for (node = now->drafts; node; node = node->next)
		compare_node(before, now, node);
}
