/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Spreading numbered jobs over threads. */
#include <sched.h>

#include "file/file.h"

#define THREADS_CHOSEN_MAX 16
#define THREADS_MAX 256

struct crew {
	job_fn *run;
	void *context;
	const struct famfs_fill_options *options;
	pthread_t caller;
	uint64_t next, count;
	int err;
	struct last_error first;
};

static bool is_interrupted(const struct crew *crew)
{
	return crew->options && crew->options->is_interrupted &&
	       pthread_equal(crew->caller, pthread_self()) &&
	       crew->options->is_interrupted(crew->options->context);
}

static void *work(void *argument)
{
	struct crew *crew = argument;

	while (!LOAD(crew->err)) {
		const uint64_t job = __atomic_fetch_add(&crew->next, 1, __ATOMIC_RELAXED);
		int err, none = 0;

		if (job >= crew->count)
			break;
		err = is_interrupted(crew) ? refuse(EINTR) : crew->run(crew->context, job);
		if (err && __atomic_compare_exchange_n(&crew->err, &none, err, false,
						       __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
			crew->first = error_save(err);
	}
	return NULL;
}

static uint32_t choose_threads(void)
{
	cpu_set_t cpus;

	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		return THREADS_CHOSEN_MAX;
	return (uint32_t)min_u64((uint64_t)CPU_COUNT(&cpus), THREADS_CHOSEN_MAX);
}

int run_jobs_for(const struct famfs_fill_options *options, uint32_t threads, uint64_t count,
		 job_fn *run, void *context)
{
	pthread_t others[THREADS_MAX];
	uint32_t started = 0;
	struct crew crew;

	if (count == 1)
		return run(context, 0);
	crew = (struct crew){ .run = run,
			      .context = context,
			      .options = options,
			      .caller = pthread_self(),
			      .count = count };
	threads = (uint32_t)min_u64(min_u64(threads ?: choose_threads(), THREADS_MAX), count);
	/* Threads that can't be had leave more for those that can. */
	while (started + 1 < threads && !pthread_create(&others[started], NULL, work, &crew))
		started++;
	work(&crew);
	while (started)
		pthread_join(others[--started], NULL);
	return crew.err ? error_restore(&crew.first) : 0;
}

int run_jobs(uint32_t threads, uint64_t count, job_fn *run, void *context)
{
	return run_jobs_for(NULL, threads, count, run, context);
}
