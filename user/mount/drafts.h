/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Drafts made through a mount, so that a user with no access to the pool can
 * still make a file whole or not at all.
 *
 * Creating a name that begins with FAMFS_DRAFT_PREFIX makes a draft. Only this
 * mount knows the name, and does not list it. Renaming it publishes the draft;
 * closing the file that created it first drops it. A name that ends in
 * "@SIZE,STRIPS,BUCKETS,CHUNK" starts with that size and layout.
 */
#ifndef MOUNT_DRAFTS_H
#define MOUNT_DRAFTS_H

#include <famfs.h>
#include <pthread.h>
#include <stdbool.h>

struct server;
struct ledger_draft;

struct drafts {
	pthread_mutex_t lock;
	struct draft *first;
};

bool is_draft_name(const char *name);

/* `create` is the FAMFS_CREATE that was asked for; it gets `id` and `file`. It may have no name. */
int drafts_create(struct server *server, struct famfs_change *create);
/* Returns 0 if no draft has the name. */
famfs_id drafts_find(struct server *server, famfs_id dir, const char *name);
/* The directory of a draft that `uid` made, or else 0. */
famfs_id drafts_dir(struct server *server, famfs_id id, uint32_t uid);
/* Carries out a FAMFS_RENAME whose source is a draft. */
int drafts_publish(struct server *server, const struct famfs_change *rename);
/* Takes a draft's name away; says if there was one. */
bool drafts_unlink(struct server *server, famfs_id dir, const char *name);
/* Call before closing any file. NULL stands for all. */
void drafts_closing(struct server *server, const struct famfs_file *file);
/* Hands over each draft, with their lock held. */
void drafts_each(struct server *server, void (*visit)(void *context, const struct ledger_draft *),
		 void *context);
/*
 * Takes the last server's over. `creator` gives the file that made one, or NULL if that is no
 * longer open, which drops it.
 */
int drafts_adopt(struct server *server, struct famfs_file *(*creator)(struct server *, famfs_id));

#endif
