/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the checks of `famfs doctor` share. */
#ifndef CLI_DOCTOR_H
#define CLI_DOCTOR_H

#include "lib/report.h"
#include "lib/setting.h"

struct doctor {
	const char *pool; /* NULL: every device */
	json_object *json;
	uint32_t problems;
	bool has_devices;  /* dax or pmem, among those looked at */
	bool needs_module; /* one of them can be mapped in no other way */
};

enum verdict {
	FINE,
	ADVICE,
	PROBLEM
};

/* `mend` is the command that mends it, or NULL. */
void diagnose(struct doctor *doctor, enum verdict verdict, const char *mend, const char *format,
	      ...) __attribute__((format(printf, 4, 5)));

void check_devices(struct doctor *doctor);
/* The same for one more device of the pool. */
void check_member(struct doctor *doctor, const char *path);
/* Says if the module can be used. */
bool check_module(struct doctor *doctor);

#endif
