# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Poison in a file is SIGBUS or EIO there; in one copy of the metadata it stops nothing.
. tests/vm/lib.sh

expect-log 'Injecting memory failure' 'Memory failure' 'Hardware Error'

# Only the report of a machine check, from mce-inject: the page stays in the kernel's map.
report_poison() {
	local inject=/sys/kernel/debug/mce-inject
	echo sw >$inject/flags
	echo 0xbc0000000000009f >$inject/status # valid, uncorrected, has an address: a memory read
	echo 0x8c >$inject/misc
	physical "$@" >$inject/addr
	echo 1 >$inject/bank
}

fresh_pool
if turn 0; then
	modprobe mce-inject
	mount -t debugfs debugfs /sys/kernel/debug
	famfs creat -s 8M /mnt/victim
	echo fine >/mnt/other
	hold hold-rw /mnt/victim
	same "$(ask load $((4 * MIB)))" 0
	# MADV_HWPOISON needs a pmem device.
	if [[ -b $POOL ]]; then
		same "$(ask poison $((4 * MIB)))" ok
	else
		report_poison $((4 * MIB)) /mnt/victim
	fi
	eventually faults $((4 * MIB))
	same "$(ask read $((4 * MIB))) $(ask write $((4 * MIB)))" 'EIO EIO'
	same "$(ask load $((4 * MIB + 4096))) $(ask read 0) $(ask store 0 1)" '0 ok ok'

	# The first superblock and the first head. Reports are taken in order.
	pid=$(server)
	report_poison 0
	report_poison 4096
	report_poison 0 /mnt/victim
	eventually faults 0
	let_go
	echo still >>/mnt/other
	status=0
	famfs fsck "$POOL" >/tmp/fsck || status=$?
	same "$status $(server)" "4 $pid"
fi
if turn 1; then
	famfs logplay /mnt
	same "$(xargs </mnt/other)" 'fine still'
	echo on >>/mnt/other
fi
if turn 0; then
	famfs logplay /mnt
	same "$(xargs </mnt/other)" 'fine still on'
fi
leave_pool
