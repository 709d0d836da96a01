// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The threads that take the module's requests, each bound to one CPU. The last idle
 * worker of a CPU starts another before it works, so that a request which waits for
 * another host, or for a slow origin, holds up no other.
 */
#include "mount/module/module.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define WORKERS_PER_CPU_MAX 256
#define WORKER_STACK (1U << 20)

struct module_queue {
	struct module *module;
	uint32_t cpu;
	uint32_t workers;
	bool starting;
};

static void *work(void *context);

/* Under workers_lock. Returns a positive errno. */
static int add_worker(struct module_queue *queue)
{
	pthread_attr_t attr;
	pthread_t thread;
	cpu_set_t one;
	int err;

	if (queue->starting || queue->workers == WORKERS_PER_CPU_MAX)
		return 0;
	CPU_ZERO(&one);
	CPU_SET(queue->cpu, &one);
	pthread_attr_init(&attr);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attr, WORKER_STACK);
	pthread_attr_setaffinity_np(&attr, sizeof(one), &one);
	err = pthread_create(&thread, &attr, work, queue);
	pthread_attr_destroy(&attr);
	if (!err) {
		queue->starting = true;
		queue->workers++;
		queue->module->worker_count++;
	}
	return err;
}

/* Returns the errno that ended it. */
static int serve_requests(struct module_queue *queue)
{
	struct famfs_ioc_serve serve = { .queue = queue->cpu };
	struct module *module = queue->module;

	for (;;) {
		if (!ioctl(module->channel, FAMFS_IOC_SERVE, &serve)) {
			if (!serve.request.idle) {
				pthread_mutex_lock(&module->workers_lock);
				add_worker(queue);
				pthread_mutex_unlock(&module->workers_lock);
			}
			module_handle(module, &serve);
		} else if (errno == ECANCELED) {
			if (serve.request.op == FAMFS_OP_CREATE && !serve.error)
				module_undo_create(module, serve.value);
		} else if (errno == ENOMEM) {
			serve.unique = serve.request.unique;
			serve.error = -ENOMEM;
		} else if (errno != EINTR) {
			return errno;
		}
	}
}

static void *work(void *context)
{
	struct module_queue *queue = context;
	struct module *module = queue->module;
	int why;

	pthread_mutex_lock(&module->workers_lock);
	queue->starting = false;
	pthread_mutex_unlock(&module->workers_lock);

	why = serve_requests(queue);
	if (why != ESHUTDOWN)
		server_log(module->server, LOG_ERR, "a worker stopped: %s", strerror(why));

	pthread_mutex_lock(&module->workers_lock);
	module->shut |= why == ESHUTDOWN;
	queue->workers--;
	if (!--module->worker_count)
		eventfd_write(module->workers_gone, 1);
	pthread_mutex_unlock(&module->workers_lock);
	return NULL;
}

int module_start_workers(struct module *module)
{
	cpu_set_t allowed;
	int err = 0;

	/* The module gives the requests of any other CPU to one of these. */
	if (sched_getaffinity(0, sizeof(allowed), &allowed)) {
		CPU_ZERO(&allowed);
		CPU_SET(0, &allowed);
	}
	module->workers_gone = eventfd(0, EFD_CLOEXEC);
	module->queues = calloc(CPU_COUNT(&allowed), sizeof(*module->queues));
	if (module->workers_gone < 0 || !module->queues)
		return server_fail(-errno, "cannot start the workers: %m");

	pthread_mutex_lock(&module->workers_lock);
	for (uint32_t cpu = 0, count = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, &allowed))
			continue;
		module->queues[count] = (struct module_queue){ .module = module, .cpu = cpu };
		err = add_worker(&module->queues[count++]) ?: err;
	}
	if (module->worker_count)
		err = 0;
	pthread_mutex_unlock(&module->workers_lock);
	return err ? server_fail(-err, "cannot start the workers: %s", strerror(err)) : 0;
}
