/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "base/table.h"

#define FIRST_BUCKETS 8
#define LOOK_AHEAD 16

int table_init(struct table *table, uint64_t (*hash)(const struct link *entry))
{
	*table = (struct table){ .mask = FIRST_BUCKETS - 1, .hash = hash };
	table->buckets = calloc(FIRST_BUCKETS, sizeof(struct link *));
	return table->buckets ? 0 : refuse(ENOMEM);
}

void table_free(struct table *table)
{
	free(table->buckets);
	table->buckets = NULL;
}

static void push(struct link **bucket, struct link *entry)
{
	entry->next = *bucket;
	*bucket = entry;
}

static void resize(struct table *table, size_t size)
{
	struct link **buckets = calloc(size, sizeof(struct link *));

	if (!buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		__builtin_prefetch(table->buckets[(i + LOOK_AHEAD) & table->mask]);
		for (struct link *entry = table->buckets[i], *next; entry; entry = next) {
			next = entry->next;
			push(&buckets[table->hash(entry) & (size - 1)], entry);
		}
	}
	free(table->buckets);
	table->buckets = buckets;
	table->mask = size - 1;
}

void table_expect(struct table *table, size_t count)
{
	size_t size = table->mask + 1;

	while (size < count)
		size *= 2;
	if (size > table->mask + 1)
		resize(table, size);
}

void table_trim(struct table *table)
{
	if (table->count < table->mask / 16 && table->mask >= 8 * FIRST_BUCKETS)
		resize(table, (table->mask + 1) / 8);
}

void table_insert(struct table *table, struct link *entry)
{
	if (table->count++ > table->mask)
		table_expect(table, table->count);
	push(&table->buckets[table->hash(entry) & table->mask], entry);
}

void table_remove(struct table *table, struct link *entry)
{
	struct link **at = &table->buckets[table->hash(entry) & table->mask];

	while (*at != entry)
		at = &(*at)->next;
	*at = entry->next;
	table->count--;
}

struct link *table_next(const struct table *table, const struct link *entry)
{
	if (entry && entry->next)
		return entry->next;
	if (!table->count)
		return NULL;
	for (size_t i = entry ? (table->hash(entry) & table->mask) + 1 : 0; i <= table->mask; i++)
		if (table->buckets[i])
			return table->buckets[i];
	return NULL;
}
