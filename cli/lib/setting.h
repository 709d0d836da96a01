/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Small files of one line, as in sysfs. */
#ifndef CLI_SETTING_H
#define CLI_SETTING_H

struct setting {
	char text[128];
};

/* The first line of a file; empty if there is none. */
struct setting setting_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
