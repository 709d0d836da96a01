// SPDX-License-Identifier: LGPL-2.1-or-later
/* The queue and the threads of cp. */
#include "copy/copy.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "lib/args.h"
#include "lib/report.h"

#define JOBS_PER_WORKER 4

void copy_fail(struct copy *copy, const struct trail *trail, const char *name, int error)
{
	trail_fail(trail, name, error);
	copy->failed = true;
	if (is_fatal(error))
		copy->stopped = true;
}

struct famfs_attr copy_attr(const struct copy *copy, const struct pair *pair, const struct dir *to,
			    const struct famfs_stat *st)
{
	struct famfs_attr attr = copy->attr;
	const bool keeps_mode = !(attr.set & FAMFS_SET_MODE) || !S_ISREG(st->mode);

	if (!(attr.set & FAMFS_SET_UID))
		attr.uid = copy->keep_owner ? st->uid : geteuid();
	if (!(attr.set & FAMFS_SET_GID))
		attr.gid = copy->keep_owner ? st->gid : getegid();
	if (keeps_mode)
		attr.mode = st->mode & 07777;
	if (copy->keep_owner)
		attr.set |= FAMFS_SET_UID | FAMFS_SET_GID;
	else
		dir_hand_on_as(to, &pair->inherit_from, S_ISDIR(st->mode), &attr);
	/* A program must not come to run as an owner that it did not have. */
	if (keeps_mode && st->uid != attr.uid)
		attr.mode &= ~S_ISUID;
	if (keeps_mode && st->gid != attr.gid && !S_ISDIR(st->mode))
		attr.mode &= ~S_ISGID;
	attr.mtime = st->mtime;
	attr.set |= FAMFS_SET_MODE | FAMFS_SET_MTIME;
	return attr;
}

static void finish_directory(struct copy *copy, struct pair *pair, const struct dir *to)
{
	struct file self = NO_FILE;
	int err = !pair->extras.are_kept ? 0
		: file_point_at(to, ".", false, &self) ?: extras_write(&pair->extras, &self, &pair->attr);

	if (err)
		copy_fail(copy, pair->to_trail, NULL, err);
	file_close(&self);
	err = node_setattr(to, ".", &pair->attr);
	if (err)
		copy_fail(copy, pair->to_trail, NULL, err);
}

void pair_release(struct copy *copy, struct pair *pair, const struct dir *to)
{
	for (struct pair *above; pair && !--pair->references; pair = above) {
		above = pair->above;
		if (pair->attr.set && !copy->stopped)
			finish_directory(copy, pair, to);
		extras_free(&pair->extras);
		trail_release(pair->from_trail);
		trail_release(pair->to_trail);
		free(pair);
	}
}

static void run_job(struct copy *copy, struct job *job)
{
	if (!copy->stopped)
		copy_files(copy, job);
	pair_release(copy, job->pair, &job->to);
	dir_close(&job->from);
	dir_close(&job->to);
	while (job->count)
		free(job->names[--job->count]);
	free(job->to_name);
	free(job);
}

static void *work(void *context)
{
	struct copy *copy = context;

	pthread_mutex_lock(&copy->lock);
	while (copy->first || !copy->ending) {
		struct job *job = copy->first;

		if (!job) {
			copy->idle++;
			pthread_cond_wait(&copy->has_work, &copy->lock);
			copy->idle--;
			continue;
		}
		copy->first = job->next;
		copy->queued--;
		pthread_mutex_unlock(&copy->lock);
		run_job(copy, job);
		pthread_mutex_lock(&copy->lock);
	}
	pthread_mutex_unlock(&copy->lock);
	return NULL;
}

void copy_begin(struct copy *copy)
{
	struct rlimit files;

	copy->threads = copy->threads ?: default_threads();
	copy->workers = must(calloc(copy->threads, sizeof(*copy->workers)));
	pthread_mutex_init(&copy->bulk, NULL);
	pthread_mutex_init(&copy->lock, NULL);
	pthread_cond_init(&copy->has_work, NULL);
	pthread_cond_init(&copy->has_linked, NULL);
	/* Each thread keeps a job's files open. */
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

/* The walker is one of the threads: it copies whenever the others have enough to do. */
void copy_submit(struct copy *copy, struct job *job)
{
	bool queue;

	pthread_mutex_lock(&copy->lock);
	if (!copy->idle && copy->started + 1 < copy->threads &&
	    !pthread_create(&copy->workers[copy->started], NULL, work, copy))
		copy->started++;
	queue = copy->queued < JOBS_PER_WORKER * copy->started;
	if (queue) {
		*(copy->first ? &copy->last->next : &copy->first) = job;
		copy->last = job;
		copy->queued++;
		pthread_cond_signal(&copy->has_work);
	}
	pthread_mutex_unlock(&copy->lock);
	if (!queue)
		run_job(copy, job);
}

void copy_wait(struct copy *copy)
{
	pthread_mutex_lock(&copy->lock);
	copy->ending = true;
	pthread_cond_broadcast(&copy->has_work);
	pthread_mutex_unlock(&copy->lock);
	work(copy);
	while (copy->started)
		pthread_join(copy->workers[--copy->started], NULL);
	copy->ending = false;
}

void copy_end(struct copy *copy)
{
	copy_wait(copy);
	free(copy->workers);
	links_free(copy);
}
