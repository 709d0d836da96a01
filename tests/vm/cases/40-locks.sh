# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# flock hands a file from host to host, and a host that keeps a log open makes way.
. tests/vm/lib.sh

times=$(by_level 200 1000)

fresh_pool
if turn 0; then : >/mnt/counter; fi
turn
use count /mnt/counter "$times"
turn
same "$(flock -s /mnt/counter cat /mnt/counter)" $((2 * times))

# A holder's death releases its lock, and publishes its stores to a file that is already open.
turn
hold hold-rw /mnt/counter
if turn 0; then
	same "$(ask lock) $(ask store 0 55)" 'ok ok'
fi
if turn 1; then
	refused '' flock -n -s /mnt/counter true
fi
if turn 0; then
	kill -9 "$HOLDER_PID"
	wait 2>/dev/null
else
	same "$(ask lock) $(ask load 0)" 'ok 55'
	let_go
fi

turn
exec {shared}</mnt
flock -n -s "$shared"
turn
refused '' flock -n /mnt true
exec {shared}<&-

if turn 0; then
	exec {log}>>/mnt/log
	printf first | dd status=none >&"$log"
fi
if turn 1; then printf ,second >>/mnt/log; fi
if turn 0; then
	printf ,third | dd status=none >&"$log"
	exec {log}>&-
fi
turn
same "$(cat /mnt/log)" first,second,third
leave_pool
