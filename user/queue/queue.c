// SPDX-License-Identifier: LGPL-2.1-or-later
#include "queue/queue.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <xxhash.h>

#define LINE 64
#define MAGIC UINT64_C(0x3171637073666166) /* "fafspcq1" */
#define PUT_AT LINE
#define TAKEN_AT 0
#define BUCKETS_AT 4096
#define BUCKET_MAX (UINT64_C(1) << 30)

static uint64_t stride(uint64_t bucket_size)
{
	return (bucket_size + LINE - 1) / LINE * LINE;
}

static uint64_t bucket_at(const struct queue *queue, uint64_t sequence)
{
	return BUCKETS_AT + sequence % queue->buckets * stride(queue->bucket_size);
}

/* In memory on return, and so before whatever is stored next. */
static int store(struct famfs_file *file, const void *bytes, uint64_t length, uint64_t offset)
{
	const int64_t put = famfs_write(file, bytes, length, offset);

	return put < 0 ? put : famfs_write_back(file, offset, length);
}

/* From memory: the line that this host has cached may be from the last time round. */
static int load(struct famfs_file *file, void *buffer, uint64_t length, uint64_t offset)
{
	const int64_t got =
		famfs_invalidate(file, offset, length) ?: famfs_read(file, buffer, length, offset);

	if (got < 0)
		return got;
	return (uint64_t)got == length ? 0 : -EMEDIUMTYPE;
}

/* A count is stored with its complement, so that one caught half written is seen to be. */
static int store_count(struct famfs_file *file, uint64_t offset, uint64_t count)
{
	const uint64_t words[] = { htole64(count), htole64(~count) };

	return store(file, words, sizeof(words), offset);
}

static int load_count(struct famfs_file *file, uint64_t offset, uint64_t *count)
{
	uint64_t words[2] = { 0 };
	const int err = load(file, words, sizeof(words), offset);

	if (!err && words[0] == ~words[1])
		*count = le64toh(words[0]);
	return err;
}

/* A crash may have torn it. The larger half is right: what it counts was done before it. */
static int recover_count(struct famfs_file *file, uint64_t offset, uint64_t *count)
{
	uint64_t words[2] = { 0 };
	const int err = load(file, words, sizeof(words), offset);

	if (err)
		return err;
	*count = le64toh(words[0]) > le64toh(~words[1]) ? le64toh(words[0]) : le64toh(~words[1]);
	return store_count(file, offset, *count);
}

uint64_t queue_ring_size(uint64_t bucket_size, uint64_t buckets)
{
	if (bucket_size < QUEUE_TRAILER || bucket_size > BUCKET_MAX || !buckets ||
	    buckets > FAMFS_POOL_MAX / stride(bucket_size))
		return 0;
	return BUCKETS_AT + buckets * stride(bucket_size);
}

int queue_format(struct famfs_file *ring, struct famfs_file *cursor, uint64_t bucket_size,
		 uint64_t buckets)
{
	const uint64_t header[] = { htole64(MAGIC), htole64(bucket_size), htole64(buckets) };
	const int err = store(ring, header, sizeof(header), 0) ?: store_count(ring, PUT_AT, 0);

	return err ?: store_count(cursor, TAKEN_AT, 0);
}

int queue_attach(struct queue *queue, struct famfs_file *ring, struct famfs_file *cursor,
		 uint32_t roles)
{
	uint64_t header[3], size;
	char last;
	int64_t got = famfs_read(ring, header, sizeof(header), 0);

	if (got < 0)
		return got;
	if (got != sizeof(header) || le64toh(header[0]) != MAGIC)
		return -EMEDIUMTYPE;
	*queue = (struct queue){ ring, cursor, le64toh(header[1]), le64toh(header[2]), 0, 0 };
	size = queue_ring_size(queue->bucket_size, queue->buckets);
	got = size ? famfs_read(ring, &last, 1, size - 1) : 0;
	if (got <= 0)
		return got ?: -EMEDIUMTYPE;
	return (roles & QUEUE_CONSUMER ? recover_count : load_count)(cursor, TAKEN_AT,
								     &queue->taken)
		       ?: (roles & QUEUE_PRODUCER ? recover_count : load_count)(ring, PUT_AT,
										&queue->put);
}

static void trailer_of(const struct queue *queue, const void *bucket, uint64_t sequence,
		       uint64_t trailer[2])
{
	trailer[0] = htole64(sequence);
	trailer[1] =
		htole64(XXH3_64bits_withSeed(bucket, queue->bucket_size - QUEUE_TRAILER, sequence));
}

int queue_put(struct queue *queue, void *bucket)
{
	uint64_t trailer[2];
	int err = 0;

	if (queue->put - queue->taken >= queue->buckets)
		err = load_count(queue->cursor, TAKEN_AT, &queue->taken);
	if (err || queue->put - queue->taken >= queue->buckets)
		return err ?: -EAGAIN;
	trailer_of(queue, bucket, queue->put, trailer);
	memcpy((char *)bucket + queue->bucket_size - QUEUE_TRAILER, trailer, QUEUE_TRAILER);
	/* The message first, and then the count that announces it. */
	err = store(queue->ring, bucket, queue->bucket_size, bucket_at(queue, queue->put))
		      ?: store_count(queue->ring, PUT_AT, queue->put + 1);
	queue->put += !err;
	return err;
}

int queue_take(struct queue *queue, void *bucket)
{
	uint64_t found[2], expected[2];
	int err = 0;

	if (queue->put <= queue->taken)
		err = load_count(queue->ring, PUT_AT, &queue->put);
	if (err || queue->put <= queue->taken)
		return err ?: -EAGAIN;
	/* The message is copied out before the count lets the producer reuse its bucket. */
	err = load(queue->ring, bucket, queue->bucket_size, bucket_at(queue, queue->taken))
		      ?: store_count(queue->cursor, TAKEN_AT, queue->taken + 1);
	if (err)
		return err;
	memcpy(found, (char *)bucket + queue->bucket_size - QUEUE_TRAILER, QUEUE_TRAILER);
	trailer_of(queue, bucket, le64toh(found[0]), expected);
	err = le64toh(found[0]) == queue->taken++ ? 0 : -EILSEQ;
	return found[1] == expected[1] ? err : -EBADMSG;
}
