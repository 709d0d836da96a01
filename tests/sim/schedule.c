/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Processes as coroutines, virtual time, and faults. */
#undef _FORTIFY_SOURCE /* it takes a jump to another stack for a fault */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "model.h"

#include "fs/fs.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define __sanitizer_start_switch_fiber(...) ((void)0)  /* NOLINT */
#define __sanitizer_finish_switch_fiber(...) ((void)0) /* NOLINT */
#define ASAN_UNPOISON_MEMORY_REGION(...) ((void)0)
#endif

#define STACK_SIZE MIB
#define STEP_TIME INT64_C(200)
#define STEPS_MAX 3000000

struct plan plan;
struct outcome outcome;
struct process processes[PROCESSES], *current;
bool calm, tracing;
void (*on_death)(struct process *process, enum fault fault);

static struct process oracle;
static jmp_buf scheduler;
static _Alignas(64) char stacks[PROCESSES][STACK_SIZE];
static uint64_t random_state;
static int64_t now;
static enum fault due;
static uint32_t faults_left;
static jmp_buf verdict;
static bool in_coroutine;
#ifdef __SANITIZE_ADDRESS__
static const void *main_stack;
static size_t main_stack_size;
#endif

uint64_t random_below(uint64_t limit)
{
	random_state += UINT64_C(0x9e3779b97f4a7c15);
	return (uint64_t)(((unsigned __int128)mix64(random_state) * limit) >> 64);
}

bool one_in(uint32_t rate)
{
	return rate && !random_below(rate);
}

int64_t sim_now(void)
{
	return now;
}

static void yield(struct process *self)
{
	const struct last_error own = thread_error;

	__sanitizer_start_switch_fiber(NULL, main_stack, main_stack_size);
	/* Not swapcontext(), whose system calls would be half of the run. */
	if (!_setjmp(self->resume))
		_longjmp(scheduler, 1);
	__sanitizer_finish_switch_fiber(NULL, NULL, NULL);
	thread_error = own;
}

void violation(const char *format, ...)
{
	static struct process abandoned;
	va_list args;

	va_start(args, format);
	vsnprintf(outcome.violation, sizeof(outcome.violation), format, args);
	va_end(args);
	if (in_coroutine)
		yield(&abandoned);
	longjmp(verdict, 1);
}

void note_blame(void)
{
	if (thread_error.err == -ETIMEDOUT && !current->blames_neighbour)
		current->blames_neighbour = strstr(thread_error.why, "on this host");
}

void step(void)
{
	bool is_troubled;

	if (!current->host)
		return;
	note_blame();
	now += STEP_TIME;
	REQUIRE(++outcome.steps < STEPS_MAX, "the history does not end");
	if (calm)
		return;
	outcome.stormy_steps = outcome.steps;
	memory_stir();
	for (size_t i = 0; i < 2; i++)
		if (outcome.steps == plan.fault_at[i])
			due = plan.fault[i];
	is_troubled = current->trouble_in && !--current->trouble_in;
	if (faults_left && plan.fault_rate && one_in(is_troubled ? 3 : plan.fault_rate)) {
		faults_left--;
		due = plan.freezes && !one_in(4) ? FREEZE : one_in(2) ? KILL : CRASH;
	}
	if (is_troubled)
		current->wakes_at = now + (STEP_TIME << (6 + random_below(14)));
	else if (one_in(plan.stall_rate))
		current->wakes_at = now + (STEP_TIME << random_below(one_in(8) ? 28 : 16));
	if (due || current->wakes_at > now || one_in(plan.switch_rate))
		yield(current);
}

void change_thread(void)
{
	current->flush_count = 0;
}

void stall(void)
{
	current->wakes_at = now + (STEP_TIME << random_below(13));
	yield(current);
}

void follow_beside(struct famfs *fs)
{
	struct process *self = current;
	const uint32_t count = self->flush_count;
	struct flush own[sizeof(self->flushes) / sizeof(self->flushes[0])];

	memcpy(own, self->flushes, count * sizeof(own[0]));
	self->flush_count = 0;
	for (uint32_t i = 0; i < 2; i++) {
		stall();
		famfs_sync(fs);
	}
	pool_fence(self->pools);
	stall();
	memcpy(self->flushes, own, count * sizeof(own[0]));
	self->flush_count = count;
}

/* A sleep may take any time longer than was asked, which also keeps long waits cheap. */
void sim_sleep(int64_t ns)
{
	if (!current->host)
		return;
	current->wakes_at = now + ns + (MICROSECOND << min_u64(current->drowsiness++, 20));
	yield(current);
}

static void start(void)
{
	__sanitizer_finish_switch_fiber(NULL, &main_stack, &main_stack_size);
	thread_error.err = 0;
	current->run();
	current->is_alive = false;
	yield(current);
}

struct process *spawn(struct host *host, void (*run)(void))
{
	struct process *p = processes;
	char *stack;

	while (p < processes + PROCESSES && p->is_alive)
		p++;
	REQUIRE(p < processes + PROCESSES, "too many processes");
	stack = stacks[p - processes];
	p->host = host;
	p->run = run;
	p->is_alive = true;
	p->worker = NULL;
	p->blames_neighbour = false;
	p->wakes_at = 0;
	p->drowsiness = p->trouble_in = p->flush_count = 0;
	ASAN_UNPOISON_MEMORY_REGION(stack, STACK_SIZE);
	getcontext(&p->context);
	p->context.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = STACK_SIZE };
	makecontext(&p->context, start, 0);
	p->has_started = false;
	return p;
}

static void bury(struct process *process)
{
	process->is_alive = false;
	pools_drop(process);
	blocks_drop(process);
}

/* Its dirty lines stay in the host's cache, and the flushes that it had begun may never end. */
void kill_process(struct process *process)
{
	if (on_death)
		on_death(process, KILL);
	bury(process);
}

void crash_host(struct host *host)
{
	struct process *victims[PROCESSES];
	uint32_t count = 0;

	memory_crash(host);
	host->is_down = true;
	host->was_evicted = false;
	for (struct process *p = processes; p < processes + PROCESSES; p++)
		if (p->is_alive && p->host == host)
			victims[count++] = p;
	while (count--) {
		if (on_death)
			on_death(victims[count], CRASH);
		bury(victims[count]);
	}
	host->lock_count = 0;
}

static struct process *choose(void)
{
	struct process *ready[PROCESSES], *soonest = NULL;
	uint32_t count = 0;

	for (struct process *p = processes; p < processes + PROCESSES; p++) {
		if (p->is_alive && p->wakes_at < p->host->thaws_at)
			p->wakes_at = p->host->thaws_at;
		if (p->is_alive && p->wakes_at <= now)
			ready[count++] = p;
		else if (p->is_alive && (!soonest || p->wakes_at < soonest->wakes_at))
			soonest = p;
	}
	if (count)
		return ready[random_below(count)];
	if (soonest)
		now = soonest->wakes_at;
	return soonest;
}

static void resume(struct process *p)
{
	in_coroutine = true;
	__sanitizer_start_switch_fiber(NULL, stacks[p - processes], STACK_SIZE);
	if (!_setjmp(scheduler)) {
		if (p->has_started)
			_longjmp(p->resume, 1);
		p->has_started = true;
		setcontext(&p->context);
	}
	__sanitizer_finish_switch_fiber(NULL, NULL, NULL);
	in_coroutine = false;
}

void run_all(void)
{
	while ((current = choose())) {
		struct process *p = current;

		resume(p);
		if (outcome.violation[0])
			longjmp(verdict, 1);
		if (tracing && due)
			printf("step %" PRIu64 ": %s on h%u\n", outcome.steps,
			       due == KILL    ? "kill"
			       : due == CRASH ? "crash"
					      : "freeze",
			       p->host->index);
		if (!p->is_alive) {
			REQUIRE(!p->blocks, "a process that closed everything has leaked memory");
			bury(p);
		} else if (due == KILL) {
			kill_process(p);
		} else if (due == CRASH) {
			crash_host(p->host);
		} else if (due == FREEZE) {
			/* A host that waited for this would run out of steps first. */
			p->host->thaws_at = now + STEPS_MAX * SECOND;
			outcome.freeze_in_turn |=
				p->worker && p->worker->fs && p->worker->fs->appending;
		}
		due = NO_FAULT;
	}
}

void as_oracle(void (*run)(void))
{
	struct process *interrupted = current;

	current = &oracle;
	run();
	current = interrupted;
}

void schedule_reset(void)
{
	random_state = mix64(plan.seed + 1);
	now = SECOND;
	due = NO_FAULT;
	faults_left = plan.faults;
	calm = false;
	on_death = NULL;
	on_commit = NULL;
	on_stream = NULL;
	on_word = NULL;
	on_landing = NULL;
	outcome = (struct outcome){ 0 };
}

void run_guarded(void (*story)(void))
{
	if (!setjmp(verdict))
		story();
	for (struct process *p = processes; p < processes + PROCESSES; p++)
		bury(p);
	bury(&oracle);
}
