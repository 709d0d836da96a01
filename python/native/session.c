/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * How long a pool stays open, and a range mapped: for as long as any process can use it.
 *
 * A forked child has its parent's views, and arrays that point into them, but only the parent pins
 * their space. So the parent keeps each range until the children that inherited it have dropped all
 * that they inherited, or have ended, or run another program. It learns of that from a lock on a
 * file in memory, which the child holds by a mapping, as a child may close descriptors that it does
 * not know. If the parent ends first, the ranges themselves keep its seat, with its pins.
 */
#include "native.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>

#define TOKEN_LENGTH 1

struct loan {
	struct session *session;
	const void *address;
	uint64_t first_fork, last_fork; /* the children that have it, once it has ended here */
	struct loan *next;
};

struct child {
	uint64_t fork;
	int fd; /* can be locked once the child has let go */
	struct child *next;
};

/* The rest is under this lock. Nothing waits while it is held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t generation; /* of this process; also read without the lock */
static uint64_t forks;
static uint64_t lost_fork; /* the last whose child can't be watched, and so never lets go */
static uint64_t own_loans, inherited_loans;
static struct child *children;
static struct loan *ended;
/* Mappings that hold the locks of this process's parent, and of its parents in turn. */
static struct token {
	void *address;
	struct token *next;
} * tokens, *next_token;
static struct child *next_child;

struct session *session_new(struct famfs *fs)
{
	struct session *session = malloc(sizeof(*session));

	if (session)
		*session = (struct session){ .fs = fs, .references = 1, .generation = generation };
	else
		famfs_close(fs);
	return session;
}

struct session *session_get(struct session *session)
{
	__atomic_fetch_add(&session->references, 1, __ATOMIC_RELAXED);
	return session;
}

static bool drop_reference(struct session *session)
{
	return !__atomic_sub_fetch(&session->references, 1, __ATOMIC_ACQ_REL);
}

static int close_session(struct session *session)
{
	famfs_close(session->fs);
	free(session);
	return 0;
}

static void session_put(struct session *session)
{
	if (drop_reference(session))
		close_session(session);
}

void session_release(struct session *session)
{
	if (drop_reference(session))
		UNLOCKED(close_session(session));
}

bool session_is_inherited(const struct session *session)
{
	return session->generation != generation;
}

struct loan *loan_new(struct session *session, const void *address)
{
	struct loan *loan = malloc(sizeof(*loan));

	if (!loan) {
		famfs_unmap(session->fs, address);
		return NULL;
	}
	pthread_mutex_lock(&lock);
	*loan = (struct loan){ session_get(session), address, .first_fork = forks + 1 };
	own_loans++;
	pthread_mutex_unlock(&lock);
	return loan;
}

static void unmap(struct loan *loan)
{
	famfs_unmap(loan->session->fs, loan->address);
	session_put(loan->session);
	free(loan);
}

static bool is_lent(const struct loan *loan)
{
	for (const struct child *child = children; child; child = child->next)
		if (child->fork >= loan->first_fork && child->fork <= loan->last_fork)
			return true;
	return lost_fork >= loan->first_fork;
}

static void drop_tokens(struct token **list)
{
	for (struct token *token; (token = *list); free(token)) {
		*list = token->next;
		munmap(token->address, TOKEN_LENGTH);
	}
}

void loan_end(struct loan *loan)
{
	bool must_wait = false;

	pthread_mutex_lock(&lock);
	if (session_is_inherited(loan->session)) {
		if (!--inherited_loans)
			drop_tokens(&tokens);
	} else {
		own_loans--;
		loan->last_fork = forks;
		must_wait = is_lent(loan);
	}
	if (must_wait) {
		loan->next = ended;
		ended = loan;
	}
	pthread_mutex_unlock(&lock);
	if (!must_wait)
		unmap(loan);
}

/* Takes the child off the list, and returns the loans that waited only for it. */
static struct loan *forget(const struct child *child)
{
	struct child **link = &children;
	struct loan *due = NULL;

	while (*link != child)
		link = &(*link)->next;
	*link = child->next;
	for (struct loan **at = &ended, *loan; (loan = *at);) {
		if (is_lent(loan)) {
			at = &loan->next;
			continue;
		}
		*at = loan->next;
		loan->next = due;
		due = loan;
	}
	return due;
}

static void *await_child(void *argument)
{
	struct child *child = argument;
	struct loan *due;
	int failed;

	pthread_setname_np(pthread_self(), "famfs-child");
	while ((failed = flock(child->fd, LOCK_EX)) && errno == EINTR)
		;
	pthread_mutex_lock(&lock);
	if (failed && lost_fork < child->fork)
		lost_fork = child->fork;
	due = forget(child);
	close(child->fd);
	pthread_mutex_unlock(&lock);
	free(child);
	for (struct loan *next; due; due = next) {
		next = due->next;
		unmap(due);
	}
	return NULL;
}

/* Sets `next_token` and `next_child`, or neither. */
static void make_token(void)
{
	const int fd = memfd_create("famfs-views", MFD_CLOEXEC);
	struct token *token = malloc(sizeof(*token));
	struct child *child = malloc(sizeof(*child));
	void *address = MAP_FAILED;
	char path[32];
	int other;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	other = fd < 0 ? -1 : open(path, O_RDONLY | O_CLOEXEC);
	if (token && child && other >= 0 && !flock(fd, LOCK_EX | LOCK_NB))
		address = mmap(NULL, TOKEN_LENGTH, PROT_NONE, MAP_SHARED, fd, 0);
	if (fd >= 0)
		close(fd);
	if (address != MAP_FAILED) {
		*(next_token = token) = (struct token){ address, NULL };
		*(next_child = child) = (struct child){ forks, other, NULL };
		return;
	}
	if (other >= 0)
		close(other);
	free(token);
	free(child);
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
	forks++;
	if (own_loans)
		make_token();
}

static bool start_awaiting(struct child *child)
{
	sigset_t all, before;
	pthread_t thread;
	int failed;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	failed = pthread_create(&thread, NULL, await_child, child);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!failed)
		pthread_detach(thread);
	return !failed;
}

static void drop_children(struct child **list)
{
	for (struct child *child; (child = *list); free(child)) {
		*list = child->next;
		close(child->fd);
	}
}

static void after_fork_in_parent(void)
{
	drop_tokens(&next_token);
	if (next_child && start_awaiting(next_child)) {
		next_child->next = children;
		children = next_child;
		next_child = NULL;
	} else if (own_loans) {
		drop_children(&next_child);
		lost_fork = forks;
	}
	pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
	generation++;
	inherited_loans += own_loans;
	own_loans = 0;
	if (next_token) {
		next_token->next = tokens;
		tokens = next_token;
		next_token = NULL;
	}
	drop_children(&next_child);
	drop_children(&children);
	for (struct loan *loan; (loan = ended); free(loan))
		ended = loan->next;
	pthread_mutex_unlock(&lock);
}

int loans_init(void)
{
	static bool done;
	const int err =
		done ? 0 : pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

	done = !err;
	return err;
}
