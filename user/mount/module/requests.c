// SPDX-License-Identifier: LGPL-2.1-or-later
/* From the module's requests to the common handlers. */
#include "mount/module/module.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static const char *second_name(const struct famfs_ioc_serve *serve)
{
	return serve->data + strlen(serve->data) + 1;
}

static int make(struct module *module, struct famfs_ioc_serve *serve, uint32_t type)
{
	const struct famfs_request *request = &serve->request;
	const struct new_node node = {
		.dir = request->dir,
		.name = request->op == FAMFS_OP_TMPFILE ? NULL : serve->data,
		.mode = type | request->mode | request->flags,
		.umask = request->flags,
		.device = request->rdev,
		.target = type == S_IFLNK ? second_name(serve) : NULL,
		.caller = { .uid = request->uid, .gid = request->gid },
	};
	struct famfs_file *file = NULL;
	struct famfs_stat st;
	int err = handle_make(module->server, &node, &st, request->hold ? &file : NULL);

	if (err)
		return err;
	serve->value = st.id;
	if (!file)
		return 0;
	err = module_created(module, file);
	if (!err && (!node.name || is_draft_name(node.name)))
		err = module_name_draft(module, st.id, node.dir, node.name);
	if (err)
		module_undo_create(module, st.id);
	return err;
}

static int add_name(struct module *module, const struct famfs_ioc_serve *serve)
{
	const struct famfs_request *request = &serve->request;
	struct famfs_stat st;
	const int err = handle_link(module->server, request->id, request->dir, serve->data, &st);

	if (!err)
		module_end_draft(module, request->id);
	return err;
}

static int remove_name(struct module *module, const struct famfs_ioc_serve *serve)
{
	const struct famfs_request *request = &serve->request;
	const struct named_node node = { request->dir, serve->data, request->id };
	const int err = handle_remove(module->server, &node, request->op == FAMFS_OP_RMDIR);

	if (!err && is_draft_name(node.name))
		module_end_draft(module, node.id);
	return err;
}

static int move(struct module *module, const struct famfs_ioc_serve *serve)
{
	const struct famfs_request *request = &serve->request;
	const struct named_node from = { request->dir, serve->data, request->id };
	const struct named_node to = { request->to_dir, second_name(serve), request->to_id };
	const int err = handle_rename(module->server, &from, &to, request->flags);

	if (!err && is_draft_name(from.name))
		module_end_draft(module, from.id);
	return err;
}

static bool changes_nothing(struct famfs *fs, const struct famfs_request *request)
{
	struct famfs_stat st;

	return !famfs_sync(fs) && !famfs_stat(fs, request->id, &st) &&
	       (!(request->flags & FAMFS_ATTR_MODE) || request->mode == (st.mode & ALLPERMS)) &&
	       (!(request->flags & FAMFS_ATTR_UID) || request->uid == st.uid) &&
	       (!(request->flags & FAMFS_ATTR_GID) || request->gid == st.gid);
}

static int set_attributes(struct module *module, const struct famfs_request *request)
{
	struct famfs_attr attr = {
		.mode = request->mode,
		.uid = request->uid,
		.gid = request->gid,
		.mtime = request->mtime,
	};
	int err = 0;

	if (request->flags & FAMFS_ATTR_IF_CHANGED && changes_nothing(module->server->fs, request))
		return 0;
	attr.set |= request->flags & FAMFS_ATTR_MODE ? FAMFS_SET_MODE : 0;
	attr.set |= request->flags & FAMFS_ATTR_UID ? FAMFS_SET_UID : 0;
	attr.set |= request->flags & FAMFS_ATTR_GID ? FAMFS_SET_GID : 0;
	attr.set |= request->flags & FAMFS_ATTR_MTIME ? FAMFS_SET_MTIME : 0;
	attr.set |= request->flags & FAMFS_ATTR_ATIME ? FAMFS_SET_ATIME : 0;
	if (request->flags & FAMFS_ATTR_SIZE)
		err = module_truncate(module, request->id, request->size);
	return err ?: handle_setattr(module->server, request->id, &attr, request->atime);
}

static int set_xattr(struct module *module, const struct famfs_ioc_serve *serve)
{
	const struct famfs_request *request = &serve->request;
	const char *value = second_name(serve);
	uint32_t flags = 0;

	flags |= request->flags & FAMFS_XATTR_CREATE ? FAMFS_NOREPLACE : 0;
	flags |= request->flags & FAMFS_XATTR_REPLACE ? FAMFS_EXISTING : 0;
	flags |= request->flags & FAMFS_XATTR_DROP_SETGID ? FAMFS_DROP_SETGID : 0;
	return handle_setxattr(module->server, request->id, serve->data,
			       request->flags & FAMFS_XATTR_REMOVE ? NULL : value,
			       request->length - (size_t)(value - serve->data), flags);
}

/* These may change the catalog, or catch up with it, even when they fail. */
static int change(struct module *module, struct famfs_ioc_serve *serve)
{
	const struct famfs_request *request = &serve->request;

	switch (request->op) {
	case FAMFS_OP_CATCH_UP:
		return famfs_sync(module->server->fs);
	case FAMFS_OP_CREATE:
	case FAMFS_OP_TMPFILE:
		return make(module, serve, S_IFREG);
	case FAMFS_OP_MKNOD:
		return make(module, serve, request->mode & S_IFMT);
	case FAMFS_OP_LINK:
		return add_name(module, serve);
	case FAMFS_OP_MKDIR:
		return make(module, serve, S_IFDIR);
	case FAMFS_OP_SYMLINK:
		return make(module, serve, S_IFLNK);
	case FAMFS_OP_UNLINK:
	case FAMFS_OP_RMDIR:
		return remove_name(module, serve);
	case FAMFS_OP_RENAME:
		return move(module, serve);
	case FAMFS_OP_SETATTR:
		return set_attributes(module, request);
	case FAMFS_OP_HOLD:
		return module_hold(module, request);
	case FAMFS_OP_SET_XATTR:
		return set_xattr(module, serve);
	case FAMFS_OP_FILL:
	case FAMFS_OP_ALLOCATE:
		return module_allocate(module, request);
	case FAMFS_OP_LOCK_RANGE:
		return module_range(module, request, NULL);
	case FAMFS_OP_TEST_RANGE:
		return module_range(module, request, (void *)serve->data);
	case FAMFS_OP_FETCH:
		return module_fetch(module, request);
	default:
		return -EOPNOTSUPP;
	}
}

static int dispatch(struct module *module, struct famfs_ioc_serve *serve)
{
	const struct famfs_request *request = &serve->request;
	uint64_t room = 0;
	int err, shown;

	switch (request->op) {
	case FAMFS_OP_STATFS:
		return module_show_usage(module)
			       ?: handle_statfs(module->server, request->id, (void *)serve->data);
	case FAMFS_OP_RELEASE:
		return module_release(module, request->id);
	case FAMFS_OP_GROW:
		err = module_grow(module, request, &room);
		serve->value = room;
		return err;
	case FAMFS_OP_CALL:
		handle_call(module->server, request->id,
			    &(struct caller){ .uid = request->uid,
					      .gid = request->gid,
					      .confined = request->flags & FAMFS_CALLER_CONFINED },
			    serve->data);
		return 0;
	default:
		err = change(module, serve);
		shown = module_show(module);
		/* The kernel tries again after ESTALE, and takes a failed HOLD to have taken
		 * nothing. */
		if (err == -ESTALE && request->op != FAMFS_OP_HOLD)
			return shown ?: err;
		return err || request->op == FAMFS_OP_HOLD ? err : shown;
	}
}

void module_handle(struct module *module, struct famfs_ioc_serve *serve)
{
	serve->value = 0;
	serve->error = dispatch(module, serve);
	serve->unique = serve->request.unique;
}
