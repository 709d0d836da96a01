// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <signal.h>
#include <unistd.h>

#include "lib/file.h"
#include "lib/multi.h"
#include "queue/queue.h"
#include "upstream/seeded.h"

#define SPINS 64 /* idle rounds before the first nap */
#define NAP_US 100

struct pcq {
	bool create, produce, consume, drain, info, json;
	uint64_t bucket_size, buckets, messages;
	double seconds, status_interval;
	struct item seed;
	const char *status_file, *permissions;

	struct place place;
	char *cursor_name;
	struct file ring, cursor;
	struct queue queue;
	uint64_t sent, received, errors;
};

static volatile sig_atomic_t interrupted;

static void interrupt(int signal)
{
	interrupted = signal;
}

static int create(struct pcq *pcq)
{
	const struct draft_shape shapes[] = { { .size = queue_ring_size(pcq->bucket_size,
									pcq->buckets) },
					      { .size = QUEUE_CURSOR_SIZE } };
	const char *const names[] = { pcq->place.name, pcq->cursor_name };
	struct draft drafts[2] = { { .file = NO_FILE }, { .file = NO_FILE } };
	const struct dir *dir = &pcq->place.dir;
	struct famfs_change changes[2];
	int err =
		draft_open(dir, &shapes[0], &drafts[0]) ?: draft_open(dir, &shapes[1], &drafts[1]);

	if (!err)
		err = queue_format(drafts[0].file.handle, drafts[1].file.handle, pcq->bucket_size,
				   pcq->buckets);
	for (size_t i = 0; i < 2; i++)
		changes[i] = (struct famfs_change){
			.kind = FAMFS_PUBLISH,
			.flags = FAMFS_NOREPLACE,
			.file = drafts[i].file.handle,
			.dir = dir->id,
			.name = names[i],
		};
	if (!err)
		err = famfs_commit(dir->fs, changes, 2, 0);
	draft_close(&drafts[0]);
	draft_close(&drafts[1]);
	return err;
}

static int set_permissions(struct pcq *pcq)
{
	const char who = pcq->permissions[0];
	const struct famfs_attr ring = { FAMFS_SET_MODE, .mode = strchr("pb", who) ? 0644 : 0444 };
	const struct famfs_attr cursor = { FAMFS_SET_MODE,
					   .mode = strchr("cb", who) ? 0644 : 0444 };

	return node_setattr(&pcq->place.dir, pcq->place.name, &ring)
		       ?: node_setattr(&pcq->place.dir, pcq->cursor_name, &cursor);
}

static int open_side(struct pcq *pcq, const char *name, const char *role, struct file *file)
{
	int err = file_open(&pcq->place.dir, name, role ? OPEN_WRITE : 0, file);

	if (err || !role)
		return err;
	if (!(file->st.mode & 0222))
		return because(-EACCES, "the %s's file is read-only; see --setperm", role);
	err = famfs_lock(file->handle, FAMFS_LOCK_EXCLUSIVE | FAMFS_LOCK_TRY);
	return err == -EAGAIN ? because(err, "it has a %s already", role) : err;
}

static int attach(struct pcq *pcq)
{
	int err = open_side(pcq, pcq->place.name, pcq->produce ? "producer" : NULL, &pcq->ring)
			  ?: open_side(pcq, pcq->cursor_name, pcq->consume ? "consumer" : NULL,
				       &pcq->cursor);

	if (!err)
		err = queue_attach(&pcq->queue, pcq->ring.handle, pcq->cursor.handle,
				   (pcq->produce ? QUEUE_PRODUCER : 0) |
					   (pcq->consume ? QUEUE_CONSUMER : 0));
	return err == -EMEDIUMTYPE ? because(err, "not a queue; make one with --create") : err;
}

static void print_info(const struct pcq *pcq)
{
	const struct queue *queue = &pcq->queue;
	json_object *report;

	if (!pcq->json) {
		printf("%" PRIu64 " buckets of %" PRIu64 " bytes; %" PRIu64
		       " messages queued, %" PRIu64 " ever put\n",
		       queue->buckets, queue->bucket_size, queue->put - queue->taken, queue->put);
		return;
	}
	report = json_new();
	json_number(report, "buckets", queue->buckets);
	json_number(report, "bucket_size", queue->bucket_size);
	json_number(report, "queued", queue->put - queue->taken);
	json_number(report, "put", queue->put);
	json_print(report);
}

static void print_status(const struct pcq *pcq)
{
	printf("%" PRIu64 " sent, %" PRIu64 " received, %" PRIu64 " errors\n", pcq->sent,
	       pcq->received, pcq->errors);
	fflush(stdout);
}

static int receive(struct pcq *pcq, void *bucket, const void *expected)
{
	const size_t length = pcq->queue.bucket_size - QUEUE_TRAILER;
	const int err = queue_take(&pcq->queue, bucket);
	const char *problem = NULL;

	if (err == -EBADMSG)
		problem = "has a wrong checksum";
	else if (err == -EILSEQ)
		problem = "is out of sequence";
	else if (err)
		return err;
	else if (pcq->seed.seeded && memcmp(bucket, expected, length))
		problem = "is not the seed's data";
	if (problem && !pcq->errors++)
		complain(NULL, "message %" PRIu64 " %s", pcq->queue.taken - 1, problem);
	pcq->received++;
	return 0;
}

/* Returns 1 if a message moved, 0 if none could, or a negative errno. */
static int take_turn(struct pcq *pcq, void *out, void *in)
{
	int sent = -EAGAIN, received = -EAGAIN;

	if (pcq->produce && pcq->sent < pcq->messages)
		sent = queue_put(&pcq->queue, out);
	if (sent && sent != -EAGAIN)
		return sent;
	pcq->sent += !sent;
	if (pcq->consume && pcq->received < pcq->messages)
		received = receive(pcq, in, out);
	return received && received != -EAGAIN ? received : !sent || !received;
}

static bool has_more(const struct pcq *pcq)
{
	return !interrupted && ((pcq->produce && pcq->sent < pcq->messages) ||
				(pcq->consume && pcq->received < pcq->messages));
}

static int carry(struct pcq *pcq)
{
	const size_t size = pcq->queue.bucket_size;
	const double start = seconds_now();
	char *out = must(calloc(2, size));
	struct seeded seeded = seeded_start(pcq->seed.seed);
	double next_status = start + pcq->status_interval;
	int moved = 0;

	signal(SIGINT, interrupt);
	signal(SIGTERM, interrupt);
	if (pcq->seed.seeded)
		seeded_fill(&seeded, out, size - QUEUE_TRAILER);
	for (uint64_t idle = 0; has_more(pcq) && (moved = take_turn(pcq, out, out + size)) >= 0;) {
		const double now = pcq->seconds || pcq->status_interval ? seconds_now() : start;

		if ((!moved && pcq->drain) || (pcq->seconds && now - start >= pcq->seconds))
			break;
		if (pcq->status_interval && now >= next_status) {
			print_status(pcq);
			next_status = now + pcq->status_interval;
		}
		idle = moved ? 0 : idle + 1;
		if (idle > SPINS)
			usleep(NAP_US);
	}
	free(out);
	print_status(pcq);
	return moved < 0 ? moved : 0;
}

static int act(struct pcq *pcq, const char *path)
{
	const bool writes = pcq->create || pcq->permissions || pcq->produce || pcq->consume;
	struct dir *dir = &pcq->place.dir;
	int err = place_open(path, &pcq->place) ?: (writes ? dir_for_changes : dir_to_library)(dir);

	if (err)
		return err;
	if (!dir->fs)
		return because(-EACCES, "a queue needs access to the pool itself");
	pcq->cursor_name = text_of("%s.consumer", pcq->place.name);
	err = pcq->create ? create(pcq) : 0;
	if (!err && pcq->permissions)
		err = set_permissions(pcq);
	if (err || !(pcq->info || pcq->produce || pcq->consume))
		return err;
	err = attach(pcq);
	if (!err && pcq->info)
		print_info(pcq);
	return err || !(pcq->produce || pcq->consume) ? err : carry(pcq);
}

static int write_status(const struct pcq *pcq, bool failed)
{
	FILE *file = fopen(pcq->status_file, "we");
	int64_t count = pcq->sent + pcq->received;

	if (pcq->errors || failed)
		count = -(int64_t)(pcq->errors + failed);
	else if (!pcq->produce && !pcq->consume)
		count = pcq->queue.put - pcq->queue.taken;
	if (file)
		fprintf(file, "%" PRId64 "\n", count);
	return !file || fclose(file) ? fail(pcq->status_file, system_error()) : EXIT_SUCCESS;
}

static void check_usage(const struct args *args, const struct pcq *pcq)
{
	if (!pcq->create && !pcq->produce && !pcq->consume && !pcq->info && !pcq->permissions)
		bad_usage(args, "nothing to do: give -C, -p, -c, -d, -i or --setperm");
	if (pcq->create && !queue_ring_size(pcq->bucket_size, pcq->buckets))
		bad_usage(args, "--create needs -b SIZE, from 16 bytes to 1G, and -n N");
	if (pcq->drain && pcq->produce)
		bad_usage(args, "--drain and --producer exclude each other");
	if (pcq->seconds && pcq->messages != UINT64_MAX)
		bad_usage(args, "--nmessages and --time exclude each other");
	if (pcq->permissions &&
	    (strlen(pcq->permissions) != 1 || !strchr("pcbn", pcq->permissions[0])))
		bad_usage(args, "--setperm '%s': not one of p, c, b and n", pcq->permissions);
}

static int run(struct args *args)
{
	struct pcq pcq = { .messages = UINT64_MAX, .ring = NO_FILE, .cursor = NO_FILE };
	const struct flag flags[] = {
		{ 'C', "create", NULL, NULL, &pcq.create, "make QUEUE and QUEUE.consumer" },
		{ 'b', "bsize", "SIZE", parse_size, &pcq.bucket_size, "of a bucket, for -C" },
		{ 'n', "nbuckets", "N", parse_size, &pcq.buckets, "how many buckets, for -C" },
		{ 'p', "producer", NULL, NULL, &pcq.produce, "put messages" },
		{ 'c', "consumer", NULL, NULL, &pcq.consume, "take messages, and check them" },
		{ 'd', "drain", NULL, NULL, &pcq.drain, "take messages until none is left" },
		{ 'i', "info", NULL, NULL, &pcq.info, "describe the queue" },
		{ 'N', "nmessages", "N", parse_size, &pcq.messages, "stop after N messages" },
		{ 't', "time", "S", parse_seconds, &pcq.seconds, "stop after S seconds" },
		{ 'S', "seed", "N", parse_seed, &pcq.seed, "messages carry this seed's data" },
		{ 's', "status", "S", parse_seconds, &pcq.status_interval,
		  "print counts every S seconds" },
		{ 'f', "statusfile", "FILE", parse_text, &pcq.status_file,
		  "gets the message count, or minus the error count" },
		{ 'P', "setperm", "p|c|b|n", parse_text, &pcq.permissions,
		  "who may write: the producer, the consumer, both or neither" },
		JSON_FLAG(&pcq.json),
		{ 0 },
	};
	int err, status;

	parse_args(args, flags, 1, 1);
	pcq.consume |= pcq.drain;
	check_usage(args, &pcq);
	err = act(&pcq, args->operands[0]);
	status = err ? fail(args->operands[0], err) : pcq.errors > 0;
	file_close(&pcq.ring);
	file_close(&pcq.cursor);
	place_close(&pcq.place);
	free(pcq.cursor_name);
	return status | (pcq.status_file ? write_status(&pcq, err) : 0);
}

const struct verb verb_pcq = {
	.name = "pcq",
	.run = run,
	.synopsis = "-C -b SIZE -n N QUEUE\n   or: famfs pcq -p|-c|-d|-i [-N N | -t S] QUEUE",
	.summary = "Run a queue between a producer and a consumer, on any two hosts",
};
