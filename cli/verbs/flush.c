// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <unistd.h>

#include "lib/file.h"
#include "lib/mounts.h"

static int flush(struct file *file)
{
	struct call call = { 0 };

	if (file->fs)
		return file->st.size ? famfs_invalidate(file->handle, 0, file->st.size) : 0;
	return fsync(file->fd) ? system_error() : mount_call(file->fd, CALL_FLUSH, &call);
}

static int run(struct args *args)
{
	parse_args(args, NULL, 1, MANY);
	return files_each(args->operands, args->count, flush, args->verbose ? "flushed" : NULL);
}

const struct verb verb_flush = {
	.name = "flush",
	.run = run,
	.synopsis = "PATH...",
	.summary = "Write back and invalidate files' cache lines. Close, fsync and flock do so too",
};
