/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The changes to names and attributes: what each checks, and which records it makes. */
#include <unistd.h>

#include "famfs_kernel.h"
#include "fs/change.h"

/* A name in a directory, and what has it now. */
struct place {
	struct node *dir, *node;
	const char *name;
	size_t length;
};

/* `if_dots` is the error for "." and "..". */
static int find_place(const struct txn *txn, famfs_id dir, const char *name, int if_dots,
		      struct place *place)
{
	int err;

	*place = (struct place){ catalog_find(txn->catalog, dir), NULL, name,
				 name ? strlen(name) : 0 };
	if (!place->dir)
		return refuse(ENOENT);
	if (!S_ISDIR(place->dir->mode))
		return refuse(ENOTDIR);
	err = node_is_named(place->dir) ? fs_check_name(name, place->length) : refuse(ENOENT);
	if (!err && !name_is_valid(name, place->length))
		err = refuse(if_dots);
	if (!err)
		place->node = catalog_lookup(txn->catalog, place->dir, name, place->length);
	return err;
}

/* For a name that is to be given. A mount would take a draft's name for one of its own. */
static int find_new_place(const struct txn *txn, famfs_id dir, const char *name, int if_dots,
			  struct place *place)
{
	const int err = find_place(txn, dir, name, if_dots, place);

	if (!err && !strncmp(name, FAMFS_DRAFT_PREFIX, strlen(FAMFS_DRAFT_PREFIX)))
		return fail(EINVAL, "such names are reserved for drafts");
	return err;
}

static int check_expected(const struct famfs_change *c, const struct place *place, famfs_id id)
{
	if ((c->flags & FAMFS_EXPECT) && (place->node ? node_behind(place->node)->id : 0) != id)
		return fail(ESTALE, "another host has changed the name meanwhile");
	return 0;
}

/* May a file or directory take the place? */
static int check_replace(const struct place *place, bool by_directory, bool allowed)
{
	if (!place->node)
		return 0;
	if (!allowed)
		return refuse(EEXIST);
	if (!S_ISDIR(place->node->mode))
		return by_directory ? refuse(ENOTDIR) : 0;
	if (!by_directory)
		return refuse(EISDIR);
	return place->node->dir.first ? refuse(ENOTEMPTY) : 0;
}

static int vacate(struct txn *txn, const struct place *place)
{
	return place->node ? txn_put_unlink(txn, place->node) : 0;
}

static int put_link(struct txn *txn, famfs_id id, const struct place *place)
{
	return vacate(txn, place)
		       ?: txn_put(txn, &(struct record){ .type = RECORD_LINK,
							 .id = id,
							 .dir = place->dir->id,
							 .tail = place->name,
							 .tail_length = place->length });
}

static void override(struct record *record, const struct famfs_change *c, int64_t now)
{
	const struct famfs_attr *attr = &c->attr;

	if (attr->set & FAMFS_SET_MODE)
		record->mode = (record->mode & S_IFMT) | (attr->mode & ALLPERMS);
	if (attr->set & FAMFS_SET_UID)
		record->uid = attr->uid;
	if (attr->set & FAMFS_SET_GID)
		record->gid = attr->gid;
	if (attr->set & (FAMFS_SET_MTIME | FAMFS_SET_MTIME_NOW))
		record->mtime = attr->set & FAMFS_SET_MTIME_NOW ? now : attr->mtime;
	if (attr->set & (FAMFS_SET_ATIME | FAMFS_SET_ATIME_NOW)) {
		record->flags |= NODE_HAS_ATIME;
		record->atime = attr->set & FAMFS_SET_ATIME_NOW ? now : c->atime;
	}
}

static int admit_name(const struct txn *txn, uint64_t bytes)
{
	const struct catalog *catalog = txn->catalog;

	if (catalog->files + catalog->directories + catalog->symlinks + catalog->aliases >=
	    FAMFS_FILES_MAX)
		return fail(ENOSPC, "the pool has its limit of %d files", FAMFS_FILES_MAX);
	return metadata_admit(txn, bytes, false);
}

/* It inherits from `dir`, unless that is NULL. */
static int begin_node(struct txn *txn, struct famfs_change *c, uint32_t mode,
		      const struct node *dir, struct record *record)
{
	*record = (struct record){
		.type = RECORD_NODE,
		.mode = mode,
		.uid = c->attr.set & FAMFS_SET_UID ? 0 : geteuid(),
		.gid = c->attr.set & FAMFS_SET_GID ? 0 : getegid(),
		.mtime = txn->stamp.time,
		.ctime = txn->stamp.time,
		.born = txn->stamp.position,
		.tail = "",
	};
	override(record, c, txn->stamp.time);
	record->mode = acl_inherited_mode(dir, (uint32_t)record->mode);
	return admit_name(txn, change_size(c) + acl_inherited_size(dir));
}

static int open_new(struct txn *txn, struct famfs_change *c)
{
	const struct node *node = catalog_find(txn->catalog, c->id);
	const int err = file_new(txn->fs, node, true, &c->file);

	if (err)
		return err;
	c->file->is_writer = true;
	c->file->node->writers = 1;
	c->file->node->used_at = node_is_named(node) ? txn->stamp.position : 0;
	c->file->node->unzeroed = node->size && !(c->flags & FAMFS_NO_ZERO);
	return txn_put_claim(txn, c->id, txn->fs->hosts.owner, opened_claim(c->file->node, node));
}

static int put_text(struct txn *txn, const struct famfs_change *c)
{
	const struct famfs_origin *origin = c->origin;

	if (c->kind == FAMFS_SYMLINK)
		return txn_put(txn, &(struct record){ .type = RECORD_TARGET,
						      .id = c->id,
						      .tail = c->target,
						      .tail_length = strlen(c->target) });
	return txn_put(txn, &(struct record){ .type = RECORD_ORIGIN,
					      .id = c->id,
					      .mtime = origin->mtime,
					      .ctime = origin->ctime,
					      .filled_at = txn->stamp.time,
					      .uid = origin->uid,
					      .gid = origin->gid,
					      .tail = origin->path,
					      .tail_length = strlen(origin->path) });
}

static int check_text(const struct txn *txn, const struct famfs_change *c)
{
	if (c->kind == FAMFS_SYMLINK && (!c->target || !c->target[0]))
		return refuse(ENOENT);
	if (c->kind == FAMFS_SYMLINK && strlen(c->target) > FAMFS_TARGET_MAX)
		return fail(ENAMETOOLONG, "a symlink's target has at most %d bytes",
			    FAMFS_TARGET_MAX);
	if (c->kind == FAMFS_CACHE && (!c->origin || c->origin->path[0] != '/' ||
				       !memchr(c->origin->path, '\0', sizeof(c->origin->path))))
		return fail(EINVAL, "a cached file needs the absolute path of its origin");
	if (c->kind == FAMFS_CACHE && c->origin->size > catalog_cached_max(txn->catalog))
		return fail(EFBIG,
			    "a cached file may have %d times the pool's size, and at most 64 TiB",
			    FAMFS_CACHED_MAX);
	return 0;
}

static int create(struct txn *txn, struct famfs_change *c, uint32_t mode)
{
	const bool inherits = c->kind != FAMFS_SYMLINK && c->kind != FAMFS_CACHE;
	struct record record;
	struct place place;
	int err = check_text(txn, c) ?: find_new_place(txn, c->dir, c->name, EEXIST, &place);

	err = err ?: check_replace(&place, false, (c->flags & FAMFS_REPLACE) && !S_ISDIR(mode));
	err = err ?: begin_node(txn, c, mode, inherits ? place.dir : NULL, &record);
	if (err)
		return err;
	record.id = c->id = txn_new_id(txn);
	record.dir = place.dir->id;
	record.size = c->kind == FAMFS_CACHE ? c->origin->size : 0;
	if (c->kind == FAMFS_MKNOD)
		record.born = S_ISCHR(mode) || S_ISBLK(mode) ? c->size : 0;
	record.tail = place.name;
	record.tail_length = place.length;
	err = vacate(txn, &place) ?: txn_put(txn, &record);
	if (!err)
		err = inherits ? acl_put_inherited(txn, c->id, place.dir) : put_text(txn, c);
	if (!err && c->kind == FAMFS_CREATE && (c->flags & FAMFS_AND_OPEN))
		err = open_new(txn, c);
	return err;
}

int change_put_draft(struct txn *txn, struct famfs_change *c, const extent_array *plan)
{
	const struct node *dir =
		c->flags & FAMFS_INHERIT ? catalog_find(txn->catalog, c->dir) : NULL;
	struct record record;
	int err = begin_node(txn, c, S_IFREG | 0644, dir, &record);

	if (!err && plan->count > 1)
		err = metadata_admit(
			txn, change_size(c) + plan->count * 2 * sizeof(struct media_extent), true);
	if (!err) {
		record.id = c->id = txn_new_id(txn);
		record.size = c->size;
		record.flags |= NODE_NAMELESS | (plan->count == 1 ? NODE_HAS_EXTENT : 0);
		if (plan->count == 1)
			record.extent = plan->at[0];
		err = txn_put(txn, &record);
	}
	if (!err && plan->count > 1)
		err = records_of_extents(c->id, 0, plan->at, plan->count, txn_put, txn);
	return err ?: acl_put_inherited(txn, c->id, dir) ?: charge_put(txn, c) ?: open_new(txn, c);
}

static int draft(struct txn *txn, struct famfs_change *c)
{
	const struct request_for_space request = { .length = round_up(c->size, PAGE),
						   .layout = c->layout };
	extent_array plan = { 0 };
	int err = c->size > FAMFS_POOL_MAX ? refuse(EFBIG) : layout_check(&c->layout);

	if (!err && c->size)
		err = charge_admit(txn, c) ?: space_plan(&txn->catalog->space, &request, &plan);
	err = err ?: change_put_draft(txn, c, &plan);
	array_free(&plan);
	return err;
}

int change_put_attr(struct txn *txn, const struct node *node, const struct famfs_change *c)
{
	struct record record = { .type = RECORD_ATTR,
				 .id = node->id,
				 .mode = node->mode & ALLPERMS,
				 .uid = node->uid,
				 .gid = node->gid,
				 .mtime = node->mtime };

	override(&record, c, txn->stamp.time);
	return txn_put(txn, &record) ?: acl_follow_mode(txn, node);
}

/* A draft that was filled and that nothing else has open is finished, and needs no claim. */
static bool is_finished(const struct open_node *n)
{
	return LOAD(n->sums) && n->users == 1 && n->writers == 1;
}

/* For a FAMFS_PUBLISH or a FAMFS_LINK. */
static int find_place_for_file(const struct txn *txn, const struct famfs_change *c,
			       struct place *place)
{
	const bool links = c->kind == FAMFS_LINK;

	return find_new_place(txn, c->dir, c->name, links ? EEXIST : EISDIR, place)
		       ?: check_replace(place, false,
					links ? c->flags & FAMFS_REPLACE
					      : !(c->flags & FAMFS_NOREPLACE));
}

static int publish(struct txn *txn, struct famfs_change *c)
{
	const struct open_node *n = c->file->node;
	const struct node *node = catalog_find(txn->catalog, n->id);
	struct place place;
	int err;

	if (!node || !node_is_draft(node))
		return fail(EINVAL, "the file is not a draft");
	err = find_place_for_file(txn, c, &place);
	/* It has its space already, so a pool that it filled must not refuse it a name. */
	err = err ?: metadata_admit(txn, change_size(c), true) ?: charge_admit(txn, c);
	if (err)
		return err;
	c->id = n->id;
	err = c->attr.set ? change_put_attr(txn, node, c) : 0;
	err = err ?: put_link(txn, n->id, &place);
	if (err || !is_finished(n))
		return err;
	return txn_put_claim(txn, n->id, txn->fs->hosts.owner, opened_claim(n, node) & ~CLAIM_WRITE)
		       ?: records_of_sums(n->id, n->sums, chunks_for(node->size), txn_put, txn);
}

static int link_node(struct txn *txn, struct famfs_change *c)
{
	struct node *node;
	struct place place;
	const int err = fs_find(txn->fs, c->id, &node) ?: find_place_for_file(txn, c, &place);

	if (err || node_behind(place.node) == node)
		return err;
	if (S_ISDIR(node->mode))
		return refuse(EPERM);
	if (!node_is_named(node))
		return node_is_draft(node) && opened_find(txn->fs, node->id)
			       ? metadata_admit(txn, place.length, true) ?: charge_admit(txn, c)
					 ?: put_link(txn, node->id, &place)
			       : refuse(ENOENT);
	if (node_rare(node, alias_count) + 1 >= FAMFS_LINKS_MAX)
		return refuse(EMLINK);
	return charge_check_link(txn, node, place.dir) ?: admit_name(txn, change_size(c)) ?: vacate(txn, &place)
		       ?: txn_put(txn, &(struct record){ .type = RECORD_ALIAS,
							 .id = txn_new_id(txn),
							 .dir = place.dir->id,
							 .other = node->id,
							 .tail = place.name,
							 .tail_length = place.length });
}

static int remove_name(struct txn *txn, struct famfs_change *c)
{
	const bool directory = c->kind == FAMFS_RMDIR;
	struct place place;
	int err = find_place(txn, c->dir, c->name, directory ? EINVAL : EISDIR, &place);

	if (!err && !place.node)
		err = refuse(ENOENT);
	err = err ?: check_expected(c, &place, c->id) ?: check_replace(&place, directory, true);
	if (err)
		return err;
	c->id = node_behind(place.node)->id;
	return vacate(txn, &place);
}

/* All but whether there is room. */
static int check_rename(const struct txn *txn, const struct famfs_change *c, struct place *from,
			struct place *to)
{
	const bool exchange = c->flags & FAMFS_EXCHANGE;
	int err = find_place(txn, c->dir, c->name, EBUSY, from)
			  ?: find_new_place(txn, c->to_dir, c->to_name, EBUSY, to);

	if (err)
		return err;
	if (exchange && (c->flags & FAMFS_NOREPLACE))
		return refuse(EINVAL);
	if (!from->node || (exchange && !to->node))
		return refuse(ENOENT);
	if (to->node && (c->flags & FAMFS_NOREPLACE))
		return refuse(EEXIST);
	err = check_expected(c, from, c->id) ?: check_expected(c, to, c->to_id);
	if (err || node_behind(from->node) == node_behind(to->node))
		return err;
	if (node_contains(from->node, to->dir) || (exchange && node_contains(to->node, from->dir)))
		return fail(EINVAL, "a directory can't be moved into itself");
	err = charge_check_move(txn, from->node, to->dir);
	if (err || exchange)
		return err ?: charge_check_move(txn, to->node, from->dir);
	if (to->node && node_contains(to->node, from->dir))
		return refuse(ENOTEMPTY);
	return check_replace(to, S_ISDIR(from->node->mode), true);
}

static int rename_node(struct txn *txn, struct famfs_change *c)
{
	struct place from, to;
	int err = check_rename(txn, c, &from, &to);

	if (err)
		return err;
	c->id = node_behind(from.node)->id;
	if (node_behind(from.node) == node_behind(to.node))
		return 0;
	err = charge_admit(txn, c);
	if (c->flags & FAMFS_EXCHANGE)
		return err
			       ?: txn_put(txn, &(struct record){ .type = RECORD_EXCHANGE,
								 .id = from.node->id,
								 .other = to.node->id });
	if (!err && to.length > from.length)
		err = metadata_admit(txn, to.length - from.length, true);
	return err ?: put_link(txn, from.node->id, &to);
}

bool change_is_misplaced(const struct txn *txn, const struct famfs_change *c)
{
	struct place from, to;

	if (c->kind == FAMFS_RENAME)
		return check_rename(txn, c, &from, &to);
	return (c->kind == FAMFS_PUBLISH || c->kind == FAMFS_LINK) &&
	       find_place_for_file(txn, c, &to);
}

int change_put(struct txn *txn, struct famfs_change *c)
{
	struct node *node;

	switch (c->kind) {
	case FAMFS_CREATE:
		return create(txn, c, S_IFREG | 0644);
	case FAMFS_CACHE:
		return create(txn, c, S_IFREG | 0444);
	case FAMFS_MKDIR:
		return create(txn, c, S_IFDIR | 0755);
	case FAMFS_SYMLINK:
		return create(txn, c, S_IFLNK | 0777);
	case FAMFS_MKNOD:
		return type_is_special(c->type) && !(c->type & ~(uint32_t)S_IFMT)
			       ? create(txn, c, c->type | 0644)
			       : fail(EINVAL, "the type is not that of a special file");
	case FAMFS_LINK:
		return link_node(txn, c);
	case FAMFS_SET_XATTR:
	case FAMFS_REMOVE_XATTR:
		return fs_find(txn->fs, c->id, &node) ?: xattr_put_change(txn, node, c);
	case FAMFS_DRAFT:
		return draft(txn, c);
	case FAMFS_PUBLISH:
		return publish(txn, c);
	case FAMFS_UNLINK:
	case FAMFS_RMDIR:
		return remove_name(txn, c);
	case FAMFS_RENAME:
		return rename_node(txn, c);
	case FAMFS_SETATTR:
		return fs_find(txn->fs, c->id, &node) ?: change_put_attr(txn, node, c);
	default:
		return fail(EINVAL, "unknown kind of change");
	}
}

void change_done(struct famfs *fs, const struct famfs_change *c)
{
	const bool sets_time = c->attr.set & (FAMFS_SET_MTIME | FAMFS_SET_MTIME_NOW);
	struct open_node *n = c->kind == FAMFS_SETATTR || c->kind == FAMFS_PUBLISH
				      ? opened_find(fs, c->id)
				      : NULL;

	/* Or publishing the writes before it would bring their time back. */
	if (n && sets_time)
		STORE(n->mtime, n->flushed_mtime = catalog_find(fs->catalog, c->id)->mtime);
	if (n && c->kind == FAMFS_PUBLISH && is_finished(n)) {
		n->writers = 0;
		STORE(c->file->is_writer, false);
	}
}

uint64_t change_size(const struct famfs_change *c)
{
	const uint64_t name = c->name ? strnlen(c->name, FAMFS_NAME_MAX) : 0;
	const uint64_t node = sizeof(struct media_node) + sizeof(c->atime) +
			      sizeof(struct media_claim) + sizeof(struct media_exchange) + name;
	const uint64_t size = min_u64(c->size, FAMFS_POOL_MAX);

	switch (c->kind) {
	case FAMFS_CREATE:
	case FAMFS_MKDIR:
	case FAMFS_MKNOD:
	case FAMFS_LINK:
		return node;
	case FAMFS_SET_XATTR:
		return LINE + name + min_u64(size, FAMFS_XATTR_MAX);
	case FAMFS_SYMLINK:
		return node + (c->target ? strnlen(c->target, FAMFS_TARGET_MAX) : 0);
	case FAMFS_CACHE:
		return node + 3 * LINE +
		       (c->origin ? strnlen(c->origin->path, FAMFS_TARGET_MAX) : 0);
	case FAMFS_DRAFT: /* with room for the name and the checksums to come */
		return node + LINE + chunks_for(size) * (c->layout.strips ? 26 : 9);
	case FAMFS_PUBLISH:
		return LINE + name + (c->file ? chunks_for(LOAD(c->file->node->size)) * 9 : 0);
	case FAMFS_RENAME:
		return c->to_name ? strnlen(c->to_name, FAMFS_NAME_MAX) : 0;
	default:
		return 0;
	}
}
