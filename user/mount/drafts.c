// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/drafts.h"

#include <errno.h>
#include <famfs_kernel.h>
#include <stdlib.h>
#include <string.h>

struct draft {
	struct draft *next;
	struct famfs_file *file; /* the front end owns it */
	famfs_id dir;
	uint32_t uid;
	char name[FAMFS_NAME_MAX + 1];
};

bool is_draft_name(const char *name)
{
	return !strncmp(name, FAMFS_DRAFT_PREFIX, strlen(FAMFS_DRAFT_PREFIX));
}

static struct draft **link_to(struct drafts *drafts, famfs_id dir, const char *name)
{
	struct draft **link = &drafts->first;

	while (*link && ((*link)->dir != dir || strcmp((*link)->name, name)))
		link = &(*link)->next;
	return link;
}

static void forget(struct draft **link)
{
	struct draft *draft = *link;

	*link = draft->next;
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

int drafts_create(struct drafts *drafts, struct famfs *fs, struct famfs_change *create)
{
	struct famfs_change change = { .kind = FAMFS_DRAFT, .attr = create->attr };
	struct draft *draft, **link;
	int err = parse_shape(create->name, &change);

	if (err)
		return err;
	if (strlen(create->name) > FAMFS_NAME_MAX)
		return -ENAMETOOLONG;
	draft = calloc(1, sizeof(*draft));
	if (!draft)
		return -ENOMEM;
	err = famfs_commit(fs, &change, 1, 0);
	if (err) {
		free(draft);
		return err;
	}
	draft->file = change.file;
	draft->dir = create->dir;
	draft->uid = create->attr.uid;
	memcpy(draft->name, create->name, strlen(create->name));

	pthread_mutex_lock(&drafts->lock);
	link = link_to(drafts, create->dir, create->name);
	if (*link)
		err = -EEXIST;
	else
		*link = draft;
	pthread_mutex_unlock(&drafts->lock);
	if (err) {
		famfs_file_close(change.file);
		free(draft);
		return err;
	}
	create->file = change.file;
	create->id = famfs_file_id(change.file);
	return 0;
}

famfs_id drafts_find(struct drafts *drafts, famfs_id dir, const char *name)
{
	const struct draft *draft;
	famfs_id id;

	if (!is_draft_name(name))
		return 0;
	pthread_mutex_lock(&drafts->lock);
	draft = *link_to(drafts, dir, name);
	id = draft ? famfs_file_id(draft->file) : 0;
	pthread_mutex_unlock(&drafts->lock);
	return id;
}

famfs_id drafts_dir(struct drafts *drafts, famfs_id id, uint32_t uid)
{
	famfs_id dir = 0;

	pthread_mutex_lock(&drafts->lock);
	for (const struct draft *draft = drafts->first; draft; draft = draft->next)
		if (famfs_file_id(draft->file) == id && draft->uid == uid)
			dir = draft->dir;
	pthread_mutex_unlock(&drafts->lock);
	return dir;
}

int drafts_publish(struct drafts *drafts, struct famfs *fs, const struct famfs_change *rename)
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
	pthread_mutex_lock(&drafts->lock);
	link = link_to(drafts, rename->dir, rename->name);
	if (*link) {
		change.file = (*link)->file;
		err = famfs_commit(fs, &change, 1, 0);
	}
	if (!err)
		forget(link);
	pthread_mutex_unlock(&drafts->lock);
	return err;
}

bool drafts_unlink(struct drafts *drafts, famfs_id dir, const char *name)
{
	struct draft **link;
	bool found;

	if (!is_draft_name(name))
		return false;
	pthread_mutex_lock(&drafts->lock);
	link = link_to(drafts, dir, name);
	found = *link;
	if (found)
		forget(link);
	pthread_mutex_unlock(&drafts->lock);
	return found;
}

void drafts_closing(struct drafts *drafts, const struct famfs_file *file)
{
	pthread_mutex_lock(&drafts->lock);
	for (struct draft **link = &drafts->first; *link;) {
		if (!file || (*link)->file == file)
			forget(link);
		else
			link = &(*link)->next;
	}
	pthread_mutex_unlock(&drafts->lock);
}
