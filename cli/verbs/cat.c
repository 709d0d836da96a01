// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <unistd.h>

#include "lib/file.h"

/* Reading would never reach the end, and the file would fill the pool. */
static int check_not_output(const struct file *file)
{
	struct stat out;

	if (!file->st.size || fstat(STDOUT_FILENO, &out) || !S_ISREG(out.st_mode) ||
	    out.st_ino != file->st.id ||
	    dir_volume(&(struct dir){ .fs = file->fs, .fd = file->fd }) !=
		    dir_volume(&(struct dir){ .fd = STDOUT_FILENO }))
		return 0;
	return because(-EINVAL, "the input file is the output file");
}

static int run(struct args *args)
{
	struct file out = { .fd = STDOUT_FILENO, .stream = true };
	int status = EXIT_SUCCESS, out_err = 0;
	char *buffer;

	parse_args(args, NULL, 1, MANY);
	buffer = must(malloc(BUFFER_SIZE));
	for (int i = 0; i < args->count && !out_err; i++) {
		struct file file;
		int64_t got = file_find(args->operands[i], &file) ?: check_not_output(&file);

		for (uint64_t at = 0; got >= 0 && !out_err; at += got) {
			got = file_read(&file, buffer, BUFFER_SIZE, at);
			if (got <= 0)
				break;
			out_err = file_write(&out, buffer, got, 0);
		}
		/* The reader has had enough, which is no failure. */
		if (got < 0 || (out_err && out_err != -EPIPE))
			status = out_err ? fail("standard output", out_err)
					 : fail(args->operands[i], got);
		file_close(&file);
	}
	free(buffer);
	return status;
}

const struct verb verb_cat = {
	.name = "cat",
	.only_reads = true,
	.run = run,
	.synopsis = "PATH...",
	.summary = "Write files to standard output",
};
