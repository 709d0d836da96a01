/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Linked with $(SKIP_WAITS), waits for heartbeats and locks take no real time. */
#include "base/base.h"

static int64_t now = SECOND;

int64_t __wrap_machine_clock(void)
{
	return now += MICROSECOND;
}

void __wrap_machine_sleep(int64_t ns)
{
	now += ns + 200 * MILLISECOND;
}
