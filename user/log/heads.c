/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The commit point: a position is committed once every valid head has reached it.
 * So one head can be lost at any moment, and the other covers all that was seen.
 *
 * Poison may keep only some hosts from a head. A writer that can't store one marks
 * the other as alone, and then that one counts, whatever the first still says.
 */
#include "log/log.h"

struct heads {
	uint64_t lower, higher; /* WORD_BAD if both are damaged */
	uint32_t outdated;	/* 1 + a valid head that one alone has left behind */
	bool in_doubt;		/* a host that reaches both may find a lower one */
};

static bool store_head(const struct volume *volume, uint32_t copy, uint64_t value)
{
	const int err = word_set(volume, HEAD_AT(copy), value);

	pool_write_back(volume->pool, HEAD_AT(copy), LINE);
	return !err;
}

int log_set_heads(const struct volume *volume, uint64_t position)
{
	uint64_t word;
	/* Known beforehand, as an unmarked head would bring an outdated one back into force. */
	const bool has_second = !pool_read(volume->pool, HEAD_AT(1), &word, sizeof(word));
	bool first, second;

	/* Frames and root are in memory before a head can be (guarantees 1 and 2). */
	pool_fence(volume->pool);
	first = store_head(volume, 0, position | (has_second ? 0 : HEAD_ALONE));
	second = store_head(volume, 1, position | (first ? 0 : HEAD_ALONE));
	if (has_second && !second)
		first = store_head(volume, 0, position | HEAD_ALONE);
	/* And the heads are in memory before the commit is acknowledged, or the lock let go. */
	pool_fence(volume->pool);
	return first || second ? 0 : -EIO;
}

static struct heads read_once(const struct volume *volume)
{
	uint64_t head[COPIES];

	for (uint32_t copy = 0; copy < COPIES; copy++)
		pool_invalidate(volume->pool, HEAD_AT(copy), LINE);
	pool_fence(volume->pool);
	for (uint32_t copy = 0; copy < COPIES; copy++)
		head[copy] = word_get(volume, HEAD_AT(copy));
	for (uint32_t copy = 0; copy < COPIES; copy++) {
		const uint64_t other = head[!copy], position = head[copy] & POSITION_MAX;

		if (head[copy] == WORD_BAD)
			continue;
		if (other == WORD_BAD)
			return (struct heads){ position, position,
					       .in_doubt = !(head[copy] & HEAD_ALONE) };
		if ((head[copy] & HEAD_ALONE) && head[copy] >= other)
			return (struct heads){ position, position,
					       .outdated = other == position ? 0 : 1 + !copy };
	}
	return (struct heads){ min_u64(head[0], head[1]), max_u64(head[0], head[1]),
			       .in_doubt = head[0] != head[1] };
}

/* The first may have been read while it was outdated, and the second once that was over. */
static struct heads read_heads(const struct volume *volume)
{
	const struct heads heads = read_once(volume);

	return heads.lower == heads.higher ? heads : read_once(volume);
}

bool log_is_in_commit(const struct log *log)
{
	return read_heads(log->volume).in_doubt;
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
	const struct heads heads = read_heads(volume);

	if (heads.lower == WORD_BAD)
		return volume_verify(volume) ?: fail(EUCLEAN, "both heads of the log are damaged");
	*end = heads.lower;
	if (has_lock && heads.in_doubt)
		return finish_commit(volume, heads.higher, end);
	/* Before our commit unmarks the other. */
	if (has_lock && heads.outdated)
		store_head(volume, heads.outdated - 1, *end);
	/*
	 * A writer on this host may have stored the heads and not yet written them back.
	 * Nobody may act on a commit that a crash could still undo (guarantee 1). The
	 * fence is the one that comes before the frames are read.
	 */
	for (uint32_t copy = 0; copy < COPIES && *end != log->position; copy++)
		pool_write_back(volume->pool, HEAD_AT(copy), LINE);
	return 0;
}
