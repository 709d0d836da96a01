/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The kernel's numbers that glibc 2.31 has no names for. The Makefile puts this before every
 * file. Each is spelled as a newer glibc spells it, so that defining it again is no error.
 */
#ifndef FAMFS_COMPAT_H
#define FAMFS_COMPAT_H

#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#define MREMAP_DONTUNMAP 4
#define SYS_close_range __NR_close_range
#define SYS_openat2 __NR_openat2

#endif
