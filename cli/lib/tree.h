/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Directories and names, alike whether the library reaches them in a pool or the
 * kernel does. Calls return 0 or a negative errno, for fail().
 */
#ifndef CLI_TREE_H
#define CLI_TREE_H

#include <famfs.h>
#include <stdbool.h>
#include <sys/stat.h>

struct dir {
	struct famfs *fs; /* NULL: reached through the kernel, by `fd` */
	famfs_id id;
	int fd;
};

#define NO_DIR ((struct dir){ .fd = -1 })

/* An operand: a directory that exists, and a name in it that need not. */
struct place {
	struct dir dir;
	char *name;    /* "." for a root */
	bool want_dir; /* the operand ends in a slash */
};

/* place_close() is needed only after success. */
int place_open(const char *text, struct place *place);
void place_close(struct place *place);
/* Moves the place along symlinks, until its name is something else or nothing. */
int place_follow(struct place *place);
/* Opens and follows an operand that must exist, in a pool or a famfs mount. */
int place_find(const char *text, struct place *place, struct famfs_stat *st);
/*
 * The last operand of cp or mv. If it is a directory, or a symlink to one, the
 * place is inside it and has no name; with several sources it has to be.
 */
int place_open_dest(const char *text, int sources, struct place *place);
/* The same for -T, where the operand is the new name itself. A mount's root is entered. */
int place_open_name(const char *text, struct place *place);
int place_enter_mount(struct place *place);
/* Is the place's name the root of a famfs mount? */
bool mount_is_at(const struct place *place);
/* Refuses to put `name`, if it is a symlink, in place of the file that it leads to. */
int check_not_own_target(const struct dir *dir, const char *name, const struct dir *to,
			 const char *to_name);
bool is_dots(const char *name);

int dir_open(const struct dir *parent, const char *name, struct dir *dir);
int dir_copy(const struct dir *dir, struct dir *copy);
void dir_close(struct dir *dir);
bool dir_is_famfs(const struct dir *dir);
/*
 * Readies a directory for changes. Refuses one outside famfs or on a read-only
 * mount, and leaves the mount for the library where this user may.
 */
int dir_for_changes(struct dir *dir);
/* Only the last of those. */
int dir_to_library(struct dir *dir);
/* Tells file systems apart. A pool and its mounts give the same value. */
uint64_t dir_volume(const struct dir *dir);

/*
 * As famfs_list(). Unless `full`, only the type in each `mode` is sure to be set.
 * If an entry could not be examined, its `mode` is 0.
 */
int dir_list(const struct dir *dir, bool full, struct famfs_entry **entries, size_t *count);

/* None of these follows a symlink. */
int node_stat(const struct dir *dir, const char *name, struct famfs_stat *st);
int node_readlink(const struct dir *dir, const char *name, char target[FAMFS_TARGET_MAX + 1]);
int node_mkdir(const struct dir *dir, const char *name, const struct famfs_attr *attr);
/* Replaces anything but a directory. */
int node_symlink(const struct dir *dir, const char *name, const char *target,
		 const struct famfs_attr *attr);
/* A special file of the type and number in `like`. Replaces likewise. */
int node_mknod(const struct dir *dir, const char *name, const struct famfs_stat *like,
	       const struct famfs_attr *attr);

/* A file that is to get another name. */
struct original {
	struct famfs *fs;
	famfs_id id;
	char *path; /* without `fs` */
};

int node_link(const struct dir *dir, const char *name, const struct original *file, bool replace);
int node_remove(const struct dir *dir, const char *name, bool directory);
/* `flags` are FAMFS_NOREPLACE or FAMFS_EXCHANGE. */
int node_rename(const struct dir *dir, const char *name, const struct dir *to, const char *to_name,
		uint32_t flags);
int node_setattr(const struct dir *dir, const char *name, const struct famfs_attr *attr);

/* Sets the mode, unless it is set, to `mode` less the umask. */
void attr_default_mode(struct famfs_attr *attr, uint32_t mode);
/* Adds what a new node inherits from `dir`. Its group is in `gid` even where that is not set. */
void dir_hand_on(const struct dir *dir, bool directory, struct famfs_attr *attr);
/* The same, as if `dir` had the mode and group of `st`. */
void dir_hand_on_as(const struct dir *dir, const struct famfs_stat *st, bool directory,
		    struct famfs_attr *attr);
void stat_from_kernel(const struct stat *kernel, struct famfs_stat *st);
/* A name that nobody else will choose; free() it. */
char *temporary_name(const char *prefix);

#endif
