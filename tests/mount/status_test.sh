#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# What status says of mounts, to root and to others, and of servers that don't answer.
. "$(dirname "$0")/../cli/lib.sh"
. "$TOP/tests/cli/status_lib.sh"
need promtool
need_root 'to ask as another user'
two_hosts 64M
chmod 600 pool
mkdir a/dir bound
mount --bind a bound

exec {locked}>a/dir/locked {growing}>b/growing
flock $locked
echo unpublished >&$growing
holds='[.holds[] | "\(.host) \(.kind) \(.path)"] | sort | join(", ")'
survey 0 famfs status a/dir
same "$(fact '[.mount, .front_end, .host, .restarts, .read_from, .checked]')" \
	"[\"$T/a\",\"fuse\",\"a\",0,\"pool\",true]"
same "$(fact "$holds")" 'a exclusive /dir/locked, b size /growing'
same "$(metric host_holds 'kind="exclusive"') $(metric host_holds 'kind="size"')" '1 0 0 1'
says '^a holds an exclusive lock on /dir/locked'
says '^Commits +[1-9][0-9]*: mean'
commits=$(fact .commits.count)
same "$(fact '[.commits.buckets[].count] | add')" "$commits"
same "$(metric mount_commit_duration_seconds_bucket 'le="4.194304"')" "$commits"
server=$(fact .server_pid)
same "$(readlink /proc/"$server"/fd/* | grep -m1 -x /dev/fuse)" /dev/fuse

# With no access to the pool, the server tells all but the names of files.
exits 1 "Permission denied" as_nobody famfs status pool
survey 0 as_nobody famfs status a
same "$(fact '[.server_pid, .read_from, .checked, .files]')" "[$server,\"server\",false,2]"
same "$(fact "$holds")" 'a exclusive , b size '
says '^Metadata +not checked'
exec {locked}>&- {growing}>&-

cp "$BUILD/tests/status/replies.so" .
replying=(env LD_PRELOAD="$T/replies.so")
survey 0 "${replying[@]}" REPLIES=restarted famfs status a
same "$(fact '[.restarts, .crashes, (.last_crash | length)]') $(metric mount_crashes_total)" '[5,4,127] 4'
same "$(metric mount_request_duration_seconds_bucket)" '0 150 150 199 199 199 199 199 199 199 199 199 200'
says '^Requests +200: mean 45.0 ms, 99% within 64 us, longest 8.0 s'
survey 1 "${replying[@]}" REPLIES=ailing famfs status a
same "$(problems) $(metric mount_problems) $(metric mount_up)" 'no_keeper damage_met 0 0 1 1 1'
survey 0 as_nobody "${replying[@]}" REPLIES=old famfs status a
same "$(fact '[.server_pid, .restarts, .files]')" "[$server,null,2]"

# Another machine's own name is given to one more host, so two have it.
echo another >machine-id
on '' unshare --mount sh -c 'mount --bind machine-id /etc/machine-id && famfs mkdir pool:/first'
on "$(famfs hosts --json pool | jq -r '.[2].name')" famfs mkdir pool:/second
survey 0 famfs status a b bound a/dir/locked pool
same "$(fact '.[0].hosts | .[2].name == .[3].name') $(metric host_processes)" 'true 1 1 0 0'
same "$(metric mount_up) $(metric pool_up)" '1 1 1'

same "$(alone famfs status --json | jq -r '[.[].mount] | join(" ")')" "$T/a $T/b"
umount bound

# One server is frozen. Even a path through its mount can't be walked.
freeze "$server"
timeout 20 famfs status --json a/dir >below &
below=$!
{ as_nobody timeout 20 famfs status --json b >from-b || true; } &
from_b=$!
survey 1 timeout 20 famfs status a
wait $below $from_b || true
thaw
same "$(problems) $(fact '[.server_pid, .readable, .files]')" 'no_answer silent_host [null,true,2]'
same "$(metric mount_up) $(metric mount_problems no_answer) $(metric pool_up)" '0 1 1'
says "famfs hosts evict $T/pool a\$"
same "$(jq -c '[.mount, .problems[].kind]' below)" "[\"$T/a\",\"no_answer\",\"silent_host\"]"
same "$(jq -c '[.read_from, .problems[].kind]' from-b)" '["server","silent_host"]'

# The pool's path now leads to another pool, which says nothing about this mount.
mv pool moved
new_pool 32M
survey 0 famfs status b
same "$(fact '[.read_from, .files]')" '["server",2]'
mv moved pool

has_failed() {
	! famfs status "$1" >/dev/null
}
famfs umount a
freeze "$(famfs status --json b | jq .server_pid)"
famfs hosts evict pool b >/dev/null
thaw
eventually has_failed b
survey 1 famfs status b
same "$(problems) $(metric mount_up)" 'failed 0'
says "famfs umount $T/b\$"
