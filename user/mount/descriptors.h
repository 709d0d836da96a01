/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Handing descriptors to the other processes behind a mount. */
#ifndef MOUNT_DESCRIPTORS_H
#define MOUNT_DESCRIPTORS_H

#include <stdint.h>

#define DESCRIPTORS_MAX 8

/* One message of one byte. `fd` is -1 for none. Both return a negative errno for a failure. */
int send_descriptor(int socket, uint8_t byte, int fd);
/* Returns the byte; -EPIPE once the other end is closed. */
int receive_descriptor(int socket, int *fd);
/*
 * In a new process: makes these the descriptors from 3 on, open across exec, and closes all that
 * follow. A -1 leaves its place closed.
 */
int keep_only(const int *fds, uint32_t count);
/* Leaves the caller's session, directory, input and output. */
int leave_caller(void);

#endif
