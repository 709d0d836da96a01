/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* user/pool/pool.h over a cache for each host, as hostile as that header allows. */
#include <stdio.h>

#include "model.h"

#include "fs/fs.h"

#define WORDS (LINE / 8)

struct host hosts[HOSTS];
uint64_t memory[POOL_LINES][WORDS];
void (*on_commit)(void), (*on_stream)(uint64_t offset, const void *bytes);
void (*on_landing)(uint64_t offset, const void *bytes);
void (*on_word)(uint64_t offset, uint64_t value);

void memory_reset(void)
{
	memset(memory, 0, SLOTS_START);
	/* What an earlier file system left. */
	memset(memory[SLOTS_START / LINE], 0xee, memory_size() - SLOTS_START);
	for (uint64_t at = MODULE_STRIDE; plan.story == REPLACING && at < memory_size();
	     at += MODULE_STRIDE)
		memset(memory[at / LINE], 0, SLOTS_START);
	for (uint32_t i = 0; i < HOSTS; i++) {
		struct host *host = &hosts[i];

		host->index = host->identity = i;
		host->boot = 1;
		host->thaws_at = 0;
		host->is_down = host->being_evicted = host->was_evicted = false;
		host->lock_count = 0;
		host->user = NULL;
		memset(host->state, UNCACHED, memory_size() / LINE);
		memset(host->dirty_in_page, 0, sizeof(host->dirty_in_page));
	}
}

static void set_state(struct host *host, uint64_t line, enum line_state state)
{
	host->dirty_in_page[line * LINE / PAGE] += (state == DIRTY) - (host->state[line] == DIRTY);
	host->state[line] = (uint8_t)state;
}

static void fetch(struct host *host, uint64_t line)
{
	if (host->state[line] != UNCACHED)
		return;
	memcpy(host->lines[line], memory[line], LINE);
	host->state[line] = CLEAN;
}

/* Any host may have fetched the line at the worst moment: just before it changes. */
static void before_change(uint64_t line)
{
	const uint64_t dice = plan.prefetch_rate > 1 ? random_below(UINT64_MAX) : 0;

	for (uint32_t i = 0; i < plan.hosts && plan.prefetch_rate; i++)
		if (!((dice >> 8 * i) & (plan.prefetch_rate - 1)) && !hosts[i].is_down)
			fetch(&hosts[i], line);
}

uint64_t offset_in_desk(uint64_t offset)
{
	const uint64_t row = (offset - SLOTS_START) / ROW_SIZE;

	return row == ROW_DESK || row == ROW_DESK_AGAIN ? (offset - SLOTS_START) % SLOT_SIZE
							: SLOT_SIZE;
}

static bool is_head(uint64_t line)
{
	return offset_in_desk(plan.story == REPLACING ? line * LINE % MODULE_STRIDE
						      : line * LINE) == DESK_TURN;
}

/* Whole, unless `words` says which of its words a crash lets through. */
static void land(struct host *host, uint64_t line, uint64_t words)
{
	if (host->state[line] != DIRTY)
		return;
	if (on_landing)
		on_landing(line * LINE, host->lines[line]);
	before_change(line);
	if (words == UINT64_MAX)
		memcpy(memory[line], host->lines[line], LINE);
	else
		for (uint32_t i = 0; i < WORDS; i++)
			if (words >> i & 1)
				memory[line][i] = host->lines[line][i];
	set_state(host, line, CLEAN);
	if (on_commit && is_head(line))
		on_commit();
}

static void complete(struct host *host, struct flush flush)
{
	for (uint64_t line = flush.first; line < flush.end; line++) {
		if (host->state[line] == DIRTY)
			land(host, line, UINT64_MAX);
		if (flush.drops)
			host->state[line] = UNCACHED;
	}
}

void memory_stir(void)
{
	struct host *host;
	uint64_t page;

	if (!one_in(plan.evict_rate))
		return;
	host = &hosts[random_below(plan.hosts)];
	page = random_below(memory_size() / PAGE);
	while (page + 1 < memory_size() / PAGE && !host->dirty_in_page[page])
		page++;
	for (uint64_t i = 0, skip = random_below(PAGE / LINE); i < PAGE / LINE; i++) {
		const uint32_t line = (uint32_t)(page * PAGE / LINE + (skip + i) % (PAGE / LINE));

		if (host->state[line] == DIRTY || i + 1 == PAGE / LINE) {
			complete(host, (struct flush){ line, line + 1, true });
			break;
		}
	}
}

void memory_crash(struct host *host)
{
	const uint32_t landing_rate = (uint32_t)random_below(4);

	for (uint64_t line = 0; line < memory_size() / LINE; line++)
		if (host->state[line] == DIRTY && one_in(landing_rate))
			land(host, line, one_in(2) ? UINT64_MAX : random_below(1U << WORDS));
	memset(host->state, UNCACHED, memory_size() / LINE);
	memset(host->dirty_in_page, 0, sizeof(host->dirty_in_page));
}

void memory_land_all(void)
{
	for (uint32_t i = 0; i < plan.hosts; i++)
		for (uint32_t page = 0; page < memory_size() / PAGE; page++)
			if (hosts[i].dirty_in_page[page])
				complete(&hosts[i],
					 (struct flush){ page * (PAGE / LINE),
							 (page + 1) * (PAGE / LINE), false });
}

void memory_damage(uint64_t offset)
{
	if (tracing)
		printf("step %" PRIu64 ": damage at %" PRIu64 "\n", outcome.steps, offset);
	before_change(offset / LINE);
	memset(memory[offset / LINE], one_in(2) ? 0 : 0xff, LINE);
	if (on_commit)
		on_commit();
}

static void begin_flush(uint64_t offset, uint64_t length, bool drops)
{
	struct flush flush = { (uint32_t)(offset / LINE),
			       (uint32_t)(round_up(offset + length, LINE) / LINE), drops };
	const uint32_t capacity = sizeof(current->flushes) / sizeof(current->flushes[0]);

	if (!current->host || !length || offset == UINT64_MAX)
		return;
	/* Unfenced flushes end in any order: this one, or a part of it, may overtake the others. */
	if (current->flush_count == capacity || (!calm && one_in(plan.early_rate))) {
		struct flush early = flush;

		if (current->flush_count < capacity && one_in(2))
			early.first += (uint32_t)random_below(flush.end - flush.first);
		complete(current->host, early);
		flush.end = early.first;
	}
	if (flush.first < flush.end)
		current->flushes[current->flush_count++] = flush;
}

void memory_peek(uint64_t address, void *buffer, size_t length)
{
	step();
	if (current->host)
		complete(current->host,
			 (struct flush){ address / LINE, round_up(address + length, LINE) / LINE,
					 true });
	memcpy(buffer, (uint8_t *)memory + address, length);
}

static bool is_poisoned(uint64_t offset)
{
	return plan.blinds && !calm && current->host == &hosts[1] && current->worker &&
	       current->worker->fs && fs_has_joined(current->worker->fs) &&
	       offset - desk_at(&current->worker->fs->volume.super, current->worker->fs->hosts.slot,
				plan.seed / 8 % 2) <
		       SLOT_SIZE;
}

int pool_read(struct pool *pool, uint64_t at, void *buffer, size_t length)
{
	const uint64_t offset = address_of(pool, at, length);
	struct host *host = current->host;

	step();
	if (offset == UINT64_MAX || is_poisoned(offset))
		return refuse(EIO);
	for (uint64_t line = offset / LINE; host && line * LINE < offset + length; line++)
		fetch(host, line);
	memcpy(buffer, (uint8_t *)(host ? host->lines : memory) + offset, length);
	return 0;
}

/* `buffer` may be NULL, for zeros. Returns the address. */
static uint64_t store(struct pool *pool, uint64_t at, const void *buffer, size_t length)
{
	const uint64_t offset = address_of(pool, at, length);
	struct host *host = current->host;
	uint8_t *to = (uint8_t *)(host ? host->lines : memory) + offset;

	REQUIRE(offset != UINT64_MAX, "a store to a device that has left");
	REQUIRE(pool_facts(pool)->writable, "a store to a pool that is open for reading");
	step();
	for (uint64_t line = offset / LINE; line * LINE < offset + length; line++) {
		if (!host) {
			before_change(line);
			continue;
		}
		if (line * LINE < offset || (line + 1) * LINE > offset + length)
			fetch(host, line);
		set_state(host, line, DIRTY);
	}
	if (buffer)
		memcpy(to, buffer, length);
	else
		memset(to, 0, length);
	return offset;
}

int pool_write(struct pool *pool, uint64_t offset, const void *buffer, size_t length)
{
	store(pool, offset, buffer, length);
	return 0;
}

uint64_t pool_load(struct pool *pool, uint64_t offset)
{
	uint64_t word = 0;

	REQUIRE(offset % sizeof(word) == 0, "a word is not aligned");
	pool_read(pool, offset, &word, sizeof(word));
	return word;
}

void pool_load_lines(struct pool *pool, const uint64_t *offsets, size_t count,
		     uint64_t (*lines)[WORDS])
{
	for (size_t i = 0; i < count; i++)
		if (pool_read(pool, offsets[i], lines[i], LINE))
			memset(lines[i], 0, LINE);
}

int pool_store(struct pool *pool, uint64_t offset, uint64_t value)
{
	note_blame();
	if (is_poisoned(offset))
		return refuse(EIO);
	if (current->host && on_word)
		on_word(offset, value);
	REQUIRE(offset % sizeof(value) == 0, "a word is not aligned");
	store(pool, offset, &value, sizeof(value));
	if (plan.lingers && current->host && !calm && is_head(offset / LINE))
		stall();
	return 0;
}

int pool_stream(struct pool *pool, uint64_t offset, const void *buffer, size_t length)
{
	REQUIRE(offset % LINE == 0 && length % LINE == 0, "a streaming store of part of a line");
	if (is_poisoned(offset) || (plan.has_lost_module && pool_check_reach(pool, offset, length)))
		return refuse(EIO);
	if (on_stream)
		on_stream(offset, buffer);
	/* Checkpoints are written too seldom for chance alone. */
	if (current->worker && current->worker->fs && current->worker->fs->ticket.number &&
	    plan.faults && one_in(64)) {
		plan.fault[1] = plan.freezes ? FREEZE : one_in(2) ? KILL : CRASH;
		plan.fault_at[1] = outcome.steps + random_below(40);
	}
	begin_flush(store(pool, offset, buffer, length), length, false);
	return 0;
}

int pool_zero(struct pool *pool, uint64_t offset, uint64_t length)
{
	return pool_stream(pool, offset, NULL, length);
}

int pool_guard(int (*run)(void *context), void *context)
{
	return run(context);
}

void pool_write_back(struct pool *pool, uint64_t offset, uint64_t length)
{
	offset = address_of(pool, offset, length);
	step();
	begin_flush(offset, length, false);
}

void pool_invalidate(struct pool *pool, uint64_t offset, uint64_t length)
{
	offset = address_of(pool, offset, length);
	step();
	begin_flush(offset, length, true);
}

void pool_invalidate_lines(struct pool *pool, const uint64_t *offsets, size_t count)
{
	step();
	for (size_t i = 0; i < count; i++)
		begin_flush(address_of(pool, offsets[i], LINE), LINE, true);
}

void pool_fence(struct pool *pool)
{
	(void)pool;
	while (current->flush_count) {
		struct flush *chosen;

		step();
		chosen = &current->flushes[random_below(current->flush_count)];
		complete(current->host, *chosen);
		*chosen = current->flushes[--current->flush_count];
		if (current->flush_count && current->host->index == 1 && !calm &&
		    one_in(plan.fence_stall_rate))
			stall();
	}
}

/* A view's address leads to its spans, which the workload loads and stores through. */
int pool_map(struct pool *pool, const struct spans *spans, uint64_t length, bool writable,
	     struct pool_view *view)
{
	(void)pool;
	(void)writable;
	/* Such an address can't be added to, so views get no mapping of the whole pool. */
	if (length >= plan.data_pages * PAGE)
		return refuse(ENOMEM);
	*view = (struct pool_view){ .address = (void *)spans,
				    .base = (void *)spans,
				    .length = length };
	return 0;
}

int pool_remap(struct pool *pool, const struct spans *spans, bool writable,
	       const struct pool_view *view)
{
	(void)pool;
	(void)spans;
	(void)writable;
	(void)view;
	return 0;
}

void read_or_zero(struct pool *pool, uint64_t offset, void *bytes, uint64_t length)
{
	if (offset)
		pool_read(pool, offset, bytes, length);
	else
		memset(bytes, 0, length);
}

const struct spans *view_spans(const void *address)
{
	return address;
}

void pool_unmap(const struct pool_view *view)
{
	(void)view;
}
