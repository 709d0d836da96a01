// SPDX-License-Identifier: LGPL-2.1-or-later
#include "mount/members.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mount/call.h"
#include "mount/descriptors.h"
#include "mount/keeper.h"

static bool leads_to(const char *path, int fd)
{
	struct stat named, opened;

	return !stat(path, &named) && !fstat(fd, &opened) && named.st_dev == opened.st_dev &&
	       named.st_ino == opened.st_ino;
}

bool path_of_descriptor(int fd, char *path, size_t room)
{
	char link[32];
	ssize_t length;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	length = readlink(link, path, room - 1);
	path[length < 0 ? 0 : length] = '\0';
	return leads_to(path, fd);
}

static void close_anchors(const struct mount_member *at)
{
	for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS; i++)
		if (at[i].token && at[i].anchor >= 0)
			close(at[i].anchor);
}

static int take_member(struct server *server, const struct famfs_device *device,
		       struct mount_member *member)
{
	const struct mount_member *before = &server->members.at[device->number];

	*member = (struct mount_member){
		/* No other device ever has number 0, which gets a token only with the second. */
		.token = device->number ? device->token : 1,
		.size = device->size,
		.is_missing = device->flags & FAMFS_DEVICE_MISSING,
	};
	/* It has left since the catalog was read. */
	if (!member->token) {
		member->size = 0;
		return 0;
	}
	member->anchor = famfs_device_anchor(server->fs, device->number);
	if (member->anchor < 0 && member->anchor != -ENXIO)
		return member->anchor;
	if (member->anchor >= 0)
		path_of_descriptor(member->anchor, member->path, sizeof(member->path));
	if (member->is_missing && !before->is_missing)
		server_log(server, LOG_ERR, "%s; the files that lie there fail", device->trouble);
	return 0;
}

/* The hub is the one device that the next server is sure to need. */
static int hand_to_keeper(struct server *server, int anchor)
{
	char link[32];
	int pool;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", anchor);
	pool = open(link, O_PATH | O_CLOEXEC);
	if (pool < 0)
		return server_fail(-errno, "cannot hand the pool to the keeper: %m");
	send_descriptor(KEEPER_FD, KEEP_POOL, pool);
	close(pool);
	/* An observer has no place to keep. Asking tells the library that its anchors are lent. */
	if (famfs_anchor(server->fs) >= 0)
		send_descriptor(KEEPER_FD, KEEP_ANCHOR, anchor);
	return 0;
}

static int take_list(struct server *server, const struct famfs_device *devices, size_t count)
{
	struct mount_members *members = &server->members;
	struct mount_member now[FAMFS_DEVICE_NUMBERS] = { { 0 } };
	/* The first device needs no path to be told from the others, while there are none. */
	bool keeps_name = count == 1 && !devices->number;
	bool lacks_any = false;
	uint32_t hub = 0;
	int err = 0;

	for (const struct famfs_device *device = devices; device < devices + count && !err;
	     device++) {
		err = take_member(server, device, &now[device->number]);
		lacks_any |= now[device->number].is_missing;
		hub = device->flags & FAMFS_DEVICE_HUB ? device->number : hub;
		keeps_name |= !(device->flags & FAMFS_DEVICE_LEAVING) &&
			      leads_to(server->options.pool, now[device->number].anchor);
	}
	if (!err && now[hub].token != members->at[members->hub].token)
		err = hand_to_keeper(server, now[hub].anchor);
	close_anchors(err ? now : members->at);
	if (err)
		return err;
	memcpy(members->at, now, sizeof(now));
	members->lacks_any = lacks_any;
	members->hub = hub;
	members->count = count;
	snprintf(members->pool, sizeof(members->pool), "%s",
		 keeps_name ? server->options.pool : now[hub].path);
	return 0;
}

bool members_are_current(struct server *server)
{
	return server->members.stamp == famfs_devices_stamp(server->fs) + 1;
}

static int tell_all(struct server *server)
{
	const uint64_t stamp = famfs_devices_stamp(server->fs);
	struct famfs_device *devices;
	size_t count;
	int err = famfs_devices(server->fs, &devices, &count);

	if (err)
		return err;
	err = take_list(server, devices, count) ?: server->frontend->take_members(server);
	free(devices);
	if (!err)
		server->members.stamp = stamp + 1;
	return err;
}

int members_catch_up(struct server *server)
{
	int err = 0;

	while (!err && !members_are_current(server)) {
		pthread_mutex_lock(&server->members.lock);
		err = members_are_current(server) ? 0 : tell_all(server);
		pthread_mutex_unlock(&server->members.lock);
	}
	return err;
}

void members_let_go(struct server *server)
{
	close_anchors(server->members.at);
}

bool members_are_locked(struct server *server, uint64_t first, uint64_t end)
{
	struct mount_members *members = &server->members;
	bool is_locked = false;

	pthread_mutex_lock(&members->lock);
	for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS && first < end && !is_locked; i++) {
		struct flock keys = { .l_type = F_WRLCK,
				      .l_start = (off_t)first,
				      .l_len = (off_t)(end - first) };

		is_locked = members->at[i].token && members->at[i].anchor >= 0 &&
			    (fcntl(members->at[i].anchor, F_OFD_GETLK, &keys) ||
			     keys.l_type != F_UNLCK);
	}
	pthread_mutex_unlock(&members->lock);
	return is_locked;
}

int members_name_pool(struct server *server, char *text, size_t room)
{
	struct mount_members *members = &server->members;
	size_t used;

	pthread_mutex_lock(&members->lock);
	used = (size_t)snprintf(text, room, "%s", members->pool) + 1;
	for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS && members->count > 1; i++) {
		const char *path = members->at[i].path;

		if (*path && !strchr(path, ':') && used + strlen(path) + 1 < room)
			used += (size_t)sprintf(text + used, "%s:", path);
	}
	pthread_mutex_unlock(&members->lock);
	return used > room ? server_fail(-ENAMETOOLONG, "the pool's path is too long") : 0;
}

int members_describe(struct server *server, uint64_t number, struct call_device *device)
{
	struct mount_members *members = &server->members;
	const struct mount_member *member = NULL;
	struct stat st;
	int err = -ENXIO;

	pthread_mutex_lock(&members->lock);
	number = number == CALL_THE_HUB ? members->hub : number;
	if (number < FAMFS_DEVICE_NUMBERS)
		member = &members->at[number];
	if (member && member->token && !member->is_missing && !fstat(member->anchor, &st)) {
		*device = (struct call_device){ .token = member->token,
						.size = member->size,
						.device = st.st_dev,
						.inode = st.st_ino,
						.number = number };
		memcpy(device->path, member->path, sizeof(device->path));
		err = 0;
	}
	pthread_mutex_unlock(&members->lock);
	return err ? server_fail(err, "the mount has no such device") : 0;
}
