// SPDX-License-Identifier: GPL-2.0
/*
 * Requests to the mount server. Each CPU has a queue, and workers bound to it. A
 * caller hands its request straight to the worker that went idle last, and stays on
 * the CPU until the reply: two context switches, and no interrupt between CPUs.
 */
#include <linux/fs_struct.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "famfs.h"

static unsigned int request_timeout = 60;
module_param(request_timeout, uint, 0644);
MODULE_PARM_DESC(request_timeout, "Seconds that a caller waits for the mount server");

/* The server may have to zero or move a whole file; it is allowed this slow a pace. */
#define SLOWEST_BYTES_PER_SECOND SZ_128M
/* How long a caller stays bound to its CPU. */
#define BOUND_JIFFIES 3

struct famfs_queue {
	spinlock_t lock;
	struct list_head pending, serving; /* calls, each with a reference */
	struct list_head idle;		   /* workers */
	bool staffed;
	u64 last_unique;
} ____cacheline_aligned;

struct famfs_worker {
	struct list_head link;
	struct task_struct *task;
	struct famfs_call *call; /* handed over, with a reference */
};

int famfs_channel_init(struct famfs_channel *channel)
{
	unsigned int i;

	mutex_init(&channel->lock);
	init_waitqueue_head(&channel->changed);
	channel->queues = kvcalloc(nr_cpu_ids, sizeof(*channel->queues), GFP_KERNEL);
	if (!channel->queues)
		return -ENOMEM;
	for (i = 0; i < nr_cpu_ids; i++) {
		spin_lock_init(&channel->queues[i].lock);
		INIT_LIST_HEAD(&channel->queues[i].pending);
		INIT_LIST_HEAD(&channel->queues[i].serving);
		INIT_LIST_HEAD(&channel->queues[i].idle);
	}
	return 0;
}

void famfs_channel_free(struct famfs_channel *channel)
{
	kvfree(channel->queues);
}

bool famfs_channel_connected(const struct famfs_channel *channel)
{
	const enum famfs_channel_state state = READ_ONCE(channel->state);

	return state == FAMFS_STARTING || state == FAMFS_SERVING;
}

int famfs_channel_connect(struct famfs_channel *channel)
{
	int err = 0;

	mutex_lock(&channel->lock);
	if (channel->state == FAMFS_NO_SERVER)
		WRITE_ONCE(channel->state, FAMFS_STARTING);
	else
		err = -EBUSY;
	mutex_unlock(&channel->lock);
	return err;
}

static struct path current_root(void)
{
	struct path root;

	get_fs_root(current->fs, &root);
	path_put(&root);
	return root;
}

struct famfs_call *famfs_call_new(u32 op, u64 id, u32 length)
{
	struct famfs_call *call = kzalloc(struct_size(call, data, length), GFP_KERNEL);

	if (!call)
		return NULL;
	init_completion(&call->done);
	refcount_set(&call->refs, 1);
	call->request.op = op;
	call->request.id = id;
	call->request.length = length;
	if (op == FAMFS_OP_CALL)
		call->root = current_root();
	return call;
}

void famfs_call_put(struct famfs_call *call)
{
	if (!refcount_dec_and_test(&call->refs))
		return;
	if (call->unread)
		atomic_dec(call->unread);
	kfree(call);
}

/* Under the queue's lock. Returns whether anybody was still waiting. */
static bool finish(struct famfs_channel *channel, struct famfs_call *call, int error)
{
	const bool orphan = call->orphan;

	list_del(&call->link);
	call->error = error;
	call->finished = true;
	complete(&call->done);
	famfs_call_put(call);
	if (orphan) {
		atomic_dec(&channel->orphans);
		wake_up_all(&channel->changed);
	}
	return !orphan;
}

/* Fails every request. FAMFS_SHUT is final. */
void famfs_channel_close(struct famfs_channel *channel, enum famfs_channel_state state)
{
	unsigned int i;

	mutex_lock(&channel->lock);
	if (channel->state != FAMFS_SHUT)
		WRITE_ONCE(channel->state, state);
	for (i = 0; i < nr_cpu_ids; i++) {
		struct famfs_queue *queue = &channel->queues[i];
		struct famfs_call *call, *next;
		struct famfs_worker *worker;

		spin_lock(&queue->lock);
		WRITE_ONCE(queue->staffed, false);
		list_splice_init(&queue->pending, &queue->serving);
		list_for_each_entry_safe(call, next, &queue->serving, link)
			finish(channel, call, -ENOTCONN);
		list_for_each_entry(worker, &queue->idle, link)
			wake_up_process(worker->task);
		spin_unlock(&queue->lock);
	}
	mutex_unlock(&channel->lock);
	wake_up_all(&channel->changed);
}

/* Under the queue's lock: the first pending call goes to a worker that is not idle. */
static void hand_over(struct famfs_queue *queue, struct famfs_worker *worker)
{
	struct famfs_call *call = list_first_entry(&queue->pending, struct famfs_call, link);

	list_move_tail(&call->link, &queue->serving);
	call->taken = true;
	call->request.unique = ++queue->last_unique;
	refcount_inc(&call->refs);
	WRITE_ONCE(worker->call, call);
}

/* ---- The caller's side ---- */

static bool has_orphan(struct famfs_channel *channel, u64 id)
{
	struct famfs_call *call;
	bool found = false;
	unsigned int i;

	for (i = 0; i < nr_cpu_ids && !found; i++) {
		spin_lock(&channel->queues[i].lock);
		list_for_each_entry(call, &channel->queues[i].serving, link)
			found |= call->orphan && call->request.id == id;
		spin_unlock(&channel->queues[i].lock);
	}
	return found;
}

static bool changes_file(u32 op)
{
	return op == FAMFS_OP_HOLD || op == FAMFS_OP_GROW || op == FAMFS_OP_SETATTR ||
	       op == FAMFS_OP_SET_XATTR || op == FAMFS_OP_ALLOCATE || op == FAMFS_OP_LOCK_RANGE;
}

/* A change to a file must not overtake one whose caller was killed or timed out. */
static bool may_submit(struct famfs_channel *channel, const struct famfs_request *request)
{
	if (smp_load_acquire(&channel->state) == FAMFS_STARTING)
		return false;
	return !atomic_read(&channel->orphans) || !changes_file(request->op) ||
	       !has_orphan(channel, request->id);
}

static struct famfs_queue *submit(struct famfs_channel *channel, struct famfs_call *call)
{
	struct famfs_queue *queue = &channel->queues[smp_processor_id()];
	struct famfs_worker *worker;

	if (!READ_ONCE(queue->staffed))
		queue = &channel->queues[READ_ONCE(channel->spare)];
	spin_lock(&queue->lock);
	if (!queue->staffed) {
		spin_unlock(&queue->lock);
		return NULL;
	}
	refcount_inc(&call->refs);
	list_add_tail(&call->link, &queue->pending);
	worker = list_first_entry_or_null(&queue->idle, struct famfs_worker, link);
	if (worker) {
		list_del_init(&worker->link);
		hand_over(queue, worker);
		wake_up_process(worker->task);
	}
	spin_unlock(&queue->lock);
	return queue;
}

/* Stops waiting, unless the reply has just come. */
static int abandon(struct famfs_channel *channel, struct famfs_queue *queue,
		   struct famfs_call *call, int error)
{
	spin_lock(&queue->lock);
	if (call->finished) {
		error = call->error;
	} else if (call->taken) {
		call->orphan = true;
		atomic_inc(&channel->orphans);
	} else {
		finish(channel, call, error);
	}
	spin_unlock(&queue->lock);
	return error;
}

long famfs_patience(u64 bytes)
{
	return (max(READ_ONCE(request_timeout), 1U) + bytes / SLOWEST_BYTES_PER_SECOND) * HZ;
}

/*
 * No signal reaches a process in its exit. So it leaves its closes to the settler once the server
 * has let the lease run out, but for the writes of one that was not killed: others may await those.
 */
static long patience_for(struct famfs_mount *mount, const struct famfs_request *request)
{
	const long usual = famfs_patience(request->size);
	const bool publishes = request->op == FAMFS_OP_HOLD && request->flags & FAMFS_PUBLISH_WROTE;
	const bool was_killed = READ_ONCE(current->signal->group_exit_code) & 0x7f;

	if (!(current->flags & PF_EXITING) || (publishes && !was_killed))
		return usual;
	return min(usual, famfs_lease_left(mount));
}

int famfs_call(struct famfs_mount *mount, struct famfs_call *call)
{
	struct famfs_channel *channel = &mount->channel;
	const long timeout = patience_for(mount, &call->request);
	struct famfs_queue *queue;
	long left;

	if (famfs_failed(mount) && call->request.op != FAMFS_OP_CALL)
		return -ENODEV;
	if (fatal_signal_pending(current))
		return -EINTR;
	if (!timeout)
		return -ETIMEDOUT;
	left = wait_event_killable_timeout(channel->changed, may_submit(channel, &call->request),
					   timeout);
	if (left <= 0)
		return left ? -EINTR : -ETIMEDOUT;

	/* Or the reply would wake us on an idle CPU, away from the worker and our cache. */
	migrate_disable();
	queue = submit(channel, call);
	if (queue)
		left = wait_for_completion_killable_timeout(&call->done, BOUND_JIFFIES);
	migrate_enable();
	if (!queue)
		return -ENOTCONN;
	if (!left)
		left = wait_for_completion_killable_timeout(&call->done, timeout);
	return left > 0 ? call->error : abandon(channel, queue, call, left ? -EINTR : -ETIMEDOUT);
}

/* A request with no data. `value` may be NULL. */
int famfs_ask(struct famfs_mount *mount, const struct famfs_request *request, u64 *value)
{
	struct famfs_call *call = famfs_call_new(request->op, request->id, 0);
	int err;

	if (!call)
		return -ENOMEM;
	call->request = *request;
	err = famfs_call(mount, call);
	if (!err && value)
		*value = call->value;
	famfs_call_put(call);
	return err;
}

/* ---- The server's side ---- */

struct famfs_reply {
	u64 unique, value;
	s32 error;
	u32 queue;
};
static_assert(sizeof(struct famfs_reply) == offsetof(struct famfs_ioc_serve, request));

static void staff(struct famfs_channel *channel, unsigned int index)
{
	struct famfs_queue *queue = &channel->queues[index];

	mutex_lock(&channel->lock);
	if (famfs_channel_connected(channel)) {
		spin_lock(&queue->lock);
		WRITE_ONCE(queue->staffed, true);
		spin_unlock(&queue->lock);
	}
	if (channel->state == FAMFS_STARTING) {
		WRITE_ONCE(channel->spare, index);
		/* Pairs with may_submit(): who sees this state sees a staffed spare. */
		smp_store_release(&channel->state, FAMFS_SERVING);
		wake_up_all(&channel->changed);
	}
	mutex_unlock(&channel->lock);
}

static struct famfs_call *find_serving(struct famfs_queue *queue, u64 unique)
{
	struct famfs_call *call;

	list_for_each_entry(call, &queue->serving, link)
		if (call->request.unique == unique)
			return call;
	return NULL;
}

/* As much as the request had. */
static bool returns_data(const struct famfs_call *call)
{
	return call->request.op == FAMFS_OP_CALL || call->request.op == FAMFS_OP_TEST_RANGE ||
	       call->request.op == FAMFS_OP_STATFS;
}

/* Under the queue's lock. `data` is what a successful call returns, or NULL. */
static int take_reply(struct famfs_channel *channel, struct famfs_call *call,
		      const struct famfs_reply *reply, const void *data)
{
	if (!call)
		return READ_ONCE(channel->state) == FAMFS_SHUT ? -ESHUTDOWN : -ENOENT;
	if (call->orphan) {
		finish(channel, call, 0);
		return -ECANCELED;
	}
	if (data)
		memcpy(call->data, data, call->request.length);
	call->value = reply->value;
	call->answered = true;
	if (call->request.hold || call->request.op == FAMFS_OP_HOLD ||
	    call->request.op == FAMFS_OP_GROW) {
		call->unread = &channel->unread;
		atomic_inc(call->unread);
	}
	finish(channel, call, reply->error);
	return 0;
}

/* Answers, and takes a pending call or goes idle, in one step: the caller may be back at once. */
static int reply_and_queue(struct famfs_channel *channel, struct famfs_ioc_serve __user *arg,
			   const struct famfs_reply *reply, struct famfs_worker *worker)
{
	struct famfs_queue *queue = &channel->queues[reply->queue];
	struct famfs_call *call;
	void *data = NULL;
	int err = 0;

	spin_lock(&queue->lock);
	call = reply->unique ? find_serving(queue, reply->unique) : NULL;
	if (call && returns_data(call) && !reply->error) {
		const u32 length = call->request.length;

		spin_unlock(&queue->lock);
		data = memdup_user(arg->data, length);
		if (IS_ERR(data))
			return PTR_ERR(data);
		spin_lock(&queue->lock);
		call = find_serving(queue, reply->unique);
	}
	if (reply->unique)
		err = take_reply(channel, call, reply, data);
	if (!err && !list_empty(&queue->pending))
		hand_over(queue, worker);
	else if (!err)
		list_add(&worker->link, &queue->idle);
	spin_unlock(&queue->lock);
	kfree(data);
	return err;
}

static int await_call(struct famfs_channel *channel, struct famfs_queue *queue,
		      struct famfs_worker *worker)
{
	for (;;) {
		set_current_state(TASK_INTERRUPTIBLE | TASK_FREEZABLE);
		if (READ_ONCE(worker->call) || signal_pending(current) ||
		    READ_ONCE(channel->state) == FAMFS_SHUT)
			break;
		schedule();
	}
	__set_current_state(TASK_RUNNING);

	spin_lock(&queue->lock);
	if (!worker->call)
		list_del_init(&worker->link);
	spin_unlock(&queue->lock);
	if (worker->call)
		return 0;
	return READ_ONCE(channel->state) == FAMFS_SHUT ? -ESHUTDOWN : -EINTR;
}

long famfs_channel_serve(struct famfs_channel *channel, struct famfs_ioc_serve __user *arg)
{
	struct famfs_worker worker = { .task = current };
	struct famfs_queue *queue;
	struct famfs_reply reply;
	struct famfs_call *call;
	int err;

	if (copy_from_user(&reply, arg, sizeof(reply)))
		return -EFAULT;
	/* The numbers from ERESTARTSYS up would mean something to the kernel itself. */
	if (reply.queue >= nr_cpu_ids || reply.error > 0 || reply.error <= -ERESTARTSYS)
		return -EINVAL;
	if (put_user(0, &arg->unique))
		return -EFAULT;
	queue = &channel->queues[array_index_nospec(reply.queue, nr_cpu_ids)];
	if (!READ_ONCE(queue->staffed))
		staff(channel, reply.queue);

	err = reply_and_queue(channel, arg, &reply, &worker) ?: await_call(channel, queue, &worker);
	if (err)
		return err;
	call = worker.call;
	if (call->request.op == FAMFS_OP_CALL) {
		const struct path root = current_root();

		call->request.flags = path_equal(&root, &call->root) ? 0 : FAMFS_CALLER_CONFINED;
	}
	if (copy_to_user(&arg->request, &call->request, sizeof(call->request)) ||
	    copy_to_user(arg->data, call->data, call->request.length)) {
		err = -EFAULT;
		spin_lock(&queue->lock);
		if (!call->finished)
			finish(channel, call, -EIO);
		spin_unlock(&queue->lock);
	}
	famfs_call_put(call);
	return err;
}
