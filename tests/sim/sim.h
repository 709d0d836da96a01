/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The simulator: the real library, on hosts whose caches are not coherent.
 * A seed decides everything, so a failure repeats. docs/design.md says what it models.
 */
#ifndef SIM_H
#define SIM_H

#include <setjmp.h>
#include <ucontext.h>

#define SIM_ITSELF
#include "sites.h"

#include "famfs.h"
#include "format/media.h"

#define HOSTS 8
#define PROCESSES 16
#define SLOTS 16
#define SLOT_SIZE 896 /* a stage has five lines, so many transactions take several frames */
#define ROW_SIZE ((uint64_t)SLOTS * SLOT_SIZE)
#define LOG_AT (SLOTS_START + ROWS * ROW_SIZE + PAGE)
#define DATA_START (LOG_AT + 4 * PAGE)
#define SCALE_MAX 8
#define DATA_PAGES_MAX (48 * SCALE_MAX)
/* Modules of memory lie end to end. Only one story has more than the first, and they are small. */
#define MODULES 3
#define MODULE_PAGES (DATA_PAGES_MAX / MODULES)
#define MODULE_STRIDE (DATA_START + MODULE_PAGES * PAGE)
#define POOL_LINES (MODULES * MODULE_STRIDE / LINE)
#define POOL_PAGES (POOL_LINES * LINE / PAGE)

/* ---- What a seed chooses before its history begins ---- */

enum fault {
	NO_FAULT,
	KILL,
	CRASH,
	FREEZE /* of a whole host, until all the others have finished */
};
enum story {
	MIXED,
	JOINING,
	REFORMAT,
	QUEUE,
	SLOT,
	CHURN,
	DROPPING,
	SALVAGE,
	FORMATTERS,
	CONVERSION,
	PROOF,
	JOURNAL,
	APPENDING,
	QUOTA,
	REPLACING,
	PATCHING,
	STORIES
};

/* Rates are "one step in so many"; 0 is never. */
struct plan {
	uint64_t seed;
	enum story story;
	uint32_t hosts, processes, operations, data_pages;
	uint32_t scale; /* of files, and their cells; at SCALE_MAX they have up to three chunks */
	uint32_t switch_rate, stall_rate, evict_rate, early_rate, prefetch_rate;
	uint32_t fence_stall_rate; /* of host 1, between the flushes that a fence completes */
	uint32_t fault_rate, faults;
	uint32_t follower_rate; /* of transactions, before which the follower thread runs */
	bool lingers;		/* between a store to a desk and its write-back */
	bool blinds;		/* poison keeps host 1, and no other, from one copy of its desk */
	bool damages;
	bool freezes;
	bool has_lost_module;
	const struct site
		*focus; /* a place in the library, soon after which processes meet trouble */
	bool asks;	/* mounts do, at each open */
	bool dwells;	/* on a few files, all written without locks */
	/* For enumeration; 0 is never. */
	uint64_t fault_at[2];
	enum fault fault[2];
	uint64_t failing_allocation;
};

/* What the history came to. */
struct outcome {
	uint64_t steps, stormy_steps, allocations;
	bool checkpoint, reuse, crash_in_turn, freeze_in_turn, adoption;
	bool omission; /* it came by the omitted site */
	char violation[512];
};

struct lock {
	uint64_t key;
	const void *holder;
	enum pool_lock type;
	uint32_t modules; /* a bit for each on which it is held */
};

enum line_state {
	UNCACHED,
	CLEAN,
	DIRTY
};

struct host {
	uint32_t index, identity; /* a clone has another host's identity */
	uint64_t boot;
	int64_t thaws_at;
	bool is_down, being_evicted, was_evicted;
	uint8_t state[POOL_LINES];
	uint8_t dirty_in_page[POOL_PAGES];
	uint64_t lines[POOL_LINES][LINE / 8];
	struct lock locks[64];
	uint32_t lock_count;
	struct user *user;
};

/* A write-back or invalidation that was begun, and not yet fenced. */
struct flush {
	uint32_t first, end;
	bool drops;
};

struct block;
struct worker;

struct process {
	struct host *host; /* NULL: sees memory itself, and is never interrupted */
	bool is_alive, has_started;
	int64_t wakes_at;
	bool blames_neighbour; /* for a timeout; cleaning up may replace the message */
	uint32_t drowsiness;
	uint32_t trouble_in; /* so many of its own steps; or 0 */
	struct flush flushes[256];
	uint32_t flush_count;
	struct block *blocks;
	struct pool *pools;
	struct worker *worker;
	void (*run)(void);
	ucontext_t context;
	jmp_buf resume;
};

extern struct plan plan;
extern struct outcome outcome;
extern struct host hosts[HOSTS];
extern struct process processes[PROCESSES], *current;
extern uint64_t memory[POOL_LINES][LINE / 8];
extern bool tracing; /* print commits and faults */
extern bool calm;    /* no faults, stalls or evictions any more */

/* ---- schedule.c ---- */

uint64_t random_below(uint64_t limit);
bool one_in(uint32_t rate);
void note_blame(void);
/* A point at which anything may happen. */
void step(void);
/* The next call comes from another thread, whose fences do nothing for this one's flushes. */
void change_thread(void);
/* Another thread of the process follows the log, while this one stalls. */
void follow_beside(struct famfs *fs);
void stall(void);
void sim_sleep(int64_t ns);
int64_t sim_now(void);
void schedule_reset(void);
struct process *spawn(struct host *host, void (*run)(void));
/* Until no process is left. */
void run_all(void);
/* Runs `run` as the process that sees memory itself. */
void as_oracle(void (*run)(void));
void kill_process(struct process *process);
void crash_host(struct host *host);
__attribute__((noreturn, format(printf, 1, 2))) void violation(const char *format, ...);
/* Runs a story, and catches its violation. */
void run_guarded(void (*story)(void));
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
extern void (*on_death)(struct process *process, enum fault fault);

/* ---- memory.c ---- */

void memory_reset(void);
/* The offset within a desk, or SLOT_SIZE if it lies in none. */
uint64_t offset_in_desk(uint64_t offset);
void memory_stir(void);
void memory_crash(struct host *host);
/* Every dirty line of every host lands. */
void memory_land_all(void);
void memory_damage(uint64_t offset);
/* As pool_read(), but an offset of 0 is a hole. */
void read_or_zero(struct pool *pool, uint64_t offset, void *bytes, uint64_t length);
const struct spans *view_spans(const void *address);
/* Called when the end of the log in memory may have moved, and before each streaming store. */
extern void (*on_commit)(void), (*on_stream)(uint64_t offset, const void *bytes);
/* Called before a line of a host changes memory. */
extern void (*on_landing)(uint64_t offset, const void *bytes);
/* Called before a host stores a word. */
extern void (*on_word)(uint64_t offset, uint64_t value);

/* As a host would see it after an invalidation. */
void memory_peek(uint64_t address, void *buffer, size_t length);

/* ---- modules.c: a module's path is its index, and "" is the first's ---- */

extern uint64_t module_sizes[MODULES]; /* 0 if there is none */

void modules_reset(void);
/* Of `memory`, as far as it is in use. */
uint64_t memory_size(void);
/* Where an offset of the pool lies in `memory`; UINT64_MAX if its device is out of reach. */
uint64_t address_of(struct pool *pool, uint64_t offset, uint64_t length);
void pools_drop(struct process *process);
/* Keeps the anchor of this process's pool, and lets go of what was kept. */
struct pool *anchor_keep(void);
void anchor_release(struct pool *pool);

/* ---- machine.c ---- */

void blocks_drop(struct process *process);
extern const struct site *omitted_site;
extern const struct site __start_sim_sites[], __stop_sim_sites[]; /* NOLINT */

/* ---- history.c ---- */

void plan_from_seed(uint64_t seed);
/* Sizes the pool: `pages`, unless the story needs a size of its own. */
void plan_pages(uint32_t pages);
/* Runs `plan`. Returns false, with outcome.violation set, if a guarantee broke. */
bool run_history(void);
void format_pool(uint8_t uuid);
/* Runs one process to its end. */
void run_on(struct host *host, void (*run)(void));
extern const char *pool_name;
struct famfs *open_pool(uint32_t flags);

/* ---- stories.c ---- */

void story_joining(void);
void story_reformat(void);
void story_formatters(void);
void story_churn(void);
void story_dropping(void);
void story_salvage(void);

/* ---- conversion.c ---- */

void story_conversion(void);

/* ---- slot.c ---- */

void story_slot(void);

/* ---- proof.c ---- */

void story_proof(void);

/* ---- counting.c ---- */

void story_journal(void);
void story_appending(void);

/* ---- quota.c ---- */

void story_quota(void);

/* ---- replacing.c ---- */

void story_replacing(void);

/* ---- patching.c ---- */

void story_patching(void);

/* ---- queue.c ---- */

void story_queue(void);

/* ---- survivors.c ---- */

const char *survivor_reason(const char *site);

#endif
