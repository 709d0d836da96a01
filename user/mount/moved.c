// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/moved.h"

#include <stdio.h>
#include <stdlib.h>

void moved_add(struct moved **list, famfs_id id)
{
	struct moved *moved = malloc(sizeof(*moved));

	if (moved) {
		*moved = (struct moved){ *list, id };
		*list = moved;
	}
}

void moved_clear(struct moved **list)
{
	for (struct moved *moved; (moved = *list); free(moved))
		*list = moved->next;
}

char *moved_next_path(struct server *server, struct moved **list, famfs_id *id)
{
	char *path, *whole = NULL;

	for (struct moved *moved; !whole && (moved = *list); free(moved)) {
		*list = moved->next;
		*id = moved->id;
		if (famfs_path(server->fs, *id, &path))
			continue;
		if (asprintf(&whole, "%s%s", server->options.dir, path) < 0)
			whole = NULL;
		free(path);
	}
	return whole;
}
