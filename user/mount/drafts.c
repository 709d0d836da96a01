// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/drafts.h"

#include <errno.h>
#include <famfs_kernel.h>
#include <stdlib.h>
#include <string.h>

#include "mount/request.h"

struct draft {
	struct draft *next;
	struct famfs_file *file; /* the front end owns it */
	struct ledger_draft *kept;
};

bool is_draft_name(const char *name)
{
	return !strncmp(name, FAMFS_DRAFT_PREFIX, strlen(FAMFS_DRAFT_PREFIX));
}

static struct draft **link_to(struct drafts *drafts, famfs_id dir, const char *name)
{
	struct draft **link = &drafts->first;

	while (*link && ((*link)->kept->dir != dir || strcmp((*link)->kept->name, name)))
		link = &(*link)->next;
	return link;
}

static void forget(struct server *server, struct draft **link)
{
	struct draft *draft = *link;

	*link = draft->next;
	ledger_give_back(&server->ledger, SHELF_DRAFTS, draft->kept);
	free(draft);
}

static int parse_shape(const char *name, struct famfs_change *draft)
{
	const char *at = strrchr(name, '@');
	uint64_t field[4];

	if (!at)
		return 0;
	for (size_t i = 0; i < 4; i++) {
		char *end;

		field[i] = strtoull(at + 1, &end, 10);
		if (end == at + 1 || *end != (i < 3 ? ',' : '\0'))
			return -EINVAL;
		at = end;
	}
	if (field[1] > UINT32_MAX || field[2] > UINT32_MAX)
		return -EINVAL;
	draft->size = field[0];
	draft->layout = (struct famfs_layout){ field[1], field[2], field[3] };
	return 0;
}

static int add(struct server *server, const struct famfs_change *create, struct famfs_file *file)
{
	struct draft *draft = malloc(sizeof(*draft)), **link;
	int err = draft ? 0 : -ENOMEM;

	pthread_mutex_lock(&server->drafts.lock);
	link = link_to(&server->drafts, create->dir, create->name);
	if (!err && *link)
		err = -EEXIST;
	if (!err && !(draft->kept = ledger_take(&server->ledger, SHELF_DRAFTS)))
		err = -ENFILE;
	if (!err) {
		draft->next = NULL;
		draft->file = file;
		draft->kept->dir = create->dir;
		draft->kept->uid = create->attr.uid;
		memcpy(draft->kept->name, create->name, strlen(create->name));
		draft->kept->id = famfs_file_id(file);
		*link = draft;
	}
	pthread_mutex_unlock(&server->drafts.lock);
	if (err)
		free(draft);
	return err;
}

int drafts_create(struct server *server, struct famfs_change *create)
{
	struct famfs_change change = { .kind = FAMFS_DRAFT,
				       .flags = FAMFS_INHERIT,
				       .dir = create->dir,
				       .attr = create->attr };
	struct famfs_stat st;
	int err = create->name ? parse_shape(create->name, &change) : 0;

	if (!err && create->name && strlen(create->name) > FAMFS_NAME_MAX)
		err = -ENAMETOOLONG;
	err = err ?: famfs_commit(server->fs, &change, 1, 0);
	if (err)
		return err;
	/* This zeroes it now, which neither the module nor the next server would. */
	err = famfs_stat(server->fs, change.id, &st)
		      ?: famfs_file_wrote(change.file, st.size, st.mtime);
	if (!err && create->name)
		err = add(server, create, change.file);
	if (err) {
		famfs_file_close(change.file);
		return err;
	}
	create->file = change.file;
	create->id = change.id;
	return 0;
}

famfs_id drafts_find(struct server *server, famfs_id dir, const char *name)
{
	const struct draft *draft;
	famfs_id id;

	if (!is_draft_name(name))
		return 0;
	pthread_mutex_lock(&server->drafts.lock);
	draft = *link_to(&server->drafts, dir, name);
	id = draft ? famfs_file_id(draft->file) : 0;
	pthread_mutex_unlock(&server->drafts.lock);
	return id;
}

famfs_id drafts_dir(struct server *server, famfs_id id, uint32_t uid)
{
	famfs_id dir = 0;

	pthread_mutex_lock(&server->drafts.lock);
	for (const struct draft *draft = server->drafts.first; draft; draft = draft->next)
		if (famfs_file_id(draft->file) == id && draft->kept->uid == uid)
			dir = draft->kept->dir;
	pthread_mutex_unlock(&server->drafts.lock);
	return dir;
}

int drafts_publish(struct server *server, const struct famfs_change *rename)
{
	struct famfs_change change = {
		.kind = FAMFS_PUBLISH,
		.flags = rename->flags & FAMFS_NOREPLACE,
		.dir = rename->to_dir,
		.name = rename->to_name,
	};
	struct draft **link;
	int err = -ENOENT;

	if (rename->flags & FAMFS_EXCHANGE)
		return -EINVAL;
	/* The lock keeps the file from being closed under the commit. */
	pthread_mutex_lock(&server->drafts.lock);
	link = link_to(&server->drafts, rename->dir, rename->name);
	if (*link) {
		change.file = (*link)->file;
		err = famfs_commit_once(server->fs, &change, &this_request->change);
	}
	if (!err)
		forget(server, link);
	pthread_mutex_unlock(&server->drafts.lock);
	return err;
}

bool drafts_unlink(struct server *server, famfs_id dir, const char *name)
{
	struct draft **link;
	bool found;

	if (!is_draft_name(name))
		return false;
	pthread_mutex_lock(&server->drafts.lock);
	link = link_to(&server->drafts, dir, name);
	found = *link;
	if (found)
		forget(server, link);
	pthread_mutex_unlock(&server->drafts.lock);
	return found;
}

void drafts_closing(struct server *server, const struct famfs_file *file)
{
	pthread_mutex_lock(&server->drafts.lock);
	for (struct draft **link = &server->drafts.first; *link;) {
		if (!file || (*link)->file == file)
			forget(server, link);
		else
			link = &(*link)->next;
	}
	pthread_mutex_unlock(&server->drafts.lock);
}

void drafts_each(struct server *server, void (*visit)(void *context, const struct ledger_draft *),
		 void *context)
{
	pthread_mutex_lock(&server->drafts.lock);
	for (const struct draft *draft = server->drafts.first; draft; draft = draft->next)
		visit(context, draft->kept);
	pthread_mutex_unlock(&server->drafts.lock);
}

int drafts_adopt(struct server *server, struct famfs_file *(*creator)(struct server *, famfs_id))
{
	for (struct ledger_draft *kept = NULL;
	     (kept = ledger_next(&server->ledger, SHELF_DRAFTS, kept));) {
		struct famfs_file *file = creator(server, kept->id);
		struct draft *draft = file ? malloc(sizeof(*draft)) : NULL;

		if (file && !draft)
			return -ENOMEM;
		if (draft) {
			*draft = (struct draft){ server->drafts.first, file, kept };
			server->drafts.first = draft;
		} else {
			ledger_give_back(&server->ledger, SHELF_DRAFTS, kept);
		}
	}
	return 0;
}
