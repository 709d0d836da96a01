#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
# A server is killed again and again under load, beside another host. No call fails or is made twice.
. "$(dirname "$0")/../cli/lib.sh"
need tar git
need_root "to copy as another user"
two_hosts 1G
reference=$(mktemp -d -p /dev/shm)
trap 'status=$?; rm -rf "$reference"; (exit $status) && finish || finish' EXIT
RANDOM=${SEED:-1}
kills=${KILLS:-$(rounds 50)}
export TREE=/usr/include/linux/netfilter
((kills < 1000)) || TREE=/usr/include/linux

until_stopped() { # COMMAND...: it gets the round's number
	for ((round = 0; !round || $(test ! -e stop && echo 1 || echo 0); round++)); do "$@" $round; done
}
programs() {
	mkdir a/work
	"$TOP/tests/mount/workloads" write a/work tar git >/dev/null
	"$TOP/tests/mount/workloads" check b/work tar git >/dev/null
	rm -r a/work
}
random_ops() { # NAME PREFIX... ROUND
	mkdir "a/$1" "$reference/$1"
	"${@:2:$#-2}" "$BUILD/tests/mount/random_ops" "a/$1" "$reference/$1" "$((${SEED:-1} + ${!#}))" 2000 >/dev/null
	diff -r --no-dereference "b/$1" "$reference/$1"
	rm -r "a/$1" "${reference:?}/$1"
}
# With no access to the pool, a copy is a draft of the server's.
drafts() {
	as_nobody famfs cp source a/public/copy >/dev/null
	cmp source b/public/copy
}

head -c 3000000 /dev/urandom >source
mkdir -m 777 a/public a/steady
as_nobody true
jobs=()
for job in programs drafts 'random_ops plain env' 'random_ops direct famfs run --'; do
	read -ra words <<<"$job"
	until_stopped "${words[@]}" &
	jobs+=($!)
done
for job in 'a plain env' 'a direct famfs run --' 'b other env'; do
	read -ra words <<<"$job"
	"${words[@]:2}" "$BUILD/tests/mount/steady" "${words[0]}/steady" "${words[1]}" stop >"locked.${words[1]}" &
	jobs+=($!)
done

keeper=$(keeper_of a)
for ((kill = 0; kill < kills; kill++)); do
	# Some die as they take over.
	if ((kill % 4)); then
		stat -f a >/dev/null
		sleep "0.0$((RANDOM % 6))"
	else
		sleep "0.00$((RANDOM % 10))"
	fi
	until server=$(pgrep -P "$keeper") && [ "$server" != "${killed:-}" ]; do kill -0 "$keeper"; done
	kill -9 "$server"
	killed=$server
done
touch stop
for job in "${jobs[@]}"; do wait "$job"; done

same "$(od -An -tu8 b/steady/count | xargs)" "$(awk '{ n += $1 } END { print n }' locked.*)"
same "$(famfs status --json a | jq .restarts)" "$kills"
rm -r a/steady
eventually df_is pinned 0
clean
