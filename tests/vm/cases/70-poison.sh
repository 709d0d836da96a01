# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Poison in one file is SIGBUS or EIO there, and nothing else stops.
. tests/vm/lib.sh

expect-log 'Injecting memory failure' 'Memory failure' 'Hardware Error'

# /dev/dax takes MADV_HWPOISON only for pages that were mapped through the device itself,
# so it gets the report of an uncorrected machine check, from mce-inject.
report_machine_check() {
	local inject=/sys/kernel/debug/mce-inject
	[[ $(famfs getmap --json /mnt/victim) =~ \"offset\":\ *([1-9][0-9]+) ]]
	modprobe mce-inject
	mount -t debugfs debugfs /sys/kernel/debug
	echo sw >$inject/flags
	echo 0xbc0000000000009f >$inject/status # valid, uncorrected, has an address: a memory read
	echo 0x8c >$inject/misc
	echo $(($(</sys/bus/dax/devices/dax0.0/resource) + BASH_REMATCH[1] + $1)) >$inject/addr
	echo 1 >$inject/bank
}

faults() {
	[[ $(ask load "$1") == SIGBUS ]]
}

fresh_pool
if turn 0; then
	famfs creat -s 8M /mnt/victim
	echo fine >/mnt/other
	hold hold-rw /mnt/victim
	same "$(ask load $((4 * MIB)))" 0
	if [[ -b $POOL ]]; then
		same "$(ask poison $((4 * MIB)))" ok
	else
		report_machine_check $((4 * MIB))
	fi
	eventually faults $((4 * MIB))
	same "$(ask read $((4 * MIB))) $(ask write $((4 * MIB)))" 'EIO EIO'
	same "$(ask load $((4 * MIB + 4096))) $(ask read 0) $(ask store 0 1)" '0 ok ok'
	let_go
	echo still >>/mnt/other
fi
if turn 1; then
	famfs logplay /mnt
	same "$(xargs </mnt/other)" 'fine still'
fi
leave_pool
