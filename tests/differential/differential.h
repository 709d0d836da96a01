/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the differential tester's driver and its workers tell each other. */
#ifndef DIFFERENTIAL_H
#define DIFFERENTIAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))
#define FILES 3
#define SLOTS 4 /* descriptors of a worker */
#define MAPS 3
#define DATA_MAX (3 << 20)
#define CHANNEL 3 /* a worker's socket */

/* The arguments of one call; each operation takes what it needs. */
struct step {
	uint32_t op, child_op;
	uint32_t file, slot, other_slot, map, choice;
	uint32_t is_reference;
	uint64_t offset, length;
	uint64_t size; /* of the mapped file, as the reference found it: to look would be a barrier
			*/
};

struct outcome {
	int64_t result; /* or a negative errno */
	uint64_t seen;	/* a digest of what the operation has observed */
	uint64_t size;
};

struct op {
	const char *name;
	int64_t (*run)(const struct step *step);
	uint32_t weight;
	bool for_child; /* a forked child may do it */
};

extern const struct op ops[];
extern const size_t op_count;

static inline uint64_t next_random(uint64_t *state)
{
	*state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return *state >> 33;
}

/* Becomes a worker, in the present directory. `answer` is for one that an exec has replaced. */
_Noreturn void become_worker(bool under_run, bool answer);
_Noreturn void work(bool under_run, bool answer);

#endif
