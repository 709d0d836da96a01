/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Shares a file with no mount.
 *
 *   share POOL NAME FILE   puts FILE in the pool, where it appears whole or not at all
 *   share POOL NAME        maps it, on any host, and prints it
 *
 * cc share.c $(pkg-config --cflags --libs famfs)
 */
#include <errno.h>
#include <famfs.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static int put(struct famfs *fs, const char *name, int source, uint64_t size)
{
	struct famfs_file *draft;
	int err = famfs_draft(fs, size, NULL, &draft);

	if (!err)
		err = famfs_fill_from(draft, source, NULL);
	return err ? err : famfs_publish(draft, FAMFS_ROOT, name, 0);
}

static int print(struct famfs *fs, const char *name)
{
	struct famfs_file *file;
	struct famfs_stat st;
	uint64_t length;
	void *bytes;
	int err = famfs_resolve(fs, name, 0, &st);

	if (!err)
		err = famfs_file_open(fs, st.id, 0, &file);
	if (!err)
		err = famfs_map(file, &bytes, &length);
	/* These are the pool's own bytes, and stay even if another host removes the file. */
	if (!err && length && (fwrite(bytes, length, 1, stdout) != 1 || fflush(stdout)))
		err = -errno;
	return err;
}

int main(int argc, char **argv)
{
	struct famfs *fs = NULL;
	struct stat st;
	int source = -1, err;

	if (argc != 3 && argc != 4) {
		fputs("usage: share POOL NAME [FILE]\n", stderr);
		return 2;
	}
	if (argc == 4 && ((source = open(argv[3], O_RDONLY)) < 0 || fstat(source, &st))) {
		perror(argv[3]);
		return 1;
	}
	err = famfs_open(argv[1], NULL, &fs);
	if (!err)
		err = argc == 4 ? put(fs, argv[2], source, (uint64_t)st.st_size)
				: print(fs, argv[2]);
	if (err)
		fprintf(stderr, "share: %s\n", famfs_strerror(err));
	/* This closes the file and the mapping too. */
	famfs_close(fs);
	return err != 0;
}
