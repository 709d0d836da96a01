#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# Killing a server under load, while another host's changes pour in, hangs nothing and harms nothing.
. "$(dirname "$0")/../cli/lib.sh"
need tar rsync git cc sqlite3 ldb
two_hosts 512M
RANDOM=${SEED:-1}

mkdir b/busy
churn() {
	while :; do
		echo "$RANDOM" >"$1/busy/$2" && mv "$1/busy/$2" "$1/busy/file" && cat "$1/busy/file" || return 0
	done >/dev/null 2>&1
}
churn b new &

names=(tar cp rsync git build sqlite ldb)
for ((round = 0; round < ${ROUNDS:-$(rounds 10)}; round++)); do
	mkdir a/work
	echo "$round" >a/acknowledged
	"$TOP/tests/mount/workloads" write a/work "${names[round % ${#names[@]}]}" >/dev/null 2>&1 &
	workload=$!
	churn a other &
	local_churn=$!
	server=$(server_of a)
	sleep "0.$((RANDOM % 4))$((RANDOM % 10))"
	kill -9 "$server"
	for process in $workload $local_churn "$server"; do eventually is_gone "$process"; done
	famfs umount -l a
	clean
	mount_as a
	same "$(cat a/acknowledged)" "$round"
	find a/work -type f -exec cat {} + >/dev/null
	famfs rm -r a/work
done
kill %1
famfs rm -r a/busy 2>/dev/null || true
eventually df_is pinned 0
