# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Guests share one coherent cache, so no lost flush shows in their data. This watches the
# module's calls instead: each chunk is invalidated and written back when due, and only then.
. tests/vm/lib.sh

trace=/sys/kernel/tracing
mountpoint -q $trace || mount -t tracefs tracefs $trace 2>/dev/null || skip 'this kernel has no tracing'

# Usage: flushed WANTED. What was flushed since the last look, as "invalidate:MIB write-back:MIB".
flushed() {
	local line bytes=(0 0)
	while read -r line; do
		[[ $line =~ length=([0-9]+)\ invalidate=([01]) ]] || continue
		((bytes[BASH_REMATCH[2]] += BASH_REMATCH[1]))
	done <$trace/trace
	: >$trace/trace
	same "invalidate:$((bytes[1] / MIB)) write-back:$((bytes[0] / MIB))" "$1"
}

fresh_pool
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
fi
# A store through a pin can come after the last close, and must not outlast the file's space.
if turn 0 && offers_pins; then
	hold hold-rw /mnt/file
	same "$(ask pin) $(ask unmap) $(ask close) $(ask unpin)" 'ok ok ok ok'
	let_go
	flushed 'invalidate:6 write-back:8'
	rm /mnt/file
	eventually nothing_pinned
	flushed 'invalidate:0 write-back:8'
fi
echo 0 >$trace/events/famfs/enable
: >$trace/kprobe_events
leave_pool
