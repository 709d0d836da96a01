/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Directories that another handle has moved. The kernel moves its own entry, which is what
 * getcwd() reads, only when the new path is looked up. So a front end has that done.
 */
#ifndef MOUNT_MOVED_H
#define MOUNT_MOVED_H

#include <sys/stat.h>

#include "mount/frontend.h"

static inline bool is_move_of_directory(const struct famfs_event *event)
{
	return event->kind == FAMFS_UNLINKED && !event->own && event->node &&
	       S_ISDIR(event->node->st.mode) && event->node->st.parent;
}

struct moved {
	struct moved *next;
	famfs_id id;
};

/* Calls no library, so a watch's callback may use it. */
void moved_add(struct moved **list, famfs_id id);
void moved_clear(struct moved **list);
/* Takes one off the list, and gives its path through the mount; free() it. NULL at the end. */
char *moved_next_path(struct server *server, struct moved **list, famfs_id *id);

#endif
