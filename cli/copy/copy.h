/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The parts of cp: cp.c walks the sources, and queue.c's threads copy the files. */
#ifndef CLI_COPY_H
#define CLI_COPY_H

#include <pthread.h>

#include "lib/file.h"
#include "lib/trail.h"

/* A directory and its copy. The copy gets its attributes when the last reference goes. */
struct pair {
	struct trail *from_trail, *to_trail;
	struct famfs_attr attr;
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
	bool keep_owner, compare, no_clobber, verbose;

	_Atomic bool failed;
	_Atomic bool stopped; /* by a failure of the whole pool */

	pthread_mutex_t bulk; /* one large file at a time has all the threads */
	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t has_work;
	struct job *first, *last;
	uint32_t queued, idle, started;
	bool ending;
	pthread_t *workers;
};

void copy_begin(struct copy *copy);
/* Takes the job, and its reference to its pair. */
void copy_submit(struct copy *copy, struct job *job);
/* Waits for all jobs. */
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

#endif
