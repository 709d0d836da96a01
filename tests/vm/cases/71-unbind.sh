# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A device that is unbound under load fails its mount cleanly, and the other host goes on.
. tests/vm/lib.sh

churning() {
	(($(pgrep -cf '^use churn' || :) == 16))
}

# For kernels whose page tables hold references to a device's pages. The hogs starve the
# others, and so stop some in the middle of munmap, with such a reference in hand.
start_churning() {
	for _ in {1..16}; do
		(chrt --idle 0 use churn /mnt/busy || :) &>/dev/null &
		loads+=($!)
	done
	eventually churning
	sleep 1
	for _ in $(seq "$(nproc)"); do
		until [[ -e /tmp/unbound ]]; do :; done &
		loads+=($!)
	done
}

fresh_pool
if turn 1; then
	famfs creat -s 16M /mnt/busy
	hold hold-rw /mnt/busy
	same "$(ask store 0 1)" ok
	while use sum /mnt/busy; do :; done &>/dev/null &
	loads=($!)
	while dd if=/dev/zero of=/mnt/busy bs=1M count=8 seek=4 conv=notrunc; do :; done &>/dev/null &
	loads+=($!)
	sleep 1
	[[ $(uname -r) == 6.@(1|12).* ]] || start_churning
	unbind "$POOL"
	: >/tmp/unbound
	wait "${loads[@]}"
	rm /tmp/unbound
	same "$(ask load 0) $(ask read 0)" 'SIGBUS ENODEV'
	refused 'no such device' ls /mnt
	let_go
	umount /mnt
	eventually rmmod famfs 2>/dev/null

	bind_again "$POOL"
	mount_pool
fi
if turn 0; then echo on >/mnt/after; fi
if turn 1; then same "$(cat /mnt/after)" on; fi
leave_pool
