# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Guests share one coherent cache, so no lost flush shows in their data. This watches the
# module's calls instead: each chunk is invalidated and written back when due, and only then.
. tests/vm/lib.sh

trace=/sys/kernel/tracing
mountpoint -q $trace || mount -t tracefs tracefs $trace 2>/dev/null || skip 'this kernel has no tracing'

flushes() {
	local line bytes=(0 0)
	while read -r line; do
		[[ $line =~ length=([0-9]+)\ invalidate=([01]) ]] || continue
		((bytes[BASH_REMATCH[2]] += BASH_REMATCH[1]))
	done <$trace/trace
	echo "invalidate:$((bytes[1] / MIB)) write-back:$((bytes[0] / MIB))"
}

has_flushed() {
	[[ $(flushes) == "$1" ]]
}

# Usage: flushed WANTED. What was flushed since the last time.
flushed() {
	same "$(flushes)" "$1"
	: >$trace/trace
}

# QEMU can go on running an instruction that another CPU has patched, which panics the guest.
other_cpus() {
	local cpu
	for cpu in /sys/devices/system/cpu/cpu[1-9]*/online; do
		[[ ! -e $cpu ]] || echo "$1" >"$cpu"
	done
}

fresh_pool
other_cpus 0
# shellcheck disable=SC2016 # the kernel's notation
echo 'p:famfs/flush famfs:famfs_flush length=$arg3:u64 invalidate=$arg4:u8' >$trace/kprobe_events
echo 1 >$trace/events/famfs/enable
if turn 0; then
	famfs creat -s 8M "$POOL:/file"
fi
if turn 1; then
	hold hold /mnt/file
	flushed 'invalidate:0 write-back:0'
	same "$(ask read 0) $(ask load 5000) $(ask load $((4 * MIB)))" 'ok 0 0'
	flushed 'invalidate:4 write-back:0'
fi
if turn 0; then
	printf x | dd of=/mnt/file conv=notrunc status=none
	flushed 'invalidate:2 write-back:2'
	head -c 1 /mnt/file >/dev/null
	flushed 'invalidate:0 write-back:0'
fi
if turn 1; then
	famfs logplay /mnt
	same "$(ask load 0)" 120
	flushed 'invalidate:2 write-back:0'
	let_go
	# What is fresh stays so past the close, and only that is mapped ahead of a fault.
	(($(use faults /mnt/file) >= 4))
	flushed 'invalidate:6 write-back:0'
	(($(use faults /mnt/file) < 4))
	flushed 'invalidate:0 write-back:0'
fi
# A store through a pin can come after the last close, and must land before the file is let go.
if turn 0 && offers_pins; then
	hold hold-rw /mnt/file
	same "$(ask pin) $(ask unmap) $(ask close) $(ask unpin)" 'ok ok ok ok'
	let_go
	eventually has_flushed 'invalidate:6 write-back:16'
	rm /mnt/file
	eventually nothing_pinned
fi
echo 0 >$trace/events/famfs/enable
: >$trace/kprobe_events
other_cpus 1
leave_pool
