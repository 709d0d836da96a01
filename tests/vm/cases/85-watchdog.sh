# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A host whose server freezes is reset by its watchdog, and only then evicted, with no command.
. tests/vm/lib.sh

timeout=$(by_level 4 8)
watchdog=watchdog=/dev/watchdog0,watchdog_timeout=$timeout
is_armed() { [[ $(<"/sys/class/watchdog/$1/state") == active ]]; }
is_evicted() { [[ $(famfs hosts --json /mnt) == *'"state": "evicted"'* ]]; }

if ! has_resumed; then
	if turn 0; then
		famfs mkfs -f "$POOL" >/dev/null
		mount_pool
		echo data >/mnt/file
	fi
	if turn 1; then
		modprobe i6300esb
		modprobe softdog
		refused 'no proof of death' mount_pool -o watchdog=/dev/watchdog1
		! is_armed watchdog1 || fail "a watchdog that was refused stays armed"
		mount_pool -o watchdog=/dev/watchdog1,watchdog_force
		is_armed watchdog1
		famfs umount /mnt
		! is_armed watchdog1 || fail "an unmount has not disarmed the watchdog"

		# Two pools share it, and it stays armed for the one that is left.
		mkdir /tmp/other
		famfs mkfs -s 32M /dev/shm/other >/dev/null
		famfs mount --fuse -o "$watchdog" /dev/shm/other /tmp/other >/dev/null
		refused "timeout of $timeout s" mount_pool -o watchdog=/dev/watchdog,watchdog_timeout=99
		mount_pool -o rw,watchdog=/dev/watchdog
		famfs umount /tmp/other
		is_armed watchdog0
		hold hold-rw /mnt/file
		same "$(ask lock)" ok
		kill_server
		stat -f /mnt >/dev/null

		# Slow, and inside its timeout each time.
		pid=$(server)
		for ((round = 0; round < $(by_level 2 20); round++)); do
			kill -STOP "$pid"
			sleep $((timeout / 2))
			kill -CONT "$pid"
			sleep 0.6
		done
	fi
	if turn 0; then
		[[ $(famfs hosts --json /mnt) == *"\"watchdog\": $((3 * timeout))"* ]]
		! is_evicted || fail "a slow host was evicted"
		refused '' flock -n /mnt/file true
	fi
	if turn 1; then
		resume_after_reset
		kill -STOP "$pid"
		sleep $((4 * timeout))
		fail "the watchdog has not reset this guest"
	fi
	flock -w 120 /mnt/file test -e /run/vm/was-reset.1 || fail "no lock, or one before the reset"
	is_evicted
fi
if turn 1; then
	mount_pool -o rw
	flock -n /mnt/file touch /mnt/back
fi
turn
[[ -e /mnt/back ]]
! is_evicted || fail "the host that is back counts as evicted"
leave_pool
