/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A chained hash table whose links live in the entries. */
#ifndef FAMFS_TABLE_H
#define FAMFS_TABLE_H

#include "base/base.h"

struct link {
	struct link *next;
};

struct table {
	struct link **buckets;
	size_t mask, count;
	uint64_t (*hash)(const struct link *entry);
};

int table_init(struct table *table, uint64_t (*hash)(const struct link *entry));
void table_free(struct table *table);
/* Makes room ahead of many insertions. */
void table_expect(struct table *table, size_t count);
/* Gives room back after removals. */
void table_trim(struct table *table);
/* Can't fail: with no memory to grow, the chains get longer. */
void table_insert(struct table *table, struct link *entry);
void table_remove(struct table *table, struct link *entry);
/* Every entry in turn, from NULL to NULL. */
struct link *table_next(const struct table *table, const struct link *entry);

static inline struct link *table_chain(const struct table *table, uint64_t hash)
{
	return table->buckets[hash & table->mask];
}

#endif
