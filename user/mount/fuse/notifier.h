/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Tells the kernel's FUSE caches to forget things, from a process of its own.
 *
 * Forgetting takes inode and page locks, and can't be killed while it waits for
 * one. If the lock's holder awaits a reply from a server that was just killed, a
 * server that did its own notifying could never finish dying, and both would hang
 * for good. The notifier outlives the server until it is free: the next server answers,
 * or if none is to come, the notifier fails requests itself. It delivers its first list
 * only after earlier notifiers have gone, so that no drop comes unawares.
 */
#ifndef MOUNT_NOTIFIER_H
#define MOUNT_NOTIFIER_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct notifier {
	struct notifier_line {
		pthread_mutex_t lock;
		int socket;
	} general, for_requests;
	pid_t pid;
};

/* A list of things to forget. Begin with zeros. */
struct notices {
	char *bytes;
	size_t length, room;
};

/* All return 0 or a negative errno. This one forks: call it before opening the pool. */
int notifier_start(struct notifier *notifier);
int notifier_connect(struct notifier *notifier, int fuse_fd);
void notifier_stop(struct notifier *notifier);

/* A node's attributes and pages. The kernel first sends the dirty pages to the server. */
int notice_node(struct notices *notices, uint64_t id);
int notice_name(struct notices *notices, uint64_t dir, const char *name);
/* Looks the path up, if the kernel knows the node. */
int notice_path(struct notices *notices, uint64_t id, const char *path);
/*
 * Returns when the kernel has forgotten them, and frees the list. Don't call it
 * for a request whose sender holds a lock on an inode or a page.
 */
int notifier_send(struct notifier *notifier, struct notices *notices);
/* For notices of paths alone, in a request whose sender may hold any lock. Gives up if it must. */
void notifier_visit(struct notifier *notifier, struct notices *notices);
bool notifier_awaits_lock(const struct notifier *notifier);
bool notifier_has_thread(const struct notifier *notifier, pid_t thread);
/*
 * Drops pages in order, for a write, whose sender holds the inode's lock. If it may hold a
 * page's too, this returns 1 at the first locked one. A `length` of 0 reaches to the end.
 */
int notifier_drop(struct notifier *notifier, uint64_t id, uint64_t offset, uint64_t length,
		  bool holds_page);

#endif
