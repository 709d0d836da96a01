/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What members.c needs of find.c. All are called with the lock, or before the members are shared.
 */
#ifndef FAMFS_FIND_H
#define FAMFS_FIND_H

#include "hosts/roster.h"

/* Of the device that names the pool, before any search. */
int find_if_a_copy(struct members *m, const struct pool_facts *first);
/* Attaches those that are missing and can be found, and notes the trouble of the rest. */
void find_members(struct members *m);
/* As members_check_search(). */
int find_check_search(const struct members *m);

int member_attach(struct members *m, uint32_t number, const char *path);
bool member_is_missing(const struct members *m, uint32_t number);
/* Of one that is attached. */
int member_check_size(const struct members *m, uint32_t number);
/* Fails with `code`. */
int member_explain_missing(const struct members *m, uint32_t number, int code, const char *role);

#endif
