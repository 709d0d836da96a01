// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * This process's leases, and the thread that gives them up when the server recalls them.
 * It is started with the first lease on a mount, and takes no lock but that of the leases,
 * which nobody holds while waiting for the server.
 */
#include "preload/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each lease is one more lock that the kernel walks, and each span counts as a mapping. */
#define LEASES_MAX 4096
#define SPANS_MAX 16384
#define LEASES_ROOM 65536 /* as unmapping the middle of one makes two */
#define CLOSE_UNSHARED 2  /* CLOSE_RANGE_UNSHARE */
#define STACK_SIZE (256U << 10)
#define FIRST_PAUSE (NS / 1000)
#define LAST_PAUSE (NS / 4)

struct held_leases leases;
_Atomic bool leases_given_up;

void lease_remove(struct held *held)
{
	leases.spans -= held->spans;
	*held = leases.at[--leases.count];
}

struct held *lease_add(const struct held *held)
{
	if (leases.count == LEASES_ROOM)
		return NULL;
	leases.spans += held->spans;
	leases.at[leases.count] = *held;
	return &leases.at[leases.count++];
}

static bool is_recalled(const struct held *held, const void *mount)
{
	return held->mount == mount && held->lease != LEASE_PRIVATE_MAP &&
	       (leases_given_up ||
		held->mount->shared->files[held->index].recalls != held->recalls);
}

struct watcher {
	struct mount *mount;
	int maps, devices[FAMFS_DEVICE_NUMBERS]; /* those in the mount's `heeded_on` */
	uint32_t heeded;			 /* they have the lock for this count of recalls */
	bool has_leases;
	int64_t pause; /* until the next look; 0 is until the next recall */
};

static bool lock_heeded(const struct watcher *watcher, uint32_t recalls, short type)
{
	struct flock key = { .l_type = type,
			     .l_start = (off_t)heeded_key(watcher->mount->lease_keys, recalls),
			     .l_len = 1 };
	bool has_all = true;

	for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS; i++)
		if (watcher->mount->heeded_on[i])
			has_all &= !NEXT(fcntl)(watcher->devices[i], F_OFD_SETLK, &key);
	return has_all;
}

/* Puts the lock on each device that is mapped, and lets go of those that have left. */
static void follow_devices(struct watcher *watcher)
{
	struct mount *mount = watcher->mount;

	devices_let_go(mount);
	for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS; i++) {
		const struct device *device = device_of(mount, i);

		if (mount->heeded_on[i] == (device ? device->is.token : 0))
			continue;
		if (atomic_exchange(&mount->heeded_on[i], 0))
			NEXT(close)(watcher->devices[i]);
		watcher->devices[i] =
			device ? device_open(device, false,
					     heeded_key(mount->lease_keys, watcher->heeded))
			       : -1;
		if (device && watcher->devices[i] >= 0)
			mount->heeded_on[i] = device->is.token;
	}
	mount->looks++;
}

static bool is_heeded_everywhere(const struct mount *mount)
{
	for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS; i++) {
		const struct device *device = device_of(mount, i);

		if (device && mount->heeded_on[i] != device->is.token)
			return false;
	}
	return true;
}

static void heed_recalls(struct watcher *watcher, uint32_t recalls)
{
	const struct mount *mount = watcher->mount;
	const size_t before = leases.count;
	bool is_done = true;

	step_aside(watcher->maps, is_recalled, mount);
	/* A thread that was just falling asleep shows only a little later. */
	if (leases.count < before) {
		watcher->pause = FIRST_PAUSE;
	} else if (watcher->pause && watcher->pause < LAST_PAUSE && sleepers_wake()) {
		watcher->pause *= 2;
	} else {
		sleepers_forget();
		watcher->pause = 0;
	}
	watcher->has_leases = false;
	for (size_t i = leases.count; i--;) {
		struct held *held = &leases.at[i];

		/* The epoch has moved, so no new write begins. */
		if (held->lease == LEASE_WRITES && is_recalled(held, mount) &&
		    !mount->writing[held->index].count) {
			NEXT(munmap)(held->shadow, held->length);
			lease_remove(held);
		} else if (held->mount == mount && held->lease != LEASE_PRIVATE_MAP) {
			watcher->has_leases = true;
			is_done &= !is_recalled(held, mount);
		}
	}
	if (!is_done) {
		watcher->pause = FIRST_PAUSE;
	} else if ((recalls - watcher->heeded) % HEEDED_KEYS &&
		   lock_heeded(watcher, recalls, F_RDLCK)) {
		lock_heeded(watcher, watcher->heeded, F_UNLCK);
		watcher->heeded = recalls;
	}
}

static void *watch(void *context)
{
	struct watcher watcher = { .mount = context, .maps = -1, .has_leases = true };
	const _Atomic uint32_t *recalls = &watcher.mount->shared->recalls;

	pthread_setname_np(pthread_self(), "famfs-run");
	/* A table of its own, so that the program never meets a descriptor of this thread. */
	NEXT(syscall)(SYS_close_range, 0, ~0U, CLOSE_UNSHARED);
	watcher.heeded = *recalls - 1;
	for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS; i++)
		watcher.mount->heeded_on[i] = 0;
	follow_devices(&watcher);
	watcher.mount->watcher_id = is_heeded_everywhere(watcher.mount) ? gettid() : -1;
	NEXT(syscall)(SYS_futex, &watcher.mount->watcher_id, FUTEX_WAKE_PRIVATE, 1);
	while (watcher.mount->watcher_id > 0) {
		const uint32_t seen = *recalls;

		follow_devices(&watcher);
		if (watcher.maps < 0)
			watcher.maps = open_maps();
		if (lock_take(&leases_lock)) {
			heed_recalls(&watcher, seen);
			lock_drop(&leases_lock);
		}
		if (leases_given_up && !watcher.has_leases)
			break;
		NEXT(syscall)
		(SYS_futex, recalls, FUTEX_WAIT, seen,
		 watcher.pause ? &(struct timespec){ .tv_nsec = watcher.pause } : NULL);
	}
	return NULL;
}

/* Not with the leases' lock: it allocates, and an allocator unmaps with its own lock held. */
static bool start_watcher(struct mount *mount)
{
	pthread_attr_t attributes;
	sigset_t all, saved;

	if (mount->is_watched)
		return true;
	mount->watcher_id = 0;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	/* The program's thread-local storage may be too large for that stack. */
	mount->is_watched = !pthread_create(&mount->watcher, &attributes, watch, mount) ||
			    !pthread_create(&mount->watcher, NULL, watch, mount);
	pthread_attr_destroy(&attributes);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	/* It first closes its copies of descriptors, which may wait for one who waits for us. */
	while (mount->is_watched && !mount->watcher_id) {
		NEXT(syscall)
		(SYS_futex, &mount->watcher_id, FUTEX_WAIT_PRIVATE, 0,
		 &(struct timespec){ .tv_nsec = FIRST_PAUSE });
		if (!mount->watcher_id && lock_take(&leases_lock)) {
			step_aside(-1, is_recalled, mount);
			lock_drop(&leases_lock);
		}
	}
	if (mount->watcher_id < 0) {
		pthread_join(mount->watcher, NULL);
		mount->is_watched = false;
	}
	return mount->is_watched;
}

/* With no lock of that thread's on the devices of its leases, a process would pass for a dying one.
 */
static bool heed_everywhere(struct mount *mount)
{
	const uint32_t before = mount->looks;

	while (!is_heeded_everywhere(mount) && mount->looks - before < 2) {
		NEXT(syscall)(SYS_futex, &mount->shared->recalls, FUTEX_WAKE, INT_MAX);
		usleep(100);
	}
	return is_heeded_everywhere(mount);
}

int lease_begin(const struct file *file, struct held *held, struct leased *on)
{
	struct mount *mount = file->mount;
	const bool write = held->lease == LEASE_WRITABLE_MAP;
	const uint64_t key = lease_key(mount->lease_keys, file->index, held->lease);
	bool has_all = true;

	if (!leases.at)
		leases.at = preload_alloc(LEASES_ROOM * sizeof(*leases.at));
	if (!leases.at || leases_given_up || leases.count >= LEASES_MAX ||
	    leases.spans + held->spans > SPANS_MAX ||
	    (held->lease != LEASE_PRIVATE_MAP && !(start_watcher(mount) && heed_everywhere(mount))))
		return -ENOLCK;
	held->mount = mount;
	held->index = file->index;
	held->recalls = file->recalls;
	/* First, or a child of fork() could inherit the descriptor, and keep the lease for good. */
	if (!lock_take(&leases_lock))
		return -EAGAIN;
	for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS; i++)
		if (on->devices[i])
			has_all &= (on->fds[i] = device_open(on->devices[i], write, key)) >= 0;
	/* The server moves the epoch and then looks for leases, so one sees the other. */
	if (has_all && *file->now == file->epoch)
		return 0;
	lease_end(on, NULL);
	return has_all ? -EAGAIN : -EACCES;
}

const char *lease_why(int error)
{
	if (error == -EAGAIN)
		return "it keeps changing";
	return error == -ENOLCK ? "this process has too many direct mappings, or can have no thread"
				: "the pool could not be opened again";
}

void lease_end(const struct leased *on, const struct held *held)
{
	for (uint32_t i = 0; i < FAMFS_DEVICE_NUMBERS; i++)
		if (on->devices[i])
			NEXT(close)(on->fds[i]);
	if (held)
		lease_add(held);
	lock_drop(&leases_lock);
}

static bool has_write_lease(const struct file *file)
{
	bool found = false;

	if (!lock_take(&leases_lock))
		return false;
	for (const struct held *held = leases.at; !found && held < leases.at + leases.count; held++)
		found = held->lease == LEASE_WRITES && held->mount == file->mount &&
			held->index == file->index && held->recalls == file->recalls;
	lock_drop(&leases_lock);
	return found;
}

/* The lock needs its open file, which a mapping keeps with no descriptor. */
int lease_writes(const struct file *file)
{
	struct held held = { .lease = LEASE_WRITES, .length = file->mount->alignment, .spans = 1 };
	/* Any will do that the file keeps from leaving. */
	const struct device *device = file_span(file, 0)->device;
	struct leased on = { 0 };
	int err;

	if (has_write_lease(file))
		return 0;
	on.devices[device->is.number] = device;
	err = lease_begin(file, &held, &on);
	if (err)
		return err;
	held.shadow =
		NEXT(mmap)(NULL, held.length, PROT_NONE, MAP_SHARED, on.fds[device->is.number], 0);
	if (held.shadow != MAP_FAILED)
		NEXT(madvise)(held.shadow, held.length, MADV_DONTFORK);
	lease_end(&on, held.shadow == MAP_FAILED ? NULL : &held);
	return held.shadow == MAP_FAILED ? -ENOMEM : 0;
}

static bool is_shared_map(const struct held *held, const void *mount)
{
	return (!mount || held->mount == mount) && held->lease != LEASE_PRIVATE_MAP;
}

void leases_after_fork(void)
{
	for (struct mount *mount = mounts; mount; mount = mount->next)
		mount->is_watched = false;
	for (size_t i = leases.count; i--;) {
		if (leases.at[i].lease == LEASE_WRITES) {
			lease_remove(&leases.at[i]);
			files_forget(0, UINT32_MAX);
		}
	}
	for (struct mount *mount = mounts; mount; mount = mount->next) {
		bool needed = false;

		if (!lock_take(&leases_lock))
			return;
		for (size_t i = 0; i < leases.count; i++)
			needed |= is_shared_map(&leases.at[i], mount);
		lock_drop(&leases_lock);
		if (needed)
			start_watcher(mount);
		/* Without that thread, this process may have passed for a dying one. */
		if (needed && lock_take(&leases_lock)) {
			step_aside(-1, mount->is_watched ? is_recalled : is_shared_map, mount);
			lock_drop(&leases_lock);
		}
	}
}

void leases_before_clone(uint64_t flags)
{
	if (flags & CLONE_VM || !leases.count || !lock_take(&leases_lock))
		return;
	step_aside(-1, is_shared_map, NULL);
	lock_drop(&leases_lock);
}

/* For what a process can do only with one thread. From then on the kernel serves its mappings. */
static void give_up(bool even_unwatched)
{
	if (!lock_take(&asking_lock))
		return;
	leases_given_up |= even_unwatched;
	for (struct mount *mount = mounts; mount; mount = mount->next) {
		if (!mount->is_watched)
			continue;
		leases_given_up = true;
		while (pthread_tryjoin_np(mount->watcher, NULL)) {
			NEXT(syscall)(SYS_futex, &mount->shared->recalls, FUTEX_WAKE, INT_MAX);
			usleep(100);
		}
		/* The kernel counts it for a moment longer. */
		while (!tgkill(getpid(), mount->watcher_id, 0))
			sched_yield();
		mount->is_watched = false;
	}
	lock_drop(&asking_lock);
}

EXPORT int unshare(int flags)
{
	if (flags & (CLONE_NEWUSER | CLONE_THREAD | CLONE_SIGHAND | CLONE_VM))
		give_up(false);
	return NEXT(unshare)(flags);
}

EXPORT int setns(int fd, int type)
{
	if (type != CLONE_NEWNET)
		give_up(false);
	return NEXT(setns)(fd, type);
}

/* The process then ends with its last thread, which must be one of its own. */
EXPORT void pthread_exit(void *result)
{
	if (gettid() == getpid())
		give_up(true);
	NEXT(pthread_exit)(result);
	__builtin_unreachable();
}
