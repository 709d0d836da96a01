/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>

#include "famfs.h"

static __thread int last_code;
static __thread char last_message[512];

void explain(int code, const char *format, ...)
{
	char message[sizeof(last_message)];
	va_list args;

	last_code = format ? code : 0;
	if (!format)
		return;
	/* By way of a copy, as an argument may be the last message. */
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	memcpy(last_message, message, sizeof(message));
}

const char *famfs_strerror(int err)
{
	const int code = abs(err);

	return code && code == last_code ? last_message : strerror(code);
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
