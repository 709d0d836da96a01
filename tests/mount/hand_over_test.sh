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

answers_alone() { # MOUNT NAME
	local server status=0
	server=$(server_of "$1")
	[ "$(cat "$1/$2")" = data ] && stat "$1/$2" >/dev/null || return
	kill -STOP "$server"
	timeout 1 stat "$1/$2" >/dev/null || status=$?
	kill -CONT "$server"
	return $status
}

# With nocto the kernel answers for names by itself, once the last change has reached it.
mount_as c -o nocto,timeout=3600
echo data >a/set
eventually answers_alone c set
clean
