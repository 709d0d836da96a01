/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What files should hold. */
#include "model.h"

struct content contents[FILES];
uint32_t content_count;

struct content *content_new(uint64_t size)
{
	struct content *c = content_count < FILES ? &contents[content_count++] : NULL;

	if (c)
		*c = (struct content){ .size = size, .wanted = size };
	return c;
}

static uint64_t tag(const struct content *c, uint16_t serial, uint64_t cell)
{
	return (uint64_t)(c - contents + 1) << 48 | cell << 32 | UINT64_C(0xa5a5) << 16 | serial;
}

void content_generate(const struct content *c, uint16_t serial, void *to, uint64_t offset,
		      uint64_t length)
{
	uint64_t *words = to;

	for (uint64_t i = 0; i < length / 8; i++)
		words[i] = tag(c, serial, (offset + i * 8) / CELL);
}

void content_zero(struct content *c, uint64_t offset, uint64_t length)
{
	c->serial++;
	for (uint64_t cell = offset / CELL; cell < (offset + length) / CELL; cell++)
		c->written.at[cell] = c->zeroed[cell] = c->serial;
}

void content_resize(struct content *c, uint64_t size)
{
	/* Without the lock, nobody knows the size. */
	const uint64_t from = c->is_wild ? 0 : min_u64(size, c->wanted);

	content_zero(c, from, FILE_MAX - from);
	c->wanted_before = c->wanted;
	c->wanted = size;
}

void content_write(struct content *c, void *to, uint64_t offset, uint64_t length)
{
	if (offset + length > c->wanted)
		content_resize(c, offset + length);
	c->serial++;
	for (uint64_t cell = offset / CELL; cell < (offset + length) / CELL; cell++)
		c->written.at[cell] = c->serial;
	content_generate(c, c->serial, to, offset, length);
}

void content_check(const struct content *c, const struct floors *floors, const void *bytes,
		   uint64_t offset, uint64_t length, const char *reader)
{
	const uint64_t *words = bytes;

	for (uint64_t i = 0; i < length / 8; i++) {
		const uint64_t cell = (offset + i * 8) / CELL;
		const uint16_t serial = words[i] ? (uint16_t)words[i] : c->zeroed[cell];

		REQUIRE(!words[i] || words[i] == tag(c, serial, cell),
			"%s: someone else's bytes (%#" PRIx64 ") in file %" PRIu64 " at %" PRIu64,
			reader, words[i], c->id, offset + i * 8);
		REQUIRE(!floors || c->is_wild || serial >= floors->at[cell],
			"%s: old bytes (write %u, not %u) in file %" PRIu64 " at %" PRIu64, reader,
			serial, floors->at[cell], c->id, offset + i * 8);
	}
}

struct content *content_cached(struct famfs_origin *origin)
{
	struct content *c = content_new((1 + random_below(CELLS)) * CELL);

	c->is_cached = true;
	for (uint32_t i = 0; i < CELLS; i++)
		c->published.at[i] = 1;
	*origin = (struct famfs_origin){ .path = "/o", .size = c->size, .mtime = c - contents };
	return c;
}
