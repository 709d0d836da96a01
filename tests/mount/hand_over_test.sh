#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# No open, listing or change acts on an old tree, and no path gives ESTALE.
. "$(dirname "$0")/../cli/lib.sh"
need python3
two_hosts 256M

hand_over() { # NAME [WRAPPER...]
	local count other
	count=$(rounds "${COUNT:-2000}")
	mkdir "a/$1" "$1.0" "$1.1"
	head -c 8 /dev/zero >signal
	"${@:2}" "$BUILD/tests/mount/hand_over" 0 "a/$1" "$1.0" signal "$count" &
	other=$!
	on b "${@:2}" "$BUILD/tests/mount/hand_over" 1 "b/$1" "$1.1" signal "$count"
	wait $other
}

hand_over plain
hand_over direct famfs run --
python3 "$TOP/tests/mount/name_races.py" "${RACE_SECONDS:-0.5}" "$T/a" "$T/b"

# With nocto the kernel answers for names by itself, until the timeout.
mount_as c -o nocto,timeout=3600
echo data >a/set
same "$(cat c/set)" data
stat c/set >/dev/null
kill -STOP "$(server_of c)"
timeout 10 stat c/set >/dev/null && status=0 || status=$?
kill -CONT "$(server_of c)"
same "$status" 0
clean
