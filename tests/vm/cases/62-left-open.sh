# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Files that stay open while their server is away, their name goes, or their process is killed.
. tests/vm/lib.sh

fresh_pool
# A removed file shows its last changes, though the server met them only with the removal.
for mode in cto nocto; do
	if turn 1; then
		famfs mount -o "remount,$mode" /mnt
		echo old >/mnt/log
		exec {log}</mnt/log
		if [[ $mode == cto ]]; then kill_keeper_and_server; else kill -STOP "$(server)"; fi
	fi
	if turn 0; then
		echo more >>/mnt/log
		rm /mnt/log
	fi
	if turn 1; then
		pkill -CONT --exact famfs || :
		famfs logplay /mnt >/dev/null
		same "$(cat <&"$log")" $'old\nmore'
		exec {log}<&-
	fi
done

if turn 0; then
	# A kill in the last close of a removed file leaves no space behind. The reaper may come first.
	pid=$(server)
	mkfifo /tmp/input
	for _ in {1..4}; do
		cat /tmp/input >/mnt/removed &
		closer=$!
		exec {input}>/tmp/input
		echo data >&"$input"
		eventually test -s /mnt/removed
		rm /mnt/removed
		kill -STOP "$pid"
		eventually grep -q '^State:.T' "/proc/$pid/status"
		exec {input}>&-
		eventually grep -q '^State:.D' "/proc/$closer/status"
		kill -9 "$closer"
		wait "$closer" 2>/dev/null || :
		kill -CONT "$pid"
	done
	rm /tmp/input
	eventually nothing_pinned

	# No signal reaches a process in its exit, so that must not wait out each file's timeout.
	touch /mnt/{a,b}
	sleep 999 3</mnt/a 4>/mnt/b &
	sleeper=$!
	eventually grep -qx sleep "/proc/$sleeper/comm"
	kill -STOP "$pid"
	began=$SECONDS
	kill -9 "$sleeper"
	wait "$sleeper" 2>/dev/null || :
	((SECONDS - began < $(</sys/module/famfs/parameters/request_timeout)))
	kill -CONT "$pid"

	# What can't be published does not keep its inode past the unmount.
	exec {late}>/mnt/late
	echo -n a >&"$late"
	kill_keeper_and_server
	echo -n b >&"$late"
	exec {late}>&-
	umount /mnt
	[[ $(dmesg) != *'Busy inodes'* ]] || fail "an inode outlived the mount"
	mount_pool -o rw
fi
leave_pool
