# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Remounting keeps what is open, and a module that no server vouches for lets go of the pool.
. tests/vm/lib.sh

fresh_pool
if turn 1; then
	famfs creat -s 4M /mnt/early
	famfs creat -s 4M /mnt/late
	exec {early}</mnt/early
	famfs mount -o remount,ro,nocto /mnt
	refused 'read-only' touch /mnt/new
	exec {late}</mnt/late
	famfs mount -o remount,rw,cto /mnt
	[[ $(famfs status --json /mnt) == *'"restarts": 2'* ]]
	echo kept >/mnt/file
fi
if turn 0; then
	rm /mnt/early /mnt/late
	both_pinned() { (($(figure pinned) == 8 * MIB)); }
	eventually both_pinned
fi
if turn 1; then
	exec {early}<&- {late}<&-
	hold hold-rw /mnt/file
	[[ $(famfs hosts /mnt) =~ ([^[:space:]]+)\ \(this\ host ]]
	tell name "${BASH_REMATCH[1]}"
fi
if turn 0; then
	eventually nothing_pinned
fi

# With a stopped server, an access waits once the lease is over, and goes on with the server.
if turn 1; then
	same "$(ask store 0 75)" ok
	pid=$(server)
	kill -STOP "$pid"
	sleep 6
	echo load 0 >&"${HOLDER[1]}"
	! read -r -t 1 answer <&"${HOLDER[0]}" || fail "got $answer with no lease"
	kill -CONT "$pid"
	read -r answer <&"${HOLDER[0]}"
	same "$answer" 75
	kill_keeper_and_server
fi
# With none, it fails; and it does before an eviction can return.
if turn 0; then
	famfs hosts evict /mnt "$(told name)" >/dev/null
fi
if turn 1; then
	same "$(ask load 0) $(ask read 0)" 'SIGBUS ENOTCONN'
	refused evicted famfs logplay /mnt
	same "$(ask read 0)" ENODEV
	let_go
fi
leave_pool
