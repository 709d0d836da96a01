/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A path for messages, as a name and the trail above it. A step down costs the same
 * at any depth, and the text is made only when someone needs it. Threads may share one.
 */
#ifndef CLI_TRAIL_H
#define CLI_TRAIL_H

struct trail;

/* With no `above`, `name` is a whole path. */
struct trail *trail_new(struct trail *above, const char *name);
struct trail *trail_keep(struct trail *trail);
/* Takes NULL too. */
void trail_release(struct trail *trail);
/* The path of `name` in the trail, or with NULL of the trail itself; free() it. */
char *trail_text(const struct trail *trail, const char *name);
/*
 * For a walk that needs every path: makes it of the last, at the cost of one name. `text` is
 * NULL at the top, or else begins with the path of the trail above; it is reallocated.
 */
char *trail_retext(const struct trail *trail, char *text);
/* fail() for that path. */
int trail_fail(const struct trail *trail, const char *name, int error);

#endif
