/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The queue of `famfs pcq`: every message arrives once, whole and in order. */
#include "model.h"

#include "queue/queue.h"

#define MESSAGES 12
#define BUCKET 160 /* three lines, the last in part */
#define BUCKETS 3

static uint64_t sent, received; /* as far as a call has returned */

static struct famfs_file *open_named(struct famfs *fs, const char *name, bool write)
{
	struct famfs_file *file = NULL;
	struct famfs_stat st;
	const int err = famfs_lookup(fs, FAMFS_ROOT, name, &st)
				?: famfs_file_open(fs, st.id, write ? FAMFS_WRITE : 0, &file);

	EXPECT(err, "opening the queue");
	return file;
}

static void make_queue(void)
{
	struct famfs *fs = open_pool(0);
	struct famfs_file *ring, *cursor;

	REQUIRE(!famfs_draft(fs, queue_ring_size(BUCKET, BUCKETS), NULL, &ring) &&
			!famfs_draft(fs, QUEUE_CURSOR_SIZE, NULL, &cursor) &&
			!queue_format(ring, cursor, BUCKET, BUCKETS) &&
			!famfs_publish(ring, FAMFS_ROOT, "ring", 0) &&
			!famfs_publish(cursor, FAMFS_ROOT, "cursor", 0),
		"making the queue");
	famfs_close(fs);
}

static int produce(struct queue *queue)
{
	uint8_t bucket[BUCKET];
	int err;

	REQUIRE(queue->put - sent <= 1, "a message that was put is lost");
	memset(bucket, (int)queue->put + 1, sizeof(bucket));
	sent = queue->put;
	err = queue_put(queue, bucket);
	sent = queue->put;
	return err;
}

static int consume(struct queue *queue)
{
	uint8_t bucket[BUCKET];
	int err;

	REQUIRE(queue->taken - received <= 1, "a message that was taken comes again");
	received = queue->taken;
	err = queue_take(queue, bucket);
	received = queue->taken;
	for (uint32_t i = 0; !err && i < BUCKET - QUEUE_TRAILER; i++)
		REQUIRE(bucket[i] == received, "message %" PRIu64 " has another's bytes", received);
	return err;
}

static void take_part(void)
{
	const bool produces = current->host == &hosts[0];
	struct famfs_file *ring, *cursor;
	struct queue queue;
	struct famfs *fs;

	current->host->boot += current->host->is_down;
	current->host->is_down = false;
	fs = open_pool(0);
	ring = fs ? open_named(fs, "ring", produces) : NULL;
	cursor = ring ? open_named(fs, "cursor", !produces) : NULL;
	if (cursor) {
		REQUIRE(!queue_attach(&queue, ring, cursor,
				      produces ? QUEUE_PRODUCER : QUEUE_CONSUMER),
			"attaching to the queue");
		for (uint32_t waits = 0;
		     (produces ? queue.put : queue.taken) < MESSAGES && waits < 40;) {
			const int err = produces ? produce(&queue) : consume(&queue);

			if (err == -EAGAIN)
				sim_sleep(waits++);
			else
				EXPECT(err, "the queue");
		}
		*(produces ? &sent : &received) = produces ? queue.put : queue.taken;
	}
	famfs_close(fs);
}

static void replace(struct process *process, enum fault fault)
{
	(void)fault;
	spawn(process->host, take_part);
}

void story_queue(void)
{
	plan.failing_allocation = 0;
	sent = received = 0;
	format_pool(1);
	calm = true;
	run_on(&hosts[0], make_queue);
	on_death = replace;
	/* Again in calm, for a side that gave up waiting for the other. */
	for (uint32_t round = 0; round < 2; round++) {
		calm = round;
		spawn(&hosts[0], take_part);
		spawn(&hosts[1], take_part);
		run_all();
	}
	REQUIRE(received == MESSAGES, "only %" PRIu64 " messages arrived", received);
}
