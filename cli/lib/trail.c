// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/trail.h"

#include <stdlib.h>
#include <string.h>

#include "lib/report.h"

struct trail {
	struct trail *above;
	_Atomic size_t references;
	size_t start, end; /* of the name in the whole path */
	char name[];
};

static size_t next_start(const struct trail *trail)
{
	if (!trail || !trail->end)
		return 0;
	return trail->end + (trail->name[trail->end - trail->start - 1] != '/');
}

struct trail *trail_new(struct trail *above, const char *name)
{
	const size_t length = strlen(name);
	struct trail *trail = must(malloc(sizeof(*trail) + length));

	trail->above = above ? trail_keep(above) : NULL;
	trail->references = 1;
	trail->start = next_start(above);
	trail->end = trail->start + length;
	memcpy(trail->name, name, length);
	return trail;
}

struct trail *trail_keep(struct trail *trail)
{
	trail->references++;
	return trail;
}

void trail_release(struct trail *trail)
{
	while (trail && !--trail->references) {
		struct trail *above = trail->above;

		free(trail);
		trail = above;
	}
}

char *trail_text(const struct trail *trail, const char *name)
{
	const size_t start = name ? next_start(trail) : trail->end;
	char *text = must(malloc(start + (name ? strlen(name) : 0) + 1));

	memset(text, '/', start);
	stpcpy(text + start, name ?: "");
	for (; trail; trail = trail->above)
		memcpy(text + trail->start, trail->name, trail->end - trail->start);
	return text;
}

char *trail_retext(const struct trail *trail, char *text)
{
	text = must(realloc(text, trail->end + 1));
	if (trail->start)
		text[trail->start - 1] = '/';
	memcpy(text + trail->start, trail->name, trail->end - trail->start);
	text[trail->end] = '\0';
	return text;
}

int trail_fail(const struct trail *trail, const char *name, int error)
{
	char *path = trail_text(trail, name);
	const int status = fail(path, error);

	free(path);
	return status;
}
