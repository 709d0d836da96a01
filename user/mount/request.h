/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Answering each request once. A new server handles again those that the last had taken and not
 * answered. Most do no harm twice, and the rest go by the receipts in the request's place.
 */
#ifndef MOUNT_REQUEST_H
#define MOUNT_REQUEST_H

#include "mount/frontend.h"

/* The one that this thread is handling. */
extern __thread struct request *this_request;

/* A place for a new worker, with `length` bytes of zeros; or NULL. */
struct request *request_take(struct server *server, size_t length);
/*
 * Has the first `length` bytes in memory. The kernel would fail a request rather than wait for
 * a page on behalf of a process that is being killed.
 */
void request_fault_in(struct request *request, size_t length);
/* Gives the memory back, but for the first `length` bytes. */
void request_trim(struct request *request, size_t length);
/* For each that the kernel still waits for, before any is handled. */
int request_adopt(struct server *server, struct request *request, uint64_t unique);
/* Around the handling. The first returns the time, for the second. */
int64_t request_begin(struct request *request, uint64_t unique);
void request_end(struct request *request, int64_t began);
void request_times(struct server *server, struct famfs_timing *all);

#endif
