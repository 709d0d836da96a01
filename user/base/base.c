/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>

#include "famfs.h"

__thread struct last_error thread_error;

void explain(int code, const char *format, ...)
{
	char message[sizeof(thread_error.why)];
	va_list args;

	thread_error.err = format ? -code : 0;
	if (!format)
		return;
	/* By way of a copy, as an argument may be the last message. */
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	memcpy(thread_error.why, message, sizeof(message));
}

const char *famfs_strerror(int err)
{
	const int code = abs(err);

	return code && -code == thread_error.err ? thread_error.why : strerror(code);
}

struct last_error error_save(int err)
{
	struct last_error saved = { .err = err };

	snprintf(saved.why, sizeof(saved.why), "%s", famfs_strerror(err));
	return saved;
}

int array_make_room(void *items, size_t *capacity, size_t wanted, size_t size)
{
	const size_t grown = max_u64(wanted, *capacity * 2);
	void *at;

	memcpy(&at, items, sizeof(at));
	at = reallocarray(at, grown, size);
	if (!at)
		return refuse(ENOMEM);
	memcpy(items, &at, sizeof(at));
	*capacity = grown;
	return 0;
}
