// SPDX-License-Identifier: LGPL-2.1-or-later
/* Taking a FUSE mount over: all that the ledger says the kernel has open is opened again. */
#include "mount/fuse/fuse.h"

#include <errno.h>

static int reopen(struct fuse_mount *mount, struct ledger_open *kept)
{
	struct server *server = mount->server;
	struct famfs_file *file = NULL;
	int err = famfs_file_open(
		server->fs, kept->id,
		FAMFS_REMOVED | (kept->writable || kept->is_creator ? FAMFS_WRITE : 0), &file);

	/* It was being closed, or this mount pins nothing. */
	if (err && err != -ESTALE)
		return err;
	err = opened_new(mount, kept, kept->id, file);
	if (err || !file || !kept->lock)
		return err;
	err = famfs_lock(file, kept->lock | FAMFS_LOCK_TRY);
	if (err != -EAGAIN)
		return err;
	if (!kept->is_leaving)
		server_log(server, LOG_ERR, "file %ju has lost its lock", (uintmax_t)kept->id);
	kept->lock = FAMFS_UNLOCK;
	return 0;
}

/* A lock that was being given up may be another open file's by now, so those come last. */
static int reopen_all(struct fuse_mount *mount, bool leaving)
{
	struct ledger *ledger = &mount->server->ledger;
	int err = 0;

	for (struct ledger_open *kept = NULL;
	     !err && (kept = ledger_next(ledger, SHELF_OPENS, kept));) {
		if (workers_will_repeat(mount, kept->unique))
			ledger_give_back(ledger, SHELF_OPENS, kept);
		else if (kept->is_leaving == leaving)
			err = reopen(mount, kept);
	}
	return err;
}

static struct famfs_file *creator_of(struct server *server, famfs_id id)
{
	struct fuse_file *record = served_find(server, id);
	struct famfs_file *file = NULL;

	for (const struct opened *opened = record ? record->opened : NULL; opened;
	     opened = opened->next)
		if (opened->kept->is_creator)
			file = opened->file;
	served_put(server, record);
	return file;
}

int fuse_adopt(struct fuse_mount *mount)
{
	struct server *server = mount->server;
	int err = workers_adopt(mount) ?: served_adopt(server);

	err = err ?: reopen_all(mount, false) ?: reopen_all(mount, true);
	for (struct fuse_file *record = NULL; !err && (record = served_next(server, record));) {
		record->has_ranges = true;
		pages_adopt(mount, record);
		err = direct_adopt(&mount->direct, record);
		served_put(server, record);
	}
	mount->has_missed_changes = true;
	return err ?: drafts_adopt(server, creator_of) ?: famfs_adopted(server->fs);
}
