/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* One change of famfs_commit(), inside its transaction. */
#ifndef FAMFS_CHANGE_H
#define FAMFS_CHANGE_H

#include "file/file.h"

/*
 * Checks the change, whose ids are real, and adds its records. It adds none if a
 * check fails, so that the other changes can go on without a reload.
 */
int change_put(struct txn *txn, struct famfs_change *change);
/* A FAMFS_DRAFT in that space. After a failure, or that of the commit, delete any `file`. */
int change_put_draft(struct txn *txn, struct famfs_change *change, const extent_array *plan);
/* Whether it brings a file or a tree to a place that would refuse it, however much room it had. */
bool change_is_misplaced(const struct txn *txn, const struct famfs_change *change);
/* After the commit, still inside the transaction. */
void change_done(struct famfs *fs, const struct famfs_change *change);
/* About how many bytes of records it makes. */
uint64_t change_size(const struct famfs_change *change);
/* Sets what change->attr says. */
int change_put_attr(struct txn *txn, const struct node *node, const struct famfs_change *change);

/* ---- charge.c ---- */

struct charge charge_of(const struct catalog *catalog, const struct famfs_change *change);
/* What the change needs to find still there, after the evictions for it; or NULL. */
const struct node *charge_spares(const struct catalog *catalog, const struct famfs_change *change);
int charge_admit(const struct txn *txn, const struct famfs_change *change);
/* May the file get another name in `dir`; and may that name of it move there? */
int charge_check_link(const struct txn *txn, const struct node *entry, const struct node *dir);
int charge_check_move(const struct txn *txn, const struct node *entry, const struct node *dir);
/* For a new draft. */
int charge_put(struct txn *txn, const struct famfs_change *change);

/* ---- xattr.c ---- */

/* A `value` of NULL removes it. */
int xattr_put(struct txn *txn, famfs_id id, const char *name, const void *value, size_t length);
int xattr_put_change(struct txn *txn, const struct node *node, const struct famfs_change *change);

/* ---- acl.c. `dir` may be NULL ---- */

#define ACL_ACCESS "system.posix_acl_access"
#define ACL_DEFAULT "system.posix_acl_default"

uint32_t acl_inherited_mode(const struct node *dir, uint32_t mode);
uint64_t acl_inherited_size(const struct node *dir);
/* For a new node that has that mode. */
int acl_put_inherited(struct txn *txn, famfs_id id, const struct node *dir);
/* After the mode has been set. */
int acl_follow_mode(struct txn *txn, const struct node *node);
/* A FAMFS_SET_XATTR of either name. */
int acl_put_change(struct txn *txn, const struct node *node, const struct famfs_change *change);

#define SHARERS_MAX 16

/* famfs_commit(). With `receipts`, there are at most SHARERS_MAX changes. */
int commit_changes(struct famfs *fs, struct famfs_change *changes, size_t count, uint32_t flags,
		   struct famfs_receipt *const *receipts);
/* The same for one change, which may go in one transaction with other threads'. */
int commit_shared(struct famfs *fs, struct famfs_change *change, struct famfs_receipt *receipt);

#endif
