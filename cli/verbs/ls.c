// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <grp.h>
#include <pwd.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "lib/walk.h"

struct ls {
	bool all, almost_all, detailed, recursive, itself, human, numeric, one, inode;
	bool json, headings, printed;
	char *path; /* of the directory that is being listed */
	int status;
};

/* An entry, with what only its directory can tell. */
struct row {
	const char *name;
	struct famfs_stat st;
	char *target;
};

static int by_name(const void *a, const void *b)
{
	const char *x = ((const struct row *)a)->name, *y = ((const struct row *)b)->name;

	return strcoll(x, y) ?: strcmp(x, y);
}

static const struct type {
	uint32_t mode;
	char letter;
	const char *word;
} types[] = {
	{ S_IFREG, '-', "file" },	  { S_IFDIR, 'd', "directory" },
	{ S_IFLNK, 'l', "symlink" },	  { S_IFIFO, 'p', "fifo" },
	{ S_IFSOCK, 's', "socket" },	  { S_IFCHR, 'c', "character device" },
	{ S_IFBLK, 'b', "block device" }, { 0, '?', "unknown" },
};

static const struct type *type_of(uint32_t mode)
{
	const struct type *type = types;

	while (type->mode && type->mode != (mode & S_IFMT))
		type++;
	return type;
}

static bool is_device(uint32_t mode)
{
	return S_ISCHR(mode) || S_ISBLK(mode);
}

static struct words mode_words(uint32_t mode)
{
	struct words words = { "-rwxrwxrwx" };

	words.text[0] = type_of(mode)->letter;
	for (int i = 0; i < 9; i++)
		if (!(mode & 0400 >> i))
			words.text[1 + i] = '-';
	for (int i = 0; i < 3; i++)
		if (mode & S_ISUID >> i)
			words.text[3 + 3 * i] = (mode & 0100 >> 3 * i ? "sst" : "SST")[i];
	return words;
}

static struct words owner_words(const struct ls *ls, uint32_t id, bool group)
{
	/* Most files have the owner of the one before. */
	static struct {
		struct words words;
		uint32_t id;
	} last[2];
	struct words *words = &last[group].words;

	if (!words->text[0] || last[group].id != id) {
		const struct passwd *user = ls->numeric || group ? NULL : getpwuid(id);
		const struct group *team = ls->numeric || !group ? NULL : getgrgid(id);

		last[group].id = id;
		if (user || team)
			snprintf(words->text, sizeof(words->text), "%s",
				 user ? user->pw_name : team->gr_name);
		else
			snprintf(words->text, sizeof(words->text), "%u", id);
	}
	return *words;
}

#define COLUMNS 5

static void cells_of(const struct ls *ls, const struct famfs_stat *st, struct words cell[COLUMNS])
{
	snprintf(cell[0].text, sizeof(cell[0].text), "%" PRIu64, st->id);
	snprintf(cell[1].text, sizeof(cell[1].text), "%u", st->nlink);
	cell[2] = owner_words(ls, st->uid, false);
	cell[3] = owner_words(ls, st->gid, true);
	snprintf(cell[4].text, sizeof(cell[4].text), "%" PRIu64, st->size);
	if (is_device(st->mode))
		snprintf(cell[4].text, sizeof(cell[4].text), "%u, %u", major(st->rdev),
			 minor(st->rdev));
	else if (ls->human)
		cell[4] = size_words(st->size);
}

static void print_detailed(const struct ls *ls, const struct row *rows, size_t count)
{
	struct words cell[COLUMNS];
	int width[COLUMNS] = { 0 };

	for (size_t i = 0; i < count; i++) {
		cells_of(ls, &rows[i].st, cell);
		for (int c = 0; c < COLUMNS; c++)
			if (width[c] < (int)strlen(cell[c].text))
				width[c] = strlen(cell[c].text);
	}
	for (const struct row *row = rows; row < rows + count; row++) {
		cells_of(ls, &row->st, cell);
		if (ls->inode)
			printf("%*s ", width[0], cell[0].text);
		printf("%s %*s %-*s %-*s %*s %s ", mode_words(row->st.mode).text, width[1],
		       cell[1].text, width[2], cell[2].text, width[3], cell[3].text, width[4],
		       cell[4].text, time_words(row->st.mtime).text);
		print_name(row->name);
		if (row->target) {
			fputs(" -> ", stdout);
			print_name(row->target);
		}
		putchar('\n');
	}
}

static void print_names(const struct ls *ls, const struct row *rows, size_t count)
{
	size_t lines = count;
	struct winsize terminal;
	int width = 1;

	if (!ls->one && !ls->inode && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal)) {
		for (size_t i = 0; i < count; i++)
			if (width < print_escaped(NULL, rows[i].name) + 2)
				width = print_escaped(NULL, rows[i].name) + 2;
		if (terminal.ws_col > width)
			lines = (count + terminal.ws_col / width - 1) / (terminal.ws_col / width);
	}
	for (size_t line = 0; line < lines; line++) {
		for (size_t i = line; i < count; i += lines) {
			int taken = ls->inode ? printf("%" PRIu64 " ", rows[i].st.id) : 0;

			taken += print_name(rows[i].name);
			if (i + lines < count)
				printf("%*s", width - taken, "");
		}
		putchar('\n');
	}
}

static void print_json(struct ls *ls, const char *dir, const struct row *row)
{
	json_object *item = json_new();
	char *path = join_path(dir, row->name);
	const uint32_t mode = row->st.mode;

	json_text(item, "name", row->name);
	json_text(item, "path", path);
	json_text(item, "type", type_of(mode)->word);
	json_number(item, "id", row->st.id);
	json_number(item, "size", row->st.size);
	json_number(item, "space", row->st.space);
	json_number(item, "mode", mode & 07777);
	json_number(item, "uid", row->st.uid);
	json_number(item, "gid", row->st.gid);
	json_time(item, "mtime_ns", row->st.mtime);
	json_number(item, "links", row->st.nlink);
	if (is_device(mode)) {
		json_number(item, "major", major(row->st.rdev));
		json_number(item, "minor", minor(row->st.rdev));
	}
	if (row->target)
		json_text(item, "target", row->target);
	json_print_item(item, !ls->printed);
	ls->printed = true;
	free(path);
}

static void print_rows(struct ls *ls, const char *dir, struct row *rows, size_t count)
{
	qsort(rows, count, sizeof(*rows), by_name);
	if (ls->json)
		for (size_t i = 0; i < count; i++)
			print_json(ls, dir, &rows[i]);
	else if (ls->detailed)
		print_detailed(ls, rows, count);
	else
		print_names(ls, rows, count);
	ls->printed |= count > 0;
}

static struct row make_row(const struct ls *ls, const struct dir *dir, const char *name,
			   const struct famfs_stat *st)
{
	struct row row = { .name = name, .st = *st };
	char target[FAMFS_TARGET_MAX + 1];

	if (S_ISLNK(st->mode) && ls->detailed && !node_readlink(dir, name, target))
		row.target = must(strdup(target));
	return row;
}

static void free_rows(struct row *rows, size_t count)
{
	while (count)
		free(rows[--count].target);
	free(rows);
}

static bool list_dir(void *context, struct level *level, int err)
{
	const struct dir *dir = &level->tree.dir;
	struct famfs_entry *entries = level->entries;
	struct ls *ls = context;
	struct famfs_stat st;
	struct row *rows;
	size_t count = 0;

	ls->path = trail_retext(level->tree.trail, ls->path);
	if (err) {
		ls->status = fail(ls->path, err);
		return true;
	}
	if (ls->headings && !ls->json) {
		fputs(ls->printed ? "\n" : "", stdout);
		print_name(ls->path);
		puts(":");
		ls->printed = true;
	}
	rows = must(calloc(level->count + 2, sizeof(*rows)));
	for (int i = 0; ls->all && i < 2; i++)
		if (!node_stat(dir, i ? ".." : ".", &st))
			rows[count++] = make_row(ls, dir, i ? ".." : ".", &st);
	for (size_t i = 0; i < level->count; i++)
		if (entries[i].name[0] != '.' || ls->all || ls->almost_all)
			rows[count++] = make_row(ls, dir, entries[i].name, &entries[i].st);
	print_rows(ls, ls->path, rows, count);

	/* The walk goes on into what was shown, and in that order. */
	level->count = 0;
	for (size_t i = 0; i < count; i++)
		if (!is_dots(rows[i].name))
			entries[level->count++] = (struct famfs_entry){ rows[i].name, rows[i].st };
	free_rows(rows, count);
	return ls->recursive && !ferror(stdout);
}

/* Makes the operand's row. A symlink stands for itself, unless a plain listing can enter it. */
static int examine(const struct ls *ls, const char *path, struct row *row)
{
	struct famfs_stat st, end;
	struct place place, followed;
	int err = place_open(path, &place) ?: node_stat(&place.dir, place.name, &st);

	if (!err) {
		const bool link = S_ISLNK(st.mode) && !place.want_dir && dir_is_famfs(&place.dir);

		err = place_find(path, &followed, &end);
		place_close(&followed);
		if (link && (err || ls->detailed || ls->itself || !S_ISDIR(end.mode)))
			err = 0;
		else if (!err)
			st = end;
	}
	if (!err) {
		*row = make_row(ls, &place.dir, place.name, &st);
		row->name = path;
	}
	place_close(&place);
	return err;
}

static void list_operands(struct ls *ls, char **paths, size_t total)
{
	struct row *files = must(calloc(total, sizeof(*files)));
	struct row *dirs = must(calloc(total, sizeof(*dirs)));
	size_t file_count = 0, dir_count = 0;

	for (size_t i = 0; i < total; i++) {
		struct row row;
		const int err = examine(ls, paths[i], &row);

		if (err)
			ls->status = fail(paths[i], err);
		else if (S_ISDIR(row.st.mode) && !ls->itself)
			dirs[dir_count++] = row;
		else
			files[file_count++] = row;
	}
	print_rows(ls, "", files, file_count);
	qsort(dirs, dir_count, sizeof(*dirs), by_name);
	for (struct row *row = dirs; row < dirs + dir_count; row++) {
		struct place place;
		int err = place_find(row->name, &place, &row->st);

		if (!err)
			err = walk_tree(
				&(struct walk){ list_dir, .context = ls, .full = ls->detailed },
				&(struct top){ &place.dir, place.name, row->name }, NULL);
		if (err)
			ls->status = fail(row->name, err);
		place_close(&place);
	}
	free_rows(files, file_count);
	free_rows(dirs, dir_count);
}

static int run(struct args *args)
{
	struct ls ls = { 0 };
	const struct flag flags[] = {
		{ 'l', "long", NULL, NULL, &ls.detailed, "show mode, owner, size and time" },
		{ 'R', "recursive", NULL, NULL, &ls.recursive, "list subdirectories too" },
		{ 'a', "all", NULL, NULL, &ls.all, "show names that begin with a dot" },
		{ 'A', "almost-all", NULL, NULL, &ls.almost_all, "the same, but for . and .." },
		{ 'd', "directory", NULL, NULL, &ls.itself,
		  "show directories, not what they hold" },
		{ 'h', "human-readable", NULL, NULL, &ls.human, "sizes such as 1.5 GiB" },
		{ 'i', "inode", NULL, NULL, &ls.inode, "show each file's id" },
		{ 'n', "numeric-uid-gid", NULL, NULL, &ls.numeric,
		  "like -l, with owners' numbers" },
		{ '1', "one-per-line", NULL, NULL, &ls.one, "one name a line, on a terminal too" },
		JSON_FLAG(&ls.json),
		{ 0 },
	};

	parse_args(args, flags, 0, MANY);
	ls.detailed |= ls.numeric || ls.json;
	ls.headings = ls.recursive || args->count > 1;
	list_operands(&ls, args->count ? args->operands : (char *[]){ "." }, args->count ?: 1);
	free(ls.path);
	if (ls.json)
		json_end_items(!ls.printed);
	return ls.status;
}

const struct verb verb_ls = {
	.name = "ls",
	.only_reads = true,
	.run = run,
	.synopsis = "[-l] [-R] [PATH]...",
	.summary = "List directories",
};
