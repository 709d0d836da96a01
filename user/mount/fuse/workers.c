// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The threads that take FUSE's requests. libfuse's own would read them into memory that goes with
 * the process, and on descriptors whose closing fails them. The last idle worker calls in another
 * before it works, so that a request which waits holds up no other.
 *
 * But the kernel gives each request to the reader that has slept longest, and to wake it costs more
 * than most requests do. So while one thread alone makes brief requests, one worker takes them
 * all, and the rest are parked. If it does have to wait, the overseer calls in another.
 */
#include "mount/fuse/fuse.h"

#include <errno.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define IDLE_MAX 16
#define SHORT_REQUEST 4096
#define BRIEF_BYTES (32U << 10)
#define LONE_STREAK 16 /* brief requests in a row, after which their thread counts as alone */
#define OVERSEER_NAP_US 1000
#define TMPFILE 51 /* of protocol 7.37: FUSE_CREATE in all but its number */

struct worker {
	LIST_ENTRY(worker) link;
	struct fuse_mount *mount;
	struct request *request;
	pthread_t thread;
};

static const struct fuse_in_header *header_of(const struct request *request)
{
	return (const void *)request->bytes;
}

static void *work(void *context);

/* With the lock. `request` is NULL, or one that the last server left. */
static int add_worker(struct fuse_mount *mount, struct request *request)
{
	struct worker *worker = malloc(sizeof(*worker));
	int err = ENOMEM;

	if (worker) {
		*worker = (struct worker){
			.mount = mount,
			.request = request
					   ?: request_take(mount->server,
							   sizeof(struct fuse_in_header)),
		};
		err = worker->request ? pthread_create(&worker->thread, NULL, work, worker)
				      : EAGAIN;
	}
	if (err && worker && worker->request && !request)
		ledger_give_back(&mount->server->ledger, SHELF_REQUESTS, worker->request);
	if (err) {
		free(worker);
		return -err;
	}
	pthread_detach(worker->thread);
	LIST_INSERT_HEAD(&mount->workers.all, worker, link);
	mount->workers.idle += !request;
	return 0;
}

static void handle(struct fuse_mount *mount, struct request *request)
{
	struct fuse_in_header *header = (void *)request->bytes;
	const bool may_wait = header->opcode == FUSE_SETLKW;
	const int64_t began = request_begin(request, header->unique);

	if (header->opcode == TMPFILE)
		header->opcode = FUSE_CREATE;
	if (may_wait && mount->lock_waiters >= IDLE_MAX)
		request_trim(request, SHORT_REQUEST);
	fuse_session_process_buf(mount->session,
				 &(struct fuse_buf){ .size = header->len, .mem = request->bytes });
	request_end(request, began);
	if (may_wait)
		request_fault_in(request, REQUEST_ROOM);
}

/* With the lock. */
static void call_in(struct fuse_mount *mount)
{
	struct workers *workers = &mount->workers;

	if (!workers->parked) {
		add_worker(mount, NULL);
		return;
	}
	workers->parked--;
	workers->called++;
	workers->idle++;
	pthread_cond_signal(&workers->call);
}

static bool is_brief(const struct fuse_in_header *header)
{
	switch (header->opcode) {
	case FUSE_READ:
		return ((const struct fuse_read_in *)(header + 1))->size <= BRIEF_BYTES;
	case FUSE_SETLKW:
	case FUSE_FSYNC:
	case FUSE_FALLOCATE:
	case FUSE_IOCTL:
		return false;
	default:
		return header->len <= BRIEF_BYTES;
	}
}

/* With the lock. A caller that is out of the server's sight has the pid 0, and may be many. */
static void note_caller(struct workers *workers, const struct fuse_in_header *header)
{
	/* The kernel sends these in nobody's name. */
	if (header->opcode == FUSE_RELEASE || header->opcode == FUSE_RELEASEDIR ||
	    header->opcode == FUSE_FORGET || header->opcode == FUSE_BATCH_FORGET)
		return;
	if (!header->pid || header->pid != workers->caller || !is_brief(header))
		workers->streak = 0;
	else if (workers->streak < LONE_STREAK)
		workers->streak++;
	workers->caller = header->pid;
}

static void begin_work(struct fuse_mount *mount, const struct fuse_in_header *header)
{
	struct workers *workers = &mount->workers;

	pthread_mutex_lock(&workers->lock);
	note_caller(workers, header);
	workers->idle--;
	if (!workers->idle && workers->streak < LONE_STREAK) {
		call_in(mount);
	} else if (!workers->idle) {
		workers->taken_alone++;
		pthread_cond_signal(&workers->needs_overseer);
	}
	pthread_mutex_unlock(&workers->lock);
}

/* Says if the worker is to go on. */
static bool end_work(struct fuse_mount *mount)
{
	struct workers *workers = &mount->workers;
	bool stays;

	pthread_mutex_lock(&workers->lock);
	stays = !workers->idle || workers->idle + workers->parked < IDLE_MAX;
	if (stays && workers->idle && workers->streak == LONE_STREAK) {
		workers->parked++;
		while (!workers->called && !workers->are_ending)
			pthread_cond_wait(&workers->call, &workers->lock);
		workers->called -= workers->called > 0;
	} else {
		workers->idle += stays;
	}
	pthread_mutex_unlock(&workers->lock);
	return stays;
}

static void *oversee(void *context)
{
	struct fuse_mount *mount = context;
	struct workers *workers = &mount->workers;

	pthread_mutex_lock(&workers->lock);
	while (!workers->are_ending) {
		const uint64_t before = workers->taken_alone;

		pthread_mutex_unlock(&workers->lock);
		usleep(OVERSEER_NAP_US);
		pthread_mutex_lock(&workers->lock);
		if (workers->taken_alone != before || workers->are_ending)
			continue;
		if (workers->idle) {
			pthread_cond_wait(&workers->needs_overseer, &workers->lock);
		} else {
			workers->streak = 0;
			call_in(mount);
		}
	}
	pthread_mutex_unlock(&workers->lock);
	return NULL;
}

static void *work(void *context)
{
	struct worker *worker = context;
	struct fuse_mount *mount = worker->mount;
	struct request *request = worker->request;
	bool stays = true;

	if (request->is_repeat) {
		handle(mount, request);
		stays = end_work(mount);
	}
	if (stays)
		request_fault_in(request, REQUEST_ROOM);
	while (stays && !mount->workers.are_ending) {
		if (read(mount->server->channel, request->bytes, REQUEST_ROOM) > 0) {
			begin_work(mount, header_of(request));
			handle(mount, request);
			stays = end_work(mount);
		} else if (errno == ENODEV || errno == ECONNABORTED) {
			eventfd_write(mount->done_fd, 1);
			break;
		} else if (errno != EINTR && errno != ENOENT && errno != EAGAIN) {
			server_die(mount->server, server_fail(-errno, "FUSE: %m"));
		}
	}
	request_trim(request, 0);
	ledger_give_back(&mount->server->ledger, SHELF_REQUESTS, request);
	pthread_mutex_lock(&mount->workers.lock);
	LIST_REMOVE(worker, link);
	pthread_mutex_unlock(&mount->workers.lock);
	free(worker);
	return NULL;
}

/*
 * An answer to a request's interruption changes nothing, and is refused with ENOENT unless the
 * kernel waits for that request. This one also brings back an interruption that was lost.
 */
static bool is_awaited(struct fuse_mount *mount, const struct fuse_in_header *header)
{
	const struct fuse_out_header probe = { sizeof(probe), -EAGAIN, header->unique | 1 };

	return header->unique && header->opcode != FUSE_INTERRUPT &&
	       (write(mount->server->channel, &probe, sizeof(probe)) > 0 || errno == EINVAL);
}

int workers_adopt(struct fuse_mount *mount)
{
	struct ledger *ledger = &mount->server->ledger;
	int err = 0;

	for (struct request *request = NULL;
	     !err && (request = ledger_next(ledger, SHELF_REQUESTS, request));) {
		if (is_awaited(mount, header_of(request)))
			err = request_adopt(mount->server, request, header_of(request)->unique);
		else
			ledger_give_back(ledger, SHELF_REQUESTS, request);
	}
	return err;
}

bool workers_will_repeat(struct fuse_mount *mount, uint64_t unique)
{
	for (const struct request *request = NULL;
	     (request = ledger_next(&mount->server->ledger, SHELF_REQUESTS, request));)
		if (request->unique == unique)
			return true;
	return false;
}

static void interrupted(int signal)
{
	(void)signal;
}

int workers_start(struct fuse_mount *mount)
{
	int err = 0;

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = interrupted }, NULL);
	/* The lock keeps the first from adding places that would pass for the last server's. */
	pthread_mutex_lock(&mount->workers.lock);
	for (struct request *request = NULL;
	     !err && (request = ledger_next(&mount->server->ledger, SHELF_REQUESTS, request));)
		err = add_worker(mount, request);
	err = err ?: add_worker(mount, NULL);
	err = err ?: -pthread_create(&mount->workers.overseer, NULL, oversee, mount);
	mount->workers.has_overseer = !err;
	pthread_mutex_unlock(&mount->workers.lock);
	return err ? server_fail(err, "cannot start the workers: %s", strerror(-err)) : 0;
}

/* A worker looks at the flag only when a signal breaks its wait. */
void workers_end(struct fuse_mount *mount)
{
	const struct worker *worker;

	mount->workers.are_ending = true;
	pthread_mutex_lock(&mount->workers.lock);
	pthread_cond_broadcast(&mount->workers.call);
	pthread_cond_signal(&mount->workers.needs_overseer);
	while (!LIST_EMPTY(&mount->workers.all)) {
		LIST_FOREACH(worker, &mount->workers.all, link)
		pthread_kill(worker->thread, SIGUSR1);
		pthread_mutex_unlock(&mount->workers.lock);
		usleep(1000);
		pthread_mutex_lock(&mount->workers.lock);
	}
	pthread_mutex_unlock(&mount->workers.lock);
	if (mount->workers.has_overseer)
		pthread_join(mount->workers.overseer, NULL);
}
