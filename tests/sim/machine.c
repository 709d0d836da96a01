/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* user/pool/machine.h and origin.h, and the library's allocations. */
#include <stdio.h>

#include "model.h"

#include "pool/machine.h"
#include "pool/origin.h"

struct block {
	struct block *next, **from;
};

const struct site *omitted_site;

bool site_is_kept(const struct site *site)
{
	outcome.omission |= site == omitted_site && current->host;
	if (site == plan.focus && current->host && !calm && !current->trouble_in &&
	    one_in(1U << plan.seed % 5))
		current->trouble_in = 1 + (uint32_t)random_below(one_in(2) ? 8 : 40);
	return site != omitted_site || !current->host;
}

static void unlist(struct block *block)
{
	*block->from = block->next;
	if (block->next)
		block->next->from = block->from;
}

void *sim_realloc(void *old, size_t size)
{
	struct block *block = old ? (struct block *)old - 1 : NULL;

	if (current->host && !calm && ++outcome.allocations == plan.failing_allocation)
		return NULL;
	if (block)
		unlist(block);
	block = realloc(block, sizeof(*block) + size);
	REQUIRE(block, "an allocation of %zu bytes", size);
	*block = (struct block){ current->blocks, &current->blocks };
	if (block->next)
		block->next->from = &block->next;
	current->blocks = block;
	return block + 1;
}

void *sim_calloc(size_t count, size_t size)
{
	void *bytes = sim_realloc(NULL, count * size);

	return bytes ? memset(bytes, 0, count * size) : NULL;
}

char *sim_strndup(const char *text, size_t length)
{
	char *copy = sim_calloc(1, (length = strnlen(text, length)) + 1);

	return copy ? memcpy(copy, text, length) : NULL;
}

void sim_free(void *bytes)
{
	if (!bytes)
		return;
	unlist((struct block *)bytes - 1);
	free((struct block *)bytes - 1);
}

void blocks_drop(struct process *process)
{
	for (struct block *block = process->blocks, *next; block; block = next) {
		next = block->next;
		free(block);
	}
	process->blocks = NULL;
}

int machine_identity(const char *name, struct identity *identity)
{
	const uint32_t index = current->host ? current->host->identity : 99;

	(void)name;
	*identity =
		(struct identity){ .key = mix64(index + 1) | 1,
				   .name = { 'h', (char)('0' + index % HOSTS),
					     index < HOSTS ? 0 : (char)('a' + index / HOSTS) } };
	return 0;
}

int machine_boot_id(uint64_t *boot)
{
	*boot = mix64(current->host->boot * HOSTS + current->host->index);
	return 0;
}

uint64_t machine_device_id(const char *path)
{
	return path[0] ? (uint64_t)(path[0] - '0') + 1 : 1;
}

int64_t machine_clock(void)
{
	return sim_now();
}

int64_t machine_time(void)
{
	return sim_now();
}

void machine_sleep(int64_t ns)
{
	sim_sleep(ns);
}

uint64_t machine_random(void)
{
	return random_below(UINT64_MAX);
}

/* A transaction is about to begin, so no lock that the follower needs is held. */
void machine_block_signals(sigset_t *saved)
{
	(void)saved;
	if (!calm && current->worker && current->worker->fs && one_in(plan.follower_rate))
		follow_beside(current->worker->fs);
}

void machine_restore_signals(const sigset_t *saved)
{
	(void)saved;
}

/* An origin's mtime says which of the model's files it is. */
int origin_read(const struct famfs_origin *origin, uint64_t offset, uint64_t length,
		uint8_t **bytes)
{
	if (!calm && one_in(4))
		sim_sleep(0);
	*bytes = sim_calloc(1, length);
	if (!*bytes)
		return refuse(ENOMEM);
	content_generate(&contents[origin->mtime], 1, *bytes, offset,
			 min_u64(length, origin->size - offset));
	return 0;
}
