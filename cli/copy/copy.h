/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The parts of cp: cp.c walks the sources, and queue.c's threads copy the files. */
#ifndef CLI_COPY_H
#define CLI_COPY_H

#include <pthread.h>

#include "lib/file.h"
#include "lib/trail.h"

/* Beside a node's famfs_attr. */
struct extras {
	bool are_kept, sets_atime;
	int64_t atime;
	struct xattr *xattrs;
};

/* A directory and its copy. The copy gets its attributes when the last reference goes. */
struct pair {
	struct trail *from_trail, *to_trail;
	struct famfs_attr attr;
	struct extras extras;
	struct pair *above; /* of a symlink that -L follows: the directory that it lies in */
	/* The copy, or else the nearest above it that is no copy: a source's bit is not handed on.
	 */
	struct famfs_stat inherit_from;
	bool operands; /* the trails are those of one file, not of the directories */
	_Atomic uint32_t references;
};

#define JOB_FILES 128

/* Files of one directory, which share their commits. */
struct job {
	struct job *next;
	struct pair *pair;
	struct dir from, to; /* its own, as the walk may close the others */
	char *to_name;	     /* of a single file, or NULL to keep the names */
	size_t count;
	char *names[JOB_FILES];
};

struct copy {
	/* Options */
	struct famfs_attr attr;
	struct famfs_layout layout;
	uint32_t threads;
	bool keep_owner, archive, follow_all, compare, no_clobber, verbose;

	_Atomic bool failed;
	_Atomic bool stopped; /* by a failure of the whole pool */

	pthread_mutex_t bulk; /* one large file at a time has all the threads */
	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t has_work, has_linked;
	void *links; /* a search tree of struct linked */
	struct job *first, *last;
	uint32_t queued, idle, started;
	bool ending;
	pthread_t *workers;
};

void copy_begin(struct copy *copy);
/* Takes the job, and its reference to its pair. */
void copy_submit(struct copy *copy, struct job *job);
/* Waits for all jobs. More may be submitted afterwards. */
void copy_wait(struct copy *copy);
/* Waits likewise, and frees. */
void copy_end(struct copy *copy);

/* `to` is the copy. */
void pair_release(struct copy *copy, struct pair *pair, const struct dir *to);
/* Reports a failure of `name`, which may be NULL, in the directory `trail`. */
void copy_fail(struct copy *copy, const struct trail *trail, const char *name, int error);
/* What a copy of a node with these attributes gets in `to`, the pair's copy. */
struct famfs_attr copy_attr(const struct copy *copy, const struct pair *pair, const struct dir *to,
			    const struct famfs_stat *st);
/* In files.c: does a job's work. */
void copy_files(struct copy *copy, const struct job *job);

/* ---- extras.c ---- */

/* Call extras_free() whatever the result. */
int extras_read(const struct copy *copy, const struct file *source, struct extras *extras);
/* `attr` is what `dest` is to get afterwards, or NULL. What this sets of it is taken out. */
int extras_write(const struct extras *extras, const struct file *dest, struct famfs_attr *attr);
void extras_free(struct extras *extras);

/* ---- links.c ---- */

struct linked; /* a source that may have more names */

enum link_turn {
	LINK_FIRST, /* copy it, and then call links_settle() */
	LINK_BUSY,
	LINK_COPIED,
};

/* NULL if it needs no record; the next two take that too. */
struct linked *links_find(struct copy *copy, const struct file *source);
/* Don't `wait` while you have one to settle. */
enum link_turn links_take(struct copy *copy, struct linked *linked, bool wait);
/* Takes the path of `made`, which is NULL after a failure. */
void links_settle(struct copy *copy, struct linked *linked, const struct original *made);
int links_add_name(const struct copy *copy, const struct linked *linked, const struct dir *dir,
		   const char *name);
void links_free(struct copy *copy);

#endif
