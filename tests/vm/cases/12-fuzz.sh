# SPDX-License-Identifier: LGPL-2.1-or-later
# shellcheck shell=bash
# A server gone mad: random batches and replies, a seed after another, for $FUZZ_SECONDS.
. tests/vm/lib.sh

if turn 0; then
	modprobe famfs
	# The VFS says so when a stale dentry meets a directory that has moved above it.
	expect-log 'would have caused loop' 'd_splice_alias: .* suppressed'
	seconds=${FUZZ_SECONDS:-$(by_level 0 60)}
	for ((seed = ${SEED:-1}, first = seed; seed == first || SECONDS < seconds; seed++)); do
		fuzz "$POOL" /mnt "$seed" "$(by_level 8000 30000)"
	done
	rmmod famfs
fi
