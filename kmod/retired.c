// SPDX-License-Identifier: GPL-2.0
/*
 * Space that the server has taken from the tree, and that this host can still reach:
 * a removed file that is open, or pages under direct I/O or a pin. The server keeps
 * it from reuse until a probe finds it idle. Nothing announces the end of a pin, so
 * a reaper polls while there is any such space.
 */
#include <linux/file.h>
#include <linux/module.h>

#include "famfs.h"

#define REAP_INTERVAL (HZ / 4)
#define REAP_BATCH 32

/* No dirty line may land in space that has a new owner. */
static void write_back_lost(struct famfs_mount *mount, struct famfs_node *node,
			    const struct famfs_map *map, u64 from)
{
	if (READ_ONCE(node->pinned_dirty))
		famfs_map_flush(mount, map, from, U64_MAX, false);
}

/* If it says no, the space is fit to be given up. */
static bool pinned(struct famfs_mount *mount, struct famfs_node *node, bool own_space_too)
{
	const struct famfs_map *map;

	if (!S_ISREG(node->attr.mode) || !READ_ONCE(node->was_mapped))
		return false;
	for (map = node->retired; map; map = map->next)
		if (famfs_map_referenced(mount, map, map->lost_from, U64_MAX))
			return true;
	if (own_space_too && famfs_map_referenced(mount, node->map, 0, U64_MAX))
		return true;

	for (map = node->retired; map; map = map->next)
		write_back_lost(mount, node, map, map->lost_from);
	if (own_space_too)
		write_back_lost(mount, node, node->map, 0);
	return false;
}

/* Under hold_lock, with the file closed: nothing can map it meanwhile. */
bool famfs_node_pinned(struct famfs_mount *mount, struct famfs_node *node)
{
	bool result;

	down_read(&mount->tree_lock);
	result = pinned(mount, node, true);
	if (!result) {
		WRITE_ONCE(node->was_mapped, false);
		WRITE_ONCE(node->pinned_dirty, false);
	}
	up_read(&mount->tree_lock);
	return result;
}

static int list_retired(struct famfs_mount *mount, struct famfs_node *node)
{
	if (list_empty(&node->retired_link))
		list_add_tail(&node->retired_link, &mount->retired_nodes);
	if (!mount->unmounted)
		queue_delayed_work(famfs_workqueue, &mount->reaper, REAP_INTERVAL);
	return -EBUSY;
}

/* Disposes of a map that the node had, once its lost part is zapped. Under tree_lock. */
int famfs_retire(struct famfs_mount *mount, struct famfs_node *node, struct famfs_map *map)
{
	if (!map)
		return 0;
	if (!READ_ONCE(node->was_mapped) ||
	    !famfs_map_referenced(mount, map, map->lost_from, U64_MAX)) {
		write_back_lost(mount, node, map, map->lost_from);
		kvfree(map);
		return 0;
	}
	map->next = node->retired;
	node->retired = map;
	return list_retired(mount, node);
}

/* Lets go of what is idle, which may free the node. Under tree_lock, exclusive. */
int famfs_retired_probe(struct famfs_mount *mount, struct famfs_node *node)
{
	/* Pairs with famfs_open(): either it counts, or it fails. */
	if (node->removed && atomic_cmpxchg(&node->opens, 0, -1) > 0)
		return list_retired(mount, node);
	if (pinned(mount, node, node->removed))
		return list_retired(mount, node);

	list_del_init(&node->retired_link);
	if (S_ISREG(node->attr.mode))
		famfs_map_free_list(&node->retired);
	if (node->removed)
		famfs_node_erase(mount, node);
	return 0;
}

/* Asks the server to probe. If this fails, the reaper asks again. */
int famfs_retired_release(struct famfs_mount *mount, u64 id)
{
	return famfs_ask(mount, &(struct famfs_request){ .op = FAMFS_OP_RELEASE, .id = id }, NULL);
}

/* The anchor, and the server, stay for as long as a pin outlives the unmount. */
static bool end_if_unpinned(struct famfs_mount *mount)
{
	struct file *anchor = NULL;
	struct famfs_node *node;

	down_write(&mount->tree_lock);
	for (node = famfs_node_from(mount, 0); node; node = famfs_node_next(node))
		if (pinned(mount, node, true))
			break;
	if (!node)
		swap(anchor, mount->anchor);
	up_write(&mount->tree_lock);
	if (node)
		return false;
	if (anchor)
		fput(anchor);
	famfs_channel_close(&mount->channel, FAMFS_SHUT);
	return true;
}

/* Takes over the superblock's reference to the mount. */
void famfs_retired_unmounted(struct famfs_mount *mount)
{
	/* From here on only this function and the reaper itself start the reaper. */
	down_write(&mount->tree_lock);
	mount->unmounted = true;
	up_write(&mount->tree_lock);
	cancel_delayed_work_sync(&mount->reaper);

	if (end_if_unpinned(mount)) {
		famfs_mount_put(mount);
		return;
	}
	__module_get(THIS_MODULE);
	mount->lingering = true;
	queue_delayed_work(famfs_workqueue, &mount->reaper, REAP_INTERVAL);
}

void famfs_retired_reap(struct work_struct *work)
{
	struct famfs_mount *mount = container_of(work, struct famfs_mount, reaper.work);
	unsigned int count = 0, i;
	struct famfs_node *node;
	u64 idle[REAP_BATCH];
	bool again, hurry;

	if (mount->lingering && end_if_unpinned(mount)) {
		famfs_mount_put(mount);
		/* Unloading waits for this work to return. */
		module_put(THIS_MODULE);
		return;
	}

	down_read(&mount->tree_lock);
	list_for_each_entry(node, &mount->retired_nodes, retired_link) {
		if (node->removed && atomic_read(&node->opens) > 0)
			continue;
		if (!pinned(mount, node, node->removed))
			idle[count++] = node->id;
		if (count == REAP_BATCH)
			break;
	}
	again = mount->lingering || !list_empty(&mount->retired_nodes);
	up_read(&mount->tree_lock);

	hurry = count == REAP_BATCH;
	for (i = 0; i < count; i++)
		if (famfs_retired_release(mount, idle[i])) {
			hurry = false;
			break;
		}
	if (again)
		queue_delayed_work(famfs_workqueue, &mount->reaper, hurry ? 1 : REAP_INTERVAL);
}
