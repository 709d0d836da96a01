// SPDX-License-Identifier: LGPL-2.1-or-later
/* What can be done to a name in a directory. */
#include "lib/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "mount/inherit.h"
#include "mount/times.h"
#include "lib/report.h"

static int checked(int result)
{
	return result < 0 ? system_error() : 0;
}

void stat_from_kernel(const struct stat *kernel, struct famfs_stat *st)
{
	*st = (struct famfs_stat){
		.id = kernel->st_ino,
		.size = kernel->st_size,
		.space = (uint64_t)kernel->st_blocks * 512,
		.mtime = to_ns(kernel->st_mtim),
		.ctime = to_ns(kernel->st_ctim),
		.atime = to_ns(kernel->st_atim),
		.rdev = kernel->st_rdev,
		.mode = kernel->st_mode,
		.uid = kernel->st_uid,
		.gid = kernel->st_gid,
		.nlink = kernel->st_nlink,
	};
}

void attr_default_mode(struct famfs_attr *attr, uint32_t mode)
{
	const mode_t mask = umask(0);

	umask(mask);
	if (!(attr->set & FAMFS_SET_MODE))
		attr->mode = mode & ~mask;
	attr->set |= FAMFS_SET_MODE;
}

void dir_hand_on(const struct dir *dir, bool directory, struct famfs_attr *attr)
{
	struct famfs_stat st;

	if (!node_stat(dir, ".", &st))
		dir_hand_on_as(dir, &st, directory, attr);
}

void dir_hand_on_as(const struct dir *dir, const struct famfs_stat *st, bool directory,
		    struct famfs_attr *attr)
{
	const uint32_t chosen = attr->set;

	attr_inherit(st, directory, attr);
	/* The kernel gives the group by itself. */
	if (!dir->fs)
		attr->set = chosen;
}

char *temporary_name(const char *prefix)
{
	return text_of("%s%016" PRIx64, prefix, random_u64());
}

static void examine(int dir, const struct dirent *from, bool full, struct famfs_stat *st)
{
	struct stat kernel;

	*st = (struct famfs_stat){ .id = from->d_ino };
	if (!full && from->d_type != DT_UNKNOWN)
		st->mode = DTTOIF(from->d_type);
	else if (!fstatat(dir, from->d_name, &kernel, AT_SYMLINK_NOFOLLOW))
		stat_from_kernel(&kernel, st);
}

static int list_in_kernel(DIR *stream, bool full, struct famfs_entry **entries, size_t *count)
{
	struct famfs_entry *list = NULL;
	size_t n = 0, room = 0, length;
	char *names, *name;
	FILE *text = must(open_memstream(&names, &length));
	const struct dirent *entry;
	int err;

	for (errno = 0; (entry = readdir(stream)); errno = 0) {
		if (is_dots(entry->d_name))
			continue;
		if (n == room) {
			room = 2 * room + 64;
			list = must(reallocarray(list, room, sizeof(*list)));
		}
		examine(dirfd(stream), entry, full, &list[n++].st);
		fwrite(entry->d_name, 1, strlen(entry->d_name) + 1, text);
	}
	err = errno ? system_error() : 0;
	must(ferror(text) || fclose(text) ? NULL : names);

	list = must(realloc(list, n * sizeof(*list) + length + 1));
	name = memcpy(list + n, names, length);
	for (size_t i = 0; i < n; i++, name += strlen(name) + 1)
		list[i].name = name;
	free(names);
	if (err) {
		free(list);
		return err;
	}
	*entries = list;
	*count = n;
	return 0;
}

int dir_list(const struct dir *dir, bool full, struct famfs_entry **entries, size_t *count)
{
	DIR *stream;
	int fd, err;

	if (dir->fs)
		return famfs_list(dir->fs, dir->id, entries, count);
	fd = openat(dir->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return system_error();
	stream = must(fdopendir(fd));
	err = list_in_kernel(stream, full, entries, count);
	closedir(stream);
	return err;
}

int node_stat(const struct dir *dir, const char *name, struct famfs_stat *st)
{
	struct stat kernel;

	*st = (struct famfs_stat){ 0 };
	if (dir->fs)
		return famfs_lookup(dir->fs, dir->id, name, st);
	if (fstatat(dir->fd, name, &kernel, AT_SYMLINK_NOFOLLOW))
		return system_error();
	stat_from_kernel(&kernel, st);
	return 0;
}

int node_readlink(const struct dir *dir, const char *name, char target[FAMFS_TARGET_MAX + 1])
{
	struct famfs_stat st;
	int length;

	if (dir->fs) {
		length = node_stat(dir, name, &st) ?: famfs_readlink(dir->fs, st.id, target);
		return length < 0 ? length : 0;
	}
	length = readlinkat(dir->fd, name, target, FAMFS_TARGET_MAX);
	target[length < 0 ? 0 : length] = '\0';
	return checked(length);
}

/* Like chmod(), but never through a symlink, which fchmodat() can't promise before glibc 2.32. */
static int chmod_in_place(int dir, const char *name, mode_t mode)
{
	const int fd = openat(dir, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	char link[32];
	struct stat st;
	int result;

	if (fd < 0)
		return -1;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	result = fstat(fd, &st);
	if (!result && S_ISLNK(st.st_mode)) {
		errno = EOPNOTSUPP;
		result = -1;
	}
	result = result ?: chmod(link, mode);
	close(fd);
	return result;
}

int node_setattr(const struct dir *dir, const char *name, const struct famfs_attr *attr)
{
	const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, to_timespec(attr->mtime) };
	struct famfs_stat st;
	int result = 0;

	if (dir->fs)
		return node_stat(dir, name, &st) ?: famfs_setattr(dir->fs, st.id, attr);
	if (attr->set & FAMFS_SET_MTIME)
		result = utimensat(dir->fd, name, times, AT_SYMLINK_NOFOLLOW);
	if (!result && attr->set & (FAMFS_SET_UID | FAMFS_SET_GID))
		result = fchownat(dir->fd, name, attr->set & FAMFS_SET_UID ? attr->uid : (uid_t)-1,
				  attr->set & FAMFS_SET_GID ? attr->gid : (gid_t)-1,
				  AT_SYMLINK_NOFOLLOW);
	/* A needless chmod would cost a user who is not in the group the setgid bit. */
	if (!result && attr->set & FAMFS_SET_MODE &&
	    (node_stat(dir, name, &st) || (st.mode & 07777) != attr->mode))
		result = chmod_in_place(dir->fd, name, attr->mode);
	return checked(result);
}

int node_mkdir(const struct dir *dir, const char *name, const struct famfs_attr *attr)
{
	struct famfs_attr full = *attr;
	int err;

	dir_hand_on(dir, true, &full);
	if (dir->fs)
		return famfs_mkdir(dir->fs, dir->id, name, &full, NULL);
	err = checked(mkdirat(dir->fd, name, attr->mode));
	if (err)
		return err;
	err = node_setattr(dir, name, &full);
	if (err)
		unlinkat(dir->fd, name, AT_REMOVEDIR);
	return err;
}

/* For a link, `target` is the path of the file. */
static int make_in_kernel(int dir, const char *name, const struct famfs_change *c)
{
	if (c->kind == FAMFS_SYMLINK)
		return checked(symlinkat(c->target, dir, name));
	if (c->kind == FAMFS_MKNOD)
		return checked(mknodat(dir, name, c->type | S_IRUSR | S_IWUSR, c->size));
	return checked(linkat(AT_FDCWD, c->target, dir, name, AT_SYMLINK_FOLLOW));
}

static int make_node(const struct dir *dir, struct famfs_change *change)
{
	char *temporary;
	int err;

	change->dir = dir->id;
	if (dir->fs)
		return famfs_commit(dir->fs, change, 1, 0);
	err = make_in_kernel(dir->fd, change->name, change);
	if (err == -EEXIST && change->flags & FAMFS_REPLACE) {
		temporary = temporary_name(".famfs-cp-");
		err = make_in_kernel(dir->fd, temporary, change)
			      ?: node_rename(dir, temporary, dir, change->name, 0);
		/* A rename between two names of one file leaves both. */
		unlinkat(dir->fd, temporary, 0);
		free(temporary);
	}
	return err ?: node_setattr(dir, change->name, &change->attr);
}

int node_symlink(const struct dir *dir, const char *name, const char *target,
		 const struct famfs_attr *attr)
{
	struct famfs_change change = {
		.kind = FAMFS_SYMLINK,
		.flags = FAMFS_REPLACE,
		.name = name,
		.target = target,
		.attr = *attr,
	};

	change.attr.set &= ~FAMFS_SET_MODE;
	dir_hand_on(dir, false, &change.attr);
	return make_node(dir, &change);
}

int node_mknod(const struct dir *dir, const char *name, const struct famfs_stat *like,
	       const struct famfs_attr *attr)
{
	struct famfs_change change = {
		.kind = FAMFS_MKNOD,
		.flags = FAMFS_REPLACE,
		.name = name,
		.type = like->mode & S_IFMT,
		.size = like->rdev,
		.attr = *attr,
	};

	dir_hand_on(dir, false, &change.attr);
	/* A default ACL may have cut the mode down. */
	return make_node(dir, &change) ?: dir->fs ? famfs_setattr(dir->fs, change.id, attr) : 0;
}

/* The path may be that of a symlink that the file was written through, or may have been reused. */
static int open_original(const struct original *file)
{
	for (int follows = 0; follows < 2; follows++) {
		const int fd = open(file->path, O_PATH | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW));
		struct stat st;

		if (fd < 0)
			return system_error();
		if (!fstat(fd, &st) && st.st_ino == file->id)
			return fd;
		close(fd);
	}
	return because(-ESTALE, "the file that it is a link to has been replaced");
}

int node_link(const struct dir *dir, const char *name, const struct original *file, bool replace)
{
	char path[32];
	struct famfs_change change = {
		.kind = FAMFS_LINK,
		.flags = replace ? FAMFS_REPLACE : 0,
		.name = name,
		.id = file->id,
	};
	int fd, err;

	if (dir->fs != file->fs)
		return because(-EXDEV, "%s", strerror(EXDEV));
	if (dir->fs)
		return make_node(dir, &change);
	fd = open_original(file);
	if (fd < 0)
		return fd;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	change.target = path;
	err = make_node(dir, &change);
	close(fd);
	return err;
}

int node_remove(const struct dir *dir, const char *name, bool directory)
{
	if (!dir->fs)
		return checked(unlinkat(dir->fd, name, directory ? AT_REMOVEDIR : 0));
	return (directory ? famfs_rmdir : famfs_unlink)(dir->fs, dir->id, name);
}

int node_rename(const struct dir *dir, const char *name, const struct dir *to, const char *to_name,
		uint32_t flags)
{
	if (dir->fs != to->fs)
		return because(-EXDEV, "not in the same mount or pool; use cp, then rm");
	if (dir->fs)
		return famfs_rename(dir->fs, dir->id, name, to->id, to_name, flags);
	return checked(renameat2(dir->fd, name, to->fd, to_name,
				 (flags & FAMFS_NOREPLACE ? RENAME_NOREPLACE : 0) |
					 (flags & FAMFS_EXCHANGE ? RENAME_EXCHANGE : 0)));
}
