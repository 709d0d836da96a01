// SPDX-License-Identifier: GPL-2.0
/*
 * A host that is evicted loses its space, and only its server can see that. So the mount uses the
 * pool only for as long as a server keeps saying that it may, and an eviction waits for longer.
 */
#include "famfs.h"

#define LEASE_MAX_MS (3600 * MSEC_PER_SEC)

/* Under lease_lock. Says if there is time left. */
static bool schedule_lapse(struct famfs_mount *mount)
{
	const s64 left = ktime_ms_delta(mount->lease_end, ktime_get_boottime());

	mod_delayed_work(famfs_workqueue, &mount->lapser, left > 0 ? msecs_to_jiffies(left) : 0);
	return left > 0;
}

static void lapse(struct work_struct *work)
{
	struct famfs_mount *mount = container_of(work, struct famfs_mount, lapser.work);
	bool due;

	mutex_lock(&mount->lease_lock);
	due = ktime_ms_delta(mount->lease_end, ktime_get_boottime()) <= 0;
	if (!due)
		schedule_lapse(mount);
	due &= !mount->lapsed;
	if (due)
		WRITE_ONCE(mount->lapsed, true);
	mutex_unlock(&mount->lease_lock);
	if (!due)
		return;
	down_read(&mount->tree_lock);
	famfs_mount_revoke(mount);
	up_read(&mount->tree_lock);
}

void famfs_lease_init(struct famfs_mount *mount)
{
	mutex_init(&mount->lease_lock);
	INIT_DELAYED_WORK(&mount->lapser, lapse);
	mount->renewed = ktime_get_boottime();
}

/* From the call before, as the server has checked its standing at some time since that one. */
int famfs_lease_renew(struct famfs_mount *mount, unsigned long ms)
{
	if (!ms || ms > LEASE_MAX_MS)
		return -EINVAL;
	mutex_lock(&mount->lease_lock);
	WRITE_ONCE(mount->lease_end, ktime_add_ms(mount->renewed, ms));
	mount->renewed = ktime_get_boottime();
	if (schedule_lapse(mount) && mount->lapsed) {
		WRITE_ONCE(mount->lapsed, false);
		wake_up_all(&mount->channel.changed);
	}
	mutex_unlock(&mount->lease_lock);
	return 0;
}

/* In jiffies. A server of the first release gives no lease, and so sets no limit. */
long famfs_lease_left(struct famfs_mount *mount)
{
	const ktime_t end = READ_ONCE(mount->lease_end);

	if (!end)
		return MAX_SCHEDULE_TIMEOUT;
	return msecs_to_jiffies(max_t(s64, ktime_ms_delta(end, ktime_get_boottime()), 0));
}

int famfs_lease_await(struct famfs_mount *mount)
{
	const long left =
		wait_event_killable_timeout(mount->channel.changed,
					    !READ_ONCE(mount->lapsed) || famfs_failed(mount) ||
						    !famfs_channel_connected(&mount->channel),
					    famfs_patience(0));

	if (famfs_failed(mount))
		return -ENODEV;
	if (!READ_ONCE(mount->lapsed))
		return 0;
	return left > 0 ? -ENOTCONN : left ? -EINTR : -ETIMEDOUT;
}
