/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The commit point: a position is committed once every valid head has reached it.
 * So one head can be lost at any moment, and the other covers all that was seen.
 */
#include "log/log.h"

int log_set_heads(const struct volume *volume, uint64_t position)
{
	int failures = 0;

	/* Frames and root are in memory before a head can be (guarantees 1 and 2). */
	pool_fence(volume->pool);
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		failures += word_set(volume, HEAD_AT(copy), position) != 0;
		pool_write_back(volume->pool, HEAD_AT(copy), LINE);
	}
	/* And the heads are in memory before the commit is acknowledged, or the lock let go. */
	pool_fence(volume->pool);
	return failures == COPIES ? -EIO : 0;
}

/* A damaged head is left out; WORD_BAD if both are. */
static void read_heads(const struct volume *volume, uint64_t *lower, uint64_t *higher)
{
	uint64_t first, second;

	for (uint32_t copy = 0; copy < COPIES; copy++)
		pool_invalidate(volume->pool, HEAD_AT(copy), LINE);
	pool_fence(volume->pool);
	first = word_get(volume, HEAD_AT(0));
	second = word_get(volume, HEAD_AT(1));
	*lower = min_u64(first, second);
	*higher = max_u64(first, second) == WORD_BAD ? *lower : max_u64(first, second);
}

bool log_is_in_commit(const struct log *log)
{
	uint64_t lower, higher;

	read_heads(log->volume, &lower, &higher);
	return lower != higher;
}

/* It can't be undone instead: the lower head may be lost, and a reader go on, as we decide. */
static int finish_commit(const struct volume *volume, uint64_t higher, uint64_t *end)
{
	struct generation generation;
	const int err = log_find_generation(volume, higher, &generation);

	if (err == -ENOMEM)
		return err;
	/* A head that points nowhere is damage that its check has missed. */
	if (!err) {
		generation_free(&generation);
		*end = higher;
	}
	return log_set_heads(volume, *end);
}

int log_end(const struct log *log, bool has_lock, uint64_t *end)
{
	const struct volume *volume = log->volume;
	uint64_t lower, higher;

	read_heads(volume, &lower, &higher);
	if (lower == WORD_BAD)
		return volume_verify(volume) ?: fail(EUCLEAN, "both heads of the log are damaged");
	*end = lower;
	if (has_lock && lower != higher)
		return finish_commit(volume, higher, end);
	/*
	 * A writer on this host may have stored the heads and not yet written them back.
	 * Nobody may act on a commit that a crash could still undo (guarantee 1). The
	 * fence is the one that comes before the frames are read.
	 */
	for (uint32_t copy = 0; copy < COPIES && *end != log->position; copy++)
		pool_write_back(volume->pool, HEAD_AT(copy), LINE);
	return 0;
}
