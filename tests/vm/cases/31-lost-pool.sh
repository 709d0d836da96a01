# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A host that was evicted, or whose pool was reformatted, fails its files.
. tests/vm/lib.sh

for loss in eviction reformat; do
	fresh_pool
	if turn 1; then
		echo data >/mnt/file
		hold hold /mnt/file
		same "$(ask load 0)" 100
		[[ $(famfs hosts /mnt) =~ ([^[:space:]]+)\ \(this\ host ]]
		tell name "${BASH_REMATCH[1]}"
	fi
	if turn 0; then
		famfs umount /mnt
		if [[ $loss == eviction ]]; then
			refused heartbeat famfs hosts evict "$POOL" "$(told name)"
		else
			refused 'is using the pool' famfs mkfs -f "$POOL"
		fi
	fi
	if turn 1; then kill -STOP "$(server)"; fi
	if turn 0; then
		if [[ $loss == eviction ]]; then
			famfs hosts evict "$POOL" "$(told name)" >/dev/null
		else
			famfs mkfs -f "$POOL" >/dev/null
		fi
	fi
	if turn 1; then
		kill -CONT "$(server)"
		eventually faults 0
		same "$(ask read 0)" ENODEV
		refused 'no such device' cat /mnt/file
		refused 'no such device' touch /mnt/new
		let_go
		famfs umount /mnt
	fi
	if turn 0; then famfs fsck "$POOL" >/dev/null; fi
done
