/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Waits until any host has put NAME in the pool's root directory, and prints its size.
 *
 *   await POOL NAME
 *
 * cc await.c $(pkg-config --cflags --libs famfs)
 */
#include <errno.h>
#include <famfs.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

struct wanted {
	const char *name;
	struct famfs_stat st;
};

/* A result other than 0 ends the drain. */
static int is_wanted(void *context, const struct famfs_event *event)
{
	struct wanted *wanted = context;

	if (event->kind != FAMFS_LINKED || event->dir != FAMFS_ROOT || !event->node ||
	    strcmp(event->name, wanted->name) != 0)
		return 0;
	wanted->st = event->node->st;
	return 1;
}

static int await(struct famfs *fs, struct wanted *wanted)
{
	struct famfs_watch *watch;
	/* The watch comes before the lookup, so that no change falls between them. */
	int result = famfs_watch_open(fs, 0, &watch);

	if (result)
		return result;
	result = famfs_lookup(fs, FAMFS_ROOT, wanted->name, &wanted->st);
	if (result != -ENOENT)
		return result;
	do {
		poll(&(struct pollfd){ .fd = famfs_watch_fd(watch), .events = POLLIN }, 1, -1);
		result = famfs_watch_drain(watch, is_wanted, wanted);
	} while (!result);
	return result < 0 ? result : 0;
}

int main(int argc, char **argv)
{
	struct wanted wanted = { 0 };
	struct famfs *fs = NULL;
	int err;

	if (argc != 3) {
		fputs("usage: await POOL NAME\n", stderr);
		return 2;
	}
	wanted.name = argv[2];
	err = famfs_open(argv[1], NULL, &fs);
	if (!err)
		err = await(fs, &wanted);
	if (err)
		fprintf(stderr, "await: %s\n", famfs_strerror(err));
	else
		printf("%" PRIu64 "\n", wanted.st.size);
	famfs_close(fs);
	return err != 0;
}
