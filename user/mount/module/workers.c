// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The threads that take the module's requests, each bound to one CPU. The last idle
 * worker of a CPU starts another before it works, so that a request which waits for
 * another host, or for a slow origin, holds up no other.
 */
#include "mount/module/module.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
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
	atomic_int spare; /* workers with no request, counting those that are still starting */
	bool is_allowed;  /* this process may run on that CPU */
} __attribute__((aligned(64)));

/* What a worker has in its place in the ledger. */
struct place {
	struct famfs_ioc_serve serve;
	char call[FAMFS_CALL_SIZE]; /* as it came, since its reply takes its room */
};

struct worker {
	struct module_queue *queue;
	struct request *request;
};

static struct place *place_of(struct request *request)
{
	return (void *)request->bytes;
}

static void *work(void *context);

/* Under workers_lock. `request` is NULL, or the last server's. Returns a positive errno. */
static int add_worker(struct module_queue *queue, struct request *request)
{
	struct server *server = queue->module->server;
	struct worker *worker;
	pthread_attr_t attr;
	pthread_t thread;
	cpu_set_t one;
	int err;

	if (!request && (queue->spare > 0 || queue->workers >= WORKERS_PER_CPU_MAX))
		return 0;
	worker = malloc(sizeof(*worker));
	if (!worker)
		return ENOMEM;
	*worker = (struct worker){ queue, request ?: request_take(server, sizeof(struct place)) };
	if (!worker->request) {
		free(worker);
		return EAGAIN;
	}
	worker->request->queue = queue->cpu;
	CPU_ZERO(&one);
	CPU_SET(queue->cpu, &one);
	pthread_attr_init(&attr);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attr, WORKER_STACK);
	if (queue->is_allowed)
		pthread_attr_setaffinity_np(&attr, sizeof(one), &one);
	err = pthread_create(&thread, &attr, work, worker);
	pthread_attr_destroy(&attr);
	if (err) {
		if (!request)
			ledger_give_back(&server->ledger, SHELF_REQUESTS, worker->request);
		free(worker);
		return err;
	}
	queue->spare++;
	queue->workers++;
	queue->module->worker_count++;
	return 0;
}

static void handle(struct module *module, struct request *request)
{
	struct place *place = place_of(request);
	const uint64_t unique = place->serve.request.unique;
	int64_t began;

	if (place->serve.request.op == FAMFS_OP_CALL && request->unique == unique)
		memcpy(place->serve.data, place->call, sizeof(place->call));
	else if (place->serve.request.op == FAMFS_OP_CALL)
		memcpy(place->call, place->serve.data, sizeof(place->call));
	began = request_begin(request, unique);
	module_handle(module, &place->serve);
	request_end(request, began);
	request->finished = unique;
}

int module_adopt_requests(struct module *module)
{
	struct server *server = module->server;
	int err = 0;

	for (struct request *request = NULL;
	     !err && (request = ledger_next(&server->ledger, SHELF_REQUESTS, request));) {
		struct place *place = place_of(request);
		const uint64_t unique = place->serve.request.unique;

		request->is_repeat = false;
		request->made = NULL;
		/* A reply that the module has not taken may speak of what was not adopted. */
		if (unique == request->finished && !place->serve.unique)
			continue;
		if (request->unique != unique)
			memcpy(place->call, place->serve.data, sizeof(place->call));
		err = request_adopt(server, request, unique);
	}
	return err;
}

/* Returns the errno that ended it. */
static int serve_requests(struct module_queue *queue, struct request *request)
{
	struct famfs_ioc_serve *serve = &place_of(request)->serve;
	struct module *module = queue->module;

	request_fault_in(request, sizeof(struct place));
	serve->queue = queue->cpu;
	for (;;) {
		if (request->is_repeat || !ioctl(module->channel, FAMFS_IOC_SERVE, serve)) {
			if (--queue->spare <= 0) {
				pthread_mutex_lock(&module->workers_lock);
				add_worker(queue, NULL);
				pthread_mutex_unlock(&module->workers_lock);
			}
			handle(module, request);
			queue->spare++;
		} else if (errno == ECANCELED) {
			if (!serve->error && (serve->request.op == FAMFS_OP_CREATE ||
					      serve->request.op == FAMFS_OP_TMPFILE))
				module_undo_create(module, serve->value);
		} else if (errno == ENOMEM) {
			serve->unique = serve->request.unique;
			serve->error = -ENOMEM;
		} else if (errno != EINTR) {
			return errno;
		}
	}
}

static void *work(void *context)
{
	const struct worker worker = *(struct worker *)context;
	struct module_queue *queue = worker.queue;
	struct module *module = queue->module;
	int why;

	free(context);
	why = serve_requests(queue, worker.request);
	if (why != ESHUTDOWN)
		server_log(module->server, LOG_ERR, "a worker stopped: %s", strerror(why));

	pthread_mutex_lock(&module->workers_lock);
	module->shut |= why == ESHUTDOWN;
	queue->spare--;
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
	module->queues =
		aligned_alloc(_Alignof(struct module_queue), CPU_SETSIZE * sizeof(*module->queues));
	if (module->workers_gone < 0 || !module->queues)
		return server_fail(-errno, "cannot start the workers: %m");

	pthread_mutex_lock(&module->workers_lock);
	for (uint32_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
		module->queues[cpu] = (struct module_queue){
			.module = module, .cpu = cpu, .is_allowed = CPU_ISSET(cpu, &allowed)
		};
	/* Each place that there was, as the module goes on using every queue that had a worker. */
	for (struct request *request = NULL;
	     !err && (request = ledger_next(&module->server->ledger, SHELF_REQUESTS, request));)
		err = add_worker(&module->queues[request->queue], request);
	for (uint32_t cpu = 0; cpu < CPU_SETSIZE && !err; cpu++)
		if (module->queues[cpu].is_allowed)
			add_worker(&module->queues[cpu], NULL);
	if (!err && !module->worker_count)
		err = EAGAIN;
	pthread_mutex_unlock(&module->workers_lock);
	return err ? server_fail(-err, "cannot start the workers: %s", strerror(err)) : 0;
}
