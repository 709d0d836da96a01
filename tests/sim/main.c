/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The simulator's command line. */
#include <stdio.h>

#include "sim.h"

#define SMALL_CASES 12
#define SECOND_FAULT_SPAN 400
#define MISSES_MAX 3000

static const char usage[] =
	"usage: sim [MODE [COUNT [FIRST]]]\n"
	"  seeds       COUNT histories, from seed FIRST\n"
	"  crashes     a kill, a crash and a freeze at every step of COUNT small histories, and "
	"then\n"
	"              at every step of some of their recoveries\n"
	"  allocations a failure of each allocation in COUNT small histories\n"
	"  omissions   each write-back, invalidate, fence and step left out, for COUNT seeds\n"
	"SIM_TRACE=1 prints commits and faults. SIM_ONLY=TEXT picks among the omissions.\n"
	"SIM_STORY=N takes only the seeds of that story, as sim.h numbers them.\n"
	"With no mode: 1500 seeds, and a few of the crashes and allocations.\n";

static const char *only_story;

static bool is_skipped(void)
{
	return only_story && plan.story != strtoul(only_story, NULL, 0);
}

static bool passes(const char *mode)
{
	if (run_history())
		return true;
	printf("FAILED: %s\n  repeat it with: sim %s 1 %" PRIu64 "\n", outcome.violation, mode,
	       plan.seed);
	if (plan.fault_at[0] || plan.failing_allocation)
		printf("  faults %d at step %" PRIu64 " and %d at %" PRIu64 "; allocation %" PRIu64
		       "\n",
		       plan.fault[0], plan.fault_at[0], plan.fault[1], plan.fault_at[1],
		       plan.failing_allocation);
	return false;
}

static bool run_seeds(uint64_t count, uint64_t first)
{
	uint64_t checkpoints = 0, reuses = 0, crashes = 0, freezes = 0, adoptions = 0, steps = 0;

	for (uint64_t seed = first; seed < first + count; seed++) {
		plan_from_seed(seed);
		if (is_skipped())
			continue;
		if (!passes("seeds"))
			return false;
		checkpoints += outcome.checkpoint;
		reuses += outcome.reuse;
		crashes += outcome.crash_in_turn;
		freezes += outcome.freeze_in_turn;
		adoptions += outcome.adoption;
		steps += outcome.steps;
	}
	printf("%" PRIu64 " histories of 2 to 8 hosts, %" PRIu64 " steps, no violation: %" PRIu64
	       " reached a checkpoint, %" PRIu64 " a reuse of space, %" PRIu64
	       " a crash in a turn, %" PRIu64 " a freeze in one, %" PRIu64
	       " a commit finished by another\n",
	       count, steps, checkpoints, reuses, crashes, freezes, adoptions);
	return count < 1000 || only_story ||
	       (checkpoints && reuses && crashes && freezes && adoptions);
}

static void plan_small(uint64_t seed)
{
	plan_from_seed(seed);
	plan.hosts = 2;
	plan.processes = 3;
	plan.operations = 18;
	plan_pages(8);
	plan.scale = 1;
	plan.focus = NULL;
	plan.faults = plan.stall_rate = plan.fence_stall_rate = 0;
}

static bool crash_at(uint64_t seed, uint64_t first, uint64_t second, uint32_t faults)
{
	plan_small(seed);
	plan.fault_at[0] = first;
	plan.fault_at[1] = second;
	plan.fault[0] = faults & 4 ? FREEZE : faults & 1 ? CRASH : KILL;
	plan.fault[1] = faults & 2 ? CRASH : KILL;
	return passes("crashes");
}

static bool run_crashes(uint64_t count, uint64_t first)
{
	uint64_t runs = 0, twice = 0;

	for (uint64_t seed = first; seed < first + count; seed++) {
		uint64_t in_turn = 0, steps;

		if (!crash_at(seed, 0, 0, 0))
			return false;
		steps = outcome.stormy_steps;
		for (uint64_t i = 2; i < 2 * steps + 2; i++, runs++) {
			if ((i & 1 && !crash_at(seed, i / 2, 0, 4)) ||
			    !crash_at(seed, i / 2, 0, i & 1))
				return false;
			if (!outcome.crash_in_turn || in_turn++ % 199)
				continue;
			for (uint64_t j = 0; j < SECOND_FAULT_SPAN; j++, twice++)
				if (!crash_at(seed, i / 2, i / 2 + 1 + j,
					      (uint32_t)((i & 1) | (j & 1) << 1)))
					return false;
		}
	}
	printf("%" PRIu64 " crash points and %" PRIu64 " more in recoveries, no violation\n", runs,
	       twice);
	return runs;
}

static bool run_allocations(uint64_t count, uint64_t first)
{
	uint64_t runs = 0;

	for (uint64_t seed = first; seed < first + count; seed++)
		for (uint64_t n = 1; n == 1 || n <= outcome.allocations; n++, runs++) {
			plan_small(seed);
			plan.operations = 40;
			plan.failing_allocation = n;
			if (!passes("allocations"))
				return false;
		}
	printf("%" PRIu64 " failed allocations, no violation\n", runs);
	return runs;
}

/* Its name stays when lines move: "function kind n" is the function's nth of that kind. */
static void name_site(const struct site *site, char *name, size_t size)
{
	uint32_t ordinal = 1;

	for (const struct site *s = __start_sim_sites; s < __stop_sim_sites; s++)
		ordinal += !strcmp(s->file, site->file) && !strcmp(s->function, site->function) &&
			   !strcmp(s->kind, site->kind) && s->line < site->line;
	snprintf(name, size, "%s %s %" PRIu32, site->function, site->kind, ordinal);
}

static void plan_around(const struct site *site, uint64_t seed)
{
	plan_from_seed(seed);
	plan.focus = seed % 7 ? site : NULL;
}

/* The first seed that fails, or `limit`. A story that never comes by the site is soon dropped. */
static uint64_t find_failure(const struct site *site, uint64_t seed, uint64_t limit)
{
	uint32_t misses[STORIES] = { 0 };

	for (; seed < limit; seed++) {
		plan_around(site, seed);
		if (misses[plan.story] == MISSES_MAX || is_skipped())
			continue;
		if (!run_history())
			break;
		misses[plan.story] = outcome.omission ? 0 : misses[plan.story] + 1;
	}
	return seed;
}

static bool run_omissions(uint64_t count, uint64_t first)
{
	const char *only = getenv("SIM_ONLY");
	uint32_t caught = 0, argued = 0, survived = 0;

	for (const struct site *site = __start_sim_sites; site < __stop_sim_sites; site++) {
		uint64_t seed, limit;
		struct outcome caught_by;
		const char *reason;
		char name[128];

		name_site(site, name, sizeof(name));
		if (only && !strstr(name, only))
			continue;
		reason = survivor_reason(name);
		omitted_site = site;
		limit = first + (reason ? count / 100 : count);
		seed = find_failure(site, first, limit);
		caught_by = outcome;
		/* It counts only if that history passes with nothing left out. */
		omitted_site = NULL;
		if (seed < limit && (plan_around(site, seed), !passes("omissions")))
			return false;
		printf("%s:%" PRId64 " %s: ", site->file, site->line, name);
		if (seed < limit)
			printf("caught by seed %" PRIu64 " (%.70s)\n", seed, caught_by.violation);
		else
			printf("%s%s\n", reason ? "survives, as " : "SURVIVES", reason ?: "");
		++*(seed < limit ? &caught : reason ? &argued : &survived);
		fflush(stdout);
	}
	printf("%u omissions caught, %u survive for a stated reason, %u for none\n", caught, argued,
	       survived);
	return caught && !survived;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		bool (*run)(uint64_t count, uint64_t first);
	} modes[] = { { "seeds", run_seeds },
		      { "crashes", run_crashes },
		      { "allocations", run_allocations },
		      { "omissions", run_omissions } };
#ifdef __SANITIZE_ADDRESS__
	const bool slow = true;
#else
	const bool slow = false;
#endif

	tracing = getenv("SIM_TRACE");
	only_story = getenv("SIM_STORY");
	if (argc == 1)
		return !(run_seeds(slow ? 500 : 1500, 0) && (slow || run_crashes(2, 0)) &&
			 run_allocations(slow ? 1 : SMALL_CASES, 0));
	for (size_t i = 0; i < sizeof(modes) / sizeof(modes[0]); i++)
		if (!strcmp(argv[1], modes[i].name) && argc <= 4)
			return !modes[i].run(argc > 2 ? strtoull(argv[2], NULL, 0) : 10000,
					     argc > 3 ? strtoull(argv[3], NULL, 0) : 0);
	fputs(usage, stderr);
	return 2;
}
