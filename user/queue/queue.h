/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The queue of `famfs pcq`: one producer and one consumer, on any two hosts, with
 * no atomic instruction and no coherence. It uses only famfs.h.
 *
 * Each side writes one file. The ring holds a header, the count of messages put,
 * and the buckets; the cursor holds the count of messages taken. Calls return 0 or
 * a negative errno.
 */
#ifndef QUEUE_H
#define QUEUE_H

#include <famfs.h>

#define QUEUE_CURSOR_SIZE 4096
#define QUEUE_TRAILER 16 /* a bucket ends in its sequence number and a checksum */

struct queue {
	struct famfs_file *ring, *cursor;
	uint64_t bucket_size, buckets;
	uint64_t put, taken; /* the other side's count may be behind */
};

/* The size of the ring's file, or 0 if there can be no such queue. */
uint64_t queue_ring_size(uint64_t bucket_size, uint64_t buckets);
/* Both files are drafts of zeros, of the right sizes. */
int queue_format(struct famfs_file *ring, struct famfs_file *cursor, uint64_t bucket_size,
		 uint64_t buckets);

#define QUEUE_PRODUCER 0x1U /* the ring is open for writing */
#define QUEUE_CONSUMER 0x2U /* the cursor is */

/* -EMEDIUMTYPE if the files are no queue. */
int queue_attach(struct queue *queue, struct famfs_file *ring, struct famfs_file *cursor,
		 uint32_t roles);
/* `bucket` has `bucket_size` bytes, whose trailer this fills in. -EAGAIN if the queue is full. */
int queue_put(struct queue *queue, void *bucket);
/*
 * -EAGAIN if the queue is empty. A message that is damaged (-EBADMSG) or out of
 * sequence (-EILSEQ) is taken all the same.
 */
int queue_take(struct queue *queue, void *bucket);

#endif
