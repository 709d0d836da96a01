/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "devices.h"

char devices_dir[24];

const char *device(uint32_t index)
{
	return text("%s/%u", devices_dir, index);
}

void name_pool_by(uint32_t index)
{
	snprintf(pool, 32, "%s", device(index));
}

static void remove_files(void)
{
	for (uint32_t i = 0; i < 3; i++)
		unlink(device(i));
	unlink(text("%s.away", devices_dir));
	rmdir(devices_dir);
}

struct famfs *new_devices(uint32_t count)
{
	struct famfs *a;

	close_all(NULL);
	if (!devices_dir[0]) {
		assert_non_null(mkdtemp(strcpy(devices_dir, "/dev/shm/famfs.XXXXXX")));
		atexit(remove_files);
	}
	for (uint32_t i = 0; i < 3; i++)
		unlink(device(i));
	name_pool_by(0);
	OK(famfs_format(pool, &(struct famfs_format_options){ .size = DEVICE_SIZE, .host = "a" }));
	a = open_host("a", 0);
	for (uint32_t i = 1; i < count; i++)
		OK(famfs_add_device(a, device(i), DEVICE_SIZE, 0));
	return a;
}

void hide(uint32_t index)
{
	assert_return_code(rename(device(index), text("%s.away", devices_dir)), errno);
}

void bring_back(uint32_t index)
{
	assert_return_code(rename(text("%s.away", devices_dir), device(index)), errno);
}

famfs_id put_on(struct famfs *fs, const char *name, uint64_t size, uint32_t devices)
{
	struct famfs_change draft = { .kind = FAMFS_DRAFT,
				      .size = size,
				      .layout = { FAMFS_ON_DEVICES, devices } };
	uint8_t *bytes = bytes_of(size, size);

	OK(famfs_commit(fs, &draft, 1, 0));
	OK(famfs_fill(draft.file, bytes, NULL) ?: famfs_publish(draft.file, FAMFS_ROOT, name, 0));
	OK(famfs_file_close(draft.file));
	free(bytes);
	return draft.id;
}

uint32_t devices_of(struct famfs *fs, const char *path)
{
	struct famfs_extent *extents;
	uint32_t devices = 0;
	size_t count;

	OK(famfs_extents(fs, stat_of(fs, path).id, &extents, &count));
	while (count--)
		devices |= extents[count].offset ? 1U << FAMFS_DEVICE_OF(extents[count].offset) : 0;
	free(extents);
	return devices;
}

int remove_device(struct famfs *fs, const char *path, uint32_t flags)
{
	int err;

	for (uint32_t tries = 0;
	     (err = famfs_remove_device(fs, path, flags, NULL, NULL, NULL)) == -EAGAIN &&
	     tries < 1000;
	     tries++)
		usleep(10000);
	return err;
}

void note_path(void *said, const struct famfs_finding *finding)
{
	if (finding->path)
		strcat(said, text("%s ", finding->path));
}
