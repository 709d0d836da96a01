# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A device bound to fsdev_dax, which has no mmap of its own, is a pool like any other.
. tests/vm/lib.sh

drivers=/sys/bus/dax/drivers
{ [[ -c $POOL ]] && modprobe -q fsdev_dax; } || skip 'needs /dev/dax, and a kernel with fsdev_dax'

# Usage: rebind FROM TO
rebind() {
	echo dax0.0 >"$drivers/$1/unbind"
	echo dax0.0 >"$drivers/$2/new_id" || :
	[[ -e $drivers/$2/dax0.0 ]] || echo dax0.0 >"$drivers/$2/bind"
	echo dax0.0 >"$drivers/$2/remove_id"
}

unload() {
	[[ ! -e /sys/module/famfs ]] || eventually rmmod famfs 2>/dev/null
}

if turn 0; then
	rebind device_dax fsdev_dax
	unload
	famfs mkfs -f "$POOL" >/dev/null
	unload
	famfs fsck "$POOL" >/dev/null
	unload
	[[ $(famfs doctor) == *'dax0.0: fsdev_dax'* ]]
	# Nobody else can load the module.
	chmod 666 "$POOL"
	refused 'modprobe famfs' as_user famfs fsck "$POOL"
	refused 'only root can load' as_user famfs doctor
	chmod 600 "$POOL"
fi
fresh_pool
if turn 1; then
	famfs creat -s 64M /mnt/file
	tell sum "$(use fill /mnt/file 9)"
fi
if turn 0; then
	same "$(use sum /mnt/file)" "$(told sum)"
	(($(use faults /mnt/file) < 40))
	echo reply >/mnt/reply
fi
if turn 1; then same "$(cat /mnt/reply)" reply; fi
leave_pool
if turn 0; then rebind fsdev_dax device_dax; fi
