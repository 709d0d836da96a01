#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# hosts, evict and log.
. "$(dirname "$0")/lib.sh"
new_pool 64M

state_of() {
	famfs hosts --json pool | jq -r ".[] | select(.name == \"$1\") | .state"
}

famfs log --follow --json pool >followed &
follower=$!
on b famfs mkdir pool:/from-b
same "$(state_of b)" idle
eventually grep -q from-b followed
kill $follower
same "$(jq -r 'select(.name == "from-b") | .host' followed)" b

# A host in the middle of a copy is alive: it can be neither evicted nor formatted away.
mkfifo pipe
FAMFS_HOST=b famfs cp pipe pool:/file 2>copy.err &
copier=$!
exec 3>pipe
head -c 4M /dev/zero >&3
same "$(state_of b)" joined
exits 1 'heartbeat|alive' famfs hosts evict pool b
exits 1 'host' famfs mkfs -f pool
exits 1 'no such host' famfs hosts evict pool nobody

# Stalled, it looks dead. Evicting frees what it held, and it notices when it goes on.
kill -STOP $copier
exits 0 'no proof of death' famfs hosts evict pool b
same "$(state_of b)" evicted
same "$(df_of pinned)" 0
kill -CONT $copier
exec 3>&-
wait $copier && fail "an evicted host published a file"
grep -i evict copy.err
same "$(famfs ls pool:/)" from-b
on b famfs mkdir pool:/back
clean
