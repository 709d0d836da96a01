# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A server is killed again and again under load, beside another host. No call fails or is made twice.
. tests/vm/lib.sh

export TREE=/usr/include/linux/netfilter_bridge
RANDOM=1

programs() {
	for ((round = 0; round == 0 || $(test -e /run/vm/stop || echo 1) + 0; round++)); do
		mkdir /mnt/work /mnt/work/random /dev/shm/random
		workloads write /mnt/work tar git >/dev/null
		workloads check /mnt/work tar git >/dev/null
		random_ops /mnt/work/random /dev/shm/random $((round + 1)) "$(by_level 100 1000)" >/dev/null
		rm -r /mnt/work /dev/shm/random
	done
}

# With no access to the pool, a copy is a draft of the server's.
drafts() {
	until [[ -e /run/vm/stop ]]; do
		as_user famfs cp /bin/bash /mnt/public/copy >/dev/null
		cmp /bin/bash /mnt/public/copy
	done
}

for way in $(by_level --nofuse '--nofuse --fuse'); do
	# FUSE refuses to share a mapping of an appender there, beside another host.
	if [[ $way == --fuse && $(uname -r) == 6.[0-5].* ]]; then
		export APPENDERS_ONLY_WRITE=1
	fi
	if turn 0; then
		rm -f /run/vm/stop
		famfs mkfs -f "$POOL" >/dev/null
	fi
	turn
	famfs mount "$way" -o rw "$POOL" /mnt >/dev/null
	turn
	steady /mnt "host$HOST" /run/vm/stop >"/run/vm/locked.$HOST" &
	jobs=($!)
	if ((HOST == 0)); then
		mkdir -m 777 /mnt/public
		programs &
		jobs+=($!)
		drafts &
		jobs+=($!)
		for ((kill = 0; kill < $(by_level 4 100); kill++)); do
			# Some die as they take over.
			((kill % 4 == 3)) || chmod 777 /mnt/public
			sleep "0.$((RANDOM % 4))$((RANDOM % 10))"
			kill_server
		done
		: >/run/vm/stop
	fi
	for job in "${jobs[@]}"; do wait "$job"; done
	turn
	same "$(od -An -tu8 /mnt/count | xargs)" $(($(</run/vm/locked.0) + $(</run/vm/locked.1)))
	eventually nothing_pinned
	leave_pool
done
