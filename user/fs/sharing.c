/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Changes that threads make at once share a commit: one thread leads, and the others queue. */
#include <semaphore.h>

#include "fs/change.h"

/* Waking a new leader costs as much as a commit, but the old one's caller is waiting. */
#define ROUNDS_MAX 32
/* About two commits. To sleep and be woken costs as much as one. */
#define SPIN (20 * MICROSECOND)

enum verdict {
	MADE,
	ALONE, /* it has failed, and is to be made again for the thread's own message */
	FAILED,
	LEADS /* woken with this, it is still the first in the queue */
};

struct sharer {
	struct sharer *next;
	struct famfs_change *change;
	struct famfs_receipt *receipt;
	enum verdict verdict;
	struct last_error error;
	sem_t decided;
};

/* Not those that wait for space, work on a file's data, or name another change's result. */
static bool can_share(const struct famfs_change *c)
{
	return c->kind != FAMFS_DRAFT && c->kind != FAMFS_PUBLISH && c->kind != FAMFS_LINK &&
	       c->kind != FAMFS_CACHE && !((c->id | c->dir | c->to_dir) & FAMFS_RESULT_OF(0));
}

/* With the lock. */
static struct sharer *take_first(struct famfs *fs)
{
	struct sharer *first = fs->sharers;

	fs->sharers = first ? first->next : NULL;
	return first;
}

static int commit_all(struct famfs *fs, struct sharer *const *sharers, size_t count)
{
	struct famfs_receipt *receipts[SHARERS_MAX];
	struct famfs_change changes[SHARERS_MAX];
	int err;

	for (size_t i = 0; i < count; i++) {
		changes[i] = *sharers[i]->change;
		receipts[i] = sharers[i]->receipt;
	}
	err = commit_changes(fs, changes, count, FAMFS_EACH, receipts);
	for (size_t i = 0; i < count; i++) {
		/* A second try would wait as long again, or might find the change made. */
		const bool is_final = err == -ETIMEDOUT || err == -EIO;

		if (is_final)
			sharers[i]->error = error_save(sharers[i]->change->result = err);
		else if (!changes[i].result)
			*sharers[i]->change = changes[i];
		sharers[i]->verdict = is_final ? FAILED : changes[i].result ? ALONE : MADE;
		sharers[i]->next = i + 1 < count ? sharers[i + 1] : NULL;
	}
	/* Each wakes the next, while the leader goes on. */
	sem_post(&sharers[0]->decided);
	return err;
}

/*
 * Until the queue is empty, or has been handed on. That is at once after a timeout, in `err` or in
 * a round, as the next round would wait as long. It keeps the thread's message.
 */
static void lead(struct famfs *fs, int err)
{
	for (uint32_t round = 0;; round++) {
		const bool hands_on = round == ROUNDS_MAX || err == -ETIMEDOUT;
		struct sharer *sharers[SHARERS_MAX], *first;
		struct last_error own;
		size_t count = 0;

		pthread_mutex_lock(&fs->sharing);
		first = fs->sharers;
		fs->has_leader = first;
		while (!hands_on && count < SHARERS_MAX && (sharers[count] = take_first(fs)))
			count++;
		pthread_mutex_unlock(&fs->sharing);
		if (first && hands_on)
			sem_post(&first->decided);
		if (!count)
			return;
		own = thread_error;
		err = commit_all(fs, sharers, count);
		thread_error = own;
	}
}

static void await_verdict(struct sharer *self)
{
	for (const int64_t end = machine_clock() + SPIN; machine_clock() < end;)
		if (!sem_trywait(&self->decided))
			return;
	while (sem_wait(&self->decided))
		;
}

int commit_shared(struct famfs *fs, struct famfs_change *change, struct famfs_receipt *receipt)
{
	struct sharer self;
	bool queues, expects;
	int err;

	if (!can_share(change) || pool_is_inherited(fs->volume.pool))
		return commit_changes(fs, change, 1, 0, &receipt);
	self.next = NULL;
	self.change = change;
	self.receipt = receipt;
	self.verdict = LEADS;
	sem_init(&self.decided, 0, 0);
	pthread_mutex_lock(&fs->sharing);
	queues = fs->has_leader;
	fs->has_leader = true;
	expects = !queues && fs->had_company;
	fs->had_company = queues;
	if (queues || expects) {
		STORE(*(fs->sharers ? fs->last_sharer : &fs->sharers), &self);
		fs->last_sharer = &self.next;
	}
	pthread_mutex_unlock(&fs->sharing);
	if (!queues && !expects) {
		err = commit_changes(fs, change, 1, 0, &receipt);
		lead(fs, err);
		return err;
	}
	/* A thread that shared the last commit is likely to be back in a moment. */
	if (expects)
		for (const int64_t end = machine_clock() + MICROSECOND;
		     !LOAD(self.next) && machine_clock() < end;)
			;
	else
		await_verdict(&self);
	if (self.verdict == LEADS) {
		lead(fs, 0);
		await_verdict(&self);
	}
	if (self.next)
		sem_post(&self.next->decided);
	if (self.verdict == ALONE)
		return commit_changes(fs, change, 1, 0, &receipt);
	return self.verdict == MADE ? 0 : error_restore(&self.error);
}
