// SPDX-License-Identifier: LGPL-2.1-or-later
/* Hard links for -a: the first name of a file that is met gets a copy, and the others link to it.
 */
#include "copy/copy.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "lib/report.h"

struct linked {
	/* With size and time, as the number of a source that is removed may be given out again. */
	uint64_t key[4];
	bool is_busy;
	struct original copy; /* its id is 0 while there is none */
};

static int by_key(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(((const struct linked *)a)->key));
}

struct linked *links_find(struct copy *copy, const struct file *source)
{
	struct linked *linked, *found;
	struct stat st;

	if (!copy->archive || source->stream || (source->st.nlink < 2 && !copy->follow_all) ||
	    (!source->fs && fstat(source->fd, &st)))
		return NULL;
	linked = must(malloc(sizeof(*linked)));
	*linked = (struct linked){ { source->fs ? (uintptr_t)source->fs : st.st_dev, source->st.id,
				     source->st.size, source->st.mtime } };
	pthread_mutex_lock(&copy->lock);
	found = *(struct linked **)must(tsearch(linked, &copy->links, by_key));
	pthread_mutex_unlock(&copy->lock);
	if (found != linked)
		free(linked);
	return found;
}

enum link_turn links_take(struct copy *copy, struct linked *linked, bool wait)
{
	enum link_turn turn;

	if (!linked)
		return LINK_FIRST;
	pthread_mutex_lock(&copy->lock);
	while (wait && linked->is_busy)
		pthread_cond_wait(&copy->has_linked, &copy->lock);
	turn = linked->is_busy ? LINK_BUSY : linked->copy.id ? LINK_COPIED : LINK_FIRST;
	linked->is_busy |= turn == LINK_FIRST;
	pthread_mutex_unlock(&copy->lock);
	return turn;
}

void links_settle(struct copy *copy, struct linked *linked, const struct original *made)
{
	if (!linked)
		return;
	pthread_mutex_lock(&copy->lock);
	if (made)
		linked->copy = *made;
	linked->is_busy = false;
	pthread_cond_broadcast(&copy->has_linked);
	pthread_mutex_unlock(&copy->lock);
}

int links_add_name(const struct copy *copy, const struct linked *linked, const struct dir *dir,
		   const char *name)
{
	return node_link(dir, name, &linked->copy, !copy->no_clobber);
}

static void free_linked(void *linked)
{
	free(((struct linked *)linked)->copy.path);
	free(linked);
}

void links_free(struct copy *copy)
{
	tdestroy(copy->links, free_linked);
}
