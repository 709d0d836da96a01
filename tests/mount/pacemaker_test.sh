#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# The alert agent by itself: which alerts evict, and from which pools.
. "$(dirname "$0")/../cli/lib.sh"
. "$TOP/tests/cli/status_lib.sh"
need_root 'for a mount namespace'
need_fuse

# No cluster is here. 105 is how cibadmin says that no fence device is of a doubtful kind.
mkdir mocks
# shellcheck disable=SC2016
printf '#!/bin/sh\nexit "${CIBADMIN:-105}"\n' >mocks/cibadmin
printf '#!/bin/sh\necho "$*" >>%s/syslog\n' "$T" >mocks/logger
chmod +x mocks/*

alert() { # ACTION NODE CODE [VARIABLE=VALUE...]
	alone env PATH="$T/mocks:$PATH" CRM_alert_kind=fencing CRM_alert_task=st_notify_fence \
		CRM_alert_node="$2" CRM_alert_rc="$3" famfs_pools="$T/unmounted" \
		CRM_alert_desc="Operation $1 of $2 by a for pacemaker-controld.1@a: OK (ref=0)" \
		"${@:4}" "$TOP/packaging/pacemaker/pacemaker-alert"
}

states() { # HOST
	echo "$(state_of "$1" 'a pool') $(state_of "$1" unmounted)"
}

famfs mkfs -q -s 32M 'a pool'
famfs mkfs -q -s 32M unmounted
mkdir a
famfs mount --fuse 'a pool' "$T/a" >/dev/null
server=$(famfs status --json a | jq .server_pid)
on left famfs mkdir unmounted:/made
linger back unmounted
for pool in 'a pool' unmounted; do
	for host in node1 node10; do
		linger $host "$pool"
		kill -STOP $!
	done
done

alert reboot node1 -201
alert on node1 0
alert off node1 0 CRM_alert_kind=resource
exits 1 'action is unknown' alert pause node1 0
exits 1 'may leave a node running' alert off node1 0 CIBADMIN=0
exits 1 'doubt about the fence devices' alert off node1 0 CIBADMIN=102
exits 1 'not the name' alert off '#2' 0
exits 0 'no host named node is' alert off node 0
exits 0 'no host named left is' alert off left 0
exits 1 'heartbeat' alert reboot back 0
same "$(states node1), $(states left), $(states back)" 'joined joined,  idle,  joined'

# Two nodes hear of it at once, and this one's own server is no help.
freeze "$server"
alert reboot node1 0 2>/dev/null &
alert reboot node1 0 2>/dev/null
wait $!
thaw
same "$(states node1), $(states node10)" 'evicted evicted, joined joined'
grep -qF "daemon.notice -- evicted node1 from $T/a pool" syslog

# One pool's trouble spares no other.
exits 1 'did not evict node10: .*absent' \
	alert off node10 0 CIBADMIN=0 famfs_trust_any_device=true famfs_pools="$T/absent $T/unmounted"
same "$(states node10)" 'evicted evicted'

# The path in the mount table has left the pool.
famfs device add -s 32M a newer
famfs device remove -t 60 a 'a pool' 2>/dev/null
exits 0 "no host named node is joined to $T/newer" alert off node 0
