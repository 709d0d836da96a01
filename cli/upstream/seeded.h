/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The data that `creat -S` writes and `verify` checks: the same bytes as upstream famfs's. */
#ifndef CLI_SEEDED_H
#define CLI_SEEDED_H

#include <stddef.h>
#include <stdint.h>

struct seeded {
	uint64_t state[2];
};

/* Only the seed's low 32 bits count. */
struct seeded seeded_start(uint64_t seed);
/* The next bytes. Every length but the last must be a multiple of 4. */
void seeded_fill(struct seeded *seeded, void *buffer, size_t length);

#endif
