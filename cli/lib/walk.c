// SPDX-License-Identifier: LGPL-2.1-or-later
#include "lib/walk.h"

#include <errno.h>
#include <stdlib.h>

#include "lib/report.h"

/* Levels above these are closed, and opened again through ".." on the way back. */
#define OPEN_LEVELS 16

int level_open_twin(struct level *level)
{
	return dir_open(&level->above->twin.dir, level->twin.name, &level->twin.dir);
}

static void set_aside(struct side *side)
{
	struct stat st;

	if (side->dir.fd < 0 || fstat(side->dir.fd, &st))
		return;
	side->device = st.st_dev;
	side->inode = st.st_ino;
	dir_close(&side->dir);
}

static int take_up(struct side *side, const struct side *below)
{
	struct stat now;
	int err;

	if (side->dir.fd >= 0 || !side->device)
		return 0;
	err = dir_open(&below->dir, "..", &side->dir);
	if (!err && fstat(side->dir.fd, &now))
		err = system_error();
	else if (!err && (now.st_dev != side->device || now.st_ino != side->inode))
		err = because(-ESTALE, "a directory in it was moved meanwhile");
	if (err)
		dir_close(&side->dir);
	return err;
}

static struct level *new_level(struct level *above, const char *name)
{
	struct level *level = must(malloc(sizeof(*level))), *far = above;

	*level = (struct level){
		above, { NO_DIR, .name = name }, { NO_DIR, .name = name }, .data = above->data
	};
	for (uint32_t i = 1; i < OPEN_LEVELS && far->above; i++)
		far = far->above;
	/* What is above the top is the caller's. */
	if (far->above) {
		set_aside(&far->tree);
		set_aside(&far->twin);
	}
	return level;
}

static bool enter(const struct walk *walk, struct level *level)
{
	struct side *tree = &level->tree;
	const int err = dir_open(&level->above->tree.dir, tree->name, &tree->dir)
				?: dir_list(&tree->dir, walk->full, &level->entries, &level->count);

	if (err)
		level->count = 0;
	return walk->enter(walk->context, level, err);
}

static struct level *leave(const struct walk *walk, struct level *level)
{
	struct level *above = level->above;

	if (walk->leave)
		walk->leave(walk->context, level);
	above->incomplete |= level->incomplete;
	dir_close(&level->tree.dir);
	dir_close(&level->twin.dir);
	trail_release(level->tree.trail);
	trail_release(level->twin.trail);
	free(level->entries);
	free(level);
	return above;
}

static const char *next_directory(struct level *level)
{
	while (level->next < level->count)
		if (S_ISDIR(level->entries[level->next++].st.mode))
			return level->entries[level->next - 1].name;
	return NULL;
}

int walk_tree(const struct walk *walk, const struct top *tree, const struct top *twin)
{
	struct level outside = { .tree.dir = *tree->dir,
				 .twin.dir = twin ? *twin->dir : NO_DIR,
				 .data = walk->data };
	struct level *level = new_level(&outside, tree->name);
	bool going;
	int lost = 0;

	level->tree.trail = trail_new(NULL, tree->path);
	if (twin) {
		level->twin.name = twin->name;
		level->twin.trail = trail_new(NULL, twin->path);
	}
	going = enter(walk, level);
	while (level != &outside) {
		const char *name = going ? next_directory(level) : NULL;
		struct level *above = level->above;

		if (name) {
			above = level;
			level = new_level(above, name);
			level->tree.trail = trail_new(above->tree.trail, name);
			level->twin.trail = twin ? trail_new(above->twin.trail, name) : NULL;
			going = enter(walk, level);
			continue;
		}
		if (!lost)
			lost = take_up(&above->tree, &level->tree)
				       ?: take_up(&above->twin, &level->twin);
		going &= !lost;
		level->incomplete |= !going;
		level = leave(walk, level);
	}
	return lost;
}
