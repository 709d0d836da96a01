/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The locked ranges of a claim. Those of one holder neither overlap, nor touch if they are alike.
 */
#include "catalog/internal.h"

/* It overlaps the record's range, or touches it and is alike. */
static bool is_affected(const struct range_lock *lock, const struct record *r)
{
	const uint64_t reach = lock->bits == r->bits;

	return lock->holder == r->holder && lock->first <= r->last + reach &&
	       r->first <= lock->last + reach;
}

int apply_lock(struct catalog *catalog, struct node *node, const struct record *r,
	       const struct stamp *stamp)
{
	struct claim *claim = node_find_claim(node, r->owner);
	struct range_lock set = { r->first,	     r->last,	       r->holder,
				  (uint32_t)r->bits, (uint32_t)r->pid, (uint32_t)r->through };
	const bool by_label = r->holder == FAMFS_ANY_HOLDER;

	(void)catalog;
	(void)stamp;
	if (!claim || r->first > r->last || r->last > INT64_MAX ||
	    (r->bits && (by_label || (r->bits != CLAIM_SHARED && r->bits != CLAIM_EXCLUSIVE))))
		return contradiction(r);
	if (array_reserve(&claim->locks, 2))
		return -ENOMEM;
	/* Backwards, so that what is added or moved down is not looked at again. */
	for (size_t i = claim->locks.count; i--;) {
		const struct range_lock old = claim->locks.at[i];

		if (by_label ? old.through != r->through : !is_affected(&old, r))
			continue;
		claim->locks.at[i] = claim->locks.at[--claim->locks.count];
		if (old.bits == set.bits) {
			set.first = min_u64(set.first, old.first);
			set.last = max_u64(set.last, old.last);
			continue;
		}
		if (!by_label && old.first < r->first) {
			claim->locks.at[claim->locks.count] = old;
			claim->locks.at[claim->locks.count++].last = r->first - 1;
		}
		if (!by_label && old.last > r->last) {
			claim->locks.at[claim->locks.count] = old;
			claim->locks.at[claim->locks.count++].first = r->last + 1;
		}
	}
	if (set.bits)
		claim->locks.at[claim->locks.count++] = set;
	return 0;
}
