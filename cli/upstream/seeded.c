// SPDX-License-Identifier: LGPL-2.1-or-later
#include "upstream/seeded.h"

#include <endian.h>
#include <string.h>

static uint64_t splitmix64(uint64_t *state)
{
	uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
	return z ^ z >> 31;
}

struct seeded seeded_start(uint64_t seed)
{
	uint64_t state = (uint32_t)seed;
	struct seeded seeded;

	seeded.state[0] = splitmix64(&state);
	seeded.state[1] = splitmix64(&state);
	return seeded;
}

static uint64_t rotate(uint64_t x, int bits)
{
	return x << bits | x >> (64 - bits);
}

/* xoroshiro128+, with the constants of its first edition. */
static uint32_t step(struct seeded *seeded)
{
	const uint64_t a = seeded->state[0], b = seeded->state[1], mixed = a ^ b;

	seeded->state[0] = rotate(a, 55) ^ mixed ^ mixed << 14;
	seeded->state[1] = rotate(mixed, 36);
	return htole32(a + b);
}

void seeded_fill(struct seeded *seeded, void *buffer, size_t length)
{
	struct seeded local = *seeded; /* stores to `buffer` can't alias this one */
	char *out = buffer;
	uint32_t word;

	for (; length >= sizeof(word); length -= sizeof(word), out += sizeof(word)) {
		word = step(&local);
		memcpy(out, &word, sizeof(word));
	}
	if (length) {
		word = step(&local);
		memcpy(out, &word, length);
	}
	*seeded = local;
}
