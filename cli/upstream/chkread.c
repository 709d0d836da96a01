// SPDX-License-Identifier: LGPL-2.1-or-later
#include "verbs.h"

#include <sys/mman.h>

#include "lib/file.h"

static int compare(struct file *file, const char *mapped, uint64_t size)
{
	char *buffer = must(malloc(BUFFER_SIZE));
	int err = 0;

	for (uint64_t at = 0; !err && at < size; at += BUFFER_SIZE) {
		const size_t length = size - at < BUFFER_SIZE ? size - at : BUFFER_SIZE;
		const int64_t got = file_read(file, buffer, length, at);
		const size_t same = got < 0 ? 0 : first_difference(buffer, mapped + at, got);

		if (got < 0)
			err = got;
		else if (same < length)
			err = because(-EBADMSG, "read and mmap differ at offset %" PRIu64,
				      at + same);
	}
	free(buffer);
	return err;
}

static int check(struct file *file)
{
	uint64_t size = file->st.size;
	void *mapped;
	int err;

	if (!size)
		return 0;
	if (file->fs) {
		err = famfs_map(file->handle, &mapped, &size);
	} else {
		mapped = mmap(NULL, size, PROT_READ, MAP_SHARED, file->fd, 0);
		err = mapped == MAP_FAILED ? system_error() : 0;
	}
	if (err)
		return err;
	err = compare(file, mapped, size);
	if (file->fs)
		famfs_unmap(file->fs, mapped);
	else
		munmap(mapped, size);
	return err;
}

static int run(struct args *args)
{
	parse_args(args, NULL, 1, MANY);
	return files_each(args->operands, args->count, check, "read and mmap agree on");
}

const struct verb verb_chkread = {
	.name = "chkread",
	.only_reads = true,
	.run = run,
	.synopsis = "PATH...",
	.summary = "Check that read and mmap give the same bytes",
};
