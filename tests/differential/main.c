// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * differential DIR REFERENCE SEED COUNT [OTHER]
 *
 * Several processes, some plain and some under `famfs run`, take turns at seeded calls on a
 * few shared files, with no barrier that POSIX does not require. As many others do the same
 * in REFERENCE, on tmpfs. It stops at the first result, errno or byte that differs.
 * With OTHER, the same folder on another host, the two hosts take short scenes in turn.
 * TRACE=1 prints each step.
 */
#include "differential.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 4
/* Steps with one set of workers. A file that the kernel maps stays out of direct use. */
#define SCENE 1500
#define SHORT_SCENE 300

enum {
	TESTED,
	REFERENCE
};

static int start_worker(const char *dir, bool under_run)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -1;
	if (!fork()) {
		if (chdir(dir) || dup2(ends[1], CHANNEL) < 0) {
			perror(dir);
			_exit(2);
		}
		become_worker(under_run, false);
	}
	close(ends[1]);
	return ends[0];
}

/* Mostly small, often at the edge of a page, and now and then past a huge one. */
static uint64_t choose_amount(uint64_t *state)
{
	const uint64_t kind = next_random(state) % 1000, value = next_random(state);

	if (!kind)
		return value % DATA_MAX;
	if (kind < 300)
		return 4096 * (1 + value % 4) + value / 4 % 3 - 1;
	return value % (kind < 400 ? 40000 : (kind < 900 ? 5000 : 2));
}

static uint32_t choose_op(uint64_t *state, bool for_child)
{
	uint32_t total = ops[0].weight, op;

	for (op = 1; op < op_count; op++)
		total += ops[op].weight;
	do {
		uint32_t pick = next_random(state) % total;

		for (op = 0; pick >= ops[op].weight; op++)
			pick -= ops[op].weight;
	} while (for_child && !ops[op].for_child);
	return op;
}

static struct step choose(uint64_t *state)
{
	struct step step = { .op = choose_op(state, false) };

	step.child_op = choose_op(state, true);
	step.file = next_random(state) % FILES;
	step.slot = next_random(state) % SLOTS;
	step.other_slot = next_random(state) % SLOTS;
	step.map = next_random(state) % MAPS;
	step.choice = next_random(state);
	step.offset = choose_amount(state);
	step.length = choose_amount(state);
	return step;
}

static struct outcome ask(int worker, const struct step *step)
{
	struct outcome outcome;

	if (send(worker, step, sizeof(*step), MSG_NOSIGNAL) < 0 ||
	    recv(worker, &outcome, sizeof(outcome), 0) != sizeof(outcome))
		return (struct outcome){ .result = INT64_MIN };
	return outcome;
}

static void describe(uint64_t number, uint32_t worker, const struct step *step, int64_t result)
{
	printf("step %" PRIu64 ", worker %u: %s(child %s, file %u, slot %u, other %u, map %u, "
	       "choice %u, offset %" PRIu64 ", length %" PRIu64 ") gave %" PRId64 "\n",
	       number, worker, ops[step->op].name, ops[step->child_op].name, step->file, step->slot,
	       step->other_slot, step->map, step->choice, step->offset, step->length, result);
	fflush(stdout);
}

struct run {
	const char *dirs[2], *other;
	uint64_t state, done, count, succeeded;
};

static bool play_scene(struct run *run)
{
	/* From none to all are under famfs run. */
	const uint32_t under_run = next_random(&run->state) % (WORKERS + 2);
	const bool trace = getenv("TRACE");
	int workers[2][WORKERS];
	bool same = true;

	for (uint32_t i = 0; i < WORKERS; i++) {
		workers[TESTED][i] = start_worker(run->dirs[TESTED], i < under_run);
		workers[REFERENCE][i] = start_worker(run->dirs[REFERENCE], false);
	}
	for (uint32_t n = 0;
	     same && n < (run->other ? SHORT_SCENE : SCENE) && run->done < run->count;
	     n++, run->done++) {
		const uint32_t worker = next_random(&run->state) % WORKERS;
		struct step step = choose(&run->state);
		struct outcome found, expected;

		step.is_reference = true;
		expected = ask(workers[REFERENCE][worker], &step);
		step.is_reference = false;
		step.size = expected.size;
		found = ask(workers[TESTED][worker], &step);
		same = found.result == expected.result && found.seen == expected.seen &&
		       found.result != INT64_MIN;
		run->succeeded += found.result >= 0;
		if (trace || !same)
			describe(run->done, worker, &step, found.result);
		if (!same)
			printf("the reference gave %" PRId64 "%s\n", expected.result,
			       found.seen == expected.seen ? "" : ", with other data");
	}
	for (uint32_t i = 0; i < 2 * WORKERS; i++)
		close(workers[i % 2][i / 2]);
	while (wait(NULL) > 0)
		;
	return same;
}

int main(int argc, char **argv)
{
	struct run run = { 0 };

	if (argc == 4 && !strcmp(argv[1], "--work"))
		work(argv[2][0] == '1', argv[3][0] == '1');
	if (argc != 5 && argc != 6) {
		fputs("usage: differential DIR REFERENCE SEED COUNT [OTHER]\n", stderr);
		return 2;
	}
	run = (struct run){ { argv[1], argv[2] },
			    argv[5],
			    strtoull(argv[3], NULL, 0),
			    .count = strtoull(argv[4], NULL, 0) };
	/* A worker may leave its place to its child. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	while (run.done < run.count) {
		if (!play_scene(&run)) {
			printf("seed %s repeats this\n", argv[3]);
			return 1;
		}
		if (run.other) {
			const char *last = run.dirs[TESTED];

			run.dirs[TESTED] = run.other;
			run.other = last;
		}
	}
	printf("%" PRIu64 " operations agree; %" PRIu64 " of them succeeded\n", run.count,
	       run.succeeded);
	return run.succeeded > run.count / 4 ? 0 : 1;
}
