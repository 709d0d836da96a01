# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A device that is unbound under load fails its mount cleanly, and the other host goes on.
. tests/vm/lib.sh

if [[ -b $POOL ]]; then
	device=$(readlink -f /sys/block/pmem0/device)
else
	device=/sys/bus/dax/devices/dax0.0
fi
driver=$(readlink -f "$device/driver")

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
	echo "${device##*/}" >"$driver/unbind"
	wait "${loads[@]}"
	same "$(ask load 0) $(ask read 0)" 'SIGBUS ENODEV'
	refused 'no such device' ls /mnt
	let_go
	umount /mnt
	eventually rmmod famfs 2>/dev/null

	echo "${device##*/}" >"$driver/bind"
	eventually test -e "$POOL"
	mount_pool
fi
if turn 0; then echo on >/mnt/after; fi
if turn 1; then same "$(cat /mnt/after)" on; fi
leave_pool
