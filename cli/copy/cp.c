// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <search.h>

#include "copy/copy.h"
#include "lib/magic.h"
#include "lib/placement.h"
#include "lib/pools.h"
#include "lib/progress.h"
#include "lib/walk.h"

/* A directory in which -L has met a symlink to one, and those on the way there. */
struct detour {
	const struct dir *dir;
	const struct detour *before;
};

struct cp {
	struct copy copy;
	const struct detour *detour;
	bool recursive, follow, as_name;
	void *made;   /* a search tree of the names that the operands have taken in DEST */
	void *begun;  /* the same, with those of directories */
	bool merging; /* the last operand's entries go into DEST itself */
};

/* Takes the references to the trails. */
static struct pair *new_pair(struct trail *from, struct trail *to)
{
	struct pair *pair = must(malloc(sizeof(*pair)));

	*pair = (struct pair){ from, to, .references = 1 };
	return pair;
}

/* A node to copy, and its directories. A pair of operands has the node's own trails. */
struct node {
	struct pair *pair;
	const struct dir *from, *to;
	const char *name, *to_name;
};

static void node_failed(struct copy *copy, const struct node *node, bool dest, int error)
{
	const struct pair *pair = node->pair;
	const char *name = dest ? node->to_name : node->name;

	copy_fail(copy, dest ? pair->to_trail : pair->from_trail, pair->operands ? NULL : name,
		  error);
}

/* Adds a file to `job`, or to a new one, which it returns. Without one it reports why. */
static struct job *add_to_job(struct copy *copy, struct job *job, const struct node *node)
{
	if (!job) {
		int err;

		job = must(malloc(sizeof(*job)));
		*job = (struct job){ .pair = node->pair };
		err = dir_copy(node->from, &job->from) ?: dir_copy(node->to, &job->to);
		if (err) {
			node_failed(copy, node, false, err);
			dir_close(&job->from);
			free(job);
			return NULL;
		}
		node->pair->references++;
	}
	job->names[job->count++] = must(strdup(node->name));
	return job;
}

static int make_other(const struct node *node, const struct famfs_stat *st, const char *target,
		      const struct famfs_attr *attr)
{
	return S_ISLNK(st->mode) ? node_symlink(node->to, node->to_name, target, attr)
				 : node_mknod(node->to, node->to_name, st, attr);
}

/* The first name of a symlink or a special file. */
static int copy_anew(struct copy *copy, const struct node *node, const struct file *source,
		     const char *target, struct linked *linked)
{
	const struct famfs_attr attr = copy_attr(copy, node->pair, node->to, &source->st);
	struct original made = { .fs = node->to->fs };
	struct file dest = NO_FILE;
	struct extras extras;
	int err = extras_read(copy, source, &extras);

	if (err)
		node_failed(copy, node, false, err);
	err = make_other(node, &source->st, target, &attr);
	if (!err && extras.are_kept)
		err = file_point_at(node->to, node->to_name, false, &dest)
			      ?: extras_write(&extras, &dest, NULL);
	made.id = dest.st.id;
	if (linked && made.id && !made.fs)
		made.path = trail_text(node->pair->to_trail,
				       node->pair->operands ? NULL : node->to_name);
	links_settle(copy, linked, &made);
	file_close(&dest);
	extras_free(&extras);
	return err;
}

static bool is_alike(const struct node *node, const struct famfs_stat *st, const char *target,
		     const struct famfs_stat *there)
{
	char present[FAMFS_TARGET_MAX + 1];

	if (!S_ISLNK(st->mode))
		return !((st->mode ^ there->mode) & S_IFMT) && st->rdev == there->rdev;
	return !node_readlink(node->to, node->to_name, present) && !strcmp(target, present);
}

static int copy_or_compare(struct copy *copy, const struct node *node, const struct file *source,
			   const char *target)
{
	struct famfs_stat there;
	struct linked *linked;
	int err;

	if ((copy->no_clobber || copy->compare) && !node_stat(node->to, node->to_name, &there))
		return !copy->compare || is_alike(node, &source->st, target, &there)
			       ? 0
			       : because(-EBADMSG, "differs from its source");
	if (S_ISLNK(source->st.mode) &&
	    (err = check_not_own_target(node->from, node->name, node->to, node->to_name)))
		return err;
	linked = links_find(copy, source);
	return links_take(copy, linked, true) == LINK_FIRST
		       ? copy_anew(copy, node, source, target, linked)
		       : links_add_name(copy, linked, node->to, node->to_name);
}

/* Anything but a regular file. A directory is left to the walk, so this gives `st`. */
static void copy_other(struct copy *copy, const struct node *node, bool follow,
		       struct famfs_stat *st)
{
	char target[FAMFS_TARGET_MAX + 1] = "";
	struct file source;
	int err = file_point_at(node->from, node->name, follow, &source);

	*st = source.st;
	if (!err && S_ISLNK(st->mode))
		err = node_readlink(node->from, node->name, target);
	if (!err && S_ISREG(st->mode))
		err = because(-EPERM, "skipped: a file that appeared during the copy");
	if (err)
		node_failed(copy, node, false, err);
	else if (!S_ISDIR(st->mode) && (err = copy_or_compare(copy, node, &source, target)))
		node_failed(copy, node, true, err);
	file_close(&source);
}

static void copy_behind_link(struct cp *cp, const struct node *link);

static void copy_entries(struct cp *cp, struct level *level)
{
	struct copy *copy = &cp->copy;
	struct job *job = NULL;

	for (size_t i = 0; i < level->count && !copy->stopped; i++) {
		struct famfs_entry *entry = &level->entries[i];
		const struct node node = { level->data, &level->tree.dir, &level->twin.dir,
					   entry->name, entry->name };

		if (S_ISREG(entry->st.mode))
			job = add_to_job(copy, job, &node);
		else if (S_ISLNK(entry->st.mode) && copy->follow_all)
			copy_behind_link(cp, &node);
		else if (!S_ISDIR(entry->st.mode))
			copy_other(copy, &node, false, &entry->st);
		if (job && job->count == JOB_FILES) {
			copy_submit(copy, job);
			job = NULL;
		}
	}
	if (job)
		copy_submit(copy, job);
}

static int make_directory(struct copy *copy, struct level *level, const struct famfs_stat *st)
{
	const struct pair *above = level->above->data;
	const struct dir *to = &level->above->twin.dir;
	struct famfs_attr attr = copy_attr(copy, above, to, st), first = attr;
	struct pair *pair = level->data;
	struct famfs_stat there;
	bool existed;
	int err;

	/* Through the kernel, this user has to be able to fill it. */
	if (!to->fs)
		first = (struct famfs_attr){ FAMFS_SET_MODE, .mode = (attr.mode & 0755) | S_IRWXU };
	existed = !node_stat(to, level->twin.name, &there);
	err = existed ? 0 : node_mkdir(to, level->twin.name, &first);
	if (err && err != -EEXIST)
		return err;
	err = level_open_twin(level);
	if (err == -ENOTDIR)
		return because(err, "cannot replace a file with a directory");
	pair->inherit_from = existed ? there : above->inherit_from;
	if (!err && !existed)
		pair->attr = attr;
	return err;
}

static bool enter_directory(void *context, struct level *level, int err)
{
	struct pair *pair = new_pair(trail_keep(level->tree.trail), trail_keep(level->twin.trail));
	struct cp *cp = context;
	struct copy *copy = &cp->copy;
	struct file self = NO_FILE;

	level->data = pair;
	if (copy->stopped)
		return false;
	err = err ?: file_point_at(&level->tree.dir, ".", false, &self)
		  ?: extras_read(copy, &self, &pair->extras);
	file_close(&self);
	if (err)
		copy_fail(copy, level->tree.trail, NULL, err);
	else if ((err = make_directory(copy, level, &self.st)))
		copy_fail(copy, level->twin.trail, NULL, err);
	else
		copy_entries(cp, level);
	if (err)
		level->count = 0;
	return !copy->stopped;
}

static void leave_directory(void *context, struct level *level)
{
	struct pair *pair = level->data;

	/* A walk that has lost its way has said so, and there is no more to say. */
	if (!level->twin.dir.fs && level->twin.dir.fd < 0 && pair->references == 1)
		pair->attr.set = 0;
	pair_release(&((struct cp *)context)->copy, pair, &level->twin.dir);
}

static bool expect_files(void *context, struct level *level, int err)
{
	(void)context;
	for (size_t i = 0; !err && i < level->count; i++)
		if (S_ISREG(level->entries[i].st.mode))
			progress_expect(level->entries[i].st.size);
	return true;
}

static int copy_tree(struct cp *cp, const struct node *node)
{
	char *from_path = trail_text(node->pair->from_trail, NULL);
	char *to_path = trail_text(node->pair->to_trail, NULL);
	const struct top from = { node->from, node->name, from_path };
	int err;

	if (progress_is_shown())
		walk_tree(&(struct walk){ expect_files, .full = true }, &from, NULL);
	err = walk_tree(&(struct walk){ enter_directory, leave_directory, cp, .data = node->pair },
			&from, &(struct top){ node->to, node->to_name, to_path });
	free(from_path);
	free(to_path);
	return err;
}

/* Is `dir` the directory `id` of that volume, or below it? */
static bool is_within(const struct dir *dir, uint64_t volume, famfs_id id)
{
	struct famfs_stat st, above;
	struct dir at, next;
	bool found = false;

	if (dir_copy(dir, &at))
		return false;
	while (!node_stat(&at, ".", &st) && !(found = st.id == id && dir_volume(&at) == volume) &&
	       !node_stat(&at, "..", &above) && !dir_open(&at, "..", &next)) {
		const bool is_root = above.id == st.id && dir_volume(&at) == dir_volume(&next);

		dir_close(&at);
		at = next;
		if (is_root)
			break;
	}
	dir_close(&at);
	return found;
}

static int check_overlap(const struct node *node, const struct famfs_stat *st)
{
	struct dir source = NO_DIR;
	struct famfs_stat there;
	uint64_t volume;
	bool into_itself;

	if (S_ISDIR(st->mode) && dir_open(node->from, node->name, &source))
		return 0;
	volume = dir_volume(S_ISDIR(st->mode) ? &source : node->from);
	into_itself = S_ISDIR(st->mode) && is_within(node->to, volume, st->id);
	dir_close(&source);
	if (!node_stat(node->to, node->to_name, &there) && there.id == st->id &&
	    dir_volume(node->to) == volume)
		return because(-EINVAL, "the source and the destination are the same");
	return into_itself ? because(-EINVAL, "cannot copy a directory into itself") : 0;
}

static bool is_in_famfs(const struct place *place)
{
	return dir_is_famfs(&place->dir) || mount_is_at(place);
}

/* Finds where one operand goes, given DEST, which has no name if it is a directory to enter. */
static int place_dest(struct cp *cp, const struct place *dest, const char *name,
		      const struct famfs_stat *st, struct place *to)
{
	int err;

	*to = (struct place){ .name = must(strdup(dest->name ?: name)) };
	err = dir_copy(&dest->dir, &to->dir);
	if (!err && !S_ISLNK(st->mode))
		err = place_follow(to);
	if (!err && dest->name && dest->want_dir && !S_ISDIR(st->mode))
		err = because(-ENOTDIR, "%s", strerror(ENOTDIR));
	if (!err && !dest->name && !S_ISDIR(st->mode)) {
		char *key = must(strdup(name));

		if (*(char **)must(tsearch(key, &cp->made, (__compar_fn_t)strcmp)) != key) {
			free(key);
			return because(-EEXIST,
				       "an earlier source has just been copied to this name");
		}
	}
	if (!err)
		err = place_enter_mount(to);
	return err || !dir_is_famfs(&to->dir) ? err : dir_for_changes(&to->dir);
}

static int open_source(const struct cp *cp, struct place *from, struct famfs_stat *st)
{
	int err = !cp->recursive || cp->follow || from->want_dir ? place_follow(from) : 0;

	if (!err)
		err = node_stat(&from->dir, from->name, st);
	if (!err && from->want_dir && !S_ISDIR(st->mode))
		return because(-ENOTDIR, "%s", strerror(ENOTDIR));
	if (!err && S_ISDIR(st->mode) && !cp->recursive)
		return because(-EISDIR, "skipped: a directory, and -r was not given");
	return err;
}

static int start(struct cp *cp, const struct node *node, struct famfs_stat *st)
{
	struct job *job;

	if (S_ISDIR(st->mode))
		return copy_tree(cp, node);
	progress_expect(st->size);
	if (cp->recursive && !S_ISREG(st->mode)) {
		copy_other(&cp->copy, node, cp->follow, st);
		return S_ISDIR(st->mode) ? copy_tree(cp, node) : 0;
	}
	job = add_to_job(&cp->copy, NULL, node);
	if (job) {
		job->to_name = must(strdup(node->to_name));
		copy_submit(&cp->copy, job);
	}
	return 0;
}

/* Does the directory hold one that the walk is in? */
static bool leads_round(const struct detour *detour, const struct place *place, famfs_id id)
{
	struct dir dir;
	uint64_t volume;

	if (dir_open(&place->dir, place->name, &dir))
		return false;
	volume = dir_volume(&dir);
	dir_close(&dir);
	while (detour && !is_within(detour->dir, volume, id))
		detour = detour->before;
	return detour;
}

/* As if it were an operand. */
static void copy_behind_link(struct cp *cp, const struct node *link)
{
	struct pair *pair = new_pair(trail_new(link->pair->from_trail, link->name),
				     trail_new(link->pair->to_trail, link->to_name));
	const struct detour detour = { link->from, cp->detour };
	struct place from = { .name = must(strdup(link->name)) };
	struct famfs_stat st;
	int err = dir_copy(link->from, &from.dir) ?: open_source(cp, &from, &st);
	const struct node node = { pair, &from.dir, link->to, from.name, link->to_name };

	pair->operands = true;
	pair->inherit_from = link->pair->inherit_from;
	pair->above = link->pair;
	link->pair->references++;
	if (!err && S_ISDIR(st.mode) && leads_round(&detour, &from, st.id))
		err = because(-ELOOP, "skipped: a symlink that leads in a circle");
	cp->detour = &detour;
	err = err ?: check_overlap(&node, &st) ?: start(cp, &node, &st);
	cp->detour = detour.before;
	if (err)
		copy_fail(&cp->copy, pair->from_trail, NULL, err);
	pair_release(&cp->copy, pair, link->to);
	place_close(&from);
}

/* Where two sources have a file of one name, the later must win, whichever is the slower to copy.
 */
static void wait_for_overlap(struct cp *cp, const char *name)
{
	const bool merges = is_dots(name), again = tfind(name, &cp->begun, (__compar_fn_t)strcmp);

	if (merges || again || cp->merging)
		copy_wait(&cp->copy);
	if (!again)
		must(tsearch(must(strdup(name)), &cp->begun, (__compar_fn_t)strcmp));
	cp->merging = merges;
}

static void copy_operand(struct cp *cp, const char *source, const struct place *dest,
			 const char *dest_text)
{
	struct place from, to = { .dir = NO_DIR };
	struct famfs_stat st;
	int err = place_open(source, &from);
	char *name = must(strdup(err || is_dots(from.name) ? "." : from.name));
	char *to_path = dest->name ? must(strdup(dest_text)) : join_path(dest_text, name);
	struct pair *pair = new_pair(trail_new(NULL, source), trail_new(NULL, to_path));
	const struct trail *blamed = pair->from_trail;

	pair->operands = true;
	wait_for_overlap(cp, name);
	if (!err)
		err = open_source(cp, &from, &st);
	if (!err) {
		blamed = pair->to_trail;
		err = place_dest(cp, dest, name, &st, &to);
	}
	if (!err && !is_in_famfs(&from) && !is_in_famfs(&to))
		err = because(-ENOTTY,
			      "neither this nor the source is in a famfs mount, or is of the "
			      "form POOL:/path");
	if (!err) {
		const struct node node = { pair, &from.dir, &to.dir, from.name, to.name };

		err = node_stat(&to.dir, ".", &pair->inherit_from) ?: check_overlap(&node, &st);
		if (!err)
			err = start(cp, &node, &st);
	}
	if (err)
		copy_fail(&cp->copy, blamed, NULL, err);
	pair_release(&cp->copy, pair, &to.dir);
	free(to_path);
	place_close(&from);
	place_close(&to);
	free(name);
}

static int run(struct args *args)
{
	struct cp cp = { 0 };
	struct copy *copy = &cp.copy;
	struct placement placement = { 0 };
	const struct flag flags[] = {
		{ 'r', "recursive", NULL, NULL, &cp.recursive, "copy directories and all in them" },
		{ 'R', "Recursive", NULL, NULL, &cp.recursive, NULL },
		{ 'T', "no-target-directory", NULL, NULL, &cp.as_name,
		  "DEST is the copy's own name" },
		{ 'p', "preserve", NULL, NULL, &copy->keep_owner,
		  "keep owners, atimes and ACLs too" },
		{ 'a', "archive", NULL, NULL, &copy->archive,
		  "-r -p, and keep hard links and extended attributes" },
		{ 'H', "follow-operands", NULL, NULL, &cp.follow,
		  "with -r: follow a SRC that is a symlink" },
		{ 'L', "dereference", NULL, NULL, &copy->follow_all, "follow all symlinks in SRC" },
		{ 'n', "no-clobber", NULL, NULL, &copy->no_clobber, "leave files that exist" },
		{ 'f', "force", NULL, NULL, NULL, "replace files that exist, as is done anyway" },
		{ 'c', "compare", NULL, NULL, &copy->compare,
		  "compare the copies; one that exists is only compared" },
		THREADS_FLAG(&copy->threads),
		ATTR_FLAGS(&copy->attr),
		PLACEMENT_FLAGS(&placement),
		{ 0 },
	};
	struct place dest;
	const char *dest_text;
	int err;

	parse_args(args, flags, 2, MANY);
	placement_check(args, &placement);
	if (cp.as_name && args->count > 2)
		bad_usage(args, "extra operand '%s'", args->operands[2]);
	cp.recursive |= copy->archive;
	cp.follow |= copy->follow_all;
	copy->keep_owner |= copy->archive;
	copy->verbose = args->verbose;
	dest_text = args->operands[--args->count];
	err = cp.as_name ? place_open(dest_text, &dest)
			 : place_open_dest(dest_text, args->count, &dest);
	if (err)
		return fail(dest_text, err);
	/* Without its ":/", a pool that was meant as the place to copy to would be overwritten. */
	if (dest.name && !dir_is_famfs(&dest.dir) && (err = holds_famfs(dest_text))) {
		place_close(&dest);
		return err < 0 ? complain(dest_text, "%s, so it can't be told from a pool",
					  strerror(-err))
			       : complain(dest_text,
					  "this is a pool; to copy into it, write POOL:/path");
	}
	err = placement_apply(&placement, &dest.dir, &copy->layout);
	if (err) {
		place_close(&dest);
		return fail(dest_text, err);
	}

	/* The destination is open, and the sources are only read. */
	pools_only_read();
	copy_begin(copy);
	for (int i = 0; i < args->count && !copy->stopped; i++)
		copy_operand(&cp, args->operands[i], &dest, dest_text);
	copy_end(copy);
	if (copy->stopped && (cp.recursive || args->count > 1))
		complain(NULL, "stopped, and skipped all that was left");
	tdestroy(cp.made, free);
	tdestroy(cp.begun, free);
	place_close(&dest);
	return copy->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct verb verb_cp = {
	.name = "cp",
	.run = run,
	.synopsis = "[-r|-a] [-L] [-t THREADS] SRC... DEST",
	.summary =
		"Copy into, out of or within famfs. Keeps modes, times, holes and symlinks. Each\n"
		"file appears whole or not at all, and replaces an existing one in one step",
};
