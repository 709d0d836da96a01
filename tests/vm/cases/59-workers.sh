# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A new server has a thread for each that the last one had. Requests that wait for it add no more.
. tests/vm/lib.sh

threads() {
	local tasks=("/proc/$(server)"/task/*)
	echo "${#tasks[@]}"
}

fresh_pool
if turn 0; then
	: >/mnt/go
	while [[ -e /mnt/go ]]; do :; done &
	kill_server
	chmod 755 /mnt
	before=$(threads)
	for ((kill = 0; kill < 40; kill++)); do
		kill_server
		chmod 755 /mnt
	done
	after=$(threads)
	rm /mnt/go
	wait $!
	((after - before < 10)) || fail "$before threads have become $after"
fi
leave_pool
