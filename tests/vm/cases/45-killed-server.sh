# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# Killing the server at random under real programs hangs nothing and harms nothing.
. tests/vm/lib.sh

export TREE=/usr/include/linux/netfilter ROWS=2000
names=(tar git sqlite rsync cp ldb build)
RANDOM=1

fresh_pool
if turn 0; then
	for ((round = 0; round < $(by_level 3 28); round++)); do
		mkdir /mnt/work
		echo "$round" >/mnt/acknowledged
		workloads write /mnt/work "${names[round % ${#names[@]}]}" &>/dev/null &
		until [[ $(echo /mnt/work/*) != *\* ]]; do kill -0 $!; done
		sleep "0.$((RANDOM % 6))$((RANDOM % 10))"
		kill_server
		# Half the programs meet the new server, and half end without one.
		((round % 2)) || wait $! || :
		famfs logplay /mnt >/dev/null
		wait
		same "$(cat /mnt/acknowledged)" "$round"
		famfs check /mnt >/dev/null
		rm -r /mnt/work
	done
	eventually nothing_pinned
fi
leave_pool
